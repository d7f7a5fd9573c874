#include "run/session.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "graph/ops/ops.h"
#include "rpc/link/peer_links.h"

/* About this much work is kept in flight. More would delay a stop; with less, waking this thread would take a
 * visible share of short steps. */
static const double RUN_AHEAD_SECONDS = 0.1;
enum { TRACE_WARM_UP = 2, TRACED_STEPS = 5 };

/* What one of a rank's reports sums: a layer's loss or metric, or the squares of a parameter's gradient. */
typedef struct {
    bool is_metric;
    int index; /* a layer, or a state tensor */
} ReportSource;
typedef VEC(ReportSource) ReportSourceVec;

struct Session {
    Arena arena;
    const Setup *setup;
    const SessionConfig *config;
    FeedOptions feed;
    Rank *rank;
    Coordinator *coordinator; /* NULL in a run of one rank */
    ReportSourceVec *sources; /* by rank and plan */
    IntVec reported_layers;

    Step steps[MAX_STEPS_IN_FLIGHT]; /* a ring buffer, indexed by sequence number */
    int64_t submitted, collected;
    double step_seconds[PLAN_KIND_COUNT]; /* of each plan's latest step */
    double last_ended;
    MetricSum *totals;
    Timeline timeline;
};

static ReportSourceVec find_report_sources(Arena *arena, const Plan *plan, int rank)
{
    ReportSourceVec sources = {0};
    IntVec nodes = reporting_nodes(arena, plan, rank);
    vec_each (const int, id, nodes) {
        const Node *node = &plan->block.nodes.items[*id];
        vec_push(arena, &sources,
                 (ReportSource){node_int(node, "to") == RESULT_METRIC, (int)node_int(node, "index")});
    }
    return sources;
}

static ReportSourceVec *report_sources_of(const Session *session, int rank, PlanKind kind)
{
    return &session->sources[rank * PLAN_KIND_COUNT + kind];
}

static void prepare_reports(Session *session)
{
    const Setup *setup = session->setup;
    int most_reports = 0; /* of rank 0, in any plan */
    session->sources = arena_new(&session->arena, ReportSourceVec, setup->blueprint->ranks * PLAN_KIND_COUNT);
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++) {
        for (int rank = 0; setup->plans[kind] && rank < setup->blueprint->ranks; rank++)
            *report_sources_of(session, rank, kind) =
                find_report_sources(&session->arena, setup->plans[kind], rank);
        most_reports = (int)max_i64(most_reports, report_sources_of(session, 0, kind)->count);
    }
    for (int k = 0; k < MAX_STEPS_IN_FLIGHT; k++)
        session->steps[k].reports = arena_new(&session->arena, MetricSum, most_reports);
    session->totals = arena_new(&session->arena, MetricSum, setup->net->layers.count);
    vec_each (const Node, node, setup->net->block.nodes)
        if (op_is_reported(node->op))
            vec_push(&session->arena, &session->reported_layers, node->layer);
}

static bool open_coordinator(Session *session, Error *error)
{
    const SessionConfig *config = session->config;
    const Setup *setup = session->setup;
    CoordinatorOptions options = {config->peers,  (int)config->threads, &setup->model->data,
                                  &session->feed, setup->notes,         config->stop_signal};
    /* `auto` may use fewer ranks than it was offered. */
    if (options.peers.addresses.count == setup->blueprint->offered_ranks - 1)
        options.peers.addresses.count = setup->blueprint->ranks - 1;
    session->coordinator = coordinator_open(&options, setup_main_plan(setup), error);
    return session->coordinator != NULL;
}

Session *session_connect(const Setup *setup, const SessionConfig *config, Error *error)
{
    Session *session = allocate(1, sizeof *session);
    session->setup = setup;
    session->config = config;
    if (setup->blueprint->ranks == 1 || open_coordinator(session, error))
        return session;
    session_close(session);
    return NULL;
}

bool session_offer_folder(Session *session, const char *folder, const char *stem, bool *accepts, Error *error)
{
    return !session->coordinator ||
           coordinator_offer_folder(session->coordinator, folder, stem, accepts, error);
}

/* The other ranks bind while this one does. */
static bool open_ranks(Session *session, RankOptions *options, Error *error)
{
    if (session->coordinator && (!name_shared_groups(&session->arena, options, error) ||
                                 !coordinator_assign(session->coordinator, options, error)))
        return false;
    session->rank = rank_open(options, error);
    if (!session->rank)
        return false;
    return !session->coordinator || coordinator_begin(session->coordinator, session->rank, error);
}

bool session_bind(Session *session, Host host, bool repeats_one_batch, Error *error)
{
    const Setup *setup = session->setup;
    const SessionConfig *config = session->config;
    prepare_reports(session);
    const Recipe *recipe = &setup->model->recipe;
    session->feed = (FeedOptions){.recipe = recipe, .repeats_one_batch = repeats_one_batch};
    RankOptions options = {.batches = config->batches ? *config->batches : feed_from_datasets(&session->feed),
                           .precision = recipe->precision,
                           .cores = cores_for_threads(&session->arena, (int)config->threads),
                           .memory_limit = setup->model->placement.memory_limit,
                           .host = host,
                           .join_seconds = connect_timeout_or_default(config->peers.connect_timeout),
                           .stop_signal = config->stop_signal};
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++) {
        options.plans[kind] = setup->plans[kind];
        if (!only_moves_state(kind))
            session->feed.data[kind] = setup->data[split_for(kind)];
    }
    return open_ranks(session, &options, error);
}

Session *session_open(const Setup *setup, const SessionConfig *config, Host host, bool repeats_one_batch,
                      Error *error)
{
    Session *session = session_connect(setup, config, error);
    if (session && session_bind(session, host, repeats_one_batch, error))
        return session;
    session_close(session);
    return NULL;
}

void session_close(Session *session)
{
    if (!session)
        return;
    if (session->coordinator)
        coordinator_close(session->coordinator);
    else
        rank_close(session->rank);
    timeline_free(&session->timeline);
    arena_free(&session->arena);
    free(session);
}

static Step *step_at(Session *session, int64_t sequence)
{
    return &session->steps[sequence % MAX_STEPS_IN_FLIGHT];
}

static void submit(Session *session, StepOrder order)
{
    order.sequence = session->submitted++;
    Step *step = step_at(session, order.sequence);
    step->order = order;
    if (order.is_timed)
        step->times = arena_new(&session->arena, TaskTime, rank_task_count(session->rank, order.plan));
    if (session->coordinator)
        coordinator_order(session->coordinator, &order);
    rank_submit(session->rank, step);
}

static void send_orders(Session *session)
{
    if (session->coordinator)
        coordinator_send_orders(session->coordinator);
}

/* Reports are summed in a fixed order, rank by rank, so that the same placement gives the same bits. */
static void add_reports(Session *session, ReportSourceVec sources, const MetricSum *reports,
                        StepResult *result)
{
    for (int k = 0; k < sources.count; k++) {
        ReportSource source = sources.items[k];
        if (source.is_metric) {
            session->totals[source.index].sum += reports[k].sum;
            session->totals[source.index].count += reports[k].count;
        } else if (!isfinite(reports[k].sum) && result->nonfinite_gradient == NONE) {
            result->nonfinite_gradient = source.index;
        }
    }
}

static bool collect_remote(Session *session, StepResult *result, Error *error)
{
    const StepOrder *order = &result->order;
    for (int rank = 1; rank < session->setup->blueprint->ranks; rank++) {
        ReportSourceVec sources = *report_sources_of(session, rank, order->plan);
        RemoteStep step;
        if (!coordinator_collect(session->coordinator, rank, order->sequence, sources.count, &step, error))
            return false;
        add_reports(session, sources, step.reports, result);
        result->ended = fmax(result->ended, step.ended);
        if (step.written.nonfinite < NONE || step.written.nonfinite >= session->setup->blueprint->state.count)
            return fail(error, STATUS_DEVICE, "rank %d broke the protocol: its report names no tensor", rank);
        tally_add(&result->written, step.written);
        for (int task = 0; task < step.task_count; task++)
            timeline_add(&session->timeline, step.labels[task], order->step, step.times[task]);
    }
    return true;
}

static void add_to_timeline(Session *session, const Step *step)
{
    PlanKind plan = step->order.plan;
    session->timeline.steps++;
    for (int task = 0; task < rank_task_count(session->rank, plan); task++)
        timeline_add(&session->timeline, rank_task_label(session->rank, plan, task), step->order.step,
                     step->times[task]);
}

/* Waits for the oldest step in flight, on every rank. */
static bool collect(Session *session, StepResult *result, Error *error)
{
    Step *step = step_at(session, session->collected++);
    if (!rank_wait(session->rank, step, error))
        return false;
    PlanKind plan = step->order.plan;
    vec_each (const int, layer, session->reported_layers)
        session->totals[*layer] = (MetricSum){0};
    *result = (StepResult){step->order, session->totals, NONE, step->ended, EMPTY_TALLY};
    add_reports(session, *report_sources_of(session, 0, plan), step->reports, result);
    if (step->order.is_timed)
        add_to_timeline(session, step);
    if (!collect_remote(session, result, error))
        return false;
    session->step_seconds[plan] = result->ended - fmax(step->began, session->last_ended);
    session->last_ended = result->ended;
    return true;
}

static int64_t steps_in_flight(const Session *session)
{
    return session->submitted - session->collected;
}

/* Whether another step may be submitted. Until a step of the plan has been timed, only one is in flight. */
static bool has_room(const Session *session, PlanKind plan, StepSequence steps)
{
    if (steps_in_flight(session) == 0)
        return true;
    double seconds = session->step_seconds[plan];
    int most = steps.most_in_flight ? steps.most_in_flight : MAX_STEPS_IN_FLIGHT;
    int limit = seconds > 0 ? (int)fmin(ceil(RUN_AHEAD_SECONDS / seconds), most) : 1;
    return steps_in_flight(session) < limit;
}

/* Sleeps until half of the steps in flight are done, not just one, and collects them; at the end of the
 * sequence, all. */
static bool collect_some(Session *session, StepSequence steps, bool is_exhausted, Error *error)
{
    int64_t halfway = session->collected + divide_up(steps_in_flight(session), 2);
    int64_t until = is_exhausted ? session->submitted : halfway;
    Error ignored; /* collect meets the failure again, after the steps before it have been reported */
    rank_wait(session->rank, step_at(session, until - 1), &ignored);
    while (session->collected < until) {
        StepResult result;
        if (!collect(session, &result, error))
            return false;
        if (steps.done && !steps.done(steps.context, &result, error))
            return false;
    }
    return true;
}

bool session_run(Session *session, StepSequence steps, Error *error)
{
    StepOrder order = {0};
    bool is_exhausted = false;
    while (!is_exhausted) {
        while (!is_exhausted && has_room(session, order.plan, steps)) {
            is_exhausted = !steps.next(steps.context, &order);
            if (!is_exhausted)
                submit(session, order);
        }
        send_orders(session);
        if (steps_in_flight(session) > 0 && !collect_some(session, steps, is_exhausted, error))
            return false;
    }
    return true;
}

bool session_run_once(Session *session, PlanKind plan, Error *error)
{
    StepResult result;
    submit(session, (StepOrder){.plan = plan});
    send_orders(session);
    if (!collect(session, &result, error))
        return false;
    return plan != PLAN_LOAD || weights_check_unchanged(session->setup->weights, error);
}

bool session_save(Session *session, int64_t snapshot, int64_t start, WriteTally *written, Error *error)
{
    StepResult result;
    submit(session, (StepOrder){.plan = PLAN_SAVE, .snapshot = snapshot, .snapshot_start = start});
    send_orders(session);
    if (!collect(session, &result, error))
        return false;
    *written = result.written;
    return true;
}

int session_stop_signal(const Session *session)
{
    int signal = session->config->stop_signal();
    if (!signal && session->coordinator)
        signal = coordinator_signal(session->coordinator);
    return signal ? signal : peers_signal(&session->config->peers);
}

bool session_has_lost_peer(const Session *session)
{
    return session->coordinator && coordinator_has_lost_peer(session->coordinator);
}

bool session_should_trace(const Session *session, int64_t index, int64_t count)
{
    int64_t first = max_i64(0, min_i64(TRACE_WARM_UP, count - TRACED_STEPS));
    return session->config->trace_path && index >= first && index < first + TRACED_STEPS;
}

bool session_write_trace(const Session *session, Error *error)
{
    return !session->config->trace_path ||
           timeline_write_trace(&session->timeline, setup_main_plan(session->setup),
                                session->config->trace_path, error);
}

Timeline *session_timeline(Session *session)
{
    return &session->timeline;
}

int session_task_count(const Session *session, PlanKind plan)
{
    return rank_task_count(session->rank, plan);
}

DeviceUse session_device_use(const Session *session, PlaceId place)
{
    return rank_device_use(session->rank, place);
}
