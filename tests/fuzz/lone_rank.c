#include "tests/fuzz/lone_rank.h"

#include <math.h>
#include <string.h>

#include "base/random.h"
#include "graph/op.h"
#include "tests/engine/switchboard.h"
#include "tests/fuzz/targets.h"

enum { MOST_BYTES = 2 << 20, MOST_NODES = 2000, MOST_PLACES = 6, MOST_SLOTS = 10000 };

static bool is_light(const Plan *plan)
{
    double bytes = 0;
    vec_each (const Value, value, plan->block.values)
        bytes += value->slot < MOST_SLOTS ? (double)value_bytes(value) : INFINITY;
    vec_each (const Place, place, plan->places)
        if (place->kind != DEVICE_CPU)
            return false;
    return bytes <= MOST_BYTES && plan->block.nodes.count <= MOST_NODES && plan->places.count <= MOST_PLACES;
}

bool plans_are_light(const RankOptions *options)
{
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++)
        if (options->plans[kind] && !is_light(options->plans[kind]))
            return false;
    return true;
}

static void fill(void *context, const Node *input, void *destination, size_t bytes)
{
    (void)context, (void)input;
    memset(destination, 0x3E, bytes); /* about 0.19 */
}

static void take(void *context, const StepOrder *order, const Node *output, const void *source, size_t bytes)
{
    (void)context, (void)order, (void)output;
    hash_bytes(0, source, bytes);
}

bool run_alone(RankOptions options, Error *error)
{
    static const PlanKind kinds[] = {PLAN_LOAD, PLAN_TRAIN, PLAN_EVAL, PLAN_PREDICT, PLAN_SAVE};
    options.cores = (CoreShare){{&(int){0}, 1, 0}, .is_shared = true};
    options.host = (Host){fill, take, NULL};
    options.transport = &lonely_transport;
    Rank *rank = rank_open(&options, error);
    Arena arena = {0};
    for (int k = 0; rank && k < COUNT_OF(kinds); k++) {
        const Plan *plan = options.plans[kinds[k]];
        if (!plan)
            continue;
        Step *step = arena_new(&arena, Step, 1);
        step->order = (StepOrder){kinds[k], k, .step = 1, .lr = 0.1, .batch_end = 1, .valid_rows = 1};
        step->reports = arena_new(&arena, MetricSum, reporting_nodes(&arena, plan, options.rank).count);
        rank_submit(rank, step);
        REQUIRE(rank_wait(rank, step, error), error);
    }
    rank_close(rank);
    arena_free(&arena);
    return rank != NULL;
}
