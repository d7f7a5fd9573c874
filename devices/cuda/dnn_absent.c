/* Takes the place of dnn.c where cuDNN's headers are not installed. */
#include "devices/cuda/dnn.h"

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
