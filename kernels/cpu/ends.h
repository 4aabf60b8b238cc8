/* What keeps the inner loops inside their buffers. */
#ifndef ENDS_H
#define ENDS_H

#include "pad.h"

struct pad_walk {
    const pad_program *program;
    const uint8_t *input_end, *output_end;
};

/* How many of `count` blocks an inner loop may make, if each reads `reach` bytes and the last writes `spill` more. */
static inline int64_t clear_of_ends(const pad_walk *w, const uint8_t *from, int64_t stride, int64_t reach,
                                    const uint8_t *to, int64_t block, int64_t spill, int64_t count) {
    const int64_t readable = w->input_end - from - reach, writable = w->output_end - to - spill;
    if (readable < 0 || writable < 0) return 0;
    if ((count - 1) * stride > readable) count = readable / stride + 1;
    return count * block > writable ? writable / block : count;
}

/* The address may lie outside any buffer, which a hint may but a pointer may not. */
static inline __attribute__((always_inline)) void prefetch(const uint8_t *base, int64_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)offset));
}

#endif
