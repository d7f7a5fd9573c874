/* Group normalisation: each sample's channels are normalised a group at a time. */
#include <inttypes.h>

#include "graph/decompose.h"
#include "graph/inference.h"

static const Attribute attributes[] = {
    {"num_groups", ATTR_INT, .is_required = true, .range = AT_LEAST(1),
     .help = "groups that share the channels"},
    {"eps", ATTR_FLOAT, .default_value = 1e-5, .range = AT_LEAST(0), .help = "added to the variance"},
};

static bool infer(Inference *inference)
{
    if (inference->shape.rank < 2)
        return reject(inference, NULL,
                      "group_norm needs a dimension of channels, but gets %s; give it the shape [1]",
                      describe_operand(inference, 0).text);
    int64_t channels = inference->shape.dims[1], groups = node_int(&inference->node, "num_groups");
    if (channels % groups)
        return reject(inference, "num_groups",
                      "%" PRId64 " groups cannot share the %" PRId64
                      " channels of %s evenly; choose a divisor",
                      groups, channels, describe_operand(inference, 0).text);
    return declare_weight(inference, "weight", SHAPE(channels), (Init){INIT_ONES, 0}, channels, channels) &&
           declare_state(inference, "bias", STATE_PARAMETER, SHAPE(channels), (Init){INIT_ZEROS, 0});
}

/* On [rows, groups, channels of a group, positions]. The variance is taken about the mean, which keeps its
 * digits. */
static void decompose(Builder *builder, const Node *node, ValueId *y)
{
    Shape shape = shape_of(builder, node->in.items[0]);
    int64_t groups = node_int(node, "num_groups"), members = shape.dims[1] / groups;
    ValueId x = emit_reshape(builder, node->in.items[0],
                             SHAPE(shape.dims[0], groups, members, shape_product(shape, 2, shape.rank)));
    ValueId mean = emit_reduction(builder, &op_mean, emit_reduction(builder, &op_mean, x, 3), 2);
    ValueId squares = emit_formula(builder, VALUES(x, mean), "x, mean: (x - mean) ** 2");
    ValueId variance = emit_reduction(builder, &op_mean, emit_reduction(builder, &op_mean, squares, 3), 2);
    ValueId scale = emit_formula(builder, VALUES(variance), "variance: rsqrt(variance + eps)");
    ValueId weight = emit_reshape(builder, node->in.items[1], SHAPE(groups, members, 1));
    ValueId bias = emit_reshape(builder, node->in.items[2], SHAPE(groups, members, 1));
    ValueId normal = emit_formula(builder, VALUES(x, mean, scale, weight, bias),
                                  "x, mean, scale, weight, bias: (x - mean) * scale * weight + bias");
    *y = emit_reshape(builder, normal, shape);
}

const Op op_group_norm = {
    "group_norm",   "normalises each group of a sample's channels",
    ROLE_LAYER,     ATTRIBUTES(attributes),
    ONE_INPUT,      .has_init = true,
    .infer = infer, .decompose = decompose,
};
