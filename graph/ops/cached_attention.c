/* Causal attention with a KV cache, for decoding. It can also do the work of the ropes before it, since a
 * step of one position would spend more on starting their kernels than on running them. */
#include "graph/ops/cached_attention.h"

#include "graph/operands.h"
#include "graph/ops/ops.h"

static const Attribute attributes[] = {
    {"num_heads", ATTR_INT, .is_required = true, .range = AT_LEAST(1)},
    {"num_kv_heads", ATTR_INT, .is_required = true, .range = AT_LEAST(1)},
};

AttentionSizes cached_attention_sizes(const Block *block, const Node *node)
{
    Shape y = node_output(block, node, 0)->shape;
    int64_t heads = node_int(node, "num_heads");
    return (AttentionSizes){.rows = 1,
                            .queries = y.dims[1],
                            .keys = node_output(block, node, 1)->shape.dims[0],
                            .heads = heads,
                            .kv_heads = node_int(node, "num_kv_heads"),
                            .depth = y.dims[2] / heads,
                            .is_causal = true,
                            .is_packed = node_input(block, node, 1)->type == TYPE_I32,
                            .segments = NONE};
}

static bool fits_sequences(const Shape *in, AttentionSizes sizes)
{
    int64_t width = sizes.heads * sizes.depth, kv_width = sizes.kv_heads * sizes.depth;
    if (sizes.is_packed)
        return shape_equal(in[0], SHAPE(1, sizes.queries, width + 2 * kv_width));
    return shape_equal(in[0], SHAPE(1, sizes.queries, width)) &&
           shape_equal(in[1], SHAPE(1, sizes.queries, kv_width)) && shape_equal(in[2], in[1]);
}

static bool fits(const Operands *operands)
{
    const Node *node = operands->node;
    if (operands->out[0].rank != 3 || operands->out[1].rank != 2 || node->out.items[1] == node->out.items[2])
        return false;
    AttentionSizes sizes = cached_attention_sizes(operands->block, node);
    const Shape *in = operands->in;
    Shape cache = SHAPE(sizes.keys, sizes.kv_heads * sizes.depth);
    int rotation = cached_operand(sizes, CACHED_ROTATION);
    return sizes.heads % sizes.kv_heads == 0 &&
           shape_equal(operands->out[0], SHAPE(1, sizes.queries, sizes.heads * sizes.depth)) &&
           fits_sequences(in, sizes) &&
           shape_equal(in[cached_operand(sizes, CACHED_POSITIONS)], SHAPE(1, sizes.queries)) &&
           shape_equal(operands->out[1], cache) && shape_equal(operands->out[2], cache) &&
           (rotation == node->in.count ||
            (sizes.depth % 2 == 0 && shape_equal(in[rotation], SHAPE(1, sizes.queries, sizes.depth))));
}

/* With the cache half full. */
static double flops(const Block *block, const Node *node)
{
    AttentionSizes sizes = cached_attention_sizes(block, node);
    return 2 * (double)sizes.queries * (double)sizes.keys * (double)(sizes.heads * sizes.depth);
}

const Op op_cached_attention = {"cached_attention",
                                .role = ROLE_KERNEL,
                                ATTRIBUTES(attributes),
                                .flops = flops,
                                .slowdown = 2.5,
                                OPERANDS("float i32 state state -> float state state | "
                                         "float float float i32 state state f32? -> float state state",
                                         fits)};
