// An antialiased letterbox, in two launches. `across` filters the source rows that a canvas needs into `narrowed`,
// with a pixel's levels in one word, and `down` filters those into the canvas. In both, a work item makes ROWS pixels,
// one below another.

// The host defines PIXEL_BYTES where rows can be read in words: 1 for planes, 3 or 4 for pixels. Else it is 0.
#define FILTER_BITS 22
#define HALF (1 << (FILTER_BITS - 1))

#ifndef JOIN_WORDS // CUDA has its own.
#define ALIGNED __attribute__((aligned(16)))
#define JOIN_WORDS(low, high, bits) ((low) >> (bits) | (high) << 1 << (31 - (bits)))
#endif

// kernels/cpu/antialias/device.c writes these three: an Extent for each canvas, then for each canvas a Reach for each
// row and column, and then the weights.
typedef struct ALIGNED {
    int first_row, rows;       // of the source
    int first_column, columns; // of the canvas
} Extent;

// The source indices that an index of the canvas reads: none in the border. Its weights come in Fours, `step` apart.
typedef struct ALIGNED {
    int first, count, weights, step;
} Reach;

typedef struct ALIGNED {
    int each[4];
} Four;

static inline Extent extent_of(global const Letterbox* plan, offset canvas) {
    return ((global const Extent*)behind_values(plan))[plan->canvases > 1 ? canvas : 0];
}

// Columns count on from the rows.
static inline Reach reach_of(global const Letterbox* plan, offset canvas, uint index) {
    global const Reach* reaches = (global const Reach*)behind_values(plan) + plan->canvases;
    return reaches[(plan->canvases > 1 ? canvas : 0) * (plan->height + plan->width) + index];
}

static inline global const Four* weights_of(global const Letterbox* plan, Reach reach) {
    return (global const Four*)behind_values(plan) + reach.weights;
}

static inline uint to_byte(int sum) { return min(max(sum >> FILTER_BITS, 0), 255); }

// One pixel of `narrowed`, from a row in any format.
static inline uint filter_samples(global const uchar** sources, global const Letterbox* plan, int row, Reach reach) {
    int sums[MOST_CHANNELS] = {HALF, HALF, HALF, HALF};
    global const uchar* rows[MOST_CHANNELS];
    Channel each[MOST_CHANNELS];
#pragma unroll
    for (int channel = 0; channel < MOST_CHANNELS; channel++) {
        each[channel] = plan->each[channel];
        rows[channel] = sources[channel] + row_offset(each[channel], row >> each[channel].halved_y);
    }
    Matrix matrix = plan->matrix;
    global const Four* weights = weights_of(plan, reach);
    for (int tap = 0; tap < reach.count; tap++) {
        int levels[MOST_CHANNELS] = {0, 0, 0, 0}, column = reach.first + tap;
#pragma unroll
        for (int channel = 0; channel < MOST_CHANNELS; channel++) {
            if (channel >= CHANNELS) break;
            int level = rows[channel][(IS_YUV && channel ? column >> 1 : column) * each[channel].pixel_stride];
            levels[channel] = IS_YUV ? level << FRACTION_BITS : level;
        }
        if (IS_YUV) to_rgb(levels, matrix);
        int weight = weights[(tap >> 2) * reach.step].each[tap & 3];
#pragma unroll
        for (int channel = 0; channel < MOST_CHANNELS; channel++) sums[channel] += levels[channel] * weight;
    }
    return to_byte(sums[0]) | to_byte(sums[1]) << 8 | to_byte(sums[2]) << 16 | to_byte(sums[3]) << 24;
}

#if PIXEL_BYTES
// Filters each byte of a pixel in ROWS rows, four taps at a time, from aligned words. It reads up to 3 bytes before
// the first tap and 16 past the last, which is why the picture's first and last rows are not read like this.
static inline void filter_words(global const uchar* first, int row_stride, global const Four* weights, Reach reach,
                                uint* pixels) {
    global const uint* words[ROWS];
    uint shifts[ROWS], previous[ROWS];
    int sums[ROWS][PIXEL_BYTES];
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        global const uchar* start = first + row * row_stride + reach.first * PIXEL_BYTES;
        uint skew = (uintptr_t)start & 3;
        words[row] = (global const uint*)(start - skew);
        shifts[row] = 8 * skew;
        previous[row] = *words[row]++;
#pragma unroll
        for (int byte = 0; byte < PIXEL_BYTES; byte++) sums[row][byte] = HALF;
    }
    for (int tap = 0; tap < reach.count; tap += 4, weights += reach.step) {
        Four four = *weights;
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
#pragma unroll
            for (int word = 0; word < PIXEL_BYTES; word++) {
                uint next = *words[row]++, bytes = JOIN_WORDS(previous[row], next, shifts[row]);
                previous[row] = next;
#pragma unroll
                for (int at = 4 * word; at < 4 * word + 4; at++)
                    sums[row][at % PIXEL_BYTES] += (int)(bytes >> 8 * (at % 4) & 255) * four.each[at / PIXEL_BYTES];
            }
        }
    }
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        pixels[row] = 0;
#pragma unroll
        for (int byte = 0; byte < PIXEL_BYTES; byte++) pixels[row] |= to_byte(sums[row][byte]) << 8 * byte;
    }
}

// ROWS pixels of `narrowed`, one below another.
static inline void filter_rows(global const uchar** sources, global const Letterbox* plan, int first_row, Reach reach,
                               uint* pixels) {
    int row_stride = plan->each[0].row_stride;
    global const uchar* lowest = sources[0];
#pragma unroll
    for (int channel = 1; channel < MOST_CHANNELS; channel++)
        if (PIXEL_BYTES > 1 && sources[channel] < lowest) lowest = sources[channel];
    uint filtered[ROWS];
#pragma unroll
    for (int channel = 0; channel < MOST_CHANNELS; channel++) {
        if (channel >= CHANNELS) break;
        global const uchar* first = PIXEL_BYTES == 1 ? sources[channel] : lowest;
        if (PIXEL_BYTES == 1 || channel == 0)
            filter_words(first + first_row * row_stride, row_stride, weights_of(plan, reach), reach, filtered);
        uint byte = sources[channel] - first;
#pragma unroll
        for (int row = 0; row < ROWS; row++) pixels[row] |= (filtered[row] >> 8 * byte & 255) << 8 * channel;
    }
}
#endif

kernel void across(ARGUMENTS) {
    offset canvas = this_canvas(offsets);
    Extent extent = extent_of(plan, canvas);
    if (!extent.columns) return;
    uint item = get_global_id(0);
    int column = item % extent.columns, row = item / extent.columns * ROWS, source_row = extent.first_row + row;
    if (row >= extent.rows) return;
    global const uchar* sources[MOST_CHANNELS] = SOURCES(canvas);
    Reach reach = reach_of(plan, canvas, plan->height + extent.first_column + column);
    narrowed += get_global_id(1) * offsets.s7 + row * extent.columns + column;
    int rows = min(ROWS, extent.rows - row);
#if PIXEL_BYTES
    if (source_row > 0 && source_row + ROWS < plan->source_height) {
        uint pixels[ROWS] = {0};
        filter_rows(sources, plan, source_row, reach, pixels);
#pragma unroll
        for (int below = 0; below < ROWS; below++)
            if (below < rows) narrowed[below * extent.columns] = pixels[below];
        return;
    }
#endif
    for (int below = 0; below < rows; below++)
        narrowed[below * extent.columns] = filter_samples(sources, plan, source_row + below, reach);
}

// One pixel's levels, from a column of `narrowed` that begins at the first row in reach.
static inline void filter_column(global const uint* column, int step, global const Four* weights, Reach reach,
                                 int* levels) {
    int sums[MOST_CHANNELS] = {HALF, HALF, HALF, HALF};
    for (int done = 0; done < reach.count; done += 4, weights += reach.step) {
        Four four = *weights;
#pragma unroll
        for (int tap = 0; tap < 4; tap++) {
            uint bytes = column[min(done + tap, reach.count - 1) * step];
#pragma unroll
            for (int channel = 0; channel < MOST_CHANNELS; channel++)
                sums[channel] += (int)(bytes >> 8 * channel & 255) * four.each[tap];
        }
    }
#pragma unroll
    for (int channel = 0; channel < MOST_CHANNELS; channel++) levels[channel] = to_byte(sums[channel]);
}

kernel void down(ARGUMENTS) {
    uint height = plan->height, width = plan->width, item = get_global_id(0);
    uint x = item % width, first_row = item / width * ROWS;
    if (first_row >= height) return;
    offset canvas = this_canvas(offsets);
    Extent extent = extent_of(plan, canvas);
    uint column = x - extent.first_column;
    out = canvas_in(out, plan, offsets);
    narrowed += get_global_id(1) * offsets.s7;
    for (uint y = first_row; y < min(first_row + ROWS, height); y++) {
        Reach reach = reach_of(plan, canvas, y);
        bool is_content = reach.count && column < extent.columns;
        int levels[MOST_CHANNELS] = {0, 0, 0, 0};
        if (is_content) {
            uint first = (reach.first - extent.first_row) * extent.columns + column;
            filter_column(narrowed + first, extent.columns, weights_of(plan, reach), reach, levels);
        }
        store_pixel(out, plan, y * width + x, levels, is_content);
    }
}
