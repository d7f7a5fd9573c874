#include "devices/cpu/lower/table.h"

#include "devices/cpu/lower/recurrent.h"
#include "graph/elementwise.h"

static const struct {
    const Op *op;
    LowerOp *lower;
} lowerings[] = {{&op_relu_grad, lower_relu_grad},
                 {&op_reduce, lower_reduce},
                 {&op_linear, lower_linear},
                 {&op_linear_grad_input, lower_linear_grad_input},
                 {&op_linear_grad_weight, lower_linear_grad_weight},
                 {&op_matmul, lower_matmul},
                 {&op_conv2d, lower_convolution},
                 {&op_conv2d_grad_input, lower_convolution},
                 {&op_conv2d_grad_weight, lower_convolution},
                 {&op_max_pool2d, lower_pool},
                 {&op_max_pool2d_grad, lower_pool_grad},
                 {&op_avg_pool2d, lower_pool},
                 {&op_avg_pool2d_grad, lower_pool_grad},
                 {&op_global_avg_pool, lower_pool},
                 {&op_global_avg_pool_grad, lower_pool_grad},
                 {&op_upsample, lower_upsample},
                 {&op_upsample_grad, lower_upsample},
                 {&op_batch_norm, lower_batch_norm},
                 {&op_batch_norm_grad_frozen, lower_batch_norm},
                 {&op_batch_norm_sums, lower_batch_norm},
                 {&op_batch_norm_apply, lower_batch_norm},
                 {&op_batch_norm_track, lower_batch_norm},
                 {&op_batch_norm_grad_sums, lower_batch_norm_grad},
                 {&op_batch_norm_grad_input, lower_batch_norm_grad},
                 {&op_layer_norm, lower_layer_norm},
                 {&op_layer_norm_grad, lower_layer_norm_grad},
                 {&op_rms_norm, lower_layer_norm},
                 {&op_rms_norm_grad, lower_layer_norm_grad},
                 {&op_embedding, lower_embedding},
                 {&op_embedding_grad, lower_embedding_grad},
                 {&op_shift, lower_shift},
                 {&op_positional_embedding, lower_positional_embedding},
                 {&op_positional_embedding_grad, lower_positional_embedding},
                 {&op_rotate_halves, lower_rotate_halves},
                 {&op_attention, lower_attention},
                 {&op_attention_grad, lower_attention},
                 {&op_grouped_attention, lower_attention},
                 {&op_grouped_attention_grad, lower_attention},
                 {&op_cached_attention, lower_cached_attention},
                 {&op_softmax, lower_softmax},
                 {&op_softmax_grad, lower_softmax_grad},
                 {&op_log_softmax, lower_softmax},
                 {&op_log_softmax_grad, lower_softmax_grad},
                 {&op_dropout, lower_alias},
                 {&op_dropout_apply, lower_dropout},
                 {&op_uniform, lower_uniform},
                 {&op_concat, lower_concat},
                 {&op_slice, lower_slice},
                 {&op_slice_grad, lower_slice_grad},
                 {&op_transpose, lower_transpose},
                 {&op_reshape, lower_alias},
                 {&op_flatten, lower_alias},
                 {&op_identity, lower_alias},
                 {&op_stop_gradient, lower_alias},
                 {&op_cross_entropy, lower_loss},
                 {&op_cross_entropy_count, lower_class_count},
                 {&op_cross_entropy_grad, lower_loss_grad},
                 {&op_weighted_cross_entropy, lower_loss},
                 {&op_weighted_cross_entropy_count, lower_class_count},
                 {&op_weighted_cross_entropy_grad, lower_loss_grad},
                 {&op_linear_cross_entropy, lower_linear_loss},
                 {&op_linear_cross_entropy_grad, lower_linear_loss},
                 {&op_accuracy, lower_loss},
                 {&op_accumulate, lower_accumulate},
                 {&op_sum_of_squares, lower_sum_of_squares},
                 {&op_sgd_update, lower_sgd_update},
                 {&op_adam_update, lower_adam_update},
                 {&op_ema_update, lower_ema_update},
                 {&op_assign, lower_assign},
                 RECURRENT_LOWERINGS};

LowerOp *lowering_for(const Node *node)
{
    for (int k = 0; k < COUNT_OF(lowerings); k++)
        if (lowerings[k].op == node->op)
            return lowerings[k].lower;
    return node_is_elementwise(node) ? lower_map : NULL;
}

bool cpu_has_kernel(const Node *node)
{
    return lowering_for(node) != NULL;
}
