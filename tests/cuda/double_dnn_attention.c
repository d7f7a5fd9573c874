/* The test double's cuDNN: graphs of products, pointwise operations, reductions and reshapes. It works them
 * out one by one, whatever they are, so a wrong graph gives wrong numbers. It has engines only for what the
 * real library's attention takes on an A100. What that library accepts, but its documents forbid, breaks a
 * rule. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cuda/double_dnn.h"

enum { MOST_STEPS = 32, MOST_TERMS = 48, NO_TERM = -1 };
enum { ROWS, HEADS, LINES, COLUMNS };

typedef struct {
    BoundTensor tensor; /* a virtual one starts at NULL, as does one that is passed by value */
    int64_t id;
    cudnnDataType_t type;
    bool is_virtual, is_by_value, is_written;
    float value;
} Term;

typedef struct {
    cudnnBackendDescriptorType_t type;
    int mode, axis;
    int in[3], out; /* terms */
} Step;

typedef struct {
    Term terms[MOST_TERMS];
    Step steps[MOST_STEPS];
    int term_count, step_count;
    Engine engine;
} Computation;

static int64_t elements_of(const BoundTensor *tensor)
{
    return tensor->dims[ROWS] * tensor->dims[HEADS] * tensor->dims[LINES] * tensor->dims[COLUMNS];
}

static bool flag_of(const Descriptor *tensor, cudnnBackendAttributeName_t name)
{
    const Setting *setting = double_setting(tensor, name);
    return setting && setting->flag;
}

static int term_of(Computation *job, const Descriptor *operation, cudnnBackendAttributeName_t name,
                   const Descriptor *pack)
{
    if (!double_setting(operation, name))
        return NO_TERM;
    const Descriptor *tensor = double_find(operation, name, CUDNN_TYPE_BACKEND_DESCRIPTOR)->pointers[0];
    Term term = {double_bind(tensor, pack), FIND(tensor, TENSOR_UNIQUE_ID, INT64)->numbers[0],
                 (cudnnDataType_t)FIND(tensor, TENSOR_DATA_TYPE, DATA_TYPE)->choice,
                 flag_of(tensor, CUDNN_ATTR_TENSOR_IS_VIRTUAL),
                 flag_of(tensor, CUDNN_ATTR_TENSOR_IS_BY_VALUE)};
    for (int k = 0; k < job->term_count; k++)
        if (job->terms[k].id == term.id)
            return k;
    if (term.is_by_value && pack) {
        REQUIRE(term.type == CUDNN_DATA_FLOAT && elements_of(&term.tensor) == 1);
        term.value = *(const float *)term.tensor.start;
        term.tensor.start = NULL;
    }
    REQUIRE(job->term_count < MOST_TERMS);
    job->terms[job->term_count] = term;
    return job->term_count++;
}

static Step read_step(Computation *job, const Descriptor *operation, const Descriptor *pack)
{
#define TERM(name) term_of(job, operation, CUDNN_ATTR_OPERATION_##name, pack)
    if (operation->type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) {
        const Descriptor *product = LINK(operation, OPERATION_MATMUL_DESC);
        REQUIRE(FIND(product, MATMUL_COMP_TYPE, DATA_TYPE)->choice == CUDNN_DATA_FLOAT);
        return (Step){operation->type, .in = {TERM(MATMUL_ADESC), TERM(MATMUL_BDESC), NO_TERM},
                      TERM(MATMUL_CDESC)};
    }
    if (operation->type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
        const Descriptor *reduction = LINK(operation, OPERATION_REDUCTION_DESC);
        REQUIRE(FIND(reduction, REDUCTION_COMP_TYPE, DATA_TYPE)->choice == CUDNN_DATA_FLOAT);
        return (Step){operation->type, FIND(reduction, REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE)->choice,
                      .in = {TERM(REDUCTION_XDESC), NO_TERM, NO_TERM}, TERM(REDUCTION_YDESC)};
    }
    if (operation->type == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
        return (Step){operation->type, .in = {TERM(RESHAPE_XDESC), NO_TERM, NO_TERM}, TERM(RESHAPE_YDESC)};
    const Descriptor *function = LINK(operation, OPERATION_POINTWISE_PW_DESCRIPTOR);
    int mode = FIND(function, POINTWISE_MODE, POINTWISE_MODE)->choice;
    return (Step){operation->type,
                  mode,
                  mode == CUDNN_POINTWISE_GEN_INDEX ? (int)FIND(function, POINTWISE_AXIS, INT64)->numbers[0]
                                                    : 0,
                  {TERM(POINTWISE_XDESC), TERM(POINTWISE_BDESC), TERM(POINTWISE_TDESC)},
                  TERM(POINTWISE_YDESC)};
}

static Computation read_computation(const Descriptor *const *operations, int count, const Descriptor *pack)
{
    REQUIRE(count <= MOST_STEPS);
    Computation job = {.step_count = count};
    for (int k = 0; k < count; k++) {
        Step step = job.steps[k] = read_step(&job, operations[k], pack);
        REQUIRE(step.in[0] != NO_TERM && step.out != NO_TERM && !job.terms[step.out].is_written);
        for (int input = 0; input < 3 && step.in[input] != NO_TERM; input++)
            REQUIRE(!job.terms[step.in[input]].is_virtual || job.terms[step.in[input]].is_written);
        job.terms[step.out].is_written = true;
    }
    return job;
}

/* Its lines are read 16 bytes at a time, or its columns if it is transposed. */
static bool is_in_vectors(const BoundTensor *tensor)
{
    const int64_t *strides = tensor->strides;
    return strides[ROWS] % 8 == 0 && strides[HEADS] % 8 == 0 &&
           (strides[LINES] == 1 || strides[COLUMNS] == 1) && strides[LINES] * strides[COLUMNS] % 8 == 0 &&
           (uintptr_t)tensor->start % 16 == 0;
}

static bool is_dense_statistic(const BoundTensor *tensor)
{
    const int64_t *dims = tensor->dims, *strides = tensor->strides;
    return dims[COLUMNS] == 1 && strides[LINES] == 1 && strides[HEADS] == dims[LINES] &&
           strides[ROWS] == dims[HEADS] * dims[LINES];
}

/* All that is stored in fp32 is a statistic. So there is no accumulator for dq, which would mean atomics. */
static void check_stored_terms(const Computation *job)
{
    for (const Term *term = job->terms; term < job->terms + job->term_count; term++)
        if (!term->is_virtual && !term->is_by_value)
            REQUIRE(term->tensor.is_bf16
                        ? is_in_vectors(&term->tensor)
                        : term->type == CUDNN_DATA_FLOAT && is_dense_statistic(&term->tensor));
}

static bool begins_attention(const Descriptor *operation)
{
    return operation->type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR ||
           operation->type == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR;
}

/* The first operand is q, or dy for a gradient. */
static const char *refusal(const Descriptor *const *operations, int count)
{
    Computation job = read_computation(operations, count, NULL);
    const Term *first = &job.terms[job.steps[0].in[0]], *last = &job.terms[job.steps[count - 1].in[0]];
    bool is_gradient = job.steps[0].type != CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR;
    if (first->tensor.dims[COLUMNS] % 8)
        return "the depth is no multiple of 8";
    if (is_gradient && first->tensor.dims[COLUMNS] > 128)
        return "the depth is more than 128";
    return first->tensor.is_bf16 && (is_gradient || last->tensor.is_bf16) ? NULL : "a factor is not bf16";
}

/* Steps through a tensor's indices, starting from zeros. False after the last. */
static bool advance(int64_t indices[4], const BoundTensor *tensor)
{
    for (int dim = COLUMNS; dim >= ROWS; dim--) {
        if (++indices[dim] < tensor->dims[dim])
            return true;
        indices[dim] = 0;
    }
    return false;
}

/* Whether each element of `small` stands for whole ones of `large`: it is broadcast, or its heads are shared.
 */
static bool spreads_over(const BoundTensor *small, const BoundTensor *large, int dims)
{
    bool fits = true;
    for (int dim = 0; dim < dims; dim++)
        fits &= dim == HEADS ? large->dims[dim] % small->dims[dim] == 0
                             : small->dims[dim] == 1 || small->dims[dim] == large->dims[dim];
    return fits;
}

static void narrow(int64_t own[4], const BoundTensor *small, const BoundTensor *large,
                   const int64_t indices[4])
{
    for (int dim = 0; dim < 4; dim++)
        own[dim] = small->dims[dim] == large->dims[dim] ? indices[dim]
                                                        : indices[dim] * small->dims[dim] / large->dims[dim];
}

static float apply(const Step *step, const float in[3], const int64_t indices[4])
{
    switch (step->mode) {
    case CUDNN_POINTWISE_ADD: return in[0] + in[1];
    case CUDNN_POINTWISE_SUB: return in[0] - in[1];
    case CUDNN_POINTWISE_MUL: return in[0] * in[1];
    case CUDNN_POINTWISE_DIV: return in[0] / in[1];
    case CUDNN_POINTWISE_EXP: return expf(in[0]);
    case CUDNN_POINTWISE_LOG: return logf(in[0]);
    case CUDNN_POINTWISE_CMP_GE: return in[0] >= in[1] ? 1 : 0;
    case CUDNN_POINTWISE_BINARY_SELECT: return in[2] != 0 ? in[0] : in[1];
    case CUDNN_POINTWISE_GEN_INDEX: return (float)indices[step->axis];
    default: double_complain("the double knows the pointwise mode");
    }
}

static void run_pointwise(const Computation *job, const Step *step)
{
    const BoundTensor *out = &job->terms[step->out].tensor;
    int64_t indices[4] = {0}, own[4];
    do {
        float in[3] = {NAN, NAN, NAN};
        for (int k = 0; k < 3 && step->in[k] != NO_TERM; k++) {
            const BoundTensor *tensor = &job->terms[step->in[k]].tensor;
            REQUIRE(spreads_over(tensor, out, 4));
            narrow(own, tensor, out, indices);
            in[k] = double_element(tensor, own);
        }
        double_set_element(out, indices, apply(step, in, indices));
    } while (advance(indices, out));
}

static void run_product(const BoundTensor *c, const BoundTensor *a, const BoundTensor *b)
{
    REQUIRE(memcmp(a->dims, c->dims, 3 * sizeof *a->dims) == 0 && spreads_over(b, c, 2));
    REQUIRE(a->dims[COLUMNS] == b->dims[LINES] && b->dims[COLUMNS] == c->dims[COLUMNS]);
    int64_t at[4] = {0}, own[4];
    do {
        narrow(own, b, c, at);
        float sum = 0;
        for (own[LINES] = 0; own[LINES] < b->dims[LINES]; own[LINES]++)
            sum += double_element(a, (int64_t[]){at[ROWS], at[HEADS], at[LINES], own[LINES]}) *
                   double_element(b, own);
        double_set_element(c, at, sum);
    } while (advance(at, c));
}

static void run_reduction(const BoundTensor *y, const BoundTensor *x, int mode)
{
    REQUIRE(spreads_over(y, x, 4) && (mode == CUDNN_REDUCE_TENSOR_ADD || mode == CUDNN_REDUCE_TENSOR_MAX));
    bool is_sum = mode == CUDNN_REDUCE_TENSOR_ADD;
    int64_t at[4] = {0}, own[4];
    do
        double_set_element(y, at, is_sum ? 0 : -INFINITY);
    while (advance(at, y));
    do {
        narrow(own, y, x, at);
        float total = double_element(y, own), term = double_element(x, at);
        double_set_element(y, own, is_sum ? total + term : fmaxf(total, term));
    } while (advance(at, x));
}

/* y's strides give a view of x's memory. */
static void run_reshape(const BoundTensor *y, const BoundTensor *x)
{
    REQUIRE(elements_of(x) == elements_of(y));
    BoundTensor view = *y;
    view.start = x->start;
    view.is_bf16 = x->is_bf16;
    int64_t at[4] = {0};
    do
        double_set_element(y, at, double_element(&view, at));
    while (advance(at, y));
}

static void run_step(const Computation *job, const Step *step)
{
    const BoundTensor *out = &job->terms[step->out].tensor, *x = &job->terms[step->in[0]].tensor;
    if (step->type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
        run_product(out, x, &job->terms[step->in[1]].tensor);
    else if (step->type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
        run_reduction(out, x, step->mode);
    else if (step->type == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
        run_reshape(out, x);
    else
        run_pointwise(job, step);
}

/* Before version 9.18, a gradient needs it zeroed. */
static void use_workspace(const Computation *job)
{
    bool is_gradient = job->steps[0].type != CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR;
    const char *bytes = job->engine.workspace;
    for (size_t k = 0; is_gradient && cudnnGetVersion() < 91800 && k < job->engine.workspace_bytes; k++)
        REQUIRE(bytes[k] == 0);
    memset(job->engine.workspace, 0xFF, job->engine.workspace_bytes);
}

/* Virtual integers and booleans are kept as floats. */
static void compute(void *arguments)
{
    Computation *job = arguments;
    use_workspace(job);
    Term *end = job->terms + job->term_count;
    for (Term *term = job->terms; term < end; term++) {
        size_t span = 1;
        for (int dim = 0; dim < 4; dim++)
            span += (size_t)((term->tensor.dims[dim] - 1) * term->tensor.strides[dim]);
        if (term->is_virtual)
            term->tensor.start = double_allocate(span * sizeof(float));
        else if (term->is_by_value)
            term->tensor.start = &term->value;
    }
    for (const Step *step = job->steps; step < job->steps + job->step_count; step++)
        run_step(job, step);
    for (Term *term = job->terms; term < end; term++)
        if (term->is_virtual)
            free(term->tensor.start);
}

static void queue_attention(CUstream stream, const Descriptor *const *operations, int count,
                            const Descriptor *pack)
{
    Computation job = read_computation(operations, count, pack);
    job.engine = double_engine();
    check_stored_terms(&job);
    double_queue(stream, compute, &job, sizeof job);
}

const GraphKind attention_graphs = {begins_attention, refusal, queue_attention};
