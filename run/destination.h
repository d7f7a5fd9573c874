/* Keeps a slip in a flag from replacing someone's model, data or weights. */
#pragma once

#include <stdbool.h>

/* Whether writing to `path` would destroy a regular file that is neither empty nor starts with `opening`, as
 * an earlier result of the same kind does. Blocks. */
bool destination_holds_other_content(const char *path, const char *opening);
