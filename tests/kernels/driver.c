/* Runs the kernels with no Python, for sanitizers and emulators. Cases come on stdin, as cases.py or letterboxes.py
 * writes them; each instruction set's output goes to stdout. Buffers are exact, so one byte too far is a crash. */
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "letterbox/letterbox.h"

typedef struct {
    uint8_t *base, *data;
    size_t mapped;
} buffer;

#ifdef __SANITIZE_ADDRESS__
static buffer allocate(int64_t bytes, int64_t shift) {
    uint8_t *base = malloc((size_t)(bytes + shift));
    return (buffer){base, base + shift, 0};
}

static void release(buffer b) { free(b.base); }
#else
/* Between two forbidden pages, touching the first if `shift` is 0 and otherwise the second. */
static buffer allocate(int64_t bytes, int64_t shift) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), inner = ((size_t)bytes / page + 1) * page;
    uint8_t *base = mmap(NULL, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED || mprotect(base + page, inner, PROT_READ | PROT_WRITE)) abort();
    return (buffer){base, base + page + (shift ? inner - (size_t)bytes : 0), inner + 2 * page};
}

static void release(buffer b) { munmap(b.base, b.mapped); }
#endif

static void read_exactly(void *to, int64_t bytes) {
    if (fread(to, 1, (size_t)bytes, stdin) != (size_t)bytes) abort();
}

static void run_pads(void) {
    struct {
        int64_t width, mode, fill_bytes, rank, threads, streamed, shift, input_bytes, input_offset, after_channels;
    } head;
    while (fread(&head, sizeof head, 1, stdin)) {
        buffer fill = allocate(head.fill_bytes, 1), input = allocate(head.input_bytes, head.shift);
        pad_plan plan = {(int)head.rank, (pad_mode)head.mode, head.width, head.fill_bytes, fill.data, {{0}}, 0};
        plan.after_channels = (int)head.after_channels;
        read_exactly(plan.axes, head.rank * (int64_t)sizeof(pad_axis));
        read_exactly(fill.data, head.fill_bytes);
        read_exactly(input.data, head.input_bytes);
        pad_stream_bytes = head.streamed ? 1 : INT64_MAX;

        for (int index = 0; pad_isa_at(index); index++) {
            pad_program program;
            pad_compile(&program, &plan, pad_isa_at(index));
            buffer output = allocate(program.output_bytes, head.shift * 3 % 64);
            memset(output.data, 0x5A, (size_t)program.output_bytes);
            pad_run(&program, pad_isa_at(index), input.data + head.input_offset, output.data, (int)head.threads);
            fwrite(output.data, 1, (size_t)program.output_bytes, stdout);
            release(output);
            pad_release(&program);
        }
        release(fill), release(input);
    }
}

static buffer read_buffer(int64_t bytes, int64_t shift) {
    buffer made = allocate(bytes, shift);
    read_exactly(made.data, bytes);
    return made;
}

static void run_letterboxes(void) {
    struct {
        int64_t threads, shift, arrays;
    } head;
    while (fread(&head, sizeof head, 1, stdin)) {
        pad_letterbox_plan plan;
        read_exactly(&plan, offsetof(pad_letterbox_plan, bias) + sizeof plan.bias);
        const int64_t output_bytes = plan.canvases * plan.canvas[0] * plan.canvas[1] * plan.channels * plan.width;
        buffer windows = read_buffer(plan.canvases * (int64_t)sizeof(pad_window[2]), 8), arrays[3];
        buffer table = read_buffer(plan.channels * PAD_LEVELS * plan.width, 1);
        plan.windows = (const pad_window *)windows.data, plan.table = table.data;
        int64_t sizes[3][2], f[7]; /* each array's bytes and first element; the fields of a Channel */
        for (int index = 0; index < head.arrays; index++) {
            read_exactly(sizes[index], sizeof sizes[index]);
            arrays[index] = read_buffer(sizes[index][0], head.shift);
        }
        pad_channel channels[PAD_CHANNELS];
        for (int index = 0; index < plan.channels; index++) {
            read_exactly(f, sizeof f);
            channels[index] = (pad_channel){arrays[f[0]].data + sizes[f[0]][1] + f[1], f[2], f[3], f[4], {f[5], f[6]}};
        }

        pad_letterbox program;
        pad_compile_letterbox(&program, &plan);
        for (int index = 0; pad_isa_at(index); index++) {
            buffer output = allocate(output_bytes, head.shift * 3 % 64);
            memset(output.data, 0x5A, (size_t)output_bytes);
            if (!pad_run_letterbox(&program, pad_isa_at(index), channels, output.data, (int)head.threads)) abort();
            fwrite(output.data, 1, (size_t)output_bytes, stdout);
            release(output);
        }
        for (int index = 0; index < head.arrays; index++) release(arrays[index]);
        release(table), release(windows);
    }
}

static void run_maps(void) {
    struct {
        int64_t shift, planes, source[2], size[2], width, is_nearest;
    } h;
    while (fread(&h, sizeof h, 1, stdin)) {
        buffer rows = read_buffer(8 * h.size[0], 8), columns = read_buffer(8 * h.size[1], 8);
        buffer input = read_buffer(h.planes * h.source[0] * h.source[1] * h.width, h.shift);
        const int64_t output_bytes = h.planes * h.size[0] * h.size[1] * h.width;
        for (int index = 0; pad_isa_at(index); index++) {
            buffer output = allocate(output_bytes, h.shift);
            memset(output.data, 0x5A, (size_t)output_bytes);
            const pad_sampling job = {h.planes, {h.source[0], h.source[1]}, {h.size[0], h.size[1]}, h.width,
                                      h.is_nearest, {(double *)rows.data, (double *)columns.data}, input.data,
                                      output.data};
            if (!pad_isa_at(index)->sample(&job)) abort();
            fwrite(output.data, 1, (size_t)output_bytes, stdout);
            release(output);
        }
        release(rows), release(columns), release(input);
    }
}

int main(int count, char **arguments) {
    const char *option = count > 1 ? arguments[1] : "";
    pad_thread_bytes = 64;
    if (!strcmp(option, "--list"))
        for (int index = 0; pad_isa_at(index); index++) puts(pad_isa_at(index)->name);
    else if (!strcmp(option, "--letterbox")) run_letterboxes();
    else if (!strcmp(option, "--maps")) run_maps();
    else run_pads();
    return 0;
}
