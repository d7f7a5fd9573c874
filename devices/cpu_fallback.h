/* One node, run by the CPU in memory of its own, for a device that has no kernel for it. */
#pragma once

#include "devices/backend.h"

/* Its Kernel.method. */
#define CPU_FALLBACK_METHOD "on the CPU"

typedef struct CpuFallback CpuFallback;

typedef struct {
    void *address;
    size_t size;
} HostBytes;

/* Borrows the CPU's context, and the node's settings. */
CpuFallback *cpu_fallback_make(Context *cpu, const Block *block, const Node *node, Error *error);
void cpu_fallback_free(CpuFallback *fallback);

/* Where to put an input, or find an output. */
HostBytes cpu_fallback_operand(const CpuFallback *fallback, bool is_output, int index);
bool cpu_fallback_run(const CpuFallback *fallback, Error *error);
