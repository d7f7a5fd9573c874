/* The export to ONNX, with what a client needs to know of the data in its metadata. */
#include "data/classes.h"
#include "data/name_order.h"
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

static Json *list_numbers(NumberVec numbers)
{
    Json *list = json_new_array();
    vec_each (const double, number, numbers)
        json_push(list, json_new_number(*number));
    return list;
}

/* What a client needs to turn names into an input's numbers, or a prediction into its target's terms. */
static Json *input_to_json(Arena *arena, const InputSpec *input)
{
    Json *about = json_new_object();
    if (input->columns.count) {
        Json *columns = json_put(about, "columns", json_new_array());
        vec_each (const char *, column, input->columns)
            json_push(columns, json_new_text(*column));
    }
    if (input->classes) {
        json_put(about, "classes", json_new_int(input->classes));
        Json *names = input->class_names.count ? json_put(about, "class_names", json_new_array()) : NULL;
        for (int64_t k = 0; names && k < input->classes; k++)
            json_push(names, json_new_text(class_name(arena, input, k)));
        return about;
    }
    if (input->log1p)
        json_put(about, "transform", json_new_text("log1p"));
    json_put(about, "scale", json_new_number(input->scale));
    json_put(about, "mean", list_numbers(input->mean));
    json_put(about, "std", list_numbers(input->std));
    return about;
}

static Json *make_metadata(Setup *setup, const OnnxExport *export)
{
    Json *metadata = json_new_object(), *inputs = json_put(metadata, "dfrun.inputs", json_new_object());
    vec_each (const InputSpec, input, export->data->inputs)
        json_put(inputs, input->name, input_to_json(&setup->arena, input));
    Json *targets = json_put(metadata, "dfrun.targets", json_new_object());
    for (int k = 0; k < export->output_count; k++) {
        OutputInfo info = output_info_of(setup->net, export->outputs[k].value);
        if (info.target == NONE)
            continue;
        const char *target = export->data->inputs.items[info.target].name;
        json_put(targets, export->outputs[k].name, json_new_text(target));
        const Json *names = json_member(json_member(inputs, target), "class_names");
        if (names && !json_member(metadata, "class_names"))
            json_put(metadata, "class_names", json_clone(names));
    }
    const char *step = weights_metadata(setup->weights, STEP_KEY);
    if (step)
        json_put(metadata, STEP_KEY, json_new_text(step));
    return metadata;
}

static bool check_ports(const Setup *setup, IntVec outputs, Error *error)
{
    vec_each (const InputSpec, input, setup->model->data.inputs) {
        if (!check_listed_order(input, "an ONNX file", error))
            return false;
        if (input->is_quantile || input->clamp || input->cell_part || input->steps.count)
            return fail_at(error, input->span,
                           "an ONNX file cannot prepare input '%s' as training did; use `dfrun predict`",
                           input->name);
    }
    return check_output_units(setup, outputs, error);
}

Json *export_as_onnx(Setup *setup, const PredictOptions *options, Error *error)
{
    const char *path = options->destination;
    PlanRequest request;
    if (!prediction_request(setup, options->outputs, &request, error))
        return NULL;
    NamedValue *outputs = arena_new(&setup->arena, NamedValue, request.outputs.count);
    for (int k = 0; k < request.outputs.count; k++) {
        ValueId value = request.outputs.items[k];
        outputs[k] = (NamedValue){name_of_output(setup->net, options->outputs, value), value};
    }
    OnnxExport export = {setup->model->name, setup->net, &setup->model->data, outputs,
                         .output_count = request.outputs.count};
    if (!onnx_check_export(&export, path, error) || !setup_plan(setup, request, error) ||
        !setup_trained_weights(setup, error) || !check_model_for_outputs(setup, request.outputs, error) ||
        !check_ports(setup, request.outputs, error))
        return NULL;
    export.weights = setup->weights;
    Json *metadata = make_metadata(setup, &export);
    export.metadata = metadata;
    Json *file = onnx_export(&export, path, error);
    json_free(metadata);
    return file;
}
