/* NEON, on AArch64 and on 32-bit ARMv7. There it is optional, so only the files of this name are built with it. */
#include "pad.h"

#ifdef PAD_ARM
#include <arm_neon.h>

#define KERNEL static
#define INLINE static inline __attribute__((always_inline))
#define SHUFFLES true

typedef struct {
    uint8x16_t low, high;
} vector;

INLINE vector load(const uint8_t *from) { return (vector){vld1q_u8(from), vld1q_u8(from + PAD_LANE)}; }

INLINE void store(uint8_t *to, vector value) {
    vst1q_u8(to, value.low);
    vst1q_u8(to + PAD_LANE, value.high);
}

/* Gives 0 where the pick is out of range. */
INLINE uint8x16_t pick_bytes(uint8x16_t bytes, uint8x16_t pick) {
#ifdef __aarch64__
    return vqtbl1q_u8(bytes, pick);
#else
    const uint8x8x2_t table = {{vget_low_u8(bytes), vget_high_u8(bytes)}};
    return vcombine_u8(vtbl2_u8(table, vget_low_u8(pick)), vtbl2_u8(table, vget_high_u8(pick)));
#endif
}

INLINE void shuffle_lane(uint8_t *to, const uint8_t *from, const uint8_t *pick) {
    vst1q_u8(to, pick_bytes(vld1q_u8(from), vld1q_u8(pick)));
}

/* tbx would save the orr, but is slower and needs a copy of the fill. */
INLINE vector shuffle_vector(const uint8_t *low, const uint8_t *high, const pad_shuffle *shuffle) {
    const vector pick = load(shuffle->pick), fill = load(shuffle->fill);
    return (vector){vorrq_u8(pick_bytes(vld1q_u8(low), pick.low), fill.low),
                    vorrq_u8(pick_bytes(vld1q_u8(high), pick.high), fill.high)};
}

INLINE vector zip_lane(uint8x16_t a, uint8x16_t b, const int unit) {
    if (unit == 1) {
        const uint8x16x2_t woven = vzipq_u8(a, b);
        return (vector){woven.val[0], woven.val[1]};
    }
    if (unit == 2) {
        const uint16x8x2_t woven = vzipq_u16(vreinterpretq_u16_u8(a), vreinterpretq_u16_u8(b));
        return (vector){vreinterpretq_u8_u16(woven.val[0]), vreinterpretq_u8_u16(woven.val[1])};
    }
    if (unit == 4) {
        const uint32x4x2_t woven = vzipq_u32(vreinterpretq_u32_u8(a), vreinterpretq_u32_u8(b));
        return (vector){vreinterpretq_u8_u32(woven.val[0]), vreinterpretq_u8_u32(woven.val[1])};
    }
    return (vector){vcombine_u8(vget_low_u8(a), vget_low_u8(b)), vcombine_u8(vget_high_u8(a), vget_high_u8(b))};
}

INLINE void zip(vector a, vector b, vector *woven, const int unit) {
    const vector low = unit == PAD_LANE ? a : zip_lane(a.low, b.low, unit);
    const vector high = unit == PAD_LANE ? b : zip_lane(a.high, b.high, unit);
    woven[0] = (vector){low.low, high.low};
    woven[1] = (vector){low.high, high.high};
}

INLINE vector shuffle_lanes(vector value, const uint8_t *pick) {
    return (vector){pick_bytes(value.low, vld1q_u8(pick)), pick_bytes(value.high, vld1q_u8(pick))};
}

INLINE void store_lane(uint8_t *to, vector value, const int part) { vst1q_u8(to, part ? value.high : value.low); }

#include "walk.h"

#include "tiles.h"

#include "letterbox/neon.h"
#include "letterbox/sampling.h"

/* Nothing is streamed: that takes three times the instructions, and ARMv7 has no such store. */
const pad_isa pad_neon = {
    "neon", pad_plan_shuffles, cached, cached, transpose, letterbox, sample, store_levels, &pad_neon_passes,
};

#ifdef PAD_ARM_DOT
const pad_isa pad_neon_dot = {
    "neon", pad_plan_shuffles, cached, cached, transpose, letterbox, sample, store_levels, &pad_neon_dot_passes,
};
#endif
#endif
