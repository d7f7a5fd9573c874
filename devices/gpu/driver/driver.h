/* What the GPU back end needs from a driver: memory, queues, a compiler, and the vendor's libraries. A driver
 * is a shared object that defines `gpu_driver`, and links only this folder. Unlike dfrun/backend.h, this is
 * private, so a driver must come from the same sources as the program.
 *
 * Threads: a device has one that builds, plans, launches and captures. Transfers and events may come from
 * any, but each queue and each event has one user at a time. */
#pragma once

#include <dfrun/backend.h>

#include "devices/gpu/driver/collectives.h"
#include "devices/gpu/driver/queue.h"

/* Each driver defines these for itself, as it does DfrunDevice, DfrunMemory and DfrunEvent. */
typedef struct GpuKernel GpuKernel;
typedef struct GpuGraph GpuGraph;

enum { MAX_KERNEL_OPERANDS = 40 };

/* One kernel, in the dialect of kernels/dialect.h, with nothing left to include. */
typedef struct {
    const char *entry, *text;
    bool may_contract; /* a product and a sum into a fused multiply-add */
} KernelSource;

/* A kernel's arguments are its job, a struct with each operand's offset as an int64_t, and each operand's
 * memory. An absent operand has no memory. */
typedef struct {
    GpuKernel *kernel;
    int64_t groups; /* of GROUP_SIZE threads; from 1 to INT32_MAX */
    const void *job;
    size_t job_size;
    int operand_count;
} Launch;

/* The problems that a library may solve. Each has a header here, with its struct and its operands. */
typedef enum {
    PROBLEM_GEMM,
    PROBLEM_CONVOLUTION,
    PROBLEM_ATTENTION,
    PROBLEM_RECURRENCE,
    PROBLEM_COUNT
} ProblemKind;

/* It starts zeroed. Without a plan, shared kernels do the work. */
typedef struct {
    void *plan; /* the library's own */
    size_t workspace_bytes;
    /* Without a plan: why, in the library's words where it has any. Empty if it is not meant for such
     * problems. */
    char reason[256];
} LibraryAnswer;

typedef struct {
    const char *name; /* for profiles */
    /* The problem is borrowed for the call. */
    void (*plan)(DfrunDevice *device, const void *problem, LibraryAnswer *answer);
    /* Queues the work among the kernels. The regions are the same at every call for one plan, and the
     * workspace starts at a multiple of 64. It may be captured. */
    bool (*run)(DfrunDevice *device, void *plan, const DfrunRegion *operands, DfrunRegion workspace,
                DfrunError *error);
    void (*release)(DfrunDevice *device, void *plan);
} Library;

typedef struct GpuDriver {
    const char *interface; /* driver_interface */

    /* As in dfrun/backend.h: */
    int (*list)(DfrunDeviceInfo *devices, int room, DfrunError *error);
    DfrunDevice *(*open)(int index, DfrunError *error);
    void (*close)(DfrunDevice *device);
    DfrunMemory *(*allocate)(DfrunDevice *device, size_t bytes, DfrunError *error);
    void (*release)(DfrunDevice *device, DfrunMemory *memory);

    size_t (*largest_allocation)(DfrunDevice *device);
    /* Host memory that any device of this driver transfers without staging it. */
    void *(*allocate_pinned)(DfrunDevice *device, size_t bytes, DfrunError *error);
    void (*release_pinned)(DfrunDevice *device, void *bytes);

    /* These three only queue the work, so the host's bytes must be left alone until it has been waited for.
     */
    bool (*write)(DfrunDevice *device, DeviceQueue queue, DfrunRegion to, const void *from, size_t bytes,
                  DfrunError *error);
    bool (*read)(DfrunDevice *device, DeviceQueue queue, void *to, DfrunRegion from, size_t bytes,
                 DfrunError *error);
    bool (*copy)(DfrunDevice *device, DeviceQueue queue, DfrunRegion to, DfrunDevice *source,
                 DfrunRegion from, size_t bytes, DfrunError *error);
    /* Whether `copy` and `queue_wait` take what belongs to another of its devices. */
    bool joins_devices;

    /* Marks the end of what the queue has so far. `*event` is NULL the first time, and afterwards what the
     * last call left there; `is_timed` is the same each time. */
    bool (*record)(DfrunDevice *device, DeviceQueue queue, bool is_timed, DfrunEvent **event,
                   DfrunError *error);
    /* Holds the queue's later work until the event, as it was last recorded, has passed. The host goes on. */
    bool (*queue_wait)(DfrunDevice *device, DeviceQueue queue, DfrunEvent *event, DfrunError *error);
    /* Both block the host. */
    bool (*wait)(DfrunDevice *device, DfrunEvent *event, DfrunError *error);
    bool (*finish)(DfrunDevice *device, DeviceQueue queue, DfrunError *error);
    /* By the device's clock, between two timed events that have passed. */
    bool (*seconds_between)(DfrunDevice *device, DfrunEvent *first, DfrunEvent *second, double *seconds,
                            DfrunError *error);
    void (*release_event)(DfrunDevice *device, DfrunEvent *event);

    /* Compiles the source, unless kernel_cache.h has it. */
    GpuKernel *(*build)(DfrunDevice *device, const KernelSource *source, DfrunError *error);
    /* Whether any threads may call `build` at once, while the device's own goes on planning. */
    bool builds_in_parallel;
    void (*release_kernel)(DfrunDevice *device, GpuKernel *kernel);
    /* Queues it on KERNEL_QUEUE. */
    bool (*launch)(DfrunDevice *device, const Launch *launch, const DfrunRegion *operands, DfrunError *error);

    /* All four are NULL where there are no graphs. Between the first two, launches and library calls are
     * recorded and not run, and nothing else may use KERNEL_QUEUE. The capturing thread may do nothing
     * else, and another's release waits. Once a capture has begun, end_capture must follow, even if a launch
     * failed. */
    bool (*begin_capture)(DfrunDevice *device, DfrunError *error);
    GpuGraph *(*end_capture)(DfrunDevice *device, DfrunError *error);
    bool (*replay)(DfrunDevice *device, GpuGraph *graph, DfrunError *error);
    void (*release_graph)(DfrunDevice *device, GpuGraph *graph);

    const Library *libraries[PROBLEM_COUNT]; /* NULL where it has none */
    const CollectiveLibrary *collectives;    /* likewise */
} GpuDriver;

extern __attribute__((visibility("default"))) const GpuDriver gpu_driver;

/* A checksum of this folder's headers. The program and each driver have their own. */
extern const char driver_interface[];

void gpu_report(DfrunError *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* For `return gpu_fail(...)`. */
#define gpu_fail(...) (gpu_report(__VA_ARGS__), false)
