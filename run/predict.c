#include "run/predict.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "io/npy_writer.h"
#include "run/evaluate.h"

enum { BATCHES_AHEAD = 4 };

typedef struct {
    Sweep sweep;
    Setup *setup;
    size_t row_bytes;
    char *batches; /* [BATCHES_AHEAD, batch size, row_bytes] */
    NpyWriter *writer;
} Prediction;

static bool find_output(const Net *net, const char *name, ValueId *value, Error *error)
{
    *value = net_find_value(net, name);
    if (*value != NONE)
        return net->block.values.items[*value].kind == VALUE_ROWS ||
               fail(error, STATUS_USAGE,
                    "--output '%s' has no value for each sample; name a layer or an input, or use `dfrun "
                    "eval` "
                    "for losses and metrics",
                    name);
    Suggestion suggestion = {.wrong = name};
    vec_each (const NamedValue, named, net->names)
        suggest(&suggestion, named->name);
    error_set(error, STATUS_USAGE, "--output: the net has no node or input '%s'%s", name,
              did_you_mean(&suggestion).text);
    error_add_line(error, "`dfrun check` lists the nodes");
    return false;
}

bool prediction_request(Setup *setup, StringVec outputs, PlanRequest *request, Error *error)
{
    *request = (PlanRequest){.kind = PLAN_PREDICT};
    vec_each (const char *, name, outputs) {
        ValueId value;
        if (!find_output(setup->net, *name, &value, error))
            return false;
        ints_add_once(&setup->arena, &request->outputs, value);
    }
    for (int k = 0; !outputs.count && k < setup->net->outputs.count; k++)
        ints_add_once(&setup->arena, &request->outputs, setup->net->outputs.items[k].value);
    return true;
}

static int input_named(const DataSpec *spec, const char *name, size_t length)
{
    for (int input = 0; input < spec->inputs.count; input++)
        if (strlen(spec->inputs.items[input].name) == length &&
            !memcmp(spec->inputs.items[input].name, name, length))
            return input;
    return NONE;
}

static bool replace_data(Setup *setup, StringVec data, Error *error)
{
    DataSpec *spec = &setup->model->data;
    const bool *is_fed = setup_fed_inputs(setup);
    DataFile *files = arena_new(&setup->arena, DataFile, spec->inputs.count);
    vec_each (const char *, entry, data) {
        const char *equals = strchr(*entry, '=');
        int input = equals ? input_named(spec, *entry, (size_t)(equals - *entry)) : NONE;
        const char *path = input == NONE ? *entry : equals + 1;
        for (int k = 0; input == NONE && k < spec->inputs.count; k++)
            input = is_fed[k] ? k : NONE;
        if (input == NONE || files[input].path)
            return fail(error, STATUS_USAGE, "--data %s: say which input it is for, once, as INPUT=PATH",
                        *entry);
        files[input].path = path;
    }
    for (int input = 0; input < spec->inputs.count; input++)
        if (is_fed[input] && !files[input].path)
            return fail(error, STATUS_USAGE, "the output also needs the input '%s'; add --data %s=PATH",
                        spec->inputs.items[input].name, spec->inputs.items[input].name);
    spec->sources[SPLIT_EVAL] = (SourceSpec){SOURCE_ARRAYS, .arrays = files};
    return true;
}

static bool check_destination(const char *path, PlanRequest request, Error *error)
{
    size_t length = path ? strlen(path) : 0;
    if (length < 4 || strcasecmp(path + length - 4, ".npy") != 0)
        return fail(error, STATUS_USAGE, "predictions are written as a NumPy array; give --to FILE.npy");
    return request.outputs.count == 1 ||
           fail(error, STATUS_USAGE,
                "%s holds one tensor, but there are %d outputs; choose one with --output", path,
                request.outputs.count);
}

static char *row_address(const Prediction *prediction, int64_t batch, int64_t row)
{
    return prediction->batches +
           (size_t)(batch % BATCHES_AHEAD * prediction->sweep.batch_size + row) * prediction->row_bytes;
}

static void fill_state(void *context, const Node *input, void *destination, size_t bytes)
{
    fill_from_weights(((Prediction *)context)->setup, input, destination, bytes);
}

static void take_rows(void *context, const Order *order, const Node *output, const void *source, size_t bytes)
{
    memcpy(row_address(context, order->batch, output->first_row), source, bytes);
}

static bool write_batch(void *context, const Outcome *outcome, Error *error)
{
    const Prediction *prediction = context;
    return npy_writer_append(prediction->writer, row_address(prediction, outcome->order.batch, 0),
                             outcome->order.valid_rows, error);
}

static bool sweep_into(Prediction *prediction, const Launch *launch, Error *error)
{
    Crew *crew =
        crew_open(prediction->setup, launch, (Host){fill_state, take_rows, prediction}, false, error);
    if (!crew)
        return false;
    prediction->sweep = sweep_make(crew, prediction->setup, PLAN_PREDICT);
    prediction->batches =
        allocate(BATCHES_AHEAD * (size_t)prediction->sweep.batch_size, prediction->row_bytes);
    bool ok = crew_run_once(crew, PLAN_LOAD, error) &&
              crew_run(crew, (Series){sweep_next, write_batch, prediction, BATCHES_AHEAD}, error) &&
              crew_write_trace(crew, error);
    crew_close(crew);
    free(prediction->batches);
    return ok;
}

bool run_prediction(Setup *setup, const Launch *launch, const PredictOptions *options, Shape *written,
                    Error *error)
{
    PlanRequest request;
    if (!prediction_request(setup, options->outputs, &request, error) ||
        !check_destination(options->destination, request, error) || !setup_plan(setup, request, error))
        return false;
    const Value *output = &setup->net->block.values.items[request.outputs.items[0]];
    if (!setup_check_memory(setup, BATCHES_AHEAD * (double)value_bytes(output), error) ||
        !setup_trained_weights(setup, options->weights, error) ||
        (options->data.count && !replace_data(setup, options->data, error)) ||
        !setup_data(setup, PLAN_PREDICT, error))
        return false;

    *written = shape_with_rows(dataset_rows(setup->data[SPLIT_EVAL]), shape_of_sample(output->shape));
    Prediction prediction = {.setup = setup,
                             .row_bytes = value_bytes(output) / (size_t)output->shape.dims[0],
                             .writer = npy_writer_open(options->destination, output->type, *written, error)};
    if (prediction.writer && sweep_into(&prediction, launch, error))
        return npy_writer_commit(prediction.writer, error);
    npy_writer_abandon(prediction.writer);
    return false;
}
