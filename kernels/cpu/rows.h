/* The inner loops (see walk.h). They work in whole vectors, so each may read and write up to one vector past its
 * last block. Output is made in order, so what they spill is overwritten; walk.h keeps them from the buffers' ends. */

enum { STREAMS = 4 };

INLINE void run_shuffle(const pad_shuffle *shuffle, const uint8_t *from, uint8_t *to) {
    store(to + shuffle->to, shuffle_vector(from + shuffle->from[0], from + shuffle->from[1], shuffle));
}

KERNEL void table_blocks(const pad_table *table, const uint8_t *from, uint8_t *to, int64_t block, int64_t count) {
    const pad_shuffle *first = table->shuffles, *last = first + table->count;
    const int64_t read = table->blocks * table->stride, written = table->blocks * block;
    int64_t left = count * block;
    if (table->count == 1) {
        const pad_shuffle only = *first; /* a copy, so that it stays in registers */
#pragma GCC unroll 4
        for (; left >= written; left -= written, from += read, to += written) run_shuffle(&only, from, to);
    }
    /* Reading a table costs more than the shuffles do, so each entry serves several passes, far apart. Their ends
     * spill over the starts of the next, which are put back. */
    if (written >= PAD_VECTOR && left >= 3 * STREAMS * written) {
        const int64_t passes = (left / written / STREAMS - 1) | 1; /* odd, or the streams would share cache sets */
        const int64_t read_apart = passes * read, written_apart = passes * written;
        uint8_t *const start = to;
        vector starts[STREAMS];
        for (int64_t pass = 0; pass < passes; pass++, from += read, to += written) {
            for (const pad_shuffle *entry = first; entry < last; entry++) {
                const pad_shuffle shuffle = *entry;
#pragma GCC unroll 4
                for (int index = 0; index < STREAMS; index++) {
                    /* Without this, Intel's cores stall on each stream's next line in turn. */
                    prefetch(to + index * written_apart + shuffle.to, 3 * LINE);
                    run_shuffle(&shuffle, from + index * read_apart, to + index * written_apart);
                }
            }
            for (int index = 0; !pass && index < STREAMS; index++) starts[index] = load(to + index * written_apart);
        }
        for (int index = 0; index < STREAMS; index++) store(start + index * written_apart, starts[index]);
        from += (STREAMS - 1) * read_apart, to += (STREAMS - 1) * written_apart, left -= STREAMS * written_apart;
    }
    for (; left >= written; left -= written, from += read, to += written)
#pragma GCC unroll 2
        for (const pad_shuffle *shuffle = first; shuffle < last; shuffle++) run_shuffle(shuffle, from, to);
    for (const pad_shuffle *shuffle = first; shuffle < last && shuffle->to < left; shuffle++)
        run_shuffle(shuffle, from, to);
}

/* `vectors` is a constant at each call, which unrolls the copy; 0 stands for any length. */
INLINE void copy_body(uint8_t *to, const uint8_t *from, int64_t bytes, const int vectors) {
    if (vectors == 0) copy_vectors(to, from, bytes);
#pragma GCC unroll 8
    for (int index = 0; index < vectors; index++) store(to + index * PAD_VECTOR, load(from + index * PAD_VECTOR));
}

/* One row's tail and the next one's head are a single gap. */
INLINE void constant_rows(const pad_program *program, const uint8_t *from, int64_t stride, uint8_t *to, int64_t count,
                          const int vectors) {
    const int64_t head = program->row.head, body = program->row.body, gap = head + program->row.tail;
    fill(program, to, head);
    to += head;
    if (gap <= PAD_VECTOR && program->pattern_bytes) {
        const vector value = load(program->pattern);
        for (; count; count--, from += stride, to += body + gap) {
            copy_body(to, from, body, vectors);
            store(to + body, value);
        }
        return;
    }
    for (; count; count--, from += stride, to += body + gap) {
        copy_body(to, from, body, vectors);
        fill(program, to + body, count > 1 ? gap : gap - head);
    }
}

INLINE void copied_rows(const pad_program *program, const uint8_t *from, int64_t stride, uint8_t *to, int64_t count,
                        const int vectors) {
    const pad_row row = program->row;
    const int64_t step = row.head + row.body + row.tail;
    if (row.count == 2 && row.head_count == 1 && row.head <= PAD_LANE && row.tail <= PAD_LANE) {
        const pad_shuffle head = row.shuffles[0], tail = row.shuffles[1];
        for (; count; count--, from += stride, to += step) {
            shuffle_lane(to, from + head.from[0], head.pick);
            copy_body(to + row.head, from + row.skipped, row.body, vectors);
            shuffle_lane(to + tail.to, from + tail.from[0], tail.pick);
        }
    }
    for (; count; count--, from += stride, to += step) {
        for (int index = 0; index < row.head_count; index++) run_shuffle(&row.shuffles[index], from, to);
        copy_body(to + row.head, from + row.skipped, row.body, vectors);
        for (int index = row.head_count; index < row.count; index++) run_shuffle(&row.shuffles[index], from, to);
    }
}

KERNEL void rows(const pad_program *program, const uint8_t *from, int64_t stride, uint8_t *to, int64_t count) {
#define ROWS(vectors) \
    (program->mode == PAD_CONSTANT ? constant_rows(program, from, stride, to, count, vectors) \
                                   : copied_rows(program, from, stride, to, count, vectors))
    switch ((program->row.body + PAD_VECTOR - 1) / PAD_VECTOR) {
    case 1: ROWS(1); break;
    case 2: ROWS(2); break;
    case 3: ROWS(3); break;
    case 4: ROWS(4); break;
    case 5: ROWS(5); break;
    case 6: ROWS(6); break;
    case 7: ROWS(7); break;
    case 8: ROWS(8); break;
    default: ROWS(0);
    }
}
