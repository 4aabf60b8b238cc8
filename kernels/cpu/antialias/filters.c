/* How much room a filter's weights need, and which source indices they cover. */
#include <stdlib.h>

#include "antialias.h"

bool pad_make_filter(pad_filter *filter, const pad_canvas *canvas, int axis, int64_t first, int64_t end, int64_t pack) {
    const pad_window *window = &canvas->window[axis];
    const pad_filter_plan plan = {
        .radius = canvas->program->plan.filter_radius,
        .pack = pack,
        .scale = (double)window->side / (double)window->scaled,
        .first = first - window->corner,
        .lowest = pad_max(-window->start, 0),
        .highest = pad_min(window->side, canvas->program->plan.source[axis] - window->start) - 1,
    };
    const int64_t span = 2 * plan.radius * pad_max(window->side, window->scaled) / window->scaled + 2;
    const int64_t taps = pad_round_up(pad_min(span, plan.highest - plan.lowest + 1) + pack - 1, pack);
    const int64_t outputs = pad_round_up(end - first, PAD_GROUP);
    *filter = (pad_filter){.outputs = end - first, .taps = taps};
    filter->reaches = malloc((size_t)outputs * sizeof(pad_reach));
    filter->weights = malloc((size_t)(outputs * taps) * sizeof(int32_t));
    void *scratch = aligned_alloc(PAD_VECTOR, (size_t)taps * PAD_GROUP * sizeof(double));
    const bool has_memory = filter->reaches && filter->weights && scratch;
    if (has_memory) canvas->isa->passes->weigh(filter, &plan, scratch);
    filter->origin += window->start;
    filter->end += window->start;
    free(scratch);
    return has_memory;
}

void pad_free_filter(pad_filter *filter) {
    free(filter->reaches);
    free(filter->weights);
}
