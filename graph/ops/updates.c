/* Ops on whole tensors or flat pieces of them: sums of sums, and the optimizers. */
#include "graph/ops/ops.h"

static const Attribute sgd_attributes[] = {
    {"momentum", .type = ATTR_FLOAT},
    {"nesterov", .type = ATTR_BOOL},
    {"weight_decay", .type = ATTR_FLOAT},
    {"max_norm", .type = ATTR_FLOAT},
};

static const Attribute adam_attributes[] = {
    {"beta1", ATTR_FLOAT, .fallback = 0.9}, {"beta2", ATTR_FLOAT, .fallback = 0.999},
    {"eps", ATTR_FLOAT, .fallback = 1e-8},  {"weight_decay", .type = ATTR_FLOAT},
    {"decoupled", .type = ATTR_BOOL},       {"max_norm", .type = ATTR_FLOAT},
};

const Op op_accumulate = {"accumulate", .role = ROLE_KERNEL};
const Op op_sum_of_squares = {"sum_of_squares", .role = ROLE_KERNEL};
const Op op_sgd_update = {"sgd_update", .role = ROLE_KERNEL, ATTRIBUTES(sgd_attributes)};
const Op op_adam_update = {"adam_update", .role = ROLE_KERNEL, ATTRIBUTES(adam_attributes)};
const Op op_assign = {"assign", .role = ROLE_KERNEL};
