#include "cli/init/images/table_target.h"

#include <fnmatch.h>
#include <string.h>

#include "cli/init/table/analysis.h"
#include "data/csv/labels.h"
#include "data/csv/number.h"
#include "data/pictures/picture.h"
#include "data/unicode.h"

enum { MOST_LABELS = 30000 };

/* Adds those that match: a column's name, or a pattern with `*`, or a list of either. */
static bool add_target_columns(Csv *csv, const char *name, int pictures, IntVec *columns, Error *error)
{
    int column = csv_find_column(csv, name, error), before = columns->count;
    if (column != NONE) {
        ints_add_once(&csv->arena, columns, column);
        return true;
    }
    if (strchr(name, ',')) {
        StringVec names = split_labels(&csv->arena, name, ',');
        vec_each (const char *, part, names)
            if (!add_target_columns(csv, *part, pictures, columns, error))
                return false;
        return names.count > 0;
    }
    for (int k = 0; strchr(name, '*') && k < csv->columns.count; k++)
        if (k != pictures && *csv->columns.items[k].name &&
            !fnmatch(fold_name(&csv->arena, name), csv->columns.items[k].folded_name, 0))
            ints_add_once(&csv->arena, columns, k);
    return columns->count > before;
}

bool find_target_columns(Scaffold *scaffold, Csv *csv, int pictures, IntVec *columns, Error *error)
{
    *columns = (IntVec){0};
    vec_each (const char *, name, scaffold->flags->targets)
        if (!add_target_columns(csv, *name, pictures, columns, error))
            return false;
    if (ints_find(*columns, pictures) != NONE)
        return fail(error, STATUS_USAGE, "column '%s' names the pictures; give another --target",
                    csv->columns.items[pictures].name);
    for (int k = csv->columns.count - 1; k >= 0 && !columns->count; k--) {
        if (k == pictures || !*csv->columns.items[k].name)
            continue;
        vec_push(&csv->arena, columns, k);
        add_note(scaffold->notes, NOTE_WARNING,
                 "the model predicts column '%s'; for another, give --target COLUMN",
                 csv->columns.items[k].name);
    }
    return columns->count ||
           fail(error, STATUS_FILE, "%s only names pictures; add a column with what to predict",
                scaffold->data);
}

static bool task_is(const Scaffold *scaffold, const char *task)
{
    return scaffold->flags->task && !strcmp(scaffold->flags->task, task);
}

bool choose_plain_target(Scaffold *scaffold, const char *column, PictureTarget *target, Error *error)
{
    static const char *const reserved[] = {
        "image", "stages", "last",    "embedding",       "map",    "places", "f1",         "auc", "mae",
        "rmse",  "r2",     "dropout", "global_avg_pool", "vit",    "cls",    "classifier", "fc",  "conv1",
        "bn1",   "layer1", "layer2",  "layer3",          "layer4", NULL};
    TableAnalysis analysis;
    scaffold->target = arena_string(&scaffold->arena, column);
    if (!analyse_target(scaffold, &analysis, error))
        return false;
    *target = (PictureTarget){analysis.is_classifier ? PREDICTS_CLASS : PREDICTS_NUMBERS, 1,
                              write_target_input(&analysis, reserved)};
    target->input = take_text(scaffold, &scaffold->text);
    return true;
}

/* "    KEY: [a, b, …]", over as many lines as it takes. */
static void write_list(Scaffold *scaffold, Text *text, const char *key, StringVec names)
{
    size_t line_start = text->size;
    text_printf(text, "    %s: ", key);
    write_yaml_list(scaffold, text, names, line_start, (int)(text->size - line_start) + 1);
    text_printf(text, "\n");
}

typedef struct {
    Map seen;
    StringVec names;
} NameSet;

static void add_name(Arena *arena, NameSet *set, const char *name)
{
    if (map_get(&set->seen, name) != NONE)
        return;
    map_put(arena, &set->seen, name, 0);
    vec_push(arena, &set->names, arena_string(arena, name));
}

/* One column's cells. */
typedef struct {
    NameSet texts;
    int64_t empty, gaps; /* a gap is a word such as NA */
    bool has_words, has_lists;
} CellSurvey;

static bool survey_cells(Csv *csv, int column, CellSurvey *survey, Error *error)
{
    *survey = (CellSurvey){0};
    CsvStep step;
    for (csv_rewind(csv); (step = csv_next(csv, error)) == CSV_ROW;) {
        Cell cell = csv->row.cells[column];
        if (cell_is_missing(cell, false)) {
            ++*(cell.size ? &survey->gaps : &survey->empty);
            continue;
        }
        add_name(&csv->arena, &survey->texts, csv_text(csv, cell));
        survey->has_words |= !cell_is_number(cell) && !cell_is_missing(cell, true);
        survey->has_lists |= cell.text[0] == '[' && cell.text[cell.size - 1] == ']';
    }
    return step == CSV_END;
}

static char find_separator(StringVec texts)
{
    for (const char *separator = LABEL_SEPARATORS; *separator; separator++)
        vec_each (const char *, text, texts)
            if (strchr(*text, *separator))
                return *separator;
    return ';';
}

static StringVec list_labels(Arena *arena, StringVec texts, char separator, int *most_in_a_cell)
{
    NameSet labels = {0};
    *most_in_a_cell = 0;
    vec_each (const char *, text, texts) {
        StringVec pieces = split_labels(arena, *text, separator);
        *most_in_a_cell = (int)max_i64(*most_in_a_cell, pieces.count);
        vec_each (const char *, piece, pieces)
            add_name(arena, &labels, *piece);
    }
    merge_spellings(&labels.names);
    sort_names(&labels.names);
    return labels.names;
}

/* Commas and spaces also lie within a class's name, as in "golden retriever". They separate labels if a few
 * of those make many different cells. A list of fractions, such as a box, holds no labels. */
static bool holds_labels(const CellSurvey *survey, char separator, StringVec labels, int most_in_a_cell)
{
    vec_each (const char *, label, labels)
        if (strchr(*label, '.') && cell_is_number((Cell){*label, (uint32_t)strlen(*label)}))
            return false;
    return survey->has_words && most_in_a_cell > 1 &&
           (survey->has_lists || strchr(";|", separator) || labels.count < survey->texts.names.count);
}

static bool choose_single_target(Scaffold *scaffold, Csv *csv, int column, PictureTarget *target,
                                 Error *error)
{
    const char *name = csv->columns.items[column].name;
    CellSurvey survey;
    if (!survey_cells(csv, column, &survey, error))
        return false;
    if (survey.texts.names.count && !scaffold->flags->task &&
        picture_type_of_name(survey.texts.names.items[0]) != PICTURE_NONE)
        return fail(
            error, STATUS_USAGE,
            "column '%s' names pictures too; for masks give --data FOLDER --masks FOLDER in place of the "
            "table, or else another --target",
            name);
    int most_in_a_cell;
    char separator = find_separator(survey.texts.names);
    StringVec labels = list_labels(&csv->arena, survey.texts.names, separator, &most_in_a_cell);
    if (scaffold->flags->task ? !task_is(scaffold, "label")
                              : !holds_labels(&survey, separator, labels, most_in_a_cell)) {
        bool ok = choose_plain_target(scaffold, name, target, error);
        if (most_in_a_cell > 1 && survey.has_words && !scaffold->flags->task && ok)
            add_note(scaffold->notes, NOTE_INFO,
                     "each cell of '%s' is one class; if it lists labels, give --task label", name);
        else if (most_in_a_cell > 1 && survey.has_words && !ok)
            error_add_line(error,
                           "if its cells list labels, give --task label; if numbers, give each a column");
        return ok;
    }
    if (!labels.count || labels.count > MOST_LABELS)
        return fail(error, STATUS_FILE,
                    "column '%s' of %s has %s labels, and a model takes 1 to %s; give another --target", name,
                    scaffold->data, format_count(labels.count).text, format_count(MOST_LABELS).text);
    add_note(scaffold->notes, NOTE_INFO, "the task is to label: a cell of '%s' lists any of %s labels (%s)%s",
             name, format_count(labels.count).text, list_names(labels).text,
             scaffold->flags->task ? "" : "; if each cell is one class, give --task classify");
    if (survey.empty)
        add_note(scaffold->notes, NOTE_INFO,
                 "an empty cell of '%s' says that none of them applies (%s row%s); where they are unknown, "
                 "write NA",
                 name, format_count(survey.empty).text, plural(survey.empty));
    Text text = {0};
    text_printf(&text, "  # What to predict: a yes or no for each label.\n  labels:\n    column: %s\n",
                yaml_text(scaffold, name));
    write_list(scaffold, &text, "labels", labels);
    if (survey.gaps)
        text_printf(&text, "    missing: drop # rows with a word such as NA\n");
    *target = (PictureTarget){PREDICTS_LABELS, labels.count, "labels", take_text(scaffold, &text), true};
    return true;
}

/* The words for no and yes, if all cells are of one such pair; else NULL. */
static const char *const *find_answers(Arena *arena, StringVec texts)
{
    static const char *const pairs[][2] = {
        {"0", "1"}, {"-1", "1"}, {"false", "true"}, {"no", "yes"}, {"n", "y"}};
    for (int k = 0; k < COUNT_OF(pairs); k++) {
        InputSpec answers = {.class_names = {(const char **)pairs[k], 2, 0}};
        ClassIndex index = class_index_make(arena, &answers);
        int known = 0;
        while (known < texts.count && class_index_find(&index, texts.items[known]) != NONE)
            known++;
        if (known == texts.count)
            return pairs[k];
    }
    return NULL;
}

/* Of several columns: their first few different cells, and the first that is no number. */
typedef struct {
    NameSet texts;
    bool has_word;
    Error word;
} ColumnsSurvey;

static bool survey_columns(Csv *csv, IntVec columns, ColumnsSurvey *survey, Error *error)
{
    enum { MORE_THAN_ANSWERS = 20 };
    CsvStep step;
    for (csv_rewind(csv); (step = csv_next(csv, error)) == CSV_ROW;) {
        vec_each (const int, column, columns) {
            Cell cell = csv->row.cells[*column];
            if (cell_is_missing(cell, true))
                continue;
            if (survey->texts.names.count < MORE_THAN_ANSWERS)
                add_name(&csv->arena, &survey->texts, csv_text(csv, cell));
            if (survey->has_word || cell_is_number(cell))
                continue;
            survey->has_word = true;
            csv_error(
                &csv->row, &survey->word,
                "column '%s' has %s, but several targets must all be numbers, or all be yes and no; correct "
                "it, or give fewer to --target",
                csv->columns.items[*column].name, csv_quote(csv, cell).text);
        }
    }
    return step == CSV_END;
}

static bool choose_several_targets(Scaffold *scaffold, Csv *csv, IntVec columns, PictureTarget *target,
                                   Error *error)
{
    ColumnsSurvey survey = {0};
    if (!survey_columns(csv, columns, &survey, error))
        return false;
    StringVec names = {0};
    vec_each (const int, column, columns)
        vec_push(&csv->arena, &names, csv->columns.items[*column].name);
    const char *const *answers =
        task_is(scaffold, "regress") ? NULL : find_answers(&csv->arena, survey.texts.names);
    if (!answers && survey.has_word) {
        *error = survey.word;
        return false;
    }
    if (!answers && scaffold->flags->task && !task_is(scaffold, "regress"))
        return fail(
            error, STATUS_FILE,
            "several targets are labels only if they hold 0 and 1, or yes and no, but those of %s hold %s; "
            "give one --target, or remove --task",
            scaffold->data, list_names(survey.texts.names).text);
    add_note(scaffold->notes, NOTE_INFO,
             answers ? "the task is to label: each of %d columns (%s) is a yes or no"
                     : "the task is to regress: each of %d columns (%s) is an amount",
             names.count, list_names(names).text);
    Text text = {0};
    *target = (PictureTarget){answers ? PREDICTS_LABELS : PREDICTS_NUMBERS, names.count,
                              answers ? "labels" : "targets"};
    text_printf(&text, "  # What to predict. Training leaves out rows that lack any of it.\n  %s:\n",
                target->name);
    write_list(scaffold, &text, "columns", names);
    if (!answers)
        text_printf(&text, "    standardize: true # predictions come back in the columns' own units\n");
    else if (strcmp(answers[0], "0") != 0)
        text_printf(&text, "    classes: [\"%s\", \"%s\"]\n", answers[0], answers[1]);
    text_printf(&text, "    missing: drop\n");
    target->input = take_text(scaffold, &text);
    return true;
}

bool choose_picture_target(Scaffold *scaffold, Csv *csv, IntVec columns, PictureTarget *target, Error *error)
{
    return columns.count == 1 ? choose_single_target(scaffold, csv, columns.items[0], target, error)
                              : choose_several_targets(scaffold, csv, columns, target, error);
}
