/* Putting a kernel together from buffers, stages and a primitive. */
#include "devices/cpu/compiler/compiler.h"
#include "devices/program.h"

/* Below this many floats, one thread is done before the team has met. */
enum { TEAM_WORK = 1 << 15 };

Draft draft_begin(Compiler *compiler, const Chain *chain, const char *name)
{
    const Loops *loops = compiler->context->loops;
    Code *code = arena_new(compiler->program->arena, Code, 1);
    return (Draft){
        .compiler = compiler,
        .loops = loops,
        .chain = chain,
        .node = &compiler->block->nodes.items[chain->nodes[0]],
        .kernel =
            {.node = chain->stand, .name = name, .method = loops->name, .may_overwrite = NONE, .code = code},
        .code = code,
    };
}

void draft_end(Draft *draft)
{
    Program *program = draft->compiler->program;
    if (draft->code->primitive || draft->code->stages.count > 0)
        vec_push(program->arena, &program->kernels, draft->kernel);
    vec_each (const Delivery, delivery, draft->deliveries)
        deliver(draft->compiler, draft->chain, delivery);
}

void read_buffer(Draft *draft, void *slot, BufferId buffer)
{
    Arena *arena = draft->compiler->program->arena;
    vec_push(arena, &draft->code->bindings, (Binding){slot, buffer});
    ints_add_once(arena, &draft->kernel.reads, buffer);
}

void write_buffer(Draft *draft, void *slot, BufferId buffer)
{
    Arena *arena = draft->compiler->program->arena;
    vec_push(arena, &draft->code->bindings, (Binding){slot, buffer});
    ints_add_once(arena, &draft->kernel.writes, buffer);
}

BufferId write_new_buffer(Draft *draft, void *slot, int64_t bytes)
{
    BufferId buffer = program_add_buffer(draft->compiler->program, (size_t)bytes);
    write_buffer(draft, slot, buffer);
    return buffer;
}

void allow_overwrite(Draft *draft, BufferId read)
{
    if (program_may_overwrite(draft->compiler->program, draft->kernel.writes.items[0], read))
        draft->kernel.may_overwrite = read;
}

int threads_for(const Draft *draft, int64_t work)
{
    return work < TEAM_WORK ? 1 : draft->compiler->context->team.threads;
}

void narrow_if(Draft *draft, bool condition)
{
    const Loops *narrow = draft->compiler->context->narrow_loops;
    draft->is_narrow = narrow && condition;
    if (draft->is_narrow)
        draft->kernel.method = narrow->name;
}

static Loop *narrowed(const Context *context, Loop *loop)
{
#define PAIR(name) {context->loops->name, context->narrow_loops->name},
    Loop *const pairs[][2] = {PAIR(product) EVERY_PIXEL_LOOP(PAIR)};
#undef PAIR
    for (int k = 0; k < COUNT_OF(pairs); k++)
        if (pairs[k][0] == loop)
            return pairs[k][1];
    return loop;
}

void add_stage(Draft *draft, Loop *loop, const void *job, int64_t tasks, int64_t work)
{
    Stage stage = {draft->is_narrow ? narrowed(draft->compiler->context, loop) : loop, job, tasks, 1,
                   tasks > 1 ? threads_for(draft, work) : 1};
    vec_push(draft->compiler->program->arena, &draft->code->stages, stage);
}

void add_flat_stage(Draft *draft, Loop *loop, const void *job, int64_t elements, int64_t work)
{
    add_stage(draft, loop, job, elements, work);
    vec_last(draft->code->stages).grain = BUFFER_ALIGNMENT / sizeof(float);
}

void add_tally_stage(Draft *draft, Tally *tally, int width)
{
    tally->threads = vec_last(draft->code->stages).threads;
    tally->parts =
        arena_allocate(draft->compiler->program->arena, (size_t)tally->threads, sizeof *tally->parts);
    add_stage(draft, draft->loops->add_up, tally, width, 0);
}

bool use_primitive(Draft *draft, const Primitive *primitive)
{
    if (!primitive) {
        draft->compiler->has_failed = true;
        return false;
    }
    draft->code->primitive = primitive;
    draft->kernel.method = primitive->method;
    if (primitive->scratch_bytes > 0)
        write_new_buffer(draft, &draft->code->operands[OPERAND_SCRATCH], (int64_t)primitive->scratch_bytes);
    return true;
}

const Node *member(const Draft *draft, const Op *op)
{
    return chain_member(draft->compiler, draft->chain, op);
}

Shape input_shape(const Draft *draft, const Node *node, int index)
{
    return node_input(draft->compiler->block, node, index)->shape;
}

Shape output_shape(const Draft *draft, const Node *node, int index)
{
    return node_output(draft->compiler->block, node, index)->shape;
}
