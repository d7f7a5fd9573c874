/* Lowerings for embeddings, layer norms and attention. All work on plain tensors. */
#include "devices/cpu/lower/ops.h"

static LookupJob *new_lookup_job(Lowering *lowering, Shape ids, Shape table)
{
    LookupJob *job = new_job(lowering, LookupJob);
    *job = (LookupJob){.id_count = shape_elements(ids), .entries = table.dims[0], .width = table.dims[1]};
    return job;
}

void lower_embedding(Lowering *lowering)
{
    const Node *node = lowering->node;
    LookupJob *job = new_lookup_job(lowering, input_shape(lowering, node, 0), input_shape(lowering, node, 1));
    attach_input(lowering, &job->ids, node, 0, PLAIN);
    attach_input(lowering, &job->table, node, 1, PLAIN);
    attach_output(lowering, &job->vectors, node, 0, PLAIN);
    add_loop(lowering, lowering->loops->embedding, job, job->id_count, job->id_count * job->width);
}

void lower_embedding_grad(Lowering *lowering)
{
    const Node *node = lowering->node;
    LookupJob *job =
        new_lookup_job(lowering, input_shape(lowering, node, 1), output_shape(lowering, node, 0));
    attach_input(lowering, &job->ids, node, 1, PLAIN);
    attach_input(lowering, &job->vectors, node, 0, PLAIN);
    attach_output(lowering, &job->table, node, 0, PLAIN);
    add_loop(lowering, lowering->loops->embedding_grad, job, job->entries,
             (job->entries + job->id_count) * job->width);
}

void lower_positional_embedding(Lowering *lowering)
{
    const Node *node = lowering->node;
    Shape x = input_shape(lowering, node, 0);
    PositionJob *job = new_job(lowering, PositionJob);
    *job = (PositionJob){.rows = x.dims[0], .length = x.dims[1] * x.dims[2]};
    BufferId first = attach_input(lowering, &job->x, node, 0, PLAIN);
    if (node->op == &op_positional_embedding_grad) {
        attach_output(lowering, &job->table, node, 0, PLAIN);
        add_flat_loop(lowering, lowering->loops->add_positions_grad, job,
                      shape_elements(output_shape(lowering, node, 0)), shape_elements(x));
        return;
    }
    attach_input(lowering, &job->table, node, 1, PLAIN);
    attach_output(lowering, &job->y, node, 0, PLAIN);
    allow_overwrite(lowering, first);
    add_loop(lowering, lowering->loops->add_positions, job, job->rows, shape_elements(x));
}

static LayerNormJob *add_layer_norm_loop(Lowering *lowering, Loop *loop)
{
    const Node *node = lowering->node;
    Shape x = input_shape(lowering, node, 0);
    LayerNormJob *job = new_job(lowering, LayerNormJob);
    job->width = x.dims[x.rank - 1];
    job->padded_width = round_up(job->width, BUFFER_ALIGNMENT / sizeof(float));
    job->eps = (float)node_number(node, "eps");
    job->subtracts_mean = node->op == &op_layer_norm || node->op == &op_layer_norm_grad;
    add_loop(lowering, loop, job, shape_elements(x) / job->width, 4 * shape_elements(x));
    return job;
}

void lower_layer_norm(Lowering *lowering)
{
    const Node *node = lowering->node;
    LayerNormJob *job = add_layer_norm_loop(lowering, lowering->loops->layer_norm);
    BufferId x = attach_input(lowering, &job->x, node, 0, PLAIN);
    attach_input(lowering, &job->weight, node, 1, PLAIN);
    attach_input(lowering, &job->bias, node, 2, PLAIN);
    attach_output(lowering, &job->out, node, 0, PLAIN);
    allow_overwrite(lowering, x);
}

void lower_layer_norm_grad(Lowering *lowering)
{
    const Node *node = lowering->node, *add = fused_node(lowering, &op_add);
    LayerNormJob *job = add_layer_norm_loop(lowering, lowering->loops->layer_norm_grad);
    job->threads = vec_last(lowering->code->parallel_loops).threads;
    BufferId dy = attach_input(lowering, &job->dy, node, 0, PLAIN);
    attach_input(lowering, &job->x, node, 1, PLAIN);
    attach_input(lowering, &job->weight, node, 2, PLAIN);
    if (add)
        attach_input(lowering, &job->addend, add, addend_index(add, node), PLAIN);
    attach_output(lowering, &job->out, add ? add : node, 0, PLAIN);
    allow_overwrite(lowering, dy);
    attach_output(lowering, &job->dweight, node, 1, PLAIN);
    attach_output(lowering, &job->dbias, node, 2, PLAIN);
    write_new_buffer(lowering, &job->partial_sums,
                     2 * job->padded_width * job->threads * (int64_t)sizeof(float));
    add_loop(lowering, lowering->loops->layer_norm_grad_reduce, job, job->width, 0);
}

/* The node's operands from `first` on are q, k and v, or one tensor that holds them side by side. */
static void attach_qkv(Lowering *lowering, Sequence *const qkv[3], int first, bool are_results, int64_t width)
{
    const Node *node = lowering->node;
    int operand_count = are_results ? node->out.count : node->in.count;
    bool is_packed = operand_count - first == 1;
    for (int k = 0; k < 3; k++) {
        *qkv[k] = (Sequence){.start = is_packed ? k * width : 0, .pitch = is_packed ? 3 * width : width};
        int operand = is_packed ? first : first + k;
        if (are_results)
            attach_output(lowering, &qkv[k]->at, node, operand, PLAIN);
        else
            attach_input(lowering, &qkv[k]->at, node, operand, PLAIN);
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
    attach_qkv(lowering, (Sequence *const[]){&job->q, &job->k, &job->v}, is_gradient ? 3 : 0, false, width);
    int64_t work = lowering->kernel.flops < 1e18 ? (int64_t)lowering->kernel.flops / 4 : INT64_MAX;
    if (is_gradient) {
        attach_input(lowering, &job->dy.at, node, 0, PLAIN);
        attach_input(lowering, &job->y.at, node, 1, PLAIN);
        attach_input(lowering, &job->logsumexp, node, 2, PLAIN);
        attach_qkv(lowering, (Sequence *const[]){&job->dq, &job->dk, &job->dv}, 0, true, width);
        add_loop(lowering, lowering->loops->attention_grad, job, y.dims[0] * heads, work);
    } else {
        attach_output(lowering, &job->y.at, node, 0, PLAIN);
        attach_output(lowering, &job->logsumexp, node, 1, PLAIN);
        add_loop(lowering, lowering->loops->attention, job,
                 y.dims[0] * heads * divide_up(job->queries, columns), work);
    }
    int64_t floats = (ATTENTION_PANELS * job->padded_depth + 2L * KEY_BLOCK) * columns;
    write_new_buffer(lowering, &job->scratch,
                     floats * vec_last(lowering->code->parallel_loops).threads * (int64_t)sizeof(float));
}
