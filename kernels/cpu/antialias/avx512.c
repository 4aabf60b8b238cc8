/* What passes.h needs, in AVX-512 with VNNI, which multiplies and adds four bytes in each lane. */
#include "antialias.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

#define KERNEL static __attribute__((target("avx512vnni,avx512bw,avx512vl")))
#define INLINE KERNEL inline __attribute__((always_inline))

enum { REALS = 4, ROWS = 16, PACK = 4, ZERO_LEVEL = 0 };
typedef uint32_t packs __attribute__((vector_size(4 * ROWS), may_alias));

INLINE packs load_parts(const uint8_t *const *rows, int64_t offset) {
    __m512i parts = _mm512_castsi128_si512(_mm_loadu_si128((const __m128i_u *)(rows[0] + offset)));
#pragma GCC unroll 3
    for (int row = 4; row < ROWS; row += 4) {
        const __m128i part = _mm_loadu_si128((const __m128i_u *)(rows[row] + offset));
        parts = _mm512_mask_broadcast_i32x4(parts, (__mmask16)(0xF << row), part);
    }
    return (packs)parts;
}

INLINE packs pick_in_parts(packs bytes, lane pick) {
    return (packs)_mm512_shuffle_epi8((__m512i)bytes, _mm512_broadcast_i32x4((__m128i)pick));
}

INLINE void transpose_fours(packs *fours) {
    const __m512i a = (__m512i)fours[0], b = (__m512i)fours[1], c = (__m512i)fours[2], d = (__m512i)fours[3];
    const __m512i low[] = {_mm512_unpacklo_epi32(a, b), _mm512_unpacklo_epi32(c, d)};
    const __m512i high[] = {_mm512_unpackhi_epi32(a, b), _mm512_unpackhi_epi32(c, d)};
    fours[0] = (packs)_mm512_unpacklo_epi64(low[0], low[1]);
    fours[1] = (packs)_mm512_unpackhi_epi64(low[0], low[1]);
    fours[2] = (packs)_mm512_unpacklo_epi64(high[0], high[1]);
    fours[3] = (packs)_mm512_unpackhi_epi64(high[0], high[1]);
}

INLINE packs widen(packs four, const int pack) { return (void)pack, four; }

/* Not the intrinsic, around which GCC 12 copies every sum from one register to another and back. */
INLINE packs multiply_add(packs sum, packs samples, int32_t digits) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(samples), "v"(_mm512_set1_epi32(digits)));
    return sum;
}

INLINE packs to_bytes(packs a, packs b, packs c, packs d) {
    return (packs)_mm512_packus_epi16(_mm512_packs_epi32((__m512i)a, (__m512i)b),
                                      _mm512_packs_epi32((__m512i)c, (__m512i)d));
}

INLINE void store_part(uint8_t *to, packs value, const int part) {
    *(__m128i *)to = part == 0   ? _mm512_castsi512_si128((__m512i)value)
                     : part == 1 ? _mm512_extracti32x4_epi32((__m512i)value, 1)
                     : part == 2 ? _mm512_extracti32x4_epi32((__m512i)value, 2)
                                 : _mm512_extracti32x4_epi32((__m512i)value, 3);
}

INLINE void store_words(int16_t *to, packs levels) {
    const __m256i positive = _mm256_max_epi16(_mm512_cvtepi32_epi16((__m512i)levels), _mm256_setzero_si256());
    const __m256i clipped = _mm256_min_epi16(positive, _mm256_set1_epi16(PAD_LEVELS - 1));
    *(__m256i *)to = _mm256_slli_epi16(clipped, PAD_FRACTION_BITS);
}

#include "passes.h"

const pad_passes pad_avx512_passes = {ROWS, PACK, weigh, split, across, down};
#endif
