#include "cli/commands.h"

bool print_graph(const Setup *setup, PlanRequest request, const Options *options, Error *error)
{
    const Plan *plan = plan_build(setup->blueprint, request, options->dump_stage, error);
    if (!plan)
        return false;
    Text text = {0};
    dump_plan(plan, options->wants_json ? DUMP_JSON : options->dump_format, &text);
    fputs(text_string(&text), stdout);
    text_free(&text);
    return true;
}
