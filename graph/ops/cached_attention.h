/* The operands of a node of `cached_attention`; ops.h says what they hold. */
#pragma once

#include "graph/ops/attention.h"

/* They follow q, k and v, in this order. */
typedef enum { CACHED_POSITIONS, CACHED_KEYS, CACHED_VALUES, CACHED_ROTATION } CachedOperand;

/* Of a node whose operands have the types of its signature. `keys` is how many the cache has room for. */
AttentionSizes cached_attention_sizes(const Block *block, const Node *node);

static inline int cached_operand(AttentionSizes sizes, CachedOperand operand)
{
    return (sizes.is_packed ? 1 : 3) + (int)operand;
}
