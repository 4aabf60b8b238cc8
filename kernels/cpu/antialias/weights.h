/* A filter's weights. They are made in every call, since sizes seldom repeat, so each lane of REALS doubles makes an
 * output's. The order of the operations is that of padserve.core.resampling, and no two may be fused. */

typedef double reals __attribute__((vector_size(REALS * sizeof(double))));
typedef int64_t real_bits __attribute__((vector_size(sizeof(reals))));
typedef int32_t integers __attribute__((vector_size(REALS * sizeof(int32_t))));

INLINE reals only_where(real_bits condition, reals value) { return (reals)(condition & (real_bits)value); }
INLINE reals magnitude(reals value) { return (reals)((real_bits)value & INT64_MAX); }

/* sinc(x) * sinc(x / 3), with no call to sin: sinc(x / 3) is a short series, and sin(3a) = 3 sin(a) - 4 sin(a)^3. */
INLINE reals lanczos(reals distance) {
    enum { TERMS = 14 }; /* enough for every bit of a double, up to an angle of pi */
    const reals angle = distance * (3.14159265358979323846 / 3), square = angle * angle;
    double factors[TERMS] = {1};
#pragma GCC unroll 14
    for (int term = 1; term < TERMS; term++) factors[term] = -factors[term - 1] / (2 * term * (2 * term + 1));
    reals sinc = {0};
#pragma GCC unroll 14
    for (int term = TERMS - 1; term >= 0; term--) sinc = sinc * square + factors[term];
    return sinc * sinc * (1 - sinc * sinc * square * (4.0 / 3));
}

/* For a distance below the radius. */
INLINE reals filter_at(reals distance, const int radius) {
    if (radius == PAD_LINEAR) return 1 - distance;
    if (radius == PAD_LANCZOS) return lanczos(distance);
    const reals near = (1.5 * distance - 2.5) * distance * distance + 1;
    const reals far = (((distance - 5) * distance + 8) * distance - 4) * -0.5;
    return only_where(distance < 1, near) + only_where(distance >= 1, far);
}

/* For each of REALS outputs. Its taps begin at `index`, a whole pack, and the filter reaches from `first` to `end`. */
typedef struct {
    double centre[REALS], index[REALS], first[REALS], end[REALS];
} spans;

INLINE reals load_reals(const double *from) {
    reals value;
    memcpy(&value, from, sizeof value);
    return value;
}

/* Returns each output's total. */
INLINE integers weigh_lanes(const spans *at, int64_t taps, double narrowing, reals *values, int32_t *weights,
                            const int radius) {
    const reals centre = load_reals(at->centre), first = load_reals(at->first), end = load_reals(at->end);
    reals index = load_reals(at->index), sum = {0};
    for (int64_t tap = 0; tap < taps; tap++, index += 1) {
        const reals distance = magnitude((index - centre + 0.5) * narrowing);
        const real_bits is_reached = (index >= first) & (index < end) & (distance < (double)radius);
        values[tap] = only_where(is_reached, filter_at(distance, radius));
        sum += values[tap];
    }
    integers totals = {0};
    for (int64_t tap = 0; tap < taps; tap++) {
        const reals exact = values[tap] / sum * (1 << PAD_FILTER_BITS);
        const reals half = (reals)(((real_bits)exact & INT64_MIN) | (real_bits)((reals){0} + 0.5));
        const integers rounded = __builtin_convertvector(exact + half, integers);
        memcpy(weights + tap * PAD_GROUP, &rounded, sizeof rounded);
        totals += rounded;
    }
    return totals;
}

KERNEL void weigh(pad_filter *filter, const pad_filter_plan *plan, void *scratch) {
    const double widening = plan->scale > 1 ? plan->scale : 1, reach = (double)plan->radius * widening;
    const int pack_bits = __builtin_ctzll((uint64_t)plan->pack);
    for (int64_t output = 0; output < pad_round_up(filter->outputs, PAD_GROUP); output += REALS) {
        spans at;
        int64_t taps = 0;
#pragma GCC unroll 4
        for (int lane = 0; lane < REALS; lane++) {
            const int64_t scaled_index = plan->first + pad_min(output + lane, filter->outputs - 1);
            const double centre = ((double)scaled_index + 0.5) * plan->scale;
            const int64_t first = pad_max((int64_t)(centre - reach + 0.5), plan->lowest);
            const int64_t end = pad_min((int64_t)(centre + reach + 0.5), plan->highest + 1);
            if (output + lane == 0) filter->origin = first;
            filter->end = end;
            const int64_t first_pack = (first - filter->origin) >> pack_bits;
            const int64_t end_pack = (end - filter->origin + plan->pack - 1) >> pack_bits;
            filter->reaches[output + lane] = (pad_reach){(int32_t)first_pack, (int32_t)(end_pack - first_pack), 0};
            filter->widest = pad_max(filter->widest, end_pack - filter->reaches[(output + lane) & -PAD_GROUP].first);
            taps = pad_max(taps, (end_pack - first_pack) << pack_bits);
            at.centre[lane] = centre;
            at.index[lane] = (double)(filter->origin + (first_pack << pack_bits));
            at.first[lane] = (double)first;
            at.end[lane] = (double)end;
        }
        int32_t *weights = (int32_t *)pad_weights_of(filter, output);
        integers totals;
        if (plan->radius == PAD_LINEAR) totals = weigh_lanes(&at, taps, 1 / widening, scratch, weights, PAD_LINEAR);
        else if (plan->radius == PAD_CUBIC) totals = weigh_lanes(&at, taps, 1 / widening, scratch, weights, PAD_CUBIC);
        else totals = weigh_lanes(&at, taps, 1 / widening, scratch, weights, PAD_LANCZOS);
        for (int lane = 0; lane < REALS; lane++) filter->reaches[output + lane].total = totals[lane];
    }
}
