/* sample_maps: the kernel behind a placement's maps. */
#include "binding.h"

#include "../letterbox/letterbox.h"

static bool is_line_of_doubles(PyArrayObject *array) {
    return PyArray_ISCARRAY_RO(array) && PyArray_NDIM(array) == 1 && PyArray_TYPE(array) == NPY_DOUBLE &&
           PyArray_SIZE(array) > 0;
}

static bool can_sample(PyArrayObject *y, bool is_nearest) {
    const int type = PyArray_TYPE(y), rank = PyArray_NDIM(y), width = (int)PyArray_ITEMSIZE(y);
    if (!PyArray_ISCARRAY_RO(y) || rank < 2 || PyDataType_REFCHK(PyArray_DESCR(y))) return false;
    if (PyArray_DIM(y, rank - 2) > INT32_MAX || PyArray_DIM(y, rank - 1) > INT32_MAX) return false;
    if (is_nearest) return width == 1 || width == 2 || width == 4 || width == 8;
    return type == NPY_UINT8 || type == NPY_FLOAT || type == NPY_DOUBLE;
}

PyObject *sample_maps(PyObject *module, PyObject *args) {
    (void)module;
    PyArrayObject *y, *rows, *columns, *out;
    int is_nearest;
    if (!PyArg_ParseTuple(args, "O!O!O!pO!", &PyArray_Type, &y, &PyArray_Type, &rows, &PyArray_Type, &columns,
                          &is_nearest, &PyArray_Type, &out))
        return NULL;
    if (!can_sample(y, is_nearest) || !is_line_of_doubles(rows) || !is_line_of_doubles(columns)) {
        refuse("these maps cannot be sampled");
        return NULL;
    }
    const int rank = PyArray_NDIM(y);
    const pad_sampling job = {
        .planes = PyArray_MultiplyList(PyArray_DIMS(y), rank - 2),
        .source = {PyArray_DIM(y, rank - 2), PyArray_DIM(y, rank - 1)},
        .size = {PyArray_SIZE(rows), PyArray_SIZE(columns)},
        .width = PyArray_ITEMSIZE(y),
        .is_nearest = is_nearest,
        .positions = {PyArray_DATA(rows), PyArray_DATA(columns)},
        .input = PyArray_DATA(y),
        .output = PyArray_DATA(out),
    };
    if (!PyArray_ISCARRAY(out) || PyArray_TYPE(out) != PyArray_TYPE(y) ||
        PyArray_SIZE(out) / job.size[0] / job.size[1] != job.planes) {
        refuse("out does not match the maps");
        return NULL;
    }
    PyThreadState *state = PyArray_NBYTES(out) >= RELEASE_GIL_BYTES ? PyEval_SaveThread() : NULL;
    const bool is_done = pad_isa_at(0)->sample(&job);
    if (state) PyEval_RestoreThread(state);
    return is_done ? Py_NewRef(Py_None) : PyErr_NoMemory();
}
