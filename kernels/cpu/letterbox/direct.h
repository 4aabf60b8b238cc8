/* Plain RGB pixels straight from YUV, with no rows kept in between.
 *
 * This is for a frame that is only converted, or is halved, as cameras' frames often are. Chroma needs no blend then,
 * and keeping rows would take a quarter of the time. */

INLINE bool may_go_direct(const pad_canvas *canvas, const pad_strip *strip) {
    const pad_letterbox *program = canvas->program;
    const pad_picture *picture = canvas->picture;
    const int last = picture->group_count - 1;
    if (!program->plan.is_yuv || !pad_stores_plain_pixels(program)) return false;
    if (canvas->window[0].scaled > canvas->window[0].side) return false; /* each row serves several, so keep it */
    const bool chroma_is_picked = picture->groups[last].count >= 2 && !strip->groups[last].blends;
    return chroma_is_picked && strip->groups[0].fetch == PAD_BY_EIGHT && strip->groups[last].fetch == PAD_BY_EIGHT;
}

/* What the blocks of one row are made from. */
typedef struct {
    const uint8_t *luma[2], *luma_ahead[2], *chroma[2];
    const pad_columns *luma_columns, *chroma_columns;
    int skipped[2]; /* channels before each chroma in its load */
    const int16_t *weights;
    int16_t weight;
} yuv_row;

INLINE void fetch_yuv(const yuv_row *row, int64_t block, words *values, const bool blends) {
    const pad_columns *luma = row->luma_columns + block, *chroma = row->chroma_columns + block;
    const int16_t *weights = row->weights + block * PAD_COLUMNS;
    fetch_columns(row->luma[0], luma, 0, weights, &values[0], 1, PAD_BY_EIGHT, blends);
    fetch_columns(row->chroma[0], chroma, row->skipped[0], weights, &values[1], 1, PAD_BY_EIGHT, false);
    fetch_columns(row->chroma[1], chroma, row->skipped[1], weights, &values[2], 1, PAD_BY_EIGHT, false);
    if (!blends) return;
    words below;
    fetch_columns(row->luma[1], luma, 0, weights, &below, 1, PAD_BY_EIGHT, true);
    values[0] = blend_words(values[0], below, row->weight);
    prefetch(row->luma_ahead[0], luma->from[0]);
    prefetch(row->luma_ahead[1], luma->from[0]);
}

/* Three blocks are under way at once. One alone is a chain of steps too long for the processor to see past. */
INLINE void convert_blocks(const yuv_row *row, pad_matrix matrix, uint8_t *to, int64_t blocks, const bool blends) {
    words fetched[3], whole[3];
    fetch_yuv(row, 0, whole, blends);
    to_levels(whole, &matrix, 3, true);
    fetch_yuv(row, pad_min(1, blocks - 1), fetched, blends);
    for (int64_t block = 0; block < blocks; block++, to += 3 * PAD_LANE) {
        prefetch(to, AHEAD_BYTES);
        store_triples(to, whole, 0);
        whole[0] = fetched[0], whole[1] = fetched[1], whole[2] = fetched[2];
        to_levels(whole, &matrix, 3, true);
        fetch_yuv(row, pad_min(block + 2, blocks - 1), fetched, blends);
    }
}

/* Two rows of luma, unblended, that share their chroma. The second goes `apart` bytes after the first. */
INLINE void convert_two_rows(const yuv_row *row, pad_matrix matrix, uint8_t *to, int64_t apart, int64_t blocks) {
    words fetched[3], tints[3], whole[3];
    fetch_yuv(row, 0, fetched, false);
    find_tints(tints, fetched[1], fetched[2], &matrix);
    for (int64_t block = 0; block < blocks; block++, to += 3 * PAD_LANE) {
        words second;
        fetch_columns(row->luma[1], row->luma_columns + block, 0, row->weights, &second, 1, PAD_BY_EIGHT, false);
        prefetch(to, AHEAD_BYTES + apart);
        prefetch(to, AHEAD_BYTES);
        add_luma(whole, fetched[0], tints, &matrix);
        fetch_yuv(row, pad_min(block + 1, blocks - 1), fetched, false);
        store_triples(to, whole, 0);
        add_luma(whole, second, tints, &matrix);
        find_tints(tints, fetched[1], fetched[2], &matrix);
        store_triples(to + apart, whole, 0);
    }
}

/* Whole blocks of this row, and of the next if there is room for it and it has the same chroma. Returns how many rows
 * it wrote: none, if this one lies between two rows of chroma. */
KERNEL __attribute__((noinline)) int write_direct(const pad_canvas *canvas, const pad_strip *strip, pad_tap tap,
                                                  pad_tap next, uint8_t *to, bool has_room) {
    const int last = canvas->picture->group_count - 1;
    const pad_group *luma = &canvas->picture->groups[0], *chroma = &canvas->picture->groups[last];
    const int64_t below = tap.index + (tap.weight > 0), shift = chroma->channels->halved[0];
    if (below >> shift != tap.index >> shift) return 0;
    const bool blends = tap.weight || strip->groups[0].blends;
    const bool takes_next = has_room && !blends && !next.weight && next.index >> shift == tap.index >> shift;
    const int first = chroma->count - 2;
    const yuv_row row = {
        .luma = {pad_row_of(luma, 0, tap.index), pad_row_of(luma, 0, takes_next ? next.index : below)},
        .luma_ahead = {pad_row_of(luma, 0, next.index), pad_row_of(luma, 0, next.index + (next.weight > 0))},
        .chroma = {pad_row_of(chroma, first, below >> shift), pad_row_of(chroma, first + 1, below >> shift)},
        .luma_columns = strip->groups[0].blocks,
        .chroma_columns = strip->groups[last].blocks,
        .skipped = {chroma->is_apart ? 0 : first, chroma->is_apart ? 0 : first + 1},
        .weights = strip->weight,
        .weight = tap.weight,
    };
    const pad_matrix matrix = canvas->program->plan.matrix;
    if (takes_next) convert_two_rows(&row, matrix, to, 3 * canvas->program->plan.canvas[1], strip->blocks);
    else if (blends) convert_blocks(&row, matrix, to, strip->blocks, true);
    else convert_blocks(&row, matrix, to, strip->blocks, false);
    return 1 + takes_next;
}
