/* Files that may be gzipped, whatever their names. */
#pragma once

#include "base/file.h"

/* As file_read, but a gzip file is unpacked into memory, all its members in turn. Blocks. */
bool file_read_unpacked(const char *path, FileContent *content, Error *error);
