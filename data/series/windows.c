#include "data/series/windows.h"

#include <math.h>
#include <stdlib.h>

int64_t first_held_step(const SeriesView *view, double share)
{
    const SeriesTable *table = view->table;
    double *steps = allocate((size_t)table->row_count, sizeof *steps);
    int64_t count = 0;
    vec_each (const Series, series, table->series)
        for (const SeriesRow *row = series->first; row < series->end; row++)
            if (row_is_known(view, row))
                steps[count++] = (double)row->step;
    qsort(steps, (size_t)count, sizeof *steps, compare_doubles);
    int64_t held = max_i64(llround(share * (double)count), 1), first = (int64_t)steps[count - held];
    free(steps);
    return min_i64(first, view->last_known - (view->targets.last - min_i64(view->targets.first, 1)));
}

double *allocate_window_scratch(const SeriesView *view)
{
    int64_t largest = 1;
    for (int k = 0; k < view->spec->inputs.count; k++)
        largest =
            max_i64(largest, view->is_loaded[k] ? shape_elements(view->spec->inputs.items[k].shape) : 0);
    return allocate((size_t)largest, sizeof(double));
}

/* The first element of the input's sample that has no value, or NONE. */
static int64_t find_gap(const SeriesView *view, int index, Window window, int64_t last_visible,
                        double *scratch)
{
    const InputSpec *input = &view->spec->inputs.items[index];
    series_view_read(view, index, window, last_visible, scratch);
    for (int64_t k = 0; k < shape_elements(input->shape); k++)
        if (isnan(scratch[k]))
            return k;
    return NONE;
}

/* A season fills every gap of a forecast column, since no origin comes before a known step. */
static bool can_have_gaps(const SeriesView *view, int index)
{
    const InputSpec *input = &view->spec->inputs.items[index];
    if (!view->is_loaded[index] || input->role == INPUT_UNUSED || input->cell_part)
        return false;
    IntVec channels = view->channels[index],
           known = view->target == NONE ? (IntVec){0} : view->channels[view->target];
    return !input->season || known.count != 1 || !ints_equal(channels, known);
}

bool window_lacks_features(const SeriesView *view, Window window, double *scratch)
{
    for (int k = 0; k < view->spec->inputs.count; k++) {
        const InputSpec *input = &view->spec->inputs.items[k];
        if (input->role == INPUT_FEATURE && input->missing <= MISSING_DROP && can_have_gaps(view, k) &&
            find_gap(view, k, window, NEVER, scratch) != NONE)
            return true;
    }
    return false;
}

static int64_t step_of_element(const InputSpec *input, Window window, int64_t element)
{
    return window.origin + input_first_step(input) + element % input_step_count(input);
}

static bool refuse_gap(const SeriesView *view, const InputSpec *input, Window window, int64_t element,
                       Error *error)
{
    const SeriesTable *table = view->table;
    Moment time = series_time(table, window.series, step_of_element(input, window, element));
    error_set(error, STATUS_FILE, "%s: %s has no '%s' for %s; fill that in, or give input '%s' %s",
              table->path, series_name(table, window.series).text,
              input_column(input, (int)(element / input_step_count(input))),
              series_format_time(table, time).text, input->name,
              input->role == INPUT_TARGET ? "`missing: drop`"
              : input->classes            ? "`season: 1`, `missing: unknown` or `missing: drop`"
                                          : "`season: 1`, `missing: NUMBER` or `missing: drop`");
    return false;
}

static bool push_window(Windows *windows, Window window, Error *error)
{
    if (windows->count == windows->capacity) {
        windows->capacity += windows->capacity / 2 + 16;
        Window *items =
            windows->count < MOST_WINDOWS ? realloc(windows->items, windows->capacity * sizeof *items) : NULL;
        if (!items)
            return fail(
                error, STATUS_FILE,
                "%s has too many windows, %s or more; check its first and last times, or give fewer series",
                windows->view->table->path, format_count(windows->count).text);
        windows->items = items;
    }
    windows->items[windows->count++] = window;
    return true;
}

/* Leaves it out if an input that fills nothing reaches past an end of the series. */
static bool offer_window(Windows *windows, Window window, int64_t last_visible, double *scratch, Error *error)
{
    const SeriesView *view = windows->view;
    StepRange known = known_steps(view, window.series);
    for (int k = 0; k < view->spec->inputs.count; k++) {
        const InputSpec *input = &view->spec->inputs.items[k];
        if (input->missing > MISSING_DROP || !can_have_gaps(view, k))
            continue;
        int64_t gap = find_gap(view, k, window, last_visible, scratch);
        if (gap == NONE)
            continue;
        int64_t step = step_of_element(input, window, gap);
        if (step < known.first || step > min_i64(known.last, last_visible))
            return true;
        windows->dropped++;
        return input->missing == MISSING_DROP || refuse_gap(view, input, window, gap, error);
    }
    return push_window(windows, window, error);
}

/* An origin has a known step at it or shortly before, and another among its targets. */
static bool add_origins(Windows *windows, const Series *series, StepRange origins, int64_t last_visible,
                        double *scratch, Error *error)
{
    const SeriesView *view = windows->view;
    int64_t known = next_known_step(view, series, origins.first - view->slack);
    for (int64_t next; known <= origins.last; known = next) {
        next = next_known_step(view, series, known + 1);
        int64_t last = min_i64(min_i64(next - 1, known + view->slack), origins.last);
        for (int64_t origin = max_i64(known, origins.first); origin <= last; origin++)
            if (next_known_step(view, series, origin + view->targets.first) <=
                    min_i64(origin + view->targets.last, last_visible) &&
                !offer_window(windows, (Window){series, origin}, last_visible, scratch, error))
                return false;
    }
    return true;
}

static bool refuse_no_windows(const Windows *windows, const char *purpose, const char *advice, Error *error)
{
    const SeriesView *view = windows->view;
    error_set(error, STATUS_FILE, "%s has no window %s: one spans %s of history and %s ahead; %s",
              view->table->path, purpose, format_steps(view->table->frequency, view->history).text,
              format_steps(view->table->frequency, max_i64(view->targets.last, 0)).text,
              windows->dropped ? "fill the gaps that `missing: drop` leaves out" : advice);
    return false;
}

/* How far past a window's origin the series must go on. */
static int64_t least_reach(const SeriesView *view)
{
    return max_i64(view->masks_gaps ? view->targets.first : view->targets.last, 0);
}

bool add_training_windows(Windows *windows, int64_t last_visible, Error *error)
{
    const SeriesView *view = windows->view;
    double *scratch = allocate_window_scratch(view);
    int64_t before = windows->count;
    bool ok = true;
    for (int k = 0; ok && k < view->table->series.count; k++) {
        StepRange origins = {view->known[k].first,
                             min_i64(view->known[k].last, last_visible) - least_reach(view)};
        ok = add_origins(windows, &view->table->series.items[k], origins, last_visible, scratch, error);
    }
    free(scratch);
    return ok && (windows->count > before ||
                  refuse_no_windows(windows, last_visible < NEVER ? "before its holdout" : "to train on",
                                    "give longer series, or fewer `steps`", error));
}

bool add_eval_windows(Windows *windows, int64_t first_step, Error *error)
{
    const SeriesView *view = windows->view;
    double *scratch = allocate_window_scratch(view);
    int64_t before = windows->count;
    bool ok = true;
    for (int k = 0; ok && k < view->table->series.count; k++) {
        StepRange known = view->known[k];
        if (known.first == NEVER)
            continue;
        StepRange origins = {max_i64(known.first, first_step - min_i64(view->targets.first, 1)),
                             known.last - max_i64(view->targets.last, 0)};
        if (origins.last < origins.first && view->masks_gaps)
            origins.last = origins.first;
        origins.first = max_i64(origins.first, min_i64(known.first + view->history - 1, origins.last));
        ok = add_origins(windows, &view->table->series.items[k], origins, NEVER, scratch, error);
    }
    free(scratch);
    return ok &&
           (windows->count > before ||
            refuse_no_windows(windows, "to evaluate", "give more rows, with the history before them", error));
}

/* Features that are known in advance, such as a planned price, need rows after the last known step. */
static bool check_future(const Windows *windows, int index, double *scratch, Error *error)
{
    const SeriesView *view = windows->view;
    const InputSpec *input = &view->spec->inputs.items[index];
    int64_t count = input_step_count(input), steps_ahead = min_i64(input_last_step(input), count);
    for (int column = 0; column < input_column_count(input); column++) {
        int64_t gaps = 0;
        for (const Window *window = windows->items; window < windows->items + windows->count; window++) {
            series_view_read(view, index, *window, NEVER, scratch);
            for (int64_t k = count - steps_ahead; k < count; k++)
                gaps += isnan(scratch[column * count + k]) != 0;
        }
        Label need = label_printf("the forecast needs '%.60s' for the next %s", input_column(input, column),
                                  format_steps(view->table->frequency, input_last_step(input)).text);
        if (gaps == windows->count * steps_ahead)
            return fail(
                error, STATUS_FILE, "%s: %s; add rows for those times, with that column and an empty '%s'",
                view->table->path, need.text, input_column(&view->spec->inputs.items[view->target], 0));
        if (gaps && input->missing > MISSING_DROP)
            add_note(windows->notes, NOTE_WARNING,
                     "%s: %s, but %s of those values %s not there, and filled in", view->table->path,
                     need.text, format_count(gaps).text, gaps == 1 ? "is" : "are");
    }
    return true;
}

static bool check_features(const Windows *windows, Error *error)
{
    const SeriesView *view = windows->view;
    double *scratch = allocate_window_scratch(view);
    bool ok = true;
    for (int k = 0; ok && k < view->spec->inputs.count; k++) {
        const InputSpec *input = &view->spec->inputs.items[k];
        if (input->role != INPUT_FEATURE || !can_have_gaps(view, k))
            continue;
        if (view->target != NONE && input_last_step(input) > 0 && !input->season)
            ok = check_future(windows, k, scratch, error);
        for (int64_t at = 0; ok && input->missing == MISSING_ERROR && at < windows->count; at++) {
            Window window = windows->items[at];
            int64_t gap = find_gap(view, k, window, NEVER, scratch);
            /* The first rows of a series have no whole history, and so get no results. */
            bool is_early = gap != NONE && view->target == NONE &&
                            step_of_element(input, window, gap) < window.series->first->step;
            ok = gap == NONE || is_early || refuse_gap(view, input, window, gap, error);
        }
    }
    free(scratch);
    return ok;
}

/* The series that one note is about. */
typedef struct {
    int64_t count;
    const Series *first;
} Tally;

static void tally(Tally *tally, const Series *series, bool applies)
{
    if (applies && !tally->count++)
        tally->first = series;
}

static void note_tally(const Windows *windows, NoteLevel level, Tally tally, const char *text)
{
    const SeriesTable *table = windows->view->table;
    if (tally.count)
        add_note(windows->notes, level, "%s: %s%s: %s", table->path, series_name(table, tally.first).text,
                 tally.count > 1 ? label_printf(" and %s more", format_count(tally.count - 1).text).text : "",
                 text);
}

/* As after a long pause, or a mistyped time. */
static bool history_is_mostly_gaps(const SeriesView *view, Window window)
{
    int64_t first = max_i64(window.origin - view->history + 1, known_steps(view, window.series).first),
            count = 0;
    for (int64_t step = first; (step = next_known_step(view, window.series, step)) <= window.origin; step++)
        count++;
    return 5 * count < window.origin - first + 1;
}

static bool add_series_ends(Windows *windows, Error *error)
{
    const SeriesView *view = windows->view;
    Tally empty = {0}, ended = {0}, late = {0}, young = {0}, sparse = {0};
    vec_each (const Series, series, view->table->series) {
        StepRange known = known_steps(view, series);
        tally(&empty, series, known.first == NEVER);
        if (known.first == NEVER)
            continue;
        bool has_ended = view->last_known - known.last > view->slack;
        Window window = {series, has_ended ? known.last : view->last_known};
        tally(&ended, series, has_ended);
        tally(&late, series, window.origin > known.last);
        tally(&young, series, window.origin - known.first + 1 < view->history);
        tally(&sparse, series, history_is_mostly_gaps(view, window));
        if (!push_window(windows, window, error))
            return false;
    }
    if (!check_features(windows, error))
        return false;
    note_tally(windows, NOTE_WARNING, empty, "no value to start from, so no forecast");
    note_tally(windows, NOTE_WARNING, ended,
               "no value for too long before the file's end, so the forecast starts after the last one");
    note_tally(windows, NOTE_WARNING, sparse,
               "few values in the history that the net reads; check the last times");
    note_tally(windows, NOTE_INFO, late,
               "no value at the file's end; the forecast starts after that all the same");
    note_tally(windows, NOTE_INFO, young,
               label_printf("shorter than the %s that the net reads, so the forecast is less sure",
                            format_steps(view->table->frequency, view->history).text)
                   .text);
    return true;
}

bool add_prediction_windows(Windows *windows, Error *error)
{
    const SeriesView *view = windows->view;
    if (view->target != NONE)
        return add_series_ends(windows, error);
    vec_each (const Series, series, view->table->series)
        for (const SeriesRow *row = series->first; row < series->end; row++)
            if (!push_window(windows, (Window){series, row->step}, error))
                return false;
    return check_features(windows, error);
}
