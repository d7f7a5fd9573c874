#include "rewrite/auto/choose.h"

#include <math.h>
#include <stdlib.h>

#include "rewrite/auto/effective_devices.h"
#include "rewrite/auto/partition.h"
#include "rewrite/auto/simulate.h"
#include "rewrite/budget.h"

/* More devices or stages must gain this much, since predictions are no finer. */
static const double MARGIN = 1.05;
/* A partition whose rough time is this much worse than a simulated one's is not worth planning. */
static const double HOPELESS = 3;
/* Planning takes time in proportion to the ops, so these bound the search: once a plan fits, and before. */
static const double OPS_TO_COMPARE = 2e5, OPS_TO_FIT = 4e6;
enum { MOST_RECUTS = 6, ADVISED_PER_STAGE = 4 };

typedef struct {
    const Blueprint *open;
    const Recipe *recipe;
    const Placement *placement;
    const Cluster *cluster;
    PlanRequest request;
    NetCost net_cost;
    double ops_planned;
    Choice *choice;
    Error *error;
} PartitionSearch;

/* A partition, planned. */
typedef struct {
    Arena *arena;
    Blueprint *blueprint;
    const Plan *plan;
} PartitionTrial;

/* Of the fullest device; 1 is full. */
static double memory_use(StepEstimate estimate)
{
    return estimate.bytes / estimate.memory;
}

StepEstimate estimate_plan(const Blueprint *blueprint, const Plan *plan, const Cluster *cluster,
                           double memory_limit)
{
    Arena scratch = {0};
    const ClusterDevice *devices =
        effective_devices(&scratch, cluster, plan->places, busy_places(&scratch, plan), memory_limit);
    const Budget *budgets = plan_budgets(&scratch, blueprint, plan);
    StepEstimate estimate = {.seconds = simulate_step(plan, cluster, devices), .memory = INFINITY};
    for (PlaceId id = 0; id < plan->places.count; id++) {
        double bytes = budget_bytes(&budgets[id]);
        double fuller_by = bytes / devices[id].memory - memory_use(estimate);
        if (fuller_by > 0 || (fuller_by == 0 && bytes > estimate.bytes))
            estimate = (StepEstimate){estimate.seconds, plan->places.items[id], bytes, devices[id].memory};
    }
    arena_free(&scratch);
    return estimate;
}

bool candidate_fits(const Candidate *candidate)
{
    return candidate->is_simulated && candidate->estimate.bytes <= candidate->estimate.memory;
}

bool has_choice(const Blueprint *open)
{
    bool has_free_layer = false;
    for (int layer = 0; layer < open->net->layers.count; layer++)
        has_free_layer |= open->is_free[layer];
    return open->awaits_auto && has_free_layer && open->offered.count > 1;
}

static Candidate make_candidate(const PartitionSearch *search, const Partition *partition)
{
    Arena *arena = search->open->arena;
    return (Candidate){arena_string(arena, partition_title(partition).text),
                       partition_stages(arena, partition, search->open->net, &search->net_cost),
                       partition->device_count,
                       .estimate.seconds = partition_estimate(partition, search->cluster, &search->net_cost)};
}

static bool simulate(PartitionSearch *search, Candidate *candidate, PartitionTrial *trial)
{
    Placement placement = *search->placement;
    placement.stages = candidate->stages;
    placement.chosen_among = search->open->offered;
    arena_free(trial->arena);
    trial->blueprint =
        blueprint_make(trial->arena, search->open->net, search->recipe, &placement, search->error);
    if (!trial->blueprint)
        return false;
    trial->plan = plan_build(trial->blueprint, search->request, STAGE_FINAL, search->error);
    if (!trial->plan)
        return false;
    search->ops_planned += trial->plan->block.nodes.count;
    candidate->estimate =
        estimate_plan(trial->blueprint, trial->plan, search->cluster, placement.memory_limit);
    candidate->is_simulated = true;
    return true;
}

static bool has_roomier_replica(const PartitionStage *stage, const Replica *full)
{
    vec_each (const Replica, replica, stage->replicas)
        if (replica->device.memory / replica->weight > MARGIN * full->device.memory / full->weight)
            return true;
    return false;
}

/* Takes rows from a device that overflows, or else layers from its stage. False if neither can be done. */
static bool relieve_memory(const PartitionSearch *search, Partition *partition, StepEstimate estimate)
{
    double factor = estimate.memory / estimate.bytes / MARGIN;
    vec_each (PartitionStage, stage, partition->stages) {
        vec_each (Replica, replica, stage->replicas) {
            if (compare_places(&replica->device.place, &estimate.fullest) != 0)
                continue;
            if (has_roomier_replica(stage, replica)) {
                replica->weight = ceil(1000 * replica->weight * factor) / 1000;
                return true;
            }
            int size = stage->end - stage->begin;
            for (int k = 0; k < MOST_RECUTS && partition->stages.count > 1; k++) {
                stage->memory_fraction *= factor;
                partition_cut(partition, search->cluster, &search->net_cost);
                if (stage->end - stage->begin < size)
                    return true;
            }
            return false;
        }
    }
    return false;
}

static bool try_partition(PartitionSearch *search, Partition *partition, Candidate *candidate,
                          PartitionTrial *trial)
{
    for (int recuts = 0; recuts <= MOST_RECUTS; recuts++) {
        Candidate attempt = make_candidate(search, partition);
        if (!simulate(search, &attempt, trial))
            return false;
        if (!recuts || memory_use(attempt.estimate) < memory_use(candidate->estimate))
            *candidate = attempt;
        if (candidate_fits(&attempt) || search->ops_planned > OPS_TO_FIT ||
            !relieve_memory(search, partition, attempt.estimate))
            break;
    }
    return true;
}

static bool beats_winner(const Choice *choice, int index)
{
    const Candidate *candidate = &choice->candidates.items[index];
    if (!candidate_fits(candidate) || choice->winner == NONE)
        return candidate_fits(candidate);
    const Candidate *winner = &choice->candidates.items[choice->winner];
    int added_complexity = candidate->device_count - winner->device_count;
    if (added_complexity == 0)
        added_complexity = candidate->stages.count - winner->stages.count;
    double handicap = 1;
    if (added_complexity > 0)
        handicap = MARGIN;
    else if (added_complexity < 0)
        handicap = 1 / MARGIN;
    return candidate->estimate.seconds * handicap < winner->estimate.seconds;
}

static double expected_ops(const PartitionSearch *search, const Partition *partition)
{
    return (double)search->net_cost.ops * search->net_cost.microbatches * partition->device_count /
           partition->stages.count;
}

static bool is_worth_planning(const PartitionSearch *search, const Partition *partition,
                              const Candidate *candidate)
{
    const Choice *choice = search->choice;
    if (choice->winner == NONE)
        return search->ops_planned < OPS_TO_FIT;
    return search->ops_planned + expected_ops(search, partition) < OPS_TO_COMPARE &&
           candidate->estimate.seconds < HOPELESS * choice->candidates.items[choice->winner].estimate.seconds;
}

/* One that seems to fit comes first, and then the faster. */
static bool is_more_promising(const Choice *choice, const Partition *partitions, int a, int b)
{
    if (partitions[a].seems_to_fit != partitions[b].seems_to_fit)
        return partitions[a].seems_to_fit;
    return choice->candidates.items[a].estimate.seconds < choice->candidates.items[b].estimate.seconds;
}

/* The most promising of those not yet tried. */
static int next_to_try(const Choice *choice, const Partition *partitions, const bool *was_tried)
{
    int best = NONE;
    for (int k = 0; k < choice->candidates.count; k++)
        if (!was_tried[k] && (best == NONE || is_more_promising(choice, partitions, k, best)))
            best = k;
    return best;
}

static void set_winner(Choice *choice, int index, PartitionTrial *trial)
{
    Arena *spare = choice->arena;
    arena_free(spare);
    choice->winner = index;
    choice->arena = trial->arena;
    trial->arena = spare;
    choice->blueprint = trial->blueprint;
    choice->plan = trial->plan;
}

static bool search_partitions(PartitionSearch *search)
{
    const Blueprint *open = search->open;
    Choice *choice = search->choice;
    PlaceVec places = {0};
    vec_each (const DeviceName, name, open->offered)
        vec_push(open->arena, &places, name->place);
    PartitionVec partitions = partitions_list(open->arena, search->cluster, places,
                                              search->placement->memory_limit, &search->net_cost);
    bool *was_tried = arena_new(open->arena, bool, partitions.count);
    vec_each (const Partition, partition, partitions)
        vec_push(open->arena, &choice->candidates, make_candidate(search, partition));
    PartitionTrial trial = {.arena = arena_new(open->arena, Arena, 1)};
    choice->arena = arena_new(open->arena, Arena, 1);
    bool any_was_planned = false;
    for (int tries = 0; tries < partitions.count; tries++) {
        int k = next_to_try(choice, partitions.items, was_tried);
        was_tried[k] = true;
        if (!is_worth_planning(search, &partitions.items[k], &choice->candidates.items[k]))
            continue;
        /* A partition whose plan exceeds a limit is skipped: another may stay within it. */
        any_was_planned |= try_partition(search, &partitions.items[k], &choice->candidates.items[k], &trial);
        if (beats_winner(choice, k))
            set_winner(choice, k, &trial);
    }
    arena_free(trial.arena);
    return any_was_planned;
}

/* The fastest simulated candidate, besides the winner, that fits or does not. */
static const Candidate *best_other(const Choice *choice, bool fits)
{
    const Candidate *best = NULL;
    vec_each (const Candidate, candidate, choice->candidates)
        if (candidate->is_simulated && candidate_fits(candidate) == fits &&
            candidate - choice->candidates.items != choice->winner &&
            (!best || candidate->estimate.seconds < best->estimate.seconds))
            best = candidate;
    return best;
}

static Label name_of(const Candidate *candidate)
{
    return candidate->device_count == 1
               ? label_printf("%s alone", format_device(candidate->stages.items->devices.items->place).text)
               : label_printf("%s on %d devices", candidate->title, candidate->device_count);
}

static const char *explain_failure(const PartitionSearch *search)
{
    const Candidate *nearest = best_other(search->choice, false);
    vec_each (const Candidate, candidate, search->choice->candidates)
        if (candidate->is_simulated && memory_use(candidate->estimate) < memory_use(nearest->estimate))
            nearest = candidate;
    return arena_printf(search->open->arena, "the nearest, %s, needs %s on %s, which has %s",
                        name_of(nearest).text, format_bytes(nearest->estimate.bytes).text,
                        format_place(nearest->estimate.fullest, search->open->ranks).text,
                        format_bytes(nearest->estimate.memory).text);
}

static const char *explain_win(const PartitionSearch *search)
{
    const Choice *choice = search->choice;
    Arena *arena = search->open->arena;
    const Candidate *second = best_other(choice, true), *unfit = best_other(choice, false);
    double seconds = choice->candidates.items[choice->winner].estimate.seconds;
    if (unfit && unfit->estimate.seconds < seconds)
        return arena_printf(arena, "it is the fastest that fits; %s needs %s on a device that has %s",
                            name_of(unfit).text, format_bytes(unfit->estimate.bytes).text,
                            format_bytes(unfit->estimate.memory).text);
    if (!second)
        return unfit ? "no other that was simulated fits" : "the others are slower by the rough estimate";
    if (second->estimate.seconds < seconds)
        return arena_printf(arena, "%s would gain under %.0f%%, and this is simpler", name_of(second).text,
                            100 * (MARGIN - 1));
    if (second->estimate.seconds < 1.01 * seconds)
        return arena_printf(arena, "the next best, %s, is no faster", name_of(second).text);
    return arena_printf(arena, "the next best, %s, takes %.0f%% longer", name_of(second).text,
                        100 * (second->estimate.seconds / seconds - 1));
}

/* Repeats the search with another number of microbatches. The result is only advice. */
static void try_microbatches(const PartitionSearch *search, int64_t microbatches)
{
    Choice *choice = search->choice;
    Recipe recipe = *search->recipe;
    recipe.microbatches = (int)microbatches;
    bool is_affordable =
        search->ops_planned * recipe.microbatches / search->recipe->microbatches < OPS_TO_COMPARE;
    if (!search->net_cost.trains || recipe.microbatches == search->recipe->microbatches || !is_affordable)
        return;
    Choice other = {.winner = NONE};
    PartitionSearch again = *search;
    again.recipe = &recipe;
    again.net_cost.microbatches = recipe.microbatches;
    again.choice = &other;
    search_partitions(&again);
    arena_free(other.arena);
    if (other.winner == NONE)
        return;
    const Candidate *better = &other.candidates.items[other.winner];
    double gain = choice->winner == NONE
                      ? INFINITY
                      : choice->candidates.items[choice->winner].estimate.seconds / better->estimate.seconds;
    if (gain > MARGIN * MARGIN)
        choice->advice = arena_printf(search->open->arena, "with train.microbatches: %d, %s would %s",
                                      recipe.microbatches, name_of(better).text,
                                      isinf(gain) ? "fit" : label_printf("be %.1f times as fast", gain).text);
}

/* More microbatches fill a pipeline; fewer leave each with a sample for every device. */
static void advise_on_microbatches(const PartitionSearch *search)
{
    int64_t batch = search->recipe->batch_size, now = search->recipe->microbatches;
    int64_t devices = search->open->offered.count;
    try_microbatches(
        search, min_i64(batch, max_i64(2 * now, ADVISED_PER_STAGE * min_i64(devices, ADVISED_PER_STAGE))));
    if (!search->choice->advice)
        try_microbatches(search, min_i64(now, max_i64(batch / devices, 1)));
}

bool choose_stages(const Blueprint *open, const Placement *placement, const Cluster *cluster,
                   PlanRequest request, Choice *choice, Error *error)
{
    *choice = (Choice){.winner = NONE};
    PartitionSearch search = {open,    open->recipe,     placement,     cluster,
                              request, .choice = choice, .error = error};
    if (!net_cost_find(open->arena, open, request, &search.net_cost, error) || !search_partitions(&search))
        return false;
    choice->reason = choice->winner == NONE ? explain_failure(&search) : explain_win(&search);
    advise_on_microbatches(&search);
    return true;
}
