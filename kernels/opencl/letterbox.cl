// One pixel of a letterbox's canvas for each work item. padserve.core.resampling has the arithmetic.

// The host defines WIDE, as 1 where a buffer needs offsets of 64 bits. One picture and one canvas never do.
#if WIDE
typedef ulong offset;
typedef ulong4 offset4;
#else
typedef uint offset;
typedef uint4 offset4;
#endif

#define FRACTION_BITS 6
#define WEIGHT_BITS 15

// tables.py writes this, field by field. The taps of each scaled row, then of each column, and then the table of
// stored values for each channel's levels, lie behind it.
typedef struct {
    int scaled_height, scaled_width, height, width, top, left;
    int channels, element_bytes, planar, reversed;
    int row_stride, pixel_stride, channel_stride;
    int border[4];
} Letterbox;

typedef struct {
    int index, weight;
} Tap;

static inline int blend(int first, int second, int weight) {
    return first + (((second - first) * weight + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS);
}

static inline int blend_along_row(global const uchar* left, int to_right, int weight) {
    int first = left[0] << FRACTION_BITS;
    return weight ? blend(first, left[to_right] << FRACTION_BITS, weight) : first;
}

// The second dimension counts pictures of one size. `offsets` has where the first begins in `source`, how far apart
// they lie, and where the first canvas begins in `out`.
kernel void letterbox(global const uchar* restrict source, global uchar* restrict out,
                      global const Letterbox* restrict plan, offset4 offsets) {
    uint pixel = get_global_id(0), pixels = plan->height * plan->width;
    if (pixel >= pixels) return;
    int channels = plan->channels, bytes = plan->element_bytes;
    offset picture = get_global_id(1);
    source += offsets.x + picture * offsets.y;
    out += offsets.z + picture * (pixels * channels * bytes);
    global const Tap* taps = (global const Tap*)(plan + 1);
    global const uchar* table = (global const uchar*)(taps + plan->scaled_height + plan->scaled_width);

    uint y = pixel / plan->width - plan->top, x = pixel % plan->width - plan->left;
    bool is_inside = y < plan->scaled_height && x < plan->scaled_width;
    Tap row = taps[is_inside ? y : 0], column = taps[is_inside ? plan->scaled_height + x : 0];
    for (int channel = 0; channel < channels; channel++) {
        int level = plan->border[channel];
        if (is_inside) {
            int source_channel = plan->reversed && channel < 3 ? 2 - channel : channel;
            global const uchar* corner = source + (row.index * plan->row_stride + column.index * plan->pixel_stride +
                                                   source_channel * plan->channel_stride);
            level = blend_along_row(corner, plan->pixel_stride, column.weight);
            if (row.weight) {
                int below = blend_along_row(corner + plan->row_stride, plan->pixel_stride, column.weight);
                level = blend(level, below, row.weight);
            }
            level = (level + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS;
        }
        uint at = plan->planar ? channel * pixels + pixel : pixel * channels + channel, entry = 256 * channel + level;
        if (bytes == 4) ((global uint*)out)[at] = ((global const uint*)table)[entry];
        else if (bytes == 2) ((global ushort*)out)[at] = ((global const ushort*)table)[entry];
        else out[at] = table[entry];
    }
}
