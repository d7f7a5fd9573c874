/* To the engine, an accelerator's task is done once its work is queued. Later work on the same queue follows
 * it anyway, and another queue waits for a fence behind it. Only if its dependant can do neither, as the host
 * cannot, does the task hold its lane until the work has ended. A fence is always placed before anything
 * waits for it, so queued work never depends on the host; but see collectives.c. */
#include <math.h>

#include "base/clock.h"
#include "engine/tasks.h"

static bool move_bytes(const Device *device, DeviceQueue queue, Location to, Location from, size_t bytes,
                       Error *error)
{
    if (!to.device)
        return device->backend->read(device->context, queue, to.address, from.region, bytes, error);
    if (!from.device)
        return device->backend->write(device->context, queue, to.region, from.address, bytes, error);
    return device->backend->copy(device->context, queue, to.region, from.device->context, from.region, bytes,
                                 error);
}

static bool block_until_ended(const TaskContext *self, Error *error)
{
    const Device *device = &self->local_device->device;
    return device->backend->place_fence(device->context, self->action->queue, self->ended, error) &&
           device->backend->await_fence(device->context, self->ended, error);
}

/* Into the task's first write, which lies as the batch does on the device. */
static bool stage_batch(const TaskContext *self, int64_t batch, Error *error)
{
    const BoundPlan *bound = self->bound;
    const Plan *plan = bound->binding.plan;
    const BatchSource *source = &bound->options->batches;
    const Buffer *buffers = self->local_device->programs[plan->kind].buffers.items;
    vec_each (const Arrival, arrival, self->local_device->arrivals[plan->kind].inputs) {
        if (!arrival->is_prefetched)
            continue;
        RowRequest request = rows_fed_by(plan, &plan->block.nodes.items[arrival->node]);
        char *to = (char *)self->to->address + buffers[arrival->buffer].offset;
        if (!(arrival->unpack ? source->copy_bytes : source->copy)(bound->batches, plan->kind, batch, request,
                                                                   to, error))
            return false;
    }
    return true;
}

/* It waits for the upload, since the prefetch needs the staging memory next. */
static TaskOutcome catch_up(void *context, void *step, Error *error)
{
    const TaskContext *self = context;
    const StepOrder *order = &((Step *)step)->order;
    const LocalDevice *local_device = self->local_device;
    if (local_device->landed_plan == order->plan && local_device->landed_batch == order->batch)
        return TASK_DONE;
    if (!stage_batch(self, order->batch, error))
        return TASK_FAILED;
    bool ok = move_bytes(&local_device->device, KERNEL_QUEUE, self->to[1], self->to[0],
                         self->action->writes.items->bytes, error) &&
              block_until_ended(self, error);
    return ok ? TASK_DONE : action_failed(self->bound, self->action, error);
}

/* A batch that cannot be read fails its own step, which tries again. */
static TaskOutcome prefetch(void *context, void *step, Error *error)
{
    const TaskContext *self = context;
    const StepOrder *order = &((Step *)step)->order;
    int64_t next = order->batch + 1;
    self->local_device->landed_plan = order->plan;
    self->local_device->landed_batch =
        next < order->batch_end && stage_batch(self, next, error) ? next : NONE;
    return TASK_DONE;
}

static bool queue_action(const TaskContext *self, const Action *action, Error *error)
{
    const Device *device = &self->local_device->device;
    if (action->kernel)
        return device->backend->launch(device->context, action->kernel,
                                       self->local_device->regions[self->bound->binding.plan->kind], error);
    if (action->kind == ACTION_COLLECTIVE)
        return communicator_run(self->communicator, self->calls.items, self->calls.count, error);
    if (action->kind == ACTION_LAND && self->local_device->landed_batch == NONE)
        return true;
    for (int k = 0; k < action->reads.count; k++) {
        size_t bytes = action->reads.items[k].bytes;
        if (bytes && !move_bytes(device, action->queue, self->to[k], self->from[k], bytes, error))
            return false;
    }
    return true;
}

/* A driver may serve all queues with one, so nothing else may get between the fences. Where transfers block,
 * they share no queue, and the lock would only keep them from overlapping. */
static bool queue_timed(const TaskContext *self, const Action *action, ActionTimer *timer, Error *error)
{
    const Device *device = &self->local_device->device;
    bool queues_transfers = device->backend->drain != NULL;
    if (queues_transfers)
        pthread_mutex_lock(&self->local_device->timing_lock);
    timer->asked_at = now_seconds();
    bool ok = device->backend->place_fence(device->context, action->queue, timer->begin, error) &&
              queue_action(self, action, error) &&
              device->backend->place_fence(device->context, action->queue, timer->end, error);
    if (queues_transfers)
        pthread_mutex_unlock(&self->local_device->timing_lock);
    return ok;
}

/* A run is recorded the second time. So libraries have set themselves up by then, and a plan that runs once
 * pays nothing. */
static void record_when_due(TaskContext *self)
{
    const Device *device = &self->local_device->device;
    if (!self->kernels || !device->backend->record || self->plain_launches > 1 || !self->plain_launches++)
        return;
    Error reason;
    self->recording = device->backend->record(device->context, self->kernels, self->actions.count, &reason);
    const char *_Atomic *fallback = &self->bound->fallbacks[self->action->device];
    if (!self->recording && *reason.message && !*fallback)
        *fallback = arena_printf(&self->local_device->arena, "launches (no graphs: %s)", reason.message);
}

static int iteration_of(const TaskContext *self)
{
    return task_iteration(self->bound->graph, self->task);
}

static ActionTimer *timer_of(const TaskContext *self, int action)
{
    const BoundPlan *bound = self->bound;
    return &bound->timers[instance_number(bound->binding.loops, (Instance){action, iteration_of(self)})];
}

/* Leaves the action that failed in `*culprit`. */
static bool queue_actions(TaskContext *self, bool is_timed, const Action **culprit, Error *error)
{
    const Device *device = &self->local_device->device;
    if (!is_timed)
        record_when_due(self);
    if (!is_timed && self->recording)
        return device->backend->replay(device->context, self->recording, error);
    vec_each (const int, index, self->actions) {
        const Action *action = *culprit = &self->bound->binding.actions.items[*index];
        if (!(is_timed ? queue_timed(self, action, timer_of(self, *index), error)
                       : queue_action(self, action, error)))
            return false;
    }
    return true;
}

static int count_instances(const Binding *binding)
{
    return (int)instance_number(binding->loops, (Instance){binding->actions.count, 0});
}

static const Action *action_of_instance(const Binding *binding, int number)
{
    return &binding->actions.items[instance_at(binding->loops, number).task];
}

static bool is_queued_on(const Binding *binding, int number, int device)
{
    const Action *action = action_of_instance(binding, number);
    return action->device == device && is_queued(binding, action);
}

void make_timers(BoundPlan *bound)
{
    const Binding *binding = &bound->binding;
    int count = count_instances(binding);
    bound->timers = arena_new(&binding->local_devices->arena, ActionTimer, count);
    for (int number = 0; number < count; number++) {
        const Action *action = action_of_instance(binding, number);
        const Device *device = &binding->local_devices[action->device].device;
        if (is_queued(binding, action))
            bound->timers[number] = (ActionTimer){device->backend->new_fence(device->context, true),
                                                  device->backend->new_fence(device->context, true), 0};
    }
}

/* Once the device has finished. Its clock is set against the host's by the earliest that has no action begin
 * before it was asked for. */
static bool read_timers(const TaskContext *finish, TaskTime *times, Error *error)
{
    const BoundPlan *bound = finish->bound;
    const Device *device = &finish->local_device->device;
    int count = count_instances(&bound->binding);
    Fence *last = timer_of(finish, finish->actions.items[0])->end;
    double ended = -INFINITY;
    for (int index = 0; index < count; index++) {
        const ActionTimer *timer = &bound->timers[index];
        if (!is_queued_on(&bound->binding, index, finish->action->device))
            continue;
        double before_last, seconds;
        if (!device->backend->seconds_between(device->context, timer->begin, last, &before_last, error) ||
            !device->backend->seconds_between(device->context, timer->begin, timer->end, &seconds, error))
            return false;
        times[index] = (TaskTime){-before_last, seconds - before_last};
        ended = fmax(ended, timer->asked_at + before_last);
    }
    for (int index = 0; index < count; index++)
        if (is_queued_on(&bound->binding, index, finish->action->device))
            times[index] = (TaskTime){ended + times[index].begin, ended + times[index].end};
    return true;
}

/* This and the next give NULL in an iteration in which the edge does not count. */
static Fence *fence_to_await(const TaskContext *self, const FencedEdge *edge)
{
    int iteration = iteration_of(self);
    if (edge->kind == EDGE_ONCE)
        return iteration == 0 ? edge->fences[0] : NULL;
    iteration -= edge->kind == EDGE_CARRIED;
    return iteration < 0 ? NULL : edge->fences[iteration % ITERATION_RING];
}

static Fence *fence_to_place(const TaskContext *self, const FencedEdge *edge)
{
    int iteration = iteration_of(self);
    if (edge->kind == EDGE_ONCE)
        return !self->loop || iteration == self->loop->count - 1 ? edge->fences[0] : NULL;
    return edge->fences[iteration % ITERATION_RING];
}

static TaskOutcome queue_task(void *context, void *step_context, Error *error)
{
    TaskContext *self = context;
    Step *step = step_context;
    const Device *device = &self->local_device->device;
    const Action *culprit = self->action;
    bool ok = true;
    vec_each (const FencedEdge, edge, self->awaited) {
        Fence *fence = fence_to_await(self, edge);
        if (ok && fence)
            ok = device->backend->queue_wait(device->context, self->action->queue, fence, error);
    }
    ok = ok && queue_actions(self, step->order.is_timed, &culprit, error);
    vec_each (const FencedEdge, edge, self->placed) {
        Fence *fence = fence_to_place(self, edge);
        if (ok && fence)
            ok = device->backend->place_fence(device->context, self->action->queue, fence, error);
    }
    ok = ok && (!self->ended || block_until_ended(self, error));
    if (self->action->kind == ACTION_FINISH)
        ok = ok && communicators_are_sound(self->bound->communicators, self->local_device->place, error);
    if (self->action->kind == ACTION_FINISH && step->order.is_timed)
        ok = ok && read_timers(self, step->times, error);
    return ok ? TASK_DONE : action_failed(self->bound, culprit, error);
}

static Fence *new_fence(const TaskContext *self)
{
    const Device *device = &self->local_device->device;
    return device->backend->new_fence(device->context, false);
}

static bool queues_work(const TaskContext *self)
{
    return is_queued(&self->bound->binding, self->action);
}

static void list_kernels(Arena *arena, TaskContext *self)
{
    self->kernels = arena_new(arena, const Kernel *, self->actions.count);
    for (int k = 0; k < self->actions.count; k++)
        self->kernels[k] = self->bound->binding.actions.items[self->actions.items[k]].kernel;
}

static void make_host_wait(TaskContext *contexts, const TaskContext *self, IntVec awaited)
{
    vec_each (const int, id, awaited) {
        TaskContext *earlier = &contexts[*id];
        if (queues_work(earlier) && !earlier->ended &&
            !(queues_work(self) &&
              shares_fences(&earlier->local_device->device, &self->local_device->device)))
            earlier->ended = new_fence(earlier);
    }
}

/* Each edge has fences of its own, so that no two threads wait for one. */
static void make_queue_wait(Arena *arena, TaskContext *contexts, const Task *tasks, int task,
                            bool are_carried)
{
    TaskContext *self = &contexts[task];
    IntVec awaited = are_carried ? tasks[task].carried : tasks[task].after;
    vec_each (const int, id, awaited) {
        TaskContext *earlier = &contexts[*id];
        if (!queues_work(earlier) || earlier->ended || tasks[*id].lane == tasks[task].lane)
            continue;
        FencedEdge edge = {.kind = EDGE_ONCE};
        if (self->loop && earlier->loop == self->loop)
            edge.kind = are_carried ? EDGE_CARRIED : EDGE_IN_ITERATION;
        for (int k = 0; k < (edge.kind == EDGE_ONCE ? 1 : ITERATION_RING); k++)
            edge.fences[k] = new_fence(earlier);
        vec_push(arena, &earlier->placed, edge);
        vec_push(arena, &self->awaited, edge);
    }
}

static void add_fences(Arena *arena, TaskContext *contexts, const Task *tasks, int count)
{
    for (int task = 0; task < count; task++) {
        make_host_wait(contexts, &contexts[task], tasks[task].after);
        make_host_wait(contexts, &contexts[task], tasks[task].carried);
    }
    for (int task = 0; task < count; task++) {
        make_queue_wait(arena, contexts, tasks, task, false);
        make_queue_wait(arena, contexts, tasks, task, true);
    }
}

/* A run that follows an exchange is ready as soon as the copies are queued, and would stall the kernel queue
 * until they end. So the device's next run goes first. */
static void delay_exchanges(Arena *arena, const TaskContext *contexts, Task *tasks, int count)
{
    int *next_run = arena_new(arena, int, contexts->bound->binding.local_device_count);
    for (int task = count - 1; task >= 0; task--) {
        const Action *action = contexts[task].action;
        if (action->follows_exchange)
            tasks[task].yields_to = next_run[action->device];
        else if (action->kernel)
            next_run[action->device] = task;
    }
}

void prepare_accelerator_tasks(Arena *arena, TaskContext *contexts, Task *tasks, int count)
{
    BoundPlan *bound = contexts->bound;
    bound->fallbacks = arena_new(arena, const char *_Atomic, bound->binding.local_device_count);
    for (int index = 0; index < count; index++) {
        TaskContext *self = &contexts[index];
        Task *task = &tasks[index];
        if (queues_work(self)) {
            if (self->action->kernel)
                list_kernels(arena, self);
            if (self->action->kind == ACTION_COLLECTIVE)
                prepare_collective(arena, self);
            task->lane = self->local_device->queue_lanes[self->action->queue];
            task->run = queue_task;
        } else if (self->action->kind == ACTION_CATCH_UP) {
            self->ended = new_fence(self);
            task->lane = self->local_device->queue_lanes[KERNEL_QUEUE];
            task->run = catch_up;
        } else if (self->action->kind == ACTION_PREFETCH) {
            task->lane = self->local_device->host_lane;
            task->run = prefetch;
        }
    }
    add_fences(arena, contexts, tasks, count);
    delay_exchanges(arena, contexts, tasks, count);
    if (bound->communicators)
        hold_back_collectives(arena, contexts, tasks, count);
}
