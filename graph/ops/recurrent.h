/* The recurrent ops, with their operands; see ops.h. */
#pragma once

#define EVERY_RECURRENT_OP(X)
