#include "rewrite/auto/choose.h"

#include <math.h>

#include "rewrite/auto/partition.h"

/* Predictions are no finer than this, so more devices must gain as much; and on as many, a more intricate
 * partition must gain the second. */
static const double DEVICE_MARGIN = 1.05, INTRICACY_MARGIN = 1.02;
/* While planning is cheap, the formula may be this many times too pessimistic about time; and always about
 * memory. */
static const double TIME_DOUBT = 1.5, MEMORY_DOUBT = 1.15;
/* Planning takes time in proportion to the ops. These bound what is cheap, and the search once a plan fits
 * and before. */
static const double CHEAP_OPS = 1e5, OPS_TO_COMPARE = 4e6, OPS_TO_FIT = 5e6;
/* A refusal does not wait for a larger plan than this, to prove what the formula leaves in no doubt. */
static const double OPS_TO_ADVISE = 3e5;
enum { MOST_RECUTS = 6 };

typedef struct {
    const Blueprint *open;
    const Scenario *scenario;
    SearchGoal goal;
    PartitionSpace space;
    PartitionVec partitions; /* one for each candidate */
    Trial trial;
    int simulations;
    double least_ratio; /* of simulated seconds to the formula's, so far */
    Choice *choice;
    Error *error;
} PartitionSearch;

bool candidate_fits(const Candidate *candidate)
{
    return candidate->is_simulated && candidate->estimate.bytes <= candidate->estimate.memory;
}

Label candidate_name(const Candidate *candidate)
{
    Label name =
        candidate->device_count == 1
            ? label_printf("%s alone", format_device(candidate->stages.items->devices.items->place).text)
            : label_printf("%s on %d devices", candidate->title, candidate->device_count);
    if (candidate->microbatches == 1)
        return name;
    return label_printf("%s with %s microbatches", name.text, format_count(candidate->microbatches).text);
}

bool awaits_choice(const Blueprint *open)
{
    bool has_free_layer = false;
    for (int layer = 0; layer < open->net->layers.count; layer++)
        has_free_layer |= open->is_free[layer];
    return open->awaits_auto && has_free_layer;
}

static Candidate make_candidate(const PartitionSearch *search, const Partition *partition)
{
    Arena *arena = search->open->arena;
    return (Candidate){arena_string(arena, partition_title(partition).text),
                       partition_stages(arena, partition, search->space.net_cost),
                       partition->device_count,
                       partition->set_size,
                       partition->microbatches,
                       partition->is_sharded,
                       .recomputes = partition->plain_use > fmax(partition->memory_use, 1),
                       .seems_to_fit = partition->memory_use <= 1,
                       .estimate.seconds = partition->seconds};
}

static Placement placement_of(const PartitionSearch *search, const Candidate *candidate)
{
    Placement placement = search->scenario->placement;
    placement.stages = candidate->stages;
    placement.chosen_among = search->open->offered;
    placement.chosen_tensor_parallel = candidate->set_size;
    placement.chosen_microbatches = search->choice->picks_microbatches ? candidate->microbatches : 0;
    placement.shards_state = candidate->is_sharded;
    return placement;
}

/* A plan holds a few microbatches, and a pipeline's as many more as fill it. */
static double expected_ops(const PartitionSearch *search, const Partition *partition)
{
    enum { UNROLLED = 3 };
    int stages = partition->stages.count;
    return (double)plain_costs(search->space.net_cost)->ops * partition->device_count / stages *
           fmin(partition->microbatches, UNROLLED * stages);
}

/* NULL unless the plan without recomputation would be dear to build, and clearly too large. */
static const Budget *guess_budgets(const PartitionSearch *search, const Partition *partition)
{
    if (partition->plain_use < MEMORY_DOUBT || expected_ops(search, partition) < CHEAP_OPS)
        return NULL;
    Budget *budgets = arena_new(search->open->arena, Budget, partition->stages.count);
    for (int stage = 0; stage < partition->stages.count; stage++)
        budgets[stage] = stage_budget(partition, &search->space, stage);
    return budgets;
}

static bool simulate(PartitionSearch *search, const Partition *partition, Candidate *candidate)
{
    Scenario scenario = *search->scenario;
    scenario.placement = placement_of(search, candidate);
    if (!trial_plan(&search->trial, &scenario, guess_budgets(search, partition), search->error))
        return false;
    trial_simulate(&search->trial, &scenario);
    candidate->estimate = search->trial.estimate;
    candidate->recomputes = plan_recomputes(search->trial.plan);
    candidate->is_simulated = true;
    double ratio = candidate->estimate.seconds / partition->seconds;
    search->least_ratio = search->simulations++ ? fmin(search->least_ratio, ratio) : ratio;
    return true;
}

static bool have_one_plan(const Partition *partition, const NetCost *net_cost, const Candidate *candidate)
{
    bool is_same = partition->microbatches == candidate->microbatches;
    for (int k = 0; k < partition->stages.count; k++) {
        int layer = net_cost->segments.items[partition->stages.items[k].begin].first_layer;
        is_same &=
            net_cost->open->net->block.nodes.items[layer].name == candidate->stages.items[k].first.text;
    }
    return is_same;
}

/* After an attempt that overflowed: moves rows, or tunes the partition for less memory until that changes it.
 * False if nothing can be done. */
static bool relieve_memory(const PartitionSearch *search, Partition *partition, const Candidate *attempt)
{
    double factor = 1 / memory_use(attempt->estimate) / DEVICE_MARGIN;
    if (partition_move_rows(partition, attempt->estimate)) {
        partition_tune(partition, &search->space);
        return true;
    }
    for (int k = 0; k < MOST_RECUTS; k++) {
        partition->memory_fraction *= factor * fmin(partition->memory_use, 1);
        partition_tune(partition, &search->space);
        if (!have_one_plan(partition, search->space.net_cost, attempt))
            return true;
    }
    return false;
}

static int intricacy(const Candidate *candidate)
{
    return (candidate->stages.count > 1) + (candidate->set_size > 1) + candidate->is_sharded;
}

/* How many times faster than the rival it must be. */
static double handicap(const Candidate *candidate, const Candidate *rival)
{
    if (candidate->device_count != rival->device_count)
        return candidate->device_count > rival->device_count ? DEVICE_MARGIN : 1 / DEVICE_MARGIN;
    return pow(INTRICACY_MARGIN, intricacy(candidate) - intricacy(rival));
}

static bool is_best_so_far(const Choice *choice, const Candidate *candidate)
{
    if (choice->nearest == NONE)
        return true;
    const Candidate *best = &choice->candidates.items[choice->nearest];
    if (choice->winner == NONE)
        return memory_use(candidate->estimate) < memory_use(best->estimate);
    return candidate_fits(candidate) &&
           candidate->estimate.seconds * handicap(candidate, best) < best->estimate.seconds;
}

static void keep_trial(PartitionSearch *search, int index, const Candidate *candidate)
{
    Choice *choice = search->choice;
    Arena *spare = choice->arena;
    choice->nearest = index;
    choice->winner = candidate_fits(candidate) ? index : NONE;
    choice->arena = search->trial.arena;
    search->trial.arena = spare;
    choice->placement = placement_of(search, candidate);
    choice->blueprint = search->trial.blueprint;
    choice->plan = search->trial.plan;
    choice->budgets = search->trial.budgets;
}

static bool is_worth_planning(const PartitionSearch *search, int index)
{
    const Choice *choice = search->choice;
    const Partition *partition = &search->partitions.items[index];
    double ops = search->trial.ops_planned + expected_ops(search, partition);
    bool is_for_a_run = !search->goal.takes_any && !search->goal.most_seconds;
    /* What the formula takes for too large may come nearest, and one of them must be shown. */
    if (partition->memory_use * partition->memory_fraction > (is_for_a_run ? MEMORY_DOUBT : 1))
        return is_for_a_run && choice->winner == NONE && (choice->nearest == NONE || ops < CHEAP_OPS);
    if (search->goal.most_seconds && (partition->seconds > search->goal.most_seconds || ops > CHEAP_OPS))
        return false;
    if (choice->winner == NONE)
        return search->trial.ops_planned < OPS_TO_FIT;
    const Candidate *winner = &choice->candidates.items[choice->winner];
    /* That the formula flattered one partition says little about the others. */
    double hoped =
        partition->seconds * (search->simulations > 1 ? search->least_ratio : fmin(search->least_ratio, 1));
    hoped *= ops < CHEAP_OPS ? 1 / TIME_DOUBT : handicap(&choice->candidates.items[index], winner);
    return is_for_a_run && ops < OPS_TO_COMPARE && hoped < winner->estimate.seconds;
}

/* A partition whose plan exceeds a limit is skipped: another may stay within it. */
static void try_partition(PartitionSearch *search, int index)
{
    Partition *partition = &search->partitions.items[index];
    Candidate *candidate = &search->choice->candidates.items[index];
    for (int recuts = 0; recuts <= MOST_RECUTS && is_worth_planning(search, index); recuts++) {
        Candidate attempt = make_candidate(search, partition);
        if (!simulate(search, partition, &attempt)) {
            candidate->obstacle = recuts ? NULL : arena_string(search->open->arena, search->error->message);
            return;
        }
        if (is_best_so_far(search->choice, &attempt))
            keep_trial(search, index, &attempt);
        if (!recuts || memory_use(attempt.estimate) < memory_use(candidate->estimate))
            *candidate = attempt;
        if (candidate_fits(&attempt) || !relieve_memory(search, partition, &attempt))
            return;
    }
}

/* Those that seem to fit come first, by speed, and then the others, by memory. */
static bool is_more_promising(const PartitionSearch *search, int a, int b)
{
    const Partition *left = &search->partitions.items[a], *right = &search->partitions.items[b];
    if (left->memory_use > 1 || right->memory_use > 1)
        return left->memory_use < right->memory_use;
    const Candidate *candidates = search->choice->candidates.items;
    return left->seconds * handicap(&candidates[a], &candidates[b]) < right->seconds;
}

/* Of those not tried that seem to take at most so much of the memory; or NONE. */
static int most_promising(const PartitionSearch *search, const bool *was_tried, double most_use)
{
    int best = NONE;
    for (int k = 0; k < search->partitions.count; k++)
        if (!was_tried[k] && !(search->partitions.items[k].memory_use > most_use) &&
            (best == NONE || is_more_promising(search, k, best)))
            best = k;
    return best;
}

static void search_partitions(PartitionSearch *search)
{
    Arena *arena = search->open->arena;
    Choice *choice = search->choice;
    search->partitions = partitions_list(arena, &search->space);
    int count = search->partitions.count;
    bool *was_tried = arena_new(arena, bool, count);
    vec_each (const Partition, partition, search->partitions)
        vec_push(arena, &choice->candidates, make_candidate(search, partition));
    search->trial = (Trial){arena_new(arena, Arena, 1), .falls_back_on_all = true};
    choice->arena = arena_new(arena, Arena, 1);
    for (int tries = 0; tries < count; tries++) {
        int next = most_promising(search, was_tried, INFINITY);
        if (search->goal.takes_any && choice->winner == NONE &&
            expected_ops(search, &search->partitions.items[next]) > OPS_TO_ADVISE) {
            int roomy = most_promising(search, was_tried, 1 / MEMORY_DOUBT);
            if (roomy != NONE) {
                choice->winner = choice->nearest = roomy;
                break;
            }
        }
        was_tried[next] = true;
        try_partition(search, next);
    }
    arena_free(search->trial.arena);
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

static const char *explain_failure(const Blueprint *open, const Choice *choice)
{
    const Candidate *nearest = &choice->candidates.items[choice->nearest];
    return arena_printf(open->arena, "the nearest, %s%s, needs %s on %s, which has %s",
                        candidate_name(nearest).text, nearest->recomputes ? ", recomputing" : "",
                        format_bytes(nearest->estimate.bytes).text,
                        format_place(nearest->estimate.fullest, open->ranks).text,
                        format_bytes(nearest->estimate.memory).text);
}

static const char *explain_win(Arena *arena, const Choice *choice)
{
    const Candidate *winner = &choice->candidates.items[choice->winner];
    const Candidate *second = best_other(choice, true), *unfit = best_other(choice, false);
    double seconds = winner->estimate.seconds;
    vec_each (const Candidate, other, choice->candidates)
        if (other->obstacle && other->estimate.seconds * handicap(other, winner) < seconds)
            return arena_printf(arena, "%s seems faster, but cannot be planned: %s",
                                candidate_name(other).text, other->obstacle);
    if (unfit && unfit->estimate.seconds < seconds)
        return arena_printf(arena, "it is the fastest that fits; %s needs %s on a device that has %s",
                            candidate_name(unfit).text, format_bytes(unfit->estimate.bytes).text,
                            format_bytes(unfit->estimate.memory).text);
    if (choice->candidates.count == 1)
        return winner->microbatches > 1 && choice->picks_microbatches ? "with fewer it would not fit"
                                                                      : "there is no other";
    if (!second)
        return "the others are slower, or too large, by the rough estimate";
    if (second->estimate.seconds < seconds && handicap(second, winner) > 1)
        return arena_printf(arena, "%s would gain under %.0f%%, and this is simpler",
                            candidate_name(second).text,
                            100 * (fmax(handicap(second, winner), seconds / second->estimate.seconds) - 1));
    if (second->estimate.seconds < 1.01 * seconds)
        return arena_printf(arena, "the next best, %s, is about as fast", candidate_name(second).text);
    return arena_printf(arena, "the next best, %s, takes %.0f%% longer", candidate_name(second).text,
                        100 * (second->estimate.seconds / seconds - 1));
}

bool choose_placement(const Blueprint *open, const Scenario *scenario, SearchGoal goal, Choice *choice,
                      Error *error)
{
    const Placement *placement = &scenario->placement;
    *choice = (Choice){.winner = NONE, .nearest = NONE};
    NetCost net_cost;
    if (!net_cost_open(open->arena, open, placement, scenario->request, &net_cost, error))
        return false;
    choice->mixes_rows = net_cost.mixes_rows;
    choice->picks_microbatches =
        !scenario->recipe.has_given_microbatches && (goal.may_mix_rows || !net_cost.mixes_rows);
    PartitionSpace space = {&net_cost,
                            scenario->cluster,
                            .memory_limit = placement->memory_limit,
                            .set_size = placement->tensor_parallel,
                            .microbatches = choice->picks_microbatches ? 0 : scenario->recipe.microbatches,
                            .may_recompute = scenario->request.kind == PLAN_TRAIN &&
                                             placement->recompute.mode == RECOMPUTE_AUTO};
    vec_each (const DeviceName, name, open->offered)
        vec_push(open->arena, &space.places, name->place);
    PartitionSearch search = {open, scenario, goal, space, .choice = choice, .error = error};
    error_set(error, STATUS_USAGE, "auto finds no way to use these devices; name a --strategy");
    search_partitions(&search);
    if (search.simulations)
        choice->reason =
            choice->winner == NONE ? explain_failure(open, choice) : explain_win(open->arena, choice);
    return choice->nearest != NONE;
}
