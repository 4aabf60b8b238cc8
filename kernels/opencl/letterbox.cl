// A letterbox with no antialiasing: ROWS pixels of a canvas, one below another, for each work item.

// Each canvas has one for each row and then for each column. The index is negative in the border.
typedef struct {
    int index, weight;
} Tap;

static inline int blend_along_row(global const uchar* row, int left, int right, int weight) {
    int first = row[left] << FRACTION_BITS, second = row[right] << FRACTION_BITS;
    return first + weigh(second - first, weight);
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

kernel void letterbox(ARGUMENTS) {
    uint height = plan->height, width = plan->width, item = get_global_id(0);
    uint x = item % width, first_row = item / width * ROWS;
    if (first_row >= height) return;
    int channels = CHANNELS;
    offset canvas = this_canvas(offsets);
    global const uchar* sources[MOST_CHANNELS] = SOURCES(canvas);
    out = canvas_in(out, plan, offsets);
    global const Tap* taps = (global const Tap*)behind_values(plan);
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
        store_pixel(out, plan, y * width + x, levels, is_content);
    }
}
