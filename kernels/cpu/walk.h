/* The walk over a program. Each instruction set's file includes it, after defining:
 *
 *   KERNEL, INLINE                  how to declare a function for that set
 *   vector, load, store             32 bytes, at any address
 *   SHUFFLES                        whether the next two are fast enough to use
 *   shuffle_lane, shuffle_vector    pick bytes by a table
 */
#include "bytes.h"
#include "rows.h"
#include "shuffles.h"

enum { FEW = 8, NEAR = 1 << 17 /* a block of this size is still in the cache when it is finished */ };

KERNEL void indices(const pad_walk *w, int depth, const uint8_t *from, uint8_t *to, int64_t first, int64_t end);

/* `count` whole blocks of `depth`, which lie `stride` apart in the input. */
INLINE void blocks(const pad_walk *w, int depth, const uint8_t *from, int64_t stride, uint8_t *to, int64_t count) {
    const pad_program *program = w->program;
    if (depth == program->levels) {
        gather(program, to, program->unit, from, stride, count);
        return;
    }
    const pad_table *table = &program->table;
    const int64_t block = program->level[depth - 1].step;
    int64_t done = 0;
    if (SHUFFLES && depth == table->level && stride == table->stride) {
        if (table->permutes) {
            table->permutes->run(w, from, to, count);
            return;
        }
        done = table_blocks(w, from, to, block, count);
    }
    if (done < count && depth == program->levels - 1 && program->row.body &&
        (program->mode == PAD_CONSTANT || (SHUFFLES && program->row.shuffles))) {
        const uint8_t *next = from + done * stride;
        const int64_t more =
            clear_of_ends(w, next, stride, program->row.reach, to + done * block, block, PAD_VECTOR, count - done);
        if (more) rows(program, next, stride, to + done * block, more);
        done += more;
    }
    const pad_level *level = &program->level[depth];
    if (depth == program->levels - 1 && level->size <= FEW && level->size < count - done && pad_is_plain(level)) {
        /* Planes that are seen as the channels of pixels: the long loop goes inside. */
        for (int64_t run; done < count; done += run) {
            run = pad_min(count - done, PAGE / FEW);
            for (int64_t index = 0; index < level->size; index++)
                gather(program, to + done * block + index * level->step, block,
                       from + done * stride + index * level->stride, stride, run);
        }
    }
    for (; done < count; done++) indices(w, depth, from + done * stride, to + done * block, 0, level->size);
}

/* `count` times the same block. */
INLINE void repeated(const pad_walk *w, int depth, const uint8_t *from, uint8_t *to, int64_t count) {
    const pad_level *level = &w->program->level[depth];
    const pad_row *row = &w->program->row;
    const int64_t n = count * level->step;
    if (SHUFFLES && depth + 1 == w->program->levels && row->picked && pad_min(n, w->input_end - from) >= PAD_LANE) {
        splat(row, to, from, n);
    } else {
        blocks(w, depth + 1, from, level->stride, to, 1);
        if (count > 1) replicate(to, level->step, n);
    }
}

/* As `indices`, for a level with gaps. Units are dropped into a piece of fill while that is still in the cache. */
KERNEL void spread(const pad_walk *w, int depth, const uint8_t *from, uint8_t *to, int64_t first, int64_t end) {
    const pad_program *program = w->program;
    const pad_level *level = &program->level[depth];
    const int64_t pitch = level->gap + 1, step = level->step, stride = level->stride;
    const int64_t together = depth + 1 == program->levels ? pad_max(PAGE / (pitch * step), 1) : 1;
    const int64_t last = pad_min(level->kept, (pad_max(end - level->before, 0) + level->gap) / pitch);
    int64_t source = (pad_max(first - level->before, 0) + level->gap) / pitch, done = first;
    while (source < last) {
        const int64_t count = pad_min(together, last - source), at = level->before + source * pitch;
        const int64_t next = at + (count - 1) * pitch + 1;
        fill(program, to + (done - first) * step, ((count > 1 ? next : at) - done) * step);
        if (count > 1) gather(program, to + (at - first) * step, pitch * step, from + source * stride, stride, count);
        else blocks(w, depth + 1, from + source * stride, stride, to + (at - first) * step, 1);
        source += count;
        done = next;
    }
    fill(program, to + (done - first) * step, (end - done) * step);
}

/* Whether a block of `depth` is best made by the next function. */
INLINE bool copies_own_borders(const pad_program *program, int depth) {
    const pad_level *level = &program->level[depth];
    const int64_t after = level->size - level->before - level->kept;
    if (program->mode == PAD_CONSTANT || depth + 1 == program->levels || pad_is_plain(level)) return false;
    if (level->step < PAD_VECTOR || level->size * level->step > NEAR) return false;
    return pad_min(level->before, after) >= 0 && pad_max(level->before, after) < level->kept;
}

/* The borders are copied from the output, since a finished row is quicker to copy than to make. */
KERNEL void body_then_borders(const pad_walk *w, int depth, const uint8_t *from, uint8_t *to) {
    const pad_level *level = &w->program->level[depth];
    const pad_mode mode = w->program->mode;
    const int64_t step = level->step, head = level->before * step, body = level->kept * step;
    const int64_t tail = level->size * step - head - body, skipped = mode == PAD_REFLECT ? step : 0;
    uint8_t *const start = to + head, *const end = start + body;
    blocks(w, depth + 1, from, level->stride, start, level->kept);
    if (mode == PAD_WRAP) {
        copy(end, start, tail);
        copy(to, end - head, head);
        return;
    }
    for (int64_t at = 0; at < tail; at += step)
        copy_vectors(end + at, end - step - (mode == PAD_EDGE ? 0 : skipped + at), step);
    for (int64_t at = 0; at < head; at += step)
        copy_vectors(start - step - at, start + (mode == PAD_EDGE ? 0 : skipped + at), step);
}

/* Output indices [first, end) of one block of `depth`. `to` is where `first` goes. */
KERNEL void indices(const pad_walk *w, int depth, const uint8_t *from, uint8_t *to, int64_t first, int64_t end) {
    const pad_program *program = w->program;
    const pad_level *level = &program->level[depth];
    const int64_t kept = level->kept, stride = level->stride, step = level->step, count = end - first;
    const int64_t position = first - level->before;
    if (level->gap) {
        spread(w, depth, from, to, first, end);
        return;
    }
    if (count == level->size && copies_own_borders(program, depth)) {
        body_then_borders(w, depth, from, to);
        return;
    }
    if (program->mode <= PAD_EDGE || (position >= 0 && position + count <= kept)) {
        const int64_t head = pad_min(pad_max(-position, 0), count);
        const int64_t body = pad_max(pad_min(kept - position, count) - head, 0), tail = count - head - body;
        const bool constant = program->mode == PAD_CONSTANT;
        if (head) constant ? fill(program, to, head * step) : repeated(w, depth, from, to, head);
        if (body) blocks(w, depth + 1, from + (position + head) * stride, stride, to + head * step, body);
        to += (head + body) * step;
        if (tail) constant ? fill(program, to, tail * step) : repeated(w, depth, from + (kept - 1) * stride, to, tail);
        return;
    }
    /* The whole axis is periodic: make one period, in runs that go up or down the input, then repeat it. */
    const int64_t period = pad_period(program->mode, kept), made = pad_min(count, period);
    for (int64_t done = 0, phase = pad_phase(position, period), run; done < made; done += run) {
        const bool rising = phase < kept;
        const int64_t source = rising ? phase : period - phase - (program->mode == PAD_SYMMETRIC);
        run = pad_min((rising ? kept : period) - phase, made - done);
        blocks(w, depth + 1, from + source * stride, rising ? stride : -stride, to + done * step, run);
        phase = rising && kept < period ? kept : 0;
    }
    if (made < count) replicate(to, made * step, count * step);
}

/* Bytes [first, end) of one block of `depth`: whole indices in the middle, and part of one at either end. */
KERNEL void span(const pad_walk *w, int depth, const uint8_t *from, uint8_t *to, int64_t first, int64_t end) {
    const pad_program *program = w->program;
    if (depth == program->levels) {
        copy(to, from + first, end - first);
        return;
    }
    const pad_level *level = &program->level[depth];
    if (first == 0 && end == level->size * level->step) {
        indices(w, depth, from, to, 0, level->size);
        return;
    }
    while (first < end) {
        const int64_t index = first / level->step, within = first % level->step;
        int64_t n = pad_min(level->step - within, end - first), source;
        const int64_t phase = first % program->fill_bytes;
        if (n == level->step && !phase) {
            n = (end - first) / level->step * level->step;
            indices(w, depth, from, to, index, index + n / level->step);
        } else if ((source = pad_source(program->mode, level, index)) >= 0) {
            span(w, depth + 1, from + source * level->stride, to, within, within + n);
        } else if (phase) {
            n = pad_min(n, program->fill_bytes - phase);
            copy(to, program->fill + phase, n);
        } else {
            fill(program, to, n);
        }
        to += n;
        first += n;
    }
}

KERNEL void cached(const pad_program *program, const uint8_t *input, uint8_t *to, int64_t first, int64_t end) {
    const pad_walk w = {program, input + program->input_end, to + (end - first)};
    span(&w, 0, input + program->offset, to, first, end);
}
