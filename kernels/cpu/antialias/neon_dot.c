/* What passes.h needs, in the NEON of Armv8.2 and later, which multiplies and adds four signed bytes in each lane. */
#include "antialias.h"

#ifdef PAD_ARM_DOT
#define KERNEL static __attribute__((target("arch=armv8.2-a+dotprod")))
#include "neon.h"

enum { PACK = 4, ZERO_LEVEL = 128 };

INLINE packs widen(packs four, const int pack) { return (void)pack, four ^ 0x80808080; }

/* Not the intrinsic, which older compilers declare only where the whole file is built for it. */
INLINE packs multiply_add(packs sum, packs samples, int32_t digits) {
    __asm__("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sum) : "w"(samples), "w"(digits));
    return sum;
}

#include "passes.h"

const pad_passes pad_neon_dot_passes = {ROWS, PACK, weigh, split, across, down};
#endif
