/* Recurrent layers and their gradients through cuDNN's RNN API. Where cuDNN is missing, there are no plans.
 */
#pragma once

#include "devices/cuda/dnn.h"

typedef struct RnnPlan RnnPlan;

/* For one node, and the caller's to free. NULL if cuDNN declines, or fails. */
RnnPlan *rnn_plan(DfrunDevice *device, const DfrunNode *node, Direction direction);
/* As gpu_lower. It gives what follows cuDNN's part; the plan keeps what comes before. */
Lowering *rnn_lower(DfrunDevice *device, RnnPlan *plan, const DfrunNode *node, DfrunKernel *kernel,
                    DfrunError *error);
/* Only queues the work. */
bool rnn_execute(DfrunDevice *device, const RnnPlan *plan, const DfrunOperands *operands, DfrunError *error);
/* `plan` may be NULL. */
void rnn_free(DfrunDevice *device, RnnPlan *plan);
