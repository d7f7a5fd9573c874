/* The table of the ops that GPUs run. This is the only place that looks at an op's name. */
#include "devices/gpu/lower/recurrent.h"
#include "devices/gpu/lowering.h"

/* clang-format off */
/* In the order of graph/ops/ops.h, which lists each op's operands. */
static const GpuOp ops[] = {
    {"map",                       lower_map},
    {"reduce",                    lower_reduce},

    {"linear",                    lower_linear},
    {"linear_grad_input",         lower_linear_grad_input},
    {"linear_grad_weight",        lower_linear_grad_weight},
    {"matmul",                    lower_matmul},

    {"conv2d",                    lower_convolution,         {.direction = FORWARD}},
    {"conv2d_grad_input",         lower_convolution,         {.direction = GRAD_INPUT}},
    {"conv2d_grad_weight",        lower_convolution,         {.direction = GRAD_WEIGHT}},
    {"max_pool2d",                lower_pool,                {.direction = FORWARD}},
    {"max_pool2d_grad",           lower_pool,                {.direction = GRAD_INPUT}},
    {"avg_pool2d",                lower_pool,                {.direction = FORWARD, .averages = true}},
    {"avg_pool2d_grad",           lower_pool,                {.direction = GRAD_INPUT, .averages = true}},
    {"global_avg_pool",           lower_global_pool},
    {"global_avg_pool_grad",      lower_global_pool_grad},
    {"upsample",                  lower_upsample,            {.direction = FORWARD}},
    {"upsample_grad",             lower_upsample,            {.direction = GRAD_INPUT}},

    {"batch_norm",                lower_batch_norm},
    {"batch_norm_grad_frozen",    lower_batch_norm_grad_frozen},
    {"batch_norm_sums",           lower_batch_norm_sums},
    {"batch_norm_apply",          lower_batch_norm_apply},
    {"batch_norm_track",          lower_batch_norm_track},
    {"batch_norm_grad_sums",      lower_batch_norm_grad_sums},
    {"batch_norm_grad_input",     lower_batch_norm_grad_input},
    {"layer_norm",                lower_layer_norm,          {.subtracts_mean = true}},
    {"layer_norm_grad",           lower_layer_norm_grad,     {.subtracts_mean = true}},
    {"rms_norm",                  lower_layer_norm,          {.subtracts_mean = false}},
    {"rms_norm_grad",             lower_layer_norm_grad,     {.subtracts_mean = false}},

    {"embedding",                 lower_embedding},
    {"embedding_grad",            lower_embedding_grad},
    {"positional_embedding",      lower_positional_embedding},
    {"positional_embedding_grad", lower_positional_embedding_grad},
    {"attention",                 lower_attention,           {.direction = FORWARD}},
    {"attention_grad",            lower_attention,           {.direction = GRAD_INPUT}},
    {"grouped_attention",         lower_attention,           {.direction = FORWARD}},
    {"grouped_attention_grad",    lower_attention,           {.direction = GRAD_INPUT}},
    RECURRENT_ROWS

    {"softmax",                   lower_softmax,             {.is_log = false}},
    {"softmax_grad",              lower_softmax_grad,        {.is_log = false}},
    {"log_softmax",               lower_softmax,             {.is_log = true}},
    {"log_softmax_grad",          lower_softmax_grad,        {.is_log = true}},
    {"dropout_apply",             lower_dropout},
    {"uniform",                   lower_uniform},

    {"concat",                    lower_concat},
    {"slice",                     lower_slice},
    {"slice_grad",                lower_slice_grad},
    {"transpose",                 lower_transpose},

    {"cross_entropy",             lower_cross_entropy},
    {"cross_entropy_count",       lower_cross_entropy_count},
    {"cross_entropy_grad",        lower_cross_entropy_grad},
    {"accuracy",                  lower_accuracy},
    {"weighted_cross_entropy",       lower_cross_entropy,       {.is_weighted = true}},
    {"weighted_cross_entropy_count", lower_cross_entropy_count, {.is_weighted = true}},
    {"weighted_cross_entropy_grad",  lower_cross_entropy_grad,  {.is_weighted = true}},

    {"accumulate",                lower_accumulate},
    {"sum_of_squares",            lower_update,              {.formula = UPDATE_NONE}},
    {"sgd_update",                lower_update,              {.formula = UPDATE_SGD}},
    {"adam_update",               lower_update,              {.formula = UPDATE_ADAM}},
    {"assign",                    lower_assign},
};
/* clang-format on */

const GpuOp *gpu_find_op(const char *name)
{
    for (int k = 0; k < COUNT_OF(ops); k++)
        if (strcmp(ops[k].name, name) == 0)
            return &ops[k];
    return NULL;
}

/* An op without a row is declined: `kernel->code` stays NULL, and dfrun offers its decomposition. */
bool gpu_prepare(DfrunDevice *device, const DfrunNode *node, DfrunKernel *kernel, DfrunError *error)
{
    const GpuOp *op = gpu_find_op(node->op);
    if (!op)
        return true;
    kernel->code = gpu_lower(device, op, node, kernel, error);
    return kernel->code != NULL;
}
