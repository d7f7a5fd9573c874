/* `csv`: the needed columns of a table, parsed once and kept in memory. An empty cell that is to be filled
 * is kept as NaN, since the mean that fills it is learned later. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/csv/dates.h"
#include "data/csv/holdout_column.h"
#include "data/csv/inputs.h"
#include "data/csv/labels.h"
#include "data/csv/number.h"
#include "data/csv/picture_columns.h"
#include "data/csv/units.h"
#include "data/csv/words.h"
#include "data/sample.h"
#include "data/source.h"
#include "data/text/text_column.h"

/* Up to here a float holds every whole number. */
static const double largest_exact = 0x1p24;

typedef struct {
    ScalarType type;
    int64_t width;
    uint8_t *bytes; /* [rows, width]; NULL if the input is not needed, or holds text or pictures */
    /* Of an input that holds text: the one that has its column, which may be itself. */
    int text_owner;
    TextColumn *text;
} Values;

typedef struct {
    RowSource source;
    Arena arena;
    int input_count;
    Values *values;     /* for each input */
    Values gaps;        /* bool: see dataset_row_has_gap */
    Values holdout;     /* double: see HoldoutValues */
    Values tag_offsets; /* int64, into `tags` */
    Text tags;
} CsvSource;

typedef struct {
    CsvInput *csv_input;
    Map seen; /* from a cell's bytes to an index into `numbers` */
    IntVec numbers;
    int64_t *empty_cells; /* for each of its columns */
    int64_t unseen_names;
    int64_t cut_texts, most_words;
    FarValues far;
    bool names_pictures;
    PictureNameVec picture_names;
} InputReader;

typedef struct {
    const SourceRequest *request;
    CsvSource *table;
    Csv *csv;
    CsvInput *csv_inputs;
    InputReader *inputs;
    IntVec kept;
    HoldoutColumn holdout;
    int64_t capacity; /* in rows */
    bool keeps_every_row, has_met_blank_row;
    Label first_dropped;
} Loading;

static uint8_t *row_of(const Values *values, int64_t row)
{
    return values->bytes + row * values->width * scalar_size(values->type);
}

static Scalars read_table(const RowSource *source, int input, int64_t row, void *scratch)
{
    const Values *all = ((const CsvSource *)source)->values, *values = &all[input];
    if (values->width)
        return (Scalars){values->type, row_of(values, row)};
    if (source_pictures(source, input))
        return picture_files_read(source->pictures[input], row, NULL, scratch);
    text_column_read(all[values->text_owner].text, input, row, scratch);
    return (Scalars){SCALAR_I32, scratch};
}

static uint64_t digest_table_text(const RowSource *source, int input, int64_t row)
{
    return text_column_digest(((const CsvSource *)source)->values[input].text, row);
}

static TextCounts count_table_text(const RowSource *source, int64_t row)
{
    const CsvSource *table = (const CsvSource *)source;
    for (int k = 0; k < table->input_count; k++)
        if (table->values[k].text)
            return text_column_count(table->values[k].text, row);
    return (TextCounts){0};
}

static void prefetch_table(const RowSource *source, int input, int64_t row)
{
    const Values *values = &((const CsvSource *)source)->values[input];
    if (values->width)
        __builtin_prefetch(row_of(values, row));
}

static const char *tag_of_row(const RowSource *source, int64_t row, int tag)
{
    const CsvSource *table = (const CsvSource *)source;
    return table->tags.bytes + ((const int64_t *)row_of(&table->tag_offsets, row))[tag];
}

static void close_table(RowSource *source)
{
    CsvSource *table = (CsvSource *)source;
    for (int k = 0; k < table->input_count; k++) {
        free(table->values[k].bytes);
        text_column_close(table->values[k].text);
        picture_files_close(source_pictures(source, k));
    }
    free(table->gaps.bytes);
    free(table->holdout.bytes);
    free(table->tag_offsets.bytes);
    text_free(&table->tags);
    arena_free(&table->arena);
    free(table);
}

/* Pages that no row has reached cost no memory, and large blocks grow without being copied. */
static bool resize_values(const Loading *loading, Values *values, Error *error)
{
    if (!values->width)
        return true;
    uint8_t *bytes = realloc(values->bytes, loading->capacity * values->width * scalar_size(values->type));
    if (!bytes)
        return fail(error, STATUS_DEVICE,
                    "%s does not fit in memory; save it as .npy arrays, which are read in place",
                    loading->csv->row.path);
    values->bytes = bytes;
    return true;
}

static bool make_room(Loading *loading, Error *error)
{
    CsvSource *table = loading->table;
    if (table->source.rows < loading->capacity)
        return true;
    loading->capacity += loading->capacity / 2 + 16;
    for (int k = 0; k < table->input_count; k++)
        if (!resize_values(loading, &table->values[k], error))
            return false;
    return resize_values(loading, &table->gaps, error) && resize_values(loading, &table->holdout, error) &&
           resize_values(loading, &table->tag_offsets, error);
}

/* Times and sums of money need more digits than a float has, until their mean is subtracted. In place,
 * so from the last number backwards. */
static bool widen_to_f64(const Loading *loading, Values *values, int64_t count, Error *error)
{
    values->type = SCALAR_F64;
    if (!resize_values(loading, values, error))
        return false;
    while (count--) {
        float value;
        memcpy(&value, values->bytes + count * sizeof value, sizeof value);
        memcpy(values->bytes + count * sizeof(double), &(double){value}, sizeof(double));
    }
    return true;
}

static bool note_empty_cell(Loading *loading, InputReader *reader, int index, Error *error)
{
    Csv *csv = loading->csv;
    const InputSpec *input = reader->csv_input->input;
    int column = reader->csv_input->columns.items[index];
    Cell cell = csv->row.cells[column];
    reader->empty_cells[index]++;
    if (input->missing == MISSING_DROP)
        *row_of(&loading->table->gaps, loading->table->source.rows) = true;
    if (input->missing != MISSING_ERROR)
        return true;
    csv_error(&csv->row, error, "column '%s' %s%s; fill it in, or give input '%s' %s",
              csv->columns.items[column].name, cell.size ? "has no value, only " : "is empty",
              cell.size ? csv_quote(csv, cell).text : "", input->name,
              reader->names_pictures || input->labels.count ? "`missing: drop`"
              : input->classes                              ? "`missing: drop` or `missing: unknown`"
                               : "`missing: mean`, `missing: drop` or `missing: NUMBER`");
    if (input->classes && cell.size && !input_reads_dates(input))
        error_add_line(error, "if that is a name, list it with the others under `classes`");
    return false;
}

static bool read_numbers(Loading *loading, InputReader *reader, Values *values, Error *error)
{
    const InputSpec *input = reader->csv_input->input;
    int64_t at = loading->table->source.rows * values->width;
    for (int k = 0; k < values->width; k++, at++) {
        int column = reader->csv_input->columns.items[k];
        double number;
        if (!csv_input_number(loading->csv, reader->csv_input, column, &number, error))
            return false;
        count_far_value(&reader->far, input, k, number, loading->csv->row.line);
        if (isnan(number) && !note_empty_cell(loading, reader, k, error))
            return false;
        if (isnan(number) && input->missing == MISSING_DROP)
            number = 0;
        if (!csv_check_number(loading->csv, input, column, number, error))
            return false;
        if (values->type == SCALAR_F32 && fabs(number) > largest_exact &&
            !widen_to_f64(loading, values, at, error))
            return false;
        if (values->type == SCALAR_F32)
            ((float *)values->bytes)[at] = (float)number;
        else
            ((double *)values->bytes)[at] = number;
    }
    return true;
}

static bool read_classes(Loading *loading, InputReader *reader, Values *values, Error *error)
{
    Csv *csv = loading->csv;
    const InputSpec *input = reader->csv_input->input;
    int32_t *numbers = (int32_t *)row_of(values, loading->table->source.rows);
    for (int k = 0; k < values->width; k++) {
        int column = reader->csv_input->columns.items[k];
        Cell cell = csv->row.cells[column];
        int seen = map_get_bytes(&reader->seen, cell.text, cell.size);
        if (seen != NONE) {
            numbers[k] = reader->numbers.items[seen];
        } else if (csv_input_cell_is_missing(csv, reader->csv_input, cell)) {
            numbers[k] = (int32_t)input->classes - 1;
            if (!note_empty_cell(loading, reader, k, error))
                return false;
            continue;
        } else if (csv_input_class(csv, reader->csv_input, cell, &numbers[k], error)) {
            map_put_bytes(&csv->arena, &reader->seen, cell.text, cell.size, reader->numbers.count);
            vec_push(&csv->arena, &reader->numbers, numbers[k]);
        } else {
            return csv_fail(&csv->row, error, "column '%s': %s", csv->columns.items[column].name,
                            error->message);
        }
        reader->unseen_names += input->has_unknown_class && numbers[k] == input->classes - 1;
    }
    return true;
}

static bool read_date_classes(Loading *loading, InputReader *reader, Values *values, Error *error)
{
    CsvInput *csv_input = reader->csv_input;
    int32_t *numbers = (int32_t *)row_of(values, loading->table->source.rows);
    for (int k = 0; k < values->width; k++) {
        double number;
        if (!csv_input_number(loading->csv, csv_input, csv_input->columns.items[k], &number, error) ||
            (isnan(number) && !note_empty_cell(loading, reader, k, error)))
            return false;
        numbers[k] = isnan(number) ? (int32_t)csv_input->input->classes - 1 : (int32_t)number;
    }
    return true;
}

static bool read_texts(Loading *loading, InputReader *reader, Values *values, Error *error)
{
    Csv *csv = loading->csv;
    IntVec columns = reader->csv_input->columns;
    Arena arena = {0};
    const char *texts[2] = {0};
    bool ok = true;
    for (int k = 0; ok && k < columns.count; k++) {
        Cell cell = csv->row.cells[columns.items[k]];
        ok = cell.size || note_empty_cell(loading, reader, k, error);
        texts[k] = arena_string(&arena, csv_text(csv, cell));
    }
    ok = ok && text_column_add(values->text, texts, csv->row.line, error);
    arena_free(&arena);
    return ok;
}

static bool read_words(Loading *loading, InputReader *reader, Values *values, Error *error)
{
    const InputSpec *input = reader->csv_input->input;
    int32_t *words = (int32_t *)row_of(values, loading->table->source.rows);
    memset(words, 0, values->width * sizeof *words);
    int64_t count = 0;
    for (int k = 0; k < reader->csv_input->columns.count; k++) {
        Cell cell = loading->csv->row.cells[reader->csv_input->columns.items[k]];
        if (!cell.size && input->missing == MISSING_DROP && !note_empty_cell(loading, reader, k, error))
            return false;
        int64_t at = min_i64(count, values->width);
        count += hash_words(csv_text(loading->csv, cell), input->classes, words + at, values->width - at);
    }
    reader->cut_texts += count > values->width;
    reader->most_words = max_i64(reader->most_words, count);
    return true;
}

static bool read_label_cell(Loading *loading, InputReader *reader, Values *values, Error *error)
{
    Csv *csv = loading->csv;
    int column = reader->csv_input->columns.items[0];
    bool is_missing = csv_input_cell_is_missing(csv, reader->csv_input, csv->row.cells[column]);
    if (is_missing && !note_empty_cell(loading, reader, 0, error))
        return false;
    return read_labels(&reader->csv_input->classes, is_missing ? "" : csv_text(csv, csv->row.cells[column]),
                       (float *)row_of(values, loading->table->source.rows), error) ||
           csv_fail(&csv->row, error, "column '%s': %s", csv->columns.items[column].name, error->message);
}

static bool read_picture_name(Loading *loading, InputReader *reader, Error *error)
{
    Csv *csv = loading->csv;
    Cell cell = csv->row.cells[reader->csv_input->columns.items[0]];
    bool is_missing = csv_input_cell_is_missing(csv, reader->csv_input, cell);
    vec_push(
        &csv->arena, &reader->picture_names,
        (PictureName){is_missing ? NULL : arena_string(&csv->arena, csv_text(csv, cell)), csv->row.line});
    return !is_missing || note_empty_cell(loading, reader, 0, error);
}

static bool read_input(Loading *loading, InputReader *reader, Values *values, Error *error)
{
    if (values->text)
        return read_texts(loading, reader, values, error);
    if (reader->csv_input->input->cell_part == CELL_WORDS)
        return read_words(loading, reader, values, error);
    if (date_part_classes(reader->csv_input->input->cell_part))
        return read_date_classes(loading, reader, values, error);
    if (reader->csv_input->input->labels.count)
        return read_label_cell(loading, reader, values, error);
    return values->type == SCALAR_I32 ? read_classes(loading, reader, values, error)
                                      : read_numbers(loading, reader, values, error);
}

/* Predictions are often pasted beside the rows that they are for. */
static void warn_of_blank_row(Loading *loading)
{
    const CsvScanner *row = &loading->csv->row;
    if (!row->blank_lines || loading->has_met_blank_row || loading->kept.count)
        return;
    loading->has_met_blank_row = true;
    add_note(loading->csv->notes, NOTE_WARNING,
             "%s:%" PRId64
             ": a blank line above this one is no row, and gets none in the results; before you paste them "
             "beside this file, remove it, or --keep a column that tells the rows apart",
             row->path, row->line);
}

/* Tags are empty without `cells`. */
static void finish_row(Loading *loading, const Cell *cells)
{
    CsvSource *table = loading->table;
    for (int k = 0; k < loading->kept.count; k++) {
        const char *text = cells ? csv_text(loading->csv, cells[loading->kept.items[k]]) : "";
        ((int64_t *)row_of(&table->tag_offsets, table->source.rows))[k] = (int64_t)table->tags.size;
        text_append(&table->tags, text, strlen(text) + 1);
    }
    table->source.rows++;
}

/* For a row that is no sample, but keeps the results aligned with the rows of the file. */
static bool add_gap(Loading *loading, const Cell *cells, Error *error)
{
    CsvSource *table = loading->table;
    if (!make_room(loading, error))
        return false;
    for (const Values *values = table->values; values < table->values + table->input_count; values++) {
        if (values->width)
            memset(row_of(values, table->source.rows), 0, values->width * scalar_size(values->type));
        if (values->text && !text_column_add(values->text, NULL, 0, error))
            return false;
    }
    for (InputReader *reader = loading->inputs; reader < loading->inputs + table->input_count; reader++)
        if (reader->names_pictures)
            vec_push(&loading->csv->arena, &reader->picture_names, (PictureName){0});
    *row_of(&table->gaps, table->source.rows) = true;
    finish_row(loading, cells);
    return true;
}

/* In a table of one column, a blank line is a row with an empty cell. */
static bool add_empty_rows(Loading *loading, Error *error)
{
    const Csv *csv = loading->csv;
    bool has_one_column = csv->columns.count == 1;
    int64_t count = csv->row.empty_rows + (has_one_column ? csv->row.blank_lines : 0);
    for (int64_t k = 0; k < count; k++)
        if (!add_gap(loading, NULL, error))
            return false;
    if (!has_one_column)
        warn_of_blank_row(loading);
    return true;
}

static bool read_row(Loading *loading, Error *error)
{
    CsvSource *table = loading->table;
    Csv *csv = loading->csv;
    if (loading->keeps_every_row && !add_empty_rows(loading, error))
        return false;
    if (!csv->is_sample)
        return add_gap(loading, csv->row.cells, error);
    int dropping =
        loading->keeps_every_row ? NONE : csv_dropping_column(csv, loading->csv_inputs, table->input_count);
    if (dropping != NONE) {
        if (!table->source.dropped_rows++)
            loading->first_dropped = label_printf(
                "line %" PRId64 ", column '%.80s'%s%s", csv->row.line, csv->columns.items[dropping].name,
                csv->row.cells[dropping].size ? ", which has " : "",
                csv->row.cells[dropping].size ? csv_quote(csv, csv->row.cells[dropping]).text : "");
        return true;
    }
    if (!make_room(loading, error))
        return false;
    if (loading->keeps_every_row)
        *row_of(&table->gaps, table->source.rows) = false;
    for (int k = 0; k < table->input_count; k++) {
        Values *values = &table->values[k];
        if (loading->inputs[k].names_pictures && !read_picture_name(loading, &loading->inputs[k], error))
            return false;
        if ((values->text || values->width) && !read_input(loading, &loading->inputs[k], values, error))
            return false;
    }
    if (table->holdout.width &&
        !holdout_column_read(&loading->holdout, (double *)row_of(&table->holdout, table->source.rows), error))
        return false;
    finish_row(loading, csv->row.cells);
    return true;
}

static bool read_rows(Loading *loading, Error *error)
{
    CsvStep step;
    while ((step = csv_next(loading->csv, error)) == CSV_ROW)
        if (!read_row(loading, error))
            return false;
    return step == CSV_END && file_check_unchanged(loading->csv->content, error);
}

static const char *describe_filling(const InputSpec *input)
{
    switch (input->missing) {
    case MISSING_DROP: return "such rows get no results";
    case MISSING_MEAN: return "the training mean is used";
    case MISSING_UNKNOWN: return input->holds ? "each is an empty text" : "the unknown class is used";
    default: return "the number under `missing` is used";
    }
}

static void report_input(const Loading *loading, int index)
{
    const InputReader *reader = &loading->inputs[index];
    const InputSpec *input = reader->csv_input->input;
    const char *path = loading->csv->row.path;
    Csv *csv = loading->csv;
    StringVec columns = {0};
    int64_t *total = &loading->table->source.empty_cells[index];
    for (int k = 0; k < reader->csv_input->columns.count; k++) {
        *total += reader->empty_cells[k];
        if (reader->empty_cells[k])
            vec_push(&csv->arena, &columns,
                     arena_printf(&csv->arena, "%s in '%s'", format_count(reader->empty_cells[k]).text,
                                  input_column(input, k)));
    }
    if (*total)
        add_note(csv->notes, NOTE_INFO, "%s: %s empty cell%s (%s): %s", path, format_count(*total).text,
                 plural(*total), list_names(columns).text, describe_filling(input));
    if (reader->unseen_names)
        add_note(csv->notes, NOTE_INFO,
                 "%s: %s cell%s with a name that input '%s' lacks: the unknown class is used", path,
                 format_count(reader->unseen_names).text, plural(reader->unseen_names), input->name);
    if (reader->cut_texts)
        add_note(csv->notes, NOTE_INFO,
                 "%s: input '%s' takes only the first %s words of %s longer text%s; the shape [%" PRId64
                 "] fits all",
                 path, input->name, format_count(input->shape.dims[0]).text,
                 format_count(reader->cut_texts).text, plural(reader->cut_texts), reader->most_words);
}

/* Once for a column, however many inputs read it. */
static void warn_of_far_values(const Loading *loading, int index)
{
    const InputReader *reader = &loading->inputs[index];
    for (const InputReader *other = loading->inputs; reader->far.count && other < reader; other++)
        if (other->far.count == reader->far.count && other->far.line == reader->far.line &&
            other->far.value == reader->far.value)
            return;
    csv_warn_of_far_values(loading->csv, reader->csv_input->input, reader->far);
}

static bool finish_loading(const Loading *loading, Error *error)
{
    RowSource *source = &loading->table->source;
    const char *path = loading->csv->row.path;
    if (!source->rows && source->dropped_rows)
        return fail(error, STATUS_FILE,
                    "`missing: drop` leaves no row of %s (the first goes for %s); fill such cells instead",
                    path, loading->first_dropped.text);
    if (!source->rows)
        return csv_refuse_empty(loading->csv, error);
    if (source->dropped_rows)
        add_note(loading->csv->notes, NOTE_INFO,
                 "%s: dropped %s of %s rows for an empty cell (the first at %s)", path,
                 format_count(source->dropped_rows).text,
                 format_count(source->rows + source->dropped_rows).text, loading->first_dropped.text);
    source->gaps = (const bool *)loading->table->gaps.bytes;
    source->holdout_values.rows = (const double *)loading->table->holdout.bytes;
    csv_note_dates(loading->csv->dates);
    for (int k = 0; k < loading->table->input_count; k++) {
        report_input(loading, k);
        const Values *values = &loading->table->values[k];
        const InputReader *reader = &loading->inputs[k];
        if (reader->names_pictures && !open_picture_column(&loading->table->arena, loading->request, k,
                                                           reader->picture_names, source, error))
            return false;
        if (values->width && !reader->csv_input->input->labels.count)
            csv_warn_of_other_units(loading->csv, loading->csv_inputs[k].input,
                                    (Scalars){values->type, values->bytes}, source->rows, source->gaps);
        warn_of_far_values(loading, k);
        if (values->text &&
            !text_column_finish(values->text, loading->request->needed, loading->csv->notes, error))
            return false;
    }
    return true;
}

/* The parts of a text are read once, by the input that holds its tokens. Returns the inputs that read. */
static const bool *open_text_columns(Loading *loading, Error *error)
{
    const DataSpec *spec = loading->request->spec;
    CsvSource *table = loading->table;
    bool *reads = arena_new(&loading->csv->arena, bool, table->input_count);
    for (int k = 0; k < table->input_count; k++)
        reads[table->values[k].text_owner = text_column_owner(spec, k)] |= loading->request->needed[k];
    for (int k = 0; k < table->input_count; k++) {
        if (!reads[k] || !spec->inputs.items[k].holds)
            continue;
        table->values[k].text =
            text_column_open(spec, k, spec->sources[loading->request->split].file.path, error);
        if (!table->values[k].text)
            return NULL;
        table->source.digest_text = digest_table_text;
    }
    return reads;
}

/* The columns that name pictures come first, whether or not they are asked for. */
static bool choose_tags(Loading *loading, Error *error)
{
    CsvSource *table = loading->table;
    Csv *csv = loading->csv;
    for (int k = 0; k < table->input_count; k++)
        if (loading->inputs[k].names_pictures)
            ints_add_once(&csv->arena, &loading->kept, loading->csv_inputs[k].columns.items[0]);
    vec_each (const char *, name, loading->request->options->kept_columns) {
        int column = csv_find_column(csv, *name, error);
        if (column == NONE)
            return false;
        ints_add_once(&csv->arena, &loading->kept, column);
    }
    vec_each (const int, column, loading->kept)
        vec_push(&table->arena, &table->source.tag_names,
                 arena_string(&table->arena, csv->columns.items[*column].name));
    return true;
}

static bool prepare(Loading *loading, Error *error)
{
    const SourceRequest *request = loading->request;
    CsvSource *table = loading->table;
    Csv *csv = loading->csv;
    const bool *reads = open_text_columns(loading, error);
    loading->csv_inputs = reads ? csv_resolve_inputs(csv, request->spec, reads, error) : NULL;
    if (!loading->csv_inputs)
        return false;
    loading->inputs = arena_new(&csv->arena, InputReader, table->input_count);
    for (int k = 0; k < table->input_count; k++) {
        CsvInput *csv_input = &loading->csv_inputs[k];
        loading->inputs[k] = (InputReader){
            csv_input, .empty_cells = arena_new(&csv->arena, int64_t, csv_input->columns.count)};
        table->values[k].type = csv_input->input->classes                  ? SCALAR_I32
                                : csv_input->input->cell_part == CELL_TIME ? SCALAR_F64
                                                                           : SCALAR_F32;
        loading->inputs[k].names_pictures = reads[k] && csv_input->input->cell_part == CELL_PICTURE;
        if (reads[k] && !csv_input->input->holds && !loading->inputs[k].names_pictures)
            table->values[k].width = shape_elements(csv_input->input->shape);
    }
    if (!choose_tags(loading, error))
        return false;
    if (!holdout_column_open(&loading->holdout, csv, request, &table->source.holdout_values, error))
        return false;
    table->holdout = (Values){SCALAR_F64, .width = loading->holdout.key ? 1 : 0};
    csv->gives_every_row = loading->keeps_every_row;
    table->gaps = (Values){SCALAR_BOOL, .width = loading->keeps_every_row ? 1 : 0};
    table->tag_offsets = (Values){SCALAR_I64, .width = loading->kept.count};
    return true;
}

RowSource *open_csv(const SourceRequest *request, Error *error)
{
    const SourceSpec *named = &request->spec->sources[request->split];
    int count = request->spec->inputs.count;
    CsvSource *table = allocate(1, sizeof *table);
    table->source = (RowSource){.read = read_table,
                                .prefetch = prefetch_table,
                                .tag = tag_of_row,
                                .count_text = count_table_text,
                                .close = close_table,
                                .empty_cells = arena_new(&table->arena, int64_t, count)};
    table->input_count = count;
    table->values = arena_new(&table->arena, Values, count);
    Loading loading = {request, table, csv_open_for(request->spec, named, request->options->notes, error),
                       .keeps_every_row = named->keeps_every_row};
    bool ok = loading.csv && prepare(&loading, error) && read_rows(&loading, error) &&
              finish_loading(&loading, error);
    csv_close(loading.csv);
    if (ok)
        return &table->source;
    close_table(&table->source);
    return NULL;
}
