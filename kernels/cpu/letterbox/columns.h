/* The tables by which a strip's columns are fetched. They are made anew in each call, since windows seldom repeat. */

enum { HALF = PAD_COLUMNS / 2, NOTHING = 0x80 };

typedef struct {
    pad_fetch fetch;
    bool blends; /* false if every column is one sample as it is */
    pad_columns blocks[PAD_STRIP_BLOCKS];
} pad_group_columns;

/* As many columns as are worked on at a time. */
typedef struct {
    int64_t blocks;
    int32_t left[PAD_STRIP_BLOCKS * PAD_COLUMNS]; /* each column's tap */
    _Alignas(PAD_VECTOR) int16_t weight[PAD_STRIP_BLOCKS * PAD_COLUMNS];
    pad_group_columns groups[PAD_CHANNELS];
} pad_strip;

/* For each column of a block, where its samples lie in the group's row. */
typedef struct {
    int32_t left[PAD_CHANNELS][PAD_COLUMNS], right[PAD_CHANNELS][PAD_COLUMNS], lowest[PAD_COLUMNS];
    int32_t blends;
} samples;

INLINE int32_t lesser(int32_t a, int32_t b) { return a < b ? a : b; }

INLINE int channels_in_a_load(const pad_group *group) { return group->is_apart ? 1 : group->count; }

INLINE void find_samples(samples *restrict found, const pad_group *group, const int32_t *restrict taps,
                         const int16_t *restrict weights) {
    for (int column = 0; column < PAD_COLUMNS; column++) found->lowest[column] = INT32_MAX;
    for (int index = 0; index < channels_in_a_load(group); index++) {
        const pad_channel *channel = &group->channels[index];
        const int32_t offset = (int32_t)(channel->first - pad_row_of(group, 0, 0));
        const int32_t stride = (int32_t)channel->pixel_stride;
        const int shift = (int)channel->halved[1];
        for (int column = 0; column < PAD_COLUMNS; column++) {
            const int32_t left = offset + (taps[column] >> shift) * stride;
            const int32_t right = offset + ((taps[column] + (weights[column] > 0)) >> shift) * stride;
            found->left[index][column] = left;
            found->right[index][column] = right;
            found->lowest[column] = lesser(found->lowest[column], lesser(left, right));
            found->blends |= left ^ right;
        }
    }
}

/* False if some sample lies past its load. One that would pass the row's end starts earlier. `fetch` is a constant. */
INLINE bool plan_block(pad_columns *restrict block, const pad_group *group, const samples *restrict found,
                       const int fetch) {
    const int32_t load_bytes = fetch == PAD_BY_ONE ? PAD_LANE / 2 : PAD_LANE;
    const int in_lane = fetch == PAD_BY_ONE ? 2 : fetch; /* two loads of half a lane share one */
    for (int column = 0; column < PAD_COLUMNS; column += fetch) {
        const int32_t lowest = lesser(found->lowest[column], found->lowest[column + fetch - 1]);
        const int32_t from = lesser(lowest, (int32_t)group->row_bytes - load_bytes);
        for (int at = 0; at < fetch; at++) block->from[column + at] = from;
    }
    memset(block->pick, NOTHING, sizeof block->pick);
    uint32_t reached = 0;
    for (int channel = 0; channel < channels_in_a_load(group); channel++) {
        uint8_t pairs[PAD_COLUMNS][2];
        for (int column = 0; column < PAD_COLUMNS; column++) {
            const int32_t left = found->left[channel][column] - block->from[column];
            const int32_t right = found->right[channel][column] - block->from[column];
            const int32_t half = fetch == PAD_BY_ONE ? column % 2 * load_bytes : 0;
            reached |= (uint32_t)(left | right);
            pairs[column][0] = (uint8_t)(left + half);
            pairs[column][1] = (uint8_t)(right + half);
        }
        const int place = channel * 2 * in_lane, first_pick = place / PAD_LANE * (HALF / in_lane);
#pragma GCC unroll 8
        for (int column = 0; column < PAD_COLUMNS; column += in_lane) {
            uint8_t *pick = block->pick[first_pick + column % HALF / in_lane][column / HALF];
            memcpy(pick + place % PAD_LANE, pairs[column], 2 * (size_t)in_lane);
        }
    }
    return reached < (uint32_t)load_bytes;
}

KERNEL bool plan_blocks(pad_group_columns *columns, const pad_strip *strip, const pad_group *group) {
    const pad_fetch fetch = columns->fetch;
    samples found;
    found.blends = 0;
    for (int64_t at = 0; at < strip->blocks; at++) {
        pad_columns *block = &columns->blocks[at];
        find_samples(&found, group, strip->left + at * PAD_COLUMNS, strip->weight + at * PAD_COLUMNS);
        const bool fits = fetch == PAD_BY_EIGHT  ? plan_block(block, group, &found, PAD_BY_EIGHT)
                          : fetch == PAD_BY_FOUR ? plan_block(block, group, &found, PAD_BY_FOUR)
                          : fetch == PAD_BY_TWO  ? plan_block(block, group, &found, PAD_BY_TWO)
                                                 : plan_block(block, group, &found, PAD_BY_ONE);
        if (!fits) return false;
    }
    columns->blends = found.blends != 0;
    return true;
}

/* The widest fetch whose loads hold all their samples. */
KERNEL void plan_group(pad_group_columns *columns, const pad_strip *strip, const pad_group *group) {
    const bool can_load = SHUFFLES && group->row_bytes >= PAD_LANE && group->row_bytes <= INT32_MAX / 2;
    columns->fetch = can_load ? PAD_BY_EIGHT : PAD_SCATTERED;
    columns->blends = true;
    while (columns->fetch != PAD_SCATTERED && !plan_blocks(columns, strip, group)) columns->fetch /= 2;
}

/* `first` is a column of the canvas. */
KERNEL void plan_strip(pad_strip *strip, const pad_canvas *canvas, int64_t first, int64_t width) {
    strip->blocks = (width + PAD_COLUMNS - 1) / PAD_COLUMNS;
    pad_taps taps = pad_taps_from(canvas, 1, first);
    pad_tap tap = {0, 0};
    for (int64_t column = 0; column < strip->blocks * PAD_COLUMNS; column++) {
        if (column < width) tap = pad_next_tap(&taps);
        strip->left[column] = (int32_t)tap.index;
        strip->weight[column] = tap.weight;
    }
    for (int index = 0; index < canvas->picture->group_count; index++)
        plan_group(&strip->groups[index], strip, &canvas->picture->groups[index]);
}
