/* Which function writes each op's recipe. */
#include <stdlib.h>

#include "devices/gpu/lowering.h"

#define BOTH_WORDS(op, y, dx) #op " " #op "_grad "

static const struct {
    Cook *cook;
    const char *ops; /* each between spaces */
} cooks[] = {
    {cook_linear, " linear "},
    {cook_linear_grad_input, " linear_grad_input "},
    {cook_linear_grad_weight, " linear_grad_weight "},
    {cook_matmul, " matmul "},
    {cook_convolution, " conv2d conv2d_grad_input conv2d_grad_weight "},
    {cook_pool, " max_pool2d max_pool2d_grad avg_pool2d avg_pool2d_grad "},
    {cook_global_pool, " global_avg_pool "},
    {cook_global_pool_grad, " global_avg_pool_grad "},
    {cook_norm_sums, " batch_norm_sums batch_norm_grad_sums "},
    {cook_norm, " batch_norm batch_norm_apply batch_norm_grad_frozen batch_norm_grad_input "},
    {cook_norm_track, " batch_norm_track "},
    {cook_line_norm, " layer_norm rms_norm "},
    {cook_line_norm_grad, " layer_norm_grad rms_norm_grad "},
    {cook_embedding, " embedding embedding_grad "},
    {cook_positions, " positional_embedding "},
    {cook_positions_grad, " positional_embedding_grad "},
    {cook_attention, " attention attention_grad "},
    {cook_map, " scale " EVERY_ACTIVATION(BOTH_WORDS)},
    {cook_map, " mse_loss l1_loss bce_with_logits mse_loss_grad l1_loss_grad bce_with_logits_grad "},
    {cook_softmax, " softmax softmax_grad log_softmax log_softmax_grad "},
    {cook_dropout, " dropout_apply "},
    {cook_arithmetic, " add average sub mul "},
    {cook_reduction, " mean sum sum_to "},
    {cook_broadcast, " broadcast "},
    {cook_concat, " concat "},
    {cook_slice, " slice slice_grad "},
    {cook_transpose, " transpose "},
    {cook_classes, " cross_entropy cross_entropy_grad accuracy "},
    {cook_class_count, " cross_entropy_count "},
    {cook_accumulate, " accumulate "},
    {cook_update, " sum_of_squares sgd_update adam_update "},
    {cook_assign, " assign "},
};

static Cook *cook_for(const char *op)
{
    for (int k = 0; k < COUNT_OF(cooks); k++)
        for (const char *at = cooks[k].ops; (at = strstr(at + 1, op));)
            if (at[-1] == ' ' && at[strlen(op)] == ' ')
                return cooks[k].cook;
    return NULL;
}

bool gpu_prepare(DfrunDevice *device, const DfrunNode *node, DfrunKernel *kernel, DfrunError *error)
{
    Cook *cook = cook_for(node->op);
    if (!cook)
        return true;
    Recipe *recipe = malloc(sizeof *recipe);
    if (!recipe)
        return gpu_fail(error, "out of host memory");
    *recipe = (Recipe){device, node, kernel, .error = error};
    kernel->method = "kernel";
    cook(recipe);
    if (recipe->has_failed) {
        gpu_discard(device, recipe);
        return false;
    }
    kernel->code = recipe;
    return true;
}
