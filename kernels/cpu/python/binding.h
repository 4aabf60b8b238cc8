/* The module padserve._native. app/padserve/_native.pyi documents what it offers. */
#ifndef BINDING_H
#define BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL padserve_numpy
#ifndef IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "../pad.h"

/* Below this, giving up the GIL costs more than the pad. */
enum { RELEASE_GIL_BYTES = 1 << 17 };
enum { AXIS_FIELDS = 5 }; /* of core.plan.Axis */

typedef struct {
    PyObject_HEAD
    pad_plan plan;
    pad_program program; /* for a C-contiguous input */
    int64_t input_bytes;
    const pad_isa *isa;
    int threads;
    PyObject *fill;
} Kernel;

/* A tensor's bytes, from a NumPy array or any contiguous buffer. `array` is NULL unless it is strided. */
typedef struct {
    uint8_t *data;
    int64_t bytes;
    PyArrayObject *array;
    Py_buffer buffer;
} memory;

extern PyTypeObject GeometryType, KernelType, LetterboxKernelType, RunnerType;

int open_memory(PyObject *object, memory *found, bool writable);
int open_input(PyObject *object, memory *found, pad_plan *plan);
int read_style(pad_plan *plan, Py_ssize_t width, int mode, PyObject *fill, int channel_axis);
int read_axes(pad_plan *plan, PyObject *axes, PyObject *gaps);
int check_table(PyArrayObject *table); /* a BatchPlan's axes */
int check_axes(const pad_plan *plan, int64_t *input_bytes, int64_t *output_bytes);
const pad_isa *find_isa(const char *name);
void run_program(const Kernel *kernel, const pad_program *program, const uint8_t *input, uint8_t *output);
PyObject *run_batch(PyObject *module, PyObject *args);
PyObject *sample_maps(PyObject *module, PyObject *args);
PyObject *any_overlaps(PyObject *module, PyObject *args);
PyObject *map_pages(PyObject *module, PyObject *args);
PyObject *plain_axes(PyObject *module, PyObject *args);
PyObject *item_shapes(PyObject *module, PyObject *args);
PyObject *read_lists(PyObject *module, PyObject *args);
PyObject *holds_only_numbers(PyObject *module, PyObject *list);
PyObject *plain_spelling(PyObject *module, PyObject *values);
PyObject *pad_tensor(const Kernel *kernel, PyObject *tensor);
PyObject *host_views(PyObject *module, PyObject *args);
PyObject *cuda_address(PyObject *module, PyObject *tensor);
PyObject *cuda_launch(PyObject *module, PyObject *args);
PyObject *cuda_addresses(PyObject *module, PyObject *args);
PyObject *tensor_shapes(PyObject *module, PyObject *args);
bool find_tensor_bounds(PyObject *tensor, uintptr_t *low, uintptr_t *high);
PyObject *to_list(const int64_t *numbers, Py_ssize_t count);
/* The fields of core.batch.Shapes, from its first. It takes over the reference. */
PyObject *with_extremes(PyArrayObject *shapes);

static inline void close_memory(memory *found) {
    if (found->buffer.obj) PyBuffer_Release(&found->buffer);
}

static inline int refuse(const char *message) {
    PyErr_SetString(PyExc_ValueError, message);
    return -1;
}

#endif
