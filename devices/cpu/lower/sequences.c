/* Kernels for embeddings, layer norms and attention. All work on plain tensors. */
#include "devices/cpu/compiler/compiler.h"

void lower_embedding(Lowering *lowering)
{
    const Node *node = lowering->node;
    bool is_gradient = node->op == &op_embedding_grad;
    Shape table = is_gradient ? output_shape(lowering, node, 0) : input_shape(lowering, node, 1);
    LookupJob *job = new_job(lowering, LookupJob);
    *job = (LookupJob){.id_count = shape_elements(input_shape(lowering, node, is_gradient)),
                       .entries = table.dims[0],
                       .width = table.dims[1]};
    take(lowering, &job->ids, node, is_gradient, PLAIN);
    take(lowering, is_gradient ? &job->vectors : &job->table, node, !is_gradient, PLAIN);
    give(lowering, is_gradient ? &job->table : &job->vectors, node, 0, PLAIN);
    if (is_gradient)
        add_loop(lowering, lowering->loops->embedding_grad, job, job->entries,
                 (job->entries + job->id_count) * job->width);
    else
        add_loop(lowering, lowering->loops->embedding, job, job->id_count, job->id_count * job->width);
}

void lower_positions(Lowering *lowering)
{
    const Node *node = lowering->node;
    Shape x = input_shape(lowering, node, 0);
    PositionJob *job = new_job(lowering, PositionJob);
    *job = (PositionJob){.rows = x.dims[0], .length = x.dims[1] * x.dims[2]};
    BufferId first = take(lowering, &job->x, node, 0, PLAIN);
    if (node->op == &op_positional_embedding_grad) {
        give(lowering, &job->table, node, 0, PLAIN);
        add_flat_loop(lowering, lowering->loops->add_positions_grad, job,
                      shape_elements(output_shape(lowering, node, 0)), shape_elements(x));
        return;
    }
    take(lowering, &job->table, node, 1, PLAIN);
    give(lowering, &job->y, node, 0, PLAIN);
    allow_overwrite(lowering, first);
    add_loop(lowering, lowering->loops->add_positions, job, job->rows, shape_elements(x));
}

static LineNormJob *add_line_norm(Lowering *lowering, Loop *loop)
{
    const Node *node = lowering->node;
    Shape x = input_shape(lowering, node, 0);
    LineNormJob *job = new_job(lowering, LineNormJob);
    job->width = x.dims[x.rank - 1];
    job->padded_width = round_up(job->width, BUFFER_ALIGNMENT / sizeof(float));
    job->eps = (float)node_number(node, "eps");
    job->centres = node->op == &op_layer_norm || node->op == &op_layer_norm_grad;
    add_loop(lowering, loop, job, shape_elements(x) / job->width, 4 * shape_elements(x));
    return job;
}

void lower_line_norm(Lowering *lowering)
{
    const Node *node = lowering->node;
    LineNormJob *job = add_line_norm(lowering, lowering->loops->line_norm);
    BufferId x = take(lowering, &job->x, node, 0, PLAIN);
    take(lowering, &job->weight, node, 1, PLAIN);
    take(lowering, &job->bias, node, 2, PLAIN);
    give(lowering, &job->out, node, 0, PLAIN);
    allow_overwrite(lowering, x);
}

void lower_line_norm_grad(Lowering *lowering)
{
    const Node *node = lowering->node, *add = member(lowering, &op_add);
    LineNormJob *job = add_line_norm(lowering, lowering->loops->line_norm_grad);
    job->threads = vec_last(lowering->code->stages).threads;
    BufferId dy = take(lowering, &job->dy, node, 0, PLAIN);
    take(lowering, &job->x, node, 1, PLAIN);
    take(lowering, &job->weight, node, 2, PLAIN);
    if (add)
        take(lowering, &job->addend, add, add->in.items[0] == node->out.items[0], PLAIN);
    give(lowering, &job->out, add ? add : node, 0, PLAIN);
    allow_overwrite(lowering, dy);
    give(lowering, &job->dweight, node, 1, PLAIN);
    give(lowering, &job->dbias, node, 2, PLAIN);
    write_new_buffer(lowering, &job->partial_sums,
                     2 * job->padded_width * job->threads * (int64_t)sizeof(float));
    add_loop(lowering, lowering->loops->line_norm_collect, job, job->width, 0);
}

/* The node's operands from `first` on are q, k and v, or one tensor that holds them side by side. */
static void bind_triple(Lowering *lowering, Sequence *const triple[3], int first, bool are_results,
                        int64_t width)
{
    const Node *node = lowering->node;
    bool is_joined = (are_results ? node->out.count : node->in.count) - first == 1;
    for (int k = 0; k < 3; k++) {
        *triple[k] = (Sequence){.start = is_joined ? k * width : 0, .pitch = is_joined ? 3 * width : width};
        (are_results ? give : take)(lowering, &triple[k]->at, node, first + (is_joined ? 0 : k), PLAIN);
    }
}

void lower_attention(Lowering *lowering)
{
    const Node *node = lowering->node;
    bool is_gradient = node->op == &op_attention_grad;
    Shape y = is_gradient ? input_shape(lowering, node, 0) : output_shape(lowering, node, 0);
    int64_t heads = node_int(node, "num_heads"), width = y.dims[2], columns = lowering->loops->panel_columns;
    AttentionJob *job = new_job(lowering, AttentionJob);
    *job = (AttentionJob){.y.pitch = width,
                          .dy.pitch = width,
                          .heads = heads,
                          .queries = y.dims[1],
                          .keys = input_shape(lowering, node, node->in.count - 1).dims[1],
                          .depth = width / heads,
                          .padded_depth = round_up(width / heads, lowering->loops->lanes),
                          .is_causal = node_flag(node, "causal")};
    bind_triple(lowering, (Sequence *const[]){&job->q, &job->k, &job->v}, is_gradient ? 3 : 0, false, width);
    int64_t work = lowering->kernel.flops < 1e18 ? (int64_t)lowering->kernel.flops / 4 : INT64_MAX;
    if (is_gradient) {
        take(lowering, &job->dy.at, node, 0, PLAIN);
        take(lowering, &job->y.at, node, 1, PLAIN);
        take(lowering, &job->logsumexp, node, 2, PLAIN);
        bind_triple(lowering, (Sequence *const[]){&job->dq, &job->dk, &job->dv}, 0, true, width);
        add_loop(lowering, lowering->loops->attention_grad, job, y.dims[0] * heads, work);
    } else {
        give(lowering, &job->y.at, node, 0, PLAIN);
        give(lowering, &job->logsumexp, node, 1, PLAIN);
        add_loop(lowering, lowering->loops->attention, job,
                 y.dims[0] * heads * divide_up(job->queries, columns), work);
    }
    int64_t floats = (ATTENTION_PANELS * job->padded_depth + 2L * KEY_BLOCK) * columns;
    write_new_buffer(lowering, &job->scratch,
                     floats * vec_last(lowering->code->stages).threads * (int64_t)sizeof(float));
}
