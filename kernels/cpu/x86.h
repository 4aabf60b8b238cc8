/* What AVX2 and AVX-512 do alike (see walk.h). */
#include <immintrin.h>

#define INLINE KERNEL inline __attribute__((always_inline))
#define SHUFFLES true

INLINE __m128i load_lane(const uint8_t *from) { return _mm_loadu_si128((const __m128i_u *)from); }
INLINE __m256i load_pair(const uint8_t *from) { return _mm256_loadu_si256((const __m256i_u *)from); }
INLINE void end_streaming(void) { _mm_sfence(); }

INLINE void shuffle_lane(uint8_t *to, const uint8_t *from, const uint8_t *pick) {
    _mm_storeu_si128((__m128i_u *)to, _mm_shuffle_epi8(load_lane(from), load_lane(pick)));
}

INLINE void shuffle_pair(uint8_t *to, const uint8_t *low, const uint8_t *high, const pad_shuffle *shuffle) {
    const __m256i bytes = _mm256_inserti128_si256(_mm256_castsi128_si256(load_lane(low)), load_lane(high), 1);
    const __m256i picked = _mm256_shuffle_epi8(bytes, load_pair(shuffle->pick));
    _mm256_storeu_si256((__m256i_u *)to, _mm256_or_si256(picked, load_pair(shuffle->fill)));
}
