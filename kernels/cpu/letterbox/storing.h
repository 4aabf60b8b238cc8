/* From rows that are blended along x to the output: the blend along y, the colour matrix, and the conversion. */

enum { AHEAD_BYTES = 512 };

/* `channel` has each level's, or is NULL where `table` is that of them all. `width` is a constant at each call. */
INLINE void look_up(uint8_t *to, const uint8_t *levels, const uint8_t *channel, const uint8_t *table, const int width) {
#pragma GCC unroll 16
    for (int at = 0; at < PAD_LANE; at++)
        memcpy(to + at * width, table + ((channel ? channel[at] * PAD_LEVELS : 0) + levels[at]) * width, (size_t)width);
}

INLINE void look_up_any(uint8_t *to, const lane *levels, const uint8_t *channel, const uint8_t *table, int64_t width) {
    if (width == 1) look_up(to, (const uint8_t *)levels, channel, table, 1);
    else if (width == 2) look_up(to, (const uint8_t *)levels, channel, table, 2);
    else look_up(to, (const uint8_t *)levels, channel, table, 4);
}

KERNEL void store_woven_by_table(const pad_letterbox *program, uint8_t *to, const lane *levels, int stored) {
    look_up_any(to, levels, program->channel[stored], program->plan.table, program->plan.width);
}

KERNEL void store_plane_by_table(const pad_letterbox *program, uint8_t *to, const lane *levels, int channel) {
    const int64_t width = program->plan.width;
    look_up_any(to, levels, NULL, program->plan.table + channel * PAD_LEVELS * width, width);
}

/* Which channels have two rows to blend. The half as many rows of YUV's chroma often lie on both sides of a tap. */
typedef enum { BLEND_NONE, BLEND_FIRST, BLEND_ALL } blending;

INLINE words blend_words(words top, words bottom, int16_t weight) {
    return add_words(top, weigh_words(subtract_words(bottom, top), splat_words(weight)));
}

INLINE words blend_rows(const row_pair *rows, int channel, int64_t block, const blending which) {
    const words top = rows->top[channel][block];
    if (which == BLEND_NONE || (which == BLEND_FIRST && channel)) return top;
    return blend_words(top, rows->bottom[channel][block], rows->weight);
}

INLINE words add_share(words sum, words value, int16_t factor) {
    return add_words(sum, weigh_words(value, splat_words(factor)));
}

/* What the first and the last chroma add to each channel, with its bias. */
INLINE void find_tints(words *tints, words first, words last, const pad_matrix *matrix) {
    tints[0] = add_share(splat_words(matrix->bias[0]), first, matrix->first);
    tints[1] = add_share(add_share(splat_words(matrix->bias[1]), first, matrix->middle[0]), last, matrix->middle[1]);
    tints[2] = add_share(splat_words(matrix->bias[2]), last, matrix->last);
}

/* The levels are not clipped yet. */
INLINE void add_luma(words *whole, words luma, const words *tints, const pad_matrix *matrix) {
#pragma GCC unroll 3
    for (int channel = 0; channel < 3; channel++)
        whole[channel] = drop_matrix_fraction(add_share(tints[channel], luma, matrix->luma));
}

/* Blended channels to whole levels, in place. */
INLINE void to_levels(words *values, const pad_matrix *matrix, const int channels, const bool is_yuv) {
    if (is_yuv) {
        words tints[3];
        find_tints(tints, values[1], values[2], matrix);
        add_luma(values, values[0], tints, matrix);
    } else {
#pragma GCC unroll 4
        for (int channel = 0; channel < channels; channel++) values[channel] = round_words(values[channel]);
    }
}

INLINE void find_levels(const row_pair *rows, int64_t block, const pad_matrix *matrix, words *whole, const int channels,
                        const bool is_yuv, const blending which) {
#pragma GCC unroll 4
    for (int channel = 0; channel < channels; channel++) whole[channel] = blend_rows(rows, channel, block, which);
    to_levels(whole, matrix, channels, is_yuv);
}

/* Whole blocks of one row. */
typedef struct {
    const pad_letterbox *program;
    const row_pair *rows;
    const pad_matrix *matrix;
    uint8_t *to;
    int64_t blocks, apart; /* the bytes from one plane to the next */
} storing;

INLINE void store_lane_of_plane(const pad_letterbox *program, uint8_t *to, words whole, int channel, factors affine,
                                uint8_t flip, const pad_conversion conversion) {
    if (FLOATS && conversion == PAD_AFFINE) {
        prefetch(to, AHEAD_BYTES);
        store_floats(to, whole, affine);
    } else {
        const lane levels = to_lane(whole), flipped = levels ^ flip;
        if (conversion == PAD_FLIPPED_BITS) MOVE(lane, to, &flipped);
        else store_plane_by_table(program, to, &levels, channel);
    }
}

/* One plane after another. */
INLINE void store_planes(storing s, const pad_conversion conversion) {
    const int64_t step = PAD_LANE * s.program->plan.width;
    const uint8_t flip = s.program->flip;
    for (int channel = 0; channel < s.program->plan.channels; channel++) {
        const factors affine = load_factors(s.program->scale[channel], s.program->bias[channel]);
        const row_pair rows = {{s.rows->top[channel]}, {s.rows->bottom[channel]}, s.rows->weight, false};
        uint8_t *to = s.to + channel * s.apart;
        for (int64_t block = 0; block < s.blocks; block++, to += step) {
            const words whole = round_words(blend_rows(&rows, 0, block, BLEND_ALL));
            store_lane_of_plane(s.program, to, whole, channel, affine, flip, conversion);
        }
    }
}

/* All three at once, since they share the matrix's terms. */
INLINE void store_planes_of_yuv(storing s, const pad_conversion conversion) {
    const int64_t step = PAD_LANE * s.program->plan.width;
    const uint8_t flip = s.program->flip;
    for (int64_t block = 0; block < s.blocks; block++, s.to += step) {
        words whole[3];
        find_levels(s.rows, block, s.matrix, whole, 3, true, BLEND_ALL);
#pragma GCC unroll 3
        for (int channel = 0; channel < 3; channel++) {
            const factors affine = load_factors(s.program->scale[channel], s.program->bias[channel]);
            const words levels = conversion == PAD_AFFINE ? clip_words(whole[channel]) : whole[channel];
            store_lane_of_plane(s.program, s.to + channel * s.apart, levels, channel, affine, flip, conversion);
        }
    }
}

/* Each block is woven of a lane from every channel. */
INLINE void store_pixels(storing s, const int channels, const bool is_yuv) {
    const pad_letterbox *program = s.program;
    const pad_conversion conversion = program->conversion;
    const int64_t step = PAD_LANE * program->plan.width;
    const uint8_t flip = program->flip;
    for (int64_t block = 0; block < s.blocks; block++) {
        words whole[PAD_CHANNELS];
        lane levels[PAD_CHANNELS];
        find_levels(s.rows, block, s.matrix, whole, channels, is_yuv, BLEND_ALL);
#pragma GCC unroll 4
        for (int channel = 0; channel < channels; channel++) levels[channel] = to_lane(whole[channel]);
#pragma GCC unroll 4
        for (int stored = 0; stored < channels; stored++, s.to += step) {
            lane value = {0};
#pragma GCC unroll 4
            for (int channel = 0; channel < channels; channel++)
                value |= pick_levels(levels[channel], program->weave[stored][channel]);
            const lane woven = value, flipped = value ^ flip;
            if (conversion == PAD_FLIPPED_BITS) MOVE(lane, s.to, &flipped);
            else if (!FLOATS || conversion == PAD_TABLE) store_woven_by_table(program, s.to, &woven, stored);
            else store_floats(s.to, to_words(value), load_factors(program->scale[stored], program->bias[stored]));
        }
    }
}

/* Pixels of three bytes. They take so little time to store that it pays to leave blends out. */
INLINE void store_three_bytes(storing s, const bool is_yuv, const blending which) {
    const uint8_t flip = s.program->flip;
    if (!s.blocks) return;
    words whole[3]; /* Each block is found while the one before is stored, which shortens the chain of steps. */
    find_levels(s.rows, 0, s.matrix, whole, 3, is_yuv, which);
    for (int64_t next = 1; next < s.blocks; next++, s.to += 3 * PAD_LANE) {
        prefetch(s.to, AHEAD_BYTES);
        store_triples(s.to, whole, flip);
        find_levels(s.rows, next, s.matrix, whole, 3, is_yuv, which);
    }
    store_triples(s.to, whole, flip);
}

INLINE void store_yuv(storing s) {
    const pad_conversion conversion = s.program->conversion;
    if (s.program->plan.planar && conversion == PAD_AFFINE) store_planes_of_yuv(s, PAD_AFFINE);
    else if (s.program->plan.planar) store_planes_of_yuv(s, conversion);
    else if (conversion != PAD_FLIPPED_BITS) store_pixels(s, 3, true);
    else if (!s.rows->weight) store_three_bytes(s, true, BLEND_NONE);
    else if (s.rows->top[1] == s.rows->bottom[1]) store_three_bytes(s, true, BLEND_FIRST);
    else store_three_bytes(s, true, BLEND_ALL);
}

KERNEL __attribute__((noinline)) void store_blocks(const pad_letterbox *restrict program, const row_pair *restrict rows,
                                                   uint8_t *restrict to, int64_t apart, int64_t blocks) {
    const storing s = {program, rows, &program->plan.matrix, to, blocks, apart};
    const pad_conversion conversion = program->conversion;
    const int64_t channels = program->plan.channels;
    const bool is_planes = program->plan.planar || channels == 1;
    if (rows->is_yuv) store_yuv(s);
    else if (is_planes && conversion == PAD_AFFINE) store_planes(s, PAD_AFFINE);
    else if (is_planes) store_planes(s, conversion);
    else if (channels == 3 && conversion == PAD_FLIPPED_BITS) store_three_bytes(s, false, BLEND_ALL);
    else if (channels == 2) store_pixels(s, 2, false);
    else if (channels == 3) store_pixels(s, 3, false);
    else store_pixels(s, 4, false);
}

/* A last block that is not whole is made on the side. */
INLINE void store_row(const pad_letterbox *program, row_pair *rows, uint8_t *to, int64_t columns) {
    const pad_letterbox_plan *plan = &program->plan;
    const int64_t bytes = program->pixel_bytes, apart = plan->canvas[0] * plan->canvas[1] * bytes;
    const int64_t blocks = columns / PAD_COLUMNS, rest = columns % PAD_COLUMNS;
    store_blocks(program, rows, to, apart, blocks);
    if (!rest) return;
    uint8_t last[PAD_CHANNELS * PAD_COLUMNS * sizeof(float)];
    for (int channel = 0; channel < plan->channels; channel++) {
        rows->top[channel] += blocks;
        rows->bottom[channel] += blocks;
    }
    store_blocks(program, rows, last, PAD_COLUMNS * bytes, 1);
    for (int plane = 0; plane < (plan->planar ? plan->channels : 1); plane++)
        copy(to + plane * apart + blocks * PAD_COLUMNS * bytes, last + plane * PAD_COLUMNS * bytes, rest * bytes);
}
