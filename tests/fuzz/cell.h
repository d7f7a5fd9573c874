/* Memory for one buffer alone, with a gap on either side. A sanitizer watches the gaps; and they must stay
 * unchanged, which holds oneDNN's generated code to account too. */
#pragma once

#include "devices/backend.h"

typedef struct {
    Region region;
    size_t bytes;
} Cell;

/* Whether the gaps are pages that cannot be read, which catches generated code that only reads too far. Only
 * the fuzzer sets this: oneDNN has other code for each processor, and none of it promises as much. */
extern bool cells_have_walls;

/* `context` is a CPU's. */
Cell cell_open(Context *context, size_t bytes);
/* The context may be closed by now: the CPU needs none to release memory. */
void cell_close(Cell cell);
