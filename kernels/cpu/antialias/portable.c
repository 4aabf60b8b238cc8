/* What passes.h needs, in plain C. */
#include <string.h>

#include "antialias.h"

#define KERNEL static
#define INLINE static inline __attribute__((always_inline))

enum { REALS = 2, ROWS = 4, PACK = 1, ZERO_LEVEL = 0 };
typedef uint32_t packs __attribute__((vector_size(4 * ROWS), may_alias));

INLINE packs load_parts(const uint8_t *const *rows, int64_t offset) {
    packs bytes;
    memcpy(&bytes, rows[0] + offset, sizeof bytes);
    return bytes;
}

KERNEL packs pick_in_parts(packs bytes, lane pick) {
    lane picked = {0};
    for (int at = 0; at < PAD_LANE; at++) picked[at] = ((lane)bytes)[pick[at] % PAD_LANE];
    return (packs)picked;
}

INLINE void transpose_fours(packs *fours) {
    const packs a = fours[0], b = fours[1], c = fours[2], d = fours[3];
    for (int at = 0; at < 4; at++) fours[at] = (packs){a[at], b[at], c[at], d[at]};
}

INLINE packs widen(packs four, const int pack) { return four >> 8 * pack & 0xFF; }
INLINE packs multiply_add(packs sum, packs samples, int32_t weight) { return sum + samples * (uint32_t)weight; }

INLINE packs clip(packs levels) {
    const packs positive = levels & (packs)(levels <= INT32_MAX);
    return (positive | (packs)(positive >= PAD_LEVELS)) & 0xFF;
}

INLINE packs to_bytes(packs a, packs b, packs c, packs d) {
    packs rows[] = {clip(a), clip(b), clip(c), clip(d)};
    transpose_fours(rows);
    return rows[0] | rows[1] << 8 | rows[2] << 16 | rows[3] << 24;
}

INLINE void store_part(uint8_t *to, packs value, const int part) { ((packs *)to)[part] = value; }

INLINE void store_words(int16_t *to, packs levels) {
    const packs words = clip(levels) << PAD_FRACTION_BITS;
    for (int at = 0; at < ROWS; at++) to[at] = (int16_t)words[at];
}

#include "passes.h"

const pad_passes pad_portable_passes = {ROWS, PACK, weigh, split, across, down};
