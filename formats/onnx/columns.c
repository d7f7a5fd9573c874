#include "formats/onnx/columns.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "data/classes.h"
#include "data/series/frequency.h"
#include "formats/onnx/names.h"
#include "formats/onnx/numbers.h"

bool onnx_reads_cells(const DataSpec *spec, const InputSpec *input)
{
    return reads_table(spec) && (input_has_column_per_element(input) || input->steps.count) &&
           input_column_count(input) * input_step_count(input) == shape_elements(input->shape);
}

/* Of a series' steps. The times of any other table count to the second. */
static TimeUnit time_unit(const DataSpec *spec)
{
    const char *text = spec->sources[series_split(spec)].frequency;
    Frequency frequency;
    Error ignored; /* training has read it */
    return text && frequency_parse(text, &frequency, &ignored) ? frequency.unit : UNIT_SECOND;
}

/* A series may count its steps in place of times. */
static bool reads_calendar(const DataSpec *spec, const InputSpec *input)
{
    return input_reads_dates(input) && time_unit(spec) != UNIT_NUMBER;
}

static OnnxColumn *find_column(const OnnxColumns *columns, const char *name)
{
    int index = map_get(&columns->by_name, name);
    return index == NONE || !columns->all.count ? NULL : &columns->all.items[index];
}

static void note_reader(OnnxColumns *columns, const InputSpec *input, const char *name)
{
    Arena *arena = columns->graph->arena;
    StepRange steps = onnx_steps_read(input);
    OnnxColumn *column = find_column(columns, name);
    if (!column) {
        map_put(arena, &columns->by_name, name, columns->all.count);
        vec_push(arena, &columns->all, (OnnxColumn){name, .steps = steps});
        column = &vec_last(columns->all);
    }
    column->has_steps |= input->steps.count > 0;
    column->steps =
        (StepRange){min_i64(column->steps.first, steps.first), max_i64(column->steps.last, steps.last)};
}

/* Every input has a say, since `as: missing` alone does not tell what a column holds. */
static void mark_text_columns(OnnxColumns *columns)
{
    vec_each (const InputSpec, input, columns->spec->inputs) {
        bool reads_text = input->class_names.count || reads_calendar(columns->spec, input) ||
                          !onnx_reads_cells(columns->spec, input);
        for (int k = 0; reads_text && k < input_column_count(input); k++) {
            OnnxColumn *column = find_column(columns, input_column(input, k));
            if (column)
                column->is_text = true;
        }
    }
}

OnnxColumns onnx_add_columns(OnnxGraph *graph, const DataSpec *spec, const bool *is_read)
{
    OnnxColumns columns = {graph, spec};
    for (int k = 0; k < spec->inputs.count; k++)
        for (int at = 0; is_read[k] && at < input_column_count(&spec->inputs.items[k]); at++)
            note_reader(&columns, &spec->inputs.items[k], input_column(&spec->inputs.items[k], at));
    mark_text_columns(&columns);
    vec_each (OnnxColumn, column, columns.all) {
        column->port = onnx_new_name(graph, *column->name ? column->name : "column");
        vec_push(
            graph->arena, &graph->inputs,
            onnx_port(graph->arena, column->port,
                      column->is_text ? ONNX__ELEMENT__STRING : ONNX__ELEMENT__DOUBLE,
                      column->has_steps ? SHAPE(column->steps.last - column->steps.first + 1) : (Shape){0}));
    }
    return columns;
}

static const char *cells_of(OnnxGraph *graph, OnnxColumn *column)
{
    if (!column->cells)
        column->cells =
            column->has_steps ? column->port : onnx_reshape(graph, column->port, SHAPE(ONNX_ROWS, 1));
    return column->cells;
}

static const char *numbers_of(OnnxGraph *graph, OnnxColumn *column)
{
    const char *cells = cells_of(graph, column);
    if (!column->numbers)
        column->numbers = column->is_text ? onnx_parse_number(graph, cells, column->name) : cells;
    return column->numbers;
}

static const char *check_class_numbers(OnnxGraph *graph, const InputSpec *input, const char *x,
                                       const char *column)
{
    const char *is_outside = onnx_apply(graph, "Or", onnx_with(graph, "Less", x, 0),
                                        onnx_with(graph, "Greater", x, (double)input->classes - 1));
    const char *is_wrong = onnx_apply(graph, "Less", onnx_apply(graph, "Floor", x), x);
    is_wrong = onnx_apply(graph, "Or", is_wrong, is_outside);
    if (input->has_ignored_label)
        is_wrong = onnx_apply(
            graph, "Xor", is_wrong,
            onnx_apply(graph, "And", is_wrong, onnx_with(graph, "Equal", x, (double)input->ignored_label)));
    if (input->has_unknown_class)
        return onnx_replace(graph, is_wrong, (double)input->classes - 1, x);
    return onnx_refuse(graph, x, is_wrong,
                       arena_printf(graph->arena, "column '%s' has no class number from 0 to %s", column,
                                    format_count(input->classes - 1).text));
}

static const char *read_time(const OnnxColumns *columns, const InputSpec *input, OnnxColumn *column)
{
    OnnxGraph *graph = columns->graph;
    bool is_series = reads_series(columns->spec);
    if (!column->moment.seconds) {
        column->moment = onnx_parse_time(graph, cells_of(graph, column), column->name);
        for (int k = 0; !is_series && k < input->date_formats.count; k++)
            if (!strcmp(input_column(input, k), column->name))
                column->moment = onnx_shift_clock(graph, column->moment,
                                                  time_zones_of_format(input->date_formats.items[k]));
    }
    bool is_in_utc = is_series ? time_unit(columns->spec) < UNIT_DAY : input->cell_part == CELL_TIME;
    return onnx_time_part(graph, column->moment, input->cell_part, is_in_utc, column->name);
}

/* [rows, the column's steps] doubles, with NaN in the gaps. */
static const char *read_column(const OnnxColumns *columns, const InputSpec *input, OnnxColumn *column)
{
    OnnxGraph *graph = columns->graph;
    const char *cells = cells_of(graph, column);
    if (input->cell_part == CELL_MISSING)
        return onnx_convert(graph,
                            column->is_text ? onnx_text_is_missing(graph, cells, true)
                                            : onnx_apply(graph, "IsNaN", cells),
                            ONNX__ELEMENT__DOUBLE);
    if (reads_calendar(columns->spec, input))
        return read_time(columns, input, column);
    if (input->class_names.count)
        return onnx_find_class(graph, input, cells, column->name);
    const char *numbers = numbers_of(graph, column);
    return input->classes ? check_class_numbers(graph, input, numbers, column->name) : numbers;
}

/* "column 'a'", or "one of the columns a, b, …" */
static const char *message_about(Arena *arena, const InputSpec *input, const char *problem)
{
    return input_column_count(input) == 1
               ? arena_printf(arena, "column '%s' %s", input_column(input, 0), problem)
               : arena_printf(arena, "one of the columns %s %s", list_names(input->columns).text, problem);
}

static void drop_rows(OnnxColumns *columns, const char *is_gap)
{
    OnnxGraph *graph = columns->graph;
    const char *gaps = onnx_apply(graph, "ReduceSum", onnx_convert(graph, is_gap, ONNX__ELEMENT__DOUBLE),
                                  onnx_ints(graph, SHAPE(1)));
    const char *has_gap = onnx_with(graph, "Greater", gaps, 0);
    columns->is_dropped =
        columns->is_dropped ? onnx_apply(graph, "Or", columns->is_dropped, has_gap) : has_gap;
}

/* Leaves only those that the input's `fills` are for. */
static const char *settle_gaps(OnnxColumns *columns, const InputSpec *input, const char *x)
{
    OnnxGraph *graph = columns->graph;
    if (input->cell_part == CELL_MISSING || input->fills.count)
        return x;
    const char *is_gap = onnx_apply(graph, "IsNaN", x);
    if (input->missing != MISSING_DROP && input->missing != MISSING_UNKNOWN)
        return onnx_refuse(graph, x, is_gap,
                           message_about(graph->arena, input, "has an empty cell; fill it in"));
    if (input->missing == MISSING_DROP)
        drop_rows(columns, is_gap);
    return onnx_replace(graph, is_gap, input->classes ? (double)input->classes - 1 : 0, x);
}

static const char *check_numbers(OnnxGraph *graph, const InputSpec *input, const char *x)
{
    if (input->log1p)
        x = onnx_refuse(graph, x, onnx_with(graph, "LessOrEqual", x, -1),
                        message_about(graph->arena, input, "needs values above -1, for its logarithm"));
    double largest = input->log1p ? DBL_MAX : fmin(1e38 / fabs(input->scale), DBL_MAX);
    return onnx_refuse(
        graph, x, onnx_with(graph, "Greater", onnx_apply(graph, "Abs", x), largest),
        message_about(graph->arena, input, "has a number that is infinite, or too large for a float"));
}

/* A table keeps its numbers as floats up to 2^24, and quantiles and means were learned from those. */
static const char *round_as_stored(OnnxGraph *graph, const char *x)
{
    const char *is_large = onnx_with(graph, "Greater", onnx_apply(graph, "Abs", x), 0x1p24);
    const char *rounded =
        onnx_convert(graph, onnx_convert(graph, x, ONNX__ELEMENT__FLOAT), ONNX__ELEMENT__DOUBLE);
    return onnx_apply(graph, "Where", is_large, x, rounded);
}

const char *onnx_read_columns(OnnxColumns *columns, const InputSpec *input)
{
    OnnxGraph *graph = columns->graph;
    int count = input_column_count(input);
    const char **parts = arena_new(graph->arena, const char *, count + 1);
    for (int k = 0; k < count; k++) {
        OnnxColumn *column = &columns->all.items[map_get(&columns->by_name, input_column(input, k))];
        parts[k] = onnx_take_steps(graph, input, read_column(columns, input, column), column->steps);
    }
    const char *x = parts[0];
    if (count > 1) {
        x = onnx_add_node(graph, "Concat", parts);
        onnx_set_int(graph, "axis", 1);
    }
    x = settle_gaps(columns, input, x);
    if (!input->classes && !input->cell_part)
        x = check_numbers(graph, input, reads_series(columns->spec) ? x : round_as_stored(graph, x));
    if (input->shape.rank != 1)
        x = onnx_reshape(graph, x, shape_with_rows(ONNX_ROWS, input->shape));
    return input->classes ? onnx_convert(graph, x, ONNX__ELEMENT__INT64)
                          : onnx_normalise(graph, input, x, ONNX__ELEMENT__DOUBLE);
}

Json *onnx_describe_columns(const OnnxColumns *columns)
{
    Json *all = json_new_object();
    vec_each (const OnnxColumn, column, columns->all) {
        Json *about = json_put(all, column->port, json_new_object());
        json_put(about, "column", json_new_text(column->name));
        if (!column->has_steps)
            continue;
        Json *steps = json_put(about, "steps", json_new_array());
        json_push(steps, json_new_int(column->steps.first));
        json_push(steps, json_new_int(column->steps.last));
    }
    return all;
}
