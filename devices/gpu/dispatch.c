/* Which function writes each op's recipe. */
#include <stdlib.h>

#include "devices/gpu/lowering.h"

#define BOTH_WORDS(op, y, dx) #op " " #op "_grad "

static const struct {
    LowerOp *lower;
    const char *ops; /* each between spaces */
} lowerings[] = {
    {lower_linear, " linear "},
    {lower_linear_grad_input, " linear_grad_input "},
    {lower_linear_grad_weight, " linear_grad_weight "},
    {lower_matmul, " matmul "},
    {lower_convolution, " conv2d conv2d_grad_input conv2d_grad_weight "},
    {lower_pool, " max_pool2d max_pool2d_grad avg_pool2d avg_pool2d_grad "},
    {lower_global_pool, " global_avg_pool "},
    {lower_global_pool_grad, " global_avg_pool_grad "},
    {lower_batch_norm_sums, " batch_norm_sums batch_norm_grad_sums "},
    {lower_batch_norm, " batch_norm batch_norm_apply batch_norm_grad_frozen batch_norm_grad_input "},
    {lower_batch_norm_track, " batch_norm_track "},
    {lower_layer_norm, " layer_norm rms_norm "},
    {lower_layer_norm_grad, " layer_norm_grad rms_norm_grad "},
    {lower_embedding, " embedding embedding_grad "},
    {lower_positional_embedding, " positional_embedding "},
    {lower_positional_embedding_grad, " positional_embedding_grad "},
    {lower_attention, " attention attention_grad "},
    {lower_map, " scale " EVERY_ACTIVATION(BOTH_WORDS)},
    {lower_map, " mse_loss l1_loss bce_with_logits mse_loss_grad l1_loss_grad bce_with_logits_grad "},
    {lower_softmax, " softmax softmax_grad log_softmax log_softmax_grad "},
    {lower_dropout, " dropout_apply "},
    {lower_arithmetic, " add average sub mul "},
    {lower_reduction, " mean sum sum_to "},
    {lower_broadcast, " broadcast "},
    {lower_concat, " concat "},
    {lower_slice, " slice slice_grad "},
    {lower_transpose, " transpose "},
    {lower_cross_entropy, " cross_entropy cross_entropy_grad accuracy "},
    {lower_cross_entropy_count, " cross_entropy_count "},
    {lower_accumulate, " accumulate "},
    {lower_update, " sum_of_squares sgd_update adam_update "},
    {lower_assign, " assign "},
};

static LowerOp *lowering_for(const char *op)
{
    for (int k = 0; k < COUNT_OF(lowerings); k++)
        for (const char *at = lowerings[k].ops; (at = strstr(at + 1, op));)
            if (at[-1] == ' ' && at[strlen(op)] == ' ')
                return lowerings[k].lower;
    return NULL;
}

bool gpu_prepare(DfrunDevice *device, const DfrunNode *node, DfrunKernel *kernel, DfrunError *error)
{
    LowerOp *lower = lowering_for(node->op);
    if (!lower)
        return true;
    Lowering *lowering = malloc(sizeof *lowering);
    if (!lowering)
        return gpu_fail(error, "out of host memory");
    *lowering = (Lowering){device, node, kernel, .error = error};
    kernel->method = "kernel";
    lower(lowering);
    if (lowering->has_failed) {
        gpu_discard(device, lowering);
        return false;
    }
    kernel->code = lowering;
    return true;
}
