/* The kinds of work in the cost model. An op has an amount of each, and a device a rate for each. */
#pragma once

typedef enum {
    WORK_GEMM,          /* flops of matrix products */
    WORK_CONVOLUTIONS,  /* flops of convolutions, but for these: */
    WORK_SMALL_FILTERS, /* 3×3, for which back ends have faster methods such as Winograd's */
    WORK_CACHED_BYTES,  /* read and written, as far as a cache holds them */
    WORK_MEMORY_BYTES,
    WORK_LAUNCHES,
    WORK_KIND_COUNT,
} WorkKind;
