/* What rows.h needs, in AVX2. */
#include "letterbox.h"

#define FLOATS true

typedef __m256i words;

INLINE __m256i load_half_lanes(const uint8_t *row, const int32_t *from) {
    int64_t halves[4];
    memcpy(&halves[0], row + from[0], sizeof *halves);
    memcpy(&halves[1], row + from[1], sizeof *halves);
    memcpy(&halves[2], row + from[8], sizeof *halves);
    memcpy(&halves[3], row + from[9], sizeof *halves);
    /* Broadcasts are plain loads and blends run on any port, where inserts would queue for the shuffle's. */
    const __m256i low = _mm256_blend_epi32(_mm256_set1_epi64x(halves[0]), _mm256_set1_epi64x(halves[1]), 0x0C);
    const __m256i high = _mm256_blend_epi32(_mm256_set1_epi64x(halves[2]), _mm256_set1_epi64x(halves[3]), 0xC0);
    return _mm256_blend_epi32(low, high, 0xF0);
}

INLINE void fetch_columns(const uint8_t *row, const pad_columns *columns, words *out, const int channels,
                          const bool far) {
    __m256i picked[4];
#pragma GCC unroll 4
    for (int j = 0; j < 4; j++) {
        const int32_t *from = columns->from + 2 * j;
        const __m256i bytes =
            far ? load_half_lanes(row, from) : _mm256_set_m128i(load_lane(row + from[8]), load_lane(row + from[0]));
        picked[j] = _mm256_shuffle_epi8(bytes, load(columns->pick[j][0]));
    }
    const __m256i weight = load((const uint8_t *)columns->weight);
    const __m256i one = _mm256_set1_epi16(1 << PAD_FRACTION_BITS);
    const __m256i right_less_left =
        _mm256_set1_epi16((1 << PAD_FRACTION_BITS) << 8 | (uint8_t)-(1 << PAD_FRACTION_BITS));
#pragma GCC unroll 4
    for (int channel = 0; channel < PAD_CHANNELS; channel++) {
        if (channel == channels) break;
        const __m256i a =
            channel < 2 ? _mm256_unpacklo_epi32(picked[0], picked[1]) : _mm256_unpackhi_epi32(picked[0], picked[1]);
        const __m256i b =
            channel < 2 ? _mm256_unpacklo_epi32(picked[2], picked[3]) : _mm256_unpackhi_epi32(picked[2], picked[3]);
        const __m256i pairs = channel % 2 ? _mm256_unpackhi_epi64(a, b) : _mm256_unpacklo_epi64(a, b);
        const __m256i rise = _mm256_mulhrs_epi16(_mm256_maddubs_epi16(pairs, right_less_left), weight);
        out[channel] = _mm256_add_epi16(_mm256_maddubs_epi16(pairs, one), rise);
    }
}

INLINE words blend_words(words first, words second, int16_t weight) {
    return _mm256_add_epi16(first, _mm256_mulhrs_epi16(_mm256_sub_epi16(second, first), _mm256_set1_epi16(weight)));
}

INLINE words round_words(words value) {
    return _mm256_mulhrs_epi16(value, _mm256_set1_epi16(1 << (PAD_WEIGHT_BITS - PAD_FRACTION_BITS)));
}

INLINE lane to_lane(words whole) {
    return (lane)_mm_packus_epi16(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
}

INLINE words to_words(lane levels) { return _mm256_cvtepu8_epi16((__m128i)levels); }

INLINE lane pick_levels(lane levels, const uint8_t *pick) {
    return (lane)_mm_shuffle_epi8((__m128i)levels, load_lane(pick));
}

typedef struct {
    __m256 scale[2], bias[2];
} factors;

INLINE factors load_factors(const float *scale, const float *bias) {
    return (factors){{_mm256_loadu_ps(scale), _mm256_loadu_ps(scale + 8)},
                     {_mm256_loadu_ps(bias), _mm256_loadu_ps(bias + 8)}};
}

INLINE void store_floats(uint8_t *to, words whole, factors affine) {
#pragma GCC unroll 2
    for (int half = 0; half < 2; half++) {
        const __m128i eight = half ? _mm256_extracti128_si256(whole, 1) : _mm256_castsi256_si128(whole);
        __m256 product = _mm256_mul_ps(_mm256_cvtepi32_ps(_mm256_cvtepu16_epi32(eight)), affine.scale[half]);
        __asm__("" : "+x"(product)); /* A fused multiply-add would round otherwise than the plan's table. */
        store(to + half * PAD_VECTOR, _mm256_castps_si256(_mm256_add_ps(product, affine.bias[half])));
    }
}

#include "rows.h"
