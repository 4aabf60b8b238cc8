/* Runs a table of shuffles (see walk.h). Like the loops of rows.h, it spills past its last block. */

enum { STREAMS = 4 };

/* Reading a table costs more than the shuffles do, so each entry serves several passes, far apart. Their ends spill
 * over the starts of the next, which are put back. */
INLINE void interleaved_passes(const pad_table *table, const uint8_t *from, uint8_t *to, int64_t written,
                               int64_t passes) {
    const pad_shuffle *first = table->shuffles, *last = first + table->count;
    const int64_t read = table->blocks * table->stride, read_apart = passes * read, written_apart = passes * written;
    uint8_t *const start = to;
    vector starts[STREAMS];
    for (int64_t pass = 0; pass < passes; pass++) {
        for (const pad_shuffle *entry = first; entry < last; entry++) {
            const pad_shuffle shuffle = *entry;
#pragma GCC unroll 4
            for (int index = 0; index < STREAMS; index++) {
                /* Without this, Intel's cores stall on each stream's next line in turn. */
                prefetch(to + index * written_apart + shuffle.to, 3 * PAD_LINE);
                run_shuffle(&shuffle, from + index * read_apart, to + index * written_apart);
            }
        }
        for (int index = 0; !pass && index < STREAMS; index++) starts[index] = load(to + index * written_apart);
        from += read;
        to += written;
    }
    for (int index = 0; index < STREAMS; index++) store(start + index * written_apart, starts[index]);
}

/* Makes as many of `count` blocks as are clear of the buffers' ends, and returns how many. */
KERNEL int64_t table_blocks(const pad_walk *w, const uint8_t *from, uint8_t *to, int64_t block, int64_t count) {
    const pad_table *table = &w->program->table;
    const pad_shuffle *first = table->shuffles, *last = first + table->count;
    const int64_t read = table->blocks * table->stride, written = table->blocks * block;
    count = clear_of_ends(w, from, table->stride, table->reach, to, block, PAD_VECTOR, count);
    const uint8_t *const end = to + count * block;
    if (table->count == 1) {
        const pad_shuffle only = *first; /* a copy, so that it stays in registers */
#pragma GCC unroll 4
        for (int64_t passes = count / table->blocks; passes; passes--) {
            run_shuffle(&only, from, to);
            from += read;
            to += written;
        }
    }
    if (written >= PAD_VECTOR && end - to >= 3 * STREAMS * written) {
        /* An odd count, or the streams would share cache sets. */
        const int64_t passes = ((end - to) / written / STREAMS - 1) | 1;
        interleaved_passes(table, from, to, written, passes);
        from += STREAMS * passes * read;
        to += STREAMS * passes * written;
    }
    for (; end - to >= written; to += written) {
#pragma GCC unroll 2
        for (const pad_shuffle *shuffle = first; shuffle < last; shuffle++) run_shuffle(shuffle, from, to);
        from += read;
    }
    for (const pad_shuffle *shuffle = first; shuffle < last && shuffle->to < end - to; shuffle++)
        run_shuffle(shuffle, from, to);
    return count;
}
