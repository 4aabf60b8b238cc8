/* What rows.h needs, in NEON. */
#include "letterbox.h"

#define FLOATS true

typedef struct {
    int16x8_t half[2];
} words;

INLINE int16x8_t blend_eight(int16x8_t first, int16x8_t second, int16x8_t weight) {
    return vaddq_s16(first, vqrdmulhq_s16(vsubq_s16(second, first), weight));
}

INLINE void fetch_columns(const uint8_t *row, const pad_columns *columns, words *out, const int channels,
                          const bool far) {
#pragma GCC unroll 2
    for (int half = 0; half < 2; half++) {
        uint32x4_t picked[4];
#pragma GCC unroll 4
        for (int j = 0; j < 4; j++) {
            const int32_t *from = columns->from + 8 * half + 2 * j;
            const uint8x16_t bytes =
                far ? vcombine_u8(vld1_u8(row + from[0]), vld1_u8(row + from[1])) : vld1q_u8(row + from[0]);
            picked[j] = vreinterpretq_u32_u8(pick_bytes(bytes, vld1q_u8(columns->pick[j][half])));
        }
        const uint32x4x2_t a = vuzpq_u32(picked[0], picked[1]), b = vuzpq_u32(picked[2], picked[3]);
        const int16x8_t weight = vld1q_s16(columns->weight + 8 * half);
#pragma GCC unroll 4
        for (int channel = 0; channel < PAD_CHANNELS; channel++) {
            if (channel == channels) break;
            const uint32x4x2_t both = vuzpq_u32(a.val[channel % 2], b.val[channel % 2]);
            const uint16x8_t pairs = vreinterpretq_u16_u32(both.val[channel / 2]);
            const uint16x8_t left = vshll_n_u8(vmovn_u16(pairs), PAD_FRACTION_BITS);
            const uint16x8_t right = vshll_n_u8(vshrn_n_u16(pairs, 8), PAD_FRACTION_BITS);
            out[channel].half[half] = blend_eight(vreinterpretq_s16_u16(left), vreinterpretq_s16_u16(right), weight);
        }
    }
}

INLINE words blend_words(words first, words second, int16_t weight) {
    const int16x8_t each = vdupq_n_s16(weight);
    return (words){{blend_eight(first.half[0], second.half[0], each),
                    blend_eight(first.half[1], second.half[1], each)}};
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
