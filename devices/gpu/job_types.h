/* What the jobs of jobs.h are made of. */
#pragma once

#ifdef DFRUN_OPENCL_C
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef long int64_t;
typedef ulong uint64_t;
typedef int int32_t;
typedef uint uint32_t;
#else
#include <stdint.h>
#endif

/* A tensor seen as [outer, length, inner], which has count = outer · inner lines: the vectors along its
 * middle dimension. The threads that share a line are in one group, and their number is a power of two. */
typedef struct {
    int64_t count, length, inner, threads_per_line;
} Lines;
