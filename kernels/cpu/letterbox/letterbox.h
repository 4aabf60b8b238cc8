/* Letterbox: resample, pad, reorder, convert and store in one pass. padserve.core.resampling has the arithmetic. */
#ifndef LETTERBOX_H
#define LETTERBOX_H

#include "../pad.h"

enum { PAD_CHANNELS = 4, PAD_COLUMNS = 16, PAD_LEVELS = 256, PAD_FRACTION_BITS = 6, PAD_WEIGHT_BITS = 15 };

/* As padserve.core.resampling.LetterboxPlan, with the picture's strides in bytes. Pairs are height, then width. */
typedef struct {
    int64_t source[2], scaled[2], canvas[2], corner[2];
    int64_t channels, width, planar, reversed, is_affine;
    int64_t strides[3];
    uint8_t border[PAD_CHANNELS];
    float scale[PAD_CHANNELS], bias[PAD_CHANNELS];
    const uint8_t *table; /* [channel][level], of `width` bytes each; must outlive the program */
} pad_letterbox_plan;

/* How the two source pixels of each output column are fetched. */
typedef enum {
    PAD_NEAR,     /* one load of a lane serves two columns */
    PAD_FAR,      /* each column has a load of half a lane */
    PAD_SCATTERED /* byte by byte */
} pad_fetch;

typedef enum { PAD_FLIPPED_BITS, PAD_AFFINE, PAD_TABLE } pad_conversion;

/* Sixteen output columns. A lane's pick gives, for each channel, the left and right byte of each of two columns. */
typedef struct {
    uint8_t pick[4][2][PAD_LANE]; /* [j][half] is for the columns 8 * half + 2 * j and the next */
    int16_t weight[PAD_COLUMNS];
    int32_t from[PAD_COLUMNS]; /* the load's offset in the row, unless the fetch is scattered */
    int32_t left[PAD_COLUMNS]; /* the left pixel's index, for fetching byte by byte */
} pad_columns;

/* Sixteen columns make one lane of levels for each channel, which are stored as planes or woven into pixels. */
struct pad_letterbox {
    pad_letterbox_plan plan;
    pad_fetch fetch;
    pad_conversion conversion;
    bool is_copy; /* a row of the picture is just what the output's row needs */
    uint8_t flip;
    int64_t row_first, row_bytes; /* the bytes that a row spans, from its first pixel's address */
    int64_t channel_offset[PAD_CHANNELS];
    pad_columns *columns;
    uint8_t weave[PAD_CHANNELS][PAD_CHANNELS][PAD_LANE]; /* [stored lane][channel] */
    uint8_t channel[PAD_CHANNELS][PAD_LANE];             /* of each level of each stored lane */
    float scale[PAD_CHANNELS][PAD_LANE], bias[PAD_CHANNELS][PAD_LANE];
    int64_t pixel_bytes; /* in one plane of the output */
    uint8_t border[PAD_CHANNELS * sizeof(float)];
    pad_program fills[PAD_CHANNELS]; /* only their fills are compiled: one for each plane */
};

/* False if there is no memory. */
bool pad_compile_letterbox(pad_letterbox *program, const pad_letterbox_plan *plan);
void pad_release_letterbox(pad_letterbox *program);
void pad_run_letterbox(const pad_letterbox *program, const pad_isa *isa, const uint8_t *input, uint8_t *output,
                       int threads);

/* The source index at or before the centre of an output index, and the weight of the next. */
typedef struct {
    int64_t index;
    int16_t weight;
} pad_tap;

static inline pad_tap pad_tap_at(int64_t position, int64_t source, int64_t scaled) {
    const int64_t whole = 2 * scaled, centre = pad_max((2 * position + 1) * source - scaled, 0), index = centre / whole;
    return (pad_tap){index, index + 1 < source ? (int16_t)(((centre - index * whole) << PAD_WEIGHT_BITS) / whole) : 0};
}

static inline int16_t pad_blend(int first, int second, int weight) {
    return (int16_t)(first + (((second - first) * weight + (1 << (PAD_WEIGHT_BITS - 1))) >> PAD_WEIGHT_BITS));
}

#endif
