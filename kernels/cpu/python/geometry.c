/* Geometry: a plan, or a batch of them, in the form that the GPU kernels read. It has fewer axes, and byte
 * strides. Every new shape needs one, which in Python would take ten times as long as the launch. */
#include "geometry.h"

#include <structmember.h>

enum { WIDEST_UNIT = 4 };

/* The fields of core.plan.Axis, as [field, item, axis]. */
typedef struct {
    const int64_t *fields;
    Py_ssize_t count;
    int rank;
    int64_t gaps[PAD_MAX_RANK];
} table;

static pad_axis axis_at(const table *t, Py_ssize_t index, int axis) {
    const int64_t *at = t->fields + index * t->rank + axis;
    const Py_ssize_t apart = t->count * t->rank;
    return (pad_axis){at[0], at[apart], at[2 * apart], at[3 * apart], at[4 * apart], 0, t->gaps[axis]};
}

/* The largest power of two, up to the widest unit, that divides every number whose bits are in `bits`. */
static int common_unit(int64_t bits) { return 1 << __builtin_ctzll((uint64_t)bits | WIDEST_UNIT); }

/* Finds the levels and the cell. Returns how many of the innermost level's elements share a cell. */
static int merge_levels(Geometry *g, const table *t) {
    bool has_border = false;
    int64_t innermost_bits = 0;
    for (int axis = t->rank - 1; axis >= 0; axis--) {
        bool is_untouched = true;
        int64_t bits = 0;
        for (Py_ssize_t index = 0; index < t->count; index++) {
            const pad_axis a = axis_at(t, index, axis);
            is_untouched &= a.before == 0 && a.length == a.kept && a.kept == a.size;
            has_border |= a.before > 0 || a.size - a.before > a.kept;
            bits |= a.length | a.start | a.kept | a.before | a.size;
        }
        const int64_t size = axis_at(t, 0, axis).size;
        if (!is_untouched) {
            if (!g->rank) innermost_bits = bits;
            g->levels[g->rank++] = (level){axis, size, t->gaps[axis]};
        } else if (!g->rank) {
            g->cell *= size;
        } else if (g->levels[g->rank - 1].axis < 0) {
            g->levels[g->rank - 1].size *= size;
        } else if (size > 1) {
            g->levels[g->rank++] = (level){-1, size, 0};
        }
    }
    if (!g->rank) { /* a plain copy, as one long row */
        g->cell = common_unit(g->output_bytes);
        g->levels[g->rank++] = (level){-1, g->output_bytes / g->cell, 0};
    }
    /* These modes keep the order of elements, so neighbours that are never parted can share a wider load. */
    const bool keeps_order = (g->mode == PAD_CONSTANT || g->mode == PAD_WRAP) && !g->levels[0].gap;
    int neighbours = 1;
    if (keeps_order && g->levels[0].axis >= 0)
        neighbours = (int)pad_min(WIDEST_UNIT / common_unit(g->cell), common_unit(innermost_bits));
    g->cell *= neighbours;
    g->levels[0].size /= neighbours;
    if (!has_border) g->mode = PAD_EDGE; /* a copy or a crop, for which this mode does the least work */
    return neighbours;
}

/* As Axis.clipped. In edge mode, a window outside the output keeps its nearest element. */
static pad_axis clipped(pad_axis a, int mode) {
    const int64_t least = mode == PAD_EDGE;
    const int64_t first = pad_min(pad_max(-a.before, 0), a.kept - least);
    a.kept = pad_max(pad_min(a.kept, a.size - a.before) - first, least);
    a.start = a.kept ? a.start + first : 0;
    a.before = pad_min(pad_max(a.before, 0), a.size - least);
    return a;
}

static void measure_item(Geometry *g, const table *t, Py_ssize_t index, int neighbours) {
    item *it = item_at(g, index);
    int64_t stride = g->cell;
    it->origin = 0;
    for (int depth = 0; depth < g->rank; depth++) {
        const level *l = &g->levels[depth];
        pad_axis a = l->axis < 0 ? (pad_axis){l->size, 0, l->size, 0, l->size, 0, 0} : axis_at(t, index, l->axis);
        if (depth == 0 && neighbours > 1)
            a = (pad_axis){a.length / neighbours, a.start / neighbours, a.kept / neighbours, a.before / neighbours,
                           l->size, 0, 0};
        const pad_axis shown = clipped(a, g->mode);
        window *w = &it->windows[depth];
        if (g->mode == PAD_CONSTANT || g->mode == PAD_EDGE) {
            *w = (window){shown.before, shown.kept, l->gap ? l->gap + 1 : 0, stride};
            it->origin += shown.start * stride;
        } else {
            const int64_t period = pad_max(pad_period((pad_mode)g->mode, a.kept), 1);
            *w = (window){pad_phase(-a.before, period), a.kept, period, stride};
            it->origin += a.start * stride;
        }
        g->largest_offset = pad_max(g->largest_offset, l->size + 2 * w->period);
        stride *= a.length;
        if (index == 0) {
            g->straight_start = shown.before;
            g->straight_stop = shown.before + (l->gap ? 0 : shown.kept);
        }
    }
    it->bytes = stride;
    g->largest_offset = pad_max(g->largest_offset, stride);
}

static void measure_fill(Geometry *g, const table *t, const pad_plan *style) {
    g->fill_bytes = g->mode == PAD_CONSTANT ? style->fill_bytes : 1;
    g->plane_bytes = g->planes = 1;
    if (g->mode != PAD_CONSTANT || !style->after_channels) return;
    const int channels = t->rank - 1 - style->after_channels;
    g->fill_bytes = g->plane_bytes = style->width;
    g->planes = axis_at(t, 0, channels).size;
    for (int axis = channels + 1; axis < t->rank; axis++) g->plane_bytes *= axis_at(t, 0, axis).size;
}

/* A plan's axes become the table of a batch of one, in `room`. */
static int read_table(table *t, PyObject *axes, PyObject *gaps, int64_t *room) {
    if (PyArray_Check(axes)) {
        PyArrayObject *array = (PyArrayObject *)axes;
        if (check_table(array)) return -1;
        *t = (table){PyArray_DATA(array), PyArray_DIM(array, 1), (int)PyArray_DIM(array, 2), {0}};
        return 0;
    }
    pad_plan plan = {0};
    if (!PyTuple_Check(axes) || !gaps) return refuse("the axes are a table, or a tuple with gaps");
    if (read_axes(&plan, axes, gaps)) return -1;
    *t = (table){room, 1, plan.rank, {0}};
    for (int axis = 0; axis < plan.rank; axis++) {
        const pad_axis *a = &plan.axes[axis];
        const int64_t fields[] = {a->length, a->start, a->kept, a->before, a->size};
        for (int field = 0; field < AXIS_FIELDS; field++) room[field * plan.rank + axis] = fields[field];
        t->gaps[axis] = a->gap;
    }
    return 0;
}

static int set_up(Geometry *g, PyObject *args) {
    Py_ssize_t width;
    int channel_axis;
    PyObject *fill, *axes, *gaps = NULL;
    int64_t room[AXIS_FIELDS * PAD_MAX_RANK];
    pad_plan style;
    table t;
    if (!PyArg_ParseTuple(args, "niSOi|O!", &width, &g->mode, &fill, &axes, &channel_axis, &PyTuple_Type, &gaps))
        return -1;
    if (read_style(&style, width, g->mode, fill, channel_axis) || read_table(&t, axes, gaps, room)) return -1;
    if (style.after_channels && style.after_channels >= t.rank) return refuse("the channel axis is wrong");
    g->cell = g->output_bytes = width;
    for (int axis = 0; axis < t.rank; axis++) g->output_bytes *= axis_at(&t, 0, axis).size;
    if (g->output_bytes <= 0) return 0; /* It has no levels and no items, and never runs. */
    const int neighbours = merge_levels(g, &t);
    g->unit = common_unit(g->cell);
    g->largest_offset = g->output_bytes;
    g->count = t.count;
    g->items = PyMem_New(int64_t, (size_t)(t.count * item_fields(g)));
    if (!g->items) return PyErr_NoMemory(), -1;
    for (Py_ssize_t index = 0; index < t.count; index++) measure_item(g, &t, index, neighbours);
    measure_fill(g, &t, &style);
    return 0;
}

static PyObject *geometry_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    Geometry *self = (Geometry *)type->tp_alloc(type, 0);
    if (self && set_up(self, args)) Py_CLEAR(self);
    return (PyObject *)self;
}

static void geometry_free(Geometry *self) {
    PyMem_Free(self->items);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *geometry_items(Geometry *self, PyObject *unused) {
    (void)unused;
    const npy_intp shape[] = {self->count, item_fields(self)};
    PyArrayObject *items = (PyArrayObject *)PyArray_SimpleNew(2, shape, NPY_INT64);
    if (items && self->count) memcpy(PyArray_DATA(items), self->items, (size_t)PyArray_NBYTES(items));
    return (PyObject *)items;
}

static PyObject *geometry_sizes(Geometry *self, PyObject *unused) {
    (void)unused;
    int64_t sizes[PAD_MAX_RANK];
    for (int depth = 0; depth < self->rank; depth++) sizes[depth] = self->levels[depth].size;
    return to_list(sizes, self->rank);
}

static PyMethodDef methods[] = {
    {"plans", (PyCFunction)geometry_plans, METH_VARARGS, NULL},
    {"cuda_argument", (PyCFunction)geometry_cuda_argument, METH_VARARGS, NULL},
    {"_items", (PyCFunction)geometry_items, METH_NOARGS, NULL},
    {"_sizes", (PyCFunction)geometry_sizes, METH_NOARGS, NULL},
    {0},
};

#define MEMBER(name, type) {#name, type, offsetof(Geometry, name), READONLY, NULL}
static PyMemberDef members[] = {
    MEMBER(mode, T_INT),
    MEMBER(rank, T_INT),
    MEMBER(unit, T_INT),
    MEMBER(cell, T_LONGLONG),
    MEMBER(plane_bytes, T_LONGLONG),
    MEMBER(planes, T_LONGLONG),
    MEMBER(output_bytes, T_LONGLONG),
    MEMBER(largest_offset, T_LONGLONG),
    MEMBER(straight_start, T_LONGLONG),
    MEMBER(straight_stop, T_LONGLONG),
    {0},
};

PyTypeObject GeometryType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "padserve._native.Geometry",
    .tp_basicsize = sizeof(Geometry),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = geometry_new,
    .tp_dealloc = (destructor)geometry_free,
    .tp_methods = methods,
    .tp_members = members,
};
