/* The test double's cuDNN: graphs of one convolution. Its heuristic first offers engines that the plugin must
 * pass over, and it has none for a dilated convolution. */
#include <stdlib.h>
#include <string.h>

#include "tests/cuda/double_dnn.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

enum { NONDETERMINISTIC, FFT, WINOGRAD, SMALL_WINOGRAD, TENSOR_CORES, UNSUPPORTED, GREEDY, PLAIN, ENGINES };
enum { WORKSPACE_BYTES = 1000, MOST_SETTINGS = 8 };
enum { X, WEIGHT, Y, WINDOW, ALPHA, BETA, PARTS };

typedef struct {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    union {
        int64_t numbers[4];
        void *pointers[4];
        int choice;
        float real;
    };
} Setting;

typedef struct {
    cudnnBackendDescriptorType_t type;
    Setting settings[MOST_SETTINGS];
    int count, engine;
    bool is_final;
    const void *operation; /* of an engine's configuration */
} Object;

static const Setting *find(const Object *object, cudnnBackendAttributeName_t name,
                           cudnnBackendAttributeType_t type)
{
    REQUIRE(object && object->is_final);
    for (int k = 0; k < object->count; k++)
        if (object->settings[k].name == name && object->settings[k].type == type)
            return &object->settings[k];
    double_complain("every attribute that is needed is set, with its own type");
}
#define FIND(object, name, type) find(object, CUDNN_ATTR_##name, CUDNN_TYPE_##type)
#define LINK(object, name) ((const Object *)FIND(object, name, BACKEND_DESCRIPTOR)->pointers[0])

/* The operation's attributes, and which of its tensors it writes. */
static int parts_of(const Object *operation, const Setting *parts[PARTS])
{
#define OF(kind, name) CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_##name
#define NAMES(kind, x, w, y)                                                                                 \
    OF(kind, x), OF(kind, w), OF(kind, y), OF(kind, CONV_DESC), OF(kind, ALPHA), OF(kind, BETA)
    static const cudnnBackendAttributeName_t names[][PARTS] = {[X] = {NAMES(BWD_DATA, DX, W, DY)},
                                                               [WEIGHT] = {NAMES(BWD_FILTER, X, DW, DY)},
                                                               [Y] = {NAMES(FORWARD, X, W, Y)}};
    int written = WEIGHT;
    if (operation->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
        written = Y;
    else if (operation->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR)
        written = X;
    for (int k = 0; k < PARTS; k++)
        parts[k] =
            find(operation, names[written][k], k < ALPHA ? CUDNN_TYPE_BACKEND_DESCRIPTOR : CUDNN_TYPE_FLOAT);
    return written;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle)
{
    *handle = double_allocate(sizeof **handle);
    (*handle)->context = double_current();
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle)
{
    REQUIRE(handle->context == double_current());
    free(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream)
{
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

const char *cudnnGetErrorString(cudnnStatus_t status)
{
    return status ? "failure" : "success";
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *descriptor)
{
    Object *object = *descriptor = double_allocate(sizeof *object);
    object->type = type;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor)
{
    free(descriptor);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void *values)
{
    Object *object = descriptor;
    bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE ||
                   type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    REQUIRE(!object->is_final && object->count < MOST_SETTINGS && count >= 1 && count <= 4);
    Setting *setting = &object->settings[object->count++];
    *setting = (Setting){name, .type = type};
    memcpy(setting->numbers, values, (size_t)count * (is_wide ? 8 : 4));
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor)
{
    Object *object = descriptor;
    object->is_final = true;
    if (object->type != CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
        return CUDNN_STATUS_SUCCESS;
    cudnnHandle_t handle = FIND(object, EXECUTION_PLAN_HANDLE, HANDLE)->pointers[0];
    REQUIRE(handle->context == double_current());
    const Object *configuration = LINK(object, EXECUTION_PLAN_ENGINE_CONFIG);
    const Setting *parts[PARTS];
    parts_of(configuration->operation, parts);
    const int64_t *dilation = FIND(parts[WINDOW]->pointers[0], CONVOLUTION_DILATIONS, INT64)->numbers;
    object->engine = configuration->engine;
    object->is_final = object->engine != UNSUPPORTED && dilation[0] == 1 && dilation[1] == 1;
    return object->is_final ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}

static cudnnBackendNumericalNote_t note_of(int engine)
{
    switch (engine) {
    case NONDETERMINISTIC: return CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
    case FFT: return CUDNN_NUMERICAL_NOTE_FFT;
    case WINOGRAD: return CUDNN_NUMERICAL_NOTE_WINOGRAD;
    case SMALL_WINOGRAD: return CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4;
    case TENSOR_CORES: return CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    default: return CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP;
    }
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room, int64_t *count,
                                       void *values)
{
    const Object *object = descriptor;
    Object **objects = values;
    REQUIRE(object->is_final);
    *count = 1;
    if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS && type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        const Object *operation = LINK(LINK(object, ENGINEHEUR_OPERATION_GRAPH), OPERATIONGRAPH_OPS);
        *count = room && room < ENGINES ? room : ENGINES;
        for (int k = 0; room && k < *count; k++)
            *objects[k] = (Object){objects[k]->type, .engine = k, .is_final = true, .operation = operation};
    } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE && type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        **objects = (Object){(*objects)->type, .engine = object->engine, .is_final = true};
    } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE && type == CUDNN_TYPE_NUMERICAL_NOTE) {
        *(cudnnBackendNumericalNote_t *)values = note_of(object->engine);
    } else {
        REQUIRE(name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && type == CUDNN_TYPE_INT64);
        *(int64_t *)values = object->engine == GREEDY ? INT64_C(1) << 40 : WORKSPACE_BYTES;
    }
    return CUDNN_STATUS_SUCCESS;
}

typedef struct {
    float *tensors[3];
    int64_t dims[3][4], strides[3][4], stride[2], padding[2];
    int written;
    void *workspace;
} Convolution;

/* Each term ties one element of x, of the weight and of y; it adds the product of two to the third. */
static void convolve(void *arguments)
{
    const Convolution *job = arguments;
    const int64_t *x = job->dims[X], *weight = job->dims[WEIGHT], *y = job->dims[Y];
    memset(job->workspace, 0xFF, WORKSPACE_BYTES);
    memset(job->tensors[job->written], 0,
           (size_t)(job->dims[job->written][0] * job->strides[job->written][0]) * sizeof(float));
    int64_t taps = weight[1] * weight[2] * weight[3], filters_in_group = y[1] / (x[1] / weight[1]);
    for (int64_t term = 0; term < y[0] * y[1] * y[2] * y[3] * taps; term++) {
        int64_t out = term / taps, tap = term % taps, filter = out / y[3] / y[2] % y[1];
        int64_t indices[3][4] = {
            [WEIGHT] = {filter, tap / weight[3] / weight[2], tap / weight[3] % weight[2], tap % weight[3]},
            [Y] = {out / y[3] / y[2] / y[1], filter, out / y[3] % y[2], out % y[3]}};
        indices[X][0] = indices[Y][0];
        indices[X][1] = filter / filters_in_group * weight[1] + indices[WEIGHT][1];
        for (int k = 2; k < 4; k++)
            indices[X][k] = indices[Y][k] * job->stride[k - 2] + indices[WEIGHT][k] - job->padding[k - 2];
        if (indices[X][2] < 0 || indices[X][2] >= x[2] || indices[X][3] < 0 || indices[X][3] >= x[3])
            continue;
        float *at[] = {job->tensors[X], job->tensors[WEIGHT], job->tensors[Y]};
        for (int tensor = X; tensor <= Y; tensor++)
            for (int dim = 0; dim < 4; dim++)
                at[tensor] += indices[tensor][dim] * job->strides[tensor][dim];
        *at[job->written] += *at[(job->written + 1) % 3] * *at[(job->written + 2) % 3];
    }
}

static void bind_tensor(Convolution *job, int which, const Object *tensor, const Object *pack)
{
    memcpy(job->dims[which], FIND(tensor, TENSOR_DIMENSIONS, INT64)->numbers, sizeof job->dims[which]);
    memcpy(job->strides[which], FIND(tensor, TENSOR_STRIDES, INT64)->numbers, sizeof job->strides[which]);
    for (int k = 0; k < 3; k++)
        if (FIND(pack, VARIANT_PACK_UNIQUE_IDS, INT64)->numbers[k] ==
            FIND(tensor, TENSOR_UNIQUE_ID, INT64)->numbers[0])
            job->tensors[which] = FIND(pack, VARIANT_PACK_DATA_POINTERS, VOID_PTR)->pointers[k];
    size_t bytes = (size_t)(job->dims[which][0] * job->strides[which][0]) * sizeof(float);
    REQUIRE(FIND(tensor, TENSOR_DATA_TYPE, DATA_TYPE)->choice == CUDNN_DATA_FLOAT);
    REQUIRE(job->tensors[which] && double_is_on_device(job->tensors[which], bytes));
    REQUIRE((intptr_t)job->tensors[which] % FIND(tensor, TENSOR_BYTE_ALIGNMENT, INT64)->numbers[0] == 0);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack)
{
    const Object *configuration = LINK(plan, EXECUTION_PLAN_ENGINE_CONFIG);
    REQUIRE(configuration->engine == (getenv("DFRUN_TF32") ? TENSOR_CORES : PLAIN));
    const Setting *parts[PARTS];
    Convolution job = {.written = parts_of(configuration->operation, parts),
                       .workspace = FIND(pack, VARIANT_PACK_WORKSPACE, VOID_PTR)->pointers[0]};
    for (int k = X; k <= Y; k++)
        bind_tensor(&job, k, parts[k]->pointers[0], pack);
    const Object *window = parts[WINDOW]->pointers[0];
    memcpy(job.stride, FIND(window, CONVOLUTION_FILTER_STRIDES, INT64)->numbers, sizeof job.stride);
    memcpy(job.padding, FIND(window, CONVOLUTION_PRE_PADDINGS, INT64)->numbers, sizeof job.padding);
    REQUIRE(FIND(window, CONVOLUTION_CONV_MODE, CONVOLUTION_MODE)->choice == CUDNN_CROSS_CORRELATION);
    REQUIRE(parts[ALPHA]->real == 1 && parts[BETA]->real == 0);
    REQUIRE((uintptr_t)job.workspace % 256 == 0 && double_is_on_device(job.workspace, WORKSPACE_BYTES));
    double_queue(handle->stream, convolve, &job, sizeof job);
    return CUDNN_STATUS_SUCCESS;
}
