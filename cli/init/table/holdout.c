/* Chooses the holdout that matches how the model will be used: on later rows, on new groups, or on more of
 * the same. */
#include <fnmatch.h>

#include "cli/init/table/analysis.h"
#include "cli/init/table/column_heuristics.h"
#include "data/unicode.h"

enum {
    FEWEST_ROWS = 30,
    FEWEST_TIMES = 10,
    FEWEST_NAMED_GROUPS = 5,
    FEWEST_GROUPS = 20,
    MOST_ROWS_OF_GROUP = 20
};

static bool is_free(const TableAnalysis *analysis, const ColumnProfile *column)
{
    return column != analysis->target && column != analysis->weight && *column->name &&
           !column->has_duplicate_name;
}

/* The dates that tell when each row came to be: of several, those with the fewest gaps, and then those that
 * the rows follow best. */
static const ColumnProfile *find_clock(const TableAnalysis *analysis)
{
    const ColumnProfile *best = NULL;
    vec_each (const ColumnProfile, column, analysis->profile.columns)
        if (is_free(analysis, column) && column->dates.is_dates && !column->dates.error &&
            !column->dates.lacks_dates && column->distinct.count >= FEWEST_TIMES &&
            !may_be_dates_of_birth(column) &&
            (!best || column->missing < best->missing ||
             (column->missing == best->missing && orderliness(column) > orderliness(best) + 0.05)))
            best = column;
    return best;
}

/* Values alone cannot tell patients, who will be new, from shops, which will be the same. */
static bool is_named_for_subjects(Arena *arena, const char *name)
{
    return !fnmatch("@(patient|subject|participant|respondent|person|proband|subj)?([ "
                    "_.-])?(id|no|nr|nbr|num|number|code|name)",
                    fold_name(arena, name), FNM_EXTMATCH);
}

/* Traits such as a sex come back further down. Those of a column that the table is sorted by, such as the
 * decade of a year, do not. */
static bool has_recurring_trait(const TableProfile *profile, const bool *is_trait)
{
    for (int k = 0; k < profile->columns.count; k++)
        if (is_trait[k] &&
            2 * profile->columns.items[k].runs > 3 * (int64_t)profile->columns.items[k].distinct.count)
            return true;
    return false;
}

/* The same groups return at nearly every time or in nearly every year, as shops and states do. */
static bool is_panel(const TableProfile *profile, int64_t groups, const ColumnProfile *clock)
{
    vec_each (const ColumnProfile, column, profile->columns)
        if ((column == clock || (holds_years(column) && column->distinct.count > 1)) &&
            groups * column->distinct.count <= 2 * profile->rows)
            return true;
    return false;
}

/* Why the column's values are taken for groups; NULL if they are not. */
static const char *evidence_of_groups(const TableAnalysis *analysis, const ColumnProfile *column,
                                      const ColumnProfile *clock, bool *is_trait)
{
    const TableProfile *profile = &analysis->profile;
    Arena *arena = &analysis->scaffold->arena;
    if (!is_free(analysis, column) || column->missing || column->dates.is_dates ||
        (!column->words && !column->is_whole) || has_stray_words(column) || holds_years(column))
        return NULL;
    /* Where there are too many to count, they are found only if their rows stand together. */
    int64_t groups = column->is_varied ? column->runs : column->distinct.count;
    if (groups < FEWEST_NAMED_GROUPS || 3 * groups > 2 * profile->rows)
        return NULL;
    if (is_named_for_subjects(arena, column->name))
        return "has several rows for each";
    bool stand_together = 10 * column->runs <= 11 * groups,
         are_small = profile->rows <= MOST_ROWS_OF_GROUP * groups;
    if (groups < FEWEST_GROUPS || 2 * groups > profile->rows || (!stand_together && !are_small))
        return NULL;
    bool has_names = column->words || column->has_leading_zeros || is_named_as_id(arena, column->name) ||
                     evidence_of_codes(profile, column, analysis->is_classifier);
    if (!has_names && !stand_together)
        return NULL;
    int traits = find_group_traits(profile, column, is_trait);
    if (!has_names && !has_recurring_trait(profile, is_trait))
        return NULL;
    if (is_trait[profile->target])
        return "has several rows for each, which all have one target";
    if (!are_small || is_panel(profile, groups, clock))
        return NULL;
    return stand_together ? "has a short run of rows for each"
           : traits >= 2  ? "has a few rows for each, which agree in other columns"
                          : NULL;
}

static void infer_holdout(TableAnalysis *analysis)
{
    const TableProfile *profile = &analysis->profile;
    const Notes *notes = analysis->scaffold->notes;
    const ColumnProfile *clock = profile->rows >= FEWEST_ROWS ? find_clock(analysis) : NULL;
    bool *is_trait = arena_new(&analysis->scaffold->arena, bool, profile->columns.count);
    const char *evidence = NULL;
    for (int k = 0; k < profile->columns.count && profile->rows >= FEWEST_ROWS && !evidence; k++) {
        evidence = evidence_of_groups(analysis, &profile->columns.items[k], clock, is_trait);
        analysis->groups = evidence ? &profile->columns.items[k] : NULL;
    }
    analysis->latest = evidence || !clock || clock->missing ? NULL : clock;
    if (evidence)
        add_note(notes, NOTE_INFO,
                 "whole groups are held out: '%s' seems to name them and %s, and a score on known ones would "
                 "flatter the model; if it is for those same ones, give --at-random or --latest COLUMN",
                 analysis->groups->name, evidence);
    else if (clock && clock->missing)
        add_note(notes, NOTE_INFO,
                 "rows are held out at random, since '%s' has no date in %s of them; if the model is for "
                 "later rows, "
                 "the score will flatter it, so fill in or remove those and start again",
                 clock->name, format_count(clock->missing).text);
    else if (clock)
        add_note(notes, NOTE_INFO,
                 "the latest rows by '%s' are held out, since a model of dated rows is mostly used on later "
                 "ones; if this one is not, give --at-random or --groups COLUMN",
                 clock->name);
    else
        add_note(notes, NOTE_INFO,
                 "rows are held out at random, since no column seems to date or group them; if the model is "
                 "for later rows or new groups, give --latest COLUMN or --groups COLUMN");
}

bool choose_holdout(TableAnalysis *analysis, Error *error)
{
    const InitOptions *flags = analysis->scaffold->flags;
    if ((flags->latest != NULL) + (flags->groups != NULL) + flags->at_random > 1)
        return fail(error, STATUS_USAGE,
                    "--latest, --groups and --at-random each choose the holdout; give one");
    if (flags->groups) {
        analysis->groups = find_flagged_column(analysis, "--groups", flags->groups, error);
        return analysis->groups;
    }
    if (flags->latest) {
        analysis->latest = find_flagged_column(analysis, "--latest", flags->latest, error);
        const ColumnProfile *latest = analysis->latest;
        return latest && (latest->dates.is_dates || latest->numbers > latest->words ||
                          fail(error, STATUS_FILE,
                               "column '%s' of %s holds neither dates nor numbers; give --latest another, or "
                               "give it to --groups",
                               latest->name, analysis->scaffold->data));
    }
    if (!flags->at_random && analysis->scaffold->data)
        infer_holdout(analysis);
    return true;
}

void write_data(const TableAnalysis *analysis, const char *path, double share)
{
    Scaffold *scaffold = analysis->scaffold;
    Text *text = &scaffold->text;
    text_printf(text, "\ndata:\n  train: {csv: %s%s}\n  eval: {holdout: %.2g", yaml_path(scaffold, path),
                analysis->source_keys, share);
    if (analysis->latest)
        text_printf(text, ", latest: %s} # the latest rows are", yaml_text(scaffold, analysis->latest->name));
    else if (analysis->groups)
        text_printf(text, ", groups: %s} # whole groups are", yaml_text(scaffold, analysis->groups->name));
    else
        text_printf(text, "} # random rows are");
    text_printf(text, " set aside to judge by; or {csv: FILE}\n");
}
