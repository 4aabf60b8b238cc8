/* What geometry.c works out, and structs.c writes for the GPU kernels. */
#include "binding.h"

typedef struct {
    int64_t shift, kept, period, stride;
} window;

/* What may differ between the items of a batch: pad.cu's `Item` from its second field on. */
typedef struct {
    int64_t bytes, origin;
    window windows[];
} item;

/* An axis that is left after merging: one of the plan's, or several that no item pads or crops. */
typedef struct {
    int axis; /* -1 for the latter */
    int64_t size, gap;
} level;

typedef struct {
    PyObject_HEAD
    int mode, rank, unit;
    level levels[PAD_MAX_RANK]; /* innermost first */
    int64_t cell, fill_bytes, plane_bytes, planes;
    int64_t output_bytes, largest_offset;
    int64_t straight_start, straight_stop; /* of the first item's outermost level */
    Py_ssize_t count;
    int64_t *items;
} Geometry;

static inline int item_fields(const Geometry *g) { return 2 + 4 * g->rank; }

static inline item *item_at(const Geometry *g, Py_ssize_t index) {
    return (item *)(g->items + index * item_fields(g));
}

PyObject *geometry_plans(Geometry *self, PyObject *args);
PyObject *geometry_cuda_argument(Geometry *self, PyObject *args);
