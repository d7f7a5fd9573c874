/* Ops that only move elements, or give them another shape. */
#include <inttypes.h>

#include "graph/decompose.h"
#include "graph/inference.h"
#include "graph/operands.h"
#include "graph/sharding/rules.h"

static const Attribute concat_attributes[] = {
    {"dim", ATTR_INT, .default_value = 1, .help = "the dimension to join along"}};

static bool infer_concat(Inference *inference)
{
    int widest = 0;
    if (!align_operands(inference, &widest))
        return false;
    Shape *result = &inference->shape;
    *result = aligned_shape(inference, 0, widest);
    if (!resolve_dims(inference, "dim", result->rank))
        return false;
    int64_t dim = node_int(&inference->node, "dim");
    for (int k = 1; k < inference->node.in.count; k++) {
        Shape shape = aligned_shape(inference, k, widest);
        result->dims[dim] += shape.dims[dim];
        shape.dims[dim] = result->dims[dim];
        if (!shape_equal(shape, *result))
            return reject(inference, NULL,
                          "concat cannot join %s and %s along dimension %" PRId64
                          "; their other sizes must be equal",
                          describe_operand(inference, 0).text, describe_operand(inference, k).text, dim);
    }
    return true;
}

static bool fits_concat(const Operands *operands)
{
    const Node *node = operands->node;
    Shape part = operands->out[0];
    if (!names_dims_of(node, "dim", part))
        return false;
    int64_t dim = node_int(node, "dim"), left = part.dims[dim];
    for (int k = 0; k < node->in.count && left >= 0; k++) {
        Shape own = node_input(operands->block, node, k)->shape;
        part.dims[dim] = shape_padded(own, part.rank).dims[dim];
        if (!shape_broadcasts_to(own, part))
            return false;
        left -= part.dims[dim];
    }
    return left == 0;
}

static void concat_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    Shape shape = builder_value(builder, dy).shape;
    int64_t dim = node_int(node, "dim"), start = 0;
    for (int k = 0; k < node->in.count; k++, start += shape.dims[dim]) {
        shape.dims[dim] = shape_padded(builder_value(builder, node->in.items[k]).shape, shape.rank).dims[dim];
        if (!builder->wanted[k])
            continue;
        ValueId part = emit_slice(builder, dy, (int)dim, start, start + shape.dims[dim]);
        dx[k] = emit_unbroadcast(builder, part, node->in.items[k]);
    }
}

/* Data that is joined to features keeps its digits, since a norm may still have to take out its mean. */
static bool concat_rounds(const Block *block, const Node *node, int result)
{
    (void)result;
    for (int k = 0; k < node->in.count; k++)
        if (node_input(block, node, k)->kind == VALUE_ROWS && node_input(block, node, k)->type != TYPE_BF16)
            return false;
    return true;
}

/* The label that broadcasting gives to the node's `dim`. */
static int label_of_dim(const Block *block, const Node *node)
{
    return position_label(node_output(block, node, 0)->shape.rank, (int)node_int(node, "dim"));
}

static void concat_dimensions(Dimensions *dimensions)
{
    label_by_broadcasting(dimensions);
    dimensions->labels[label_of_dim(dimensions->block, dimensions->node)].obstacle = "joins along it";
}

const Op op_concat = {
    "concat",
    "joins its inputs along a dimension",
    ROLE_LAYER,
    ATTRIBUTES(concat_attributes),
    .min_inputs = 1,
    .max_inputs = ANY_NUMBER,
    .takes_parameters = true,
    .infer = infer_concat,
    .gradient = concat_gradient,
    .rounds = concat_rounds,
    OPERANDS("float float* -> float | i32 i32* -> i32", fits_concat),
    .dimensions = concat_dimensions,
};

static const Attribute slice_attributes[] = {
    {"dim", ATTR_INT, .default_value = 1, .help = "the dimension to cut"},
    {"start", ATTR_INT, .default_value = 0, .help = "first index kept; negative counts from the end"},
    {"end", ATTR_INT, .is_optional = true, .help = "first index left out; the size unless given"},
};

/* As Python does: from the end when negative, and never outside. */
static int64_t resolve_index(Inference *inference, const char *attribute, int64_t size)
{
    Setting setting = node_setting(&inference->node, attribute);
    double index = setting.count ? setting.numbers[0] : (double)size;
    index += index < 0 ? (double)size : 0;
    if (index < 0)
        index = 0;
    else if (index > (double)size)
        index = (double)size;
    resolve_setting(inference, attribute, &index, 1);
    return (int64_t)index;
}

static bool infer_slice(Inference *inference)
{
    if (!resolve_dims(inference, "dim", inference->shape.rank))
        return false;
    int64_t dim = node_int(&inference->node, "dim"), *size = &inference->shape.dims[dim];
    int64_t start = resolve_index(inference, "start", *size), end = resolve_index(inference, "end", *size);
    *size = end - start;
    return *size > 0 || reject(inference, "start",
                               "slice keeps nothing of %s: along dimension %" PRId64 " it starts at %" PRId64
                               " and ends at %" PRId64 "; start before the end",
                               describe_operand(inference, 0).text, dim, start, end);
}

static bool fits_slice(const Operands *operands)
{
    const Node *node = operands->node;
    bool is_gradient = node->op == &op_slice_grad;
    Shape shape = is_gradient ? operands->out[0] : operands->in[0];
    int64_t dim = node_int(node, "dim"), start = node_int(node, "start"), end = node_int(node, "end");
    if (!names_dims_of(node, "dim", shape) || start < 0 || end > shape.dims[dim])
        return false;
    shape.dims[dim] = end - start;
    return shape_equal(shape, is_gradient ? operands->in[0] : operands->out[0]);
}

static void slice_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    dx[0] = emit_gradient(builder, &op_slice_grad, node->settings, VALUES(dy), node->in.items[0]);
}

/* Along `dim` it can be split only if it takes one of two or three equal sections, as of a gated unit. */
static void slice_dimensions(Dimensions *dimensions)
{
    const Node *node = dimensions->node;
    bool is_gradient = node->op == &op_slice_grad;
    const Value *whole =
        is_gradient ? node_output(dimensions->block, node, 0) : node_input(dimensions->block, node, 0);
    int dim = (int)node_int(node, "dim");
    int64_t start = node_int(node, "start"), width = node_int(node, "end") - start,
            size = whole->shape.dims[dim];
    label_by_broadcasting(dimensions);
    LabelFacts *facts = &dimensions->labels[label_of_dim(dimensions->block, node)];
    if (width == 1 || start % width || size % width || size / width > MAX_SECTIONS) {
        facts->obstacle = "takes a range of it";
    } else if (width < size) {
        facts->units = width;
        OperandDimensions *operand = is_gradient ? dimensions->out : dimensions->in;
        operand->sectioned_dim = dim;
        for (int k = 0; k < size / width; k++)
            operand->layout.sections[k] = width;
    }
}

static void narrow_slice(Builder *builder, Node *node, const Narrowing *share)
{
    if (share->label != label_of_dim(builder->block, node))
        return;
    narrow_setting(builder, node, "start", narrowed(share, node_int(node, "start")));
    narrow_setting(builder, node, "end", narrowed(share, node_int(node, "end")));
}

const Op op_slice = {
    "slice",
    "a range of one dimension",
    ROLE_LAYER,
    ATTRIBUTES(slice_attributes),
    ONE_INPUT,
    .takes_integers = true,
    .may_change_later = true,
    .infer = infer_slice,
    .gradient = slice_gradient,
    OPERANDS("float -> float | i32 -> i32", fits_slice),
    .dimensions = slice_dimensions,
    .narrow = narrow_slice,
};
const Op op_slice_grad = {"slice_grad",
                          .role = ROLE_KERNEL,
                          ATTRIBUTES(slice_attributes),
                          OPERANDS("float -> float | i32 -> i32", fits_slice),
                          .dimensions = slice_dimensions,
                          .narrow = narrow_slice};

static const Attribute transpose_attributes[] = {
    {"dims", ATTR_INTS, .is_required = true, .help = "the two dimensions to swap"}};

static Shape transposed_shape(const Node *node, Shape before)
{
    Shape after = before;
    for (int k = 0; k < 2; k++)
        after.dims[node_size(node, "dims", k)] = before.dims[node_size(node, "dims", 1 - k)];
    return after;
}

static bool infer_transpose(Inference *inference)
{
    if (node_setting(&inference->node, "dims").count != 2)
        return reject(inference, "dims", "transpose swaps two dimensions; write dims: [A, B]");
    if (!resolve_dims(inference, "dims", inference->shape.rank))
        return false;
    inference->shape = transposed_shape(&inference->node, inference->shape);
    return true;
}

static bool fits_transpose(const Operands *operands)
{
    const Node *node = operands->node;
    return node_setting(node, "dims").count == 2 && names_dims_of(node, "dims", operands->in[0]) &&
           shape_equal(operands->out[0], transposed_shape(node, operands->in[0]));
}

static void transpose_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    dx[0] = emit_gradient(builder, &op_transpose, node->settings, VALUES(dy), node->in.items[0]);
}

static void transpose_dimensions(Dimensions *dimensions)
{
    label_dimensions(dimensions, "... ->");
    dimensions->out[0] = dimensions->in[0];
    for (int k = 0; k < 2; k++)
        dimensions->out[0].labels[node_size(dimensions->node, "dims", k)] =
            dimensions->in[0].labels[node_size(dimensions->node, "dims", 1 - k)];
}

const Op op_transpose = {
    "transpose",
    "swaps two dimensions",
    ROLE_LAYER,
    ATTRIBUTES(transpose_attributes),
    ONE_INPUT,
    .takes_integers = true,
    .infer = infer_transpose,
    .gradient = transpose_gradient,
    OPERANDS("float -> float | i32 -> i32", fits_transpose),
    .dimensions = transpose_dimensions,
};

static const Attribute reshape_attributes[] = {
    {"shape", ATTR_INTS, .is_required = true, .range = AT_LEAST(-1),
     .help = "a sample's new shape; one size may be -1"},
};

static bool infer_reshape(Inference *inference)
{
    Setting sizes = node_setting(&inference->node, "shape");
    if (sizes.count >= MAX_RANK)
        return reject(inference, "shape", "this shape is past the limit of %d dimensions a sample",
                      MAX_RANK - 1);
    Shape sample = {.rank = sizes.count}, written = sample;
    int open = NONE;
    for (int k = 0; k < sizes.count; k++) {
        written.dims[k] = (int64_t)sizes.numbers[k];
        if (written.dims[k] == 0 || (written.dims[k] < 0 && open != NONE))
            return reject(inference, "shape", "reshape's sizes must be above 0, but for a single -1");
        open = written.dims[k] < 0 ? k : open;
        sample.dims[k] = max_i64(written.dims[k], 1);
    }
    int64_t elements = shape_elements(shape_of_sample(inference->shape));
    if (open != NONE)
        sample.dims[open] = elements / shape_elements(sample);
    if (shape_elements(sample) != elements)
        return reject(inference, "shape",
                      "reshape cannot lay out the %" PRId64
                      " values of %s as %s; write one sample's shape, without the batch",
                      elements, describe_operand(inference, 0).text, format_shape(written).text);
    inference->shape = shape_with_rows(inference->net->rows, sample);
    return true;
}

static const Attribute flatten_attributes[] = {
    {"start_dim", ATTR_INT, .default_value = 1, .help = "the first dimension to merge"}};

static bool infer_flatten(Inference *inference)
{
    Shape *shape = &inference->shape;
    if (!resolve_dims(inference, "start_dim", shape->rank))
        return false;
    int start = (int)node_int(&inference->node, "start_dim");
    shape->dims[start] = shape_product(*shape, start, shape->rank);
    shape->rank = start + 1;
    return true;
}

static void reshape_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    dx[0] = emit_gradient(builder, &op_reshape, NULL, VALUES(dy), node->in.items[0]);
}

static bool fits_reshape(const Operands *operands)
{
    return shape_elements(operands->in[0]) == shape_elements(operands->out[0]);
}

/* Two dimensions share a label if the sizes before them have one product: each is then the leading factor of
 * the same run of elements. */
static void reshape_dimensions(Dimensions *dimensions)
{
    const Value *x = node_input(dimensions->block, dimensions->node, 0);
    Shape from = x->shape, to = node_output(dimensions->block, dimensions->node, 0)->shape;
    int first = x->kind == VALUE_ROWS;
    label_dimensions(dimensions, "... ->");
    set_obstacle(dimensions, ".", "mixes it with another dimension");
    for (int d = first; d < from.rank; d++)
        for (int e = first; e < to.rank; e++) {
            int64_t units = common_units(from.dims[d], to.dims[e]);
            if (units == 1 || shape_product(from, first, d) != shape_product(to, first, e))
                continue;
            int label = dimensions->out[0].labels[e] = dimensions->in[0].labels[d];
            dimensions->labels[label] = (LabelFacts){.units = from.dims[d] == to.dims[e] ? 0 : units};
        }
}

#define RENAMING ONE_INPUT, .takes_integers = true, .keeps_bytes = true, .dimensions = reshape_dimensions

const Op op_reshape = {
    "reshape",
    "the same values in another shape",
    ROLE_LAYER,
    ATTRIBUTES(reshape_attributes),
    RENAMING,
    .may_change_later = true,
    .infer = infer_reshape,
    .gradient = reshape_gradient,
    OPERANDS("float/i32 -> same", fits_reshape),
};
const Op op_flatten = {
    "flatten",
    "merges the last dimensions into one",
    ROLE_LAYER,
    ATTRIBUTES(flatten_attributes),
    RENAMING,
    .infer = infer_flatten,
    .gradient = reshape_gradient,
    OPERANDS("float/i32 -> same", fits_reshape),
};
const Op op_identity = {
    "identity",
    "its input",
    ROLE_LAYER,
    RENAMING,
    .infer = infer_same_shape,
    .passes_through = true,
    .gradient = pass_gradient,
    OPERANDS("float/i32 -> same", fits_one_shape),
};
const Op op_stop_gradient = {
    "stop_gradient",
    "its input, with no gradient",
    ROLE_LAYER,
    RENAMING,
    .passes_through = true,
    .infer = infer_same_shape,
    OPERANDS("float/i32 -> same", fits_one_shape),
};

static const Attribute shift_attributes[] = {{"by", ATTR_INT, .range = AT_LEAST(0)}};

const Op op_shift = {"shift",
                     .role = ROLE_KERNEL,
                     ATTRIBUTES(shift_attributes),
                     ONE_INPUT,
                     .takes_integers = true,
                     .infer = infer_same_shape,
                     OPERANDS("i32 -> i32", fits_one_shape)};
