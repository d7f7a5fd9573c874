#include "devices/cpu/onednn.h"

#include <oneapi/dnnl/dnnl_debug.h>
#include <string.h>

#include "base/machine.h"
#include "base/map.h"
#include "devices/cpu/onednn_versions.h"

typedef struct PrimitiveHandles {
    dnnl_primitive_t primitive;
    int count;
    dnnl_exec_arg_t arguments[ARGUMENT_COUNT];
    PrimitiveArgument roles[ARGUMENT_COUNT]; /* which one each argument is */
} PrimitiveHandles;

struct Onednn {
    Arena *arena;
    int lanes;
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_primitive_attr_t attributes;
    VEC(Descriptor) layouts; /* Layout k is item k - 1 */
    VEC(Primitive *) primitives;
    Map primitive_index;
};

static bool check(dnnl_status_t status, const char *action, Error *error)
{
    return status == dnnl_success ||
           fail(error, STATUS_DEVICE, "oneDNN could not %s (%s)", action, dnnl_status2str(status));
}

bool check_headroom(Error *error)
{
    enum { HEADROOM = 32 << 20 };
    return machine_grants(HEADROOM) ||
           fail(error, STATUS_DEVICE, "too little memory is left to make kernels; check `ulimit -v`");
}

Label onednn_version(void)
{
    const dnnl_version_t *version = dnnl_version();
    return label_printf("oneDNN %d.%d.%d", version->major, version->minor, version->patch);
}

static dnnl_status_t create_handles(Onednn *onednn)
{
    dnnl_status_t status = dnnl_engine_create(&onednn->engine, dnnl_cpu, 0);
    if (status == dnnl_success)
        status = dnnl_stream_create(&onednn->stream, onednn->engine, dnnl_stream_in_order);
    if (status == dnnl_success)
        status = dnnl_primitive_attr_create(&onednn->attributes);
    if (status == dnnl_success)
        status = dnnl_primitive_attr_set_scratchpad_mode(onednn->attributes, dnnl_scratchpad_mode_user);
    return status;
}

Onednn *onednn_open(Arena *arena, int lanes, Error *error)
{
    if (lanes < 16)
        (void)dnnl_set_max_cpu_isa(lanes == 8 ? dnnl_cpu_isa_avx2 : dnnl_cpu_isa_sse41);
    Onednn *onednn = arena_new(arena, Onednn, 1);
    onednn->arena = arena;
    onednn->lanes = lanes;
    if (check(create_handles(onednn), "start", error))
        return onednn;
    onednn_close(onednn);
    return NULL;
}

void onednn_close(Onednn *onednn)
{
    for (int k = 0; k < onednn->primitives.count; k++) {
        const PrimitiveHandles *handles = onednn->primitives.items[k]->handles;
        for (int index = 0; index < handles->count; index++)
            dnnl_memory_destroy(handles->arguments[index].memory);
        dnnl_primitive_destroy(handles->primitive);
    }
    for (int k = 0; k < onednn->layouts.count; k++)
        descriptor_free(onednn->layouts.items[k]);
    dnnl_primitive_attr_destroy(onednn->attributes);
    dnnl_stream_destroy(onednn->stream);
    if (onednn->engine)
        dnnl_engine_destroy(onednn->engine);
}

static Descriptor describe(Shape shape, dnnl_format_tag_t tag, bool is_bf16)
{
    dnnl_dims_t dims = {0};
    memcpy(dims, shape.dims, sizeof shape.dims);
    return descriptor_new(shape.rank, dims, is_bf16 ? dnnl_bf16 : dnnl_f32, tag);
}

static Descriptor plain_like(ConstDescriptor other)
{
    static const dnnl_format_tag_t tags[] = {dnnl_a, dnnl_ab, dnnl_abc, dnnl_abcd, dnnl_abcde};
    Shape shape = descriptor_shape(other);
    return describe(shape, tags[shape.rank - 1], false);
}

static ConstDescriptor descriptor_of(const Onednn *onednn, Layout layout)
{
    return onednn->layouts.items[layout - 1];
}

static Layout layout_of(Onednn *onednn, ConstDescriptor descriptor)
{
    Descriptor plain = plain_like(descriptor);
    bool is_plain = dnnl_memory_desc_equal(descriptor, plain);
    descriptor_free(plain);
    if (is_plain)
        return PLAIN;
    for (Layout layout = 1; layout <= onednn->layouts.count; layout++)
        if (dnnl_memory_desc_equal(descriptor, descriptor_of(onednn, layout)))
            return layout;
    vec_push(onednn->arena, &onednn->layouts, descriptor_clone(descriptor));
    return onednn->layouts.count;
}

static Layout tagged_layout(Onednn *onednn, Shape shape, dnnl_format_tag_t tag, bool is_bf16)
{
    Descriptor descriptor = describe(shape, tag, is_bf16);
    Layout layout = layout_of(onednn, descriptor);
    descriptor_free(descriptor);
    return layout;
}

static dnnl_format_tag_t blocked_tag(const Onednn *onednn)
{
    switch (onednn->lanes) {
    case 16: return dnnl_nChw16c;
    case 8: return dnnl_nChw8c;
    default: return dnnl_nChw4c;
    }
}

Layout blocked_image_layout(Onednn *onednn, Shape shape, bool is_bf16)
{
    int64_t positions = shape_product(shape, 2, shape.rank);
    if (!is_bf16 && positions == 1 && shape.dims[1] % onednn->lanes == 0)
        return PLAIN;
    if (shape.rank != 4)
        shape = SHAPE(shape.dims[0], shape.dims[1], positions, 1);
    return tagged_layout(onednn, shape, blocked_tag(onednn), is_bf16);
}

Layout blocked_weight_layout(Onednn *onednn, Shape shape)
{
    switch (onednn->lanes) {
    case 16: return tagged_layout(onednn, shape, dnnl_OIhw16i16o, false);
    case 8: return tagged_layout(onednn, shape, dnnl_OIhw8i8o, false);
    default: return tagged_layout(onednn, shape, dnnl_OIhw4i4o, false);
    }
}

size_t layout_bytes(const Onednn *onednn, Layout layout)
{
    return dnnl_memory_desc_get_size(descriptor_of(onednn, layout));
}

bool layout_is_bf16(const Onednn *onednn, Layout layout)
{
    return descriptor_type(descriptor_of(onednn, layout)) == dnnl_bf16;
}

bool can_reorder_directly(const Onednn *onednn, Layout a, Layout b)
{
    return a == PLAIN || b == PLAIN ||
           shape_equal(descriptor_shape(descriptor_of(onednn, a)),
                       descriptor_shape(descriptor_of(onednn, b)));
}

static const char *method_of(const_dnnl_primitive_desc_t primitive_desc)
{
    const char *method = "";
    dnnl_primitive_desc_query(primitive_desc, dnnl_query_impl_info_str, 0, &method);
    return method;
}

static bool add_argument(Onednn *onednn, Primitive *primitive, const_dnnl_primitive_desc_t primitive_desc,
                         PrimitiveArgument role, int name, Error *error)
{
    ConstDescriptor descriptor = dnnl_primitive_desc_query_md(primitive_desc, dnnl_query_exec_arg_md, name);
    size_t bytes = descriptor ? dnnl_memory_desc_get_size(descriptor) : 0;
    if (bytes == 0)
        return true;
    if (role == ARGUMENT_SCRATCH)
        primitive->scratch_bytes = bytes;
    else
        primitive->layouts[role] = layout_of(onednn, descriptor);
    PrimitiveHandles *handles = primitive->handles;
    dnnl_exec_arg_t *argument = &handles->arguments[handles->count];
    handles->roles[handles->count++] = role;
    argument->arg = name;
    return check(dnnl_memory_create(&argument->memory, descriptor, onednn->engine, DNNL_MEMORY_NONE),
                 "describe a tensor", error);
}

/* Takes ownership of `primitive_desc`. `names` has oneDNN's DNNL_ARG_ for each PrimitiveArgument, or 0. */
static const Primitive *add_primitive(Onednn *onednn, dnnl_primitive_desc_t primitive_desc, const int *names,
                                      const void *key, size_t key_size, Error *error)
{
    Primitive *primitive = arena_new(onednn->arena, Primitive, 1);
    primitive->handles = arena_new(onednn->arena, PrimitiveHandles, 1);
    vec_push(onednn->arena, &onednn->primitives, primitive);
    primitive->method = arena_string(onednn->arena, method_of(primitive_desc));
    bool is_made =
        check(dnnl_primitive_create(&primitive->handles->primitive, primitive_desc), "make a kernel", error);
    for (PrimitiveArgument role = 0; is_made && role < ARGUMENT_COUNT; role++)
        if (names[role])
            is_made = add_argument(onednn, primitive, primitive_desc, role, names[role], error);
    dnnl_primitive_desc_destroy(primitive_desc);
    if (!is_made)
        return NULL;
    map_put_bytes(onednn->arena, &onednn->primitive_index, key, key_size, onednn->primitives.count - 1);
    return primitive;
}

static dnnl_status_t describe_with_tags(Onednn *onednn, const Convolution *conv, dnnl_format_tag_t x_tag,
                                        dnnl_format_tag_t y_tag, dnnl_primitive_desc_t *primitive_desc)
{
    const Window *window = &conv->window;
    int64_t groups = conv->groups, in = conv->in_channels, out = conv->out_channels;
    Shape weight = groups == 1 ? SHAPE(out, in, window->size[0], window->size[1])
                               : SHAPE(groups, out / groups, in / groups, window->size[0], window->size[1]);
    ConvolutionArguments arguments = {
        .x = describe(SHAPE(conv->rows, in, window->in[0], window->in[1]), x_tag, conv->is_bf16),
        .weight = describe(weight, dnnl_format_tag_any, conv->is_bf16 && conv->pass != CONV_GRAD_WEIGHT),
        .bias = conv->has_bias ? describe(SHAPE(out), dnnl_a, false) : NULL,
        .y = describe(SHAPE(conv->rows, out, window->out[0], window->out[1]), y_tag, conv->is_bf16),
        .stride = {window->stride[0], window->stride[1]},
        .dilates = {window->dilation[0] - 1, window->dilation[1] - 1},
        .padding = {window->padding[0], window->padding[1]},
    };
    dnnl_status_t status = convolution_desc_new(primitive_desc, (ConvPass)conv->pass, &arguments,
                                                onednn->engine, onednn->attributes);
    descriptor_free(arguments.x);
    descriptor_free(arguments.weight);
    descriptor_free(arguments.bias);
    descriptor_free(arguments.y);
    return status;
}

/* Left to choose, version 3 puts channels last, which would cost a reorder on each side. So blocked images
 * come first, if there is a JIT kernel for them; that reads a picture's few channels as plain NCHW. Otherwise
 * bf16 falls back to fp32, and fp32 lets oneDNN choose. */
static dnnl_status_t describe_convolution(Onednn *onednn, const Convolution *conv,
                                          dnnl_primitive_desc_t *primitive_desc)
{
    dnnl_format_tag_t blocked = blocked_tag(onednn);
    dnnl_format_tag_t x_tag = conv->in_channels <= 3 ? dnnl_nchw : blocked;
    dnnl_status_t status = describe_with_tags(onednn, conv, x_tag, blocked, primitive_desc);
    if (status == dnnl_success) {
        if (strncmp(method_of(*primitive_desc), "jit", 3) == 0)
            return dnnl_success;
        dnnl_primitive_desc_destroy(*primitive_desc);
    }
    if (!conv->is_bf16)
        return describe_with_tags(onednn, conv, dnnl_format_tag_any, dnnl_format_tag_any, primitive_desc);
    Convolution fp32 = *conv;
    fp32.is_bf16 = false;
    return describe_convolution(onednn, &fp32, primitive_desc);
}

const Primitive *onednn_convolution(Onednn *onednn, const Convolution *convolution, Error *error)
{
    static const int names[][ARGUMENT_COUNT] = {
        [CONV_FORWARD] = {DNNL_ARG_SRC, DNNL_ARG_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_SCRATCHPAD},
        [CONV_GRAD_INPUT] = {DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, 0, DNNL_ARG_SCRATCHPAD},
        [CONV_GRAD_WEIGHT] = {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_BIAS,
                              DNNL_ARG_SCRATCHPAD},
    };
    int known = map_get_bytes(&onednn->primitive_index, convolution, sizeof *convolution);
    if (known != NONE)
        return onednn->primitives.items[known];
    dnnl_primitive_desc_t primitive_desc = NULL;
    if (!check(describe_convolution(onednn, convolution, &primitive_desc),
               "find a way to do this convolution", error))
        return NULL;
    return add_primitive(onednn, primitive_desc, names[convolution->pass], convolution, sizeof *convolution,
                         error);
}

const Primitive *onednn_reorder(Onednn *onednn, Layout from, Layout to, Error *error)
{
    static const int names[ARGUMENT_COUNT] = {DNNL_ARG_FROM, DNNL_ARG_TO, 0, 0, DNNL_ARG_SCRATCHPAD};
    Layout key[] = {from, to};
    int known = map_get_bytes(&onednn->primitive_index, key, sizeof key);
    if (known != NONE)
        return onednn->primitives.items[known];
    Descriptor plain = plain_like(descriptor_of(onednn, from == PLAIN ? to : from));
    dnnl_primitive_desc_t primitive_desc = NULL;
    dnnl_status_t status = dnnl_reorder_primitive_desc_create(
        &primitive_desc, from == PLAIN ? plain : descriptor_of(onednn, from), onednn->engine,
        to == PLAIN ? plain : descriptor_of(onednn, to), onednn->engine, onednn->attributes);
    descriptor_free(plain);
    if (!check(status, "change a tensor's layout", error))
        return NULL;
    return add_primitive(onednn, primitive_desc, names, key, sizeof key, error);
}

bool onednn_run(Onednn *onednn, const Primitive *primitive, void *const addresses[ARGUMENT_COUNT],
                Error *error)
{
    const PrimitiveHandles *handles = primitive->handles;
    for (int k = 0; k < handles->count; k++) {
        dnnl_status_t status =
            dnnl_memory_set_data_handle(handles->arguments[k].memory, addresses[handles->roles[k]]);
        if (!check(status, "take a tensor", error))
            return false;
    }
    dnnl_status_t status =
        dnnl_primitive_execute(handles->primitive, onednn->stream, handles->count, handles->arguments);
    if (!check(status, "run a kernel", error))
        return false;
    return check(dnnl_stream_wait(onednn->stream), "finish a kernel", error);
}
