#include "data/infer_spec.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

#include "data/csv/dates.h"
#include "data/csv/inputs.h"
#include "data/csv/number.h"
#include "data/masks/survey.h"
#include "data/pictures/folder.h"
#include "data/sample.h"
#include "data/source.h"
#include "data/unicode.h"

typedef struct {
    Arena *arena; /* the spec's */
    DataSpec *spec;
    Split split;
    bool *wants_names, *wants_dates; /* for each input */
    const Notes *notes;
    Error *error;
} SpecInference;

bool input_set_columns(InputSpec *input, StringVec columns, const char *origin, Error *error)
{
    input->columns = columns;
    input->has_patterns = false;
    if (!input->has_shape)
        input->shape = SHAPE(columns.count);
    int64_t channels = sample_channels(input);
    bool fits = (input->mean.count == 1 || input->mean.count == channels) &&
                (input->std.count == 1 || input->std.count == channels);
    if (fits && shape_elements(input->shape) == columns.count)
        return true;
    error_set_at(error, STATUS_FILE, input->span,
                 "input '%s' has %d column%s by %s (%s), which does not fit its %s; change or remove that",
                 input->name, columns.count, plural(columns.count), origin, list_names(columns).text,
                 fits ? "`shape`" : "`mean` and `std`");
    return false;
}

/* Only `*` is special in a pattern. */
static bool column_matches(Csv *csv, const char *pattern, const CsvColumn *column)
{
    Text glob = {0};
    for (const char *at = fold_name(&csv->arena, pattern); *at; at++)
        text_printf(&glob, "%s%c", strchr("?[\\", *at) ? "\\" : "", *at);
    bool matches = !fnmatch(text_string(&glob), column->folded_name, 0);
    text_free(&glob);
    return matches;
}

/* A column that is really called "a*b" is no pattern. */
static bool is_pattern(const Csv *csv, const char *name)
{
    return strchr(name, '*') && map_get(&csv->column_index, name) == NONE;
}

static bool resolve_patterns(const SpecInference *inference, Csv *csv, InputSpec *input, const bool *is_named)
{
    StringVec columns = {0};
    bool *is_taken = arena_copy(&csv->arena, is_named, csv->columns.count * sizeof *is_named);
    vec_each (const char *, name, input->columns) {
        int before = columns.count;
        if (!is_pattern(csv, *name))
            vec_push(inference->arena, &columns, *name);
        for (int k = 0; is_pattern(csv, *name) && k < csv->columns.count; k++) {
            const CsvColumn *column = &csv->columns.items[k];
            if (is_taken[k] || !column_matches(csv, *name, column))
                continue;
            is_taken[k] = true;
            if (*column->name)
                vec_push(inference->arena, &columns, arena_string(inference->arena, column->name));
            else
                add_note(inference->notes, NOTE_INFO, "%s: column %d has no name, so '%s' skips it",
                         csv->row.path, k + 1, *name);
        }
        if (columns.count == before)
            return csv_fail(&csv->header, inference->error,
                            "the pattern '%s' of input '%s' matches no column that is not named outright; "
                            "correct or remove it",
                            *name, input->name);
    }
    return input_set_columns(input, columns, csv->row.path, inference->error);
}

static bool resolve_all_patterns(const SpecInference *inference, Csv *csv)
{
    bool *is_named = arena_new(&csv->arena, bool, csv->columns.count);
    vec_each (const InputSpec, input, inference->spec->inputs) {
        /* A mark of a column's gaps stands beside its values, not for them. */
        for (int k = 0; input->cell_part != CELL_MISSING && k < input_column_count(input); k++) {
            Error ignored; /* it matters only if the input is read */
            const char *name = input_column(input, k);
            int column = is_pattern(csv, name) ? NONE : csv_find_column(csv, name, &ignored);
            if (column != NONE)
                is_named[column] = true;
        }
    }
    vec_each (InputSpec, input, inference->spec->inputs)
        if (input->has_patterns && !resolve_patterns(inference, csv, input, is_named))
            return false;
    return true;
}

typedef struct {
    Map cells, texts; /* those seen, as in the file and unescaped */
    StringVec names;
    int64_t integers;  /* among the names */
    int64_t word_line; /* where the first name is that is no integer */
    const char *first_word;
    bool has_na, quotes_na, quotes_names;
} NameScan;

static void collect_names(const SpecInference *inference, Csv *csv, CsvInput *csv_input, bool is_kept,
                          NameScan *scan)
{
    vec_each (const int, column, csv_input->columns) {
        Cell cell = csv->row.cells[*column];
        scan->has_na |= cell_is_na(cell);
        scan->quotes_na |= cell.is_quoted && cell_is_na(cell);
        if (!is_kept || map_get_bytes(&scan->cells, cell.text, cell.size) != NONE ||
            csv_input_cell_is_missing(csv, csv_input, cell))
            continue;
        scan->quotes_names |= cell.is_quoted;
        map_put_bytes(&csv->arena, &scan->cells, cell.text, cell.size, 0);
        const char *text = csv_text(csv, cell);
        if (map_get(&scan->texts, text) != NONE)
            continue;
        map_put(&csv->arena, &scan->texts, text, 0);
        vec_push(inference->arena, &scan->names, arena_string(inference->arena, text));
        if (cell_as_integer(cell, &(int64_t){0})) {
            scan->integers++;
        } else if (!scan->first_word) {
            scan->first_word = vec_last(scan->names);
            scan->word_line = csv->row.line;
        }
    }
}

static bool set_class_names(const SpecInference *inference, Csv *csv, InputSpec *input, NameScan *scan)
{
    if (input->class_origin == CLASSES_COUNTED && !scan->first_word) {
        input->knows_names = true;
        return true;
    }
    int spellings = scan->names.count;
    if (!csv->has_format1_rows)
        merge_spellings(&scan->names);
    if (scan->names.count < spellings)
        add_note(
            inference->notes, NOTE_INFO,
            "%s: names of input '%s' that differ only in spelling, such as in letter case, are one class; "
            "to keep them apart, list them under `classes`",
            csv->row.path, input->name);
    if (classes_set_names(input, scan->names, csv->row.path, inference->notes, inference->error))
        return true;
    if (scan->integers && scan->first_word)
        error_add_line(inference->error,
                       "they are names and not class numbers because %s:%" PRId64 " has '%.80s'",
                       csv->row.path, scan->word_line, scan->first_word);
    return false;
}

static bool read_names(const SpecInference *inference, Csv *csv, CsvInput *csv_inputs, NameScan *scan)
{
    int count = inference->spec->inputs.count;
    CsvStep step;
    int64_t rows = 0;
    for (; (step = csv_next(csv, inference->error)) == CSV_ROW; rows++) {
        bool is_kept = csv_dropping_column(csv, csv_inputs, count) == NONE;
        for (int k = 0; k < count; k++)
            if (inference->wants_names[k])
                collect_names(inference, csv, &csv_inputs[k], is_kept, &scan[k]);
    }
    return step == CSV_END && (rows || csv_refuse_empty(csv, inference->error));
}

static bool find_names(const SpecInference *inference, Csv *csv)
{
    int count = inference->spec->inputs.count;
    if (!memchr(inference->wants_names, true, count))
        return true;
    CsvInput *csv_inputs = csv_resolve_inputs(csv, inference->spec, inference->wants_names, inference->error);
    NameScan *scan = arena_new(&csv->arena, NameScan, count);
    if (!csv_inputs || !read_names(inference, csv, csv_inputs, scan))
        return false;
    bool reads_again = false;
    for (int k = 0; k < count && !csv->has_format1_rows; k++) {
        if (!scan[k].has_na || csv_inputs[k].input->class_origin != CLASSES_AUTO ||
            !na_is_a_name(csv, scan[k].names, scan[k].quotes_names, scan[k].quotes_na))
            continue;
        reads_again = csv_inputs[k].takes_na = true;
        add_note(
            inference->notes, NOTE_INFO,
            "%s: NA is a class of input '%s', like %s; if it marks a gap, list the others under `classes`",
            csv->row.path, csv_inputs[k].input->name, scan[k].names.items[0]);
    }
    if (reads_again) {
        csv_rewind(csv);
        if (!read_names(inference, csv, csv_inputs, scan))
            return false;
    }
    for (int k = 0; k < count; k++)
        if (inference->wants_names[k] &&
            !set_class_names(inference, csv, &inference->spec->inputs.items[k], &scan[k]))
            return false;
    return true;
}

static bool find_date_formats(const SpecInference *inference, Csv *csv)
{
    const CsvInput *csv_inputs =
        csv_resolve_inputs(csv, inference->spec, inference->wants_dates, inference->error);
    for (int k = 0; csv_inputs && k < inference->spec->inputs.count; k++) {
        if (!inference->wants_dates[k])
            continue;
        StringVec formats = {0};
        vec_each (const int, column, csv_inputs[k].columns)
            vec_push(inference->arena, &formats,
                     arena_string(inference->arena, csv_date_format(csv->dates, *column).text));
        inference->spec->inputs.items[k].date_formats = formats;
    }
    return csv_inputs;
}

static bool survey_table(const SpecInference *inference)
{
    Csv *csv =
        csv_open_for(inference->spec, &inference->spec->sources[inference->split], NULL, inference->error);
    bool ok = csv && resolve_all_patterns(inference, csv) && find_names(inference, csv) &&
              find_date_formats(inference, csv);
    csv_close(csv);
    return ok;
}

static bool survey_pictures(const SpecInference *inference, InputSpec *input)
{
    const char *path = inference->spec->sources[inference->split].file.path;
    Arena scratch = {0};
    PictureList list;
    StringVec names = {0};
    bool ok = list_pictures(&scratch, path, NULL, inference->spec->sources[inference->split].has_format1_rows,
                            &list, inference->error);
    vec_each (const char *, name, list.class_names)
        vec_push(inference->arena, &names, arena_string(inference->arena, *name));
    arena_free(&scratch);
    if (ok && !names.count)
        return fail(inference->error, STATUS_FILE,
                    "%s has no classes for input '%s'; put the pictures of each class in a folder within it",
                    path, input->name);
    return ok && classes_set_names(input, names, path, inference->notes, inference->error);
}

/* Where labels are numbers, `auto` is one more than the highest. */
static bool count_classes(const SpecInference *inference, int index)
{
    InputSpec *input = &inference->spec->inputs.items[index];
    bool *needed = arena_new(inference->arena, bool, inference->spec->inputs.count);
    needed[index] = true;
    input->classes = INT32_MAX - 1;
    Dataset *dataset = dataset_open(
        &(DatasetOptions){inference->spec, inference->split, .needed = needed, .ignores_holdout = true},
        inference->error);
    if (!dataset)
        return false;
    input->classes = dataset_highest_label(dataset, index) + 1 + input->has_unknown_class;
    dataset_close(dataset);
    input->knows_names = true;
    return true;
}

static bool survey_input(const SpecInference *inference, int index)
{
    InputSpec *input = &inference->spec->inputs.items[index];
    SourceKind kind = inference->spec->sources[inference->split].kind;
    if (input->has_patterns)
        return fail_at(inference->error, input->span,
                       "the patterns of input '%s' stand for columns of the training table, but data.train "
                       "is no `csv`; list the columns",
                       input->name);
    if (!inference->wants_names[index])
        return true;
    if (kind == SOURCE_IMAGES && index == first_input_of_type(inference->spec, TYPE_I32))
        return inference->spec->sources[inference->split].masks.path
                   ? survey_masks(inference->arena, inference->spec, inference->split, index,
                                  inference->notes, inference->error)
                   : survey_pictures(inference, input);
    if (input->class_origin != CLASSES_AUTO)
        return true;
    if (kind == SOURCE_ARRAYS || kind == SOURCE_TOKENS)
        return count_classes(inference, index);
    if (kind != SOURCE_TEXT)
        return fail_at(inference->error, input->span,
                       "`classes: auto` is learned from the training data, which has no classes for input "
                       "'%s'; give their count",
                       input->name);
    input->classes = UINT8_MAX + 1;
    input->knows_names = true;
    return true;
}

bool infer_data_spec(Arena *arena, DataSpec *spec, const bool *named, const Notes *notes, Error *error)
{
    SpecInference inference = {arena,
                               spec,
                               spec->sources[SPLIT_TRAIN].kind == SOURCE_ABSENT ? SPLIT_EVAL : SPLIT_TRAIN,
                               arena_new(arena, bool, spec->inputs.count),
                               arena_new(arena, bool, spec->inputs.count),
                               notes,
                               error};
    bool has_work = false;
    for (int k = 0; k < spec->inputs.count; k++) {
        const InputSpec *input = &spec->inputs.items[k];
        inference.wants_names[k] = input->classes && !input->knows_names &&
                                   (input->class_origin == CLASSES_AUTO || (named && named[k]));
        inference.wants_dates[k] =
            input_reads_dates(input) && !input->date_formats.count && named && named[k];
        has_work |= inference.wants_names[k] || inference.wants_dates[k] || input->has_patterns;
    }
    if (has_work && spec->sources[inference.split].kind == SOURCE_CSV)
        return survey_table(&inference);
    for (int k = 0; has_work && k < spec->inputs.count; k++)
        if (!survey_input(&inference, k))
            return false;
    return true;
}

bool update_date_formats(Arena *arena, DataSpec *spec, Error *error)
{
    SpecInference inference = {arena,
                               spec,
                               SPLIT_TRAIN,
                               arena_new(arena, bool, spec->inputs.count),
                               arena_new(arena, bool, spec->inputs.count),
                               .error = error};
    bool has_work = false;
    for (int k = 0; k < spec->inputs.count; k++)
        has_work |= inference.wants_dates[k] = spec->inputs.items[k].date_formats.count;
    return !has_work || spec->sources[SPLIT_TRAIN].kind != SOURCE_CSV || survey_table(&inference);
}
