#include "devices/gpu/kernels/convert.h"

#include "devices/gpu/compiler/lowering.h"

enum { OUTER, CHANNELS, MIDDLE, LAST };

/* Every layout treats the dimensions between the second and the last as one. */
static Shape as_four_dims(Shape shape)
{
    int rank = shape.rank;
    return SHAPE(rank > 1 ? shape.dims[0] : 1, rank > 2 ? shape.dims[1] : 1,
                 shape_product(shape, 2, rank - 1), rank > 0 ? shape.dims[rank - 1] : 1);
}

static void add_flat_conversion(GpuLowering *lowering, Tensor to, Tensor from)
{
    int64_t count = tensor_elements(to);
    if (from.type == TYPE_F16) {
        ConvertJob job = {.count = count};
        specialise(lowering, "KEEPS_BITS", to.type == TYPE_F16);
        LAUNCH(lowering, convert_f16, groups_for(count), job, to, from);
        return;
    }
    if (to.type == TYPE_I32 || to.type == TYPE_F64) {
        count *= (int64_t)(type_size(to.type) / sizeof(float));
        to.type = from.type = TYPE_F32; /* moving a float keeps its bits */
    }
    int width = vector_width(count, TENSORS(to, from));
    ConvertJob job = {.count = count / width};
    specialise(lowering, "VECTOR", width);
    LAUNCH(lowering, convert_flat, groups_for(job.count), job, to, from);
}

void add_conversion(GpuLowering *lowering, Tensor to, Tensor from)
{
    if (to.layout == from.layout) {
        add_flat_conversion(lowering, to, from);
        return;
    }
    static const int orders[][4] = {{OUTER, CHANNELS, MIDDLE, LAST}, {OUTER, MIDDLE, LAST, CHANNELS}};
    const int *order = orders[(to.layout & LAYOUT_CHANNELS_LAST) != 0];
    to.shape = from.shape = as_four_dims(to.shape);
    Shape padded = padded_shape(to.shape, to.layout);
    int width = vector_width(padded.dims[order[3]], TENSORS(to));
    ConvertJob job = {.count = shape_elements(padded) / width};
    for (int k = 0; k < 4; k++) {
        job.sizes[k] = to.shape.dims[order[k]];
        job.padded[k] = padded.dims[order[k]];
        job.strides[k] = tensor_stride(from, order[k]);
    }
    specialise(lowering, "VECTOR", width);
    LAUNCH(lowering, convert_layout, groups_for(job.count), job, to, from);
}
