#include "data/series/view.h"

#include <math.h>
#include <string.h>

#include "data/unicode.h"

bool input_is_forecast(const InputSpec *input)
{
    return input->role == INPUT_TARGET && !input->cell_part && !input->season && input_last_step(input) > 0;
}

static void measure_inputs(SeriesView *view)
{
    bool has_target = false, fills_history = false;
    view->target = NONE;
    view->history = 1;
    for (int k = 0; k < view->spec->inputs.count; k++) {
        const InputSpec *input = &view->spec->inputs.items[k];
        StepRange steps = {input_first_step(input), input_last_step(input)};
        if (input->role == INPUT_UNUSED || input_reads_dates(input))
            continue;
        view->history = max_i64(view->history, 1 - steps.first);
        fills_history |= input->season && steps.first < 0;
        if (input->role != INPUT_TARGET)
            continue;
        view->masks_gaps |= input->cell_part == CELL_MISSING && steps.last > 0;
        if (input_is_forecast(input) && view->target == NONE) {
            view->target = k;
            view->targets = steps;
        } else if (input_is_forecast(input) || (view->target == NONE && !input->cell_part)) {
            view->targets = has_target ? (StepRange){min_i64(view->targets.first, steps.first),
                                                     max_i64(view->targets.last, steps.last)}
                                       : steps;
        }
        has_target |= !input->cell_part;
    }
    view->slack = fills_history && view->target != NONE ? view->history / 2 : 0;
}

static bool is_one_column(const char *a, const char *b)
{
    Arena arena = {0};
    bool is_same = !strcmp(fold_name(&arena, a), fold_name(&arena, b));
    arena_free(&arena);
    return is_same;
}

bool column_is_forecast(const DataSpec *spec, const char *column)
{
    vec_each (const InputSpec, input, spec->inputs)
        for (int k = 0; input_is_forecast(input) && k < input_column_count(input); k++)
            if (is_one_column(input_column(input, k), column))
                return true;
    return false;
}

static bool check_input(const DataSpec *spec, const InputSpec *input, Error *error)
{
    const char *time = spec->sources[series_split(spec)].time;
    if (input_column_count(input) * input_step_count(input) != shape_elements(input->shape))
        return fail_at(error, input->span,
                       "input '%s' reads series, so its 'steps' give its shape; remove 'shape'", input->name);
    for (int k = 0; k < input_column_count(input); k++) {
        const char *column = input_column(input, k);
        if (input_reads_dates(input) && !is_one_column(column, time))
            return fail_at(
                error, input->span,
                "of series, only '%s' is read as a time, but input '%s' reads '%s'; write `column: %s`", time,
                input->name, column, time);
        if (input->role == INPUT_FEATURE && input_last_step(input) > 0 && !input->season &&
            column_is_forecast(spec, column))
            return fail_at(
                error, input->span,
                "input '%s' would show the net the future of '%s', which it is to predict; end its "
                "'steps' at 0, or add `season`, which repeats the past",
                input->name, column);
    }
    return true;
}

static int add_channel(Arena *arena, ChannelVec *channels, const InputSpec *input, int position)
{
    const char *column = input_column(input, position);
    ChannelKind kind = input->cell_part == CELL_MISSING ? CHANNEL_PRESENCE
                       : input->classes                 ? CHANNEL_CLASS
                                                        : CHANNEL_NUMBER;
    for (int k = 0; k < channels->count && kind == CHANNEL_NUMBER; k++) {
        const Channel *other = &channels->items[k];
        if (other->kind == kind && !strcmp(other->column, column) && other->input->log1p == input->log1p &&
            other->input->scale == input->scale)
            return k;
    }
    vec_push(arena, channels, (Channel){kind, column, input, position});
    return channels->count - 1;
}

bool row_is_known(const SeriesView *view, const SeriesRow *row)
{
    if (view->target == NONE)
        return true;
    vec_each (const int, channel, view->channels[view->target])
        if (!isnan(series_cell(view->table, row, *channel)))
            return true;
    return false;
}

static bool find_known_steps(SeriesView *view, Error *error)
{
    SeriesTable *table = view->table;
    view->known = arena_new(&table->arena, StepRange, table->series.count);
    view->last_known = -NEVER;
    for (int k = 0; k < table->series.count; k++) {
        StepRange *known = &view->known[k];
        *known = (StepRange){NEVER, -NEVER};
        for (const SeriesRow *row = table->series.items[k].first; row < table->series.items[k].end; row++)
            if (row_is_known(view, row))
                *known = (StepRange){min_i64(known->first, row->step), row->step};
        view->last_known = max_i64(view->last_known, known->last);
    }
    for (int k = 0; view->absent_is_zero && k < table->series.count; k++)
        view->known[k].last = view->known[k].first == NEVER ? -NEVER : view->last_known;
    return view->last_known > -NEVER ||
           fail(error, STATUS_FILE, "column '%s' of %s is empty; a forecast starts from its past values",
                input_column(&view->spec->inputs.items[view->target], 0), table->path);
}

/* One mistyped year can make billions of steps, each of which would be a sample. */
static bool check_zeros(const SeriesView *view, Error *error)
{
    const SeriesTable *table = view->table;
    double steps = 0;
    for (int k = 0; view->absent_is_zero && k < table->series.count; k++)
        steps += fmax((double)(view->known[k].last - view->known[k].first), 0);
    return steps <= MOST_WINDOWS || fail(error, STATUS_FILE,
                                         "under `absent: zero` the series of %s, which ends at %s, have over "
                                         "%s steps; check its first and "
                                         "last times, or give fewer series",
                                         table->path, series_format_time(table, table_time(table, 0)).text,
                                         format_count(MOST_WINDOWS).text);
}

static bool check_calendar(const SeriesView *view, Error *error)
{
    for (int k = 0; view->table->frequency.unit == UNIT_NUMBER && k < view->spec->inputs.count; k++) {
        const InputSpec *input = &view->spec->inputs.items[k];
        if (view->is_loaded[k] && input->cell_part > CELL_TIME)
            return fail_at(
                error, input->span,
                "input '%s' reads the calendar, but column '%s' of %s only counts steps; remove it",
                input->name, view->table->time_name, view->table->path);
    }
    return true;
}

bool series_view_open(SeriesView *view, const DataSpec *spec, Split split, const bool *wanted, StringVec kept,
                      const Notes *notes, Error *error)
{
    SourceSpec settings = spec->sources[series_split(spec)];
    *view = (SeriesView){spec, .absent_is_zero = settings.absent_is_zero};
    measure_inputs(view);
    view->absent_is_zero &= view->target != NONE;
    Arena arena = {0};
    bool *is_loaded = arena_new(&arena, bool, spec->inputs.count), ok = true;
    view->is_loaded = is_loaded;
    view->channels = arena_new(&arena, IntVec, spec->inputs.count);
    ChannelVec channels = {0};
    for (int k = 0; ok && k < spec->inputs.count; k++) {
        const InputSpec *input = &spec->inputs.items[k];
        is_loaded[k] = wanted[k] || k == view->target;
        ok = !is_loaded[k] || check_input(spec, input, error);
        for (int at = 0; is_loaded[k] && !input_reads_dates(input) && at < input_column_count(input); at++)
            vec_push(&arena, &view->channels[k], add_channel(&arena, &channels, input, at));
    }
    view->is_forecast = arena_new(&arena, bool, channels.count + kept.count);
    for (int k = 0; k < channels.count; k++)
        view->is_forecast[k] = column_is_forecast(spec, channels.items[k].column);
    vec_each (const char *, column, kept)
        vec_push(&arena, &channels, (Channel){CHANNEL_TEXT, *column});
    Csv *csv = ok ? csv_open_for(spec, &spec->sources[split], notes, error) : NULL;
    view->table = csv ? series_table_read(csv, &settings, channels, error) : NULL;
    csv_close(csv);
    if (view->table)
        arena_adopt(&view->table->arena, &arena);
    arena_free(&arena);
    return view->table && check_calendar(view, error) && find_known_steps(view, error) &&
           check_zeros(view, error);
}

void series_view_close(SeriesView *view)
{
    series_table_free(view->table);
    view->table = NULL;
}

int64_t next_known_step(const SeriesView *view, const Series *series, int64_t step)
{
    StepRange known = known_steps(view, series);
    step = max_i64(step, known.first);
    for (const SeriesRow *row = series_row_from(series, step); step <= known.last; step = row++->step + 1) {
        if (view->absent_is_zero && (row == series->end || row->step > step))
            return step;
        if (row_is_known(view, row))
            return row->step;
    }
    return NEVER;
}

int64_t series_note_gaps(const SeriesView *view, const Notes *notes)
{
    const SeriesTable *table = view->table;
    int64_t gaps = 0;
    Window first = {0};
    vec_each (const Series, series, table->series) {
        StepRange known = known_steps(view, series);
        for (int64_t step = known.first, next; step < known.last; step = next) {
            next = min_i64(next_known_step(view, series, step + 1), known.last + 1);
            first = gaps || next == step + 1 ? first : (Window){series, step + 1};
            gaps += next - step - 1;
        }
    }
    if (!gaps)
        return 0;
    const InputSpec *target = view->target == NONE ? NULL : &view->spec->inputs.items[view->target];
    bool learns_fills = target && target->missing > MISSING_DROP && !view->masks_gaps;
    add_note(notes, learns_fills ? NOTE_WARNING : NOTE_INFO, "%s: %s step%s no value (the first is %s%s%s)%s",
             table->path, format_count(gaps).text, gaps == 1 ? " has" : "s have",
             series_format_time(table, series_time(table, first.series, first.origin)).text,
             table->key_names.count ? " of " : "",
             table->key_names.count ? series_name(table, first.series).text : "",
             learns_fills
                 ? ", and what fills them counts as a target; weigh the loss by an input `as: missing`"
                 : "");
    return gaps;
}

/* One column of one window. */
typedef struct {
    const SeriesView *view;
    const Series *series;
    int channel;
    int64_t last_visible;
} Track;

/* Gives each value that is NaN that of its step, if there is one. Returns whether any is still NaN. */
static bool gather_into_gaps(Track track, StepRange steps, double *values)
{
    const SeriesView *view = track.view;
    StepRange zeros = {NEVER, -NEVER};
    if (view->absent_is_zero && view->is_forecast[track.channel])
        zeros = known_steps(view, track.series);
    const SeriesRow *row = series_row_from(track.series, steps.first);
    bool has_gaps = steps.last > track.last_visible;
    for (int64_t step = steps.first; step <= min_i64(steps.last, track.last_visible); step++, values++) {
        const SeriesRow *own = row < track.series->end && row->step == step ? row++ : NULL;
        if (isnan(*values) && own)
            *values = series_cell(view->table, own, track.channel);
        else if (isnan(*values) && step >= zeros.first && step <= zeros.last)
            *values = 0;
        has_gaps |= isnan(*values) != 0;
    }
    return has_gaps;
}

static bool gather(Track track, StepRange steps, double *values)
{
    for (int64_t k = 0; k <= steps.last - steps.first; k++)
        values[k] = NAN;
    return gather_into_gaps(track, steps, values);
}

static double value_at(Track track, int64_t step)
{
    double value;
    gather(track, (StepRange){step, step}, &value);
    return value;
}

double series_view_value(const SeriesView *view, const Series *series, int channel, int64_t step)
{
    return value_at((Track){view, series, channel, NEVER}, step);
}

/* For at most one season of steps. */
static void gather_earlier_seasons(Track track, StepRange steps, int64_t season, double *values)
{
    int64_t back = season * max_i64(divide_up(steps.first - track.last_visible, season), 1);
    for (int k = 0; k < MOST_SEASONS_BACK && steps.last - back >= track.series->first->step;
         k++, back += season)
        if (!gather_into_gaps(track, (StepRange){steps.first - back, steps.last - back}, values))
            return;
}

static double latest_value(Track track)
{
    double value = value_at(track, track.last_visible);
    for (const SeriesRow *row = series_row_from(track.series, track.last_visible);
         isnan(value) && row > track.series->first; row--)
        value = series_cell(track.view->table, row - 1, track.channel);
    return value;
}

/* A gap repeats the season before it. Where the series is too young for that, it repeats the season after it,
 * or else its neighbour. None of these lies past the track's `last_visible`. */
static void fill_by_seasons(Track track, StepRange steps, int64_t season, double *values)
{
    int64_t count = steps.last - steps.first + 1;
    gather_earlier_seasons(track, (StepRange){steps.first, min_i64(steps.last, steps.first + season - 1)},
                           season, values);
    for (int64_t k = season; k < count; k++)
        if (isnan(values[k]))
            values[k] = values[k - season];
    for (int64_t k = count - season - 1; k >= 0; k--)
        if (isnan(values[k]))
            values[k] = values[k + season];
    for (int64_t k = 0; k < count; k++)
        if (isnan(values[k]))
            values[k] = k ? values[k - 1] : latest_value(track);
}

/* In UTC, since the offsets of future steps are unknown; but a day is the one that is written. */
static double calendar_value(const SeriesView *view, CellPart part, const Series *series, int64_t step)
{
    Moment time = series_time(view->table, series, step);
    TimeUnit unit = view->table->frequency.unit;
    return unit == UNIT_NUMBER ? time.seconds
                               : time_part(part, unit < UNIT_DAY ? moment_seconds(time) : time.seconds);
}

void series_view_read(const SeriesView *view, int index, Window window, int64_t last_visible, double *values)
{
    const InputSpec *input = &view->spec->inputs.items[index];
    StepRange steps = {window.origin + input_first_step(input), window.origin + input_last_step(input)};
    int64_t count = input_step_count(input);
    if (input_reads_dates(input)) {
        for (int64_t k = 0; k < count * input_column_count(input); k++)
            values[k] = calendar_value(view, input->cell_part, window.series, steps.first + k % count);
        return;
    }
    if (!input->steps.count) {
        const SeriesRow *after = series_row_from(window.series, window.origin + 1);
        steps.first = steps.last = after > window.series->first ? after[-1].step : window.origin;
    }
    vec_each (const int, channel, view->channels[index]) {
        Track track = {view, window.series, *channel, input->season ? window.origin : last_visible};
        if (!input->steps.count && view->is_forecast[*channel])
            values[0] = value_at(track, window.origin);
        else if (gather(track, steps, values) && input->season)
            fill_by_seasons(track, steps, input->season, values);
        for (int64_t k = 0; input->cell_part == CELL_MISSING && k < count; k++)
            values[k] = isnan(values[k]) ? 1 : 0;
        values += count;
    }
}
