#include "formats/onnx/results.h"

#include <math.h>

#include "data/classes.h"
#include "formats/onnx/numbers.h"

typedef struct {
    OnnxGraph *graph;
    const OnnxOutput *output;
    const char *is_dropped;
} Results;

static const char *empty_result(OnnxGraph *graph, Onnx__Element element)
{
    switch (element) {
    case ONNX__ELEMENT__STRING: return onnx_text(graph, "");
    case ONNX__ELEMENT__INT64: return onnx_int(graph, -1);
    case ONNX__ELEMENT__DOUBLE: return onnx_double(graph, NAN);
    default: return onnx_float(graph, NAN);
    }
}

/* `x` has a sample's elements, in any shape. */
static void give(Results results, const char *wanted, Onnx__Element element, Shape sample, const char *x)
{
    OnnxGraph *graph = results.graph;
    if (results.is_dropped) {
        x = onnx_reshape(graph, x, SHAPE(ONNX_ROWS, shape_elements(sample)));
        x = onnx_apply(graph, "Where", results.is_dropped, empty_result(graph, element), x);
    }
    const char *name = onnx_new_name(graph, wanted);
    onnx_rename(graph, 0, onnx_reshape(graph, x, shape_with_rows(ONNX_ROWS, sample)), name);
    vec_push(graph->arena, &graph->outputs, onnx_port(graph->arena, name, element, sample));
}

static const char *predicted(Results results, const char *column)
{
    return arena_printf(results.graph->arena, "%spredicted_%s", results.output->prefix, column);
}

static void give_probabilities(Results results, int64_t count, const char *x)
{
    give(results, arena_printf(results.graph->arena, "%s" ONNX_PROBABILITIES, results.output->prefix),
         ONNX__ELEMENT__FLOAT, SHAPE(count), x);
}

/* A single logit is that of the second class, against 0. */
static void give_class(Results results, const char *logits, int64_t count)
{
    OnnxGraph *graph = results.graph;
    const InputSpec *target = results.output->target;
    if (count == 1) {
        logits = onnx_apply(graph, "Pad", logits, onnx_ints(graph, SHAPE(0, 1, 0, 0)));
        count = 2;
    }
    StringVec names = {0};
    for (int64_t k = 0; k < count; k++)
        vec_push(graph->arena, &names, class_name(graph->arena, target, k));
    const char *best = onnx_apply(graph, "ArgMax", logits);
    onnx_set_int(graph, "axis", 1);
    give(results, predicted(results, input_column(target, 0)), ONNX__ELEMENT__STRING, (Shape){0},
         onnx_apply(graph, "Gather", onnx_texts(graph, names), best));
    give_probabilities(results, count, onnx_apply(graph, "Softmax", logits));
}

/* "cat;outdoor" */
static const char *list_labels(OnnxGraph *graph, StringVec labels, const char *logits)
{
    graph->handles_text = true;
    const char *are_likely = onnx_apply(graph, "Greater", logits, onnx_float(graph, 0));
    const char *nothing = onnx_text(graph, ""), *semicolon = onnx_text(graph, ";");
    const char *list = nothing, *separator = nothing;
    for (int k = 0; k < labels.count; k++) {
        const char *is_likely = onnx_gather(graph, are_likely, 1, onnx_int(graph, k));
        const char *added = onnx_apply(graph, "StringConcat", separator, onnx_text(graph, labels.items[k]));
        list = onnx_apply(graph, "Where", is_likely, onnx_apply(graph, "StringConcat", list, added), list);
        if (k + 1 < labels.count)
            separator = onnx_apply(graph, "Where", is_likely, semicolon, separator);
    }
    return list;
}

static void give_labels(Results results, const char *logits, int64_t count)
{
    const InputSpec *target = results.output->target;
    if (target->labels.count)
        give(results, predicted(results, input_column(target, 0)), ONNX__ELEMENT__STRING, (Shape){0},
             list_labels(results.graph, target->labels, logits));
    give_probabilities(results, count, onnx_apply(results.graph, "Sigmoid", logits));
}

static void give_quantities(Results results, const char *x)
{
    OnnxGraph *graph = results.graph;
    const InputSpec *target = results.output->target;
    int64_t columns = input_column_count(target), steps = input_step_count(target);
    x = onnx_restore(graph, target, onnx_reshape(graph, x, shape_with_rows(ONNX_ROWS, target->shape)));
    if (columns * steps != shape_elements(target->shape)) {
        give(results, predicted(results, target->name), ONNX__ELEMENT__DOUBLE, target->shape, x);
        return;
    }
    x = onnx_reshape(graph, x, SHAPE(ONNX_ROWS, columns, steps));
    for (int k = 0; k < columns; k++)
        give(results, predicted(results, input_column(target, k)), ONNX__ELEMENT__DOUBLE,
             target->steps.count ? SHAPE(steps) : (Shape){0}, onnx_gather(graph, x, 1, onnx_int(graph, k)));
}

void onnx_add_results(OnnxGraph *graph, const OnnxOutput *output, const Value *value, const char *x,
                      const char *is_dropped)
{
    Results results = {graph, output, is_dropped};
    Shape sample = shape_of_sample(value->shape), flat = SHAPE(ONNX_ROWS, shape_elements(sample));
    switch (output->meaning) {
    case ONNX_AS_IT_IS: give(results, output->name, onnx_element(value->type), sample, x); break;
    case ONNX_CLASS: give_class(results, onnx_reshape(graph, x, flat), flat.dims[1]); break;
    case ONNX_LABELS: give_labels(results, onnx_reshape(graph, x, flat), flat.dims[1]); break;
    case ONNX_QUANTITIES: give_quantities(results, x); break;
    }
}
