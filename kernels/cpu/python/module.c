/* The module, and the checks that keep a wrong call from reaching the kernels. */
#define IMPORTS_NUMPY
#include "binding.h"

int open_memory(PyObject *object, memory *found, bool writable) {
    found->buffer.obj = NULL;
    found->array = NULL;
    if (!PyArray_Check(object)) {
        if (PyObject_GetBuffer(object, &found->buffer, writable ? PyBUF_WRITABLE : PyBUF_SIMPLE)) return -1;
        found->data = found->buffer.buf, found->bytes = found->buffer.len;
        return 0;
    }
    PyArrayObject *array = (PyArrayObject *)object;
    if (PyDataType_REFCHK(PyArray_DESCR(array))) return refuse("arrays of objects cannot be padded");
    if (!PyArray_IS_C_CONTIGUOUS(array)) found->array = array;
    if (writable && (found->array || !PyArray_ISWRITEABLE(array))) return refuse("out must be contiguous and writable");
    found->data = PyArray_DATA(array), found->bytes = PyArray_ITEMSIZE(array);
    for (int axis = 0; axis < PyArray_NDIM(array); axis++) found->bytes *= PyArray_DIM(array, axis);
    return 0;
}

/* Also sets the plan's strides to the input's. */
int open_input(PyObject *object, memory *found, pad_plan *plan) {
    if (open_memory(object, found, false)) return -1;
    PyArrayObject *array = found->array;
    bool matches = !array || (PyArray_NDIM(array) == plan->rank && PyArray_ITEMSIZE(array) == plan->width);
    int64_t bytes = plan->width;
    pad_contiguous_strides(plan);
    for (int axis = 0; matches && axis < plan->rank; axis++) {
        bytes *= plan->axes[axis].length;
        if (!array) continue;
        matches = PyArray_DIM(array, axis) == plan->axes[axis].length;
        plan->axes[axis].stride = PyArray_STRIDE(array, axis);
    }
    if (matches && bytes == found->bytes) return 0;
    close_memory(found);
    return refuse("the input does not match the plan");
}

int read_style(pad_plan *plan, Py_ssize_t width, int mode, PyObject *fill, int channel_axis) {
    plan->width = width, plan->mode = (pad_mode)mode;
    plan->fill = (const uint8_t *)PyBytes_AS_STRING(fill), plan->fill_bytes = PyBytes_GET_SIZE(fill);
    plan->after_channels = plan->fill_bytes == width ? 0 : ~channel_axis;
    bool valid = width > 0 && mode >= PAD_CONSTANT && mode <= PAD_WRAP && plan->fill_bytes > 0 && channel_axis < 0;
    return valid ? 0 : refuse("the plan's width, mode or fill is wrong");
}

/* No length, offset or size in bytes may pass this, so that sums of a few of them cannot overflow. */
#define LARGEST pad_min(INT64_MAX / 4, PY_SSIZE_T_MAX)

static bool is_window_sound(const pad_axis *axis) {
    if (axis->start < 0 || axis->kept < 0 || axis->size < 0) return false;
    if (axis->kept > axis->length || axis->start > axis->length - axis->kept) return false;
    return axis->before >= -LARGEST && axis->before <= LARGEST;
}

/* A window with gaps must lie wholly in the output. */
static bool is_gap_sound(const pad_axis *axis, pad_mode mode) {
    if (mode != PAD_CONSTANT || axis->gap < 0 || axis->gap >= axis->size) return false;
    if (axis->kept < 2 || axis->before < 0) return false;
    return axis->kept - 1 <= (axis->size - axis->before - 1) / (axis->gap + 1);
}

/* A fill of several elements has one for each entry of an axis that is neither padded nor cropped. */
static bool is_fill_sound(const pad_plan *plan) {
    if (plan->fill_bytes == plan->width) return true;
    if (plan->after_channels >= plan->rank) return false;
    if (plan->after_channels && plan->mode != PAD_CONSTANT) return false;
    const pad_axis *channels = &plan->axes[plan->rank - 1 - plan->after_channels];
    return !channels->before && channels->kept == channels->size && plan->fill_bytes == plan->width * channels->size;
}

/* False if the product is too large. An empty axis counts as 1, since the other axes' strides must still fit. */
static bool multiply(int64_t *bytes, int64_t length) {
    return !__builtin_mul_overflow(*bytes, pad_max(length, 1), bytes) && *bytes <= LARGEST;
}

int check_axes(const pad_plan *plan, int64_t *input_bytes, int64_t *output_bytes) {
    const char *const wrong = "the plan's axes are wrong";
    int64_t input = plan->width, output = plan->width;
    bool no_input = false, no_output = false, no_window = false;
    for (const pad_axis *axis = plan->axes; axis < plan->axes + plan->rank; axis++) {
        if (!is_window_sound(axis)) return refuse(wrong);
        if (!multiply(&input, axis->length) || !multiply(&output, axis->size)) return refuse(wrong);
        if (axis->gap && !is_gap_sound(axis, plan->mode)) return refuse(wrong);
        no_input |= !axis->length;
        no_output |= !axis->size;
        no_window |= !axis->kept;
    }
    const bool has_nothing_to_copy = plan->mode != PAD_CONSTANT && no_window && !no_output;
    if (has_nothing_to_copy || !is_fill_sound(plan)) return refuse(wrong);
    *input_bytes = no_input ? 0 : input;
    *output_bytes = no_output ? 0 : output;
    return 0;
}

const pad_isa *find_isa(const char *name) {
    const pad_isa *isa;
    for (int index = 0; (isa = pad_isa_at(index)); index++)
        if (!strcmp(isa->name, name)) return isa;
    refuse("this processor lacks that instruction set");
    return NULL;
}

static PyObject *instruction_sets(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    int count = 0;
    while (pad_isa_at(count)) count++;
    PyObject *names = PyTuple_New(count);
    for (int index = 0; names && index < count; index++) {
        PyObject *name = PyUnicode_FromString(pad_isa_at(index)->name);
        if (name) PyTuple_SET_ITEM(names, index, name);
        else Py_CLEAR(names);
    }
    return names;
}

static PyMethodDef functions[] = {
    {"instruction_sets", instruction_sets, METH_NOARGS, NULL},
    {"sample_maps", sample_maps, METH_VARARGS, NULL},
    {"any_overlaps", any_overlaps, METH_VARARGS, NULL},
    {"map_pages", map_pages, METH_VARARGS, NULL},
    {"plain_axes", plain_axes, METH_VARARGS, NULL},
    {"item_shapes", item_shapes, METH_VARARGS, NULL},
    {"plain_spelling", plain_spelling, METH_O, NULL},
    {"host_views", host_views, METH_VARARGS, NULL},
    {"cuda_address", cuda_address, METH_O, NULL},
    {"cuda_launch", cuda_launch, METH_VARARGS, NULL},
    {"cuda_addresses", cuda_addresses, METH_VARARGS, NULL},
    {"tensor_shapes", tensor_shapes, METH_VARARGS, NULL},
    {"read_lists", read_lists, METH_VARARGS, NULL},
    {"holds_only_numbers", holds_only_numbers, METH_O, NULL},
    {"run_batch", run_batch, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "padserve._native", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
    import_array();
    PyObject *module = PyModule_Create(&definition);
    PyTypeObject *types[] = {&GeometryType, &KernelType, &LetterboxKernelType, &RunnerType, NULL};
    for (PyTypeObject **type = types; module && *type; type++)
        if (PyModule_AddType(module, *type)) Py_CLEAR(module);
    return module;
}
