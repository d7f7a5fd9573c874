#include "run/infer/data_flag.h"

#include <fnmatch.h>
#include <string.h>

#include "base/file.h"

/* The input that the entry starts with, or NONE. */
static int named_input(const DataSpec *spec, const char *entry)
{
    size_t length = strcspn(entry, "=");
    for (int input = 0; entry[length] && input < spec->inputs.count; input++)
        if (strlen(spec->inputs.items[input].name) == length &&
            !memcmp(spec->inputs.items[input].name, entry, length))
            return input;
    return NONE;
}

const char *data_entry_path(const DataSpec *spec, const char *entry)
{
    return named_input(spec, entry) == NONE ? entry : strchr(entry, '=') + 1;
}

static bool replace_by_arrays(Setup *setup, StringVec entries, Error *error)
{
    DataSpec *spec = &setup->model->data;
    const bool *is_fed = setup_fed_inputs(setup);
    DataFile *files = arena_new(&setup->arena, DataFile, spec->inputs.count);
    vec_each (const char *, entry, entries) {
        int input = named_input(spec, *entry);
        const char *path = data_entry_path(spec, *entry);
        /* A bare path is for the first input that the net reads. */
        for (int k = 0; input == NONE && k < spec->inputs.count; k++)
            if (is_fed[k])
                input = k;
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

typedef struct {
    const char *pattern;
    SourceKind kind;
} Ending;

static SourceKind kind_by_ending(const Ending *endings, int count, const char *path, SourceKind fallback)
{
    for (int k = 0; k < count; k++)
        if (!fnmatch(endings[k].pattern, path, FNM_CASEFOLD | FNM_EXTMATCH))
            return endings[k].kind;
    return fallback;
}

/* A net that was trained on arrays may be given a photo or a table, and the other way round. */
static SourceKind kind_of_path(const char *path, SourceKind usual)
{
    static const Ending endings[] = {
        {"*.npy?(.gz)", SOURCE_ARRAYS}, {"*.[ct]sv?(.gz)", SOURCE_CSV}, {"*.@(jpg|jpeg|png)", SOURCE_IMAGES}};
    if (usual == SOURCE_TEXT || usual == SOURCE_TOKENS)
        return usual;
    if (path_is_folder(path) && usual != SOURCE_CSV)
        return SOURCE_IMAGES;
    return kind_by_ending(endings, COUNT_OF(endings), path, usual >= SOURCE_CSV ? usual : SOURCE_ARRAYS);
}

/* Inputs that hold text take it from any kind of file. A table may well be named .txt. */
static SourceKind kind_of_text_path(const char *path, SourceKind usual)
{
    static const Ending endings[] = {{"*.@(jsonl|ndjson|json)?(.gz)", SOURCE_JSONL},
                                     {"*.[ct]sv?(.gz)", SOURCE_CSV},
                                     {"*.@(npy|bin)?(.gz)", SOURCE_TOKENS},
                                     {"*.@(txt|md)?(.gz)", SOURCE_TEXT}};
    SourceKind kind =
        kind_by_ending(endings, COUNT_OF(endings), path, usual >= SOURCE_CSV ? usual : SOURCE_JSONL);
    return kind == SOURCE_TEXT && usual == SOURCE_CSV ? usual : kind;
}

static SourceKind kind_of_entry(const DataSpec *spec, const char *entry, SourceKind usual)
{
    if (named_input(spec, entry) != NONE)
        return SOURCE_ARRAYS;
    return input_holding(spec, HOLDS_TOKENS) == NONE ? kind_of_path(entry, usual)
                                                     : kind_of_text_path(entry, usual);
}

bool replace_eval_data(Setup *setup, StringVec entries, Error *error)
{
    if (!entries.count)
        return true;
    SourceSpec *sources = setup->model->data.sources;
    SourceSpec usual = sources[sources[SPLIT_EVAL].kind >= SOURCE_CSV ? SPLIT_EVAL : SPLIT_TRAIN];
    const char *path = entries.items[0];
    SourceKind kind = kind_of_entry(&setup->model->data, path, usual.kind);
    if (kind == SOURCE_ARRAYS)
        return replace_by_arrays(setup, entries, error);
    sources[SPLIT_EVAL] = (SourceSpec){kind,
                                       .file = {.path = path},
                                       .delimiter = usual.delimiter,
                                       .decimal = usual.decimal,
                                       .date_order = usual.date_order,
                                       .pack = usual.pack,
                                       .too_long = usual.too_long,
                                       .has_format1_rows = usual.has_format1_rows && kind >= SOURCE_TEXT};
    return entries.count == 1 || fail(error, STATUS_USAGE, "--data takes one %s; give it once",
                                      kind == SOURCE_IMAGES ? "picture, or one folder of them" : "file");
}
