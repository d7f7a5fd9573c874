#include "devices/cpu/lower/images.h"

Image image_of(const Lowering *lowering, Shape shape)
{
    return (Image){shape.dims[0], shape.dims[1], divide_up(shape.dims[1], lowering->loops->lanes),
                   shape_product(shape, 2, shape.rank)};
}

Window window_of(const Node *node, Shape x, Shape y)
{
    Window window;
    bool has_dilation = op_attribute_index(node->op, "dilation") != NONE;
    for (int axis = 0; axis < 2; axis++) {
        window.in[axis] = x.dims[2 + axis];
        window.out[axis] = y.dims[2 + axis];
        window.size[axis] = node_size(node, "kernel_size", axis);
        window.stride[axis] = node_size(node, "stride", axis);
        window.padding[axis] = node_size(node, "padding", axis);
        window.dilation[axis] = has_dilation ? node_size(node, "dilation", axis) : 1;
    }
    return window;
}

static bool needs_int32_argmax(const Window *window)
{
    return window->size[0] * window->size[1] > UINT8_MAX + 1;
}

BufferId write_argmax(Lowering *lowering, Argmax *argmax, Image image, const Window *window)
{
    argmax->is_int32 = needs_int32_argmax(window);
    int64_t count = image.rows * image.blocks * window->out[0] * window->out[1] * lowering->loops->lanes;
    return write_new_buffer(lowering, &argmax->indices,
                            argmax->is_int32 ? count * (int64_t)sizeof(int32_t) : count);
}

void read_argmax(Lowering *lowering, Argmax *argmax, BufferId buffer, const Window *window)
{
    argmax->is_int32 = needs_int32_argmax(window);
    read_buffer(lowering, &argmax->indices, buffer);
}
