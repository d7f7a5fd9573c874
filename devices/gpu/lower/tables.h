/* The rows that each file of this folder has. */
#pragma once

#include "devices/gpu/compiler/lowering.h"

extern const GpuOp gpu_attention_ops[], gpu_batch_norm_ops[], gpu_cache_ops[], gpu_convolution_ops[],
    gpu_dense_ops[], gpu_embedding_ops[], gpu_formula_ops[], gpu_layer_norm_ops[], gpu_loss_ops[],
    gpu_pooling_ops[], gpu_random_ops[], gpu_recurrent_ops[], gpu_softmax_ops[], gpu_movement_ops[],
    gpu_update_ops[], gpu_upsample_ops[];
