/* Ops on whole tensors or flat shards of them: reductions of partial sums, and the optimizers. */
#include "graph/operands.h"
#include "graph/ops/ops.h"
#include "graph/sharding/rules.h"

static const Attribute sgd_attributes[] = {
    {"momentum", .type = ATTR_FLOAT},
    {"nesterov", .type = ATTR_BOOL},
    {"weight_decay", .type = ATTR_FLOAT},
    {"max_norm", .type = ATTR_FLOAT},
};

static const Attribute adam_attributes[] = {
    {"beta1", ATTR_FLOAT, .default_value = 0.9},
    {"beta2", ATTR_FLOAT, .default_value = 0.999},
    {"eps", ATTR_FLOAT, .default_value = 1e-8},
    {"weight_decay", .type = ATTR_FLOAT},
    {"decoupled", .type = ATTR_BOOL},
    {"max_norm", .type = ATTR_FLOAT},
};

static const Attribute ema_attributes[] = {
    {"decay", ATTR_FLOAT, .range = {0, 1}},
};

/* The outputs after the first are the weight and its moments. */
static bool fits_update(const Operands *operands)
{
    for (int k = 1; k < operands->node->out.count; k++)
        if (!shape_equal(operands->out[k], operands->in[0]))
            return false;
    return true;
}

static bool fits_sgd(const Operands *operands)
{
    bool has_velocity = operands->node->out.count > 2;
    return has_velocity == (node_number(operands->node, "momentum") != 0) && fits_update(operands);
}

const Op op_accumulate = {"accumulate", .role = ROLE_KERNEL,
                          OPERANDS("float float* -> float | f64 f64* -> f64", fits_one_shape),
                          .dimensions = label_as_sum};
const Op op_sum_of_squares = {"sum_of_squares", .role = ROLE_KERNEL,
                              OPERANDS("f32 -> f64[1]", fits_any_shapes)};
const Op op_sgd_update = {"sgd_update", .role = ROLE_KERNEL, ATTRIBUTES(sgd_attributes),
                          OPERANDS("f32 state f32[1] f64[1]? -> f64[1] state | "
                                   "f32 state state f32[1] f64[1]? -> f64[1] state state",
                                   fits_sgd)};
const Op op_adam_update = {
    "adam_update", .role = ROLE_KERNEL, ATTRIBUTES(adam_attributes),
    OPERANDS("f32 state state state f32[1] i32[1] f64[1]? -> f64[1] state state state", fits_update)};
const Op op_ema_update = {"ema_update", .role = ROLE_KERNEL, ATTRIBUTES(ema_attributes),
                          OPERANDS("f32 state -> state", fits_one_shape)};
const Op op_assign = {"assign", .role = ROLE_KERNEL, .overwrites_state = true,
                      OPERANDS("stored -> stored", fits_one_shape)};
