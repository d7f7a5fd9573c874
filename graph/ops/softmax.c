/* Softmax and its logarithm. Their gradients read the result. */
#include "graph/builder.h"
#include "graph/inference.h"
#include "graph/operands.h"
#include "graph/sharding/rules.h"

static const Attribute softmax_attributes[] = {
    {"dim", ATTR_INT, .default_value = -1, .help = "the dimension that sums to one"},
};

static bool infer_softmax(Inference *inference)
{
    return resolve_dims(inference, "dim", inference->shape.rank);
}

static bool fits_softmax(const Operands *operands)
{
    return fits_one_shape(operands) && names_dims_of(operands->node, "dim", operands->in[0]);
}

static void gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    const Op *op = node->op == &op_softmax ? &op_softmax_grad : &op_log_softmax_grad;
    dx[0] = emit_gradient(builder, op, node->settings, VALUES(dy, node->out.items[0]), node->in.items[0]);
}

static void softmax_dimensions(Dimensions *dimensions)
{
    const Node *node = dimensions->node;
    label_by_broadcasting(dimensions);
    int label =
        position_label(node_input(dimensions->block, node, 0)->shape.rank, (int)node_int(node, "dim"));
    dimensions->labels[label].obstacle = "normalises over it";
}

#define SOFTMAX ATTRIBUTES(softmax_attributes), .dimensions = softmax_dimensions
#define FORWARD                                                                                              \
    ROLE_LAYER, SOFTMAX, ONE_INPUT, .infer = infer_softmax, .gradient = gradient,                            \
                                    OPERANDS("float -> float", fits_softmax)
#define BACKWARD .role = ROLE_KERNEL, SOFTMAX, OPERANDS("float float -> float", fits_softmax)

const Op op_softmax = {"softmax", "exp(x), scaled to sum to one", FORWARD};
const Op op_softmax_grad = {"softmax_grad", BACKWARD};
const Op op_log_softmax = {"log_softmax", "the logarithm of softmax", FORWARD};
const Op op_log_softmax_grad = {"log_softmax_grad", BACKWARD};
