/* The way back: planes that cover a canvas, sampled at given positions. padserve.core.maps works those out. */
#include <stdlib.h>

enum { RUN = 16 }; /* compilers make vectors of a loop of fixed length */

/* One with no neighbour is taken half and half from itself, since 0 times an infinite logit would be NaN. */
typedef struct {
    int32_t first, second;
    double weight; /* of the second */
} map_tap;

INLINE map_tap map_tap_at(double position, int64_t length, bool is_nearest) {
    const double at = is_nearest ? position : position < 0.5 ? 0 : position - 0.5;
    const int32_t first = (int32_t)at;
    const bool is_between = !is_nearest && at > first && first + 1 < length;
    return (map_tap){first, first + is_between, is_between ? at - first : 0.5};
}

/* The columns that lie on the canvas. The arrays are rounded up to whole runs. */
typedef struct {
    int64_t skipped, count;
    int32_t *first, *second;
    void *weights; /* in the type that is blended */
    void *kept[2]; /* the last even and the last odd row that were sampled along x */
} map_columns;

#define DEFINE_BLENDS(name, element, real, rounding)                                                                   \
    KERNEL void name##_along_x(void *restrict out, const void *restrict row, const map_columns *c) {                   \
        const element *from = row;                                                                                     \
        const int32_t *restrict first = c->first, *restrict second = c->second;                                        \
        const real *restrict weights = c->weights;                                                                     \
        for (real *to = out, *end = to + c->count; to < end; to += RUN, first += RUN, second += RUN, weights += RUN)   \
            for (int at = 0; at < RUN; at++)                                                                           \
                to[at] = from[first[at]] * (1 - weights[at]) + from[second[at]] * weights[at];                         \
    }                                                                                                                  \
    KERNEL void name##_along_y(void *restrict out, const void *restrict top, const void *restrict bottom,              \
                               double weight, int64_t count) {                                                         \
        const real *a = top, *b = bottom, of_b = (real)weight, of_a = 1 - of_b;                                        \
        element *to = out;                                                                                             \
        for (; count >= 2 * RUN; count -= 2 * RUN, a += 2 * RUN, b += 2 * RUN, to += 2 * RUN)                          \
            _Pragma("GCC unroll 4") for (int at = 0; at < 2 * RUN; at++)                                               \
                to[at] = (element)(a[at] * of_a + b[at] * of_b + rounding);                                            \
        for (int at = 0; at < count; at++) to[at] = (element)(a[at] * of_a + b[at] * of_b + rounding);                 \
    }

DEFINE_BLENDS(bytes, uint8_t, float, 0.5f)
DEFINE_BLENDS(floats, float, float, -0.0f)
DEFINE_BLENDS(doubles, double, double, -0.0)

/* `width` is a constant at each call. */
INLINE void take_nearest(uint8_t *to, const uint8_t *row, const int32_t *indices, int64_t count, const size_t width) {
#pragma GCC unroll 4
    for (int64_t at = 0; at < count; at++) memcpy(to + (size_t)at * width, row + (size_t)indices[at] * width, width);
}

KERNEL void sample_along_x(const pad_sampling *job, void *to, const uint8_t *row, const map_columns *c) {
    const int64_t width = job->width;
    if (!job->is_nearest) (width == 1 ? bytes_along_x : width == 4 ? floats_along_x : doubles_along_x)(to, row, c);
    else if (width == 1) take_nearest(to, row, c->first, c->count, 1);
    else if (width == 2) take_nearest(to, row, c->first, c->count, 2);
    else if (width == 4) take_nearest(to, row, c->first, c->count, 4);
    else take_nearest(to, row, c->first, c->count, 8);
}

KERNEL void sample_along_y(const pad_sampling *job, uint8_t *to, map_tap tap, const map_columns *c) {
    const void *top = c->kept[tap.first % 2], *bottom = c->kept[tap.second % 2];
    if (job->is_nearest) copy(to, top, c->count * job->width);
    else if (job->width == 1) bytes_along_y(to, top, bottom, tap.weight, c->count);
    else if (job->width == 4) floats_along_y(to, top, bottom, tap.weight, c->count);
    else doubles_along_y(to, top, bottom, tap.weight, c->count);
}

INLINE bool is_on_canvas(const pad_sampling *job, int axis, int64_t index) {
    return job->positions[axis][index] >= 0 && job->positions[axis][index] < (double)job->source[axis];
}

KERNEL void sample_plane(const pad_sampling *job, const uint8_t *input, uint8_t *output, const map_columns *c) {
    const int64_t width = job->width, row_bytes = job->size[1] * width;
    int32_t rows[2] = {-1, -1};
    for (int64_t y = 0; y < job->size[0]; y++, output += row_bytes) {
        const bool is_shown = is_on_canvas(job, 0, y);
        if (!is_shown || c->count < job->size[1]) memset(output, 0, (size_t)row_bytes);
        if (!is_shown) continue;
        const map_tap tap = map_tap_at(job->positions[0][y], job->source[0], job->is_nearest);
        for (int32_t row = tap.first; row <= tap.second; row++) {
            if (rows[row % 2] != row) sample_along_x(job, c->kept[row % 2], input + row * job->source[1] * width, c);
            rows[row % 2] = row;
        }
        sample_along_y(job, output + c->skipped * width, tap, c);
    }
}

KERNEL void plan_map_columns(const pad_sampling *job, map_columns *c) {
    while (c->skipped < job->size[1] && !is_on_canvas(job, 1, c->skipped)) c->skipped++;
    for (; c->skipped + c->count < job->size[1] && is_on_canvas(job, 1, c->skipped + c->count); c->count++) {
        const map_tap tap = map_tap_at(job->positions[1][c->skipped + c->count], job->source[1], job->is_nearest);
        c->first[c->count] = tap.first;
        c->second[c->count] = tap.second;
        if (job->width == sizeof(double)) ((double *)c->weights)[c->count] = tap.weight;
        else ((float *)c->weights)[c->count] = (float)tap.weight;
    }
}

KERNEL bool sample(const pad_sampling *job) {
    const size_t length = ((size_t)job->size[1] / RUN + 1) * RUN, bytes = length * sizeof(double);
    uint8_t *memory = aligned_alloc(PAD_LINE, 4 * bytes);
    if (!memory) return false;
    memset(memory, 0, 2 * bytes);
    int32_t *indices = (int32_t *)memory;
    map_columns c = {0, 0, indices, indices + length, memory + bytes, {memory + 2 * bytes, memory + 3 * bytes}};
    plan_map_columns(job, &c);
    for (int64_t plane = 0; plane < job->planes; plane++)
        sample_plane(job, job->input + plane * job->source[0] * job->source[1] * job->width,
                     job->output + plane * job->size[0] * job->size[1] * job->width, &c);
    free(memory);
    return true;
}
