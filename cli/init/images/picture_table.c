/* The data of `dfrun init images --data TABLE`. */
#include <inttypes.h>
#include <string.h>

#include "cli/init/images/table_target.h"
#include "cli/init/table/analysis.h"
#include "data/classes.h"
#include "data/csv/number.h"
#include "data/pictures/named_pictures.h"
#include "data/pictures/picture.h"

enum { SAMPLED_ROWS = 100, EXAMPLE_ROWS = 1000 };

/* Only the flags that say how the table is read. */
static bool describe_source(Scaffold *scaffold, TableAnalysis *analysis, Error *error)
{
    const InitOptions *flags = scaffold->flags;
    const char *task = flags->task;
    if (task && strcmp(task, "classify") != 0 && strcmp(task, "regress") != 0 && strcmp(task, "label") != 0)
        return fail(error, STATUS_USAGE, "--task cannot be '%s'; give classify, label or regress", task);
    if (flags->pictures && scaffold->data && !path_is_folder(flags->pictures))
        return fail(error, STATUS_FILE, "--pictures %s is no folder; give the one that holds the pictures",
                    flags->pictures);
    InitOptions reading = *flags;
    reading.task = NULL;
    scaffold->flags = &reading;
    bool ok = begin_analysis(scaffold, analysis, error);
    scaffold->flags = flags;
    analysis->source.pictures.path = flags->pictures;
    return ok;
}

static void add_name(Csv *csv, int column, PictureNameVec *names)
{
    Cell cell = csv->row.cells[column];
    if (!cell_is_missing(cell, true))
        vec_push(&csv->arena, names,
                 (PictureName){arena_string(&csv->arena, csv_text(csv, cell)), csv->row.line});
}

/* For each column, the filled cells of the first rows. */
static PictureNameVec *sample_names(Csv *csv, Error *error)
{
    PictureNameVec *names = arena_new(&csv->arena, PictureNameVec, csv->columns.count);
    CsvStep step = CSV_ROW;
    int rows = 0;
    for (; rows < SAMPLED_ROWS && (step = csv_next(csv, error)) == CSV_ROW; rows++)
        for (int k = 0; k < csv->columns.count; k++)
            add_name(csv, k, &names[k]);
    return step != CSV_FAILED && (rows || csv_refuse_empty(csv, error)) ? names : NULL;
}

/* Of the rows that have their targets, since training drops the others. */
static bool read_names(Csv *csv, int pictures, IntVec columns, PictureTarget target, PictureNameVec *names,
                       Error *error)
{
    CsvStep step;
    for (csv_rewind(csv); (step = csv_next(csv, error)) == CSV_ROW;) {
        bool is_dropped = false;
        vec_each (const int, column, columns) {
            Cell cell = csv->row.cells[*column];
            is_dropped |=
                (cell.size || !target.is_list) && cell_is_missing(cell, target.task == PREDICTS_NUMBERS);
        }
        if (!is_dropped)
            add_name(csv, pictures, names);
    }
    return step == CSV_END;
}

/* As in a table with a row for each label of a picture, or for each object in it. */
static void warn_of_repeats(Scaffold *scaffold, PictureNameVec names, PictureFileVec files)
{
    Arena scratch = {0};
    Map seen = {0};
    int first = NONE;
    for (int k = 0; k < files.count; k++) {
        if (first == NONE && map_get(&seen, files.items[k].path) != NONE)
            first = k;
        map_put(&scratch, &seen, files.items[k].path, k);
    }
    int64_t repeats = files.count - (int64_t)seen.count;
    if (repeats)
        add_note(scaffold->notes, NOTE_WARNING,
                 "%s:%" PRId64
                 ": an earlier row names %s too (%s repeat%s in all), and each row is a sample; if a "
                 "picture has several labels, put them in one cell, as in cat;outdoor",
                 scaffold->data, names.items[first].line, files.items[first].path, format_count(repeats).text,
                 plural(repeats));
    arena_free(&scratch);
}

/* From 0 to 2, the share of names with an ending plus that of different ones. Row numbers and classes fit
 * files such as 1.jpg too, so this decides among columns. */
static double likeness_to_files(Arena *arena, PictureNameVec names, bool counts_different)
{
    Map seen = {0};
    int endings = 0;
    vec_each (const PictureName, name, names) {
        map_put(arena, &seen, name->text, 0);
        endings += picture_type_of_name(name->text) != PICTURE_NONE;
    }
    return (endings + (counts_different ? (double)seen.count : 0)) / names.count;
}

static bool is_named_as_target(const Scaffold *scaffold, Csv *csv, int column)
{
    Error ignored;
    vec_each (const char *, name, scaffold->flags->targets)
        if (csv_find_column(csv, *name, &ignored) == column)
            return true;
    return false;
}

/* Names with a picture's ending count even if their files are not found, so that the error is about those. */
static int find_picture_column(Scaffold *scaffold, Csv *csv, PictureSearch *search, Error *error)
{
    const PictureNameVec *names = sample_names(csv, error);
    int best = NONE, rival = NONE;
    double highest = 0;
    for (int pass = 0; names && pass < 2 && best == NONE; pass++) {
        for (int k = 0; k < csv->columns.count; k++) {
            if (!names[k].count || !*csv->columns.items[k].name)
                continue;
            /* The folders are searched for bare ids only if no column has endings. */
            bool has_endings = likeness_to_files(&csv->arena, names[k], false) > 0.5;
            if (pass ? is_named_as_target(scaffold, csv, k) : !has_endings)
                continue;
            double found = (double)count_named_pictures(search, names[k]) / names[k].count;
            double score = 2 * found + likeness_to_files(&csv->arena, names[k], true);
            if (!has_endings && found <= 0.5)
                continue;
            rival = score > highest ? NONE : score == highest && rival == NONE ? k : rival;
            best = score > highest ? k : best;
            highest = score > highest ? score : highest;
        }
    }
    if (rival != NONE)
        add_note(scaffold->notes, NOTE_WARNING,
                 "the model reads the pictures of column '%s'; if '%s' is meant, write that as the `column` "
                 "of 'image'",
                 csv->columns.items[best].name, csv->columns.items[rival].name);
    if (names && best == NONE)
        error_set(error, STATUS_FILE,
                  "no column of %s names pictures in or below %s; give their folder with --pictures, or for "
                  "a table "
                  "without pictures use `dfrun init table`",
                  scaffold->data, scaffold->flags->pictures ? scaffold->flags->pictures : "its folder");
    return best;
}

static void note_unused_columns(Scaffold *scaffold, const Csv *csv, int pictures, IntVec targets)
{
    StringVec names = {0};
    for (int k = 0; k < csv->columns.count; k++)
        if (k != pictures && ints_find(targets, k) == NONE && *csv->columns.items[k].name)
            vec_push(&scaffold->arena, &names, csv->columns.items[k].name);
    if (names.count)
        add_note(scaffold->notes, NOTE_INFO, "the model sees only the pictures of '%s', and not %s",
                 csv->columns.items[pictures].name, list_names(names).text);
}

/* There is no model yet to put a key in. */
static bool advise_on_flags(Error *error)
{
    char *advice = strstr(error->detail, "name the pictures' folder");
    if (advice) {
        while (advice > error->detail && advice[-1] == ' ')
            advice--;
        *advice = '\0';
        error_add_line(error, "give the pictures' folder with --pictures FOLDER");
    }
    return false;
}

/* Leaves in `folder` where the pictures are. */
static bool read_table(Scaffold *scaffold, Csv *csv, PictureSearch *search, PictureDataset *dataset,
                       const char **folder, Error *error)
{
    if (csv_classify_header(&csv->header) == HEADER_SAMPLE)
        return csv_refuse_header(csv, error);
    int column = find_picture_column(scaffold, csv, search, error);
    IntVec targets;
    PictureNameVec names = {0};
    NamedPictures found;
    if (column == NONE || !find_target_columns(scaffold, csv, column, &targets, error) ||
        !choose_picture_target(scaffold, csv, targets, &dataset->target, error) ||
        !read_names(csv, column, targets, dataset->target, &names, error))
        return false;
    if (names.count < FEWEST_PICTURES)
        return fail(error, STATUS_FILE,
                    "%s has %d row%s with a picture and its target; a model needs at least %d",
                    scaffold->data, names.count, plural(names.count), FEWEST_PICTURES);
    dataset->column = arena_string(&scaffold->arena, csv->columns.items[column].name);
    if (!find_named_pictures(search, dataset->column, names, scaffold->notes, &found, error))
        return advise_on_flags(error);
    warn_of_repeats(scaffold, names, found.files);
    note_unused_columns(scaffold, csv, column, targets);
    dataset->files = found.files;
    *folder = found.folder;
    return true;
}

static bool inspect_file(Scaffold *scaffold, const SourceSpec *source, PictureDataset *dataset,
                         const char **folder, Error *error)
{
    Csv *csv = csv_open(source, scaffold->flags->targets, NULL, error);
    bool ok = csv && read_table(scaffold, csv, picture_search_make(&scaffold->arena, source, NULL), dataset,
                                folder, error);
    csv_close(csv);
    return ok;
}

static const char *key_for(Scaffold *scaffold, const char *key, const char *value)
{
    return value ? arena_printf(&scaffold->arena, ", %s: %s", key, yaml_text(scaffold, value)) : "";
}

bool inspect_picture_table(Scaffold *scaffold, PictureDataset *dataset, Error *error)
{
    Arena *arena = &scaffold->arena;
    const char *path = scaffold->data ? scaffold->data : "pictures.csv", *folder = scaffold->flags->pictures;
    TableAnalysis reading;
    *dataset = (PictureDataset){.column = "file"};
    if (!describe_source(scaffold, &reading, error))
        return false;
    if (scaffold->data ? !inspect_file(scaffold, &reading.source, dataset, &folder, error)
                       : !choose_plain_target(scaffold, scaffold->target, &dataset->target, error))
        return false;
    /* With the folder written down, pictures that are added elsewhere cannot be taken for these. */
    bool names_folder =
        folder && (scaffold->flags->pictures || !paths_are_one_file(folder, path_folder(arena, path)));
    int64_t rows = scaffold->data ? dataset->files.count : EXAMPLE_ROWS;
    dataset->purpose = arena_printf(arena, "Predicts %s from the pictures that %s names.",
                                    dataset->target.task == PREDICTS_CLASS    ? "a class"
                                    : dataset->target.task == PREDICTS_LABELS ? "labels"
                                    : dataset->target.width == 1              ? "a number"
                                                                              : "numbers",
                                    path);
    dataset->sources = arena_printf(
        arena,
        "  train: {csv: %s%s%s%s}\n  eval: {holdout: %g%s%s} # pictures set aside to judge by; or {csv: "
        "FILE}\n",
        yaml_path(scaffold, path), reading.source_keys, names_folder ? ", pictures: " : "",
        names_folder ? yaml_path(scaffold, scaffold->flags->pictures ? scaffold->flags->pictures : folder)
                     : "",
        picture_holdout(rows), key_for(scaffold, "groups", scaffold->flags->groups),
        key_for(scaffold, "latest", scaffold->flags->latest));
    dataset->training_rows = rows * 4 / 5;
    return true;
}
