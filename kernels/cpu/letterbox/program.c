/* A letterbox's plan to its tables, and how its canvases are shared among threads. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "letterbox.h"

enum { NOTHING = 0x80, INTERLEAVED_WITHIN = 8, TASKS_FOR_A_THREAD = 8 };

/* ARMv7's NEON turns subnormal numbers into 0. Factors that could give one are left to the table. */
static bool has_tiny_factor(const pad_letterbox_plan *plan) {
    for (int index = 0; index < 2 * plan->channels; index++) {
        const float factor = (index % 2 ? plan->bias : plan->scale)[index / 2];
        if (factor != 0 && __builtin_fabsf(factor) < 0x1p-100f) return true;
    }
    return false;
}

static void plan_stores(pad_letterbox *program) {
    const pad_letterbox_plan *plan = &program->plan;
    const int channels = (int)plan->channels;
    memset(program->weave, NOTHING, sizeof program->weave);
    for (int stored = 0; stored < channels; stored++)
        for (int at = 0; at < PAD_LANE; at++) {
            const int place = stored * PAD_LANE + at, channel = plan->planar ? stored : place % channels;
            program->weave[stored][channel][at] = (uint8_t)(place / channels);
            program->channel[stored][at] = (uint8_t)channel;
            program->scale[stored][at] = plan->scale[channel];
            program->bias[stored][at] = plan->bias[channel];
        }
    /* Plain levels, and int8 with the usual quantization, differ from the level by the same bits throughout. */
    bool only_flips = plan->width == 1;
    program->flip = plan->table[0];
    for (int entry = 0; only_flips && entry < channels * PAD_LEVELS; entry++)
        only_flips = plan->table[entry] == (uint8_t)(entry ^ program->flip);
    const bool is_affine = plan->is_affine && !has_tiny_factor(plan);
    program->conversion = only_flips ? PAD_FLIPPED_BITS : is_affine ? PAD_AFFINE : PAD_TABLE;
}

static void plan_border(pad_letterbox *program) {
    const pad_letterbox_plan *plan = &program->plan;
    const int64_t bytes = program->pixel_bytes = plan->planar ? plan->width : plan->channels * plan->width;
    const bool is_grey = !memcmp(plan->border, plan->border + plan->width, (size_t)(bytes - plan->width));
    for (int plane = 0; plane < (plan->planar ? plan->channels : 1); plane++) {
        const pad_plan fill = {.fill_bytes = is_grey ? plan->width : bytes, .fill = plan->border + plane * bytes};
        pad_compile_fill(&program->fills[plane], &fill);
    }
}

void pad_compile_letterbox(pad_letterbox *program, const pad_letterbox_plan *plan) {
    program->plan = *plan;
    plan_stores(program);
    plan_border(program);
}

static bool are_interleaved(const pad_channel *a, const pad_channel *b) {
    return a->row_stride == b->row_stride && a->pair_stride == b->pair_stride && a->halved[0] == b->halved[0] &&
           llabs(pad_distance(a->first, b->first)) < INTERLEAVED_WITHIN;
}

static bool are_alike(const pad_channel *a, const pad_channel *b) {
    return a->pixel_stride == b->pixel_stride && a->halved[0] == b->halved[0] && a->halved[1] == b->halved[1];
}

/* As many of the channels as can go with the first. */
static pad_group group_of(const pad_channel *channels, int left, int64_t width) {
    pad_group group = {channels, 1, left > 1 && !are_interleaved(channels, channels + 1), 0, 0};
    const int most = group.is_apart ? (int)pad_min(left, PAD_PLANES_AT_ONCE) : left;
    while (group.count < most && (group.is_apart ? are_alike : are_interleaved)(channels, channels + group.count))
        group.count++;
    int64_t highest = 0;
    for (int index = 0; index < (group.is_apart ? 1 : group.count); index++) {
        const int64_t first = pad_distance(channels->first, channels[index].first);
        const int64_t last = first + ((width - 1) >> channels[index].halved[1]) * channels[index].pixel_stride;
        group.row_first = pad_min(group.row_first, pad_min(first, last));
        highest = pad_max(highest, pad_max(first, last));
    }
    group.row_bytes = highest - group.row_first + 1;
    return group;
}

static void plan_picture(pad_picture *picture, const pad_letterbox *program, const pad_channel *channels) {
    const pad_letterbox_plan *plan = &program->plan;
    for (int taken = 0; taken < plan->channels;) {
        const pad_group group = group_of(channels + taken, (int)plan->channels - taken, plan->source[1]);
        picture->groups[picture->group_count++] = group;
        taken += group.count;
    }
    if (plan->is_yuv || !pad_stores_plain_pixels(program)) return;
    picture->is_as_stored = true;
    for (int index = 0; index < plan->channels; index++)
        picture->is_as_stored &= channels[index].pixel_stride == plan->channels &&
                                 are_interleaved(channels, channels + index) &&
                                 pad_distance(channels->first, channels[index].first) == index;
    const bool is_three_planes = plan->channels == 3 && picture->group_count == 1 && picture->groups[0].is_apart;
    picture->needs_only_weaving = is_three_planes && channels->pixel_stride == 1;
}

/* Each canvas is cut into `bands` tasks of `rows` rows. */
typedef struct {
    const pad_letterbox *program;
    const pad_isa *isa;
    pad_picture picture;
    uint8_t *output;
    int64_t bands, rows;
    atomic_bool lacked_memory;
} job;

static void write_band(void *context, int64_t task) {
    job *j = context;
    const pad_letterbox_plan *plan = &j->program->plan;
    const int64_t index = task / j->bands, first = task % j->bands * j->rows;
    const int64_t canvas_bytes = plan->canvas[0] * plan->canvas[1] * plan->channels * plan->width;
    uint8_t *output = j->output + index * canvas_bytes;
    const pad_canvas canvas = {j->program, j->isa, &j->picture, plan->windows + 2 * index, output};
    if (!j->isa->letterbox(&canvas, first, pad_min(first + j->rows, plan->canvas[0]))) j->lacked_memory = true;
}

/* The bytes that could be copied in the time that antialiasing takes to read its windows. */
static int64_t filtering_cost(const pad_letterbox_plan *plan) {
    int64_t cost = 0;
    for (const pad_window *window = plan->windows; window < plan->windows + 2 * plan->canvases; window += 2)
        cost += pad_min(window[0].side, plan->source[0]) * pad_min(window[1].side, plan->source[1]);
    return cost * plan->channels * plan->filter_radius;
}

bool pad_run_letterbox(const pad_letterbox *program, const pad_isa *isa, const pad_channel *channels, uint8_t *output,
                       int threads) {
    const pad_letterbox_plan *plan = &program->plan;
    const int64_t height = plan->canvas[0], levels = plan->canvases * height * plan->canvas[1] * plan->channels;
    if (!levels) return true;
    job j = {.program = program, .isa = isa, .output = output};
    plan_picture(&j.picture, program, channels);
    /* A resampled level costs about as much as copying a float, whatever it is stored as. */
    const bool is_copy = j.picture.is_as_stored && pad_is_unscaled(plan->windows);
    threads = pad_threads_for(levels * (is_copy ? 1 : 4) + (plan->filter_radius ? filtering_cost(plan) : 0), threads);
    /* Antialiased bands overlap in the source, so there are fewer of them. */
    const int64_t wanted = threads * (plan->filter_radius ? 2 : TASKS_FOR_A_THREAD);
    j.rows = threads > 1 ? pad_min(plan->canvases * height / wanted + 1, height) : height;
    j.bands = (height + j.rows - 1) / j.rows;
    const int64_t tasks = plan->canvases * j.bands;
    if (threads > 1) pad_parallel(write_band, &j, tasks, threads);
    else
        for (int64_t task = 0; task < tasks; task++) write_band(&j, task);
    return !j.lacked_memory;
}
