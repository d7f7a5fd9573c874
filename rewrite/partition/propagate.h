/* Sharding propagation along the axis of tensor parallelism. Each node is split on one of its labels
 * (graph/sharding/dimensions.h): the one on which its parameters are split, or else its inputs, or none. */
#pragma once

#include "graph/sharding/dimensions.h"
#include "rewrite/blueprint.h"

/* By tensor of the net's state. A layer whose inputs are whole starts a split, which later ones follow, as in
 * Megatron-LM. A tensor whose readers disagree stays whole. */
Sharding *choose_shardings(const Blueprint *blueprint);

/* Gives each node of a set its division, from the blueprint's shardings. Returns a node that cannot take its
 * state as that lies, or NULL. */
const Node *divide_block(const Blueprint *blueprint, Block *block);
