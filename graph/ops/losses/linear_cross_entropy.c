/* A linear layer and the cross-entropy of its result, as one op. A language model's logits outweigh all its
 * other activations, and those of a token that the loss does not cover are never used. Training makes the
 * gradients along with the loss, so that no logit is kept or made twice. */
#include "graph/decompose.h"
#include "graph/operands.h"
#include "graph/ops/losses/common.h"

enum { X, TARGET, WEIGHT, BIAS };

enum {
    /* With fewer classes, the logits are no larger than a hidden layer. */
    FEWEST_CLASSES = 2048,
    /* Without the kernel, pieces cost launches, so they are used only past this many logits on a device. */
    MOST_WHOLE_LOGITS = 1 << 30,
    PIECE_LOGITS = 1 << 28,
};

static const Attribute attributes[] = {
    CROSS_ENTROPY_ATTRIBUTES,
    {"bias", .type = ATTR_BOOL},
    {"transposed", .type = ATTR_BOOL},
    /* How much of dimension 1 the decomposition takes at a time; 0: all. */
    {"piece", ATTR_INT, .range = AT_LEAST(0)},
};

bool absorb_linear(Builder *builder, const Node *producer, Node *loss, Absorption where)
{
    Shape logits = shape_of(builder, loss->in.items[0]);
    int64_t classes = logits.dims[logits.rank - 1];
    if (producer->op != &op_linear || node_int(loss, "dim") != logits.rank - 1 || classes < FEWEST_CLASSES)
        return false;
    logits.dims[0] = where.rows;
    bool needs_pieces = logits.rank > 2 && logits.dims[1] > 1 && shape_elements(logits) > MOST_WHOLE_LOGITS;
    if (!needs_pieces && !where.is_on_cpu)
        return false;

    Arena *arena = builder->block->arena;
    const Op *op = &op_linear_cross_entropy;
    builder->source = *loss;
    Setting *settings = settings_like_source(builder, op);
    op_set_number(arena, op, settings, "bias", producer->in.count > 2);
    op_set_number(arena, op, settings, "transposed", node_flag(producer, "transposed"));
    if (needs_pieces)
        op_set_number(arena, op, settings, "piece",
                      (double)divide_up(logits.dims[1], divide_up(shape_elements(logits), PIECE_LOGITS)));
    IntVec in = VALUES(producer->in.items[0], loss->in.items[1]);
    for (int k = 1; k < producer->in.count; k++)
        vec_push(arena, &in, producer->in.items[k]);
    for (int k = 2; k < loss->in.count; k++)
        vec_push(arena, &in, loss->in.items[k]);
    loss->op = op;
    loss->settings = settings;
    loss->in = in;
    return true;
}

/* The weight, and the bias if there is one. */
static IntVec parameters_of(const Node *node)
{
    return (IntVec){node->in.items + WEIGHT, 1 + node_flag(node, "bias"), 0};
}

static bool trains_parameters(const Builder *builder, const Node *node)
{
    IntVec parameters = parameters_of(node);
    vec_each (const int, parameter, parameters)
        if (!builder->is_frozen || !builder->is_frozen[builder_value(builder, *parameter).state])
            return true;
    return false;
}

/* Keeps dx, whose ValueId the parameters' gradients follow. */
static void train(Builder *builder, const Node *node)
{
    Arena *arena = builder->block->arena;
    ValueId count = new_value(builder, "count", TYPE_F64, VALUE_STEP_SUM, SHAPE(1));
    emit(builder, &op_cross_entropy_count, settings_like_source(builder, &op_cross_entropy_count),
         VALUES(node->in.items[TARGET]), VALUES(count));
    IntVec in = ints_copy(arena, node->in.items, node->in.count), parameters = parameters_of(node);
    vec_push(arena, &in, count);
    builder->kept = new_gradient(builder, node->in.items[X]);
    IntVec out = VALUES(node->out.items[0], builder->kept);
    for (int k = 0; trains_parameters(builder, node) && k < parameters.count; k++)
        vec_push(arena, &out, new_gradient(builder, parameters.items[k]));
    emit(builder, &op_linear_cross_entropy_grad, node->settings, in, out);
}

static void gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    (void)dy;
    dx[X] = builder->kept;
    for (int k = 0; trains_parameters(builder, node) && k < parameters_of(node).count; k++)
        dx[WEIGHT + k] = builder->kept + 1 + k;
}

/* Adds, to each result's list, what these positions give. */
static void emit_piece(Builder *builder, const Node *node, ValueId x, ValueId target, IntVec *results)
{
    Arena *arena = builder->block->arena;
    IntVec parameters = parameters_of(node), in = VALUES(x);
    Shape shape = shape_of(builder, x);
    int64_t classes = shape_of(builder, parameters.items[0]).dims[node_flag(node, "transposed")];
    shape.dims[shape.rank - 1] = classes;
    Setting *linear = settings_like_source(builder, &op_linear),
            *loss = settings_like_source(builder, &op_cross_entropy);
    op_set_number(arena, &op_linear, linear, "out_features", (double)classes);
    vec_each (const int, parameter, parameters)
        vec_push(arena, &in, *parameter);
    ValueId logits = emit_op(builder, &op_linear, linear, in, shape);

    /* The last input is the count; or, in evaluation, maybe the valid rows. */
    bool is_training = node->op == &op_linear_cross_entropy_grad;
    IntVec operands = VALUES(logits, target, vec_last(node->in)), judged = operands;
    judged.count -= is_training || node->in.count == WEIGHT + parameters.count;
    vec_push(arena, &results[0], new_value(builder, "total", TYPE_F64, VALUE_STEP_SUM, SHAPE(2)));
    emit(builder, &op_cross_entropy, loss, judged, VALUES(vec_last(results[0])));
    if (!is_training)
        return;
    ValueId dlogits = emit_gradient(builder, &op_cross_entropy_grad, loss, operands, logits);
    vec_push(arena, &results[1],
             emit_gradient(builder, &op_linear_grad_input, linear, VALUES(dlogits, parameters.items[0]), x));
    IntVec gradients = {0};
    for (int k = 2; k < node->out.count; k++) {
        vec_push(arena, &gradients, new_gradient(builder, parameters.items[k - 2]));
        vec_push(arena, &results[k], vec_last(gradients));
    }
    if (gradients.count)
        emit(builder, &op_linear_grad_weight, linear, VALUES(dlogits, x), gradients);
}

static void decompose(Builder *builder, const Node *node, ValueId *y)
{
    IntVec *results = arena_new(builder->block->arena, IntVec, node->out.count);
    ValueId x = node->in.items[X], target = node->in.items[TARGET];
    int64_t piece = node_int(node, "piece"), length = shape_of(builder, x).dims[1];
    if (!piece)
        emit_piece(builder, node, x, target, results);
    for (int64_t start = 0; piece && start < length; start += piece) {
        int64_t end = min_i64(start + piece, length);
        ValueId some = emit_slice(builder, x, 1, start, end);
        emit_piece(builder, node, some, emit_slice(builder, target, 1, start, end), results);
    }
    for (int k = 0; k < node->out.count; k++) {
        Value whole = builder_value(builder, node->out.items[k]);
        if (whole.kind == VALUE_ROWS || results[k].count == 1) {
            y[k] = emit_concat(builder, results[k], 1);
        } else {
            y[k] = new_value(builder, "sum", whole.type, whole.kind, whole.shape);
            emit(builder, &op_accumulate, NULL, results[k], VALUES(y[k]));
        }
    }
}

static bool fits_results(const Operands *operands, int parameters)
{
    int count = operands->node->out.count;
    if (count > 2 && count != 2 + parameters)
        return false;
    for (int k = 2; k < count; k++)
        if (!shape_equal(operands->out[k], operands->in[WEIGHT + k - 2]))
            return false;
    return count == 1 || shape_equal(operands->out[1], operands->in[X]);
}

static bool fits(const Operands *operands)
{
    const Node *node = operands->node;
    Shape x = operands->in[X], target = operands->in[TARGET], weight = operands->in[WEIGHT];
    bool is_transposed = node_flag(node, "transposed"), has_bias = node_flag(node, "bias");
    if (x.rank < 2 || target.rank < 1 || weight.rank != 2 ||
        has_bias != (node->in.count > BIAS && node_input(operands->block, node, BIAS)->type == TYPE_F32))
        return false;
    int64_t classes = weight.dims[is_transposed], width = weight.dims[!is_transposed];
    int class_weights = node_setting(node, "class_weights").count;
    bool can_be_cut = x.rank > 2 && target.rank > 1 && target.dims[1] == x.dims[1];
    return node_int(node, "dim") == x.rank - 1 && x.dims[x.rank - 1] == width &&
           target.dims[0] == x.dims[0] && shape_elements(target) == shape_elements(x) / width &&
           (!has_bias || shape_equal(operands->in[BIAS], SHAPE(classes))) &&
           (!class_weights || class_weights == classes) && (can_be_cut || !node_int(node, "piece")) &&
           fits_results(operands, 1 + has_bias);
}

/* As if every label counted: one product for the logits, one for dx, and one for dweight. */
static double flops(const Block *block, const Node *node)
{
    return 2 * (double)min_i64(node->out.count, 3) *
           (double)shape_elements(node_input(block, node, TARGET)->shape) *
           (double)shape_elements(node_input(block, node, WEIGHT)->shape);
}

const Op op_linear_cross_entropy = {
    "linear_cross_entropy",
    .role = ROLE_LOSS,
    ATTRIBUTES(attributes),
    .has_cpu_kernel_only = true,
    .decompose = decompose,
    .train = train,
    .gradient = gradient,
    .flops = flops,
    OPERANDS("float i32 factor i32[1]? -> f64[2] | float i32 factor f32 i32[1]? -> f64[2]", fits),
};
const Op op_linear_cross_entropy_grad = {
    "linear_cross_entropy_grad",
    .role = ROLE_KERNEL,
    ATTRIBUTES(attributes),
    .has_cpu_kernel_only = true,
    .decompose = decompose,
    .flops = flops,
    OPERANDS(
        "float i32 factor f64[1] -> f64[2] float f32? | float i32 factor f32 f64[1] -> f64[2] float f32*",
        fits),
};
