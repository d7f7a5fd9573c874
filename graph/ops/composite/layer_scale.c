/* LayerScale: a learned factor for each feature. */
#include "graph/decompose.h"
#include "graph/inference.h"

static bool infer(Inference *inference)
{
    if (inference->shape.rank < 2)
        return reject(inference, NULL,
                      "layer_scale needs a dimension of features, but gets %s; give it the shape [1]",
                      describe_operand(inference, 0).text);
    int64_t features = inference->shape.dims[inference->shape.rank - 1];
    return declare_weight(inference, "weight", SHAPE(features), (Init){INIT_ONES, 0}, features, features);
}

static void decompose(Builder *builder, const Node *node, ValueId *y)
{
    *y = emit_formula(builder, node->in, "x, weight: x * weight");
}

const Op op_layer_scale = {
    "layer_scale",          "multiplies each feature by a learned factor",
    .role = ROLE_LAYER,     ONE_INPUT,
    .has_init = true,       .infer = infer,
    .decompose = decompose,
};
