#include "run/infer/trivial_guess.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "data/classes.h"
#include "graph/ops/ops.h"
#include "run/infer/host_metrics.h"
#include "run/infer/input_scan.h"
#include "run/infer/output_info.h"

/* Past this many values, the mean stands in for the median. */
enum { MOST_SORTED = 1 << 22 };

typedef struct {
    double value, weight;
} Weighted;

typedef struct Guesser Guesser;

typedef struct {
    const Op *op;
    TrivialGuess (*guess)(const Guesser *guesser);
    /* NULL, or the term for a difference from the target, which a second pass sums. */
    double (*term)(const Node *node, double difference);
    bool wants_median;
} GuessRule;

struct Guesser {
    const GuessRule *rule;
    const Node *node;
    Arena *arena;
    const InputSpec *target;
    MetricLayout layout;
    ScannedInput *targets, *weights; /* the second may be NULL */
    bool marks_gaps;                 /* the weights are 1 minus those values */
    /* For classes: */
    int64_t classes, ignored;
    double *class_weights; /* [columns, classes] */
    /* For numbers, by column: */
    NumberTotals *totals;
    Weighted *values; /* NULL, or [positions, rows] */
    int64_t rows;
    double *constants, *term_sums;
};

static double total_weight(const Guesser *guesser)
{
    double total = 0;
    for (int64_t k = 0; k < guesser->classes; k++)
        total += guesser->class_weights[k];
    return total;
}

static int64_t commonest_class(const Guesser *guesser)
{
    int64_t best = 0;
    for (int64_t k = 1; k < guesser->classes; k++)
        best = guesser->class_weights[k] > guesser->class_weights[best] ? k : best;
    return best;
}

static const char *describe_class(const Guesser *guesser, int64_t number)
{
    if (guesser->layout.columns > 1)
        return "always every label";
    if (!guesser->target->class_names.count)
        return arena_printf(guesser->arena, "always class %" PRId64, number);
    return arena_printf(guesser->arena, "always '%s'", class_name(guesser->arena, guesser->target, number));
}

static int compare_values(const void *a, const void *b)
{
    double first = ((const Weighted *)a)->value, second = ((const Weighted *)b)->value;
    return (first > second) - (first < second);
}

static TrivialGuess guess_accuracy(const Guesser *guesser)
{
    int64_t top_k = node_int(guesser->node, "top_k");
    Weighted *sorted = arena_new(guesser->arena, Weighted, guesser->classes);
    for (int64_t k = 0; k < guesser->classes; k++)
        sorted[k].value = guesser->class_weights[k];
    qsort(sorted, (size_t)guesser->classes, sizeof *sorted, compare_values);
    double right = 0;
    for (int64_t k = guesser->classes - top_k; k < guesser->classes; k++)
        right += sorted[k].value;
    return (TrivialGuess){right / total_weight(guesser),
                          top_k == 1
                              ? describe_class(guesser, commonest_class(guesser))
                              : arena_printf(guesser->arena, "the %" PRId64 " commonest classes", top_k)};
}

/* The loss is -Σ mass · log(p) / divisor, which is least where p is each class's share of the masses. */
static TrivialGuess guess_cross_entropy(const Guesser *guesser)
{
    Setting factors = node_setting(guesser->node, "class_weights");
    double smoothing = node_number(guesser->node, "label_smoothing");
    double spread = smoothing * total_weight(guesser) / (double)guesser->layout.logits;
    double divisor = 0, all = 0, sum = 0;
    for (int64_t k = 0; k < guesser->layout.logits; k++) {
        double factor = factors.count ? factors.numbers[k] : 1;
        double mass = factor * ((1 - smoothing) * guesser->class_weights[k] + spread);
        divisor += factor * guesser->class_weights[k];
        all += mass;
        sum += mass > 0 ? mass * log(mass) : 0;
    }
    return (TrivialGuess){(all * log(all) - sum) / divisor, "the classes' shares"};
}

/* Where only class 1 is scored, any other answer gets 0. */
static TrivialGuess guess_overlap(const Guesser *guesser)
{
    const Op *op = guesser->node->op;
    bool is_positive = guesser->layout.columns > 1 || (op == &op_f1 && guesser->classes == 2);
    int64_t answer = is_positive ? 1 : commonest_class(guesser);
    Accumulator accumulator = accumulator_make(guesser->arena, op, guesser->layout, 0);
    for (int64_t k = 0; k < guesser->layout.columns * guesser->classes; k++)
        if (guesser->class_weights[k] != 0)
            observe_class(&accumulator, k / guesser->classes, k % guesser->classes, answer,
                          guesser->class_weights[k]);
    return (TrivialGuess){accumulator_result(&accumulator), describe_class(guesser, answer)};
}

static const char *describe_constants(const Guesser *guesser)
{
    const char *statistic = guesser->values ? "median" : "mean";
    if (guesser->layout.columns > 1)
        return arena_printf(guesser->arena, "each value's %s", statistic);
    /* A loss sees the target normalised, and that number would mean nothing to a user. */
    return guesser->node->op->is_host_metric
               ? arena_printf(guesser->arena, "the %s, %.6g", statistic, *guesser->constants)
               : arena_printf(guesser->arena, "the %s", statistic);
}

static double entropy_term(double share)
{
    return share > 0 ? -share * log(share) : 0;
}

static double column_score(const Guesser *guesser, int64_t column)
{
    NumberTotals totals = guesser->totals[column];
    if (guesser->rule->term)
        return guesser->term_sums[column] / totals.weight;
    if (guesser->node->op == &op_bce_with_logits)
        return entropy_term(totals.mean) + entropy_term(1 - totals.mean);
    double variance = totals.deviations / totals.weight;
    if (guesser->node->op == &op_r2)
        return variance == 0;
    return guesser->node->op == &op_rmse ? sqrt(variance) : variance;
}

static TrivialGuess guess_numbers(const Guesser *guesser)
{
    double sum = 0, count = 0;
    for (int64_t column = 0; column < guesser->layout.columns; column++) {
        if (guesser->totals[column].count > (guesser->node->op == &op_r2)) {
            sum += column_score(guesser, column);
            count++;
        }
    }
    return (TrivialGuess){sum / count, guesser->node->op == &op_bce_with_logits
                                           ? "the classes' shares"
                                           : describe_constants(guesser)};
}

static double absolute_term(const Node *node, double difference)
{
    (void)node;
    return fabs(difference);
}

static double huber_term(const Node *node, double difference)
{
    double delta = node_number(node, "delta"), size = fabs(difference);
    return size < delta ? 0.5 * size * size : delta * (size - 0.5 * delta);
}

static const GuessRule rules[] = {
    {&op_cross_entropy, .guess = guess_cross_entropy},
    {&op_accuracy, .guess = guess_accuracy},
    {&op_f1, .guess = guess_overlap},
    {&op_iou, .guess = guess_overlap},
    {&op_bce_with_logits, .guess = guess_numbers},
    {&op_mse_loss, .guess = guess_numbers},
    {&op_rmse, .guess = guess_numbers},
    {&op_r2, .guess = guess_numbers},
    {&op_huber_loss, guess_numbers, .term = huber_term},
    {&op_l1_loss, guess_numbers, absolute_term, .wants_median = true},
    {&op_mae, guess_numbers, absolute_term, .wants_median = true},
};

typedef VEC(Guesser) GuesserVec;

/* The input X of a formula `1 - X`, which is how an input `as: missing` becomes weights; or NONE. */
static int complemented_input(Arena *arena, const Net *net, ValueId value)
{
    vec_each (const Node, node, net->block.nodes) {
        if (node->op != &op_formula || node->out.items[0] != value || node->in.count != 1)
            continue;
        const char *text = setting_text(arena, node_setting(node, "value"));
        int end = 0;
        (void)sscanf(text, "%*[^:]: 1 - %*[A-Za-z0-9_.] %n", &end);
        return end && !text[end] ? input_behind(net, node->in.items[0]) : NONE;
    }
    return NONE;
}

static void add_guesser(const Setup *setup, const GuessRule *rule, const Node *node, InputScan *scan,
                        GuesserVec *guessers)
{
    int target = input_behind(setup->net, node->in.items[1]);
    int weights = node->in.count > 2 ? input_behind(setup->net, node->in.items[2]) : NONE;
    bool marks_gaps = node->in.count > 2 && weights == NONE;
    if (marks_gaps)
        weights = complemented_input(scan->arena, setup->net, node->in.items[2]);
    if (target == NONE || (node->in.count > 2 && weights == NONE))
        return;
    Arena *arena = scan->arena;
    MetricLayout layout = pooled_layout(setup, node);
    bool has_classes = scores_classes(node);
    Guesser guesser = {rule,
                       node,
                       arena,
                       &setup->model->data.inputs.items[target],
                       layout,
                       scan_input(scan, target, node->op->is_host_metric && !has_classes),
                       weights == NONE ? NULL : scan_input(scan, weights, false),
                       marks_gaps,
                       .rows = dataset_rows(scan->dataset)};
    if (has_classes) {
        guesser.classes = max_i64(layout.logits, 2);
        guesser.ignored = node_int(node, "ignore_index");
        guesser.class_weights =
            arena_allocate(arena, (size_t)(layout.columns * guesser.classes), sizeof(double));
    } else {
        guesser.totals = arena_new(arena, NumberTotals, layout.columns);
        guesser.constants = arena_new(arena, double, layout.columns);
        guesser.term_sums = arena_new(arena, double, layout.columns);
        if (rule->wants_median && layout.positions <= MOST_SORTED / guesser.rows)
            guesser.values = arena_new(arena, Weighted, layout.positions * guesser.rows);
    }
    vec_push(arena, guessers, guesser);
}

static double weight_at(const Guesser *guesser, int64_t position)
{
    const ScannedInput *weights = guesser->weights;
    double weight = weights ? weights->row[weights->elements > 1 ? position : 0] : 1;
    return guesser->marks_gaps ? 1 - weight : weight;
}

static void count_row(void *context, int64_t row)
{
    vec_each (const Guesser, guesser, *(GuesserVec *)context) {
        for (int64_t k = 0; k < guesser->layout.positions; k++) {
            double target = guesser->targets->row[k], weight = weight_at(guesser, k);
            if (guesser->values)
                guesser->values[k * guesser->rows + row] = (Weighted){target, weight};
            if (guesser->totals) {
                observe_number(&guesser->totals[column_of(guesser->layout, k)], target, target, weight);
                continue;
            }
            int64_t number =
                class_of_target(target, !guesser->target->classes, guesser->classes, guesser->ignored);
            if (number != NONE)
                guesser->class_weights[column_of(guesser->layout, k) * guesser->classes + number] += weight;
        }
    }
}

/* Between two middle values, as of an even number of samples, it is their mean. */
static double weighted_median(Weighted *values, int64_t count, double weight)
{
    qsort(values, (size_t)count, sizeof *values, compare_values);
    int64_t low = 0, high = count - 1;
    for (double below = values[low].weight; below < weight / 2 && low < count - 1;)
        below += values[++low].weight;
    for (double above = values[high].weight; above < weight / 2 && high > 0;)
        above += values[--high].weight;
    return (values[low].value + values[high].value) / 2;
}

static void choose_constants(const Guesser *guesser)
{
    int64_t count = guesser->layout.inner * guesser->rows;
    for (int64_t k = 0; guesser->totals && k < guesser->layout.columns; k++)
        guesser->constants[k] =
            guesser->values ? weighted_median(guesser->values + k * count, count, guesser->totals[k].weight)
                            : guesser->totals[k].mean;
}

static void score_row(void *context, int64_t row)
{
    (void)row;
    vec_each (const Guesser, guesser, *(GuesserVec *)context)
        for (int64_t k = 0; guesser->rule->term && k < guesser->layout.positions; k++) {
            int64_t column = column_of(guesser->layout, k);
            double difference = guesser->targets->row[k] - guesser->constants[column];
            guesser->term_sums[column] +=
                weight_at(guesser, k) * guesser->rule->term(guesser->node, difference);
        }
}

/* If they do not, as in a single row, a constant taken from them is perfect and sets no bar. */
static bool targets_vary(const Guesser *guesser)
{
    for (int64_t column = 0; column < guesser->layout.columns; column++) {
        int64_t present = 0;
        for (int64_t k = 0; k < guesser->classes; k++)
            present += guesser->class_weights[column * guesser->classes + k] != 0;
        if (guesser->totals ? guesser->totals[column].deviations != 0 : present > 1)
            return true;
    }
    return false;
}

const TrivialGuess *find_trivial_guesses(Setup *setup, int threads, Error *error)
{
    Arena scratch = {0};
    InputScan scan = {&scratch, setup->data[SPLIT_EVAL], .threads = threads};
    GuesserVec guessers = {0};
    TrivialGuess *guesses = arena_new(&setup->arena, TrivialGuess, setup->net->layers.count);
    vec_each (const Node, node, setup->net->block.nodes) {
        guesses[node->layer] =
            node->op == &op_auc ? (TrivialGuess){0.5, "any constant"} : (TrivialGuess){.score = NAN};
        for (const GuessRule *rule = rules; rule < rules + COUNT_OF(rules); rule++)
            if (rule->op == node->op)
                add_guesser(setup, rule, node, &scan, &guessers);
    }
    bool ok = scan_rows(&scan, count_row, &guessers, error), has_terms = false;
    vec_each (const Guesser, guesser, guessers) {
        choose_constants(guesser);
        has_terms |= guesser->rule->term != NULL;
    }
    ok = ok && (!has_terms || scan_rows(&scan, score_row, &guessers, error));
    vec_each (const Guesser, guesser, guessers) {
        if (!targets_vary(guesser))
            continue;
        TrivialGuess guess = guesser->rule->guess(guesser);
        guesses[guesser->node->layer] =
            (TrivialGuess){guess.score, arena_string(&setup->arena, guess.answer)};
    }
    arena_free(&scratch);
    return ok ? guesses : NULL;
}
