/* Tables of permutes, which AVX-512 runs: small planes, and runs of short rows. */
#include "maps.h"

#ifdef __x86_64__
enum {
    MOST_GRAINS = 4096, /* in a map, which lies on the stack */
    MOST_BYTES = 8192,  /* in a block: a larger table would crowd the first-level cache */
    SHORT_ROW = 256,    /* longer rows are copied as fast one by one */
    SPARSEST = 8,       /* with fewer bytes than this for each permute, plain copies do as well */
    BRIEF = 16384,      /* in smaller outputs, permutes save little on rows of a vector or more */
    CACHED = 1 << 20,   /* past the second-level cache, they lose on runs of rows longer than a line */
    NO_LINE = INT32_MAX,
};

static bool is_in_line(int32_t from, int32_t line, int grain) {
    return (uint64_t)((int64_t)from - line) <= (uint64_t)(PAD_LINE - grain);
}

/* Makes an entry of as many grains from `at` on as one new line and the line before hold. Returns where it stopped, or
 * -1 if the line is too far away. */
static int add_entry(const pad_program *program, const int32_t *map, int at, int end, pad_permutes *entries,
                     int index) {
    const int shift = grain_shift(program), grain = 1 << shift;
    const int32_t previous = index && program->mode != PAD_CONSTANT ? entries->from[index - 1] : NO_LINE;
    int32_t low = INT32_MAX, high = FILL;
    int stop = at;
    for (end = (int)pad_min(end, at + (PAD_LINE >> shift)); stop < end; stop++) {
        const int32_t from = map[stop];
        if (from == FILL || is_in_line(from, previous, grain)) continue;
        if (pad_max(high, from) - pad_min(low, from) > PAD_LINE - grain) break;
        low = from < low ? from : low;
        high = from > high ? from : high;
    }
    if (high == FILL) low = index ? entries->from[index - 1] : 0;
    if (low < INT16_MIN || low > INT16_MAX) return -1;
    entries->from[index] = (int16_t)low;
    entries->made[index] = (uint8_t)((stop - at) << shift);
    for (uint8_t *picks = entries->picks[index]; at < stop; picks += grain) {
        const int32_t from = map[at];
        if (from == FILL) write_picks(picks, PAD_LINE + fill_phase(program, at << shift));
        else if (program->mode == PAD_CONSTANT) write_picks(picks, from - low);
        else write_picks(picks, is_in_line(from, low, grain) ? PAD_LINE + from - low : from - previous);
        at++;
    }
    return stop;
}

/* Ends the pass after the block that makes a run of `run` blocks in the fewest entries, and within the held ones if a
 * block ends there. The start of a pass counts as an entry. */
static void choose_pass(pad_table *table, int block, int64_t run) {
    pad_permutes *entries = table->permutes;
    const int made = table->count;
    int64_t least = INT64_MAX;
    for (int count = 1, bytes = 0; count <= made && (count <= PAD_HELD || !table->blocks); count++) {
        bytes += entries->made[count - 1];
        const int blocks = bytes / block;
        const int64_t cost = blocks ? (run + blocks - 1) / blocks * (count + 1) : INT64_MAX;
        if (cost >= least) continue;
        least = cost;
        table->blocks = blocks;
        table->count = count;
    }
    int left = (int)table->blocks * block;
    for (int index = 0; index < made; index++) {
        entries->made[index] = (uint8_t)pad_min(entries->made[index], left);
        left -= entries->made[index];
        if (index < table->count) table->reach = pad_max(table->reach, entries->from[index] + PAD_LINE);
        else entries->from[index] = 0;
    }
    table->reach = pad_max(table->reach, PAD_LINE);
}

/* Registers take entries until they have no room for the picks, or for what the irregular ones make. */
static void choose_held(pad_permutes *entries, int count) {
    const int most = (int)pad_min(count, PAD_HELD);
    for (int bit = 0; bit < 64 && entries->held < most;) {
        const int index = entries->held++;
        if (entries->made[index] == PAD_LINE && entries->held < most) continue;
        entries->irregular |= 1u << index;
        entries->irregular_made |= (uint64_t)entries->made[index] << bit;
        bit += 8;
    }
}

/* Room for `count` entries. The loops load picks past the last, and a word of picks may spill into another. */
static pad_permutes *allocate(int count) {
    pad_permutes *entries = malloc(sizeof *entries + (size_t)(pad_max(count + PAD_PACKED, PAD_HELD) + 1) * PAD_LINE);
    if (!entries) return NULL;
    uint8_t *picks = (uint8_t *)(entries + 1);
    *entries = (pad_permutes){pad_run_permutes, .picks = (void *)(picks + -(uintptr_t)picks % PAD_LINE)};
    return entries;
}

static bool suits_row_loops(const pad_program *program) {
    return program->row.body && (program->mode == PAD_CONSTANT || program->row.shuffles);
}

/* Whether the table makes its blocks sooner than the loops of rows.h would. The costs are in half cycles, on Zen 5. */
static bool beats_rows(const pad_program *program, const pad_table *table) {
    enum { STORE = 2, HELD = 5, FURTHER = 8, FILL_CALL = 10, PLANE = 60 };
    const pad_row *row = &program->row;
    const pad_level *rows = &program->level[program->levels - 2];
    const int64_t bytes = table->blocks * program->level[table->level - 1].step, gap = row->head + row->tail;
    const bool constant = program->mode == PAD_CONSTANT;
    int64_t each_row = STORE * ((row->body + PAD_VECTOR - 1) / PAD_VECTOR + 1);
    if (!constant) each_row += STORE * row->count;
    else if (gap > PAD_VECTOR) each_row += FILL_CALL + STORE * gap / PAD_VECTOR;
    const int64_t planes = table->level < program->levels - 1 ? bytes / (rows->size * rows->step) : 0;
    const int held = table->permutes->held;
    const int64_t cost = HELD * held + FURTHER * (table->count - held);
    const int64_t each_plane = PLANE * (constant ? 1 : program->mode == PAD_WRAP ? 4 : 2);
    return cost < bytes / rows->step * each_row + planes * each_plane;
}

/* Tries to make blocks of `depth` from a table. */
static bool plan_table(pad_program *program, int depth) {
    const pad_level *outer = &program->level[depth - 1];
    const int shift = grain_shift(program);
    const int64_t block = outer->step, affordable = affordable_bytes(program);
    const int64_t largest = program->output_bytes < 2 * BRIEF ? affordable : 4 * affordable;
    if (block > pad_min(largest, pad_min(MOST_BYTES, MOST_GRAINS << shift)) || !suits_a_map(program, depth))
        return false;
    int64_t blocks = pad_min(pad_min(affordable, PAD_HELD * PAD_LINE) / block, outer->kept);
    if (blocks * outer->stride > INT16_MAX) blocks = INT16_MAX / outer->stride;
    blocks = pad_max(blocks, 1);
    int32_t map[MOST_GRAINS];
    const int grains = map_blocks(program, depth, blocks, map);
    const int most = (int)pad_min(blocks * block / SPARSEST + 1, PAD_PERMUTES);

    pad_table table = {.permutes = allocate(most), .level = depth, .stride = outer->stride};
    if (!table.permutes) return false;
    int at = 0;
    while (at >= 0 && at < grains && table.count < most)
        at = add_entry(program, map, at, grains, table.permutes, table.count++);
    if (at < 0 || at << shift < pad_max(block, (table.count - 1) * SPARSEST)) {
        free(table.permutes);
        return false;
    }
    choose_pass(&table, (int)block, outer->kept);
    choose_held(table.permutes, table.count);
    if (suits_row_loops(program) && !beats_rows(program, &table)) {
        free(table.permutes);
        return false;
    }
    program->table = table;
    return true;
}

/* The outermost small block gets the table, which saves the walk the most. */
void pad_plan_permutes(pad_program *program) {
    const int64_t row = program->level[program->levels - 2].step;
    if (row > SHORT_ROW) return;
    const bool is_brief = program->output_bytes < BRIEF && row >= PAD_VECTOR && suits_row_loops(program);
    const bool is_far = program->output_bytes > CACHED && row > PAD_LINE && suits_row_loops(program);
    if (program->fill_bytes > PAD_LINE || ((is_brief || is_far) && program->levels == 2)) {
        pad_plan_shuffles(program);
        return;
    }
    for (int depth = 1; depth < program->levels - (is_brief || is_far); depth++)
        if (plan_table(program, depth)) return;
}
#endif
