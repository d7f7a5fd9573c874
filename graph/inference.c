#include "graph/inference.h"

#include <inttypes.h>
#include <math.h>

#include "graph/ops/ops.h"

Value operand(const Inference *inference, int index)
{
    return *node_input(&inference->net->block, &inference->node, index);
}

Label describe_operand(const Inference *inference, int index)
{
    Value value = operand(inference, index);
    Shape shown = value.kind == VALUE_ROWS ? shape_of_sample(value.shape) : value.shape;
    return label_printf("'%.100s' %s", value.name, format_shape(shown).text);
}

void report_rejection(Inference *inference, const char *attribute, const char *format, ...)
{
    const LayerCall *call = inference->call;
    Span span = call->layer.span;
    int index = attribute && call->setting_spans ? op_attribute_index(call->op, attribute) : NONE;
    if (index != NONE && call->setting_spans[index].source)
        span = call->setting_spans[index];
    va_list arguments;
    va_start(arguments, format);
    error_vset_at(inference->error, STATUS_USAGE, span, format, arguments);
    va_end(arguments);
}

void resolve_setting(Inference *inference, const char *attribute, const double *numbers, int count)
{
    op_set(inference->net->block.arena, inference->node.op, inference->call->settings, attribute, numbers,
           count);
}

bool resolve_dims(Inference *inference, const char *attribute, int rank)
{
    const char *op = inference->node.op->name;
    Setting written = node_setting(&inference->node, attribute);
    if (written.count < 1 || written.count > MAX_RANK)
        return reject(inference, attribute, "%s's '%s' must name from 1 to %d dimensions", op, attribute,
                      MAX_RANK - 1);
    double dims[MAX_RANK];
    for (int k = 0; k < written.count; k++) {
        dims[k] = written.numbers[k] + (written.numbers[k] < 0 ? rank : 0);
        if (dims[k] == 0)
            return reject(inference, attribute,
                          "%s cannot work along dimension %.0f of %s, which is the batch; a sample's "
                          "dimensions count from 1",
                          op, written.numbers[k], describe_operand(inference, 0).text);
        if (dims[k] < 0 || dims[k] >= rank)
            return reject(inference, attribute,
                          "%s has no dimension %.0f to work along: %s has %d after the batch", op,
                          written.numbers[k], describe_operand(inference, 0).text, rank - 1);
    }
    resolve_setting(inference, attribute, dims, written.count);
    return true;
}

bool read_shape(Inference *inference, const char *attribute, Shape *shape)
{
    Setting sizes = node_setting(&inference->node, attribute);
    if (sizes.count >= MAX_RANK)
        return reject(inference, attribute, "this shape is past the limit of %d dimensions", MAX_RANK - 1);
    *shape = (Shape){.rank = sizes.count};
    for (int k = 0; k < sizes.count; k++)
        shape->dims[k] = (int64_t)sizes.numbers[k];
    return true;
}

bool require_spatial(Inference *inference, int axes)
{
    return operand(inference, 0).shape.rank == 2 + axes ||
           reject(inference, NULL,
                  "%s needs samples of [channels, %s], but gets %s; put a reshape before it, or "
                  "correct the input's shape",
                  inference->node.op->name, axes == 1 ? "length" : "height, width",
                  describe_operand(inference, 0).text);
}

bool require_groups(Inference *inference)
{
    const Node *node = &inference->node;
    int64_t in = operand(inference, 0).shape.dims[1], out = node_int(node, "out_channels"),
            groups = node_int(node, "groups");
    return (in % groups == 0 && out % groups == 0) ||
           reject(inference, "groups",
                  "%s's %" PRId64 " groups must divide both the %" PRId64 " channels of %s and the %" PRId64
                  " out_channels",
                  node->op->name, groups, in, describe_operand(inference, 0).text, out);
}

const char *axis_name(int axes, int axis)
{
    if (axes == 1)
        return "length";
    return axis ? "width" : "height";
}

static int rank_with_rows(const Inference *inference, int index)
{
    Value value = operand(inference, index);
    return value.shape.rank + (value.kind != VALUE_ROWS);
}

bool align_operands(Inference *inference, int *widest)
{
    *widest = 0;
    for (int k = 1; k < inference->node.in.count; k++)
        if (rank_with_rows(inference, k) > rank_with_rows(inference, *widest))
            *widest = k;
    int rank = rank_with_rows(inference, *widest);
    for (int k = 0; k < inference->node.in.count; k++) {
        Value value = operand(inference, k);
        if (value.kind != VALUE_ROWS || value.shape.rank == rank)
            continue;
        if (inference->net->origins.items[inference->node.in.items[k]] != FROM_STATE)
            return reject(inference, NULL,
                          "%s cannot combine %s with %s, which has more dimensions; reshape the first, with "
                          "sizes of 1 where it should repeat",
                          inference->node.op->name, describe_operand(inference, k).text,
                          describe_operand(inference, *widest).text);
        reshape_operand(
            inference, k,
            shape_with_rows(value.shape.dims[0], shape_padded(shape_of_sample(value.shape), rank - 1)));
    }
    return true;
}

Shape aligned_shape(const Inference *inference, int index, int widest)
{
    Shape shape = shape_padded(operand(inference, index).shape, rank_with_rows(inference, widest));
    shape.dims[0] = inference->net->rows;
    return shape;
}

static int add_state(Net *net, StateTensor tensor)
{
    Value value = value_make(tensor.name, TYPE_F32, VALUE_WHOLE, tensor.shape);
    value.state = net->state.count;
    tensor.layer = net->block.nodes.count;
    tensor.value = block_add_value(&net->block, value);
    vec_push(net->block.arena, &net->state, tensor);
    return value.state;
}

bool declare_state(Inference *inference, const char *leaf, StateRole role, Shape shape, Init init)
{
    Net *net = inference->net;
    const LayerCall *call = inference->call;
    Arena *arena = net->block.arena;
    const char *name = leaf ? arena_printf(arena, "%s.%s", call->name, leaf) : call->name;
    if (net_find_state(net, name) != NONE)
        return reject(inference, NULL, "two parameters would be named '%s'; rename one of their nodes", name);
    if (shape_elements(shape) > MAX_ELEMENTS)
        return reject(inference, NULL, "'%s' would be %s, past the limit of 2^44 elements", name,
                      format_shape(shape).text);

    int index = call->find_shared ? call->find_shared(call->context, name) : NONE;
    if (index == NONE)
        index = add_state(net, (StateTensor){.name = name, .role = role, .shape = shape, .init = init});
    const StateTensor *tensor = &net->state.items[index];
    if (!shape_equal(tensor->shape, shape))
        return reject(inference, NULL,
                      "'%s' is %s, so it cannot share '%s', which is %s; give both nodes the same sizes",
                      name, format_shape(shape).text, tensor->name, format_shape(tensor->shape).text);
    map_put(arena, &net->state_index, name, index);
    vec_push(arena, &inference->node.in, tensor->value);
    return true;
}

bool declare_weight(Inference *inference, const char *leaf, Shape shape, Init usual, int64_t fan_in,
                    int64_t fan_out)
{
    Init init = inference->call->init;
    if (init.kind == INIT_DEFAULT)
        init = usual;
    else if (init.kind == INIT_KAIMING_NORMAL)
        init = (Init){INIT_NORMAL, sqrt(2 / (double)fan_in)};
    else if (init.kind == INIT_XAVIER_UNIFORM)
        init = (Init){INIT_UNIFORM, sqrt(6 / (double)(fan_in + fan_out))};
    return declare_state(inference, leaf, STATE_PARAMETER, shape, init);
}

bool declare_weight_and_bias(Inference *inference, Shape shape, int64_t outputs, int64_t fan_in,
                             int64_t fan_out)
{
    Init usual = {INIT_UNIFORM, 1 / sqrt((double)fan_in)};
    Init bias = inference->call->init.kind == INIT_DEFAULT ? usual : (Init){INIT_ZEROS, 0};
    return declare_weight(inference, "weight", shape, usual, fan_in, fan_out) &&
           (!node_flag(&inference->node, "bias") ||
            declare_state(inference, "bias", STATE_PARAMETER, SHAPE(outputs), bias));
}

void declare_result(Inference *inference, const char *leaf, Shape shape)
{
    Arena *arena = inference->net->block.arena;
    const char *name = arena_printf(arena, "%s.%s", inference->call->name, leaf);
    vec_push(arena, &inference->further_results, value_make(name, TYPE_F32, VALUE_ROWS, shape));
}

void reshape_operand(Inference *inference, int index, Shape shape)
{
    Net *net = inference->net;
    Arena *arena = net->block.arena;
    Value value = operand(inference, index);
    value.shape = shape;
    value.input = value.type == TYPE_I32 ? value.input : NONE;
    ValueId reshaped = block_add_value(&net->block, value);
    Node node = node_make(&op_reshape, op_default_settings(arena, &op_reshape));
    node.name = inference->call->name;
    node.in = ints_copy(arena, &inference->node.in.items[index], 1);
    node.out = ints_copy(arena, &reshaped, 1);
    net_append(net, node, inference->call->layer);
    inference->node.in.items[index] = reshaped;
}

bool infer_same_shape(Inference *inference)
{
    (void)inference;
    return true;
}

bool infer_broadcast(Inference *inference)
{
    Shape *result = &inference->shape;
    int widest = 0;
    if (!align_operands(inference, &widest))
        return false;
    *result = aligned_shape(inference, widest, widest);
    for (int k = 0; k < inference->node.in.count; k++) {
        Shape shape = aligned_shape(inference, k, widest);
        for (int d = 1; d < shape.rank; d++) {
            if (shape.dims[d] != result->dims[d] && shape.dims[d] != 1 && result->dims[d] != 1)
                return reject(inference, NULL,
                              "%s cannot combine %s with the shape %s of %s; each size must be equal, or 1",
                              inference->node.op->name, describe_operand(inference, k).text,
                              format_shape(shape_of_sample(*result)).text,
                              k == 1 || widest
                                  ? label_printf("'%.100s'", operand(inference, widest).name).text
                                  : "the inputs before it");
            result->dims[d] = max_i64(result->dims[d], shape.dims[d]);
        }
    }
    return true;
}
