/* Runner: run(x, out=y) with no Python in between, when x and y are just what was configured. */
#include "binding.h"

typedef struct {
    PyObject_HEAD
    Kernel *kernel;
    PyArray_Descr *dtype;
} Runner;

static PyObject *out_keyword;

static PyObject *runner_attach(Runner *self, PyObject *args) {
    Kernel *kernel;
    PyArray_Descr *dtype;
    if (!PyArg_ParseTuple(args, "O!O!", &KernelType, &kernel, &PyArrayDescr_Type, &dtype)) return NULL;
    if (self->kernel || PyDataType_REFCHK(dtype) || PyDataType_ELSIZE(dtype) != kernel->plan.width) {
        refuse("a runner takes one kernel, with a dtype of its width");
        return NULL;
    }
    if (!out_keyword && !(out_keyword = PyUnicode_InternFromString("out"))) return NULL;
    self->kernel = (Kernel *)Py_NewRef(kernel);
    self->dtype = (PyArray_Descr *)Py_NewRef(dtype);
    Py_RETURN_NONE;
}

static void runner_free(Runner *self) {
    Py_XDECREF(self->kernel);
    Py_XDECREF(self->dtype);
    Py_TYPE(self)->tp_free(self);
}

static bool is_exact(const Runner *self, PyObject *object, bool output) {
    PyArrayObject *array = (PyArrayObject *)object;
    const pad_plan *plan = &self->kernel->plan;
    if (!PyArray_CheckExact(object) || PyArray_DESCR(array) != self->dtype || PyArray_NDIM(array) != plan->rank ||
        !PyArray_IS_C_CONTIGUOUS(array) || (output && !PyArray_ISWRITEABLE(array)))
        return false;
    for (int axis = 0; axis < plan->rank; axis++)
        if (PyArray_DIM(array, axis) != (output ? plan->axes[axis].size : plan->axes[axis].length)) return false;
    return true;
}

static bool are_apart(const Kernel *kernel, PyObject *source, PyObject *out) {
    uintptr_t from = (uintptr_t)PyArray_DATA((PyArrayObject *)source);
    uintptr_t to = (uintptr_t)PyArray_DATA((PyArrayObject *)out);
    return from + (uintptr_t)kernel->input_bytes <= to || to + (uintptr_t)kernel->program.output_bytes <= from;
}

static PyObject *new_output(const Runner *self) {
    npy_intp shape[PAD_MAX_RANK];
    for (int axis = 0; axis < self->kernel->plan.rank; axis++) shape[axis] = self->kernel->plan.axes[axis].size;
    Py_INCREF(self->dtype);
    return PyArray_Empty(self->kernel->plan.rank, shape, self->dtype, 0);
}

static PyObject *runner_call(Runner *self, PyObject *args, PyObject *keywords) {
    Py_ssize_t positional = PyTuple_GET_SIZE(args), given = positional + (keywords ? PyDict_GET_SIZE(keywords) : 0);
    if (self->kernel && positional >= 1 && given <= 2) {
        PyObject *source = PyTuple_GET_ITEM(args, 0);
        PyObject *out = given == 1        ? Py_None
                        : positional == 2 ? PyTuple_GET_ITEM(args, 1)
                                          : PyDict_GetItem(keywords, out_keyword);
        if (out && is_exact(self, source, false) &&
            (out == Py_None || (is_exact(self, out, true) && are_apart(self->kernel, source, out)))) {
            out = out == Py_None ? new_output(self) : Py_NewRef(out);
            if (out)
                run_program(self->kernel, &self->kernel->program, PyArray_DATA((PyArrayObject *)source),
                            PyArray_DATA((PyArrayObject *)out));
            return out;
        }
    }
    PyObject *general = PyObject_GetAttrString((PyObject *)self, "run");
    PyObject *result = general ? PyObject_Call(general, args, keywords) : NULL;
    Py_XDECREF(general);
    return result;
}

static PyObject *runner_pad_tensor(Runner *self, PyObject *tensor) {
    return self->kernel ? pad_tensor(self->kernel, tensor) : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"_attach", (PyCFunction)runner_attach, METH_VARARGS, NULL},
    {"pad_tensor", (PyCFunction)runner_pad_tensor, METH_O, NULL},
    {0},
};

PyTypeObject RunnerType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "padserve._native.Runner",
    .tp_basicsize = sizeof(Runner),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = (destructor)runner_free,
    .tp_call = (ternaryfunc)runner_call,
    .tp_methods = methods,
};
