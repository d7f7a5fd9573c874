#include "graph/block.h"

#include <assert.h>

#include "graph/op.h"

Value value_make(const char *name, ElementType type, ValueKind kind, Shape shape)
{
    return (Value){.name = name,
                   .type = type,
                   .kind = kind,
                   .shape = shape,
                   .input = NONE,
                   .state = NONE,
                   .place = NONE,
                   .slot = NONE,
                   .base = NONE};
}

Node node_make(const Op *op, const Setting *settings)
{
    return (Node){.op = op,
                  .settings = settings,
                  .layer = NONE,
                  .state = NONE,
                  .phase = PHASE_FORWARD,
                  .place = NONE,
                  .microbatch = NONE,
                  .bucket = NONE,
                  .channel = NONE,
                  .peer = NONE};
}

ValueId block_add_value(Block *block, Value value)
{
    vec_push(block->arena, &block->values, value);
    return block->values.count - 1;
}

NodeId block_add_node(Block *block, Node node)
{
    vec_push(block->arena, &block->nodes, node);
    return block->nodes.count - 1;
}

/* `originals` has the id in `from` of each copy so far. */
static IntVec copy_values(Block *block, const Block *from, IntVec ids, IntVec *originals)
{
    IntVec copies = {0};
    vec_each (const int, id, ids) {
        if (ints_find(*originals, *id) == NONE) {
            const Value *original = &from->values.items[*id];
            block_add_value(block,
                            value_make(original->name, original->type, original->kind, original->shape));
            vec_push(block->arena, originals, *id);
        }
        vec_push(block->arena, &copies, ints_find(*originals, *id));
    }
    return copies;
}

Node node_copied_to(Block *empty, const Block *from, const Node *node)
{
    IntVec originals = {0};
    Node copy = *node;
    copy.in = copy_values(empty, from, node->in, &originals);
    copy.out = copy_values(empty, from, node->out, &originals);
    return copy;
}

size_t value_bytes(const Value *value)
{
    return (size_t)shape_elements(value->shape) * type_size(value->type);
}

double total_bytes(const Block *block, IntVec values)
{
    double bytes = 0;
    vec_each (const int, id, values)
        bytes += (double)value_bytes(&block->values.items[*id]);
    return bytes;
}

ValueId value_root(const Block *block, ValueId id)
{
    ValueId base = block->values.items[id].base;
    return base == NONE ? id : base;
}

bool value_is_sum(const Value *value)
{
    return value->kind == VALUE_MICROBATCH_SUM || value->kind == VALUE_STEP_SUM;
}

bool node_has_rows(const Block *block, const Node *node)
{
    for (int k = 0; k < node->in.count; k++)
        if (node_input(block, node, k)->kind == VALUE_ROWS)
            return true;
    for (int k = 0; k < node->out.count; k++)
        if (node_output(block, node, k)->kind == VALUE_ROWS)
            return true;
    return false;
}

bool any_flagged(const bool *flags, IntVec values)
{
    vec_each (const int, id, values)
        if (flags[*id])
            return true;
    return false;
}

Shape common_shape(const Block *block, IntVec values)
{
    Shape shape = {0};
    vec_each (const int, id, values)
        shape = shape_union(shape, block->values.items[*id].shape);
    return shape;
}

Setting node_setting(const Node *node, const char *name)
{
    int index = op_attribute_index(node->op, name);
    assert(index != NONE);
    return node->settings[index];
}

double node_number(const Node *node, const char *name)
{
    Setting setting = node_setting(node, name);
    assert(setting.count > 0);
    return setting.numbers[0];
}

int64_t node_int(const Node *node, const char *name)
{
    return (int64_t)node_number(node, name);
}

bool node_flag(const Node *node, const char *name)
{
    return node_number(node, name) != 0;
}

int64_t node_size(const Node *node, const char *name, int axis)
{
    Setting setting = node_setting(node, name);
    assert(axis < setting.count);
    return (int64_t)setting.numbers[axis];
}
