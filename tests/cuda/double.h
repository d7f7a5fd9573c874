/* A test double for libcuda, NVRTC, cuBLASLt and cuDNN: one shared object under all their names, which
 * computes on the CPU. It checks the plugin against our reading of NVIDIA's documentation, and says nothing
 * about a GPU.
 *
 * It has two devices. Queued work runs only when something waits for it, and new memory holds NaNs, so a
 * missing wait gives wrong numbers. A call that breaks a rule aborts the program. */
#pragma once

#include <cuda.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "tests/cuda/host_cuda.h"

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

/* What the double's NVRTC makes: a shared object that defines the HostKernel `generated_kernel`. */
enum { HOST_IMAGE_MAGIC = 0x74736F68 };
typedef struct {
    uint32_t magic, size;
    char bytes[];
} HostImage;

/* The caller removes the file. */
void double_write_temporary(char path[PATH_MAX], const void *bytes, size_t size);

/* NULL if there is none of that name. */
const HostKernel *host_kernel(const char *name);
/* One call at a time. */
void host_kernel_run(const HostKernel *kernel, unsigned groups, const void *job, const void *offsets,
                     char *const *memories);

#ifdef __cplusplus
}
#endif
