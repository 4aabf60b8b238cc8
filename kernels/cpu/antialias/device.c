/* The filters of a letterbox's canvases, in the form that opencl/antialias.cl reads. */
#include <stdlib.h>

#include "antialias.h"

enum { TAPS = sizeof(pad_four) / sizeof(int32_t) }; /* of an output, in one entry */

/* Appends the weights, and fills in the reaches of the filter's outputs. */
static bool append_filter(pad_device_table *table, const pad_filter *filter, int64_t reaches) {
    int64_t fours = 0;
    for (int64_t output = 0; output < filter->outputs; output++)
        fours = pad_max(fours, (filter->reaches[output].count + TAPS - 1) / TAPS);
    const int64_t first = table->count;
    if ((table->count += fours * filter->outputs) > table->limit) return false;
    pad_four *entries = realloc(table->entries, (size_t)table->count * sizeof(pad_four));
    if (!entries) return false;
    table->entries = entries;
    for (int64_t output = 0; output < filter->outputs; output++) {
        const pad_reach reach = filter->reaches[output];
        const int32_t *weights = pad_weights_of(filter, output);
        entries[reaches + output] = (pad_four){
            {(int32_t)filter->origin + reach.first, reach.count, (int32_t)(first + output), (int32_t)filter->outputs}};
        for (int64_t tap = 0; tap < fours * TAPS; tap++)
            entries[first + tap / TAPS * filter->outputs + output].each[tap % TAPS] =
                tap < reach.count ? weights[tap * PAD_GROUP] : 0;
    }
    return true;
}

static bool append_canvas(pad_device_table *table, const pad_canvas *canvas, int64_t index) {
    const pad_letterbox_plan *plan = &canvas->program->plan;
    const int64_t reaches = plan->canvases + index * (plan->canvas[0] + plan->canvas[1]);
    pad_rectangle content;
    pad_find_content(canvas, 0, &content.top, &content.bottom);
    pad_find_content(canvas, 1, &content.left, &content.right);
    if (content.top == content.bottom || content.left == content.right) return true;
    pad_filter rows, columns = {0};
    const bool is_done = pad_make_filter(&rows, canvas, 0, content.top, content.bottom, 1) &&
                         pad_make_filter(&columns, canvas, 1, content.left, content.right, 1) &&
                         append_filter(table, &rows, reaches + content.top) &&
                         append_filter(table, &columns, reaches + plan->canvas[0] + content.left);
    table->entries[index] = (pad_four){
        {(int32_t)rows.origin, (int32_t)(rows.end - rows.origin), (int32_t)content.left, (int32_t)columns.outputs}};
    pad_free_filter(&rows);
    pad_free_filter(&columns);
    return is_done;
}

bool pad_make_device_table(pad_device_table *table, const pad_letterbox *program, const pad_isa *isa) {
    const pad_letterbox_plan *plan = &program->plan;
    table->count = plan->canvases * (1 + plan->canvas[0] + plan->canvas[1]);
    table->entries = table->count > table->limit ? NULL : calloc((size_t)table->count + 1, sizeof(pad_four));
    bool is_done = table->entries;
    for (int64_t index = 0; is_done && index < plan->canvases; index++) {
        const pad_canvas canvas = {.program = program, .isa = isa, .window = plan->windows + 2 * index};
        is_done = append_canvas(table, &canvas, index);
    }
    return is_done;
}
