/* Letterbox: resample, pad, reorder, convert and store in one pass. padserve.core.resampling has the arithmetic. */
#ifndef LETTERBOX_H
#define LETTERBOX_H

#include "../pad.h"

enum { PAD_CHANNELS = 4, PAD_COLUMNS = 16, PAD_LEVELS = 256, PAD_STRIP_BLOCKS = 64, PAD_PLANES_AT_ONCE = 3 };
enum { PAD_STRIP_COLUMNS = PAD_STRIP_BLOCKS * PAD_COLUMNS };
enum { PAD_FRACTION_BITS = 6, PAD_WEIGHT_BITS = 15, PAD_MATRIX_FRACTION_BITS = 4 };

/* These four are as their namesakes in padserve.core. Pairs are height, then width. */
typedef struct {
    int64_t start, side, scaled, corner;
} pad_window;

typedef struct {
    int16_t luma, first, middle[2], last, bias[3];
} pad_matrix;

typedef struct {
    const uint8_t *first;
    int64_t pixel_stride, row_stride, pair_stride, halved[2];
} pad_channel;

typedef struct {
    int64_t source[2], canvas[2], canvases;
    int64_t channels, width, planar, is_nearest, filter_radius, is_affine, is_yuv;
    pad_matrix matrix;
    uint8_t border[PAD_CHANNELS * sizeof(float)];
    float scale[PAD_CHANNELS], bias[PAD_CHANNELS];
    /* Both must outlive the program. */
    const pad_window *windows; /* [canvas][axis] */
    const uint8_t *table;      /* [channel][level], of `width` bytes each */
} pad_letterbox_plan;

typedef enum { PAD_FLIPPED_BITS, PAD_AFFINE, PAD_TABLE } pad_conversion;

/* How levels are stored. Sixteen columns make a lane for each channel, which go to planes or are woven into pixels. */
struct pad_letterbox {
    pad_letterbox_plan plan;
    pad_conversion conversion;
    uint8_t flip;
    uint8_t weave[PAD_CHANNELS][PAD_CHANNELS][PAD_LANE]; /* [stored lane][channel] */
    uint8_t channel[PAD_CHANNELS][PAD_LANE];             /* of each level of each stored lane */
    float scale[PAD_CHANNELS][PAD_LANE], bias[PAD_CHANNELS][PAD_LANE];
    int64_t pixel_bytes;             /* in one plane of the output */
    pad_program fills[PAD_CHANNELS]; /* only their fills are compiled: one for each plane */
};

/* Channels that share a table of columns. Either they are interleaved, so that one load serves them all, or they are
 * planes that lie apart and are laid out alike. */
typedef struct {
    const pad_channel *channels;
    int count;
    bool is_apart;
    int64_t row_first, row_bytes; /* the bytes that a row spans, from the first channel's first sample */
} pad_group;

typedef struct {
    pad_group groups[PAD_CHANNELS];
    int group_count;
    /* If it is not scaled: whether a row's bytes are just the output's, or three planes need only be woven. */
    bool is_as_stored, needs_only_weaving;
} pad_picture;

struct pad_canvas {
    const pad_letterbox *program;
    const pad_isa *isa;
    const pad_picture *picture;
    const pad_window *window; /* [axis] */
    uint8_t *output;
};

/* Of the canvas. */
typedef struct {
    int64_t top, bottom, left, right;
} pad_rectangle;

static inline int64_t pad_distance(const uint8_t *from, const uint8_t *to) {
    return (intptr_t)((uintptr_t)to - (uintptr_t)from);
}

static inline bool pad_is_unscaled(const pad_window *window) {
    return window[0].side == window[0].scaled && window[1].side == window[1].scaled;
}

/* Levels as they are, with a pixel's channels side by side. */
static inline bool pad_stores_plain_pixels(const pad_letterbox *program) {
    const bool is_plain = program->conversion == PAD_FLIPPED_BITS && !program->flip;
    return is_plain && (!program->plan.planar || program->plan.channels == 1);
}

/* program.c. The program points into itself, so it must not be moved. Running it gives false if there is no memory. */
void pad_compile_letterbox(pad_letterbox *program, const pad_letterbox_plan *plan);
bool pad_run_letterbox(const pad_letterbox *program, const pad_isa *isa, const pad_channel *channels, uint8_t *output,
                       int threads);

/* antialias/strips.c. Writes the content alone. False if there is no memory. */
bool pad_antialias(const pad_canvas *canvas, pad_rectangle content);

/* How many columns one load serves. It takes a lane, or half for one column. With none, bytes come one by one. */
typedef enum { PAD_SCATTERED, PAD_BY_ONE, PAD_BY_TWO, PAD_BY_FOUR = 4, PAD_BY_EIGHT = 8 } pad_fetch;

/* A block: sixteen output columns, in two halves. A load's bytes are picked into pairs, the left and the right sample
 * of each of its columns, channel after channel. Where those fill more than a lane, the load has several picks. */
typedef struct {
    _Alignas(PAD_VECTOR) uint8_t pick[4][2][PAD_LANE]; /* [loads in a half * which of the load's picks + load][half] */
    int32_t from[PAD_COLUMNS];                         /* at a load's first column, its offset in the row */
} pad_columns;

/* The source index at or before the centre of an output index, and the weight of the next. */
typedef struct {
    int64_t index;
    int16_t weight;
} pad_tap;

/* Gives the taps along an axis in turn, with no division. Positions in the source have PAD_WEIGHT_BITS of fraction,
 * and what that leaves over is counted in parts of `whole`. */
typedef struct {
    int64_t position, rest, step, step_rest, whole, lowest, highest, weight_mask;
} pad_taps;

/* taps.c. Indices are the canvas's. */
pad_taps pad_taps_from(const pad_canvas *canvas, int axis, int64_t index);
void pad_find_content(const pad_canvas *canvas, int axis, int64_t *first, int64_t *end);

static inline pad_tap pad_next_tap(pad_taps *taps) {
    const int64_t position = pad_min(pad_max(taps->position, taps->lowest), taps->highest);
    const bool carries = taps->rest + taps->step_rest >= taps->whole;
    taps->rest += carries ? taps->step_rest - taps->whole : taps->step_rest;
    taps->position += taps->step + carries;
    return (pad_tap){position >> PAD_WEIGHT_BITS, (int16_t)(position & taps->weight_mask)};
}

static inline int64_t pad_row_offset(const pad_channel *channel, int64_t row) {
    return (row >> 1) * channel->pair_stride + (row & 1) * channel->row_stride;
}

/* The row from whose lowest byte a table of columns counts, for one of the group's channels. */
static inline const uint8_t *pad_row_of(const pad_group *group, int index, int64_t row) {
    const pad_channel *channel = &group->channels[group->is_apart ? index : 0];
    return channel->first + group->row_first + pad_row_offset(channel, row);
}

/* Maps that go back to the picture, in C order. Positions ascend, and an element's centre is at 0.5. */
struct pad_sampling {
    int64_t planes, source[2], size[2];
    int64_t width; /* of an element. For blending, 1 means uint8, 4 float and 8 double */
    bool is_nearest;
    const double *positions[2];
    const uint8_t *input;
    uint8_t *output;
};

/* The product with a weight, rounded. */
static inline int16_t pad_weigh(int value, int weight) {
    return (int16_t)((value * weight + (1 << (PAD_WEIGHT_BITS - 1))) >> PAD_WEIGHT_BITS);
}

static inline int16_t pad_blend(int first, int second, int weight) {
    return (int16_t)(first + pad_weigh(second - first, weight));
}

#endif
