/* LetterboxKernel: one compiled letterbox, called with a picture and an output. */
#include "binding.h"

#include "../letterbox/letterbox.h"

typedef struct {
    PyObject_HEAD
    pad_letterbox program; /* for a C-contiguous picture */
    const pad_isa *isa;
    int threads;
    PyObject *table;
} LetterboxKernel;

static bool is_sound(const pad_letterbox_plan *plan, Py_ssize_t table, Py_ssize_t affine, Py_ssize_t border) {
    const int64_t longest = 1 << 24;
    for (int axis = 0; axis < 2; axis++)
        if (plan->source[axis] < 1 || plan->source[axis] > INT32_MAX || plan->scaled[axis] < 1 ||
            plan->canvas[axis] < 1 || plan->canvas[axis] > longest || plan->corner[axis] < 0 ||
            plan->corner[axis] > plan->canvas[axis] - plan->scaled[axis])
            return false;
    return plan->channels >= (plan->reversed ? 3 : 1) && plan->channels <= PAD_CHANNELS && border == plan->channels &&
           plan->source[0] * plan->source[1] < INT64_MAX / PAD_CHANNELS &&
           (plan->width == 1 || plan->width == 2 || plan->width == 4) &&
           table == plan->channels * PAD_LEVELS * plan->width &&
           (!affine || (plan->width == sizeof(float) && affine == 2 * plan->channels * plan->width));
}

static PyObject *letterbox_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    long long source[2], scaled[2], canvas[2], corner[2], channels, width;
    int planar, reversed, threads;
    const char *affine, *border, *isa;
    Py_ssize_t affine_bytes, border_bytes;
    PyObject *table;
    if (!PyArg_ParseTuple(args, "(LL)(LL)(LL)(LL)LLppSy#y#si", &source[0], &source[1], &scaled[0], &scaled[1],
                          &canvas[0], &canvas[1], &corner[0], &corner[1], &channels, &width, &planar, &reversed, &table,
                          &affine, &affine_bytes, &border, &border_bytes, &isa, &threads))
        return NULL;
    pad_letterbox_plan plan = {
        .source = {source[0], source[1]},
        .scaled = {scaled[0], scaled[1]},
        .canvas = {canvas[0], canvas[1]},
        .corner = {corner[0], corner[1]},
        .channels = channels,
        .width = width,
        .planar = planar,
        .reversed = reversed,
        .is_affine = affine_bytes > 0,
        .table = (const uint8_t *)PyBytes_AS_STRING(table),
    };
    if (!is_sound(&plan, PyBytes_GET_SIZE(table), affine_bytes, border_bytes)) {
        refuse("the letterbox's plan is wrong");
        return NULL;
    }
    memcpy(plan.strides, (int64_t[]){plan.source[1] * plan.channels, plan.channels, 1}, sizeof plan.strides);
    memcpy(plan.border, border, (size_t)border_bytes);
    memcpy(plan.scale, affine, (size_t)affine_bytes / 2);
    memcpy(plan.bias, affine + affine_bytes / 2, (size_t)affine_bytes / 2);
    LetterboxKernel *self = (LetterboxKernel *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->table = Py_NewRef(table);
    self->threads = threads;
    if ((self->isa = find_isa(isa)) && !pad_compile_letterbox(&self->program, &plan)) PyErr_NoMemory();
    if (PyErr_Occurred()) Py_CLEAR(self);
    return (PyObject *)self;
}

static void letterbox_free(LetterboxKernel *self) {
    pad_release_letterbox(&self->program);
    Py_XDECREF(self->table);
    Py_TYPE(self)->tp_free(self);
}

/* Also sets the plan's strides to those of a strided picture. */
static bool matches(const memory *input, const memory *output, pad_letterbox_plan *plan) {
    const int64_t shape[3] = {plan->source[0], plan->source[1], plan->channels};
    if (input->bytes != shape[0] * shape[1] * shape[2]) return false;
    if (input->array && (PyArray_NDIM(input->array) < 2 || PyArray_NDIM(input->array) > 3)) return false;
    for (int axis = 0; input->array && axis < PyArray_NDIM(input->array); axis++) {
        if (PyArray_DIM(input->array, axis) != shape[axis] || PyArray_ITEMSIZE(input->array) != 1) return false;
        plan->strides[axis] = PyArray_STRIDE(input->array, axis);
    }
    return output->bytes == plan->canvas[0] * plan->canvas[1] * plan->channels * plan->width;
}

static void run_letterbox(const LetterboxKernel *self, const memory *input, const memory *output) {
    pad_letterbox_plan plan = self->program.plan;
    pad_letterbox strided;
    if (!matches(input, output, &plan)) {
        refuse("the picture or out does not match the plan");
    } else if (input->array && !pad_compile_letterbox(&strided, &plan)) {
        PyErr_NoMemory();
    } else {
        PyThreadState *state = output->bytes >= RELEASE_GIL_BYTES ? PyEval_SaveThread() : NULL;
        const pad_letterbox *program = input->array ? &strided : &self->program;
        pad_run_letterbox(program, self->isa, input->data, output->data, self->threads);
        if (state) PyEval_RestoreThread(state);
        if (input->array) pad_release_letterbox(&strided);
    }
}

static PyObject *letterbox_call(LetterboxKernel *self, PyObject *args, PyObject *keywords) {
    (void)keywords;
    PyObject *source, *target;
    memory input, output;
    if (!PyArg_UnpackTuple(args, "kernel", 2, 2, &source, &target) || open_memory(source, &input, false)) return NULL;
    if (open_memory(target, &output, true) == 0) {
        run_letterbox(self, &input, &output);
        close_memory(&output);
    }
    close_memory(&input);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

PyTypeObject LetterboxKernelType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "padserve._native.LetterboxKernel",
    .tp_basicsize = sizeof(LetterboxKernel),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = letterbox_new,
    .tp_dealloc = (destructor)letterbox_free,
    .tp_call = (ternaryfunc)letterbox_call,
};
