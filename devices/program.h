/* Setting up a Program for a back end to compile. */
#pragma once

#include "devices/backend.h"

/* The part of `block` that is on `place`, with no kernels yet. `slots` is indexed by Value.slot. */
Program program_make(Arena *arena, const Block *block, PlaceId place, StateLayout *slots);

BufferId program_add_buffer(Program *program, size_t bytes);
/* Moves a buffer that has memory of its own, and is not state, to the end of `pack`, which grows. */
void program_pack(Program *program, BufferId pack, BufferId buffer, size_t alignment);

/* Follows bases to the buffer that has memory of its own, and adds their offsets to `*offset`. */
BufferId program_root(const Program *program, BufferId buffer, size_t *offset);

/* Whether a kernel that reads `read` may write `written` in its place. */
bool program_may_overwrite(const Program *program, BufferId written, BufferId read);
/* Makes `target` an alias of `source`, unless it needs bytes of its own: state changes under an alias,
 * and a view has a base already. */
bool program_alias(Program *program, BufferId target, BufferId source);

/* Fails if it copies or splits state to which an earlier plan has given a back end's own layout. */
bool program_finds_state_plain(const Program *program, Error *error);

/* A value's def-use chains, among the program's nodes and in their order. */
typedef struct {
    IntVec readers;
    NodeId writer;    /* the last one, or NONE */
    IntVec accessors; /* of a root: the nodes that read or write it or its views */
    IntVec writers;   /* of a root: those of them that write */
} ValueUses;

/* By ValueId. */
const ValueUses *program_uses(Arena *arena, const Program *program);

size_t buffer_bytes(const Buffer *buffer);

/* False under DFRUN_FUSE=0, which gives each node its own kernel. */
bool fusion_is_allowed(void);

/* Whether two pooling nodes have the same windows, so that one's argmax serves the other. */
bool same_pooling(const Node *a, const Node *b);
