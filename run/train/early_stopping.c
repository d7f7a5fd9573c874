#include "run/train/early_stopping.h"

#include <math.h>

#include "run/infer/metrics.h"
#include "run/record.h"

bool check_monitored_metric(const Setup *setup, const Json *record, Error *error)
{
    const char *metric = setup->model->recipe.early_stopping.metric;
    const Node *node = find_reported(setup->net, metric);
    if (!isnan(record_number(record, metric)))
        return true;
    if (node && node->op->is_host_metric)
        return fail(
            error, STATUS_FILE,
            "early stopping watches '%s', which has no value: %s; change data.eval, or watch the loss",
            metric, why_no_value(node->op));
    return fail(error, STATUS_FILE,
                "early stopping watches '%s', but no sample of the eval split counts towards it; give "
                "data.eval labels that are not ignored",
                metric);
}

bool beats_best(const Setup *setup, const Progress *progress, const Json *record)
{
    if (!progress->best)
        return true;
    const char *metric = setup->model->recipe.early_stopping.metric;
    const Node *node = find_reported(setup->net, metric);
    bool higher_is_better = node && node_prefers_higher(node);
    double change = record_number(record, metric) - record_number(progress->best, metric);
    return higher_is_better ? change > 0 : change < 0;
}

bool is_out_of_patience(const Setup *setup, const Progress *progress)
{
    const EarlyStopping *stopping = &setup->model->recipe.early_stopping;
    return stopping->metric && progress->misses && progress->misses >= stopping->patience;
}

const Json *best_if_not_latest(const Setup *setup, const Progress *progress)
{
    const Json *last = progress->last[SPLIT_EVAL];
    if (!setup->model->recipe.early_stopping.metric || record_step(progress->best) == progress->step)
        return NULL;
    bool latest_wins = record_step(last) == progress->step && beats_best(setup, progress, last);
    return latest_wins ? NULL : progress->best;
}
