/* The CPU kernels. A plan is compiled once into a program, for one instruction set to run. */
#ifndef PAD_H
#define PAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are little-endian");

/* Arm processors that have NEON, or may have. */
#if defined(__aarch64__) || (defined(__arm__) && defined(__ARM_FP) && defined(__linux__))
#define PAD_ARM
#endif

/* Those that may have dot products, where the system says whether they do. */
#if defined(__aarch64__) && defined(__linux__)
#define PAD_ARM_DOT
#endif

enum { PAD_MAX_RANK = 8, PAD_PATTERN = 512 };
enum { PAD_LANE = 16, PAD_VECTOR = 2 * PAD_LANE, PAD_LINE = 64 };
typedef uint8_t lane __attribute__((vector_size(PAD_LANE)));
typedef enum { PAD_CONSTANT, PAD_EDGE, PAD_REFLECT, PAD_SYMMETRIC, PAD_WRAP } pad_mode;

/* As padserve.core.plan.Axis, with the input's stride in bytes, and the plan's gap for the axis. */
typedef struct {
    int64_t length, start, kept, before, size, stride, gap;
} pad_axis;

typedef struct {
    int rank;
    pad_mode mode;
    int64_t width, fill_bytes;
    const uint8_t *fill; /* must outlive the program */
    pad_axis axes[PAD_MAX_RANK];
    int after_channels; /* how many axes follow the one along which the fill varies */
} pad_plan;

/* What is left of one or more axes after merging. An index moves `stride` bytes in the input, `step` in the output. */
typedef struct {
    int64_t kept, before, size, stride, step, gap;
} pad_level;

/* Where the fill varies along an axis that is not the last, that axis and those outside it. The rest of the program
 * then makes one plane, and is run for each with that plane's fill. */
typedef struct {
    int levels;
    pad_level level[PAD_MAX_RANK];
    int64_t offset, width; /* of the first plane that is read; of an element */
    const uint8_t *fills;
} pad_planes;

/* One vector of output: each lane picks bytes from its own 16 of the input, or takes the fill where `pick` is 0x80. */
typedef struct {
    uint8_t pick[PAD_VECTOR], fill[PAD_VECTOR];
    int32_t from[2], to, unused; /* padded, so that the lanes stay aligned */
} pad_shuffle;

/* The most permutes in a table, in registers, and with their offsets in one word. */
enum { PAD_PERMUTES = 160, PAD_HELD = 28, PAD_PACKED = 4 };

typedef struct pad_walk pad_walk;
typedef void pad_blocks_fn(const pad_walk *w, const uint8_t *from, uint8_t *to, int64_t count);

/* Each entry makes `made` bytes of output, picked from two lines. In constant mode they are the input's at `from` and
 * the fill's pattern; otherwise the line that the entry before loaded, and the one at `from`. */
typedef struct {
    pad_blocks_fn *run;
    int16_t from[PAD_PERMUTES + PAD_PACKED];
    uint8_t made[PAD_PERMUTES + PAD_PACKED];
    uint8_t (*picks)[PAD_LINE]; /* in the same allocation */
    int held;                   /* how many entries run from registers */
    uint32_t irregular;         /* a bit for the last of those, and for each that makes less than a line */
    uint64_t irregular_made;    /* what those entries make, a byte each */
} pad_permutes;

/* Shuffles or permutes that make a run of small blocks: rows, or whole planes. */
typedef struct {
    pad_shuffle *shuffles;
    pad_permutes *permutes;
    int count, level;
    int64_t blocks, stride, reach; /* blocks in a pass; input bytes between blocks; input bytes that a pass reads */
} pad_table;

/* The last level as head, body and tail, in bytes. The body is 0 unless it is one straight copy. */
typedef struct {
    int64_t head, body, tail, skipped, reach;
    pad_shuffle *shuffles; /* outside constant mode, if the borders are narrow: the head's, then the tail's */
    int head_count, count;
    uint8_t reversed[PAD_LANE], repeated[PAD_LANE]; /* picks for wide borders, if a unit is at most half a lane */
    int64_t picked;                                 /* the bytes of whole units in such a pick */
} pad_row;

/* The output as matrices to transpose. The levels from `split` on make the columns, or 0 if the walk is used. Those in
 * `across` make the rows: they follow one another in the input, for `run` bytes. The other levels count matrices. */
typedef struct {
    int split, count, across[PAD_MAX_RANK];
    int64_t run;
} pad_transpose;

/* Unit c of the row at to[r] is unit r of the column at from[c]. Rows shorter than a line follow one another, and only
 * the first is listed. Otherwise a line's worth is listed, with the first in place of any that are missing. */
typedef struct {
    int64_t unit, rows, columns;
    uint8_t *const *to;
    const uint8_t *const *from;
    bool reads_ahead;
} pad_tile;

typedef struct {
    pad_mode mode;
    int levels;
    pad_level level[PAD_MAX_RANK];
    int64_t unit;              /* bytes that move as one below the last level */
    int64_t offset, input_end; /* of the first byte read, and past the input's last, from the input's address */
    int64_t output_bytes;
    pad_row row;
    pad_table table;
    pad_planes planes;
    pad_transpose transpose;
    const uint8_t *fill;
    int64_t fill_bytes;
    int64_t pattern_bytes; /* whole fills in `pattern`; 0 if not even one fits */
    bool uniform;          /* the fill divides a lane, so that every vector of it is the same */
    uint8_t pattern[PAD_PATTERN];
} pad_program;

/* Writes bytes [first, end) of the output to `to`, and nothing else. */
typedef void pad_span_fn(const pad_program *program, const uint8_t *input, uint8_t *to, int64_t first, int64_t end);

/* Writes rows [first, end) of a letterbox's canvas, in every plane. False if there is no memory. */
typedef struct pad_canvas pad_canvas;
typedef bool pad_rows_fn(const pad_canvas *canvas, int64_t first, int64_t end);

/* Converts and stores a row of levels as antialiasing's passes leave them. */
typedef struct pad_letterbox pad_letterbox;
typedef void pad_levels_fn(const pad_letterbox *program, const int16_t *levels, uint8_t *to, int64_t columns);

typedef struct pad_sampling pad_sampling;
typedef struct pad_passes pad_passes;

typedef struct {
    const char *name;
    void (*plan_table)(pad_program *program); /* NULL if it runs no table */
    pad_span_fn *cached, *streamed;
    void (*transpose)(const pad_tile *tile); /* NULL if it leaves such inputs to the walk */
    pad_rows_fn *letterbox;
    bool (*sample)(const pad_sampling *job); /* false if there is no memory */
    pad_levels_fn *store_levels;
    const pad_passes *passes; /* for antialiasing */
} pad_isa;

/* program.c */
void pad_compile(pad_program *program, const pad_plan *plan, const pad_isa *isa);
void pad_compile_fill(pad_program *program, const pad_plan *plan); /* its two halves: a batch has one fill */
void pad_compile_axes(pad_program *program, const pad_plan *plan, const pad_isa *isa);
void pad_compile_levels(pad_program *program, const pad_plan *plan); /* as the last, but with no table */
void pad_release(pad_program *program);
void pad_contiguous_strides(pad_plan *plan);

/* shuffles.c, permutes.c */
void pad_plan_row_borders(pad_program *program);
void pad_plan_shuffles(pad_program *program);
void pad_plan_permutes(pad_program *program);

/* avx512.c */
pad_blocks_fn pad_run_permutes;
void pad_transpose_lines(const pad_tile *tile);

/* planes.c */
void pad_compile_planes(pad_program *program, const pad_plan *plan);
void pad_write_planes(const pad_program *program, pad_span_fn *write, const uint8_t *input, uint8_t *to, int64_t first,
                      int64_t end);

/* transposes.c. The first is false if the input is not of that kind. */
bool pad_plan_transpose(pad_program *program);
void pad_run_transposed(const pad_program *program, const pad_isa *isa, const uint8_t *input, uint8_t *output,
                        int threads);

/* run.c. The instruction sets that this processor has, best first; NULL past the last. */
const pad_isa *pad_isa_at(int index);
void pad_run(const pad_program *program, const pad_isa *isa, const uint8_t *input, uint8_t *output, int threads);
/* The same, where the output is one part of a batch of `whole_bytes`. */
void pad_run_part(const pad_program *program, const pad_isa *isa, const uint8_t *input, uint8_t *output, int threads,
                  int64_t whole_bytes);
int pad_threads_for(int64_t bytes, int threads);
extern int64_t pad_stream_bytes, pad_thread_bytes; /* outputs from this size bypass the cache, and are shared out */

/* threads.c. Calls task(context, i) for each i below count, on the caller's thread and up to threads - 1 others. */
void pad_parallel(void (*task)(void *context, int64_t index), void *context, int64_t count, int threads);

extern const pad_isa pad_avx512, pad_avx2, pad_neon_dot, pad_neon, pad_portable;
extern const pad_passes pad_avx512_passes, pad_avx2_passes, pad_neon_dot_passes, pad_neon_passes, pad_portable_passes;

static inline int64_t pad_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t pad_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t pad_round_up(int64_t value, int64_t step) { return (value + step - 1) / step * step; }
static inline bool pad_is_plain(const pad_level *level) { return level->before == 0 && level->kept == level->size; }

/* After how many positions a mirrored or wrapped axis repeats. */
static inline int64_t pad_period(pad_mode mode, int64_t kept) {
    return mode == PAD_WRAP ? kept : mode == PAD_SYMMETRIC ? 2 * kept : pad_max(2 * kept - 2, 1);
}

static inline int64_t pad_phase(int64_t position, int64_t period) {
    if (position < 0) position += period;
    if (position >= 0 && position < period) return position; /* the usual border needs no division */
    return (position % period + period) % period;
}

/* The input index that an output index copies, or -1 for the fill. */
static inline int64_t pad_source(pad_mode mode, const pad_level *level, int64_t index) {
    int64_t position = index - level->before, kept = level->kept;
    if (level->gap) position = position % (level->gap + 1) ? -1 : position / (level->gap + 1);
    if (position >= 0 && position < kept) return position;
    if (mode == PAD_CONSTANT) return -1;
    if (mode == PAD_EDGE) return position < 0 ? 0 : kept - 1;
    int64_t period = pad_period(mode, kept), phase = pad_phase(position, period);
    return phase < kept ? phase : period - phase - (mode == PAD_SYMMETRIC);
}

#endif
