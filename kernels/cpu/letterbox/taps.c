/* Which part of a canvas shows the picture, and where in the picture each of its rows and columns lies. */
#include "letterbox.h"

enum { ONE = 1 << PAD_WEIGHT_BITS };

/* The first scaled index whose centre is at or past an edge, `distance` source pixels from the window's start. */
static int64_t first_past(const pad_window *window, int64_t distance) {
    if (distance <= 0) return 0;
    if (distance >= window->side) return window->scaled;
    return (2 * window->scaled * distance + window->side - 1) / (2 * window->side);
}

void pad_find_content(const pad_canvas *canvas, int axis, int64_t *first, int64_t *end) {
    const pad_letterbox_plan *plan = &canvas->program->plan;
    const pad_window *window = &canvas->window[axis];
    const int64_t from = first_past(window, -window->start);
    const int64_t to = first_past(window, plan->source[axis] - window->start);
    *first = pad_min(pad_max(window->corner + from, 0), plan->canvas[axis]);
    *end = pad_min(pad_max(window->corner + to, *first), plan->canvas[axis]);
}

pad_taps pad_taps_from(const pad_canvas *canvas, int axis, int64_t index) {
    const pad_letterbox_plan *plan = &canvas->program->plan;
    const pad_window *window = &canvas->window[axis];
    const int64_t whole = 2 * window->scaled, step = 2 * window->side * ONE;
    const int64_t centre = (2 * (index - window->corner) + 1) * window->side, fraction = centre % whole * ONE;
    const int64_t position = (window->start + centre / whole) * ONE + fraction / whole;
    return (pad_taps){
        .position = plan->is_nearest ? position : position - ONE / 2, /* a pixel's centre is half past its index */
        .rest = fraction % whole,
        .step = step / whole,
        .step_rest = step % whole,
        .whole = whole,
        .lowest = pad_max(window->start, 0) * ONE,
        .highest = (pad_min(window->start + window->side, plan->source[axis]) - 1) * ONE,
        .weight_mask = plan->is_nearest ? 0 : ONE - 1,
    };
}
