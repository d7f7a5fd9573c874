/* `csv` with `time`: each row of this source is a window, which is gathered from the table when it is read.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/series/memory.h"
#include "data/series/windows.h"
#include "data/source.h"

typedef struct {
    RowSource source;
    SeriesView view;
    Windows windows;
    int64_t last_trained; /* the windows before source.training_rows see nothing later */
    bool tags_origins;
    int first_kept;    /* among the channels */
    double *constants; /* [series, kept columns]: the text that all rows of the series have there, or NaN */
} SeriesSource;

static Scalars read_window(const RowSource *source, int index, int64_t row, void *scratch)
{
    const SeriesSource *own = (const SeriesSource *)source;
    const InputSpec *input = &own->view.spec->inputs.items[index];
    double *values = scratch;
    series_view_read(&own->view, index, own->windows.items[row],
                     row < source->training_rows ? own->last_trained : NEVER, values);
    /* What is left without a rule belongs to a window that gets no results. */
    if (input->missing != MISSING_MEAN && input->missing != MISSING_NUMBER)
        for (int64_t k = 0, count = shape_elements(input->shape); k < count; k++)
            if (isnan(values[k]))
                values[k] = input->missing == MISSING_UNKNOWN ? (double)input->classes - 1 : 0;
    return (Scalars){SCALAR_F64, scratch};
}

/* Windows overlap, so the cells are hashed in their place. */
static uint64_t digest_windows(const RowSource *source, int input, RowSelection rows, uint64_t hash)
{
    const SeriesSource *own = (const SeriesSource *)source;
    const SeriesTable *table = own->view.table;
    int64_t last_visible = rows.first < source->training_rows ? own->last_trained : NEVER;
    const Series *hashed = NULL;
    for (int64_t index = 0; index < rows.count; index++) {
        Window window = own->windows.items[selected_row(rows, index)];
        hash = mix64(hash ^ (uint64_t)(window.origin - window.series->first->step));
        for (const SeriesRow *row = window.series->first;
             hashed != window.series && row < window.series->end && row->step <= last_visible; row++) {
            hash = hash_bytes(hash, &row->time.seconds, sizeof row->time.seconds);
            vec_each (const int, channel, own->view.channels[input]) {
                double cell = series_cell(table, row, *channel);
                hash = isnan(cell) ? mix64(hash) : hash_bytes(hash, &cell, sizeof cell);
            }
        }
        hashed = window.series;
    }
    return mix64(hash ^ own->view.absent_is_zero);
}

static const char *kept_text(const SeriesSource *own, Window window, int64_t step, int kept)
{
    const SeriesTable *table = own->view.table;
    const SeriesRow *row = series_row_from(window.series, step);
    int64_t series = window.series - table->series.items;
    double text = row < window.series->end && row->step == step
                      ? series_cell(table, row, own->first_kept + kept)
                      : own->constants[series * (table->channels.count - own->first_kept) + kept];
    return isnan(text) ? "" : table->texts.items[(int)text];
}

/* The tags are the time, the keys, the origin if windows overlap, and the kept columns. */
static const char *tag_of_step(const RowSource *source, int64_t row, int64_t step, int tag)
{
    static _Thread_local Label text;
    const SeriesSource *own = (const SeriesSource *)source;
    const SeriesTable *table = own->view.table;
    Window window = own->windows.items[row];
    int keys = table->key_names.count, kept = tag - 1 - keys - own->tags_origins;
    if (tag >= 1 && tag <= keys)
        return window.series->key[tag - 1];
    if (kept >= 0)
        return kept_text(own, window, window.origin + step, kept);
    text = series_format_time(table, series_time(table, window.series, window.origin + (tag ? 0 : step)));
    return text.text;
}

static const char *tag_of_window(const RowSource *source, int64_t row, int tag)
{
    return tag_of_step(source, row, 0, tag);
}

static void close_series(RowSource *source)
{
    SeriesSource *own = (SeriesSource *)source;
    free(own->windows.items);
    series_view_close(&own->view);
    free(own);
}

static void name_tags(SeriesSource *own, int kept_count)
{
    SeriesTable *table = own->view.table;
    StringVec *names = &own->source.tag_names;
    vec_push(&table->arena, names, table->time_name);
    vec_each (const char *, name, table->key_names)
        vec_push(&table->arena, names, *name);
    if (own->tags_origins)
        vec_push(&table->arena, names, "last_known");
    own->first_kept = table->channels.count - kept_count;
    double *constant = own->constants =
        arena_new(&table->arena, double, (int64_t)table->series.count *kept_count);
    for (int k = own->first_kept; k < table->channels.count; k++)
        vec_push(&table->arena, names, table->channels.items[k].column);
    vec_each (const Series, series, table->series) {
        for (int k = own->first_kept; k < table->channels.count; k++, constant++) {
            bool is_forecast = column_is_forecast(own->view.spec, table->channels.items[k].column);
            *constant =
                is_forecast || series->end - series->first < 2 ? NAN : series_cell(table, series->first, k);
            for (const SeriesRow *row = series->first; row < series->end; row++)
                *constant = series_cell(table, row, k) == *constant ? *constant : NAN;
        }
    }
}

static void note_cells(SeriesSource *own, const Notes *notes)
{
    const SeriesView *view = &own->view;
    for (int k = 0; k < own->first_kept; k++) {
        const Channel *channel = &view->table->channels.items[k];
        if (channel->unseen_names)
            add_note(notes, NOTE_INFO,
                     "%s: %s cell%s with a name that input '%s' lacks: the unknown class is used",
                     view->table->path, format_count(channel->unseen_names).text,
                     plural(channel->unseen_names), channel->input->name);
        if (!channel->empty_cells || view->is_forecast[k] || channel->kind == CHANNEL_PRESENCE)
            continue;
        own->source.empty_cells[channel->input - view->spec->inputs.items] += channel->empty_cells;
        add_note(notes, NOTE_INFO, "%s: %s empty cell%s in '%s'", view->table->path,
                 format_count(channel->empty_cells).text, plural(channel->empty_cells), channel->column);
    }
    if (own->windows.dropped)
        add_note(notes, NOTE_INFO, "%s: dropped %s window%s for a gap", view->table->path,
                 format_count(own->windows.dropped).text, plural(own->windows.dropped));
}

static bool split_by_time(SeriesSource *own, Error *error)
{
    const SeriesView *view = &own->view;
    int64_t first_held = first_held_step(view, view->spec->sources[SPLIT_EVAL].holdout);
    own->last_trained = first_held - 1;
    own->tags_origins = view->target != NONE;
    if (!add_training_windows(&own->windows, own->last_trained, error))
        return false;
    RowSource *source = &own->source;
    source->training_rows = own->windows.count;
    if (!add_eval_windows(&own->windows, first_held, error))
        return false;
    RowSelection held = {.first = source->training_rows, .count = own->windows.count - source->training_rows};
    for (int k = 0; k < view->spec->inputs.count; k++)
        if (view->spec->inputs.items[k].role != INPUT_UNUSED)
            source->held_fingerprint = digest_windows(source, k, held, source->held_fingerprint);
    return true;
}

/* A file to evaluate brings its own history, which training has often seen. */
static bool add_unseen_windows(SeriesSource *own, const Notes *notes, Error *error)
{
    const SeriesView *view = &own->view;
    const SeriesTable *table = view->table;
    int64_t first_unseen = first_untrained_step(view), first_known = NEVER;
    for (int k = 0; k < table->series.count; k++)
        first_known = min_i64(first_known, view->known[k].first);
    Label time = first_unseen > first_known ? series_format_time(table, table_time(table, first_unseen - 1))
                                            : (Label){""};
    if (first_unseen > view->last_known) {
        add_note(notes, NOTE_WARNING,
                 "%s has nothing after %s, where training stopped; unless its series are new, the scores are "
                 "too good",
                 table->path, time.text);
        first_unseen = -NEVER;
    } else if (first_unseen > first_known) {
        add_note(notes, NOTE_INFO,
                 "%s: only what comes after %s is scored, since training saw the times up to then",
                 table->path, time.text);
    }
    return add_eval_windows(&own->windows, first_unseen, error);
}

static bool add_forecasts(SeriesSource *own, Error *error)
{
    if (!add_prediction_windows(&own->windows, error))
        return false;
    bool *gaps = arena_new(&own->view.table->arena, bool, own->windows.count);
    double *scratch = allocate_window_scratch(&own->view);
    for (int64_t k = 0; k < own->windows.count; k++)
        gaps[k] = window_lacks_features(&own->view, own->windows.items[k], scratch);
    free(scratch);
    own->source.gaps = gaps;
    return true;
}

static bool choose_windows(SeriesSource *own, const SourceRequest *request, Error *error)
{
    own->windows = (Windows){&own->view, request->options->notes};
    if (request->spec->sources[request->split].keeps_every_row)
        return add_forecasts(own, error);
    if (request->split == SPLIT_EVAL)
        return add_unseen_windows(own, request->options->notes, error);
    return holds_out(request->spec) && !request->options->ignores_holdout
               ? split_by_time(own, error)
               : add_training_windows(&own->windows, NEVER, error);
}

RowSource *open_series(const SourceRequest *request, Error *error)
{
    const DataSpec *spec = request->spec;
    const DatasetOptions *options = request->options;
    SeriesSource *own = allocate(1, sizeof *own);
    own->source = (RowSource){.read = read_window,
                              .close = close_series,
                              .digest_rows = digest_windows,
                              .tag = tag_of_window,
                              .step_tag = tag_of_step};
    /* Every rank must find the same windows, whichever inputs it needs. */
    bool predicts = spec->sources[request->split].keeps_every_row;
    bool *wanted = allocate((size_t)spec->inputs.count, sizeof *wanted);
    for (int k = 0; k < spec->inputs.count; k++)
        wanted[k] = request->needed[k] || spec->inputs.items[k].role == INPUT_FEATURE ||
                    (spec->inputs.items[k].role == INPUT_TARGET && !predicts);
    bool ok = series_view_open(&own->view, spec, request->split, wanted, options->kept_columns,
                               options->notes, error);
    free(wanted);
    if (ok) {
        own->source.empty_cells = arena_new(&own->view.table->arena, int64_t, spec->inputs.count);
        own->source.empty_cells[max_i64(own->view.target, 0)] = series_note_gaps(&own->view, options->notes);
    }
    if (!ok || !choose_windows(own, request, error)) {
        close_series(&own->source);
        return NULL;
    }
    own->source.rows = own->windows.count;
    own->source.dropped_rows = own->windows.dropped;
    name_tags(own, options->kept_columns.count);
    note_cells(own, options->notes);
    return &own->source;
}
