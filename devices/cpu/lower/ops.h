/* Each op's lowering: the function that builds the kernel of a fusion group anchored at that op. */
#pragma once

#include "devices/cpu/compiler/layouts.h"

typedef void LowerOp(Lowering *lowering);

/* batch_norm.c */
LowerOp lower_batch_norm, lower_batch_norm_grad;
/* convolution.c */
LowerOp lower_convolution;
/* copies.c */
LowerOp lower_alias, lower_assign;
/* elementwise.c */
LowerOp lower_relu_grad, lower_accumulate, lower_uniform, lower_dropout;
/* formulas.c */
LowerOp lower_map, lower_reduce;
/* gemm.c */
LowerOp lower_linear, lower_linear_grad_input, lower_linear_grad_weight, lower_matmul;
/* linear_loss.c */
LowerOp lower_linear_loss;
/* losses.c */
LowerOp lower_softmax, lower_softmax_grad, lower_loss, lower_loss_grad, lower_class_count;
/* pooling.c */
LowerOp lower_pool, lower_pool_grad;
/* sequences.c */
LowerOp lower_embedding, lower_embedding_grad, lower_shift, lower_positional_embedding, lower_rotate_halves;
LowerOp lower_layer_norm, lower_layer_norm_grad, lower_attention, lower_cached_attention;
/* strided.c */
LowerOp lower_concat, lower_slice, lower_slice_grad, lower_transpose;
/* updates.c */
LowerOp lower_sum_of_squares, lower_sgd_update, lower_adam_update, lower_ema_update;
/* upsample.c */
LowerOp lower_upsample;
