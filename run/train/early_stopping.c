#include "run/train/early_stopping.h"

#include <math.h>

#include "run/record.h"

bool check_monitored_metric(const Setup *setup, const Json *record, Error *error)
{
    const char *metric = setup->model->recipe.early_stopping.metric;
    return !isnan(record_number(record, metric)) ||
           fail(error, STATUS_FILE,
                "early stopping watches '%s', but no sample of the eval split counts towards it; give "
                "data.eval labels that are not ignored",
                metric);
}

bool beats_best(const Setup *setup, const Progress *progress, const Json *record)
{
    const char *metric = setup->model->recipe.early_stopping.metric;
    const Node *node = find_reported(setup->net, metric);
    double gain = record_number(record, metric) - record_number(progress->best, metric);
    return !progress->best || (node && node->op->role == ROLE_METRIC ? gain > 0 : gain < 0);
}

bool is_out_of_patience(const Setup *setup, const Progress *progress)
{
    const EarlyStopping *stopping = &setup->model->recipe.early_stopping;
    return stopping->metric && progress->misses && progress->misses >= stopping->patience;
}

const Json *best_if_not_latest(const Setup *setup, const Progress *progress)
{
    const Json *last = progress->last[SPLIT_EVAL];
    if (!setup->model->recipe.early_stopping.metric || step_of(progress->best) == progress->step)
        return NULL;
    return step_of(last) == progress->step && beats_best(setup, progress, last) ? NULL : progress->best;
}
