/* The share of this machine that the process may use, under its affinity mask and cgroups (v1 or v2). */
#pragma once

#include "base/vec.h"

/* Logical CPUs, one of each physical core first, then their second hardware threads. */
typedef struct {
    IntVec cpus;
    int physical; /* how many come first */
    int usable;   /* the default thread count: the physical cores among them, or the CPU quota if less */
} Cores;

Cores machine_cores(Arena *arena);

/* What could be allocated without swapping or meeting a limit. */
size_t machine_free_memory(void);
/* What malloc has given this process, and not had back. The rest is returned to the system first. */
size_t machine_heap_bytes(void);
/* Whether the system would grant this much right now. */
bool machine_grants(size_t bytes);

/* The tightest limits on this process's cgroup and those above it; INFINITY for none. `root` is the
 * folder that holds proc/ and sys/: "/" outside tests. */
double cgroup_cpu_limit(const char *root);
double cgroup_memory_limit(const char *root);
