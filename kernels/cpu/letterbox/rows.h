/* The rows of a letterbox. An instruction set's header includes this, after walk.h and after defining:
 *
 *   words                       sixteen levels, with or without their fraction bits
 *   fetch_columns               where SHUFFLES is true: sixteen columns of a source row, blended along x
 *   splat_, add_, subtract_, weigh_, round_ and clip_words, drop_matrix_fraction
 *   to_lane, to_words           whole levels as bytes, which clips them, and back
 *   pick_levels                 a byte shuffle
 *   store_triples               three channels of whole levels as pixels, clipped, with some bits flipped
 *   FLOATS                      whether to multiply and add, with the next two, rather than look values up
 *   factors, load_factors       a scale and a bias for each of sixteen levels
 *   store_floats                whole levels as float32
 */
#include "fetching.h"

#include "storing.h"

enum { STRIP_COLUMNS = PAD_STRIP_BLOCKS * PAD_COLUMNS };

/* Of the canvas. */
typedef struct {
    int64_t top, bottom, left, right;
} rectangle;

/* Border over `count` pixels from this one on, in every plane. */
INLINE void fill_pixels(const pad_canvas *canvas, int64_t first, int64_t count) {
    const pad_letterbox *program = canvas->program;
    const pad_letterbox_plan *plan = &program->plan;
    const int64_t bytes = program->pixel_bytes, pixels = plan->canvas[0] * plan->canvas[1];
    for (int plane = 0; count > 0 && plane < (plan->planar ? plan->channels : 1); plane++)
        fill(&program->fills[plane], canvas->output + (plane * pixels + first) * bytes, count * bytes);
}

/* The content, with the borders beside it, where the picture's rows need only be copied. */
KERNEL void copy_content(const pad_canvas *canvas, rectangle content) {
    const pad_window *window = canvas->window;
    const pad_channel *first = canvas->picture->groups[0].channels;
    const int64_t bytes = canvas->program->pixel_bytes, width = canvas->program->plan.canvas[1];
    const uint8_t *from = first->first + (window[1].start + content.left - window[1].corner) * bytes;
    for (int64_t y = content.top; y < content.bottom; y++) {
        fill_pixels(canvas, y * width, content.left);
        copy(canvas->output + (y * width + content.left) * bytes,
             from + pad_row_offset(first, window[0].start + y - window[0].corner), (content.right - content.left) * bytes);
        fill_pixels(canvas, y * width + content.right, width - content.right);
    }
}

/* The content from the column `left` on, with the borders beside it if the strip touches those. */
KERNEL void write_strip(const pad_canvas *canvas, rectangle content, int64_t left) {
    const pad_letterbox *program = canvas->program;
    const int64_t width = program->plan.canvas[1], right = pad_min(content.right, left + STRIP_COLUMNS);
    pad_strip strip;
    pad_plan_strip(&strip, canvas, left, right - left, SHUFFLES);
    kept_rows kept;
    memset(kept.rows, -1, sizeof kept.rows);
    row_pair rows = {0};
    pad_taps taps = pad_taps_from(canvas, 0, content.top);
    pad_tap next = pad_next_tap(&taps);
    for (int64_t y = content.top; y < content.bottom; y++) {
        const pad_tap tap = next;
        next = pad_next_tap(&taps);
        if (left == content.left) fill_pixels(canvas, y * width, left);
        find_rows(canvas->picture, &strip, tap, next, &kept, &rows);
        store_row(program, &rows, canvas->output + (y * width + left) * program->pixel_bytes, right - left);
        if (right == content.right) fill_pixels(canvas, y * width + right, width - right);
    }
}

KERNEL void letterbox(const pad_canvas *canvas, int64_t first, int64_t end) {
    const int64_t width = canvas->program->plan.canvas[1];
    rectangle content;
    pad_find_content(canvas, 0, &content.top, &content.bottom);
    pad_find_content(canvas, 1, &content.left, &content.right);
    content.top = pad_max(content.top, first);
    content.bottom = pad_min(content.bottom, end);
    if (content.top >= content.bottom || content.left >= content.right) {
        fill_pixels(canvas, first * width, (end - first) * width);
        return;
    }
    fill_pixels(canvas, first * width, (content.top - first) * width);
    if (pad_is_copy(canvas->picture, canvas->window)) copy_content(canvas, content);
    else
        for (int64_t left = content.left; left < content.right; left += STRIP_COLUMNS) write_strip(canvas, content, left);
    fill_pixels(canvas, content.bottom * width, (end - content.bottom) * width);
}
