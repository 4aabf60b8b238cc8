// Where each output byte comes from. The host defines, ahead of this file:
//   WIDE  1 where offsets need 64 bits
//   UNIT  the bytes moved by one scalar load: 1, 2 or 4
//   RANK  in a build for one rank only
//   PLAN  in a build for one shape only: the fields of `Plan`

#if WIDE
typedef ulong offset;
typedef ulong8 offset8;
#else
typedef uint offset;
typedef uint8 offset8;
#endif

enum { CONSTANT, EDGE, REFLECT, SYMMETRIC, WRAP };

// kernels/cpu/python/structs.c writes these three, field by field.
typedef struct {
    offset value, multiplier, first_shift, second_shift;
} Divisor;

typedef struct {
    Divisor size;
    offset shift;   // The border before the window; in the periodic modes, the phase of output index 0.
    offset kept;    // The window's length.
    offset period;  // Of the periodic modes. In constant mode, the distance between spread elements, or 0.
    offset stride;  // Of the input, in bytes.
} Axis;

typedef struct {
    offset mode, rank, has_long_runs;
    offset origin;  // The input byte at the corner of the window.
    Divisor cell;   // Bytes that move as one: an element, with the untouched axes around it.
    Divisor fill;   // Bytes after which the fill repeats.
    Divisor plane, planes;  // If each channel is a plane with a fill of its own: its bytes, and the count.
    Axis axes[8];   // Innermost first.
} Plan;

#ifdef PLAN
constant Plan fixed_plan = {PLAN};
#define PLAN_SPACE constant
#else
#define PLAN_SPACE global const
#endif

#ifdef RANK
#define UNROLL_IF_FIXED _Pragma("unroll")
#else
#define RANK plan->rank
#define UNROLL_IF_FIXED _Pragma("unroll 1")
#endif

#define INLINE static inline __attribute__((always_inline))

INLINE offset divide(offset dividend, PLAN_SPACE Divisor* divisor) {
#ifdef PLAN
    return dividend / divisor->value;
#else
    offset high = mul_hi(dividend, divisor->multiplier);
    return (high + ((dividend - high) >> divisor->first_shift)) >> divisor->second_shift;
#endif
}

// `length` output bytes that are all fill, or else a straight copy from `source` on.
typedef struct {
    offset source, length;
    bool blank;
} Run;

// The run that starts at the output byte `at`.
INLINE Run locate(PLAN_SPACE Plan* plan, offset at) {
    offset mode = plan->mode, cell = plan->cell.value;
    offset rest = divide(at, &plan->cell);
    offset within = at - rest * cell;
    Run run = {plan->origin + within, 0, false};

    UNROLL_IF_FIXED
    for (uint level = 0; level < RANK; level++) {
        PLAN_SPACE Axis* axis = &plan->axes[level];
        offset size = axis->size.value, shift = axis->shift, kept = axis->kept;
        offset outer = level + 1 < RANK ? divide(rest, &axis->size) : 0;
        offset index = rest - outer * size;
        rest = outer;

        offset position, cells;
        if (mode == CONSTANT && axis->period) {
            position = (index - shift) / axis->period;
            run.blank |= position >= kept || position * axis->period != index - shift;
            cells = 1;
        } else if (mode == CONSTANT) {
            position = index - shift;
            run.blank |= position >= kept;
            cells = position < kept ? kept - position : (index < shift ? shift : size) - index;
        } else if (mode == EDGE) {
            cells = index - shift < kept ? kept - (index - shift) : 1;
            position = min(max(index, shift) - shift, kept - 1);
        } else {
            offset period = axis->period;
            position = index + shift;
            if (position >= period) position -= period;
            // The first test costs nothing in a build for one shape, and mostly removes the division.
            if (size + shift > 2 * period && position >= period) position %= period;
            cells = position < kept ? min(kept - position, size - index) : 1;
            if (position >= kept) position = period - (mode == SYMMETRIC) - position;
        }
        run.source += position * axis->stride;
        if (level == 0) run.length = cells * cell - within;
    }
    return run;
}
