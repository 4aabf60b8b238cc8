// What NVRTC gives a kernel, so that a C++ compiler can run one on the host, a thread at a time.
#define __global__
#define __grid_constant__

struct alignas(16) uint4 { unsigned x, y, z, w; };
static struct { unsigned x, y; } threadIdx, blockIdx, blockDim, gridDim;

static uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
static unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long)a * b >> 32; }
static unsigned long __umul64hi(unsigned long a, unsigned long b) { return (unsigned __int128)a * b >> 64; }
static unsigned __funnelshift_r(unsigned low, unsigned high, unsigned bits) {
    return ((unsigned long)high << 32 | low) >> bits;
}
template <typename T> static T min(T a, T b) { return a < b ? a : b; }
template <typename T> static T max(T a, T b) { return a > b ? a : b; }

#include "source.cu"

extern "C" unsigned long argument_bytes = sizeof(Launch);

extern "C" void launch(unsigned groups, unsigned count, const void* argument) {
    Launch copy;
    __builtin_memcpy(&copy, argument, sizeof copy);
    gridDim = {groups, count};
    blockDim = {32, 1};
    for (blockIdx.y = 0; blockIdx.y < count; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < groups; blockIdx.x++)
            for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) run(copy);
}
