/* The state of compiling one program. Lowerings see it only through lowering.h. */
#pragma once

#include "devices/gpu/compiler/lowering.h"
#include "devices/program.h"

typedef struct {
    Tensor tensor;
    int version; /* of the value's root, when the copy was made */
} ConvertedCopy;

typedef struct {
    int version;         /* of a root: how often it has been written so far */
    TensorLayout layout; /* unless it is state */
    VEC(ConvertedCopy) copies;
    VEC(Saved) saved;
} GpuValue;

/* A result, and where the kernel writes it. */
typedef struct WrittenValue {
    ValueId value;
    Tensor tensor;
} WrittenValue;

/* A launch, which gets its kernel once that is built. */
typedef struct {
    const KernelBuild *build;
    Calls *calls;
    int call;
    const Node *anchor;
} PendingLaunch;

struct GpuCompiler {
    Gpu *gpu;
    Program *program;
    Arena *arena;
    const ValueUses *uses; /* by ValueId */
    GpuValue *values;      /* likewise */
    bool *is_done;         /* by NodeId: lowered or absorbed, or an engine's node that has been passed */
    Error *error;
    bool has_failed, is_training;
    VEC(PendingLaunch) pending;
};

GpuLowering begin_kernel(GpuCompiler *compiler, const Node *anchor);
/* Adds the kernel to the program, unless it has no calls. */
void end_kernel(GpuLowering *lowering, const char *name);
/* Adds to the error which node it is about. */
void blame_node(GpuCompiler *compiler, const Node *node);
/* Compiling ends with this, even after a failure. It waits for the kernels, and says whether all went well.
 */
bool finish_launches(GpuCompiler *compiler);

/* operands.c */
/* After end_kernel: converts the results that were written in another format than their values'. */
void finish_results(GpuLowering *lowering);
/* For an op that keeps its input's bytes. */
void lower_as_alias(GpuLowering *lowering);
