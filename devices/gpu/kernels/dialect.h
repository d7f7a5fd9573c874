/* All that differs between OpenCL C and CUDA, and the helpers that every kernel uses. No kernel uses
 * atomics, and every sum has one order, so results do not depend on how groups are scheduled. */
#pragma once

#include "devices/gpu/jobs.h"

#ifdef DFRUN_OPENCL_C
#define ENTRY __kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
#define BY_VALUE const
#define HELPER static inline __attribute__((always_inline))
#define GLOBAL __global
#define SHARED __local
#define LOCAL __local
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define THREAD ((int)get_local_id(0))
#define GROUP ((int64_t)get_group_id(0))
#define GROUPS ((int64_t)get_num_groups(0))
#define FLOAT_FROM_BITS(bits) as_float(bits)
#else
#define ENTRY extern "C" __global__ __launch_bounds__(GROUP_SIZE)
#define BY_VALUE const __grid_constant__
#define HELPER static __device__ __forceinline__
#define GLOBAL
#define SHARED __shared__
#define LOCAL
#define BARRIER() __syncthreads()
#define THREAD ((int)threadIdx.x)
#define GROUP ((int64_t)blockIdx.x)
#define GROUPS ((int64_t)gridDim.x)
#define FLOAT_FROM_BITS(bits) __uint_as_float(bits)
#endif

#define KERNEL(name, Job)                                                                                    \
    ENTRY void kernel_##name(BY_VALUE Job job, BY_VALUE Offsets offsets, GLOBAL char *memory0,               \
                             GLOBAL char *memory1, GLOBAL char *memory2, GLOBAL char *memory3,               \
                             GLOBAL char *memory4, GLOBAL char *memory5, GLOBAL char *memory6,               \
                             GLOBAL char *memory7)

/* A kernel names its operands with an enum, in the order that jobs.h lists. `k` is a constant, so choosing
 * the memory costs nothing. */
#define MEMORY(k)                                                                                            \
    ((k) == 0   ? memory0                                                                                    \
     : (k) == 1 ? memory1                                                                                    \
     : (k) == 2 ? memory2                                                                                    \
     : (k) == 3 ? memory3                                                                                    \
     : (k) == 4 ? memory4                                                                                    \
     : (k) == 5 ? memory5                                                                                    \
     : (k) == 6 ? memory6                                                                                    \
                : memory7)
#define HAS(k) (offsets.at[k] >= 0)
#define OPERAND(type, k) ((GLOBAL type *)(MEMORY(k) + offsets.at[k]))
#define FLOATS(k) OPERAND(float, k)
#define DOUBLES(k) OPERAND(double, k)
#define INTS(k) OPERAND(int32_t, k)

/* A grid-stride loop: neighbouring threads take neighbouring elements. */
#define FOR_EACH(index, count)                                                                               \
    for (int64_t index = GROUP * GROUP_SIZE + THREAD; index < (count); index += GROUPS * GROUP_SIZE)

/* Divides `*index` by `size`, and gives the remainder. 64-bit division is slow on GPUs, and rarely needed. */
HELPER int64_t divmod(int64_t *index, int64_t size)
{
    bool needs_64_bits = (*index | size) >> 32 != 0;
    int64_t quotient = needs_64_bits ? *index / size : (int64_t)((uint32_t)*index / (uint32_t)size);
    int64_t rest = *index - quotient * size;
    *index = quotient;
    return rest;
}

HELPER int64_t min_int64(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

/* Unlike fmin and fmax, these two keep a NaN. */
HELPER float least(float a, float b)
{
    return a < b || a != a ? a : b;
}

HELPER float greatest(float a, float b)
{
    return a > b || a != a ? a : b;
}

/* `operation` is a REDUCE_*. */
HELPER float reduction_start(int64_t operation)
{
    float infinity = FLOAT_FROM_BITS(0x7F800000U);
    return operation == REDUCE_SUM ? 0 : operation == REDUCE_MAX ? -infinity : infinity;
}

HELPER float reduction_step(int64_t operation, float a, float b)
{
    return operation == REDUCE_SUM ? a + b : operation == REDUCE_MAX ? greatest(a, b) : least(a, b);
}

/* Segmented tree reduction in shared memory, over each run of `threads` threads, a power of two. Every thread
 * of the group must call it, and gets the result of its own segment. `shared` has GROUP_SIZE elements. */
HELPER double tree_reduce(LOCAL double *shared, double value, int threads, bool takes_maximum)
{
    int thread = THREAD, in_segment = thread & (threads - 1);
    shared[thread] = value;
    BARRIER();
    for (int distance = threads / 2; distance > 0; distance /= 2) {
        if (in_segment < distance) {
            double own = shared[thread], other = shared[thread + distance];
            shared[thread] = takes_maximum ? fmax(own, other) : own + other;
        }
        BARRIER();
    }
    double result = shared[thread - in_segment];
    BARRIER();
    return result;
}

HELPER double tree_sum(LOCAL double *shared, double value, int threads)
{
    return tree_reduce(shared, value, threads, false);
}

HELPER double tree_max(LOCAL double *shared, double value, int threads)
{
    return tree_reduce(shared, value, threads, true);
}

/* A thread's line, and which `thread` it is of the `threads` that share that. Those past the last line get a
 * length of 0, but must still reach the barriers. */
typedef struct {
    int64_t index, start, length, stride;
    int thread, threads;
} Line;

HELPER Line line_of_thread(Lines lines)
{
    Line line;
    line.threads = (int)lines.threads_per_line;
    line.thread = THREAD & (line.threads - 1);
    line.index = GROUP * (GROUP_SIZE / line.threads) + THREAD / line.threads;
    line.length = line.index < lines.count ? lines.length : 0;
    line.stride = lines.inner;
    int64_t outer = line.index;
    int64_t inner = divmod(&outer, lines.inner);
    line.start = outer * lines.length * lines.inner + inner;
    return line;
}

/* `index` runs over the thread's indices in the line, and `at` over their offsets in the tensor. */
#define FOR_LINE(index, at, line)                                                                            \
    for (int64_t index = (line).thread, at = (line).start + index * (line).stride; index < (line).length;    \
         index += (line).threads, at += (line).threads * (line).stride)
