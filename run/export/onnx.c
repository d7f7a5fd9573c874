/* The export to ONNX, with what a client needs to know of the data in its metadata. */
#include "data/classes.h"
#include "data/csv/number.h"
#include "data/csv/words.h"
#include "data/name_order.h"
#include "data/quantiles.h"
#include "data/sample.h"
#include "formats/onnx/export.h"
#include "run/export/formats.h"
#include "run/infer/model_match.h"
#include "run/infer/output_info.h"

/* A value may have several names. The file uses the one that was asked for. */
static const char *name_of_output(const Net *net, StringVec asked, ValueId value)
{
    vec_each (const char *, name, asked)
        if (net_find_value(net, *name) == value)
            return *name;
    vec_each (const NamedValue, output, net->outputs)
        if (output->value == value)
            return output->name;
    return net->block.values.items[value].name;
}

/* How the input comes from its columns. */
static void describe_reading(Json *about, const InputSpec *input)
{
    if (input->columns.count)
        json_put(about, "columns", json_new_texts(input->columns));
    if (input->cell_part)
        json_put(about, "as", json_new_text(cell_part_names[input->cell_part]));
    if (input->cell_part == CELL_WORDS) {
        json_put(about, "rule", json_new_text(WORD_RULE));
        Json *marks = json_put(about, "missing", json_new_array());
        for (const char *const *mark = missing_anywhere; *mark; mark++)
            json_push(marks, json_new_text(*mark));
    }
    if (input->labels.count)
        json_put(about, "labels", json_new_texts(input->labels));
    if (input->steps.count)
        json_put(about, "steps", json_new_numbers(input->steps.items, input->steps.count));
    if (input->season)
        json_put(about, "season", json_new_int(input->season));
}

/* What a client needs to turn names into an input's numbers, or a prediction into its target's terms. */
static Json *input_to_json(Arena *arena, const InputSpec *input)
{
    Json *about = json_new_object();
    describe_reading(about, input);
    if (input->classes) {
        json_put(about, "classes", json_new_int(input->classes));
        Json *names = input->class_names.count ? json_put(about, "class_names", json_new_array()) : NULL;
        for (int64_t k = 0; names && k < input->classes; k++)
            json_push(names, json_new_text(class_name(arena, input, k)));
        return about;
    }
    if (input->log1p || input->is_quantile)
        json_put(about, "transform", json_new_text(input->log1p ? "log1p" : "quantile"));
    if (input->quantiles.count && input->role == INPUT_TARGET) {
        Json *quantiles = json_put(about, "quantiles", json_new_array());
        for (int64_t channel = 0; channel < sample_channels(input); channel++) {
            NumberVec own = channel_quantiles(input, channel);
            json_push(quantiles, json_new_numbers(own.items, own.count));
        }
    }
    json_put(about, "scale", json_new_number(input->scale));
    json_put(about, "mean", json_new_numbers(input->mean.items, input->mean.count));
    json_put(about, "std", json_new_numbers(input->std.items, input->std.count));
    return about;
}

static Json *make_metadata(Setup *setup, const OnnxExport *export)
{
    Json *metadata = json_new_object(), *inputs = json_put(metadata, "dfrun.inputs", json_new_object());
    vec_each (const InputSpec, input, export->data->inputs)
        json_put(inputs, input->name, input_to_json(&setup->arena, input));
    Json *targets = json_put(metadata, "dfrun.targets", json_new_object());
    for (const OnnxOutput *output = export->outputs; output < export->outputs + export->output_count;
         output++) {
        /* Quantities in their own units are named after their columns, and need nothing of their target. */
        if (!output->target || (export->has_columns && output->meaning == ONNX_QUANTITIES))
            continue;
        const char *name = export->has_columns && output->meaning
                               ? arena_printf(&setup->arena, "%s" ONNX_PROBABILITIES, output->prefix)
                               : output->name;
        json_put(targets, name, json_new_text(output->target->name));
        const Json *target = json_member(inputs, output->target->name);
        const Json *names = json_member(target, output->target->labels.count ? "labels" : "class_names");
        if (names && !json_member(metadata, "class_names"))
            json_put(metadata, "class_names", json_clone(names));
    }
    const char *step = weights_metadata(setup->weights, STEP_KEY);
    if (step)
        json_put(metadata, STEP_KEY, json_new_text(step));
    return metadata;
}

/* Order means nothing where columns and classes go by their names. */
static bool check_ports(const Setup *setup, bool has_columns, IntVec outputs, Error *error)
{
    const DataSpec *spec = &setup->model->data;
    vec_each (const InputSpec, input, spec->inputs) {
        bool goes_by_names = has_columns && reads_table(spec) && input_has_column_per_element(input);
        if (!goes_by_names && !check_listed_order(input, "an ONNX file", error))
            return false;
    }
    return check_output_units(setup, outputs, error);
}

static OnnxOutput describe_output(Setup *setup, const char *name, ValueId value, bool is_alone)
{
    OutputInfo info = output_info_of(setup->net, value);
    OnnxOutput output = {name, value, .prefix = is_alone ? "" : arena_printf(&setup->arena, "%s.", name)};
    if (info.target == NONE)
        return output;
    output.target = &setup->model->data.inputs.items[info.target];
    output.meaning = info.kind == OUTPUT_CLASSIFICATION ? ONNX_CLASS
                     : info.kind == OUTPUT_MULTILABEL   ? ONNX_LABELS
                                                        : ONNX_QUANTITIES;
    return output;
}

static void note_hashed_words(const Setup *setup, const Json *ports)
{
    vec_each (const InputSpec, input, setup->model->data.inputs)
        if (input->cell_part == CELL_WORDS && json_member(ports, input->name))
            add_note(setup->notes, NOTE_INFO,
                     "ONNX cannot hash text, so the file takes '%s' as the classes of its words; its "
                     "metadata has the rule",
                     input->name);
}

Json *export_as_onnx(Setup *setup, ExportPorts ports, const PredictOptions *options, Error *error)
{
    const char *path = options->destination;
    PlanRequest request;
    if (!prediction_request(setup, options->outputs, &request, error))
        return NULL;
    const DataSpec *spec = &setup->model->data;
    bool has_columns =
        ports ? ports == PORTS_COLUMNS : reads_table(spec) && input_holding(spec, HOLDS_TOKENS) == NONE;
    int count = request.outputs.count;
    OnnxOutput *outputs = arena_new(&setup->arena, OnnxOutput, count);
    for (int k = 0; k < count; k++) {
        ValueId value = request.outputs.items[k];
        outputs[k] =
            describe_output(setup, name_of_output(setup->net, options->outputs, value), value, count == 1);
    }
    OnnxExport export = {setup->model->name, setup->net, spec, outputs, count, .has_columns = has_columns};
    if (!onnx_check_export(&export, path, error) || !setup_plan(setup, request, error) ||
        !setup_trained_weights(setup, error) || !check_model_for_outputs(setup, request.outputs, error) ||
        !check_ports(setup, has_columns, request.outputs, error))
        return NULL;
    export.weights = setup->weights;
    Json *metadata = make_metadata(setup, &export);
    export.metadata = metadata;
    Json *file = onnx_export(&export, path, error);
    json_free(metadata);
    if (file)
        note_hashed_words(setup, json_member(file, "inputs"));
    return file;
}
