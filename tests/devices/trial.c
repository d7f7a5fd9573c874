/* Turns a case into a block, with the ops' own shape and gradient rules. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "graph/builder.h"
#include "graph/net.h"
#include "tests/devices/cases.h"

enum { MAX_VALUES = 512 };

typedef struct {
    Arena *arena;
    const Case *source;
    Form form;
    Net *net;
    Builder builder;
    double mean[MAX_VALUES], deviation[MAX_VALUES];
    IntVec terms[MAX_VALUES]; /* of each value's gradient */
} Maker;

static const Attribute input_attributes[] = {
    {"shape", .type = ATTR_INTS},
    {"classes", .type = ATTR_INT},
    {"mean", .type = ATTR_FLOAT},
    {"deviation", ATTR_FLOAT, .default_value = 1},
};
static const Op described_input = {"input", ATTRIBUTES(input_attributes)};

static void read_attribute(Arena *arena, LayerCall *call, char *word)
{
    const char *name = strsep(&word, "=");
    double numbers[16];
    int count = 0;
    while (word)
        numbers[count++] = strtod(strsep(&word, ","), NULL);
    op_set(arena, call->op, call->settings, name, numbers, count);
}

static LayerCall read_call(Maker *maker, char *text)
{
    LayerCall call = {.name = arena_printf(maker->arena, "node%d", maker->net->block.nodes.count)};
    char *rest = NULL, *word = strtok_r(text, " ", &rest);
    if (strchr(word, ':')) {
        call.name = strsep(&word, ":");
        word = strtok_r(NULL, " ", &rest);
    }
    call.op = strcmp(word, "input") == 0 ? &described_input : op_find(word);
    call.settings = op_default_settings(maker->arena, call.op);
    while ((word = strtok_r(NULL, " ", &rest))) {
        if (strchr(word, '='))
            read_attribute(maker->arena, &call, word);
        else
            vec_push(maker->arena, &call.inputs, net_find_value(maker->net, word));
    }
    return call;
}

static ValueId add_input(Maker *maker, const LayerCall *call)
{
    Node node = node_make(call->op, call->settings);
    Setting sizes = node_setting(&node, "shape");
    InputSpec input = {
        .name = call->name, .shape.rank = sizes.count - 1, .classes = node_int(&node, "classes")};
    for (int k = 1; k < sizes.count; k++)
        input.shape.dims[k - 1] = (int64_t)sizes.numbers[k];
    maker->net->rows = (int64_t)sizes.numbers[0];
    ValueId value = NONE;
    Error error;
    cr_assert(net_add_input(maker->net, &input, &value, &error), "%s", error.message);
    maker->mean[value] = node_number(&node, "mean");
    maker->deviation[value] = node_number(&node, "deviation");
    return value;
}

static ValueId read_net(Maker *maker)
{
    ValueId last = NONE;
    for (char *rest = arena_string(maker->arena, maker->source->net); rest;) {
        LayerCall call = read_call(maker, strsep(&rest, ";"));
        if (call.op == &described_input) {
            last = add_input(maker, &call);
            continue;
        }
        if (!call.inputs.count && call.op->min_inputs)
            vec_push(maker->arena, &call.inputs, last);
        Error error;
        cr_assert(net_add_layer(maker->net, &call, &last, &error), "%s: %s", maker->source->net,
                  error.message);
    }
    return last;
}

static void emit_output(Maker *maker, ValueId value)
{
    emit(&maker->builder, &op_output, NULL, VALUES(value), NO_VALUES);
}

/* Returns what the node keeps for its gradient. */
static ValueId emit_forward(Maker *maker, const Node *node)
{
    Builder *builder = &maker->builder;
    builder->source = *node;
    builder->kept = NONE;
    IntVec in = ints_copy(maker->arena, node->in.items, node->in.count);
    if (maker->form == FORM_EVALUATION && maker->source->valid_rows && op_is_reported(node->op))
        vec_push(maker->arena, &in, emit_scalar(builder, FEED_VALID_ROWS));
    if (maker->form != FORM_EVALUATION && node->op->train)
        node->op->train(builder, node);
    else if (node->op != &op_parameter)
        emit(builder, node->op, node->settings, in, node->out);
    return builder->kept;
}

static ValueId whole_gradient(Maker *maker, ValueId of)
{
    IntVec *terms = &maker->terms[of];
    if (terms->count > 1) {
        const Op *op = builder_value(&maker->builder, of).kind == VALUE_ROWS ? &op_add : &op_accumulate;
        terms->items[0] = emit_gradient(&maker->builder, op, NULL, *terms, of);
        terms->count = 1;
    }
    return terms->count ? terms->items[0] : NONE;
}

static void emit_backward(Maker *maker, const Node *node, ValueId kept)
{
    Builder *builder = &maker->builder;
    if (!node->op->gradient || (!maker->terms[node->out.items[0]].count && node->op->role != ROLE_LOSS))
        return;
    bool *wanted = arena_new(maker->arena, bool, node->in.count);
    ValueId *dx = arena_indices(maker->arena, node->in.count);
    for (int k = 0; k < node->in.count; k++)
        wanted[k] = node_input(builder->block, node, k)->type == TYPE_F32;
    builder->source = *node;
    builder->wanted = wanted;
    builder->kept = kept;
    node->op->gradient(builder, node, whole_gradient(maker, node->out.items[0]), dx);
    for (int k = 0; k < node->in.count; k++)
        if (dx[k] != NONE)
            vec_push(maker->arena, &maker->terms[node->in.items[k]], dx[k]);
}

static void emit_update(Maker *maker, ValueId weight, ValueId gradient)
{
    Builder *builder = &maker->builder;
    const char *text = maker->source->update ? maker->source->update : "sgd_update momentum=0.9";
    LayerCall call = read_call(maker, arena_string(maker->arena, text));
    Node node = node_make(call.op, call.settings);
    bool is_adam = call.op == &op_adam_update;
    IntVec in = VALUES(gradient, weight);
    IntVec out = VALUES(new_value(builder, "squares", TYPE_F64, VALUE_STEP_SUM, SHAPE(1)), weight);
    int moments = 0;
    if (is_adam)
        moments = 2;
    else if (node_number(&node, "momentum") != 0)
        moments = 1;
    for (int k = 0; k < moments; k++) {
        Value moment = builder_value(builder, weight);
        moment.state = maker->net->state.count;
        vec_push(maker->arena, &maker->net->state, (StateTensor){.role = STATE_MOMENT});
        vec_push(maker->arena, &in, block_add_value(builder->block, moment));
        vec_push(maker->arena, &out, vec_last(in));
    }
    vec_push(maker->arena, &in, emit_scalar(builder, FEED_LEARNING_RATE));
    if (is_adam)
        vec_push(maker->arena, &in, emit_scalar(builder, FEED_STEP));
    if (node_number(&node, "max_norm") > 0) {
        vec_push(maker->arena, &in, new_value(builder, "all_squares", TYPE_F64, VALUE_STEP_SUM, SHAPE(1)));
        emit(builder, &op_sum_of_squares, NULL, VALUES(gradient), VALUES(vec_last(in)));
    }
    emit(builder, call.op, call.settings, in, out);
    emit_output(maker, out.items[0]);
}

static void emit_training(Maker *maker, Trial *trial, const ValueId *kept)
{
    const Block *net = &maker->net->block;
    Value result = builder_value(&maker->builder, trial->result);
    if (result.kind == VALUE_ROWS && result.type == TYPE_F32) {
        trial->dy = new_gradient(&maker->builder, trial->result);
        maker->deviation[trial->dy] = 1;
        emit(&maker->builder, &op_input, NULL, NO_VALUES, VALUES(trial->dy));
        vec_push(maker->arena, &maker->terms[trial->result], trial->dy);
    }
    for (NodeId id = net->nodes.count - 1; id >= 0; id--)
        emit_backward(maker, &net->nodes.items[id], kept[id]);
    for (ValueId id = 0; id < net->values.count; id++) {
        const Value *value = &net->values.items[id];
        if ((value->input == NONE && value->state == NONE) || !maker->terms[id].count)
            continue;
        trial->gradients[id] = whole_gradient(maker, id);
        if (value->state == NONE || maker->form == FORM_GRADIENTS)
            emit_output(maker, trial->gradients[id]);
        else
            emit_update(maker, id, trial->gradients[id]);
    }
}

/* Passes each of batch norm's sums through the engine, as an all-reduce between devices would. */
static void share_sums(Maker *maker)
{
    Builder *builder = &maker->builder;
    Block before = *builder->block;
    memset(&builder->block->nodes, 0, sizeof before.nodes);
    vec_each (Node, node, before.nodes) {
        block_add_node(builder->block, *node);
        if (!node->out.count || node_output(&before, node, 0)->kind != VALUE_MICROBATCH_SUM)
            continue;
        ValueId total = node->out.items[0];
        ValueId term = block_add_value(builder->block, builder_value(builder, total));
        node->out.items[0] = term;
        emit_output(maker, term);
        emit(builder, &op_accumulate, NULL, VALUES(term), VALUES(total));
    }
}

/* Weights keep their results near 1. Other state is positive, as variances and second moments must be. */
static double random_element(const Maker *maker, ValueId id, int64_t index)
{
    Value value = builder_value(&maker->builder, id);
    RandomKey key = random_split(1, (uint64_t)id);
    if (value.type == TYPE_I32)
        return (double)random_below(key, (uint64_t)index, (uint64_t)value.classes);
    double normal = random_normal(key, (uint64_t)index);
    if (value.state == NONE)
        return (float)(maker->mean[id] + maker->deviation[id] * normal);
    const StateTensor *tensor = &maker->net->state.items[value.state];
    if (tensor->role != STATE_PARAMETER)
        return 0.5F + random_uniform(key, (uint64_t)index);
    return (float)(tensor->init.kind == INIT_UNIFORM ? tensor->init.scale * normal : normal);
}

static void choose_start(const Maker *maker, Trial *trial)
{
    const double scalars[FEED_COUNT] = {
        [FEED_STEP] = 3, [FEED_LEARNING_RATE] = 0.125, [FEED_VALID_ROWS] = maker->source->valid_rows};
    trial->start = arena_new(maker->arena, double *, trial->block.values.count);
    for (ValueId id = 0; id < trial->block.values.count; id++) {
        const Value *value = &trial->block.values.items[id];
        int feed = ints_find((IntVec){(int *)maker->builder.scalars, FEED_COUNT, 0}, id);
        if (value->state == NONE && maker->deviation[id] == 0 && feed == NONE)
            continue;
        int64_t count = shape_elements(value->shape);
        trial->start[id] = arena_new(maker->arena, double, count);
        for (int64_t k = 0; k < count; k++)
            trial->start[id][k] = feed == NONE ? random_element(maker, id, k) : scalars[feed];
    }
}

Trial make_trial(Arena *arena, const Case *source, Form form)
{
    Maker *maker = arena_new(arena, Maker, 1);
    *maker = (Maker){.arena = arena, .source = source, .form = form, .net = net_new(arena, 0)};
    Trial trial = {.block.arena = arena, .dy = NONE, .gradients = arena_indices(arena, MAX_VALUES)};
    trial.result = read_net(maker);
    const Block *net = &maker->net->block;
    vec_each (const Value, value, net->values)
        block_add_value(&trial.block, *value);
    maker->builder = builder_make(&trial.block, NULL);
    bool *is_frozen = arena_new(arena, bool, MAX_VALUES);
    memset(is_frozen, source->is_frozen, MAX_VALUES);
    maker->builder.is_frozen = is_frozen;

    ValueId *kept = arena_indices(arena, net->nodes.count);
    for (NodeId id = 0; id < net->nodes.count; id++)
        kept[id] = emit_forward(maker, &net->nodes.items[id]);
    emit_output(maker, trial.result);
    if (form != FORM_EVALUATION)
        emit_training(maker, &trial, kept);
    if (form == FORM_SHARED)
        share_sums(maker);

    cr_assert_leq(trial.block.values.count, MAX_VALUES);
    vec_each (Value, value, trial.block.values) {
        value->place = 0;
        value->slot = value->state;
    }
    vec_each (Node, node, trial.block.nodes) {
        node->place = 0;
        node->first_row = source->first_row;
    }
    trial.slot_count = maker->net->state.count;
    choose_start(maker, &trial);
    return trial;
}
