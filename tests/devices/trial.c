/* Turns a case into a block, with the ops' own shape rules, decompositions and gradient rules. */
#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "graph/decompose.h"
#include "tests/devices/cases.h"
#include "tests/devices/notation.h"

typedef struct {
    Arena *arena;
    const Case *source;
    Form form;
    CaseNet read;
    Block decomposed;
    Builder builder;
    int slot_count;
    int sines;           /* how many known elements have been handed out */
    bool *requires_grad; /* by value of the decomposed net */
    IntVec *terms;       /* likewise: of its gradient */
} Maker;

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
    if (node->op->gradient && any_flagged(maker->requires_grad, node->in))
        vec_each (const int, output, node->out)
            maker->requires_grad[*output] = true;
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
    if (!node->op->gradient || !any_flagged(maker->requires_grad, node->in))
        return;
    builder->source = *node;
    builder->source.phase = PHASE_BACKWARD;
    ValueId dy = whole_gradient(maker, node->out.items[0]);
    if (dy == NONE && node->op->role != ROLE_LOSS)
        return;
    bool *wanted = arena_new(maker->arena, bool, node->in.count);
    ValueId *dx = arena_indices(maker->arena, node->in.count);
    for (int k = 0; k < node->in.count; k++)
        wanted[k] = maker->requires_grad[node->in.items[k]];
    builder->wanted = wanted;
    builder->kept = kept;
    node->op->gradient(builder, node, dy, dx);
    for (int k = 0; k < node->in.count; k++)
        if (wanted[k] && dx[k] != NONE)
            vec_push(maker->arena, &maker->terms[node->in.items[k]], dx[k]);
}

static void emit_update(Maker *maker, ValueId weight, ValueId gradient)
{
    Builder *builder = &maker->builder;
    Node node =
        read_case_op(maker->arena, maker->source->update ? maker->source->update : "sgd_update momentum=0.9");
    bool is_adam = node.op == &op_adam_update;
    builder->source.phase = PHASE_UPDATE;
    IntVec in = VALUES(gradient, weight);
    IntVec out = VALUES(new_value(builder, "squares", TYPE_F64, VALUE_STEP_SUM, SHAPE(1)), weight);
    int moments = 0;
    if (is_adam)
        moments = 2;
    else if (node_number(&node, "momentum") != 0)
        moments = 1;
    for (int k = 0; k < moments; k++) {
        Value moment = builder_value(builder, weight);
        moment.state = maker->slot_count++;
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
    emit(builder, node.op, node.settings, in, out);
    emit_output(maker, out.items[0]);
    if (!maker->source->ema)
        return;
    Value average = builder_value(builder, weight);
    average.state = maker->slot_count++;
    ValueId kept = block_add_value(builder->block, average);
    emit(builder, &op_ema_update, settings_with(builder, &op_ema_update, "decay", maker->source->ema),
         VALUES(weight, kept), VALUES(kept));
}

/* Returns the gradients of the decomposed net's inputs and parameters, by ValueId. */
static const ValueId *emit_training(Maker *maker, Trial *trial, const ValueId *kept)
{
    const Block *net = &maker->decomposed;
    Value result = builder_value(&maker->builder, trial->result);
    if (result.kind == VALUE_ROWS && result.type == TYPE_F32) {
        trial->dy = new_gradient(&maker->builder, trial->result);
        emit(&maker->builder, &op_input, NULL, NO_VALUES, VALUES(trial->dy));
        vec_push(maker->arena, &maker->terms[trial->result], trial->dy);
    }
    for (NodeId id = net->nodes.count - 1; id >= 0; id--)
        emit_backward(maker, &net->nodes.items[id], kept[id]);
    ValueId *gradients = arena_indices(maker->arena, net->values.count);
    for (ValueId id = 0; id < net->values.count; id++) {
        const Value *value = &net->values.items[id];
        if ((value->input == NONE && value->state == NONE) || !maker->terms[id].count)
            continue;
        maker->builder.source.phase = PHASE_BACKWARD;
        gradients[id] = whole_gradient(maker, id);
        if (value->state == NONE || maker->form == FORM_GRADIENTS)
            emit_output(maker, gradients[id]);
        else
            emit_update(maker, id, gradients[id]);
    }
    return gradients;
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

static double input_element(Maker *maker, const Value *value, RandomKey key, int64_t index)
{
    bool is_described = value->input != NONE && value->input < maker->read.contents.count;
    Contents contents = is_described ? maker->read.contents.items[value->input] : (Contents){.deviation = 1};
    if (contents.values.count)
        return contents.values.numbers[index % contents.values.count];
    if (value->type == TYPE_I32)
        return (double)random_below(key, (uint64_t)index, (uint64_t)value->classes);
    if (is_described && maker->source->result)
        return sin(++maker->sines);
    double number = contents.mean + contents.deviation * random_normal(key, (uint64_t)index);
    return contents.step != 0 ? contents.step * round(number / contents.step) : number;
}

/* Weights keep their results near 1. Other state is positive, as variances and second moments must be. */
static double state_element(Maker *maker, int state, RandomKey key, int64_t index)
{
    StateVec tensors = maker->read.net->state;
    if (state >= tensors.count || tensors.items[state].role != STATE_PARAMETER)
        return 0.5F + random_uniform(key, (uint64_t)index);
    if (maker->source->result)
        return sin(++maker->sines);
    Init init = tensors.items[state].init;
    return (init.kind == INIT_UNIFORM ? init.scale : 1) * random_normal(key, (uint64_t)index);
}

static void choose_start(Maker *maker, Trial *trial)
{
    const double scalars[FEED_COUNT] = {
        [FEED_STEP] = 3, [FEED_LEARNING_RATE] = 0.125, [FEED_VALID_ROWS] = maker->source->valid_rows};
    int *feeds = arena_indices(maker->arena, trial->block.values.count);
    vec_each (const Node, node, trial->block.nodes)
        if (node->op == &op_input)
            feeds[node->out.items[0]] = (int)node_int(node, "from");
    trial->start = arena_new(maker->arena, double *, trial->block.values.count);
    for (ValueId id = 0; id < trial->block.values.count; id++) {
        const Value *value = &trial->block.values.items[id];
        if (value->state == NONE && feeds[id] == NONE)
            continue;
        int64_t count = shape_elements(value->shape);
        RandomKey key = random_split(1, (uint64_t)id);
        trial->start[id] = arena_new(maker->arena, double, count);
        for (int64_t k = 0; k < count; k++) {
            if (value->state != NONE)
                trial->start[id][k] = (float)state_element(maker, value->state, key, k);
            else if (feeds[id] == FEED_DATA)
                trial->start[id][k] = (float)input_element(maker, value, key, k);
            else
                trial->start[id][k] = scalars[feeds[id]];
        }
    }
}

/* The rule of plans would ask for thousands of classes. */
static void absorb_last_layer(Maker *maker)
{
    const Op *op = &op_linear_cross_entropy;
    Block *block = &maker->decomposed;
    Builder builder = builder_make(block, NULL);
    Node loss = builder.source = block->nodes.items[--block->nodes.count];
    Node linear = block->nodes.items[--block->nodes.count];
    Setting *settings = settings_like_source(&builder, op);
    op_set_number(maker->arena, op, settings, "bias", node_flag(&linear, "bias"));
    op_set_number(maker->arena, op, settings, "transposed", node_flag(&linear, "transposed"));
    op_set_number(maker->arena, op, settings, "piece", maker->source->piece);
    IntVec in = VALUES(linear.in.items[0], loss.in.items[1], linear.in.items[1], vec_last(linear.in));
    in.count = linear.in.count + 1;
    emit(&builder, op, settings, in, loss.out);
}

/* Every float input requires a gradient, as every parameter does. */
static void begin_block(Maker *maker, Block *block)
{
    const Net *net = maker->read.net;
    bool *is_shared = arena_new(maker->arena, bool, net->block.nodes.count);
    memset(is_shared, maker->source->is_shared, (size_t)net->block.nodes.count);
    maker->decomposed = decompose_net(maker->arena, net, NULL, maker->form != FORM_EVALUATION, is_shared);
    if (maker->source->absorbs)
        absorb_last_layer(maker);
    maker->slot_count = net->state.count;
    maker->terms = arena_new(maker->arena, IntVec, maker->decomposed.values.count);
    maker->requires_grad = arena_new(maker->arena, bool, maker->decomposed.values.count);
    vec_each (const Value, value, maker->decomposed.values) {
        bool is_parameter = value->state != NONE && net->state.items[value->state].role == STATE_PARAMETER;
        ValueId id = block_add_value(block, *value);
        maker->requires_grad[id] = is_parameter || (value->input != NONE && value->type == TYPE_F32);
    }
    bool *is_frozen = arena_new(maker->arena, bool, net->state.count);
    for (int k = 0; k < net->state.count; k++)
        is_frozen[k] = maker->source->is_frozen;
    maker->builder = builder_make(block, NULL);
    maker->builder.is_frozen = is_frozen;
}

static Trial build_trial(Maker *maker)
{
    Arena *arena = maker->arena;
    Trial trial = {.block.arena = arena,
                   .is_training = maker->form != FORM_EVALUATION,
                   .result = maker->read.result,
                   .dy = NONE};
    begin_block(maker, &trial.block);
    const Block *net = &maker->decomposed;
    ValueId *kept = arena_indices(arena, net->nodes.count);
    for (NodeId id = 0; id < net->nodes.count; id++)
        kept[id] = emit_forward(maker, &net->nodes.items[id]);
    emit_output(maker, trial.result);
    const ValueId *gradients = trial.is_training ? emit_training(maker, &trial, kept) : NULL;
    if (maker->form == FORM_SHARED)
        share_sums(maker);

    trial.gradients = arena_indices(arena, trial.block.values.count);
    if (gradients)
        memcpy(trial.gradients, gradients, (size_t)net->values.count * sizeof *gradients);
    vec_each (Value, value, trial.block.values) {
        value->place = 0;
        value->slot = value->state;
    }
    vec_each (Node, node, trial.block.nodes) {
        node->place = 0;
        node->first_row = maker->source->first_row;
    }
    trial.slot_count = maker->slot_count;
    choose_start(maker, &trial);
    return trial;
}

Trial make_trial(Arena *arena, const Case *source, Form form)
{
    return build_trial(&(Maker){arena, source, form, .read = read_case_net(arena, source->net)});
}

Trial make_net_trial(Arena *arena, const Net *net, ValueId result, Form form)
{
    return build_trial(&(Maker){arena, &(Case){0}, form, .read = {.net = net, .result = result}});
}
