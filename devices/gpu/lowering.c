#include "devices/gpu/lowering.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* Enough to fill the largest GPU. It does not depend on the device, so neither does the order of a sum. */
enum { MOST_STRIDING_GROUPS = 2048, SCRATCH_ALIGNMENT = 64 };

struct Step {
    Step *next;
    Operand operands[MAX_OPERANDS];
    bool is_product;
    Product product;
    Launch launch;
    int64_t job[];
};

#define NAME_KERNEL(name, Job) "kernel_" #name,
const char *const kernel_names[KERNEL_COUNT] = {EVERY_KERNEL(NAME_KERNEL)};

void gpu_report(DfrunError *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
}

static void give_up(Recipe *recipe, const char *reason)
{
    gpu_report(recipe->error, "%s", reason);
    recipe->has_failed = true;
}

Operand input(const Recipe *recipe, int index)
{
    return index >= 0 && index < recipe->node->input_count ? (Operand){FROM_INPUT, index, 0} : ABSENT;
}

Operand output(const Recipe *recipe, int index)
{
    return index < recipe->node->output_count ? (Operand){FROM_OUTPUT, index, 0} : ABSENT;
}

Operand new_scratch(Recipe *recipe, int64_t bytes)
{
    Operand scratch = {FROM_SCRATCH, 0, (int64_t)recipe->kernel->scratch_bytes};
    recipe->kernel->scratch_bytes += (size_t)round_up(bytes, SCRATCH_ALIGNMENT);
    return scratch;
}

Operand constants(Recipe *recipe, const char *attribute)
{
    const DfrunAttribute *given = dfrun_attribute(recipe->node, attribute);
    if (!given || !given->count)
        return ABSENT;
    size_t bytes = (size_t)given->count * sizeof(float);
    float *values = malloc(bytes);
    for (int k = 0; values && k < given->count; k++)
        values[k] = (float)given->numbers[k];
    if (!values)
        give_up(recipe, "out of host memory");
    else if (!(recipe->constants = dfrun_backend.allocate(recipe->device, bytes, recipe->error)) ||
             !dfrun_backend.write(recipe->device, (DfrunRegion){recipe->constants, 0}, values, bytes,
                                  recipe->error))
        recipe->has_failed = true;
    free(values);
    return (Operand){FROM_CONSTANTS, 0, 0};
}

Operand shifted(Operand operand, int64_t floats)
{
    operand.offset += floats * (int64_t)sizeof(float);
    return operand;
}

bool is_op(const Recipe *recipe, const char *name)
{
    return strcmp(recipe->node->op, name) == 0;
}

double number(const Recipe *recipe, const char *attribute)
{
    return dfrun_number(recipe->node, attribute, 0);
}

int64_t whole(const Recipe *recipe, const char *attribute, int index)
{
    return (int64_t)dfrun_number(recipe->node, attribute, index);
}

int64_t span(const DfrunTensor *tensor, int begin, int end)
{
    int64_t count = 1;
    for (int k = begin; k < end; k++)
        count *= tensor->dims[k];
    return count;
}

int64_t groups_for(int64_t count)
{
    return min_i64(divide_up(count, GROUP_SIZE), MOST_STRIDING_GROUPS);
}

int64_t power_of_two_for(int64_t count, int64_t most)
{
    int64_t power = 1;
    while (power < count && power < most)
        power *= 2;
    return power;
}

static Step *add_step(Recipe *recipe, size_t job_size)
{
    Step *step = calloc(1, sizeof *step + job_size);
    if (!step) {
        give_up(recipe, "out of host memory");
        return NULL;
    }
    *(recipe->first ? &recipe->last->next : &recipe->first) = step;
    return recipe->last = step;
}

void add_launch(Recipe *recipe, KernelId kernel, int64_t groups, const void *job, size_t job_size,
                const Operand operands[MAX_OPERANDS])
{
    if (groups > INT32_MAX)
        give_up(recipe, "it has more lines than one launch can take; raise train.microbatches");
    Step *step = add_step(recipe, job_size);
    if (!step)
        return;
    memcpy(step->operands, operands, sizeof step->operands);
    step->launch = (Launch){kernel, groups, memcpy(step->job, job, job_size), .job_size = job_size};
}

void add_product(Recipe *recipe, Product product, Operand a, Operand b, Operand c)
{
    product.allows_bf16 = recipe->node->allows_bf16;
    Step *step = add_step(recipe, 0);
    if (step)
        *step = (Step){.operands = {a, b, c}, .is_product = true, .product = product};
    recipe->kernel->method = driver_product_method;
}

static DfrunRegion locate(const Recipe *recipe, const DfrunOperands *operands, Operand operand)
{
    DfrunRegion region = operand.origin == FROM_INPUT    ? operands->inputs[operand.index]
                         : operand.origin == FROM_OUTPUT ? operands->outputs[operand.index]
                         : operand.origin == FROM_SCRATCH
                             ? operands->scratch
                             : (DfrunRegion){operand.origin ? recipe->constants : NULL, 0};
    region.offset += (size_t)operand.offset;
    return region;
}

bool gpu_launch(DfrunDevice *device, void *code, const DfrunOperands *operands, DfrunError *error)
{
    const Recipe *recipe = code;
    for (Step *step = recipe->first; step; step = step->next) {
        for (int k = 0; k < MAX_OPERANDS; k++)
            step->launch.operands[k] = locate(recipe, operands, step->operands[k]);
        if (step->is_product ? !driver_multiply(device, &step->product, step->launch.operands, error)
                             : !driver_launch(device, &step->launch, error))
            return false;
    }
    return true;
}

void gpu_discard(DfrunDevice *device, void *code)
{
    Recipe *recipe = code;
    for (Step *step = recipe->first, *next; step; step = next) {
        next = step->next;
        if (step->is_product)
            driver_forget_product(device, &step->product);
        free(step);
    }
    if (recipe->constants)
        dfrun_backend.release(device, recipe->constants);
    free(recipe);
}
