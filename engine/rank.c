#include "engine/rank.h"

#include <stdlib.h>
#include <string.h>

#include "base/machine.h"
#include "devices/allowance.h"
#include "devices/program.h"
#include "engine/tasks.h"
#include "graph/ops/ops.h"
#include "graph/part.h"

struct Rank {
    Arena arena;
    RankOptions options;
    const Plan *main; /* the first of its plans */
    VEC(LocalDevice) local_devices;
    int *local_device_of;

    int slot_count; /* the plans', and then a landing for each local device */
    StateLayout *slots;
    PlaceId *slot_places; /* NONE for a slot that no plan uses */
    size_t *slot_offsets;

    Engine *engine;
    Communicators *communicators; /* NULL if it has no collective */
    void *batches;                /* of options.batches; NULL if no plan feeds this rank data */
    BoundPlan bound[PLAN_KIND_COUNT];
};

/* The CPU devices that compute divide the cores. One that only passes things on takes none from them. */
static bool find_local_devices(Rank *rank, Error *error)
{
    PlaceVec places = rank->main->places;
    bool *is_busy_cpu = busy_places(&rank->arena, rank->main);
    int busy_count = 0, busy_index = 0;
    for (PlaceId place = 0; place < places.count; place++) {
        is_busy_cpu[place] &= places.items[place].kind == DEVICE_CPU;
        busy_count += is_busy_cpu[place] && places.items[place].rank == rank->options.rank;
    }
    rank->local_device_of = arena_indices(&rank->arena, places.count);
    for (PlaceId place = 0; place < places.count; place++) {
        if (places.items[place].rank != rank->options.rank)
            continue;
        CoreShare cores = {{rank->options.cores.cpus.items, 1, 0}, .is_shared = true};
        if (is_busy_cpu[place])
            cores = divide_cores(rank->options.cores, busy_index++, busy_count);
        LocalDevice local_device = {
            .place = place, .timing_lock = PTHREAD_MUTEX_INITIALIZER, .landed_batch = NONE};
        if (!device_find(places.items[place], cores, &local_device.device, error))
            return false;
        local_device.device.options.allows_bf16 = rank->options.precision == PRECISION_BF16;
        rank->local_device_of[place] = rank->local_devices.count;
        vec_push(&rank->arena, &rank->local_devices, local_device);
    }
    return true;
}

static void find_slots(Rank *rank)
{
    const Plan *const *plans = rank->options.plans;
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++)
        for (ValueId id = 0; plans[kind] && id < plans[kind]->block.values.count; id++)
            rank->slot_count = (int)max_i64(rank->slot_count, plans[kind]->block.values.items[id].slot + 1);
    rank->slot_count += rank->local_devices.count;
    rank->slots = arena_new(&rank->arena, StateLayout, rank->slot_count);
    rank->slot_places = arena_indices(&rank->arena, rank->slot_count);
    rank->slot_offsets = arena_new(&rank->arena, size_t, rank->slot_count);
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++) {
        for (ValueId id = 0; plans[kind] && id < plans[kind]->block.values.count; id++) {
            const Value *value = &plans[kind]->block.values.items[id];
            if (value->slot != NONE && value->base == NONE) {
                rank->slots[value->slot].bytes = value_bytes(value);
                rank->slot_places[value->slot] = value->place;
            }
            /* What moves in pieces stays plain, whichever layout an earlier plan would like. */
            if (value->slot != NONE && value->base != NONE && only_moves_state(kind))
                rank->slots[value->slot].is_settled = true;
        }
    }
}

static int landing_slot(const Rank *rank, const LocalDevice *local_device)
{
    return rank->slot_count - 1 - (int)(local_device - rank->local_devices.items);
}

static void unblock_tasks(void *context, const Error *failure)
{
    const Rank *rank = context;
    if (rank->batches)
        rank->options.batches.cancel(rank->batches);
    communicators_abort(rank->communicators);
    if (rank->options.transport)
        rank->options.transport->abort(rank->options.transport->context, failure);
}

static int add_lane(Rank *rank, StringVec *names, const char *name)
{
    vec_push(&rank->arena, names, arena_string(&rank->arena, name));
    return names->count - 1;
}

/* A local device's index is that of its own lane. */
static bool start_engine(Rank *rank, Error *error)
{
    StringVec names = {0};
    EngineOptions options = {.may_spin = true, .on_failure = unblock_tasks, .context = rank};
    vec_each (LocalDevice, local_device, rank->local_devices) {
        Label name = format_device(rank->main->places.items[local_device->place]);
        local_device->queue_lanes[KERNEL_QUEUE] = local_device->host_lane = add_lane(rank, &names, name.text);
        options.may_spin &= !local_device->device.options.is_shared;
    }
    vec_each (LocalDevice, local_device, rank->local_devices) {
        if (!is_accelerator(&local_device->device))
            continue;
        local_device->queue_lanes[UPLOAD_QUEUE] = add_lane(rank, &names, "uploads");
        local_device->queue_lanes[DOWNLOAD_QUEUE] = add_lane(rank, &names, "downloads");
        local_device->host_lane = add_lane(rank, &names, "feeds");
        if (runs_collectives(&rank->options, local_device->place))
            local_device->queue_lanes[COLLECTIVE_QUEUE] = add_lane(rank, &names, "collectives");
    }
    options.lanes = names.count;
    options.names = names.items;
    rank->engine = engine_start(&options, error);
    return rank->engine != NULL;
}

static bool on_every_local_device(Rank *rank, TaskOutcome (*run)(void *local_device, void *rank, Error *),
                                  bool survives_failure, Error *error)
{
    Task *tasks = arena_new(&rank->arena, Task, rank->local_devices.count);
    for (int k = 0; k < rank->local_devices.count; k++)
        tasks[k] = (Task){k, run, .context = &rank->local_devices.items[k]};
    Round round = {task_graph_make(&rank->arena, tasks, rank->local_devices.count), rank,
                   .survives_failure = survives_failure};
    engine_submit(rank->engine, &round);
    return engine_wait(rank->engine, &round, error);
}

static TaskOutcome failed_on(const Rank *rank, const LocalDevice *local_device, Error *error)
{
    Error cause = *error;
    error_set(error, cause.status, "on %s: %s", plan_place_name(rank->main, local_device->place).text,
              cause.message);
    memcpy(error->detail, cause.detail, sizeof cause.detail);
    return TASK_FAILED;
}

/* In the order of PlanKind, so that the main plan chooses how state is kept. */
static TaskOutcome compile_local_device(void *context, void *rank_context, Error *error)
{
    LocalDevice *local_device = context;
    const Rank *rank = rank_context;
    Device *device = &local_device->device;
    if (!device_open(device, error))
        return failed_on(rank, local_device, error);
    local_device->limits = block_limits(device);
    StateLayout *landing = &rank->slots[landing_slot(rank, local_device)];
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++) {
        const Plan *plan = rank->options.plans[kind];
        if (!plan)
            continue;
        local_device->programs[kind] =
            program_make(&local_device->arena, &plan->block, local_device->place, rank->slots);
        if (!device->backend->compile(device->context, &local_device->programs[kind], error) ||
            !plan_arrivals(local_device, plan, &rank->options.batches, rank->batches, landing, error))
            return failed_on(rank, local_device, error);
    }
    return TASK_DONE;
}

static TaskOutcome allocate_local_device(void *local_device, void *rank, Error *error)
{
    return allocate_blocks(local_device, error) ? TASK_DONE : failed_on(rank, local_device, error);
}

static TaskOutcome bind_local_device(void *context, void *rank_context, Error *error)
{
    const LocalDevice *local_device = context;
    const Rank *rank = rank_context;
    const Device *device = &local_device->device;
    for (int kind = 0; device->backend->bind && kind < PLAN_KIND_COUNT; kind++)
        vec_each (const Action, action, rank->bound[kind].binding.actions)
            if (action->kernel && &rank->local_devices.items[action->device] == local_device &&
                !device->backend->bind(device->context, action->kernel, local_device->regions[kind], error))
                return failed_on(rank, local_device, error);
    return TASK_DONE;
}

/* After a failure, a device may still be using the memory of others. */
static TaskOutcome drain_local_device(void *context, void *rank, Error *error)
{
    (void)rank, (void)error;
    const Device *device = &((LocalDevice *)context)->device;
    if (device->context && device->backend->drain)
        device->backend->drain(device->context);
    return TASK_DONE;
}

static TaskOutcome close_local_device(void *context, void *rank, Error *error)
{
    (void)rank, (void)error;
    LocalDevice *local_device = context;
    release_blocks(local_device);
    device_close(&local_device->device);
    return TASK_DONE;
}

static bool lay_out_memory(Rank *rank, Error *error)
{
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++) {
        BoundPlan *bound = &rank->bound[kind];
        if (!rank->options.plans[kind])
            continue;
        bound->binding = (Binding){rank->options.plans[kind], rank->local_devices.items,
                                   rank->local_devices.count, .local_device_of = rank->local_device_of};
        bound->options = &rank->options;
        bound->engine = rank->engine;
        if (!list_actions(&rank->arena, &bound->binding, error) ||
            !lay_out_buffers(&rank->arena, &bound->binding, error))
            return false;
    }
    vec_each (LocalDevice, local_device, rank->local_devices) {
        int landing = landing_slot(rank, local_device);
        if (rank->slots[landing].bytes)
            rank->slot_places[landing] = local_device->place;
        lay_out_state(local_device, rank->slots, rank->slot_places, rank->slot_count, rank->slot_offsets);
    }
    return true;
}

bool fits_in_memory(const Plan *plan, int rank, double bytes, Error *error)
{
    double free_bytes = (double)machine_free_memory();
    if (bytes <= free_bytes)
        return true;
    const Value *largest = NULL;
    vec_each (const Value, value, plan->block.values)
        if (plan->places.items[value->place].rank == rank &&
            (!largest || value_bytes(value) > value_bytes(largest)))
            largest = value;
    error_set(error, STATUS_DEVICE, "the net needs %s of memory, but this machine has %s free",
              format_bytes(bytes).text, format_bytes(free_bytes).text);
    if (largest)
        error_add_line(error, "the largest tensor is '%s' %s, of %s; %s", largest->name,
                       format_shape(largest->shape).text, format_bytes((double)value_bytes(largest)).text,
                       largest->kind == VALUE_ROWS ? "lower batch_size, or raise train.microbatches"
                                                   : "make that layer smaller");
    return false;
}

/* Spares the back ends shapes that could never run. */
static bool each_value_fits(const Rank *rank, Error *error)
{
    const Plan *culprit = rank->main;
    size_t most = 0;
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++) {
        const Plan *plan = rank->options.plans[kind];
        for (ValueId id = 0; plan && id < plan->block.values.count; id++) {
            const Value *value = &plan->block.values.items[id];
            Place place = plan->places.items[value->place];
            if (place.rank == rank->options.rank && place.kind == DEVICE_CPU && value_bytes(value) > most) {
                most = value_bytes(value);
                culprit = plan;
            }
        }
    }
    return fits_in_memory(culprit, rank->options.rank, (double)most, error);
}

/* What the process holds besides its CPU devices' blocks. The heap has its plans, its data and its batches;
 * its tasks are still to come. */
static double process_bytes(Rank *rank)
{
    enum { TASK_BYTES = 1 << 10 };
    double tasks = 0;
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++)
        tasks += rank->bound[kind].binding.actions.count;
    double bytes = PROGRAM_BYTES + (double)machine_heap_bytes() + TASK_BYTES * tasks +
                   message_allowances(&rank->arena, rank->main)[rank->options.rank];
    vec_each (const LocalDevice, local_device, rank->local_devices)
        bytes += (double)space_bytes(local_device, SPACE_STAGING);
    return bytes;
}

/* The first CPU device that computes answers for the process. */
static bool check_memory_limit(Rank *rank, Error *error)
{
    const bool *is_busy = busy_places(&rank->arena, rank->main);
    double of_process = process_bytes(rank), limit = rank->options.memory_limit;
    vec_each (const LocalDevice, local_device, rank->local_devices) {
        DeviceKind kind = rank->main->places.items[local_device->place].kind;
        if (!is_busy[local_device->place])
            continue;
        double state = (double)space_bytes(local_device, SPACE_STATE),
               working = (double)space_bytes(local_device, SPACE_WORKING),
               overhead = kind == DEVICE_CPU ? of_process : device_allowance(kind);
        if (kind == DEVICE_CPU)
            of_process = 0;
        if (state + working + overhead <= limit)
            continue;
        error_set(error, STATUS_DEVICE, "%s needs %s of memory, past its limit of %s",
                  plan_place_name(rank->main, local_device->place).text,
                  format_bytes(state + working + overhead).text, format_bytes(limit).text);
        error_add_line(error, "that is %s of state, %s of working memory, and %s for %s",
                       format_bytes(state).text, format_bytes(working).text, format_bytes(overhead).text,
                       kind == DEVICE_CPU ? "the program, its data and its batches" : "the driver");
        error_add_line(error, "raise --memory-limit%s",
                       rank->main->kind == PLAN_TRAIN ? " or train.microbatches, or add --recompute all"
                                                      : ", or lower the batch size");
        return false;
    }
    return true;
}

static bool get_memory(Rank *rank, Error *error)
{
    double bytes = 0;
    vec_each (const LocalDevice, local_device, rank->local_devices)
        for (Space space = 0; space < SPACE_COUNT; space++)
            if (space == SPACE_STAGING || !is_accelerator(&local_device->device))
                bytes += (double)space_bytes(local_device, space);
    return (!rank->options.memory_limit || check_memory_limit(rank, error)) &&
           fits_in_memory(rank->main, rank->options.rank, bytes, error) &&
           on_every_local_device(rank, allocate_local_device, false, error);
}

static bool open_batches(Rank *rank, Error *error)
{
    const RankOptions *options = &rank->options;
    RowRequestVec requests[PLAN_KIND_COUNT] = {0};
    bool is_fed = false;
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++) {
        if (options->plans[kind])
            requests[kind] = rows_fed(&rank->arena, options->plans[kind], options->rank);
        is_fed |= requests[kind].count > 0;
    }
    if (!is_fed || rank->batches)
        return true;
    rank->batches =
        options->batches.open(options->batches.context, requests, options->cores.cpus.count, error);
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++)
        rank->bound[kind].batches = requests[kind].count ? rank->batches : NULL;
    return rank->batches != NULL;
}

static bool takes_bytes(const Rank *rank)
{
    vec_each (const LocalDevice, local_device, rank->local_devices)
        if (local_device->device.backend->compile_unpack)
            return true;
    return false;
}

/* The batches take memory too, so they open last, unless compiling must know which of them are bytes, or a
 * limit must count them. */
static bool bind_plans(Rank *rank, Error *error)
{
    if (!find_local_devices(rank, error) || !each_value_fits(rank, error))
        return false;
    find_slots(rank);
    bool opens_first = takes_bytes(rank) || rank->options.memory_limit;
    if ((opens_first && !open_batches(rank, error)) || !start_engine(rank, error) ||
        !on_every_local_device(rank, compile_local_device, false, error) || !lay_out_memory(rank, error) ||
        !get_memory(rank, error) ||
        !communicators_open(&rank->communicators, &rank->options, rank->local_devices.items,
                            rank->local_device_of, rank->engine, error))
        return false;
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++) {
        if (!rank->options.plans[kind])
            continue;
        attach_memory(&rank->bound[kind].binding, rank->slots, rank->slot_offsets);
        rank->bound[kind].communicators = rank->communicators;
        make_task_graph(&rank->arena, &rank->bound[kind]);
    }
    return on_every_local_device(rank, bind_local_device, false, error) && open_batches(rank, error);
}

Rank *rank_open(const RankOptions *options, Error *error)
{
    Rank *rank = allocate(1, sizeof *rank);
    rank->options = *options;
    /* Backwards, so that `main` ends as the first plan. */
    for (int kind = PLAN_KIND_COUNT - 1; kind >= 0; kind--) {
        const Plan **plan = &rank->options.plans[kind];
        /* Each device keeps tables by value, and rank 0 is given those of the whole cluster. */
        if (*plan && (*plan)->ranks > 1 && options->rank == 0)
            *plan = plan_part(&rank->arena, *plan, 0);
        rank->main = *plan ? *plan : rank->main;
    }
    if (bind_plans(rank, error))
        return rank;
    rank_close(rank);
    return NULL;
}

void rank_close(Rank *rank)
{
    if (!rank)
        return;
    if (rank->engine) {
        Error reason;
        error_set(&reason, STATUS_DEVICE, "rank %d has closed", rank->options.rank);
        rank_abort(rank, &reason);
        on_every_local_device(rank, drain_local_device, true, &reason);
        communicators_close(rank->communicators);
        on_every_local_device(rank, close_local_device, true, &reason);
        engine_stop(rank->engine);
    }
    if (rank->batches)
        rank->options.batches.close(rank->batches);
    vec_each (LocalDevice, local_device, rank->local_devices)
        arena_free(&local_device->arena);
    arena_free(&rank->arena);
    free(rank);
}

void rank_submit(Rank *rank, Step *step)
{
    BoundPlan *bound = &rank->bound[step->order.plan];
    if (step->order.is_timed && !bound->task_times)
        bound->task_times = arena_new(&rank->arena, TaskTime,
                                      instance_number(bound->task_loops, (Instance){bound->task_count, 0}));
    step->round = (Round){bound->graph, step, .times = step->order.is_timed ? bound->task_times : NULL};
    communicators_join_once(rank->communicators);
    engine_submit(rank->engine, &step->round);
}

bool rank_wait(Rank *rank, Step *step, Error *error)
{
    return engine_wait(rank->engine, &step->round, error);
}

void rank_abort(Rank *rank, const Error *reason)
{
    engine_fail(rank->engine, reason);
}

IntVec reporting_nodes(Arena *arena, const Plan *plan, int rank)
{
    IntVec nodes = {0};
    for (NodeId id = 0; id < plan->block.nodes.count; id++)
        if (is_report(&plan->block.nodes.items[id]) && node_rank(plan, &plan->block.nodes.items[id]) == rank)
            vec_push(arena, &nodes, id);
    return nodes;
}

int rank_task_count(const Rank *rank, PlanKind plan)
{
    const Binding *binding = &rank->bound[plan].binding;
    return (int)instance_number(binding->loops, (Instance){binding->actions.count, 0});
}

/* What the host does for an accelerator goes on beside the device's own work, as a link does. */
static void name_engine_action(const BoundPlan *bound, const Action *action, TaskLabel *label)
{
    const Op *op = action_node(&bound->binding, action)->op;
    bool is_tick = op == &op_source_tick || op == &op_sink_tick;
    if (action->kind == ACTION_NODE) {
        label->name = op->name;
        label->is_exchange =
            op == &op_send || op == &op_recv ||
            (!is_tick && is_accelerator(&bound->binding.local_devices[action->device].device));
    } else if (action->kind == ACTION_COLLECTIVE) {
        label->name = op->name;
        label->method = "nccl";
        label->is_exchange = true;
    } else if (action->kind == ACTION_FINISH) {
        const char *fallback = bound->fallbacks[action->device];
        label->name = op_output.name;
        label->method = fallback ? fallback : "";
    } else {
        label->name = is_tick && action->kind != ACTION_LAND ? op_input.name : op_copy.name;
        label->method = action->kind == ACTION_LAND ? "prefetch" : "";
        label->is_exchange = !is_tick || action->kind != ACTION_MOVE;
    }
}

TaskLabel rank_task_label(const Rank *rank, PlanKind plan, int task)
{
    const Binding *binding = &rank->bound[plan].binding;
    Instance instance = instance_at(binding->loops, task);
    const Action *action = &binding->actions.items[instance.task];
    const Node *node = action_node(binding, action);
    const PlanLoop *loop = loop_around(binding->plan, action->node);
    TaskLabel label = {.method = "",
                       .node = node->name ? node->name : "",
                       .place = binding->local_devices[action->device].place,
                       .microbatch = node->microbatch + (loop ? instance.iteration * loop->microbatches : 0),
                       .phase = node->phase,
                       .bytes = (double)action->bytes,
                       .is_queued = is_queued(binding, action),
                       .queue = action->queue};
    if (!action->kernel) {
        name_engine_action(&rank->bound[plan], action, &label);
        return label;
    }
    label.name = action->kernel->name;
    label.method = action->kernel->method ? action->kernel->method : "";
    label.flops = action->kernel->flops;
    return label;
}

DeviceUse rank_device_use(const Rank *rank, PlaceId place)
{
    if (rank->local_device_of[place] == NONE)
        return (DeviceUse){0};
    const LocalDevice *local_device = &rank->local_devices.items[rank->local_device_of[place]];
    return (DeviceUse){space_bytes(local_device, SPACE_STATE), space_bytes(local_device, SPACE_WORKING),
                       space_bytes(local_device, SPACE_STAGING), local_device->device.options.cpus.count};
}
