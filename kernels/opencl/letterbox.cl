// ROWS pixels of a canvas, one below another, for each work item. padserve.core.resampling has the arithmetic.

// The host defines ROWS, and WIDE as 1 where a buffer needs offsets of 64 bits. One picture and one canvas never do.
#if WIDE
typedef ulong offset;
typedef ulong8 offset8;
#else
typedef uint offset;
typedef uint8 offset8;
#endif

// A build for one style of output defines these four as numbers, which makes it half as fast again on a GPU.
#ifndef CHANNELS
#define CHANNELS plan->channels
#define ELEMENT_BYTES plan->element_bytes
#define PLANAR plan->planar
#define IS_YUV plan->is_yuv
#endif

#define FRACTION_BITS 6
#define WEIGHT_BITS 15
#define MATRIX_FRACTION_BITS 4
#define MOST_CHANNELS 4

// As padserve.core.frames.Channel, with the stored value of its border.
typedef struct {
    int pixel_stride, row_stride, pair_stride, halved_y, halved_x;
    uint border;
} Channel;

typedef struct {
    int luma, first, middle[2], last, bias[3];
} Matrix;

// tables.py writes this, field by field. Behind it lie the stored values for each channel's levels, and then for each
// canvas the taps of its rows and of its columns.
typedef struct {
    int height, width, canvases, channels, element_bytes, planar, is_yuv, unused;
    Matrix matrix;
    Channel each[MOST_CHANNELS];
} Letterbox;

// The index is negative in the border.
typedef struct {
    int index, weight;
} Tap;

static inline int weigh(int value, int weight) { return (value * weight + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS; }

static inline int blend_along_row(global const uchar* row, int left, int right, int weight) {
    int first = row[left] << FRACTION_BITS, second = row[right] << FRACTION_BITS;
    return first + weigh(second - first, weight);
}

static inline int row_offset(Channel channel, int row) {
    return (row >> 1) * channel.pair_stride + (row & 1) * channel.row_stride;
}

// With its fraction bits.
static inline int sample(global const uchar* samples, Channel channel, Tap row, Tap column) {
    int left = (column.index >> channel.halved_x) * channel.pixel_stride;
    int right = ((column.index + (column.weight > 0)) >> channel.halved_x) * channel.pixel_stride;
    int top = row.index >> channel.halved_y, bottom = (row.index + (row.weight > 0)) >> channel.halved_y;
    int level = blend_along_row(samples + row_offset(channel, top), left, right, column.weight);
    if (bottom == top) return level;
    int below = blend_along_row(samples + row_offset(channel, bottom), left, right, column.weight);
    return level + weigh(below - level, row.weight);
}

static inline int to_level(int sum) { return min(max(sum >> MATRIX_FRACTION_BITS, 0), 255); }

static inline void to_rgb(int* levels, Matrix matrix) {
    int luma = weigh(levels[0], matrix.luma), first = levels[1], last = levels[2];
    levels[0] = to_level(luma + weigh(first, matrix.first) + matrix.bias[0]);
    levels[1] = to_level(luma + weigh(first, matrix.middle[0]) + weigh(last, matrix.middle[1]) + matrix.bias[1]);
    levels[2] = to_level(luma + weigh(last, matrix.last) + matrix.bias[2]);
}

// The second dimension counts canvases: those of one picture's regions, or those of pictures that are laid out alike.
// The first three channels each have a buffer, and the fourth shares the third's. `offsets` has where each channel of
// the first picture begins in its buffer, how far apart the pictures lie, and where the first canvas begins in `out`.
kernel void letterbox(global const uchar* source0, global const uchar* source1, global const uchar* source2,
                      global uchar* restrict out, global const Letterbox* restrict plan, offset8 offsets) {
    uint height = plan->height, width = plan->width, item = get_global_id(0);
    uint x = item % width, first_row = item / width * ROWS;
    if (first_row >= height) return;
    int channels = CHANNELS, bytes = ELEMENT_BYTES;
    offset canvas = get_global_id(1), picture = canvas * offsets.s4;
    global const uchar* sources[MOST_CHANNELS] = {source0 + (offsets.s0 + picture), source1 + (offsets.s1 + picture),
                                                  source2 + (offsets.s2 + picture), source2 + (offsets.s3 + picture)};
    out += offsets.s5 + canvas * (height * width * channels * bytes);
    uint channel_step = PLANAR ? height * width : 1, pixel_step = PLANAR ? 1 : channels;
    global const uchar* table = (global const uchar*)(plan + 1);
    global const Tap* taps = (global const Tap*)(table + 256 * channels * bytes);
    if (plan->canvases > 1) taps += canvas * (height + width);

    Tap column = taps[height + x];
#pragma unroll
    for (uint down = 0; down < ROWS; down++) {
        uint y = first_row + down;
        if (y >= height) break;
        Tap row = taps[y];
        bool is_content = row.index >= 0 && column.index >= 0;
        int levels[MOST_CHANNELS] = {0, 0, 0, 0};
        if (is_content) {
#pragma unroll
            for (int channel = 0; channel < MOST_CHANNELS; channel++) {
                if (channel >= channels) break;
                int level = sample(sources[channel], plan->each[channel], row, column);
                levels[channel] = IS_YUV ? level : (level + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS;
            }
            if (IS_YUV) to_rgb(levels, plan->matrix);
        }
#pragma unroll
        for (int channel = 0; channel < MOST_CHANNELS; channel++) {
            if (channel >= channels) break;
            uint at = (y * width + x) * pixel_step + channel * channel_step, entry = 256 * channel + levels[channel];
            uint border = plan->each[channel].border;
            if (bytes == 4) ((global uint*)out)[at] = is_content ? ((global const uint*)table)[entry] : border;
            else if (bytes == 2) ((global ushort*)out)[at] = is_content ? ((global const ushort*)table)[entry] : border;
            else out[at] = is_content ? table[entry] : border;
        }
    }
}
