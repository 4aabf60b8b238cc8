/* What rows.h needs, in NEON. */
#include "letterbox.h"

#define FLOATS true

typedef struct {
    int16x8_t half[2];
} words;

INLINE uint32x4_t pick_pairs(uint8x16_t bytes, const uint8_t *pick) {
    return vreinterpretq_u32_u8(pick_bytes(bytes, vld1q_u8(pick)));
}

/* The left and the right sample of each of eight columns, for each channel. What is not used is never computed. */
INLINE void fetch_pairs(const uint8_t *row, const pad_columns *columns, int skipped, int half, uint32x4_t *pairs,
                        const pad_fetch fetch) {
    uint32x4_t picked[4];
#pragma GCC unroll 4
    for (int pick = 0; pick < 4; pick++) {
        const int column = fetch == PAD_BY_EIGHT ? 0 : fetch == PAD_BY_FOUR ? 4 * (pick % 2) : 2 * pick;
        const int32_t *from = columns->from + 8 * half + column;
        const uint8x16_t bytes = fetch == PAD_BY_ONE ? vcombine_u8(vld1_u8(row + from[0]), vld1_u8(row + from[1]))
                                                     : vld1q_u8(row + from[0]);
        picked[pick] = pick_pairs(bytes, columns->pick[(skipped + pick) % 4][half]);
    }
    const uint32x4x2_t a = vuzpq_u32(picked[0], picked[1]), b = vuzpq_u32(picked[2], picked[3]);
#pragma GCC unroll 4
    for (int channel = 0; channel < PAD_CHANNELS; channel++) {
        const uint32x4_t first = picked[channel / 2 * 2], second = picked[channel / 2 * 2 + 1];
        const uint32x4x2_t both = vuzpq_u32(a.val[channel % 2], b.val[channel % 2]);
        if (fetch == PAD_BY_EIGHT) pairs[channel] = picked[channel];
        else if (fetch != PAD_BY_FOUR) pairs[channel] = both.val[channel / 2];
        else if (channel % 2) pairs[channel] = vcombine_u32(vget_high_u32(first), vget_high_u32(second));
        else pairs[channel] = vcombine_u32(vget_low_u32(first), vget_low_u32(second));
    }
}

INLINE void fetch_columns(const uint8_t *row, const pad_columns *columns, int skipped, const int16_t *weights,
                          words *out, const int channels, const pad_fetch fetch, const bool blends) {
#pragma GCC unroll 2
    for (int half = 0; half < 2; half++) {
        uint32x4_t pairs[PAD_CHANNELS];
        fetch_pairs(row, columns, skipped, half, pairs, fetch);
        const int16x8_t weight = vld1q_s16(weights + 8 * half);
#pragma GCC unroll 4
        for (int channel = 0; channel < channels; channel++) {
            const uint16x8_t both = vreinterpretq_u16_u32(pairs[channel]);
            const int16x8_t left = vreinterpretq_s16_u16(vshll_n_u8(vmovn_u16(both), PAD_FRACTION_BITS));
            const int16x8_t right = vreinterpretq_s16_u16(vshll_n_u8(vshrn_n_u16(both, 8), PAD_FRACTION_BITS));
            out[channel].half[half] = blends ? vaddq_s16(left, vqrdmulhq_s16(vsubq_s16(right, left), weight)) : left;
        }
    }
}

#define BOTH_HALVES(step, a, b) ((words){{step((a).half[0], (b).half[0]), step((a).half[1], (b).half[1])}})

INLINE words splat_words(int16_t value) { return (words){{vdupq_n_s16(value), vdupq_n_s16(value)}}; }
INLINE words add_words(words a, words b) { return BOTH_HALVES(vaddq_s16, a, b); }
INLINE words subtract_words(words a, words b) { return BOTH_HALVES(vsubq_s16, a, b); }
INLINE words weigh_words(words value, words weight) { return BOTH_HALVES(vqrdmulhq_s16, value, weight); }

INLINE words drop_matrix_fraction(words value) {
    return (words){{vshrq_n_s16(value.half[0], PAD_MATRIX_FRACTION_BITS),
                    vshrq_n_s16(value.half[1], PAD_MATRIX_FRACTION_BITS)}};
}

INLINE words clip_words(words whole) {
    const words positive = BOTH_HALVES(vmaxq_s16, whole, splat_words(0));
    return BOTH_HALVES(vminq_s16, positive, splat_words(PAD_LEVELS - 1));
}

INLINE words round_words(words value) {
    return (words){{vrshrq_n_s16(value.half[0], PAD_FRACTION_BITS), vrshrq_n_s16(value.half[1], PAD_FRACTION_BITS)}};
}

INLINE lane to_lane(words whole) { return (lane)vcombine_u8(vqmovun_s16(whole.half[0]), vqmovun_s16(whole.half[1])); }

INLINE words to_words(lane levels) {
    const uint16x8_t low = vmovl_u8(vget_low_u8((uint8x16_t)levels)), high = vmovl_u8(vget_high_u8((uint8x16_t)levels));
    return (words){{vreinterpretq_s16_u16(low), vreinterpretq_s16_u16(high)}};
}

INLINE lane pick_levels(lane levels, const uint8_t *pick) {
    return (lane)pick_bytes((uint8x16_t)levels, vld1q_u8(pick));
}

INLINE void store_triples(uint8_t *to, const words *whole, uint8_t flip) {
    const lane first = to_lane(whole[0]) ^ flip, second = to_lane(whole[1]) ^ flip, third = to_lane(whole[2]) ^ flip;
    vst3q_u8(to, ((uint8x16x3_t){{(uint8x16_t)first, (uint8x16_t)second, (uint8x16_t)third}}));
}

typedef struct {
    float32x4_t scale[4], bias[4];
} factors;

INLINE factors load_factors(const float *scale, const float *bias) {
    return (factors){{vld1q_f32(scale), vld1q_f32(scale + 4), vld1q_f32(scale + 8), vld1q_f32(scale + 12)},
                     {vld1q_f32(bias), vld1q_f32(bias + 4), vld1q_f32(bias + 8), vld1q_f32(bias + 12)}};
}

INLINE void store_floats(uint8_t *to, words whole, factors affine) {
#pragma GCC unroll 4
    for (int quarter = 0; quarter < 4; quarter++) {
        const int16x8_t eight = whole.half[quarter / 2];
        const int32x4_t four = vmovl_s16(quarter % 2 ? vget_high_s16(eight) : vget_low_s16(eight));
        float32x4_t product = vmulq_f32(vcvtq_f32_s32(four), affine.scale[quarter]);
        __asm__("" : "+w"(product)); /* A fused multiply-add would round otherwise than the plan's table. */
        vst1q_u8(to + quarter * PAD_LANE, vreinterpretq_u8_f32(vaddq_f32(product, affine.bias[quarter])));
    }
}

#include "rows.h"
