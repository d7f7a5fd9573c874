/* Ops that the engine runs itself: whatever enters, leaves or crosses a device. */
#include "graph/builder.h"
#include "graph/inference.h"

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

static const Attribute input_attributes[] = {
    {"from", ATTR_CHOICE, .choices = feeds},
    {"index", .type = ATTR_INT},
    {"offset", .type = ATTR_INT}, /* of a piece of state, in elements */
};

static const Attribute output_attributes[] = {
    {"to", ATTR_CHOICE, .choices = results},
    {"index", .type = ATTR_INT},
    {"offset", .type = ATTR_INT},
};

const Op op_input = {"input", .role = ROLE_ENGINE, ATTRIBUTES(input_attributes)};
const Op op_output = {"output", .role = ROLE_ENGINE, ATTRIBUTES(output_attributes)};
const Op op_copy = {
    "copy",
    "its input, moved to the node's device",
    ROLE_ENGINE,
    ONE_INPUT,
    .takes_integers = true,
    .infer = infer_same_shape,
    .gradient = pass_gradient,
};
const Op op_join_rows = {"join_rows", .role = ROLE_ENGINE};
const Op op_send = {"send", .role = ROLE_ENGINE};
const Op op_recv = {"recv", .role = ROLE_ENGINE};
const Op op_source_tick = {"source_tick", .role = ROLE_ENGINE};
const Op op_sink_tick = {"sink_tick", .role = ROLE_ENGINE};
