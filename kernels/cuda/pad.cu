// CUDA's way into pad.cl. All that a launch needs comes by value, so nothing is uploaded and a CUDA graph can hold it.
// Beside the macros of locate.cl, the host defines:
//   MODE    that of every plan that this build runs
//   ITEMS   the most items in a launch
//   STAGED  1 where the fill is too long for the argument, and lies in device memory
#undef global

// What differs between the items of a batch. kernels/cpu/python/structs.c writes these two, field by field.
struct Item {
    ulong address;
    offset bytes, origin;
    struct { offset shift, kept, period, stride; } axes[RANK];
};

struct Launch {
    const uchar* source;  // An item's address counts from here.
    uchar* out;
    const uchar* staged_fill;
    uint4 fill[10];
    offset8 grid;
    Plan plan;
    Item items[ITEMS];
};

// A pointer in a struct cannot promise that it aliases nothing, and the promise lets loads run ahead of stores.
INLINE void pad_apart(const uchar* restrict source, uchar* restrict out, const Plan* plan, const uchar* fill,
                      offset8 grid) {
    pad_range(source, out, plan, fill, grid);
}

extern "C" __global__ void run(const __grid_constant__ Launch launch) {
    uint index = ITEMS > 1 ? blockIdx.y : 0;
    const Item& item = launch.items[index];
    Plan plan = launch.plan;
    plan.mode = MODE;
    plan.origin = item.origin;
#pragma unroll
    for (uint level = 0; level < RANK; level++) {
        plan.axes[level].shift = item.axes[level].shift;
        plan.axes[level].kept = item.axes[level].kept;
        plan.axes[level].period = item.axes[level].period;
        plan.axes[level].stride = item.axes[level].stride;
    }
    offset8 grid = launch.grid;
    grid.s2 = item.bytes;
    const uchar* fill = STAGED ? launch.staged_fill : (const uchar*)launch.fill;
    pad_apart(launch.source + item.address, launch.out + (ulong)index * grid.s6, &plan, fill, grid);
}
