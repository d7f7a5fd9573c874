#include "cli/commands/commands.h"
#include "cli/commands/eval_baselines.h"
#include "cli/commands/eval_classes.h"
#include "cli/terminal/console.h"
#include "run/infer/evaluate.h"

static void print_results(Setup *setup, Json *record, ComparisonVec comparisons, ConfusionVec confusions,
                          bool as_json)
{
    if (as_json && comparisons.count && !json_member(record, "baselines"))
        json_put(record, "baselines", comparisons_to_json(comparisons));
    if (as_json && confusions.count)
        json_put(record, "classifiers", confusions_to_json(setup, confusions));
    print_record(record, as_json);
    Text text = {0};
    if (!as_json)
        describe_comparisons(&text, comparisons);
    for (int k = 0; !as_json && k < confusions.count; k++)
        describe_confusion(&text, setup, &confusions.items[k]);
    fputs(text_string(&text), stdout);
    text_free(&text);
}

bool command_eval(Setup *setup, const Options *options, Error *error)
{
    ConfusionVec confusions;
    if (options->wants_dump)
        return print_graph(setup, evaluation_request(setup, &confusions), options, error);
    if (!expectations_check_keys(options->expectations, setup->net, &setup->model->data, SPLIT_EVAL, error))
        return false;
    double seconds;
    Json *record =
        run_evaluation(setup, &options->session, options->predict.data, &confusions, &seconds, error);
    if (!record)
        return false;
    int64_t tokens = count_split_tokens(setup->data[SPLIT_EVAL]);
    if (tokens)
        console_printf("evaluated %s\n", describe_tokens(tokens, seconds).text);
    ComparisonVec comparisons;
    bool ok = compare_with_baselines(setup, &options->session, record, &comparisons, error);
    if (ok)
        print_results(setup, record, comparisons, confusions, options->wants_json);
    ok = ok && expectations_check(options->expectations, record, error);
    json_free(record);
    return ok;
}
