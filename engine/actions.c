#include "engine/actions.h"

#include "base/clock.h"
#include "engine/task_context.h"
#include "graph/ops/ops.h"

TaskOutcome task_failed(const TaskContext *self, Error *error)
{
    error_set(error, error->status, "%s failed: %s",
              plan_describe_node(self->bound->binding.plan, self->node).text, error->message);
    return TASK_FAILED;
}

static TaskOutcome launch_kernel(void *context, void *step, Error *error)
{
    (void)step;
    const TaskContext *self = context;
    const Device *device = &self->local_device->device;
    const Region *regions = self->local_device->regions[self->bound->binding.plan->kind];
    if (!device->backend->launch(device->context, self->kernel, regions, error))
        return task_failed(self, error);
    return TASK_DONE;
}

static TaskOutcome begin_step(void *context, void *step_context, Error *error)
{
    (void)error;
    BoundPlan *bound = ((TaskContext *)context)->bound;
    Step *step = step_context;
    step->began = now_seconds();
    const StepOrder *order = &step->order;
    bool follows_on = bound->next_batch == order->batch && bound->batch_end == order->batch_end;
    if (bound->batches && !follows_on)
        bound->options->batches.seek(bound->batches, order->plan, order->batch, order->batch_end);
    bound->next_batch = order->batch + 1;
    bound->batch_end = order->batch_end;
    return TASK_DONE;
}

static TaskOutcome end_step(void *context, void *step_context, Error *error)
{
    (void)error;
    const BoundPlan *bound = ((TaskContext *)context)->bound;
    Step *step = step_context;
    if (bound->batches)
        bound->options->batches.release(bound->batches, step->order.plan, step->order.batch);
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
    if (!source->copy(self->bound->batches, order->plan, order->batch, self->request, self->to->address,
                      error))
        return TASK_FAILED;
    return TASK_DONE;
}

static TaskOutcome feed_state(void *context, void *step, Error *error)
{
    (void)step, (void)error;
    const TaskContext *self = context;
    const Host *host = &self->bound->options->host;
    host->fill(host->context, self->node, self->to->address, self->to->size);
    return TASK_DONE;
}

static TaskOutcome feed_scalar(void *context, void *step, Error *error)
{
    (void)error;
    const TaskContext *self = context;
    const StepOrder *order = &((Step *)step)->order;
    if (self->index == FEED_LEARNING_RATE)
        *(float *)self->to->address = (float)order->lr;
    else
        *(int32_t *)self->to->address = (int32_t)(self->index == FEED_STEP ? order->step : order->valid_rows);
    return TASK_DONE;
}

static TaskOutcome take_report(void *context, void *step, Error *error)
{
    (void)error;
    const TaskContext *self = context;
    const double *numbers = self->from->address;
    ((Step *)step)->reports[self->index] =
        (MetricSum){numbers[0], self->from->size > sizeof *numbers ? numbers[1] : 0};
    return TASK_DONE;
}

static TaskOutcome take_tensor(void *context, void *step, Error *error)
{
    (void)error;
    const TaskContext *self = context;
    const Host *host = &self->bound->options->host;
    host->take(host->context, &((Step *)step)->order, self->node, self->from->address, self->from->size);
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
    self->transfer.sequence = ((Step *)step)->order.sequence;
    transport->start(transport->context, &self->transfer);
    return TASK_PENDING;
}

static bool is_report(const Node *node)
{
    return node->op == &op_output &&
           (node_int(node, "to") == RESULT_METRIC || node_int(node, "to") == RESULT_GRADIENT_SQUARES);
}

IntVec reporting_nodes(Arena *arena, const Plan *plan, int rank)
{
    IntVec nodes = {0};
    for (NodeId id = 0; id < plan->block.nodes.count; id++)
        if (is_report(&plan->block.nodes.items[id]) && node_rank(plan, &plan->block.nodes.items[id]) == rank)
            vec_push(arena, &nodes, id);
    return nodes;
}

static void prepare_transfer(TaskContext *self)
{
    const Node *node = self->node;
    bool is_send = node->op == &op_send;
    Transfer *transfer = &self->transfer;
    *transfer = (Transfer){is_send,
                           node->peer,
                           node->channel,
                           .parts = {is_send ? self->from : self->to, node->in.count + node->out.count, 0},
                           .done = end_transfer,
                           .context = self};
    vec_each (const Bytes, part, transfer->parts)
        transfer->size += part->size;
}

static TaskFunction prepare_input(TaskContext *self)
{
    Feed feed = (Feed)node_int(self->node, "from");
    if (feed == FEED_DATA) {
        self->request = rows_fed_by(self->bound->binding.plan, self->node);
        return feed_rows;
    }
    self->index = (int)feed;
    return feed == FEED_STATE ? feed_state : feed_scalar;
}

/* NULL for a node that is nothing but moves. */
static TaskFunction prepare_engine_node(TaskContext *self, ActionRole role, int *report_count)
{
    const Node *node = self->node;
    if (node->op == &op_copy || role == ACTION_STAGING)
        return NULL;
    if (node->op == &op_input)
        return prepare_input(self);
    if (is_report(node)) {
        self->index = (*report_count)++;
        return take_report;
    }
    if (node->op == &op_send || node->op == &op_recv) {
        prepare_transfer(self);
        return begin_transfer;
    }
    if (node->op == &op_output)
        return take_tensor;
    return node->op == &op_source_tick ? begin_step : end_step;
}

/* A copy from an accelerator to the CPU waits on the accelerator's second lane, and leaves the CPU free. */
static int lane_for(const Binding *binding, const TaskContext *self, int device_index)
{
    const Node *node = self->node;
    if (self->kernel)
        return device_index;
    if (node->op->role != ROLE_ENGINE || self->run == begin_transfer)
        return NONE;
    const LocalDevice *source =
        node->op == &op_copy ? local_device_of_value(binding, node->in.items[0]) : self->local_device;
    bool is_download = is_accelerator(&source->device) && !is_accelerator(&self->local_device->device);
    return is_download ? source->transfer_lane : self->local_device->transfer_lane;
}

void make_task_graph(Arena *arena, BoundPlan *bound)
{
    const Binding *binding = &bound->binding;
    int count = binding->actions.count, report_count = 0;
    Task *tasks = arena_new(arena, Task, count);
    TaskContext *contexts = arena_new(arena, TaskContext, count);
    void *const *staging = make_staging(arena, binding);
    for (int index = 0; index < count; index++) {
        const Action *action = &binding->actions.items[index];
        contexts[index] = (TaskContext){bound,          &binding->plan->block.nodes.items[action->node],
                                        action->kernel, &binding->local_devices[action->device_index],
                                        index,          .run = action->kernel ? launch_kernel : NULL};
    }
    for (int index = 0; index < count; index++) {
        const Action *action = &binding->actions.items[index];
        TaskContext *self = &contexts[index];
        if (!self->kernel && self->node->op->role == ROLE_ENGINE) {
            locate_operands(arena, contexts, index, staging);
            self->run = prepare_engine_node(self, action->role, &report_count);
        }
        tasks[index] = (Task){lane_for(binding, self, action->device_index), self->run, .context = self};
    }
    order_actions(arena, binding, tasks);
    add_fences(arena, contexts, tasks, count);
    bound->graph = task_graph_make(arena, tasks, count);
}
