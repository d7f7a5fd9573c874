/* Batch normalisation. Training writes it as a sum over rows and an op that uses the sum, in both directions.
 * The passes all-reduce such sums, which makes it synchronised batch norm: it comes out the same however the
 * rows are split. */
#include "graph/builder.h"
#include "graph/inference.h"
#include "graph/operands.h"
#include "graph/sharding/rules.h"

enum { X, WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VAR };

static const Attribute attributes[] = {
    {"eps", ATTR_FLOAT, .default_value = 1e-5, .range = AT_LEAST(0), .help = "added to the variance"},
    {"momentum", ATTR_FLOAT, .default_value = 0.1, .range = {0, 1},
     .help = "a batch's share in the running statistics"},
};

static bool infer(Inference *inference)
{
    if (inference->shape.rank < 2)
        return reject(inference, NULL,
                      "batch_norm needs a dimension of channels, but gets %s; give it the shape [1]",
                      describe_operand(inference, 0).text);
    int64_t channels = inference->shape.dims[1];
    Shape shape = SHAPE(channels);
    Init zeros = {INIT_ZEROS, 0}, ones = {INIT_ONES, 0};
    return declare_weight(inference, "weight", shape, ones, channels, channels) &&
           declare_state(inference, "bias", STATE_PARAMETER, shape, zeros) &&
           declare_state(inference, "running_mean", STATE_STATISTIC, shape, zeros) &&
           declare_state(inference, "running_var", STATE_STATISTIC, shape, ones);
}

static bool is_frozen(const Builder *builder, ValueId parameter)
{
    return builder->is_frozen && builder->is_frozen[builder_value(builder, parameter).state];
}

static void train(Builder *builder, const Node *node)
{
    const ValueId *in = node->in.items;
    if (is_frozen(builder, in[WEIGHT]) && is_frozen(builder, in[BIAS])) {
        emit(builder, node->op, node->settings, node->in, node->out);
        return;
    }
    Shape shape = builder_value(builder, in[X]).shape;
    const Recipe *recipe = builder->recipe;
    if (recipe && recipe->batch_size / recipe->microbatches == 1 && shape_product(shape, 2, shape.rank) == 1)
        builder->problem = "it would see one value for each channel, which has no variance; raise "
                           "batch_size, lower microbatches, or freeze it";
    ValueId sums = new_value(builder, "sums", TYPE_F64, VALUE_MICROBATCH_SUM, SHAPE(2 * shape.dims[1] + 1));
    emit(builder, &op_batch_norm_sums, node->settings, VALUES(in[X]), VALUES(sums));
    emit(builder, &op_batch_norm_apply, node->settings, VALUES(in[X], sums, in[WEIGHT], in[BIAS]), node->out);
    Node *track =
        emit(builder, &op_batch_norm_track, node->settings, VALUES(sums, in[RUNNING_MEAN], in[RUNNING_VAR]),
             VALUES(in[RUNNING_MEAN], in[RUNNING_VAR]));
    track->state = builder_value(builder, in[RUNNING_MEAN]).state;
    builder->kept = sums;
}

static void gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    const ValueId *in = node->in.items;
    ValueId sums = builder->kept;
    if (sums == NONE) {
        dx[X] = emit_gradient(builder, &op_batch_norm_grad_frozen, node->settings,
                              VALUES(dy, in[WEIGHT], in[RUNNING_VAR]), in[X]);
        return;
    }
    int64_t channels = builder_value(builder, in[X]).shape.dims[1];
    ValueId grad_sums = new_value(builder, "grad_sums", TYPE_F64, VALUE_MICROBATCH_SUM, SHAPE(2 * channels));
    dx[WEIGHT] = new_gradient(builder, in[WEIGHT]);
    dx[BIAS] = new_gradient(builder, in[BIAS]);
    emit(builder, &op_batch_norm_grad_sums, node->settings, VALUES(dy, in[X], sums),
         VALUES(grad_sums, dx[WEIGHT], dx[BIAS]));
    if (builder->wanted[X])
        dx[X] = emit_gradient(builder, &op_batch_norm_grad_input, node->settings,
                              VALUES(dy, in[X], sums, grad_sums, in[WEIGHT]), in[X]);
}

/* x is the data's shape, c a number for each channel, s is `sums`, and g is `grad_sums`. */
static Shape shape_of_role(char role, Shape x)
{
    int64_t channels = x.dims[1];
    switch (role) {
    case 'c': return SHAPE(channels);
    case 's': return SHAPE(2 * channels + 1);
    case 'g': return SHAPE(2 * channels);
    default: return x;
    }
}

/* Such a letter for each input, then for each output. */
static const char *roles_of(const Node *node)
{
    static const struct {
        const Op *op;
        const char *roles;
    } forms[] = {
        {&op_batch_norm, "xccccx"},           {&op_batch_norm_grad_frozen, "xccx"},
        {&op_batch_norm_sums, "xs"},          {&op_batch_norm_apply, "xsccx"},
        {&op_batch_norm_grad_sums, "xxsgcc"}, {&op_batch_norm_grad_input, "xxsgcx"},
    };
    for (int k = 0; k < COUNT_OF(forms); k++)
        if (forms[k].op == node->op)
            return forms[k].roles;
    return "scccc";
}

static Shape data_shape(const Block *block, const Node *node)
{
    if (node->op == &op_batch_norm_track)
        return SHAPE(1, shape_elements(node_input(block, node, 1)->shape));
    return node_input(block, node, 0)->shape;
}

static bool fits(const Operands *operands)
{
    const char *roles = roles_of(operands->node);
    Shape x = data_shape(operands->block, operands->node);
    int inputs = operands->node->in.count;
    for (int k = 0; roles[k]; k++) {
        Shape shape = k < inputs ? operands->in[k] : operands->out[k - inputs];
        if (x.rank < 2 || !shape_equal(shape, shape_of_role(roles[k], x)))
            return false;
    }
    return true;
}

static void label_channels(Dimensions *dimensions)
{
    const char *roles = roles_of(dimensions->node);
    Shape x = data_shape(dimensions->block, dimensions->node);
    int inputs = dimensions->node->in.count;
    int64_t channels = x.dims[1];
    for (int k = 0; roles[k] && channels > 1; k++) {
        OperandDimensions *operand = k < inputs ? &dimensions->in[k] : &dimensions->out[k - inputs];
        operand->labels[roles[k] == 'x'] = letter_label('c');
        for (int dim = 2; roles[k] == 'x' && dim < x.rank; dim++)
            operand->labels[dim] = position_label(x.rank, dim);
        if (roles[k] == 's' || roles[k] == 'g') {
            operand->sectioned_dim = 0;
            operand->layout = (Cut){.sections = {channels, channels}, .tail = roles[k] == 's'};
        }
    }
    set_units(dimensions, 'c', channels);
    set_obstacle(dimensions, ".", "normalises over it");
}

#define BATCH_NORM ATTRIBUTES(attributes), .dimensions = label_channels

const Op op_batch_norm = {
    "batch_norm",
    "normalises each channel over the batch",
    ROLE_LAYER,
    BATCH_NORM,
    ONE_INPUT,
    .has_init = true,
    .infer = infer,
    .train = train,
    .gradient = gradient,
    OPERANDS("float f32 f32 f32 f32 -> float", fits),
};
const Op op_batch_norm_grad_frozen = {"batch_norm_grad_frozen", .role = ROLE_KERNEL, BATCH_NORM,
                                      OPERANDS("float f32 f32 -> float", fits)};
const Op op_batch_norm_sums = {"batch_norm_sums", .role = ROLE_KERNEL, BATCH_NORM,
                               OPERANDS("float -> f64", fits)};
const Op op_batch_norm_apply = {"batch_norm_apply", .role = ROLE_KERNEL, BATCH_NORM,
                                OPERANDS("float f64 f32 f32 -> float", fits)};
const Op op_batch_norm_track = {"batch_norm_track", .role = ROLE_KERNEL, BATCH_NORM,
                                OPERANDS("f64 state state -> state state", fits)};
const Op op_batch_norm_grad_sums = {"batch_norm_grad_sums", .role = ROLE_KERNEL, BATCH_NORM,
                                    OPERANDS("float float f64 -> f64 f32 f32", fits)};
const Op op_batch_norm_grad_input = {"batch_norm_grad_input", .role = ROLE_KERNEL, BATCH_NORM,
                                     OPERANDS("float float f64 f64 f32 -> float", fits)};
