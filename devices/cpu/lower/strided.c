/* Lowerings that move elements along dimensions. All work on plain tensors. */
#include "devices/cpu/lower/strided.h"

#include <string.h>

#include "devices/cpu/lower/ops.h"

Walk walk_over(Shape shape)
{
    Walk walk = {.rank = shape.rank};
    memcpy(walk.dims, shape.dims, sizeof walk.dims);
    return walk;
}

void walk_through(Walk *walk, int operand, Shape shape, int64_t unit)
{
    shape = shape_padded(shape, walk->rank);
    for (int dim = walk->rank - 1; dim >= 0; dim--) {
        walk->strides[dim][operand] = shape.dims[dim] == 1 ? 0 : unit;
        unit *= shape.dims[dim];
    }
}

/* Whether, for every operand, one step in `outer`'s last dimension spans all of `inner`'s dimension `dim`. */
static bool is_contiguous_with(const Walk *outer, const Walk *inner, int dim)
{
    for (int k = 0; k < WALK_OPERANDS; k++)
        if (outer->strides[outer->rank - 1][k] != inner->strides[dim][k] * inner->dims[dim])
            return false;
    return true;
}

Walk coalesced(Walk walk)
{
    Walk merged = {.dims = {1}};
    for (int dim = 0; dim < walk.rank; dim++) {
        if (walk.dims[dim] == 1)
            continue;
        if (merged.rank > 0 && is_contiguous_with(&merged, &walk, dim))
            merged.dims[merged.rank - 1] *= walk.dims[dim];
        else
            merged.dims[merged.rank++] = walk.dims[dim];
        memcpy(merged.strides[merged.rank - 1], walk.strides[dim], sizeof walk.strides[dim]);
    }
    if (merged.rank == 0)
        merged.rank = 1;
    return merged;
}

/* A job that visits `shape`, reading a tensor of shape `from` and writing one of shape `to`. */
static StridedJob *new_move(Lowering *lowering, Shape shape, Shape from, Shape to)
{
    StridedJob *job = new_job(lowering, StridedJob);
    job->walk = walk_over(shape);
    walk_through(&job->walk, WALK_FIRST, from, 1);
    walk_through(&job->walk, WALK_OUT, to, 1);
    return job;
}

static void add_move(Lowering *lowering, StridedJob *job)
{
    job->walk = coalesced(job->walk);
    int64_t elements = 1;
    for (int dim = 0; dim < job->walk.rank; dim++)
        elements *= job->walk.dims[dim];
    add_flat_loop(lowering, lowering->loops->strided, job, elements, 2 * elements);
}

static void add_move_of_input(Lowering *lowering, StridedJob *job, int input)
{
    attach_input(lowering, &job->first, lowering->node, input, PLAIN);
    attach_output(lowering, &job->out, lowering->node, 0, PLAIN);
    add_move(lowering, job);
}

void lower_concat(Lowering *lowering)
{
    const Node *node = lowering->node;
    Shape whole = output_shape(lowering, node, 0), part = whole;
    int dim = (int)node_int(node, "dim");
    int64_t start = 0;
    for (int k = 0; k < node->in.count; k++, start += part.dims[dim]) {
        Shape own = shape_padded(input_shape(lowering, node, k), whole.rank);
        part.dims[dim] = own.dims[dim];
        StridedJob *job = new_move(lowering, part, own, whole);
        job->out_start = start * shape_product(whole, dim + 1, whole.rank);
        add_move_of_input(lowering, job, k);
    }
}

static int64_t slice_start(const Node *node, Shape whole)
{
    return node_int(node, "start") * shape_product(whole, (int)node_int(node, "dim") + 1, whole.rank);
}

void lower_slice(Lowering *lowering)
{
    Shape whole = input_shape(lowering, lowering->node, 0), part = output_shape(lowering, lowering->node, 0);
    StridedJob *job = new_move(lowering, part, whole, part);
    job->first_start = slice_start(lowering->node, whole);
    add_move_of_input(lowering, job, 0);
}

void lower_slice_grad(Lowering *lowering)
{
    Shape part = input_shape(lowering, lowering->node, 0), whole = output_shape(lowering, lowering->node, 0);
    CopyJob *clear = new_job(lowering, CopyJob);
    attach_output(lowering, &clear->out, lowering->node, 0, PLAIN);
    add_flat_loop(lowering, lowering->loops->zero, clear, shape_elements(whole), shape_elements(whole));
    StridedJob *job = new_move(lowering, part, part, whole);
    job->out_start = slice_start(lowering->node, whole);
    add_move_of_input(lowering, job, 0);
}

void lower_transpose(Lowering *lowering)
{
    const Node *node = lowering->node;
    Shape shape = output_shape(lowering, node, 0);
    StridedJob *job = new_move(lowering, shape, input_shape(lowering, node, 0), shape);
    int64_t *a = &job->walk.strides[node_size(node, "dims", 0)][WALK_FIRST];
    int64_t *b = &job->walk.strides[node_size(node, "dims", 1)][WALK_FIRST];
    int64_t swapped = *a;
    *a = *b;
    *b = swapped;
    add_move_of_input(lowering, job, 0);
}
