/* Maps, from which tables are made: for each grain of some output, its offset in the input. A grain is the widest piece
 * of 1, 2, 4 or 8 bytes that units and fills are made of, so that wide elements cost less to map. */
#include <stdlib.h>
#include <string.h>

#include "pad.h"

enum {
    FILL = INT32_MIN,   /* in a map: this grain is fill */
    FARTHEST = 1 << 18, /* strides past this could overflow a map's offsets */
    PAYBACK = 64,       /* bytes of output that win back the mapping of one grain */
    WORD = 8,
};

static inline int grain_shift(const pad_program *program) {
    return __builtin_ctzll((uint64_t)(program->unit | program->fill_bytes | WORD));
}

/* The most bytes that a table may cover, if building it is to cost less than it saves on one run. A single vector
 * costs next to nothing. */
static inline int64_t affordable_bytes(const pad_program *program) {
    const int64_t bytes = program->output_bytes;
    return pad_max(bytes / PAYBACK << grain_shift(program), pad_min(bytes / 4, PAD_VECTOR));
}

/* Maps indices [first, end) of the level at `depth`, and returns the map's new end. */
static inline int32_t *map_block(const pad_program *program, int depth, int64_t offset, int64_t first, int64_t end,
                                 int32_t *map) {
    const pad_level level = program->level[depth];
    const int grain = 1 << grain_shift(program);
    for (int64_t index = first; index < end; index++) {
        const int64_t source = pad_source(program->mode, &level, index), from = offset + source * level.stride;
        if (source >= 0 && depth + 1 < program->levels)
            map = map_block(program, depth + 1, from, 0, program->level[depth + 1].size, map);
        else
            for (int64_t byte = 0; byte < level.step; byte += grain)
                *map++ = source < 0 ? FILL : (int32_t)(from + byte);
    }
    return map;
}

/* Maps `blocks` blocks of `depth` in a row, and returns the count of grains. */
static inline int map_blocks(const pad_program *program, int depth, int64_t blocks, int32_t *map) {
    const int32_t stride = (int32_t)program->level[depth - 1].stride;
    const int each = (int)(map_block(program, depth, 0, 0, program->level[depth].size, map) - map);
    for (int at = each; at < blocks * each; at++) map[at] = map[at - each] == FILL ? FILL : map[at - each] + stride;
    return (int)blocks * each;
}

/* Whether blocks of `depth` can be mapped: their offsets are near, and each starts with a whole fill. */
static inline bool suits_a_map(const pad_program *program, int depth) {
    for (const pad_level *level = &program->level[depth]; level < program->level + program->levels; level++)
        if (llabs(level->stride) > FARTHEST || llabs(level->stride) * level->kept > FARTHEST) return false;
    const pad_level *outer = &program->level[depth - 1];
    /* Only the input's far end is guarded, so the blocks must rise. */
    return outer->stride >= 0 && outer->stride <= FARTHEST && outer->step % program->fill_bytes == 0;
}

/* Which byte of the fill belongs at this byte of a block. */
static inline int fill_phase(const pad_program *program, int byte) {
    const int bytes = (int)program->fill_bytes;
    return program->uniform ? byte & (bytes - 1) : byte % bytes;
}

/* Writes a word of rising picks, of which the next grain's overwrite what this one does not need. */
static inline void write_picks(uint8_t *picks, int32_t first) {
    const uint64_t word = (uint8_t)first * 0x0101010101010101ull + 0x0706050403020100ull;
    memcpy(picks, &word, WORD);
}
