/* The two passes. An instruction set's file includes this after defining:
 *
 *   REALS            how many doubles a register holds
 *   ROWS, PACK       the 32-bit lanes of a vector; the samples in a lane
 *   ZERO_LEVEL       the level that is 0 in a pack: 128 where samples must be signed
 *   packs            a vector of packs. It is made of parts of 16 bytes, which four rows share
 *   load_parts       16 bytes of every fourth row, one row for each part
 *   pick_in_parts    a byte shuffle
 *   transpose_fours  the 4 by 4 lanes in each part of four vectors
 *   widen            one pack of a vector whose lanes each hold four bytes
 *   multiply_add     adds the products of each lane's samples with one of their weights' digits
 *   to_bytes         four vectors of levels, clipped: in each part, a lane from each
 *   store_part       16 bytes
 *   store_words      a vector of levels, clipped, in 16 bits with the fraction that the letterbox's stores expect
 *
 * A weight has 23 bits, which is more than a pack's share of a lane. So it is split into signed digits, each with a sum
 * of its own. */
#include <stdlib.h>

#include "weights.h"

enum { DIGIT_BITS = 32 / PACK, DIGITS = PACK == 4 ? 3 : PACK, PACKS_IN_FOUR = 4 / PACK };

typedef uint32_t group_weights __attribute__((vector_size(PAD_GROUP * sizeof(int32_t)), aligned(4), may_alias));
typedef int32_t signed_packs __attribute__((vector_size(sizeof(packs))));

/* In place: a pack's weights become, for each digit, one lane with that digit of them all. */
KERNEL void split(pad_filter *filter) {
    /* With half its base added, a signed digit is an unsigned one, and flipping its top bit takes that off again. */
    const uint32_t halves = PACK == 4 ? 0x80808080 : 0x80008000, mask = UINT32_MAX >> (32 - DIGIT_BITS);
    group_weights *weights = (group_weights *)filter->weights;
    const int64_t count = PACK > 1 ? pad_round_up(filter->outputs, PAD_GROUP) / PAD_GROUP * filter->taps : 0;
    for (const group_weights *end = weights + count; weights < end; weights += PACK) {
        group_weights digits[DIGITS] = {0};
#pragma GCC unroll 4
        for (int tap = 0; tap < PACK; tap++)
#pragma GCC unroll 3
            for (int digit = 0; digit < DIGITS; digit++)
                digits[digit] |= ((weights[tap] + halves) >> digit * DIGIT_BITS & mask) << tap * DIGIT_BITS;
#pragma GCC unroll 3
        for (int digit = 0; digit < DIGITS; digit++) weights[digit] = digits[digit] ^ halves;
    }
}

/* Compilers would load it again for each digit, and the loads would then set the pace. */
INLINE packs load_once(const volatile packs *from) { return *from; }

/* One output in every lane, for each channel. The levels are not clipped yet. */
INLINE void convolve(const uint8_t *line, int64_t line_bytes, const int32_t *weights, pad_reach reach, packs *levels,
                     const int channels) {
    const uint32_t bias = (1u << (PAD_FILTER_BITS - 1)) + ZERO_LEVEL * (uint32_t)reach.total;
    packs sums[PAD_CHANNELS][DIGITS];
#pragma GCC unroll 4
    for (int channel = 0; channel < channels; channel++)
#pragma GCC unroll 3
        for (int digit = 0; digit < DIGITS; digit++)
            sums[channel][digit] = (packs){0} + (digit ? 0 : bias);
    do {
#pragma GCC unroll 4
        for (int channel = 0; channel < channels; channel++) {
            const packs samples = load_once((const packs *)line + channel);
#pragma GCC unroll 3
            for (int digit = 0; digit < DIGITS; digit++)
                sums[channel][digit] = multiply_add(sums[channel][digit], samples, weights[digit * PAD_GROUP]);
        }
        line += line_bytes;
        weights += PACK * PAD_GROUP;
    } while (--reach.count);
#pragma GCC unroll 4
    for (int channel = 0; channel < channels; channel++) {
        packs sum = sums[channel][0];
#pragma GCC unroll 2
        for (int digit = 1; digit < DIGITS; digit++) sum += sums[channel][digit] << digit * DIGIT_BITS;
        levels[channel] = (packs)((signed_packs)sum >> PAD_FILTER_BITS);
    }
}

/* Where `widen` wants the four samples of a lane. Two packs of two are the lane's even bytes and its odd ones. */
INLINE int place_of(int sample) { return PACK == 2 ? sample / 2 + sample % 2 * 2 : sample; }

/* Appends the packs of 16 bytes of every row: four pixels of each channel, or sixteen of one plane. */
INLINE void transpose_load(const uint8_t *const *rows, int64_t offset, lane pick, packs *to, const bool is_planar,
                           const int channels) {
    packs fours[4];
#pragma GCC unroll 4
    for (int row = 0; row < 4; row++) fours[place_of(row)] = pick_in_parts(load_parts(rows + row, offset), pick);
    transpose_fours(fours);
    const int used = is_planar ? 4 : channels;
#pragma GCC unroll 4
    for (int four = 0; four < used; four++)
#pragma GCC unroll 4
        for (int pack = 0; pack < PACKS_IN_FOUR; pack++)
            to[(is_planar ? four * PACKS_IN_FOUR * channels : four) + pack * channels] = widen(fours[four], pack);
}

/* A load that would pass an end of the row is moved inside. What it then lacks has no weight. */
INLINE void transpose_plane(const pad_band *band, int plane, int64_t first, int64_t end, packs *to,
                            const bool is_planar, const int channels) {
    const int pixels = is_planar ? PAD_LANE : 4;
    const int64_t step = pixels * band->pixel_stride, last = band->row_bytes - PAD_LANE;
    const uint8_t *rows[ROWS];
    memcpy(rows, band->rows[plane], sizeof rows);
    lane pick = {0};
#pragma GCC unroll 16
    for (int at = 0; at < PAD_LANE; at++) pick[at / 4 * 4 + place_of(at % 4)] = band->pick[at];
    int64_t offset = band->offset + first * band->pixel_stride;
    for (int64_t pixel = first; pixel < end; pixel += pixels, offset += step, to += pixels / PACK * channels) {
        if (__builtin_expect((uint64_t)offset <= (uint64_t)last, 1)) {
            transpose_load(rows, offset, pick, to, is_planar, channels);
        } else {
            const int64_t inside = offset < 0 ? 0 : last;
            transpose_load(rows, inside, pick + (uint8_t)(offset - inside), to, is_planar, channels);
        }
    }
}

INLINE void transpose_columns(const pad_band *band, int64_t first, int64_t end, packs *to, const int channels) {
    if (!band->is_planar) transpose_plane(band, 0, first, end, to, false, channels);
    else
        for (int plane = 0; plane < channels; plane++)
            transpose_plane(band, plane, first, end, to + plane, true, channels);
}

/* Appends these columns. It is not inlined, so that it has all the registers. */
KERNEL __attribute__((noinline)) void transpose(const pad_band *band, int64_t first, int64_t end, packs *to) {
    if (band->channels == 1) transpose_columns(band, first, end, to, 1);
    else if (band->channels == 2) transpose_columns(band, first, end, to, 2);
    else if (band->channels == 3) transpose_columns(band, first, end, to, 3);
    else transpose_columns(band, first, end, to, 4);
}

/* The next band's rows are asked for a little at a time, so that they arrive while this band is filtered. Asking
 * for the second-level cache alone makes a large picture half as slow again on Zen 5. */
INLINE void read_ahead(const pad_band *band, int64_t offset) {
    for (int plane = 0; plane < (band->is_planar ? band->channels : 1); plane++)
#pragma GCC unroll 16
        for (int row = 0; row < ROWS; row++)
            __builtin_prefetch((const void *)((uintptr_t)band->rows[plane][row] + (uintptr_t)offset));
}

/* Packing a group to bytes leaves four rows of one column in each lane, so nothing needs to be transposed back. */
INLINE void store_group(uint8_t *to, int64_t line_bytes, packs bytes) {
#pragma GCC unroll 4
    for (int pack = 0; pack < PACKS_IN_FOUR; pack++)
#pragma GCC unroll 4
        for (int part = 0; part < ROWS / 4; part++)
            store_part(to + (part * PACKS_IN_FOUR + pack) * line_bytes, widen(bytes, pack), part);
}

INLINE void filter_band(const pad_band *restrict band, pad_filter filter, pad_lines transposed, uint8_t *narrowed,
                        int64_t line_bytes, const int channels) {
    transposed.line_bytes = channels * (int64_t)sizeof(packs); /* as it was, but now a constant */
    const int64_t all_packs = pad_round_up(filter.end - filter.origin, PAD_LANE) / PACK;
    const int64_t pack_bytes = PACK * llabs(band->pixel_stride), ahead = band->offset + band->ahead;
    int64_t read = 0;
    for (uint64_t column = 0; column < (uint64_t)filter.outputs; column += PAD_GROUP) {
        const pad_reach *reaches = filter.reaches + column;
        const int64_t end = reaches[PAD_GROUP - 1].first + reaches[PAD_GROUP - 1].count;
        while (transposed.end < end) {
            const int64_t next = pad_min(transposed.end + PAD_TRANSPOSED / PACK, all_packs);
            pad_make_room(&transposed, reaches->first, next);
            transpose(band, transposed.end * PACK, next * PACK, (packs *)pad_line_at(&transposed, transposed.end));
            transposed.end = next;
        }
        for (; read < end * pack_bytes; read += PAD_LINE)
            read_ahead(band, ahead + (band->pixel_stride < 0 ? -read : read));
        const int32_t *weights = filter.weights + column * (uint64_t)filter.taps;
        packs levels[PAD_GROUP][PAD_CHANNELS];
#pragma GCC unroll 4
        for (int at = 0; at < PAD_GROUP; at++) {
            const uint8_t *line = pad_line_at(&transposed, reaches[at].first);
            convolve(line, transposed.line_bytes, weights + at, reaches[at], levels[at], channels);
        }
        uint8_t *to = narrowed + (column / ROWS * ROWS * (uint64_t)channels + column % ROWS) * sizeof(int32_t);
#pragma GCC unroll 4
        for (int channel = 0; channel < channels; channel++, to += sizeof(packs))
            store_group(to, line_bytes,
                        to_bytes(levels[0][channel], levels[1][channel], levels[2][channel], levels[3][channel]));
    }
}

KERNEL void across(const pad_band *band, const pad_filter *filter, pad_lines *transposed, pad_lines *narrowed) {
    uint8_t *to = pad_line_at(narrowed, narrowed->end);
    if (band->channels == 1) filter_band(band, *filter, *transposed, to, narrowed->line_bytes, 1);
    else if (band->channels == 2) filter_band(band, *filter, *transposed, to, narrowed->line_bytes, 2);
    else if (band->channels == 3) filter_band(band, *filter, *transposed, to, narrowed->line_bytes, 3);
    else filter_band(band, *filter, *transposed, to, narrowed->line_bytes, 4);
    narrowed->end += ROWS / PACK;
}

INLINE void filter_row(const pad_lines *narrowed, const pad_filter *filter, int64_t row, int16_t *to,
                       const int channels) {
    const pad_reach reach = filter->reaches[row];
    const int32_t *weights = pad_weights_of(filter, row);
    const int64_t line_bytes = narrowed->line_bytes;
    const uint8_t *line = pad_line_at(narrowed, reach.first);
    for (const uint8_t *end = line + line_bytes; line < end; line += channels * sizeof(packs), to += ROWS) {
        packs levels[PAD_CHANNELS];
        convolve(line, line_bytes, weights, reach, levels, channels);
#pragma GCC unroll 4
        for (int channel = 0; channel < channels; channel++)
            store_words(to + channel * PAD_STRIP_COLUMNS, levels[channel]);
    }
}

KERNEL void down(const pad_lines *narrowed, const pad_filter *filter, int64_t row, int channels, int16_t *levels) {
    if (channels == 1) filter_row(narrowed, filter, row, levels, 1);
    else if (channels == 2) filter_row(narrowed, filter, row, levels, 2);
    else if (channels == 3) filter_row(narrowed, filter, row, levels, 3);
    else filter_row(narrowed, filter, row, levels, 4);
}
