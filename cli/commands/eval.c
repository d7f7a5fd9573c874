#include "cli/commands/commands.h"
#include "cli/commands/eval_classes.h"
#include "cli/terminal/console.h"
#include "run/infer/evaluate.h"

static void print_results(Setup *setup, Json *record, ConfusionVec confusions, bool as_json)
{
    if (as_json && confusions.count)
        json_put(record, "classifiers", confusions_to_json(setup, confusions));
    print_record(record, as_json);
    Text text = {0};
    for (int k = 0; !as_json && k < confusions.count; k++)
        describe_confusion(&text, setup, &confusions.items[k]);
    fputs(text_string(&text), stdout);
    text_free(&text);
}

bool command_eval(Setup *setup, const Options *options, Error *error)
{
    if (options->wants_dump) {
        PlanRequest request = {.kind = PLAN_EVAL};
        confusions_make(setup, &request.outputs);
        return print_graph(setup, request, options, error);
    }
    if (!expectations_check_keys(options->expectations, setup->net, &setup->model->data, SPLIT_EVAL, error))
        return false;
    ConfusionVec confusions;
    double seconds;
    Json *record =
        run_evaluation(setup, &options->session, options->predict.data, &confusions, &seconds, error);
    if (!record)
        return false;
    int64_t tokens = count_split_tokens(setup->data[SPLIT_EVAL]);
    if (tokens)
        console_printf("evaluated %s\n", describe_tokens(tokens, seconds).text);
    print_results(setup, record, confusions, options->wants_json);
    bool ok = expectations_check(options->expectations, record, error);
    json_free(record);
    return ok;
}
