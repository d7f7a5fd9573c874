#include "run/crew.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "graph/ops/ops.h"

/* Orders run about this far ahead. Further would delay a stop; nearer, and waking this thread would take
 * a visible share of short steps. */
static const double LEAD_SECONDS = 0.1;
enum { MOST_AHEAD = 64, TRACE_WARM_UP = 2, TRACED_STEPS = 5 };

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
    SubjectVec subjects[PLAN_KIND_COUNT];
    IntVec reported_layers;

    Step steps[MOST_AHEAD]; /* by sequence */
    int64_t submitted, collected;
    double step_seconds[PLAN_KIND_COUNT]; /* of each plan's latest step */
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

static void prepare_reports(Crew *crew)
{
    const Setup *setup = crew->setup;
    int most = 0;
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++) {
        if (setup->plans[kind])
            crew->subjects[kind] = find_subjects(&crew->arena, setup->plans[kind], 0);
        most = (int)max_i64(most, crew->subjects[kind].count);
    }
    for (int k = 0; k < MOST_AHEAD; k++)
        crew->steps[k].reports = arena_new(&crew->arena, Report, most);
    crew->totals = arena_new(&crew->arena, Report, setup->net->layers.count);
    vec_each (const Node, node, setup->net->block.nodes)
        if (op_is_reported(node->op))
            vec_push(&crew->arena, &crew->reported_layers, node->layer);
}

Crew *crew_open(const Setup *setup, const Launch *launch, Host host, bool repeats_one_batch, Error *error)
{
    if (setup->blueprint->ranks > 1) {
        error_set(error, STATUS_DEVICE, "the placement names %d ranks, but this dfrun runs only rank 0",
                  setup->blueprint->ranks);
        return NULL;
    }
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
        options.data[kind] = setup->data[split_for(kind)];
    }
    crew->rank = rank_open(&options, error);
    if (crew->rank)
        return crew;
    crew_close(crew);
    return NULL;
}

void crew_close(Crew *crew)
{
    if (!crew)
        return;
    rank_close(crew->rank);
    timeline_free(&crew->timeline);
    arena_free(&crew->arena);
    free(crew);
}

static Step *step_at(Crew *crew, int64_t sequence)
{
    return &crew->steps[sequence % MOST_AHEAD];
}

static void submit(Crew *crew, Order order)
{
    order.sequence = crew->submitted++;
    Step *step = step_at(crew, order.sequence);
    step->order = order;
    if (order.is_timed)
        step->times = arena_new(&crew->arena, TaskTime, rank_task_count(crew->rank, order.plan));
    rank_submit(crew->rank, step);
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

static bool collect(Crew *crew, Outcome *outcome, Error *error)
{
    Step *step = step_at(crew, crew->collected++);
    if (!rank_wait(crew->rank, step, error))
        return false;
    PlanKind plan = step->order.plan;
    crew->step_seconds[plan] = step->ended - step->began;
    vec_each (const int, layer, crew->reported_layers)
        crew->totals[*layer] = (Report){0};
    *outcome = (Outcome){step->order, crew->totals, NONE, step->ended};
    add_reports(crew, crew->subjects[plan], step->reports, outcome);
    crew->timeline.steps += step->order.is_timed;
    for (int task = 0; step->order.is_timed && task < rank_task_count(crew->rank, plan); task++)
        timeline_add(&crew->timeline, rank_task_label(crew->rank, plan, task), step->order.step,
                     step->times[task]);
    return true;
}

static int lead_for(const Crew *crew, PlanKind plan, int most)
{
    double seconds = crew->step_seconds[plan];
    return seconds > 0 ? (int)fmin(ceil(LEAD_SECONDS / seconds), most ? most : MOST_AHEAD) : 1;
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
        if (crew->collected < crew->submitted && !collect_some(crew, series, has_ended, error))
            return false;
    }
    return true;
}

bool crew_run_once(Crew *crew, PlanKind plan, Error *error)
{
    Outcome outcome;
    submit(crew, (Order){.plan = plan});
    return collect(crew, &outcome, error);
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
