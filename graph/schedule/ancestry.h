/* Reachability and transitive reduction, in a sliding window. It is given the tasks in topological order, and
 * looks back about four thousand, so time and memory stay linear: an edge that reaches further is simply
 * kept. */
#pragma once

#include "base/vec.h"

typedef struct {
    uint64_t *rows;
    int task; /* the latest one added */
} Ancestry;

Ancestry ancestry_make(Arena *arena, int task_count);

/* Adds the next task, and drops from `after`, which is sorted, what its other edges imply. */
void ancestry_add(Ancestry *ancestry, IntVec *after);

/* Whether the latest task is known to come after `earlier`. */
bool ancestry_includes(const Ancestry *ancestry, int earlier);
