/* Chooses the instruction set, the kind of store, and how the output is shared among threads. */
#include "pad.h"

int64_t pad_stream_bytes = 24 << 20, pad_thread_bytes = 2 << 20;

const pad_isa *pad_isa_at(int index) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && index-- == 0) return &pad_avx2;
#elif defined(__aarch64__)
    if (index-- == 0) return &pad_neon;
#endif
    return index == 0 ? &pad_portable : NULL;
}

typedef struct {
    const pad_program *program;
    pad_span_fn *write;
    const uint8_t *input;
    uint8_t *output;
    int64_t piece;
} job;

static void write_piece(void *context, int64_t index) {
    const job *j = context;
    int64_t first = index * j->piece;
    j->write(j->program, j->input, j->output + first, first, pad_min(first + j->piece, j->program->output_bytes));
}

int pad_threads_for(int64_t bytes, int threads) {
    return bytes < pad_thread_bytes ? 1 : (int)pad_min(threads, 2 * (bytes / pad_thread_bytes));
}

void pad_run_part(const pad_program *program, const pad_isa *isa, const uint8_t *input, uint8_t *output, int threads,
                  int64_t whole_bytes) {
    const int64_t bytes = program->output_bytes;
    const bool streams = whole_bytes >= pad_stream_bytes && bytes >= pad_stream_bytes / 256; /* each ends in a fence */
    pad_span_fn *write = streams ? isa->streamed : isa->cached;
    if ((threads = pad_threads_for(bytes, threads)) > 1) {
        /* Several pieces for each thread, so that one that wakes late or loses its core delays little. */
        job j = {program, write, input, output, (bytes / (8 * threads) | 63) + 1};
        pad_parallel(write_piece, &j, (bytes + j.piece - 1) / j.piece, threads);
    } else if (bytes) {
        write(program, input, output, 0, bytes);
    }
}

void pad_run(const pad_program *program, const pad_isa *isa, const uint8_t *input, uint8_t *output, int threads) {
    pad_run_part(program, isa, input, output, threads, program->output_bytes);
}
