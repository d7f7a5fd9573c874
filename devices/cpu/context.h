/* A CPU device, and what its kernels are made of. */
#pragma once

#include "devices/cpu/onednn.h"

struct Context {
    Arena arena;
    Team team;
    const Loops *loops;
    const Loops *bf16_loops; /* NULL unless it computes in bf16 */
    Onednn *onednn;
    bool may_fuse;
};

/* A pointer in a job, and the buffer that it must point to. */
typedef struct {
    void *slot;
    BufferId buffer;
} PointerSlot;

/* What Kernel.code points to. Binding fills in the pointers. A launch runs the oneDNN primitive, if any, and
 * then the loops in order. */
typedef struct {
    VEC(PointerSlot) pointers;
    const Primitive *primitive;
    void *arguments[ARGUMENT_COUNT];
    VEC(ParallelLoop) parallel_loops;
} KernelCode;
