/* Matrix products. */
#include <inttypes.h>

#include "graph/builder.h"
#include "graph/inference.h"
#include "graph/operands.h"
#include "graph/sharding/rules.h"

static const Attribute linear_attributes[] = {
    {"out_features", ATTR_INT, .is_required = true, .range = AT_LEAST(1),
     .help = "size of the result's last dimension"},
    {"bias", ATTR_BOOL, .default_value = true, .help = "add a trained offset"},
    {"transposed", ATTR_BOOL, .help = "store the weight as [in, out], as GPT-2 does"},
};

static bool infer_linear(Inference *inference)
{
    Shape *shape = &inference->shape;
    if (shape->rank < 2)
        return reject(inference, NULL,
                      "linear needs at least one dimension a sample, but gets %s; give it the shape [1]",
                      describe_operand(inference, 0).text);
    int64_t in = shape->dims[shape->rank - 1], out = node_int(&inference->node, "out_features");
    shape->dims[shape->rank - 1] = out;
    Shape weight = node_flag(&inference->node, "transposed") ? SHAPE(in, out) : SHAPE(out, in);
    return declare_weight_and_bias(inference, weight, out, in, out);
}

static bool fits_gemm(LayerShapes shapes, bool is_transposed)
{
    if (shapes.x.rank < 2 || shapes.weight.rank != 2)
        return false;
    int64_t in = shapes.weight.dims[is_transposed ? 0 : 1], out = shapes.weight.dims[is_transposed ? 1 : 0];
    Shape y = shapes.x;
    y.dims[y.rank - 1] = out;
    return shapes.x.dims[y.rank - 1] == in && shape_equal(shapes.y, y) &&
           (!shapes.bias || shape_equal(*shapes.bias, SHAPE(out)));
}

static bool fits_linear(const Operands *operands)
{
    const Node *node = operands->node;
    LayerForm form = layer_form(node, &op_linear, &op_linear_grad_input);
    return fits_gemm(layer_shapes(operands, form), node_flag(node, "transposed"));
}

static void linear_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    emit_weighted_gradients(builder, node, node->settings, &op_linear_grad_input, &op_linear_grad_weight, dy,
                            dx);
}

static double gemm_flops(const Value *rows, const Value *weight)
{
    return 2 * (double)shape_product(rows->shape, 0, rows->shape.rank - 1) *
           (double)shape_elements(weight->shape);
}

static double linear_flops(const Block *block, const Node *node)
{
    return gemm_flops(node_input(block, node, 0), node_input(block, node, 1));
}

static double linear_grad_weight_flops(const Block *block, const Node *node)
{
    return gemm_flops(node_input(block, node, 0), node_output(block, node, 0));
}

static void label_product(Dimensions *dimensions, LayerForm form, bool is_transposed)
{
    static const char *const texts[][2] = {
        [FORM_FORWARD] = {"...i, oi, +o -> ...o", "...i, io, +o -> ...o"},
        [FORM_GRAD_INPUT] = {"...o, oi -> ...i", "...o, io -> ...i"},
        [FORM_GRAD_WEIGHT] = {"...o, ...i -> oi, +o", "...o, ...i -> io, +o"},
    };
    label_dimensions(dimensions, texts[form][is_transposed]);
    set_obstacle(dimensions, ".", "is split only by features");
    if (form == FORM_FORWARD)
        start_split_on(dimensions, 'o');
}

static void linear_dimensions(Dimensions *dimensions)
{
    const Node *node = dimensions->node;
    label_product(dimensions, layer_form(node, &op_linear, &op_linear_grad_input),
                  node_flag(node, "transposed"));
}

static void narrow_linear(Builder *builder, Node *node, const Narrowing *share)
{
    if (share->label == letter_label('o'))
        narrow_setting(builder, node, "out_features", narrowed(share, node_int(node, "out_features")));
    if (node->op == &op_linear)
        narrow_setting(builder, node, "bias", node->in.count > 2);
}

#define LINEAR ATTRIBUTES(linear_attributes), .dimensions = linear_dimensions, .narrow = narrow_linear

const Op op_linear = {
    "linear",
    "x times a trained matrix, plus a bias",
    ROLE_LAYER,
    LINEAR,
    ONE_INPUT,
    .has_init = true,
    .infer = infer_linear,
    .gradient = linear_gradient,
    .flops = linear_flops,
    OPERANDS("float factor f32? -> rounded", fits_linear),
};
const Op op_linear_grad_input = {"linear_grad_input", .role = ROLE_KERNEL, LINEAR, .flops = linear_flops,
                                 OPERANDS("float factor -> rounded", fits_linear)};
const Op op_linear_grad_weight = {"linear_grad_weight", .role = ROLE_KERNEL, LINEAR,
                                  .flops = linear_grad_weight_flops,
                                  OPERANDS("float float -> f32 f32?", fits_linear)};

static const Attribute matmul_attributes[] = {
    {"transpose_a", ATTR_BOOL, .is_internal = true},
    {"transpose_b", ATTR_BOOL, .is_internal = true},
};

static bool infer_matmul(Inference *inference)
{
    Value a = operand(inference, 0), b = operand(inference, 1);
    Label first = describe_operand(inference, 0), second = describe_operand(inference, 1);
    int rank = a.shape.rank;
    bool by_parameter = b.kind == VALUE_WHOLE;
    if (a.kind == VALUE_WHOLE)
        return reject(inference, NULL,
                      "matmul takes the parameter %s only as its second input; swap and transpose the inputs",
                      first.text);
    if (by_parameter && (b.shape.rank != 2 || rank < 2))
        return reject(inference, NULL,
                      "matmul cannot multiply %s by %s: it needs samples of […, k] and a parameter of [k, m]",
                      first.text, second.text);
    if (!by_parameter && (rank < 3 || b.shape.rank != rank))
        return reject(inference, NULL,
                      "matmul cannot multiply %s by %s without mixing the rows of the batch; reshape both to "
                      "matrices of the same rank",
                      first.text, second.text);
    if (a.shape.dims[rank - 1] != b.shape.dims[b.shape.rank - 2])
        return reject(inference, NULL,
                      "matmul cannot multiply %s by %s: the first has %" PRId64
                      " columns and the second %" PRId64 " rows; make them equal",
                      first.text, second.text, a.shape.dims[rank - 1], b.shape.dims[b.shape.rank - 2]);
    for (int k = 1; !by_parameter && k < rank - 2; k++) {
        if (a.shape.dims[k] != b.shape.dims[k] && a.shape.dims[k] != 1 && b.shape.dims[k] != 1)
            return reject(inference, NULL,
                          "matmul cannot multiply %s by %s: dimension %d must be equal, or 1 in one of them",
                          first.text, second.text, k);
        inference->shape.dims[k] = max_i64(a.shape.dims[k], b.shape.dims[k]);
    }
    inference->shape.dims[rank - 1] = b.shape.dims[b.shape.rank - 1];
    return true;
}

typedef struct {
    int64_t rows, columns;
} MatrixSize;

/* Of the last two dimensions. */
static MatrixSize matrix_size(Shape shape, bool is_transposed)
{
    int64_t first = shape.dims[shape.rank - 2], second = shape.dims[shape.rank - 1];
    return is_transposed ? (MatrixSize){second, first} : (MatrixSize){first, second};
}

static bool fits_matmul(const Operands *operands)
{
    Shape a = operands->in[0], b = operands->in[1], y = operands->out[0];
    bool swaps_a = node_flag(operands->node, "transpose_a"),
         swaps_b = node_flag(operands->node, "transpose_b");
    if (b.rank == 2)
        return !swaps_a && fits_gemm(layer_shapes(operands, FORM_FORWARD), !swaps_b);
    if (y.rank < 3 || a.rank != y.rank || b.rank != y.rank)
        return false;
    MatrixSize left = matrix_size(a, swaps_a), right = matrix_size(b, swaps_b),
               result = matrix_size(y, false);
    if (left.rows != result.rows || left.columns != right.rows || right.columns != result.columns)
        return false;
    /* The dimensions before the matrices broadcast. */
    a.rank = b.rank = y.rank = y.rank - 2;
    return shape_broadcasts_to(a, y) && shape_broadcasts_to(b, y);
}

static ValueId emit_factor_gradient(Builder *builder, const char *transposed, IntVec factors, ValueId dy,
                                    ValueId of)
{
    Shape shape = builder_value(builder, dy).shape, own = builder_value(builder, of).shape;
    for (int k = shape.rank - 2; k < shape.rank; k++)
        shape.dims[k] = own.dims[k];
    ValueId product = new_value(builder, "product", TYPE_F32, VALUE_ROWS, shape);
    emit(builder, &op_matmul, settings_with(builder, &op_matmul, transposed, true), factors, VALUES(product));
    return emit_unbroadcast(builder, product, of);
}

static void matmul_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    ValueId a = node->in.items[0], b = node->in.items[1];
    Value second = builder_value(builder, b);
    if (second.kind == VALUE_WHOLE) {
        Setting *as_linear = settings_with(builder, &op_linear, "transposed", true);
        op_set_number(builder->block->arena, &op_linear, as_linear, "bias", false);
        op_set_number(builder->block->arena, &op_linear, as_linear, "out_features",
                      (double)second.shape.dims[1]);
        emit_weighted_gradients(builder, node, as_linear, &op_linear_grad_input, &op_linear_grad_weight, dy,
                                dx);
        return;
    }
    if (builder->wanted[0])
        dx[0] = emit_factor_gradient(builder, "transpose_b", VALUES(dy, b), dy, a);
    if (builder->wanted[1])
        dx[1] = emit_factor_gradient(builder, "transpose_a", VALUES(a, dy), dy, b);
}

static double matmul_flops(const Block *block, const Node *node)
{
    Shape a = node_input(block, node, 0)->shape;
    int64_t depth = matrix_size(a, node_flag(node, "transpose_a")).columns;
    return 2 * (double)shape_elements(node_output(block, node, 0)->shape) * (double)depth;
}

static void matmul_dimensions(Dimensions *dimensions)
{
    const Node *node = dimensions->node;
    bool swaps_a = node_flag(node, "transpose_a"), swaps_b = node_flag(node, "transpose_b");
    if (node_input(dimensions->block, node, 1)->shape.rank == 2)
        label_product(dimensions, FORM_FORWARD, !swaps_b);
    else
        label_dimensions(
            dimensions,
            label_printf("...%s, ...%s -> ...nm", swaps_a ? "kn" : "nk", swaps_b ? "mk" : "km").text);
}

const Op op_matmul = {
    "matmul",
    "each sample's matrix product",
    ROLE_LAYER,
    ATTRIBUTES(matmul_attributes),
    TWO_INPUTS,
    .takes_parameters = true,
    .infer = infer_matmul,
    .gradient = matmul_gradient,
    .flops = matmul_flops,
    OPERANDS("float factor -> rounded", fits_matmul),
    .dimensions = matmul_dimensions,
};
