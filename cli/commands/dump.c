#include "cli/commands/commands.h"
#include "run/placement.h"

bool print_graph(Setup *setup, PlanRequest request, const Options *options, Error *error)
{
    if (options->dump_stage >= STAGE_PLACED &&
        !place_without_devices(setup, &options->session, request, error))
        return false;
    const Plan *plan = setup->choice && setup->choice->plan && options->dump_stage == STAGE_FINAL
                           ? setup->choice->plan
                           : plan_build(setup->blueprint, request, options->dump_stage, error);
    if (!plan)
        return false;
    Text text = {0};
    dump_plan(plan, options->wants_json ? DUMP_JSON : options->dump_format, &text);
    fputs(text_string(&text), stdout);
    text_free(&text);
    return true;
}
