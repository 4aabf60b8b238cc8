// As much of OpenCL C as kernels/opencl uses, so that NVRTC compiles those files as they are. The file that follows
// them undefines `global`, which CUDA's own `__global__` expands to.

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef unsigned long uintptr_t;

template <typename Word> struct Eight { Word s0, s1, s2, s3, s4, s5, s6, s7; };
#define uint8 Eight<uint>
#define ulong8 Eight<ulong>

// An OpenCL kernel becomes a plain function, for CUDA's entry point to call.
#define kernel static inline
#define global
#define restrict __restrict__
#define ALIGNED alignas(16)
#define WORDS make_uint4
#define JOIN_WORDS __funnelshift_r

static inline ulong get_global_id(uint dimension) {
    return dimension ? blockIdx.y : (ulong)blockIdx.x * blockDim.x + threadIdx.x;
}
static inline ulong get_global_size(uint dimension) { return dimension ? gridDim.y : (ulong)gridDim.x * blockDim.x; }
static inline uint mul_hi(uint first, uint second) { return __umulhi(first, second); }
static inline ulong mul_hi(ulong first, ulong second) { return __umul64hi(first, second); }
template <typename Word> static inline Word sub_sat(Word first, Word second) { return max(first, second) - second; }

