/* Decomposition: an op written as other ops. The first half of this header is for those that lack an op, and
 * the second for writing an op's `decompose` rule. */
#pragma once

#include "graph/builder.h"
#include "graph/elementwise.h"
#include "graph/net.h"

/* It has a `decompose` rule, other than one that is only for `splits_in_parts`, or is element-wise and so
 * comes to one `map`. */
bool node_decomposes(const Node *node);

/* Whether to decompose a node that can be. */
typedef bool DecomposeTest(const Block *block, const Node *node, const void *context);

/* Adds the node to the builder's block; or, if the test says so, nodes that write the same results, which are
 * treated likewise. They have the node's name, layer, phase, devices and rows. */
void emit_or_decompose(Builder *builder, Node node, DecomposeTest *test, const void *context);
/* One level of that, for a node that decomposes. */
void emit_decomposition(Builder *builder, Node node);

/* The net as plans begin with it: without the ops that no back end has, nor in training those that have no
 * gradient rule. It keeps the net's ValueIds. `is_shared` is NULL, or says by layer whether the members of a
 * set share it; see `splits_in_parts`. */
Block decompose_net(Arena *arena, const Net *net, const Recipe *recipe, bool is_training,
                    const bool *is_shared);

/* Each of these emits one node, and returns its result. Shapes and dimensions include the batch, and a
 * decomposition must work for any number of rows. Only a reshape may take a parameter alone. */

Shape shape_of(const Builder *builder, ValueId id);
/* Any op with one result. `settings` NULL: its defaults. */
ValueId emit_op(Builder *builder, const Op *op, const Setting *settings, IntVec in, Shape shape);
/* The text is as in graph/formula/parse.h, and may name the node's attributes. The inputs broadcast. */
#define emit_formula(builder, in, ...)                                                                       \
    emit_formula_to(builder, common_shape((builder)->block, in), in, __VA_ARGS__)
/* The same, repeated to a shape. */
#define emit_formula_to(builder, shape, in, ...)                                                             \
    emit_op(builder, &op_map, program_settings(builder, &op_map, __VA_ARGS__), in, shape)
/* `op` is sum, mean, max or min. The dimension stays, with size 1. */
ValueId emit_reduction(Builder *builder, const Op *op, ValueId x, int dim);
ValueId emit_transpose(Builder *builder, ValueId x, int first_dim, int second_dim);
/* These three emit nothing where they would change nothing. */
ValueId emit_reshape(Builder *builder, ValueId x, Shape shape);
ValueId emit_slice(Builder *builder, ValueId x, int dim, int64_t start, int64_t end);
ValueId emit_concat(Builder *builder, IntVec parts, int dim);

/* For an op over one dimension: the attributes of its two-dimensional `op`, for images of height 1. */
Setting *settings_as_2d(Builder *builder, const Op *op);
/* […, length] as […, 1, length]. */
Shape shape_as_2d(Shape shape);
