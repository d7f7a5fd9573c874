/* cuDNN runs one layer forwards, on time-major steps and with its weights in one space, so shared kernels and
 * copies rearrange the operands around it. Its reserve space has a size of its own choosing, which a plan of
 * ours cannot hold between two nodes: the gradient runs the forward pass again to fill it. */
#include "devices/cuda/rnn.h"

#include <cudnn.h>
#include <stdlib.h>

#include "devices/gpu/lower/recurrent.h"

/* clang-format off */
#define RNN_FUNCTIONS(X) \
    X(cudnnCreateDropoutDescriptor) X(cudnnSetDropoutDescriptor) X(cudnnDestroyDropoutDescriptor) \
    X(cudnnCreateTensorDescriptor) X(cudnnSetTensorNdDescriptor) X(cudnnDestroyTensorDescriptor) \
    X(cudnnCreateRNNDescriptor) X(cudnnSetRNNDescriptor_v8) X(cudnnDestroyRNNDescriptor) \
    X(cudnnCreateRNNDataDescriptor) X(cudnnSetRNNDataDescriptor) X(cudnnDestroyRNNDataDescriptor) \
    X(cudnnGetRNNWeightSpaceSize) X(cudnnGetRNNTempSpaceSizes) X(cudnnGetRNNWeightParams) \
    X(cudnnRNNForward) X(cudnnRNNBackwardData_v8) X(cudnnRNNBackwardWeights_v8)
/* clang-format on */

static struct {
    RNN_FUNCTIONS(FUNCTION_FIELD)
} rnn;
static bool is_loaded;

/* What cuDNN works on, all in the scratch space. */
enum { X, Y, DX, DY, WEIGHTS, DWEIGHTS, WORK, RESERVE, SPACES };
/* The first is that of h and c. cuDNN fills in the others, for a gate's weight and bias. */
enum { STATE, MATRIX, BIAS, TENSORS };

struct RnnPlan {
    RecurrentLayer layer;
    cudnnHandle_t handle;
    cudnnDropoutDescriptor_t dropout;
    cudnnRNNDescriptor_t cell;
    cudnnRNNDataDescriptor_t steps[2]; /* of X and Y */
    cudnnTensorDescriptor_t tensors[TENSORS];
    size_t bytes[SPACES]; /* from WEIGHTS on */
    BufferRef spaces[SPACES];
    Lowering *before;
};

#define SUCCEEDS(function, ...) (rnn.function(__VA_ARGS__) == CUDNN_STATUS_SUCCESS)
#define RNN_CALL(error, function, ...) dnn_check(rnn.function(__VA_ARGS__), error)

static void load_once(void)
{
    static const char *const symbols[] = {RNN_FUNCTIONS(FUNCTION_SYMBOL) NULL};
    is_loaded = library_bind(dnn_library(), symbols, &rnn);
}

static cudnnForwardMode_t forward_mode(const RnnPlan *plan)
{
    return plan->layer.is_gradient ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE;
}

/* The default math lets tensor cores take floats as TF32. */
static bool describe_cell(RnnPlan *plan, bool allows_tensor_cores)
{
    const RecurrentLayer *layer = &plan->layer;
    int hidden = (int)layer->hidden, rows = (int)layer->rows;
    for (int k = 0; k < TENSORS; k++)
        if (!SUCCEEDS(cudnnCreateTensorDescriptor, &plan->tensors[k]))
            return false;
    return SUCCEEDS(cudnnSetTensorNdDescriptor, plan->tensors[STATE], CUDNN_DATA_FLOAT, 3,
                    (int[]){1, rows, hidden}, (int[]){rows * hidden, hidden, 1}) &&
           SUCCEEDS(cudnnCreateDropoutDescriptor, &plan->dropout) &&
           SUCCEEDS(cudnnSetDropoutDescriptor, plan->dropout, plan->handle, 0, NULL, 0, 0) &&
           SUCCEEDS(cudnnCreateRNNDescriptor, &plan->cell) &&
           SUCCEEDS(cudnnSetRNNDescriptor_v8, plan->cell, CUDNN_RNN_ALGO_STANDARD,
                    layer->gates == LSTM_GATES ? CUDNN_LSTM : CUDNN_GRU, CUDNN_RNN_DOUBLE_BIAS,
                    CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT, CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT,
                    allows_tensor_cores ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH, (int)layer->features, hidden,
                    hidden, 1, plan->dropout, CUDNN_RNN_PADDED_IO_DISABLED);
}

/* Packed sequences of one length are plain [length, rows, width]. */
static bool describe_steps(RnnPlan *plan)
{
    const RecurrentLayer *layer = &plan->layer;
    int *lengths = malloc((size_t)layer->rows * sizeof *lengths);
    bool ok = lengths != NULL;
    for (int64_t row = 0; ok && row < layer->rows; row++)
        lengths[row] = (int)layer->length;
    for (int k = X; ok && k <= Y; k++)
        ok = SUCCEEDS(cudnnCreateRNNDataDescriptor, &plan->steps[k]) &&
             SUCCEEDS(cudnnSetRNNDataDescriptor, plan->steps[k], CUDNN_DATA_FLOAT,
                      CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED, (int)layer->length, (int)layer->rows,
                      (int)(k == X ? layer->features : layer->hidden), lengths, NULL);
    free(lengths);
    return ok;
}

/* cuDNN counts in ints. */
static bool is_small_enough(const RecurrentLayer *layer)
{
    double gates = (double)(layer->gates * layer->hidden), widest = gates + (double)layer->features;
    return (double)(layer->rows * layer->length) * widest <= INT32_MAX && gates * widest <= INT32_MAX;
}

RnnPlan *rnn_plan(DfrunDevice *device, const DfrunNode *node, Direction direction)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    RecurrentLayer layer = recurrent_layer(node, direction);
    cudnnHandle_t handle = is_small_enough(&layer) ? dnn_handle(device) : NULL;
    if (handle)
        pthread_once(&once, load_once);
    RnnPlan *plan = handle && is_loaded ? malloc(sizeof *plan) : NULL;
    if (!plan)
        return NULL;
    *plan = (RnnPlan){layer, handle};
    if (describe_cell(plan, device->allows_tf32 || node->allows_bf16) && describe_steps(plan) &&
        SUCCEEDS(cudnnGetRNNWeightSpaceSize, handle, plan->cell, &plan->bytes[WEIGHTS]) &&
        SUCCEEDS(cudnnGetRNNTempSpaceSizes, handle, plan->cell, forward_mode(plan), plan->steps[X],
                 &plan->bytes[WORK], &plan->bytes[RESERVE]))
        return plan;
    rnn_free(device, plan);
    return NULL;
}

static void lower_nothing(Lowering *lowering)
{
    (void)lowering;
}

static void lower_before(Lowering *lowering, RnnPlan *plan)
{
    const RecurrentLayer *layer = &plan->layer;
    int64_t step_bytes = layer->length * layer->rows * (int64_t)sizeof(float);
    plan->spaces[X] = add_to_steps(lowering, layer, layer->x, 0);
    plan->spaces[Y] = new_scratch(lowering, step_bytes * layer->hidden);
    if (layer->is_gradient) {
        plan->spaces[DX] = new_scratch(lowering, step_bytes * layer->features);
        plan->spaces[DY] = add_to_steps(lowering, layer, layer->dy, 0);
    }
    plan->bytes[DWEIGHTS] = layer->dweights[0].source == FROM_NOWHERE ? 0 : plan->bytes[WEIGHTS];
    for (int k = WEIGHTS; k < SPACES; k++)
        if (plan->bytes[k] > 0)
            plan->spaces[k] = new_scratch(lowering, (int64_t)plan->bytes[k] + DNN_WORKSPACE_ALIGNMENT);
    /* cuDNN can only add to the weights' gradients. */
    if (plan->bytes[DWEIGHTS] > 0)
        add_zeroing(lowering, plan->spaces[DWEIGHTS],
                    (int64_t)((plan->bytes[DWEIGHTS] + DNN_WORKSPACE_ALIGNMENT) / sizeof(float)));
}

Lowering *rnn_lower(DfrunDevice *device, RnnPlan *plan, const DfrunNode *node, DfrunKernel *kernel,
                    DfrunError *error)
{
    static const GpuOp empty = {"", lower_nothing};
    plan->before = gpu_lower(device, &empty, node, kernel, error);
    Lowering *after = plan->before ? gpu_lower(device, &empty, node, kernel, error) : NULL;
    if (!after)
        return NULL;
    const RecurrentLayer *layer = &plan->layer;
    lower_before(plan->before, plan);
    add_from_steps(after, layer, layer->is_gradient ? layer->dx : layer->y,
                   plan->spaces[layer->is_gradient ? DX : Y]);
    kernel->method = "cudnn";
    if (!plan->before->has_failed && !after->has_failed)
        return after;
    gpu_discard(device, after);
    return NULL;
}

/* Copies the weights into their space, or their gradients out of theirs, a gate at a time. cuDNN numbers the
 * gates as PyTorch orders them, those of the input and then those of the state. */
static bool copy_weights(DfrunDevice *device, const RnnPlan *plan, const DfrunOperands *operands, void *space,
                         bool is_gradient, DfrunError *error)
{
    const RecurrentLayer *layer = &plan->layer;
    for (int id = 0; id < 2 * layer->gates; id++) {
        void *parts[2] = {NULL, NULL};
        if (!RNN_CALL(error, cudnnGetRNNWeightParams, plan->handle, plan->cell, 0, plan->bytes[WEIGHTS],
                      space, id, plan->tensors[MATRIX], &parts[0], plan->tensors[BIAS], &parts[1]))
            return false;
        bool is_of_state = id >= layer->gates;
        int64_t floats[] = {layer->hidden * (is_of_state ? layer->hidden : layer->features), layer->hidden};
        for (int k = 0; k < 2; k++) {
            int which = (k ? BIAS_IH : WEIGHT_IH) + is_of_state;
            BufferRef tensor = is_gradient ? layer->dweights[which] : layer->weights[which];
            CUdeviceptr theirs = (uintptr_t)parts[k],
                        ours = address_of(region_of(plan->before, operands,
                                                    offset_by(tensor, id % layer->gates * floats[k])));
            if (!CUDA_CALL(error, cuMemcpyDtoDAsync, is_gradient ? ours : theirs, is_gradient ? theirs : ours,
                           (size_t)floats[k] * sizeof(float), device->compute))
                return false;
        }
    }
    return true;
}

/* Without states to start from, cuDNN takes zeros. It needs no lengths on the device. */
bool rnn_execute(DfrunDevice *device, const RnnPlan *plan, const DfrunOperands *operands, DfrunError *error)
{
    void *at[SPACES] = {0};
    for (int k = 0; k < SPACES; k++) {
        DfrunRegion region = region_of(plan->before, operands, plan->spaces[k]);
        if (region.memory)
            at[k] = as_pointer((CUdeviceptr)round_up((int64_t)address_of(region),
                                                     k < WEIGHTS ? 1 : DNN_WORKSPACE_ALIGNMENT));
    }
    const size_t *bytes = plan->bytes;
    cudnnRNNDataDescriptor_t x = plan->steps[X], y = plan->steps[Y];
    cudnnTensorDescriptor_t state = plan->tensors[STATE];
    bool ok = gpu_launch(device, plan->before, operands, error) &&
              copy_weights(device, plan, operands, at[WEIGHTS], false, error) &&
              RNN_CALL(error, cudnnRNNForward, plan->handle, plan->cell, forward_mode(plan), NULL, x, at[X],
                       y, at[Y], state, NULL, NULL, state, NULL, NULL, bytes[WEIGHTS], at[WEIGHTS],
                       bytes[WORK], at[WORK], bytes[RESERVE], at[RESERVE]);
    if (ok && plan->layer.is_gradient)
        ok = RNN_CALL(error, cudnnRNNBackwardData_v8, plan->handle, plan->cell, NULL, y, at[Y], at[DY], x,
                      at[DX], state, NULL, NULL, NULL, state, NULL, NULL, NULL, bytes[WEIGHTS], at[WEIGHTS],
                      bytes[WORK], at[WORK], bytes[RESERVE], at[RESERVE]);
    if (ok && at[DWEIGHTS])
        ok = RNN_CALL(error, cudnnRNNBackwardWeights_v8, plan->handle, plan->cell, CUDNN_WGRAD_MODE_ADD, NULL,
                      x, at[X], state, NULL, y, at[Y], bytes[DWEIGHTS], at[DWEIGHTS], bytes[WORK], at[WORK],
                      bytes[RESERVE], at[RESERVE]) &&
             copy_weights(device, plan, operands, at[DWEIGHTS], true, error);
    return ok;
}

void rnn_free(DfrunDevice *device, RnnPlan *plan)
{
    if (!plan)
        return;
    if (plan->before)
        gpu_discard(device, plan->before);
    for (int k = X; k <= Y && plan->steps[k]; k++)
        rnn.cudnnDestroyRNNDataDescriptor(plan->steps[k]);
    if (plan->cell)
        rnn.cudnnDestroyRNNDescriptor(plan->cell);
    if (plan->dropout)
        rnn.cudnnDestroyDropoutDescriptor(plan->dropout);
    for (int k = 0; k < TENSORS && plan->tensors[k]; k++)
        rnn.cudnnDestroyTensorDescriptor(plan->tensors[k]);
    free(plan);
}
