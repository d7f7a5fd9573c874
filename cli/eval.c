#include "cli/commands.h"
#include "cli/console.h"
#include "run/evaluate.h"

bool command_eval(Setup *setup, const Options *options, Error *error)
{
    if (options->wants_dump)
        return print_graph(setup, (PlanRequest){.kind = PLAN_EVAL}, options, error);
    if (!expectations_check_keys(options->expectations, setup->net, SPLIT_EVAL, error))
        return false;
    Json *record = run_evaluation(setup, &options->launch, options->weights, error);
    if (!record)
        return false;
    print_record(record, options->wants_json);
    bool ok = expectations_judge(options->expectations, record, error);
    json_free(record);
    return ok;
}
