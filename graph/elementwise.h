/* Element-wise nodes as formulas. `map` carries its own; the other such ops are names for one. */
#pragma once

#include "graph/formula/formula.h"
#include "graph/op.h"

/* Whether each element of its results is a formula of the same element of its inputs, broadcast. */
bool node_is_elementwise(const Node *node);
/* Of such a node, or of a `reduce`. */
Formula node_formula(Arena *arena, const Node *node);

/* Of a `reduce`: the inputs that its formula reads, which are all but `valid_rows`. */
IntVec reduce_terms(const Node *node);

/* For `map` or `reduce`: the op's defaults, with this program. */
Setting *formula_settings(Arena *arena, const Op *op, const Formula *formula);
/* The same from text, which may name the source node's attributes. */
Setting *program_settings(Builder *builder, const Op *op, const char *format, ...) PRINTF_LIKE(3, 4);

/* The gradient rule of every element-wise op. */
void elementwise_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx);
