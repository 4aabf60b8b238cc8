/* An antialiased canvas, in strips: where the passes read, what they keep between them, and in which order they run. */
#include <stdlib.h>
#include <string.h>

#include "antialias.h"

enum {
    ROWS_AT_ONCE = 4096,        /* of the canvas, which bounds the memory for their weights */
    TRANSPOSED_BYTES = 8 << 10, /* to stay in the first-level cache */
    NARROWED_BYTES = 256 << 10, /* to stay in the second */
    STAGED_ROWS = 64,           /* whole bands, and enough to pay for planning the columns */
};

/* Where a strip's bands come from. YUV, and pixels that no band can describe, are first staged: a letterbox that does
 * not scale writes some rows of them as plain pixels. */
typedef struct {
    pad_band band;
    int64_t row_start; /* from a row's first sample to its lowest byte */
    const pad_channel *channels;
    uint8_t *staged; /* NULL if the picture is read where it is */
    pad_channel staged_channels[PAD_CHANNELS];
    pad_window staged_window[2];
    pad_letterbox stager;
    uint8_t table[PAD_CHANNELS * PAD_LEVELS];
} source;

/* False if the channels lie so that no band can describe them. */
static bool plan_band(source *s, int count, int64_t width, int64_t column) {
    const pad_channel *channels = s->channels;
    pad_band *band = &s->band;
    const int64_t stride = channels->pixel_stride, to_last = (width - 1) * stride;
    int64_t apart[PAD_CHANNELS], lowest = 0, highest = 0;
    bool shares_rows = true;
    *band = (pad_band){.channels = count, .is_planar = llabs(stride) == 1, .pixel_stride = stride};
    for (int index = 0; index < count; index++) {
        const pad_channel *channel = &channels[index];
        if (channel->pixel_stride != stride) return false;
        shares_rows &= channel->row_stride == channels->row_stride && channel->pair_stride == channels->pair_stride;
        apart[index] = band->is_planar ? 0 : pad_distance(channels->first, channel->first);
        lowest = pad_min(lowest, apart[index]);
        highest = pad_max(highest, apart[index]);
    }
    const int pixels = band->is_planar ? PAD_LANE : 4; /* in a load */
    const int64_t load_start = lowest + pad_min((pixels - 1) * stride, 0);
    s->row_start = lowest + pad_min(to_last, 0);
    band->row_bytes = highest - lowest + llabs(to_last) + 1;
    band->offset = column * stride + load_start - s->row_start;
    for (int at = 0; at < (band->is_planar ? PAD_LANE : 4 * count); at++)
        band->pick[at] = (uint8_t)(apart[at / pixels] + at % pixels * stride - load_start);
    const bool fits_a_load = highest - lowest + (pixels - 1) * llabs(stride) < PAD_LANE;
    return shares_rows && fits_a_load && band->row_bytes >= PAD_LANE;
}

static bool plan_staging(source *s, const pad_letterbox_plan *plan, const pad_filter *columns, int64_t rows) {
    const int64_t count = plan->channels, width = columns->end - columns->origin;
    const int64_t padded = pad_round_up(width, PAD_COLUMNS), row_bytes = padded * count;
    if (!(s->staged = malloc((size_t)(pad_min(rows, STAGED_ROWS) * row_bytes)))) return false;
    for (int entry = 0; entry < count * PAD_LEVELS; entry++) s->table[entry] = (uint8_t)entry;
    for (int index = 0; index < count; index++)
        s->staged_channels[index] = (pad_channel){s->staged + index, count, row_bytes, 2 * row_bytes, {0, 0}};
    s->staged_window[1] = (pad_window){columns->origin, width, width, 0};
    const pad_letterbox_plan staging = {
        .source = {plan->source[0], plan->source[1]},
        .canvas = {0, padded},
        .canvases = 1,
        .channels = count,
        .width = 1,
        .is_yuv = plan->is_yuv,
        .matrix = plan->matrix,
        .windows = s->staged_window,
        .table = s->table,
    };
    pad_compile_letterbox(&s->stager, &staging);
    s->channels = s->staged_channels;
    return plan_band(s, (int)count, padded, 0);
}

/* False if there is no memory. */
static bool plan_source(source *s, const pad_canvas *canvas, const pad_filter *rows, const pad_filter *columns) {
    const pad_letterbox_plan *plan = &canvas->program->plan;
    s->channels = canvas->picture->groups->channels;
    s->staged = NULL;
    if (!plan->is_yuv && plan_band(s, (int)plan->channels, plan->source[1], columns->origin)) return true;
    return plan_staging(s, plan, columns, rows->end - rows->origin);
}

/* The band that begins `done` rows after the filter's origin. The last row is repeated to fill the last band. */
static const pad_band *find_band(source *s, const pad_canvas *canvas, const pad_filter *rows, int64_t done) {
    const int64_t height = canvas->isa->passes->rows, left = rows->end - rows->origin - done;
    if (s->staged && done % STAGED_ROWS == 0) {
        const int64_t count = s->stager.plan.canvas[0] = pad_min(left, STAGED_ROWS);
        s->staged_window[0] = (pad_window){rows->origin + done, count, count, 0};
        pad_run_letterbox(&s->stager, canvas->isa, canvas->picture->groups->channels, s->staged, 1);
    }
    const int64_t first = s->staged ? done % STAGED_ROWS : rows->origin + done;
    for (int plane = 0; plane < (s->band.is_planar ? s->band.channels : 1); plane++)
        for (int row = 0; row < height; row++) {
            const int64_t offset = pad_row_offset(&s->channels[plane], first + pad_min(row, left - 1));
            s->band.rows[plane][row] = s->channels[plane].first + s->row_start + offset;
        }
    s->band.ahead = left > height ? pad_row_offset(s->channels, height) : 0;
    return &s->band;
}

static pad_lines allocate_lines(int64_t line_bytes, int64_t capacity) {
    const size_t bytes = (size_t)pad_round_up(line_bytes * capacity, PAD_LINE);
    return (pad_lines){aligned_alloc(PAD_LINE, bytes), line_bytes, capacity, 0, 0};
}

/* Twice what must be held at once, so that a line is moved at most once. */
static int64_t narrowed_capacity(const pad_filter *rows, const pad_passes *passes) {
    return 2 * (rows->taps + passes->rows) / passes->pack;
}

/* Each band is filtered along x when the first output row needs it. `to` is the strip's first pixel. */
static bool write_strip(const pad_canvas *canvas, const pad_filter *rows, const pad_filter *columns, uint8_t *to) {
    const pad_letterbox *program = canvas->program;
    const pad_passes *passes = canvas->isa->passes;
    const int64_t pixel_bytes = program->plan.channels * (int64_t)sizeof(int32_t);
    const int64_t pack_bytes = passes->rows * pixel_bytes;
    const int64_t line_bytes = pad_round_up(columns->outputs, passes->rows) * pixel_bytes;
    const int64_t held = columns->widest + PAD_TRANSPOSED / passes->pack;
    pad_lines transposed = allocate_lines(pack_bytes, held + pad_max(TRANSPOSED_BYTES / pack_bytes, held / 2));
    pad_lines narrowed = allocate_lines(line_bytes, narrowed_capacity(rows, passes));
    _Alignas(PAD_LINE) int16_t levels[PAD_CHANNELS * PAD_STRIP_COLUMNS];
    source s;
    const bool has_memory = plan_source(&s, canvas, rows, columns) && transposed.memory && narrowed.memory;
    for (int64_t row = 0; has_memory && row < rows->outputs; row++) {
        const pad_reach reach = rows->reaches[row];
        while (narrowed.end < reach.first + reach.count) {
            pad_make_room(&narrowed, reach.first, narrowed.end + passes->rows / passes->pack);
            passes->across(find_band(&s, canvas, rows, narrowed.end * passes->pack), columns, &transposed, &narrowed);
        }
        passes->down(&narrowed, rows, row, (int)program->plan.channels, levels);
        canvas->isa->store_levels(program, levels, to, columns->outputs);
        to += program->plan.canvas[1] * program->pixel_bytes;
    }
    free(s.staged);
    free(transposed.memory);
    free(narrowed.memory);
    return has_memory;
}

static bool make_split_filter(pad_filter *filter, const pad_canvas *canvas, int axis, int64_t first, int64_t end) {
    const pad_passes *passes = canvas->isa->passes;
    if (!pad_make_filter(filter, canvas, axis, first, end, passes->pack)) return false;
    passes->split(filter);
    return true;
}

/* Strips are about equally wide, and the narrower the more rows each output row needs. */
static int64_t strip_width(const pad_canvas *canvas, const pad_filter *rows, int64_t width) {
    const int64_t column_bytes = narrowed_capacity(rows, canvas->isa->passes) * canvas->program->plan.channels * 4;
    const int64_t most = pad_min(pad_round_up(NARROWED_BYTES / column_bytes + 1, PAD_COLUMNS), PAD_STRIP_COLUMNS);
    const int64_t strips = (width + most - 1) / most;
    return pad_round_up((width + strips - 1) / strips, PAD_COLUMNS);
}

bool pad_antialias(const pad_canvas *canvas, pad_rectangle content) {
    const pad_letterbox *program = canvas->program;
    bool has_memory = true;
    for (int64_t top = content.top; has_memory && top < content.bottom; top += ROWS_AT_ONCE) {
        pad_filter rows, columns;
        has_memory = make_split_filter(&rows, canvas, 0, top, pad_min(top + ROWS_AT_ONCE, content.bottom));
        const int64_t width = strip_width(canvas, &rows, content.right - content.left);
        for (int64_t left = content.left; has_memory && left < content.right; left += width) {
            uint8_t *to = canvas->output + (top * program->plan.canvas[1] + left) * program->pixel_bytes;
            has_memory = make_split_filter(&columns, canvas, 1, left, pad_min(left + width, content.right)) &&
                         write_strip(canvas, &rows, &columns, to);
            pad_free_filter(&columns);
        }
        pad_free_filter(&rows);
    }
    return has_memory;
}
