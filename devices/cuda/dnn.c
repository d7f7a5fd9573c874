#include "devices/cuda/dnn.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The handle attributes are marked as deprecated in later versions of cuDNN 9, but early ones need them. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

enum { MOST_OPERATIONS = 64, MOST_BINDINGS = 32, MOST_CANDIDATES = 64, MOST_NOTES = 32 };

/* clang-format off */
#define DNN_FUNCTIONS(X) \
    X(cudnnCreate) X(cudnnDestroy) X(cudnnSetStream) X(cudnnGetVersion) X(cudnnGetCudartVersion) \
    X(cudnnGetErrorString) X(cudnnGetLastErrorString) \
    X(cudnnBackendCreateDescriptor) X(cudnnBackendDestroyDescriptor) X(cudnnBackendSetAttribute) \
    X(cudnnBackendGetAttribute) X(cudnnBackendFinalize) X(cudnnBackendExecute)
/* clang-format on */

static struct {
    DNN_FUNCTIONS(FUNCTION_FIELD)
} dnn;
static void *library;
static const char *absence; /* why there is no cuDNN, or NULL */

/* An execution plan, which equal graphs share, since cuDNN may compile for seconds to make one. */
typedef struct Execution {
    struct Execution *next;
    char *signature; /* all that was described */
    size_t signature_size;
    DnnDescriptor *descriptors; /* all are kept, since one may refer to those that it was made from */
    int descriptor_count;
    LibraryAnswer answer; /* whose plan is cuDNN's */
} Execution;

typedef struct {
    cudnnHandle_t handle;
    Execution *executions;
} Dnn;

typedef struct {
    int64_t id, offset;
    int operand; /* or NONE, and then: */
    float number;
} Binding;

struct DnnGraph {
    Execution *execution; /* its own until dnn_finish, and then the device's */
    Binding bindings[MOST_BINDINGS];
    int binding_count;
    size_t zeroed_words; /* of the workspace, before each run */

    /* Until dnn_finish: */
    Dnn *owner;
    LibraryAnswer *answer;
    FILE *signature;
    DnnDescriptor operations[MOST_OPERATIONS];
    int operation_count;
};

/* cuDNN opens these by name when an engine needs them, which finds what is loaded already. */
static bool load_companion(const char *stem, void *(*find)(const char *const *names))
{
    char name[64];
    snprintf(name, sizeof name, "%s.so.%zu", stem, dnn.cudnnGetCudartVersion() / 1000);
    return find((const char *const[]){name, NULL}) != NULL;
}

static void load_once(void)
{
    static const char *const names[] = {"libcudnn.so.9", NULL};
    static const char *const symbols[] = {DNN_FUNCTIONS(FUNCTION_SYMBOL) NULL};
    absence = environment_is("DFRUN_CUDNN", "0")    ? "DFRUN_CUDNN=0"
              : environment_is("DFRUN_CUBLAS", "0") ? "DFRUN_CUBLAS=0"
                                                    : NULL;
    if (absence)
        return;
    library = library_find(names);
    library_load_parts(library, "libcudnn_{graph,ops,*}.so.9"); /* the others link to those two */
    if (!library_bind(library, symbols, &dnn))
        absence = "libcudnn.so.9 was not found";
    else if (!load_companion("libcublasLt", library_find))
        absence = "the cuBLASLt that it needs was not found";
    else
        load_companion("libnvrtc", library_find_nvrtc);
}

bool dnn_decline(LibraryAnswer *answer, const char *reason)
{
    if (!*answer->reason)
        snprintf(answer->reason, sizeof answer->reason, "%s", reason);
    return false;
}

/* cuDNN's last message, which reading clears, may have many lines of the form "Reason: TEXT at: CONDITION".
 * The first is the cause. */
static void explain(LibraryAnswer *answer, const char *what)
{
    char message[4096] = "", reason[sizeof answer->reason];
    dnn.cudnnGetLastErrorString(message, sizeof message);
    char *cause = strstr(message, "Reason: ");
    cause = cause ? cause + strlen("Reason: ") : message;
    cause[strcspn(cause, "\n")] = '\0';
    char *condition = strstr(cause, " at: ");
    if (condition)
        *condition = '\0';
    snprintf(reason, sizeof reason, "%s%s%.180s", what, *cause ? ": " : "", cause);
    dnn_decline(answer, reason);
}

bool dnn_accepts(cudnnStatus_t status, LibraryAnswer *answer)
{
    if (status != CUDNN_STATUS_SUCCESS)
        explain(answer, dnn.cudnnGetErrorString(status));
    return status == CUDNN_STATUS_SUCCESS;
}

bool dnn_check(cudnnStatus_t status, DfrunError *error)
{
    LibraryAnswer answer = {0};
    return dnn_accepts(status, &answer) ||
           gpu_fail(error,
                    "cuDNN gave %s; CUDNN_LOGLEVEL_DBG=2 shows more, and DFRUN_CUDNN=0 does without it",
                    answer.reason);
}

static void free_execution(Execution *execution)
{
    while (execution->descriptor_count > 0)
        dnn.cudnnBackendDestroyDescriptor(execution->descriptors[--execution->descriptor_count]);
    free(execution->descriptors);
    free(execution->signature);
    free(execution);
}

static void close_dnn(DfrunDevice *device, void *state)
{
    (void)device;
    Dnn *own = state;
    while (own->executions) {
        Execution *execution = own->executions;
        own->executions = execution->next;
        free_execution(execution);
    }
    dnn.cudnnDestroy(own->handle);
    free(own);
}

static void open_dnn(DfrunDevice *device, LibraryAnswer *answer)
{
    Dnn *own = calloc(1, sizeof *own);
    if (!own)
        dnn_decline(answer, "out of host memory");
    else if (!dnn_accepts(dnn.cudnnCreate(&own->handle), answer))
        free(own);
    else if (!dnn_accepts(dnn.cudnnSetStream(own->handle, device->streams[KERNEL_QUEUE]), answer))
        close_dnn(device, own);
    else
        device->libraries[SLOT_CUDNN] = (LibrarySlot){own, close_dnn};
}

static Dnn *dnn_of(const DfrunDevice *device)
{
    return device->libraries[SLOT_CUDNN].state;
}

/* cuDNN is large, so it is not loaded before a problem needs it. */
cudnnHandle_t dnn_handle(DfrunDevice *device, LibraryAnswer *answer)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    DfrunError error = {""};
    if (absence || !cuda_enter(device, &error)) {
        dnn_decline(answer, absence ? absence : error.text);
        return NULL;
    }
    if (!dnn_of(device))
        open_dnn(device, answer);
    return dnn_of(device) ? dnn_of(device)->handle : NULL;
}

size_t dnn_version(void)
{
    return dnn.cudnnGetVersion();
}

void *dnn_library(void)
{
    return library;
}

DnnGraph *dnn_begin(DfrunDevice *device, LibraryAnswer *answer)
{
    if (!dnn_handle(device, answer))
        return NULL;
    DnnGraph *graph = malloc(sizeof *graph);
    Execution *execution = graph ? calloc(1, sizeof *execution) : NULL;
    FILE *signature = execution ? open_memstream(&execution->signature, &execution->signature_size) : NULL;
    if (!signature) {
        free(execution);
        free(graph);
        dnn_decline(answer, "out of host memory");
        return NULL;
    }
    *graph = (DnnGraph){execution, .owner = dnn_of(device), .answer = answer, .signature = signature};
    return graph;
}

static DnnDescriptor create(Execution *execution, cudnnBackendDescriptorType_t type, LibraryAnswer *answer)
{
    DnnDescriptor *all =
        reallocarray(execution->descriptors, (size_t)execution->descriptor_count + 1, sizeof *all);
    if (!all) {
        dnn_decline(answer, "out of host memory");
        return NULL;
    }
    execution->descriptors = all;
    return dnn_accepts(dnn.cudnnBackendCreateDescriptor(type, &all[execution->descriptor_count]), answer)
               ? all[execution->descriptor_count++]
               : NULL;
}

static cudnnStatus_t finalize(DnnDescriptor descriptor, const DnnAttribute *attributes, int count)
{
    cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
    for (const DnnAttribute *own = attributes; own < attributes + count && status == CUDNN_STATUS_SUCCESS;
         own++)
        if (own->values)
            status = dnn.cudnnBackendSetAttribute(descriptor, own->name, own->type, own->count, own->values);
    return status == CUDNN_STATUS_SUCCESS ? dnn.cudnnBackendFinalize(descriptor) : status;
}

static DnnDescriptor make(Execution *execution, cudnnBackendDescriptorType_t type,
                          const DnnAttribute *attributes, int count, LibraryAnswer *answer)
{
    DnnDescriptor descriptor = create(execution, type, answer);
    return descriptor && dnn_accepts(finalize(descriptor, attributes, count), answer) ? descriptor : NULL;
}

static size_t size_of_value(cudnnBackendAttributeType_t type)
{
    switch (type) {
    case CUDNN_TYPE_BOOLEAN:
    case CUDNN_TYPE_CHAR: return 1;
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_VOID_PTR: return 8;
    case CUDNN_TYPE_FRACTION: return sizeof(cudnnFraction_t);
    default: return 4;
    }
}

/* A descriptor is signed by its number. */
static void sign(const DnnGraph *graph, const DnnAttribute *attribute)
{
    fprintf(graph->signature, " %d*%d=", (int)attribute->name, (int)attribute->count);
    if (attribute->type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        fwrite(attribute->values, size_of_value(attribute->type), (size_t)attribute->count, graph->signature);
        return;
    }
    for (int64_t k = 0; k < attribute->count; k++)
        for (int number = 0; number < graph->execution->descriptor_count; number++)
            if (graph->execution->descriptors[number] == ((const DnnDescriptor *)attribute->values)[k])
                fprintf(graph->signature, "%d,", number);
}

static bool has_failed(const DnnGraph *graph)
{
    return !graph || *graph->answer->reason;
}

DnnDescriptor dnn_describe(DnnGraph *graph, cudnnBackendDescriptorType_t type, const DnnAttribute *attributes,
                           int count)
{
    if (has_failed(graph))
        return NULL;
    fprintf(graph->signature, "\n%d", (int)type);
    for (int k = 0; k < count; k++)
        if (attributes[k].values)
            sign(graph, &attributes[k]);
    return make(graph->execution, type, attributes, count, graph->answer);
}

static bool has_room(const DnnGraph *graph, int count, int room)
{
    return count < room || dnn_decline(graph->answer, "the graph is too large");
}

void dnn_add_operation(DnnGraph *graph, DnnDescriptor operation)
{
    if (!has_failed(graph) && has_room(graph, graph->operation_count, MOST_OPERATIONS))
        graph->operations[graph->operation_count++] = operation;
}

/* A virtual tensor has no binding. */
static DnnDescriptor describe_tensor(DnnGraph *graph, DnnTensor tensor, const Binding *binding)
{
    if (has_failed(graph) || !has_room(graph, graph->binding_count, MOST_BINDINGS))
        return NULL;
    int64_t id = graph->execution->descriptor_count + 1;
    if (binding) {
        graph->bindings[graph->binding_count] = *binding;
        graph->bindings[graph->binding_count++].id = id;
    }
    return DNN_DESCRIBE(
        graph, TENSOR, DNN_INTEGER(TENSOR_UNIQUE_ID, id),
        DNN_CHOICE(TENSOR_DATA_TYPE, DATA_TYPE, tensor.type),
        DNN_ATTRIBUTE(TENSOR_DIMENSIONS, INT64, DNN_RANK, tensor.dims),
        DNN_ATTRIBUTE(TENSOR_STRIDES, INT64, DNN_RANK, tensor.strides),
        DNN_INTEGER(TENSOR_BYTE_ALIGNMENT,
                    tensor.alignment ? min_i64(tensor.alignment, VECTOR_BYTES) : VECTOR_BYTES),
        DNN_ATTRIBUTE(TENSOR_IS_VIRTUAL, BOOLEAN, 1, &(bool){!binding}),
        DNN_ATTRIBUTE(TENSOR_IS_BY_VALUE, BOOLEAN, 1, &(bool){binding && binding->operand == NONE}));
}

DnnDescriptor dnn_operand(DnnGraph *graph, DnnTensor tensor, int operand, int64_t offset)
{
    return describe_tensor(graph, tensor, &(Binding){.offset = offset, .operand = operand});
}

DnnDescriptor dnn_virtual(DnnGraph *graph, DnnTensor tensor)
{
    return describe_tensor(graph, tensor, NULL);
}

DnnDescriptor dnn_float(DnnGraph *graph, float number)
{
    return describe_tensor(graph, (DnnTensor){CUDNN_DATA_FLOAT, {1, 1, 1, 1}, {1, 1, 1, 1}, sizeof number},
                           &(Binding){.operand = NONE, .number = number});
}

/* Gives how many values it wrote, or -1; without room, how many there are. Descriptors among them must have
 * been created beforehand. */
static int64_t get(DnnDescriptor descriptor, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t room, void *values, LibraryAnswer *answer)
{
    int64_t count = 0;
    if (!descriptor ||
        !dnn_accepts(dnn.cudnnBackendGetAttribute(descriptor, name, type, room, &count, values), answer))
        return -1;
    return room ? min_i64(count, room) : count;
}
#define GET(descriptor, name, type, room, values, answer)                                                    \
    get(descriptor, CUDNN_ATTR_##name, CUDNN_TYPE_##type, room, values, answer)

/* FFTs and Winograd's method turn exact zeros into rounding noise, for which a ReLU would pass gradients. */
static const char *objection_to(cudnnBackendNumericalNote_t note, DnnLimits limits)
{
    switch (note) {
    case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC: return "its engine is nondeterministic";
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION: return "its engine lowers the precision";
    case CUDNN_NUMERICAL_NOTE_FFT:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13: return "its engine does not keep exact zeros";
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE: return limits.allows_tensor_cores ? NULL : "its engine uses TF32";
    default: return NULL;
    }
}

static bool is_exact_enough(Execution *execution, DnnDescriptor configuration, DnnLimits limits)
{
    LibraryAnswer *answer = &execution->answer;
    DnnDescriptor engine = create(execution, CUDNN_BACKEND_ENGINE_DESCRIPTOR, answer);
    if (!engine || GET(configuration, ENGINECFG_ENGINE, BACKEND_DESCRIPTOR, 1, &engine, answer) < 0)
        return false;
    cudnnBackendNumericalNote_t notes[MOST_NOTES];
    int64_t count = GET(engine, ENGINE_NUMERICAL_NOTE, NUMERICAL_NOTE, MOST_NOTES, notes, answer);
    for (int64_t k = 0; k < count; k++)
        if (objection_to(notes[k], limits))
            return dnn_decline(answer, objection_to(notes[k], limits));
    return count >= 0;
}

/* Only finalizing a plan shows whether its engine supports the graph. */
static void try_engine(const DnnGraph *graph, DnnDescriptor configuration, DnnLimits limits)
{
    LibraryAnswer *answer = &graph->execution->answer;
    DnnDescriptor plan =
        make(graph->execution, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
             DNN_ATTRIBUTES(DNN_ATTRIBUTE(EXECUTION_PLAN_HANDLE, HANDLE, 1, &graph->owner->handle),
                            DNN_LINK(EXECUTION_PLAN_ENGINE_CONFIG, configuration)),
             answer);
    int64_t bytes = 0;
    if (GET(plan, EXECUTION_PLAN_WORKSPACE_SIZE, INT64, 1, &bytes, answer) < 0)
        return;
    if (bytes > limits.most_workspace_bytes)
        dnn_decline(answer, "its engine needs too much workspace");
    else
        *answer = (LibraryAnswer){plan, bytes ? (size_t)bytes + DNN_WORKSPACE_ALIGNMENT : 0};
}

/* The first that will do, in the heuristic's order; else the first one's fault is the reason. Nothing is
 * timed, so every run chooses alike. */
static void choose_engine(const DnnGraph *graph, DnnDescriptor operations, cudnnBackendHeurMode_t mode,
                          DnnLimits limits)
{
    Execution *execution = graph->execution;
    LibraryAnswer *answer = &execution->answer;
    DnnDescriptor heuristic = make(execution, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                                   DNN_ATTRIBUTES(DNN_LINK(ENGINEHEUR_OPERATION_GRAPH, operations),
                                                  DNN_CHOICE(ENGINEHEUR_MODE, HEUR_MODE, mode)),
                                   answer);
    DnnDescriptor candidates[MOST_CANDIDATES] = {0};
    int64_t count =
        min_i64(GET(heuristic, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, 0, NULL, answer), MOST_CANDIDATES);
    for (int64_t k = 0; k < count; k++) {
        candidates[k] = create(execution, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, answer);
        if (!candidates[k])
            return;
    }
    if (count > 0)
        count = GET(heuristic, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, count, candidates, answer);
    if (count == 0)
        explain(answer, "it has no engine");
    for (int64_t k = 0; k < count && !answer->plan; k++)
        if (is_exact_enough(execution, candidates[k], limits))
            try_engine(graph, candidates[k], limits);
}

/* Takes over the graph's execution. One that cuDNN declines is kept too, so that it is asked only once. */
static Execution *shared_execution(const DnnGraph *graph, DnnDescriptor operations, DnnLimits limits)
{
    Execution *own = graph->execution;
    for (Execution *known = graph->owner->executions; known; known = known->next)
        if (known->signature_size == own->signature_size &&
            memcmp(known->signature, own->signature, own->signature_size) == 0) {
            free_execution(own);
            return known;
        }
    choose_engine(graph, operations, CUDNN_HEUR_MODE_A, limits);
    if (!own->answer.plan)
        choose_engine(graph, operations, CUDNN_HEUR_MODE_FALLBACK, limits);
    own->next = graph->owner->executions;
    graph->owner->executions = own;
    return own;
}

void dnn_finish(DnnGraph *graph, DnnLimits limits)
{
    if (!graph)
        return;
    LibraryAnswer *answer = graph->answer;
    DnnDescriptor operations = DNN_DESCRIBE(
        graph, OPERATIONGRAPH, DNN_ATTRIBUTE(OPERATIONGRAPH_HANDLE, HANDLE, 1, &graph->owner->handle),
        DNN_ATTRIBUTE(OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, graph->operation_count, graph->operations));
    fprintf(graph->signature, "\n%d %lld", limits.allows_tensor_cores,
            (long long)limits.most_workspace_bytes);
    bool is_whole = !ferror(graph->signature);
    if (fclose(graph->signature) != 0 || !is_whole)
        dnn_decline(answer, "out of host memory");
    if (has_failed(graph)) {
        free_execution(graph->execution);
    } else {
        graph->execution = shared_execution(graph, operations, limits);
        *answer = graph->execution->answer;
        if (limits.zeroes_workspace && answer->workspace_bytes)
            graph->zeroed_words = (answer->workspace_bytes - DNN_WORKSPACE_ALIGNMENT + 3) / 4;
    }
    if (answer->plan)
        answer->plan = graph;
    else
        free(graph);
}

/* A variant pack binds the graph's tensors to addresses. */
bool dnn_run(DfrunDevice *device, void *plan, const DfrunRegion *operands, DfrunRegion workspace,
             DfrunError *error)
{
    DnnGraph *graph = plan;
    int64_t ids[MOST_BINDINGS];
    void *pointers[MOST_BINDINGS], *space = workspace.memory ? dnn_workspace(workspace, 0) : NULL;
    for (int k = 0; k < graph->binding_count; k++) {
        Binding *binding = &graph->bindings[k];
        ids[k] = binding->id;
        pointers[k] = binding->operand == NONE
                          ? &binding->number
                          : as_pointer(address_of(operands[binding->operand]) + (CUdeviceptr)binding->offset);
    }
    DnnDescriptor pack;
    if (!cuda_enter(device, error) ||
        (graph->zeroed_words && !CUDA_CALL(error, cuMemsetD32Async, (uintptr_t)space, 0, graph->zeroed_words,
                                           device->streams[KERNEL_QUEUE])) ||
        !dnn_check(dnn.cudnnBackendCreateDescriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack), error))
        return false;
    cudnnStatus_t status = finalize(
        pack,
        DNN_ATTRIBUTES(DNN_ATTRIBUTE(VARIANT_PACK_DATA_POINTERS, VOID_PTR, graph->binding_count, pointers),
                       DNN_ATTRIBUTE(VARIANT_PACK_UNIQUE_IDS, INT64, graph->binding_count, ids),
                       DNN_ATTRIBUTE(VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &space)));
    if (status == CUDNN_STATUS_SUCCESS)
        status = dnn.cudnnBackendExecute(dnn_of(device)->handle, graph->execution->answer.plan, pack);
    bool ok = dnn_check(status, error);
    dnn.cudnnBackendDestroyDescriptor(pack);
    return ok;
}

void dnn_release(DfrunDevice *device, void *plan)
{
    (void)device;
    free(plan);
}
