#include "run/session.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "graph/ops/ops.h"

/* Orders run about this far ahead. Further would delay a stop; nearer, and waking this thread would take
 * a visible share of short steps. */
static const double LEAD_SECONDS = 0.1;
enum { TRACE_WARM_UP = 2, TRACED_STEPS = 5 };

/* What one of a rank's reports is about. */
typedef struct {
    bool is_metric;
    int index; /* a layer, or a state tensor */
} Subject;
typedef VEC(Subject) SubjectVec;

struct Crew {
    Arena arena;
    const Setup *setup;
    const Launch *launch;
    Rank *rank;
    Coordinator *coordinator; /* NULL in a run of one rank */
    SubjectVec *subjects;     /* by rank and plan */
    IntVec reported_layers;

    Step steps[MOST_ORDERS_AHEAD]; /* by sequence */
    int64_t submitted, collected;
    double step_seconds[PLAN_KIND_COUNT]; /* of each plan's latest step */
    double last_ended;
    Report *totals;
    Timeline timeline;
};

static SubjectVec find_subjects(Arena *arena, const Plan *plan, int rank)
{
    SubjectVec subjects = {0};
    IntVec nodes = reporting_nodes(arena, plan, rank);
    vec_each (const int, id, nodes) {
        const Node *node = &plan->block.nodes.items[*id];
        vec_push(arena, &subjects,
                 (Subject){node_int(node, "to") == RESULT_METRIC, (int)node_int(node, "index")});
    }
    return subjects;
}

static SubjectVec *subjects_of(const Crew *crew, int rank, PlanKind kind)
{
    return &crew->subjects[rank * PLAN_KIND_COUNT + kind];
}

static void prepare_reports(Crew *crew)
{
    const Setup *setup = crew->setup;
    int most = 0;
    crew->subjects = arena_new(&crew->arena, SubjectVec, setup->blueprint->ranks * PLAN_KIND_COUNT);
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++) {
        for (int rank = 0; setup->plans[kind] && rank < setup->blueprint->ranks; rank++)
            *subjects_of(crew, rank, kind) = find_subjects(&crew->arena, setup->plans[kind], rank);
        most = (int)max_i64(most, subjects_of(crew, 0, kind)->count);
    }
    for (int k = 0; k < MOST_ORDERS_AHEAD; k++)
        crew->steps[k].reports = arena_new(&crew->arena, Report, most);
    crew->totals = arena_new(&crew->arena, Report, setup->net->layers.count);
    vec_each (const Node, node, setup->net->block.nodes)
        if (op_is_reported(node->op))
            vec_push(&crew->arena, &crew->reported_layers, node->layer);
}

/* The other ranks bind while this one does. */
static bool open_ranks(Crew *crew, RankOptions *options, Error *error)
{
    const Launch *launch = crew->launch;
    CoordinatorOptions others = {launch->peers, (int)launch->threads, &crew->setup->model->data,
                                 crew->setup->notes, launch->stop_signal};
    const Blueprint *blueprint = crew->setup->blueprint;
    if (others.peers.addresses.count == blueprint->offered_ranks - 1)
        others.peers.addresses.count = blueprint->ranks - 1;
    if (blueprint->ranks > 1 && !(crew->coordinator = coordinator_open(&others, options, error)))
        return false;
    crew->rank = rank_open(options, error);
    return crew->rank && (!crew->coordinator || coordinator_begin(crew->coordinator, crew->rank, error));
}

Crew *crew_open(const Setup *setup, const Launch *launch, Host host, bool repeats_one_batch, Error *error)
{
    Crew *crew = allocate(1, sizeof *crew);
    crew->setup = setup;
    crew->launch = launch;
    prepare_reports(crew);
    RankOptions options = {.recipe = &setup->model->recipe,
                           .repeats_one_batch = repeats_one_batch,
                           .cores = cores_for_threads(&crew->arena, (int)launch->threads),
                           .host = host};
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++) {
        options.plans[kind] = setup->plans[kind];
        options.data[kind] = kind == PLAN_LOAD || kind == PLAN_SAVE ? NULL : setup->data[split_for(kind)];
    }
    if (open_ranks(crew, &options, error))
        return crew;
    crew_close(crew);
    return NULL;
}

void crew_close(Crew *crew)
{
    if (!crew)
        return;
    if (crew->coordinator)
        coordinator_close(crew->coordinator);
    else
        rank_close(crew->rank);
    timeline_free(&crew->timeline);
    arena_free(&crew->arena);
    free(crew);
}

static Step *step_at(Crew *crew, int64_t sequence)
{
    return &crew->steps[sequence % MOST_ORDERS_AHEAD];
}

static void submit(Crew *crew, Order order)
{
    order.sequence = crew->submitted++;
    Step *step = step_at(crew, order.sequence);
    step->order = order;
    if (order.is_timed)
        step->times = arena_new(&crew->arena, TaskTime, rank_task_count(crew->rank, order.plan));
    if (crew->coordinator)
        coordinator_order(crew->coordinator, &order);
    rank_submit(crew->rank, step);
}

static void send_orders(Crew *crew)
{
    if (crew->coordinator)
        coordinator_send_orders(crew->coordinator);
}

/* In one order, rank by rank, so that the same placement gives the same bits. */
static void add_reports(Crew *crew, SubjectVec subjects, const Report *reports, Outcome *outcome)
{
    for (int k = 0; k < subjects.count; k++) {
        Subject subject = subjects.items[k];
        if (subject.is_metric) {
            crew->totals[subject.index].sum += reports[k].sum;
            crew->totals[subject.index].count += reports[k].count;
        } else if (!isfinite(reports[k].sum) && outcome->unsound_state == NONE) {
            outcome->unsound_state = subject.index;
        }
    }
}

static bool collect_others(Crew *crew, Outcome *outcome, Error *error)
{
    const Order *order = &outcome->order;
    for (int rank = 1; rank < crew->setup->blueprint->ranks; rank++) {
        SubjectVec subjects = *subjects_of(crew, rank, order->plan);
        RemoteStep step;
        if (!coordinator_collect(crew->coordinator, rank, order->sequence, subjects.count, &step, error))
            return false;
        add_reports(crew, subjects, step.reports, outcome);
        outcome->ended = fmax(outcome->ended, step.ended);
        for (int task = 0; task < step.task_count; task++)
            timeline_add(&crew->timeline, step.labels[task], order->step, step.times[task]);
    }
    return true;
}

static bool collect(Crew *crew, Outcome *outcome, Error *error)
{
    Step *step = step_at(crew, crew->collected++);
    if (!rank_wait(crew->rank, step, error))
        return false;
    PlanKind plan = step->order.plan;
    vec_each (const int, layer, crew->reported_layers)
        crew->totals[*layer] = (Report){0};
    *outcome = (Outcome){step->order, crew->totals, NONE, step->ended};
    add_reports(crew, *subjects_of(crew, 0, plan), step->reports, outcome);
    crew->timeline.steps += step->order.is_timed;
    for (int task = 0; step->order.is_timed && task < rank_task_count(crew->rank, plan); task++)
        timeline_add(&crew->timeline, rank_task_label(crew->rank, plan, task), step->order.step,
                     step->times[task]);
    if (!collect_others(crew, outcome, error))
        return false;
    crew->step_seconds[plan] = outcome->ended - fmax(step->began, crew->last_ended);
    crew->last_ended = outcome->ended;
    return true;
}

static int lead_for(const Crew *crew, PlanKind plan, int most)
{
    double seconds = crew->step_seconds[plan];
    return seconds > 0 ? (int)fmin(ceil(LEAD_SECONDS / seconds), most ? most : MOST_ORDERS_AHEAD) : 1;
}

/* Sleeps until half of the orders are done, not just one. */
static bool collect_some(Crew *crew, Series series, bool has_ended, Error *error)
{
    int64_t until = has_ended ? crew->submitted : (crew->collected + crew->submitted + 1) / 2;
    Error later; /* the steps before a failure are reported first */
    rank_wait(crew->rank, step_at(crew, until - 1), &later);
    while (crew->collected < until) {
        Outcome outcome;
        if (!collect(crew, &outcome, error) || (series.done && !series.done(series.context, &outcome, error)))
            return false;
    }
    return true;
}

bool crew_run(Crew *crew, Series series, Error *error)
{
    Order order = {0};
    for (bool has_ended = false; !has_ended;) {
        while (!has_ended &&
               (crew->submitted == crew->collected ||
                crew->submitted - crew->collected < lead_for(crew, order.plan, series.most_ahead))) {
            has_ended = !series.next(series.context, &order);
            if (!has_ended)
                submit(crew, order);
        }
        send_orders(crew);
        if (crew->collected < crew->submitted && !collect_some(crew, series, has_ended, error))
            return false;
    }
    return true;
}

bool crew_run_once(Crew *crew, PlanKind plan, Error *error)
{
    Outcome outcome;
    submit(crew, (Order){.plan = plan});
    send_orders(crew);
    return collect(crew, &outcome, error) &&
           (plan != PLAN_LOAD || weights_check_unchanged(crew->setup->weights, error));
}

int crew_stop_signal(const Crew *crew)
{
    int signal = crew->launch->stop_signal();
    if (!signal && crew->coordinator)
        signal = coordinator_signal(crew->coordinator);
    return signal ? signal : peers_signal(&crew->launch->peers);
}

bool crew_has_lost_peer(const Crew *crew)
{
    return crew->coordinator && coordinator_has_lost_peer(crew->coordinator);
}

bool crew_traces(const Crew *crew, int64_t index, int64_t count)
{
    int64_t first = max_i64(0, min_i64(TRACE_WARM_UP, count - TRACED_STEPS));
    return crew->launch->trace_path && index >= first && index < first + TRACED_STEPS;
}

bool crew_write_trace(const Crew *crew, Error *error)
{
    return !crew->launch->trace_path || timeline_write_trace(&crew->timeline, setup_main_plan(crew->setup),
                                                             crew->launch->trace_path, error);
}

Timeline *crew_timeline(Crew *crew)
{
    return &crew->timeline;
}

DeviceUse crew_device_use(const Crew *crew, PlaceId place)
{
    return rank_device_use(crew->rank, place);
}
