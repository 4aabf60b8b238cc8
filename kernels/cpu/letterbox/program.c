/* A letterbox's plan to its tables, and how its rows are shared among threads. */
#include <stdlib.h>
#include <string.h>

#include "letterbox.h"

enum { HALF_LANE = PAD_LANE / 2, NOTHING = 0x80 };

/* Where a column's left and right pixel lie in the row's span, and the lowest and highest byte that it reads. */
typedef struct {
    int64_t pixel[2], low, high;
} reach;

static reach reach_of(const pad_letterbox *program, const pad_columns *columns, int column) {
    const pad_letterbox_plan *plan = &program->plan;
    const int64_t left = columns->left[column] * plan->strides[1] - program->row_first;
    const int64_t right = left + (columns->weight[column] ? plan->strides[1] : 0);
    const int64_t last_channel = (plan->channels - 1) * plan->strides[2];
    return (reach){{left, right},
                   pad_min(left, right) + pad_min(last_channel, 0),
                   pad_max(left, right) + pad_max(last_channel, 0)};
}

static pad_fetch choose_fetch(const pad_letterbox *program, int64_t blocks) {
    if (program->row_bytes < PAD_LANE || program->row_bytes > INT32_MAX / 2) return PAD_SCATTERED;
    bool near = true, far = true;
    for (const pad_columns *columns = program->columns; columns < program->columns + blocks; columns++)
        for (int column = 0; column < PAD_COLUMNS; column += 2) {
            const reach a = reach_of(program, columns, column), b = reach_of(program, columns, column + 1);
            near &= pad_max(a.high, b.high) - pad_min(a.low, b.low) < PAD_LANE;
            far &= a.high - a.low < HALF_LANE && b.high - b.low < HALF_LANE;
        }
    return near ? PAD_NEAR : far ? PAD_FAR : PAD_SCATTERED;
}

/* A load that would pass the row's end starts earlier, and its picks make up for that. */
static void plan_lane(const pad_letterbox *program, pad_columns *columns, int column) {
    const reach two[2] = {reach_of(program, columns, column), reach_of(program, columns, column + 1)};
    const bool near = program->fetch == PAD_NEAR;
    uint8_t *pick = memset(columns->pick[column % HALF_LANE / 2][column / HALF_LANE], NOTHING, PAD_LANE);
    for (int which = 0; which < 2; which++) {
        const int64_t start = near ? pad_min(pad_min(two[0].low, two[1].low), program->row_bytes - PAD_LANE)
                                   : pad_min(two[which].low, program->row_bytes - HALF_LANE);
        const int64_t in_lane = (near ? 0 : which * HALF_LANE) - start;
        columns->from[column + which] = (int32_t)(start + program->row_first);
        for (int channel = 0; channel < program->plan.channels; channel++)
            for (int side = 0; side < 2; side++)
                pick[4 * channel + 2 * which + side] =
                    (uint8_t)(two[which].pixel[side] + program->channel_offset[channel] + in_lane);
    }
}

static bool plan_columns(pad_letterbox *program) {
    const pad_letterbox_plan *plan = &program->plan;
    const int64_t width = plan->scaled[1], blocks = (width + PAD_COLUMNS - 1) / PAD_COLUMNS;
    program->columns = aligned_alloc(PAD_VECTOR, (size_t)blocks * sizeof(pad_columns));
    if (!program->columns) return false;
    for (int64_t column = 0; column < blocks * PAD_COLUMNS; column++) {
        const pad_tap tap = pad_tap_at(pad_min(column, width - 1), plan->source[1], width);
        program->columns[column / PAD_COLUMNS].left[column % PAD_COLUMNS] = (int32_t)tap.index;
        program->columns[column / PAD_COLUMNS].weight[column % PAD_COLUMNS] = tap.weight;
    }
    program->fetch = choose_fetch(program, blocks);
    for (int64_t column = 0; program->fetch != PAD_SCATTERED && column < blocks * PAD_COLUMNS; column += 2)
        plan_lane(program, &program->columns[column / PAD_COLUMNS], (int)(column % PAD_COLUMNS));
    return true;
}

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
    for (int channel = 0; channel < plan->channels; channel++) {
        const uint8_t *value = plan->table + (channel * PAD_LEVELS + plan->border[channel]) * plan->width;
        memcpy(program->border + channel * plan->width, value, (size_t)plan->width);
    }
    const int64_t bytes = program->pixel_bytes = plan->planar ? plan->width : plan->channels * plan->width;
    const bool is_grey = !memcmp(program->border, program->border + plan->width, (size_t)(bytes - plan->width));
    for (int plane = 0; plane < (plan->planar ? plan->channels : 1); plane++) {
        const pad_plan fill = {.fill_bytes = is_grey ? plan->width : bytes, .fill = program->border + plane * bytes};
        pad_compile_fill(&program->fills[plane], &fill);
    }
}

bool pad_compile_letterbox(pad_letterbox *program, const pad_letterbox_plan *plan) {
    program->plan = *plan;
    const int64_t last_pixel = (plan->source[1] - 1) * plan->strides[1];
    const int64_t last_channel = (plan->channels - 1) * plan->strides[2];
    program->row_first = pad_min(last_pixel, 0) + pad_min(last_channel, 0);
    program->row_bytes = llabs(last_pixel) + llabs(last_channel) + 1;
    for (int channel = 0; channel < plan->channels; channel++)
        program->channel_offset[channel] = (plan->reversed && channel < 3 ? 2 - channel : channel) * plan->strides[2];
    plan_stores(program);
    plan_border(program);
    const bool same_size = plan->source[0] == plan->scaled[0] && plan->source[1] == plan->scaled[1];
    const bool same_order = plan->strides[1] == plan->channels && !plan->reversed &&
                            (plan->channels == 1 || (plan->strides[2] == 1 && !plan->planar));
    program->is_copy = same_size && same_order && program->conversion == PAD_FLIPPED_BITS && !program->flip;
    return plan_columns(program);
}

void pad_release_letterbox(pad_letterbox *program) {
    free(program->columns);
    program->columns = NULL;
}

typedef struct {
    const pad_letterbox *program;
    const pad_isa *isa;
    const uint8_t *input;
    uint8_t *output;
    int64_t rows;
} job;

static void write_rows(void *context, int64_t index) {
    const job *j = context;
    const int64_t first = index * j->rows;
    j->isa->letterbox(j->program, j->input, j->output, first, pad_min(first + j->rows, j->program->plan.canvas[0]));
}

void pad_run_letterbox(const pad_letterbox *program, const pad_isa *isa, const uint8_t *input, uint8_t *output,
                       int threads) {
    const pad_letterbox_plan *plan = &program->plan;
    const int64_t height = plan->canvas[0];
    /* A resampled level costs about as much as copying a float, whatever it is stored as. */
    threads = pad_threads_for(height * plan->canvas[1] * plan->channels * (program->is_copy ? 1 : 4), threads);
    job j = {program, isa, input, output, threads > 1 ? height / (8 * threads) + 1 : height};
    if (threads > 1) pad_parallel(write_rows, &j, (height + j.rows - 1) / j.rows, threads);
    else write_rows(&j, 0);
}
