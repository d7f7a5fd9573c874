/* What the jobs of jobs.h are made of. */
#pragma once

#ifdef DFRUN_OPENCL_C
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef long int64_t;
typedef ulong uint64_t;
typedef int int32_t;
typedef uint uint32_t;
#elif defined(__CUDACC_RTC__) /* NVRTC has no C library */
typedef long long int64_t;
typedef unsigned long long uint64_t;
typedef int int32_t;
typedef unsigned uint32_t;
#else
#include <stdint.h>
#endif

/* Every launch is a one-dimensional grid of groups (OpenCL's work-groups, CUDA's thread blocks) of GROUP_SIZE
 * threads. */
#define GROUP_SIZE 256
#define MAX_NEST_RANK 8

/* As DfrunReduction. */
enum { REDUCE_SUM, REDUCE_MAX, REDUCE_MIN };

/* A tensor seen as [outer, length, inner], which has count = outer · inner lines: the vectors along its
 * middle dimension. The threads that share a line are in one group, and their number is a power of two. */
typedef struct {
    int64_t count, length, inner, threads_per_line;
} Lines;
