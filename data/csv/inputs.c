#include "data/csv/inputs.h"

#include <math.h>

#include "data/csv/dates.h"
#include "data/csv/labels.h"
#include "data/csv/number.h"
#include "data/sample.h"

Csv *csv_open_for(const DataSpec *spec, const SourceSpec *source, const Notes *notes, Error *error)
{
    Arena arena = {0};
    StringVec expected = {0};
    vec_each (const InputSpec, input, spec->inputs)
        for (int k = 0; k < input_column_count(input); k++)
            vec_push(&arena, &expected, input_column(input, k));
    Csv *csv = csv_open(source, expected, notes, error);
    arena_free(&arena);
    if (csv)
        csv->dates = csv_dates_open(csv, source->date_order, spec->inputs);
    return csv;
}

static bool find_columns(Csv *csv, CsvInput *csv_input, Error *error)
{
    const InputSpec *input = csv_input->input;
    int count = input_column_count(input);
    if (input_has_column_per_element(input) && count != shape_elements(input->shape))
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
        vec_push(&csv->arena, &csv_input->columns, column);
    }
    return true;
}

CsvInput *csv_resolve_inputs(Csv *csv, const DataSpec *spec, const bool *needed, Error *error)
{
    CsvInput *csv_inputs = arena_new(&csv->arena, CsvInput, spec->inputs.count);
    for (int k = 0; k < spec->inputs.count; k++) {
        const InputSpec *input = &spec->inputs.items[k];
        csv_inputs[k].input = input;
        if (!needed[k] && input->missing != MISSING_DROP)
            continue;
        csv_inputs[k].classes =
            (input->labels.count ? label_index_make : class_index_make)(&csv->arena, input);
        if (find_columns(csv, &csv_inputs[k], error))
            continue;
        if (needed[k])
            return NULL;
        csv_inputs[k].columns.count = 0;
    }
    return csv_inputs;
}

bool csv_input_cell_is_missing(Csv *csv, CsvInput *csv_input, Cell cell)
{
    if (csv_input->input->holds)
        return !cell.size;
    if (csv_input->input->cell_part == CELL_WORDS) /* as a string of JSON too, so that all formats agree */
        return cell_is_missing((Cell){cell.text, cell.size}, false);
    if (input_reads_dates(csv_input->input))
        return cell_is_missing(cell, true);
    if (csv_input->input->labels.count) /* an empty cell has no labels */
        return cell.size && cell_is_missing(cell, false) &&
               class_index_find(&csv_input->classes, csv_text(csv, cell)) == NONE;
    if (!cell_is_missing(cell, !csv_input->input->classes))
        return false;
    if (cell_is_na(cell) && (csv_input->takes_na || map_get(&csv_input->classes.exact, "NA") != NONE))
        return false;
    return csv_input->input->class_origin != CLASSES_LISTED ||
           class_index_find(&csv_input->classes, csv_text(csv, cell)) == NONE;
}

bool csv_input_number(Csv *csv, CsvInput *csv_input, int column, double *number, Error *error)
{
    if (input_reads_dates(csv_input->input))
        return csv_date_part(csv->dates, column, csv_input->input->cell_part, number, error);
    if (csv_input->input->cell_part != CELL_MISSING)
        return csv_number(csv, column, number, error);
    *number = cell_is_missing(csv->row.cells[column], true);
    return true;
}

bool csv_check_number(Csv *csv, const InputSpec *input, int column, double number, Error *error)
{
    const double largest_allowed = 1e38;
    if (input->is_weight && number * input->scale < 0)
        return csv_fail(&csv->row, error,
                        "column '%s' has %.10g, but a row's weight cannot be negative; correct it",
                        csv->columns.items[column].name, number);
    if (!(input->log1p ? number <= -1 || isinf(number) : fabs(number * input->scale) > largest_allowed))
        return true;
    return csv_fail(&csv->row, error, "column '%s' has %s, but input '%s' %s",
                    csv->columns.items[column].name, csv_quote(csv, csv->row.cells[column]).text, input->name,
                    input->log1p && number <= -1
                        ? "needs values above -1; correct it, or remove the `transform`"
                        : "is a 32-bit float; correct it, or give a smaller `scale`");
}

bool csv_input_class(Csv *csv, CsvInput *csv_input, Cell cell, int32_t *number, Error *error)
{
    const InputSpec *input = csv_input->input;
    if (input->class_names.count)
        return class_index_number(&csv_input->classes, csv_text(csv, cell), number, error);
    int64_t index;
    bool is_index = cell_as_integer(cell, &index);
    if (is_index && sample_check_class(input, (double)index, error))
        *number = (int32_t)index;
    else if (input->has_unknown_class)
        *number = (int32_t)input->classes - 1;
    else if (is_index)
        return fail(error, STATUS_FILE, "%s; if the numbers are names, write `classes: auto`",
                    error->message);
    else
        return fail(error, STATUS_FILE,
                    "%s is not a class number, and input '%s' has no class names; list them under `classes`",
                    csv_quote(csv, cell).text, input->name);
    return true;
}

int csv_dropping_column(Csv *csv, CsvInput *csv_inputs, int count)
{
    for (CsvInput *csv_input = csv_inputs; csv_input < csv_inputs + count; csv_input++)
        for (int k = 0; csv_input->input->missing == MISSING_DROP && k < csv_input->columns.count; k++)
            if (csv_input_cell_is_missing(csv, csv_input, csv->row.cells[csv_input->columns.items[k]]))
                return csv_input->columns.items[k];
    return NONE;
}
