/* What the shared host code needs from a driver, and what it gives in return. A GPU plugin is this folder
 * plus one driver, which also fills in the rest of the DfrunBackend table. */
#pragma once

#include <dfrun/backend.h>
#include <dfrun/formula.h>

#include "devices/gpu/jobs.h"

#define DECLARE_KERNEL(name, Job) KERNEL_##name,
typedef enum { EVERY_KERNEL(DECLARE_KERNEL) KERNEL_COUNT } KernelId;
#undef DECLARE_KERNEL

/* The entry points: "kernel_random", … Each takes its job, an Offsets, and MAX_OPERANDS memories. */
extern const char *const kernel_names[KERNEL_COUNT];

/* A generated source follows this text, and defines one entry point. That takes a FormulaJob, and offsets and
 * memories for just the operands that it has. */
extern const char formula_prelude[];
#define GENERATED_KERNEL_NAME "kernel_formula"

typedef struct GeneratedKernel {
    struct GeneratedKernel *next; /* of its device */
    void *module, *function;      /* the driver's own */
    char source[];
} GeneratedKernel;

typedef struct {
    KernelId kernel;
    const GeneratedKernel *generated; /* if not NULL, it runs in place of `kernel` */
    int64_t groups;                   /* of GROUP_SIZE threads; from 1 to INT32_MAX */
    const void *job;
    size_t job_size;
    int operand_count; /* at most DFRUN_MAX_FORMULA_OPERANDS */
} Launch;

/* A row-major matrix as it is stored: its pitch, which BLAS calls the leading dimension, and its stride in a
 * batch, which may be 0 for a or b. In elements. */
typedef struct {
    int64_t pitch, stride;
    bool is_transposed; /* never for c */
} MatrixLayout;

/* A strided batched GEMM: c[rows, columns] = alpha · a[rows, depth] · b[depth, columns], `batch` times.
 * Unless it accumulates, what c holds is not read. The matrices of a batch may interleave, but those of c
 * share no element. */
typedef struct {
    int64_t rows, columns, depth, batch;
    MatrixLayout a, b, c;
    float alpha;
    bool accumulates;
    bool allows_bf16; /* to round a and b to */
    void *cache;      /* the driver's own; starts as NULL */
} Gemm;

/* Each driver defines these. */

/* Compiles the source, unless kernel_cache.h has it. The kernel lasts as long as the device. */
const GeneratedKernel *driver_build(DfrunDevice *device, const char *source, DfrunError *error);
/* This and the next only queue the work. An absent operand has no memory. */
bool driver_launch(DfrunDevice *device, const Launch *launch, const DfrunRegion *operands, DfrunError *error);
/* `operands` are a, b and c, and are the same at every call for one Gemm. */
bool driver_gemm(DfrunDevice *device, Gemm *gemm, const DfrunRegion operands[3], DfrunError *error);
void driver_release_gemm(DfrunDevice *device, Gemm *gemm);
/* For profiles: the library behind driver_gemm. */
extern const char driver_gemm_method[];

/* The shared `prepare`, `launch` and `discard`, for every op. */
bool gpu_prepare(DfrunDevice *device, const DfrunNode *node, DfrunKernel *kernel, DfrunError *error);
bool gpu_launch(DfrunDevice *device, void *code, const DfrunOperands *operands, DfrunError *error);
void gpu_discard(DfrunDevice *device, void *code);

void gpu_report(DfrunError *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* For `return gpu_fail(...)`. */
#define gpu_fail(...) (gpu_report(__VA_ARGS__), false)
