/* A guarded allocation: one buffer with a redzone on either side. A sanitizer watches the redzones, and they
 * hold a canary that must stay unchanged, which also catches writes by oneDNN's generated code. */
#pragma once

#include "devices/backend.h"

typedef struct {
    Region region;
    size_t bytes;
} GuardedBuffer;

/* Whether the redzones end in guard pages that cannot be read, which catches generated code that only reads
 * too far. Only the fuzzer sets this: oneDNN has other code for each processor, and none of it promises as
 * much. */
extern bool uses_guard_pages;

/* `context` is a CPU's. */
GuardedBuffer guarded_buffer_open(Context *context, size_t bytes);
/* The context may be closed by now: the CPU needs none to release memory. */
void guarded_buffer_close(GuardedBuffer guarded);
