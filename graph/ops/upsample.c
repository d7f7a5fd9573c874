/* Resampling pictures to another size. */
#include <math.h>

#include "graph/builder.h"
#include "graph/inference.h"
#include "graph/operands.h"
#include "graph/sharding/rules.h"

static const Attribute attributes[] = {
    {"scale_factor", ATTR_FLOATS, .is_optional = true, .range = {1e-6, 1e6},
     .help = "multiplies the height and the width; one number, or one for each"},
    {"size", ATTR_SIZE, .is_optional = true, .may_stay_absent = true, .range = AT_LEAST(1),
     .help = "the new height and width"},
    {"mode", ATTR_CHOICE, .choices = (const char *const[]){"nearest", "bilinear", NULL},
     .help = "how values between the pixels are found"},
    {"ratio", ATTR_FLOATS, .is_optional = true, .is_internal = true, .range = {0x1p-44, 0x1p44}},
};

static bool infer(Inference *inference)
{
    if (!require_spatial(inference, 2))
        return false;
    Setting factors = node_setting(&inference->node, "scale_factor"),
            size = node_setting(&inference->node, "size");
    if (!factors.count == !size.count)
        return reject(inference, "size", "upsample needs one of 'scale_factor' and 'size'%s",
                      size.count ? ", not both" : ", as in scale_factor: 2");
    if (factors.count > 2)
        return reject(inference, "scale_factor",
                      "'scale_factor' takes one number or [height, width], not %d numbers", factors.count);
    double ratios[2];
    for (int axis = 0; axis < 2; axis++) {
        double before = (double)inference->shape.dims[2 + axis];
        ratios[axis] = size.count ? size.numbers[axis] / before : factors.numbers[axis % factors.count];
        double after = size.count ? size.numbers[axis] : floor(before * ratios[axis]);
        if (after < 1 || after > MAX_SIZE)
            return reject(inference, "scale_factor",
                          "upsample would give %s a %s of %.0f; choose a scale_factor nearer to 1",
                          describe_operand(inference, 0).text, axis ? "width" : "height", after);
        inference->shape.dims[2 + axis] = (int64_t)after;
    }
    resolve_setting(inference, "ratio", ratios, 2);
    return true;
}

static bool fits(const Operands *operands)
{
    bool is_gradient = operands->node->op == &op_upsample_grad;
    Shape x = is_gradient ? operands->out[0] : operands->in[0],
          y = is_gradient ? operands->in[0] : operands->out[0];
    Setting ratios = node_setting(operands->node, "ratio");
    if (x.rank != 4 || y.rank != 4 || x.dims[0] != y.dims[0] || x.dims[1] != y.dims[1] || ratios.count != 2)
        return false;
    for (int axis = 0; axis < 2; axis++)
        if (fabs((double)x.dims[2 + axis] * ratios.numbers[axis] - (double)y.dims[2 + axis]) > 1)
            return false;
    return true;
}

static void gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    dx[0] = emit_gradient(builder, &op_upsample_grad, node->settings, VALUES(dy), node->in.items[0]);
}

static void label_channels(Dimensions *dimensions)
{
    label_dimensions(dimensions, "chw -> chw");
    set_obstacle(dimensions, "hw", "resamples along it");
}

const Op op_upsample = {
    "upsample",
    "resizes a picture",
    ROLE_LAYER,
    ATTRIBUTES(attributes),
    ONE_INPUT,
    .may_change_later = true,
    .infer = infer,
    .gradient = gradient,
    OPERANDS("float -> float", fits),
    .dimensions = label_channels,
};
const Op op_upsample_grad = {"upsample_grad", .role = ROLE_KERNEL, ATTRIBUTES(attributes),
                             OPERANDS("float -> float", fits), .dimensions = label_channels};
