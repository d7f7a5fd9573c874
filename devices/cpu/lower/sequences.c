/* Kernels for embeddings, layer norms and attention. All work on plain tensors. */
#include "devices/cpu/compiler/compiler.h"

void draft_embedding(Draft *draft)
{
    const Node *node = draft->node;
    bool is_gradient = node->op == &op_embedding_grad;
    Shape table = is_gradient ? output_shape(draft, node, 0) : input_shape(draft, node, 1);
    LookupJob *job = new_job(draft, LookupJob);
    *job = (LookupJob){.id_count = shape_elements(input_shape(draft, node, is_gradient)),
                       .entries = table.dims[0],
                       .width = table.dims[1]};
    take(draft, &job->ids, node, is_gradient, PLAIN);
    take(draft, is_gradient ? &job->vectors : &job->table, node, !is_gradient, PLAIN);
    give(draft, is_gradient ? &job->table : &job->vectors, node, 0, PLAIN);
    if (is_gradient)
        add_stage(draft, draft->loops->embedding_grad, job, job->entries,
                  (job->entries + job->id_count) * job->width);
    else
        add_stage(draft, draft->loops->embedding, job, job->id_count, job->id_count * job->width);
}

void draft_positions(Draft *draft)
{
    const Node *node = draft->node;
    Shape x = input_shape(draft, node, 0);
    PositionJob *job = new_job(draft, PositionJob);
    *job = (PositionJob){.rows = x.dims[0], .length = x.dims[1] * x.dims[2]};
    BufferId first = take(draft, &job->x, node, 0, PLAIN);
    if (node->op == &op_positional_embedding_grad) {
        give(draft, &job->table, node, 0, PLAIN);
        add_flat_stage(draft, draft->loops->add_positions_grad, job,
                       shape_elements(output_shape(draft, node, 0)), shape_elements(x));
        return;
    }
    take(draft, &job->table, node, 1, PLAIN);
    give(draft, &job->y, node, 0, PLAIN);
    allow_overwrite(draft, first);
    add_stage(draft, draft->loops->add_positions, job, job->rows, shape_elements(x));
}

static LineNormJob *add_line_norm(Draft *draft, Loop *loop)
{
    const Node *node = draft->node;
    Shape x = input_shape(draft, node, 0);
    LineNormJob *job = new_job(draft, LineNormJob);
    job->width = x.dims[x.rank - 1];
    job->padded_width = round_up(job->width, BUFFER_ALIGNMENT / sizeof(float));
    job->eps = (float)node_number(node, "eps");
    job->centres = node->op == &op_layer_norm || node->op == &op_layer_norm_grad;
    add_stage(draft, loop, job, shape_elements(x) / job->width, 4 * shape_elements(x));
    return job;
}

void draft_line_norm(Draft *draft)
{
    const Node *node = draft->node;
    LineNormJob *job = add_line_norm(draft, draft->loops->line_norm);
    BufferId x = take(draft, &job->x, node, 0, PLAIN);
    take(draft, &job->weight, node, 1, PLAIN);
    take(draft, &job->bias, node, 2, PLAIN);
    give(draft, &job->out, node, 0, PLAIN);
    allow_overwrite(draft, x);
}

void draft_line_norm_grad(Draft *draft)
{
    const Node *node = draft->node, *add = member(draft, &op_add);
    LineNormJob *job = add_line_norm(draft, draft->loops->line_norm_grad);
    job->threads = vec_last(draft->code->stages).threads;
    BufferId dy = take(draft, &job->dy, node, 0, PLAIN);
    take(draft, &job->x, node, 1, PLAIN);
    take(draft, &job->weight, node, 2, PLAIN);
    if (add)
        take(draft, &job->addend, add, add->in.items[0] == node->out.items[0], PLAIN);
    give(draft, &job->out, add ? add : node, 0, PLAIN);
    allow_overwrite(draft, dy);
    give(draft, &job->dweight, node, 1, PLAIN);
    give(draft, &job->dbias, node, 2, PLAIN);
    write_new_buffer(draft, &job->partial_sums,
                     2 * job->padded_width * job->threads * (int64_t)sizeof(float));
    add_stage(draft, draft->loops->line_norm_collect, job, job->width, 0);
}

/* The node's operands from `first` on are q, k and v, or one tensor that holds them side by side. */
static void bind_triple(Draft *draft, Sequence *const triple[3], int first, bool are_results, int64_t width)
{
    const Node *node = draft->node;
    bool is_joined = (are_results ? node->out.count : node->in.count) - first == 1;
    for (int k = 0; k < 3; k++) {
        *triple[k] = (Sequence){.start = is_joined ? k * width : 0, .pitch = is_joined ? 3 * width : width};
        (are_results ? give : take)(draft, &triple[k]->at, node, first + (is_joined ? 0 : k), PLAIN);
    }
}

void draft_attention(Draft *draft)
{
    const Node *node = draft->node;
    bool is_gradient = node->op == &op_attention_grad;
    Shape y = is_gradient ? input_shape(draft, node, 0) : output_shape(draft, node, 0);
    int64_t heads = node_int(node, "num_heads"), width = y.dims[2], columns = draft->loops->panel_columns;
    AttentionJob *job = new_job(draft, AttentionJob);
    *job = (AttentionJob){.y.pitch = width,
                          .dy.pitch = width,
                          .heads = heads,
                          .queries = y.dims[1],
                          .keys = input_shape(draft, node, node->in.count - 1).dims[1],
                          .depth = width / heads,
                          .padded_depth = round_up(width / heads, draft->loops->lanes),
                          .is_causal = node_flag(node, "causal")};
    bind_triple(draft, (Sequence *const[]){&job->q, &job->k, &job->v}, is_gradient ? 3 : 0, false, width);
    int64_t work = draft->kernel.flops < 1e18 ? (int64_t)draft->kernel.flops / 4 : INT64_MAX;
    if (is_gradient) {
        take(draft, &job->dy.at, node, 0, PLAIN);
        take(draft, &job->y.at, node, 1, PLAIN);
        take(draft, &job->normalisers, node, 2, PLAIN);
        bind_triple(draft, (Sequence *const[]){&job->dq, &job->dk, &job->dv}, 0, true, width);
        add_stage(draft, draft->loops->attention_grad, job, y.dims[0] * heads, work);
    } else {
        give(draft, &job->y.at, node, 0, PLAIN);
        give(draft, &job->normalisers, node, 1, PLAIN);
        add_stage(draft, draft->loops->attention, job, y.dims[0] * heads * divide_up(job->queries, columns),
                  work);
    }
    int64_t floats = (ATTENTION_PANELS * job->padded_depth + 2L * KEY_BLOCK) * columns;
    write_new_buffer(draft, &job->scratch,
                     floats * vec_last(draft->code->stages).threads * (int64_t)sizeof(float));
}
