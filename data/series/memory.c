#include "data/series/memory.h"

#include <math.h>
#include <string.h>

#include "data/series/windows.h"

bool series_learn(Arena *arena, DataSpec *spec, Error *error)
{
    SourceSpec *training = &spec->sources[SPLIT_TRAIN];
    if (!training->time || training->kind != SOURCE_CSV || training->has_last_trained)
        return true;
    SeriesView view;
    bool ok = series_view_open(&view, spec, SPLIT_TRAIN, arena_new(arena, bool, spec->inputs.count),
                               (StringVec){0}, NULL, error);
    if (ok) {
        int64_t last =
            holds_out(spec) ? first_held_step(&view, spec->sources[SPLIT_EVAL].holdout) - 1 : view.last_known;
        Moment time = table_time(view.table, last);
        training->frequency = arena_string(arena, format_steps(view.table->frequency, 1).text);
        training->last_trained = view.table->frequency.unit < UNIT_DAY ? moment_seconds(time) : time.seconds;
        training->has_last_trained = true;
    }
    series_view_close(&view);
    return ok;
}

void series_put_learned(const DataSpec *spec, Json *learned)
{
    const SourceSpec *training = &spec->sources[SPLIT_TRAIN];
    if (!training->has_last_trained)
        return;
    Json *series = json_put(learned, "series", json_new_object());
    json_put(series, "frequency", json_new_text(training->frequency));
    json_put(series, "last_trained", json_new_number(training->last_trained));
}

bool series_restore(Arena *arena, DataSpec *spec, const Json *learned, const char *path, Error *error)
{
    SourceSpec *settings = &spec->sources[series_split(spec)];
    const Json *series = json_member(learned, "series");
    if (!settings->time || !series)
        return true;
    const char *frequency = json_as_text(json_member(series, "frequency"));
    Frequency trained, given;
    if (!frequency || !frequency_parse(frequency, &trained, error) ||
        !json_as_number(json_member(series, "last_trained"), &settings->last_trained))
        return fail(error, STATUS_FILE,
                    "%s holds no frequency for the series; use weights that were trained with this model",
                    path);
    if (settings->frequency && !frequency_parse(settings->frequency, &given, error))
        return false;
    if (settings->frequency && strcmp(format_steps(given, 1).text, frequency) != 0)
        return fail(error, STATUS_FILE,
                    "%s was trained on steps of %s, but `frequency` is %s; remove that key, or train again",
                    path, frequency, settings->frequency);
    settings->frequency = arena_string(arena, frequency);
    return settings->has_last_trained = true;
}

int64_t first_untrained_step(const SeriesView *view)
{
    const double farthest = 1e11; /* in seconds: within the calendar's years */
    const SourceSpec *settings = &view->spec->sources[series_split(view->spec)];
    Frequency frequency = view->table->frequency;
    if (!settings->has_last_trained ||
        !(fabs(settings->last_trained) < (frequency.unit == UNIT_NUMBER ? 0x1p52 : farthest)))
        return -NEVER;
    double steps = frequency_position(frequency, (Moment){settings->last_trained}) -
                   frequency_position(frequency, table_time(view->table, 0));
    return isnan(steps) ? -NEVER : llround(steps) + 1;
}
