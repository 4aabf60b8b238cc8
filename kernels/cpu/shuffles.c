/* Shuffle tables: for rows too short to be worth a copy each, and for narrow mirrored borders. */
#include <stdlib.h>
#include <string.h>

#include "pad.h"
#include <stdio.h>
#define TUNE(name, value) (getenv(#name) ? atol(getenv(#name)) : (value))

enum {
    PASS_BYTES = 4096,    /* output of one pass over a table: the table stays in the first-level cache */
    BORDER_BYTES = 256,   /* wider borders are worth a loop of their own */
    PAYBACK = 4,          /* a table must be run this often to be worth building */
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
    int32_t low = INT32_MAX, high = 0;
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

static void plan_row_borders(pad_program *program) {
    pad_row *row = &program->row;
    int depth = program->levels - 1, most = (int)(row->head + row->tail) / 4 + 4;
    int64_t size = program->level[depth].size;
    bool worthwhile = row->head <= BORDER_BYTES && row->tail <= BORDER_BYTES && row->reach < INT32_MAX / 2 &&
                      size * program->unit * PAYBACK <= program->output_bytes;
    if (!worthwhile || !(row->shuffles = malloc((size_t)most * sizeof *row->shuffles))) {
        row->body = 0;
        return;
    }
    int32_t map[BORDER_BYTES];
    map_block(program, depth, 0, 0, row->head / program->unit, map);
    int heads = cover(program, map, row->head, 0, row->shuffles, most / 2);
    map_block(program, depth, 0, size - row->tail / program->unit, size, map);
    int tails = cover(program, map, row->tail, row->head + row->body, row->shuffles + pad_max(heads, 0), most / 2);
    row->head_count = heads;
    row->count = heads + tails;
    if (heads < 0 || tails < 0) row->body = 0;
}

/* Tries to make blocks of `depth` from a table. */
static bool plan_table(pad_program *program, int depth) {
    const pad_level *outer = &program->level[depth - 1];
    int64_t block = outer->step, blocks = 1;
    if (block > PASS_BYTES || block * PAYBACK > program->output_bytes || block % program->fill_bytes) return false;
    for (int below = depth - 1; below < program->levels; below++)
        if (program->level[below].stride < 0 || program->level[below].stride > FARTHEST / program->level[below].kept) {
            if (below >= depth || outer->stride < 0 || outer->stride > FARTHEST) return false;
        }
    /* Whole vectors in a pass waste no store. */
    while (blocks * block % PAD_VECTOR && 2 * blocks * block <= pad_min(TUNE(PASS, 1024), program->output_bytes / PAYBACK))
        blocks *= 2;

    int32_t map[PASS_BYTES], *end = map;
    for (int64_t index = 0; index < blocks; index++)
        end = map_block(program, depth, index * outer->stride, 0, outer[1].size, end);
    int most = (int)(end - map) / 6 + 1; /* any sparser, and plain copies do as well */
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

void pad_plan_shuffles(pad_program *program) {
    int last = program->levels - 1;
    if (program->mode != PAD_CONSTANT && program->row.body) plan_row_borders(program);
    if (program->level[last - 1].step > TUNE(ROW, 64)) return;
    for (int depth = 1; depth <= last; depth++)
        if (program->level[depth - 1].step <= TUNE(BLOCK, 2048) && plan_table(program, depth)) return;
}
