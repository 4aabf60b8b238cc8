/* Chooses the instruction set, the kind of store, and how the output is shared among threads. */
#include "pad.h"

#if defined(PAD_ARM) && defined(__linux__)
#include <sys/auxv.h>
#endif

int64_t pad_stream_bytes = 24 << 20, pad_thread_bytes = 2 << 20;

const pad_isa *pad_isa_at(int index) {
#if defined(__x86_64__)
    const bool has_avx512 = __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vl") &&
                            __builtin_cpu_supports("avx512vnni");
    if (has_avx512 && index-- == 0) return &pad_avx512;
    if (__builtin_cpu_supports("avx2") && index-- == 0) return &pad_avx2;
#elif defined(PAD_ARM_DOT)
    if (index-- == 0) return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? &pad_neon_dot : &pad_neon;
#elif defined(__aarch64__)
    if (index-- == 0) return &pad_neon;
#elif defined(PAD_ARM)
    if (getauxval(AT_HWCAP) & HWCAP_ARM_NEON && index-- == 0) return &pad_neon;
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

static void write_span(const job *j, int64_t first, int64_t end) {
    if (j->program->planes.levels) pad_write_planes(j->program, j->write, j->input, j->output + first, first, end);
    else j->write(j->program, j->input, j->output + first, first, end);
}

static void write_piece(void *context, int64_t index) {
    const job *j = context;
    int64_t first = index * j->piece;
    write_span(j, first, pad_min(first + j->piece, j->program->output_bytes));
}

int pad_threads_for(int64_t bytes, int threads) {
    return bytes < pad_thread_bytes ? 1 : (int)pad_min(threads, 2 * (bytes / pad_thread_bytes));
}

void pad_run_part(const pad_program *program, const pad_isa *isa, const uint8_t *input, uint8_t *output, int threads,
                  int64_t whole_bytes) {
    const int64_t bytes = program->output_bytes;
    const pad_planes *planes = &program->planes;
    /* A streamed span ends in a fence, which only a long one pays for. */
    const int64_t span_bytes = planes->levels ? planes->level[planes->levels - 1].step : bytes;
    const bool streams = whole_bytes >= pad_stream_bytes && span_bytes >= pad_stream_bytes / 256;
    job j = {program, streams ? isa->streamed : isa->cached, input, output, bytes};
    threads = pad_threads_for(bytes, threads);
    if (program->transpose.split) {
        pad_run_transposed(program, isa, input, output, threads);
    } else if (threads > 1) {
        /* Several pieces for each thread, so that one that wakes late or loses its core delays little. */
        j.piece = (bytes / (8 * threads) | 63) + 1;
        pad_parallel(write_piece, &j, (bytes + j.piece - 1) / j.piece, threads);
    } else if (bytes) {
        write_span(&j, 0, bytes);
    }
}

void pad_run(const pad_program *program, const pad_isa *isa, const uint8_t *input, uint8_t *output, int threads) {
    pad_run_part(program, isa, input, output, threads, program->output_bytes);
}
