#include "rewrite/auto/advice.h"

#include <math.h>

#include "base/text.h"
#include "devices/allowance.h"
#include "rewrite/auto/net_cost.h"

static const double WORTHWHILE_GAIN = 1.1;
enum { MOST_GROWTH = 64 };

typedef struct {
    Arena scratch;
    const Scenario *scenario;
    const Blueprint *blueprint; /* of the scenario */
    Text lines;
} Adviser;

static bool has_weights(DeviceNameVec names)
{
    vec_each (const DeviceName, name, names)
        if (name->weight != 1)
            return true;
    return false;
}

static Scenario left_to_auto(Arena *arena, Scenario scenario)
{
    DeviceNameVec *devices = &scenario.placement.devices;
    *devices = device_names_copy(arena, *devices);
    vec_each (DeviceName, name, *devices)
        name->weight = 1;
    scenario.placement.strategy = STRATEGY_AUTO;
    scenario.placement.stages = (PipelineStageVec){0};
    scenario.placement.chosen_among = (DeviceNameVec){0};
    return scenario;
}

/* Whether `auto` would find a placement that fits. */
static bool would_choose(Arena *arena, const Scenario *scenario, SearchGoal goal, Candidate *winner,
                         bool *mixes_rows)
{
    Error ignored;
    Choice choice = {.winner = NONE};
    const Blueprint *open =
        blueprint_make(arena, scenario->net, &scenario->recipe, &scenario->placement, &ignored);
    bool fits = open && awaits_choice(open) && choose_placement(open, scenario, goal, &choice, &ignored) &&
                choice.winner != NONE;
    if (fits) {
        *winner = choice.candidates.items[choice.winner];
        *mixes_rows = choice.mixes_rows;
    }
    if (choice.arena)
        arena_free(choice.arena);
    return fits;
}

static Scenario with_free_microbatches(Scenario scenario)
{
    scenario.recipe.microbatches = 1;
    scenario.recipe.has_given_microbatches = false;
    return scenario;
}

static Label warning_of_mixing(const Recipe *recipe, int microbatches, bool mixes_rows)
{
    int64_t rows = divide_up(recipe->batch_size, microbatches);
    return mixes_rows ? label_printf("; batch norm then sees %s sample%s at a time", format_count(rows).text,
                                     plural(rows))
                      : (Label){""};
}

/* The name leaves the microbatches to the sentence. */
static Label name_without_microbatches(Candidate candidate)
{
    candidate.microbatches = 1;
    return candidate_name(&candidate);
}

const char *advise_on_microbatches(Arena *arena, const Scenario *scenario, double seconds)
{
    Arena scratch = {0};
    Scenario freed = with_free_microbatches(*scenario);
    SearchGoal goal = {.may_mix_rows = true, .most_seconds = seconds / WORTHWHILE_GAIN};
    Candidate better;
    bool mixes_rows;
    const char *advice = NULL;
    if (would_choose(&scratch, &freed, goal, &better, &mixes_rows) &&
        better.estimate.seconds < goal.most_seconds && better.microbatches != scenario->recipe.microbatches)
        advice = arena_printf(arena, "with train.microbatches: %d, %s would be %.1f times as fast%s",
                              better.microbatches, name_without_microbatches(better).text,
                              seconds / better.estimate.seconds,
                              warning_of_mixing(&scenario->recipe, better.microbatches, mixes_rows).text);
    arena_free(&scratch);
    return advice;
}

static void add_line(Adviser *adviser, const char *change, const char *subject, StepEstimate estimate,
                     const char *warning)
{
    Label size = estimate.bytes > 0 ? label_printf("in %s", format_bytes(estimate.bytes).text)
                                    : (Label){"by the rough estimate"};
    text_printf(&adviser->lines, "%swith %s, %s would fit, %s%s", adviser->lines.size ? "\n" : "", change,
                subject, size.text, warning);
}

static bool would_fit(const Scenario *scenario, StepEstimate *estimate, bool *mixes_rows)
{
    Arena arena = {0};
    Trial trial = {.arena = &arena};
    Error ignored;
    bool fits = trial_plan(&trial, scenario, NULL, &ignored) && memory_use(trial.estimate) <= 1;
    if (fits) {
        *estimate = trial.estimate;
        *mixes_rows = plan_mixes_rows(trial.plan);
    }
    arena_free(&arena);
    return fits;
}

/* Adds a line if the changed scenario fits, as it is placed or as `auto` would place it. */
static bool try_change(Adviser *adviser, const char *change, const Scenario *changed, bool is_auto)
{
    Candidate found;
    bool mixes_rows;
    bool fits = is_auto ? would_choose(&adviser->scratch, changed, (SearchGoal){.takes_any = true}, &found,
                                       &mixes_rows)
                        : would_fit(changed, &found.estimate, &mixes_rows);
    if (fits)
        add_line(adviser, change, is_auto ? candidate_name(&found).text : "it", found.estimate, "");
    return fits;
}

static void try_free_microbatches(Adviser *adviser)
{
    Scenario freed = with_free_microbatches(*adviser->scenario);
    Candidate found;
    bool mixes_rows;
    if (would_choose(&adviser->scratch, &freed, (SearchGoal){true, .takes_any = true}, &found, &mixes_rows))
        add_line(adviser, label_printf("train.microbatches: %d", found.microbatches).text,
                 name_without_microbatches(found).text, found.estimate,
                 warning_of_mixing(&freed.recipe, found.microbatches, mixes_rows).text);
}

/* Bisection on how often their number doubles, up to a row for each replica. */
static void try_more_microbatches(Adviser *adviser)
{
    Scenario changed = *adviser->scenario;
    int64_t now = changed.recipe.microbatches, replicas = 1;
    for (int layer = 0; layer < changed.net->layers.count; layer++)
        replicas = max_i64(replicas, adviser->blueprint->shares[layer].count);
    int64_t most = min_i64(changed.recipe.batch_size / replicas, INT32_MAX);
    int low = 0, high = 1, found = 0;
    while (now << (high - 1) < most)
        high++;
    StepEstimate estimate;
    bool mixes_rows;
    changed.recipe.has_given_microbatches = true;
    while (high - low > 1) {
        int middle = (low + high) / 2;
        changed.recipe.microbatches = (int)min_i64(now << middle, most);
        bool fits = would_fit(&changed, &estimate, &mixes_rows);
        found = fits ? changed.recipe.microbatches : found;
        *(fits ? &high : &low) = middle;
    }
    if (found)
        add_line(adviser, label_printf("train.microbatches: %d", found).text, "it", estimate,
                 warning_of_mixing(&changed.recipe, found, mixes_rows).text);
}

/* The scenario with its ranks and their devices so many times over, on machines of their own. */
static Scenario with_more_machines(Adviser *adviser, int times)
{
    Arena *arena = &adviser->scratch;
    Scenario grown = left_to_auto(arena, *adviser->scenario);
    const Cluster *given = grown.cluster;
    int ranks = adviser->blueprint->offered_ranks;
    Cluster *cluster = arena_new(arena, Cluster, 1);
    grown.cluster = cluster;
    grown.placement.devices = (DeviceNameVec){0};
    grown.placement.ranks = times * ranks;
    grown.placement.machine_of_rank = NULL;
    for (int first = 0; first < times * ranks; first += ranks) {
        for (const ClusterRank *rank = given->ranks.items; rank < given->ranks.items + ranks; rank++)
            vec_push(arena, &cluster->ranks, (ClusterRank){first + rank->machine, rank->link});
        vec_each (const ClusterDevice, device, given->devices) {
            if (device->place.rank >= ranks)
                continue;
            vec_push(arena, &cluster->devices, *device);
            vec_last(cluster->devices).place.rank += first;
        }
        vec_each (const DeviceName, name, adviser->blueprint->offered) {
            vec_push(arena, &grown.placement.devices, (DeviceName){name->place, .weight = 1});
            vec_last(grown.placement.devices).place.rank += first;
        }
    }
    return grown;
}

static void try_more_devices(Adviser *adviser, bool is_auto, double use)
{
    const Blueprint *blueprint = adviser->blueprint;
    for (int times = 2; times <= MOST_GROWTH && times * blueprint->offered_ranks <= MAX_RANKS; times *= 2) {
        if (is_auto && times < use / 2)
            continue;
        Scenario grown = with_more_machines(adviser, times);
        Label change = label_printf("%s such devices%s", format_count(grown.placement.devices.count).text,
                                    is_auto ? "" : " and --strategy auto");
        if (try_change(adviser, change.text, &grown, true))
            return;
    }
}

/* The plan that overflows has been made, so its own size will do, if the limit is all that is in the way. */
static void try_higher_limit(Adviser *adviser, const Plan *plan, const Budget *budgets, StepEstimate shortage)
{
    double mebibytes = ceil((shortage.bytes + TRIAL_HEAP_BYTES) / (1 << 20));
    if (shortage.memory == adviser->scenario->placement.memory_limit &&
        memory_use(estimate_memory(plan, budgets, adviser->scenario->cluster, 0)) <= 1)
        add_line(adviser, label_printf("--memory-limit %.0fM", mebibytes).text, "it", shortage, "");
}

static void try_lifting_settings(Adviser *adviser, bool is_auto, bool has_activations)
{
    const Scenario *scenario = adviser->scenario;
    RecomputeMode mode = scenario->placement.recompute.mode;
    if (is_auto)
        try_free_microbatches(adviser);
    else if (has_activations)
        try_more_microbatches(adviser);
    Scenario changed = *scenario;
    changed.placement.recompute = (Recompute){.mode = RECOMPUTE_AUTO};
    if ((mode == RECOMPUTE_NONE || mode == RECOMPUTE_PATTERNS) && (is_auto || has_activations))
        try_change(adviser, "--recompute auto", &changed, is_auto);
    changed = left_to_auto(&adviser->scratch, *scenario);
    if (!is_auto && adviser->blueprint->offered.count > 1)
        try_change(adviser,
                   has_weights(scenario->placement.devices) ? "--strategy auto and no weights on the devices"
                                                            : "--strategy auto",
                   &changed, true);
    changed.placement.tensor_parallel = 0;
    if (scenario->placement.tensor_parallel && !adviser->lines.size)
        try_change(adviser, is_auto ? "no --tensor-parallel" : "--strategy auto and no --tensor-parallel",
                   &changed, true);
}

static void add_last_resort(Adviser *adviser, StepEstimate shortage)
{
    bool is_cpu = shortage.fullest.kind == DEVICE_CPU;
    double fixed_bytes = is_cpu ? least_process_bytes() : device_allowance(shortage.fullest.kind);
    if (shortage.memory > fixed_bytes)
        text_printf(&adviser->lines, "%smake the net or its samples smaller",
                    adviser->lines.size ? "\nor " : "");
    else
        text_printf(&adviser->lines, "%sno net fits in %s, since %s is set aside for the %s",
                    adviser->lines.size ? "\n" : "", format_bytes(shortage.memory).text,
                    format_bytes(fixed_bytes).text, is_cpu ? "program" : "driver");
}

const char *advise_on_memory(Arena *arena, const Scenario *scenario, const Plan *plan, const Budget *budgets)
{
    StepEstimate shortage =
        estimate_memory(plan, budgets, scenario->cluster, scenario->placement.memory_limit);
    const Budget *budget = budget_on(plan, budgets, shortage.fullest);
    Adviser adviser = {.scenario = scenario};
    Error ignored;
    adviser.blueprint =
        blueprint_make(&adviser.scratch, scenario->net, &scenario->recipe, &scenario->placement, &ignored);
    if (adviser.blueprint) {
        bool is_auto = awaits_choice(adviser.blueprint);
        try_lifting_settings(&adviser, is_auto, budget->working_bytes > shortage.bytes - shortage.memory);
        if (!adviser.lines.size)
            try_more_devices(&adviser, is_auto, memory_use(shortage));
    }
    bool is_hopeless = !adviser.lines.size;
    try_higher_limit(&adviser, plan, budgets, shortage);
    if (is_hopeless)
        add_last_resort(&adviser, shortage);
    const char *advice = arena_string(arena, text_string(&adviser.lines));
    text_free(&adviser.lines);
    arena_free(&adviser.scratch);
    return advice;
}
