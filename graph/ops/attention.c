/* Scaled dot-product attention, with grouped queries and segments. As in FlashAttention, training keeps only
 * the logsumexp of each query and head, from which the backward pass recomputes the probabilities, so memory
 * is linear in the length. */
#include "graph/ops/attention.h"

#include <inttypes.h>
#include <math.h>

#include "graph/decompose.h"
#include "graph/inference.h"
#include "graph/operands.h"
#include "graph/sharding/rules.h"

static const Attribute attributes[] = {
    {"num_heads", ATTR_INT, .is_required = true, .range = AT_LEAST(1),
     .help = "heads that share the features"},
    {"causal", ATTR_BOOL, .help = "a position sees only itself and those before it"},
    {"num_kv_heads", ATTR_INT, .is_optional = true, .may_stay_absent = true, .range = AT_LEAST(1),
     .help = "heads of k and v, each for a group of q's; num_heads unless given"},
};

/* A gradient op's operands start with dy, y and the logsumexp. */
enum { SAVED_OPERANDS = 3 };

static int64_t kv_heads_of(const Node *node)
{
    return node_int(node, node_setting(node, "num_kv_heads").count ? "num_kv_heads" : "num_heads");
}

AttentionSizes attention_sizes(const Block *block, const Node *node)
{
    bool is_gradient = node->op == &op_attention_grad || node->op == &op_grouped_attention_grad;
    int first = is_gradient ? SAVED_OPERANDS : 0, last = node->in.count - 1;
    bool has_segments = node_input(block, node, last)->type == TYPE_I32;
    Shape y = is_gradient ? node_input(block, node, 0)->shape : node_output(block, node, 0)->shape;
    int64_t heads = node_int(node, "num_heads");
    return (AttentionSizes){.rows = y.dims[0],
                            .queries = y.dims[1],
                            .keys = node_input(block, node, last - has_segments)->shape.dims[1],
                            .heads = heads,
                            .kv_heads = kv_heads_of(node),
                            .depth = y.dims[2] / heads,
                            .is_gradient = is_gradient,
                            .is_causal = node_flag(node, "causal"),
                            .first_input = first,
                            .is_packed = last - has_segments == first,
                            .segments = has_segments ? last : NONE};
}

AttentionPart attention_part(AttentionSizes sizes, int which)
{
    int64_t width = (which ? sizes.kv_heads : sizes.heads) * sizes.depth;
    if (!sizes.is_packed)
        return (AttentionPart){sizes.first_input + which, 0, width};
    return (AttentionPart){sizes.first_input, which ? sizes.heads * sizes.depth + (which - 1) * width : 0,
                           width};
}

/* The first `count` inputs are q, k and v. */
static bool check_sequences(Inference *inference, int count)
{
    Value last = operand(inference, count - 1);
    if (count == inference->node.in.count && count % 2 == 0 && (last.shape.rank == 2 || count == 4))
        return reject(inference, NULL,
                      "attention's last input gives segments, which are integers, but %s holds floats; give "
                      "that input 'classes'",
                      describe_operand(inference, count - 1).text);
    for (int k = 0; k < count; k++)
        if (operand(inference, k).type != TYPE_F32)
            return reject(inference, NULL,
                          "attention needs floats, but '%s' holds classes; put an embedding between them, or "
                          "list it last, after q, k and v, if it gives segments",
                          operand(inference, k).name);
    if (count == 2)
        return reject(
            inference, NULL,
            "attention takes one input that holds q, k and v side by side, or three; write in: [Q, K, V]");
    for (int k = 0; k < count; k++)
        if (operand(inference, k).shape.rank != 3)
            return reject(inference, NULL, "attention needs samples of [length, features], but gets %s",
                          describe_operand(inference, k).text);
    return true;
}

static bool infer_width(Inference *inference, bool is_packed)
{
    int64_t heads = node_int(&inference->node, "num_heads"), kv_heads = kv_heads_of(&inference->node);
    int64_t *width = &inference->shape.dims[2];
    if (heads % kv_heads)
        return reject(inference, "num_kv_heads",
                      "%" PRId64 " query heads cannot share %" PRId64
                      " key heads evenly; choose a divisor of num_heads",
                      heads, kv_heads);
    if (is_packed && kv_heads == heads) {
        if (*width % 3)
            return reject(inference, NULL,
                          "attention cannot cut %s into q, k and v; put a linear with three times the width "
                          "before it",
                          describe_operand(inference, 0).text);
        *width /= 3;
    } else if (is_packed) {
        if (*width % (heads + 2 * kv_heads))
            return reject(inference, "num_kv_heads",
                          "attention cannot cut %s into %" PRId64 " heads of q and %" PRId64
                          " each of k and v; put a linear before it whose width is a multiple of %" PRId64,
                          describe_operand(inference, 0).text, heads, kv_heads, heads + 2 * kv_heads);
        *width = *width / (heads + 2 * kv_heads) * heads;
    }
    return *width % heads == 0 ||
           reject(inference, "num_heads",
                  "%" PRId64 " heads cannot share %" PRId64 " features evenly; choose a divisor", heads,
                  *width);
}

static bool check_keys(Inference *inference)
{
    int64_t heads = node_int(&inference->node, "num_heads"), kv_heads = kv_heads_of(&inference->node);
    int64_t width = inference->shape.dims[2] / heads * kv_heads;
    Shape keys = operand(inference, 1).shape;
    if (keys.dims[2] == width && shape_equal(keys, operand(inference, 2).shape))
        return true;
    if (kv_heads == heads)
        return reject(inference, NULL,
                      "attention needs q [T, D], k [S, D] and v [S, D], but gets %s, %s and %s%s",
                      describe_operand(inference, 0).text, describe_operand(inference, 1).text,
                      describe_operand(inference, 2).text,
                      keys.dims[2] < width ? "; if k and v have fewer heads, give num_kv_heads" : "");
    return reject(inference, "num_kv_heads",
                  "with %" PRId64 " key head%s of %" PRId64
                  " features, attention needs k and v of [S, %" PRId64
                  "], but gets %s and %s; correct their widths, or num_kv_heads",
                  kv_heads, plural(kv_heads), width / kv_heads, width, describe_operand(inference, 1).text,
                  describe_operand(inference, 2).text);
}

static bool check_segments(Inference *inference, int index)
{
    Value segments = operand(inference, index);
    int64_t length = inference->shape.dims[1];
    if (segments.shape.rank != 2 || segments.shape.dims[1] != length)
        return reject(inference, NULL,
                      "attention needs a segment id for each position of %s, but gets %s; give it the shape "
                      "[%" PRId64 "]",
                      describe_operand(inference, 0).text, describe_operand(inference, index).text, length);
    if (operand(inference, index - 1).shape.dims[1] != length)
        return reject(inference, NULL,
                      "segments need as many keys as queries, but attention gets %s and %s; give them one "
                      "length, or leave out '%s'",
                      describe_operand(inference, 0).text, describe_operand(inference, 1).text,
                      segments.name);
    /* The decomposition compares ids as floats. */
    return segments.classes <= MAX_EXACT_INDEX ||
           reject(inference, NULL,
                  "'%s' has %" PRId64 " classes, past the limit of 2^24 segment ids; number the segments of "
                  "each sample from 1",
                  segments.name, segments.classes);
}

static bool infer(Inference *inference)
{
    int last = inference->node.in.count - 1;
    bool has_segments = last > 0 && operand(inference, last).type == TYPE_I32;
    int count = last + 1 - has_segments;
    return check_sequences(inference, count) && infer_width(inference, count == 1) &&
           (count == 1 || check_keys(inference)) && (!has_segments || check_segments(inference, last));
}

static bool is_grouped(AttentionSizes sizes)
{
    return sizes.kv_heads != sizes.heads || sizes.segments != NONE;
}

static const Op *variant(const Block *block, const Node *node)
{
    return is_grouped(attention_sizes(block, node)) ? &op_grouped_attention : &op_attention;
}

static bool fits_inputs(const Operands *operands, AttentionSizes sizes)
{
    const Shape *in = operands->in + sizes.first_input;
    int64_t width = sizes.heads * sizes.depth, key_width = sizes.kv_heads * sizes.depth;
    if (sizes.segments != NONE && (sizes.keys != sizes.queries ||
                                   !shape_equal(operands->in[sizes.segments], SHAPE(sizes.rows, sizes.keys))))
        return false;
    if (sizes.is_packed)
        return shape_equal(in[0], SHAPE(sizes.rows, sizes.queries, width + 2 * key_width));
    Shape keys = SHAPE(sizes.rows, sizes.keys, key_width);
    return shape_equal(in[0], SHAPE(sizes.rows, sizes.queries, width)) && shape_equal(in[1], keys) &&
           shape_equal(in[2], keys);
}

static bool fits(const Operands *operands)
{
    const Node *node = operands->node;
    const Shape *in = operands->in, *out = operands->out;
    AttentionSizes sizes = attention_sizes(operands->block, node);
    bool is_plain = node->op == &op_attention || node->op == &op_attention_grad;
    if ((sizes.is_gradient ? in : out)->rank != 3 || sizes.heads % sizes.kv_heads ||
        (is_plain && is_grouped(sizes)) || !fits_inputs(operands, sizes))
        return false;
    Shape y = SHAPE(sizes.rows, sizes.queries, sizes.heads * sizes.depth);
    Shape logsumexp = SHAPE(sizes.rows, sizes.heads, sizes.queries);
    if (!sizes.is_gradient)
        return shape_equal(out[0], y) && (node->out.count == 1 || shape_equal(out[1], logsumexp));
    for (int k = 0; k < node->out.count; k++)
        if (!shape_equal(out[k], in[SAVED_OPERANDS + k]))
            return false;
    return shape_equal(in[0], y) && shape_equal(in[1], y) && shape_equal(in[2], logsumexp);
}

/* q, k or v alone, as [B, length, features]. */
static ValueId emit_part(Builder *builder, const Node *node, AttentionSizes sizes, int which)
{
    AttentionPart part = attention_part(sizes, which);
    return emit_slice(builder, node->in.items[part.input], 2, part.start, part.start + part.width);
}

/* [B, length, heads · depth] as [B, heads, length, depth]. */
static ValueId emit_heads(Builder *builder, ValueId x, int64_t depth)
{
    Shape shape = shape_of(builder, x);
    x = emit_reshape(builder, x, SHAPE(shape.dims[0], shape.dims[1], shape.dims[2] / depth, depth));
    return emit_transpose(builder, x, 1, 2);
}

/* a[B, heads, T, n] times b[B, kv_heads, n, m]. The heads of a group are the rows of one matrix. */
static ValueId emit_grouped_product(Builder *builder, ValueId a, ValueId b)
{
    Shape shape = shape_of(builder, a), right = shape_of(builder, b);
    Shape left =
        SHAPE(shape.dims[0], right.dims[1], shape.dims[1] / right.dims[1] * shape.dims[2], shape.dims[3]);
    a = emit_reshape(builder, a, left);
    left.dims[3] = shape.dims[3] = right.dims[3];
    return emit_reshape(builder, emit_op(builder, &op_matmul, NULL, VALUES(a, b), left), shape);
}

/* Scales the scores, and gives the hidden ones a value whose exponential is 0. Two positions are in one run
 * if their runs start at the same place, which is after the last earlier position of another id. A run of
 * padding sees itself here, so that no softmax is empty. */
static ValueId emit_masked(Builder *builder, const Node *node, AttentionSizes sizes, ValueId scores)
{
    double scale = 1 / sqrt((double)sizes.depth);
    if (sizes.segments == NONE)
        return emit_formula(builder, VALUES(scores), "x: x * %.17g%s", scale,
                            sizes.is_causal ? " if i3 <= i2 else -3e38" : "");
    Shape by_query = SHAPE(sizes.rows, 1, sizes.queries, 1), by_key = SHAPE(sizes.rows, 1, 1, sizes.keys);
    ValueId own = emit_reshape(builder, node->in.items[sizes.segments], by_query);
    ValueId other = emit_reshape(builder, node->in.items[sizes.segments], by_key);
    ValueId edges =
        emit_formula(builder, VALUES(own, other), "own, other: i3 + 1 if i3 < i2 and own != other else 0");
    ValueId start = emit_reduction(builder, &op_max, edges, 3);
    ValueId key_start = emit_reshape(builder, start, by_key);
    return emit_formula(builder, VALUES(scores, start, key_start),
                        "x, start, key_start: x * %.17g if start == key_start%s else -3e38", scale,
                        sizes.is_causal ? " and i3 <= i2" : "");
}

/* `ids` is the shape in which the segments broadcast to x. */
static ValueId emit_zero_at_padding(Builder *builder, const Node *node, AttentionSizes sizes, ValueId x,
                                    Shape ids)
{
    if (sizes.segments == NONE)
        return x;
    ValueId segments = emit_reshape(builder, node->in.items[sizes.segments], ids);
    return emit_formula(builder, VALUES(x, segments), "x, id: x if id != 0 else 0");
}

/* Its memory is quadratic in the length. */
static void decompose(Builder *builder, const Node *node, ValueId *y)
{
    AttentionSizes sizes = attention_sizes(builder->block, node);
    ValueId q = emit_heads(builder, emit_part(builder, node, sizes, 0), sizes.depth);
    ValueId k = emit_transpose(builder, emit_part(builder, node, sizes, 1), 1, 2);
    k = emit_reshape(builder, k, SHAPE(sizes.rows, sizes.kv_heads, sizes.depth, sizes.keys));
    ValueId v = emit_heads(builder, emit_part(builder, node, sizes, 2), sizes.depth);
    ValueId scores = emit_masked(builder, node, sizes, emit_grouped_product(builder, q, k));
    ValueId p = emit_op(builder, &op_softmax, settings_with(builder, &op_softmax, "dim", 3), VALUES(scores),
                        shape_of(builder, scores));
    y[0] = emit_transpose(builder, emit_grouped_product(builder, p, v), 1, 2);
    y[0] = emit_reshape(builder, y[0], shape_of(builder, node->out.items[0]));
    y[0] = emit_zero_at_padding(builder, node, sizes, y[0], SHAPE(sizes.rows, sizes.queries, 1));
    if (node->out.count == 1)
        return;
    /* Any key has log p = score - logsumexp, and the likeliest one's p cannot underflow. */
    ValueId score = emit_reduction(builder, &op_max, scores, 3);
    p = emit_reduction(builder, &op_max, p, 3);
    y[1] = emit_formula(builder, VALUES(score, p), "score, p: score - log(p)");
    y[1] = emit_reshape(builder, y[1], shape_of(builder, node->out.items[1]));
    y[1] = emit_zero_at_padding(builder, node, sizes, y[1], SHAPE(sizes.rows, 1, sizes.queries));
}

static void train(Builder *builder, const Node *node)
{
    AttentionSizes sizes = attention_sizes(builder->block, node);
    builder->kept =
        new_value(builder, "logsumexp", TYPE_F32, VALUE_ROWS, SHAPE(sizes.rows, sizes.heads, sizes.queries));
    emit(builder, node->op, node->settings, node->in, VALUES(node->out.items[0], builder->kept));
}

static void gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    AttentionSizes sizes = attention_sizes(builder->block, node);
    ValueId in[MAX_FIXED_OPERANDS] = {dy, node->out.items[0], builder->kept};
    for (int k = 0; k < node->in.count; k++)
        in[SAVED_OPERANDS + k] = node->in.items[k];
    int count = sizes.is_packed ? 1 : 3;
    for (int k = 0; k < count; k++)
        dx[k] = new_gradient(builder, node->in.items[k]);
    emit(builder, is_grouped(sizes) ? &op_grouped_attention_grad : &op_attention_grad, node->settings,
         (IntVec){in, SAVED_OPERANDS + node->in.count, 0}, (IntVec){dx, count, 0});
}

/* Two gemms forward and five backward, over the pairs that the causal mask leaves. Segments are data, so they
 * count as one, which costs most. */
static double flops(const Block *block, const Node *node)
{
    AttentionSizes sizes = attention_sizes(block, node);
    double queries = (double)sizes.queries, keys = (double)sizes.keys, diagonal = fmin(queries, keys);
    double pairs =
        sizes.is_causal ? diagonal * (diagonal + 1) / 2 + (queries - diagonal) * keys : queries * keys;
    return (sizes.is_gradient ? 10 : 4) * pairs * (double)(sizes.rows * sizes.heads * sizes.depth);
}

/* By key heads, each with its group of query heads. If there is just one, every member reads all of it. */
static void label_heads(Dimensions *dimensions)
{
    AttentionSizes sizes = attention_sizes(dimensions->block, dimensions->node);
    bool shares_keys = sizes.kv_heads == 1 && !sizes.is_packed;
    const char *qkv = shares_keys ? "th, sk, sk" : "th, sh, sh";
    if (sizes.is_packed)
        qkv = "th";
    label_dimensions(dimensions, sizes.is_gradient ? label_printf("th, th, ht, %s -> %s", qkv, qkv).text
                                                   : label_printf("%s -> th, ht", qkv).text);
    set_obstacle(dimensions, "ts", "mixes its positions");
    int64_t units = shares_keys ? sizes.heads : sizes.kv_heads;
    set_units(dimensions, 'h', units);
    set_obstacle(dimensions, units == 1 ? "hk" : "k", "has only one key head");
    if (!sizes.is_packed)
        return;
    OperandDimensions *packed = &dimensions->in[sizes.first_input];
    packed->sectioned_dim = 2;
    for (int which = 0; which < 3; which++)
        packed->layout.sections[which] = attention_part(sizes, which).width;
    if (sizes.is_gradient)
        dimensions->out[0] = *packed;
}

static void narrow(Builder *builder, Node *node, const Narrowing *share)
{
    if (node_setting(node, "num_kv_heads").count && kv_heads_of(node) > 1)
        narrow_setting(builder, node, "num_kv_heads", narrowed(share, kv_heads_of(node)));
    narrow_setting(builder, node, "num_heads", narrowed(share, node_int(node, "num_heads")));
}

/* It is slower than one large gemm: its products are narrow, and a softmax lies between them. */
#define ATTENTION                                                                                            \
    ATTRIBUTES(attributes), .flops = flops, .slowdown = 2.5, .dimensions = label_heads, .narrow = narrow
#define FORWARD ATTENTION, .decompose = decompose, .train = train, .gradient = gradient

const Op op_attention = {
    "attention",
    "mixes positions by the match of queries and keys",
    ROLE_LAYER,
    FORWARD,
    .min_inputs = 1,
    .max_inputs = 4,
    .takes_any_type = true,
    .reads_any_label = true,
    .infer = infer,
    .variant = variant,
    OPERANDS("float -> rounded f32? | float float float -> rounded f32?", fits),
};
const Op op_attention_grad = {"attention_grad", .role = ROLE_KERNEL, ATTENTION,
                              OPERANDS("float float f32 float -> rounded | "
                                       "float float f32 float float float -> rounded rounded rounded",
                                       fits)};
const Op op_grouped_attention = {
    "grouped_attention", .role = ROLE_KERNEL, FORWARD,
    OPERANDS("float i32? -> rounded f32? | float float float i32? -> rounded f32?", fits)};
const Op op_grouped_attention_grad = {
    "grouped_attention_grad", .role = ROLE_KERNEL, ATTENTION,
    OPERANDS("float float f32 float i32? -> rounded | "
             "float float f32 float float float i32? -> rounded rounded rounded",
             fits)};
