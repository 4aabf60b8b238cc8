// Writes a range of a padded tensor in aligned 16-byte vectors. Follows locate.cl in one program.
//
// A work item finds the sources of one vector, then writes that vector at every `out_step` bytes of the range. The
// host picks a step after which the pattern repeats, so the index arithmetic is paid once for several vectors.

#define VECTOR 16
#define LANES (VECTOR / UNIT)
#define LANES_PER_WORD (4 / UNIT)
#define NO_SOURCE (~(offset)0)

// CUDA spells these two in its own way, and has no swizzles or vector operators, so none are used here.
#ifndef WORDS
#define WORDS(x, y, z, w) (uint4)(x, y, z, w)
#define JOIN_WORDS(low, high, bits) ((low) >> (bits) | (high) << 1 << (31 - (bits)))
#endif

#if UNIT == 1
typedef uchar lane;
#elif UNIT == 2
typedef ushort lane;
#else
typedef uint lane;
#endif

// 16 bytes at any multiple of `alignment`, from the one or two aligned vectors that hold them.
INLINE uint4 load_vector(global const uchar* from, uint alignment) {
    uint skew = (uint)(uintptr_t)from & (VECTOR - alignment);
    global const uint4* aligned = (global const uint4*)(from - skew);
    uint4 low = aligned[0], high = aligned[skew != 0];
    if (skew & 8) {
        low = WORDS(low.z, low.w, high.x, high.y);
        high = WORDS(high.z, high.w, 0, 0);
    }
    if (skew & 4) {
        low = WORDS(low.y, low.z, low.w, high.x);
        high.x = high.y;
    }
    uint bits = 8 * (skew & 3);
    return WORDS(JOIN_WORDS(low.x, low.y, bits), JOIN_WORDS(low.y, low.z, bits), JOIN_WORDS(low.z, low.w, bits),
                 JOIN_WORDS(low.w, high.x, bits));
}

INLINE global const uchar* fill_at(PLAN_SPACE Plan* plan, global const uchar* fill, offset at) {
    if (plan->planes.value > 1) {
        offset plane = divide(at, &plan->plane);
        fill += (plane - divide(plane, &plan->planes) * plan->planes.value) * 2 * VECTOR;
    }
    return fill + (at - divide(at, &plan->fill) * plan->fill.value);
}

INLINE uint4 fill_vector(PLAN_SPACE Plan* plan, global const uchar* fill, offset at) {
    if (plan->planes.value == 1 || divide(at, &plan->plane) == divide(at + VECTOR - 1, &plan->plane))
        return load_vector(fill_at(plan, fill, at), 1);
    uint4 words = WORDS(0, 0, 0, 0);  // The vector spans planes, so each byte is looked up.
#pragma unroll 1
    for (uint i = 0; i < VECTOR; i++) {
        if (i % 4 == 0) words = WORDS(words.y, words.z, words.w, 0);
        words.w |= (uint)*fill_at(plan, fill, at + i) << 8 * (i % 4);
    }
    return words;
}

// `source` holds `source_bytes` of the input from its byte `source_first` on, and `out` likewise for the output.
INLINE void pad_range(global const uchar* source, global uchar* out, PLAN_SPACE Plan* plan, global const uchar* fill,
                      offset8 grid) {
    offset source_first = grid.s1, source_bytes = grid.s2, source_step = grid.s3;
    offset out_first = grid.s5, out_bytes = grid.s6, out_step = grid.s7;
    offset id = get_global_id(0);
    source += grid.s0;
    out += grid.s4;

    // The bytes on either side of the aligned vectors go one by one.
    offset head = min((offset)(-(uint)(uintptr_t)out % VECTOR), out_bytes);
    offset body = (out_bytes - head) / VECTOR * VECTOR;
    if (id < out_bytes - body) {
        offset at = id < head ? id : id + body;
        Run run = locate(plan, out_first + at);
        out[at] = run.blank ? *fill_at(plan, fill, out_first + at) : source[run.source - source_first];
    }

    offset start = id * VECTOR;
    if (start >= min(body, out_step)) return;
    offset first = out_first + head + start, left = body - start;
    out += head + start;
    Run run = locate(plan, first);

    // Whole vectors. Where runs are short, neighbours would part ways here and write each cache line in several goes.
    // An aligned load reaches up to 15 bytes to either side, so the ends of the source are left to the gather below.
    bool whole = plan->has_long_runs && run.length >= VECTOR;
    offset from = run.source - source_first;
    if (whole && !run.blank && from >= VECTOR) {
        offset limit = sub_sat(source_bytes, (offset)(2 * VECTOR));
        for (; left && from < limit; left = sub_sat(left, out_step), out += out_step, from += source_step)
            *(global uint4*)out = load_vector(source + from, UNIT);
        if (!left) return;
        source += from - (run.source - source_first);
    }
    uint4 border = plan->mode == CONSTANT ? fill_vector(plan, fill, first) : WORDS(0, 0, 0, 0);
    if (whole && run.blank) {
        for (; left; left = sub_sat(left, out_step), out += out_step) *(global uint4*)out = border;
        return;
    }

    // The gather: each lane keeps its fill, or is cleared here and takes a load at every step.
    offset sources[LANES];
    UNROLL_IF_FIXED
    for (uint i = 0; i < LANES; i++) {
        if (run.length == 0) run = locate(plan, first + i * UNIT);
        sources[i] = run.blank ? NO_SOURCE : run.source - source_first;
        run.source += UNIT;
        run.length -= UNIT;
    }
    uint blanks[4] = {border.x, border.y, border.z, border.w};
#pragma unroll
    for (uint i = 0; i < LANES; i++)
        if (sources[i] != NO_SOURCE) blanks[i / LANES_PER_WORD] &= ~((uint)(lane)~0 << 8 * UNIT * (i % LANES_PER_WORD));

    for (; left; left = sub_sat(left, out_step), out += out_step, source += source_step) {
        uint words[4] = {blanks[0], blanks[1], blanks[2], blanks[3]};
#pragma unroll
        for (uint i = 0; i < LANES; i++) {
            bool blank = plan->mode == CONSTANT && sources[i] == NO_SOURCE;
            uint value = blank ? 0 : *(global const lane*)(source + sources[i]);
            words[i / LANES_PER_WORD] |= value << 8 * UNIT * (i % LANES_PER_WORD);
        }
        *(global uint4*)out = WORDS(words[0], words[1], words[2], words[3]);
    }
}

// The second dimension counts the items of a batch: each has its own plan, and their outputs follow one another.
// The fill lies behind the last plan.
kernel void pad(global const uchar* restrict source, global uchar* restrict out, global const Plan* restrict plans,
                offset8 grid) {
    global const uchar* fill = (global const uchar*)(plans + get_global_size(1));
    fill += -(uint)(uintptr_t)fill % VECTOR;
#ifdef PLAN
    pad_range(source, out, &fixed_plan, fill, grid);
#else
    pad_range(source, out + get_global_id(1) * grid.s6, plans + get_global_id(1), fill, grid);
#endif
}
