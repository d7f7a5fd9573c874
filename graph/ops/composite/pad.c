/* Padding with a constant, or with negative amounts cropping. */
#include "graph/decompose.h"
#include "graph/inference.h"

static const Attribute attributes[] = {
    {"pad", ATTR_INTS, .is_required = true, .help = "before and after, for each dimension from the last"},
    {"value", ATTR_FLOAT, .help = "what the border holds"},
};

typedef struct {
    int64_t before, after;
} Border;

static Border border_of(const Node *node, int rank, int dim)
{
    Setting amounts = node_setting(node, "pad");
    int first = 2 * (rank - 1 - dim);
    if (first >= amounts.count)
        return (Border){0, 0};
    return (Border){(int64_t)amounts.numbers[first], (int64_t)amounts.numbers[first + 1]};
}

static bool infer(Inference *inference)
{
    Shape *shape = &inference->shape;
    int count = node_setting(&inference->node, "pad").count;
    if (count % 2 || count > 2 * (shape->rank - 1))
        return reject(
            inference, "pad",
            "pad takes two numbers for each dimension of %s, from the last one back, and not %d; write "
            "pad: [LEFT, RIGHT, TOP, BOTTOM]",
            describe_operand(inference, 0).text, count);
    for (int dim = 1; dim < shape->rank; dim++) {
        Border border = border_of(&inference->node, shape->rank, dim);
        if (shape->dims[dim] + min_i64(border.before, 0) + min_i64(border.after, 0) < 1)
            return reject(inference, "pad", "pad keeps nothing of dimension %d of %s; crop less", dim,
                          describe_operand(inference, 0).text);
        shape->dims[dim] += border.before + border.after;
    }
    return true;
}

static ValueId emit_border(Builder *builder, Shape shape, int dim, int64_t size)
{
    shape.dims[dim] = size;
    return emit_formula_to(builder, shape, NO_VALUES, ": value");
}

static void decompose(Builder *builder, const Node *node, ValueId *y)
{
    *y = node->in.items[0];
    for (int rank = shape_of(builder, *y).rank, dim = rank - 1; dim > 0; dim--) {
        Border border = border_of(node, rank, dim);
        Shape shape = shape_of(builder, *y);
        ValueId parts[3];
        int count = 0;
        if (border.before > 0)
            parts[count++] = emit_border(builder, shape, dim, border.before);
        parts[count++] = emit_slice(builder, *y, dim, max_i64(-border.before, 0),
                                    shape.dims[dim] + min_i64(border.after, 0));
        if (border.after > 0)
            parts[count++] = emit_border(builder, shape, dim, border.after);
        *y = emit_concat(builder, (IntVec){parts, count, 0}, dim);
    }
}

const Op op_pad = {
    "pad",     "adds a constant border, or crops", ROLE_LAYER,     ATTRIBUTES(attributes),
    ONE_INPUT, .may_change_later = true,           .infer = infer, .decompose = decompose,
};
