/* What the files of the test double's libcuda and NVRTC share. */
#pragma once

#include <pthread.h>

#include "devices/cuda/api.h"
#include "tests/cuda/double.h"
#include "tests/cuda/host_cuda.h"

struct CUctx_st {
    int device;
    _Atomic int resources, live_streams, streams_made;
};

/* For blocks, streams and running work. It is recursive. */
extern pthread_mutex_t double_lock;

/* Signalled, under that lock, when a gate opens or has been queued. */
extern pthread_cond_t double_change;

/* 90 for compute capability 9.0. */
int double_architecture(void);
size_t double_memory_bytes(void);
void double_log(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Zeroed, and counted, since a context must have none left at its end. */
void *new_resource(size_t bytes);
CUresult free_resource(CUcontext owner, void *resource);

/* As double_queue. `kind` and `detail` are for the log. */
void queue_work(CUstream stream, const char *kind, const char *detail, void (*run)(void *arguments),
                const void *arguments, size_t size);
/* The same for work that the stream waits at until `*is_open`. Returns its position. */
int64_t queue_gate(CUstream stream, const bool *is_open, void (*run)(void *arguments), const void *arguments,
                   size_t size);
/* Runs the work before that position. The lock must be held just once, since a shut gate lets it go. */
void run_stream_to(CUstream stream, int64_t position);
int stream_index(CUstream stream);
/* For calls that may wait for the whole context, which would invalidate a capture in any thread. */
void drain_context(void);

/* What the double's NVRTC makes: a shared object that defines the HostKernel `host_kernel`, or else nothing.
 */
enum { HOST_IMAGE_MAGIC = 0x74736F68 };
typedef struct {
    uint32_t magic, size;
    char bytes[];
} HostImage;

/* The caller removes the file. */
void double_write_temporary(char path[PATH_MAX], const void *bytes, size_t size);

/* One call at a time. */
void host_kernel_run(const HostKernel *kernel, unsigned groups, const void *job, const void *offsets,
                     char *const *memories);
