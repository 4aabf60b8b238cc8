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
    const pad_group *group;
    const pad_group_columns *columns;
    int64_t row, ahead;
    blended_row *out; /* [channel] */
} fetching;

/* The last arguments are constants. The three functions after this one make a copy of it for each of their values. */
INLINE void fetch_blocks(fetching f, const int planes, const int channels, const pad_fetch fetch, const bool blends) {
    const uint8_t *rows[PAD_PLANES_AT_ONCE], *ahead[PAD_PLANES_AT_ONCE];
#pragma GCC unroll 3
    for (int plane = 0; plane < planes; plane++) {
        rows[plane] = pad_row_of(f.group, plane, f.row);
        ahead[plane] = pad_row_of(f.group, plane, f.ahead);
    }
    const pad_columns *columns = f.columns->blocks;
    const int16_t *weights = f.strip->weight;
    words *out = f.out[0];
    for (const words *end = out + f.strip->blocks; out < end; out++, columns++, weights += PAD_COLUMNS) {
        words blended[PAD_CHANNELS];
#pragma GCC unroll 3
        for (int plane = 0; plane < planes; plane++) {
            fetch_columns(rows[plane], columns, 0, weights, blended + plane, channels, fetch, blends);
#pragma GCC unroll 4
            for (int at = 0; at < PAD_COLUMNS; at += 4 * (int)fetch) prefetch(ahead[plane], columns->from[at]);
        }
#pragma GCC unroll 4
        for (int index = 0; index < planes * channels; index++) out[index * PAD_STRIP_BLOCKS] = blended[index];
    }
}

INLINE void fetch_blended_or_not(fetching f, const int planes, const int channels, const pad_fetch fetch) {
    if (f.columns->blends) fetch_blocks(f, planes, channels, fetch, true);
    else fetch_blocks(f, planes, channels, fetch, false);
}

INLINE void fetch_group(fetching f, const int planes, const int channels) {
    if (f.columns->fetch == PAD_BY_EIGHT) fetch_blended_or_not(f, planes, channels, PAD_BY_EIGHT);
    else if (f.columns->fetch == PAD_BY_FOUR) fetch_blended_or_not(f, planes, channels, PAD_BY_FOUR);
    else if (f.columns->fetch == PAD_BY_TWO) fetch_blended_or_not(f, planes, channels, PAD_BY_TWO);
    else fetch_blended_or_not(f, planes, channels, PAD_BY_ONE);
}

INLINE void fetch_row(fetching f) {
    const int count = f.group->count;
    if (!SHUFFLES || f.columns->fetch == PAD_SCATTERED)
        for (int at = 0; at < count; at++) fetch_scattered(f.strip, &f.group->channels[at], f.row, f.out[at]);
    else if (count == 1) fetch_group(f, 1, 1);
    else if (f.group->is_apart && count == 2) fetch_group(f, 2, 1);
    else if (f.group->is_apart) fetch_group(f, 3, 1);
    else if (count == 2) fetch_group(f, 1, 2);
    else if (count == 3) fetch_group(f, 1, 3);
    else fetch_group(f, 1, 4);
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
    bool is_yuv;
} row_pair;

/* The source rows of a tap, of which those that are not kept already are fetched. */
KERNEL __attribute__((noinline)) void find_rows(const pad_picture *picture, const pad_strip *strip, pad_tap tap,
                                                pad_tap next, kept_rows *kept, row_pair *found) {
    found->weight = tap.weight;
    for (int index = 0, channel = 0; index < picture->group_count; index++) {
        const pad_group *group = &picture->groups[index];
        const int64_t shift = group->channels->halved[0];
        const int64_t top = tap.index >> shift, bottom = (tap.index + (tap.weight > 0)) >> shift;
        for (int64_t row = top; row <= bottom; row++) {
            if (kept->rows[row & 1][index] == row) continue;
            kept->rows[row & 1][index] = row;
            const int64_t ahead = (next.index + (row == bottom && next.weight)) >> shift;
            fetch_row((fetching){strip, group, &strip->groups[index], row, ahead, &kept->blended[row & 1][channel]});
        }
        for (const int end = channel + group->count; channel < end; channel++) {
            found->top[channel] = kept->blended[top & 1][channel];
            found->bottom[channel] = kept->blended[bottom & 1][channel];
        }
    }
}
