/* Cross-entropy, for other lowerings to build on. */
#pragma once

#include "devices/cpu/compiler/lowering.h"

/* An exponential, and starting on a fiber, cost about as much as moving this many floats. */
enum { EXP_COST = 8, FIBER_COST = 128 };

/* Once job->axis is known. */
void read_class_attributes(Lowering *lowering, LossJob *job);
/* A node's target is followed by its rows' weights, if it has any. Returns the index of the next input. */
int attach_target(Lowering *lowering, LossJob *job, int input);
