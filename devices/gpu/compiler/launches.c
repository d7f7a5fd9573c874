/* Builds a Kernel's calls, and specialises each launch's source. */
#include <inttypes.h>
#include <string.h>

#include "devices/gpu/compiler/compiler.h"
#include "devices/gpu/compiler/sources.h"

/* Enough to fill the largest GPU. It does not depend on the device, so neither does the order of a sum. */
enum { MOST_STRIDING_GROUPS = 4096 };

/* Below this, an index fits 32 bits even when a loop steps past its end. */
#define MOST_SMALL_ELEMENTS (INT64_C(1) << 30)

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

static Arena *lasting_arena(const GpuLowering *lowering)
{
    return lowering->compiler->program->arena;
}

GpuLowering begin_kernel(GpuCompiler *compiler, const Node *anchor)
{
    const Block *block = compiler->program->block;
    Calls *calls = arena_new(compiler->program->arena, Calls, 1);
    return (GpuLowering){
        compiler,
        block,
        compiler->arena,
        anchor,
        compiler->gpu->allows_bf16,
        .kernel = {.node = (NodeId)(anchor - block->nodes.items), .may_overwrite = NONE, .code = calls},
        .calls = calls,
        .defines = ""};
}

/* "im2col+tiled (no cudnn: its reason)" */
static const char *method_of(const GpuLowering *lowering)
{
    const char *method = lowering->methods.count ? lowering->methods.items[0] : "kernel";
    for (int k = 1; k < lowering->methods.count; k++)
        method = arena_printf(lasting_arena(lowering), "%s+%s", method, lowering->methods.items[k]);
    if (!lowering->declined_by)
        return method;
    return arena_printf(lasting_arena(lowering), "%s (no %s%s: %s)", method, lowering->declined_by,
                        strstr(method, lowering->declined_by) ? " for all of it" : "", lowering->reason);
}

void end_kernel(GpuLowering *lowering, const char *name)
{
    lowering->kernel.name = name;
    lowering->kernel.method = method_of(lowering);
    if (lowering->calls->count)
        vec_push(lasting_arena(lowering), &lowering->compiler->program->kernels, lowering->kernel);
}

void note_method(GpuLowering *lowering, const char *method)
{
    vec_each (const char *, known, lowering->methods)
        if (strcmp(*known, method) == 0)
            return;
    vec_push(lowering->arena, &lowering->methods, method);
}

void specialise(GpuLowering *lowering, const char *name, int64_t value)
{
    lowering->defines =
        arena_printf(lowering->arena, "%s#define %s %" PRId64 "\n", lowering->defines, name, value);
}

void set_table(GpuLowering *lowering, const Tensor *tensors, int count)
{
    for (int k = 0; k < count; k++)
        vec_push(lowering->arena, &lowering->table, tensors[k]);
}

/* Those past `count` are absent. */
static CallOperand *call_operands(const GpuLowering *lowering, const Tensor *tensors, int count, int room)
{
    CallOperand *operands = arena_new(lasting_arena(lowering), CallOperand, room);
    for (int k = 0; k < room; k++)
        operands[k] = k < count && tensors[k].is_present
                          ? (CallOperand){tensors[k].buffer, tensors[k].constants, tensors[k].offset}
                          : (CallOperand){.buffer = NONE};
    return operands;
}

static void add_call(GpuLowering *lowering, Call call, const Tensor *operands, int count)
{
    call.operands = call_operands(lowering, operands, count, call.launch.operand_count);
    call.regions = arena_new(lasting_arena(lowering), DfrunRegion, call.launch.operand_count);
    vec_push(lasting_arena(lowering), lowering->calls, call);
}

void cover_indices(GpuLowering *lowering, int64_t count)
{
    lowering->most_indices = max_i64(lowering->most_indices, count);
}

static void cover_tensors(GpuLowering *lowering, const Tensor *tensors, int count)
{
    for (int k = 0; k < count; k++)
        cover_indices(lowering, tensor_elements(tensors[k]));
}

/* What kernels/dialect.h needs to know of the operands. The launch has `count` of them, and then a table's.
 */
static void define_operands(Text *text, const Tensor *operands, int count, int all, bool is_large)
{
    uint64_t present = 0, bf16 = 0;
    for (int k = 0; k < count; k++) {
        present |= (uint64_t)operands[k].is_present << k;
        bf16 |= (uint64_t)(operands[k].is_present && operands[k].type == TYPE_BF16) << k;
    }
    text_printf(text,
                "#define ON_DEVICE\n#define INDEX_BITS %d\n#define OPERAND_COUNT %d\n"
                "#define PRESENT_OPERANDS 0x%" PRIx64 "UL\n#define BF16_OPERANDS 0x%" PRIx64
                "UL\n#define MEMORIES",
                is_large ? 64 : 32, all, present, bf16);
    for (int k = 0; k < all; k++)
        text_printf(text, "%s GLOBAL char *memory%d", k ? "," : "", k);
    text_printf(text, "\n#define MEMORY(k) (");
    for (int k = all - 1; k > 0; k--)
        text_printf(text, "(k) == %d ? memory%d : ", k, k);
    text_printf(text, "memory0)\n");
}

static void add_source_launch(GpuLowering *lowering, KernelSource source, Launch launch,
                              const Tensor *operands, int count)
{
    GpuCompiler *compiler = lowering->compiler;
    while (!operands[count - 1].is_present)
        count--;
    launch.operand_count = count + (lowering->table.count ? 1 + TABLE_MEMORIES : 0);
    launch.job = arena_copy(lasting_arena(lowering), launch.job, launch.job_size);
    cover_indices(lowering, launch.groups * GROUP_SIZE);
    cover_tensors(lowering, operands, count);
    cover_tensors(lowering, lowering->table.items, lowering->table.count);
    Text text = {0};
    define_operands(&text, operands, count, launch.operand_count,
                    compiler->gpu->has_wide_indices || lowering->most_indices > MOST_SMALL_ELEMENTS);
    text_printf(&text, "%s%s", lowering->defines, source.text);
    source.text = text_string(&text);
    if (launch.groups > INT32_MAX && !compiler->has_failed) {
        error_set(compiler->error, STATUS_DEVICE,
                  "it has more lines than one launch can take; raise train.microbatches");
        compiler->has_failed = true;
    }
    if (!compiler->has_failed)
        vec_push(compiler->arena, &compiler->pending,
                 (PendingLaunch){gpu_start_build(compiler->gpu, source), lowering->calls,
                                 lowering->calls->count, lowering->node});
    text_free(&text);
    int entries = lowering->table.count;
    add_call(
        lowering,
        (Call){launch, .table = call_operands(lowering, lowering->table.items, entries, entries), entries},
        operands, count);
    lowering->defines = "";
    lowering->table.count = 0;
    lowering->most_indices = 0;
}

void add_launch(GpuLowering *lowering, const char *kernel, int64_t groups, const void *job, size_t job_size,
                const Tensor *operands, int count)
{
    Label entry = label_printf("kernel_%s", kernel);
    Label text = label_printf("#define KERNEL_%s\n#include \"%s\"\n", kernel, file_of_kernel(kernel));
    add_source_launch(lowering, (KernelSource){entry.text, text.text, true},
                      (Launch){NULL, groups, job, job_size}, operands, count);
}

void add_generated_launch(GpuLowering *lowering, const char *kernel, const char *text, int64_t groups,
                          const void *job, size_t job_size, const Tensor *operands, int count)
{
    Label entry = label_printf("kernel_%s", kernel);
    add_source_launch(lowering, (KernelSource){entry.text, text, false},
                      (Launch){NULL, groups, job, job_size}, operands, count);
    note_method(lowering, "generated");
}

void blame_node(GpuCompiler *compiler, const Node *node)
{
    error_add_line(compiler->error, "in %s of '%s'", node->op->name, node->name ? node->name : "the step");
}

bool finish_launches(GpuCompiler *compiler)
{
    gpu_await_builds(compiler->gpu);
    if (compiler->has_failed)
        return false;
    vec_each (const PendingLaunch, pending, compiler->pending) {
        if (!check_plugin(pending->build->kernel, &pending->build->reason, compiler->error)) {
            blame_node(compiler, pending->anchor);
            return false;
        }
        pending->calls->items[pending->call].launch.kernel = pending->build->kernel;
    }
    return true;
}

bool has_library(const GpuLowering *lowering, ProblemKind kind)
{
    return lowering->compiler->gpu->driver->libraries[kind] != NULL;
}

LibrarySolution ask_library(GpuLowering *lowering, ProblemKind kind, const void *problem)
{
    Gpu *gpu = lowering->compiler->gpu;
    const Library *library = gpu->driver->libraries[kind];
    LibraryAnswer answer = {0};
    if (library)
        library->plan(gpu->device, problem, &answer);
    if (!answer.plan) {
        if (*answer.reason && !lowering->declined_by) {
            lowering->declined_by = library->name;
            lowering->reason = arena_string(lowering->arena, answer.reason);
        }
        return (LibrarySolution){0};
    }
    vec_push(&gpu->arena, &gpu->plans, (LibraryPlan){library, answer.plan});
    return (LibrarySolution){vec_last(gpu->plans), answer.workspace_bytes};
}

void add_library_call(GpuLowering *lowering, LibrarySolution solution, const Tensor *operands, int count)
{
    Tensor *all = arena_new(lowering->arena, Tensor, count + 1);
    memcpy(all, operands, (size_t)count * sizeof *all);
    int64_t words = divide_up((int64_t)solution.workspace_bytes, sizeof(float));
    if (words > lowering->workspace.shape.dims[0])
        lowering->workspace = new_scratch(lowering, TYPE_F32, SHAPE(words));
    all[count] = lowering->workspace;
    add_call(lowering, (Call){{.operand_count = count + 1}, solution.planned}, all, count + 1);
    note_method(lowering, solution.planned.library->name);
}
