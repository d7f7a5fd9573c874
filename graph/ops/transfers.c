/* Ops that the engine runs itself: whatever enters, leaves or crosses a device. */
#include "graph/builder.h"
#include "graph/inference.h"
#include "graph/operands.h"
#include "graph/sharding/piece.h"

static const char *const feeds[] = {
    [FEED_DATA] = "data",        [FEED_STATE] = "state",           [FEED_STEP] = "step",
    [FEED_LEARNING_RATE] = "lr", [FEED_VALID_ROWS] = "valid_rows", [FEED_COUNT] = NULL,
};

static const char *const results[] = {
    [RESULT_METRIC] = "metric",
    [RESULT_PREDICTION] = "prediction",
    [RESULT_STATE] = "state",
    [RESULT_GRADIENT_SQUARES] = "gradient_squares",
    NULL,
};

static const char *const inits[] = {
    [INIT_DEFAULT] = "default",
    [INIT_ZEROS] = "zeros",
    [INIT_ONES] = "ones",
    [INIT_CONSTANT] = "constant",
    [INIT_NORMAL] = "normal",
    [INIT_UNIFORM] = "uniform",
    NULL,
};

/* Those after `index` are for state: see graph/sharding/piece.h. */
static const Attribute input_attributes[] = {
    {"from", ATTR_CHOICE, .choices = feeds},
    {"index", .type = ATTR_INT},
    {"offset", .type = ATTR_INT},
    {"strides", ATTR_INTS, .is_optional = true},
    {"runs", ATTR_INTS, .is_optional = true},
    {"init", ATTR_CHOICE, .choices = inits},
    {"scale", .type = ATTR_FLOAT},
    {"key", ATTR_INTS, .is_optional = true, .range = {0, UINT32_MAX}},
    /* But this one multiplies the learning rate. */
    {"factor", ATTR_FLOAT, .is_optional = true, .may_stay_absent = true},
};

static const Attribute output_attributes[] = {
    {"to", ATTR_CHOICE, .choices = results},
    {"index", .type = ATTR_INT},
    {"offset", .type = ATTR_INT},
    {"strides", ATTR_INTS, .is_optional = true},
    {"runs", ATTR_INTS, .is_optional = true},
    /* For a rank that writes its own pieces: where their tensor begins among those that are saved. */
    {"position", ATTR_INT, .is_optional = true, .may_stay_absent = true, .range = {0, 0x1p53}},
};

static bool fits_input(const Operands *operands)
{
    Feed feed = (Feed)node_int(operands->node, "from");
    ElementType type = node_output(operands->block, operands->node, 0)->type;
    if (feed == FEED_DATA)
        return operands->out[0].rank > 0 && !is_16_bit(type);
    if (feed == FEED_STATE)
        return type != TYPE_I32 && piece_is_sound(operands->node, shape_elements(operands->out[0]));
    bool has_row_offset = feed == FEED_STEP && shape_equal(operands->out[0], SHAPE(2));
    return type == (feed == FEED_LEARNING_RATE ? TYPE_F32 : TYPE_I32) &&
           (has_row_offset || shape_equal(operands->out[0], SHAPE(1)));
}

static bool fits_output(const Operands *operands)
{
    Result result = (Result)node_int(operands->node, "to");
    bool is_wide = node_input(operands->block, operands->node, 0)->type == TYPE_F64;
    if (result == RESULT_STATE)
        return !is_wide && piece_is_sound(operands->node, shape_elements(operands->in[0]));
    if (result == RESULT_PREDICTION)
        return !is_wide;
    return is_wide && shape_equal(operands->in[0], SHAPE(result == RESULT_METRIC ? 2 : 1));
}

static bool fits_copy(const Operands *operands)
{
    const Node *node = operands->node;
    if (node->in.count != node->out.count)
        return false;
    for (int k = 0; k < node->in.count; k++) {
        const Value *from = node_input(operands->block, node, k), *to = node_output(operands->block, node, k);
        if (from->type != to->type || value_bytes(from) != value_bytes(to))
            return false;
    }
    return true;
}

static bool fits_join(const Operands *operands)
{
    int64_t left = shape_elements(operands->out[0]);
    for (int k = 0; k < operands->node->in.count && left >= 0; k++)
        left -= shape_elements(node_input(operands->block, operands->node, k)->shape);
    return left == 0;
}

const Op op_input = {"input", .role = ROLE_ENGINE, ATTRIBUTES(input_attributes),
                     OPERANDS("-> i32 | -> stored", fits_input)};
const Op op_output = {"output", .role = ROLE_ENGINE, ATTRIBUTES(output_attributes),
                      OPERANDS("f32/i32 -> | f64 ->", fits_output)};
const Op op_copy = {
    "copy",
    "its input, moved to the node's device",
    ROLE_ENGINE,
    ONE_INPUT,
    .takes_integers = true,
    .passes_through = true,
    .infer = infer_same_shape,
    .gradient = pass_gradient,
    OPERANDS("bytes bytes* -> bytes bytes*", fits_copy),
};
const Op op_join_rows = {"join_rows", .role = ROLE_ENGINE, OPERANDS("any same* -> same", fits_join)};
const Op op_send = {"send", .role = ROLE_ENGINE, OPERANDS("bytes bytes* ->", fits_any_shapes)};
const Op op_recv = {"recv", .role = ROLE_ENGINE, OPERANDS("-> bytes bytes*", fits_any_shapes)};
const Op op_source_tick = {"source_tick", .role = ROLE_ENGINE, OPERANDS("->", fits_any_shapes)};
const Op op_sink_tick = {"sink_tick", .role = ROLE_ENGINE, OPERANDS("->", fits_any_shapes)};
