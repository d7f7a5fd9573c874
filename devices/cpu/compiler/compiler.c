#include "devices/cpu/compiler/compiler.h"

#define ACTIVATION_DRAFTERS(with, op, ...)                                                                   \
    {&op_##op, draft_activation}, {&op_##op##_grad, draft_activation_grad},

static const struct {
    const Op *op;
    Drafter *drafter;
} drafters[] = {
    {&op_linear, draft_linear},
    {&op_linear_grad_input, draft_linear_grad_input},
    {&op_linear_grad_weight, draft_linear_grad_weight},
    {&op_matmul, draft_matmul},
    {&op_conv2d, draft_convolution},
    {&op_conv2d_grad_input, draft_convolution},
    {&op_conv2d_grad_weight, draft_convolution},
    {&op_max_pool2d, draft_pool},
    {&op_max_pool2d_grad, draft_pool_grad},
    {&op_avg_pool2d, draft_pool},
    {&op_avg_pool2d_grad, draft_pool_grad},
    {&op_global_avg_pool, draft_pool},
    {&op_global_avg_pool_grad, draft_pool_grad},
    {&op_batch_norm, draft_batch_norm},
    {&op_batch_norm_grad_frozen, draft_batch_norm},
    {&op_batch_norm_sums, draft_batch_norm},
    {&op_batch_norm_apply, draft_batch_norm},
    {&op_batch_norm_track, draft_batch_norm},
    {&op_batch_norm_grad_sums, draft_batch_norm_grad},
    {&op_batch_norm_grad_input, draft_batch_norm_grad},
    {&op_layer_norm, draft_line_norm},
    {&op_layer_norm_grad, draft_line_norm_grad},
    {&op_rms_norm, draft_line_norm},
    {&op_rms_norm_grad, draft_line_norm_grad},
    {&op_embedding, draft_embedding},
    {&op_embedding_grad, draft_embedding},
    {&op_positional_embedding, draft_positions},
    {&op_positional_embedding_grad, draft_positions},
    {&op_attention, draft_attention},
    {&op_attention_grad, draft_attention},
    {&op_softmax, draft_softmax},
    {&op_softmax_grad, draft_softmax_grad},
    {&op_log_softmax, draft_softmax},
    {&op_log_softmax_grad, draft_softmax_grad},
    {&op_dropout, draft_renaming},
    {&op_dropout_apply, draft_dropout},
    {&op_add, draft_sum},
    {&op_average, draft_sum},
    {&op_sub, draft_binary},
    {&op_mul, draft_binary},
    {&op_scale, draft_scale},
    {&op_mean, draft_reduction},
    {&op_sum, draft_reduction},
    {&op_broadcast, draft_broadcast},
    {&op_sum_to, draft_reduction},
    {&op_concat, draft_concat},
    {&op_slice, draft_slice},
    {&op_slice_grad, draft_slice_grad},
    {&op_transpose, draft_transpose},
    {&op_reshape, draft_renaming},
    {&op_flatten, draft_renaming},
    {&op_identity, draft_renaming},
    {&op_stop_gradient, draft_renaming},
    {&op_cross_entropy, draft_loss},
    {&op_cross_entropy_count, draft_class_count},
    {&op_cross_entropy_grad, draft_loss_grad},
    {&op_accuracy, draft_loss},
    {&op_mse_loss, draft_loss},
    {&op_mse_loss_grad, draft_loss_grad},
    {&op_l1_loss, draft_loss},
    {&op_l1_loss_grad, draft_loss_grad},
    {&op_bce_with_logits, draft_loss},
    {&op_bce_with_logits_grad, draft_loss_grad},
    {&op_accumulate, draft_sum},
    {&op_sum_of_squares, draft_sum_of_squares},
    {&op_sgd_update, draft_sgd_update},
    {&op_adam_update, draft_adam_update},
    {&op_assign, draft_assign},
    EVERY_ACTIVATION(ACTIVATION_DRAFTERS, ) /* all that activations.h lists */
};

static Drafter *drafter_for(const Op *op)
{
    for (int k = 0; k < COUNT_OF(drafters); k++)
        if (drafters[k].op == op)
            return drafters[k].drafter;
    return NULL;
}

static void gather_facts(Compiler *compiler)
{
    const Block *block = compiler->block;
    ValueFacts *values = compiler->values = arena_new(compiler->arena, ValueFacts, block->values.count);
    for (ValueId id = 0; id < block->values.count; id++)
        values[id] = (ValueFacts){.writer = NONE, .signs = NONE, .winners = NONE, .peaks = NONE};
    vec_each (const int, id, compiler->program->nodes) {
        const Node *node = &block->nodes.items[*id];
        vec_each (const int, value, node->in) {
            vec_push(compiler->arena, &values[*value].readers, *id);
            vec_push(compiler->arena, &values[value_root(block, *value)].touchers, *id);
        }
        vec_each (const int, value, node->out) {
            values[*value].writer = *id;
            vec_push(compiler->arena, &values[value_root(block, *value)].writers, *id);
            vec_push(compiler->arena, &values[value_root(block, *value)].touchers, *id);
        }
    }
}

/* The members' ops in program order: "batch_norm_apply+add+relu". */
static const char *chain_name(const Compiler *compiler, const Chain *chain)
{
    Chain sorted = *chain;
    ints_sort_unique(&(IntVec){sorted.nodes, sorted.count, 0});
    const Node *nodes = compiler->block->nodes.items;
    const char *name = nodes[sorted.nodes[0]].op->name;
    for (int k = 1; k < sorted.count; k++)
        name = arena_printf(compiler->program->arena, "%s+%s", name, nodes[sorted.nodes[k]].op->name);
    return name;
}

static void compile_chain(Compiler *compiler, const Chain *chain)
{
    const Node *leader = &compiler->block->nodes.items[chain->nodes[0]];
    if (leader->op->role == ROLE_ENGINE) {
        vec_each (const int, value, leader->out)
            compiler->values[value_root(compiler->block, *value)].version++;
        return;
    }
    Drafter *drafter = drafter_for(leader->op);
    if (!drafter) {
        error_set(compiler->error, STATUS_DEVICE, "the CPU has no kernel for %s", leader->op->name);
        compiler->has_failed = true;
        return;
    }
    Draft draft = draft_begin(compiler, chain, chain_name(compiler, chain));
    for (int k = 0; k < chain->count; k++)
        draft.kernel.flops += node_flops(compiler->block, &compiler->block->nodes.items[chain->nodes[k]]);
    drafter(&draft);
    draft_end(&draft);
    if (compiler->has_failed && leader->name)
        error_add_line(compiler->error, "in %s of '%s'", leader->op->name, leader->name);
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
    gather_facts(&compiler);
    find_chains(&compiler);
    vec_each (const int, id, program->nodes)
        if (compiler.chains[*id]->stand == *id && !compiler.has_failed)
            compile_chain(&compiler, compiler.chains[*id]);
    arena_free(&arena);
    return !compiler.has_failed;
}
