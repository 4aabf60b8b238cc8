/* The axes of a plain pad. In Python, this loop was a quarter of the time that a new shape takes. */
#include "binding.h"

static const long long MOST = 1LL << 56; /* core.dialects.MAX_AMOUNT */

static bool has_entries(PyObject *value, Py_ssize_t count) {
    return (PyList_CheckExact(value) || PyTuple_CheckExact(value)) && PySequence_Fast_GET_SIZE(value) == count;
}

/* -1 unless it is one of Python's own whole numbers, from 0 to MOST. */
static long long read_length(PyObject *value) {
    int overflows;
    const long long number = PyLong_CheckExact(value) ? PyLong_AsLongLongAndOverflow(value, &overflows) : -1;
    return number >= 0 && number <= MOST ? number : -1;
}

static PyObject *new_axis(PyTypeObject *type, PyObject *length, PyObject *before, PyObject *size) {
    PyObject *axis = type->tp_alloc(type, AXIS_FIELDS);
    if (!axis) return NULL;
    PyTuple_SET_ITEM(axis, 0, Py_NewRef(length));
    PyTuple_SET_ITEM(axis, 1, PyLong_FromLong(0));
    PyTuple_SET_ITEM(axis, 2, Py_NewRef(length));
    PyTuple_SET_ITEM(axis, 3, Py_NewRef(before));
    PyTuple_SET_ITEM(axis, 4, Py_NewRef(size));
    return axis;
}

PyObject *plain_axes(PyObject *module, PyObject *args) {
    (void)module;
    PyTypeObject *type;
    PyObject *shape, *rows;
    int copies, is_limited;
    if (!PyArg_ParseTuple(args, "O!O!Opp", &PyType_Type, &type, &PyTuple_Type, &shape, &rows, &copies, &is_limited))
        return NULL;
    if (!PyType_IsSubtype(type, &PyTuple_Type)) return refuse("an axis is a kind of tuple"), NULL;
    const Py_ssize_t rank = PyTuple_GET_SIZE(shape);
    if (rank > PAD_MAX_RANK || !has_entries(rows, rank)) Py_RETURN_NONE;
    int64_t befores[PAD_MAX_RANK], afters[PAD_MAX_RANK], sizes[PAD_MAX_RANK];
    for (Py_ssize_t index = 0; index < rank; index++) {
        PyObject *row = PySequence_Fast_GET_ITEM(rows, index);
        if (!has_entries(row, 2)) Py_RETURN_NONE;
        const int64_t length = read_length(PyTuple_GET_ITEM(shape, index));
        const int64_t before = befores[index] = read_length(PySequence_Fast_GET_ITEM(row, 0));
        const int64_t after = afters[index] = read_length(PySequence_Fast_GET_ITEM(row, 1));
        sizes[index] = before + length + after;
        if (length < 0 || before < 0 || after < 0 || sizes[index] > MOST) Py_RETURN_NONE;
        if (copies && pad_max(before, after) >= length && (!length || is_limited)) Py_RETURN_NONE;
    }
    PyObject *axes = PyTuple_New(rank), *pairs = PyList_New(rank), *lengths = PyTuple_New(rank), *result = NULL;
    Py_ssize_t made = 0;
    for (; axes && pairs && lengths && made < rank; made++) {
        PyObject *pair = Py_BuildValue("LL", (long long)befores[made], (long long)afters[made]);
        PyObject *size = PyLong_FromLongLong(sizes[made]);
        PyList_SET_ITEM(pairs, made, pair);
        PyTuple_SET_ITEM(lengths, made, size);
        if (!pair || !size) break;
        PyObject *axis = new_axis(type, PyTuple_GET_ITEM(shape, made), PyTuple_GET_ITEM(pair, 0), size);
        if (!axis) break;
        PyTuple_SET_ITEM(axes, made, axis);
    }
    if (axes && pairs && lengths && made == rank) result = PyTuple_Pack(3, axes, pairs, lengths);
    Py_XDECREF(axes);
    Py_XDECREF(pairs);
    Py_XDECREF(lengths);
    return result;
}
