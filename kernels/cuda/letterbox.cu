// CUDA's way into letterbox.cl.
#undef global

// backends/cuda/letterboxes.py writes this, field by field.
struct Launch {
    const uchar* source;
    uchar* out;
    const Letterbox* plan;
    ulong step;  // Between the pictures.
};

extern "C" __global__ void run(Launch launch) {
    letterbox(launch.source, launch.out, launch.plan, offset4{0, launch.step, 0, 0});
}
