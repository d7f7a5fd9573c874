#include "devices/gpu/lowering.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* Enough to fill the largest GPU. It does not depend on the device, so neither does the order of a sum. */
enum { MOST_STRIDING_GROUPS = 2048 };
enum { ELEMENTS_PER_THREAD = 4 };

struct GpuCall {
    GpuCall *next;
    BufferRef operands[MAX_OPERANDS];
    bool is_gemm;
    Gemm gemm;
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

BufferRef upload_attribute(Lowering *lowering, const char *attribute)
{
    const DfrunAttribute *given = dfrun_attribute(lowering->node, attribute);
    if (!given || !given->count)
        return ABSENT;
    size_t bytes = (size_t)given->count * sizeof(float);
    float *values = malloc(bytes);
    if (!values) {
        fail_lowering(lowering, "out of host memory");
        return ABSENT;
    }
    for (int k = 0; k < given->count; k++)
        values[k] = (float)given->numbers[k];
    lowering->constants = dfrun_backend.allocate(lowering->device, bytes, lowering->error);
    DfrunRegion region = {lowering->constants, 0};
    if (!region.memory || !dfrun_backend.write(lowering->device, region, values, bytes, lowering->error))
        lowering->has_failed = true;
    free(values);
    return (BufferRef){FROM_CONSTANTS, 0, 0};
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

static GpuCall *add_call(Lowering *lowering, size_t job_size)
{
    GpuCall *call = calloc(1, sizeof *call + job_size);
    if (!call) {
        fail_lowering(lowering, "out of host memory");
        return NULL;
    }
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
    if (groups > INT32_MAX)
        fail_lowering(lowering, "it has more lines than one launch can take; raise train.microbatches");
    GpuCall *call = add_call(lowering, job_size);
    if (!call)
        return;
    memcpy(call->operands, operands, sizeof call->operands);
    memcpy(call->job, job, job_size);
    call->launch = (Launch){kernel, groups, call->job, .job_size = job_size};
}

void add_gemm(Lowering *lowering, Gemm gemm, BufferRef a, BufferRef b, BufferRef c)
{
    gemm.allows_bf16 = lowering->node->allows_bf16;
    GpuCall *call = add_call(lowering, 0);
    if (call)
        *call = (GpuCall){.operands = {a, b, c}, .is_gemm = true, .gemm = gemm};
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
    case FROM_CONSTANTS: region.memory = lowering->constants; break;
    }
    region.offset += (size_t)operand.offset;
    return region;
}

bool gpu_launch(DfrunDevice *device, void *code, const DfrunOperands *operands, DfrunError *error)
{
    const Lowering *lowering = code;
    for (GpuCall *call = lowering->first; call; call = call->next) {
        for (int k = 0; k < MAX_OPERANDS; k++)
            call->launch.operands[k] = region_of(lowering, operands, call->operands[k]);
        bool ok = call->is_gemm ? driver_gemm(device, &call->gemm, call->launch.operands, error)
                                : driver_launch(device, &call->launch, error);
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
    if (lowering->constants)
        dfrun_backend.release(device, lowering->constants);
    free(lowering);
}
