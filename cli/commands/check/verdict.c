#include "cli/commands/check/verdict.h"

#include <math.h>

#include "cli/commands/check/choice_report.h"
#include "graph/dump/device_list.h"

Verdict reach_verdict(const Setup *setup, const Budget *budgets, bool is_within_limits)
{
    const Plan *plan = setup_main_plan(setup);
    double limit = setup->model->placement.memory_limit;
    PlaceId fullest = 0;
    for (PlaceId place = 0; place < plan->places.count; place++)
        fullest = budget_bytes(&budgets[place]) > budget_bytes(&budgets[fullest]) ? place : fullest;
    double bytes = budget_bytes(&budgets[fullest]);
    Verdict verdict = {is_within_limits,
                       bytes,
                       {.seconds = NAN,
                        .fullest = plan->places.items[fullest],
                        .bytes = bytes,
                        .memory = limit > 0 ? limit : INFINITY}};
    if (setup->choice)
        verdict.estimate = setup->choice->candidates.items[setup->choice->nearest].estimate;
    else if (setup->cluster)
        verdict.estimate = estimate_plan(plan, budgets, setup->cluster, limit);
    return verdict;
}

bool verdict_fits(Verdict verdict)
{
    return verdict.is_within_limits && verdict.estimate.bytes <= verdict.estimate.memory;
}

static void describe_fit(Text *out, const Plan *plan, Verdict verdict)
{
    StepEstimate estimate = verdict.estimate;
    if (!verdict_fits(verdict))
        text_printf(out, "It does not fit: ");
    else
        text_printf(out, isfinite(estimate.memory) ? "It fits: " : "No memory limit is given; ");
    text_printf(out, plan->places.count > 1 ? "the fullest device, %s," : "%s",
                format_place(estimate.fullest, plan->ranks).text);
    text_printf(out, " needs %s", format_bytes(estimate.bytes).text);
    if (isfinite(estimate.memory))
        text_printf(out, " of its %s", format_bytes(estimate.memory).text);
    text_printf(out, ".\n");
}

/* From the layers' devices, since pins and stages may overrule the strategy. */
static void describe_division(Text *out, const Setup *setup)
{
    const Blueprint *blueprint = setup->blueprint;
    Arena scratch = {0};
    VEC(ShareVec) stages = {0};
    int ways = 1, members = 1;
    for (int layer = 0; layer < blueprint->net->layers.count; layer++) {
        ShareVec shares = blueprint->shares[layer];
        bool is_known = !shares.count || layer < blueprint->net->input_count;
        vec_each (const ShareVec, stage, stages)
            is_known |= shares_equal(*stage, shares);
        if (is_known)
            continue;
        vec_push(&scratch, &stages, shares);
        ways = (int)max_i64(ways, shares.count);
        members = (int)max_i64(members, share_size(shares.items));
    }
    if (stages.count > 1)
        text_printf(out, "%d stages, ", stages.count);
    if (ways > 1)
        text_printf(out, "%s %d ways, ", blueprint->shards_state ? "sharded" : "data parallel", ways);
    if (members > 1)
        text_printf(out, "tensor parallel %d ways, ", members);
    arena_free(&scratch);
}

static void describe_placement(Text *out, Setup *setup, const Plan *plan)
{
    const bool *is_busy = busy_places(&setup->arena, plan);
    IntVec busy = {0};
    for (PlaceId place = 0; place < plan->places.count; place++)
        if (is_busy[place] || plan->places.count == 1)
            vec_push(&setup->arena, &busy, place);
    text_printf(out, "The placement%s is ",
                setup->choice && setup->choice->winner != NONE ? " that `auto` chose" : "");
    describe_division(out, setup);
    text_printf(out, "on %s",
                list_places((DeviceLister){&setup->arena, plan->places, plan->ranks, true}, busy));
    int microbatches = setup->blueprint->recipe->microbatches;
    if (microbatches > 1)
        text_printf(out, ", in %s microbatches", format_count(microbatches).text);
    text_printf(out, "%s.\n", plan_recomputes(plan) ? ", with recomputation" : "");
}

void describe_verdict(Text *out, Setup *setup, Verdict verdict)
{
    const Plan *plan = setup_main_plan(setup);
    describe_fit(out, plan, verdict);
    describe_placement(out, setup, plan);
    if (!isnan(verdict.estimate.seconds))
        text_printf(out, "By simulation, the step takes %s.\n", format_step(verdict.estimate.seconds).text);
    text_printf(out, "\n");
}
