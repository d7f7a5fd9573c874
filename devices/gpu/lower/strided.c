/* Lowers the ops that move elements or sum over dimensions, and such parts of other ops. Each is a LoopNest.
 */
#include "devices/gpu/lowering.h"

enum { OUT, FIRST, SECOND };

/* A sum is cut into parts until about this many groups have work, or each thread has only a few terms. */
enum { BUSY_GROUPS = 512, LEAST_TERMS = 16, WIDEST_READ = 32 };

LoopNest nest_over(const DfrunTensor *tensor)
{
    LoopNest nest = {tensor->rank, .count = dfrun_elements(tensor)};
    memcpy(nest.dims, tensor->dims, sizeof nest.dims);
    return nest;
}

void nest_set_strides(LoopNest *nest, int which, const DfrunTensor *tensor, int64_t unit)
{
    for (int64_t own = tensor->rank - 1, dim = nest->rank - 1; own >= 0 && dim >= 0; own--, dim--) {
        nest->strides[dim][which] = tensor->dims[own] == 1 ? 0 : unit;
        unit *= tensor->dims[own];
    }
}

/* Whether the loop `dim` of `nest` and the innermost of `outer` can be one loop for all three tensors. */
static bool can_merge(const LoopNest *outer, const LoopNest *nest, int dim)
{
    if (outer->rank == 0)
        return false;
    for (int which = 0; which < 3; which++)
        if (outer->strides[outer->rank - 1][which] != nest->strides[dim][which] * nest->dims[dim])
            return false;
    return true;
}

LoopNest nest_coalesce(LoopNest nest)
{
    LoopNest result = {.count = 1};
    for (int dim = 0; dim < nest.rank; dim++) {
        if (nest.dims[dim] == 1)
            continue;
        if (!can_merge(&result, &nest, dim))
            result.dims[result.rank++] = 1;
        result.dims[result.rank - 1] *= nest.dims[dim];
        memcpy(result.strides[result.rank - 1], nest.strides[dim], sizeof nest.strides[dim]);
        result.count *= nest.dims[dim];
    }
    if (!result.rank)
        result.dims[result.rank++] = 1;
    return result;
}

static LoopNest broadcast_nest(const DfrunTensor *out, const DfrunTensor *first, const DfrunTensor *second)
{
    LoopNest nest = nest_over(out);
    nest_set_strides(&nest, OUT, out, 1);
    nest_set_strides(&nest, FIRST, first, 1);
    if (second)
        nest_set_strides(&nest, SECOND, second, 1);
    return nest;
}

static void add_combination(Lowering *lowering, LoopNest nest, int operation, double factor, BufferRef out,
                            BufferRef first, BufferRef second)
{
    CombineJob job = {nest_coalesce(nest), operation, factor};
    LAUNCH(lowering, combine, groups_for(job.nest.count), job, out, first, second);
}

void add_bias(Lowering *lowering, BufferRef out, BufferRef bias, int64_t outer, int64_t length, int64_t inner)
{
    DfrunTensor all = TENSOR(outer, length, inner);
    if (bias.source)
        add_combination(lowering, broadcast_nest(&all, &all, &TENSOR(length, 1)), COMBINE_ADD, 1, out, out,
                        bias);
}

void add_zeroing(Lowering *lowering, BufferRef out, int64_t count)
{
    LoopNest nest = nest_over(&TENSOR(count));
    nest.strides[0][OUT] = 1;
    add_combination(lowering, nest, COMBINE_ZERO, 1, out, ABSENT, ABSENT);
}

void add_total(Lowering *lowering, BufferRef terms, int64_t count, int64_t width)
{
    TotalJob job = {count, width};
    LAUNCH(lowering, total, 1, job, output(lowering, 0), terms);
}

void lower_assign(Lowering *lowering)
{
    const DfrunTensor *out = &lowering->node->outputs[0];
    DfrunTensor words = TENSOR(dfrun_elements(out) * (out->type == DFRUN_F64 ? 2 : 1));
    add_combination(lowering, broadcast_nest(&words, &words, NULL), COMBINE_COPY, 1, output(lowering, 0),
                    input(lowering, 0), ABSENT);
}

void lower_accumulate(Lowering *lowering)
{
    const DfrunNode *node = lowering->node;
    TotalJob job = {dfrun_elements(&node->outputs[0]), 1};
    DfrunTensor flat = TENSOR(job.count);
    BufferRef out = output(lowering, 0);
    if (node->input_count == 1)
        lower_assign(lowering);
    for (int k = 1; k < node->input_count; k++) {
        BufferRef sum = k > 1 ? out : input(lowering, 0);
        if (node->outputs[0].type == DFRUN_F32)
            add_combination(lowering, broadcast_nest(&flat, &flat, &flat), COMBINE_ADD, 1, out, sum,
                            input(lowering, k));
        else
            LAUNCH(lowering, add_doubles, groups_for(job.count), job, out, sum, input(lowering, k));
    }
    lowering->kernel->works_in_place = node->input_count == 2 && node->outputs[0].type == DFRUN_F32;
}

/* `summed` has a bit for each dimension of x. */
static ReduceJob plan_reduction(const DfrunTensor *x, unsigned summed, int64_t operation)
{
    LoopNest kept = nest_over(x);
    nest_set_strides(&kept, 0, x, 1);
    LoopNest terms = kept;
    for (int dim = 0; dim < x->rank; dim++) {
        if (summed & DIM(dim))
            kept.dims[dim] = 1;
        else
            terms.dims[dim] = 1;
    }
    ReduceJob job = {nest_coalesce(kept), nest_coalesce(terms), operation, .factor = 1};
    bool terms_are_contiguous = job.summed.strides[job.summed.rank - 1][0] == 1;
    job.group_results = GROUP_SIZE / power_of_two_for(job.summed.count, GROUP_SIZE);
    if (!terms_are_contiguous)
        job.group_results = max_i64(job.group_results, power_of_two_for(job.kept.count, WIDEST_READ));
    int64_t groups_per_part = divide_up(job.kept.count, job.group_results);
    int64_t terms_per_thread = job.summed.count * job.group_results / GROUP_SIZE;
    job.parts = max_i64(1, min_i64(BUSY_GROUPS / groups_per_part, terms_per_thread / LEAST_TERMS));
    return job;
}

/* A long sum takes two passes: partial sums into scratch space, and then their sum. */
void add_reduction(Lowering *lowering, BufferRef out, BufferRef x, const DfrunTensor *shape, unsigned summed,
                   Reduction reduction)
{
    ReduceJob job = plan_reduction(shape, summed, reduction.operation);
    if (job.parts > 1) {
        BufferRef parts = new_scratch(lowering, job.parts * job.kept.count * (int64_t)sizeof(float));
        LAUNCH(lowering, reduce, divide_up(job.kept.count, job.group_results) * job.parts, job, parts, x);
        x = parts;
        job = plan_reduction(&TENSOR(job.parts, job.kept.count), DIM(0), reduction.operation);
    }
    job.parts = 1;
    job.factor = reduction.factor;
    job.accumulates = reduction.accumulates;
    LAUNCH(lowering, reduce, divide_up(job.kept.count, job.group_results), job, out, x);
}

void add_sum(Lowering *lowering, BufferRef out, BufferRef x, int64_t outer, int64_t length, int64_t inner,
             bool accumulates)
{
    if (out.source)
        add_reduction(lowering, out, x, &TENSOR(outer, length, inner), DIM(0) | DIM(2),
                      (Reduction){REDUCE_SUM, 1, accumulates});
}

void lower_global_pool(Lowering *lowering)
{
    const DfrunTensor *x = &lowering->node->inputs[0];
    add_reduction(lowering, output(lowering, 0), input(lowering, 0), x, DIM(2) | DIM(3),
                  (Reduction){REDUCE_SUM, 1 / (double)dims_product(x, 2, 4)});
}

void lower_global_pool_grad(Lowering *lowering)
{
    const DfrunTensor *dx = &lowering->node->outputs[0];
    add_combination(lowering, broadcast_nest(dx, &TENSOR(dx->dims[0], dx->dims[1], 1, 1), NULL),
                    COMBINE_SCALE, 1 / (double)dims_product(dx, 2, 4), output(lowering, 0),
                    input(lowering, 0), ABSENT);
}

void lower_positional_embedding(Lowering *lowering)
{
    const DfrunTensor *x = &lowering->node->inputs[0];
    add_combination(lowering, broadcast_nest(x, x, &TENSOR(x->dims[1], x->dims[2])), COMBINE_ADD, 1,
                    output(lowering, 0), input(lowering, 0), input(lowering, 1));
    lowering->kernel->works_in_place = true;
}

void lower_positional_embedding_grad(Lowering *lowering)
{
    const DfrunTensor *dy = &lowering->node->inputs[0];
    add_zeroing(lowering, output(lowering, 0), dfrun_elements(&lowering->node->outputs[0]));
    add_sum(lowering, output(lowering, 0), input(lowering, 0), dy->dims[0], dims_product(dy, 1, 3), 1, false);
}

/* Copies between `part` and the slice of `all` from `start` on along `dim`. Returns the slice's length. */
static int64_t add_slice_copy(Lowering *lowering, BufferRef all, const DfrunTensor *all_shape, BufferRef part,
                              const DfrunTensor *part_shape, int64_t start, bool fills_all)
{
    int dim = (int)int_attribute(lowering, "dim", 0);
    int part_dim = dim - all_shape->rank + part_shape->rank;
    LoopNest nest = nest_over(all_shape);
    nest.dims[dim] = part_dim < 0 ? 1 : part_shape->dims[part_dim];
    nest_set_strides(&nest, fills_all ? OUT : FIRST, all_shape, 1);
    nest_set_strides(&nest, fills_all ? FIRST : OUT, part_shape, 1);
    all = offset_by(all, start * dims_product(all_shape, dim + 1, all_shape->rank));
    add_combination(lowering, nest, COMBINE_COPY, 1, fills_all ? all : part, fills_all ? part : all, ABSENT);
    return nest.dims[dim];
}

void lower_concat(Lowering *lowering)
{
    const DfrunNode *node = lowering->node;
    int64_t start = 0;
    for (int k = 0; k < node->input_count; k++)
        start += add_slice_copy(lowering, output(lowering, 0), node->outputs, input(lowering, k),
                                &node->inputs[k], start, true);
}

void lower_slice(Lowering *lowering)
{
    const DfrunNode *node = lowering->node;
    add_slice_copy(lowering, input(lowering, 0), node->inputs, output(lowering, 0), node->outputs,
                   int_attribute(lowering, "start", 0), false);
}

void lower_slice_grad(Lowering *lowering)
{
    const DfrunNode *node = lowering->node;
    add_zeroing(lowering, output(lowering, 0), dfrun_elements(node->outputs));
    add_slice_copy(lowering, output(lowering, 0), node->outputs, input(lowering, 0), node->inputs,
                   int_attribute(lowering, "start", 0), true);
}

void lower_transpose(Lowering *lowering)
{
    LoopNest nest = broadcast_nest(lowering->node->outputs, lowering->node->inputs, NULL);
    int64_t a = int_attribute(lowering, "dims", 0), b = int_attribute(lowering, "dims", 1);
    int64_t stride = nest.strides[a][FIRST];
    nest.strides[a][FIRST] = nest.strides[b][FIRST];
    nest.strides[b][FIRST] = stride;
    add_combination(lowering, nest, COMBINE_COPY, 1, output(lowering, 0), input(lowering, 0), ABSENT);
}
