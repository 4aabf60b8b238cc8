/* Shuffle tables: for rows too short to be worth a copy each, and for narrow mirrored borders. */
#include "maps.h"

enum {
    PASS_BYTES = 2048,  /* output of one pass over a table: the table stays in the first-level cache */
    TINY_ROW = 64,      /* rows up to here are best made from a table */
    SHORT_ROW = 128,    /* and up to here, as part of a small plane */
    BORDER_BYTES = 512, /* wider borders are worth a loop of their own */
    SHORT_BODY = 320,   /* in longer rows, one store more or less does not show */
    FEWEST_ROWS = 4,    /* that win back the shuffles of their borders */
    SPARSEST = 6,       /* with fewer bytes than this for each shuffle, plain copies do as well */
};

/* Fills one lane with as many grains from `at` on as lie within 16 bytes of each other. Returns where it stopped. */
static int fill_lane(const pad_program *program, const int32_t *map, int at, int end, pad_shuffle *shuffle, int lane) {
    const int shift = grain_shift(program), grain = 1 << shift;
    int32_t low = INT32_MAX, high = FILL;
    int stop = at;
    for (end = (int)pad_min(end, at + (PAD_LANE >> shift)); stop < end; stop++) {
        const int32_t from = map[stop];
        if (from == FILL) continue;
        if (pad_max(high, from) - pad_min(low, from) > PAD_LANE - grain) break;
        low = from < low ? from : low;
        high = from > high ? from : high;
    }
    shuffle->from[lane] = high == FILL ? 0 : low;
    for (int byte = at << shift, place = lane * PAD_LANE; byte < stop << shift; byte++) {
        const int32_t from = map[byte >> shift];
        if (from == FILL) shuffle->fill[place] = program->fill[fill_phase(program, byte)];
        shuffle->pick[place++] = from == FILL ? 0x80 : (uint8_t)(from - low + (byte & (grain - 1)));
    }
    return stop;
}

/* Covers the map with shuffles, in order. Where one stops short, the next overwrites what it left. */
static int cover(const pad_program *program, const int32_t *map, int grains, int64_t to, pad_shuffle *shuffles,
                 int most) {
    const int shift = grain_shift(program);
    int count = 0;
    for (int at = 0; at < grains; count++) {
        if (count == most) return -1;
        pad_shuffle *shuffle = memset(&shuffles[count], 0, sizeof *shuffles);
        shuffle->to = (int32_t)(to + (at << shift));
        const int stop = fill_lane(program, map, at, grains, shuffle, 0);
        at = (stop - at) << shift == PAD_LANE ? fill_lane(program, map, stop, grains, shuffle, 1) : stop;
    }
    return count;
}

static void plan_wide_borders(pad_row *row, int unit) {
    if (unit > PAD_LANE / 2) return;
    row->picked = PAD_LANE / unit * unit;
    for (int first = 0; first < row->picked; first += unit)
        for (int byte = 0; byte < unit; byte++) {
            row->reversed[first + byte] = (uint8_t)(PAD_LANE - unit - first + byte);
            row->repeated[first + byte] = (uint8_t)byte;
        }
}

/* Stores bound the speed of short rows. So the borders' shuffles take as much of the body as fills their vectors, and
 * no store is partly wasted but the row's last. A wrapped border lies too far from the body's end for that. */
static void widen_borders(pad_program *program) {
    pad_row *row = &program->row;
    if (PAD_LANE % program->unit || row->body > SHORT_BODY || program->mode == PAD_WRAP) return;
    const int64_t to_head = -row->head & (PAD_VECTOR - 1), to_tail = row->tail ? (row->body - to_head) % PAD_VECTOR : 0;
    if (row->body <= to_head + pad_max(to_tail, 0)) return;
    row->head += to_head;
    row->skipped += to_head;
    row->tail += to_tail;
    row->body -= to_head + to_tail;
}

void pad_plan_row_borders(pad_program *program) {
    pad_row *row = &program->row;
    plan_wide_borders(row, (int)pad_min(program->unit, PAD_LANE));
    widen_borders(program);
    const int depth = program->levels - 1;
    const int64_t size = program->level[depth].size;
    if (!row->body || row->head > BORDER_BYTES || row->tail > BORDER_BYTES || row->reach > INT32_MAX / 2 ||
        size * program->unit > program->output_bytes / FEWEST_ROWS)
        return;
    const int most = (int)pad_max(row->head, row->tail) / SPARSEST + 2;
    pad_shuffle *shuffles = malloc(2 * (size_t)most * sizeof *shuffles);
    if (!shuffles) return;
    int32_t map[BORDER_BYTES];
    int grains = (int)(map_block(program, depth, 0, 0, row->head / program->unit, map) - map);
    const int heads = cover(program, map, grains, 0, shuffles, most);
    grains = (int)(map_block(program, depth, 0, size - row->tail / program->unit, size, map) - map);
    const int tails = heads < 0 ? -1 : cover(program, map, grains, row->head + row->body, shuffles + heads, most);
    if (tails < 0) {
        free(shuffles);
        return;
    }
    row->shuffles = shuffles;
    row->head_count = heads;
    row->count = heads + tails;
}

/* Tries to make blocks of `depth` from a table. */
static bool plan_table(pad_program *program, int depth) {
    const pad_level *outer = &program->level[depth - 1];
    const int64_t block = outer->step, affordable = affordable_bytes(program);
    if (block > pad_min(PASS_BYTES, affordable) || !suits_a_map(program, depth)) return false;
    /* Whole vectors in a pass waste no store. */
    int64_t blocks = 1;
    while (blocks * block % PAD_VECTOR && 2 * blocks * block <= pad_min(PASS_BYTES / 2, affordable)) blocks *= 2;

    int32_t map[PASS_BYTES];
    const int grains = map_blocks(program, depth, blocks, map), most = (int)(blocks * block) / SPARSEST + 1;
    pad_table table = {.level = depth, .blocks = blocks, .stride = outer->stride};
    table.shuffles = malloc((size_t)most * sizeof(pad_shuffle));
    if (!table.shuffles || (table.count = cover(program, map, grains, 0, table.shuffles, most)) < 0) {
        free(table.shuffles);
        return false;
    }
    for (const pad_shuffle *shuffle = table.shuffles; shuffle < table.shuffles + table.count; shuffle++)
        table.reach = pad_max(table.reach, pad_max(shuffle->from[0], shuffle->from[1]) + PAD_LANE);
    program->table = table;
    return true;
}

/* The outermost small block gets the table, which saves the walk the most; unless a long run of rows does as well. */
void pad_plan_shuffles(pad_program *program) {
    const int last = program->levels - 1;
    const pad_level *rows = &program->level[last - 1];
    if (rows->step > SHORT_ROW) return;
    if (rows->step <= TINY_ROW && rows->kept * rows->step >= PASS_BYTES / 2 && plan_table(program, last)) return;
    for (int depth = 1; depth <= last - (rows->step > TINY_ROW); depth++)
        if (plan_table(program, depth)) return;
}
