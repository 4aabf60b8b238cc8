// Writes its own argument to device memory. Unlike a copy from the host, that never waits for the stream, and a CUDA
// graph keeps the bytes. The host defines CAPACITY, in words.

struct Launch {
    unsigned long* out;
    unsigned long count, words[CAPACITY];
};

extern "C" __global__ void run(const __grid_constant__ Launch launch) {
    unsigned int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < launch.count) launch.out[index] = launch.words[index];
}
