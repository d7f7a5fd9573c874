/* Broadcasts, reductions and strided walks, for other lowerings to build on. */
#pragma once

#include "devices/cpu/compiler/lowering.h"

/* A walk over `shape` whose strides are all 0. */
Walk walk_over(Shape shape);
/* Gives `operand` the strides of a plain tensor of `shape`, broadcast to the walk, whose items are `unit`
 * elements long. */
void walk_through(Walk *walk, int operand, Shape shape, int64_t unit);

/* Combines the node's inputs from the left, each broadcast to the result's shape. */
void lower_broadcasting(Lowering *lowering, Combination how, float factor);
/* Adds the loop that sums a plain x of `shape` over the dimensions whose bits are in `summed`. */
void add_reduction(Lowering *lowering, ReduceJob *job, Shape shape, unsigned summed);
