#include "graph/net.h"

#include "graph/inference.h"
#include "graph/ops/ops.h"

Net *net_new(Arena *arena, int64_t rows)
{
    Net *net = arena_new(arena, Net, 1);
    net->block.arena = arena;
    net->rows = rows;
    return net;
}

static void trace_origins(Net *net, const Node *node)
{
    const Block *block = &net->block;
    while (net->origins.count < block->values.count)
        vec_push(block->arena, &net->origins,
                 block->values.items[net->origins.count].state == NONE ? 0 : FROM_STATE);
    int origins = node->op == &op_input ? FROM_DATA : 0;
    for (int k = 0; k < node->in.count && !node->op->reads_only_shape; k++)
        origins |= net->origins.items[node->in.items[k]];
    vec_each (const int, output, node->out)
        net->origins.items[*output] = origins;
}

void net_append(Net *net, Node node, Layer layer)
{
    trace_origins(net, &node);
    node.layer = net->block.nodes.count;
    block_add_node(&net->block, node);
    vec_push(net->block.arena, &net->layers, layer);
}

static bool add_result(Net *net, Node *node, Value value, Span span, ValueId *result, Error *error)
{
    if (shape_elements(value.shape) > MAX_ELEMENTS)
        return fail_at(error, span, "a batch of '%s' would be %s, past the limit of 2^44 elements",
                       value.name, format_shape(value.shape).text);
    *result = block_add_value(&net->block, value);
    vec_push(net->block.arena, &node->out, *result);
    return true;
}

bool net_add_input(Net *net, const InputSpec *input, ValueId *result, Error *error)
{
    if (input->shape.rank >= MAX_RANK)
        return fail_at(error, input->span, "'%s' is past the limit of %d dimensions a sample", input->name,
                       MAX_RANK - 1);
    Setting *settings = op_default_settings(net->block.arena, &op_input);
    op_set_number(net->block.arena, &op_input, settings, "index", net->input_count);
    Node node = node_make(&op_input, settings);
    node.name = input->name;
    Value value =
        value_make(input->name, input_type(input), VALUE_ROWS, shape_with_rows(net->rows, input->shape));
    value.classes = input->classes;
    value.input = net->input_count++;
    if (!add_result(net, &node, value, input->span, result, error))
        return false;
    net_append(net, node, (Layer){.span = input->span});
    net_name_value(net, input->name, *result);
    return true;
}

static bool check_input_count(Inference *inference)
{
    const Op *op = inference->node.op;
    int count = inference->node.in.count;
    if (count >= op->min_inputs && count <= op->max_inputs)
        return true;
    if (op_is_reported(op) && !op->has_no_target)
        return reject(inference, NULL, "%s takes two inputs%s, not %d; write in: [PREDICTION, TARGET]",
                      op->name, count > 2 && op->max_inputs > 2 ? " and maybe the samples' weights" : "",
                      count);
    if (op->max_inputs > op->min_inputs && op->max_inputs != ANY_NUMBER)
        return reject(inference, NULL, "%s takes at most %d inputs, not %d", op->name, op->max_inputs, count);
    return reject(inference, NULL, "%s takes %d%s input%s, not %d; list them under 'in'", op->name,
                  op->min_inputs, op->max_inputs > op->min_inputs ? " or more" : "", plural(op->min_inputs),
                  count);
}

static bool check_input_kinds(Inference *inference)
{
    const Op *op = inference->node.op;
    for (int k = 0; k < inference->node.in.count; k++) {
        Value value = operand(inference, k);
        bool may_be_integer = k == 0 ? op->takes_integers || op->looks_up_integers : op_is_reported(op);
        if (value_is_sum(&value))
            return reject(inference, NULL,
                          "'%s' is a loss or a metric, and cannot feed %s; name another node under 'in'",
                          value.name, op->name);
        if (value.kind == VALUE_WHOLE && !op->takes_parameters)
            return reject(inference, NULL,
                          "the parameter '%s' cannot feed %s; it can feed formula, add, average, sub, mul, "
                          "matmul and concat, and through a formula any op",
                          value.name, op->name);
        if (value.type == TYPE_I32 && !may_be_integer && !op->takes_any_type)
            return reject(
                inference, NULL, "%s needs floats, but '%s' holds classes; %s", op->name, value.name,
                op_is_reported(op) ? "write in: [PREDICTION, TARGET], in that order"
                                   : "put an embedding between them, or drop 'classes' from that input");
    }
    return true;
}

static Value result_of(const Inference *inference)
{
    const char *name = inference->call->name;
    if (op_is_reported(inference->node.op))
        return value_make(name, TYPE_F64, VALUE_STEP_SUM, SHAPE(2));
    Value value = value_make(name, TYPE_F32, VALUE_ROWS, inference->shape), first = operand(inference, 0);
    if (first.type == TYPE_I32 && inference->node.op->takes_integers) {
        value.type = TYPE_I32;
        value.classes = first.classes;
        value.input = first.input;
    }
    return value;
}

bool net_add_layer(Net *net, const LayerCall *call, ValueId *result, Error *error)
{
    Inference inference = {
        .net = net, .call = call, .node = node_make(call->op, call->settings), .error = error};
    Node *node = &inference.node;
    node->name = call->name;
    node->in = ints_copy(net->block.arena, call->inputs.items, call->inputs.count);
    if (!check_input_count(&inference) || !check_input_kinds(&inference))
        return false;
    if (call->init.kind != INIT_DEFAULT && !call->op->has_init)
        return reject(&inference, NULL, "%s has no weight for 'init' to set; remove the key", call->op->name);
    if (node->in.count)
        inference.shape = operand(&inference, 0).shape;
    if (!call->op->infer(&inference))
        return false;
    if (call->op->role == ROLE_PARAMETER)
        *result = node->in.items[0];
    else if (!add_result(net, node, result_of(&inference), call->layer.span, result, error))
        return false;
    vec_each (const Value, further, inference.further_results) {
        ValueId id;
        if (net_find_value(net, further->name) != NONE)
            return reject(&inference, NULL,
                          "its result '%s' has the name of another node; rename one of the two",
                          further->name);
        if (!add_result(net, node, *further, call->layer.span, &id, error))
            return false;
        net_name_value(net, further->name, id);
    }
    net_append(net, *node, call->layer);
    net_name_value(net, call->name, *result);
    return true;
}

void net_name_value(Net *net, const char *name, ValueId value)
{
    int index = map_get(&net->name_index, name);
    if (index != NONE) {
        net->names.items[index].value = value;
        return;
    }
    map_put(net->block.arena, &net->name_index, name, net->names.count);
    vec_push(net->block.arena, &net->names, (NamedValue){name, value});
}

ValueId net_find_value(const Net *net, const char *name)
{
    int index = map_get(&net->name_index, name);
    return index == NONE ? NONE : net->names.items[index].value;
}

int net_find_state(const Net *net, const char *name)
{
    return map_get(&net->state_index, name);
}

static bool consumes_input(const Block *block, const Node *node, int input)
{
    if (node->out.count && node_output(block, node, 0)->type == TYPE_I32)
        return false; /* it only passes the labels on */
    for (int k = 0; k < node->in.count; k++)
        if (node_input(block, node, k)->input == input)
            return true;
    return false;
}

bool net_ignored_label(const Net *net, int input, int64_t *label)
{
    enum { USUAL_IGNORED_LABEL = -100 };
    bool is_known = false, is_looked_up = false;
    vec_each (const Node, node, net->block.nodes) {
        if (!consumes_input(&net->block, node, input))
            continue;
        bool names_label =
            op_attribute_index(node->op, "ignore_index") != NONE && node_setting(node, "ignore_index").count;
        if (!names_label && node->op->reads_any_label) {
            is_looked_up |= node->op->looks_up_integers;
            continue;
        }
        if (!names_label || (is_known && *label != node_int(node, "ignore_index")))
            return false;
        *label = node_int(node, "ignore_index");
        is_known = true;
    }
    if (!is_known)
        *label = USUAL_IGNORED_LABEL;
    return is_known || is_looked_up;
}

void net_mark_ancestors(const Net *net, bool *is_needed)
{
    for (NodeId id = net->block.nodes.count - 1; id >= 0; id--) {
        const Node *node = &net->block.nodes.items[id];
        if (any_flagged(is_needed, node->out) && !node->op->reads_only_shape)
            vec_each (const int, input, node->in)
                is_needed[*input] = true;
    }
}

static bool weighs_samples(const Net *net, const InputSpec *input, ValueId value)
{
    if (input->standardize || input->is_quantile || (input->mean.count && input->mean.items[0] != 0))
        return false;
    vec_each (const Node, node, net->block.nodes)
        if (op_is_reported(node->op) && node->in.count == (node->op->has_no_target ? 2 : 3) &&
            vec_last(node->in) == value)
            return true;
    return false;
}

void net_assign_roles(const Net *net, InputSpecVec inputs)
{
    Arena scratch = {0};
    bool *feeds_prediction = arena_new(&scratch, bool, net->block.values.count);
    bool *feeds_target = arena_new(&scratch, bool, net->block.values.count);
    bool has_prediction = false, has_bare_loss = false;
    vec_each (const Node, node, net->block.nodes) {
        if (!op_is_reported(node->op))
            continue;
        bool first_is_prediction = !node->op->has_no_target || !net->outputs.count;
        has_prediction |= first_is_prediction;
        has_bare_loss |= node->op->has_no_target && node->op->role == ROLE_LOSS;
        for (int k = 0; k < node->in.count; k++)
            (k == 0 && first_is_prediction ? feeds_prediction : feeds_target)[node->in.items[k]] = true;
    }
    if (!has_prediction || has_bare_loss)
        vec_each (const NamedValue, output, net->outputs)
            feeds_prediction[output->value] = true;
    net_mark_ancestors(net, feeds_prediction);
    net_mark_ancestors(net, feeds_target);
    for (int k = 0; k < inputs.count; k++) {
        ValueId value = net->block.nodes.items[k].out.items[0];
        inputs.items[k].is_weight = weighs_samples(net, &inputs.items[k], value);
        if (feeds_prediction[value])
            inputs.items[k].role = INPUT_FEATURE;
        else
            inputs.items[k].role = feeds_target[value] ? INPUT_TARGET : INPUT_UNUSED;
    }
    arena_free(&scratch);
}

int64_t net_parameter_count(const Net *net)
{
    int64_t count = 0;
    vec_each (const StateTensor, tensor, net->state)
        count += tensor->role == STATE_PARAMETER ? shape_elements(tensor->shape) : 0;
    return count;
}
