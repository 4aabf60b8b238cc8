/* Shuffle tables: for rows too short to be worth a copy each, and for narrow mirrored borders. */
#include <stdlib.h>
#include <string.h>

#include "pad.h"

enum {
    PASS_BYTES = 2048,    /* output of one pass over a table: the table stays in the first-level cache */
    TINY_ROW = 64,        /* rows up to here are best made from a table */
    SHORT_ROW = 128,      /* and up to here, as part of a small plane */
    BORDER_BYTES = 512,   /* wider borders are worth a loop of their own */
    PAYBACK = 4,          /* a table must be run this often to be worth building */
    SPARSEST = 6,         /* with fewer bytes than this for each shuffle, plain copies do as well */
    FILL = INT32_MIN,     /* in a map: this byte is fill */
    FARTHEST = 1 << 18,   /* strides past this could overflow a map's offsets */
};

/* For each output byte of a block of `depth`, its offset in the input. Returns the map's new end. */
static int32_t *map_block(const pad_program *program, int depth, int64_t offset, int64_t first, int64_t end,
                          int32_t *map) {
    const pad_level *level = &program->level[depth];
    for (int64_t index = first; index < end; index++) {
        int64_t source = pad_source(program->mode, level, index), from = offset + source * level->stride;
        if (source >= 0 && depth + 1 < program->levels)
            map = map_block(program, depth + 1, from, 0, level[1].size, map);
        else
            for (int64_t byte = 0; byte < level->step; byte++) *map++ = source < 0 ? FILL : (int32_t)(from + byte);
    }
    return map;
}

/* Fills one lane with as many of the mapped bytes as lie within 16 of each other, and returns how many. */
static int fill_lane(const pad_program *program, const int32_t *map, int64_t at, int64_t end, pad_shuffle *shuffle,
                     int lane) {
    int32_t low = INT32_MAX, high = FILL;
    int taken = 0;
    for (; taken < PAD_LANE && at + taken < end; taken++) {
        int32_t from = map[at + taken];
        if (from == FILL) continue;
        if (pad_max(high, from) - pad_min(low, from) >= PAD_LANE) break;
        low = (int32_t)pad_min(low, from), high = (int32_t)pad_max(high, from);
    }
    shuffle->from[lane] = low == INT32_MAX ? 0 : low;
    for (int byte = 0; byte < taken; byte++) {
        int32_t from = map[at + byte];
        shuffle->pick[lane * PAD_LANE + byte] = from == FILL ? 0x80 : (uint8_t)(from - low);
        if (from == FILL) shuffle->fill[lane * PAD_LANE + byte] = program->fill[(at + byte) % program->fill_bytes];
    }
    return taken;
}

/* Covers the map with shuffles, in order. Where one stops short, the next overwrites what it left. */
static int cover(const pad_program *program, const int32_t *map, int64_t bytes, int64_t to, pad_shuffle *shuffles,
                 int most) {
    int count = 0;
    for (int64_t at = 0; at < bytes; count++) {
        if (count == most) return -1;
        pad_shuffle *shuffle = memset(&shuffles[count], 0, sizeof *shuffles);
        shuffle->to = (int32_t)(to + at);
        int taken = fill_lane(program, map, at, bytes, shuffle, 0);
        at += taken;
        if (taken == PAD_LANE) at += fill_lane(program, map, at, bytes, shuffle, 1);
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

void pad_plan_row_borders(pad_program *program) {
    pad_row *row = &program->row;
    plan_wide_borders(row, (int)pad_min(program->unit, PAD_LANE));
    const int depth = program->levels - 1;
    const int64_t size = program->level[depth].size;
    if (!row->body || row->head > BORDER_BYTES || row->tail > BORDER_BYTES || row->reach > INT32_MAX / 2 ||
        size * program->unit > program->output_bytes / PAYBACK)
        return;
    const int most = (int)pad_max(row->head, row->tail) / SPARSEST + 2;
    pad_shuffle *shuffles = malloc(2 * (size_t)most * sizeof *shuffles);
    if (!shuffles) return;
    int32_t map[BORDER_BYTES];
    map_block(program, depth, 0, 0, row->head / program->unit, map);
    const int heads = cover(program, map, row->head, 0, shuffles, most);
    map_block(program, depth, 0, size - row->tail / program->unit, size, map);
    const int tails = heads < 0 ? -1 : cover(program, map, row->tail, row->head + row->body, shuffles + heads, most);
    if (tails < 0) free(shuffles);
    else row->shuffles = shuffles, row->head_count = heads, row->count = heads + tails;
}

/* Whether the input's offsets within blocks of `depth`, and between them, suit a map. */
static bool has_near_strides(const pad_program *program, int depth) {
    for (const pad_level *level = &program->level[depth]; level < program->level + program->levels; level++)
        if (llabs(level->stride) > FARTHEST / level->kept) return false;
    const int64_t between = program->level[depth - 1].stride;
    return between >= 0 && between <= FARTHEST; /* only the input's far end is guarded */
}

/* Tries to make blocks of `depth` from a table. */
static bool plan_table(pad_program *program, int depth) {
    const pad_level *outer = &program->level[depth - 1];
    int64_t block = outer->step, blocks = 1;
    if (block > PASS_BYTES || block > program->output_bytes / PAYBACK || block % program->fill_bytes ||
        !has_near_strides(program, depth))
        return false;
    /* Whole vectors in a pass waste no store. */
    const int64_t longest = pad_min(PASS_BYTES / 2, program->output_bytes / PAYBACK);
    while (blocks * block % PAD_VECTOR && 2 * blocks * block <= longest) blocks *= 2;

    int32_t map[PASS_BYTES], *end = map;
    for (int64_t index = 0; index < blocks; index++)
        end = map_block(program, depth, index * outer->stride, 0, outer[1].size, end);
    int most = (int)(end - map) / SPARSEST + 1;
    pad_table table = {malloc((size_t)most * sizeof(pad_shuffle)), 0, depth, blocks, outer->stride, 0};
    if (!table.shuffles || (table.count = cover(program, map, end - map, 0, table.shuffles, most)) < 0) {
        free(table.shuffles);
        return false;
    }
    for (const pad_shuffle *shuffle = table.shuffles; shuffle < table.shuffles + table.count; shuffle++)
        table.reach = pad_max(table.reach, pad_max(shuffle->from[0], shuffle->from[1]) + PAD_LANE);
    program->table = table;
    return true;
}

/* The outermost small block gets the table, which saves the walk the most; unless a long run of rows does as well. */
void pad_plan_table(pad_program *program) {
    const int last = program->levels - 1;
    const pad_level *rows = &program->level[last - 1];
    if (rows->step > SHORT_ROW) return;
    if (rows->step <= TINY_ROW && rows->kept * rows->step >= PASS_BYTES / 2 && plan_table(program, last)) return;
    for (int depth = 1; depth <= last - (rows->step > TINY_ROW); depth++)
        if (plan_table(program, depth)) return;
}
