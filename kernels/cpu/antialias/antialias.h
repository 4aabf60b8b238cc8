/* Pillow's resize, as a letterbox's way to sample. padserve.core.resampling has the arithmetic.
 *
 * Both passes are one loop: every lane of a vector has its own samples, and all lanes share a weight. In the pass
 * along x the lanes are source rows, so the picture is transposed first, a band of rows at a time. A lane holds a
 * pack: as many neighbouring samples as the instruction set multiplies and adds in one step. */
#ifndef ANTIALIAS_H
#define ANTIALIAS_H

#include "../letterbox/letterbox.h"

enum { PAD_FILTER_BITS = 22, PAD_LONGEST_FILTERED = 1 << 20 };
enum { PAD_LINEAR = 1, PAD_CUBIC, PAD_LANCZOS }; /* each filter's radius */
enum { PAD_GROUP = 4 };                          /* outputs whose weights are made together */

/* The packs that one output reads, counted from the filter's origin. */
typedef struct {
    int32_t first, count;
    int32_t total; /* of its weights */
} pad_reach;

/* The weights of some neighbouring outputs along one axis. The last output is repeated to fill its group. */
typedef struct {
    int64_t outputs;
    int64_t origin, end; /* of the source indices that they read */
    int64_t taps;        /* room for each output's weights: whole packs, with 0 where the filter does not reach */
    int64_t widest;      /* the most packs that a group reads */
    pad_reach *reaches;
    int32_t *weights; /* [output / PAD_GROUP][tap][output % PAD_GROUP] */
} pad_filter;

static inline const int32_t *pad_weights_of(const pad_filter *filter, int64_t output) {
    return filter->weights + output / PAD_GROUP * PAD_GROUP * filter->taps + output % PAD_GROUP;
}

/* Which weights to make. Indices count from the window's start in the source, and in the scaled picture. */
typedef struct {
    int64_t radius, pack;
    double scale;
    int64_t first, lowest, highest; /* the first output; the source indices that are on the picture */
} pad_filter_plan;

/* A queue of lines in one piece of memory. Those from `first` to `end` are held. */
typedef struct {
    uint8_t *memory;
    int64_t line_bytes, capacity, first, end;
} pad_lines;

static inline uint8_t *pad_line_at(const pad_lines *lines, int64_t index) {
    return lines->memory + (index - lines->first) * lines->line_bytes;
}

/* Makes room up to the line `end`, if need be by dropping the lines before `needed`. */
static inline void pad_make_room(pad_lines *lines, int64_t needed, int64_t end) {
    if (end - lines->first <= lines->capacity) return;
    const int64_t kept = pad_min(needed, lines->end);
    __builtin_memmove(lines->memory, pad_line_at(lines, kept), (size_t)((lines->end - kept) * lines->line_bytes));
    lines->first = kept;
}

enum { PAD_MOST_ROWS = 16, PAD_TRANSPOSED = 64 }; /* in a band; columns that are transposed at once */

/* Source rows whose samples lie so close that 16 bytes hold 4 pixels of every channel, or 16 of one plane. */
typedef struct {
    int channels;
    bool is_planar;
    const uint8_t *rows[PAD_CHANNELS][PAD_MOST_ROWS]; /* the lowest byte of each, for each plane */
    int64_t row_bytes, pixel_stride;
    int64_t offset;         /* in a row, of the lowest byte of the first load. It may lie outside */
    uint8_t pick[PAD_LANE]; /* puts a load's samples in order: one channel after another */
    int64_t ahead;          /* from a row to the same row of the next band */
} pad_band;

struct pad_passes {
    int64_t rows, pack; /* in a band, which is the lanes of a vector; samples in a lane */
    /* Fills in the reaches, `widest` and the weights. `scratch` has room for PAD_GROUP doubles for each tap. */
    void (*weigh)(pad_filter *filter, const pad_filter_plan *plan, void *scratch);
    /* Rewrites the weights in the form that the passes multiply by. */
    void (*split)(pad_filter *filter);
    /* Filters a band along x, and appends it to `narrowed`. Both queues have a line for each pack, which holds a
     * vector for each channel; in `narrowed`, for each channel of each vector of columns. */
    void (*across)(const pad_band *band, const pad_filter *filter, pad_lines *transposed, pad_lines *narrowed);
    /* Filters one output row along y, into [channel][PAD_STRIP_COLUMNS] levels with their fraction bits. */
    void (*down)(const pad_lines *narrowed, const pad_filter *filter, int64_t row, int channels, int16_t *levels);
};

/* filters.c. For the canvas's indices from `first` to `end`, which show the picture. False if there is no memory. */
bool pad_make_filter(pad_filter *filter, const pad_canvas *canvas, int axis, int64_t first, int64_t end, int64_t pack);
void pad_free_filter(pad_filter *filter);

/* One of the structs of opencl/antialias.cl. */
typedef struct {
    int32_t each[4];
} pad_four;

typedef struct {
    pad_four *entries;
    int64_t count, limit;
} pad_device_table;

/* device.c. False if the count would pass the limit, or there is no memory. Either way, free the entries. */
bool pad_make_device_table(pad_device_table *table, const pad_letterbox *program, const pad_isa *isa);

#endif
