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
    DumpView view = options->dump;
    view.format = options->wants_json ? DUMP_JSON : view.format;
    bool ok = dump_view(plan, view, &text, error);
    fputs(text_string(&text), stdout);
    text_free(&text);
    return ok;
}
