/* Gives every buffer its place: by lifetime in a device's spaces, which are cut into blocks where the device
 * limits the size of an allocation. */
#include "devices/program.h"
#include "engine/binding.h"
#include "graph/schedule/slack.h"

BlockLimits block_limits(const Device *device)
{
    BlockLimits limits = ONE_BLOCK;
    if (is_accelerator(device))
        limits.alignment = ACCELERATOR_ALIGNMENT;
    size_t most =
        device->backend->largest_allocation ? device->backend->largest_allocation(device->context) : SIZE_MAX;
    if (most < limits.most_bytes)
        limits.most_bytes = most - most % limits.alignment;
    return limits;
}

static BufferId root_of(const Program *program, BufferId buffer)
{
    size_t offset = 0;
    return program_root(program, buffer, &offset);
}

Space space_of(const Program *program, BufferId buffer)
{
    const Buffer *root = &program->buffers.items[root_of(program, buffer)];
    return root->state ? SPACE_STATE : root->is_staging ? SPACE_STAGING : SPACE_WORKING;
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

/* The actions, around the one at `index`, during which an operand's memory may not be used for anything else.
 */
static void reserve(Lifetime *lifetime, const Binding *binding, int index, Operand operand)
{
    const Action *action = &binding->actions.items[index];
    const Node *node = action_node(binding, action);
    bool is_staging = space_of(bound_program(binding, operand.device), operand.buffer) == SPACE_STAGING;
    bool is_moved = !action->kernel && is_accelerator(&binding->local_devices[operand.device].device);
    Slack slack = slack_of(binding->plan, node, is_moved, lifetime->bytes);
    int before = slack.before, after = slack.after;
    /* The reports share a buffer, so none of them may take another's place; and nothing waits for a prefetch.
     * The smallest buffers that are moved are never used twice. */
    bool is_kept = action->kind == ACTION_FINISH || (is_staging && node->op == &op_source_tick);
    if (is_kept || (is_moved && lifetime->bytes <= BUFFER_ALIGNMENT))
        before = after = binding->actions.count / binding->local_device_count + 1;
    int first = index - before * binding->local_device_count,
        last = index + after * binding->local_device_count;
    lifetime_touch(lifetime, (int)max_i64(first, 0));
    lifetime_touch(lifetime, last);
    int loop = loop_of_task(binding->loops, index);
    if (loop != NONE)
        wrap_slack(lifetime, node, first, last, binding->loops.items[loop].begin,
                   binding->loops.items[loop].end);
}

static bool fits_a_block(const Binding *binding, const Action *action, int device, BufferId root,
                         Error *error)
{
    const LocalDevice *local_device = &binding->local_devices[device];
    const Block *block = &binding->plan->block;
    size_t bytes = buffer_bytes(&bound_program(binding, device)->buffers.items[root]);
    if (bytes <= local_device->limits.most_bytes)
        return true;
    const Value *value = root < block->values.count ? &block->values.items[root] : NULL;
    Label what = value ? label_printf("'%s' %s", value->name, format_shape(value->shape).text)
                       : label_printf("a buffer for %s",
                                      plan_describe_node(binding->plan, action_node(binding, action)).text);
    return fail(error, STATUS_DEVICE, "%s takes %s, but %s allocates at most %s in one piece; %s", what.text,
                format_bytes((double)bytes).text, plan_place_name(binding->plan, local_device->place).text,
                format_bytes((double)local_device->limits.most_bytes).text,
                !value || value->kind == VALUE_ROWS ? "lower batch_size, or raise train.microbatches"
                                                    : "make that layer smaller, or place it elsewhere");
}

/* By BufferId, for each space of each local device. */
typedef Lifetime *SpaceLifetimes[SPACE_COUNT];

/* Liveness analysis, over the actions in their order. */
static bool trace_lifetimes(Arena *scratch, const Binding *binding, SpaceLifetimes *lifetimes, Error *error)
{
    OperandVec room = {0};
    for (int index = 0; index < binding->actions.count; index++) {
        const Action *action = &binding->actions.items[index];
        if (action->kernel)
            note_overwrite(bound_program(binding, action->device), action->kernel,
                           lifetimes[action->device][SPACE_WORKING]);
        for (int are_written = 0; are_written < 2; are_written++) {
            OperandVec operands = action_operands(scratch, action, are_written, &room);
            vec_each (const Operand, operand, operands) {
                const Program *program = bound_program(binding, operand->device);
                BufferId root = root_of(program, operand->buffer);
                Space space = space_of(program, root);
                if (!fits_a_block(binding, action, operand->device, root, error))
                    return false;
                if (space != SPACE_STATE)
                    reserve(&lifetimes[operand->device][space][root], binding, index, *operand);
            }
        }
    }
    return true;
}

static void pair_twins(const Binding *binding, SpaceLifetimes *lifetimes)
{
    for (int k = 0; k < binding->twins.count; k++) {
        TwinBuffers twins = binding->twins.items[k];
        Lifetime *own = lifetimes[twins.entering.device][SPACE_WORKING];
        if (twins.is_moved)
            continue;
        own[twins.entering.buffer].pair = own[twins.leaving.buffer].pair = k + 1;
        lifetime_touch(&own[twins.leaving.buffer], binding->loops.items[twins.loop].end);
    }
}

/* Sets the offsets of those that are ever alive. */
static void lay_out_space(LocalDevice *local_device, Space space, Lifetime *lifetimes, int count,
                          size_t *offsets)
{
    size_t most = local_device->limits.most_bytes;
    lay_out_in_blocks(lifetimes, count, local_device->limits);
    for (int k = 0; k < count; k++) {
        if (lifetimes[k].first == NONE)
            continue;
        offsets[k] = lifetimes[k].offset;
        while ((size_t)local_device->blocks[space].count <= offsets[k] / most)
            vec_push(&local_device->arena, &local_device->blocks[space], (MemoryBlock){0});
        MemoryBlock *block = &local_device->blocks[space].items[offsets[k] / most];
        int64_t end = round_up((int64_t)(offsets[k] % most + lifetimes[k].bytes), BUFFER_ALIGNMENT);
        block->bytes = (size_t)max_i64((int64_t)block->bytes, end);
    }
}

static Lifetime *unused_lifetimes(Arena *arena, const Program *program)
{
    Lifetime *lifetimes = arena_new(arena, Lifetime, program->buffers.count);
    for (BufferId buffer = 0; buffer < program->buffers.count; buffer++) {
        lifetimes[buffer] = UNUSED_LIFETIME;
        lifetimes[buffer].bytes = program->buffers.items[buffer].bytes;
    }
    return lifetimes;
}

bool lay_out_buffers(Arena *arena, Binding *binding, Error *error)
{
    Arena scratch = {0};
    SpaceLifetimes *lifetimes = arena_new(&scratch, SpaceLifetimes, binding->local_device_count);
    for (int device = 0; device < binding->local_device_count; device++)
        for (Space space = SPACE_WORKING; space < SPACE_COUNT; space++)
            lifetimes[device][space] = unused_lifetimes(&scratch, bound_program(binding, device));
    bool ok = trace_lifetimes(&scratch, binding, lifetimes, error);
    pair_twins(binding, lifetimes);
    for (int device = 0; ok && device < binding->local_device_count; device++) {
        LocalDevice *local_device = &binding->local_devices[device];
        int count = bound_program(binding, device)->buffers.count;
        size_t *offsets = local_device->offsets[binding->plan->kind] = arena_new(arena, size_t, count);
        local_device->regions[binding->plan->kind] = arena_new(arena, Region, count);
        for (Space space = SPACE_WORKING; space < SPACE_COUNT; space++)
            lay_out_space(local_device, space, lifetimes[device][space], count, offsets);
    }
    arena_free(&scratch);
    return ok;
}

/* A slot that is too large for a block is one that no action touches. */
void lay_out_state(LocalDevice *local_device, const StateLayout *slots, const PlaceId *places, int count,
                   size_t *offsets)
{
    Arena scratch = {0};
    Lifetime *lifetimes = arena_new(&scratch, Lifetime, count);
    for (int slot = 0; slot < count; slot++) {
        bool is_here =
            places[slot] == local_device->place && slots[slot].bytes <= local_device->limits.most_bytes;
        lifetimes[slot] =
            is_here ? (Lifetime){slots[slot].bytes, slot, count, .donor = NONE} : UNUSED_LIFETIME;
    }
    lay_out_space(local_device, SPACE_STATE, lifetimes, count, offsets);
    arena_free(&scratch);
}

size_t space_bytes(const LocalDevice *local_device, Space space)
{
    size_t bytes = 0;
    vec_each (const MemoryBlock, block, local_device->blocks[space])
        bytes += block->bytes;
    return bytes;
}

/* With a little to spare where that is allowed, so that no block is empty. */
bool allocate_blocks(LocalDevice *local_device, Error *error)
{
    const Device *device = &local_device->device;
    for (Space space = 0; space < SPACE_COUNT; space++) {
        vec_each (MemoryBlock, block, local_device->blocks[space]) {
            size_t bytes =
                block->bytes + (block->bytes < local_device->limits.most_bytes ? BUFFER_ALIGNMENT : 0);
            block->memory = space == SPACE_STAGING
                                ? device->backend->allocate_staging(device->context, bytes, error)
                                : device->backend->allocate(device->context, bytes, error);
            if (!block->memory)
                return false;
        }
    }
    return true;
}

void release_blocks(LocalDevice *local_device)
{
    const Device *device = &local_device->device;
    for (Space space = 0; space < SPACE_COUNT; space++) {
        vec_each (const MemoryBlock, block, local_device->blocks[space]) {
            if (block->memory && space == SPACE_STAGING)
                device->backend->release_staging(device->context, block->memory);
            else if (block->memory)
                device->backend->release(device->context, block->memory);
        }
    }
}

void attach_memory(Binding *binding, const StateLayout *slots, const size_t *slot_offsets)
{
    for (int device = 0; device < binding->local_device_count; device++) {
        const LocalDevice *local_device = &binding->local_devices[device];
        const Program *program = bound_program(binding, device);
        size_t *offsets = local_device->offsets[binding->plan->kind], most = local_device->limits.most_bytes;
        for (BufferId buffer = 0; buffer < program->buffers.count; buffer++) {
            size_t within = 0;
            BufferId root = program_root(program, buffer, &within);
            const StateLayout *state = program->buffers.items[root].state;
            size_t start = state ? slot_offsets[state - slots] : offsets[root];
            offsets[buffer] = start + within;
            Space space = space_of(program, root);
            if (start / most < (size_t)local_device->blocks[space].count)
                local_device->regions[binding->plan->kind][buffer] =
                    (Region){local_device->blocks[space].items[start / most].memory, start % most + within};
        }
    }
}
