/* Lowers convolutions as im2col and GEMM. im2col copies each window of a few images into a column, and the
 * weight multiplies those; col2im is its gradient. */
#include "devices/gpu/lowering.h"

/* Images are taken as many at a time as keep the scratch space under this many floats. */
enum { SCRATCH_FLOATS = 32 << 20 };

BufferRef convolution_operand(Direction direction, int which)
{
    static const BufferRef operands[][CONV_TENSORS] = {
        [FORWARD] =
            {[CONV_X] = {FROM_INPUT, 0}, [CONV_WEIGHT] = {FROM_INPUT, 1}, [CONV_Y] = {FROM_OUTPUT, 0}},
        [GRAD_INPUT] =
            {[CONV_X] = {FROM_OUTPUT, 0}, [CONV_WEIGHT] = {FROM_INPUT, 1}, [CONV_Y] = {FROM_INPUT, 0}},
        [GRAD_WEIGHT] =
            {[CONV_X] = {FROM_INPUT, 1}, [CONV_WEIGHT] = {FROM_OUTPUT, 0}, [CONV_Y] = {FROM_INPUT, 0}},
    };
    return operands[direction][which];
}

/* In a gradient, some operands stand for their gradients. For each image and group, the weight is
 * [outputs, taps], the columns are [taps, positions], and y is [outputs, positions]. */
typedef struct {
    Direction direction;
    BufferRef x, weight, y;
    WindowJob window;
    int64_t images, channels, groups, outputs, taps, positions;
    bool needs_im2col;
} Convolution;

static Convolution describe(const Lowering *lowering)
{
    Direction direction = lowering->variant.direction;
    Convolution conv = {.direction = direction,
                        .x = convolution_operand(direction, CONV_X),
                        .weight = convolution_operand(direction, CONV_WEIGHT),
                        .y = convolution_operand(direction, CONV_Y)};
    const DfrunTensor *x = tensor_of(lowering->node, conv.x), *y = tensor_of(lowering->node, conv.y);
    conv.window = window_job(lowering, x, y);
    conv.images = x->dims[0];
    conv.channels = x->dims[1];
    conv.groups = int_attribute(lowering, "groups", 0);
    conv.positions = dims_product(y, 2, 4);
    conv.outputs = y->dims[1] / conv.groups;
    conv.taps = conv.channels / conv.groups * conv.window.size[0] * conv.window.size[1];
    for (int axis = 0; axis < 2; axis++)
        conv.needs_im2col |=
            conv.window.size[axis] > 1 || conv.window.stride[axis] > 1 || conv.window.padding[axis] > 0;
    return conv;
}

/* One strided batch runs over the images or the groups, whichever are more; the others become steps. For
 * the weight's gradient, `weight` has room for each image's share. */
static void add_gemms(Lowering *lowering, const Convolution *conv, int64_t images, BufferRef weight,
                      BufferRef columns, BufferRef y)
{
    enum { WEIGHT, COLUMNS, Y };
    const BufferRef operands[] = {weight, columns, y};
    const int64_t sizes[] = {conv->outputs * conv->taps, conv->taps * conv->positions,
                             conv->outputs * conv->positions};
    static const int orders[][3] = {[FORWARD] = {WEIGHT, COLUMNS, Y},
                                    [GRAD_INPUT] = {WEIGHT, Y, COLUMNS},
                                    [GRAD_WEIGHT] = {Y, COLUMNS, WEIGHT}};
    const int *order = orders[conv->direction];
    bool batches_images = images >= conv->groups;
    MatrixLayout layouts[3];
    int64_t steps[3];
    for (int k = 0; k < 3; k++) {
        int64_t by_group = sizes[order[k]];
        int64_t by_image = order[k] == WEIGHT && conv->direction != GRAD_WEIGHT ? 0 : conv->groups * by_group;
        layouts[k] = (MatrixLayout){order[k] == WEIGHT ? conv->taps : conv->positions,
                                    batches_images ? by_image : by_group,
                                    conv->direction == (k ? GRAD_WEIGHT : GRAD_INPUT) && k < 2};
        steps[k] = batches_images ? by_group : by_image;
    }
    Gemm gemm = {conv->direction == GRAD_INPUT ? conv->taps : conv->outputs,
                 layouts[2].pitch,
                 (int64_t[]){conv->taps, conv->outputs, conv->positions}[conv->direction],
                 max_i64(images, conv->groups),
                 layouts[0],
                 layouts[1],
                 layouts[2],
                 .alpha = 1};
    for (int64_t index = 0; index < min_i64(images, conv->groups); index++)
        add_gemm(lowering, gemm, offset_by(operands[order[0]], index * steps[0]),
                 offset_by(operands[order[1]], index * steps[1]),
                 offset_by(operands[order[2]], index * steps[2]));
}

void lower_convolution(Lowering *lowering)
{
    Convolution conv = describe(lowering);
    WindowJob *window = &conv.window;
    int64_t x_size = conv.channels * window->in[0] * window->in[1], filters = conv.groups * conv.outputs;
    int64_t column_size = conv.needs_im2col ? conv.groups * conv.taps * conv.positions : 0;
    int64_t partial_size = conv.direction == GRAD_WEIGHT ? filters * conv.taps : 0;
    int64_t most = max_i64(1, min_i64(conv.images, SCRATCH_FLOATS / max_i64(column_size + partial_size, 1)));
    BufferRef im2col_scratch = new_scratch(lowering, most * column_size * (int64_t)sizeof(float));
    BufferRef partials = new_scratch(lowering, most * partial_size * (int64_t)sizeof(float));
    for (int64_t first = 0; first < conv.images; first += most) {
        int64_t images = min_i64(most, conv.images - first);
        BufferRef x = offset_by(conv.x, first * x_size), columns = conv.needs_im2col ? im2col_scratch : x;
        window->planes = images * conv.channels;
        if (conv.needs_im2col && conv.direction != GRAD_INPUT)
            LAUNCH(lowering, im2col, groups_for(images * column_size), *window, columns, x);
        add_gemms(lowering, &conv, images, partial_size ? partials : conv.weight, columns,
                  offset_by(conv.y, first * filters * conv.positions));
        if (conv.needs_im2col && conv.direction == GRAD_INPUT)
            LAUNCH(lowering, col2im, groups_for(images * x_size), *window, x, columns);
        if (partial_size)
            add_sum(lowering, conv.weight, partials, images, partial_size, 1, first > 0);
    }
    lower_convolution_bias(lowering);
}

void lower_convolution_bias(Lowering *lowering)
{
    BufferRef y = convolution_operand(lowering->variant.direction, CONV_Y);
    const DfrunTensor *shape = tensor_of(lowering->node, y);
    int64_t images = shape->dims[0], filters = shape->dims[1], positions = dims_product(shape, 2, 4);
    if (lowering->variant.direction == FORWARD)
        add_bias(lowering, y, input(lowering, 2), images, filters, positions);
    else
        add_sum(lowering, output(lowering, 1), y, images, filters, positions, false);
}
