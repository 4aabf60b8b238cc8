/* Kernel: one compiled plan, called with a source and an output. */
#include "binding.h"

void run_program(const Kernel *kernel, const pad_program *program, const uint8_t *input, uint8_t *output) {
    PyThreadState *state = program->output_bytes >= RELEASE_GIL_BYTES ? PyEval_SaveThread() : NULL;
    pad_run(program, kernel->isa, input, output, kernel->threads);
    if (state) PyEval_RestoreThread(state);
}

static int read_axes(pad_plan *plan, PyObject *axes, PyObject *gaps) {
    if (PyTuple_GET_SIZE(gaps) && PyTuple_GET_SIZE(gaps) != PyTuple_GET_SIZE(axes)) return refuse("the gaps are wrong");
    if (PyTuple_GET_SIZE(axes) > PAD_MAX_RANK) return refuse("the plan has too many axes");
    for (; plan->rank < PyTuple_GET_SIZE(axes); plan->rank++) {
        PyObject *axis = PyTuple_GET_ITEM(axes, plan->rank);
        if (!PyTuple_Check(axis) || PyTuple_GET_SIZE(axis) != 5) return refuse("an axis has five fields");
        long long f[6] = {0};
        for (int field = 0; field < (PyTuple_GET_SIZE(gaps) ? 6 : 5); field++) {
            f[field] = PyLong_AsLongLong(field < 5 ? PyTuple_GET_ITEM(axis, field) : PyTuple_GET_ITEM(gaps, plan->rank));
            if (f[field] == -1 && PyErr_Occurred()) return -1;
        }
        plan->axes[plan->rank] = (pad_axis){f[0], f[1], f[2], f[3], f[4], 0, f[5]};
    }
    return 0;
}

static PyObject *kernel_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    Py_ssize_t width;
    int mode, channel_axis, threads;
    PyObject *fill, *axes, *gaps;
    const char *isa;
    if (!PyArg_ParseTuple(args, "niSO!iO!si", &width, &mode, &fill, &PyTuple_Type, &axes, &channel_axis, &PyTuple_Type,
                          &gaps, &isa, &threads))
        return NULL;
    Kernel *self = (Kernel *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->fill = Py_NewRef(fill);
    self->threads = threads;
    int64_t output_bytes;
    if (!(self->isa = find_isa(isa)) || read_style(&self->plan, width, mode, fill, channel_axis) ||
        read_axes(&self->plan, axes, gaps) || check_axes(&self->plan, &self->input_bytes, &output_bytes)) {
        Py_DECREF(self);
        return NULL;
    }
    pad_contiguous_strides(&self->plan);
    pad_compile(&self->program, &self->plan, self->isa);
    return (PyObject *)self;
}

static void kernel_free(Kernel *self) {
    pad_release(&self->program);
    Py_XDECREF(self->fill);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *kernel_call(Kernel *self, PyObject *args, PyObject *keywords) {
    (void)keywords;
    PyObject *source, *target;
    memory input, output;
    pad_plan plan = self->plan;
    if (!PyArg_UnpackTuple(args, "kernel", 2, 2, &source, &target) || open_input(source, &input, &plan)) return NULL;
    if (open_memory(target, &output, true) == 0) {
        if (output.bytes != self->program.output_bytes) {
            refuse("out does not match the plan");
        } else if (input.array) { /* other strides merge differently */
            pad_program program;
            pad_compile(&program, &plan, self->isa);
            run_program(self, &program, input.data, output.data);
            pad_release(&program);
        } else {
            run_program(self, &self->program, input.data, output.data);
        }
        close_memory(&output);
    }
    close_memory(&input);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

PyTypeObject KernelType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "padserve._native.Kernel",
    .tp_basicsize = sizeof(Kernel),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = kernel_new,
    .tp_dealloc = (destructor)kernel_free,
    .tp_call = (ternaryfunc)kernel_call,
};
