#include "engine/actions.h"

#include <string.h>

#include "base/clock.h"
#include "graph/ops/ops.h"

/* A task's context: all that it needs, looked up before the first step. */
typedef struct {
    BoundPlan *bound;
    const Node *node;
    const Kernel *kernel;
    const Station *station;
    int task;
    int index; /* of an input: which one; of a report: its place in the step's reports */
    Bytes *from, *to;
    Transfer transfer;
} Work;

typedef TaskOutcome (*TaskFunction)(void *work, void *step, Error *error);

static TaskOutcome launch_kernel(void *context, void *step, Error *error)
{
    (void)step;
    const Work *work = context;
    const Plan *plan = work->bound->binding.plan;
    const Device *device = &work->station->device;
    if (device->backend->launch(device->context, work->kernel, work->station->regions[plan->kind], error))
        return TASK_DONE;
    error_set(error, error->status, "%s failed: %s", plan_describe_node(plan, work->node).text,
              error->message);
    return TASK_FAILED;
}

static TaskOutcome begin_step(void *context, void *step_context, Error *error)
{
    (void)error;
    BoundPlan *bound = ((Work *)context)->bound;
    Step *step = step_context;
    step->began = now_seconds();
    if (bound->loader &&
        (bound->next_batch != step->order.batch || bound->batch_end != step->order.batch_end))
        loader_start(bound->loader, step->order.batch, step->order.batch_end);
    bound->next_batch = step->order.batch + 1;
    bound->batch_end = step->order.batch_end;
    return TASK_DONE;
}

static TaskOutcome end_step(void *context, void *step_context, Error *error)
{
    (void)error;
    const BoundPlan *bound = ((Work *)context)->bound;
    Step *step = step_context;
    if (bound->loader)
        loader_release(bound->loader, step->order.batch);
    step->ended = now_seconds();
    if (step->on_done)
        step->on_done(step);
    return TASK_DONE;
}

static TaskOutcome feed_rows(void *context, void *step, Error *error)
{
    const Work *work = context;
    int64_t rows = node_output(&work->bound->binding.plan->block, work->node, 0)->shape.dims[0];
    return loader_copy_rows(work->bound->loader, ((Step *)step)->order.batch, work->index,
                            work->node->first_row, rows, work->to->address, error)
               ? TASK_DONE
               : TASK_FAILED;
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
    const Order *order = &((Step *)step)->order;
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
        (Report){numbers[0], work->from->size > sizeof *numbers ? numbers[1] : 0};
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

static TaskOutcome copy_values(void *context, void *step, Error *error)
{
    (void)step, (void)error;
    const Work *work = context;
    for (int k = 0; k < work->node->in.count; k++)
        memcpy(work->to[k].address, work->from[k].address, work->from[k].size);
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

static bool is_data(const Node *node)
{
    return node->op == &op_input && node_int(node, "from") == FEED_DATA;
}

IntVec reporting_nodes(Arena *arena, const Plan *plan, int rank)
{
    IntVec nodes = {0};
    for (NodeId id = 0; id < plan->block.nodes.count; id++)
        if (is_report(&plan->block.nodes.items[id]) && node_rank(plan, &plan->block.nodes.items[id]) == rank)
            vec_push(arena, &nodes, id);
    return nodes;
}

RowRequestVec rows_fed(Arena *arena, const Plan *plan, int rank)
{
    RowRequestVec requests = {0};
    vec_each (const Node, node, plan->block.nodes) {
        if (!is_data(node) || (rank != NONE && node_rank(plan, node) != rank))
            continue;
        RowRange rows = {node->first_row,
                         node->first_row + node_output(&plan->block, node, 0)->shape.dims[0]};
        vec_push(arena, &requests, (RowRequest){(int)node_int(node, "index"), rows});
    }
    return requests;
}

bool mark_fed_inputs(const Plan *plan, int rank, bool *is_fed)
{
    Arena arena = {0};
    RowRequestVec requests = rows_fed(&arena, plan, rank);
    vec_each (const RowRequest, request, requests)
        is_fed[request->input] = true;
    arena_free(&arena);
    return requests.count > 0;
}

static Bytes *addresses_of(Arena *arena, const Binding *binding, IntVec values)
{
    Bytes *list = arena_new(arena, Bytes, values.count);
    for (int k = 0; k < values.count; k++)
        list[k] = (Bytes){value_address(binding, values.items[k]),
                          value_bytes(&binding->plan->block.values.items[values.items[k]])};
    return list;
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
    work->index = feed == FEED_DATA ? (int)node_int(work->node, "index") : (int)feed;
    return feed == FEED_DATA ? feed_rows : feed == FEED_STATE ? feed_state : feed_scalar;
}

static TaskFunction prepare_engine_node(Arena *arena, Work *work, int *report_count)
{
    const Node *node = work->node;
    work->from = addresses_of(arena, &work->bound->binding, node->in);
    work->to = addresses_of(arena, &work->bound->binding, node->out);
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
    return node->op == &op_output        ? take_tensor
           : node->op == &op_copy        ? copy_values
           : node->op == &op_source_tick ? begin_step
                                         : end_step;
}

void make_task_graph(Arena *arena, BoundPlan *bound)
{
    const Binding *binding = &bound->binding;
    Task *tasks = arena_new(arena, Task, binding->actions.count);
    int report_count = 0;
    for (int index = 0; index < binding->actions.count; index++) {
        const Action *action = &binding->actions.items[index];
        Work *work = arena_new(arena, Work, 1);
        *work = (Work){bound, &binding->plan->block.nodes.items[action->node], action->kernel,
                       &binding->stations[action->station], .task = index};
        TaskFunction run = action->kernel ? launch_kernel
                           : work->node->op->role == ROLE_ENGINE
                               ? prepare_engine_node(arena, work, &report_count)
                               : NULL;
        bool needs_no_device = !run || run == begin_transfer;
        tasks[index] = (Task){needs_no_device ? NONE : action->station, run, .context = work};
    }
    order_actions(arena, binding, tasks);
    bound->graph = task_graph_make(arena, tasks, binding->actions.count);
}
