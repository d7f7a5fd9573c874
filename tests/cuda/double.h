/* A test double for libcuda, cuBLASLt and cuDNN: one shared object under their three names, which computes on
 * the CPU. It checks the plugin against our reading of NVIDIA's documentation, and says nothing about a GPU.
 *
 * It has two devices. Queued work runs only when something waits for it, and new memory holds NaNs, so a
 * missing wait gives wrong numbers. A call that breaks a rule aborts the program. */
#pragma once

#include <cuda.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

void double_complain(const char *rule) __attribute__((noreturn));
#define REQUIRE(rule) ((rule) ? (void)0 : double_complain(#rule))

/* Zeroed. */
void *double_allocate(size_t bytes);
CUcontext double_current(void);
/* Whether all of it lies in one allocation of the current context's device memory. */
bool double_is_on_device(const void *start, size_t bytes);
/* `run` later gets a copy of `arguments`. The stream must be the current context's. */
void double_queue(CUstream stream, void (*run)(void *arguments), const void *arguments, size_t size);

/* One of the plugin's kernels, compiled for the CPU. */
typedef struct {
    const char *name;
    size_t job_size;
    void (*run_thread)(const void *job, const void *offsets, char *const *memories);
} HostKernel;

/* NULL if there is none of that name. */
const HostKernel *host_kernel(const char *name);
/* One call at a time. */
void host_kernel_run(const HostKernel *kernel, unsigned groups, const void *job, const void *offsets,
                     char *const *memories);

#ifdef __cplusplus
}
#endif
