/* `backward`: reverse-mode automatic differentiation. Puts each op in its training form, then adds gradients,
 * clipping by the global norm and the optimizer as ordinary nodes. Each update stands as early as it can,
 * but for those of a GPU, which stand together so that one launch can do many. */
#include "graph/builder.h"
#include "rewrite/passes.h"

/* Without clipping, a GPU's updates wait until this many elements of gradients are kept for them. */
enum { UPDATE_BUCKET_ELEMENTS = 32 << 20 };

typedef struct {
    double factor;
    ValueId rate;
} ScaledRate;

typedef struct {
    Rewrite *rewrite;
    const Blueprint *blueprint;
    Builder builder;
    IntVec *terms;     /* by value: the terms of its gradient so far */
    int *readers_left; /* by value: the terms still to come */
    IntVec clipped;    /* the parameters whose updates wait for the global norm */
    IntVec squares;    /* and the terms of that norm's square */
    IntVec waiting;    /* the parameters of GPUs whose gradients are complete, but not yet used */
    int64_t waiting_elements;
    VEC(ScaledRate) rates; /* those that have been fed */
} Backward;

static bool has_gradient(const Backward *pass, const Node *node)
{
    return node->op->gradient && pass->blueprint->has_gradient[node->out.items[0]];
}

/* Fan-in: a value with several readers gets the sum of their gradients. NONE if it has none. */
static ValueId total_gradient(Backward *pass, ValueId of)
{
    IntVec *terms = &pass->terms[of];
    if (terms->count > 1) {
        const Op *op = builder_value(&pass->builder, of).kind == VALUE_ROWS ? &op_add : &op_accumulate;
        terms->items[0] = emit_gradient(&pass->builder, op, NULL, *terms, of);
        terms->count = 1;
    }
    return terms->count ? terms->items[0] : NONE;
}

static ValueId new_squares(Builder *builder, const char *name)
{
    return block_add_value(builder->block, value_make(arena_printf(builder->block->arena, "%s.squares", name),
                                                      TYPE_F64, VALUE_STEP_SUM, SHAPE(1)));
}

static void set_source_to_parameter(Backward *pass, int state, Phase phase)
{
    pass->builder.source = pass->blueprint->net->block.nodes.items[pass->blueprint->state.items[state].layer];
    pass->builder.source.phase = phase;
}

/* The host scales the rate, so an update op knows nothing of `lr_scale`. Each factor is fed once. */
static ValueId emit_rate(Backward *pass, const char *parameter)
{
    RateScales scales = pass->blueprint->recipe->lr_scale;
    double factor = 1;
    for (int k = 0; k < scales.patterns.count; k++)
        if (pattern_matches(scales.patterns.items[k].text, parameter))
            factor = scales.factors[k];
    if (factor == 1)
        return emit_scalar(&pass->builder, FEED_LEARNING_RATE);
    vec_each (const ScaledRate, known, pass->rates)
        if (known->factor == factor)
            return known->rate;
    Builder own = builder_make(pass->builder.block, pass->blueprint->recipe);
    own.source = pass->builder.source;
    ValueId rate = emit_scalar(&own, FEED_LEARNING_RATE);
    Setting *settings = settings_with(&own, &op_input, "from", FEED_LEARNING_RATE);
    op_set_number(own.block->arena, &op_input, settings, "factor", factor);
    vec_last(own.block->nodes).settings = settings;
    own.block->values.items[rate].name = arena_printf(own.block->arena, "lr*%g", factor);
    vec_push(pass->rewrite->scratch, &pass->rates, (ScaledRate){factor, rate});
    return rate;
}

static void emit_update(Backward *pass, int state, ValueId all_squares)
{
    Builder *builder = &pass->builder;
    Arena *scratch = pass->rewrite->scratch;
    const StateTensor *tensor = &pass->blueprint->state.items[state];
    const StatePlacement *placed = &pass->blueprint->state_placements[state];
    const Recipe *recipe = pass->blueprint->recipe;
    const Optimizer *optimizer = &recipe->optimizer;
    set_source_to_parameter(pass, state, PHASE_UPDATE);

    IntVec in = VALUES(total_gradient(pass, tensor->value), tensor->value);
    IntVec out = VALUES(new_squares(builder, tensor->name), tensor->value);
    for (int k = 0; k < placed->moment_count; k++) {
        Value moment = value_make(pass->blueprint->state.items[placed->moments[k]].name, TYPE_F32,
                                  VALUE_WHOLE, tensor->shape);
        moment.state = placed->moments[k];
        vec_push(scratch, &in, block_add_value(builder->block, moment));
        vec_push(scratch, &out, vec_last(in));
    }
    vec_push(scratch, &in, emit_rate(pass, tensor->name));
    if (optimizer->type->reads_step)
        vec_push(scratch, &in, emit_scalar(builder, FEED_STEP));
    if (all_squares != NONE)
        vec_push(scratch, &in, all_squares);
    bool decays = !any_pattern_matches(recipe->no_decay, tensor->name);
    Setting *update = optimizer_settings(builder->block->arena, optimizer, decays, recipe->clip_grad_norm);
    emit(builder, optimizer->type->update, update, in, out)->state = state;

    /* The host learns from this whether the gradient was finite. */
    Setting *settings = settings_with(builder, &op_output, "to", RESULT_GRADIENT_SQUARES);
    op_set_number(builder->block->arena, &op_output, settings, "index", state);
    emit(builder, &op_output, settings, VALUES(out.items[0]), NO_VALUES)->state = state;
}

static void finish_parameter(Backward *pass, int state)
{
    if (!pass->blueprint->recipe->clip_grad_norm) {
        emit_update(pass, state, NONE);
        return;
    }
    const StateTensor *tensor = &pass->blueprint->state.items[state];
    set_source_to_parameter(pass, state, PHASE_BACKWARD);
    ValueId gradient = total_gradient(pass, tensor->value),
            squares = new_squares(&pass->builder, pass->builder.block->values.items[gradient].name);
    emit(&pass->builder, &op_sum_of_squares, NULL, VALUES(gradient), VALUES(squares))->state = state;
    vec_push(pass->rewrite->scratch, &pass->clipped, state);
    vec_push(pass->rewrite->scratch, &pass->squares, squares);
}

static void finish_waiting(Backward *pass)
{
    vec_each (const int, state, pass->waiting)
        finish_parameter(pass, *state);
    pass->waiting.count = 0;
    pass->waiting_elements = 0;
}

/* A gradient that is exchanged waits for its bucket instead. Clipping keeps all gradients anyway. */
static void finish_or_wait(Backward *pass, int state)
{
    const Blueprint *blueprint = pass->blueprint;
    const StatePart *part = blueprint->state_placements[state].parts.items;
    if (part->bucket != NONE || !is_shipped_gpu(blueprint->places, part->holders.items[0])) {
        finish_parameter(pass, state);
        return;
    }
    vec_push(pass->rewrite->scratch, &pass->waiting, state);
    pass->waiting_elements += shape_elements(blueprint->state.items[state].shape);
    if (pass->waiting_elements >= UPDATE_BUCKET_ELEMENTS && !blueprint->recipe->clip_grad_norm)
        finish_waiting(pass);
}

static void emit_clipped_updates(Backward *pass)
{
    pass->builder.source = node_make(NULL, NULL);
    pass->builder.source.phase = PHASE_UPDATE;
    ValueId all_squares = new_squares(&pass->builder, "gradients");
    emit(&pass->builder, &op_accumulate, NULL, pass->squares, VALUES(all_squares));
    vec_each (const int, state, pass->clipped)
        emit_update(pass, *state, all_squares);
}

static void differentiate(Backward *pass, const Node *node, ValueId kept)
{
    Builder *builder = &pass->builder;
    Arena *scratch = pass->rewrite->scratch;
    bool *wanted = arena_new(scratch, bool, node->in.count);
    ValueId *dx = arena_indices(scratch, node->in.count);
    for (int k = 0; k < node->in.count; k++)
        wanted[k] = pass->blueprint->has_gradient[node->in.items[k]];
    builder->source = *node;
    builder->source.phase = PHASE_BACKWARD;
    builder->wanted = wanted;
    builder->kept = kept;
    node->op->gradient(builder, node, total_gradient(pass, node->out.items[0]), dx);

    for (int k = 0; k < node->in.count; k++) {
        ValueId input = node->in.items[k];
        if (!wanted[k])
            continue;
        vec_push(scratch, &pass->terms[input], dx[k]);
        int state = builder_value(builder, input).state;
        if (state == NONE)
            continue;
        pass->readers_left[input]--;
        if (pass->readers_left[input] == 0)
            finish_or_wait(pass, state);
    }
}

static bool emit_forward(Backward *pass, const Node *node, ValueId *kept)
{
    Builder *builder = &pass->builder;
    builder->source = *node;
    builder->kept = NONE;
    if (node->op->train)
        node->op->train(builder, node);
    else
        block_add_node(builder->block, *node);
    *kept = builder->kept;
    if (has_gradient(pass, node))
        vec_each (const int, input, node->in)
            pass->readers_left[*input]++;
    return !builder->problem ||
           fail_at(pass->rewrite->error, pass->blueprint->net->layers.items[node->layer].span,
                   "'%s' cannot be trained: %s", node->name, builder->problem);
}

/* An op with rows that reads a sum over the whole step, such as a loss's divisor, would make each microbatch
 * wait for the last. So that sum, and all it needs, is hoisted into the prelude. */
static void mark_prelude(Rewrite *rewrite)
{
    Block *block = &rewrite->plan->block;
    bool *is_early = arena_new(rewrite->scratch, bool, block->values.count);
    for (NodeId id = block->nodes.count - 1; id >= 0; id--) {
        Node *node = &block->nodes.items[id];
        if (any_flagged(is_early, node->out))
            node->phase = PHASE_PRELUDE;
        bool has_rows = node_has_rows(block, node);
        for (int k = 0; k < node->in.count; k++)
            if (node->phase == PHASE_PRELUDE ||
                (has_rows && node_input(block, node, k)->kind == VALUE_STEP_SUM))
                is_early[node->in.items[k]] = true;
    }
}

static bool has_something_to_train(const Rewrite *rewrite)
{
    const Blueprint *blueprint = rewrite->blueprint;
    for (int state = 0; state < blueprint->net->state.count; state++)
        if (is_trained(blueprint, state))
            return true;
    PatternVec freeze = blueprint->recipe->freeze;
    return fail_at(rewrite->error,
                   freeze.count ? freeze.items[0].span : vec_last(blueprint->net->layers).span,
                   "no loss depends on a parameter that may change, so there is nothing to train; %s",
                   freeze.count ? "freeze less" : "put a layer such as linear before the loss");
}

bool add_gradients(Rewrite *rewrite)
{
    if (rewrite->request.kind != PLAN_TRAIN)
        return true;
    if (!has_something_to_train(rewrite))
        return false;
    Block *block = &rewrite->plan->block;
    NodeVec nodes = take_nodes(rewrite);
    Backward pass = {rewrite, rewrite->blueprint, builder_make(block, rewrite->blueprint->recipe),
                     .terms = arena_new(rewrite->scratch, IntVec, block->values.count),
                     .readers_left = arena_new(rewrite->scratch, int, block->values.count)};
    pass.builder.is_frozen = rewrite->blueprint->is_frozen;

    ValueId *kept = arena_indices(rewrite->scratch, nodes.count);
    for (NodeId id = 0; id < nodes.count; id++)
        if (!emit_forward(&pass, &nodes.items[id], &kept[id]))
            return false;
    for (NodeId id = nodes.count - 1; id >= 0; id--)
        if (has_gradient(&pass, &nodes.items[id]))
            differentiate(&pass, &nodes.items[id], kept[id]);
    finish_waiting(&pass);
    if (pass.clipped.count)
        emit_clipped_updates(&pass);
    mark_prelude(rewrite);
    return true;
}
