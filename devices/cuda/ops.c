/* Gives convolutions and recurrent layers to cuDNN where it takes them, and all else to the shared lowerings.
 */
#include <stdlib.h>

#include "devices/cuda/rnn.h"
#include "devices/gpu/lower/recurrent.h"

/* What DfrunKernel.code points to. */
typedef struct {
    Lowering *lowering; /* the whole op, or what follows cuDNN's part */
    /* Addresses are known only at the launch, so there is a plan for either alignment. `aligned` is NULL
     * unless cuDNN has both. */
    const DnnPlan *aligned, *unaligned;
    DnnVariantPack *pack;
    RnnPlan *recurrence; /* or NULL */
} PreparedOp;

static const DnnPlan *find_plan(DfrunDevice *device, const DfrunNode *node, Direction direction,
                                int alignment)
{
    DnnProblem problem = {direction, .alignment = alignment,
                          .allows_tensor_cores = device->allows_tf32 || node->allows_bf16};
    for (int k = 0; k < CONV_TENSORS; k++) {
        const DfrunTensor *tensor = tensor_of(node, convolution_operand(direction, k));
        memcpy(problem.dims[k], tensor->dims, sizeof problem.dims[k]);
    }
    for (int axis = 0; axis < 2; axis++) {
        problem.stride[axis] = (int64_t)dfrun_number(node, "stride", axis);
        problem.padding[axis] = (int64_t)dfrun_number(node, "padding", axis);
        problem.dilation[axis] = max_i64((int64_t)dfrun_number(node, "dilation", axis), 1);
    }
    return dnn_plan(device, &problem);
}

static void find_plans(DfrunDevice *device, const DfrunNode *node, Direction direction, PreparedOp *prepared)
{
    prepared->unaligned = find_plan(device, node, direction, sizeof(float));
    if (prepared->unaligned)
        prepared->aligned = find_plan(device, node, direction, VECTOR_BYTES);
}

/* cuDNN's workspace comes first in the scratch space. The bias and its gradient are the shared kernels' work.
 */
static void prepare_with_dnn(DfrunDevice *device, const GpuOp *op, const DfrunNode *node, DfrunKernel *kernel,
                             PreparedOp *prepared, DfrunError *error)
{
    int64_t workspace_bytes =
        max_i64(dnn_workspace_bytes(prepared->aligned), dnn_workspace_bytes(prepared->unaligned));
    kernel->scratch_bytes = (size_t)round_up(workspace_bytes + DNN_WORKSPACE_ALIGNMENT, SCRATCH_ALIGNMENT);
    GpuOp bias_only = {op->name, lower_convolution_bias, op->variant};
    prepared->lowering = gpu_lower(device, &bias_only, node, kernel, error);
    kernel->method = "cudnn";
}

bool op_prepare(DfrunDevice *device, const DfrunNode *node, DfrunKernel *kernel, DfrunError *error)
{
    if (!cuda_enter(device, error))
        return false;
    const GpuOp *op = gpu_find_op(node->op);
    if (!op)
        return true; /* declined, as in gpu_prepare */
    PreparedOp *prepared = calloc(1, sizeof *prepared);
    if (!prepared)
        return gpu_fail(error, "out of host memory");
    if (op->lower == lower_convolution)
        find_plans(device, node, op->variant.direction, prepared);
    if (op->lower == lower_recurrent)
        prepared->recurrence = rnn_plan(device, node, op->variant.direction);
    if (prepared->aligned)
        prepare_with_dnn(device, op, node, kernel, prepared, error);
    else if (prepared->recurrence)
        prepared->lowering = rnn_lower(device, prepared->recurrence, node, kernel, error);
    else
        prepared->lowering = gpu_lower(device, op, node, kernel, error);
    if (!prepared->lowering) {
        rnn_free(device, prepared->recurrence);
        free(prepared);
        return false;
    }
    if (kernel->method == driver_gemm_method && !device->blas)
        kernel->method = "tiled";
    kernel->code = prepared;
    return true;
}

static bool launch_convolution(DfrunDevice *device, PreparedOp *prepared, const DfrunOperands *operands,
                               DfrunError *error)
{
    const Lowering *lowering = prepared->lowering;
    CUdeviceptr tensors[CONV_TENSORS];
    const DnnPlan *plan = prepared->aligned;
    for (int k = 0; k < CONV_TENSORS; k++) {
        BufferRef operand = convolution_operand(lowering->variant.direction, k);
        tensors[k] = address_of(region_of(lowering, operands, operand));
        if (tensors[k] % VECTOR_BYTES != 0)
            plan = prepared->unaligned;
    }
    int64_t workspace = round_up((int64_t)address_of(operands->scratch), DNN_WORKSPACE_ALIGNMENT);
    return dnn_execute(device, plan, tensors, (CUdeviceptr)workspace, &prepared->pack, error);
}

bool op_launch(DfrunDevice *device, void *code, const DfrunOperands *operands, DfrunError *error)
{
    PreparedOp *prepared = code;
    if (!cuda_enter(device, error))
        return false;
    if (prepared->aligned && !launch_convolution(device, prepared, operands, error))
        return false;
    if (prepared->recurrence && !rnn_execute(device, prepared->recurrence, operands, error))
        return false;
    return gpu_launch(device, prepared->lowering, operands, error);
}

void op_discard(DfrunDevice *device, void *code)
{
    PreparedOp *prepared = code;
    cuda_enter(device, IGNORED_ERROR);
    dnn_free_pack(prepared->pack);
    rnn_free(device, prepared->recurrence);
    gpu_discard(device, prepared->lowering);
    free(prepared);
}
