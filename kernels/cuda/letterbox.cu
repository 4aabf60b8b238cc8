// CUDA's way into a letterbox's kernels. The host defines KERNEL, which names one, and PICTURES, the most in a launch.
#undef global

// backends/cuda/letterbox_launches.py writes this, field by field.
struct Launch {
    uchar* out;
    const Letterbox* plan;
    uint* narrowed;
    ulong first_canvas, narrowed_pixels;
    ulong offsets[MOST_CHANNELS];       // of each channel in its array
    const uchar* pictures[PICTURES][3]; // the array of each of the first three channels
};

extern "C" __global__ void run(const __grid_constant__ Launch launch) {
    const uchar* const* arrays = launch.pictures[launch.plan->canvases > 1 ? 0 : blockIdx.y];
    const ulong* at = launch.offsets;
    const offset8 offsets = {at[0], at[1], at[2], at[3], 0, 0, launch.first_canvas, launch.narrowed_pixels};
    KERNEL(arrays[0], arrays[1], arrays[2], launch.out, launch.plan, launch.narrowed, offsets);
}
