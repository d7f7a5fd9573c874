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

/* First checks the place that the engine gave it. */
static void move_buffer(const LocalDevice *local_device, PlanKind kind, BufferId buffer)
{
    const Program *program = &local_device->programs[kind];
    Region *region = &local_device->regions[kind][buffer];
    if (region->memory != local_device->state && region->memory != local_device->working)
        return;
    size_t bytes = buffer_bytes(&program->buffers.items[buffer]), offset = 0;
    size_t block_bytes =
        region->memory == local_device->state ? local_device->state_bytes : local_device->working_bytes;
    REQUIRE(bytes <= block_bytes && region->offset <= block_bytes - bytes, NULL);
    GuardedBuffer home =
        home_of(local_device, &program->buffers.items[program_root(program, buffer, &offset)]);
    REQUIRE(bytes <= home.bytes && offset <= home.bytes - bytes, NULL);
    *region = (Region){home.region.memory, home.region.offset + offset};
}

static void move_operands(const Binding *binding, const Action *action)
{
    const Node *node = &binding->plan->block.nodes.items[action->node];
    const Kernel *kernel = action->kernel;
    if (!kernel && node->op->role != ROLE_ENGINE)
        return;
    const IntVec lists[] = {kernel ? kernel->reads : node->in, kernel ? kernel->writes : node->out};
    for (int k = 0; k < COUNT_OF(lists); k++)
        vec_each (const int, buffer, lists[k])
            move_buffer(kernel ? &binding->local_devices[action->device_index]
                               : local_device_of_value(binding, *buffer),
                        binding->plan->kind, *buffer);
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
