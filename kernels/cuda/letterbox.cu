// CUDA's way into letterbox.cl. The host defines PICTURES, the most in a launch.
#undef global

// backends/cuda/letterbox_launches.py writes this, field by field.
struct Launch {
    uchar* out;
    const Letterbox* plan;
    const uchar* pictures[PICTURES];
};

extern "C" __global__ void run(const __grid_constant__ Launch launch) {
    letterbox(launch.pictures[blockIdx.y], launch.out, launch.plan, offset4{0, 0, 0, 0});
}
