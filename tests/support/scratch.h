/* Files for one test. Each test is its own process, with a folder that is removed when it ends. */
#pragma once

#include "base/arena.h"

/* Lives as long as the test. */
Arena *test_arena(void);

const char *scratch_path(const char *name);
/* These make the folders on the way, and return the path. */
const char *scratch_bytes(const char *name, const void *bytes, size_t size);
const char *scratch_text(const char *name, const char *text);

/* Followed by a zero byte. `size` may be NULL. Fails the test if the file cannot be read. */
const char *read_whole(const char *path, size_t *size);

void assert_contains(const char *text, const char *part);
