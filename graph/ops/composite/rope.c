/* Rotary position embedding, in the half-split form of Llama's weights on Hugging Face. `cached_attention`
 * pairs the features in the same way, and gets only its angles from here. */
#include <inttypes.h>

#include "graph/decompose.h"
#include "graph/inference.h"
#include "graph/operands.h"
#include "graph/sharding/rules.h"

static const Attribute attributes[] = {
    {"head_dim", ATTR_INT, .is_required = true, .range = AT_LEAST(2), .help = "features of one head"},
    {"theta", ATTR_FLOAT, .default_value = 10000, .range = {1, 1e30}, .help = "the base of the wavelengths"},
    {"factor", ATTR_FLOAT, .default_value = 1, .range = {1e-6, 1e30},
     .help = "stretches the long wavelengths"},
    {"original_length", ATTR_INT, .range = AT_LEAST(0), .help = "decides which are long; 0: all"},
    {"low_freq_factor", ATTR_FLOAT, .default_value = 1, .range = {0, 1e30},
     .help = "waves that fit in original_length this often, or less, are stretched"},
    {"high_freq_factor", ATTR_FLOAT, .default_value = 4, .range = {0, 1e30},
     .help = "those that fit this often, or more, are not"},
    {"direction", ATTR_INT, .default_value = 1, .is_internal = true},
};

static bool check_positions(Inference *inference)
{
    Value positions = operand(inference, 1);
    int64_t length = inference->shape.dims[1];
    return (positions.type == TYPE_I32 && positions.classes <= MAX_EXACT_INDEX &&
            shape_equal(shape_of_sample(positions.shape), SHAPE(length))) ||
           reject(inference, NULL,
                  "rope's second input gives the positions, so it needs the shape [%" PRId64
                  "] and up to 2^24 classes, but it is %s",
                  length, describe_operand(inference, 1).text);
}

static bool infer(Inference *inference)
{
    Shape shape = inference->shape;
    int64_t depth = node_int(&inference->node, "head_dim");
    if (shape.rank != 3)
        return reject(inference, NULL, "rope needs samples of [length, features], but gets %s",
                      describe_operand(inference, 0).text);
    if (shape.dims[1] > MAX_EXACT_INDEX)
        return reject(inference, NULL, "%s is past rope's limit of 2^24 positions",
                      describe_operand(inference, 0).text);
    if (operand(inference, 0).type != TYPE_F32)
        return reject(inference, NULL,
                      "rope needs floats, but '%s' holds classes; put an embedding before it",
                      operand(inference, 0).name);
    if (inference->node.in.count > 1 && !check_positions(inference))
        return false;
    if (node_number(&inference->node, "high_freq_factor") <= node_number(&inference->node, "low_freq_factor"))
        return reject(inference, "high_freq_factor", "high_freq_factor must be more than low_freq_factor");
    return (depth % 2 == 0 && shape.dims[2] % depth == 0) ||
           reject(inference, "head_dim",
                  "head_dim is %" PRId64 "; it must be even, and divide the features of %s", depth,
                  describe_operand(inference, 0).text);
}

/* Llama 3's scaling, which without an original length is linear scaling. */
static ValueId emit_frequencies(Builder *builder, const Node *node, Shape shape)
{
    ValueId plain = emit_formula_to(builder, shape, NO_VALUES, ": 1 / theta ** (2 * i4 / head_dim)");
    if (node_number(node, "factor") == 1)
        return plain;
    ValueId kept = emit_formula(builder, VALUES(plain),
                                "f: clamp((original_length * f / 6.283185307179586 - low_freq_factor) / "
                                "(high_freq_factor - low_freq_factor), 0, 1)");
    return emit_formula(builder, VALUES(plain, kept), "f, kept: (1 - kept) * f / factor + kept * f");
}

/* All heads share the angles, and `frequency` is found once a row. */
static void decompose(Builder *builder, const Node *node, ValueId *y)
{
    Shape shape = shape_of(builder, node->in.items[0]);
    int64_t rows = shape.dims[0], length = shape.dims[1], half = node_int(node, "head_dim") / 2;
    ValueId frequency = emit_frequencies(builder, node, SHAPE(rows, 1, 1, 1, half));
    Shape angles = SHAPE(rows, length, 1, 1, half);
    ValueId angle = NONE;
    if (node->in.count > 1) {
        ValueId position = emit_reshape(builder, node->in.items[1], SHAPE(rows, length, 1, 1, 1));
        angle =
            emit_formula(builder, VALUES(position, frequency), "position, frequency: position * frequency");
    } else {
        angle = emit_formula_to(builder, angles, VALUES(frequency), "frequency: i1 * frequency");
    }
    ValueId cosine = emit_formula(builder, VALUES(angle), "angle: cos(angle)");
    ValueId sine = emit_formula(builder, VALUES(angle), "angle: direction * sin(angle)");
    *y = emit_op(builder, &op_rotate_halves, NULL, VALUES(node->in.items[0], cosine, sine), shape);
}

/* A rotation's adjoint is the rotation back, which is cheaper than the gradient of its parts. */
static void gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    Setting *settings = settings_like_source(builder, &op_rope);
    op_set_number(builder->block->arena, &op_rope, settings, "direction", -1);
    IntVec in = ints_copy(builder->block->arena, node->in.items, node->in.count);
    in.items[0] = dy;
    dx[0] = emit_gradient(builder, &op_rope, settings, in, node->in.items[0]);
}

static void label_heads(Dimensions *dimensions, int64_t depth)
{
    int64_t heads = node_input(dimensions->block, dimensions->node, 0)->shape.dims[2] / depth;
    label_dimensions(dimensions, "th -> th");
    set_units(dimensions, 'h', heads);
    set_obstacle(dimensions, "t", "counts positions along it");
    if (heads == 1)
        set_obstacle(dimensions, "h", "has only one head");
}

static void rope_dimensions(Dimensions *dimensions)
{
    label_heads(dimensions, node_int(dimensions->node, "head_dim"));
}

const Op op_rope = {
    "rope",
    "rotates pairs of features by their position",
    ROLE_LAYER,
    ATTRIBUTES(attributes),
    .min_inputs = 1,
    .max_inputs = 2,
    .takes_any_type = true,
    .infer = infer,
    .decompose = decompose,
    .gradient = gradient,
    .dimensions = rope_dimensions,
};

/* On [rows, positions, heads, 2, half]. */
static void decompose_rotation(Builder *builder, const Node *node, ValueId *y)
{
    const ValueId *in = node->in.items;
    Shape shape = shape_of(builder, in[0]);
    int64_t half = shape_of(builder, in[1]).dims[4];
    Shape pairs = SHAPE(shape.dims[0], shape.dims[1], shape.dims[2] / half / 2, 2, half);
    ValueId x = emit_reshape(builder, in[0], pairs);
    ValueId low = emit_slice(builder, x, 3, 0, 1), high = emit_slice(builder, x, 3, 1, 2);
    ValueId turned = emit_formula_to(builder, pairs, VALUES(low, high, in[1], in[2]),
                                     "low, high, c, s: high * c + low * s if i3 else low * c - high * s");
    *y = emit_reshape(builder, turned, shape);
}

static bool fits_rotation(const Operands *operands)
{
    Shape x = operands->in[0], angles = operands->in[1];
    return x.rank == 3 && angles.rank == 5 && x.dims[2] % (2 * angles.dims[4]) == 0 &&
           shape_equal(angles, SHAPE(x.dims[0], x.dims[1], 1, 1, angles.dims[4])) &&
           shape_equal(operands->in[2], angles) && shape_equal(operands->out[0], x);
}

static void rotation_dimensions(Dimensions *dimensions)
{
    label_heads(dimensions, 2 * node_input(dimensions->block, dimensions->node, 1)->shape.dims[4]);
}

const Op op_rotate_halves = {"rotate_halves", .role = ROLE_KERNEL, .decompose = decompose_rotation,
                             OPERANDS("float f32 f32 -> float", fits_rotation),
                             .dimensions = rotation_dimensions};
