/* A test double for libcuda, NVRTC, cuBLASLt, cuDNN and NCCL: one shared object under all their names, which
 * computes on the CPU. It checks the plugin against our reading of NVIDIA's documentation, and says nothing
 * about a GPU.
 *
 * It has two devices, or four with DOUBLE_FOUR_DEVICES set. Queued work runs only when something waits for
 * it, and new memory holds NaNs, so a missing wait gives wrong numbers. A call that breaks a rule aborts the
 * program. By a device's clock, each launch, library call and copy takes a millisecond.
 *
 * DFRUN_DOUBLE_LOG names a file, to which it appends a line for each of these. D is the device, and S counts
 * its streams, so that it is the DeviceQueue. What is captured has "captured " in front, and is not listed
 * again. launch D S KERNEL                 library D S FUNCTION          graph D S NODES upload D S BYTES
 * pinned|pageable  download D S BYTES pinned|pageable copy D S BYTES                    peer D S BYTES fill D
 * S BYTES stream-wait D S                   allocate D BYTES              pin D BYTES wait D S
 * blocked|passed: the host waits for an event of that stream. It has passed if nothing is left to run.
 * synchronize D: the host waits for the whole device.
 *
 * With DOUBLE_UPLOADS_AT_ONCE set, an upload runs as early as it may, which shows one that overwrites too
 * soon.
 *
 * With DOUBLE_PRETENDS set, it compiles and runs nothing, downloads give zeros, and a device has an H100's
 * memory, so that it takes nets of any size. DOUBLE_SOURCES names a folder, in which its NVRTC keeps each
 * source. */
#pragma once

#include <cuda.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

void double_complain(const char *rule) __attribute__((noreturn));
#define REQUIRE(rule) ((rule) ? (void)0 : double_complain(#rule))

bool double_pretends(void);
/* Zeroed. */
void *double_allocate(size_t bytes);
CUcontext double_current(void);
/* Whether all of it lies in one allocation of the current context's device memory. */
bool double_is_on_device(const void *start, size_t bytes);
/* A library's work. `run` later gets a fresh copy of `arguments`, once for each replay if the stream is being
 * captured. The stream must be the current context's. */
#define double_queue(stream, ...) double_queue_call(__func__, stream, __VA_ARGS__)
void double_queue_call(const char *function, CUstream stream, void (*run)(void *arguments),
                       const void *arguments, size_t size);
/* Whether this thread is capturing a stream. */
bool double_is_capturing(void);
