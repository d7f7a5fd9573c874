/* Sums and extremes along a sample's dimensions. Each comes to one `reduce`. */
#include "graph/decompose.h"
#include "graph/inference.h"
#include "graph/operands.h"
#include "graph/sharding/rules.h"

static const Attribute reduction_attributes[] = {
    {"dim", ATTR_INTS, .is_required = true,
     .help = "the dimension or dimensions to reduce; between two nodes, use a formula"},
    {"keepdim", ATTR_BOOL, .help = "keep them, with size 1"},
};

static unsigned reduced_dims(const Node *node)
{
    Setting dims = node_setting(node, "dim");
    unsigned mask = 0;
    for (int k = 0; k < dims.count; k++)
        mask |= 1U << (int)dims.numbers[k];
    return mask;
}

static Shape reduced_shape(Shape shape, unsigned mask, bool keepdim)
{
    Shape reduced = {0};
    for (int d = 0; d < shape.rank; d++) {
        bool is_reduced = (mask >> d) & 1;
        if (!is_reduced)
            reduced.dims[reduced.rank++] = shape.dims[d];
        else if (keepdim)
            reduced.dims[reduced.rank++] = 1;
    }
    return reduced;
}

static bool infer_reduction(Inference *inference)
{
    const Node *node = &inference->node;
    if (!resolve_dims(inference, "dim", inference->shape.rank))
        return false;
    unsigned mask = reduced_dims(node);
    if (__builtin_popcount(mask) != node_setting(node, "dim").count)
        return reject(inference, "dim", "%s names a dimension twice; list each once", node->op->name);
    inference->shape = reduced_shape(inference->shape, mask, node_flag(node, "keepdim"));
    return true;
}

static bool fits_reduction(const Operands *operands)
{
    const Node *node = operands->node;
    Shape x = operands->in[0];
    return names_dims_of(node, "dim", x) &&
           shape_equal(operands->out[0], reduced_shape(x, reduced_dims(node), node_flag(node, "keepdim")));
}

/* The result's shape, with the reduced dimensions kept. */
static Shape kept_shape(const Builder *builder, const Node *node)
{
    return reduced_shape(shape_of(builder, node->in.items[0]), reduced_dims(node), true);
}

static double factor_of(const Builder *builder, const Node *node)
{
    int64_t terms =
        shape_elements(shape_of(builder, node->in.items[0])) / shape_elements(kept_shape(builder, node));
    return node->op == &op_mean ? 1 / (double)terms : 1;
}

static DfrunReduction operation_of(const Node *node)
{
    if (node->op == &op_max)
        return DFRUN_REDUCE_MAX;
    return node->op == &op_min ? DFRUN_REDUCE_MIN : DFRUN_REDUCE_SUM;
}

static void decompose(Builder *builder, const Node *node, ValueId *y)
{
    Setting *settings = program_settings(builder, &op_reduce, "x: x");
    op_set_number(builder->block->arena, &op_reduce, settings, "factor", factor_of(builder, node));
    op_set_number(builder->block->arena, &op_reduce, settings, "operation", operation_of(node));
    *y = emit_op(builder, &op_reduce, settings, node->in, kept_shape(builder, node));
    *y = emit_reshape(builder, *y, shape_of(builder, node->out.items[0]));
}

static void sum_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    dy = emit_reshape(builder, dy, kept_shape(builder, node));
    Setting *settings = program_settings(builder, &op_map, "dy: dy * %.17g", factor_of(builder, node));
    dx[0] = emit_gradient(builder, &op_map, settings, VALUES(dy), node->in.items[0]);
}

/* Equal extremes share the gradient evenly, as in PyTorch's amax. */
static void extreme_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    Shape kept = kept_shape(builder, node);
    ValueId x = node->in.items[0], y = emit_reshape(builder, node->out.items[0], kept);
    dy = emit_reshape(builder, dy, kept);
    ValueId ties = emit_op(builder, &op_reduce, program_settings(builder, &op_reduce, "x, y: x == y"),
                           VALUES(x, y), kept);
    Setting *settings = program_settings(builder, &op_map, "dy, x, y, ties: dy / ties if x == y else 0");
    dx[0] = emit_gradient(builder, &op_map, settings, VALUES(dy, x, y, ties), x);
}

static void reduction_dimensions(Dimensions *dimensions)
{
    const Node *node = dimensions->node;
    int rank = node_input(dimensions->block, node, 0)->shape.rank, kept = 1;
    label_dimensions(dimensions, "... ->");
    for (int dim = 1; dim < rank; dim++) {
        if (!((reduced_dims(node) >> dim) & 1))
            dimensions->out[0].labels[kept++] = dimensions->in[0].labels[dim];
        else
            kept += node_flag(node, "keepdim");
        dimensions->labels[position_label(rank, dim)].operation = operation_of(node);
    }
}

/* A member's mean counts by its share of the terms. */
static void narrow_mean(Builder *builder, Node *node, const Narrowing *share)
{
    Shape shape = shape_of(builder, node->in.items[0]);
    for (int dim = 1; dim < shape.rank; dim++) {
        if (position_label(shape.rank, dim) != share->label || !((reduced_dims(node) >> dim) & 1))
            continue;
        Setting *settings =
            settings_with(builder, &op_scale, "factor", (double)share->own.count / (double)share->units);
        replace_input(builder, node, 0, emit_op(builder, &op_scale, settings, node->in, shape));
    }
}

#define REDUCTION ROLE_LAYER, ATTRIBUTES(reduction_attributes), ONE_INPUT, .infer = infer_reduction
#define BY_REDUCE(rule)                                                                                      \
    .decompose = decompose, .gradient = (rule), .dimensions = reduction_dimensions,                          \
    OPERANDS("float -> f32", fits_reduction)

const Op op_sum = {"sum", "the sum along dimensions", REDUCTION, BY_REDUCE(sum_gradient)};
const Op op_mean = {"mean", "the mean along dimensions", REDUCTION, BY_REDUCE(sum_gradient),
                    .narrow = narrow_mean};
const Op op_max = {"max", "the largest value along dimensions", REDUCTION, BY_REDUCE(extreme_gradient)};
const Op op_min = {"min", "the smallest value along dimensions", REDUCTION, BY_REDUCE(extreme_gradient)};

/* The largest value is taken out first, unless it is infinite, so that nothing overflows. */
static void decompose_logsumexp(Builder *builder, const Node *node, ValueId *y)
{
    ValueId x = node->in.items[0];
    Shape kept = kept_shape(builder, node);
    Setting *settings = settings_like_source(builder, &op_sum);
    op_set_number(builder->block->arena, &op_sum, settings, "keepdim", true);
    ValueId constant = emit_op(builder, &op_stop_gradient, NULL, VALUES(x), shape_of(builder, x));
    ValueId largest = emit_op(builder, &op_max, settings, VALUES(constant), kept);
    ValueId shift =
        emit_formula(builder, VALUES(largest), "largest: largest if largest - largest == 0 else 0");
    ValueId terms = emit_formula(builder, VALUES(x, shift), "x, shift: exp(x - shift)");
    ValueId sum = emit_op(builder, &op_sum, settings, VALUES(terms), kept);
    *y = emit_formula(builder, VALUES(sum, shift), "sum, shift: log(sum) + shift");
    *y = emit_reshape(builder, *y, shape_of(builder, node->out.items[0]));
}

const Op op_logsumexp = {"logsumexp", "the logarithm of the sum of exp(x) along dimensions", REDUCTION,
                         .decompose = decompose_logsumexp};
