/* The inner loops (see walk.h). They work in whole vectors, so each may read and write up to one vector past its
 * last block. Output is made in order, so what they spill is overwritten; walk.h keeps them from the buffers' ends. */

enum { SHORT_GAP = 512 }; /* a longer one pays for a call that aligns its stores */

INLINE void run_shuffle(const pad_shuffle *shuffle, const uint8_t *from, uint8_t *to) {
    store(to + shuffle->to, shuffle_vector(from + shuffle->from[0], from + shuffle->from[1], shuffle));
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
    if (gap <= SHORT_GAP && program->uniform) {
        const vector value = load(program->pattern);
        for (; count > 1; count--, from += stride, to += body + gap) {
            copy_body(to, from, body, vectors);
            for (int64_t at = 0; at < gap; at += PAD_VECTOR) store(to + body + at, value);
        }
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
    const pad_shuffle *const tails = row.shuffles + row.head_count, *const end = row.shuffles + row.count;
    const pad_shuffle first = row.shuffles[0], last = row.shuffles[pad_max(row.count - 1, 0)]; /* kept in registers */
    for (; count; count--, from += stride, to += step) {
        if (row.head_count) {
            run_shuffle(&first, from, to);
            for (const pad_shuffle *next = row.shuffles + 1; next < tails; next++) run_shuffle(next, from, to);
        }
        copy_body(to + row.head, from + row.skipped, row.body, vectors);
        if (tails < end) {
            for (const pad_shuffle *next = tails; next < end - 1; next++) run_shuffle(next, from, to);
            run_shuffle(&last, from, to);
        }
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
