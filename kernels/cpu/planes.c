/* A fill for each channel, where the channels are planes and not the innermost axis. */
#include "pad.h"

/* The plane's program has no shuffle table, since a table holds its fill. */
void pad_compile_planes(pad_program *program, const pad_plan *plan) {
    const int outer = plan->rank - plan->after_channels;
    pad_plan plane = {plan->after_channels, plan->mode, plan->width, plan->width, plan->fill, {{0}}, 0};
    for (int axis = 0; axis < plane.rank; axis++) plane.axes[axis] = plan->axes[outer + axis];
    pad_compile_levels(program, &plane);

    pad_planes *planes = &program->planes;
    *planes = (pad_planes){.levels = outer, .width = plan->width, .fills = plan->fill};
    for (int index = outer - 1; index >= 0; index--) {
        const pad_axis *axis = &plan->axes[index];
        planes->level[index] =
            (pad_level){axis->kept, axis->before, axis->size, axis->stride, program->output_bytes, axis->gap};
        planes->offset += axis->start * axis->stride;
        program->output_bytes *= axis->size;
    }
}

/* Finds where the input's plane lies for this plane of the output. False if that is all border. */
static bool find_plane(const pad_planes *planes, int64_t plane, int64_t *offset) {
    *offset = planes->offset;
    for (const pad_level *level = planes->level + planes->levels - 1;; plane /= level->size, level--) {
        const int64_t source = pad_source(PAD_CONSTANT, level, plane % level->size);
        if (source < 0) return false;
        *offset += source * level->stride;
        if (level == planes->level) return true;
    }
}

void pad_write_planes(const pad_program *program, pad_span_fn *write, const uint8_t *input, uint8_t *to, int64_t first,
                      int64_t end) {
    const pad_planes *planes = &program->planes;
    const pad_level *channels = &planes->level[planes->levels - 1];
    const int64_t bytes = channels->step, width = planes->width;
    pad_plan border = {1, PAD_CONSTANT, width, width, planes->fills, {{.size = bytes / width}}, 0};
    pad_program read = *program, blank;
    pad_compile_levels(&blank, &border);
    for (int64_t plane = first / bytes, offset; first < end; plane++) {
        const int64_t within = first - plane * bytes, n = pad_min(bytes - within, end - first);
        const bool is_read = find_plane(planes, plane, &offset) && read.input_end;
        pad_program *chosen = is_read ? &read : &blank;
        border.fill = planes->fills + plane % channels->size * width;
        pad_compile_fill(chosen, &border);
        write(chosen, is_read ? input + offset : input, to, within, within + n);
        to += n;
        first += n;
    }
}
