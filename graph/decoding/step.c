/* Rewrites a net that works position by position into one step of decoding. Every node keeps its layer, and
 * so its device. */
#include <string.h>

#include "graph/decoding/decoding.h"
#include "graph/decompose.h"
#include "graph/ops/attention.h"

void net_add_caches(Net *net, const Recipe *recipe, TextPorts ports, int64_t capacity)
{
    Arena *arena = net->block.arena, scratch = {0};
    Decoding *decoding = arena_new(arena, Decoding, 1);
    decoding->ports = ports;
    bool *is_needed;
    Block block = decompose_for_logits(&scratch, net, recipe, ports.logits, &is_needed);
    vec_each (const Node, node, block.nodes) {
        if (!is_attention(node) || !any_flagged(is_needed, node->out))
            continue;
        AttentionSizes sizes = attention_sizes(&block, node);
        for (int k = 0; k < 2; k++)
            vec_push(arena, &decoding->caches,
                     (StateTensor){.name = arena_printf(arena, "%s:%s", node->name, k ? "values" : "keys"),
                                   .role = STATE_CACHE,
                                   .shape = SHAPE(capacity, sizes.kv_heads * sizes.depth),
                                   .init = {INIT_ZEROS, 0},
                                   .layer = node->layer,
                                   .value = NONE});
    }
    arena_free(&scratch);
    net->decoding = decoding;
}

/* The cosines and sines of one kind of rope at one value's positions. */
typedef struct {
    const Node *rope;
    ValueId table;
} Rotation;

typedef struct {
    const Net *net;
    Builder builder;
    const Node **writers; /* by value of the net */
    int64_t length;
    ValueId positions;
    int caches_used;
    VEC(Rotation) rotations;
} Step;

static ValueId port_value(const Step *step, int input)
{
    return step->net->block.nodes.items[input].out.items[0];
}

static void emit_half(Step *step, ValueId fed, int half, ValueId to)
{
    Builder *builder = &step->builder;
    Setting *settings = settings_with(builder, &op_slice, "dim", 1);
    op_set_number(builder->block->arena, &op_slice, settings, "start", (double)(half * step->length));
    op_set_number(builder->block->arena, &op_slice, settings, "end", (double)((half + 1) * step->length));
    emit(builder, &op_slice, settings, VALUES(fed), VALUES(to));
}

/* Only the first reader of the tokens is fed. Other devices get the positions from there, as any value. */
static void emit_inputs(Step *step, const Node *first_reader)
{
    Builder *builder = &step->builder;
    TextPorts ports = step->net->decoding->ports;
    Node input = step->net->block.nodes.items[ports.tokens];
    builder->source = input;
    ValueId fed = new_value(builder, "and_positions", TYPE_I32, VALUE_ROWS, SHAPE(1, 2 * step->length));
    emit(builder, &op_input, input.settings, NO_VALUES, VALUES(fed));
    builder->source = *first_reader;
    step->positions = ports.positions == NONE
                          ? new_value(builder, "positions", TYPE_I32, VALUE_ROWS, SHAPE(1, step->length))
                          : port_value(step, ports.positions);
    emit_half(step, fed, 0, port_value(step, ports.tokens));
    emit_half(step, fed, 1, step->positions);
}

static ValueId positions_of(const Step *step, const Node *rope)
{
    return rope->in.count > 1 ? rope->in.items[1] : step->positions;
}

static bool rotate_alike(const Step *step, const Node *a, const Node *b)
{
    if (a->op != &op_rope || b->op != &op_rope || positions_of(step, a) != positions_of(step, b))
        return false;
    for (int k = 0; k < op_rope.attribute_count; k++) {
        Setting left = a->settings[k], right = b->settings[k];
        if (left.count != right.count ||
            (left.count && memcmp(left.numbers, right.numbers, (size_t)left.count * sizeof(double)) != 0))
            return false;
    }
    return true;
}

/* The rope itself makes the table, from a head whose pairs are all (1, 0). Layers share it. */
static ValueId rotation_table(Step *step, const Node *rope)
{
    vec_each (const Rotation, known, step->rotations)
        if (rotate_alike(step, known->rope, rope))
            return known->table;
    Builder *builder = &step->builder;
    Shape shape = SHAPE(1, step->length, node_int(rope, "head_dim"));
    builder->source = *rope;
    ValueId unit = emit_formula_to(builder, shape, NO_VALUES, ": 1 if 2 * i2 < head_dim else 0");
    ValueId table = emit_op(builder, &op_rope, rope->settings, VALUES(unit, positions_of(step, rope)), shape);
    vec_push(builder->block->arena, &step->rotations, (Rotation){rope, table});
    return table;
}

static ValueId add_cache(Step *step)
{
    const StateTensor *cache = &step->net->decoding->caches.items[step->caches_used];
    Value value = value_make(cache->name, TYPE_F32, VALUE_WHOLE, cache->shape);
    value.state = step->net->state.count + step->caches_used++;
    return block_add_value(step->builder.block, value);
}

/* Where it takes over the ropes of q and k, pruning removes them, unless something else reads them. */
static void emit_attention(Step *step, const Node *node)
{
    Builder *builder = &step->builder;
    Arena *arena = builder->block->arena;
    AttentionSizes sizes = attention_sizes(builder->block, node);
    IntVec in = ints_copy(arena, node->in.items, sizes.is_packed ? 1 : 3);
    ValueId keys = add_cache(step), values = add_cache(step);
    vec_push(arena, &in, step->positions);
    vec_push(arena, &in, keys);
    vec_push(arena, &in, values);
    const Node *q = step->writers[in.items[0]], *k = sizes.is_packed ? NULL : step->writers[in.items[1]];
    if (k && rotate_alike(step, q, k) && node_int(q, "head_dim") == sizes.depth) {
        in.items[0] = q->in.items[0];
        in.items[1] = k->in.items[0];
        ValueId table = rotation_table(step, q);
        vec_push(arena, &in, table);
    }
    builder->source = *node;
    Setting *settings = settings_with(builder, &op_cached_attention, "num_heads", (double)sizes.heads);
    op_set_number(arena, &op_cached_attention, settings, "num_kv_heads", (double)sizes.kv_heads);
    emit(builder, &op_cached_attention, settings, in, VALUES(node->out.items[0], keys, values));
}

static void emit_positional_embedding(Step *step, const Node *node)
{
    Builder *builder = &step->builder;
    ValueId x = node->in.items[0], table = node->in.items[1];
    Shape entries = shape_of(builder, table);
    Setting *settings = settings_with(builder, &op_embedding, "num_embeddings", (double)entries.dims[0]);
    op_set_number(builder->block->arena, &op_embedding, settings, "embedding_dim", (double)entries.dims[1]);
    ValueId vectors =
        emit_op(builder, &op_embedding, settings, VALUES(step->positions, table), shape_of(builder, x));
    emit(builder, &op_add, NULL, VALUES(x, vectors), node->out);
}

static void emit_node(Step *step, const Node *node)
{
    Builder *builder = &step->builder;
    builder->source = *node;
    if (is_attention(node))
        emit_attention(step, node);
    else if (node->op == &op_positional_embedding)
        emit_positional_embedding(step, node);
    else if (node->op == &op_rope)
        emit(builder, &op_rope, node->settings, VALUES(node->in.items[0], positions_of(step, node)),
             node->out);
    else if (node->op != &op_input)
        block_add_node(builder->block, *node);
}

Block decoding_step(Arena *arena, const Net *net, const Recipe *recipe, int64_t length)
{
    bool *is_needed;
    TextPorts ports = net->decoding->ports;
    Block whole = decompose_for_logits(arena, net, recipe, ports.logits, &is_needed),
          block = {.arena = arena};
    Step step = {net, builder_make(&block, recipe), arena_new(arena, const Node *, whole.values.count),
                 length};
    for (ValueId id = 0; id < whole.values.count; id++) {
        Value value = whole.values.items[id];
        if (is_needed[id] && value.kind == VALUE_ROWS) {
            value.shape.dims[0] = 1;
            value.shape.dims[1] = length;
        }
        block_add_value(&block, value);
    }
    if (ports.positions != NONE)
        block.values.items[port_value(&step, ports.positions)].shape = SHAPE(1, length);
    const Node *reader = whole.nodes.items;
    while (!any_flagged(is_needed, reader->out) ||
           ints_find(reader->in, port_value(&step, ports.tokens)) == NONE)
        reader++;
    emit_inputs(&step, reader);
    vec_each (const Node, node, whole.nodes) {
        vec_each (const int, output, node->out)
            step.writers[*output] = node;
        if (any_flagged(is_needed, node->out))
            emit_node(&step, node);
    }
    return block;
}
