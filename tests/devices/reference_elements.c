/* The references of `map`, `reduce`, and the ops that draw random numbers. */
#include <math.h>

#include "base/random.h"
#include "graph/elementwise.h"
#include "graph/ops/ops.h"
#include "tests/devices/reference.h"

/* A node's formula over the positions of `shape`. */
typedef struct {
    const Call *call;
    Shape shape;
    int64_t count;
    Formula formula;
    double *values; /* by instruction, at one position */
} Evaluator;

static Evaluator evaluator_of(Arena *arena, const Call *call, Shape shape)
{
    Formula formula = node_formula(arena, call->node);
    return (Evaluator){call, shape, shape_elements(shape), formula,
                       arena_new(arena, double, formula.code.count)};
}

static int64_t position_along(const Evaluator *evaluator, int dim, int64_t index)
{
    Shape shape = evaluator->shape;
    for (int inner = dim + 1; inner < shape.rank; inner++)
        index /= shape.dims[inner];
    return index % shape.dims[dim] + (dim == 0 ? evaluator->call->node->first_row : 0);
}

static double value_of(const Evaluator *evaluator, const Instruction *instruction, int64_t index)
{
    const double *values = evaluator->values;
    const int *from = instruction->arguments;
    switch (instruction->opcode) {
    case DFRUN_INPUT: {
        const Tensor *x = &evaluator->call->in[(int)instruction->number];
        return x
            ->at[x->count == evaluator->count ? index : broadcast_index(evaluator->shape, index, x->shape)];
    }
    case DFRUN_CONSTANT: return instruction->number;
    case DFRUN_INDEX: return (double)position_along(evaluator, (int)instruction->number, index);
    default:
        return instruction_evaluate(instruction->opcode, values[from[0]], values[from[1]], values[from[2]]);
    }
}

static void evaluate_at(const Evaluator *evaluator, int64_t index)
{
    for (int id = 0; id < evaluator->formula.code.count; id++)
        evaluator->values[id] = value_of(evaluator, &evaluator->formula.code.items[id], index);
}

static double result_of(const Evaluator *evaluator, int result)
{
    return evaluator->values[evaluator->formula.results.items[result]];
}

void reference_map(const Call *call)
{
    Arena arena = {0};
    Evaluator evaluator = evaluator_of(&arena, call, call->out[0].shape);
    for (int64_t index = 0; index < evaluator.count; index++) {
        evaluate_at(&evaluator, index);
        for (int k = 0; k < call->node->out.count; k++)
            call->out[k].at[index] = result_of(&evaluator, k);
    }
    arena_free(&arena);
}

/* What the first `count` inputs broadcast to. */
static Shape shape_of_terms(const Call *call, int count)
{
    Shape whole = call->in[0].shape;
    for (const Tensor *x = call->in + 1; x < call->in + count; x++) {
        whole = shape_padded(whole, (int)max_i64(whole.rank, x->shape.rank));
        Shape own = shape_padded(x->shape, whole.rank);
        for (int dim = 0; dim < whole.rank; dim++)
            whole.dims[dim] = max_i64(whole.dims[dim], own.dims[dim]);
    }
    return whole;
}

static double combine(DfrunReduction operation, double so_far, double term)
{
    if (operation == DFRUN_REDUCE_SUM || isnan(so_far) || isnan(term))
        return so_far + term;
    return operation == DFRUN_REDUCE_MAX ? fmax(so_far, term) : fmin(so_far, term);
}

/* With two results, y has a sum for each. */
void reference_reduce(const Call *call)
{
    static const double neutral[] = {[DFRUN_REDUCE_MAX] = -INFINITY, [DFRUN_REDUCE_MIN] = INFINITY};
    Arena arena = {0};
    const Node *node = call->node;
    DfrunReduction operation = (DfrunReduction)node_int(node, "operation");
    int terms = reduce_terms(node).count;
    double valid_rows = terms < node->in.count ? call->in[terms].at[0] : INFINITY;
    Evaluator evaluator = evaluator_of(&arena, call, shape_of_terms(call, terms));
    int results = evaluator.formula.results.count;
    Tensor y = call->out[0];
    for (int64_t k = 0; k < y.count; k++)
        y.at[k] = neutral[operation];
    for (int64_t index = 0;
         index < evaluator.count && (double)position_along(&evaluator, 0, index) < valid_rows; index++) {
        evaluate_at(&evaluator, index);
        double *to = y.at + (results > 1 ? 0 : broadcast_index(evaluator.shape, index, y.shape));
        for (int k = 0; k < results; k++)
            to[k] = combine(operation, to[k], result_of(&evaluator, k));
    }
    for (int64_t k = 0; k < y.count; k++)
        y.at[k] *= node_number(node, "factor");
    arena_free(&arena);
}

/* The step is the last input. */
void reference_uniform(const Call *call)
{
    const Node *node = call->node;
    Tensor y = call->out[0];
    RandomKey key =
        random_split((uint64_t)node_int(node, "key"), (uint64_t)call->in[node->in.count - 1].at[0]);
    int64_t first = node->first_row * y.count / y.shape.dims[0];
    for (int64_t k = 0; k < y.count; k++)
        y.at[k] = random_uniform(key, (uint64_t)(first + k));
}

void reference_dropout(const Call *call)
{
    double p = node_number(call->node, "p"), *y = call->out[0].at;
    reference_uniform(call);
    for (int64_t k = 0; k < call->out[0].count; k++)
        y[k] = y[k] < p ? 0 : call->in[0].at[k] / (1 - p);
}
