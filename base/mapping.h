/* Files that are read in place, and may be cut or rewritten by another program meanwhile. Any thread may call
 * these. */
#pragma once

#include <sys/stat.h>

#include "base/error.h"

typedef struct Mapping Mapping;

/* Maps all of an open file, read-only. NULL leaves the reason in errno. */
Mapping *mapping_open(int descriptor, const char *path, const struct stat *status);
void mapping_close(Mapping *mapping);
const uint8_t *mapping_bytes(const Mapping *mapping);

/* Fails with STATUS_FILE if the file has been written to since it was mapped. Call it after reading, and
 * before using what was read. */
bool mapping_check(const Mapping *mapping, Error *error);

/* For a handler of SIGBUS, on the thread that faulted. If the address lies in a mapping, all of that reads as
 * zeros from now on, and fails its checks. */
bool mapping_survive_fault(const void *address);
/* Fails if any mapping has had such a fault. That is then the cause of whatever else went wrong. */
bool mappings_check_faults(Error *error);

/* Drops the pages that hold begin … end-1 of a mapping from memory. It is only read, so a page that is needed
 * again comes back from the file. */
void mapping_release_pages(const void *begin, const void *end);
