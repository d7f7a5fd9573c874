/* Lowers `map` and `reduce` to generated kernels. */
#include <stdlib.h>

#include "devices/gpu/generator.h"
#include "devices/gpu/lowering.h"

_Static_assert((int)REDUCE_SUM == DFRUN_REDUCE_SUM && (int)REDUCE_MAX == DFRUN_REDUCE_MAX &&
                   (int)REDUCE_MIN == DFRUN_REDUCE_MIN,
               "the kernels take the attribute as it is");
_Static_assert(sizeof(FormulaJob) + DFRUN_MAX_FORMULA_OPERANDS * (sizeof(int64_t) + sizeof(void *)) <= 1024,
               "every OpenCL device takes these arguments");

/* A reduction is cut into parts until about this many threads have work, or each has only a few terms. */
enum { BUSY_THREADS = 1 << 17, LEAST_TERMS = 16, WIDEST_READ = 32 };

/* The inputs that the program may read, which are all but `valid_rows`. */
static int term_count(const Lowering *lowering)
{
    return lowering->node->input_count - (int)int_attribute(lowering, "has_valid_rows", 0);
}

static DfrunTensor broadcast_shape(const DfrunTensor *tensors, int count)
{
    DfrunTensor shape = {DFRUN_F32};
    for (int k = 0; k < count; k++)
        shape.rank = (int)max_i64(shape.rank, tensors[k].rank);
    for (int k = 0; k < count; k++) {
        int64_t *dims = shape.dims + shape.rank - tensors[k].rank;
        for (int dim = 0; dim < tensors[k].rank; dim++)
            dims[dim] = max_i64(dims[dim], tensors[k].dims[dim]);
    }
    return shape;
}

/* The dimensions of `domain` along which the tensor is not broadcast. */
static LoopSet dims_of(const DfrunTensor *tensor, const DfrunTensor *domain)
{
    LoopSet dims = 0;
    for (int own = tensor->rank - 1, dim = domain->rank - 1; own >= 0 && dim >= 0; own--, dim--)
        if (tensor->dims[own] > 1)
            dims |= 1U << dim;
    return dims;
}

static bool sets_separate(LoopSet *const *sets, int count, int first_dim, int second_dim)
{
    for (int k = 0; k < count; k++)
        if ((*sets[k] >> first_dim ^ *sets[k] >> second_dim) & 1)
            return true;
    return false;
}

/* Makes one loop of the neighbouring dimensions that no set tells apart, and none of those of size 1. The
 * sets then hold loops. Returns how many there are, at least one. */
static int coalesce(const DfrunTensor *domain, LoopSet *const *sets, int count, int64_t *loop_sizes)
{
    int rank = 0, first_dims[DFRUN_MAX_RANK];
    loop_sizes[0] = 1;
    for (int dim = 0; dim < domain->rank; dim++) {
        if (domain->dims[dim] == 1)
            continue;
        if (!rank || sets_separate(sets, count, first_dims[rank - 1], dim)) {
            first_dims[rank] = dim;
            loop_sizes[rank++] = 1;
        }
        loop_sizes[rank - 1] *= domain->dims[dim];
    }
    for (int k = 0; k < count; k++) {
        LoopSet loops = 0;
        for (int loop = 0; loop < rank; loop++)
            loops |= (*sets[k] >> first_dims[loop] & 1) << loop;
        *sets[k] = loops;
    }
    return rank ? rank : 1;
}

typedef struct {
    KernelShape shape;
    FormulaJob job;
} FormulaKernel;

/* `reduced` has dimensions of the domain. */
static FormulaKernel plan_kernel(const Lowering *lowering, KernelForm form, const DfrunTensor *domain,
                                 LoopSet reduced)
{
    const DfrunNode *node = lowering->node;
    int64_t count = dfrun_elements(domain);
    FormulaKernel kernel = {{.node = node,
                             .form = form,
                             .operation = (DfrunReduction)int_attribute(lowering, "operation", 0),
                             .has_valid_rows = term_count(lowering) < node->input_count,
                             .needs_64_bits = count > INT32_MAX, /* a counter may pass the end */
                             .reduced = reduced},
                            {.count = count,
                             .first_row = node->first_row,
                             .row_size = dims_product(domain, 1, domain->rank),
                             .factor = float_attribute(lowering, "factor")}};
    KernelShape *shape = &kernel.shape;
    LoopSet *sets[1 + DFRUN_MAX_FORMULA_OPERANDS + DFRUN_MAX_RANK] = {&shape->reduced};
    int set_count = 1;
    for (int k = 0; k < term_count(lowering); k++) {
        shape->inputs[k] = dims_of(&node->inputs[k], domain);
        sets[set_count++] = &shape->inputs[k];
    }
    const DfrunAttribute *program = dfrun_attribute(node, "program");
    for (int position = 0; position < program->count / DFRUN_INSTRUCTION_NUMBERS; position++) {
        DfrunInstruction instruction = dfrun_instruction(program->numbers, position);
        if (instruction.opcode == DFRUN_INDEX)
            shape->indices[(int)instruction.number] = 1U << (int)instruction.number;
    }
    for (int dim = 0; dim < domain->rank; dim++)
        sets[set_count++] = &shape->indices[dim];
    shape->rank = coalesce(domain, sets, set_count, kernel.job.dims);
    return kernel;
}

/* `first_output` takes the place of the node's own. */
static void add_formula_launch(Lowering *lowering, FormulaKernel *kernel, int64_t groups,
                               BufferRef first_output)
{
    const DfrunNode *node = lowering->node;
    BufferRef operands[DFRUN_MAX_FORMULA_OPERANDS];
    int count = 0;
    for (int k = 0; k < node->input_count; k++)
        operands[count++] = input(lowering, k);
    for (int k = 0; k < node->output_count; k++)
        operands[count++] = k ? output(lowering, k) : first_output;
    char *source = generate_kernel(&kernel->shape, &kernel->job);
    add_generated_launch(lowering, source, groups, &kernel->job, operands, count);
    free(source);
}

void lower_map(Lowering *lowering)
{
    const DfrunNode *node = lowering->node;
    FormulaKernel kernel = plan_kernel(lowering, EACH_POSITION, node->outputs, 0);
    add_formula_launch(lowering, &kernel, divide_up(kernel.job.count, GROUP_SIZE), output(lowering, 0));
    lowering->kernel->works_in_place = node->input_count && node->inputs[0].type == DFRUN_F32 &&
                                       dfrun_elements(node->inputs) == kernel.job.count;
}

static void add_totals(Lowering *lowering, const DfrunTensor *domain)
{
    FormulaKernel kernel = plan_kernel(lowering, GROUP_TOTALS, domain, 0);
    int64_t groups = groups_for(divide_up(kernel.job.count, LEAST_TERMS));
    int64_t width = dfrun_elements(lowering->node->outputs);
    BufferRef totals =
        groups > 1 ? new_scratch(lowering, groups * width * (int64_t)sizeof(double)) : output(lowering, 0);
    add_formula_launch(lowering, &kernel, groups, totals);
    if (groups > 1)
        add_total(lowering, totals, groups, width);
}

/* The generated kernel has no barriers, which makes it quick to compile. A shared one joins its parts. */
static void add_partial_results(Lowering *lowering, const DfrunTensor *domain, LoopSet reduced,
                                Reduction reduction)
{
    FormulaKernel kernel = plan_kernel(lowering, PARTIAL_RESULTS, domain, reduced);
    FormulaJob *job = &kernel.job;
    bool terms_are_contiguous = kernel.shape.reduced >> (kernel.shape.rank - 1);
    job->results = dfrun_elements(lowering->node->outputs);
    job->terms = job->count / job->results;
    int64_t wanted_parts = max_i64(BUSY_THREADS / job->results, terms_are_contiguous ? WIDEST_READ : 1);
    job->parts = max_i64(1, min_i64(wanted_parts, job->terms / LEAST_TERMS));
    job->count = job->results * job->parts;
    int64_t groups = divide_up(job->count, GROUP_SIZE);
    if (job->parts == 1) {
        add_formula_launch(lowering, &kernel, groups, output(lowering, 0));
        return;
    }
    job->factor = 1;
    BufferRef parts = new_scratch(lowering, job->count * (int64_t)sizeof(float));
    add_formula_launch(lowering, &kernel, groups, parts);
    if (terms_are_contiguous)
        add_reduction(lowering, output(lowering, 0), parts, &TENSOR(job->results, job->parts), DIM(1),
                      reduction);
    else
        add_reduction(lowering, output(lowering, 0), parts, &TENSOR(job->parts, job->results), DIM(0),
                      reduction);
}

/* Whether the terms are the elements of one tensor of floats, for which there is a shared kernel. */
static bool reduces_its_input(const DfrunNode *node)
{
    const DfrunAttribute *program = dfrun_attribute(node, "program");
    return node->input_count == 1 && node->inputs[0].type == DFRUN_F32 &&
           program->count == 2 * DFRUN_INSTRUCTION_NUMBERS &&
           dfrun_instruction(program->numbers, 0).opcode == DFRUN_INPUT;
}

void lower_reduce(Lowering *lowering)
{
    const DfrunNode *node = lowering->node;
    DfrunTensor domain = broadcast_shape(node->inputs, term_count(lowering));
    if (node->outputs[0].type == DFRUN_F64) {
        add_totals(lowering, &domain);
        return;
    }
    LoopSet reduced = dims_of(&domain, &domain) & ~dims_of(node->outputs, &domain);
    Reduction reduction = {int_attribute(lowering, "operation", 0), float_attribute(lowering, "factor")};
    if (reduces_its_input(node))
        add_reduction(lowering, output(lowering, 0), input(lowering, 0), &domain, reduced, reduction);
    else
        add_partial_results(lowering, &domain, reduced, reduction);
}
