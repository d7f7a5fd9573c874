/* From a row's cells to each kind of input's raw values. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/csv/labels.h"
#include "data/csv/words.h"
#include "data/table/loading.h"

/* Up to here a float holds every whole number. */
static const double largest_exact = 0x1p24;

/* Pages that no row has reached cost no memory, and large blocks grow without being copied. */
bool resize_values(const Loading *loading, Values *values, Error *error)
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
        /* Equal cells must keep one rank, before and after a large number has widened the rest. */
        if (input->is_quantile && input->cell_part != CELL_TIME && fabs(number) <= largest_exact)
            number = (float)number;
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
        if (csv_input_cell_is_missing(loading->csv, reader->csv_input, cell)) {
            if (input->missing == MISSING_DROP && !note_empty_cell(loading, reader, k, error))
                return false;
            continue;
        }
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

bool read_cells(Loading *loading, int input, Error *error)
{
    InputReader *reader = &loading->inputs[input];
    Values *values = &loading->table->values[input];
    const InputSpec *spec = reader->csv_input->input;
    if (reader->names_pictures)
        return read_picture_name(loading, reader, error);
    if (values->text)
        return read_texts(loading, reader, values, error);
    if (!values->width)
        return true;
    if (spec->cell_part == CELL_WORDS)
        return read_words(loading, reader, values, error);
    if (date_part_classes(spec->cell_part))
        return read_date_classes(loading, reader, values, error);
    if (spec->labels.count)
        return read_label_cell(loading, reader, values, error);
    return spec->classes ? read_classes(loading, reader, values, error)
                         : read_numbers(loading, reader, values, error);
}
