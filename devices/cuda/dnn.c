#include "devices/cuda/dnn.h"

#include <cudnn.h>
#include <stdlib.h>

#include "base/common.h"

/* An engine may have this much workspace, besides room for two copies of its tensors in another layout. */
enum { SPARE_WORKSPACE_BYTES = 64 << 20 };
enum { MOST_CANDIDATES = 64, MOST_NOTES = 32 };

/* clang-format off */
#define DNN_FUNCTIONS(X) \
    X(cudnnCreate) X(cudnnDestroy) X(cudnnSetStream) X(cudnnGetErrorString) \
    X(cudnnBackendCreateDescriptor) X(cudnnBackendDestroyDescriptor) X(cudnnBackendSetAttribute) \
    X(cudnnBackendGetAttribute) X(cudnnBackendFinalize) X(cudnnBackendExecute)
/* clang-format on */

static struct {
    DNN_FUNCTIONS(FUNCTION_FIELD)
} dnn;
static void *library;
static bool is_loaded;

typedef cudnnBackendDescriptor_t Descriptor;

/* A descriptor may refer to those it was made from, so a plan keeps them all, the newest first. */
typedef struct Owned {
    struct Owned *next;
    Descriptor descriptor;
} Owned;

struct DnnPlan {
    DnnPlan *next;
    DnnProblem problem;
    Owned *owned;
    Descriptor execution; /* NULL if cuDNN declined */
    int64_t workspace_bytes;
};

struct Dnn {
    cudnnHandle_t handle;
    DnnPlan *plans;
};

typedef struct {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    const void *values;
} DnnAttribute;

#define DNN_ATTRIBUTE(name, type, count, values)                                                             \
    ((DnnAttribute){CUDNN_ATTR_##name, CUDNN_TYPE_##type, count, values})

static const int64_t tensor_ids[] = {[CONV_X] = 'x', [CONV_WEIGHT] = 'w', [CONV_Y] = 'y'};

static void load_once(void)
{
    static const char *const names[] = {"libcudnn.so.9", NULL};
    static const char *const symbols[] = {DNN_FUNCTIONS(FUNCTION_SYMBOL) NULL};
    library = environment_is("DFRUN_CUDNN", "0") ? NULL : library_find(names);
    is_loaded = library_bind(library, symbols, &dnn);
}

/* Not before an op needs it, since cuDNN is large. Some of its engines need cuBLASLt. */
static void try_open_dnn(DfrunDevice *device)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (device->has_tried_dnn || !device->blas)
        return;
    device->has_tried_dnn = true;
    pthread_once(&once, load_once);
    cudnnHandle_t handle;
    if (!is_loaded || dnn.cudnnCreate(&handle) != CUDNN_STATUS_SUCCESS)
        return;
    if (dnn.cudnnSetStream(handle, device->compute) == CUDNN_STATUS_SUCCESS)
        device->dnn = calloc(1, sizeof *device->dnn);
    if (device->dnn)
        device->dnn->handle = handle;
    else
        dnn.cudnnDestroy(handle);
}

struct cudnnContext *dnn_handle(DfrunDevice *device)
{
    try_open_dnn(device);
    return device->dnn ? device->dnn->handle : NULL;
}

void *dnn_library(void)
{
    return library;
}

bool dnn_check(int status, DfrunError *error)
{
    return status == CUDNN_STATUS_SUCCESS ||
           gpu_fail(error, "cuDNN gave %s; CUDNN_LOGLEVEL_DBG=2 shows why, and DFRUN_CUDNN=0 does without it",
                    dnn.cudnnGetErrorString(status));
}

static void destroy_owned(DnnPlan *plan)
{
    while (plan->owned) {
        Owned *owned = plan->owned;
        plan->owned = owned->next;
        dnn.cudnnBackendDestroyDescriptor(owned->descriptor);
        free(owned);
    }
}

void dnn_close(DfrunDevice *device)
{
    if (!device->dnn)
        return;
    while (device->dnn->plans) {
        DnnPlan *plan = device->dnn->plans;
        device->dnn->plans = plan->next;
        destroy_owned(plan);
        free(plan);
    }
    dnn.cudnnDestroy(device->dnn->handle);
    free(device->dnn);
}

/* NULL on failure, as from every function below that gives a descriptor. */
static Descriptor create_descriptor(DnnPlan *plan, cudnnBackendDescriptorType_t type)
{
    Owned *owned = malloc(sizeof *owned);
    if (!owned || dnn.cudnnBackendCreateDescriptor(type, &owned->descriptor) != CUDNN_STATUS_SUCCESS) {
        free(owned);
        return NULL;
    }
    owned->next = plan->owned;
    plan->owned = owned;
    return owned->descriptor;
}

static cudnnStatus_t finalize(Descriptor descriptor, const DnnAttribute *attributes, int count)
{
    cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
    for (const DnnAttribute *own = attributes; own < attributes + count && status == CUDNN_STATUS_SUCCESS;
         own++)
        status = dnn.cudnnBackendSetAttribute(descriptor, own->name, own->type, own->count, own->values);
    return status == CUDNN_STATUS_SUCCESS ? dnn.cudnnBackendFinalize(descriptor) : status;
}

static Descriptor make_descriptor(DnnPlan *plan, cudnnBackendDescriptorType_t type,
                                  const DnnAttribute *attributes, int count)
{
    Descriptor descriptor = create_descriptor(plan, type);
    return descriptor && finalize(descriptor, attributes, count) == CUDNN_STATUS_SUCCESS ? descriptor : NULL;
}

/* Returns how many values it wrote, or -1. Descriptors among them must have been created beforehand. */
static int64_t get_attribute(Descriptor descriptor, cudnnBackendAttributeName_t name,
                             cudnnBackendAttributeType_t type, int64_t room, void *values)
{
    int64_t count = 0;
    if (dnn.cudnnBackendGetAttribute(descriptor, name, type, room, &count, values) != CUDNN_STATUS_SUCCESS)
        return -1;
    return min_i64(count, room);
}

static Descriptor describe_tensor(DnnPlan *plan, int which)
{
    const int64_t *dims = plan->problem.dims[which];
    const int64_t strides[] = {dims[1] * dims[2] * dims[3], dims[2] * dims[3], dims[3], 1};
    const DnnAttribute attributes[] = {
        DNN_ATTRIBUTE(TENSOR_DATA_TYPE, DATA_TYPE, 1, &(cudnnDataType_t){CUDNN_DATA_FLOAT}),
        DNN_ATTRIBUTE(TENSOR_DIMENSIONS, INT64, 4, dims),
        DNN_ATTRIBUTE(TENSOR_STRIDES, INT64, 4, strides),
        DNN_ATTRIBUTE(TENSOR_UNIQUE_ID, INT64, 1, &tensor_ids[which]),
        DNN_ATTRIBUTE(TENSOR_BYTE_ALIGNMENT, INT64, 1, &plan->problem.alignment),
    };
    return make_descriptor(plan, CUDNN_BACKEND_TENSOR_DESCRIPTOR, attributes, COUNT_OF(attributes));
}

static Descriptor describe_window(DnnPlan *plan)
{
    const DnnAttribute attributes[] = {
        DNN_ATTRIBUTE(CONVOLUTION_COMP_TYPE, DATA_TYPE, 1, &(cudnnDataType_t){CUDNN_DATA_FLOAT}),
        DNN_ATTRIBUTE(CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, 1, &(int){CUDNN_CROSS_CORRELATION}),
        DNN_ATTRIBUTE(CONVOLUTION_SPATIAL_DIMS, INT64, 1, &(int64_t){2}),
        DNN_ATTRIBUTE(CONVOLUTION_PRE_PADDINGS, INT64, 2, plan->problem.padding),
        DNN_ATTRIBUTE(CONVOLUTION_POST_PADDINGS, INT64, 2, plan->problem.padding),
        DNN_ATTRIBUTE(CONVOLUTION_DILATIONS, INT64, 2, plan->problem.dilation),
        DNN_ATTRIBUTE(CONVOLUTION_FILTER_STRIDES, INT64, 2, plan->problem.stride),
    };
    return make_descriptor(plan, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR, attributes, COUNT_OF(attributes));
}

static Descriptor describe_operation(DnnPlan *plan)
{
#define OF(kind, name) CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_##name
#define FORM(type, kind, x, weight, y)                                                                       \
    {                                                                                                        \
        CUDNN_BACKEND_OPERATION_CONVOLUTION_##type##_DESCRIPTOR, OF(kind, ALPHA), OF(kind, BETA),            \
            {OF(kind, x), OF(kind, weight), OF(kind, y), OF(kind, CONV_DESC)},                               \
    }
    /* cuDNN has one kind of operation for each direction, with attributes of its own. */
    static const struct Form {
        cudnnBackendDescriptorType_t type;
        cudnnBackendAttributeName_t alpha, beta, parts[4];
    } forms[] = {
        [FORWARD] = FORM(FORWARD, FORWARD, X, W, Y),
        [GRAD_INPUT] = FORM(BACKWARD_DATA, BWD_DATA, DX, W, DY),
        [GRAD_WEIGHT] = FORM(BACKWARD_FILTER, BWD_FILTER, X, DW, DY),
    };
    const struct Form *form = &forms[plan->problem.direction];
    Descriptor parts[4];
    DnnAttribute attributes[6] = {[4] = {form->alpha, CUDNN_TYPE_FLOAT, 1, &(float){1}},
                                  [5] = {form->beta, CUDNN_TYPE_FLOAT, 1, &(float){0}}};
    for (int k = 0; k < 4; k++) {
        parts[k] = k <= CONV_Y ? describe_tensor(plan, k) : describe_window(plan);
        if (!parts[k])
            return NULL;
        attributes[k] = (DnnAttribute){form->parts[k], CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &parts[k]};
    }
    return make_descriptor(plan, form->type, attributes, COUNT_OF(attributes));
}

/* The handle attributes are marked as deprecated in later versions of cuDNN 9, but early ones need them. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static Descriptor describe_graph(const DfrunDevice *device, DnnPlan *plan)
{
    Descriptor operation = describe_operation(plan);
    const DnnAttribute attributes[] = {
        DNN_ATTRIBUTE(OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 1, &operation),
        DNN_ATTRIBUTE(OPERATIONGRAPH_HANDLE, HANDLE, 1, &device->dnn->handle),
    };
    return operation ? make_descriptor(plan, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, attributes,
                                       COUNT_OF(attributes))
                     : NULL;
}

/* Tensor cores take floats as TF32. FFTs and Winograd's method turn exact zeros into rounding noise, for
 * which a ReLU would pass gradients. */
static bool rules_out(cudnnBackendNumericalNote_t note, const DnnProblem *problem)
{
    switch (note) {
    case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
    case CUDNN_NUMERICAL_NOTE_FFT:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13: return true;
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE: return !problem->allows_tensor_cores;
    default: return false;
    }
}

static bool is_exact_enough(DnnPlan *plan, Descriptor configuration)
{
    Descriptor engine = create_descriptor(plan, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    if (!engine || get_attribute(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                 &engine) < 0)
        return false;
    cudnnBackendNumericalNote_t notes[MOST_NOTES];
    int64_t count =
        get_attribute(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, MOST_NOTES, notes);
    for (int64_t k = 0; k < count; k++)
        if (rules_out(notes[k], &plan->problem))
            return false;
    return count >= 0;
}

static int64_t workspace_limit(const DnnProblem *problem)
{
    int64_t floats = 0;
    for (int k = CONV_X; k <= CONV_Y; k++)
        floats += problem->dims[k][0] * problem->dims[k][1] * problem->dims[k][2] * problem->dims[k][3];
    return SPARE_WORKSPACE_BYTES + 2 * floats * (int64_t)sizeof(float);
}

/* Only finalizing a plan shows whether its engine supports the problem. */
static Descriptor try_engine(const DfrunDevice *device, DnnPlan *plan, Descriptor configuration)
{
    const DnnAttribute attributes[] = {
        DNN_ATTRIBUTE(EXECUTION_PLAN_HANDLE, HANDLE, 1, &device->dnn->handle),
        DNN_ATTRIBUTE(EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR, 1, &configuration),
    };
    Descriptor execution =
        make_descriptor(plan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, attributes, COUNT_OF(attributes));
    if (!execution)
        return NULL;
    int64_t count = get_attribute(execution, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
                                  &plan->workspace_bytes);
    return count >= 0 && plan->workspace_bytes <= workspace_limit(&plan->problem) ? execution : NULL;
}

/* The first that will do, in the heuristic's order. Nothing is timed, so every run chooses alike. */
static Descriptor choose_engine(const DfrunDevice *device, DnnPlan *plan, Descriptor graph,
                                cudnnBackendHeurMode_t mode)
{
    const DnnAttribute attributes[] = {
        DNN_ATTRIBUTE(ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, &graph),
        DNN_ATTRIBUTE(ENGINEHEUR_MODE, HEUR_MODE, 1, &mode),
    };
    Descriptor heuristic =
        make_descriptor(plan, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, attributes, COUNT_OF(attributes));
    int64_t count = 0;
    if (!heuristic ||
        dnn.cudnnBackendGetAttribute(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                     0, &count, NULL) != CUDNN_STATUS_SUCCESS)
        return NULL;
    Descriptor candidates[MOST_CANDIDATES] = {0}, execution = NULL;
    count = min_i64(count, MOST_CANDIDATES);
    for (int64_t k = 0; k < count; k++) {
        candidates[k] = create_descriptor(plan, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
        if (!candidates[k])
            return NULL;
    }
    count = get_attribute(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, count,
                          candidates);
    for (int64_t k = 0; k < count && !execution; k++)
        if (is_exact_enough(plan, candidates[k]))
            execution = try_engine(device, plan, candidates[k]);
    return execution;
}

/* A problem that cuDNN declines is kept too, so that it is asked only once. NULL without memory. */
static DnnPlan *add_plan(DfrunDevice *device, const DnnProblem *problem)
{
    DnnPlan *plan = malloc(sizeof *plan);
    if (!plan)
        return NULL;
    *plan = (DnnPlan){device->dnn->plans, *problem, .owned = NULL};
    device->dnn->plans = plan;
    Descriptor graph = describe_graph(device, plan);
    if (graph)
        plan->execution = choose_engine(device, plan, graph, CUDNN_HEUR_MODE_A);
    if (graph && !plan->execution)
        plan->execution = choose_engine(device, plan, graph, CUDNN_HEUR_MODE_FALLBACK);
    if (!plan->execution)
        destroy_owned(plan);
    return plan;
}

const DnnPlan *dnn_plan(DfrunDevice *device, const DnnProblem *problem)
{
    if (!dnn_handle(device))
        return NULL;
    DnnPlan *plan = device->dnn->plans;
    while (plan && memcmp(&plan->problem, problem, sizeof *problem) != 0)
        plan = plan->next;
    if (!plan)
        plan = add_plan(device, problem);
    return plan && plan->execution ? plan : NULL;
}

int64_t dnn_workspace_bytes(const DnnPlan *plan)
{
    return plan->workspace_bytes;
}

/* A variant pack binds the graph's tensors to addresses. A DnnVariantPack is its descriptor. */
static cudnnStatus_t make_variant_pack(const CUdeviceptr tensors[CONV_TENSORS], CUdeviceptr workspace,
                                       DnnVariantPack **pack)
{
    void *pointers[] = {as_pointer(tensors[CONV_X]), as_pointer(tensors[CONV_WEIGHT]),
                        as_pointer(tensors[CONV_Y])};
    const DnnAttribute attributes[] = {
        DNN_ATTRIBUTE(VARIANT_PACK_DATA_POINTERS, VOID_PTR, 3, pointers),
        DNN_ATTRIBUTE(VARIANT_PACK_UNIQUE_IDS, INT64, 3, tensor_ids),
        DNN_ATTRIBUTE(VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &(void *){as_pointer(workspace)}),
    };
    Descriptor descriptor;
    cudnnStatus_t status =
        dnn.cudnnBackendCreateDescriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &descriptor);
    if (status != CUDNN_STATUS_SUCCESS)
        return status;
    *pack = (DnnVariantPack *)descriptor;
    return finalize(descriptor, attributes, COUNT_OF(attributes));
}

bool dnn_execute(DfrunDevice *device, const DnnPlan *plan, const CUdeviceptr tensors[CONV_TENSORS],
                 CUdeviceptr workspace, DnnVariantPack **pack, DfrunError *error)
{
    cudnnStatus_t status = *pack ? CUDNN_STATUS_SUCCESS : make_variant_pack(tensors, workspace, pack);
    if (status == CUDNN_STATUS_SUCCESS)
        status = dnn.cudnnBackendExecute(device->dnn->handle, plan->execution, (Descriptor)*pack);
    return dnn_check(status, error);
}

void dnn_free_pack(DnnVariantPack *pack)
{
    if (pack)
        dnn.cudnnBackendDestroyDescriptor((Descriptor)pack);
}
