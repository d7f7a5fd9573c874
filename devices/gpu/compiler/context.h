/* An open GPU, and what compiling has left on it. This is the back end's Context. */
#pragma once

#include "base/map.h"
#include "base/pool.h"
#include "devices/gpu/driver/driver.h"
#include "devices/plugin_calls.h"

typedef struct {
    const Library *library;
    void *plan;
} LibraryPlan;

/* A kernel that the driver builds. The last two members may be read after gpu_await_builds. */
typedef struct {
    Job job;
    const struct Gpu *gpu;
    KernelSource source;
    GpuKernel *kernel; /* NULL on failure */
    DfrunError reason;
} KernelBuild;

typedef struct Gpu {
    Arena arena;
    const GpuDriver *driver;
    DfrunDevice *device;
    bool allows_bf16;
    bool has_wide_indices; /* in every kernel, so that tests need no tensors of gigabytes */
    Pool *builders;        /* until gpu_await_builds */
    /* To be released with the device: */
    VEC(KernelBuild *) kernels;
    VEC(LibraryPlan) plans;
    VEC(DfrunMemory *) constants;
    Map kernel_of_source; /* indices into `kernels` */
} Gpu;

/* Calls one of the driver's functions that take the device first and an error last. The caller declares a
 * DfrunError `reason`. */
#define CALL_DRIVER(gpu, function, error, ...)                                                               \
    check_plugin((gpu)->driver->function((gpu)->device, __VA_ARGS__, &reason), &reason, error)

/* Starts to build the kernel, unless the device has it. Its text may include the files of kernels/. */
const KernelBuild *gpu_start_build(Gpu *gpu, KernelSource source);
void gpu_await_builds(Gpu *gpu);
/* Memory that lasts as long as the device. Blocks until it holds `bytes`. NULL on failure. */
DfrunMemory *gpu_constants(Gpu *gpu, const void *bytes, size_t size, Error *error);
/* Releases the kernels, plans and constants. */
void gpu_release_code(Gpu *gpu);
