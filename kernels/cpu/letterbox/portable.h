/* What rows.h needs, in plain C. It fetches byte by byte, and converts by the table. */
#include "letterbox.h"

#define FLOATS false
#define load_factors(scale, bias) 0
#define store_floats(to, whole, affine) ((void)(affine))

typedef int factors;
typedef struct {
    int16_t each[PAD_COLUMNS];
} words;

INLINE void fetch_columns(const uint8_t *row, const pad_columns *columns, int skipped, const int16_t *weights,
                          words *out, int channels, pad_fetch fetch, bool blends) {
    (void)row, (void)columns, (void)skipped, (void)weights, (void)out, (void)channels, (void)fetch, (void)blends;
    __builtin_unreachable();
}

#define EACH_WORD(expression)                                                            \
    words result;                                                                        \
    for (int at = 0; at < PAD_COLUMNS; at++) result.each[at] = (int16_t)(expression);    \
    return result

INLINE words splat_words(int16_t value) { EACH_WORD(value); }
INLINE words add_words(words a, words b) { EACH_WORD(a.each[at] + b.each[at]); }
INLINE words subtract_words(words a, words b) { EACH_WORD(a.each[at] - b.each[at]); }
INLINE words weigh_words(words value, words weight) { EACH_WORD(pad_weigh(value.each[at], weight.each[at])); }
INLINE words drop_matrix_fraction(words value) { EACH_WORD(value.each[at] >> PAD_MATRIX_FRACTION_BITS); }
INLINE words clip_words(words whole) { EACH_WORD(pad_min(pad_max(whole.each[at], 0), PAD_LEVELS - 1)); }

INLINE words round_words(words value) {
    EACH_WORD((value.each[at] + (1 << (PAD_FRACTION_BITS - 1))) >> PAD_FRACTION_BITS);
}

INLINE lane to_lane(words whole) {
    const words clipped = clip_words(whole);
    lane levels = {0};
    for (int at = 0; at < PAD_COLUMNS; at++) levels[at] = (uint8_t)clipped.each[at];
    return levels;
}

INLINE words to_words(lane levels) { EACH_WORD(levels[at]); }

INLINE void store_triples(uint8_t *to, const words *whole, uint8_t flip) {
    for (int channel = 0; channel < 3; channel++) {
        const lane levels = to_lane(whole[channel]) ^ flip;
        for (int at = 0; at < PAD_COLUMNS; at++) to[3 * at + channel] = levels[at];
    }
}

INLINE lane pick_levels(lane levels, const uint8_t *pick) {
    lane picked = {0};
    for (int at = 0; at < PAD_LANE; at++) picked[at] = pick[at] < PAD_LANE ? levels[pick[at]] : 0;
    return picked;
}

#include "rows.h"
