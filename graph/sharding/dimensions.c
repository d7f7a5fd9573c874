#include "graph/sharding/dimensions.h"

static OperandDimensions *rows_only(Arena *arena, const Block *block, IntVec values)
{
    OperandDimensions *operands = arena_new(arena, OperandDimensions, values.count);
    for (int k = 0; k < values.count; k++) {
        for (int d = 0; d < MAX_RANK; d++)
            operands[k].labels[d] = NONE;
        if (block->values.items[values.items[k]].kind == VALUE_ROWS)
            operands[k].labels[0] = ROWS_LABEL;
        operands[k].sectioned_dim = NONE;
    }
    return operands;
}

Dimensions node_dimensions(Arena *arena, const Block *block, const Node *node)
{
    Dimensions dimensions = {block, node, rows_only(arena, block, node->in),
                             .out = rows_only(arena, block, node->out)};
    if (node->op->dimensions)
        node->op->dimensions(&dimensions);
    return dimensions;
}
