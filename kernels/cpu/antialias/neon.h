/* What passes.h needs in NEON, but for the multiply. */
#include <arm_neon.h>
#include <string.h>

#define INLINE KERNEL inline __attribute__((always_inline))

enum { REALS = 2, ROWS = 4 };
typedef uint32_t packs __attribute__((vector_size(4 * ROWS), may_alias));

INLINE packs load_parts(const uint8_t *const *rows, int64_t offset) { return (packs)vld1q_u8(rows[0] + offset); }

/* Gives 0 where the pick is out of range. */
INLINE packs pick_in_parts(packs bytes, lane pick) {
#ifdef __aarch64__
    return (packs)vqtbl1q_u8((uint8x16_t)bytes, (uint8x16_t)pick);
#else
    const uint8x8x2_t table = {{vget_low_u8((uint8x16_t)bytes), vget_high_u8((uint8x16_t)bytes)}};
    const uint8x8_t low = vget_low_u8((uint8x16_t)pick), high = vget_high_u8((uint8x16_t)pick);
    return (packs)vcombine_u8(vtbl2_u8(table, low), vtbl2_u8(table, high));
#endif
}

INLINE void transpose_fours(packs *fours) {
    const uint32x4x2_t even = vzipq_u32((uint32x4_t)fours[0], (uint32x4_t)fours[2]);
    const uint32x4x2_t odd = vzipq_u32((uint32x4_t)fours[1], (uint32x4_t)fours[3]);
    const uint32x4x2_t low = vzipq_u32(even.val[0], odd.val[0]), high = vzipq_u32(even.val[1], odd.val[1]);
    fours[0] = (packs)low.val[0];
    fours[1] = (packs)low.val[1];
    fours[2] = (packs)high.val[0];
    fours[3] = (packs)high.val[1];
}

INLINE uint8x8_t clip(packs first, packs second) {
    return vqmovun_s16(vcombine_s16(vmovn_s32((int32x4_t)first), vmovn_s32((int32x4_t)second)));
}

INLINE packs to_bytes(packs a, packs b, packs c, packs d) { return (packs)vcombine_u8(clip(a, b), clip(c, d)); }
INLINE void store_part(uint8_t *to, packs value, const int part) { ((packs *)to)[part] = value; }

INLINE void store_words(int16_t *to, packs levels) {
    vst1_s16(to, vreinterpret_s16_u16(vget_low_u16(vshll_n_u8(clip(levels, levels), PAD_FRACTION_BITS))));
}
