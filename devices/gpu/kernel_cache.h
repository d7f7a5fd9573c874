/* Keeps what drivers compile: in memory for each device, and in the user's cache folder for later runs. */
#pragma once

#include "devices/gpu/driver.h"

/* The item of a device's list that has this source. A new one has no module or function yet. NULL if memory
 * runs out. The driver frees the items, with `free`. */
GeneratedKernel *kernel_list_entry(GeneratedKernel **list, const char *source, DfrunError *error);

/* All that a binary depends on. */
typedef struct {
    const char *compiler; /* its version and options, and the device */
    const char *prelude, *source;
} CacheKey;

/* The caller frees it. NULL unless a whole binary for exactly this key is there. Any thread or process may
 * load and store at any time. */
void *kernel_cache_load(CacheKey key, size_t *size);
/* A cache that cannot be written only costs time. */
void kernel_cache_store(CacheKey key, const void *binary, size_t size);
