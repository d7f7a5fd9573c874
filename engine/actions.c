#include "engine/actions.h"

#include "base/clock.h"
#include "engine/work.h"
#include "graph/ops/ops.h"

TaskOutcome work_failed(const Work *work, Error *error)
{
    error_set(error, error->status, "%s failed: %s",
              plan_describe_node(work->bound->binding.plan, work->node).text, error->message);
    return TASK_FAILED;
}

static TaskOutcome launch_kernel(void *context, void *step, Error *error)
{
    (void)step;
    const Work *work = context;
    const Device *device = &work->local_device->device;
    const Region *regions = work->local_device->regions[work->bound->binding.plan->kind];
    if (!device->backend->launch(device->context, work->kernel, regions, error))
        return work_failed(work, error);
    return TASK_DONE;
}

static TaskOutcome begin_step(void *context, void *step_context, Error *error)
{
    (void)error;
    BoundPlan *bound = ((Work *)context)->bound;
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
    const BoundPlan *bound = ((Work *)context)->bound;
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
    const Work *work = context;
    const BatchSource *source = &work->bound->options->batches;
    const StepOrder *order = &((Step *)step)->order;
    if (!source->copy(work->bound->batches, order->plan, order->batch, work->request, work->to->address,
                      error))
        return TASK_FAILED;
    return TASK_DONE;
}

static TaskOutcome feed_state(void *context, void *step, Error *error)
{
    (void)step, (void)error;
    const Work *work = context;
    const Host *host = &work->bound->options->host;
    host->fill(host->context, work->node, work->to->address, work->to->size);
    return TASK_DONE;
}

static TaskOutcome feed_scalar(void *context, void *step, Error *error)
{
    (void)error;
    const Work *work = context;
    const StepOrder *order = &((Step *)step)->order;
    if (work->index == FEED_LEARNING_RATE)
        *(float *)work->to->address = (float)order->lr;
    else
        *(int32_t *)work->to->address = (int32_t)(work->index == FEED_STEP ? order->step : order->valid_rows);
    return TASK_DONE;
}

static TaskOutcome take_report(void *context, void *step, Error *error)
{
    (void)error;
    const Work *work = context;
    const double *numbers = work->from->address;
    ((Step *)step)->reports[work->index] =
        (MetricSum){numbers[0], work->from->size > sizeof *numbers ? numbers[1] : 0};
    return TASK_DONE;
}

static TaskOutcome take_tensor(void *context, void *step, Error *error)
{
    (void)error;
    const Work *work = context;
    const Host *host = &work->bound->options->host;
    host->take(host->context, &((Step *)step)->order, work->node, work->from->address, work->from->size);
    return TASK_DONE;
}

static void end_transfer(Transfer *transfer, const Error *failure)
{
    const Work *work = transfer->context;
    engine_finish_task(work->bound->engine, work->task, failure);
}

static TaskOutcome begin_transfer(void *context, void *step, Error *error)
{
    (void)error;
    Work *work = context;
    const Transport *transport = work->bound->options->transport;
    work->transfer.sequence = ((Step *)step)->order.sequence;
    transport->start(transport->context, &work->transfer);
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

static void prepare_transfer(Work *work)
{
    const Node *node = work->node;
    bool is_send = node->op == &op_send;
    Transfer *transfer = &work->transfer;
    *transfer = (Transfer){is_send,
                           node->peer,
                           node->channel,
                           .parts = {is_send ? work->from : work->to, node->in.count + node->out.count, 0},
                           .done = end_transfer,
                           .context = work};
    vec_each (const Bytes, part, transfer->parts)
        transfer->size += part->size;
}

static TaskFunction prepare_input(Work *work)
{
    Feed feed = (Feed)node_int(work->node, "from");
    if (feed == FEED_DATA) {
        work->request = rows_fed_by(work->bound->binding.plan, work->node);
        return feed_rows;
    }
    work->index = (int)feed;
    return feed == FEED_STATE ? feed_state : feed_scalar;
}

/* NULL for a node that is nothing but moves. */
static TaskFunction prepare_engine_node(Work *work, ActionRole role, int *report_count)
{
    const Node *node = work->node;
    if (node->op == &op_copy || role == ACTION_STAGING)
        return NULL;
    if (node->op == &op_input)
        return prepare_input(work);
    if (is_report(node)) {
        work->index = (*report_count)++;
        return take_report;
    }
    if (node->op == &op_send || node->op == &op_recv) {
        prepare_transfer(work);
        return begin_transfer;
    }
    if (node->op == &op_output)
        return take_tensor;
    return node->op == &op_source_tick ? begin_step : end_step;
}

/* A copy from an accelerator to the CPU waits on the accelerator's second lane, and leaves the CPU free. */
static int lane_for(const Binding *binding, const Work *work, int local_device)
{
    const Node *node = work->node;
    if (work->kernel)
        return local_device;
    if (node->op->role != ROLE_ENGINE || work->run == begin_transfer)
        return NONE;
    const LocalDevice *source =
        node->op == &op_copy ? local_device_of_value(binding, node->in.items[0]) : work->local_device;
    bool is_download = is_accelerator(&source->device) && !is_accelerator(&work->local_device->device);
    return is_download ? source->transfer_lane : work->local_device->transfer_lane;
}

void make_task_graph(Arena *arena, BoundPlan *bound)
{
    const Binding *binding = &bound->binding;
    int count = binding->actions.count, report_count = 0;
    Task *tasks = arena_new(arena, Task, count);
    Work *works = arena_new(arena, Work, count);
    void *const *staging = make_staging(arena, binding);
    for (int index = 0; index < count; index++) {
        const Action *action = &binding->actions.items[index];
        works[index] = (Work){bound,          &binding->plan->block.nodes.items[action->node],
                              action->kernel, &binding->local_devices[action->local_device],
                              index,          .run = action->kernel ? launch_kernel : NULL};
    }
    for (int index = 0; index < count; index++) {
        const Action *action = &binding->actions.items[index];
        Work *work = &works[index];
        if (!work->kernel && work->node->op->role == ROLE_ENGINE) {
            locate_operands(arena, works, index, staging);
            work->run = prepare_engine_node(work, action->role, &report_count);
        }
        tasks[index] = (Task){lane_for(binding, work, action->local_device), work->run, .context = work};
    }
    order_actions(arena, binding, tasks);
    add_fences(arena, works, tasks, count);
    bound->graph = task_graph_make(arena, tasks, count);
}
