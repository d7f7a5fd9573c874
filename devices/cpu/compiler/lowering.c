#include "devices/cpu/compiler/lowering.h"

#include "devices/program.h"

/* Below this many floats, one thread is done sooner than a parallel region starts. */
enum { MIN_PARALLEL_WORK = 1 << 15 };

Lowering lowering_begin(Compiler *compiler, const FusionGroup *group, const char *name)
{
    const Loops *loops = compiler->context->loops;
    KernelCode *code = arena_new(compiler->program->arena, KernelCode, 1);
    return (Lowering){
        .compiler = compiler,
        .loops = loops,
        .group = group,
        .node = &compiler->block->nodes.items[group->nodes[0]],
        .kernel = {.node = group->runs_at,
                   .name = name,
                   .method = loops->name,
                   .may_overwrite = NONE,
                   .code = code},
        .code = code,
    };
}

void lowering_end(Lowering *lowering)
{
    Program *program = lowering->compiler->program;
    if (lowering->code->primitive || lowering->code->parallel_loops.count > 0)
        vec_push(program->arena, &program->kernels, lowering->kernel);
}

void read_buffer(Lowering *lowering, void *slot, BufferId buffer)
{
    Arena *arena = lowering->compiler->program->arena;
    vec_push(arena, &lowering->code->pointers, (PointerSlot){slot, buffer});
    ints_add_once(arena, &lowering->kernel.reads, buffer);
}

void write_buffer(Lowering *lowering, void *slot, BufferId buffer)
{
    Arena *arena = lowering->compiler->program->arena;
    vec_push(arena, &lowering->code->pointers, (PointerSlot){slot, buffer});
    ints_add_once(arena, &lowering->kernel.writes, buffer);
}

BufferId write_new_buffer(Lowering *lowering, void *slot, int64_t bytes)
{
    BufferId buffer = program_add_buffer(lowering->compiler->program, (size_t)bytes);
    write_buffer(lowering, slot, buffer);
    return buffer;
}

void allow_overwrite(Lowering *lowering, BufferId read)
{
    if (program_may_overwrite(lowering->compiler->program, lowering->kernel.writes.items[0], read))
        lowering->kernel.may_overwrite = read;
}

int threads_for(const Lowering *lowering, int64_t work)
{
    return work < MIN_PARALLEL_WORK ? 1 : lowering->compiler->context->team.threads;
}

void use_bf16_if(Lowering *lowering, bool condition)
{
    const Loops *bf16 = lowering->compiler->context->bf16_loops;
    lowering->is_bf16 = bf16 && condition;
    if (lowering->is_bf16)
        lowering->kernel.method = bf16->name;
}

/* The same loop as compiled for bf16, if there is one. */
static Loop *bf16_variant(const Context *context, Loop *loop)
{
#define PAIR(name) {context->loops->name, context->bf16_loops->name},
    Loop *const pairs[][2] = {PAIR(gemm) EVERY_PIXEL_LOOP(PAIR)};
#undef PAIR
    for (int k = 0; k < COUNT_OF(pairs); k++)
        if (pairs[k][0] == loop)
            return pairs[k][1];
    return loop;
}

void add_loop(Lowering *lowering, Loop *loop, const void *job, int64_t tasks, int64_t work)
{
    ParallelLoop parallel = {
        .loop = lowering->is_bf16 ? bf16_variant(lowering->compiler->context, loop) : loop,
        .job = job,
        .count = tasks,
        .grain = 1,
        .threads = tasks > 1 ? threads_for(lowering, work) : 1,
    };
    vec_push(lowering->compiler->program->arena, &lowering->code->parallel_loops, parallel);
}

void add_flat_loop(Lowering *lowering, Loop *loop, const void *job, int64_t elements, int64_t work)
{
    add_loop(lowering, loop, job, elements, work);
    vec_last(lowering->code->parallel_loops).grain = BUFFER_ALIGNMENT / sizeof(float);
}

void make_thread_sums(Lowering *lowering, ThreadSums *thread_sums)
{
    thread_sums->threads = vec_last(lowering->code->parallel_loops).threads;
    thread_sums->parts = arena_allocate(lowering->compiler->program->arena, (size_t)thread_sums->threads,
                                        sizeof *thread_sums->parts);
}

void add_total_loop(Lowering *lowering, ThreadSums *thread_sums, int width)
{
    make_thread_sums(lowering, thread_sums);
    add_loop(lowering, lowering->loops->total_thread_sums, thread_sums, width, 0);
}

bool use_primitive(Lowering *lowering, const Primitive *primitive)
{
    if (!primitive) {
        lowering->compiler->has_failed = true;
        return false;
    }
    lowering->code->primitive = primitive;
    lowering->kernel.method = primitive->method;
    if (primitive->scratch_bytes > 0)
        write_new_buffer(lowering, &lowering->code->arguments[ARGUMENT_SCRATCH],
                         (int64_t)primitive->scratch_bytes);
    return true;
}

const Node *fused_node(const Lowering *lowering, const Op *op)
{
    return group_member(lowering->compiler, lowering->group, op);
}

Shape input_shape(const Lowering *lowering, const Node *node, int index)
{
    return node_input(lowering->compiler->block, node, index)->shape;
}

Shape output_shape(const Lowering *lowering, const Node *node, int index)
{
    return node_output(lowering->compiler->block, node, index)->shape;
}
