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

INLINE __m256i load_lanes(const uint8_t *row, const int32_t *from) {
    return _mm256_set_m128i(load_lane(row + from[8]), load_lane(row + from[0]));
}

INLINE __m256i pick_pairs(__m256i bytes, const pad_columns *columns, int pick) {
    return _mm256_shuffle_epi8(bytes, load(columns->pick[pick][0]));
}

/* The left and the right sample of each column, for each channel. What is not used of them is never computed. */
INLINE void fetch_pairs(const uint8_t *row, const pad_columns *columns, int skipped, __m256i *pairs,
                        const pad_fetch fetch) {
    if (fetch == PAD_BY_EIGHT) {
        const __m256i bytes = load_lanes(row, columns->from);
#pragma GCC unroll 4
        for (int channel = 0; channel < PAD_CHANNELS; channel++)
            pairs[channel] = pick_pairs(bytes, columns, (skipped + channel) % PAD_CHANNELS);
        return;
    }
    __m256i fours[2][2]; /* [channel / 2][which four columns of a half], with two channels in each */
#pragma GCC unroll 2
    for (int four = 0; four < 2; four++) {
        const int32_t *from = columns->from + 4 * four;
        if (fetch == PAD_BY_FOUR) {
            const __m256i bytes = load_lanes(row, from);
            fours[0][four] = pick_pairs(bytes, columns, four);
            fours[1][four] = pick_pairs(bytes, columns, 2 + four);
        } else {
            const bool by_one = fetch == PAD_BY_ONE;
            const __m256i first = by_one ? load_half_lanes(row, from) : load_lanes(row, from);
            const __m256i second = by_one ? load_half_lanes(row, from + 2) : load_lanes(row, from + 2);
            const __m256i a = pick_pairs(first, columns, 2 * four), b = pick_pairs(second, columns, 2 * four + 1);
            fours[0][four] = _mm256_unpacklo_epi32(a, b);
            fours[1][four] = _mm256_unpackhi_epi32(a, b);
        }
    }
#pragma GCC unroll 2
    for (int two = 0; two < 2; two++) {
        pairs[2 * two] = _mm256_unpacklo_epi64(fours[two][0], fours[two][1]);
        pairs[2 * two + 1] = _mm256_unpackhi_epi64(fours[two][0], fours[two][1]);
    }
}

INLINE void fetch_columns(const uint8_t *row, const pad_columns *columns, int skipped, const int16_t *weights,
                          words *out, const int channels, const pad_fetch fetch, const bool blends) {
    __m256i pairs[PAD_CHANNELS];
    fetch_pairs(row, columns, skipped, pairs, fetch);
    const __m256i weight = load((const uint8_t *)weights);
    const __m256i one = _mm256_set1_epi16(1 << PAD_FRACTION_BITS);
    const __m256i right_less_left =
        _mm256_set1_epi16((1 << PAD_FRACTION_BITS) << 8 | (uint8_t)-(1 << PAD_FRACTION_BITS));
#pragma GCC unroll 4
    for (int channel = 0; channel < channels; channel++) {
        const __m256i left = _mm256_maddubs_epi16(pairs[channel], one);
        const __m256i rise = _mm256_mulhrs_epi16(_mm256_maddubs_epi16(pairs[channel], right_less_left), weight);
        out[channel] = blends ? _mm256_add_epi16(left, rise) : left;
    }
}

INLINE words splat_words(int16_t value) { return _mm256_set1_epi16(value); }
INLINE words add_words(words a, words b) { return _mm256_add_epi16(a, b); }
INLINE words subtract_words(words a, words b) { return _mm256_sub_epi16(a, b); }
INLINE words weigh_words(words value, words weight) { return _mm256_mulhrs_epi16(value, weight); }
INLINE words drop_matrix_fraction(words value) { return _mm256_srai_epi16(value, PAD_MATRIX_FRACTION_BITS); }

INLINE words clip_words(words whole) {
    return _mm256_min_epi16(_mm256_max_epi16(whole, _mm256_setzero_si256()), splat_words(PAD_LEVELS - 1));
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

/* Each half has eight pixels, which make a lane and a half. The two half lanes between them are stored as one. */
INLINE void store_triples(uint8_t *to, const words *whole, uint8_t flip) {
    enum { X = -1 };
    const __m256i two = _mm256_packus_epi16(whole[0], whole[1]), third = _mm256_packus_epi16(whole[2], whole[2]);
    const __m256i ends = _mm256_or_si256(
        _mm256_shuffle_epi8(two, _mm256_setr_epi8(0, 8, X, 1, 9, X, 2, 10, X, 3, 11, X, 4, 12, X, 5, //
                                                  X, 3, 11, X, 4, 12, X, 5, 13, X, 6, 14, X, 7, 15, X)),
        _mm256_shuffle_epi8(third, _mm256_setr_epi8(X, X, 0, X, X, 1, X, X, 2, X, X, 3, X, X, 4, X, //
                                                    2, X, X, 3, X, X, 4, X, X, 5, X, X, 6, X, X, 7)));
    const __m256i middle = _mm256_or_si256(
        _mm256_shuffle_epi8(two, _mm256_setr_epi8(13, X, 6, 14, X, 7, 15, X, X, X, X, X, X, X, X, X, //
                                                  X, X, X, X, X, X, X, X, 0, 8, X, 1, 9, X, 2, 10)),
        _mm256_shuffle_epi8(third, _mm256_setr_epi8(X, 5, X, X, 6, X, X, 7, X, X, X, X, X, X, X, X, //
                                                    X, X, X, X, X, X, X, X, X, X, 0, X, X, 1, X, X)));
    const __m256i flipped = _mm256_xor_si256(ends, _mm256_set1_epi8((char)flip));
    const lane joined = (lane)_mm_or_si128(_mm256_castsi256_si128(middle), _mm256_extracti128_si256(middle, 1)) ^ flip;
    store_lane(to, flipped, 0);
    MOVE(lane, to + PAD_LANE, &joined);
    store_lane(to + 2 * PAD_LANE, flipped, 1);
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
