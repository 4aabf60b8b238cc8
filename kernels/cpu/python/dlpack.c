/* Tensors of other libraries, read from their DLPack capsules: asking each one in Python would cost more than the pad. */
#include "binding.h"

enum { DEVICE_CPU = 1, DEVICE_PINNED = 3 };

/* The start of what a capsule named "dltensor" points to. */
typedef struct {
    uint8_t *data;
    int32_t device_type, device_id, rank;
    struct {
        uint8_t code, bits;
        uint16_t lanes;
    } dtype;
    const int64_t *shape, *strides; /* the strides count elements, and may be NULL for C order */
    uint64_t byte_offset;
} tensor;

static const tensor *read_capsule(PyObject *capsule) { return PyCapsule_GetPointer(capsule, "dltensor"); }

static bool are_alike(const tensor *first, const tensor *other) {
    return first->dtype.code == other->dtype.code && first->dtype.bits == other->dtype.bits &&
           first->rank == other->rank;
}

static bool is_empty(const tensor *t) {
    for (int axis = 0; axis < t->rank; axis++)
        if (!t->shape[axis]) return true;
    return false;
}

static bool is_contiguous(const tensor *t) {
    int64_t stride = 1;
    for (int axis = t->rank - 1; t->strides && axis >= 0; stride *= t->shape[axis--])
        if (t->shape[axis] > 1 && t->strides[axis] != stride) return is_empty(t);
    return true;
}

static bool has_data(const tensor *t) { return t->data || is_empty(t); }

static bool is_on_host(const tensor *t) { return t->device_type == DEVICE_CPU || t->device_type == DEVICE_PINNED; }

/* The array keeps the capsule, and so the tensor's memory. */
static PyObject *view_of(PyObject *capsule, const tensor *t, PyArray_Descr *dtype) {
    const npy_intp width = PyDataType_ELSIZE(dtype);
    npy_intp shape[NPY_MAXDIMS], strides[NPY_MAXDIMS];
    if (!is_on_host(t) || !has_data(t) || t->rank > NPY_MAXDIMS ||
        t->dtype.bits * t->dtype.lanes != 8 * width || PyDataType_REFCHK(dtype)) {
        refuse("the tensor does not hold elements of that dtype in host memory");
        return NULL;
    }
    for (int axis = 0; axis < t->rank; axis++) {
        shape[axis] = t->shape[axis];
        strides[axis] = t->strides ? t->strides[axis] * width : 0;
    }
    Py_INCREF(dtype);
    PyObject *view = t->data ? PyArray_NewFromDescr(&PyArray_Type, dtype, t->rank, shape, t->strides ? strides : NULL,
                                                    t->data + t->byte_offset, NPY_ARRAY_WRITEABLE, NULL)
                             : PyArray_Empty(t->rank, shape, dtype, 0);
    if (view && t->data && PyArray_SetBaseObject((PyArrayObject *)view, Py_NewRef(capsule))) Py_CLEAR(view);
    return view;
}

PyObject *host_view(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    (void)module;
    if (count != 2 || !PyArray_DescrCheck(args[1])) return PyErr_Format(PyExc_TypeError, "give a capsule and a dtype");
    const tensor *t = read_capsule(args[0]);
    return t ? view_of(args[0], t, (PyArray_Descr *)args[1]) : NULL;
}

PyObject *host_views(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *capsules;
    PyArray_Descr *dtype;
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &capsules, &PyArrayDescr_Type, &dtype)) return NULL;
    PyObject *views = PyTuple_New(PyTuple_GET_SIZE(capsules));
    const tensor *first = NULL;
    for (Py_ssize_t index = 0; views && index < PyTuple_GET_SIZE(capsules); index++) {
        PyObject *capsule = PyTuple_GET_ITEM(capsules, index);
        const tensor *t = read_capsule(capsule);
        if (!index) first = t;
        if (t && (!are_alike(first, t) || !is_on_host(t))) {
            Py_DECREF(views);
            Py_RETURN_NONE;
        }
        PyObject *view = t ? view_of(capsule, t, dtype) : NULL;
        if (view) PyTuple_SET_ITEM(views, index, view);
        else Py_CLEAR(views);
    }
    return views;
}

PyObject *device_layouts(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *capsules;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &capsules)) return NULL;
    if (!PyTuple_GET_SIZE(capsules)) Py_RETURN_NONE;
    const tensor *first = read_capsule(PyTuple_GET_ITEM(capsules, 0));
    if (!first) return NULL;
    npy_intp shape[2] = {PyTuple_GET_SIZE(capsules), 1 + first->rank};
    PyObject *layouts = PyArray_SimpleNew(2, shape, NPY_INT64);
    if (!layouts) return NULL;
    int64_t *field = PyArray_DATA((PyArrayObject *)layouts);
    for (npy_intp index = 0; index < shape[0]; index++) {
        const tensor *t = read_capsule(PyTuple_GET_ITEM(capsules, index));
        if (!t || !are_alike(first, t) || t->device_type != first->device_type || t->device_id != first->device_id ||
            !has_data(t) || !is_contiguous(t)) {
            Py_DECREF(layouts);
            return t ? Py_NewRef(Py_None) : NULL;
        }
        *field++ = (int64_t)((uintptr_t)t->data + t->byte_offset);
        for (int axis = 0; axis < t->rank; axis++) *field++ = t->shape[axis];
    }
    return layouts;
}
