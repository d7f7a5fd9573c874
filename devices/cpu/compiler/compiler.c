#include "devices/cpu/compiler/compiler.h"

#define ACTIVATION_LOWERINGS(with, op, ...)                                                                  \
    {&op_##op, lower_activation}, {&op_##op##_grad, lower_activation_grad},

static const struct {
    const Op *op;
    LowerOp *lower;
} lowerings[] = {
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
    {&op_embedding_grad, lower_embedding},
    {&op_positional_embedding, lower_positional_embedding},
    {&op_positional_embedding_grad, lower_positional_embedding},
    {&op_attention, lower_attention},
    {&op_attention_grad, lower_attention},
    {&op_softmax, lower_softmax},
    {&op_softmax_grad, lower_softmax_grad},
    {&op_log_softmax, lower_softmax},
    {&op_log_softmax_grad, lower_softmax_grad},
    {&op_dropout, lower_alias},
    {&op_dropout_apply, lower_dropout},
    {&op_add, lower_sum},
    {&op_average, lower_sum},
    {&op_sub, lower_binary},
    {&op_mul, lower_binary},
    {&op_scale, lower_scale},
    {&op_mean, lower_reduction},
    {&op_sum, lower_reduction},
    {&op_broadcast, lower_broadcast},
    {&op_sum_to, lower_reduction},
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
    {&op_accuracy, lower_loss},
    {&op_mse_loss, lower_loss},
    {&op_mse_loss_grad, lower_loss_grad},
    {&op_l1_loss, lower_loss},
    {&op_l1_loss_grad, lower_loss_grad},
    {&op_bce_with_logits, lower_loss},
    {&op_bce_with_logits_grad, lower_loss_grad},
    {&op_accumulate, lower_sum},
    {&op_sum_of_squares, lower_sum_of_squares},
    {&op_sgd_update, lower_sgd_update},
    {&op_adam_update, lower_adam_update},
    {&op_assign, lower_assign},
    EVERY_ACTIVATION(ACTIVATION_LOWERINGS, ) /* all that activations.h lists */
};

static LowerOp *lowering_for(const Op *op)
{
    for (int k = 0; k < COUNT_OF(lowerings); k++)
        if (lowerings[k].op == op)
            return lowerings[k].lower;
    return NULL;
}

static void analyse_uses(Compiler *compiler)
{
    const Block *block = compiler->block;
    ValueFacts *values = compiler->values = arena_new(compiler->arena, ValueFacts, block->values.count);
    for (ValueId id = 0; id < block->values.count; id++)
        values[id] = (ValueFacts){.writer = NONE, .relu_mask = NONE, .argmax = NONE, .x_at_argmax = NONE};
    vec_each (const int, id, compiler->program->nodes) {
        const Node *node = &block->nodes.items[*id];
        vec_each (const int, value, node->in) {
            vec_push(compiler->arena, &values[*value].readers, *id);
            vec_push(compiler->arena, &values[value_root(block, *value)].accessors, *id);
        }
        vec_each (const int, value, node->out) {
            values[*value].writer = *id;
            vec_push(compiler->arena, &values[value_root(block, *value)].writers, *id);
            vec_push(compiler->arena, &values[value_root(block, *value)].accessors, *id);
        }
    }
}

/* The members' ops in program order: "batch_norm_apply+add+relu". */
static const char *group_name(const Compiler *compiler, const FusionGroup *group)
{
    FusionGroup sorted = *group;
    ints_sort_unique(&(IntVec){sorted.nodes, sorted.count, 0});
    const Node *nodes = compiler->block->nodes.items;
    const char *name = nodes[sorted.nodes[0]].op->name;
    for (int k = 1; k < sorted.count; k++)
        name = arena_printf(compiler->program->arena, "%s+%s", name, nodes[sorted.nodes[k]].op->name);
    return name;
}

static void compile_group(Compiler *compiler, const FusionGroup *group)
{
    const Node *anchor = &compiler->block->nodes.items[group->nodes[0]];
    if (anchor->op->role == ROLE_ENGINE) {
        vec_each (const int, value, anchor->out)
            compiler->values[value_root(compiler->block, *value)].version++;
        return;
    }
    LowerOp *lower = lowering_for(anchor->op);
    if (!lower) {
        error_set(compiler->error, STATUS_DEVICE, "the CPU has no kernel for %s", anchor->op->name);
        compiler->has_failed = true;
        return;
    }
    Lowering lowering = lowering_begin(compiler, group, group_name(compiler, group));
    for (int k = 0; k < group->count; k++)
        lowering.kernel.flops += node_flops(compiler->block, &compiler->block->nodes.items[group->nodes[k]]);
    lower(&lowering);
    lowering_end(&lowering);
    if (compiler->has_failed && anchor->name)
        error_add_line(compiler->error, "in %s of '%s'", anchor->op->name, anchor->name);
}

bool cpu_compile(Context *context, Program *program, Error *error)
{
    vec_each (const Buffer, buffer, program->buffers)
        if (buffer->state && buffer->must_be_plain && buffer->state->layout != PLAIN)
            return fail(error, STATUS_DEVICE,
                        "a plan copies or splits state that an earlier plan keeps in the CPU's own layout");
    Arena arena = {0};
    Compiler compiler = {
        .context = context, .program = program, .block = program->block, .arena = &arena, .error = error};
    analyse_uses(&compiler);
    find_fusion_groups(&compiler);
    vec_each (const int, id, program->nodes)
        if (compiler.groups[*id]->runs_at == *id && !compiler.has_failed)
            compile_group(&compiler, compiler.groups[*id]);
    arena_free(&arena);
    return !compiler.has_failed;
}
