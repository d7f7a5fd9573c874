/* Piecewise-linear embeddings of numbers (Gorishniy, Rubachev and Babenko, 2022), over even bins from 0 to 1.
 * Behind `transform: quantile`, these hold equally many rows. */
#include "graph/decompose.h"
#include "graph/inference.h"

static const Attribute attributes[] = {
    {"bins", ATTR_INT, .is_required = true, .range = {1, MAX_EXACT_INDEX},
     .help = "straight pieces between 0 and 1"},
    {"embedding_dim", ATTR_INT, .default_value = 1, .range = AT_LEAST(1), .help = "curves for each number"},
};

static bool infer(Inference *inference)
{
    Shape *shape = &inference->shape;
    if (shape->rank > 2)
        return reject(inference, NULL, "piecewise_linear takes a list of numbers, but gets %s; flatten it",
                      describe_operand(inference, 0).text);
    int64_t numbers = shape_product(*shape, 1, shape->rank), bins = node_int(&inference->node, "bins");
    int64_t curves = node_int(&inference->node, "embedding_dim");
    if (!declare_weight(inference, "weight", SHAPE(numbers, curves, bins), (Init){INIT_ZEROS, 0}, bins,
                        curves))
        return false;
    *shape = SHAPE(shape->dims[0], numbers * curves);
    return true;
}

/* On [rows, numbers, curves, bins]. A weight is a curve's rise over one bin. Each ramp has its mean over [0,
 * 1] taken off, so that learning a rise does not shift the whole curve. */
static void decompose(Builder *builder, const Node *node, ValueId *y)
{
    ValueId weight = node->in.items[1];
    Shape out = shape_of(builder, node->out.items[0]), table = shape_of(builder, weight);
    ValueId x = emit_reshape(builder, node->in.items[0], SHAPE(out.dims[0], table.dims[0], 1, 1));
    ValueId ramps = emit_formula_to(builder, SHAPE(out.dims[0], table.dims[0], 1, table.dims[2]), VALUES(x),
                                    "x: clamp(x * bins - i3, 0, 1) - 1 + (i3 + 0.5) / bins");
    ValueId terms = emit_formula_to(builder, SHAPE(out.dims[0], table.dims[0], table.dims[1], table.dims[2]),
                                    VALUES(ramps, weight), "ramp, rise: ramp * rise");
    *y = emit_reshape(builder, emit_reduction(builder, &op_sum, terms, 3), out);
}

const Op op_piecewise_linear = {
    "piecewise_linear", "learned curves of each number, which can have steps",
    ROLE_LAYER,         ATTRIBUTES(attributes),
    ONE_INPUT,          .has_init = true,
    .infer = infer,     .decompose = decompose,
};
