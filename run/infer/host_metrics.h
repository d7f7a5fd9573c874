/* Metrics that are no mean of terms on the devices. The eval plan hands their inputs to rank 0, which
 * accumulates them in the order of the rows; so the arithmetic is the same on any placement. */
#pragma once

#include "run/infer/collector.h"
#include "run/infer/metrics.h"

typedef struct HostMetrics HostMetrics;

/* As metric_layout, but all steps of one column of a series count as that column's samples. */
MetricLayout pooled_layout(const Setup *setup, const Node *node);

/* Adds what they read to an eval plan's outputs, in the setup's arena. */
void host_metrics_request(Setup *setup, IntVec *outputs);
/* Once the data is open: refuses a split that is past a limit, and warns of a metric that would mislead. */
bool host_metrics_check(const Setup *setup, Error *error);

/* For one pass over the eval split, whose outputs the collector gets. */
HostMetrics *host_metrics_begin(const Collector *collector);
void host_metrics_add(HostMetrics *metrics, const StepOrder *order);
/* Sets their entries of `totals`, which is by layer, and frees them. */
void host_metrics_end(HostMetrics *metrics, MetricSum *totals);
