/* The rows of a letterbox. An instruction set's header includes this, after walk.h and after defining:
 *
 *   words                       sixteen levels, with or without their fraction bits
 *   fetch_columns               where SHUFFLES is true: sixteen columns of a source row, blended along x. Fetched by
 *                               eight, some of the load's channels may be skipped
 *   splat_, add_, subtract_, weigh_, round_ and clip_words, drop_matrix_fraction
 *   to_lane, to_words           whole levels as bytes, which clips them, and back
 *   pick_levels                 a byte shuffle
 *   store_triples               three channels of whole levels as pixels, clipped, with some bits flipped
 *   FLOATS                      whether to multiply and add, with the next two, rather than look values up
 *   factors, load_factors       a scale and a bias for each of sixteen levels
 *   store_floats                whole levels as float32
 */
#include "columns.h"
#include "fetching.h"
#include "storing.h"

#include "direct.h"

/* Border over `count` pixels from this one on, in every plane. */
INLINE void fill_pixels(const pad_canvas *canvas, int64_t first, int64_t count) {
    const pad_letterbox *program = canvas->program;
    const pad_letterbox_plan *plan = &program->plan;
    const int64_t bytes = program->pixel_bytes, pixels = plan->canvas[0] * plan->canvas[1];
    for (int plane = 0; count > 0 && plane < (plan->planar ? plan->channels : 1); plane++)
        fill(&program->fills[plane], canvas->output + (plane * pixels + first) * bytes, count * bytes);
}

/* A block of pixels or more, from three planes. A last block that is not whole overlaps the one before. */
INLINE void weave_row(uint8_t *to, const pad_group *planes, int64_t row, int64_t first, int64_t count) {
    const uint8_t *from[3] = {pad_row_of(planes, 0, row), pad_row_of(planes, 1, row), pad_row_of(planes, 2, row)};
    for (int64_t done = 0; done < count; done += PAD_COLUMNS) {
        const int64_t at = pad_min(done, count - PAD_COLUMNS);
        lane levels[3];
#pragma GCC unroll 3
        for (int channel = 0; channel < 3; channel++) memcpy(&levels[channel], from[channel] + first + at, PAD_LANE);
        prefetch(to + 3 * at, AHEAD_BYTES);
        store_triples(to + 3 * at, (words[]){to_words(levels[0]), to_words(levels[1]), to_words(levels[2])}, 0);
    }
}

/* The content, with the borders beside it, where the picture's rows need only be copied or woven. */
KERNEL void copy_content(const pad_canvas *canvas, pad_rectangle content) {
    const pad_window *window = canvas->window;
    const pad_group *group = canvas->picture->groups;
    const int64_t bytes = canvas->program->pixel_bytes, width = canvas->program->plan.canvas[1];
    const int64_t first = window[1].start + content.left - window[1].corner, count = content.right - content.left;
    for (int64_t y = content.top; y < content.bottom; y++) {
        const int64_t row = window[0].start + y - window[0].corner;
        uint8_t *to = canvas->output + (y * width + content.left) * bytes;
        fill_pixels(canvas, y * width, content.left);
        if (canvas->picture->is_as_stored) copy(to, pad_row_of(group, 0, row) + first * bytes, count * bytes);
        else weave_row(to, group, row, first, count);
        fill_pixels(canvas, y * width + content.right, width - content.right);
    }
}

/* The content from the column `left` on, with the borders beside it if the strip touches those. */
KERNEL void write_strip(const pad_canvas *canvas, pad_rectangle content, int64_t left) {
    const pad_letterbox *program = canvas->program;
    const int64_t width = program->plan.canvas[1], right = pad_min(content.right, left + PAD_STRIP_COLUMNS);
    pad_strip strip;
    plan_strip(&strip, canvas, left, right - left);
    const bool is_direct = SHUFFLES && may_go_direct(canvas, &strip);
    kept_rows kept;
    memset(kept.rows, -1, sizeof kept.rows);
    row_pair rows = {.is_yuv = program->plan.is_yuv};
    pad_taps taps = pad_taps_from(canvas, 0, content.top);
    pad_tap next = pad_next_tap(&taps);
    for (int64_t y = content.top, written = y; y < content.bottom; y++) {
        const pad_tap tap = next;
        next = pad_next_tap(&taps);
        if (left == content.left) fill_pixels(canvas, y * width, left);
        /* Whole blocks may spill into what is written afterwards: the border on the right, and the rows below. */
        const int64_t whole = strip.blocks * PAD_COLUMNS;
        const int64_t room = (left == content.left ? content.bottom - y : 1) * width - left;
        const int64_t columns = whole <= room ? whole : right - left;
        uint8_t *to = canvas->output + (y * width + left) * program->pixel_bytes;
        const bool has_room_for_two = y + 1 < content.bottom && left + whole <= width;
        if (y == written && is_direct && columns == whole)
            written += write_direct(canvas, &strip, tap, next, to, has_room_for_two);
        if (y == written) {
            find_rows(canvas->picture, &strip, tap, next, &kept, &rows);
            store_row(program, &rows, to, columns);
            written++;
        }
        if (right == content.right) fill_pixels(canvas, y * width + right, width - right);
    }
}

KERNEL void store_levels(const pad_letterbox *program, const int16_t *levels, uint8_t *to, int64_t columns) {
    row_pair rows = {0};
    for (int channel = 0; channel < PAD_CHANNELS; channel++)
        rows.top[channel] = rows.bottom[channel] = (const words *)(levels + channel * PAD_STRIP_COLUMNS);
    store_row(program, &rows, to, columns);
}

KERNEL bool letterbox(const pad_canvas *canvas, int64_t first, int64_t end) {
    const int64_t width = canvas->program->plan.canvas[1];
    pad_rectangle content;
    pad_find_content(canvas, 0, &content.top, &content.bottom);
    pad_find_content(canvas, 1, &content.left, &content.right);
    content.top = pad_max(content.top, first);
    content.bottom = pad_min(content.bottom, end);
    if (content.top >= content.bottom || content.left >= content.right) {
        fill_pixels(canvas, first * width, (end - first) * width);
        return true;
    }
    fill_pixels(canvas, first * width, (content.top - first) * width);
    const bool can_weave = canvas->picture->needs_only_weaving && content.right - content.left >= PAD_COLUMNS;
    if (pad_is_unscaled(canvas->window) && (canvas->picture->is_as_stored || can_weave)) {
        copy_content(canvas, content);
    } else if (canvas->program->plan.filter_radius && !pad_is_unscaled(canvas->window)) {
        if (!pad_antialias(canvas, content)) return false;
        for (int64_t y = content.top; y < content.bottom; y++) {
            fill_pixels(canvas, y * width, content.left);
            fill_pixels(canvas, y * width + content.right, width - content.right);
        }
    } else {
        for (int64_t x = content.left; x < content.right; x += PAD_STRIP_COLUMNS) write_strip(canvas, content, x);
    }
    fill_pixels(canvas, content.bottom * width, (end - content.bottom) * width);
    return true;
}
