/* Source rows, blended along x. */

/* A strip of one channel of a source row. Unless the picture shrinks by half or more, the next output row reuses it. */
typedef words blended_row[PAD_STRIP_BLOCKS];

KERNEL void fetch_scattered(const pad_strip *strip, const pad_channel *channel, int64_t row, blended_row out) {
    const uint8_t *samples = channel->first + pad_row_offset(channel, row);
    const int64_t stride = channel->pixel_stride, shift = channel->halved[1];
    for (int64_t block = 0; block < strip->blocks; block++) {
        int16_t blended[PAD_COLUMNS];
        for (int at = 0; at < PAD_COLUMNS; at++) {
            const int64_t index = strip->left[block * PAD_COLUMNS + at];
            const int weight = strip->weight[block * PAD_COLUMNS + at];
            const int left = samples[(index >> shift) * stride];
            const int right = samples[((index + (weight > 0)) >> shift) * stride];
            blended[at] = pad_blend(left << PAD_FRACTION_BITS, right << PAD_FRACTION_BITS, weight);
        }
        memcpy(&out[block], blended, sizeof blended);
    }
}

/* One row of a group. `ahead` is a row that comes soon, which the processor could not guess. */
typedef struct {
    const pad_strip *strip;
    const pad_group_columns *columns;
    const uint8_t *row, *ahead;
    blended_row *out; /* [channel] */
} fetching;

/* The last arguments are constants. The three functions after this one make a copy of it for each of their values. */
INLINE void fetch_blocks(fetching f, const int channels, const pad_fetch fetch, const bool blends) {
    const pad_columns *columns = f.columns->blocks;
    const int16_t *weights = f.strip->weight;
    words *out = f.out[0];
    for (const words *end = out + f.strip->blocks; out < end; out++, columns++, weights += PAD_COLUMNS) {
        words blended[PAD_CHANNELS];
        fetch_columns(f.row, columns, weights, blended, channels, fetch, blends);
#pragma GCC unroll 4
        for (int channel = 0; channel < channels; channel++) out[channel * PAD_STRIP_BLOCKS] = blended[channel];
#pragma GCC unroll 4
        for (int column = 0; column < PAD_COLUMNS; column += 4 * (int)fetch) prefetch(f.ahead, columns->from[column]);
    }
}

INLINE void fetch_blended_or_not(fetching f, const int channels, const pad_fetch fetch) {
    if (f.columns->blends) fetch_blocks(f, channels, fetch, true);
    else fetch_blocks(f, channels, fetch, false);
}

INLINE void fetch_channels(fetching f, const int channels) {
    if (f.columns->fetch == PAD_BY_EIGHT) fetch_blended_or_not(f, channels, PAD_BY_EIGHT);
    else if (f.columns->fetch == PAD_BY_FOUR) fetch_blended_or_not(f, channels, PAD_BY_FOUR);
    else if (f.columns->fetch == PAD_BY_TWO) fetch_blended_or_not(f, channels, PAD_BY_TWO);
    else fetch_blended_or_not(f, channels, PAD_BY_ONE);
}

KERNEL __attribute__((noinline)) void fetch_row(const pad_strip *strip, const pad_group *group,
                                                const pad_group_columns *columns, int64_t row, int64_t ahead,
                                                blended_row *out) {
    const fetching f = {strip, columns, group->start + pad_row_offset(group->channels, row),
                        group->start + pad_row_offset(group->channels, ahead), out};
    if (!SHUFFLES || columns->fetch == PAD_SCATTERED)
        for (int index = 0; index < group->count; index++) fetch_scattered(strip, &group->channels[index], row, out[index]);
    else if (group->count == 1) fetch_channels(f, 1);
    else if (group->count == 2) fetch_channels(f, 2);
    else if (group->count == 3) fetch_channels(f, 3);
    else fetch_channels(f, 4);
}

/* The last even and the last odd row of each group. */
typedef struct {
    blended_row blended[2][PAD_CHANNELS];
    int64_t rows[2][PAD_CHANNELS]; /* [row % 2][group] */
} kept_rows;

/* For each channel, two rows that are blended along x already. They are the same one where nothing lies between. */
typedef struct {
    const words *top[PAD_CHANNELS], *bottom[PAD_CHANNELS];
    int16_t weight; /* of the bottom one */
} row_pair;

/* The source rows of a tap, of which those that are not kept already are fetched. */
INLINE void find_rows(const pad_picture *picture, const pad_strip *strip, pad_tap tap, pad_tap next, kept_rows *kept,
                      row_pair *found) {
    found->weight = tap.weight;
    for (int index = 0, channel = 0; index < picture->group_count; index++) {
        const pad_group *group = &picture->groups[index];
        const int64_t shift = group->channels->halved[0];
        const int64_t top = tap.index >> shift, bottom = (tap.index + (tap.weight > 0)) >> shift;
        for (int64_t row = top; row <= bottom; row++) {
            if (kept->rows[row & 1][index] == row) continue;
            kept->rows[row & 1][index] = row;
            const int64_t ahead = (next.index + (row == bottom && next.weight)) >> shift;
            fetch_row(strip, group, &strip->groups[index], row, ahead, &kept->blended[row & 1][channel]);
        }
        for (const int end = channel + group->count; channel < end; channel++) {
            found->top[channel] = kept->blended[top & 1][channel];
            found->bottom[channel] = kept->blended[bottom & 1][channel];
        }
    }
}
