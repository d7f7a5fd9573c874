/* Takes the place of dnn.c and rnn.c where cuDNN's headers are not installed. */
#include "devices/cuda/rnn.h"

const DnnPlan *dnn_plan(DfrunDevice *device, const DnnProblem *problem)
{
    (void)device, (void)problem;
    return NULL;
}

int64_t dnn_workspace_bytes(const DnnPlan *plan)
{
    (void)plan;
    return 0;
}

bool dnn_execute(DfrunDevice *device, const DnnPlan *plan, const CUdeviceptr tensors[CONV_TENSORS],
                 CUdeviceptr workspace, DnnVariantPack **pack, DfrunError *error)
{
    (void)device, (void)plan, (void)tensors, (void)workspace, (void)pack;
    return gpu_fail(error, "the plugin was built without cuDNN");
}

void dnn_free_pack(DnnVariantPack *pack)
{
    (void)pack;
}

void dnn_close(DfrunDevice *device)
{
    (void)device;
}

RnnPlan *rnn_plan(DfrunDevice *device, const DfrunNode *node, Direction direction)
{
    (void)device, (void)node, (void)direction;
    return NULL;
}

Lowering *rnn_lower(DfrunDevice *device, RnnPlan *plan, const DfrunNode *node, DfrunKernel *kernel,
                    DfrunError *error)
{
    (void)device, (void)plan, (void)node, (void)kernel;
    gpu_report(error, "the plugin was built without cuDNN");
    return NULL;
}

bool rnn_execute(DfrunDevice *device, const RnnPlan *plan, const DfrunOperands *operands, DfrunError *error)
{
    (void)device, (void)plan, (void)operands;
    return gpu_fail(error, "the plugin was built without cuDNN");
}

void rnn_free(DfrunDevice *device, RnnPlan *plan)
{
    (void)device, (void)plan;
}
