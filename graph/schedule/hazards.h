/* Data hazards: given a program's accesses in order, says which earlier tasks each must wait for. A read
 * waits for the last write (RAW); a write for that too (WAW), and for the reads since (WAR). */
#pragma once

#include "base/ordered_set.h"
#include "graph/block.h"

/* Units begin … end-1 of one piece of storage. */
typedef struct {
    int storage;
    int64_t begin, end;
} Extent;

typedef struct {
    Arena *arena;
    OrderedSetItem **segments; /* by storage */
} Hazards;

Hazards hazards_make(Arena *arena, int storage_count);

/* Both add to `after`, maybe with repeats, but never `task` itself. A task's reads come before its
 * writes. hazards_read says whether all of the extent has been written. */
bool hazards_read(Hazards *hazards, Extent extent, int task, IntVec *after);
void hazards_write(Hazards *hazards, Extent extent, int task, IntVec *after);

/* In elements, with a storage for each value of the block. */
Extent value_extent(const Block *block, ValueId id);

/* For a block, with a storage for each value. Leaves `after` sorted and without repeats. Returns a value
 * that the node reads although nothing has written it and it is not state, or NONE. */
ValueId hazards_of_node(Hazards *hazards, const Block *block, NodeId id, IntVec *after);
