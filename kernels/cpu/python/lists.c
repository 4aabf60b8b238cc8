/* Python's lists as arrays, where every number plainly fits. The rest, and every refusal, is left to core/numbers.py. */
#include "binding.h"

#include <float.h>
#include <math.h>

static const long long EXACT_IN_A_DOUBLE = 1LL << 53;

static inline bool is_sequence(PyObject *object) { return PyList_CheckExact(object) || PyTuple_CheckExact(object); }

static inline bool read_integer(PyObject *object, long long *value) {
    int overflows = 1;
    if (PyLong_CheckExact(object)) *value = PyLong_AsLongLongAndOverflow(object, &overflows);
    return !overflows;
}

static inline bool read_truth(PyObject *object, long long *value) {
    *value = object == Py_True;
    return PyBool_Check(object) || read_integer(object, value);
}

static inline bool read_real(PyObject *object, double *value) {
    long long whole;
    if (PyFloat_CheckExact(object)) *value = PyFloat_AS_DOUBLE(object);
    else if (read_integer(object, &whole) && whole >= -EXACT_IN_A_DOUBLE && whole <= EXACT_IN_A_DOUBLE) *value = (double)whole;
    else return false;
    return true;
}

#define STORE_ALL(type, value_type, read, fits)                    \
    for (Py_ssize_t index = 0; index < count; index++) {           \
        value_type value = 0;                                      \
        if (!read(numbers[index], &value) || !(fits)) return false; \
        ((type *)out)[index] = (type)value;                        \
    }                                                              \
    return true
#define STORE_INTEGERS(type) STORE_ALL(type, long long, read_integer, (long long)(type)value == value)

static bool store(PyObject *const *numbers, Py_ssize_t count, int type, char *out) {
    switch (type) {
    case NPY_INT8: STORE_INTEGERS(int8_t);
    case NPY_INT16: STORE_INTEGERS(int16_t);
    case NPY_INT32: STORE_INTEGERS(int32_t);
    case NPY_INT64: STORE_INTEGERS(int64_t);
    case NPY_UINT8: STORE_INTEGERS(uint8_t);
    case NPY_UINT16: STORE_INTEGERS(uint16_t);
    case NPY_UINT32: STORE_INTEGERS(uint32_t);
    case NPY_UINT64: STORE_ALL(uint64_t, long long, read_integer, value >= 0);
    case NPY_BOOL: STORE_ALL(npy_bool, long long, read_truth, value == 0 || value == 1);
    case NPY_FLOAT32: STORE_ALL(float, double, read_real, fabs(value) <= FLT_MAX || isinf(value));
    case NPY_FLOAT64: STORE_ALL(double, double, read_real, true);
    default: return false;
    }
}

static bool fill(PyArrayObject *array, PyObject *list, int axis, char *out) {
    if (!is_sequence(list) || PySequence_Fast_GET_SIZE(list) != PyArray_DIM(array, axis)) return false;
    PyObject *const *entries = PySequence_Fast_ITEMS(list);
    if (axis == PyArray_NDIM(array) - 1) return store(entries, PyArray_DIM(array, axis), PyArray_TYPE(array), out);
    for (npy_intp index = 0; index < PyArray_DIM(array, axis); index++)
        if (!fill(array, entries[index], axis + 1, out + index * PyArray_STRIDE(array, axis))) return false;
    return true;
}

/* NULL with no exception for a list that is not plain. The shape is read off the first entries. */
static PyObject *to_array(PyObject *list, PyArray_Descr *dtype) {
    npy_intp shape[PAD_MAX_RANK];
    int rank = 0;
    for (PyObject *inner = list; inner && is_sequence(inner); rank++) {
        if (rank == PAD_MAX_RANK) return NULL;
        shape[rank] = PySequence_Fast_GET_SIZE(inner);
        inner = shape[rank] ? PySequence_Fast_ITEMS(inner)[0] : NULL;
    }
    if (!rank && !PyLong_Check(list) && !PyFloat_CheckExact(list)) return NULL;
    PyArrayObject *array = (PyArrayObject *)PyArray_Empty(rank, shape, (PyArray_Descr *)Py_NewRef(dtype), 0);
    if (!array) {
        PyErr_Clear(); /* A ragged list may have looked far larger than it is. */
        return NULL;
    }
    char *out = PyArray_BYTES(array);
    if (!(rank ? fill(array, list, 0, out) : store(&list, 1, PyArray_TYPE(array), out))) Py_CLEAR(array);
    return (PyObject *)array;
}

PyObject *read_lists(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *lists;
    PyArray_Descr *dtype;
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &lists, &PyArrayDescr_Type, &dtype)) return NULL;
    PyObject *arrays = PyTuple_New(PyTuple_GET_SIZE(lists));
    for (Py_ssize_t index = 0; arrays && index < PyTuple_GET_SIZE(lists); index++) {
        PyObject *array = PyArray_ISNBO(dtype->byteorder) ? to_array(PyTuple_GET_ITEM(lists, index), dtype) : NULL;
        if (!array) {
            Py_DECREF(arrays);
            Py_RETURN_NONE;
        }
        PyTuple_SET_ITEM(arrays, index, array);
    }
    return arrays;
}

static bool are_numbers(PyObject *value, int depth) {
    if (PyLong_Check(value) || PyFloat_CheckExact(value)) return true;
    if (!is_sequence(value) || depth > PAD_MAX_RANK) return false;
    for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(value); index++)
        if (!are_numbers(PySequence_Fast_GET_ITEM(value, index), depth + 1)) return false;
    return true;
}

PyObject *holds_only_numbers(PyObject *module, PyObject *list) {
    (void)module;
    return PyBool_FromLong(are_numbers(list, 0));
}
