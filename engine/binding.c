#include "engine/binding.h"

#include "devices/program.h"
#include "graph/ops/ops.h"
#include "graph/schedule/ancestry.h"
#include "graph/schedule/hazards.h"
#include "graph/schedule/lifetimes.h"

/* The buffers of a gradient's reduce-scatter or all-gather stay reserved for this many more actions of each
 * device. Reusing them at once would make the backward pass wait for the exchange that it is meant to hide.
 */
enum { EXCHANGE_SLACK = 48 };
/* Likewise a recv's buffer is reserved this many actions early, so that it can be posted while the device
 * is still at work, and a send's this many late, so that the device need not wait for the link. So is
 * whatever is moved to or from an accelerator; there, the smallest buffers are never used twice. */
enum { TRANSFER_SLACK = 16 };

typedef struct {
    int device_index;
    BufferId buffer;
    bool is_write;
} Access;
typedef VEC(Access) AccessVec;

static Program *program_of(const Binding *binding, int device_index)
{
    return &binding->local_devices[device_index].programs[binding->plan->kind];
}

static Region *regions_of(const Binding *binding, int device_index)
{
    return binding->local_devices[device_index].regions[binding->plan->kind];
}

static const Node *node_of(const Binding *binding, const Action *action)
{
    return &binding->plan->block.nodes.items[action->node];
}

static void add_node_actions(Arena *arena, Binding *binding, NodeId id, int device_index)
{
    const Op *op = binding->plan->block.nodes.items[id].op;
    bool is_staged =
        (op == &op_send || op == &op_recv) && is_accelerator(&binding->local_devices[device_index].device);
    if (is_staged && op == &op_send)
        vec_push(arena, &binding->actions, (Action){id, device_index, NULL, ACTION_STAGING});
    vec_push(arena, &binding->actions,
             (Action){id, device_index, NULL, is_staged ? ACTION_LINK : ACTION_WHOLE});
    if (is_staged && op == &op_recv)
        vec_push(arena, &binding->actions, (Action){id, device_index, NULL, ACTION_STAGING});
}

void list_actions(Arena *arena, Binding *binding)
{
    const Block *block = &binding->plan->block;
    int *next_kernel = arena_new(arena, int, binding->local_device_count);
    for (NodeId id = 0; id < block->nodes.count; id++) {
        const Node *node = &block->nodes.items[id];
        int count_before = binding->actions.count;
        for (int device_index = 0; device_index < binding->local_device_count; device_index++) {
            const Program *program = program_of(binding, device_index);
            int next = next_kernel[device_index];
            for (; next < program->kernels.count && program->kernels.items[next].node <= id; next++)
                vec_push(arena, &binding->actions,
                         (Action){id, device_index, &program->kernels.items[next], ACTION_WHOLE});
            next_kernel[device_index] = next;
        }
        /* A node that was fused into another still gets an empty action, to carry its edges. */
        int device_index = binding->local_device_of[node->place];
        bool has_kernel = binding->actions.count > count_before;
        if (device_index != NONE && (node->op->role == ROLE_ENGINE || !has_kernel))
            add_node_actions(arena, binding, id, device_index);
    }
}

/* An engine node's operands may be on another device of the rank, as a copy's sources are. */
static void add_accesses(Arena *arena, const Binding *binding, const Action *action, IntVec buffers,
                         bool is_write, AccessVec *accesses)
{
    vec_each (const int, buffer, buffers) {
        int device_index = action->device_index;
        if (!action->kernel)
            device_index = binding->local_device_of[binding->plan->block.values.items[*buffer].place];
        vec_push(arena, accesses, (Access){device_index, *buffer, is_write});
    }
}

/* Reads come first. */
static void list_accesses(Arena *arena, const Binding *binding, const Action *action, AccessVec *accesses)
{
    const Node *node = node_of(binding, action);
    accesses->count = 0;
    if (action->kernel) {
        add_accesses(arena, binding, action, action->kernel->reads, false, accesses);
        add_accesses(arena, binding, action, action->kernel->writes, true, accesses);
    } else if (node->op->role == ROLE_ENGINE && action->role != ACTION_LINK) {
        add_accesses(arena, binding, action, node->in, false, accesses);
        add_accesses(arena, binding, action, node->out, true, accesses);
    }
}

static BufferId root_of(const Program *program, BufferId buffer)
{
    size_t offset = 0;
    return program_root(program, buffer, &offset);
}

/* In-place reuse: the kernel's first result may take the address of an operand that dies here. */
static void note_overwrite(const Program *program, const Kernel *kernel, Lifetime *lifetimes)
{
    if (kernel->may_overwrite == NONE || !kernel->writes.count)
        return;
    size_t offset = 0;
    BufferId heir = program_root(program, kernel->writes.items[0], &offset);
    BufferId donor = program_root(program, kernel->may_overwrite, &offset);
    if (!offset && lifetimes[heir].first == NONE)
        lifetimes[heir].donor = donor;
}

/* The actions, around the one at `index`, during which its buffers may not be used for anything else. */
static void reserve(Lifetime *lifetime, const Binding *binding, int index, int device_index)
{
    const Node *node = node_of(binding, &binding->actions.items[index]);
    bool is_moved =
        node->op->role == ROLE_ENGINE && is_accelerator(&binding->local_devices[device_index].device);
    int before = node->op == &op_recv || is_moved ? TRANSFER_SLACK : 0;
    int after = node->op == &op_send || is_moved ? TRANSFER_SLACK : 0;
    if (node->bucket != NONE)
        after = EXCHANGE_SLACK;
    if (is_moved && lifetime->bytes <= BUFFER_ALIGNMENT)
        before = after = binding->actions.count / binding->local_device_count;
    lifetime_touch(lifetime, (int)max_i64(index - before * binding->local_device_count, 0));
    lifetime_touch(lifetime, index + after * binding->local_device_count);
}

/* Liveness analysis, over the actions in their order. */
static void trace_lifetimes(Arena *scratch, const Binding *binding, Lifetime **lifetimes)
{
    AccessVec accesses = {0};
    for (int index = 0; index < binding->actions.count; index++) {
        const Action *action = &binding->actions.items[index];
        if (action->kernel)
            note_overwrite(program_of(binding, action->device_index), action->kernel,
                           lifetimes[action->device_index]);
        list_accesses(scratch, binding, action, &accesses);
        vec_each (const Access, access, accesses) {
            const Program *program = program_of(binding, access->device_index);
            BufferId root = root_of(program, access->buffer);
            if (!program->buffers.items[root].state)
                reserve(&lifetimes[access->device_index][root], binding, index, access->device_index);
        }
    }
}

void lay_out_buffers(Arena *arena, Binding *binding)
{
    Arena scratch = {0};
    Lifetime **lifetimes = arena_new(&scratch, Lifetime *, binding->local_device_count);
    for (int device_index = 0; device_index < binding->local_device_count; device_index++) {
        const Program *program = program_of(binding, device_index);
        lifetimes[device_index] = arena_new(&scratch, Lifetime, program->buffers.count);
        for (BufferId buffer = 0; buffer < program->buffers.count; buffer++) {
            lifetimes[device_index][buffer] = UNUSED_LIFETIME;
            lifetimes[device_index][buffer].bytes = program->buffers.items[buffer].bytes;
        }
    }
    trace_lifetimes(&scratch, binding, lifetimes);
    for (int index = 0; index < binding->local_device_count; index++) {
        LocalDevice *device_index = &binding->local_devices[index];
        int count = program_of(binding, index)->buffers.count;
        size_t bytes = lay_out_lifetimes(lifetimes[index], count);
        device_index->working_bytes =
            bytes > device_index->working_bytes ? bytes : device_index->working_bytes;
        Region *regions = device_index->regions[binding->plan->kind] = arena_new(arena, Region, count);
        for (BufferId buffer = 0; buffer < count; buffer++)
            regions[buffer].offset = lifetimes[index][buffer].offset;
    }
    arena_free(&scratch);
}

void attach_memory(Binding *binding, const StateLayout *slots, const size_t *slot_offsets)
{
    for (int index = 0; index < binding->local_device_count; index++) {
        const LocalDevice *local_device = &binding->local_devices[index];
        const Program *program = program_of(binding, index);
        Region *regions = regions_of(binding, index);
        for (BufferId buffer = 0; buffer < program->buffers.count; buffer++) {
            size_t offset = 0;
            BufferId root = program_root(program, buffer, &offset);
            const StateLayout *state = program->buffers.items[root].state;
            regions[buffer] = state ? (Region){local_device->state, slot_offsets[state - slots] + offset}
                                    : (Region){local_device->working, regions[root].offset + offset};
        }
    }
}

/* Each device has two storages: its working memory, then its state. */
static Extent extent_of(const Binding *binding, const Access *access)
{
    Region region = regions_of(binding, access->device_index)[access->buffer];
    size_t bytes = buffer_bytes(&program_of(binding, access->device_index)->buffers.items[access->buffer]);
    bool is_state = region.memory == binding->local_devices[access->device_index].state;
    int storage = 2 * access->device_index + (is_state ? 1 : 0);
    return (Extent){storage, (int64_t)region.offset, (int64_t)(region.offset + bytes)};
}

/* An action waits for what the plan says that its node waits for, for the node's earlier actions, and
 * for the earlier users of its memory. All of these are before it, so binding cannot add a deadlock. */
void order_actions(Arena *arena, const Binding *binding, Task *tasks)
{
    Arena scratch = {0};
    Hazards hazards = hazards_make(&scratch, 2 * binding->local_device_count);
    Ancestry ancestry = ancestry_make(&scratch, binding->actions.count);
    int *last_action = arena_indices(&scratch, binding->plan->block.nodes.count);
    AccessVec accesses = {0};
    IntVec after = {0};
    for (int index = 0; index < binding->actions.count; index++) {
        const Action *action = &binding->actions.items[index];
        after.count = 0;
        if (last_action[action->node] != NONE)
            vec_push(&scratch, &after, last_action[action->node]);
        vec_each (const int, earlier, node_of(binding, action)->after)
            vec_push(&scratch, &after, last_action[*earlier]);
        list_accesses(&scratch, binding, action, &accesses);
        vec_each (const Access, access, accesses) {
            if (access->is_write)
                hazards_write(&hazards, extent_of(binding, access), index, &after);
            else
                hazards_read(&hazards, extent_of(binding, access), index, &after);
        }
        ints_sort_unique(&after);
        ancestry_add(&ancestry, &after);
        tasks[index].after = ints_copy(arena, after.items, after.count);
        last_action[action->node] = index;
    }
    arena_free(&scratch);
}

const LocalDevice *local_device_of_value(const Binding *binding, ValueId value)
{
    return &binding->local_devices[binding->local_device_of[binding->plan->block.values.items[value].place]];
}
