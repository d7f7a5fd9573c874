#include "devices/cpu/onednn.h"

#include <oneapi/dnnl/dnnl_debug.h>
#include <string.h>

#include "base/map.h"
#include "devices/cpu/onednn_versions.h"

typedef struct PrimitiveHandles {
    dnnl_primitive_t primitive;
    int count;
    dnnl_exec_arg_t arguments[OPERAND_COUNT];
    PrimitiveArgument operands[OPERAND_COUNT]; /* which one each argument is */
} PrimitiveHandles;

struct Library {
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

Label library_version(void)
{
    const dnnl_version_t *version = dnnl_version();
    return label_printf("oneDNN %d.%d.%d", version->major, version->minor, version->patch);
}

Library *library_open(Arena *arena, int lanes, Error *error)
{
    if (lanes < 16)
        (void)dnnl_set_max_cpu_isa(lanes == 8 ? dnnl_cpu_isa_avx2 : dnnl_cpu_isa_sse41);
    Library *library = arena_new(arena, Library, 1);
    library->arena = arena;
    library->lanes = lanes;
    if (check(dnnl_engine_create(&library->engine, dnnl_cpu, 0), "start", error) &&
        check(dnnl_stream_create(&library->stream, library->engine, dnnl_stream_in_order), "start", error) &&
        check(dnnl_primitive_attr_create(&library->attributes), "start", error) &&
        check(dnnl_primitive_attr_set_scratchpad_mode(library->attributes, dnnl_scratchpad_mode_user),
              "start", error))
        return library;
    library_close(library);
    return NULL;
}

void library_close(Library *library)
{
    for (int k = 0; k < library->primitives.count; k++) {
        const PrimitiveHandles *handles = library->primitives.items[k]->handles;
        for (int argument = 0; argument < handles->count; argument++)
            dnnl_memory_destroy(handles->arguments[argument].memory);
        dnnl_primitive_destroy(handles->primitive);
    }
    for (int k = 0; k < library->layouts.count; k++)
        descriptor_free(library->layouts.items[k]);
    dnnl_primitive_attr_destroy(library->attributes);
    dnnl_stream_destroy(library->stream);
    if (library->engine)
        dnnl_engine_destroy(library->engine);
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

static ConstDescriptor descriptor_of(const Library *library, Layout layout)
{
    return library->layouts.items[layout - 1];
}

static Layout layout_of(Library *library, ConstDescriptor descriptor)
{
    Descriptor plain = plain_like(descriptor);
    bool is_plain = dnnl_memory_desc_equal(descriptor, plain);
    descriptor_free(plain);
    if (is_plain)
        return PLAIN;
    for (Layout layout = 1; layout <= library->layouts.count; layout++)
        if (dnnl_memory_desc_equal(descriptor, descriptor_of(library, layout)))
            return layout;
    vec_push(library->arena, &library->layouts, descriptor_clone(descriptor));
    return library->layouts.count;
}

static Layout tagged_layout(Library *library, Shape shape, dnnl_format_tag_t tag, bool is_bf16)
{
    Descriptor descriptor = describe(shape, tag, is_bf16);
    Layout layout = layout_of(library, descriptor);
    descriptor_free(descriptor);
    return layout;
}

static dnnl_format_tag_t blocked_tag(const Library *library)
{
    return library->lanes == 16 ? dnnl_nChw16c : library->lanes == 8 ? dnnl_nChw8c : dnnl_nChw4c;
}

Layout blocked_layout(Library *library, Shape shape, bool is_bf16)
{
    int64_t positions = shape_product(shape, 2, shape.rank);
    if (!is_bf16 && positions == 1 && shape.dims[1] % library->lanes == 0)
        return PLAIN;
    if (shape.rank != 4)
        shape = SHAPE(shape.dims[0], shape.dims[1], positions, 1);
    return tagged_layout(library, shape, blocked_tag(library), is_bf16);
}

Layout tiled_layout(Library *library, Shape shape)
{
    int lanes = library->lanes;
    return tagged_layout(library, shape,
                         lanes == 16  ? dnnl_OIhw16i16o
                         : lanes == 8 ? dnnl_OIhw8i8o
                                      : dnnl_OIhw4i4o,
                         false);
}

size_t layout_bytes(const Library *library, Layout layout)
{
    return dnnl_memory_desc_get_size(descriptor_of(library, layout));
}

bool layout_is_bf16(const Library *library, Layout layout)
{
    return descriptor_type(descriptor_of(library, layout)) == dnnl_bf16;
}

bool layouts_meet(const Library *library, Layout a, Layout b)
{
    return a == PLAIN || b == PLAIN ||
           shape_equal(descriptor_shape(descriptor_of(library, a)),
                       descriptor_shape(descriptor_of(library, b)));
}

static const char *method_of(const_dnnl_primitive_desc_t plan)
{
    const char *method = "";
    dnnl_primitive_desc_query(plan, dnnl_query_impl_info_str, 0, &method);
    return method;
}

static bool add_argument(Library *library, Primitive *primitive, const_dnnl_primitive_desc_t plan,
                         PrimitiveArgument operand, int name, Error *error)
{
    ConstDescriptor descriptor = dnnl_primitive_desc_query_md(plan, dnnl_query_exec_arg_md, name);
    size_t bytes = descriptor ? dnnl_memory_desc_get_size(descriptor) : 0;
    if (bytes == 0)
        return true;
    if (operand == OPERAND_SCRATCH)
        primitive->scratch_bytes = bytes;
    else
        primitive->layouts[operand] = layout_of(library, descriptor);
    PrimitiveHandles *handles = primitive->handles;
    dnnl_exec_arg_t *argument = &handles->arguments[handles->count];
    handles->operands[handles->count++] = operand;
    argument->arg = name;
    return check(dnnl_memory_create(&argument->memory, descriptor, library->engine, DNNL_MEMORY_NONE),
                 "describe a tensor", error);
}

/* Takes `plan`. `names` has oneDNN's name for each operand, or 0. */
static const Primitive *add_primitive(Library *library, dnnl_primitive_desc_t plan, const int *names,
                                      const void *key, size_t key_size, Error *error)
{
    Primitive *primitive = arena_new(library->arena, Primitive, 1);
    primitive->handles = arena_new(library->arena, PrimitiveHandles, 1);
    vec_push(library->arena, &library->primitives, primitive);
    primitive->method = arena_string(library->arena, method_of(plan));
    bool is_made = check(dnnl_primitive_create(&primitive->handles->primitive, plan), "make a kernel", error);
    for (PrimitiveArgument operand = 0; is_made && operand < OPERAND_COUNT; operand++)
        is_made = !names[operand] || add_argument(library, primitive, plan, operand, names[operand], error);
    dnnl_primitive_desc_destroy(plan);
    if (!is_made)
        return NULL;
    map_put_bytes(library->arena, &library->primitive_index, key, key_size, library->primitives.count - 1);
    return primitive;
}

static dnnl_status_t plan_in_layouts(Library *library, const Convolution *conv, dnnl_format_tag_t x_tag,
                                     dnnl_format_tag_t y_tag, dnnl_primitive_desc_t *plan)
{
    const Window *window = &conv->window;
    int64_t groups = conv->groups, in = conv->in_channels, out = conv->out_channels;
    Shape filters = groups == 1 ? SHAPE(out, in, window->size[0], window->size[1])
                                : SHAPE(groups, out / groups, in / groups, window->size[0], window->size[1]);
    ConvolutionArguments arguments = {
        .x = describe(SHAPE(conv->rows, in, window->in[0], window->in[1]), x_tag, conv->is_bf16),
        .weight = describe(filters, dnnl_format_tag_any, conv->is_bf16 && conv->pass != CONV_GRAD_WEIGHT),
        .bias = conv->has_bias ? describe(SHAPE(out), dnnl_a, false) : NULL,
        .y = describe(SHAPE(conv->rows, out, window->out[0], window->out[1]), y_tag, conv->is_bf16),
        .stride = {window->stride[0], window->stride[1]},
        .gaps = {window->dilation[0] - 1, window->dilation[1] - 1},
        .padding = {window->padding[0], window->padding[1]},
    };
    dnnl_status_t status =
        convolution_plan_new(plan, (ConvPass)conv->pass, &arguments, library->engine, library->attributes);
    descriptor_free(arguments.x);
    descriptor_free(arguments.weight);
    descriptor_free(arguments.bias);
    descriptor_free(arguments.y);
    return status;
}

/* Left to choose, version 3 puts channels last, which would cost a reorder on each side. So blocked images
 * come first, if there is generated code for them. That reads a picture's few channels as they are. */
static dnnl_status_t plan_convolution(Library *library, const Convolution *conv, dnnl_primitive_desc_t *plan)
{
    dnnl_format_tag_t blocked = blocked_tag(library);
    if (plan_in_layouts(library, conv, conv->in_channels <= 3 ? dnnl_nchw : blocked, blocked, plan) ==
        dnnl_success) {
        if (strncmp(method_of(*plan), "jit", 3) == 0)
            return dnnl_success;
        dnnl_primitive_desc_destroy(*plan);
    }
    Convolution wide = *conv;
    wide.is_bf16 = false;
    return conv->is_bf16 ? plan_convolution(library, &wide, plan)
                         : plan_in_layouts(library, conv, dnnl_format_tag_any, dnnl_format_tag_any, plan);
}

const Primitive *library_convolution(Library *library, const Convolution *convolution, Error *error)
{
    static const int names[][OPERAND_COUNT] = {
        [CONV_FORWARD] = {DNNL_ARG_SRC, DNNL_ARG_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_SCRATCHPAD},
        [CONV_GRAD_INPUT] = {DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, 0, DNNL_ARG_SCRATCHPAD},
        [CONV_GRAD_WEIGHT] = {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_BIAS,
                              DNNL_ARG_SCRATCHPAD},
    };
    int known = map_get_bytes(&library->primitive_index, convolution, sizeof *convolution);
    if (known != NONE)
        return library->primitives.items[known];
    dnnl_primitive_desc_t plan = NULL;
    if (!check(plan_convolution(library, convolution, &plan), "find a way to do this convolution", error))
        return NULL;
    return add_primitive(library, plan, names[convolution->pass], convolution, sizeof *convolution, error);
}

const Primitive *library_reorder(Library *library, Layout from, Layout to, Error *error)
{
    static const int names[OPERAND_COUNT] = {DNNL_ARG_FROM, DNNL_ARG_TO, 0, 0, DNNL_ARG_SCRATCHPAD};
    Layout key[] = {from, to};
    int known = map_get_bytes(&library->primitive_index, key, sizeof key);
    if (known != NONE)
        return library->primitives.items[known];
    Descriptor plain = plain_like(descriptor_of(library, from == PLAIN ? to : from));
    dnnl_primitive_desc_t plan = NULL;
    dnnl_status_t status = dnnl_reorder_primitive_desc_create(
        &plan, from == PLAIN ? plain : descriptor_of(library, from), library->engine,
        to == PLAIN ? plain : descriptor_of(library, to), library->engine, library->attributes);
    descriptor_free(plain);
    if (!check(status, "change a tensor's layout", error))
        return NULL;
    return add_primitive(library, plan, names, key, sizeof key, error);
}

bool library_run(Library *library, const Primitive *primitive, void *const addresses[OPERAND_COUNT],
                 Error *error)
{
    const PrimitiveHandles *handles = primitive->handles;
    for (int k = 0; k < handles->count; k++)
        if (!check(dnnl_memory_set_data_handle(handles->arguments[k].memory, addresses[handles->operands[k]]),
                   "take a tensor", error))
            return false;
    return check(dnnl_primitive_execute(handles->primitive, library->stream, handles->count,
                                        handles->arguments),
                 "run a kernel", error) &&
           check(dnnl_stream_wait(library->stream), "finish a kernel", error);
}
