#include "sampling.h"

#include <stdlib.h>
#include <string.h>

enum { RUN = 16 }; /* compilers make vectors of a loop of fixed length */

/* One with no neighbour is taken half and half from itself, since 0 times an infinite logit would be NaN. */
typedef struct {
    int32_t first, second;
    double weight; /* of the second */
} tap;

static tap tap_at(double position, int64_t length, bool is_nearest) {
    const double at = is_nearest ? position : position < 0.5 ? 0 : position - 0.5;
    const int32_t first = (int32_t)at;
    const bool is_between = !is_nearest && at > first && first + 1 < length;
    return (tap){first, first + is_between, is_between ? at - first : 0.5};
}

/* The columns that lie on the canvas. `weights` has each one's two, in the type that is blended. */
typedef struct {
    int64_t skipped, count;
    int32_t (*indices)[2];
    void *weights;
} columns;

#define DEFINE_BLENDS(name, element, real, rounding)                                                                   \
    static void name##_along_x(void *out, const void *row, const columns *c) {                                         \
        const element *restrict from = row;                                                                            \
        const real(*restrict weights)[2] = (const real(*)[2])c->weights;                                               \
        real *restrict to = out;                                                                                       \
        for (int64_t at = 0; at < c->count; at++)                                                                      \
            to[at] = from[c->indices[at][0]] * weights[at][0] + from[c->indices[at][1]] * weights[at][1];              \
    }                                                                                                                  \
    static void name##_along_y(void *restrict out, const void *restrict top, const void *restrict bottom,              \
                               double weight, int64_t count) {                                                         \
        const real *a = top, *b = bottom, of_b = (real)weight, of_a = 1 - of_b;                                        \
        element *to = out;                                                                                             \
        for (; count >= RUN; count -= RUN, a += RUN, b += RUN, to += RUN)                                              \
            for (int at = 0; at < RUN; at++) to[at] = (element)(a[at] * of_a + b[at] * of_b + rounding);               \
        for (int at = 0; at < count; at++) to[at] = (element)(a[at] * of_a + b[at] * of_b + rounding);                 \
    }

DEFINE_BLENDS(bytes, uint8_t, float, 0.5f)
DEFINE_BLENDS(floats, float, float, -0.0f)
DEFINE_BLENDS(doubles, double, double, -0.0)

/* `width` is a constant at each call. */
static inline __attribute__((always_inline)) void pick(uint8_t *to, const uint8_t *row, columns c, const size_t width) {
#pragma GCC unroll 4
    for (int64_t at = 0; at < c.count; at++) memcpy(to + (size_t)at * width, row + (size_t)c.indices[at][0] * width, width);
}

/* One row of the input, sampled along x. */
static void sample_row(const pad_sampling *job, void *to, const uint8_t *row, const columns *c) {
    if (!job->is_nearest) (job->width == 1 ? bytes_along_x : job->width == 4 ? floats_along_x : doubles_along_x)(to, row, c);
    else if (job->width == 1) pick(to, row, *c, 1);
    else if (job->width == 2) pick(to, row, *c, 2);
    else if (job->width == 4) pick(to, row, *c, 4);
    else pick(to, row, *c, 8);
}

/* `kept` has room for the last even and the last odd row that were sampled. */
static void sample_plane(const pad_sampling *job, const uint8_t *input, uint8_t *output, const columns *c, void *kept[2]) {
    const int64_t width = job->width, row_bytes = job->size[1] * width, after = (c->skipped + c->count) * width;
    int32_t rows[2] = {-1, -1};
    for (int64_t y = 0; y < job->size[0]; y++, output += row_bytes) {
        const double position = job->positions[0][y];
        if (!(position >= 0 && position < (double)job->source[0])) {
            memset(output, 0, (size_t)row_bytes);
            continue;
        }
        const tap t = tap_at(position, job->source[0], job->is_nearest);
        for (int32_t row = t.first; row <= t.second; row++) {
            if (rows[row % 2] != row) sample_row(job, kept[row % 2], input + row * job->source[1] * width, c);
            rows[row % 2] = row;
        }
        uint8_t *to = output + c->skipped * width;
        const void *top = kept[t.first % 2], *bottom = kept[t.second % 2];
        memset(output, 0, (size_t)(c->skipped * width));
        if (job->is_nearest) memcpy(to, top, (size_t)(c->count * width));
        else (width == 1 ? bytes_along_y : width == 4 ? floats_along_y : doubles_along_y)(to, top, bottom, t.weight, c->count);
        memset(output + after, 0, (size_t)(row_bytes - after));
    }
}

static void plan_columns(const pad_sampling *job, columns *c) {
    const double *positions = job->positions[1];
    while (c->skipped < job->size[1] && positions[c->skipped] < 0) c->skipped++;
    for (int64_t at = c->skipped; at < job->size[1] && positions[at] >= 0 && positions[at] < (double)job->source[1]; at++) {
        const tap t = tap_at(positions[at], job->source[1], job->is_nearest);
        c->indices[c->count][0] = t.first;
        c->indices[c->count][1] = t.second;
        for (int side = 0; side < 2; side++)
            if (job->width == 8) ((double *)c->weights)[2 * c->count + side] = side ? t.weight : 1 - t.weight;
            else ((float *)c->weights)[2 * c->count + side] = side ? (float)t.weight : 1 - (float)t.weight;
        c->count++;
    }
}

bool pad_sample(const pad_sampling *job) {
    const size_t count = (size_t)job->size[1];
    columns c = {0, 0, calloc(count, sizeof *c.indices), calloc(count, sizeof(double[2]))};
    void *kept[2] = {calloc(count, sizeof(double)), calloc(count, sizeof(double))};
    const bool has_memory = c.indices && c.weights && kept[0] && kept[1];
    if (has_memory) plan_columns(job, &c);
    for (int64_t plane = 0; has_memory && plane < job->planes; plane++)
        sample_plane(job, job->input + plane * job->source[0] * job->source[1] * job->width,
                     job->output + plane * job->size[0] * job->size[1] * job->width, &c, kept);
    free(c.indices), free(c.weights), free(kept[0]), free(kept[1]);
    return has_memory;
}
