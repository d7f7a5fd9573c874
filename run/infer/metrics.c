#include "run/infer/metrics.h"

#include <math.h>
#include <stdlib.h>

#include "graph/ops/ops.h"

bool scores_classes(const Node *node)
{
    return op_attribute_index(node->op, "dim") != NONE;
}

MetricLayout metric_layout(const Net *net, const Node *node)
{
    Shape x = node_input(&net->block, node, 0)->shape;
    int64_t positions = shape_elements(shape_of_sample(node_input(&net->block, node, 1)->shape));
    if (!scores_classes(node))
        return (MetricLayout){positions, .columns = positions, .logits = 1, .inner = 1};
    if (!node_setting(node, "dim").count)
        return (MetricLayout){positions, .columns = 1, .logits = 1, .inner = 1};
    int dim = (int)node_int(node, "dim");
    int64_t logits = shape_elements(shape_of_sample(x)) / positions;
    return (MetricLayout){positions, x.dims[dim] / logits, logits, shape_product(x, dim + 1, x.rank)};
}

void observe_class(Accumulator *accumulator, int64_t column, int64_t actual, int64_t predicted, double weight)
{
    ClassTotals *totals = accumulator->class_totals + column * accumulator->classes;
    totals[actual].actual += weight;
    totals[predicted].predicted += weight;
    totals[actual].correct += actual == predicted ? weight : 0;
    totals[actual].occurs = totals[predicted].occurs = true;
}

void observe_score(Accumulator *accumulator, int64_t column, bool is_positive, double score, double weight)
{
    accumulator->ranked[column * accumulator->capacity + accumulator->ranked_counts[column]++] =
        (RankedSample){score, (float)weight, is_positive};
}

/* West's weighted form of Welford's algorithm, under which a constant target has no deviation at all. */
void observe_number(NumberTotals *column, double actual, double predicted, double weight)
{
    if (weight == 0)
        return;
    double step = actual - column->mean, error = predicted - actual;
    column->count++;
    column->weight += weight;
    column->mean += step * (weight / column->weight);
    column->deviations += weight * step * (actual - column->mean);
    column->absolute_errors += weight * fabs(error);
    column->squared_errors += weight * error * error;
}

static double f1_of(ClassTotals totals)
{
    return totals.correct != 0 ? 2 * totals.correct / (totals.actual + totals.predicted) : 0;
}

static double iou_of(ClassTotals totals)
{
    return totals.correct != 0 ? totals.correct / (totals.actual + totals.predicted - totals.correct) : 0;
}

/* The macro mean: over the classes that occur, or over each column's class 1. */
static double mean_over_classes(const Accumulator *accumulator, double (*score)(ClassTotals),
                                bool only_positives)
{
    double sum = 0, count = 0, weight = 0;
    for (int64_t k = 0; k < accumulator->layout.columns * accumulator->classes; k++) {
        ClassTotals totals = accumulator->class_totals[k];
        weight += totals.actual;
        if (only_positives ? k % 2 : totals.occurs) {
            sum += score(totals);
            count++;
        }
    }
    return weight != 0 ? sum / count : NAN;
}

static double f1_result(Accumulator *accumulator)
{
    return mean_over_classes(accumulator, f1_of, accumulator->classes == 2);
}

static double iou_result(Accumulator *accumulator)
{
    return mean_over_classes(accumulator, iou_of, accumulator->layout.columns > 1);
}

static int compare_scores(const void *a, const void *b)
{
    double first = ((const RankedSample *)a)->score, second = ((const RankedSample *)b)->score;
    return (first > second) - (first < second);
}

/* The Mann-Whitney statistic: the share of pairs of a positive and a negative that are in order. A tie counts
 * half. */
static double area_under_curve(RankedSample *samples, int64_t count)
{
    qsort(samples, (size_t)count, sizeof *samples, compare_scores);
    double negatives = 0, positives = 0, ordered = 0;
    for (int64_t begin = 0, end = 0; begin < count; begin = end) {
        double tied[2] = {0};
        for (; end < count && samples[end].score == samples[begin].score; end++)
            tied[samples[end].is_positive] += samples[end].weight;
        ordered += tied[true] * (negatives + tied[false] / 2);
        negatives += tied[false];
        positives += tied[true];
    }
    return negatives != 0 && positives != 0 ? ordered / (negatives * positives) : NAN;
}

static double auc_result(Accumulator *accumulator)
{
    double sum = 0;
    for (int64_t column = 0; column < accumulator->layout.columns; column++)
        sum += area_under_curve(accumulator->ranked + column * accumulator->capacity,
                                accumulator->ranked_counts[column]);
    return sum / (double)accumulator->layout.columns;
}

/* Over those with enough samples. */
static double mean_over_columns(const Accumulator *accumulator, double (*score)(NumberTotals), int64_t fewest)
{
    double sum = 0, count = 0;
    for (int64_t column = 0; column < accumulator->layout.columns; column++) {
        if (accumulator->number_totals[column].count >= fewest) {
            sum += score(accumulator->number_totals[column]);
            count++;
        }
    }
    return count != 0 ? sum / count : NAN;
}

static double mae_of(NumberTotals totals)
{
    return totals.absolute_errors / totals.weight;
}

static double rmse_of(NumberTotals totals)
{
    return sqrt(totals.squared_errors / totals.weight);
}

/* Of a constant target, 1 if it is met exactly, else 0. */
static double r2_of(NumberTotals totals)
{
    return totals.deviations != 0 ? 1 - totals.squared_errors / totals.deviations
                                  : totals.squared_errors == 0;
}

static double mae_result(Accumulator *accumulator)
{
    return mean_over_columns(accumulator, mae_of, 1);
}

static double rmse_result(Accumulator *accumulator)
{
    return mean_over_columns(accumulator, rmse_of, 1);
}

static double r2_result(Accumulator *accumulator)
{
    return mean_over_columns(accumulator, r2_of, 2);
}

typedef struct {
    const Op *op;
    Observed observed;
    double (*result)(Accumulator *accumulator);
    const char *why_no_value;
} Metric;

static const char NO_SAMPLES[] = "no sample of the eval split counts towards it";
static const char NO_FINITE_ERROR[] = "it needs a sample that counts, and predictions that are finite";

static const Metric metrics[] = {
    {&op_auc, OBSERVES_SCORES, auc_result,
     "the eval split must have samples of both classes, for every label"},
    {&op_f1, OBSERVES_CLASSES, f1_result, NO_SAMPLES},
    {&op_iou, OBSERVES_CLASSES, iou_result, NO_SAMPLES},
    {&op_mae, OBSERVES_NUMBERS, mae_result, NO_FINITE_ERROR},
    {&op_rmse, OBSERVES_NUMBERS, rmse_result, NO_FINITE_ERROR},
    {&op_r2, OBSERVES_NUMBERS, r2_result, "it needs two samples that count, and predictions that are finite"},
};

/* The op is a host metric. */
static const Metric *metric_of(const Op *op)
{
    const Metric *metric = metrics;
    while (metric->op != op)
        metric++;
    return metric;
}

double accumulator_bytes(const Op *op, MetricLayout layout, int64_t rows)
{
    switch (metric_of(op)->observed) {
    case OBSERVES_SCORES: return (double)rows * (double)layout.positions * sizeof(RankedSample);
    case OBSERVES_NUMBERS: return (double)layout.columns * sizeof(NumberTotals);
    case OBSERVES_CLASSES: break;
    }
    return (double)(layout.columns * max_i64(layout.logits, 2)) * sizeof(ClassTotals);
}

Accumulator accumulator_make(Arena *arena, const Op *op, MetricLayout layout, int64_t rows)
{
    Accumulator accumulator = {op, metric_of(op)->observed, layout, .classes = max_i64(layout.logits, 2)};
    if (accumulator.observed == OBSERVES_CLASSES) {
        accumulator.class_totals = arena_new(arena, ClassTotals, layout.columns * accumulator.classes);
    } else if (accumulator.observed == OBSERVES_NUMBERS) {
        accumulator.number_totals = arena_new(arena, NumberTotals, layout.columns);
    } else {
        accumulator.capacity = rows * (layout.positions / layout.columns);
        accumulator.ranked = arena_new(arena, RankedSample, layout.columns * accumulator.capacity);
        accumulator.ranked_counts = arena_new(arena, int64_t, layout.columns);
    }
    return accumulator;
}

double accumulator_result(Accumulator *accumulator)
{
    return accumulator->has_met_nan ? NAN : metric_of(accumulator->op)->result(accumulator);
}

const char *why_no_value(const Op *op)
{
    return op->is_host_metric ? metric_of(op)->why_no_value : NO_SAMPLES;
}
