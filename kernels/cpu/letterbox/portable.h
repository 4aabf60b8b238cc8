/* What rows.h needs, in plain C. It fetches byte by byte, and converts by the table. */
#include "letterbox.h"

#define FLOATS false
#define fetch_columns(row, ...) ((void)(row))
#define load_factors(scale, bias) 0
#define store_floats(to, whole, affine) ((void)(affine))

typedef int factors;
typedef struct {
    int16_t each[PAD_COLUMNS];
} words;

INLINE words blend_words(words first, words second, int16_t weight) {
    for (int at = 0; at < PAD_COLUMNS; at++) first.each[at] = pad_blend(first.each[at], second.each[at], weight);
    return first;
}

INLINE words round_words(words value) {
    for (int at = 0; at < PAD_COLUMNS; at++)
        value.each[at] = (int16_t)((value.each[at] + (1 << (PAD_FRACTION_BITS - 1))) >> PAD_FRACTION_BITS);
    return value;
}

INLINE lane to_lane(words whole) {
    lane levels = {0};
    for (int at = 0; at < PAD_COLUMNS; at++) levels[at] = (uint8_t)whole.each[at];
    return levels;
}

INLINE lane pick_levels(lane levels, const uint8_t *pick) {
    lane picked = {0};
    for (int at = 0; at < PAD_LANE; at++) picked[at] = pick[at] < PAD_LANE ? levels[pick[at]] : 0;
    return picked;
}

#include "rows.h"
