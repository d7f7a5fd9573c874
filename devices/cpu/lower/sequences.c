/* Lowerings for embeddings, layer norms and attention. All work on plain tensors. */
#include "devices/cpu/lower/formulas.h"
#include "devices/cpu/lower/ops.h"
#include "graph/ops/cached_attention.h"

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
    job->type = node_input(lowering->compiler->block, node, 1)->type;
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
    const Node *sum = fused_node(lowering, &op_accumulate);
    attach_output(lowering, &job->table, sum ? sum : node, 0, PLAIN);
    if (sum) {
        allow_overwrite(lowering, attach_input(lowering, &job->base, sum, addend_index(sum, node), PLAIN));
        write_new_buffer(lowering, &job->first, job->entries * (int64_t)sizeof *job->first);
        write_new_buffer(lowering, &job->next, job->id_count * (int64_t)sizeof *job->next);
    }
    add_loop(lowering, sum ? lowering->loops->add_embedding_grad : lowering->loops->embedding_grad, job,
             job->entries, (job->entries + job->id_count) * job->width);
}

void lower_shift(Lowering *lowering)
{
    const Node *node = lowering->node;
    ShiftJob *job = new_job(lowering, ShiftJob);
    job->by = (uint32_t)node_int(node, "by");
    attach_input(lowering, &job->ids, node, 0, PLAIN);
    attach_output(lowering, &job->shifted, node, 0, PLAIN);
    int64_t count = shape_elements(input_shape(lowering, node, 0));
    add_flat_loop(lowering, lowering->loops->shift, job, count, count);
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

void lower_rotate_halves(Lowering *lowering)
{
    const Node *node = lowering->node;
    Shape x = input_shape(lowering, node, 0);
    RotationJob *job = new_job(lowering, RotationJob);
    job->half = input_shape(lowering, node, 1).dims[4];
    job->heads = x.dims[2] / job->half / 2;
    BufferId first = attach_input(lowering, &job->x, node, 0, PLAIN);
    attach_input(lowering, &job->cosines, node, 1, PLAIN);
    attach_input(lowering, &job->sines, node, 2, PLAIN);
    attach_output(lowering, &job->y, node, 0, PLAIN);
    allow_overwrite(lowering, first);
    add_loop(lowering, lowering->loops->rotate_halves, job, x.dims[0] * x.dims[1], shape_elements(x));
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
    const Node *prologue = lowering->group->prologue;
    job->prologue = attach_prologue(lowering, &job->x);
    attach_input(lowering, &job->weight, node, 1, PLAIN);
    attach_input(lowering, &job->bias, node, 2, PLAIN);
    job->epilogue = attach_epilogue(lowering, &job->out, node);
    allow_in_place(lowering, prologue ? prologue : node, prologue ? prologue->in.count : 1);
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

/* Attaches q, k or v (`which` 0, 1 or 2), and its gradient if the node gives that. */
static void attach_part(Lowering *lowering, AttentionSizes sizes, int which, Sequence *sequence,
                        Sequence *gradient)
{
    const Node *node = lowering->node;
    AttentionPart part = attention_part(sizes, which);
    *sequence = *gradient =
        (Sequence){.start = part.start, .pitch = input_shape(lowering, node, part.input).dims[2]};
    attach_input(lowering, &sequence->at, node, part.input, PLAIN);
    if (sizes.is_gradient)
        attach_output(lowering, &gradient->at, node, part.input - sizes.first_input, PLAIN);
}

/* Threads get whole groups where these divide evenly among them, and else need partial sums. */
static void share_groups(Lowering *lowering, AttentionJob *job, int64_t groups)
{
    if (groups % job->threads == 0) {
        ParallelLoop *loop = &vec_last(lowering->code->parallel_loops);
        loop->grain = loop->count / groups;
        return;
    }
    int64_t floats = 2 * job->keys * job->padded_depth * job->threads;
    write_new_buffer(lowering, &job->partial_sums, floats * (int64_t)sizeof(float));
    write_new_buffer(lowering, &job->partial_groups, job->threads * (int64_t)sizeof(int64_t));
    add_loop(lowering, lowering->loops->attention_grad_reduce, job, job->keys, floats);
}

static AttentionJob attention_job(const Lowering *lowering, AttentionSizes sizes)
{
    return (AttentionJob){.y.pitch = sizes.heads * sizes.depth,
                          .dy.pitch = sizes.heads * sizes.depth,
                          .heads = sizes.heads,
                          .kv_heads = sizes.kv_heads,
                          .queries = sizes.queries,
                          .keys = sizes.keys,
                          .depth = sizes.depth,
                          .padded_depth = round_up(sizes.depth, lowering->loops->lanes),
                          .is_causal = sizes.is_causal};
}

static int64_t attention_work(const Lowering *lowering)
{
    return lowering->kernel.flops < 1e18 ? (int64_t)lowering->kernel.flops / 4 : INT64_MAX;
}

/* The loop's own job starts with `job`. */
static void add_panel_loop(Lowering *lowering, Loop *loop, AttentionJob *job, int64_t rows)
{
    int64_t columns = lowering->loops->panel_columns;
    add_loop(lowering, loop, job, rows * job->heads * divide_up(job->queries, columns),
             attention_work(lowering));
    job->threads = vec_last(lowering->code->parallel_loops).threads;
    int64_t floats = (ATTENTION_PANELS * job->padded_depth + 2L * KEY_BLOCK) * columns;
    write_new_buffer(lowering, &job->scratch, floats * job->threads * (int64_t)sizeof(float));
}

void lower_attention(Lowering *lowering)
{
    const Node *node = lowering->node;
    AttentionSizes sizes = attention_sizes(lowering->compiler->block, node);
    AttentionJob *job = new_job(lowering, AttentionJob);
    *job = attention_job(lowering, sizes);
    attach_part(lowering, sizes, 0, &job->q, &job->dq);
    attach_part(lowering, sizes, 1, &job->k, &job->dk);
    attach_part(lowering, sizes, 2, &job->v, &job->dv);
    if (sizes.segments != NONE)
        attach_input(lowering, &job->segments, node, sizes.segments, PLAIN);
    if (sizes.is_gradient) {
        attach_input(lowering, &job->dy.at, node, 0, PLAIN);
        attach_input(lowering, &job->y.at, node, 1, PLAIN);
        attach_input(lowering, &job->logsumexp, node, 2, PLAIN);
    } else {
        attach_output(lowering, &job->y.at, node, 0, PLAIN);
        attach_output(lowering, &job->logsumexp, node, 1, PLAIN);
    }
    add_panel_loop(lowering, sizes.is_gradient ? lowering->loops->attention_grad : lowering->loops->attention,
                   job, sizes.rows);
    if (sizes.is_gradient)
        share_groups(lowering, job, sizes.rows * sizes.kv_heads);
}

static void add_single_query_loops(Lowering *lowering, CacheJob *job)
{
    const AttentionJob *attention = &job->attention;
    int64_t work = 4 * min_i64(attention_work(lowering), MAX_ELEMENTS); /* it waits for memory */
    job->parts = threads_for(lowering, work);
    int64_t floats = job->parts * attention->heads * (attention->padded_depth + PARTIAL_HEAD_EXTRA);
    write_new_buffer(lowering, &job->partials, floats * (int64_t)sizeof(float));
    add_loop(lowering, lowering->loops->cache_attend_one, job, job->parts, work);
    add_loop(lowering, lowering->loops->cache_join_parts, job, attention->heads, floats);
}

void lower_cached_attention(Lowering *lowering)
{
    const Node *node = lowering->node;
    AttentionSizes sizes = cached_attention_sizes(lowering->compiler->block, node);
    CacheJob *job = new_job(lowering, CacheJob);
    AttentionJob *attention = &job->attention;
    *attention = attention_job(lowering, sizes);
    attention->k.pitch = attention->v.pitch = sizes.kv_heads * sizes.depth;
    Sequence unused;
    attach_part(lowering, sizes, 0, &job->new_q, &unused);
    attach_part(lowering, sizes, 1, &job->new_k, &unused);
    attach_part(lowering, sizes, 2, &job->new_v, &unused);
    attach_input(lowering, &job->positions, node, cached_operand(sizes, CACHED_POSITIONS), PLAIN);
    attach_output(lowering, &attention->y.at, node, 0, PLAIN);
    attach_in_place(lowering, &attention->k.at, node, cached_operand(sizes, CACHED_KEYS), PLAIN);
    attach_in_place(lowering, &attention->v.at, node, cached_operand(sizes, CACHED_VALUES), PLAIN);
    int64_t floats = sizes.queries * attention->y.pitch;
    if (attach_input(lowering, &job->rotation, node, cached_operand(sizes, CACHED_ROTATION), PLAIN) == NONE) {
        attach_part(lowering, sizes, 0, &attention->q, &unused);
    } else {
        attention->q.pitch = attention->y.pitch;
        write_new_buffer(lowering, &attention->q.at, floats * (int64_t)sizeof(float));
    }
    add_loop(lowering, lowering->loops->cache_append, job, sizes.queries, 2 * floats);
    if (sizes.queries == 1)
        add_single_query_loops(lowering, job);
    else
        add_panel_loop(lowering, lowering->loops->cache_attend_many, attention, 1);
}
