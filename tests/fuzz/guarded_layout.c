/* The engine keeps all buffers in one block, where a copy, a transfer, a feed or a view that leaves its own
 * would go unnoticed. Through the linker's --wrap, binding ends by moving each buffer to a guarded buffer.
 * Only one rank may be open at a time. */
#include "devices/program.h"
#include "engine/binding.h"
#include "engine/rank.h"
#include "graph/op.h"
#include "tests/fuzz/guarded_buffer.h"
#include "tests/fuzz/targets.h"

void __real_attach_memory(Binding *binding, const StateLayout *slots, const size_t *slot_offsets);
void __wrap_attach_memory(Binding *binding, const StateLayout *slots, const size_t *slot_offsets);
void __real_rank_close(Rank *rank);
void __wrap_rank_close(Rank *rank);

typedef struct {
    const void *owner; /* a Buffer, or the StateLayout that all plans share */
    GuardedBuffer guarded;
} Home;

static Arena arena;
static VEC(Home) homes;

static GuardedBuffer home_of(const LocalDevice *local_device, const Buffer *root)
{
    const void *owner = root->state ? (const void *)root->state : root;
    vec_each (const Home, home, homes)
        if (home->owner == owner)
            return home->guarded;
    vec_push(&arena, &homes,
             (Home){owner, guarded_buffer_open(local_device->device.context, buffer_bytes(root))});
    return vec_last(homes).guarded;
}

/* First checks the place that the engine gave it. A CPU has one block in each space. */
static void move_buffer(const Binding *binding, int device, BufferId buffer)
{
    const LocalDevice *local_device = &binding->local_devices[device];
    PlanKind kind = binding->plan->kind;
    const Program *program = &local_device->programs[kind];
    Region *region = &local_device->regions[kind][buffer];
    const MemoryBlock *block = local_device->blocks[space_of(program, buffer)].items;
    if (region->memory != block->memory)
        return;
    size_t bytes = buffer_bytes(&program->buffers.items[buffer]), offset = 0;
    REQUIRE(bytes <= block->bytes && region->offset <= block->bytes - bytes, NULL);
    BufferId root = program_root(program, buffer, &offset);
    vec_each (const TwinBuffers, twins, binding->twins)
        if (!twins->is_moved && twins->leaving.device == device && twins->leaving.buffer == root)
            root = twins->entering.buffer;
    GuardedBuffer home = home_of(local_device, &program->buffers.items[root]);
    REQUIRE(bytes <= home.bytes && offset <= home.bytes - bytes, NULL);
    *region = (Region){home.region.memory, home.region.offset + offset};
}

static void move_operands(const Binding *binding, const Action *action)
{
    OperandVec room = {0};
    for (int are_written = 0; are_written < 2; are_written++) {
        OperandVec operands = action_operands(&arena, action, are_written, &room);
        vec_each (const Operand, operand, operands)
            move_buffer(binding, operand->device, operand->buffer);
    }
}

void __wrap_attach_memory(Binding *binding, const StateLayout *slots, const size_t *slot_offsets)
{
    __real_attach_memory(binding, slots, slot_offsets);
    vec_each (const Action, action, binding->actions)
        move_operands(binding, action);
}

void __wrap_rank_close(Rank *rank)
{
    __real_rank_close(rank);
    vec_each (const Home, home, homes)
        guarded_buffer_close(home->guarded);
    homes = (__typeof__(homes)){0};
    arena_free(&arena);
}
