#include "run/infer/data_flag.h"

#include <fnmatch.h>
#include <string.h>

#include "base/file.h"
#include "data/masks/pairs.h"
#include "data/pictures/named_pictures.h"
#include "data/pictures/picture.h"
#include "parser/part_path.h"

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

const char *data_entry_path(Setup *setup, const char *entry, const char **part)
{
    const char *path = named_input(&setup->model->data, entry) == NONE ? entry : strchr(entry, '=') + 1;
    return split_off_part(&setup->arena, path, part);
}

/* In another archive, an input's array is called what the model's own is. */
static const char *usual_member(const DataSpec *spec, int input)
{
    const DataFile *files = spec->sources[spec->sources[SPLIT_EVAL].arrays ? SPLIT_EVAL : SPLIT_TRAIN].arrays;
    return files && files[input].member ? files[input].member : spec->inputs.items[input].name;
}

static bool replace_by_arrays(Setup *setup, StringVec entries, Error *error)
{
    DataSpec *spec = &setup->model->data;
    const bool *is_fed = setup_fed_inputs(setup);
    DataFile *files = arena_new(&setup->arena, DataFile, spec->inputs.count);
    const char *archive = NULL;
    vec_each (const char *, entry, entries) {
        int input = named_input(spec, *entry);
        const char *member, *path = data_entry_path(setup, *entry, &member);
        if (input == NONE && !member && !archive && is_npz_path(path)) {
            archive = path;
            continue;
        }
        /* A bare path is for the first input that the net reads. */
        for (int k = 0; input == NONE && k < spec->inputs.count; k++)
            if (is_fed[k])
                input = k;
        if (input == NONE || files[input].path)
            return fail(error, STATUS_USAGE, "--data %s: say which input it is for, once, as INPUT=PATH",
                        *entry);
        files[input] =
            (DataFile){path, .member = !member && is_npz_path(path) ? usual_member(spec, input) : member};
    }
    for (int input = 0; archive && input < spec->inputs.count; input++)
        if (!files[input].path)
            files[input] = (DataFile){archive, .member = usual_member(spec, input)};
    for (int input = 0; input < spec->inputs.count; input++)
        if (is_fed[input] && !files[input].path)
            return fail(error, STATUS_USAGE, "the output also needs the input '%s'; add --data %s=PATH",
                        spec->inputs.items[input].name, spec->inputs.items[input].name);
    spec->sources[SPLIT_EVAL] = (SourceSpec){SOURCE_ARRAYS, .arrays = files};
    return true;
}

#define TABLE_ENDINGS "*.@([ct]sv|xls|xls[xmb]|ods|parquet)?(.gz)"
#define JSON_ENDINGS "*.@(jsonl|ndjson|json)?(.gz)"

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
    static const Ending endings[] = {{"*.np[yz]?(.gz)", SOURCE_ARRAYS},
                                     {TABLE_ENDINGS, SOURCE_CSV},
                                     {JSON_ENDINGS, SOURCE_CSV},
                                     {"*.@(jpg|jpeg|png)", SOURCE_IMAGES}};
    if (usual == SOURCE_TEXT || usual == SOURCE_TOKENS)
        return usual;
    if (path_is_folder(path) && usual != SOURCE_CSV)
        return SOURCE_IMAGES;
    return kind_by_ending(endings, COUNT_OF(endings), path, usual >= SOURCE_CSV ? usual : SOURCE_ARRAYS);
}

/* For a model that reads its text from a table: whether JSON lines are such a table too, or are texts and
 * conversations. Those go by the file's first bytes. Lines such as {"text": …} may be either; they are a
 * table if more than their text is wanted. */
static bool are_lines_a_table(const Setup *setup, const char *path)
{
    const DataSpec *spec = &setup->model->data;
    if (!file_start_matches(path, "*\"@(text|messages|prompt)\"*([ ]):*"))
        return true;
    bool wants_more = setup->kept_columns.count;
    vec_each (const InputSpec, input, spec->inputs)
        wants_more |= !input->holds;
    const char *column = input_column(&spec->inputs.items[input_holding(spec, HOLDS_TOKENS)], 0);
    if (!strcmp(column, "text"))
        return wants_more;
    return wants_more || file_start_matches(path, label_printf("*\"%s\"*", column).text);
}

/* Inputs that hold text take it from any kind of file. A table may well be named .txt. */
static SourceKind kind_of_text_path(const Setup *setup, const char *path, SourceKind usual)
{
    static const Ending endings[] = {{JSON_ENDINGS, SOURCE_JSONL},
                                     {TABLE_ENDINGS, SOURCE_CSV},
                                     {"*.npz", SOURCE_ARRAYS},
                                     {"*.@(npy|bin)?(.gz)", SOURCE_TOKENS},
                                     {"*.@(txt|md)?(.gz)", SOURCE_TEXT}};
    SourceKind kind =
        kind_by_ending(endings, COUNT_OF(endings), path, usual >= SOURCE_CSV ? usual : SOURCE_JSONL);
    bool is_table = usual == SOURCE_CSV &&
                    (kind == SOURCE_TEXT || (kind == SOURCE_JSONL && are_lines_a_table(setup, path)));
    return is_table ? SOURCE_CSV : kind;
}

static SourceKind kind_of_entry(const Setup *setup, const char *entry, const char *path, SourceKind usual)
{
    const DataSpec *spec = &setup->model->data;
    if (named_input(spec, entry) != NONE)
        return SOURCE_ARRAYS;
    if (first_named_picture(spec) != NONE &&
        (path_is_folder(path) || picture_type_of_name(path) != PICTURE_NONE))
        return SOURCE_IMAGES;
    return input_holding(spec, HOLDS_TOKENS) == NONE ? kind_of_path(path, usual)
                                                     : kind_of_text_path(setup, path, usual);
}

/* In place of a table, a folder gives one picture a sample, and its class. */
static bool check_pictures_suffice(Setup *setup, const char *path, Error *error)
{
    const DataSpec *spec = &setup->model->data;
    const bool *is_fed = setup_fed_inputs(setup);
    int picture = first_named_picture(spec);
    for (int k = 0; picture != NONE && k < spec->inputs.count; k++) {
        const InputSpec *input = &spec->inputs.items[k];
        bool is_class = k == first_input_of_type(spec, TYPE_I32) && input->role == INPUT_TARGET &&
                        input_column_count(input) == 1;
        if (is_fed[k] && k != picture && !is_class)
            return fail(
                error, STATUS_USAGE,
                "--data %s has only pictures, but input '%s' reads the column '%s'; give a table that has "
                "it, and that names the pictures in '%s'",
                path, input->name, input_column(input, 0), input_column(&spec->inputs.items[picture], 0));
    }
    return true;
}

/* A second entry may be the folder of a table's pictures. Another table's folder is never taken over, since
 * the same names may mean other pictures there. */
static const char *folder_of_pictures(const DataSpec *spec, StringVec *entries)
{
    if (first_named_picture(spec) != NONE && entries->count == 2 && path_is_folder(entries->items[1]))
        return entries->items[--entries->count];
    for (const SourceSpec *source = spec->sources; source < spec->sources + SPLIT_COUNT; source++)
        if (source->pictures.path && paths_are_one_file(source->file.path, entries->items[0]))
            return source->pictures.path;
    return NULL;
}

/* A second entry is the folder of the pictures' masks. The model's own is never taken over, since the same
 * names may mean other pictures there. */
static bool take_masks(Setup *setup, SourceSpec usual, StringVec *entries, const char **masks, Error *error)
{
    const DataSpec *spec = &setup->model->data;
    int mask = mask_input(spec);
    if (mask == NONE || (!usual.masks.path && !spec->inputs.items[mask].is_mask))
        return true;
    if (entries->count == 2)
        *masks = entries->items[--entries->count];
    return *masks || !setup_fed_inputs(setup)[mask] ||
           fail(error, STATUS_USAGE,
                "--data %s has only pictures, but input '%s' needs their masks; add --masks FOLDER",
                entries->items[0], spec->inputs.items[mask].name);
}

bool replace_eval_data(Setup *setup, StringVec entries, Error *error)
{
    if (!entries.count)
        return true;
    SourceSpec *sources = setup->model->data.sources;
    SourceSpec usual = sources[sources[SPLIT_EVAL].kind >= SOURCE_CSV ? SPLIT_EVAL : SPLIT_TRAIN];
    const char *sheet, *path = data_entry_path(setup, entries.items[0], &sheet);
    SourceKind kind = kind_of_entry(setup, entries.items[0], path, usual.kind);
    if (kind == SOURCE_ARRAYS)
        return replace_by_arrays(setup, entries, error);
    const char *masks = NULL;
    if (kind == SOURCE_IMAGES &&
        (!check_pictures_suffice(setup, path, error) || !take_masks(setup, usual, &entries, &masks, error)))
        return false;
    const char *pictures = kind == SOURCE_CSV ? folder_of_pictures(&setup->model->data, &entries) : NULL;
    sources[SPLIT_EVAL] = (SourceSpec){kind,
                                       .file = {.path = path},
                                       .sheet = sheet,
                                       .pictures = {.path = pictures},
                                       .masks = {.path = masks},
                                       .delimiter = usual.delimiter,
                                       .decimal = usual.decimal,
                                       .date_order = usual.date_order,
                                       .pack = usual.pack,
                                       .too_long = usual.too_long,
                                       .has_format1_rows = usual.has_format1_rows && kind >= SOURCE_TEXT};
    return entries.count == 1 || fail(error, STATUS_USAGE, "--data takes one %s; give it once",
                                      kind == SOURCE_IMAGES ? "picture, or one folder of them" : "file");
}
