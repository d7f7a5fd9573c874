/* What the user is told of a table's cells, once for each input. */
#include <inttypes.h>

#include "data/table/loading.h"

static const char *describe_filling(const InputSpec *input)
{
    switch (input->missing) {
    case MISSING_DROP: return "such rows get no results";
    case MISSING_MEAN: return "the training mean is used";
    case MISSING_UNKNOWN: return input->holds ? "each is an empty text" : "the unknown class is used";
    default: return "the number under `missing` is used";
    }
}

/* By an earlier input, and in the same way. */
static bool is_filled_already(const Loading *loading, const InputReader *reader, int column)
{
    for (const InputReader *other = loading->inputs; other < reader; other++) {
        int k = ints_find(other->csv_input->columns, column);
        if (k != NONE && other->empty_cells[k] &&
            other->csv_input->input->missing == reader->csv_input->input->missing)
            return true;
    }
    return false;
}

static void note_empty_cells(const Loading *loading, const InputReader *reader)
{
    const InputSpec *input = reader->csv_input->input;
    Csv *csv = loading->csv;
    StringVec columns = {0};
    int64_t total = 0;
    for (int k = 0; k < reader->csv_input->columns.count; k++) {
        if (!reader->empty_cells[k] ||
            is_filled_already(loading, reader, reader->csv_input->columns.items[k]))
            continue;
        total += reader->empty_cells[k];
        vec_push(&csv->arena, &columns,
                 arena_printf(&csv->arena, "%s in '%s'", format_count(reader->empty_cells[k]).text,
                              input_column(input, k)));
    }
    if (total)
        add_note(csv->notes, NOTE_INFO, "%s: %s empty cell%s (%s): %s", csv->row.path,
                 format_count(total).text, plural(total), list_names(columns).text, describe_filling(input));
}

static void note_names_and_words(const Csv *csv, const InputReader *reader)
{
    const InputSpec *input = reader->csv_input->input;
    const char *path = csv->row.path;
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
static void warn_of_far_values(const Loading *loading, const InputReader *reader)
{
    for (const InputReader *other = loading->inputs; reader->far.count && other < reader; other++)
        if (other->far.count == reader->far.count && other->far.line == reader->far.line &&
            other->far.value == reader->far.value)
            return;
    csv_warn_of_far_values(loading->csv, reader->csv_input->input, reader->far);
}

void remark_on_input(const Loading *loading, int input)
{
    const InputReader *reader = &loading->inputs[input];
    const Values *values = &loading->table->values[input];
    const RowSource *source = &loading->table->source;
    note_empty_cells(loading, reader);
    note_names_and_words(loading->csv, reader);
    if (values->width && !reader->csv_input->input->labels.count)
        csv_warn_of_other_units(loading->csv, reader->csv_input->input,
                                (Scalars){values->type, values->bytes}, source->rows, source->gaps);
    warn_of_far_values(loading, reader);
}
