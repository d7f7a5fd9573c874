#include "run/infer/predict.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"
#include "base/printable.h"
#include "data/name_order.h"
#include "formats/npy_writer.h"
#include "run/infer/data_flag.h"
#include "run/infer/evaluate.h"
#include "run/infer/model_match.h"
#include "run/infer/pictures/file_names.h"
#include "run/infer/pictures/picture_output.h"
#include "run/infer/prediction_table.h"
#include "run/leakage.h"
#include "run/placement.h"

typedef struct {
    BatchIterator iterator;
    Collector collector;
    /* One of these four takes the results. */
    PictureOutput *pictures;
    NpyWriter *array;
    AtomicFile *file;
    FILE *stream;
    PredictionTable table;
    Text text; /* not yet written */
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
    return request->outputs.count || fail(error, STATUS_USAGE,
                                          "a mean_loss does not say what the net predicts; name that under "
                                          "'outputs' in the model, or with --output");
}

/* Only the user knows whether such an output is meant as a target, and as which. */
static void warn_of_raw_output(const Setup *setup, ValueId output)
{
    const Net *net = setup->net;
    const char *name = net->block.values.items[output].name;
    Arena scratch = {0};
    bool *is_read = arena_new(&scratch, bool, net->block.values.count);
    is_read[output] = true;
    net_mark_ancestors(net, is_read);
    Label targets = {""};
    vec_each (const InputSpec, input, setup->model->data.inputs) {
        ptrdiff_t k = input - setup->model->data.inputs.items;
        if (!is_read[net->block.nodes.items[k].out.items[0]] && input->role != INPUT_UNUSED &&
            input_is_normalised(input))
            targets = label_printf("%s%s'%s'", targets.text, *targets.text ? " and " : "", input->name);
    }
    arena_free(&scratch);
    if (*targets.text)
        add_note(
            setup->notes, NOTE_WARNING,
            "'%s' is given as the net computes it, and the net sees %s normalised; for a target's own units, "
            "add {op: mae, in: [%s, TARGET]}",
            name, targets.text, name);
}

bool check_output_units(const Setup *setup, IntVec outputs, Error *error)
{
    vec_each (const int, output, outputs) {
        OutputInfo info = output_info_of(setup->net, *output);
        if (info.kind == OUTPUT_RAW && info.value->input == NONE && first_bare_loss(setup->net))
            warn_of_raw_output(setup, *output);
        const InputSpec *target =
            info.kind == OUTPUT_REGRESSION ? &setup->model->data.inputs.items[info.target] : NULL;
        if (target && target->is_quantile && !target->quantiles.count) {
            error_set_at(error, STATUS_FILE, target->span,
                         "the weights hold no quantiles of '%s', so its predictions have no units; use "
                         "weights that were trained with this model",
                         target->name);
            return false;
        }
        if (!target || !target->standardize ||
            json_member(json_member(setup->provenance.learned, "standardize"), target->name))
            continue;
        error_set_at(
            error, STATUS_FILE, target->span,
            "the weights hold no mean and deviation of '%s', so its predictions have no units; write "
            "its `mean` and `std` in place of `standardize`",
            target->name);
        return false;
    }
    return true;
}

static bool check_output_order(const Setup *setup, IntVec outputs, Error *error)
{
    vec_each (const int, output, outputs) {
        OutputInfo info = output_info_of(setup->net, *output);
        int input = info.target == NONE ? info.value->input : info.target;
        if (input != NONE &&
            !check_listed_order(&setup->model->data.inputs.items[input], "a raw output", error))
            return false;
    }
    return true;
}

static bool is_array_name(const char *path)
{
    size_t length = path ? strlen(path) : 0;
    return length >= 4 && !strcasecmp(path + length - 4, ".npy");
}

static bool check_destination_fits(const PredictOptions *options, PlanRequest request, Error *error)
{
    const char *path = options->destination;
    bool takes_pictures = destination_takes_pictures(path);
    if (!takes_pictures && !is_array_name(path))
        return true;
    if (options->kept_columns.count)
        return fail(error, STATUS_USAGE,
                    "%s holds only %s, so it cannot --keep a column; write to a .csv file", path,
                    takes_pictures ? "pictures" : "numbers");
    return request.outputs.count == 1 ||
           fail(error, STATUS_USAGE,
                "%s holds one tensor, but there are %d outputs; choose one with --output", path,
                request.outputs.count);
}

static void warn_of_misleading_name(const Setup *setup, const char *path)
{
    if (path &&
        !fnmatch("*.@(xls|xlsx|ods|json|jsonl|ndjson|npz|parquet)", path, FNM_CASEFOLD | FNM_EXTMATCH))
        add_note(setup->notes, NOTE_WARNING,
                 "%s gets CSV, whatever its ending; name it .csv, or .npy for an array", path);
}

static bool open_data(Setup *setup, const PredictOptions *options, Error *error)
{
    SourceSpec *sources = setup->model->data.sources, *source = &sources[SPLIT_EVAL];
    setup->kept_columns = options->kept_columns;
    if (!replace_eval_data(setup, options->data, error))
        return false;
    if (source->kind == SOURCE_ABSENT)
        return fail(error, STATUS_USAGE,
                    "the model has no data.eval to predict for; add one, or give --data PATH");
    SourceKind file_kind = source->kind == SOURCE_HOLDOUT ? sources[SPLIT_TRAIN].kind : source->kind;
    if (options->kept_columns.count && file_kind != SOURCE_CSV)
        return fail(error, STATUS_USAGE,
                    "--keep copies a column of a table, but this data is no table; remove it");
    /* A holdout has the rows that it had in training, and so none with gaps. */
    source->keeps_every_row = source->kind != SOURCE_HOLDOUT;
    /* Each line gets a row of its own. */
    source->pack = sources[SPLIT_TRAIN].pack = false;
    return setup_data(setup, PLAN_PREDICT, error) && check_holdout_leakage(setup, error);
}

/* The rows that `missing: drop` leaves without results become NaN, or -1 among integers. */
static bool write_array_rows(const Prediction *prediction, const StepOrder *order, Error *error)
{
    const Collector *collector = &prediction->collector;
    for (int64_t index = 0; index < order->valid_rows; index++)
        if (dataset_row_has_gap(collector->setup->data[SPLIT_EVAL],
                                order->batch * prediction->iterator.batch_size + index))
            memset(collected_row(collector, 0, order->batch, index), 0xFF, collector->row_bytes[0]);
    return npy_writer_append(prediction->array, collected_row(collector, 0, order->batch, 0),
                             order->valid_rows, error);
}

/* A pipe or a file gets users' text as it is; for a terminal, control characters are escaped. */
static bool show_rows(const char *rows, size_t size, FILE *stream)
{
    Text shown = {0};
    if (isatty(fileno(stream)))
        append_printable(&shown, rows, size);
    else
        text_append(&shown, rows, size);
    bool ok = fwrite(text_string(&shown), 1, shown.size, stream) == shown.size && !fflush(stream);
    text_free(&shown);
    return ok;
}

static bool write_batch(void *context, const StepResult *result, Error *error)
{
    Prediction *prediction = context;
    if (prediction->pictures)
        return picture_output_write(prediction->pictures, &prediction->collector, &result->order, error);
    if (prediction->array)
        return write_array_rows(prediction, &result->order, error);
    Text *text = &prediction->text;
    prediction_table_add(&prediction->table, &prediction->collector, &result->order, text);
    size_t size = text->size;
    text->size = 0;
    if (prediction->file)
        return atomic_write(prediction->file, text->bytes, size, error);
    if (show_rows(text->bytes, size, prediction->stream))
        return true;
    if (errno != EPIPE)
        return fail(error, STATUS_FILE, "cannot write the predictions: %s", strerror(errno));
    /* The reader has closed the pipe, as `head` does: no failure, but no reason to go on either. */
    clearerr(prediction->stream);
    prediction->iterator.rows = 0;
    return true;
}

static bool predict_batches(Prediction *prediction, const SessionConfig *config, Error *error)
{
    Setup *setup = prediction->collector.setup;
    Session *session = session_open(setup, config, collector_host(&prediction->collector), false, error);
    if (!session)
        return false;
    prediction->iterator = batch_iterator_make(session, setup, PLAN_PREDICT);
    bool ok =
        session_run_once(session, PLAN_LOAD, error) &&
        session_run(session, (StepSequence){batch_iterator_next, write_batch, prediction, COLLECTED_BATCHES},
                    error) &&
        session_write_trace(session, error);
    session_close(session);
    return ok;
}

static bool predict_array(Prediction *prediction, const SessionConfig *config, const char *path,
                          ElementType type, Shape shape, Error *error)
{
    prediction->array = npy_writer_open(path, type, shape, error);
    if (prediction->array && predict_batches(prediction, config, error))
        return npy_writer_commit(prediction->array, error);
    npy_writer_abandon(prediction->array);
    return false;
}

static bool predict_table(Prediction *prediction, const SessionConfig *config, const char *path,
                          IntVec outputs, Error *error)
{
    if (path) {
        prediction->file = atomic_open(path, error);
        if (!prediction->file)
            return false;
    }
    prediction->table = prediction_table_begin(prediction->collector.setup, outputs, &prediction->text);
    bool ok = predict_batches(prediction, config, error);
    text_free(&prediction->text);
    if (!path)
        return ok;
    if (ok)
        return atomic_commit(prediction->file, error);
    atomic_abandon(prediction->file);
    return false;
}

static bool predict_pictures(Prediction *prediction, const SessionConfig *config, const char *destination,
                             Error *error)
{
    if (!picture_output_begin(prediction->pictures, destination, error) ||
        !predict_batches(prediction, config, error))
        return false;
    picture_output_finish(prediction->pictures);
    return true;
}

bool run_prediction(Setup *setup, const SessionConfig *config, const PredictOptions *options, Shape *written,
                    Error *error)
{
    PlanRequest request;
    if (!prediction_request(setup, options->outputs, &request, error) ||
        !check_destination_fits(options, request, error))
        return false;
    warn_of_misleading_name(setup, options->destination);
    if (!place_and_plan(setup, config, request, error) ||
        !setup_check_memory(setup, collector_bytes(setup, request.outputs), error))
        return false;
    if (!setup_trained_weights(setup, error) || !check_model_for_outputs(setup, request.outputs, error))
        return false;
    PictureOutput *pictures = NULL;
    if (destination_takes_pictures(options->destination)) {
        pictures = picture_output_make(setup, request.outputs.items[0], error);
        if (!pictures)
            return false;
    }
    bool writes_array = !pictures && is_array_name(options->destination);
    bool can_write = writes_array ? check_output_order(setup, request.outputs, error)
                                  : check_output_units(setup, request.outputs, error);
    if (!can_write || !open_data(setup, options, error))
        return false;
    const Value *output = &setup->net->block.values.items[request.outputs.items[0]];
    *written = shape_with_rows(dataset_rows(setup->data[SPLIT_EVAL]), shape_of_sample(output->shape));
    Prediction prediction = {
        .collector = collector_make(setup, request.outputs), .pictures = pictures, .stream = options->stream};
    if (pictures)
        return predict_pictures(&prediction, config, options->destination, error);
    if (!writes_array && output_is_mask(setup, request.outputs.items[0]))
        add_note(setup->notes, NOTE_INFO,
                 "a table has each pixel's raw scores; for masks, give --to FOLDER/, with its slash");
    if (writes_array)
        return predict_array(&prediction, config, options->destination, output->type, *written, error);
    return predict_table(&prediction, config, options->destination, request.outputs, error);
}
