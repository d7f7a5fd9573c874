/* Chooses how each column is fed, or why it is left out. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/map.h"
#include "cli/init/table/column_heuristics.h"
#include "cli/init/table/text_columns.h"
#include "data/csv/words.h"

enum { ENOUGH_CELLS = 100 }; /* to learn from, however many others are empty */

/* Amounts that span orders of magnitude. */
static bool is_skewed(const ColumnProfile *column)
{
    return column->lowest >= 0 && column->skew > 1.5 && column->highest > 100 &&
           column->deviation > column->mean / 2;
}

/* Codes that look like numbers. A name only tells what recurring numbers stand for; it drops no column. */
static bool holds_codes(const TableAnalysis *analysis, const ColumnProfile *column)
{
    return column->is_whole &&
           (column->has_leading_zeros ||
            (repeats_values(column) && is_named_as_id(&analysis->scaffold->arena, column->name)));
}

/* A column with one value and gaps is a checkbox, so a category. */
static bool holds_names(const TableAnalysis *analysis, const ColumnProfile *column)
{
    return column->words || column->may_hold_lists || column->distinct.count == 1 ||
           holds_codes(analysis, column);
}

/* Longer than a person's name, on average. */
static bool holds_free_text(const ColumnProfile *column)
{
    int64_t words = 0;
    vec_each (const char *, text, column->distinct)
        words += count_spaced_words(*text, strlen(*text));
    return !repeats_values(column) && 2 * words >= 5 * (int64_t)column->distinct.count;
}

static const char *reason_to_leave_out(const TableAnalysis *analysis, const ColumnProfile *column)
{
    Arena *arena = &analysis->scaffold->arena;
    int64_t filled = filled_cells(column), rows = analysis->profile.rows;
    if (column == analysis->groups)
        return "the model is for new groups, of which training can learn nothing";
    if (!*column->name || column->has_duplicate_name)
        return *column->name ? "another column has the same name" : "it has no name";
    if (!filled)
        return analysis->profile.rows_without_target ? "it is empty in every row that has a target"
                                                     : "it is empty";
    if (10 * filled < rows && filled < ENOUGH_CELLS)
        return "it is empty in over 90% of the rows";
    if (filled < FEWEST_CELLS && 2 * filled < rows)
        return "too few of its cells are filled";
    if (column->distinct.count < 2)
        return rows - filled < FEWEST_CELLS ? "it has only one value" : NULL;
    const Error *date_error = column->dates.error;
    if (column->dates.is_dates)
        return date_error && !asks_for_key(date_error, "`date_order")
                   ? arena_printf(arena, "%s: %s", date_error->where, date_error->message)
                   : NULL;
    if (has_stray_words(column) ||
        (column->words && column->numbers > column->words && !repeats_values(column)))
        return arena_printf(arena, "it holds numbers, but line %" PRId64 " has %s; correct that to use it",
                            column->first_word_line, column->first_word.text);
    if (column->may_hold_lists && !repeats_values(column))
        return "it seems to hold lists, and few rows share one; if they are numbers, add --decimal comma";
    if (holds_names(analysis, column))
        return repeats_values(column) || holds_free_text(column) ? NULL
                                                                 : "few rows share a value, as with ids";
    if (column->number_error && !column->has_infinity && !asks_for_key(column->number_error, "`decimal"))
        return arena_printf(arena, "%s: %s", column->number_error->where, column->number_error->message);
    return NULL;
}

bool check_reading(const TableAnalysis *analysis, const ColumnProfile *column, bool as_names, Error *error)
{
    if (as_names && column->words && column->numbers >= 9 * column->words)
        add_note(analysis->scaffold->notes, NOTE_WARNING,
                 "%s:%" PRId64 ": column '%s' has %s among numbers, so all its cells are taken for names; "
                 "if that is a slip, correct it and start again",
                 analysis->scaffold->data, column->first_word_line, column->name, column->first_word.text);
    else if (as_names && column->may_hold_lists)
        add_note(
            analysis->scaffold->notes, NOTE_INFO,
            "column '%s' seems to hold lists, so its cells are taken for names; if they are numbers, add "
            "--decimal comma",
            column->name);
    if (as_names || !column->number_error)
        return true;
    *error = *column->number_error;
    return false;
}

static bool is_input(const TableAnalysis *analysis, int index)
{
    const ColumnProfile *column = &analysis->profile.columns.items[index];
    return column != analysis->target && column != analysis->weight && !analysis->features[index].reason;
}

static bool holds_times(const TableAnalysis *analysis, const ColumnProfile *column)
{
    return column->dates.is_dates || column == analysis->latest;
}

/* A second name for each group tells as little of new ones as the first. */
static void leave_out_names_of_groups(TableAnalysis *analysis)
{
    const TableProfile *profile = &analysis->profile;
    bool *is_trait = arena_new(&analysis->scaffold->arena, bool, profile->columns.count);
    find_group_traits(profile, analysis->groups, is_trait);
    for (int k = 0; k < profile->columns.count; k++) {
        const ColumnProfile *column = &profile->columns.items[k];
        analysis->features[k].is_group_trait = is_trait[k];
        if (is_trait[k] && is_input(analysis, k) && !column->dates.is_dates &&
            holds_names(analysis, column) && repeats_values(column) &&
            2 * column->distinct.count > analysis->groups->distinct.count)
            analysis->features[k].reason = "few groups share a value";
    }
}

/* Where nothing else is left, as in a table of x and y, a column that looks like ids is what the user means.
 */
static void leave_out_ids(TableAnalysis *analysis)
{
    int count = analysis->profile.columns.count;
    const char **signs = arena_new(&analysis->scaffold->arena, const char *, count);
    bool has_others = false;
    for (int k = 0; k < count; k++) {
        if (is_input(analysis, k) && !holds_times(analysis, &analysis->profile.columns.items[k]))
            signs[k] = evidence_of_ids(&analysis->profile, &analysis->profile.columns.items[k]);
        has_others |= is_input(analysis, k) && !signs[k];
    }
    for (int k = 0; k < count; k++) {
        if (signs[k] && has_others)
            analysis->features[k].reason = signs[k];
        else if (signs[k])
            add_note(
                analysis->scaffold->notes, NOTE_WARNING,
                "column '%s' is used, since there is no other, but %s; if it is one, nothing can be learned",
                analysis->profile.columns.items[k].name, signs[k]);
        else if (is_input(analysis, k) && !holds_times(analysis, &analysis->profile.columns.items[k]) &&
                 has_distinct_integers(&analysis->profile, &analysis->profile.columns.items[k]))
            add_note(analysis->scaffold->notes, NOTE_INFO,
                     "column '%s' is used, though no two rows share a number; if it holds ids, take it out "
                     "of the model",
                     analysis->profile.columns.items[k].name);
    }
}

static Label column_title(const TableAnalysis *analysis, int index)
{
    const char *name = analysis->profile.columns.items[index].name;
    return *name ? label_printf("'%s'", name) : label_printf("column %d", index + 1);
}

/* How many of these even parts of a cycle the sampled times fall into. */
static int count_phases(const TableProfile *profile, const ColumnProfile *column, CellPart part, int scale)
{
    uint64_t seen = 0;
    for (int row = 0; row < profile->sampled_rows; row++)
        if (isfinite(column->sample[row]))
            seen |=
                UINT64_C(1) << (int)(scale * time_part(part, round(column->sample[row] * SECONDS_PER_DAY)));
    return __builtin_popcountll(seen);
}

/* A cycle that training sees only once cannot be told from the trend, and would let the net learn the dates
 * by heart. Likewise a trend may not bend within a year if the year is a cycle. */
static void choose_calendar(const TableAnalysis *analysis, const ColumnProfile *column, Feature *feature)
{
    enum { MOST_BENDS = 4, TIMES_PER_BEND = 5 };
    const TableProfile *profile = &analysis->profile;
    const DateProfile *dates = &column->dates;
    bool is_birthday = dates->is_dates && column != analysis->latest && may_be_dates_of_birth(column);
    feature->kind = dates->is_dates && dates->lacks_dates                 ? FEATURE_CLOCK
                    : is_birthday || analysis->scaffold->flags->at_random ? FEATURE_DATE
                                                                          : FEATURE_TREND;
    feature->bends = (int)min_i64(column->distinct.count / TIMES_PER_BEND, MOST_BENDS);
    if (!dates->is_dates || is_birthday)
        return;
    double days = (column->highest - column->lowest) * (analysis->latest ? 0.8 : 1);
    bool has_days = !dates->lacks_dates && dates->precision >= TIME_IN_DAYS;
    feature->cycles = (Cycles){
        .time_of_day = dates->lacks_dates || (dates->has_times && days >= 2),
        .weekday = has_days && days >= 14 && count_phases(profile, column, CELL_WEEKDAY, 1) > 1 &&
                   count_phases(profile, column, CELL_DAY, 1) > 4,
        .day = has_days && days >= DAYS_PER_YEAR / 2 && filled_cells(column) >= 1000 &&
               count_phases(profile, column, CELL_DAY, 1) >= 28,
        .time_of_year =
            days >= 1.15 * DAYS_PER_YEAR && count_phases(profile, column, CELL_TIME_OF_YEAR, 12) > 1,
    };
    if (feature->cycles.time_of_year)
        feature->bends = (int)min_i64(feature->bends, (int64_t)(days / DAYS_PER_YEAR) - 1);
}

/* Within about a year, only the target's course tells a season from a trend. */
static void choose_reach(TableAnalysis *analysis, const ColumnProfile *column, Feature *feature)
{
    const Notes *notes = analysis->scaffold->notes;
    bool may_be_season = column->dates.is_dates && !feature->cycles.time_of_year &&
                         column->highest - column->lowest < 2 * DAYS_PER_YEAR;
    if (may_be_season && returns_within_year(&analysis->profile, column, analysis->is_classifier)) {
        feature->kind = FEATURE_CLOCK;
        feature->cycles.time_of_year = true;
        add_note(notes, NOTE_INFO,
                 "the target swings along '%s' and ends near where it was a year before, so it is taken to "
                 "have seasons and no trend",
                 column->name);
        return;
    }
    Course course =
        follow_target(&analysis->profile, column, analysis->is_classifier, feature->cycles.time_of_year);
    analysis->levels_off |= course == COURSE_BROKEN;
    if (course == COURSE_BROKEN)
        add_note(notes, NOTE_INFO, "the trend along '%s' turns or ends, so later rows get the last level%s",
                 column->name,
                 analysis->latest
                     ? " of training; for the newest, train on all rows, as the model's end shows"
                     : "");
    else if (course == COURSE_STEADY && may_be_season)
        add_note(
            notes, NOTE_WARNING,
            "the table is too short to tell the trend along '%s' from a season; if it is a season, train "
            "with --set extrapolate=false, which gives later rows the last level",
            column->name);
}

/* In a trait of the groups, the groups' own differences would pass for evidence. */
static bool takes_for_codes(const TableAnalysis *analysis, const ColumnProfile *column,
                            const Feature *feature)
{
    const char *evidence = repeats_values(column) && !feature->is_group_trait && analysis->scaffold->data
                               ? evidence_of_codes(&analysis->profile, column, analysis->is_classifier)
                               : NULL;
    if (evidence)
        add_note(analysis->scaffold->notes, NOTE_INFO,
                 "column '%s' is taken for codes, since %s; if it holds amounts, list it with the numbers in "
                 "the model",
                 column->name, evidence);
    return evidence;
}

static bool choose_kind(TableAnalysis *analysis, const ColumnProfile *column, Feature *feature, Error *error)
{
    if (holds_times(analysis, column) && column->distinct.count > 1) {
        choose_calendar(analysis, column, feature);
        if (feature->kind == FEATURE_TREND)
            choose_reach(analysis, column, feature);
        if (!column->dates.is_dates || !column->dates.error)
            return true;
        *error = *column->dates.error;
        return false;
    }
    bool has_names = holds_names(analysis, column);
    if (has_names && holds_free_text(column)) {
        feature->kind = FEATURE_WORDS;
        vec_each (const char *, text, column->distinct)
            feature->most_words = max_i64(feature->most_words, hash_words(*text, 2, NULL, 0));
        return true;
    }
    if (has_names || takes_for_codes(analysis, column, feature))
        feature->kind = FEATURE_CATEGORICAL;
    else
        feature->kind = is_skewed(column) ? FEATURE_SKEWED : FEATURE_NUMERIC;
    return check_reading(analysis, column, has_names, error);
}

/* The titles of the columns that are left out for this reason. */
static StringVec list_unused(const TableAnalysis *analysis, const char *reason)
{
    Arena *arena = &analysis->scaffold->arena;
    StringVec titles = {0};
    for (int k = 0; k < analysis->profile.columns.count; k++) {
        const ColumnProfile *column = &analysis->profile.columns.items[k];
        /* A delimiter at the end of each line leaves a column with neither name nor cells. */
        if (analysis->features[k].reason && !strcmp(analysis->features[k].reason, reason) &&
            (*column->name || filled_cells(column)))
            vec_push(arena, &titles, arena_string(arena, column_title(analysis, k).text));
    }
    return titles;
}

static bool tell_of_unused_columns(const TableAnalysis *analysis, Error *error)
{
    enum { MOST_NAMED = 3 }; /* for one reason; the model lists them all */
    Scaffold *scaffold = analysis->scaffold;
    bool uses_any = false;
    for (int k = 0; k < analysis->profile.columns.count; k++)
        uses_any |= is_input(analysis, k);
    if (!uses_any)
        error_set(error, STATUS_FILE,
                  "%s has no column to predict '%s' from; add some that hold numbers or categories",
                  scaffold->data, analysis->target->name);
    Map told = {0};
    for (int k = 0; k < analysis->profile.columns.count; k++) {
        const char *reason = analysis->features[k].reason;
        if (!reason || map_get(&told, reason) != NONE)
            continue;
        map_put(&scaffold->arena, &told, reason, 0);
        StringVec titles = list_unused(analysis, reason);
        if (titles.count > MOST_NAMED) {
            titles.items[0] =
                arena_printf(&scaffold->arena, "%s and %d more like it", titles.items[0], titles.count - 1);
            titles.count = 1;
        }
        vec_each (const char *, title, titles) {
            if (uses_any)
                add_note(scaffold->notes, NOTE_INFO, "left out %s: %s", *title, reason);
            else
                error_add_line(error, "not %s: %s", *title, reason);
        }
    }
    return uses_any;
}

/* The column stays, since only the user knows whether it is available at prediction time. A time always is.
 */
static void warn_of_target_leakage(const TableAnalysis *analysis)
{
    const TableProfile *profile = &analysis->profile;
    for (int k = 0; k < profile->columns.count; k++) {
        const ColumnProfile *column = &profile->columns.items[k];
        analysis->features[k].leaks_target = is_input(analysis, k) && !holds_times(analysis, column) &&
                                             column_leaks_target(profile, column, analysis->is_classifier);
        if (analysis->features[k].leaks_target)
            add_note(
                analysis->scaffold->notes, NOTE_WARNING,
                "column '%s' alone gives '%s' away; take it out of the model unless it is known before the "
                "target is",
                column->name, analysis->target->name);
    }
}

bool choose_features(TableAnalysis *analysis, Error *error)
{
    const ColumnProfile *columns = analysis->profile.columns.items;
    int count = analysis->profile.columns.count;
    analysis->features = arena_new(&analysis->scaffold->arena, Feature, count);
    for (int k = 0; k < count; k++)
        if (is_input(analysis, k))
            analysis->features[k].reason = reason_to_leave_out(analysis, &columns[k]);
    if (analysis->groups)
        leave_out_names_of_groups(analysis);
    leave_out_ids(analysis);
    for (int k = 0; k < count; k++)
        if (is_input(analysis, k) && !choose_kind(analysis, &columns[k], &analysis->features[k], error))
            return false;
    if (!check_reading(analysis, analysis->target, analysis->is_classifier, error) ||
        !tell_of_unused_columns(analysis, error))
        return false;
    warn_of_target_leakage(analysis);
    return true;
}
