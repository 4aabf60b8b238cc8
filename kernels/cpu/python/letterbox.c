/* LetterboxKernel: one compiled letterbox, called with a picture and an output. */
#include "binding.h"

#include "../antialias/antialias.h"

typedef struct {
    PyObject_HEAD
    pad_letterbox program;
    const pad_isa *isa;
    int threads;
    PyObject *windows, *table;
} LetterboxKernel;

/* The fields of core.frames.Channel, in order. */
enum { ARRAY, OFFSET, PIXEL_STRIDE, ROW_STRIDE, PAIR_STRIDE, HALVED_Y, HALVED_X, CHANNEL_FIELDS };
enum { LONGEST_CANVAS = 1 << 24, LONGEST_SCALED = 1 << 30 };

static bool is_within(int64_t value, int64_t least, int64_t most) { return least <= value && value <= most; }

/* Within these limits no tap's arithmetic overflows, and every tap is clamped to the picture. */
static bool is_window_sound(const pad_window *window, int64_t canvas) {
    const int64_t room = canvas - window->scaled;
    return is_within(window->start, -LONGEST_SCALED, LONGEST_SCALED) && is_within(window->side, 1, INT32_MAX + 1LL) &&
           is_within(window->scaled, 1, LONGEST_SCALED) &&
           is_within(window->corner, pad_min(room, 0), pad_max(room, 0));
}

static bool is_sound(const pad_letterbox_plan *plan) {
    const int64_t longest = plan->filter_radius ? PAD_LONGEST_FILTERED : INT32_MAX;
    if (!is_within(plan->filter_radius, 0, PAD_LANCZOS)) return false;
    for (int axis = 0; axis < 2; axis++)
        if (!is_within(plan->source[axis], 1, longest) || !is_within(plan->canvas[axis], 1, LONGEST_CANVAS))
            return false;
    for (int64_t index = 0; index < 2 * plan->canvases; index++)
        if (!is_window_sound(&plan->windows[index], plan->canvas[index % 2])) return false;
    return is_within(plan->channels, 1, PAD_CHANNELS) && (!plan->is_yuv || plan->channels == 3) &&
           (plan->width == 1 || plan->width == 2 || plan->width == 4) && (!plan->is_affine || plan->width == 4);
}

static int read_plan(LetterboxKernel *self, PyObject *args, pad_letterbox_plan *plan) {
    long long source[2], canvas[2], channels, width, filter_radius;
    int planar, is_nearest;
    PyObject *format, *reversed; /* a call's channels say all that these do */
    const char *matrix, *affine, *border, *isa;
    Py_ssize_t matrix_bytes, affine_bytes, border_bytes;
    PyObject *windows, *table;
    if (!PyArg_ParseTuple(args, "(LL)(LL)SOLOpLy#LpSy#y#si", &source[0], &source[1], &canvas[0], &canvas[1], &windows,
                          &format, &channels, &reversed, &is_nearest, &filter_radius, &matrix, &matrix_bytes, &width,
                          &planar, &table, &affine, &affine_bytes, &border, &border_bytes, &isa, &self->threads))
        return -1;
    self->windows = Py_NewRef(windows);
    self->table = Py_NewRef(table);
    *plan = (pad_letterbox_plan){
        .source = {source[0], source[1]},
        .canvas = {canvas[0], canvas[1]},
        .canvases = PyBytes_GET_SIZE(windows) / (Py_ssize_t)sizeof(pad_window[2]),
        .channels = channels,
        .width = width,
        .planar = planar,
        .is_nearest = is_nearest,
        .filter_radius = filter_radius,
        .is_affine = affine_bytes > 0,
        .is_yuv = matrix_bytes > 0,
        .windows = (const pad_window *)PyBytes_AS_STRING(windows),
        .table = (const uint8_t *)PyBytes_AS_STRING(table),
    };
    if (!is_sound(plan) || PyBytes_GET_SIZE(table) != channels * PAD_LEVELS * width ||
        border_bytes != channels * width || (plan->is_affine && affine_bytes != 2 * channels * width) ||
        (plan->is_yuv && matrix_bytes != sizeof plan->matrix))
        return refuse("the letterbox's plan is wrong");
    memcpy(&plan->matrix, matrix, (size_t)matrix_bytes);
    memcpy(plan->border, border, (size_t)border_bytes);
    memcpy(plan->scale, affine, (size_t)affine_bytes / 2);
    memcpy(plan->bias, affine + affine_bytes / 2, (size_t)affine_bytes / 2);
    return (self->isa = find_isa(isa)) ? 0 : -1;
}

static PyObject *letterbox_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    LetterboxKernel *self = (LetterboxKernel *)type->tp_alloc(type, 0);
    pad_letterbox_plan plan;
    if (self && read_plan(self, args, &plan)) Py_CLEAR(self);
    if (self) pad_compile_letterbox(&self->program, &plan);
    return (PyObject *)self;
}

static void letterbox_free(LetterboxKernel *self) {
    Py_XDECREF(self->windows);
    Py_XDECREF(self->table);
    Py_TYPE(self)->tp_free(self);
}

/* Offsets from an array's first element. */
typedef struct {
    int64_t lowest, highest;
} span;

static span extend(span reach, int64_t by) {
    return (span){reach.lowest + pad_min(by, 0), reach.highest + pad_max(by, 0)};
}

/* Whether all of a channel's samples lie within the bytes that the array spans. */
static bool lies_in(PyArrayObject *array, const pad_channel *channel, int64_t offset, const int64_t *source) {
    span held = {0, 0};
    for (int axis = 0; axis < PyArray_NDIM(array); axis++)
        held = extend(held, (PyArray_DIM(array, axis) - 1) * PyArray_STRIDE(array, axis));
    const int64_t last_row = (source[0] - 1) >> channel->halved[0], last_column = (source[1] - 1) >> channel->halved[1];
    const int64_t outermost[] = {0, pad_min(1, last_row), pad_max(last_row - 1, 0), last_row};
    for (int index = 0; index < 4; index++) {
        const int64_t first = offset + pad_row_offset(channel, outermost[index]);
        const span row = extend((span){first, first}, last_column * channel->pixel_stride);
        if (row.lowest < held.lowest || row.highest > held.highest) return false;
    }
    return PyArray_SIZE(array) > 0 && PyArray_ITEMSIZE(array) == 1;
}

static bool read_channel(const pad_letterbox_plan *plan, PyObject *arrays, PyObject *fields, pad_channel *channel) {
    int64_t f[CHANNEL_FIELDS];
    if (!PyTuple_Check(fields) || PyTuple_GET_SIZE(fields) != CHANNEL_FIELDS) return false;
    for (int index = 0; index < CHANNEL_FIELDS; index++) f[index] = PyLong_AsLongLong(PyTuple_GET_ITEM(fields, index));
    if (PyErr_Occurred() || !is_within(f[ARRAY], 0, PyTuple_GET_SIZE(arrays) - 1)) return false;
    PyArrayObject *array = (PyArrayObject *)PyTuple_GET_ITEM(arrays, f[ARRAY]);
    *channel = (pad_channel){NULL, f[PIXEL_STRIDE], f[ROW_STRIDE], f[PAIR_STRIDE], {!!f[HALVED_Y], !!f[HALVED_X]}};
    if (!PyArray_Check(array) || !lies_in(array, channel, f[OFFSET], plan->source)) return false;
    channel->first = (const uint8_t *)PyArray_DATA(array) + f[OFFSET];
    return true;
}

static void run_letterbox(const LetterboxKernel *self, PyObject *arrays, PyObject *layout, const memory *output) {
    const pad_letterbox_plan *plan = &self->program.plan;
    const int64_t canvas_bytes = plan->canvas[0] * plan->canvas[1] * plan->channels * plan->width;
    pad_channel channels[PAD_CHANNELS];
    bool matches = PyTuple_Check(arrays) && PyTuple_Check(layout) && PyTuple_GET_SIZE(layout) == plan->channels &&
                   output->bytes / canvas_bytes == plan->canvases;
    for (int index = 0; matches && index < plan->channels; index++)
        matches = read_channel(plan, arrays, PyTuple_GET_ITEM(layout, index), &channels[index]);
    if (!matches) {
        refuse("the picture or out does not match the plan");
        return;
    }
    const int64_t filtered_pixels = plan->filter_radius ? plan->source[0] * plan->source[1] : 0;
    PyThreadState *state = output->bytes + filtered_pixels >= RELEASE_GIL_BYTES ? PyEval_SaveThread() : NULL;
    const bool is_done = pad_run_letterbox(&self->program, self->isa, channels, output->data, self->threads);
    if (state) PyEval_RestoreThread(state);
    if (!is_done) PyErr_NoMemory();
}

static PyObject *letterbox_call(LetterboxKernel *self, PyObject *args, PyObject *keywords) {
    (void)keywords;
    PyObject *arrays, *layout, *target;
    memory output;
    if (!PyArg_UnpackTuple(args, "kernel", 3, 3, &arrays, &layout, &target)) return NULL;
    if (open_memory(target, &output, true)) return NULL;
    run_letterbox(self, arrays, layout, &output);
    close_memory(&output);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *device_filters(LetterboxKernel *self, PyObject *most_bytes) {
    pad_device_table table = {.limit = pad_min(PyLong_AsLongLong(most_bytes), INT32_MAX) / (int64_t)sizeof(pad_four)};
    if (PyErr_Occurred() || (!self->program.plan.filter_radius && refuse("the plan has no filter"))) return NULL;
    PyObject *result;
    if (pad_make_device_table(&table, &self->program, self->isa))
        result = PyBytes_FromStringAndSize((const char *)table.entries, table.count * (Py_ssize_t)sizeof(pad_four));
    else result = table.count > table.limit ? Py_NewRef(Py_None) : PyErr_NoMemory();
    free(table.entries);
    return result;
}

static PyMethodDef methods[] = {{"device_filters", (PyCFunction)device_filters, METH_O, NULL}, {0}};

PyTypeObject LetterboxKernelType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "padserve._native.LetterboxKernel",
    .tp_basicsize = sizeof(LetterboxKernel),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = letterbox_new,
    .tp_dealloc = (destructor)letterbox_free,
    .tp_call = (ternaryfunc)letterbox_call,
    .tp_methods = methods,
};
