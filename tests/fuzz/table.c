/* Targets on a table's model, which learns its columns, classes and statistics: from a table when it
 * trains, and from the weights' metadata afterwards. */
#include <stdlib.h>
#include <string.h>

#include "data/convert/workbook.h"
#include "data/csv/labels.h"
#include "data/csv/table_profile.h"
#include "data/learned.h"
#include "run/infer/model_match.h"
#include "run/leakage.h"
#include "tests/data/zip_writer.h"
#include "tests/fuzz/samples.h"
#include "tests/fuzz/targets.h"

static const char model[] = "inputs:\n"
                            "  x: {columns: ['x*'], standardize: true, missing: mean}\n"
                            "  kind: {classes: auto, missing: unknown}\n"
                            "  y: {classes: auto, missing: drop}\n"
                            "data: {train: {csv: table.csv}, eval: {csv: table.csv}}\n"
                            "net:\n"
                            "  - {op: embedding, name: e, in: kind, embedding_dim: 2}\n"
                            "  - {op: linear, name: l, in: x, out_features: 2}\n"
                            "  - {op: add, name: logits, in: [e, l]}\n"
                            "  - {op: cross_entropy, in: [logits, y]}\n"
                            "train: {batch_size: 2}\n";

static bool open_setup(Arena *arena, Setup *setup, const char *weights, Error *error)
{
    return setup_open(setup, put_file(arena, "table.yaml", text_input(model)), (OverrideVec){0},
                      (EarlierRun){.weights = weights}, &unheard_notes, error);
}

static bool learn_from_table(Setup *setup, Error *error)
{
    vec_push(&setup->arena, &setup->kept_columns, "kind");
    if (!setup_split(setup, SPLIT_TRAIN, (bool[]){true, true, true}, error) ||
        !statistics_learn(&setup->arena, &setup->model->data, setup->data[SPLIT_TRAIN], error))
        return false;
    read_samples(setup->data[SPLIT_TRAIN]);
    json_free(learned_to_json(&setup->model->data));
    return true;
}

/* As `predict` reads it: totals and empty rows stay, as gaps. */
static void read_every_row(Setup *setup)
{
    Error error = {0};
    setup->model->data.sources[SPLIT_EVAL].keeps_every_row = true;
    if (!verdict(setup_split(setup, SPLIT_EVAL, (bool[]){true, true, true}, &error), &error))
        return;
    REQUIRE(dataset_rows(setup->data[SPLIT_EVAL]) >= dataset_rows(setup->data[SPLIT_TRAIN]), NULL);
    read_samples(setup->data[SPLIT_EVAL]);
}

static void read_as_labels(Arena *arena, Input input)
{
    static const char *names[] = {"a", "no", "x1 x2", "1"};
    InputSpec tags = {.name = "tags", .labels = {names, COUNT_OF(names), 0}};
    ClassIndex index = label_index_make(arena, &tags);
    const char *cell =
        arena_printf(arena, "%.*s", (int)input.size, input.size ? (const char *)input.bytes : "");
    Error error = {0};
    verdict(read_labels(&index, cell, (float[COUNT_OF(names)]){0}, &error), &error);
}

static void read_as_series(Arena *arena)
{
    static const char forecast[] =
        "inputs:\n"
        "  past: {column: x2, steps: [-4, 0], season: 2}\n"
        "  day: {column: x1, as: time, steps: [1, 2]}\n"
        "  x2: {steps: [1, 2], missing: 0}\n"
        "  gaps: {column: x2, steps: [1, 2], as: missing}\n"
        "data: {train: {csv: table.csv, time: x1, series: kind}, eval: {holdout: 0.3}}\n"
        "net:\n"
        "  - {op: concat, in: [past, day]}\n"
        "  - {op: linear, name: l, out_features: 2}\n"
        "  - {op: mae, in: [l, x2, gaps]}\n";
    const bool all[] = {true, true, true, true};
    Error error = {0};
    Setup setup;
    REQUIRE(setup_open(&setup, put_file(arena, "series.yaml", text_input(forecast)), (OverrideVec){0},
                       (EarlierRun){0}, &unheard_notes, &error),
            &error);
    for (Split split = SPLIT_TRAIN; split < SPLIT_COUNT; split++)
        if (verdict(setup_split(&setup, split, all, &error), &error))
            read_samples(setup.data[split]);
    dataset_close(setup.data[SPLIT_EVAL]);
    setup.data[SPLIT_EVAL] = NULL;
    SourceSpec *sources = setup.model->data.sources;
    sources[SPLIT_EVAL] =
        (SourceSpec){SOURCE_CSV, .file = sources[SPLIT_TRAIN].file, .keeps_every_row = true};
    if (verdict(setup_split(&setup, SPLIT_EVAL, all, &error), &error))
        read_samples(setup.data[SPLIT_EVAL]);
    setup_close(&setup);
}

bool fuzz_csv(Input input)
{
    Arena arena = {0};
    Error error = {0};
    SourceSpec source = {SOURCE_CSV, .file.path = put_file(&arena, "table.csv", input)};
    verdict(profile_table(&arena, &source, NULL, &unheard_notes, &(TableProfile){0}, &error), &error);
    read_as_labels(&arena, input);
    read_as_series(&arena);
    Setup setup;
    bool ok = open_setup(&arena, &setup, NULL, &error) && learn_from_table(&setup, &error);
    if (ok)
        read_every_row(&setup);
    setup_close(&setup);
    arena_free(&arena);
    return verdict(ok, &error);
}

/* Checksums would stop nearly every change to a whole file, so the input is the archive's members. */
static Input zip_parts(Arena *arena, Input input)
{
    VEC(ZipMember) parts = {0};
    const uint8_t *end = input.bytes + input.size, *name_end;
    for (const uint8_t *at = input.bytes; at < end && (name_end = memchr(at + 1, '\n', end - at - 1));) {
        const char *name = arena_copy(arena, at + 1, name_end - at - 1);
        at = memchr(name_end, '\f', end - name_end);
        at = at ? at : end;
        vec_push(arena, &parts, (ZipMember){name, name_end + 1, (size_t)(at - name_end - 1)});
    }
    ZipMember archive = write_zip(arena, parts.items, parts.count, ZIP_STORED);
    return (Input){archive.bytes, archive.size};
}

/* A few bytes may stand for many cells, or for rows far apart, which would take all the fuzzer's time. */
static bool is_small_sheet(const ConvertedTable *table)
{
    const char *last = strrchr(text_string(&table->text), '\n');
    return table->width < 100 && (!last || strtol(last + 1, NULL, 10) < 10000);
}

bool fuzz_workbook(Input input)
{
    Arena arena = {0};
    Error error = {0};
    Input file = zip_parts(&arena, input);
    ConvertedTable table = {"table.xlsx", .most_bytes = 1 << 16};
    bool ok =
        verdict(convert_workbook((FileContent){file.bytes, file.size}, NULL, &unheard_notes, &table, &error),
                &error) &&
        (!is_small_sheet(&table) || fuzz_csv(file));
    text_free(&table.text);
    arena_free(&arena);
    return ok;
}

/* An input that starts with the header gets its length put in front, so that a header can grow and shrink.
 * That header ends with its line. */
static Input with_header_length(Arena *arena, Input input)
{
    const uint8_t *end = input.size && *input.bytes == '{' ? memchr(input.bytes, '\n', input.size) : NULL;
    if (!end)
        return input;
    uint64_t length = (uint64_t)(end + 1 - input.bytes);
    uint8_t *bytes = arena_new(arena, uint8_t, sizeof length + input.size);
    memcpy(mempcpy(bytes, &length, sizeof length), input.bytes, input.size);
    return (Input){bytes, sizeof length + input.size};
}

static bool read_every_tensor(const char *path, Error *error)
{
    Safetensors *file = safetensors_open(path, error);
    for (int k = 0; file && k < safetensors_count(file); k++) {
        const StoredTensor *tensor = safetensors_tensor(file, k);
        REQUIRE(safetensors_find(file, tensor->name) == tensor, NULL);
        if (stored_is_float(tensor))
            stored_scan(tensor, &(uint64_t){0});
    }
    safetensors_close(file);
    return file != NULL;
}

static bool use_weights(Setup *setup, Error *error)
{
    if (!setup_plan(setup, (PlanRequest){.kind = PLAN_EVAL}, error) || !setup_trained_weights(setup, error) ||
        !check_model_for_scores(setup, error) || !setup_data(setup, PLAN_EVAL, error) ||
        !check_holdout_leakage(setup, error))
        return false;
    read_samples(setup->data[SPLIT_EVAL]);
    for (int state = 0; state < setup->net->state.count; state++) {
        float *values = allocate((size_t)shape_elements(setup->net->state.items[state].shape), sizeof(float));
        weights_fill(setup->weights, state, values);
        free(values);
    }
    return true;
}

bool fuzz_safetensors(Input input)
{
    Arena arena = {0};
    Error error = {0};
    Setup setup = {0};
    put_file(&arena, "table.csv", text_input("x1,x2,kind,y\n1,2,a,no\n3,,b,yes\n5,7,,no\n"));
    const char *path = put_file(&arena, "weights.safetensors", with_header_length(&arena, input));
    bool ok = read_every_tensor(path, &error) && open_setup(&arena, &setup, path, &error) &&
              use_weights(&setup, &error);
    setup_close(&setup);
    arena_free(&arena);
    return verdict(ok, &error);
}
