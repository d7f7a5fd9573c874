/* The arithmetic of auc, f1, iou, mae, rmse and r2, with scikit-learn's conventions. An accumulator takes a
 * split's observations one by one. Each belongs to a column: one of several labels, or of several numbers. */
#pragma once

#include "graph/net.h"

/* What a metric needs of a prediction. */
typedef enum { OBSERVES_CLASSES, OBSERVES_SCORES, OBSERVES_NUMBERS } Observed;

/* Of the weights of one class's observations. */
typedef struct {
    double actual, predicted, correct;
    bool occurs; /* as either, even with no weight */
} ClassTotals;

typedef struct {
    double score;
    float weight;
    bool is_positive;
} RankedSample;

typedef struct {
    int64_t count;
    double weight, mean, deviations; /* of the targets; the last is the sum of their squares */
    double absolute_errors, squared_errors;
} NumberTotals;

/* How a sample's positions, which are its target's elements, lie in its prediction: that is [outer, width,
 * inner]. Along the width are the logits of one position's classes, or one value of each column. */
typedef struct {
    int64_t positions, columns;
    int64_t logits; /* of one position */
    int64_t inner;
} MetricLayout;

typedef struct {
    const Op *op;
    Observed observed;
    MetricLayout layout;
    int64_t classes;
    /* One of these three is used: */
    ClassTotals *class_totals;   /* [columns, classes] */
    RankedSample *ranked;        /* [columns, capacity] */
    NumberTotals *number_totals; /* [columns] */
    int64_t capacity, *ranked_counts;
    bool has_met_nan;
} Accumulator;

/* Both take any loss or metric that has a target. */
bool scores_classes(const Node *node);
MetricLayout metric_layout(const Net *net, const Node *node);

static inline int64_t column_of(MetricLayout layout, int64_t position)
{
    return layout.columns == 1 ? 0 : position / layout.inner % layout.columns;
}

/* The class that a target's element stands for, or NONE if it does not count. */
static inline int64_t class_of_target(double target, bool is_float, int64_t classes, int64_t ignored)
{
    if (target == (double)ignored)
        return NONE;
    if (is_float)
        return target >= 0.5;
    return target >= 0 && target < (double)classes ? (int64_t)target : NONE;
}

/* What accumulator_make takes for a split of this many rows. Only auc's grows with them. */
double accumulator_bytes(const Op *op, MetricLayout layout, int64_t rows);
Accumulator accumulator_make(Arena *arena, const Op *op, MetricLayout layout, int64_t rows);

/* Call the one that `observed` names. */
void observe_class(Accumulator *accumulator, int64_t column, int64_t actual, int64_t predicted,
                   double weight);
void observe_score(Accumulator *accumulator, int64_t column, bool is_positive, double score, double weight);
void observe_number(NumberTotals *column, double actual, double predicted, double weight);

/* NaN if it has no value. May reorder the observations. */
double accumulator_result(Accumulator *accumulator);

/* For a loss or metric that has no value over the eval split, as in "it needs two samples". */
const char *why_no_value(const Op *op);
