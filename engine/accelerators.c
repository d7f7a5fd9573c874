/* To the engine, an accelerator's kernel is done once it is queued: the device keeps its own kernels in
 * order. Any other task that depends on one waits for a fence behind it, on the device's second lane, so
 * transfers overlap with the kernels that come later. */
#include "engine/task_context.h"
#include "graph/ops/ops.h"

static bool is_on_accelerator(const Binding *binding, ValueId value)
{
    return is_accelerator(&local_device_of_value(binding, value)->device);
}

static size_t size_of(const Binding *binding, ValueId value)
{
    return value_bytes(&binding->plan->block.values.items[value]);
}

static Location location_of(const Binding *binding, ValueId value)
{
    const LocalDevice *local_device = local_device_of_value(binding, value);
    return location_on(&local_device->device, local_device->regions[binding->plan->kind][value]);
}

static bool is_link(const Node *node)
{
    return node->op == &op_send || node->op == &op_recv;
}

void *const *make_staging(Arena *arena, const Binding *binding)
{
    size_t *sizes = arena_new(arena, size_t, binding->local_device_count);
    vec_each (const Action, action, binding->actions) {
        const Node *node = &binding->plan->block.nodes.items[action->node];
        if (node->op->role != ROLE_ENGINE || is_link(node) ||
            !is_accelerator(&binding->local_devices[action->device_index].device))
            continue;
        IntVec values = node->op == &op_input ? node->out : node->in;
        vec_each (const int, value, values)
            if ((node->op != &op_copy || is_on_accelerator(binding, *value)) &&
                size_of(binding, *value) > sizes[action->device_index])
                sizes[action->device_index] = size_of(binding, *value);
    }
    void **staging = arena_new(arena, void *, binding->local_device_count);
    for (int device_index = 0; device_index < binding->local_device_count; device_index++)
        staging[device_index] = arena_allocate(arena, sizes[device_index], 1);
    return staging;
}

/* Host addresses for the values, through `staging` if they are on an accelerator. A send or recv holds its
 * bytes for long, so it passes NULL, and each value gets host memory of its own. */
static Bytes *host_copies(Arena *arena, const Binding *binding, IntVec values, bool are_written,
                          void *staging, MoveVec *moves)
{
    Bytes *list = arena_new(arena, Bytes, values.count);
    for (int k = 0; k < values.count; k++) {
        Location own = location_of(binding, values.items[k]);
        size_t size = size_of(binding, values.items[k]);
        Location host =
            !own.device ? own : (Location){.address = staging ? staging : arena_allocate(arena, size, 1)};
        list[k] = (Bytes){host.address, size};
        if (own.device)
            vec_push(arena, moves, (Move){are_written ? host : own, are_written ? own : host, size});
    }
    return list;
}

void locate_operands(Arena *arena, TaskContext *contexts, int index, void *const *staging)
{
    TaskContext *self = &contexts[index];
    const Binding *binding = &self->bound->binding;
    const Action *action = &binding->actions.items[index];
    const Node *node = self->node;
    if (node->op == &op_copy) {
        for (int k = 0; k < node->in.count; k++)
            add_moves(arena, &self->before,
                      (Move){location_of(binding, node->in.items[k]),
                             location_of(binding, node->out.items[k]), size_of(binding, node->in.items[k])},
                      staging[action->device_index]);
    } else if (action->role != ACTION_STAGING) {
        /* A send's moves belong to the action before it, and a recv's to the one after. */
        int mover = index;
        if (action->role == ACTION_LINK)
            mover = node->op == &op_send ? index - 1 : index + 1;
        void *shared = is_link(node) ? NULL : staging[action->device_index];
        self->from = host_copies(arena, binding, node->in, false, shared, &contexts[mover].before);
        self->to = host_copies(arena, binding, node->out, true, shared, &contexts[mover].after);
    }
}

static TaskOutcome run_with_fences(void *context, void *step, Error *error)
{
    TaskContext *self = context;
    vec_each (TaskContext *, awaited, self->awaited) {
        const Device *device = &(*awaited)->local_device->device;
        if (!device->backend->await_fence(device->context, (*awaited)->fence, error))
            return task_failed(*awaited, error);
    }
    if (!make_moves(self->before, error))
        return task_failed(self, error);
    if (self->run && self->run(self, step, error) == TASK_FAILED)
        return TASK_FAILED;
    const Device *device = &self->local_device->device;
    if (!make_moves(self->after, error))
        return task_failed(self, error);
    if (self->is_awaited && !device->backend->place_fence(device->context, &self->fence, error))
        return task_failed(self, error);
    return TASK_DONE;
}

/* Tasks without a lane may not block, so they hand on what they would have waited for. */
static void find_unfinished(Arena *scratch, const TaskContext *contexts, const Task *tasks, int index,
                            IntVec *unfinished)
{
    vec_each (const int, earlier, tasks[index].after) {
        if (contexts[*earlier].kernel && is_accelerator(&contexts[*earlier].local_device->device))
            vec_push(scratch, &unfinished[index], *earlier);
        else if (tasks[*earlier].lane == NONE)
            vec_each (const int, kernel, unfinished[*earlier])
                vec_push(scratch, &unfinished[index], *kernel);
    }
    ints_sort_unique(&unfinished[index]);
}

void add_fences(Arena *arena, TaskContext *contexts, Task *tasks, int count)
{
    Arena scratch = {0};
    IntVec *unfinished = arena_new(&scratch, IntVec, count);
    for (int index = 0; index < count; index++) {
        TaskContext *self = &contexts[index];
        find_unfinished(&scratch, contexts, tasks, index, unfinished);
        vec_each (const int, kernel, unfinished[index]) {
            if (tasks[index].lane == NONE ||
                (self->kernel && self->local_device == contexts[*kernel].local_device))
                continue;
            contexts[*kernel].is_awaited = true;
            vec_push(arena, &self->awaited, &contexts[*kernel]);
        }
    }
    for (int index = 0; index < count; index++) {
        const TaskContext *self = &contexts[index];
        if (self->awaited.count || self->before.count || self->after.count || self->is_awaited)
            tasks[index].run = run_with_fences;
    }
    arena_free(&scratch);
}
