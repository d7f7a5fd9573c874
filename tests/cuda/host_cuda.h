/* What CUDA gives a kernel, for the test double's kernels on the CPU. It includes nothing, so that a
 * generated kernel compiles quickly. */
#pragma once

/* One of the plugin's kernels, compiled for the CPU. */
typedef struct {
    const char *name;
    int job_size, operand_count;
    void (*run_thread)(const void *job, const void *offsets, char *const *memories);
} HostKernel;

#ifdef __cplusplus

#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static

struct GridIndex {
    unsigned x;
};

extern GridIndex threadIdx, blockIdx, gridDim;
void __syncthreads();

static inline float __uint_as_float(unsigned bits)
{
    float number;
    __builtin_memcpy(&number, &bits, sizeof number);
    return number;
}

#endif
