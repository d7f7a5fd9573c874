#include "devices/cpu/compiler/analysis.h"

void analyse_uses(Compiler *compiler)
{
    const Block *block = compiler->block;
    ValueFacts *values = compiler->values = arena_new(compiler->arena, ValueFacts, block->values.count);
    for (ValueId id = 0; id < block->values.count; id++)
        values[id] = (ValueFacts){
            .writer = NONE, .gates = NONE, .relu_mask = NONE, .argmax = NONE, .x_at_argmax = NONE};
    vec_each (const int, id, compiler->program->nodes) {
        const Node *node = &block->nodes.items[*id];
        vec_each (const int, value, node->in) {
            vec_push(compiler->arena, &values[*value].readers, *id);
            vec_push(compiler->arena, &values[value_root(block, *value)].accessors, *id);
        }
        vec_each (const int, value, node->out) {
            values[*value].writer = *id;
            vec_push(compiler->arena, &values[value_root(block, *value)].writers, *id);
            vec_push(compiler->arena, &values[value_root(block, *value)].accessors, *id);
        }
    }
}

const Node *node_at(const Compiler *compiler, NodeId id)
{
    return &compiler->block->nodes.items[id];
}

const Node *find_reader(const Compiler *compiler, ValueId value, const Op *op)
{
    vec_each (const int, reader, compiler->values[value].readers)
        if (node_at(compiler, *reader)->op == op)
            return node_at(compiler, *reader);
    return NULL;
}
