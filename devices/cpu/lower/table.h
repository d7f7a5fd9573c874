/* Which lowering each op has. */
#pragma once

#include "devices/cpu/lower/ops.h"

/* NULL if the CPU has no kernel for the node. */
LowerOp *lowering_for(const Node *node);
