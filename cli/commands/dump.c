#include "cli/commands/commands.h"
#include "run/memory.h"
#include "run/placement.h"

bool print_graph(Setup *setup, PlanRequest request, const Options *options, Error *error)
{
    if (options->dump_stage >= STAGE_PLACED &&
        !place_without_devices(setup, &options->session, request, error))
        return false;
    /* Only the final plan shows what must be recomputed. */
    bool needs_final = options->dump_stage == STAGE_FINAL ||
                       (options->dump_stage >= STAGE_RECOMPUTED && has_memory_limit(setup));
    if (needs_final && !build_main_plan(setup, &options->session, request, error))
        return false;
    const Plan *plan = options->dump_stage == STAGE_FINAL
                           ? setup_main_plan(setup)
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
