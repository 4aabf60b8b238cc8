/* Runs a table of permutes, in AVX-512 (see avx512.c). Within the second-level cache any load, even of an offset, costs
 * about a cycle. So a line of output has just one, and the table stays in registers as far as they go. */
#include "ends.h"

enum { READ_AHEAD = 1024 };

INLINE __mmask64 first_bytes(int64_t n) { return n >= PAD_LINE ? ~0ull : (1ull << pad_max(n, 0)) - 1; }

/* The instruction overwrites its first line, so that is the one that the next entry has no use for. */
INLINE vector pick_from(vector line, vector other, vector pick, const bool constant) {
    return constant ? _mm512_permutex2var_epi8(line, pick, other) : _mm512_permutex2var_epi8(other, pick, line);
}

/* Returns the next entry's other line. */
INLINE vector permute(uint8_t *to, const uint8_t *from, vector pick, vector other, const bool constant) {
    vector line = load(from);
    if (!constant) __asm__("" : "+v"(line)); /* The compiler would load it again for the next entry. */
    store(to, pick_from(line, other, pick, constant));
    return constant ? other : line;
}

/* The entries that registers do not hold, a word of offsets at a time. Those past the last make nothing. */
INLINE uint8_t *further_entries(const pad_permutes *entries, int count, vector other, const uint8_t *from, uint8_t *to,
                                const bool constant) {
    uint8_t(*const picks)[PAD_LINE] = entries->picks;
    for (int first = entries->held; first < count; first += PAD_PACKED) {
        uint64_t offsets;
        uint32_t made;
        memcpy(&offsets, entries->from + first, sizeof offsets);
        memcpy(&made, entries->made + first, sizeof made);
#pragma GCC unroll 4
        for (int index = 0; index < PAD_PACKED; index++) {
            const uint8_t *line = from + (int16_t)(offsets >> 16 * index);
            prefetch(line, READ_AHEAD);
            other = permute(to, line, load(picks[first + index]), other, constant);
            to += (uint8_t)(made >> 8 * index);
        }
    }
    return to;
}

INLINE void whole_passes(const pad_table *table, vector other, const uint8_t *from, uint8_t *to, int64_t passes,
                         const bool constant) {
    const pad_permutes *entries = table->permutes;
    const int64_t read = table->blocks * table->stride;
    const int count = table->count;
    vector picks[PAD_HELD];
    uint64_t words[PAD_HELD / PAD_PACKED];
#pragma GCC unroll 32
    for (int index = 0; index < PAD_HELD; index++) {
        picks[index] = load(entries->picks[index]);
        if (index % PAD_PACKED == 0) memcpy(&words[index / PAD_PACKED], entries->from + index, sizeof *words);
    }
    for (; passes; passes--) {
        uint64_t offsets = 0, made = entries->irregular_made;
        const uint32_t irregular = entries->irregular;
#pragma GCC unroll 32
        for (int index = 0; index < PAD_HELD; index++) {
            offsets = index % PAD_PACKED ? offsets >> 16 : words[index / PAD_PACKED];
            __asm__ volatile("" : "+r"(offsets)); /* The compiler would unpack them all, onto the stack. */
            prefetch(from + (int16_t)offsets, READ_AHEAD);
            other = permute(to, from + (int16_t)offsets, picks[index], other, constant);
            if (__builtin_expect(irregular >> index & 1, 0)) {
                to += (uint8_t)made;
                if (!(made >>= 8)) break;
            } else {
                to += PAD_LINE;
            }
        }
        if (entries->held < count) to = further_entries(entries, count, other, from, to, constant);
        from += read;
    }
}

/* Functions of their own, so that the table gets all the registers. */
KERNEL __attribute__((noinline)) void constant_passes(const pad_table *table, vector fill, const uint8_t *from,
                                                      uint8_t *to, int64_t passes) {
    whole_passes(table, fill, from, to, passes, true);
}

KERNEL __attribute__((noinline)) void copied_passes(const pad_table *table, const uint8_t *from, uint8_t *to,
                                                    int64_t passes) {
    whole_passes(table, _mm512_setzero_si512(), from, to, passes, false);
}

/* Makes `count` blocks. Near the buffers' ends, masks keep the loads and stores inside. */
KERNEL void permuted_blocks(const pad_walk *w, const uint8_t *from, uint8_t *to, int64_t count) {
    const pad_table *table = &w->program->table;
    const pad_permutes *entries = table->permutes;
    const bool constant = w->program->mode == PAD_CONSTANT;
    const int64_t block = w->program->level[table->level - 1].step;
    const int64_t read = table->blocks * table->stride, written = table->blocks * block;
    vector other = load(w->program->pattern);
    /* A last pass that is at least half wanted is made whole, and spills. */
    int64_t passes = (count + table->blocks / 2) / table->blocks;
    if (passes) passes = clear_of_ends(w, from, read, table->reach, to, written, PAD_LINE, passes);
    if (passes && constant) constant_passes(table, other, from, to, passes);
    else if (passes) copied_passes(table, from, to, passes);
    const int64_t end = count * block, readable = w->input_end - from;
    for (int64_t at = passes * written, start = passes * read; at < end; start += read) {
        for (int index = 0; index < table->count && at < end; index++) {
            const int64_t offset = start + entries->from[index];
            const vector pick = load(entries->picks[index]);
            if (offset + PAD_LINE <= readable && at + PAD_LINE <= end) {
                other = permute(to + at, from + offset, pick, other, constant);
            } else {
                const vector line = _mm512_maskz_loadu_epi8(first_bytes(readable - offset), from + offset);
                _mm512_mask_storeu_epi8(to + at, first_bytes(end - at), pick_from(line, other, pick, constant));
                if (!constant) other = line;
            }
            at += entries->made[index];
        }
    }
}
