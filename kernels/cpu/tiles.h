/* Transposes a tile (see transposes.c). An instruction set's file includes this, after defining:
 *
 *   vector, load, store    two or four lanes, at any address
 *   zip                    weaves two vectors into two, in units of 1 to 8 bytes within each lane, or in whole lanes
 *   shuffle_lanes          picks bytes within each lane, by one table
 *   store_lane             stores one lane of a vector
 *
 * `unit` and `count` are constants at each call, so that the loops unroll and the arrays become registers. */
#include "ends.h"

enum { BYTES = sizeof(vector), LANES = BYTES / PAD_LANE, STRIP = 8 };

/* Weaves `count` vectors, a power of two, into one sequence that has a unit of each in turn. */
INLINE void weave(vector *vectors, const int count, const int unit) {
#pragma GCC unroll 4
    for (int round = 0; round < __builtin_ctz((unsigned)count); round++) {
        vector woven[PAD_LANE];
#pragma GCC unroll 8
        for (int index = 0; index < count / 2; index++)
            zip(vectors[index], vectors[index + count / 2], woven + 2 * index, unit);
#pragma GCC unroll 16
        for (int index = 0; index < count; index++) vectors[index] = woven[index];
    }
}

INLINE void weave_columns(vector *vectors, const uint8_t *const *columns, int64_t at, const int count, const int unit) {
#pragma GCC unroll 16
    for (int index = 0; index < count; index++) vectors[index] = load(columns[index] + at);
    weave(vectors, count, unit);
}

/* A vector of each column becomes a vector of each row: first within the lanes, then among them. The first row is
 * stored last, since it stands in for those that a short tile lacks. */
INLINE void square(uint8_t *const *rows, int64_t to, const uint8_t *const *columns, int64_t from, const int unit) {
    const int side = PAD_LANE / unit;
    vector groups[LANES][PAD_LANE];
#pragma GCC unroll 4
    for (int group = 0; group < LANES; group++) weave_columns(groups[group], columns + group * side, from, side, unit);
#pragma GCC unroll 16
    for (int index = side - 1; index >= 0; index--) {
        vector lanes[LANES];
#pragma GCC unroll 4
        for (int group = 0; group < LANES; group++) lanes[group] = groups[group][index];
        weave(lanes, LANES, PAD_LANE);
#pragma GCC unroll 4
        for (int group = LANES - 1; group >= 0; group--) store(rows[group * side + index] + to, lanes[group]);
    }
}

/* Asks for the lines that a square will need, since processors do not foresee accesses across rows or columns. */
INLINE void read_ahead(const pad_tile tile, int64_t row, int64_t column, const int unit) {
    const int side = BYTES / unit;
    if (column + side > tile.columns) return;
#pragma GCC unroll 16
    for (int index = 0; index < side; index++) {
        if (row * unit % PAD_LINE == 0) prefetch(tile.from[column + index], row * unit + PAD_LINE - 1);
        if (column * unit % PAD_LINE == 0) prefetch(tile.to[row + index], column * unit + PAD_LINE - 1);
    }
}

/* A strip of a few columns is read to its end before the next. Columns that lie a power of two apart fall into few
 * cache sets, and more would push one another out. The last square of each direction overlaps the one before. */
INLINE void squares(const pad_tile tile, const int unit) {
    const int64_t side = BYTES / unit, strip = pad_max(side, STRIP), ahead = pad_max(PAD_LINE / unit, 2 * STRIP);
    for (int64_t first = 0; first < tile.columns; first += strip) {
        for (int64_t next_row = 0; next_row < tile.rows; next_row += side) {
            const int64_t row = pad_max(pad_min(next_row, tile.rows - side), 0);
#pragma GCC unroll 4
            for (int64_t at = 0; at < strip; at += side) {
                const int64_t column = pad_min(first + at, tile.columns - side);
                if (tile.reads_ahead) read_ahead(tile, row, column + ahead, unit);
                square(tile.to + row, column * unit, tile.from + column, row * unit, unit);
            }
        }
    }
}

/* A vector of each of `count` columns, stored by lanes. Each lane has whole rows, and `pick` closes their gaps. */
INLINE void store_lanes(uint8_t *to, int64_t step, const uint8_t *const *columns, int64_t from, const uint8_t *pick,
                        const int count, const int unit) {
    vector woven[PAD_LANE];
    weave_columns(woven, columns, from, count, unit);
#pragma GCC unroll 16
    for (int index = 0; pick && index < count; index++) woven[index] = shuffle_lanes(woven[index], pick);
#pragma GCC unroll 4
    for (int part = 0; part < LANES; part++)
#pragma GCC unroll 16
        for (int index = 0; index < count; index++) store_lane(to + (part * count + index) * step, woven[index], part);
}

/* Rows of at least a lane and less than a line, which follow one another in the output. */
INLINE void narrow_rows(const pad_tile tile, const int unit) {
    const int side = PAD_LANE / unit;
    const int64_t step = tile.columns * unit, together = BYTES / unit;
    for (int64_t next_row = 0; next_row < tile.rows; next_row += together) {
        const int64_t row = pad_min(next_row, tile.rows - together);
        for (int64_t next = 0; next < tile.columns; next += side) {
            const int64_t column = pad_min(next, tile.columns - side);
            store_lanes(*tile.to + row * step + column * unit, step, tile.from + column, row * unit, NULL, side, unit);
        }
    }
}

/* Rows of less than a lane, woven as if they had `count` columns. The last are made on the side, since lanes spill. */
INLINE void tiny_rows(const pad_tile tile, const int count, const int unit) {
    const int bytes = (int)tile.columns * unit, in_lane = PAD_LANE / (count * unit), together = BYTES / unit;
    const uint8_t *columns[PAD_LANE];
    uint8_t pick[PAD_LANE] = {0}, last[(PAD_LANE + 1) * BYTES];
    for (int index = 0; index < count; index++) columns[index] = tile.from[index < tile.columns ? index : 0];
    for (int row = 0; row < in_lane; row++)
        for (int byte = 0; byte < bytes; byte++) pick[row * bytes + byte] = (uint8_t)(row * count * unit + byte);
    const int64_t final = tile.rows - together;
    uint8_t *const to = *tile.to;
    for (int64_t next = 0; next < final + together; next += together) {
        const int64_t row = pad_min(next, final);
        const bool spills = (final - row) * bytes < PAD_LANE;
        store_lanes(spills ? last : to + row * bytes, in_lane * bytes, columns, row * unit, pick, count, unit);
        if (spills) memcpy(to + row * bytes, last, (size_t)(together * bytes));
    }
}

INLINE void transpose_units(const pad_tile tile, const int unit) {
    if (tile.columns * unit >= PAD_LINE) squares(tile, unit);
    else if (tile.columns * unit >= PAD_LANE) narrow_rows(tile, unit);
    else if (unit < 2 && tile.columns > 8) tiny_rows(tile, 16, unit);
    else if (unit < 4 && tile.columns > 4) tiny_rows(tile, 8, unit);
    else if (unit < 8 && tile.columns > 2) tiny_rows(tile, 4, unit);
    else if (unit < 16) tiny_rows(tile, 2, unit);
}

KERNEL void transpose(const pad_tile *tile) {
    switch (tile->unit) {
    case 1: transpose_units(*tile, 1); break;
    case 2: transpose_units(*tile, 2); break;
    case 4: transpose_units(*tile, 4); break;
    case 8: transpose_units(*tile, 8); break;
    default: transpose_units(*tile, 16);
    }
}
