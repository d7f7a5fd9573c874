/* Dropout and noise. An element's random number depends only on the seed, the node's name, the step and the
 * element's index in the global batch, so it is the same on any placement. */
#include <math.h>

#include "graph/decompose.h"
#include "graph/inference.h"
#include "graph/operands.h"
#include "graph/sharding/rules.h"

static const Attribute dropout_attributes[] = {
    {"p", ATTR_FLOAT, .default_value = 0.5, .range = {0, 1},
     .help = "chance that an element is zeroed in training"},
    {"key", ATTR_INT, .is_internal = true},
};

/* The mask is drawn again for the gradient, not stored. */
static void emit_dropout(Builder *builder, const Node *node, ValueId x, ValueId y)
{
    Setting *settings = settings_with(builder, &op_dropout_apply, "p", node_number(node, "p"));
    op_set_number(builder->block->arena, &op_dropout_apply, settings, "key", source_random_key(builder, 0));
    ValueId step = emit_scalar(builder, FEED_STEP);
    emit(builder, &op_dropout_apply, settings, VALUES(x, step), VALUES(y));
}

static void train_dropout(Builder *builder, const Node *node)
{
    if (node_number(node, "p") == 0)
        emit(builder, node->op, node->settings, node->in, node->out);
    else
        emit_dropout(builder, node, node->in.items[0], node->out.items[0]);
}

static void dropout_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    dx[0] = dy;
    if (node_number(node, "p") != 0) {
        dx[0] = new_gradient(builder, node->in.items[0]);
        emit_dropout(builder, node, dy, dx[0]);
    }
}

static bool fits_dropout(const Operands *operands)
{
    return shape_equal(operands->in[0], operands->out[0]);
}

/* The last input is the step. In a loop, a second number follows it: the rows to add to Node.first_row. */
static bool reads_step(const Operands *operands)
{
    Shape step = operands->in[operands->node->in.count - 1];
    return shape_equal(step, SHAPE(1)) || shape_equal(step, SHAPE(2));
}

static bool fits_dropout_apply(const Operands *operands)
{
    return fits_dropout(operands) && reads_step(operands);
}

static void dropout_dimensions(Dimensions *dimensions)
{
    label_dimensions(dimensions, "... -> ...");
    Shape shape = node_input(dimensions->block, dimensions->node, 0)->shape;
    for (int dim = 1; dim < shape.rank && node_number(dimensions->node, "p") != 0; dim++)
        dimensions->labels[position_label(shape.rank, dim)].units = shape.dims[dim];
}

/* The numbers go by an element's index in the whole tensor. So a member draws them all, and uses its own. */
static void narrow_dropout(Builder *builder, Node *node, const Narrowing *share)
{
    Shape shape = shape_of(builder, node->in.items[0]);
    int dim = 1;
    while (position_label(shape.rank, dim) != share->label)
        dim++;
    int64_t size = shape.dims[dim], start = first_index(share, size);
    shape.dims[dim] = size / share->own.count * share->units;
    Setting *settings = settings_with(builder, &op_uniform, "key", node_number(node, "key"));
    ValueId all = emit_op(builder, &op_uniform, settings, VALUES(node->in.items[1]), shape);
    vec_last(builder->block->nodes).first_row = node->first_row;
    replace_input(builder, node, 1, emit_slice(builder, all, dim, start, start + size));
    double p = node_number(node, "p");
    node->settings =
        program_settings(builder, &op_map, "x, u: 0 if u < %.17g else x * %.17g", p, p < 1 ? 1 / (1 - p) : 0);
    node->op = &op_map;
}

const Op op_dropout = {
    "dropout",
    "zeroes random elements in training",
    ROLE_LAYER,
    ATTRIBUTES(dropout_attributes),
    ONE_INPUT,
    .keeps_bytes = true,
    .passes_through = true,
    .may_change_later = true,
    .infer = infer_same_shape,
    .train = train_dropout,
    .gradient = dropout_gradient,
    OPERANDS("float -> same", fits_dropout),
    .dimensions = dropout_dimensions,
};
const Op op_dropout_apply = {"dropout_apply",
                             .role = ROLE_KERNEL,
                             ATTRIBUTES(dropout_attributes),
                             OPERANDS("float i32 -> float", fits_dropout_apply),
                             .dimensions = dropout_dimensions,
                             .narrow = narrow_dropout};

static const Attribute uniform_attributes[] = {{"key", ATTR_INT, .range = {0, 0x1p53}}};

static bool fits_uniform(const Operands *operands)
{
    return operands->out[0].rank > 0 && reads_step(operands);
}

const Op op_uniform = {"uniform", .role = ROLE_KERNEL, ATTRIBUTES(uniform_attributes),
                       OPERANDS("i32 -> float", fits_uniform)};

enum { NORMAL, UNIFORM };

static const Attribute noise_attributes[] = {
    {"distribution", ATTR_CHOICE,
     .choices = (const char *const[]){[NORMAL] = "normal", [UNIFORM] = "uniform", NULL},
     .help = "the standard normal one, or uniform from 0 to 1"},
    {"shape", ATTR_INTS, .is_optional = true, .range = AT_LEAST(1),
     .help = "a sample's shape; by default its input's"},
};

static bool infer_noise(Inference *inference)
{
    Shape sample = inference->shape;
    if (node_setting(&inference->node, "shape").count) {
        if (!read_shape(inference, "shape", &sample))
            return false;
    } else if (operand(inference, 0).kind == VALUE_ROWS) {
        sample = shape_of_sample(sample);
    }
    inference->shape = shape_with_rows(inference->net->rows, sample);
    return true;
}

static ValueId emit_uniform(Builder *builder, int stream, Shape shape)
{
    Setting *settings = settings_with(builder, &op_uniform, "key", source_random_key(builder, stream));
    return emit_op(builder, &op_uniform, settings, VALUES(emit_scalar(builder, FEED_STEP)), shape);
}

static void decompose_noise(Builder *builder, const Node *node, ValueId *y)
{
    Shape shape = shape_of(builder, node->out.items[0]);
    bool is_uniform = node_int(node, "distribution") == UNIFORM;
    if (!builder->is_training) {
        *y = emit_formula_to(builder, shape, NO_VALUES, ": %s", is_uniform ? "0.5" : "0");
        return;
    }
    *y = emit_uniform(builder, 0, shape);
    if (!is_uniform) { /* the Box-Muller transform */
        ValueId turn = emit_uniform(builder, 1, shape);
        *y = emit_formula_to(builder, shape, VALUES(*y, turn),
                             "u, turn: sqrt(-2 * log(1 - u)) * cos(%.17g * turn)", 2 * M_PI);
    }
}

const Op op_noise = {
    "noise",
    "random numbers in training, and otherwise their mean",
    ROLE_LAYER,
    ATTRIBUTES(noise_attributes),
    ONE_INPUT,
    .takes_any_type = true,
    .reads_any_label = true,
    .reads_only_shape = true,
    .takes_parameters = true,
    .infer = infer_noise,
    .decompose = decompose_noise,
};
