#include "graph/decompose.h"

bool node_decomposes(const Node *node)
{
    return (node->op->decompose && !node->op->splits_in_parts) ||
           (node_is_elementwise(node) && node->op != &op_map);
}

static void replace_value(IntVec values, ValueId from, ValueId to)
{
    vec_each (int, id, values)
        if (*id == from)
            *id = to;
}

/* Makes the nodes from `first_node` on write `out` where they wrote `y`. A result that they did not make
 * themselves, or that serves twice, needs a node of its own. */
static void rename_results(Builder *builder, IntVec y, IntVec out, NodeId first_node, ValueId first_value)
{
    Block *block = builder->block;
    for (int k = 0; k < out.count; k++) {
        ValueId made = y.items[k];
        if (made < first_value) {
            emit(builder, &op_identity, NULL, VALUES(made), VALUES(out.items[k]));
            continue;
        }
        for (NodeId id = first_node; id < block->nodes.count; id++) {
            replace_value(block->nodes.items[id].in, made, out.items[k]);
            replace_value(block->nodes.items[id].out, made, out.items[k]);
        }
        replace_value(y, made, out.items[k]);
    }
}

void emit_decomposition(Builder *builder, Node node)
{
    Block *block = builder->block;
    Arena scratch = {0};
    NodeId first_node = block->nodes.count;
    ValueId first_value = block->values.count;
    builder->source = node;
    if (node_is_elementwise(&node)) {
        Formula formula = node_formula(&scratch, &node);
        emit(builder, &op_map, formula_settings(block->arena, &op_map, &formula), node.in, node.out);
    } else {
        IntVec y = {arena_indices(&scratch, node.out.count), node.out.count, 0};
        node.op->decompose(builder, &node, y.items);
        rename_results(builder, y, node.out, first_node, first_value);
    }
    for (NodeId id = first_node; id < block->nodes.count; id++) {
        Node *part = &block->nodes.items[id];
        part->shares = node.shares;
        part->place = node.place;
        part->first_row = node.first_row;
    }
    arena_free(&scratch);
}

void emit_or_decompose(Builder *builder, Node node, DecomposeTest *test, const void *context)
{
    Block *block = builder->block;
    if (!node_decomposes(&node) || !test(block, &node, context)) {
        block_add_node(block, node);
        return;
    }
    NodeId first = block->nodes.count;
    emit_decomposition(builder, node);
    Arena scratch = {0};
    int count = block->nodes.count - first;
    const Node *parts = arena_copy(&scratch, &block->nodes.items[first], (size_t)count * sizeof(Node));
    block->nodes.count = first;
    for (int k = 0; k < count; k++)
        emit_or_decompose(builder, parts[k], test, context);
    arena_free(&scratch);
}

/* An op with a gradient rule stays whole until that has been used, and a metric until it has its rows. */
static bool is_decomposed_first(const Block *block, const Node *node, const void *is_training)
{
    (void)block;
    return !node->op->gradient && node->op->role != ROLE_METRIC &&
           (!node->op->signature || *(const bool *)is_training);
}

/* A metric's kernel takes no sample weights. */
static bool is_weighted_metric(const Node *node)
{
    return node->op->role == ROLE_METRIC && node->in.count > 2;
}

Block decompose_net(Arena *arena, const Net *net, const Recipe *recipe, bool is_training,
                    const bool *is_shared)
{
    Block block = {.arena = arena};
    vec_each (const Value, value, net->block.values)
        block_add_value(&block, *value);
    Builder builder = builder_make(&block, recipe);
    builder.is_training = is_training;
    vec_each (const Node, node, net->block.nodes) {
        if (node->op->is_host_metric)
            continue;
        bool is_split = is_shared && node->op->splits_in_parts && is_shared[node->layer] &&
                        node->op->splits_in_parts(&block, node);
        if (is_split || is_weighted_metric(node))
            emit_decomposition(&builder, *node);
        else
            emit_or_decompose(&builder, *node, is_decomposed_first, &is_training);
    }
    vec_each (Node, node, block.nodes)
        if (node->op->variant)
            node->op = node->op->variant(&block, node);
    return block;
}

Shape shape_of(const Builder *builder, ValueId id)
{
    return builder_value(builder, id).shape;
}

ValueId emit_op(Builder *builder, const Op *op, const Setting *settings, IntVec in, Shape shape)
{
    ElementType type = op->takes_integers ? builder_value(builder, in.items[0]).type : TYPE_F32;
    ValueKind kind = op->keeps_bytes ? builder_value(builder, in.items[0]).kind : VALUE_ROWS;
    ValueId y = new_value(builder, op->name, type, kind, shape);
    emit(builder, op, settings, in, VALUES(y));
    return y;
}

ValueId emit_reduction(Builder *builder, const Op *op, ValueId x, int dim)
{
    Setting *settings = settings_with(builder, op, "dim", dim);
    op_set_number(builder->block->arena, op, settings, "keepdim", true);
    Shape shape = shape_of(builder, x);
    shape.dims[dim] = 1;
    return emit_op(builder, op, settings, VALUES(x), shape);
}

ValueId emit_transpose(Builder *builder, ValueId x, int first_dim, int second_dim)
{
    Setting *settings = op_default_settings(builder->block->arena, &op_transpose);
    op_set(builder->block->arena, &op_transpose, settings, "dims", (double[]){first_dim, second_dim}, 2);
    Shape before = shape_of(builder, x), after = before;
    after.dims[first_dim] = before.dims[second_dim];
    after.dims[second_dim] = before.dims[first_dim];
    return emit_op(builder, &op_transpose, settings, VALUES(x), after);
}

ValueId emit_reshape(Builder *builder, ValueId x, Shape shape)
{
    return shape_equal(shape_of(builder, x), shape) ? x
                                                    : emit_op(builder, &op_reshape, NULL, VALUES(x), shape);
}

ValueId emit_slice(Builder *builder, ValueId x, int dim, int64_t start, int64_t end)
{
    Shape shape = shape_of(builder, x);
    if (end - start == shape.dims[dim])
        return x;
    Setting *settings = settings_with(builder, &op_slice, "dim", dim);
    op_set_number(builder->block->arena, &op_slice, settings, "start", (double)start);
    op_set_number(builder->block->arena, &op_slice, settings, "end", (double)end);
    shape.dims[dim] = end - start;
    return emit_op(builder, &op_slice, settings, VALUES(x), shape);
}

ValueId emit_concat(Builder *builder, IntVec parts, int dim)
{
    if (parts.count == 1)
        return parts.items[0];
    Shape shape = shape_of(builder, parts.items[0]);
    for (int k = 1; k < parts.count; k++)
        shape.dims[dim] += shape_of(builder, parts.items[k]).dims[dim];
    return emit_op(builder, &op_concat, settings_with(builder, &op_concat, "dim", dim), parts, shape);
}

/* The least that a size allows is what does nothing: a window or a stride of 1, and no padding. */
Setting *settings_as_2d(Builder *builder, const Op *op)
{
    Setting *settings = settings_like_source(builder, op);
    for (const Attribute *attribute = op->attributes; attribute < op->attributes + op->attribute_count;
         attribute++)
        if (attribute->type == ATTR_SIZE)
            op_set(builder->block->arena, op, settings, attribute->name,
                   (double[]){attribute->range.min, node_number(&builder->source, attribute->name)}, 2);
    return settings;
}

Shape shape_as_2d(Shape shape)
{
    shape.dims[shape.rank] = shape.dims[shape.rank - 1];
    shape.dims[shape.rank - 1] = 1;
    shape.rank++;
    return shape;
}
