/* Cross-entropy and accuracy over classes that the members of a set share, as in Megatron-LM's parallel
 * cross-entropy. They come to a few `reduce`s over the classes, so members exchange only a number or three
 * for each position, and never the logits. */
#include "graph/ops/losses/common.h"

#include <inttypes.h>

#include "graph/decompose.h"
#include "graph/sharding/rules.h"

/* Fewer logits are gathered more cheaply. */
enum { FEWEST_SPLIT_CLASSES = 8 };

static int64_t count_classes(const Block *block, const Node *node)
{
    return node_input(block, node, 0)->shape.dims[node_int(node, "dim")];
}

/* NULL if there is no such reason. */
static const char *why_classes_stay_whole(const Block *block, const Node *node)
{
    if (node->op != &op_accuracy && node_setting(node, "class_weights").count)
        return "has class_weights";
    if (count_classes(block, node) > MAX_EXACT_INDEX)
        return "has more than 2^24 classes";
    return count_classes(block, node) < FEWEST_SPLIT_CLASSES ? "has few classes" : NULL;
}

bool classes_can_split(const Block *block, const Node *node)
{
    return !why_classes_stay_whole(block, node);
}

void classifier_dimensions(Dimensions *dimensions)
{
    const Node *node = dimensions->node;
    int rank = node_input(dimensions->block, node, 0)->shape.rank;
    const char *reason = why_classes_stay_whole(dimensions->block, node);
    label_dimensions(dimensions, "... ->");
    set_obstacle(dimensions, ".", "is split only by classes");
    dimensions->labels[position_label(rank, (int)node_int(node, "dim"))].obstacle =
        reason ? reason : "compares all classes";
}

/* The target, with a dimension of size 1 in place of the classes. */
static ValueId emit_target(Builder *builder, const Node *node)
{
    Shape shape = shape_of(builder, node->in.items[0]);
    shape.dims[node_int(node, "dim")] = 1;
    return emit_reshape(builder, node->in.items[1], shape);
}

/* By position: its row's weight, or 0 if it is ignored. */
static ValueId emit_weights(Builder *builder, const Node *node, ValueId target)
{
    Label counts = label_printf("target != ignore_index and target >= 0 and target < %" PRId64,
                                max_i64(count_classes(builder->block, node), 2));
    if (node->in.count <= SAMPLE_WEIGHTS)
        return emit_formula(builder, VALUES(target), "target: 1 if %s else 0", counts.text);
    Shape shape = shape_of(builder, target);
    ValueId of_row = emit_reshape(builder, node->in.items[SAMPLE_WEIGHTS],
                                  shape_with_rows(shape.dims[0], shape_padded((Shape){0}, shape.rank - 1)));
    return emit_formula(builder, VALUES(target, of_row), "target, w: w if %s else 0", counts.text);
}

/* No gradient passes through it. The second input has the shape of the result. */
#define emit_sum_over_classes(builder, in, ...)                                                              \
    emit_op(builder, &op_reduce, program_settings(builder, &op_reduce, __VA_ARGS__), in,                     \
            shape_of(builder, (in).items[1]))

static ValueId emit_total(Builder *builder, const Op *op, IntVec in)
{
    ValueId total = new_value(builder, "total", TYPE_F64, VALUE_STEP_SUM, SHAPE(2));
    emit(builder, op, settings_like_source(builder, op), in, VALUES(total));
    return total;
}

/* The inputs of the loss that is left once the sums are known. In evaluation, valid_rows follows. */
enum { LOGITS, TARGET, LARGEST, SUM, TERMS, WEIGHTS };

static void decompose_rest(Builder *builder, const Node *node, ValueId *y)
{
    *y = emit_total(builder, &op_mean_loss, (IntVec){node->in.items + TERMS, node->in.count - TERMS, 0});
}

/* The softmax less the target, in one pass over the logits. */
static void gradient_of_rest(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    (void)dy;
    const ValueId *in = node->in.items;
    ValueId count = new_value(builder, "count", TYPE_F64, VALUE_STEP_SUM, SHAPE(1));
    emit(builder, &op_reduce, program_settings(builder, &op_reduce, "w: w"), VALUES(in[WEIGHTS]),
         VALUES(count));
    ValueId share =
        emit_formula(builder, VALUES(in[WEIGHTS], count), "w, count: w * (weight / count) if count else 0");
    ValueId scale = emit_formula(builder, VALUES(share, in[SUM]), "share, sum: share / sum");
    double smoothing = node_number(node, "label_smoothing");
    double of_others = smoothing / (double)count_classes(builder->block, node);
    Setting *settings = program_settings(
        builder, &op_map,
        "x, target, largest, share, scale: "
        "exp(x - largest) * scale - (share * %.17g if i%d == target else %s) if share else 0",
        1 - smoothing + of_others, (int)node_int(node, "dim"),
        smoothing != 0 ? label_printf("share * %.17g", of_others).text : "0");
    dx[LOGITS] = emit_gradient(builder, &op_map, settings,
                               VALUES(in[LOGITS], in[TARGET], in[LARGEST], share, scale), in[LOGITS]);
}

static const Attribute attributes[] = {CROSS_ENTROPY_ATTRIBUTES};

/* It lasts only until `fused`, so nothing looks for it by name. */
static const Op op_rest = {"cross_entropy_of_sums", .role = ROLE_LOSS, ATTRIBUTES(attributes),
                           .decompose = decompose_rest, .gradient = gradient_of_rest};

void decompose_cross_entropy(Builder *builder, const Node *node, ValueId *y)
{
    int dim = (int)node_int(node, "dim");
    ValueId x = node->in.items[0], target = emit_target(builder, node);
    Setting *settings = program_settings(builder, &op_reduce, "x: x");
    op_set_number(builder->block->arena, &op_reduce, settings, "operation", DFRUN_REDUCE_MAX);
    ValueId largest = emit_op(builder, &op_reduce, settings, VALUES(x), shape_of(builder, target));
    ValueId sum = emit_sum_over_classes(builder, VALUES(x, largest), "x, largest: exp(x - largest)");
    /* Without smoothing, another class's logit of -inf must not be multiplied by 0. */
    ValueId gap = emit_sum_over_classes(builder, VALUES(x, target, largest),
                                        "x, target, largest: (largest - x) * ((1 - label_smoothing) * (i%d "
                                        "== target) + label_smoothing / %" PRId64
                                        ") if label_smoothing else largest - x if i%d == target else 0",
                                        dim, count_classes(builder->block, node), dim);
    ValueId terms = emit_formula(builder, VALUES(gap, sum), "gap, sum: gap + log(sum)");
    ValueId weights = emit_weights(builder, node, target);
    *y = emit_total(builder, &op_rest, VALUES(x, target, largest, sum, terms, weights));
}

/* As in the kernels, a NaN on either side ranks the other class higher. */
static ValueId emit_is_right(Builder *builder, const Node *node, ValueId target)
{
    int dim = (int)node_int(node, "dim");
    ValueId x = node->in.items[0];
    if (count_classes(builder->block, node) == 1)
        return emit_formula(builder, VALUES(x, target), "x, target: (x > 0) == target");
    ValueId own =
        emit_sum_over_classes(builder, VALUES(x, target), "x, target: x if i%d == target else 0", dim);
    ValueId ahead = emit_sum_over_classes(
        builder, VALUES(x, target, own),
        "x, target, own: 0 if i%d == target else 1 - (x < own if i%d < target else x <= own)", dim, dim);
    return emit_formula(builder, VALUES(ahead), "ahead: ahead < top_k");
}

void decompose_accuracy(Builder *builder, const Node *node, ValueId *y)
{
    ValueId target = emit_target(builder, node), is_right = emit_is_right(builder, node, target);
    ValueId weights = emit_weights(builder, node, target);
    *y = emit_total(builder, &op_mean_metric, VALUES(is_right, weights));
}
