/* Tensors, through the table of C functions that DLPack has their type carry: asking Python about each one would cost
 * more than the pad. The structs are those of DLPack 1. */
#include "binding.h"

enum { DEVICE_CPU = 1, DEVICE_CUDA = 2, DEVICE_PINNED = 3, ALIGNMENT = 64 };

typedef struct {
    uint8_t *data;
    int32_t device_type, device_id, rank;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides; /* the strides count elements */
    uint64_t byte_offset;
} tensor;

typedef struct {
    uint32_t version[2];
    void *owner;
    void (*release)(void *);
    uint64_t flags;
    tensor tensor;
} owned_tensor;

typedef struct {
    uint32_t major, minor;
    void *older, *allocate, *export;
    int (*import)(owned_tensor *, PyObject **out);
    int (*describe)(PyObject *, tensor *out);
} exchange;

static bool is_empty(const tensor *t) {
    for (int axis = 0; axis < t->rank; axis++)
        if (!t->shape[axis]) return true;
    return false;
}

static bool is_contiguous(const tensor *t) {
    int64_t stride = 1;
    for (int axis = t->rank - 1; axis >= 0; stride *= t->shape[axis--])
        if (t->shape[axis] > 1 && t->strides[axis] != stride) return is_empty(t);
    return true;
}

static uintptr_t address_of(const tensor *t) { return (uintptr_t)t->data + t->byte_offset; }

static bool is_on_host(const tensor *t) { return t->device_type == DEVICE_CPU || t->device_type == DEVICE_PINNED; }

static bool are_alike(const tensor *first, const tensor *other) {
    return first->code == other->code && first->bits == other->bits && first->rank == other->rank;
}

/* The last type's table is kept, and so is the type, so that no other takes its address. */
static const exchange *exchange_of(PyObject *type) {
    static PyObject *last_type;
    static const exchange *last;
    if (type == last_type) return last;
    PyObject *capsule = PyObject_GetAttrString(type, "__dlpack_c_exchange_api__");
    const exchange *library = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule); /* the table lives as long as the process */
    if (!library || library->major != 1 || !library->describe) return NULL;
    last = library;
    Py_XSETREF(last_type, Py_NewRef(type));
    return library;
}

/* NULL, with no exception, for anything that has no dense memory. The caller's slower way then finds out why. */
static const exchange *describe(PyObject *object, tensor *t) {
    const exchange *library = exchange_of((PyObject *)Py_TYPE(object));
    if (library && !library->describe(object, t) && (t->data || is_empty(t))) return library;
    PyErr_Clear();
    return NULL;
}

static PyObject *view_of(PyObject *object, const tensor *t, PyArray_Descr *dtype) {
    npy_intp shape[NPY_MAXDIMS], strides[NPY_MAXDIMS];
    for (int axis = 0; axis < t->rank; axis++) {
        shape[axis] = t->shape[axis];
        strides[axis] = t->strides[axis] * PyDataType_ELSIZE(dtype);
    }
    Py_INCREF(dtype);
    if (!t->data) return PyArray_Empty(t->rank, shape, dtype, 0);
    PyObject *view = PyArray_NewFromDescr(&PyArray_Type, dtype, t->rank, shape, strides, t->data + t->byte_offset,
                                          NPY_ARRAY_WRITEABLE, NULL);
    if (view && PyArray_SetBaseObject((PyArrayObject *)view, Py_NewRef(object))) Py_CLEAR(view);
    return view;
}

PyObject *host_views(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *items;
    PyArray_Descr *dtype;
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &items, &PyArrayDescr_Type, &dtype)) return NULL;
    PyObject *views = PyTuple_New(PyTuple_GET_SIZE(items));
    tensor first, t;
    for (Py_ssize_t index = 0; views && index < PyTuple_GET_SIZE(items); index++) {
        PyObject *item = PyTuple_GET_ITEM(items, index);
        const bool is_read = describe(item, &t);
        if (!index) first = t;
        if (!is_read || !is_on_host(&t) || !are_alike(&first, &t) || t.rank > NPY_MAXDIMS ||
            t.bits * t.lanes != 8 * PyDataType_ELSIZE(dtype) || PyDataType_REFCHK(dtype)) {
            Py_DECREF(views);
            Py_RETURN_NONE;
        }
        PyObject *view = view_of(item, &t, dtype);
        if (view) PyTuple_SET_ITEM(views, index, view);
        else Py_CLEAR(views);
    }
    return views;
}

bool find_tensor_bounds(PyObject *object, uintptr_t *low, uintptr_t *high) {
    tensor t;
    if (!describe(object, &t)) return false;
    *low = *high = address_of(&t);
    if (is_empty(&t)) return true;
    const int64_t width = t.bits * t.lanes / 8;
    *high += (uintptr_t)width;
    for (int axis = 0; axis < t.rank; axis++) {
        const int64_t reach = (t.shape[axis] - 1) * t.strides[axis] * width;
        *(reach < 0 ? low : high) += (uintptr_t)reach;
    }
    return true;
}

PyObject *tensor_shapes(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *items;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &items)) return NULL;
    const npy_intp count = PyTuple_GET_SIZE(items);
    tensor first, t;
    const exchange *library = count ? describe(PyTuple_GET_ITEM(items, 0), &first) : NULL;
    if (!library || first.rank > PAD_MAX_RANK) Py_RETURN_NONE;
    PyArrayObject *shapes = (PyArrayObject *)PyArray_SimpleNew(2, ((npy_intp[]){count, first.rank}), NPY_INT64);
    if (!shapes) return NULL;
    int64_t *length = PyArray_DATA(shapes);
    for (npy_intp index = 0; index < count; index++) {
        const bool is_read = describe(PyTuple_GET_ITEM(items, index), &t) == library;
        if (!is_read || !are_alike(&first, &t) || t.device_type != first.device_type || t.device_id != first.device_id) {
            Py_DECREF(shapes);
            Py_RETURN_NONE;
        }
        for (int axis = 0; axis < t.rank; axis++) *length++ = t.shape[axis];
    }
    return with_extremes(shapes);
}

static bool is_dense_on_cuda(PyObject *object, tensor *t) {
    return describe(object, t) && t->device_type == DEVICE_CUDA && is_contiguous(t);
}

PyObject *cuda_address(PyObject *module, PyObject *object) {
    (void)module;
    tensor t;
    return PyLong_FromSize_t(is_dense_on_cuda(object, &t) ? address_of(&t) : 0);
}

PyObject *cuda_addresses(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *items;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &items)) return NULL;
    npy_intp count = PyTuple_GET_SIZE(items);
    PyObject *addresses = PyArray_SimpleNew(1, &count, NPY_INT64);
    if (!addresses) return NULL;
    int64_t *address = PyArray_DATA((PyArrayObject *)addresses);
    for (npy_intp index = 0; index < count; index++) {
        tensor t;
        if (!is_dense_on_cuda(PyTuple_GET_ITEM(items, index), &t)) {
            Py_DECREF(addresses);
            Py_RETURN_NONE;
        }
        address[index] = (int64_t)address_of(&t);
    }
    return addresses;
}

/* One block holds an output's description and its data. The library's own allocator would make the tensor twice. */
typedef struct {
    owned_tensor owned;
    int64_t shape[PAD_MAX_RANK], strides[PAD_MAX_RANK];
    uint8_t data[];
} output;

PyObject *pad_tensor(const Kernel *kernel, PyObject *object) {
    const pad_plan *plan = &kernel->plan;
    tensor source;
    const exchange *library = describe(object, &source);
    if (!library || !is_on_host(&source) || source.rank != plan->rank || source.bits * source.lanes != 8 * plan->width ||
        !is_contiguous(&source) || !source.data || !kernel->program.output_bytes)
        Py_RETURN_NONE;
    for (int axis = 0; axis < plan->rank; axis++)
        if (source.shape[axis] != plan->axes[axis].length) Py_RETURN_NONE;
    output *out = malloc(sizeof *out + ALIGNMENT + (size_t)kernel->program.output_bytes);
    if (!out) return PyErr_NoMemory();
    uint8_t *data = out->data + -(uintptr_t)out->data % ALIGNMENT;
    out->owned = (owned_tensor){
        .version = {1, 0},
        .release = free,
        .tensor = {data, DEVICE_CPU, 0, plan->rank, source.code, source.bits, source.lanes, out->shape, out->strides, 0},
    };
    for (int64_t axis = plan->rank - 1, stride = 1; axis >= 0; stride *= out->shape[axis--]) {
        out->shape[axis] = plan->axes[axis].size;
        out->strides[axis] = stride;
    }
    run_program(kernel, &kernel->program, source.data + source.byte_offset, data);
    PyObject *result;
    return library->import(&out->owned, &result) ? NULL : result;
}
