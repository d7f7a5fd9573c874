#include "graph/builder.h"

#include "base/random.h"
#include "graph/elementwise.h"

Builder builder_make(Block *block, const Recipe *recipe)
{
    Builder builder = {.block = block, .recipe = recipe, .source = node_make(NULL, NULL), .kept = NONE};
    for (int k = 0; k < FEED_COUNT; k++)
        builder.scalars[k] = NONE;
    return builder;
}

Value builder_value(const Builder *builder, ValueId id)
{
    return builder->block->values.items[id];
}

ValueId new_value(Builder *builder, const char *role, ElementType type, ValueKind kind, Shape shape)
{
    const char *owner = builder->source.name;
    const char *name = owner ? arena_printf(builder->block->arena, "%s.%s", owner, role) : role;
    return block_add_value(builder->block, value_make(name, type, kind, shape));
}

ValueId new_gradient(Builder *builder, ValueId of)
{
    Value value = builder_value(builder, of);
    const char *name = arena_printf(builder->block->arena, "%s.grad", value.name);
    ValueKind kind = value.kind == VALUE_ROWS ? VALUE_ROWS : VALUE_STEP_SUM;
    return block_add_value(builder->block, value_make(name, TYPE_F32, kind, value.shape));
}

Node *emit(Builder *builder, const Op *op, const Setting *settings, IntVec in, IntVec out)
{
    Block *block = builder->block;
    Node node = node_make(op, settings ? settings : op_default_settings(block->arena, op));
    node.in = ints_copy(block->arena, in.items, in.count);
    node.out = ints_copy(block->arena, out.items, out.count);
    node.name = builder->source.name;
    node.layer = builder->source.layer;
    node.phase = builder->source.phase;
    NodeId id = block_add_node(block, node);
    return &block->nodes.items[id];
}

ValueId emit_gradient(Builder *builder, const Op *op, const Setting *settings, IntVec in, ValueId of)
{
    ValueId gradient = new_gradient(builder, of);
    emit(builder, op, settings, in, VALUES(gradient));
    return gradient;
}

ValueId emit_unbroadcast(Builder *builder, ValueId gradient, ValueId of)
{
    Value term = builder_value(builder, gradient), whole = builder_value(builder, of);
    if (whole.kind == VALUE_ROWS && shape_equal(term.shape, whole.shape))
        return gradient;
    return emit_gradient(builder, &op_reduce, program_settings(builder, &op_reduce, "x: x"), VALUES(gradient),
                         of);
}

Setting *settings_with(Builder *builder, const Op *op, const char *name, double number)
{
    Setting *settings = op_default_settings(builder->block->arena, op);
    op_set_number(builder->block->arena, op, settings, name, number);
    return settings;
}

Setting *settings_like_source(Builder *builder, const Op *op)
{
    const Node *source = &builder->source;
    Setting *settings = op_default_settings(builder->block->arena, op);
    for (int k = 0; k < op->attribute_count; k++) {
        int index = op_attribute_index(source->op, op->attributes[k].name);
        if (index != NONE && source->op->attributes[index].type == op->attributes[k].type)
            settings[k] = source->settings[index];
    }
    return settings;
}

double source_random_key(const Builder *builder, int stream)
{
    RandomKey key = random_key(builder->recipe ? builder->recipe->seed : 0, builder->source.name);
    if (stream)
        key = random_split(key, (uint64_t)stream);
    return (double)(key >> 12); /* exact in a double */
}

ValueId emit_scalar(Builder *builder, Feed feed)
{
    if (builder->scalars[feed] != NONE)
        return builder->scalars[feed];
    const char *name = op_input.attributes[op_attribute_index(&op_input, "from")].choices[feed];
    ElementType type = feed == FEED_LEARNING_RATE ? TYPE_F32 : TYPE_I32;
    ValueId scalar = block_add_value(builder->block, value_make(name, type, VALUE_WHOLE, SHAPE(1)));
    Node *node =
        emit(builder, &op_input, settings_with(builder, &op_input, "from", feed), NO_VALUES, VALUES(scalar));
    node->name = NULL;
    node->layer = NONE;
    builder->scalars[feed] = scalar;
    return scalar;
}

void pass_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    (void)builder, (void)node;
    dx[0] = dy;
}

/* The input's gradient comes first: it is the last reader of the weight, which may then be updated while
 * its own gradient is still in cache. */
void emit_weighted_gradients(Builder *builder, const Node *node, const Setting *settings,
                             const Op *grad_input, const Op *grad_weight, ValueId dy, ValueId *dx)
{
    ValueId x = node->in.items[0], weight = node->in.items[1];
    if (builder->wanted[0])
        dx[0] = emit_gradient(builder, grad_input, settings, VALUES(dy, weight), x);
    bool wants_bias = node->in.count > 2 && builder->wanted[2];
    if (!builder->wanted[1] && !wants_bias)
        return;
    dx[1] = new_gradient(builder, weight);
    if (wants_bias)
        dx[2] = new_gradient(builder, node->in.items[2]);
    emit(builder, grad_weight, settings, VALUES(dy, x), ((IntVec){dx + 1, 1 + wants_bias, 0}));
}
