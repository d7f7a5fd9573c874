#include "run/provenance.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "data/holdout.h"
#include "data/learned.h"
#include "formats/checkpoint.h"
#include "parser/resolved.h"
#include "run/adapters.h"
#include "run/identity.h"
#include "run/run_files.h"

/* A weights file has each under "dfrun." and its name. */
static const char *const json_keys[] = {"learned", "layers", "rows", "pretrained", "lora"};

Label fingerprint_held_rows(const Dataset *held, bool is_format1)
{
    return is_format1 ? fingerprint_rows(held, true)
                      : label_printf("%016" PRIx64, dataset_holdout_fingerprint(held));
}

static Json *rows_to_json(const Setup *setup, const Json *identity)
{
    const DataSpec *spec = &setup->model->data;
    const Dataset *training = setup->data[SPLIT_TRAIN];
    bool is_format1 = spec->sources[SPLIT_TRAIN].has_format1_rows;
    Json *rows = json_new_object();
    json_put(rows, "format", json_new_int(is_format1 ? 1 : 2));
    if (spec->sources[SPLIT_TRAIN].kind == SOURCE_SYNTHETIC)
        return rows;
    json_put(rows, "trained",
             is_format1 ? json_new_text(fingerprint_rows(training, true).text)
                        : json_clone(json_member(identity, "data.train")));
    if (!holds_out(spec))
        return rows;
    const SourceSpec *eval = &spec->sources[SPLIT_EVAL];
    json_put(rows, "holdout", json_new_number(eval->holdout));
    if (eval->groups)
        json_put(rows, "groups", json_new_text(eval->groups));
    if (eval->latest) {
        json_put(rows, "latest", json_new_text(eval->latest));
        /* As text, which keeps every digit however the JSON is written. */
        json_put(rows, "trained_until",
                 json_new_text(label_printf("%.17g", dataset_holdout(training)->last[SPLIT_TRAIN]).text));
    }
    json_put(rows, "held_out",
             json_new_text(fingerprint_held_rows(setup->data[SPLIT_EVAL], is_format1).text));
    if (dataset_trained_tokens(training))
        json_put(rows, "trained_tokens", json_new_int(dataset_trained_tokens(training)));
    return rows;
}

static Label format_key(uint64_t key)
{
    return label_printf("%016" PRIx64, key);
}

/* [hash of the targets, hashes of some rows…], by which --init recognises the data after edits. */
static Json *sample_to_json(const Setup *setup)
{
    const DataSpec *spec = &setup->model->data;
    const Dataset *training = setup->data[SPLIT_TRAIN];
    bool has_rows = spec->sources[SPLIT_TRAIN].kind != SOURCE_SYNTHETIC;
    for (int k = 0; k < spec->inputs.count; k++)
        has_rows &= spec->inputs.items[k].role == INPUT_UNUSED || dataset_has_input(training, k);
    RowSample sample = has_rows ? dataset_sample_rows(training) : (RowSample){0};
    Json *keys = json_new_array();
    json_push(keys, json_new_text(format_key(sample.targets).text));
    for (int k = 0; k < sample.count; k++)
        json_push(keys, json_new_text(format_key(sample.keys[k]).text));
    return keys;
}

static RowSample sample_from_json(const Json *keys)
{
    RowSample sample = {0};
    for (int k = 0; k <= MOST_ROW_KEYS; k++) {
        const char *text = json_as_text(json_item(keys, k));
        if (!text)
            break;
        uint64_t key = strtoull(text, NULL, 16);
        if (k == 0)
            sample.targets = key;
        else
            sample.keys[sample.count++] = key;
    }
    return sample;
}

Json *provenance_of(const Setup *setup, const Json *identity, Error *error)
{
    Text model = {0};
    Json *recorded = NULL;
    if (model_write_net(setup->model, &model, error)) {
        recorded = json_new_object();
        json_put(recorded, "layers", identity_of_layers(setup->net));
        json_put(recorded, "rows", rows_to_json(setup, identity));
        json_put(recorded, "sample", sample_to_json(setup));
        json_put(recorded, "model", json_new_text(text_string(&model)));
        if (setup->model->recipe.lora.rank)
            json_put(recorded, "lora", adapters_record(&setup->model->recipe.lora));
    }
    text_free(&model);
    return recorded;
}

Json *provenance_metadata(const Json *recorded, const Json *learned, int64_t step)
{
    Json *metadata = json_new_object();
    json_put(metadata, STEP_KEY, json_new_int(step));
    json_put(metadata, "dfrun.learned", json_clone(learned));
    /* Not the sample: weights get published, and a short row can be guessed from its hash. */
    static const char *const keys[] = {"layers", "rows", "model", "pretrained", "lora"};
    for (int k = 0; k < COUNT_OF(keys); k++)
        if (json_member(recorded, keys[k]))
            json_put(metadata, label_printf("dfrun.%s", keys[k]).text,
                     json_clone(json_member(recorded, keys[k])));
    return metadata;
}

static TrainedRows rows_from_json(const Json *json)
{
    int64_t format = 0;
    json_as_int(json_member(json, "format"), &format);
    TrainedRows rows = {true, format == 1, .trained = json_as_text(json_member(json, "trained")),
                        .held_out = json_as_text(json_member(json, "held_out"))};
    json_as_number(json_member(json, "holdout"), &rows.holdout);
    rows.latest = json_as_text(json_member(json, "latest"));
    rows.groups = json_as_text(json_member(json, "groups"));
    const char *until = json_as_text(json_member(json, "trained_until"));
    rows.trained_until = until ? strtod(until, NULL) : INFINITY;
    json_as_int(json_member(json, "trained_tokens"), &rows.trained_tokens);
    rows.holdout = rows.holdout > 0 && rows.holdout < 1 ? rows.holdout : 0;
    rows.trained_tokens = min_i64(max_i64(rows.trained_tokens, 0), INT64_MAX / 2);
    return rows;
}

/* For format 1, which has no provenance. An identity's data entries start with the count of rows. */
static TrainedRows rows_from_identity(const Json *identity)
{
    TrainedRows rows = {true, true, .trained = json_as_text(json_member(identity, "data.train")),
                        .held_out = json_as_text(json_member(identity, "data.eval"))};
    double trained = rows.trained ? strtod(rows.trained, NULL) : 0;
    double held = rows.held_out ? strtod(rows.held_out, NULL) : 0, share = held / (trained + held);
    rows.holdout = share > 0 && share < 1 ? share : 0;
    return rows;
}

/* Keeps the result in `parsed`. An absent key is no failure. */
static bool parse_metadata(Provenance *provenance, const Safetensors *file, const char *key, Error *error)
{
    const char *text = safetensors_metadata(file, key);
    Json *json = text ? json_parse(text, strlen(text), provenance->path, error) : NULL;
    if (json)
        json_put(provenance->parsed, key, json);
    return json || !text;
}

static void read_from_progress(Provenance *provenance)
{
    const Json *progress = json_member(provenance->parsed, PROGRESS_KEY);
    const Json *recorded = json_member(progress, "provenance");
    provenance->learned = json_member(progress, "learned");
    provenance->model = json_as_text(json_member(recorded, "model"));
    provenance->sample = sample_from_json(json_member(recorded, "sample"));
    provenance->rows = recorded ? rows_from_json(json_member(recorded, "rows"))
                                : rows_from_identity(json_member(progress, "identity"));
}

static bool is_of_same_run(const Provenance *provenance, const Json *progress)
{
    if (!json_same(json_member(progress, "learned"), provenance->learned))
        return false;
    const Json *rows = json_member(provenance->parsed, "dfrun.rows");
    if (!rows)
        return true;
    const Json *recorded = json_member(progress, "provenance");
    const char *model = json_as_text(json_member(recorded, "model"));
    bool is_same_model = model && provenance->model && !strcmp(model, provenance->model);
    return is_same_model && json_same(json_member(recorded, "rows"), rows);
}

/* Adds what the neighbouring files know. Only the checkpoint has the row sample. Format 1 recorded its rows
 * only there too, and its net in model.yaml. */
static void read_from_folder(Arena *arena, Provenance *provenance)
{
    const char *folder = path_folder(arena, provenance->path), *model = resolved_model_path(arena, folder);
    const char *checkpoint = run_file_path(arena, folder, RUN_CHECKPOINT);
    Error ignored; /* the weights then stand alone */
    bool is_weights = paths_are_one_file(provenance->path, run_file_path(arena, folder, RUN_WEIGHTS));
    if (!is_weights && !paths_are_one_file(provenance->path, checkpoint))
        return;
    Safetensors *file = is_weights ? safetensors_open(checkpoint, &ignored) : NULL;
    if (file && parse_metadata(provenance, file, PROGRESS_KEY, &ignored) &&
        is_of_same_run(provenance, json_member(provenance->parsed, PROGRESS_KEY)))
        read_from_progress(provenance);
    safetensors_close(file);
    FileContent content;
    if (provenance->model || !model || !file_read(model, SIZE_MAX, &content, &ignored))
        return;
    provenance->model = arena_printf(arena, "%.*s", (int)content.size, (const char *)content.bytes);
    file_release(&content);
}

bool provenance_open(Arena *arena, const char *given, Provenance *provenance, Error *error)
{
    *provenance = (Provenance){.parsed = json_new_object()};
    provenance->file = weights_file_open(arena, given, &provenance->path, error);
    const Safetensors *file = provenance->file;
    bool ok = file && parse_metadata(provenance, file, PROGRESS_KEY, error);
    for (int k = 0; k < COUNT_OF(json_keys); k++)
        ok = ok && parse_metadata(provenance, file, label_printf("dfrun.%s", json_keys[k]).text, error);
    if (!ok)
        return false;
    provenance->learned = json_member(provenance->parsed, "dfrun.learned");
    provenance->layers = json_member(provenance->parsed, "dfrun.layers");
    provenance->pretrained = json_member(provenance->parsed, "dfrun.pretrained");
    provenance->lora = json_member(provenance->parsed, "dfrun.lora");
    provenance->model = safetensors_metadata(file, "dfrun.model");
    if (json_member(provenance->parsed, "dfrun.rows"))
        provenance->rows = rows_from_json(json_member(provenance->parsed, "dfrun.rows"));
    const Json *progress = json_member(provenance->parsed, PROGRESS_KEY);
    if (progress) {
        read_from_progress(provenance);
        provenance->pretrained = json_member(json_member(progress, "provenance"), "pretrained");
        provenance->lora = json_member(json_member(progress, "provenance"), "lora");
    }
    /* Weights of format 1 record their layers, but not their rows. */
    if (provenance->layers && !provenance->rows.is_known)
        provenance->rows.is_format1 = true;
    if (provenance->layers || provenance->rows.is_known)
        read_from_folder(arena, provenance);
    return true;
}

void provenance_close(Provenance *provenance)
{
    safetensors_close(provenance->file);
    json_free(provenance->parsed);
    *provenance = (Provenance){0};
}

void provenance_apply_rows(TrainedRows rows, DataSpec *spec)
{
    spec->sources[SPLIT_TRAIN].has_format1_rows = rows.is_format1;
    spec->sources[SPLIT_EVAL].trained_tokens = rows.trained_tokens;
    vec_each (InputSpec, input, spec->inputs) {
        bool is_picture = input->shape.rank == 3 && !input->classes;
        if (rows.is_format1 && is_picture && !input->background.count)
            input->ignores_alpha = true;
    }
}

bool provenance_apply(const Provenance *provenance, Model *model, Error *error)
{
    SourceSpec *eval = &model->data.sources[SPLIT_EVAL];
    provenance_apply_rows(provenance->rows, &model->data);
    /* Tokens stay what they were for these weights, in whatever file. */
    eval->has_format1_rows = provenance->rows.is_format1 && eval->kind >= SOURCE_TEXT;
    return learned_restore_names(&model->arena, &model->data, provenance->learned, provenance->path, error);
}
