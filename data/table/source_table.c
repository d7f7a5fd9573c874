/* `csv`: the needed columns of a table, parsed once and kept in memory. An empty cell that is to be filled
 * is kept as NaN, since the mean that fills it is learned later. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "data/csv/dates.h"
#include "data/table/loading.h"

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
    for (int k = 0; k < table->input_count; k++)
        if (!read_cells(loading, k, error))
            return false;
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
        const Values *values = &loading->table->values[k];
        const InputReader *reader = &loading->inputs[k];
        for (int column = 0; column < reader->csv_input->columns.count; column++)
            source->empty_cells[k] += reader->empty_cells[column];
        remark_on_input(loading, k);
        if (reader->names_pictures && !open_picture_column(&loading->table->arena, loading->request, k,
                                                           reader->picture_names, source, error))
            return false;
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
