// What a letterbox's kernels share: the plan, the colour matrix and the stores. padserve.core.resampling has the
// arithmetic.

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

// tables.py writes this, field by field. Behind it lie the stored values for each channel's levels, and then
// the taps, or with antialiasing the filters.
typedef struct {
    int height, width, canvases, channels, element_bytes, planar, is_yuv, source_height;
    Matrix matrix;
    Channel each[MOST_CHANNELS];
} Letterbox;

static inline int weigh(int value, int weight) { return (value * weight + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS; }

static inline int row_offset(Channel channel, int row) {
    return (row >> 1) * channel.pair_stride + (row & 1) * channel.row_stride;
}

static inline int to_level(int sum) { return min(max(sum >> MATRIX_FRACTION_BITS, 0), 255); }

static inline void to_rgb(int* levels, Matrix matrix) {
    int luma = weigh(levels[0], matrix.luma), first = levels[1], last = levels[2];
    levels[0] = to_level(luma + weigh(first, matrix.first) + matrix.bias[0]);
    levels[1] = to_level(luma + weigh(first, matrix.middle[0]) + weigh(last, matrix.middle[1]) + matrix.bias[1]);
    levels[2] = to_level(luma + weigh(last, matrix.last) + matrix.bias[2]);
}

// Every kernel takes these. The second dimension counts canvases: those of one picture's regions, or those of pictures
// that are laid out alike. The first three channels each have a buffer, and the fourth shares the third's. `offsets`
// has where each channel of the first picture begins in its buffer, how far apart the pictures lie, where the first
// canvas begins in `out`, the launch's first canvas, and the pixels that `narrowed` has for each canvas of the launch.
#define ARGUMENTS                                                                                                      \
    global const uchar *source0, global const uchar *source1, global const uchar *source2, global uchar *restrict out, \
        global const Letterbox *restrict plan, global uint *restrict narrowed, offset8 offsets

// Each channel's first sample.
#define SOURCES(canvas)                                                                                                \
    {source0 + (offsets.s0 + (canvas) * offsets.s4), source1 + (offsets.s1 + (canvas) * offsets.s4),                   \
     source2 + (offsets.s2 + (canvas) * offsets.s4), source2 + (offsets.s3 + (canvas) * offsets.s4)}

static inline offset this_canvas(offset8 offsets) { return offsets.s6 + get_global_id(1); }

static inline global const uchar* behind_values(global const Letterbox* plan) {
    return (global const uchar*)(plan + 1) + 256 * CHANNELS * ELEMENT_BYTES;
}

static inline global uchar* canvas_in(global uchar* out, global const Letterbox* plan, offset8 offsets) {
    return out + (offsets.s5 + this_canvas(offsets) * (uint)(plan->height * plan->width * CHANNELS * ELEMENT_BYTES));
}

static inline void store_pixel(global uchar* out, global const Letterbox* plan, uint pixel, const int* levels,
                               bool is_content) {
    int channels = CHANNELS, bytes = ELEMENT_BYTES;
    uint channel_step = PLANAR ? plan->height * plan->width : 1, pixel_step = PLANAR ? 1 : channels;
    global const uchar* table = (global const uchar*)(plan + 1);
#pragma unroll
    for (int channel = 0; channel < MOST_CHANNELS; channel++) {
        if (channel >= channels) break;
        uint at = pixel * pixel_step + channel * channel_step, entry = 256 * channel + levels[channel];
        uint border = plan->each[channel].border;
        if (bytes == 4) ((global uint*)out)[at] = is_content ? ((global const uint*)table)[entry] : border;
        else if (bytes == 2) ((global ushort*)out)[at] = is_content ? ((global const ushort*)table)[entry] : border;
        else out[at] = is_content ? table[entry] : border;
    }
}
