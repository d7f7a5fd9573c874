/* A CUDA device, shared by the files of its driver.
 *
 * A context is current for one thread, and a thread may serve several devices. So every function of the
 * driver's table, and of a Library, first calls cuda_enter, and the functions below them rely on that. */
#pragma once

#include "devices/cuda/api.h"

/* What a vendor's library keeps for one device. Its file fills this when it first needs to. If `close` is
 * set, it is called when the device closes, in its context and after all its work. */
typedef struct {
    void *state;
    void (*close)(DfrunDevice *device, void *state);
} LibrarySlot;

enum { SLOT_CUDNN, SLOT_CUBLAS, SLOT_COUNT };

struct DfrunDevice {
    CUdevice id;
    CUcontext context; /* the primary one, which cuBLASLt and cuDNN use too */
    CUstream streams[DEVICE_QUEUE_COUNT];
    DfrunEvent *ends[DEVICE_QUEUE_COUNT]; /* for `finish` */
    _Atomic uint64_t tried_peers;         /* a bit for each GPU for which peer access has been tried */
    bool allows_tf32;
    LibrarySlot libraries[SLOT_COUNT];
};

/* The vendor's libraries have faster kernels for operands that are aligned to this many bytes. */
enum { VECTOR_BYTES = 16 };

static inline bool cuda_enter(const DfrunDevice *device, DfrunError *error)
{
    return CUDA_CALL(error, cuCtxSetCurrent, device->context);
}

/* For clean-up, whose failures are not reported. */
#define IGNORED_ERROR (&(DfrunError){""})

/* A DfrunMemory is a device address. */
static inline CUdeviceptr address_of(DfrunRegion region)
{
    return (uintptr_t)region.memory + region.offset;
}

/* The libraries take device addresses as pointers. */
static inline void *as_pointer(CUdeviceptr address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* kernels.c */
GpuKernel *build_kernel(DfrunDevice *device, const KernelSource *source, DfrunError *error);
void release_kernel(DfrunDevice *device, GpuKernel *kernel);
bool launch_kernel(DfrunDevice *device, const Launch *launch, const DfrunRegion *operands, DfrunError *error);

/* compiler.c */
/* Only the first call loads it. Any thread may call it, once cuda_start has succeeded. */
bool load_nvrtc(DfrunError *error);
/* What cuModuleLoadData takes. The caller frees it. */
char *compile_kernel(const DfrunDevice *device, const KernelSource *source, DfrunError *error);

/* gemm.c */
extern const Library cublaslt_library;

/* nccl.c */
extern const CollectiveLibrary nccl_library;

/* graphs.c. A GpuGraph is a CUgraphExec. */
bool begin_capture(DfrunDevice *device, DfrunError *error);
GpuGraph *end_capture(DfrunDevice *device, DfrunError *error);
bool replay_graph(DfrunDevice *device, GpuGraph *graph, DfrunError *error);
void release_graph(DfrunDevice *device, GpuGraph *graph);
/* These go around whatever may wait for a whole context, as freeing does, since that would invalidate another
 * thread's capture. The first enters the device, and waits for all captures and for the device's work. */
void begin_quiet(DfrunDevice *device);
void end_quiet(void);

/* memory.c */
DfrunMemory *allocate_memory(DfrunDevice *device, size_t bytes, DfrunError *error);
void release_memory(DfrunDevice *device, DfrunMemory *memory);
void *allocate_pinned(DfrunDevice *device, size_t bytes, DfrunError *error);
void release_pinned(DfrunDevice *device, void *bytes);
bool write_memory(DfrunDevice *device, DeviceQueue queue, DfrunRegion to, const void *from, size_t bytes,
                  DfrunError *error);
bool read_memory(DfrunDevice *device, DeviceQueue queue, void *to, DfrunRegion from, size_t bytes,
                 DfrunError *error);
bool copy_memory(DfrunDevice *device, DeviceQueue queue, DfrunRegion to, DfrunDevice *source,
                 DfrunRegion from, size_t bytes, DfrunError *error);

/* events.c. A DfrunEvent is a CUevent. */
bool record_event(DfrunDevice *device, DeviceQueue queue, bool is_timed, DfrunEvent **event,
                  DfrunError *error);
bool queue_wait(DfrunDevice *device, DeviceQueue queue, DfrunEvent *event, DfrunError *error);
bool wait_for_event(DfrunDevice *device, DfrunEvent *event, DfrunError *error);
bool finish_queue(DfrunDevice *device, DeviceQueue queue, DfrunError *error);
bool seconds_between(DfrunDevice *device, DfrunEvent *first, DfrunEvent *second, double *seconds,
                     DfrunError *error);
void release_event(DfrunDevice *device, DfrunEvent *event);

/* The files on dnn.h, or else dnn_absent.c */
extern const Library cudnn_attention, cudnn_convolution, cudnn_recurrence;
