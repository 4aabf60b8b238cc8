/* Outputs well past the cache. Whole lines are stored past it, so that the output is never read. Long rows stream
 * straight from the input; the rest is made in a small buffer first. This follows walk.h, and needs:
 *
 *   stream, end_streaming    store an aligned vector past the cache, and order such stores
 */
enum { STAGE = PAGE, LONG_ROW = 2048, AHEAD = 1024 };

/* From one byte of the output on: either `straight` bytes that copy those at `from`, or `other` bytes that do not. */
typedef struct {
    const uint8_t *from;
    int64_t straight, other;
} stretch;

INLINE stretch stretch_at(const pad_program *program, const uint8_t *input, int64_t byte) {
    const pad_row *row = &program->row;
    const uint8_t *from = input + program->offset;
    if (!program->levels) return (stretch){from + byte, program->unit - byte, 0};
    for (const pad_level *level = program->level; level < program->level + program->levels - 1; level++) {
        const int64_t source = pad_source(program->mode, level, byte / level->step);
        byte %= level->step;
        if (source < 0) return (stretch){from, 0, STAGE};
        from += source * level->stride;
    }
    if (row->body < LONG_ROW) return (stretch){from, 0, STAGE};
    const int64_t at = byte - row->head;
    if (at >= 0 && at + PAD_LINE <= row->body) return (stretch){from + row->skipped + at, row->body - at, 0};
    return (stretch){from, 0, at < 0 ? -at : row->body + row->tail + row->head - at};
}

INLINE void stream_lines(uint8_t *to, const uint8_t *from, int64_t n, const uint8_t *reading, int64_t ahead) {
    for (int64_t at = 0; at < n; at += PAD_LINE) {
        prefetch(reading, ahead + at);
        stream(to + at, load(from + at));
        stream(to + at + PAD_VECTOR, load(from + at + PAD_VECTOR));
    }
}

KERNEL void streamed(const pad_program *program, const uint8_t *input, uint8_t *to, int64_t first, int64_t end) {
    _Alignas(PAD_LINE) uint8_t stage[STAGE];
    int64_t n = pad_min((int64_t)(-(uintptr_t)to % PAD_LINE), end - first);
    cached(program, input, to, first, first + n);
    /* The buffer is emptied only when it is next needed. Read at once, it would wait for every store before it. */
    uint8_t *staged_to = to;
    int64_t staged = 0;
    for (first += n, to += n; end - first >= PAD_LINE; first += n, to += n) {
        const stretch next = stretch_at(program, input, first);
        if (next.straight >= PAD_LINE) {
            n = pad_min(next.straight, end - first) / PAD_LINE * PAD_LINE;
            stream_lines(to, next.from, n, next.from, AHEAD);
        } else {
            stream_lines(staged_to, stage, staged, next.from, 0);
            n = pad_min(pad_min(next.other + PAD_LINE - 1, STAGE), end - first) / PAD_LINE * PAD_LINE;
            cached(program, input, stage, first, first + n);
            staged_to = to;
            staged = n;
        }
    }
    stream_lines(staged_to, stage, staged, stage, 0);
    cached(program, input, to, first, end);
    end_streaming();
}
