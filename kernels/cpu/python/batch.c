/* Ragged batches: a Python loop over the items would cost more than padding them. */
#include "binding.h"

#include <sys/mman.h>

PyObject *to_list(const int64_t *numbers, Py_ssize_t count) {
    PyObject *list = PyList_New(count);
    for (Py_ssize_t index = 0; list && index < count; index++) {
        PyObject *number = PyLong_FromLongLong(numbers[index]);
        if (number) PyList_SET_ITEM(list, index, number);
        else Py_CLEAR(list);
    }
    return list;
}

PyObject *with_extremes(PyArrayObject *shapes) {
    const npy_intp count = PyArray_DIM(shapes, 0), rank = PyArray_DIM(shapes, 1);
    const int64_t *length = PyArray_DATA(shapes);
    int64_t shortest[PAD_MAX_RANK], longest[PAD_MAX_RANK];
    for (npy_intp axis = 0; axis < rank; axis++) {
        int64_t least = length[axis], most = length[axis];
        for (npy_intp index = 1; index < count; index++) {
            least = pad_min(least, length[index * rank + axis]);
            most = pad_max(most, length[index * rank + axis]);
        }
        shortest[axis] = least;
        longest[axis] = most;
    }
    return Py_BuildValue("NNN", shapes, to_list(shortest, rank), to_list(longest, rank));
}

PyObject *item_shapes(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *items;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &items)) return NULL;
    if (!PyTuple_GET_SIZE(items) || !PyArray_CheckExact(PyTuple_GET_ITEM(items, 0))) Py_RETURN_NONE;
    PyArrayObject *first = (PyArrayObject *)PyTuple_GET_ITEM(items, 0);
    const npy_intp count = PyTuple_GET_SIZE(items), rank = PyArray_NDIM(first);
    if (rank > PAD_MAX_RANK) Py_RETURN_NONE;
    PyArrayObject *shapes = (PyArrayObject *)PyArray_SimpleNew(2, ((npy_intp[]){count, rank}), NPY_INT64);
    if (!shapes) return NULL;
    int64_t *length = PyArray_DATA(shapes);
    for (npy_intp index = 0; index < count; index++) {
        PyArrayObject *item = (PyArrayObject *)PyTuple_GET_ITEM(items, index);
        if (!PyArray_CheckExact(item) || PyArray_DESCR(item) != PyArray_DESCR(first) || PyArray_NDIM(item) != rank) {
            Py_DECREF(shapes);
            Py_RETURN_NONE;
        }
        for (int axis = 0; axis < rank; axis++) *length++ = PyArray_DIM(item, axis);
    }
    return with_extremes(shapes);
}

/* The addresses from an array's or a tensor's lowest byte to just past its highest. False if it is neither. */
static bool find_bounds(PyObject *object, uintptr_t *low, uintptr_t *high) {
    if (!PyArray_Check(object)) return find_tensor_bounds(object, low, high);
    PyArrayObject *array = (PyArrayObject *)object;
    *low = *high = (uintptr_t)PyArray_DATA(array);
    if (!PyArray_SIZE(array)) return true;
    *high += (uintptr_t)PyArray_ITEMSIZE(array);
    for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
        const npy_intp reach = (PyArray_DIM(array, axis) - 1) * PyArray_STRIDE(array, axis);
        *(reach < 0 ? low : high) += (uintptr_t)reach;
    }
    return true;
}

PyObject *any_overlaps(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *items, *out;
    if (!PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &items, &out)) return NULL;
    uintptr_t out_low, out_high, low, high;
    if (!find_bounds(out, &out_low, &out_high)) Py_RETURN_TRUE;
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(items); index++) {
        if (!find_bounds(PyTuple_GET_ITEM(items, index), &low, &high)) Py_RETURN_TRUE;
        if (low < out_high && out_low < high) Py_RETURN_TRUE;
    }
    Py_RETURN_FALSE;
}

PyObject *map_pages(PyObject *module, PyObject *args) {
    (void)module;
    unsigned long long address, size;
    if (!PyArg_ParseTuple(args, "KK", &address, &size)) return NULL;
#ifdef __linux__
    enum { POPULATE_WRITE = 23 }; /* Linux has it from 5.14 on, and older headers lack the name. */
    Py_BEGIN_ALLOW_THREADS
    madvise((void *)(uintptr_t)address, (size_t)size, POPULATE_WRITE); /* If it fails, the pages come one by one. */
    Py_END_ALLOW_THREADS
#endif
    Py_RETURN_NONE;
}

typedef struct {
    pad_plan style;
    const int64_t *table; /* [field, item, axis] */
    int64_t count, slot_bytes, per_task;
    memory *inputs;
    uint8_t *output;
    const pad_isa *isa;
    int threads;
} batch;

static inline void read_item_axes(const batch *b, int64_t item, pad_plan *plan) {
    const int64_t field = b->count * plan->rank, *at = b->table + item * plan->rank;
    for (int axis = 0; axis < plan->rank; axis++, at++)
        plan->axes[axis] = (pad_axis){at[0], at[field], at[2 * field], at[3 * field], at[4 * field], 0, 0};
}

static void pad_items(void *context, int64_t task) {
    const batch *b = context;
    pad_plan plan = b->style;
    pad_program program;
    pad_compile_fill(&program, &plan);
    for (int64_t item = task * b->per_task; item < pad_min(b->count, (task + 1) * b->per_task); item++) {
        read_item_axes(b, item, &plan);
        pad_contiguous_strides(&plan);
        for (int axis = 0; b->inputs[item].array && axis < plan.rank; axis++)
            plan.axes[axis].stride = PyArray_STRIDE(b->inputs[item].array, axis);
        pad_compile_axes(&program, &plan, b->isa);
        pad_run_part(&program, b->isa, b->inputs[item].data, b->output + item * b->slot_bytes, b->threads,
                     b->count * b->slot_bytes);
        pad_release(&program);
    }
}

/* Returns how many were opened: all of them, unless an exception is set. */
static int64_t open_items(batch *b, PyObject *items, int64_t output_bytes) {
    pad_plan plan = b->style;
    int64_t item = 0, input_bytes, slot_bytes;
    b->slot_bytes = output_bytes / b->count;
    for (; item < b->count; item++) {
        read_item_axes(b, item, &plan);
        if (check_axes(&plan, &input_bytes, &slot_bytes)) break;
        if (slot_bytes != b->slot_bytes || slot_bytes * b->count != output_bytes) {
            refuse("out does not match the plan");
            break;
        }
        if (open_input(PyTuple_GET_ITEM(items, item), &b->inputs[item], &plan)) break;
    }
    return item;
}

static void pad_all(batch *b) {
    const int64_t bytes = b->count * b->slot_bytes;
    const int threads = pad_threads_for(bytes, b->threads);
    PyThreadState *state = bytes >= RELEASE_GIL_BYTES ? PyEval_SaveThread() : NULL;
    if (threads > 1 && b->count >= 4 * threads) { /* fewer items than that share the threads within each */
        b->threads = 1;
        b->per_task = pad_max(1, b->count / (8 * threads));
        pad_parallel(pad_items, b, (b->count + b->per_task - 1) / b->per_task, threads);
    } else {
        b->per_task = b->count;
        pad_items(b, 0);
    }
    if (state) PyEval_RestoreThread(state);
}

int check_table(PyArrayObject *table) {
    if (PyArray_TYPE(table) != NPY_INT64 || !PyArray_ISCARRAY_RO(table) || PyArray_NDIM(table) != 3)
        return refuse("the table of axes must be int64, of rank 3, and in C order");
    if (PyArray_DIM(table, 0) != AXIS_FIELDS || !PyArray_DIM(table, 1) || PyArray_DIM(table, 2) > PAD_MAX_RANK)
        return refuse("the table of axes has the wrong shape");
    return 0;
}

PyObject *run_batch(PyObject *module, PyObject *args) {
    (void)module;
    Py_ssize_t width;
    int mode, channel_axis;
    PyObject *fill, *items, *target;
    PyArrayObject *table;
    const char *isa;
    batch b = {0};
    memory output;
    if (!PyArg_ParseTuple(args, "niSO!iO!Osi", &width, &mode, &fill, &PyArray_Type, &table, &channel_axis, &PyTuple_Type,
                          &items, &target, &isa, &b.threads) ||
        !(b.isa = find_isa(isa)) || read_style(&b.style, width, mode, fill, channel_axis))
        return NULL;
    b.count = PyTuple_GET_SIZE(items);
    if (check_table(table) || PyArray_DIM(table, 1) != b.count) {
        refuse("the table of axes does not match the items");
        return NULL;
    }
    b.table = PyArray_DATA(table), b.style.rank = (int)PyArray_DIM(table, 2);
    if (open_memory(target, &output, true)) return NULL;
    b.output = output.data;
    int64_t opened = 0;
    if (!(b.inputs = PyMem_New(memory, (size_t)b.count))) PyErr_NoMemory();
    else if ((opened = open_items(&b, items, output.bytes)) == b.count) pad_all(&b);
    while (opened) close_memory(&b.inputs[--opened]);
    PyMem_Free(b.inputs);
    close_memory(&output);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}
