#include "devices/gpu/lowering.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* Enough to fill the largest GPU. It does not depend on the device, so neither does the order of a sum. */
enum { MOST_STRIDING_GROUPS = 2048 };
enum { ELEMENTS_PER_THREAD = 4 };

/* The job and the operands follow it, in one allocation. */
struct GpuCall {
    GpuCall *next;
    const BufferRef *operands;
    bool is_gemm;
    Gemm gemm;
    Launch launch; /* a GEMM has only its operand_count */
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

static void fail_lowering(Lowering *lowering, const char *reason)
{
    gpu_report(lowering->error, "%s", reason);
    lowering->has_failed = true;
}

BufferRef input(const Lowering *lowering, int index)
{
    return index < lowering->node->input_count ? (BufferRef){FROM_INPUT, index, 0} : ABSENT;
}

BufferRef output(const Lowering *lowering, int index)
{
    return index < lowering->node->output_count ? (BufferRef){FROM_OUTPUT, index, 0} : ABSENT;
}

BufferRef new_scratch(Lowering *lowering, int64_t bytes)
{
    BufferRef scratch = {FROM_SCRATCH, 0, (int64_t)lowering->kernel->scratch_bytes};
    lowering->kernel->scratch_bytes += (size_t)round_up(bytes, SCRATCH_ALIGNMENT);
    return scratch;
}

BufferRef upload_constants(Lowering *lowering, void *table, size_t bytes)
{
    if (!table)
        fail_lowering(lowering, "out of host memory");
    DfrunRegion region = {NULL, 0};
    if (!lowering->has_failed)
        region.memory = dfrun_backend.allocate(lowering->device, bytes, lowering->error);
    if (!region.memory || !dfrun_backend.write(lowering->device, region, table, bytes, lowering->error))
        lowering->has_failed = true;
    free(table);
    if (!region.memory)
        return ABSENT;
    lowering->constants[lowering->constant_count] = region.memory;
    return (BufferRef){FROM_CONSTANTS, lowering->constant_count++, 0};
}

BufferRef upload_attribute(Lowering *lowering, const char *attribute)
{
    const DfrunAttribute *given = dfrun_attribute(lowering->node, attribute);
    if (!given || !given->count)
        return ABSENT;
    size_t bytes = (size_t)given->count * sizeof(float);
    float *values = malloc(bytes);
    for (int k = 0; values && k < given->count; k++)
        values[k] = (float)given->numbers[k];
    return upload_constants(lowering, values, bytes);
}

BufferRef offset_by(BufferRef operand, int64_t floats)
{
    operand.offset += floats * (int64_t)sizeof(float);
    return operand;
}

const DfrunTensor *tensor_of(const DfrunNode *node, BufferRef operand)
{
    return operand.source == FROM_OUTPUT ? &node->outputs[operand.index] : &node->inputs[operand.index];
}

double float_attribute(const Lowering *lowering, const char *attribute)
{
    return dfrun_number(lowering->node, attribute, 0);
}

int64_t int_attribute(const Lowering *lowering, const char *attribute, int index)
{
    return (int64_t)dfrun_number(lowering->node, attribute, index);
}

int64_t dims_product(const DfrunTensor *tensor, int begin, int end)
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

Lines lines_of(int64_t count, int64_t length, int64_t inner)
{
    /* Along an outer dimension, neighbouring lines lie side by side, so each gets one thread. */
    return (Lines){count, length, inner,
                   inner > 1 ? 1 : power_of_two_for(divide_up(length, ELEMENTS_PER_THREAD), GROUP_SIZE)};
}

int64_t groups_for_lines(Lines lines)
{
    return divide_up(lines.count, GROUP_SIZE / lines.threads_per_line);
}

Lines lines_along(const Lowering *lowering, int dim)
{
    const DfrunTensor *x = &lowering->node->inputs[0];
    return lines_of(dfrun_elements(x) / x->dims[dim], x->dims[dim], dims_product(x, dim + 1, x->rank));
}

static GpuCall *add_call(Lowering *lowering, Launch launch, const BufferRef *operands)
{
    if (launch.groups > INT32_MAX)
        fail_lowering(lowering, "it has more lines than one launch can take; raise train.microbatches");
    size_t operand_bytes = (size_t)launch.operand_count * sizeof *operands;
    GpuCall *call = calloc(1, sizeof *call + launch.job_size + operand_bytes);
    if (!call) {
        fail_lowering(lowering, "out of host memory");
        return NULL;
    }
    call->launch = launch;
    if (launch.job)
        call->launch.job = memcpy(call->job, launch.job, launch.job_size);
    call->operands = memcpy((char *)call->job + launch.job_size, operands, operand_bytes);
    if (lowering->last)
        lowering->last->next = call;
    else
        lowering->first = call;
    lowering->last = call;
    return call;
}

void add_launch(Lowering *lowering, KernelId kernel, int64_t groups, const void *job, size_t job_size,
                const BufferRef operands[MAX_OPERANDS])
{
    add_call(lowering, (Launch){kernel, NULL, groups, job, job_size, MAX_OPERANDS}, operands);
}

void add_generated_launch(Lowering *lowering, const char *source, int64_t groups, const FormulaJob *job,
                          const BufferRef *operands, int count)
{
    if (!source) {
        fail_lowering(lowering, "out of host memory");
        return;
    }
    const GeneratedKernel *kernel = driver_build(lowering->device, source, lowering->error);
    if (kernel)
        add_call(lowering, (Launch){KERNEL_COUNT, kernel, groups, job, sizeof *job, count}, operands);
    else
        lowering->has_failed = true;
    lowering->kernel->method = "generated";
}

void add_gemm(Lowering *lowering, Gemm gemm, BufferRef a, BufferRef b, BufferRef c)
{
    gemm.allows_bf16 = lowering->node->allows_bf16;
    GpuCall *call = add_call(lowering, (Launch){.operand_count = 3}, (BufferRef[]){a, b, c});
    if (call) {
        call->is_gemm = true;
        call->gemm = gemm;
    }
    lowering->kernel->method = driver_gemm_method;
}

Lowering *gpu_lower(DfrunDevice *device, const GpuOp *op, const DfrunNode *node, DfrunKernel *kernel,
                    DfrunError *error)
{
    Lowering *lowering = malloc(sizeof *lowering);
    if (!lowering) {
        gpu_report(error, "out of host memory");
        return NULL;
    }
    *lowering = (Lowering){device, node, op->variant, kernel, .error = error};
    kernel->method = "kernel";
    op->lower(lowering);
    if (lowering->has_failed) {
        gpu_discard(device, lowering);
        return NULL;
    }
    return lowering;
}

DfrunRegion region_of(const Lowering *lowering, const DfrunOperands *operands, BufferRef operand)
{
    DfrunRegion region = {NULL, 0};
    switch (operand.source) {
    case FROM_NOWHERE: break;
    case FROM_INPUT: region = operands->inputs[operand.index]; break;
    case FROM_OUTPUT: region = operands->outputs[operand.index]; break;
    case FROM_SCRATCH: region = operands->scratch; break;
    case FROM_CONSTANTS: region.memory = lowering->constants[operand.index]; break;
    }
    region.offset += (size_t)operand.offset;
    return region;
}

bool gpu_launch(DfrunDevice *device, void *code, const DfrunOperands *operands, DfrunError *error)
{
    const Lowering *lowering = code;
    for (GpuCall *call = lowering->first; call; call = call->next) {
        DfrunRegion regions[DFRUN_MAX_FORMULA_OPERANDS];
        for (int k = 0; k < call->launch.operand_count; k++)
            regions[k] = region_of(lowering, operands, call->operands[k]);
        bool ok = call->is_gemm ? driver_gemm(device, &call->gemm, regions, error)
                                : driver_launch(device, &call->launch, regions, error);
        if (!ok)
            return false;
    }
    return true;
}

void gpu_discard(DfrunDevice *device, void *code)
{
    Lowering *lowering = code;
    for (GpuCall *call = lowering->first, *next; call; call = next) {
        next = call->next;
        if (call->is_gemm)
            driver_release_gemm(device, &call->gemm);
        free(call);
    }
    for (int k = 0; k < lowering->constant_count; k++)
        dfrun_backend.release(device, lowering->constants[k]);
    free(lowering);
}
