#include "pad.h"

#ifdef __x86_64__
#include <immintrin.h>

#define KERNEL static __attribute__((target("avx2")))
#define INLINE KERNEL inline __attribute__((always_inline))
#define SHUFFLES true

typedef __m256i vector;

INLINE __m128i load_lane(const uint8_t *from) { return _mm_loadu_si128((const __m128i_u *)from); }
INLINE vector load(const uint8_t *from) { return _mm256_loadu_si256((const __m256i_u *)from); }
INLINE void store(uint8_t *to, vector value) { _mm256_storeu_si256((__m256i_u *)to, value); }
INLINE void stream(uint8_t *to, vector value) { _mm256_stream_si256((__m256i *)to, value); }
INLINE void end_streaming(void) { _mm_sfence(); }

INLINE void shuffle_lane(uint8_t *to, const uint8_t *from, const uint8_t *pick) {
    _mm_storeu_si128((__m128i_u *)to, _mm_shuffle_epi8(load_lane(from), load_lane(pick)));
}

INLINE vector shuffle_vector(const uint8_t *low, const uint8_t *high, const pad_shuffle *shuffle) {
    vector bytes = _mm256_inserti128_si256(_mm256_castsi128_si256(load_lane(low)), load_lane(high), 1);
    return _mm256_or_si256(_mm256_shuffle_epi8(bytes, load(shuffle->pick)), load(shuffle->fill));
}

INLINE void zip(vector a, vector b, vector *woven, const int unit) {
    switch (unit) {
    case 1:
        woven[0] = _mm256_unpacklo_epi8(a, b);
        woven[1] = _mm256_unpackhi_epi8(a, b);
        break;
    case 2:
        woven[0] = _mm256_unpacklo_epi16(a, b);
        woven[1] = _mm256_unpackhi_epi16(a, b);
        break;
    case 4:
        woven[0] = _mm256_unpacklo_epi32(a, b);
        woven[1] = _mm256_unpackhi_epi32(a, b);
        break;
    case 8:
        woven[0] = _mm256_unpacklo_epi64(a, b);
        woven[1] = _mm256_unpackhi_epi64(a, b);
        break;
    default:
        woven[0] = _mm256_permute2x128_si256(a, b, 0x20);
        woven[1] = _mm256_permute2x128_si256(a, b, 0x31);
    }
}

INLINE vector shuffle_lanes(vector value, const uint8_t *pick) {
    return _mm256_shuffle_epi8(value, _mm256_broadcastsi128_si256(load_lane(pick)));
}

INLINE void store_lane(uint8_t *to, vector value, const int part) {
    _mm_storeu_si128((__m128i_u *)to, part ? _mm256_extracti128_si256(value, 1) : _mm256_castsi256_si128(value));
}

#include "walk.h"

#include "stream.h"
#include "tiles.h"

#include "letterbox/avx2.h"
#include "letterbox/sampling.h"

const pad_isa pad_avx2 = {
    "avx2", pad_plan_shuffles, cached, streamed, transpose, letterbox, sample, store_levels, &pad_avx2_passes,
};

/* Rows are slower in 64-byte vectors, every one of which straddles two lines, so avx512.c has only tables and tiles. */
const pad_isa pad_avx512 = {
    "avx512", pad_plan_permutes, cached, streamed, pad_transpose_lines, letterbox, sample, store_levels,
    &pad_avx512_passes,
};
#endif
