/* The sizes of a node of attention or of its gradient; ops.h has the operands. */
#pragma once

#include "graph/block.h"

typedef struct {
    int64_t rows, queries, keys;
    int64_t heads, kv_heads, depth; /* `depth` features to a head */
    bool is_gradient, is_causal;
    int first_input; /* q, or the one tensor of q, k and v */
    bool is_packed;  /* the latter */
    int segments;    /* that input's index, or NONE */
} AttentionSizes;

/* Of a node whose operands have the types of its signature. */
AttentionSizes attention_sizes(const Block *block, const Node *node);

/* Where q, k or v (`which` 0, 1 or 2) lies: `width` features from `start` on, in one of the node's inputs. */
typedef struct {
    int input;
    int64_t start, width;
} AttentionPart;

AttentionPart attention_part(AttentionSizes sizes, int which);
