/* The rows of a letterbox. An instruction set's header includes this, after walk.h and after defining:
 *
 *   words                       sixteen levels, with or without their fraction bits
 *   fetch_columns               where SHUFFLES is true: sixteen columns of a source row, blended along x
 *   blend_words, round_words    the blend along y, and rounding to whole levels
 *   to_lane, to_words           whole levels as bytes, and back
 *   pick_levels                 a byte shuffle
 *   FLOATS                      whether to multiply and add, with the next two, rather than look values up
 *   factors, load_factors       a scale and a bias for each of sixteen levels
 *   store_floats                whole levels as float32
 */

enum { STRIP_BLOCKS = 64, AHEAD_BYTES = 512 };

/* A strip of a source row, blended along x. Unless the picture shrinks by half or more, the next row reuses it. */
typedef struct {
    words blocks[STRIP_BLOCKS * PAD_CHANNELS];
    int64_t row;
} blended_row;

KERNEL void fetch_scattered(const pad_letterbox *program, const uint8_t *row, const pad_columns *columns, words *out) {
    const int64_t stride = program->plan.strides[1];
    for (int channel = 0; channel < program->plan.channels; channel++) {
        int16_t blended[PAD_COLUMNS];
        for (int column = 0; column < PAD_COLUMNS; column++) {
            const uint8_t *left = row + columns->left[column] * stride + program->channel_offset[channel];
            const int weight = columns->weight[column], right = left[weight ? stride : 0];
            blended[column] = pad_blend(*left << PAD_FRACTION_BITS, right << PAD_FRACTION_BITS, weight);
        }
        memcpy(&out[channel], blended, sizeof blended);
    }
}

/* The last arguments are constants in the usual cases, for which the compiler then drops the others' code. */
INLINE void fetch_blocks(const pad_columns *columns, int64_t blocks, const uint8_t *row, const uint8_t *ahead,
                         words *out, const int channels, const bool far) {
    for (; blocks; blocks--, columns++, out += channels) {
        fetch_columns(row, columns, out, channels, far);
#pragma GCC unroll 4
        for (int column = 0; column < PAD_COLUMNS; column += far ? 4 : 8) prefetch(ahead, columns->from[column]);
    }
}

/* Blends a strip of one source row along x. `ahead` is a row that comes soon, which the processor could not guess. */
KERNEL void fetch_row(const pad_letterbox *program, const pad_columns *columns, int64_t blocks, const uint8_t *row,
                      const uint8_t *ahead, words *out) {
    const int channels = (int)program->plan.channels;
    const bool far = program->fetch == PAD_FAR;
    if (!SHUFFLES || program->fetch == PAD_SCATTERED)
        for (; blocks; blocks--, out += channels) fetch_scattered(program, row, columns++, out);
    else if (channels == 3 && far) fetch_blocks(columns, blocks, row, ahead, out, 3, true);
    else if (channels == 3) fetch_blocks(columns, blocks, row, ahead, out, 3, false);
    else fetch_blocks(columns, blocks, row, ahead, out, channels, far);
}

/* `width` is a constant at each call. */
INLINE void look_up(uint8_t *to, const uint8_t *levels, const uint8_t *channel, const uint8_t *table, const int width) {
#pragma GCC unroll 16
    for (int at = 0; at < PAD_LANE; at++)
        memcpy(to + at * width, table + (channel[at] * PAD_LEVELS + levels[at]) * width, (size_t)width);
}

KERNEL void store_by_table(const pad_letterbox *program, uint8_t *to, const lane *levels, int stored) {
    const uint8_t *channel = program->channel[stored], *table = program->plan.table;
    if (program->plan.width == 1) look_up(to, (const uint8_t *)levels, channel, table, 1);
    else if (program->plan.width == 2) look_up(to, (const uint8_t *)levels, channel, table, 2);
    else look_up(to, (const uint8_t *)levels, channel, table, 4);
}

/* Two rows that are blended along x already, and the weight of the second. */
typedef struct {
    const words *top, *bottom;
    int16_t weight;
} row_pair;

INLINE words levels_at(row_pair rows, int64_t at) {
    return round_words(blend_words(rows.top[at], rows.bottom[at], rows.weight));
}

/* `blocks` lanes of one plane. */
INLINE void store_plane(const pad_letterbox *program, row_pair rows, uint8_t *to, int64_t blocks, int channel,
                        const pad_conversion conversion) {
    const int64_t channels = program->plan.channels, step = PAD_LANE * program->plan.width;
    const factors affine = load_factors(program->scale[channel], program->bias[channel]);
    const uint8_t flip = program->flip;
    for (int64_t at = channel; blocks; blocks--, at += channels, to += step) {
        if (FLOATS && conversion == PAD_AFFINE) {
            prefetch(to, AHEAD_BYTES);
            store_floats(to, levels_at(rows, at), affine);
        } else {
            const lane levels = to_lane(levels_at(rows, at)), flipped = levels ^ flip;
            if (conversion == PAD_FLIPPED_BITS) MOVE(lane, to, &flipped);
            else store_by_table(program, to, &levels, channel);
        }
    }
}

/* `blocks` times sixteen pixels, each block woven of a lane from every channel. */
INLINE void store_pixels(const pad_letterbox *program, row_pair rows, uint8_t *to, int64_t blocks, const int channels,
                         const pad_conversion conversion) {
    const int64_t step = PAD_LANE * program->plan.width;
    const uint8_t flip = program->flip;
    for (int64_t at = 0; blocks; blocks--, at += channels) {
        lane levels[PAD_CHANNELS];
#pragma GCC unroll 4
        for (int channel = 0; channel < channels; channel++) levels[channel] = to_lane(levels_at(rows, at + channel));
#pragma GCC unroll 4
        for (int stored = 0; stored < channels; stored++, to += step) {
            lane value = {0};
#pragma GCC unroll 4
            for (int channel = 0; channel < channels; channel++)
                value |= pick_levels(levels[channel], program->weave[stored][channel]);
            const lane woven = value, flipped = value ^ flip;
            if (conversion == PAD_FLIPPED_BITS) MOVE(lane, to, &flipped);
            else if (!FLOATS || conversion == PAD_TABLE) store_by_table(program, to, &woven, stored);
            else store_floats(to, to_words(value), load_factors(program->scale[stored], program->bias[stored]));
        }
    }
}

/* Whole blocks of one row. Planes lie `apart` bytes from one another. */
KERNEL __attribute__((noinline)) void store_blocks(const pad_letterbox *program, row_pair rows, uint8_t *to,
                                                   int64_t apart, int64_t blocks) {
    const pad_conversion conversion = program->conversion;
    const int64_t channels = program->plan.channels;
    if (program->plan.planar || channels == 1) {
        for (int channel = 0; channel < channels; channel++, to += apart)
            if (conversion == PAD_AFFINE) store_plane(program, rows, to, blocks, channel, PAD_AFFINE);
            else store_plane(program, rows, to, blocks, channel, conversion);
    } else if (channels == 3 && conversion == PAD_FLIPPED_BITS)
        store_pixels(program, rows, to, blocks, 3, PAD_FLIPPED_BITS);
    else if (channels == 2) store_pixels(program, rows, to, blocks, 2, conversion);
    else if (channels == 3) store_pixels(program, rows, to, blocks, 3, conversion);
    else store_pixels(program, rows, to, blocks, 4, conversion);
}

/* A last block that is not whole is made on the side. */
INLINE void store_row(const pad_letterbox *program, row_pair rows, uint8_t *to, int64_t columns) {
    const pad_letterbox_plan *plan = &program->plan;
    const int64_t bytes = program->pixel_bytes, apart = plan->canvas[0] * plan->canvas[1] * bytes;
    const int64_t blocks = columns / PAD_COLUMNS, rest = columns % PAD_COLUMNS;
    store_blocks(program, rows, to, apart, blocks);
    if (!rest) return;
    uint8_t last[PAD_CHANNELS * PAD_COLUMNS * sizeof(float)];
    rows.top += blocks * plan->channels;
    rows.bottom += blocks * plan->channels;
    store_blocks(program, rows, last, PAD_COLUMNS * bytes, 1);
    for (int plane = 0; plane < (plan->planar ? plan->channels : 1); plane++)
        copy(to + plane * apart + blocks * PAD_COLUMNS * bytes, last + plane * PAD_COLUMNS * bytes, rest * bytes);
}

/* Border over `count` pixels from this one on, in every plane. */
KERNEL void fill_pixels(const pad_letterbox *program, uint8_t *output, int64_t first, int64_t count) {
    const pad_letterbox_plan *plan = &program->plan;
    const int64_t bytes = program->pixel_bytes, pixels = plan->canvas[0] * plan->canvas[1];
    for (int plane = 0; count > 0 && plane < (plan->planar ? plan->channels : 1); plane++)
        fill(&program->fills[plane], output + (plane * pixels + first) * bytes, count * bytes);
}

/* The two source rows of a tap, of which those that are not in `kept` already are fetched. */
INLINE row_pair find_rows(const pad_letterbox *program, const pad_columns *columns, int64_t blocks,
                          const uint8_t *input, pad_tap tap, pad_tap next, blended_row *kept) {
    const int64_t stride = program->plan.strides[0], last = tap.index + (tap.weight > 0);
    for (int64_t index = tap.index; index <= last; index++) {
        blended_row *slot = &kept[index % 2];
        const int64_t ahead = next.index + (index == last && next.weight);
        if (slot->row != index)
            fetch_row(program, columns, blocks, input + index * stride, input + ahead * stride, slot->blocks);
        slot->row = index;
    }
    return (row_pair){kept[tap.index % 2].blocks, kept[last % 2].blocks, tap.weight};
}

/* Scaled rows [first, end), from the column `left` on, with the borders beside them if the strip touches those. */
KERNEL void write_strip(const pad_letterbox *program, const uint8_t *input, uint8_t *output, int64_t first, int64_t end,
                        int64_t left) {
    const pad_letterbox_plan *plan = &program->plan;
    const int64_t width = pad_min(plan->scaled[1] - left, STRIP_BLOCKS * PAD_COLUMNS);
    const int64_t bytes = program->pixel_bytes;
    blended_row kept[2];
    kept[0].row = kept[1].row = -1;
    const pad_columns *columns = program->columns + left / PAD_COLUMNS;
    const int64_t blocks = (width + PAD_COLUMNS - 1) / PAD_COLUMNS;
    pad_tap next = pad_tap_at(first, plan->source[0], plan->scaled[0]);
    for (int64_t y = first; y < end; y++) {
        const int64_t start = (plan->corner[0] + y) * plan->canvas[1], content = start + plan->corner[1];
        if (!left) fill_pixels(program, output, start, plan->corner[1]);
        uint8_t *to = output + (content + left) * bytes;
        if (program->is_copy) {
            copy(to, input + y * plan->strides[0] + left * bytes, width * bytes);
        } else {
            const pad_tap tap = next;
            next = pad_tap_at(pad_min(y + 1, end - 1), plan->source[0], plan->scaled[0]);
            store_row(program, find_rows(program, columns, blocks, input, tap, next, kept), to, width);
        }
        const int64_t done = content + plan->scaled[1];
        if (left + width == plan->scaled[1]) fill_pixels(program, output, done, start + plan->canvas[1] - done);
    }
}

KERNEL void letterbox(const pad_letterbox *program, const uint8_t *input, uint8_t *output, int64_t first, int64_t end) {
    const pad_letterbox_plan *plan = &program->plan;
    const int64_t top = plan->corner[0], width = plan->canvas[1];
    const int64_t start = pad_min(pad_max(first, top), end), stop = pad_max(pad_min(end, top + plan->scaled[0]), start);
    fill_pixels(program, output, first * width, (start - first) * width);
    for (int64_t left = 0; start < stop && left < plan->scaled[1]; left += STRIP_BLOCKS * PAD_COLUMNS)
        write_strip(program, input, output, start - top, stop - top, left);
    fill_pixels(program, output, stop * width, (end - stop) * width);
}
