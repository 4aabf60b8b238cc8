/* What passes.h needs, in any NEON. It multiplies 32-bit lanes, so a weight stays whole. */
#include "antialias.h"

#ifdef PAD_ARM
#define KERNEL static
#include "neon.h"

enum { PACK = 1, ZERO_LEVEL = 0 };

INLINE packs widen(packs four, const int pack) { return four >> 8 * pack & 0xFF; }
INLINE packs multiply_add(packs sum, packs samples, int32_t weight) { return sum + samples * (uint32_t)weight; }

#include "passes.h"

const pad_passes pad_neon_passes = {ROWS, PACK, weigh, split, across, down};
#endif
