/* Strided walks, for other lowerings to build on. */
#pragma once

#include "devices/cpu/compiler/lowering.h"

/* A walk over `shape` whose strides are all 0. */
Walk walk_over(Shape shape);
/* Gives `operand` the strides of a plain tensor of `shape`, broadcast to the walk, whose items are `unit`
 * elements long. */
void walk_through(Walk *walk, int operand, Shape shape, int64_t unit);
/* Coalesces dimensions, down to at least one: the loops are fast along the last. */
Walk coalesced(Walk walk);
