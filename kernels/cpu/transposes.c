/* Inputs whose neighbours in memory lie along an outer axis of the output: Fortran order, or permuted axes. The walk
 * would read one element of each line, so these are cut into tiles that are transposed in registers. */
#include <stdlib.h>
#include <string.h>

#include "pad.h"

enum {
    TILE_RUN = 2048,     /* bytes of each column in a tile */
    SHORT_RUN = 512,     /* the same where threads share the tiles; and a run that needs no further level */
    TILE_ROWS = 512,     /* each is a page and a line to keep at hand until the next strip of columns */
    TILE_COLUMNS = 2048, /* the last tile of each direction takes up to a line more */
    FAR = 6 << 20,       /* in smaller outputs, reading ahead costs more than it saves */
    FEWEST_ROWS = 8,     /* with fewer, in less than half a line, single moves do as well */
    SMALLEST = 1024,     /* bytes of a matrix that pay for setting its tiles up */
};

/* The outer level whose indices lie `stride` apart, if it leaves at least `step` bytes to the columns; or -1. */
static int find_level(const pad_program *program, int64_t stride, int64_t step) {
    for (int depth = program->levels - 2; depth >= 0; depth--) {
        const pad_level *level = &program->level[depth];
        if (level->stride == stride && level->kept > 1 && level->step >= step) return depth;
    }
    return -1;
}

bool pad_plan_transpose(pad_program *program) {
    const int64_t unit = program->unit;
    const pad_level *last = &program->level[program->levels - 1];
    if (llabs(last->stride) <= unit || PAD_LANE % unit || unit % program->fill_bytes) return false;
    pad_transpose plan = {.run = unit};
    int depth = find_level(program, unit, 0);
    if (depth < 0) depth = find_level(program, -unit, PAD_LINE);
    while (depth >= 0) {
        const pad_level *level = &program->level[depth];
        plan.across[plan.count++] = depth;
        plan.run *= level->kept;
        plan.split = (int)pad_max(plan.split, depth + 1);
        const bool goes_on = plan.run < SHORT_RUN && level->stride > 0 && level->step >= PAD_LINE;
        depth = goes_on ? find_level(program, plan.run, PAD_LINE) : -1;
    }
    if (!plan.split) return false;
    const int64_t row = program->level[plan.split - 1].step;
    const int64_t shortest = row < PAD_LINE ? PAD_LINE : pad_min(FEWEST_ROWS * unit, PAD_LINE / 2);
    if (plan.run < shortest || plan.run / unit * row < SMALLEST) return false;
    /* The borders of the outer levels are made from the output, which must therefore show all that they copy. */
    for (const pad_level *level = program->level; level < program->level + plan.split; level++)
        if (level->gap || level->before < 0 || level->before + level->kept > level->size) return false;
    program->transpose = plan;
    return true;
}

typedef struct {
    const pad_program *program;
    const pad_isa *isa;
    const uint8_t *input;
    uint8_t *output;
    int64_t rows, columns, tile_rows, row_pieces, column_pieces, tiles, per_task;
    uint8_t fill[TILE_RUN + PAD_LINE]; /* stands in for a column of the input */
} job;

static bool is_across(const pad_transpose *plan, int depth) {
    for (int index = 0; index < plan->count; index++)
        if (plan->across[index] == depth) return true;
    return false;
}

/* Where columns [first, end) of a block of `depth` begin in the input. */
static void list_columns(const job *j, int depth, const uint8_t *from, int64_t first, int64_t end,
                         const uint8_t **list) {
    const pad_program *program = j->program;
    const pad_level level = program->level[depth];
    const int64_t each = level.step / program->unit;
    for (int64_t index = first / each, n; first < end; first += n) {
        const int64_t source = pad_source(program->mode, &level, index), within = first - index * each;
        n = pad_min(each - within, end - first);
        if (source < 0)
            for (int64_t at = 0; at < n; at++) list[at] = j->fill;
        else if (depth + 1 == program->levels) *list = from + source * level.stride;
        else list_columns(j, depth + 1, from + source * level.stride, within, within + n, list);
        if (n == each && !level.gap && source >= 0 && source == index - level.before) {
            /* The rest of the body is the same again, a stride further each time. */
            n = pad_min(level.kept - source, (end - first) / each) * each;
            if (each == 1 && *list != j->fill)
                for (int64_t at = 0; at < n; at++) list[at] = list[0] + at * level.stride;
            else
                for (int64_t at = each; at < n; at++)
                    list[at] = list[at - each] == j->fill ? j->fill : list[at - each] + level.stride;
            index += n / each - 1;
        }
        index++;
        list += n;
    }
}

/* Where `count` rows from `first` on begin in the output. */
static void list_rows(const pad_program *program, uint8_t *to, int64_t first, int64_t count, uint8_t **list) {
    const pad_transpose *plan = &program->transpose;
    const pad_level *inner = &program->level[plan->across[0]];
    const int64_t step = inner->stride < 0 ? -inner->step : inner->step;
    if (inner->stride < 0) to += (inner->kept - 1) * inner->step;
    for (int64_t outer = first / inner->kept, index = first % inner->kept; count; outer++) {
        uint8_t *start = to;
        for (int64_t next = 1, rest = outer; next < plan->count; next++) {
            const pad_level *level = &program->level[plan->across[next]];
            start += (next + 1 < plan->count ? rest % level->kept : rest) * level->step;
            if (next + 1 < plan->count) rest /= level->kept;
        }
        for (; index < inner->kept && count; index++) {
            *list++ = start + index * step;
            count--;
        }
        index = 0;
    }
}

/* A column shorter than a line is read as a whole one, so those at the input's end are read from `spare`. */
static void guard_columns(const job *j, const uint8_t **list, int64_t count, uint8_t *spare) {
    const uint8_t *end = j->input + j->program->input_end;
    for (int64_t index = 0; index < count; index++) {
        if (list[index] == j->fill || end - list[index] >= PAD_LINE) continue;
        list[index] = memcpy(spare + PAD_LINE - (end - list[index]), list[index], (size_t)j->program->transpose.run);
    }
}

static void write_tile(const job *j, int64_t index) {
    const pad_program *program = j->program;
    const pad_transpose *plan = &program->transpose;
    const int64_t unit = program->unit, row_piece = index / j->column_pieces % j->row_pieces;
    const int64_t row = row_piece * j->tile_rows, column = index % j->column_pieces * TILE_COLUMNS;
    const uint8_t *from = j->input + program->offset + row * unit;
    uint8_t *to = j->output + column * unit;
    int64_t matrix = index / j->column_pieces / j->row_pieces;
    for (int depth = plan->split - 1; depth >= 0; depth--) {
        const pad_level *level = &program->level[depth];
        to += level->before * level->step;
        if (is_across(plan, depth)) {
            from += pad_min((level->kept - 1) * level->stride, 0);
        } else {
            from += matrix % level->kept * level->stride;
            to += matrix % level->kept * level->step;
            matrix /= level->kept;
        }
    }
    const uint8_t *columns[TILE_COLUMNS + PAD_LINE];
    uint8_t *rows[TILE_ROWS + PAD_LINE], spare[2 * PAD_LINE];
    pad_tile tile = {unit, j->tile_rows, TILE_COLUMNS, rows, columns, program->output_bytes > FAR};
    if (row_piece == j->row_pieces - 1) tile.rows = j->rows - row;
    if (index % j->column_pieces == j->column_pieces - 1) tile.columns = j->columns - column;
    list_rows(program, to, row, j->columns * unit < PAD_LINE ? 1 : tile.rows, rows);
    for (int64_t missing = tile.rows; missing < PAD_LINE / unit; missing++) rows[missing] = rows[0];
    list_columns(j, plan->split, from, column, column + tile.columns, columns);
    if (plan->run < PAD_LINE) guard_columns(j, columns, tile.columns, spare);
    j->isa->transpose(&tile);
}

static void write_tiles(void *context, int64_t task) {
    const job *j = context;
    for (int64_t index = task * j->per_task; index < pad_min((task + 1) * j->per_task, j->tiles); index++)
        write_tile(j, index);
}

/* Runs `border` on each block of `depth` whose body is made, in the block of `outer` at `to`. */
static void write_borders(const job *j, const pad_program *border, int depth, int outer, uint8_t *to) {
    const pad_level *level = &j->program->level[outer];
    const int64_t head = level->before * level->step, tail = head + level->kept * level->step;
    if (outer < depth) {
        for (int64_t at = head; at < tail; at += level->step) write_borders(j, border, depth, outer + 1, to + at);
        return;
    }
    j->isa->cached(border, to + head, to, 0, head);
    j->isa->cached(border, to + head, to + tail, tail, border->output_bytes);
}

/* Pads one of the outer levels in place, as an axis of elements as wide as its step. */
static void pad_level_in_place(const job *j, int depth) {
    const pad_program *program = j->program;
    const pad_level *level = &program->level[depth];
    const pad_axis axis = {level->kept, 0, level->kept, level->before, level->size, level->step, 0};
    const pad_plan plan = {1, program->mode, level->step, program->fill_bytes, program->fill, {axis}, 0};
    pad_program border;
    pad_compile(&border, &plan, j->isa);
    write_borders(j, &border, depth, 0, j->output);
    pad_release(&border);
}

/* Pieces of `size`, the last of which also takes what would be less than a line. */
static int64_t count_pieces(int64_t count, int64_t size, int64_t unit) {
    return pad_max(count - PAD_LINE / unit, 0) / size + 1;
}

void pad_run_transposed(const pad_program *program, const pad_isa *isa, const uint8_t *input, uint8_t *output,
                        int threads) {
    const pad_transpose *plan = &program->transpose;
    const int64_t unit = program->unit;
    job j = {program, isa, input, output, .rows = plan->run / unit};
    j.columns = program->level[plan->split - 1].step / unit;
    j.tile_rows = pad_min((threads > 1 ? SHORT_RUN : TILE_RUN) / unit, TILE_ROWS);
    j.row_pieces = count_pieces(j.rows, j.tile_rows, unit);
    j.column_pieces = count_pieces(j.columns, TILE_COLUMNS, unit);
    j.tiles = j.row_pieces * j.column_pieces;
    for (int depth = 0; depth < plan->split; depth++)
        if (!is_across(plan, depth)) j.tiles *= program->level[depth].kept;
    for (size_t at = 0; at < sizeof j.fill; at += PAD_LINE) memcpy(j.fill + at, program->pattern, PAD_LINE);
    j.per_task = threads > 1 ? j.tiles / (8 * threads) + 1 : j.tiles;
    if (threads > 1) pad_parallel(write_tiles, &j, (j.tiles + j.per_task - 1) / j.per_task, threads);
    else write_tiles(&j, 0);
    for (int depth = plan->split - 1; depth >= 0; depth--)
        if (!pad_is_plain(&program->level[depth])) pad_level_in_place(&j, depth);
}
