#include "run/generate/language_model.h"

#include "graph/ops/ops.h"

/* `outputs` may name probabilities, so the loss knows better where the logits are. */
static ValueId find_logits(const Net *net)
{
    vec_each (const Node, node, net->block.nodes)
        if (node->op == &op_cross_entropy)
            return node->in.items[0];
    return net->outputs.count ? net->outputs.items[0].value : NONE;
}

/* The setting that would keep the layer from seeing later positions; NULL if it needs none. */
static const char *causal_setting(const Node *node)
{
    if (op_attribute_index(node->op, "causal") != NONE && !node_flag(node, "causal"))
        return "causal: true";
    if (op_attribute_index(node->op, "bidirectional") != NONE && node_flag(node, "bidirectional"))
        return "bidirectional: false";
    return NULL;
}

/* Walks back from the logits, and fails at a layer that looks ahead. The tokens are an input that they need
 * beside the positions and segments, and `second_read` is another. */
static bool trace_logits(const Net *net, TextPorts *ports, int *second_read, Error *error)
{
    Arena scratch = {0};
    bool *is_needed = arena_new(&scratch, bool, net->block.values.count), ok = true;
    is_needed[ports->logits] = true;
    for (NodeId id = net->block.nodes.count - 1; id >= 0; id--) {
        const Node *node = &net->block.nodes.items[id];
        if (!any_flagged(is_needed, node->out))
            continue;
        vec_each (const int, input, node->in)
            is_needed[*input] = true;
        if (causal_setting(node))
            ok = fail_at(error, net->layers.items[id].span,
                         "generate needs a causal language model, but '%s' lets a position see later ones; "
                         "train the net with %s",
                         node->name, causal_setting(node));
        if (id < net->input_count && id != ports->positions && id != ports->segments) {
            *second_read = ports->tokens;
            ports->tokens = id;
        }
    }
    arena_free(&scratch);
    return ok;
}

static Span span_of(const Net *net, ValueId value)
{
    vec_each (const Node, node, net->block.nodes)
        if (ints_find(node->out, value) != NONE)
            return net->layers.items[node->layer].span;
    return (Span){0};
}

static bool find_in_net(const Net *net, const DataSpec *data, LanguageModel *found, Error *error)
{
    ValueId id = find_logits(net);
    if (id == NONE)
        return fail(error, STATUS_USAGE,
                    "generate cannot tell which node has the logits; name it under 'outputs'");
    const Value *logits = &net->block.values.items[id];
    TextPorts ports = {id, NONE, input_holding(data, HOLDS_POSITIONS), input_holding(data, HOLDS_SEGMENTS)};
    int other = NONE;
    bool is_causal = trace_logits(net, &ports, &other, error);
    int input = ports.tokens;
    if (input == NONE || other != NONE)
        return fail_at(
            error, span_of(net, id),
            "generate needs a language model, which reads just one input of tokens, but '%s' reads "
            "%s; use `dfrun predict` for this net",
            logits->name, input == NONE ? "none" : "several");
    const Value *tokens = node_output(&net->block, &net->block.nodes.items[input], 0);
    if (!tokens->classes || tokens->shape.rank != 2)
        return fail_at(
            error, net->layers.items[input].span,
            "generate needs a language model, whose input is {shape: [LENGTH], classes: COUNT}, but "
            "'%s' holds %s %s; use `dfrun predict` for this net",
            tokens->name, tokens->classes ? "classes" : "floats",
            format_shape(shape_of_sample(tokens->shape)).text);
    int64_t window = tokens->shape.dims[1];
    if (logits->classes || logits->shape.rank != 3 || logits->shape.dims[1] != window ||
        logits->shape.dims[2] > INT32_MAX)
        return fail_at(
            error, span_of(net, id),
            "generate needs a language model, which gives logits for each position, %s, but '%s' is "
            "%s; use `dfrun predict` for this net",
            format_shape(SHAPE(window, tokens->classes)).text, logits->name,
            format_shape(shape_of_sample(logits->shape)).text);
    *found = (LanguageModel){ports, (int)window, (int)logits->shape.dims[2],
                             (int)min_i64(logits->shape.dims[2], tokens->classes)};
    return is_causal;
}

static bool check_companions(const Setup *setup, const LanguageModel *model, Error *error)
{
    vec_each (const InputSpec, input, setup->model->data.inputs)
        if ((input->holds == HOLDS_POSITIONS || input->holds == HOLDS_SEGMENTS) &&
            !shape_equal(input->shape, SHAPE(model->window)))
            return fail_at(error, input->span,
                           "generate needs '%s' to be as long as the tokens; give it the shape [%d]",
                           input->name, model->window);
    return true;
}

bool language_model_find(const Setup *setup, LanguageModel *found, Error *error)
{
    if (!find_in_net(setup->net, &setup->model->data, found, error) || !check_companions(setup, found, error))
        return false;
    if (setup->processor)
        found->vocabulary = (int)min_i64(found->vocabulary, tokenizer_size(setup->processor->tokenizer));
    found->has_cache = net_can_decode(setup->net, &setup->model->recipe, found->ports, &found->obstacle);
    return true;
}

static bool have_same_state(const Net *a, const Net *b)
{
    if (a->state.count != b->state.count)
        return false;
    for (int k = 0; k < a->state.count; k++)
        if (!shape_equal(a->state.items[k].shape, b->state.items[k].shape))
            return false;
    return true;
}

/* NULL, with the model as it was, if some shape or parameter depends on the window's length. */
static Net *build_shorter(Setup *setup, LanguageModel *model, int64_t positions)
{
    InputSpecVec *inputs = &setup->model->data.inputs;
    InputSpec *as_written = inputs->items;
    inputs->items = arena_copy(&setup->model->arena, as_written, (size_t)inputs->count * sizeof *as_written);
    vec_each (InputSpec, input, *inputs)
        if (shape_equal(input->shape, SHAPE(model->window)))
            input->shape = SHAPE(positions);
    Error ignored;
    LanguageModel shorter;
    Net *net = setup_build_net(setup, NULL, &ignored);
    if (net && have_same_state(net, setup->net) &&
        find_in_net(net, &setup->model->data, &shorter, &ignored)) {
        model->ports = shorter.ports;
        model->window = shorter.window;
        model->logit_count = shorter.logit_count;
        return net;
    }
    inputs->items = as_written;
    return NULL;
}

bool language_model_resize(Setup *setup, LanguageModel *model, int64_t positions, Error *error)
{
    Recipe *recipe = &setup->model->recipe;
    recipe->batch_size = recipe->microbatches = 1;
    Net *net = positions < model->window ? build_shorter(setup, model, positions) : NULL;
    setup->net = net ? net : setup_build_net(setup, NULL, error);
    return setup->net != NULL;
}
