/* Records: the lines of metrics.jsonl, as JSON objects. */
#pragma once

#include "base/json.h"
#include "engine/rank.h"
#include "graph/net.h"

/* In all of these, `totals` is indexed by layer. */

/* Each loss's mean times its weight, summed over those that had samples. NaN if none had. */
double total_loss(const Net *net, const MetricSum *totals);
/* NULL if there is none. Tests the sums: the mean of a loss without samples is NaN, but that is not
 * divergence. */
const Node *first_nonfinite_loss(const Net *net, const MetricSum *totals);

/* Holds only `split`. The caller frees it. */
Json *record_new(Split split);
/* Adds `loss`, then each loss and metric by name; null for one without samples. */
void record_add_means(Json *record, const Net *net, const MetricSum *totals);

/* NaN if the key is absent, or its value is not finite. */
double record_number(const Json *record, const char *key);

/* The loss or metric of this name; NULL for none, as for the total `loss` of several. */
const Node *find_reported(const Net *net, const char *name);
