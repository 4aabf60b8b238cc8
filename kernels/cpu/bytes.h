/* Exact copies and fills, written once over an instruction set's vector operations (see walk.h). */
#include <string.h>

#define MOVE(type, to, from) \
    do { type value_; memcpy(&value_, (from), sizeof value_); memcpy((to), &value_, sizeof value_); } while (0)

/* Below one vector: two overlapping moves. */
INLINE void copy_short(uint8_t *to, const uint8_t *from, int64_t n) {
    typedef struct { uint8_t bytes[PAD_LANE]; } lane;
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
        to[0] = from[0], to[n / 2] = from[n / 2], to[n - 1] = from[n - 1];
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
        store(to + at, a), store(to + at + PAD_VECTOR, b);
        store(to + at + 2 * PAD_VECTOR, c), store(to + at + 3 * PAD_VECTOR, d);
    }
    for (; at + PAD_VECTOR < n; at += PAD_VECTOR) store(to + at, load(from + at));
    store(to + n - PAD_VECTOR, load(from + n - PAD_VECTOR));
}

extern int64_t LONG_BYTES, LONG_FILL;

INLINE void copy(uint8_t *to, const uint8_t *from, int64_t n) {
    if (n < PAD_VECTOR) copy_short(to, from, n);
    else if (n < LONG_BYTES) copy_vectors(to, from, n);
    else memcpy(to, from, (size_t)n);
}

/* Extends the first `period` bytes to `n`. The source stays small enough to be in the cache. */
KERNEL void replicate(uint8_t *to, int64_t period, int64_t n) {
    for (int64_t done = period; done < n;) {
        int64_t part = pad_min(period, n - done);
        copy(to + done, to, part);
        done += part;
        if (period < 4096) period = done;
    }
}

/* `to` is where a fill value begins. */
INLINE void fill(const pad_program *program, uint8_t *to, int64_t n) {
    const uint8_t *pattern = program->pattern;
    if (!program->uniform) {
        int64_t period = program->pattern_bytes ? program->pattern_bytes : program->fill_bytes;
        copy(to, program->pattern_bytes ? pattern : program->fill, pad_min(period, n));
        replicate(to, period, n);
    } else if (n < PAD_VECTOR) {
        copy_short(to, pattern, n);
    } else if (n >= LONG_FILL && !memcmp(pattern, pattern + 1, PAD_LANE)) {
        memset(to, pattern[0], (size_t)n);
    } else {
        store(to, load(pattern));
        int64_t at = to_boundary(to);
        vector value = load(pattern + at % PAD_LANE);
        for (; at + 2 * PAD_VECTOR < n; at += 2 * PAD_VECTOR) store(to + at, value), store(to + at + PAD_VECTOR, value);
        if (at + PAD_VECTOR < n) store(to + at, value);
        store(to + n - PAD_VECTOR, load(pattern + n % PAD_LANE));
    }
}

/* `count` units, from `from` downward. */
KERNEL void reverse(uint8_t *to, const uint8_t *from, int64_t unit, int64_t count) {
    int64_t at = 0, n = unit * count;
    if (SHUFFLES && unit <= PAD_LANE / 2 && n >= PAD_LANE) {
        uint8_t pick[PAD_LANE] = {0};
        int64_t advance = 0;
        for (; advance + unit <= PAD_LANE; advance += unit)
            for (int64_t byte = 0; byte < unit; byte++) pick[advance + byte] = (uint8_t)(PAD_LANE - unit - advance + byte);
        for (; at + PAD_LANE <= n; at += advance) shuffle_lane(to + at, from + unit - PAD_LANE - at, pick);
    }
    for (; at < n; at += unit) copy(to + at, from - at, unit);
}

/* `count` units that lie `stride` apart, packed. */
INLINE void gather(uint8_t *to, const uint8_t *from, int64_t stride, int64_t unit, int64_t count) {
    if (stride == unit || count == 1) {
        copy(to, from, unit * count);
    } else if (stride == -unit) {
        reverse(to, from, unit, count);
    } else {
#define EACH(move) for (int64_t index = 0; index < count; index++) move(to + index * unit, from + index * stride)
#define MOVE_1(to, from) MOVE(uint8_t, to, from)
#define MOVE_4(to, from) MOVE(uint32_t, to, from)
#define MOVE_UNIT(to, from) copy(to, from, unit)
        if (unit == 1) EACH(MOVE_1);
        else if (unit == 4) EACH(MOVE_4);
        else EACH(MOVE_UNIT);
    }
}
