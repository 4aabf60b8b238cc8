/* PadKernel: one compiled plan, called with a source and an output. */
#include "binding.h"

/* The fields of core.plan.Axis, in order. */
enum { LENGTH, START, KEPT, BEFORE, SIZE };

void run_program(const Kernel *kernel, const pad_program *program, const uint8_t *input, uint8_t *output) {
    PyThreadState *state = program->output_bytes >= RELEASE_GIL_BYTES ? PyEval_SaveThread() : NULL;
    pad_run(program, kernel->isa, input, output, kernel->threads);
    if (state) PyEval_RestoreThread(state);
}

static int read_number(PyObject *tuple, Py_ssize_t index, int64_t *number) {
    *number = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple, index));
    return *number == -1 && PyErr_Occurred() ? -1 : 0;
}

static int read_axis(PyObject *fields, pad_axis *axis) {
    if (!PyTuple_Check(fields) || PyTuple_GET_SIZE(fields) != AXIS_FIELDS) return refuse("an axis has five fields");
    if (read_number(fields, LENGTH, &axis->length)) return -1;
    if (read_number(fields, START, &axis->start)) return -1;
    if (read_number(fields, KEPT, &axis->kept)) return -1;
    if (read_number(fields, BEFORE, &axis->before)) return -1;
    return read_number(fields, SIZE, &axis->size);
}

/* `gaps` is empty, or has a number for each axis. */
int read_axes(pad_plan *plan, PyObject *axes, PyObject *gaps) {
    const Py_ssize_t rank = PyTuple_GET_SIZE(axes);
    const bool has_gaps = PyTuple_GET_SIZE(gaps) > 0;
    if (rank > PAD_MAX_RANK) return refuse("the plan has too many axes");
    if (has_gaps && PyTuple_GET_SIZE(gaps) != rank) return refuse("the gaps are wrong");
    plan->rank = (int)rank;
    for (Py_ssize_t index = 0; index < rank; index++) {
        pad_axis *axis = &plan->axes[index];
        if (read_axis(PyTuple_GET_ITEM(axes, index), axis)) return -1;
        if (has_gaps && read_number(gaps, index, &axis->gap)) return -1;
    }
    return 0;
}

/* Reads the constructor's arguments into a kernel that is all zeros, and compiles its plan. */
static int set_up(Kernel *self, PyObject *args) {
    Py_ssize_t width;
    int mode, channel_axis;
    PyObject *fill, *axes, *gaps;
    const char *isa;
    if (!PyArg_ParseTuple(args, "niSO!iO!si", &width, &mode, &fill, &PyTuple_Type, &axes, &channel_axis, &PyTuple_Type,
                          &gaps, &isa, &self->threads))
        return -1;
    self->fill = Py_NewRef(fill); /* the plan points into it */
    self->isa = find_isa(isa);
    if (!self->isa) return -1;
    if (read_style(&self->plan, width, mode, fill, channel_axis)) return -1;
    if (read_axes(&self->plan, axes, gaps)) return -1;
    int64_t output_bytes;
    if (check_axes(&self->plan, &self->input_bytes, &output_bytes)) return -1;
    pad_contiguous_strides(&self->plan);
    pad_compile(&self->program, &self->plan, self->isa);
    return 0;
}

static PyObject *kernel_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    Kernel *self = (Kernel *)type->tp_alloc(type, 0);
    if (self && set_up(self, args)) Py_CLEAR(self);
    return (PyObject *)self;
}

static void kernel_free(Kernel *self) {
    pad_release(&self->program);
    Py_XDECREF(self->fill);
    Py_TYPE(self)->tp_free(self);
}

/* `plan` has the input's strides. Where they are not those of C order, the axes merge differently, so the kernel's own
 * program does not fit. */
static int run_between(const Kernel *self, const pad_plan *plan, const memory *input, const memory *output) {
    if (output->bytes != self->program.output_bytes) return refuse("out does not match the plan");
    if (!input->array) {
        run_program(self, &self->program, input->data, output->data);
        return 0;
    }
    pad_program strided;
    pad_compile(&strided, plan, self->isa);
    run_program(self, &strided, input->data, output->data);
    pad_release(&strided);
    return 0;
}

static PyObject *kernel_call(Kernel *self, PyObject *args, PyObject *keywords) {
    (void)keywords;
    PyObject *source, *target;
    if (!PyArg_UnpackTuple(args, "kernel", 2, 2, &source, &target)) return NULL;
    memory input, output;
    pad_plan plan = self->plan;
    if (open_input(source, &input, &plan)) return NULL;
    int status = open_memory(target, &output, true);
    if (status == 0) {
        status = run_between(self, &plan, &input, &output);
        close_memory(&output);
    }
    close_memory(&input);
    return status ? NULL : Py_NewRef(Py_None);
}

PyTypeObject KernelType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "padserve._native.PadKernel",
    .tp_basicsize = sizeof(Kernel),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = kernel_new,
    .tp_dealloc = (destructor)kernel_free,
    .tp_call = (ternaryfunc)kernel_call,
};
