/* Exact copies and fills, written once over an instruction set's vector operations (see walk.h). */
#include <string.h>

#include "ends.h"

#define MOVE(type, to, from) \
    do { type value_; memcpy(&value_, (from), sizeof value_); memcpy((to), &value_, sizeof value_); } while (0)

enum { PAGE = 4096 };

/* Below one vector: two overlapping moves. */
INLINE void copy_short(uint8_t *to, const uint8_t *from, int64_t n) {
    if (n >= 16) {
        MOVE(lane, to, from);
        MOVE(lane, to + n - 16, from + n - 16);
    } else if (n >= 8) {
        MOVE(uint64_t, to, from);
        MOVE(uint64_t, to + n - 8, from + n - 8);
    } else if (n >= 4) {
        MOVE(uint32_t, to, from);
        MOVE(uint32_t, to + n - 4, from + n - 4);
    } else if (n > 0) {
        to[0] = from[0];
        to[n / 2] = from[n / 2];
        to[n - 1] = from[n - 1];
    }
}

/* Bytes from an address up to the next vector boundary: 1 to PAD_VECTOR. */
INLINE int64_t to_boundary(const uint8_t *address) { return PAD_VECTOR - (int64_t)((uintptr_t)address % PAD_VECTOR); }

/* At least one vector. A store that straddles a boundary costs two, so all but the first and last are aligned. */
INLINE void copy_vectors(uint8_t *to, const uint8_t *from, int64_t n) {
    store(to, load(from));
    int64_t at = to_boundary(to);
    for (; at + 4 * PAD_VECTOR <= n; at += 4 * PAD_VECTOR) {
        vector a = load(from + at), b = load(from + at + PAD_VECTOR);
        vector c = load(from + at + 2 * PAD_VECTOR), d = load(from + at + 3 * PAD_VECTOR);
        store(to + at, a);
        store(to + at + PAD_VECTOR, b);
        store(to + at + 2 * PAD_VECTOR, c);
        store(to + at + 3 * PAD_VECTOR, d);
    }
    for (; at + PAD_VECTOR < n; at += PAD_VECTOR) store(to + at, load(from + at));
    store(to + n - PAD_VECTOR, load(from + n - PAD_VECTOR));
}

/* Not memcpy, which was no faster on AMD or Intel, and on Zen 3 is ten times slower at some distances. */
KERNEL __attribute__((noinline)) void copy_long(uint8_t *to, const uint8_t *from, int64_t n) {
    copy_vectors(to, from, n);
}

INLINE void copy(uint8_t *to, const uint8_t *from, int64_t n) {
    if (n < PAD_VECTOR) {
        copy_short(to, from, n);
    } else if (n > 2 * PAD_VECTOR) {
        copy_long(to, from, n);
    } else {
        store(to, load(from));
        store(to + n - PAD_VECTOR, load(from + n - PAD_VECTOR));
    }
}

/* Extends the first `period` bytes to `n`. The source stays small enough to be in the cache. */
KERNEL void replicate(uint8_t *to, int64_t period, int64_t n) {
    for (int64_t done = period; done < n;) {
        int64_t part = pad_min(period, n - done);
        copy(to + done, to, part);
        done += part;
        if (period < PAGE) period = done;
    }
}

INLINE void repeat(uint8_t *to, const uint8_t *from, int64_t period, int64_t n) {
    copy(to, from, pad_min(period, n));
    replicate(to, period, n);
}

/* `to` is where a fill value begins. */
KERNEL void fill(const pad_program *program, uint8_t *to, int64_t n) {
    const uint8_t *pattern = program->pattern;
    if (!program->uniform) {
        if (program->pattern_bytes) repeat(to, pattern, program->pattern_bytes, n);
        else repeat(to, program->fill, program->fill_bytes, n);
    } else if (n < PAD_VECTOR) {
        copy_short(to, pattern, n);
    } else if (n >= PAGE && !memcmp(pattern, pattern + 1, PAD_LANE)) { /* one byte: processors have a faster way */
        memset(to, pattern[0], (size_t)n);
    } else {
        store(to, load(pattern));
        int64_t at = to_boundary(to);
        vector value = load(pattern + at % PAD_LANE);
        for (; at + 2 * PAD_VECTOR < n; at += 2 * PAD_VECTOR) {
            store(to + at, value);
            store(to + at + PAD_VECTOR, value);
        }
        if (at + PAD_VECTOR < n) store(to + at, value);
        store(to + n - PAD_VECTOR, load(pattern + n % PAD_LANE));
    }
}

/* The unit at `from` over `n` bytes. Both have a lane at least. */
KERNEL void splat(const pad_row *row, uint8_t *to, const uint8_t *from, int64_t n) {
    uint8_t units[PAD_LANE];
    shuffle_lane(units, from, row->repeated);
    int64_t at = 0;
    for (const int64_t advance = row->picked; at + PAD_LANE <= n; at += advance) MOVE(lane, to + at, units);
    copy_short(to + at, units, n - at);
}

/* `n` bytes of units, from the one at `from` downward. */
KERNEL void reverse(const pad_program *program, uint8_t *to, const uint8_t *from, int64_t n) {
    const int64_t unit = program->unit, advance = program->row.picked;
    int64_t at = 0;
    if (SHUFFLES && advance) {
        pad_shuffle both = {0}; /* a copy, so that it stays in registers */
        memcpy(both.pick, program->row.reversed, PAD_LANE);
        memcpy(both.pick + PAD_LANE, both.pick, PAD_LANE);
        for (; advance == PAD_LANE && at + PAD_VECTOR <= n; at += PAD_VECTOR)
            store(to + at, shuffle_vector(from + unit - PAD_LANE - at, from + unit - PAD_VECTOR - at, &both));
        for (; at + PAD_LANE <= n; at += advance) shuffle_lane(to + at, from + unit - PAD_LANE - at, both.pick);
    }
    for (; at < n; at += unit) copy(to + at, from - at, unit);
}

/* `unit` is a constant at most calls, which makes each copy one move. */
INLINE void move_each(uint8_t *to, int64_t step, const uint8_t *from, int64_t stride, int64_t count,
                      const int64_t unit) {
#pragma GCC unroll 4
    for (int64_t index = 0; index < count; index++)
        if (__builtin_constant_p(unit)) memcpy(to + index * step, from + index * stride, (size_t)unit);
        else copy(to + index * step, from + index * stride, unit);
}

/* Every `nth` unit, a constant, as when one channel is taken from pixels. Returns how many units it made. */
INLINE int64_t every_nth(uint8_t *to, const uint8_t *from, int64_t n, uint8_t unit, const int nth) {
    const lane byte = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, within = byte & (uint8_t)(unit - 1);
    lane picks[4];
#pragma GCC unroll 4
    for (int part = 0; part < nth; part++) {
        const lane source = (byte - within) * (uint8_t)nth + within - (uint8_t)(part * PAD_LANE);
        picks[part] = source | (lane)(source >= PAD_LANE);
    }
    int64_t at = 0;
    for (; at + PAD_LANE < n; at += PAD_LANE) { /* The loads pass their last unit, so another must follow it. */
        lane made = {0}, picked;
#pragma GCC unroll 4
        for (int part = 0; part < nth; part++) {
            shuffle_lane((uint8_t *)&picked, from + at * nth + part * PAD_LANE, (const uint8_t *)&picks[part]);
            made |= picked;
        }
        MOVE(lane, to + at, &made);
    }
    return at >> __builtin_ctz(unit);
}

/* `count` units that lie `stride` apart in the input, and `step` apart in the output. */
KERNEL void gather(const pad_program *program, uint8_t *to, int64_t step, const uint8_t *from, int64_t stride,
                   int64_t count) {
    const int64_t unit = program->unit;
    if (SHUFFLES && step == unit && (unit == 1 || unit == 2 || unit == 4) && count * unit > PAD_LANE) {
        int64_t done = 0;
        if (stride == 2 * unit) done = every_nth(to, from, count * unit, (uint8_t)unit, 2);
        if (stride == 3 * unit) done = every_nth(to, from, count * unit, (uint8_t)unit, 3);
        if (stride == 4 * unit) done = every_nth(to, from, count * unit, (uint8_t)unit, 4);
        to += done * unit;
        from += done * stride;
        count -= done;
    }
    if (step == unit && (stride == unit || count == 1)) copy(to, from, unit * count);
    else if (step == unit && stride == -unit) reverse(program, to, from, unit * count);
    else if (step == unit && stride == 0) repeat(to, from, unit, unit * count);
    else if (unit == 1) move_each(to, step, from, stride, count, 1);
    else if (unit == 2) move_each(to, step, from, stride, count, 2);
    else if (unit == 4) move_each(to, step, from, stride, count, 4);
    else if (unit == 8) move_each(to, step, from, stride, count, 8);
    else move_each(to, step, from, stride, count, unit);
}
