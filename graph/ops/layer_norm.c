/* Norms over the last dimension, which treat each row alone. */
#include "graph/builder.h"
#include "graph/inference.h"
#include "graph/operands.h"
#include "graph/sharding/rules.h"

static const Attribute layer_attributes[] = {
    {"eps", ATTR_FLOAT, .default_value = 1e-5, .range = AT_LEAST(0), .help = "added to the variance"},
    {"bias", ATTR_BOOL, .default_value = true, .help = "add a trained offset"},
};

static const Attribute rms_attributes[] = {
    {"eps", ATTR_FLOAT, .default_value = 1e-6, .range = AT_LEAST(0), .help = "added to the mean square"},
};

static bool infer(Inference *inference)
{
    const Node *node = &inference->node;
    if (inference->shape.rank < 2)
        return reject(inference, NULL, "%s needs at least one dimension a sample, but gets %s",
                      node->op->name, describe_operand(inference, 0).text);
    int64_t width = inference->shape.dims[inference->shape.rank - 1];
    return declare_weight(inference, "weight", SHAPE(width), (Init){INIT_ONES, 0}, width, width) &&
           (node->op == &op_rms_norm || !node_flag(node, "bias") ||
            declare_state(inference, "bias", STATE_PARAMETER, SHAPE(width), (Init){INIT_ZEROS, 0}));
}

/* On each side the first `count` operands are like x, and the rest like the weight. */
static bool fits_side(const Shape *shapes, int total, int count, Shape x)
{
    for (int k = 0; k < total; k++)
        if (x.rank < 2 || !shape_equal(shapes[k], k < count ? x : SHAPE(x.dims[x.rank - 1])))
            return false;
    return true;
}

static bool fits(const Operands *operands)
{
    const Node *node = operands->node;
    return fits_side(operands->in, node->in.count, op_is_public(node->op) ? 1 : 2, operands->in[0]) &&
           fits_side(operands->out, node->out.count, 1, operands->in[0]);
}

/* One pass gives every gradient, so all are made, wanted or not. */
static void gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    for (int k = 0; k < node->in.count; k++)
        dx[k] = new_gradient(builder, node->in.items[k]);
    emit(builder, node->op == &op_rms_norm ? &op_rms_norm_grad : &op_layer_norm_grad, node->settings,
         VALUES(dy, node->in.items[0], node->in.items[1]), (IntVec){dx, node->in.count, 0});
}

static void norm_dimensions(Dimensions *dimensions)
{
    label_dimensions(dimensions, op_is_public(dimensions->node->op) ? "...d, d, d -> ...d"
                                                                    : "...d, ...d, d -> ...d, d, d");
    set_obstacle(dimensions, "d", "normalises over it");
}

const Op op_layer_norm = {
    "layer_norm",
    "normalises over the last dimension",
    ROLE_LAYER,
    ATTRIBUTES(layer_attributes),
    ONE_INPUT,
    .has_init = true,
    .infer = infer,
    .gradient = gradient,
    OPERANDS("float f32 f32? -> float", fits),
    .dimensions = norm_dimensions,
};
const Op op_layer_norm_grad = {"layer_norm_grad", .role = ROLE_KERNEL, ATTRIBUTES(layer_attributes),
                               OPERANDS("float float f32 -> float f32 f32?", fits),
                               .dimensions = norm_dimensions};
const Op op_rms_norm = {
    "rms_norm",
    "divides by the root mean square over the last dimension",
    ROLE_LAYER,
    ATTRIBUTES(rms_attributes),
    ONE_INPUT,
    .has_init = true,
    .infer = infer,
    .gradient = gradient,
    OPERANDS("float f32 -> float", fits),
    .dimensions = norm_dimensions,
};
const Op op_rms_norm_grad = {"rms_norm_grad", .role = ROLE_KERNEL, ATTRIBUTES(rms_attributes),
                             OPERANDS("float float f32 -> float f32", fits), .dimensions = norm_dimensions};
