/* Putting a kernel together from buffers, stages and a primitive. */
#include "devices/cpu/compiler/compiler.h"
#include "devices/program.h"

/* Below this many floats, one thread is done before the team has met. */
enum { TEAM_WORK = 1 << 15 };

Lowering lowering_begin(Compiler *compiler, const Chain *chain, const char *name)
{
    const Loops *loops = compiler->context->loops;
    Code *code = arena_new(compiler->program->arena, Code, 1);
    return (Lowering){
        .compiler = compiler,
        .loops = loops,
        .chain = chain,
        .node = &compiler->block->nodes.items[chain->nodes[0]],
        .kernel =
            {.node = chain->stand, .name = name, .method = loops->name, .may_overwrite = NONE, .code = code},
        .code = code,
    };
}

void lowering_end(Lowering *lowering)
{
    Program *program = lowering->compiler->program;
    if (lowering->code->primitive || lowering->code->stages.count > 0)
        vec_push(program->arena, &program->kernels, lowering->kernel);
    vec_each (const Delivery, delivery, lowering->deliveries)
        deliver(lowering->compiler, lowering->chain, delivery);
}

void read_buffer(Lowering *lowering, void *slot, BufferId buffer)
{
    Arena *arena = lowering->compiler->program->arena;
    vec_push(arena, &lowering->code->bindings, (PointerSlot){slot, buffer});
    ints_add_once(arena, &lowering->kernel.reads, buffer);
}

void write_buffer(Lowering *lowering, void *slot, BufferId buffer)
{
    Arena *arena = lowering->compiler->program->arena;
    vec_push(arena, &lowering->code->bindings, (PointerSlot){slot, buffer});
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
    return work < TEAM_WORK ? 1 : lowering->compiler->context->team.threads;
}

void use_bf16_if(Lowering *lowering, bool condition)
{
    const Loops *bf16 = lowering->compiler->context->bf16_loops;
    lowering->is_bf16 = bf16 && condition;
    if (lowering->is_bf16)
        lowering->kernel.method = bf16->name;
}

static Loop *narrowed(const Context *context, Loop *loop)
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
    ParallelLoop stage = {lowering->is_bf16 ? narrowed(lowering->compiler->context, loop) : loop, job, tasks,
                          1, tasks > 1 ? threads_for(lowering, work) : 1};
    vec_push(lowering->compiler->program->arena, &lowering->code->stages, stage);
}

void add_flat_loop(Lowering *lowering, Loop *loop, const void *job, int64_t elements, int64_t work)
{
    add_loop(lowering, loop, job, elements, work);
    vec_last(lowering->code->stages).grain = BUFFER_ALIGNMENT / sizeof(float);
}

void add_tally_loop(Lowering *lowering, Tally *tally, int width)
{
    tally->threads = vec_last(lowering->code->stages).threads;
    tally->parts =
        arena_allocate(lowering->compiler->program->arena, (size_t)tally->threads, sizeof *tally->parts);
    add_loop(lowering, lowering->loops->add_up, tally, width, 0);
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
        write_new_buffer(lowering, &lowering->code->operands[OPERAND_SCRATCH],
                         (int64_t)primitive->scratch_bytes);
    return true;
}

const Node *member(const Lowering *lowering, const Op *op)
{
    return chain_member(lowering->compiler, lowering->chain, op);
}

Shape input_shape(const Lowering *lowering, const Node *node, int index)
{
    return node_input(lowering->compiler->block, node, index)->shape;
}

Shape output_shape(const Lowering *lowering, const Node *node, int index)
{
    return node_output(lowering->compiler->block, node, index)->shape;
}
