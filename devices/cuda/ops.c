/* Gives convolutions to cuDNN where it takes them, and every other op to the shared recipes. */
#include <stdlib.h>

#include "devices/cuda/dnn.h"
#include "devices/gpu/lowering.h"

/* Where an op has each of cuDNN's tensors: an input's index, or its first output. */
enum { RESULT = -1 };
static const struct {
    const char *op;
    int places[3];
} convolutions[] = {
    [DNN_FORWARD] = {"conv2d", {[DNN_X] = 0, [DNN_WEIGHT] = 1, [DNN_Y] = RESULT}},
    [DNN_TO_INPUT] = {"conv2d_grad_input", {[DNN_X] = RESULT, [DNN_WEIGHT] = 1, [DNN_Y] = 0}},
    [DNN_TO_WEIGHT] = {"conv2d_grad_weight", {[DNN_X] = 1, [DNN_WEIGHT] = RESULT, [DNN_Y] = 0}},
};

typedef struct {
    void *lowering; /* the whole op, or what follows cuDNN's part */
    /* The rest is for cuDNN. Addresses are known only at the launch, so there is a plan for either case. */
    const int *places;
    const DnnPlan *aligned, *unaligned;
    DnnVariantPack *pack;
} PreparedOp;

static DnnProblem problem_of(const DfrunNode *node, int direction, int alignment)
{
    DnnProblem problem = {direction, .alignment = alignment};
    for (int k = DNN_X; k <= DNN_Y; k++) {
        int place = convolutions[direction].places[k];
        const DfrunTensor *tensor = place == RESULT ? node->outputs : &node->inputs[place];
        memcpy(problem.dims[k], tensor->dims, sizeof problem.dims[k]);
    }
    for (int axis = 0; axis < 2; axis++) {
        problem.stride[axis] = (int64_t)dfrun_number(node, "stride", axis);
        problem.padding[axis] = (int64_t)dfrun_number(node, "padding", axis);
        problem.dilation[axis] = max_i64((int64_t)dfrun_number(node, "dilation", axis), 1);
    }
    return problem;
}

static bool find_plans(DfrunDevice *device, const DfrunNode *node, PreparedOp *code)
{
    for (int direction = 0; direction < COUNT_OF(convolutions); direction++) {
        if (strcmp(node->op, convolutions[direction].op) != 0)
            continue;
        DnnProblem aligned = problem_of(node, direction, VECTOR_BYTES);
        DnnProblem unaligned = problem_of(node, direction, sizeof(float));
        aligned.allows_tensor_cores = unaligned.allows_tensor_cores =
            device->allows_tf32 || node->allows_bf16;
        if ((code->unaligned = dnn_plan(device, &unaligned)) && (code->aligned = dnn_plan(device, &aligned)))
            code->places = convolutions[direction].places;
    }
    return code->places != NULL;
}

/* The workspace comes first in the scratch space. The bias and its gradient are the shared kernels' work. */
static bool prepare_remainder(DfrunDevice *device, const DfrunNode *node, DfrunKernel *kernel,
                              PreparedOp *code, DfrunError *error)
{
    Lowering *lowering = code->lowering = malloc(sizeof *lowering);
    if (!lowering)
        return gpu_fail(error, "out of host memory");
    *lowering = (Lowering){device, node, kernel, .error = error};
    new_scratch(lowering, max_i64(dnn_workspace_bytes(code->aligned), dnn_workspace_bytes(code->unaligned)) +
                              DNN_WORKSPACE_ALIGNMENT);
    bool is_forward = code->places[DNN_Y] == RESULT;
    const DfrunTensor *y = is_forward ? node->outputs : node->inputs;
    if (is_forward)
        add_bias(lowering, output(lowering, 0), input(lowering, 2), y->dims[0], y->dims[1],
                 dims_product(y, 2, 4));
    else
        add_sum(lowering, output(lowering, 1), input(lowering, 0), y->dims[0], y->dims[1],
                dims_product(y, 2, 4), false);
    kernel->method = "cudnn";
    return !lowering->has_failed;
}

static bool prepare_shared(DfrunDevice *device, const DfrunNode *node, DfrunKernel *kernel, PreparedOp *code,
                           DfrunError *error)
{
    if (!gpu_prepare(device, node, kernel, error))
        return false;
    code->lowering = kernel->code;
    if (kernel->method == driver_gemm_method && !device->blas)
        kernel->method = "tiled";
    return true;
}

bool op_prepare(DfrunDevice *device, const DfrunNode *node, DfrunKernel *kernel, DfrunError *error)
{
    PreparedOp *code = calloc(1, sizeof *code);
    if (!code)
        return gpu_fail(error, "out of host memory");
    bool ok = cuda_enter(device, error) &&
              (find_plans(device, node, code) ? prepare_remainder(device, node, kernel, code, error)
                                              : prepare_shared(device, node, kernel, code, error));
    kernel->code = ok && code->lowering ? code : NULL;
    if (!kernel->code)
        op_discard(device, code);
    return ok;
}

static bool launch_convolution(DfrunDevice *device, PreparedOp *code, const DfrunOperands *operands,
                               DfrunError *error)
{
    CUdeviceptr tensors[3];
    bool is_aligned = true;
    for (int k = DNN_X; k <= DNN_Y; k++) {
        int place = code->places[k];
        tensors[k] = address_of(place == RESULT ? operands->outputs[0] : operands->inputs[place]);
        is_aligned &= tensors[k] % VECTOR_BYTES == 0;
    }
    int64_t workspace = round_up((int64_t)address_of(operands->scratch), DNN_WORKSPACE_ALIGNMENT);
    return dnn_execute(device, is_aligned ? code->aligned : code->unaligned, tensors, (CUdeviceptr)workspace,
                       &code->pack, error);
}

bool op_launch(DfrunDevice *device, void *code, const DfrunOperands *operands, DfrunError *error)
{
    PreparedOp *own = code;
    return cuda_enter(device, error) && (!own->places || launch_convolution(device, own, operands, error)) &&
           gpu_launch(device, own->lowering, operands, error);
}

void op_discard(DfrunDevice *device, void *code)
{
    PreparedOp *own = code;
    cuda_enter(device, IGNORED_ERROR);
    dnn_free_pack(own->pack);
    if (own->lowering)
        gpu_discard(device, own->lowering);
    free(own);
}
