#include "pad.h"

#ifdef __aarch64__
#include <arm_neon.h>

#define KERNEL static
#define INLINE static inline __attribute__((always_inline))
#define SHUFFLES true

typedef struct {
    uint8x16_t low, high;
} vector;

INLINE vector load(const uint8_t *from) { return (vector){vld1q_u8(from), vld1q_u8(from + PAD_LANE)}; }
INLINE void store(uint8_t *to, vector value) { vst1q_u8(to, value.low), vst1q_u8(to + PAD_LANE, value.high); }

INLINE void shuffle_lane(uint8_t *to, const uint8_t *from, const uint8_t *pick) {
    vst1q_u8(to, vqtbl1q_u8(vld1q_u8(from), vld1q_u8(pick)));
}

/* tbl gives 0 where the pick is out of range. tbx would save the orr, but is slower and needs a copy of the fill. */
INLINE vector shuffle_vector(const uint8_t *low, const uint8_t *high, const pad_shuffle *shuffle) {
    vector pick = load(shuffle->pick), fill = load(shuffle->fill);
    return (vector){vorrq_u8(vqtbl1q_u8(vld1q_u8(low), pick.low), fill.low),
                    vorrq_u8(vqtbl1q_u8(vld1q_u8(high), pick.high), fill.high)};
}

INLINE void stream(uint8_t *to, vector value) {
    __asm__("stnp %q1, %q2, %0" : "=Q"(*(uint8_t(*)[PAD_VECTOR])to) : "w"(value.low), "w"(value.high));
}
INLINE void end_streaming(void) { __asm__ volatile("dmb ishst" ::: "memory"); }

#include "walk.h"

#include "letterbox/neon.h"

const pad_isa pad_neon = {"neon", cached, streamed, letterbox};
#endif
