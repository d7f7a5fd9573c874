/* What differs between versions 2 and 3 of oneDNN's C interface. Only onednn.c includes this. */
#pragma once

#include <oneapi/dnnl/dnnl.h>
#include <stdlib.h>
#include <string.h>

#include "devices/cpu/onednn.h"

#if DNNL_VERSION_MAJOR == 2
typedef dnnl_memory_desc_t *Descriptor;
typedef const dnnl_memory_desc_t *ConstDescriptor;
#else
typedef dnnl_memory_desc_t Descriptor;
typedef const_dnnl_memory_desc_t ConstDescriptor;
#endif

typedef struct {
    Descriptor x, weight, bias, y;
    dnnl_dims_t stride, dilates, padding;
} ConvolutionArguments;

/* With dnnl_convolution_auto, oneDNN could choose Winograd's method, and exact zeros would be lost. */
static const dnnl_alg_kind_t direct = dnnl_convolution_direct;

#if DNNL_VERSION_MAJOR == 2

static inline Descriptor descriptor_new(int rank, const dnnl_dims_t dims, dnnl_data_type_t type,
                                        dnnl_format_tag_t tag)
{
    Descriptor descriptor = allocate(1, sizeof *descriptor);
    dnnl_memory_desc_init_by_tag(descriptor, rank, dims, type, tag);
    return descriptor;
}

static inline Descriptor descriptor_clone(ConstDescriptor other)
{
    return memcpy(allocate(1, sizeof *other), other, sizeof *other);
}

static inline void descriptor_free(Descriptor descriptor)
{
    free(descriptor);
}

static inline dnnl_data_type_t descriptor_type(ConstDescriptor descriptor)
{
    return descriptor->data_type;
}

static inline Shape descriptor_shape(ConstDescriptor descriptor)
{
    Shape shape = {.rank = descriptor->ndims};
    memcpy(shape.dims, descriptor->dims, (size_t)shape.rank * sizeof shape.dims[0]);
    return shape;
}

static inline dnnl_status_t convolution_desc_new(dnnl_primitive_desc_t *primitive_desc, ConvPass pass,
                                                 const ConvolutionArguments *a, dnnl_engine_t engine,
                                                 const_dnnl_primitive_attr_t attributes)
{
    dnnl_convolution_desc_t operation;
    dnnl_status_t status;
    if (pass == CONV_FORWARD)
        status = dnnl_dilated_convolution_forward_desc_init(&operation, dnnl_forward_training, direct, a->x,
                                                            a->weight, a->bias, a->y, a->stride, a->dilates,
                                                            a->padding, a->padding);
    else if (pass == CONV_GRAD_INPUT)
        status = dnnl_dilated_convolution_backward_data_desc_init(
            &operation, direct, a->x, a->weight, a->y, a->stride, a->dilates, a->padding, a->padding);
    else
        status = dnnl_dilated_convolution_backward_weights_desc_init(&operation, direct, a->x, a->weight,
                                                                     a->bias, a->y, a->stride, a->dilates,
                                                                     a->padding, a->padding);
    if (status != dnnl_success)
        return status;
    return dnnl_primitive_desc_create(primitive_desc, &operation, attributes, engine, NULL);
}

#else

static inline Descriptor descriptor_new(int rank, const dnnl_dims_t dims, dnnl_data_type_t type,
                                        dnnl_format_tag_t tag)
{
    Descriptor descriptor = NULL;
    dnnl_memory_desc_create_with_tag(&descriptor, rank, dims, type, tag);
    return descriptor;
}

static inline Descriptor descriptor_clone(ConstDescriptor other)
{
    Descriptor descriptor = NULL;
    dnnl_memory_desc_clone(&descriptor, other);
    return descriptor;
}

static inline void descriptor_free(Descriptor descriptor)
{
    dnnl_memory_desc_destroy(descriptor);
}

static inline dnnl_data_type_t descriptor_type(ConstDescriptor descriptor)
{
    dnnl_data_type_t type = dnnl_data_type_undef;
    dnnl_memory_desc_query(descriptor, dnnl_query_data_type, &type);
    return type;
}

static inline Shape descriptor_shape(ConstDescriptor descriptor)
{
    Shape shape = {0};
    const dnnl_dim_t *dims = NULL;
    dnnl_memory_desc_query(descriptor, dnnl_query_ndims_s32, &shape.rank);
    dnnl_memory_desc_query(descriptor, dnnl_query_dims, &dims);
    for (int dim = 0; dim < shape.rank; dim++)
        shape.dims[dim] = dims[dim];
    return shape;
}

static inline dnnl_status_t convolution_desc_new(dnnl_primitive_desc_t *primitive_desc, ConvPass pass,
                                                 const ConvolutionArguments *a, dnnl_engine_t engine,
                                                 const_dnnl_primitive_attr_t attributes)
{
    if (pass == CONV_FORWARD)
        return dnnl_convolution_forward_primitive_desc_create(
            primitive_desc, engine, dnnl_forward_training, direct, a->x, a->weight, a->bias, a->y, a->stride,
            a->dilates, a->padding, a->padding, attributes);
    if (pass == CONV_GRAD_INPUT)
        return dnnl_convolution_backward_data_primitive_desc_create(primitive_desc, engine, direct, a->x,
                                                                    a->weight, a->y, a->stride, a->dilates,
                                                                    a->padding, a->padding, NULL, attributes);
    return dnnl_convolution_backward_weights_primitive_desc_create(
        primitive_desc, engine, direct, a->x, a->weight, a->bias, a->y, a->stride, a->dilates, a->padding,
        a->padding, NULL, attributes);
}

#endif
