#include "engine/tasks.h"

#include <string.h>

#include "base/clock.h"
#include "graph/ops/ops.h"

TaskOutcome action_failed(const BoundPlan *bound, const Action *action, Error *error)
{
    const Binding *binding = &bound->binding;
    const Node *node = action_node(binding, action);
    Label place = plan_place_name(binding->plan, binding->local_devices[action->device].place);
    Label what = node->op == &op_source_tick || node->op == &op_sink_tick
                     ? label_printf("the step on %s", place.text)
                     : plan_describe_node(binding->plan, node);
    error_set(error, error->status, "%s failed: %s", what.text, error->message);
    return TASK_FAILED;
}

static TaskOutcome launch_kernel(void *context, void *step, Error *error)
{
    (void)step;
    const TaskContext *self = context;
    const Device *device = &self->local_device->device;
    const Region *regions = self->local_device->regions[self->bound->binding.plan->kind];
    if (!device->backend->launch(device->context, self->action->kernel, regions, error))
        return action_failed(self->bound, self->action, error);
    return TASK_DONE;
}

static TaskOutcome copy_on_host(void *context, void *step, Error *error)
{
    (void)step, (void)error;
    const TaskContext *self = context;
    for (int k = 0; k < self->action->reads.count; k++)
        memcpy(self->to[k].address, self->from[k].address, self->action->reads.items[k].bytes);
    return TASK_DONE;
}

/* How far the task's rows are from those of its loop's first iteration. */
static int64_t row_offset(const TaskContext *self)
{
    return self->loop ? task_iteration(self->bound->graph, self->task) * self->loop->rows : 0;
}

/* Kernels know their rows in the first iteration. So the valid rows count from that, and the step may bring
 * the offset with it. */
static void write_scalar(const TaskContext *self, int index, FedScalar scalar, const StepOrder *order)
{
    void *address = self->to[index].address;
    Feed feed = scalar.feed;
    if (feed == FEED_LEARNING_RATE) {
        *(float *)address = (float)(order->lr * scalar.factor);
        return;
    }
    int64_t offset = row_offset(self);
    int32_t numbers[] = {(int32_t)(feed == FEED_STEP ? order->step : max_i64(order->valid_rows - offset, 0)),
                         (int32_t)offset};
    memcpy(address, numbers, self->action->writes.items[index].bytes);
}

static TaskOutcome feed_scalar(void *context, void *step, Error *error)
{
    (void)error;
    const TaskContext *self = context;
    write_scalar(self, 0, self->scalar, &((Step *)step)->order);
    return TASK_DONE;
}

static TaskOutcome begin_step(void *context, void *step_context, Error *error)
{
    (void)error;
    BoundPlan *bound = ((TaskContext *)context)->bound;
    Step *step = step_context;
    if (step->order.is_timed && !bound->timers)
        make_timers(bound);
    step->began = now_seconds();
    const StepOrder *order = &step->order;
    bool follows_on = bound->next_batch == order->batch && bound->batch_end == order->batch_end;
    if (bound->batches && !follows_on) {
        bound->options->batches.seek(bound->batches, order->plan, order->batch, order->batch_end);
        for (int device = 0; device < bound->binding.local_device_count; device++)
            bound->binding.local_devices[device].landed_batch = NONE;
    }
    bound->next_batch = order->batch + 1;
    bound->batch_end = order->batch_end;
    for (int k = 0; k < bound->binding.scalars.count; k++)
        write_scalar(context, k, bound->binding.scalars.items[k], order);
    return TASK_DONE;
}

/* An accelerator has timed its own. The sink tick has not ended yet. */
static void note_host_times(const BoundPlan *bound, Step *step)
{
    const Binding *binding = &bound->binding;
    int64_t count = instance_number(binding->loops, (Instance){binding->actions.count, 0});
    for (int64_t number = 0; number < count; number++) {
        Instance action = instance_at(binding->loops, number);
        Instance task = {bound->task_of[action.task], action.iteration};
        if (!is_queued(binding, &binding->actions.items[action.task]))
            step->times[number] = bound->task_times[instance_number(bound->task_loops, task)];
    }
    step->times[count - 1].end = now_seconds();
}

static TaskOutcome end_step(void *context, void *step_context, Error *error)
{
    (void)error;
    const TaskContext *self = context;
    const BoundPlan *bound = self->bound;
    Step *step = step_context;
    for (int k = 0; k < self->action->reads.count; k++) {
        const double *numbers = self->from[k].address;
        step->reports[k] =
            (MetricSum){numbers[0], self->action->reads.items[k].bytes > sizeof *numbers ? numbers[1] : 0};
    }
    if (bound->batches)
        bound->options->batches.release(bound->batches, step->order.plan, step->order.batch);
    if (step->order.is_timed)
        note_host_times(bound, step);
    step->ended = now_seconds();
    if (step->on_done)
        step->on_done(step);
    return TASK_DONE;
}

static TaskOutcome feed_rows(void *context, void *step, Error *error)
{
    const TaskContext *self = context;
    const BatchSource *source = &self->bound->options->batches;
    const StepOrder *order = &((Step *)step)->order;
    bool ok = (self->takes_bytes ? source->copy_bytes : source->copy)(
        self->bound->batches, order->plan, order->batch, rows_moved_on(self->request, row_offset(self)),
        self->to->address, error);
    return ok ? TASK_DONE : TASK_FAILED;
}

static TaskOutcome feed_state(void *context, void *step, Error *error)
{
    (void)step, (void)error;
    const TaskContext *self = context;
    const Host *host = &self->bound->options->host;
    host->fill(host->context, action_node(&self->bound->binding, self->action), self->to->address,
               self->action->writes.items->bytes);
    return TASK_DONE;
}

static TaskOutcome take_tensor(void *context, void *step, Error *error)
{
    (void)error;
    const TaskContext *self = context;
    const Host *host = &self->bound->options->host;
    Node output = *action_node(&self->bound->binding, self->action);
    output.first_row += row_offset(self);
    host->take(host->context, &((Step *)step)->order, &output, self->from->address,
               self->action->reads.items->bytes);
    return TASK_DONE;
}

static void end_transfer(Transfer *transfer, const Error *failure)
{
    const TaskContext *self = transfer->context;
    engine_finish_task(self->bound->engine, self->task, failure);
}

static TaskOutcome begin_transfer(void *context, void *step, Error *error)
{
    (void)error;
    TaskContext *self = context;
    const Transport *transport = self->bound->options->transport;
    self->transfer.sequence =
        ((Step *)step)->order.sequence * MAX_LOOP_COUNT + task_iteration(self->bound->graph, self->task);
    transport->start(transport->context, &self->transfer);
    return TASK_PENDING;
}

static void prepare_transfer(Arena *arena, TaskContext *self, const Node *node)
{
    bool is_send = node->op == &op_send;
    Transfer *transfer = &self->transfer;
    *transfer = (Transfer){is_send, node->peer, node->channel, .done = end_transfer, .context = self};
    OperandVec operands = is_send ? self->action->reads : self->action->writes;
    for (int k = 0; k < operands.count; k++) {
        vec_push(arena, &transfer->parts,
                 (Bytes){(is_send ? self->from : self->to)[k].address, operands.items[k].bytes});
        transfer->size += operands.items[k].bytes;
    }
}

/* Ticks and links never block, so they need no lane. */
static Task node_task(Arena *arena, TaskContext *self)
{
    const Plan *plan = self->bound->binding.plan;
    const Node *node = action_node(&self->bound->binding, self->action);
    Task task = {NONE, .context = self};
    if (node->op == &op_send || node->op == &op_recv) {
        prepare_transfer(arena, self, node);
        task.run = begin_transfer;
    } else if (node->op == &op_input && node_int(node, "from") == FEED_DATA) {
        self->request = rows_fed_by(plan, node);
        self->takes_bytes =
            self->action->writes.items->bytes < value_bytes(node_output(&plan->block, node, 0));
        task = (Task){self->local_device->host_lane, feed_rows, .context = self};
    } else if (node->op == &op_input && node_int(node, "from") != FEED_STATE) {
        self->scalar = scalar_fed_by(node);
        task.run = feed_scalar;
    } else if (node->op == &op_input || node->op == &op_output) {
        task = (Task){self->local_device->host_lane, node->op == &op_input ? feed_state : take_tensor,
                      .context = self};
    } else {
        task.run = node->op == &op_source_tick ? begin_step : end_step;
    }
    return task;
}

static Location *locate(Arena *arena, const Binding *binding, OperandVec operands)
{
    Location *locations = arena_new(arena, Location, operands.count);
    for (int k = 0; k < operands.count; k++) {
        Operand operand = operands.items[k];
        const LocalDevice *local_device = &binding->local_devices[operand.device];
        Region region = local_device->regions[binding->plan->kind][operand.buffer];
        if (space_of(bound_program(binding, operand.device), operand.buffer) == SPACE_STAGING)
            locations[k].address = (char *)region.memory + region.offset;
        else if (is_accelerator(&local_device->device))
            locations[k] = (Location){&local_device->device, region, NULL};
        else
            locations[k].address = local_device->device.backend->host_address(region);
    }
    return locations;
}

static Task begin_task(Arena *arena, BoundPlan *bound, const Action *action, int index, TaskContext *self)
{
    const Binding *binding = &bound->binding;
    *self = (TaskContext){bound,
                          action,
                          &binding->local_devices[action->device],
                          index,
                          loop_around(binding->plan, action->node),
                          .from = locate(arena, binding, action->reads),
                          .to = locate(arena, binding, action->writes)};
    if (action->kind == ACTION_NODE)
        return node_task(arena, self);
    if (is_accelerator(&self->local_device->device))
        return (Task){.context = self};
    return (Task){self->local_device->host_lane, action->kernel ? launch_kernel : copy_on_host,
                  .context = self};
}

/* Whoever submits a step may hold a lock that its on_done takes. So if that thread could reach the sink tick
 * through tasks without lanes, the tick gets one. A loop has more ways there than its edges show. */
static void keep_end_off_submitter(Arena *arena, Task *tasks, int count, bool has_loops)
{
    bool *is_reached = arena_new(arena, bool, count);
    is_reached[0] = true;
    for (int task = 1; task < count; task++)
        vec_each (const int, earlier, tasks[task].after)
            is_reached[task] |= tasks[task].lane == NONE && is_reached[*earlier];
    if (is_reached[count - 1] || has_loops)
        tasks[count - 1].lane = 0;
}

static void add_edges(Arena *arena, const BoundPlan *bound, int task, IntVec actions, IntVec *edges)
{
    vec_each (const int, earlier, actions)
        if (bound->task_of[*earlier] != task)
            vec_push(arena, edges, bound->task_of[*earlier]);
}

void make_task_graph(Arena *arena, BoundPlan *bound)
{
    Binding *binding = &bound->binding;
    int count;
    order_actions(arena, binding);
    bound->task_of = group_into_tasks(arena, binding, &count);
    bound->task_count = count;
    vec_each (const TaskLoop, loop, binding->loops)
        vec_push(arena, &bound->task_loops,
                 (TaskLoop){bound->task_of[loop->begin], bound->task_of[loop->end], loop->count});
    Task *tasks = arena_new(arena, Task, count);
    TaskContext *contexts = arena_new(arena, TaskContext, count);
    for (int index = 0; index < binding->actions.count; index++) {
        const Action *action = &binding->actions.items[index];
        int task = bound->task_of[index];
        if (!contexts[task].action)
            tasks[task] = begin_task(arena, bound, action, task, &contexts[task]);
        vec_push(arena, &contexts[task].actions, index);
        add_edges(arena, bound, task, action->after, &tasks[task].after);
        add_edges(arena, bound, task, action->carried, &tasks[task].carried);
    }
    for (int task = 0; task < count; task++) {
        ints_sort_unique(&tasks[task].after);
        ints_sort_unique(&tasks[task].carried);
    }
    prepare_accelerator_tasks(arena, contexts, tasks, count);
    keep_end_off_submitter(arena, tasks, count, binding->loops.count > 0);
    bound->graph = task_graph_with_loops(arena, tasks, count, bound->task_loops);
}
