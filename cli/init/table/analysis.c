#include "cli/init/table/analysis.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "cli/init/table/column_heuristics.h"
#include "data/classes.h"
#include "data/unicode.h"
#include "parser/marks.h"

enum { FEWEST_ROWS = 5, MOST_NUMBERED_CLASSES = 20, ROWS_PER_CATEGORY = 4 };

int64_t filled_cells(const ColumnProfile *column)
{
    return column->numbers + column->words;
}

/* A few words among numbers are typos, and no reason to take every number for a name. */
static bool has_stray_words(const ColumnProfile *column)
{
    return column->words && column->numbers >= 9 * column->words &&
           column->distinct.count > MOST_NUMBERED_CLASSES;
}

static bool repeats_values(const ColumnProfile *column)
{
    return !column->is_varied &&
           column->distinct.count <= max_i64(filled_cells(column) / ROWS_PER_CATEGORY, 2);
}

/* Amounts that span orders of magnitude. */
static bool is_skewed(const ColumnProfile *column)
{
    return column->lowest >= 0 && column->skew > 1.5 && column->highest > 100 &&
           column->deviation > column->mean / 2;
}

static bool is_named_as_id(Arena *arena, const char *name)
{
    const char *folded = fold_name(arena, name);
    size_t length = strlen(folded), given = strlen(name);
    if (length < 2 || strcmp(folded + length - 2, "id") != 0)
        return false;
    if (length == 2 || strchr(" _-.", folded[length - 3]))
        return true;
    return name[given - 2] == 'I' && islower((uint8_t)name[given - 3]); /* as in "userId" */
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

/* `key` starts with its backquote. */
static bool asks_for_key(const Error *error, const char *key)
{
    return strstr(error->message, key) || strstr(error->detail, key);
}

static const char *reason_to_leave_out(const TableAnalysis *analysis, const ColumnProfile *column)
{
    Arena *arena = &analysis->scaffold->arena;
    int64_t filled = filled_cells(column), rows = analysis->profile.rows;
    if (!*column->name || column->has_duplicate_name)
        return *column->name ? "another column has the same name" : "it has no name";
    if (!filled)
        return analysis->profile.rows_without_target ? "it is empty in every row that has a target"
                                                     : "it is empty";
    if (10 * filled < rows)
        return "it is empty in over 90% of the rows";
    if (filled < FEWEST_ROWS && 2 * filled < rows)
        return "too few of its cells are filled";
    if (column->distinct.count < 2)
        return rows - filled < FEWEST_ROWS ? "it has only one value" : NULL;
    if (has_stray_words(column) ||
        (column->words && column->numbers > column->words && !repeats_values(column)))
        return arena_printf(arena, "it holds numbers, but line %" PRId64 " has %s; correct that to use it",
                            column->first_word_line, column->first_word.text);
    if (column->may_hold_lists && !repeats_values(column))
        return "it seems to hold lists, and few rows share one; if they are numbers, add --decimal comma";
    if (holds_names(analysis, column))
        return repeats_values(column) ? NULL : "few rows share a value, as with ids, dates and free text";
    if (column->number_error && !column->has_infinity && !asks_for_key(column->number_error, "`decimal"))
        return arena_printf(arena, "%s: %s", column->number_error->where, column->number_error->message);
    return NULL;
}

/* A model that `train` would refuse is of no use, and a typo should not turn numbers into names unnoticed. */
static bool check_reading(const TableAnalysis *analysis, const ColumnProfile *column, bool as_names,
                          Error *error)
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
    return index != analysis->profile.target && !analysis->reasons[index];
}

/* Where nothing else is left, as in a table of x and y, a column that looks like ids is what the user means.
 */
static void leave_out_ids(TableAnalysis *analysis)
{
    int count = analysis->profile.columns.count;
    const char **signs = arena_new(&analysis->scaffold->arena, const char *, count);
    bool has_others = false;
    for (int k = 0; k < count; k++) {
        if (is_input(analysis, k))
            signs[k] = evidence_of_ids(&analysis->profile, &analysis->profile.columns.items[k]);
        has_others |= is_input(analysis, k) && !signs[k];
    }
    for (int k = 0; k < count; k++) {
        if (signs[k] && has_others)
            analysis->reasons[k] = signs[k];
        else if (signs[k])
            add_note(
                analysis->scaffold->notes, NOTE_WARNING,
                "column '%s' is used, since there is no other, but %s; if it is one, nothing can be learned",
                analysis->profile.columns.items[k].name, signs[k]);
        else if (is_input(analysis, k) &&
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

static bool choose_features(TableAnalysis *analysis, Error *error)
{
    Scaffold *scaffold = analysis->scaffold;
    int count = analysis->profile.columns.count, used = 0;
    analysis->feature_kinds = arena_new(&scaffold->arena, FeatureKind, count);
    analysis->reasons = arena_new(&scaffold->arena, const char *, count);
    for (int k = 0; k < count; k++)
        if (k != analysis->profile.target)
            analysis->reasons[k] = reason_to_leave_out(analysis, &analysis->profile.columns.items[k]);
    leave_out_ids(analysis);
    for (int k = 0; k < count; k++) {
        const ColumnProfile *column = &analysis->profile.columns.items[k];
        bool has_names = column == analysis->target ? analysis->is_classifier : holds_names(analysis, column);
        if (!analysis->reasons[k] && !check_reading(analysis, column, has_names, error))
            return false;
        if (!is_input(analysis, k)) {
            analysis->feature_kinds[k] = FEATURE_UNUSED;
            continue;
        }
        used++;
        if (has_names)
            analysis->feature_kinds[k] = FEATURE_CATEGORICAL;
        else
            analysis->feature_kinds[k] = is_skewed(column) ? FEATURE_SKEWED : FEATURE_NUMERIC;
    }
    if (!used)
        error_set(error, STATUS_FILE,
                  "%s has no column to predict '%s' from; add some that hold numbers or categories",
                  scaffold->data, analysis->target->name);
    for (int k = 0; k < count; k++) {
        const ColumnProfile *column = &analysis->profile.columns.items[k];
        if (!*column->name && !filled_cells(column))
            continue; /* what a delimiter at the end of each line leaves */
        if (analysis->reasons[k] && used)
            add_note(scaffold->notes, NOTE_INFO, "left out %s: %s", column_title(analysis, k).text,
                     analysis->reasons[k]);
        else if (analysis->reasons[k])
            error_add_line(error, "not %s: %s", column_title(analysis, k).text, analysis->reasons[k]);
    }
    return used > 0;
}

/* The column stays, since only the user knows whether it is available at prediction time. */
static void warn_of_target_leakage(TableAnalysis *analysis)
{
    const TableProfile *profile = &analysis->profile;
    analysis->leaks_target = arena_new(&analysis->scaffold->arena, bool, profile->columns.count);
    for (int k = 0; k < profile->columns.count; k++) {
        analysis->leaks_target[k] =
            is_input(analysis, k) &&
            column_leaks_target(profile, &profile->columns.items[k], analysis->is_classifier);
        if (analysis->leaks_target[k])
            add_note(
                analysis->scaffold->notes, NOTE_WARNING,
                "column '%s' alone gives '%s' away; take it out of the model unless it is known before the "
                "target is",
                profile->columns.items[k].name, analysis->target->name);
    }
}

static bool check_target(TableAnalysis *analysis, Error *error)
{
    const Scaffold *scaffold = analysis->scaffold;
    const TableProfile *profile = &analysis->profile;
    const ColumnProfile *target = &profile->columns.items[profile->target];
    analysis->target = target;
    if (!scaffold->target)
        add_note(scaffold->notes, NOTE_WARNING,
                 "the model predicts the last column, '%s'; for another, give --target COLUMN", target->name);
    if (target->words > target->numbers && profile->doubtful_nas >= FEWEST_ROWS &&
        10 * profile->doubtful_nas >= profile->rows + profile->rows_without_target)
        return fail(error, STATUS_FILE,
                    "column '%s' of %s has NA in %s rows, which may be a class or a gap; give the class "
                    "another name, or empty those cells",
                    target->name, scaffold->data, format_count(profile->doubtful_nas).text);
    if (profile->na_is_class) {
        const char *const *names = target->distinct.items;
        const char *other_class = strcmp(names[0], "NA") != 0 ? names[0] : names[1];
        add_note(scaffold->notes, NOTE_INFO,
                 "NA is a class of '%s', like %s; if it marks a gap, list the others under `classes`",
                 target->name, other_class);
    }
    if (profile->rows_without_target)
        add_note(scaffold->notes, NOTE_INFO, "training leaves out the %s row%s without '%s'%s",
                 format_count(profile->rows_without_target).text, plural(profile->rows_without_target),
                 target->name,
                 *profile->first_gap_word.text && target->words
                     ? label_printf("; if %s is a class, list it with the others under `classes`",
                                    profile->first_gap_word.text)
                           .text
                     : "");
    if (filled_cells(target) < FEWEST_ROWS || target->distinct.count < 2)
        return fail(
            error, STATUS_FILE,
            "column '%s' of %s has %s, which is too little to learn from; add rows, or give another --target",
            target->name, scaffold->data,
            target->distinct.count == 1
                ? "only one value"
                : label_printf("%" PRId64 " filled cells", filled_cells(target)).text);
    return true;
}

static void measure_imbalance(TableAnalysis *analysis)
{
    const ColumnProfile *target = analysis->target;
    analysis->rare_share = analysis->is_classifier ? 1 - commonest_share(&analysis->profile, target) : 1;
    analysis->is_imbalanced = analysis->is_classifier
                                  ? analysis->rare_share <= 0.1
                                  : fabs(target->skew) > 1.5 && target->deviation > fabs(target->mean) / 2;
    analysis->has_log_link = analysis->is_imbalanced && !analysis->is_classifier && target->lowest >= 0;
}

static bool choose_task(TableAnalysis *analysis, Error *error)
{
    const Scaffold *scaffold = analysis->scaffold;
    const ColumnProfile *target = analysis->target;
    bool is_told_classes = scaffold->flags->task && !strcmp(scaffold->flags->task, "classify");
    if (!is_told_classes && (scaffold->flags->task ? target->words : has_stray_words(target)))
        return fail(error, STATUS_FILE,
                    "%s:%" PRId64
                    ": column '%s' %s numbers, but here it has %s; correct or empty that cell, or "
                    "give --task classify",
                    scaffold->data, target->first_word_line, target->name,
                    scaffold->flags->task ? "must hold" : "holds", target->first_word.text);
    bool has_codes = !target->words && target->is_whole &&
                     (target->has_leading_zeros ||
                      (target->distinct.count <= MOST_NUMBERED_CLASSES && repeats_values(target) &&
                       !tails_off_like_counts(&analysis->profile, target)));
    analysis->is_classifier =
        scaffold->flags->task ? is_told_classes : target->words || (has_codes && !target->has_infinity);
    if (analysis->is_classifier &&
        (target->is_varied || 2 * (int64_t)target->distinct.count > filled_cells(target)))
        return fail(error, STATUS_FILE,
                    "column '%s' of %s %s classes: few rows share a value (%s); give another --target%s",
                    target->name, scaffold->data, target->words ? "is neither numbers nor" : "holds no",
                    list_names(target->distinct).text, target->words ? "" : ", or --task regress");
    measure_imbalance(analysis);
    bool has_choice = !scaffold->flags->task && !target->words && target->is_whole;
    if (analysis->is_classifier)
        add_note(scaffold->notes, NOTE_INFO, "the task is to classify: '%s' is taken for classes%s",
                 target->name, has_choice ? "; if its numbers are amounts, give --task regress" : "");
    else
        add_note(scaffold->notes, NOTE_INFO, "the task is to regress: '%s' is taken for an amount%s",
                 target->name,
                 has_choice && repeats_values(target) ? "; if its numbers name classes, give --task classify"
                                                      : "");
    return true;
}

/* For a model without data. */
static void make_example_profile(Scaffold *scaffold, TableProfile *profile)
{
    bool has_amounts = scaffold->flags->task && !strcmp(scaffold->flags->task, "regress");
    static const char *numbers[] = {"1.5", "2.5"}, *colours[] = {"red", "green"}, *answers[] = {"yes", "no"};
    enum { ROWS = 1000 };
    if (!scaffold->target)
        scaffold->target = "label";
    const ColumnProfile columns[] = {
        {"height", .numbers = ROWS, .distinct = {numbers, 2, 0}},
        {"weight", .numbers = ROWS, .distinct = {numbers, 2, 0}},
        {"colour", .words = ROWS, .distinct = {colours, 2, 0}},
        {scaffold->target, .numbers = has_amounts ? ROWS : 0, .words = has_amounts ? 0 : ROWS,
         .distinct = {has_amounts ? numbers : answers, 2, 0}, .lowest = 1.5, .highest = 2.5, .mean = 2,
         .deviation = 0.5},
    };
    *profile = (TableProfile){ROWS, .target = COUNT_OF(columns) - 1};
    for (int k = 0; k < COUNT_OF(columns); k++)
        vec_push(&scaffold->arena, &profile->columns, columns[k]);
    add_note(scaffold->notes, NOTE_INFO,
             "the columns are examples; with --data FILE --target COLUMN they are your table's");
}

static bool take_mark(TableAnalysis *analysis, const char *key, const char *given, const char *const *marks,
                      char *mark, Error *error)
{
    Arena *arena = &analysis->scaffold->arena;
    if (!given)
        return true;
    const char *name = mark_find(marks, given, mark);
    if (name) {
        analysis->source_keys = arena_printf(arena, "%s, %s: %s", analysis->source_keys, key, name);
        return true;
    }
    StringVec names = {0};
    for (; *marks; marks += 2)
        if (isalpha((uint8_t) * *marks))
            vec_push(arena, &names, *marks);
    return fail(error, STATUS_USAGE, "--%s cannot be '%s'; give one of %s", key, given,
                list_names(names).text);
}

static bool begin_analysis(Scaffold *scaffold, TableAnalysis *analysis, Error *error)
{
    *analysis = (TableAnalysis){scaffold, .source_keys = "",
                                .source = {SOURCE_CSV, .file = {.path = scaffold->data}}};
    SourceSpec *source = &analysis->source;
    if (scaffold->flags->task && strcmp(scaffold->flags->task, "classify") != 0 &&
        strcmp(scaffold->flags->task, "regress") != 0)
        return fail(error, STATUS_USAGE, "--task cannot be '%s'; give classify or regress",
                    scaffold->flags->task);
    return take_mark(analysis, "delimiter", scaffold->flags->delimiter, delimiter_marks, &source->delimiter,
                     error) &&
           take_mark(analysis, "decimal", scaffold->flags->decimal, decimal_marks, &source->decimal, error);
}

static bool inspect_table(TableAnalysis *analysis, Error *error)
{
    Scaffold *scaffold = analysis->scaffold;
    if (!scaffold->data)
        make_example_profile(scaffold, &analysis->profile);
    else if (!profile_table(&scaffold->arena, &analysis->source, scaffold->target, scaffold->notes,
                            &analysis->profile, error))
        return false;
    return check_target(analysis, error) && choose_task(analysis, error);
}

/* Always false. */
static bool advise_on_marks(const TableAnalysis *analysis, Error *error)
{
    if (asks_for_key(error, "`decimal"))
        error_add_line(error, "`dfrun init` writes that key if you add --decimal point or --decimal comma");
    else if (asks_for_key(error, "`delimiter"))
        error_add_line(error, "`dfrun init` writes that key if you add a flag such as --delimiter semicolon");
    else if (analysis->profile.columns.count == 1)
        error_add_line(
            error, "the table has one column; if it should have more, add a flag such as --delimiter space");
    return false;
}

bool analyse_table(Scaffold *scaffold, TableAnalysis *analysis, Error *error)
{
    if (!begin_analysis(scaffold, analysis, error))
        return false;
    if (!inspect_table(analysis, error) || !choose_features(analysis, error))
        return advise_on_marks(analysis, error);
    warn_of_target_leakage(analysis);
    return true;
}

bool analyse_target(Scaffold *scaffold, TableAnalysis *analysis, Error *error)
{
    if (!begin_analysis(scaffold, analysis, error))
        return false;
    if (scaffold->target && (!inspect_table(analysis, error) ||
                             !check_reading(analysis, analysis->target, analysis->is_classifier, error)))
        return advise_on_marks(analysis, error);
    analysis->has_log_link = false; /* which needs a head of its own */
    return true;
}
