#include "data/csv/inputs.h"

#include "data/csv/number.h"

Csv *csv_open_for(const DataSpec *spec, const SourceSpec *source, const Notes *notes, Error *error)
{
    Arena arena = {0};
    StringVec expected = {0};
    vec_each (const InputSpec, input, spec->inputs)
        for (int k = 0; k < input_column_count(input); k++)
            vec_push(&arena, &expected, input_column(input, k));
    Csv *csv = csv_open(source, expected, notes, error);
    arena_free(&arena);
    return csv;
}

static bool find_columns(Csv *csv, CsvInput *feed, Error *error)
{
    const InputSpec *input = feed->input;
    int count = input_column_count(input);
    if (count != shape_elements(input->shape))
        return fail_at(
            error, input->span,
            "input '%s' has shape %s, but reads %d column%s of %s; list one under `columns` for each "
            "value, or remove `shape`",
            input->name, format_shape(input->shape).text, count, plural(count), csv->row.path);
    for (int k = 0; k < count; k++) {
        int column = csv_find_column(csv, input_column(input, k), error);
        if (column == NONE) {
            error_add_line(error, "input '%s' reads it", input->name);
            return false;
        }
        vec_push(&csv->arena, &feed->columns, column);
    }
    return true;
}

CsvInput *csv_feeds(Csv *csv, const DataSpec *spec, const bool *needed, Error *error)
{
    CsvInput *feeds = arena_new(&csv->arena, CsvInput, spec->inputs.count);
    for (int k = 0; k < spec->inputs.count; k++) {
        const InputSpec *input = feeds[k].input = &spec->inputs.items[k];
        if (!needed[k] && input->missing != MISSING_DROP)
            continue;
        feeds[k].classes = class_index_make(&csv->arena, input);
        if (find_columns(csv, &feeds[k], error))
            continue;
        if (needed[k])
            return NULL;
        feeds[k].columns.count = 0;
    }
    return feeds;
}

bool feed_cell_is_missing(Csv *csv, CsvInput *feed, Cell cell)
{
    if (!cell_is_missing(cell, !feed->input->classes))
        return false;
    if (cell_is_na(cell) && (feed->takes_na || map_get(&feed->classes.exact, "NA") != NONE))
        return false;
    return feed->input->class_origin != CLASSES_LISTED ||
           class_index_find(&feed->classes, csv_text(csv, cell)) == NONE;
}

int csv_dropping_column(Csv *csv, CsvInput *feeds, int count)
{
    for (CsvInput *feed = feeds; feed < feeds + count; feed++)
        for (int k = 0; feed->input->missing == MISSING_DROP && k < feed->columns.count; k++)
            if (feed_cell_is_missing(csv, feed, csv->row.cells[feed->columns.items[k]]))
                return feed->columns.items[k];
    return NONE;
}
