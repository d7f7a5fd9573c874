/* Convolutions and their gradients through cuDNN's graph API. Where cuDNN is missing, at build time or at run
 * time, there are no plans. */
#pragma once

#include "devices/cuda/context.h"
#include "devices/gpu/lowering.h"

enum { DNN_WORKSPACE_ALIGNMENT = 256 };

/* Compared by its bytes. cuDNN infers the groups from the channels of x and the weight. */
typedef struct {
    int64_t direction; /* a Direction */
    int64_t dims[CONV_TENSORS][4], stride[2], padding[2], dilation[2];
    int64_t alignment; /* in bytes, of all three tensors */
    int64_t allows_tensor_cores;
} DnnProblem;

typedef struct DnnPlan DnnPlan;
typedef struct DnnVariantPack DnnVariantPack;

/* NULL if cuDNN has no deterministic engine for it, or fails. The device keeps its plans until it closes. */
const DnnPlan *dnn_plan(DfrunDevice *device, const DnnProblem *problem);
int64_t dnn_workspace_bytes(const DnnPlan *plan);

/* Only queues the work. `*pack` is NULL the first time; cuDNN's variant pack keeps the addresses, which may
 * not change. */
bool dnn_execute(DfrunDevice *device, const DnnPlan *plan, const CUdeviceptr tensors[CONV_TENSORS],
                 CUdeviceptr workspace, DnnVariantPack **pack, DfrunError *error);
/* `pack` may be NULL. */
void dnn_free_pack(DnnVariantPack *pack);

void dnn_close(DfrunDevice *device);

/* For rnn.c. The handle is NULL without cuDNN; once there is one, the library is what dlopen gave. */
struct cudnnContext *dnn_handle(DfrunDevice *device);
void *dnn_library(void);
/* Whether a cudnnStatus_t is success; if not, the error says what to do. */
bool dnn_check(int status, DfrunError *error);
