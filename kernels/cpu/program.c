/* Plan to program: as few levels, with as long rows, as give the same bytes. */
#include <stdlib.h>
#include <string.h>

#include "pad.h"

void pad_contiguous_strides(pad_plan *plan) {
    int64_t stride = plan->width;
    for (int axis = plan->rank - 1; axis >= 0; axis--) {
        plan->axes[axis].stride = stride;
        stride *= plan->axes[axis].length;
    }
}

/* Drops the part of the window that the output does not show. Borders that copy may still need it. */
static int64_t clip(pad_level *level, pad_mode mode) {
    int64_t first = pad_max(0, -level->before), end = pad_min(level->kept, level->size - level->before);
    if (mode != PAD_CONSTANT && end - first != level->size) return 0;
    level->kept = pad_max(0, end - first);
    level->before += first;
    return first * level->stride;
}

/* Works from the innermost axis out, so `found` ends up innermost first. */
static int merge_axes(pad_program *program, const pad_plan *plan, pad_level *found) {
    /* A mirrored or repeated row is not the same as mirrored or repeated elements. */
    bool borders_merge = plan->mode == PAD_WRAP || (plan->mode == PAD_CONSTANT && plan->fill_bytes == plan->width);
    int count = 0;
    for (int index = plan->rank - 1; index >= 0; index--) {
        const pad_axis *axis = &plan->axes[index];
        pad_level level = {axis->kept, axis->before, axis->size, axis->stride, 0, axis->gap};
        program->offset += axis->start * axis->stride + clip(&level, plan->mode);
        program->input_end += pad_max(0, (axis->length - 1) * axis->stride);
        if (level.kept == 0) { /* nothing is read: one long border */
            found[0] = (pad_level){0, 0, program->output_bytes, 1, 0, 0};
            program->unit = 1;
            program->offset = program->input_end = 0;
            return 1;
        }
        if (level.kept == 1) level.stride = count ? found[count - 1].kept * found[count - 1].stride : program->unit;
        bool plain = pad_is_plain(&level);
        pad_level *inner = count ? &found[count - 1] : NULL;
        if (plain && level.size == 1) continue;
        if (plain && !inner && level.stride == program->unit) {
            program->unit *= level.size;
        } else if (inner && pad_is_plain(inner) && level.stride == inner->kept * inner->stride &&
                   (plain || (borders_merge && !level.gap))) {
            int64_t n = inner->size;
            *inner = (pad_level){level.kept * n, level.before * n, level.size * n, inner->stride, 0, 0};
        } else {
            found[count++] = level;
        }
    }
    return count;
}

void pad_compile_fill(pad_program *program, const pad_plan *plan) {
    int64_t bytes = program->fill_bytes = plan->fill_bytes;
    program->fill = plan->fill;
    program->uniform = bytes <= PAD_LANE && (bytes & (bytes - 1)) == 0;
    program->pattern_bytes = program->uniform ? PAD_LINE : PAD_PATTERN / bytes * bytes;
    if (program->pattern_bytes) memcpy(program->pattern, program->fill, (size_t)bytes);
    for (; bytes < program->pattern_bytes; bytes *= 2)
        memcpy(program->pattern + bytes, program->pattern, (size_t)pad_min(bytes, program->pattern_bytes - bytes));
}

static void measure_row(pad_program *program) {
    const pad_level *level = &program->level[program->levels - 1];
    int64_t first = pad_max(0, level->before), end = pad_min(level->size, level->before + level->kept);
    if (level->stride != program->unit || first >= end || level->gap) return;
    pad_row *row = &program->row;
    row->head = first * program->unit;
    row->body = (end - first) * program->unit;
    row->tail = (level->size - end) * program->unit;
    row->skipped = (first - level->before) * program->unit;
    row->reach = level->kept * program->unit + PAD_VECTOR;
}

void pad_compile_levels(pad_program *program, const pad_plan *plan) {
    program->mode = plan->mode;
    program->unit = program->input_end = program->output_bytes = plan->width;
    program->offset = program->levels = program->planes.levels = program->transpose.split = 0;
    program->row = (pad_row){0};
    program->table = (pad_table){.level = -1};
    for (int axis = 0; axis < plan->rank; axis++) program->output_bytes *= plan->axes[axis].size;
    if (program->output_bytes == 0) return;

    pad_level found[PAD_MAX_RANK];
    program->levels = merge_axes(program, plan, found);
    int64_t step = program->unit;
    for (int index = 0; index < program->levels; index++) {
        found[index].step = step;
        step *= found[index].size;
        program->level[program->levels - 1 - index] = found[index];
    }
    if (program->levels) measure_row(program);
    if (program->levels && program->mode != PAD_CONSTANT) pad_plan_row_borders(program);
}

void pad_compile_axes(pad_program *program, const pad_plan *plan, const pad_isa *isa) {
    if (plan->after_channels) {
        pad_compile_planes(program, plan);
        return;
    }
    pad_compile_levels(program, plan);
    if (program->levels < 2 || (isa->transpose && pad_plan_transpose(program))) return;
    if (isa->plan_table) isa->plan_table(program);
}

void pad_compile(pad_program *program, const pad_plan *plan, const pad_isa *isa) {
    pad_compile_fill(program, plan);
    pad_compile_axes(program, plan, isa);
}

void pad_release(pad_program *program) {
    if (!program->table.shuffles && !program->table.permutes && !program->row.shuffles) return;
    free(program->table.shuffles);
    free(program->table.permutes);
    free(program->row.shuffles);
    program->table.shuffles = program->row.shuffles = NULL;
    program->table.permutes = NULL;
}
