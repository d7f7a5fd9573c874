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

/* In a gradient op, some of the operands are gradients. For each image and group of channels, the weight is
 * [outputs, taps], the columns are [taps, positions], and y is [outputs, positions]. */
typedef struct {
    Direction direction;
    BufferRef x, weight, y;
    WindowJob window;
    int64_t images, channels, groups, outputs, taps, positions;
    bool needs_im2col; /* for a pointwise convolution, x is its own columns */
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
        if (conv.window.size[axis] > 1 || conv.window.stride[axis] > 1 || conv.window.padding[axis] > 0)
            conv.needs_im2col = true;
    return conv;
}

/* One of a GEMM's matrices, of which there is one for each image and group. Strides are in floats. */
typedef struct {
    BufferRef start;
    int64_t rows, columns; /* as the GEMM uses it */
    int64_t pitch, group_stride, image_stride;
    bool is_transposed;
} MatrixBatch;

/* Stored as [images, groups, rows, columns]. */
static MatrixBatch matrix_batch(const Convolution *conv, BufferRef start, int64_t rows, int64_t columns)
{
    return (MatrixBatch){start,
                         rows,
                         columns,
                         .pitch = columns,
                         .group_stride = rows * columns,
                         .image_stride = conv->groups * rows * columns};
}

static MatrixBatch transposed(MatrixBatch batch)
{
    MatrixBatch result = batch;
    result.rows = batch.columns;
    result.columns = batch.rows;
    result.is_transposed = true;
    return result;
}

/* c = a · b. A strided batch runs over the images or the groups, whichever are more, and a loop of calls over
 * the others. */
static void add_batched_gemms(Lowering *lowering, int64_t images, int64_t groups, MatrixBatch a,
                              MatrixBatch b, MatrixBatch c)
{
    bool batches_images = images >= groups;
    const MatrixBatch matrices[] = {a, b, c};
    MatrixLayout layouts[3];
    int64_t call_strides[3];
    for (int k = 0; k < 3; k++) {
        int64_t batch_stride = batches_images ? matrices[k].image_stride : matrices[k].group_stride;
        call_strides[k] = batches_images ? matrices[k].group_stride : matrices[k].image_stride;
        layouts[k] = (MatrixLayout){matrices[k].pitch, batch_stride, matrices[k].is_transposed};
    }
    Gemm gemm = {.rows = c.rows,
                 .columns = c.columns,
                 .depth = a.columns,
                 .batch = max_i64(images, groups),
                 .a = layouts[0],
                 .b = layouts[1],
                 .c = layouts[2],
                 .alpha = 1};
    for (int64_t call = 0; call < min_i64(images, groups); call++)
        add_gemm(lowering, gemm, offset_by(a.start, call * call_strides[0]),
                 offset_by(b.start, call * call_strides[1]), offset_by(c.start, call * call_strides[2]));
}

/* For the weight's gradient, `weight_start` has room for each image's partial sum. */
static void add_gemms(Lowering *lowering, const Convolution *conv, int64_t images, BufferRef weight_start,
                      BufferRef columns_start, BufferRef y_start)
{
    MatrixBatch weight = matrix_batch(conv, weight_start, conv->outputs, conv->taps);
    MatrixBatch columns = matrix_batch(conv, columns_start, conv->taps, conv->positions);
    MatrixBatch y = matrix_batch(conv, y_start, conv->outputs, conv->positions);
    if (conv->direction != GRAD_WEIGHT)
        weight.image_stride = 0;
    switch (conv->direction) {
    case FORWARD: add_batched_gemms(lowering, images, conv->groups, weight, columns, y); break;
    case GRAD_INPUT: add_batched_gemms(lowering, images, conv->groups, transposed(weight), y, columns); break;
    case GRAD_WEIGHT:
        add_batched_gemms(lowering, images, conv->groups, y, transposed(columns), weight);
        break;
    }
}

void lower_convolution(Lowering *lowering)
{
    Convolution conv = describe(lowering);
    WindowJob *window = &conv.window;
    int64_t filters = conv.groups * conv.outputs;
    /* Floats for one image: */
    int64_t x_size = conv.channels * window->in[0] * window->in[1], y_size = filters * conv.positions;
    int64_t column_size = conv.needs_im2col ? conv.groups * conv.taps * conv.positions : 0;
    int64_t partial_size = conv.direction == GRAD_WEIGHT ? filters * conv.taps : 0;

    int64_t fitting_images = SCRATCH_FLOATS / max_i64(column_size + partial_size, 1);
    int64_t chunk = max_i64(1, min_i64(conv.images, fitting_images));
    BufferRef im2col_scratch = new_scratch(lowering, chunk * column_size * (int64_t)sizeof(float));
    BufferRef partials = new_scratch(lowering, chunk * partial_size * (int64_t)sizeof(float));
    BufferRef weight = conv.direction == GRAD_WEIGHT ? partials : conv.weight;
    for (int64_t first = 0; first < conv.images; first += chunk) {
        int64_t images = min_i64(chunk, conv.images - first);
        BufferRef x = offset_by(conv.x, first * x_size), y = offset_by(conv.y, first * y_size);
        BufferRef columns = conv.needs_im2col ? im2col_scratch : x;
        window->planes = images * conv.channels;
        if (conv.needs_im2col && conv.direction != GRAD_INPUT)
            LAUNCH(lowering, im2col, groups_for(images * column_size), *window, columns, x);
        add_gemms(lowering, &conv, images, weight, columns, y);
        if (conv.needs_im2col && conv.direction == GRAD_INPUT)
            LAUNCH(lowering, col2im, groups_for(images * x_size), *window, x, columns);
        if (conv.direction == GRAD_WEIGHT)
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
