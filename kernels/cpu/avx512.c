/* AVX-512 with VBMI, whose permutes pick any of 128 bytes: Ice Lake, Zen 4 and later. */
#include "pad.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

#define KERNEL static __attribute__((target("avx512vbmi,avx512vl")))
#define INLINE KERNEL inline __attribute__((always_inline))

typedef __m512i vector;

INLINE vector load(const uint8_t *from) { return _mm512_loadu_si512(from); }
INLINE void store(uint8_t *to, vector value) { _mm512_storeu_si512(to, value); }

INLINE void zip(vector a, vector b, vector *woven, const int unit) {
    switch (unit) {
    case 1:
        woven[0] = _mm512_unpacklo_epi8(a, b);
        woven[1] = _mm512_unpackhi_epi8(a, b);
        break;
    case 2:
        woven[0] = _mm512_unpacklo_epi16(a, b);
        woven[1] = _mm512_unpackhi_epi16(a, b);
        break;
    case 4:
        woven[0] = _mm512_unpacklo_epi32(a, b);
        woven[1] = _mm512_unpackhi_epi32(a, b);
        break;
    case 8:
        woven[0] = _mm512_unpacklo_epi64(a, b);
        woven[1] = _mm512_unpackhi_epi64(a, b);
        break;
    default:
        woven[0] = _mm512_permutex2var_epi64(a, _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11), b);
        woven[1] = _mm512_permutex2var_epi64(a, _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15), b);
    }
}

INLINE vector shuffle_lanes(vector value, const uint8_t *pick) {
    return _mm512_shuffle_epi8(value, _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i_u *)pick)));
}

INLINE void store_lane(uint8_t *to, vector value, const int part) {
    const __m128i bytes = part == 0   ? _mm512_castsi512_si128(value)
                          : part == 1 ? _mm512_extracti32x4_epi32(value, 1)
                          : part == 2 ? _mm512_extracti32x4_epi32(value, 2)
                                      : _mm512_extracti32x4_epi32(value, 3);
    _mm_storeu_si128((__m128i_u *)to, bytes);
}

#include "permutes.h"
#include "tiles.h"

void pad_run_permutes(const pad_walk *w, const uint8_t *from, uint8_t *to, int64_t count) {
    permuted_blocks(w, from, to, count);
}

void pad_transpose_lines(const pad_tile *tile) { transpose(tile); }
#endif
