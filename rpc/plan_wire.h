/* A rank's part of a plan, to and from its protobuf form. Both results live in the arena. */
#pragma once

#include <wire.pb-c.h>

#include "base/error.h"
#include "graph/plan.h"

/* Borrows the plan's strings and lists. */
Wire__Plan *plan_to_wire(Arena *arena, const Plan *part);

/* Borrows the message's. Checks only what it takes to build a Plan; verify_parts must come next. */
Plan *plan_from_wire(Arena *arena, const Wire__Plan *message, PlaceVec places, int ranks, Error *error);

/* Unpacks into the arena, so that nothing needs freeing. NULL if the bytes are malformed. */
void *unpack_into(Arena *arena, const ProtobufCMessageDescriptor *type, const uint8_t *bytes, size_t size);
