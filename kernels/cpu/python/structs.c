/* A geometry as the structs of locate.cl and pad.cu, in which divisions have become multiplications. */
#include "geometry.h"

/* Sizes and places: in fields, and within pad.cu's `Launch`, in bytes. */
enum { DIVISOR = 4, GRID = 8 };
enum { PLAN_ORIGIN = 3, PLAN_HEAD = 20, PLAN_AXIS = 8, PLAN = PLAN_HEAD + PLAN_AXIS * PAD_MAX_RANK };
enum { LAUNCH_OUT = 8, LAUNCH_STAGED_FILL = 16, LAUNCH_FILL = 32, LAUNCH_GRID = 192, WORD = 8 };
enum { LONG_RUN = 2048 };

/* Writes offsets of 32 or 64 bits, and returns where they end. */
static char *put(char *to, const int64_t *fields, int count, int bits) {
    for (int index = 0; index < count; index++, to += bits / 8)
        if (bits == 64) memcpy(to, &fields[index], 8);
        else memcpy(to, &fields[index], 4);
    return to;
}

/* Granlund and Montgomery's constants, which are exact for every dividend of so many bits. */
static void set_divisor(int64_t *fields, int64_t value, int bits) {
    const int log = value > 1 ? 64 - __builtin_clzll((uint64_t)value - 1) : 0;
    uint64_t rest = (1ull << log) - (uint64_t)value, quotient = 0;
    if (bits == 32) quotient = (rest << 32) / (uint64_t)value;
    for (int bit = 0; bits == 64 && bit < 64; bit++) { /* by hand, since 32-bit hosts have no type of 128 bits */
        rest *= 2;
        quotient = 2 * quotient + (rest >= (uint64_t)value);
        if (quotient & 1) rest -= (uint64_t)value;
    }
    fields[0] = value;
    fields[1] = (int64_t)(quotient + 1);
    fields[2] = pad_min(log, 1);
    fields[3] = pad_max(log - 1, 0);
}

/* The struct `Plan`, but for what differs between items. */
static void set_plan(const Geometry *g, int64_t *fields, int bits) {
    memset(fields, 0, PLAN * sizeof *fields);
    fields[0] = g->mode;
    fields[1] = g->rank;
    fields[2] = g->cell * g->levels[0].size >= LONG_RUN; /* most vectors lie wholly in a row or wholly in a border */
    const int64_t divisors[] = {g->cell, g->fill_bytes, g->plane_bytes, g->planes};
    for (int index = 0; index < 4; index++)
        set_divisor(fields + PLAN_ORIGIN + 1 + index * DIVISOR, divisors[index], bits);
    for (int depth = 0; depth < g->rank; depth++)
        set_divisor(fields + PLAN_HEAD + depth * PLAN_AXIS, g->levels[depth].size, bits);
}

static bool are_bits_wrong(int bits) { return bits != 32 && bits != 64 && refuse("offsets have 32 or 64 bits"); }

PyObject *geometry_plans(Geometry *self, PyObject *args) {
    int bits;
    if (!PyArg_ParseTuple(args, "i", &bits) || are_bits_wrong(bits)) return NULL;
    PyObject *plans = PyArray_SimpleNew(2, ((npy_intp[]){self->count, PLAN}), bits == 64 ? NPY_UINT64 : NPY_UINT32);
    if (!plans) return NULL;
    if (!self->count) return plans;
    int64_t fields[PLAN];
    set_plan(self, fields, bits);
    char *to = PyArray_BYTES((PyArrayObject *)plans);
    for (Py_ssize_t index = 0; index < self->count; index++) {
        const item *it = item_at(self, index);
        fields[PLAN_ORIGIN] = it->origin;
        for (int depth = 0; depth < self->rank; depth++)
            memcpy(fields + PLAN_HEAD + depth * PLAN_AXIS + DIVISOR, &it->windows[depth], sizeof(window));
        to = put(to, fields, PLAN, bits);
    }
    return plans;
}

PyObject *geometry_cuda_argument(Geometry *self, PyObject *args) {
    int bits;
    Py_ssize_t capacity, first, fill_bytes, grid_bytes;
    unsigned long long out, staged_fill, address = 0;
    const char *fill, *grid;
    PyObject *sources;
    if (!PyArg_ParseTuple(args, "inOnKy#Ky#", &bits, &capacity, &sources, &first, &out, &fill, &fill_bytes,
                          &staged_fill, &grid, &grid_bytes) ||
        are_bits_wrong(bits))
        return NULL;
    const void *addresses = &address;
    Py_ssize_t count = 1;
    if (PyArray_Check(sources)) {
        PyArrayObject *array = (PyArrayObject *)sources;
        addresses = PyArray_DATA(array);
        count = PyArray_ITEMSIZE(array) == WORD && PyArray_ISCARRAY_RO(array) ? PyArray_SIZE(array) : -1;
    } else if ((address = PyLong_AsUnsignedLongLong(sources)) == ~0ull && PyErr_Occurred()) {
        return NULL;
    }
    const int width = bits / 8;
    if (count < 1 || count > capacity || first < 0 || first > self->count - count || grid_bytes > GRID * width)
        return refuse("the launch does not match the geometry"), NULL;

    /* A word comes before the struct, for Device.launch, and one after, since its size is a multiple of a vector. */
    const Py_ssize_t size = LAUNCH_GRID + (GRID + PLAN) * width + capacity * (WORD + item_fields(self) * width);
    PyObject *argument = PyBytes_FromStringAndSize(NULL, WORD + size + WORD);
    if (!argument) return NULL;
    char *launch = (char *)memset(PyBytes_AS_STRING(argument), 0, (size_t)(WORD + size + WORD)) + WORD;
    memcpy(launch + LAUNCH_OUT, &out, WORD);
    memcpy(launch + LAUNCH_STAGED_FILL, &staged_fill, WORD);
    memcpy(launch + LAUNCH_FILL, fill, (size_t)pad_min(fill_bytes, LAUNCH_GRID - LAUNCH_FILL));
    /* Unless a grid is given, its last two fields have each work item write one vector of the whole output. */
    int64_t fields[GRID + PLAN] = {[GRID - 2] = self->output_bytes, [GRID - 1] = self->output_bytes};
    set_plan(self, fields + GRID, bits);
    char *to = put(launch + LAUNCH_GRID, fields, GRID + PLAN, bits);
    memcpy(launch + LAUNCH_GRID, grid, (size_t)grid_bytes);
    for (Py_ssize_t index = 0; index < count; index++) {
        memcpy(to, (const char *)addresses + index * WORD, WORD);
        to = put(to + WORD, (const int64_t *)item_at(self, first + index), item_fields(self), bits);
    }
    return argument;
}
