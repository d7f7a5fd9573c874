#include "run/infer/host_metrics.h"

#include <math.h>
#include <stdlib.h>

#include "base/machine.h"
#include "data/sample.h"
#include "data/source.h"
#include "run/infer/output_info.h"

enum { PREDICTION, TARGET, WEIGHTS, MOST_OPERANDS };
enum { MOST_RANKED = 100 * 1000 * 1000 };

typedef struct {
    int output; /* of the plan; NONE for weights that are not given */
    const Value *value;
    int64_t elements;
    const InputSpec *units; /* the input whose normalisation is undone, or NULL */
    int input;              /* NONE, or the input that it is, whose data has those units with no loss */
    double *numbers;        /* of the current row; logits are read in place */
} Operand;

typedef struct {
    const Node *node;
    Operand operands[MOST_OPERANDS];
    Accumulator accumulator;
} HostMetric;

struct HostMetrics {
    Arena arena;
    const Collector *collector;
    const Dataset *dataset;
    void *scratch;
    VEC(HostMetric) all;
};

MetricLayout pooled_layout(const Setup *setup, const Node *node)
{
    MetricLayout layout = metric_layout(setup->net, node);
    int target = scores_classes(node) ? NONE : input_behind(setup->net, node->in.items[TARGET]);
    if (target != NONE) {
        layout.inner = input_step_count(&setup->model->data.inputs.items[target]);
        layout.columns /= layout.inner;
    }
    return layout;
}

void host_metrics_request(Setup *setup, IntVec *outputs)
{
    vec_each (const Node, node, setup->net->block.nodes)
        for (int k = 0; node->op->is_host_metric && k < node->in.count; k++)
            ints_add_once(&setup->arena, outputs, node->in.items[k]);
}

/* Nothing tells how to take a computed target back to the data's units. */
static void warn_of_lost_units(const Setup *setup, const Node *node)
{
    const Net *net = setup->net;
    ValueId target = node->in.items[TARGET];
    if (scores_classes(node) || input_behind(net, target) != NONE)
        return;
    bool *is_read = allocate((size_t)net->block.values.count, sizeof *is_read);
    is_read[target] = true;
    net_mark_ancestors(net, is_read);
    const InputSpec *normalised = NULL;
    for (int k = 0; k < net->input_count; k++)
        if (is_read[net->block.nodes.items[k].out.items[0]] &&
            input_is_normalised(&setup->model->data.inputs.items[k]))
            normalised = &setup->model->data.inputs.items[k];
    free(is_read);
    if (normalised)
        add_note(setup->notes, NOTE_WARNING,
                 "'%s' is not in the data's units, since its target '%s' is computed from '%s', which is "
                 "normalised; make the target an input of its own",
                 node->name, net->block.values.items[target].name, normalised->name);
}

static bool check_size(const Setup *setup, const Node *node, Error *error)
{
    int64_t rows = dataset_rows(setup->data[SPLIT_EVAL]);
    double bytes = accumulator_bytes(node->op, pooled_layout(setup, node), rows);
    Span span = setup->net->layers.items[node->layer].span;
    if (bytes > (double)MOST_RANKED * sizeof(RankedSample))
        return fail_at(error, span,
                       "'%s' would hold %s for the eval split, past the limit of %s; use another metric, or "
                       "a smaller split",
                       node->name, format_bytes(bytes).text,
                       format_bytes((double)MOST_RANKED * sizeof(RankedSample)).text);
    return machine_grants((size_t)bytes) ||
           fail(error, STATUS_DEVICE,
                "out of memory: '%s' needs %s for the eval split; use another metric, or a smaller split",
                node->name, format_bytes(bytes).text);
}

bool host_metrics_check(const Setup *setup, Error *error)
{
    Label unreported = {""};
    vec_each (const Node, node, setup->net->block.nodes) {
        if (!node->op->is_host_metric)
            continue;
        if (!setup->data[SPLIT_EVAL])
            label_list_add(&unreported, node->name);
        else if (check_size(setup, node, error))
            warn_of_lost_units(setup, node);
        else
            return false;
    }
    if (*unreported.text)
        add_note(setup->notes, NOTE_INFO, "only evaluations report %s, and the model has no data.eval",
                 unreported.text);
    return true;
}

static Operand operand_make(HostMetrics *metrics, const Node *node, int index)
{
    if (index >= node->in.count)
        return (Operand){.output = NONE};
    const Setup *setup = metrics->collector->setup;
    const Net *net = setup->net;
    ValueId id = node->in.items[index];
    const Value *value = &net->block.values.items[id];
    Operand operand = {ints_find(metrics->collector->outputs, id), value,
                       shape_elements(shape_of_sample(value->shape)), .input = NONE};
    if (index != PREDICTION || !scores_classes(node))
        operand.numbers = arena_new(&metrics->arena, double, operand.elements);
    if (index == WEIGHTS || scores_classes(node))
        return operand;
    int own = index == TARGET ? input_behind(net, id) : input_number(&net->block, id);
    int units = own != NONE ? own : input_behind(net, node->in.items[TARGET]);
    operand.units = units == NONE ? NULL : &setup->model->data.inputs.items[units];
    /* Bytes lose nothing either, and may be a picture's, which is slow to read again. */
    if (own != NONE && !dataset_has_bytes(metrics->dataset, own))
        operand.input = own;
    return operand;
}

HostMetrics *host_metrics_begin(const Collector *collector)
{
    const Net *net = collector->setup->net;
    HostMetrics *metrics = allocate(1, sizeof *metrics);
    metrics->collector = collector;
    metrics->dataset = collector->setup->data[SPLIT_EVAL];
    vec_each (const Node, node, net->block.nodes) {
        if (!node->op->is_host_metric)
            continue;
        HostMetric metric = {node, .accumulator = accumulator_make(&metrics->arena, node->op,
                                                                   pooled_layout(collector->setup, node),
                                                                   dataset_rows(metrics->dataset))};
        for (int k = 0; k < MOST_OPERANDS; k++)
            metric.operands[k] = operand_make(metrics, node, k);
        vec_push(&metrics->arena, &metrics->all, metric);
    }
    if (metrics->all.count)
        metrics->scratch = arena_allocate(&metrics->arena, 1, dataset_scratch_size(metrics->dataset));
    return metrics;
}

static void read_operand(const HostMetrics *metrics, const Operand *operand, int64_t batch, int64_t index)
{
    if (operand->input != NONE) {
        int64_t row = batch * metrics->collector->setup->net->rows + index;
        scalars_to_doubles(dataset_read_filled(metrics->dataset, operand->input, row, metrics->scratch), 0,
                           operand->elements, operand->numbers);
        return;
    }
    Scalars collected = {operand->value->type == TYPE_I32 ? SCALAR_I32 : SCALAR_F32,
                         collected_row(metrics->collector, operand->output, batch, index)};
    scalars_to_doubles(collected, 0, operand->elements, operand->numbers);
    for (int64_t k = 0; operand->units && k < operand->elements; k++)
        operand->numbers[k] = sample_restore(operand->units, k, operand->numbers[k]);
}

static double weight_at(const HostMetric *metric, int64_t position)
{
    const Operand *weights = &metric->operands[WEIGHTS];
    return weights->output == NONE ? 1 : weights->numbers[weights->elements > 1 ? position : 0];
}

static void observe_numbers(HostMetric *metric)
{
    const double *actual = metric->operands[TARGET].numbers,
                 *predicted = metric->operands[PREDICTION].numbers;
    MetricLayout layout = metric->accumulator.layout;
    for (int64_t k = 0; k < layout.positions; k++)
        observe_number(&metric->accumulator.number_totals[column_of(layout, k)], actual[k], predicted[k],
                       weight_at(metric, k));
}

/* The first of the highest logits, as `predict` has it; NONE if one is NaN. */
static int64_t predicted_class(const float *logits, MetricLayout layout)
{
    int64_t best = 0;
    for (int64_t k = 0; k < layout.logits; k++) {
        if (isnan(logits[k * layout.inner]))
            return NONE;
        best = logits[k * layout.inner] > logits[best * layout.inner] ? k : best;
    }
    return layout.logits == 1 ? *logits > 0 : best;
}

/* The log-odds of class 1, which rank as its probability does and never saturate. */
static double log_odds(const float *logits, MetricLayout layout)
{
    return layout.logits == 1 ? *logits : (double)logits[layout.inner] - *logits;
}

static void observe_logits(HostMetric *metric, const float *row, int64_t ignored)
{
    Accumulator *accumulator = &metric->accumulator;
    MetricLayout layout = accumulator->layout;
    const Operand *target = &metric->operands[TARGET];
    double weight = weight_at(metric, 0);
    for (int64_t first = 0; first < layout.positions; first += layout.inner) {
        int64_t column = column_of(layout, first);
        for (int64_t k = 0; k < layout.inner; k++) {
            int64_t actual = class_of_target(target->numbers[first + k], target->value->type != TYPE_I32,
                                             accumulator->classes, ignored);
            if (actual == NONE)
                continue;
            const float *logits = row + first * layout.logits + k;
            int64_t predicted = predicted_class(logits, layout);
            if (predicted == NONE ||
                (accumulator->observed == OBSERVES_SCORES && isnan(log_odds(logits, layout))))
                accumulator->has_met_nan |= weight != 0;
            else if (accumulator->observed == OBSERVES_SCORES)
                observe_score(accumulator, column, actual, log_odds(logits, layout), weight);
            else
                observe_class(accumulator, column, actual, predicted, weight);
        }
    }
}

void host_metrics_add(HostMetrics *metrics, const StepOrder *order)
{
    vec_each (HostMetric, metric, metrics->all) {
        bool has_classes = scores_classes(metric->node);
        int64_t ignored = has_classes ? node_int(metric->node, "ignore_index") : 0;
        for (int64_t index = 0; index < order->valid_rows; index++) {
            for (int k = has_classes ? TARGET : PREDICTION; k < metric->node->in.count; k++)
                read_operand(metrics, &metric->operands[k], order->batch, index);
            if (has_classes)
                observe_logits(metric,
                               collected_row(metrics->collector, metric->operands[PREDICTION].output,
                                             order->batch, index),
                               ignored);
            else
                observe_numbers(metric);
        }
    }
}

void host_metrics_end(HostMetrics *metrics, MetricSum *totals)
{
    vec_each (HostMetric, metric, metrics->all)
        totals[metric->node->layer] = (MetricSum){accumulator_result(&metric->accumulator), 1};
    arena_free(&metrics->arena);
    free(metrics);
}
