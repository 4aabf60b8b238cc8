/* What passes.h needs, in AVX2, which multiplies and adds two 16-bit numbers in each lane. */
#include "antialias.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

#define KERNEL static __attribute__((target("avx2")))
#define INLINE KERNEL inline __attribute__((always_inline))

enum { REALS = 4, ROWS = 8, PACK = 2, ZERO_LEVEL = 0 };
typedef uint32_t packs __attribute__((vector_size(4 * ROWS), may_alias));

INLINE packs load_parts(const uint8_t *const *rows, int64_t offset) {
    return (packs)_mm256_loadu2_m128i((const __m128i_u *)(rows[4] + offset), (const __m128i_u *)(rows[0] + offset));
}

INLINE packs pick_in_parts(packs bytes, lane pick) {
    return (packs)_mm256_shuffle_epi8((__m256i)bytes, _mm256_broadcastsi128_si256((__m128i)pick));
}

INLINE void transpose_fours(packs *fours) {
    const __m256i a = (__m256i)fours[0], b = (__m256i)fours[1], c = (__m256i)fours[2], d = (__m256i)fours[3];
    const __m256i low[] = {_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d)};
    const __m256i high[] = {_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d)};
    fours[0] = (packs)_mm256_unpacklo_epi64(low[0], low[1]);
    fours[1] = (packs)_mm256_unpackhi_epi64(low[0], low[1]);
    fours[2] = (packs)_mm256_unpacklo_epi64(high[0], high[1]);
    fours[3] = (packs)_mm256_unpackhi_epi64(high[0], high[1]);
}

INLINE packs widen(packs four, const int pack) {
    if (pack) return (packs)_mm256_srli_epi16((__m256i)four, 8);
    return four & 0x00FF00FF;
}

INLINE packs multiply_add(packs sum, packs samples, int32_t digits) {
    return sum + (packs)_mm256_madd_epi16((__m256i)samples, _mm256_set1_epi32(digits));
}

INLINE packs to_bytes(packs a, packs b, packs c, packs d) {
    return (packs)_mm256_packus_epi16(_mm256_packs_epi32((__m256i)a, (__m256i)b),
                                      _mm256_packs_epi32((__m256i)c, (__m256i)d));
}

INLINE __m128i part_of(packs value, const int part) {
    return part ? _mm256_extracti128_si256((__m256i)value, 1) : _mm256_castsi256_si128((__m256i)value);
}

INLINE void store_part(uint8_t *to, packs value, const int part) { *(__m128i *)to = part_of(value, part); }

INLINE void store_words(int16_t *to, packs levels) {
    const __m128i positive = _mm_packus_epi32(part_of(levels, 0), part_of(levels, 1));
    *(__m128i *)to = _mm_slli_epi16(_mm_min_epu16(positive, _mm_set1_epi16(PAD_LEVELS - 1)), PAD_FRACTION_BITS);
}

#include "passes.h"

const pad_passes pad_avx2_passes = {ROWS, PACK, weigh, split, across, down};
#endif
