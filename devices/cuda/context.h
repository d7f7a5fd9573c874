/* A CUDA device, shared by the files of its driver.
 *
 * A context is current for one thread, and a thread may serve several devices. So every function of the
 * back end's table first calls cuda_enter, and the functions below them rely on that. */
#pragma once

#include <pthread.h>

#include "devices/cuda/api.h"

/* Pinned host memory for one piece of a transfer, and the event that follows its last use. */
typedef struct {
    void *bytes;
    CUevent used;
} StagingBuffer;

struct DfrunDevice {
    CUdevice id;
    CUcontext context; /* the primary one, which cuBLASLt and cuDNN use too */
    CUstream compute, copies;
    CUmodule module;
    CUfunction kernels[KERNEL_COUNT], tiled_gemm;
    GeneratedKernel *generated; /* a CUmodule and a CUfunction each */
    bool allows_tf32;

    pthread_mutex_t copy_lock; /* `prepare` writes constants while other threads transfer */
    StagingBuffer staging[2];
    uint64_t tried_peers; /* a bit for each GPU for which peer access has been tried */

    struct Blas *blas; /* NULL without cuBLASLt */
    struct Dnn *dnn;   /* NULL without cuDNN */
    bool has_tried_dnn;
};

struct DfrunMemory {
    CUdeviceptr address;
};

/* The vendor's libraries have faster kernels for operands that are aligned to this many bytes. */
enum { VECTOR_BYTES = 16 };

static inline bool cuda_enter(const DfrunDevice *device, DfrunError *error)
{
    return CUDA_CALL(error, cuCtxSetCurrent, device->context);
}

/* For clean-up, whose failures are not reported. */
#define IGNORED_ERROR (&(DfrunError){""})

static inline CUdeviceptr address_of(DfrunRegion region)
{
    return region.memory->address + region.offset;
}

/* The libraries take device addresses as pointers. */
static inline void *as_pointer(CUdeviceptr address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* kernels.c. kernels_launch runs `function`, whichever kernel `launch` names. */
bool kernels_open(DfrunDevice *device, DfrunError *error);
void kernels_close(DfrunDevice *device);
bool kernels_launch(DfrunDevice *device, CUfunction function, const char *name, const Launch *launch,
                    const DfrunRegion *operands, DfrunError *error);

/* memory.c */
bool staging_open(DfrunDevice *device, DfrunError *error);
void staging_close(DfrunDevice *device);
DfrunMemory *memory_allocate(DfrunDevice *device, size_t bytes, DfrunError *error);
void memory_release(DfrunDevice *device, DfrunMemory *memory);
bool memory_write(DfrunDevice *device, DfrunRegion to, const void *from, size_t bytes, DfrunError *error);
bool memory_read(DfrunDevice *device, void *to, DfrunRegion from, size_t bytes, DfrunError *error);
bool memory_copy(DfrunDevice *device, DfrunRegion to, DfrunDevice *source, DfrunRegion from, size_t bytes,
                 DfrunError *error);

/* gemm.c. A missing cuBLASLt is no failure. */
bool blas_open(DfrunDevice *device, DfrunError *error);
void blas_close(DfrunDevice *device);

/* ops.c */
bool op_prepare(DfrunDevice *device, const DfrunNode *node, DfrunKernel *kernel, DfrunError *error);
bool op_launch(DfrunDevice *device, void *code, const DfrunOperands *operands, DfrunError *error);
void op_discard(DfrunDevice *device, void *code);
