#include "cli/init/table/analysis.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/names.h"
#include "cli/init/table/column_heuristics.h"
#include "data/classes.h"
#include "data/unicode.h"
#include "parser/marks.h"

bool asks_for_key(const Error *error, const char *key)
{
    return strstr(error->message, key) || strstr(error->detail, key);
}

const ColumnProfile *find_flagged_column(const TableAnalysis *analysis, const char *flag, const char *name,
                                         Error *error)
{
    Arena *arena = &analysis->scaffold->arena;
    const ColumnProfile *found = NULL;
    const char *folded = fold_name(arena, name);
    Suggestion suggestion = {.wrong = name};
    vec_each (const ColumnProfile, column, analysis->profile.columns) {
        if (!strcmp(column->name, name) || (!found && !strcmp(fold_name(arena, column->name), folded)))
            found = column;
        suggest(&suggestion, column->name);
    }
    if (!analysis->scaffold->data)
        error_set(error, STATUS_USAGE, "%s names a column, so it needs a table; add --data FILE", flag);
    else if (!found)
        error_set(error, STATUS_FILE, "%s has no column '%s', which %s names%s", analysis->scaffold->data,
                  name, flag, did_you_mean(&suggestion).text);
    else if (found == analysis->target)
        error_set(error, STATUS_USAGE, "%s names the target, '%s'; give another column", flag, name);
    else
        return found;
    return NULL;
}

/* Negative weights are refused where a model reads them, which gives their line. */
static bool find_weights(TableAnalysis *analysis, Error *error)
{
    const Scaffold *scaffold = analysis->scaffold;
    if (!scaffold->flags->weight)
        return true;
    const ColumnProfile *weight = find_flagged_column(analysis, "--weight", scaffold->flags->weight, error);
    analysis->weight = weight;
    if (!weight)
        return false;
    if (weight->words)
        return fail(error, STATUS_FILE,
                    "%s:%" PRId64 ": column '%s' has %s, but a row's weight is a number; correct it",
                    scaffold->data, weight->first_word_line, weight->name, weight->first_word.text);
    if (weight->missing)
        return fail(error, STATUS_FILE,
                    "column '%s' of %s is empty in %s row%s; give each a weight, or 0 to leave it out",
                    weight->name, scaffold->data, format_count(weight->missing).text,
                    plural(weight->missing));
    return check_reading(analysis, weight, false, error) &&
           (weight->lowest != 0 || weight->highest != 0 ||
            fail(error, STATUS_FILE,
                 "column '%s' of %s is 0 in every row, so none would count; give another --weight",
                 weight->name, scaffold->data));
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
    if (target->words > target->numbers && profile->doubtful_nas >= FEWEST_CELLS &&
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
    /* Words such as #DIV/0! are known to be gaps only once the column has proved to hold numbers. */
    int64_t left_out = profile->rows_without_target + target->missing;
    if (left_out)
        add_note(scaffold->notes, NOTE_INFO, "training leaves out the %s row%s without '%s'%s",
                 format_count(left_out).text, plural(left_out), target->name,
                 *profile->first_gap_word.text && target->words
                     ? label_printf("; if %s is a class, list it with the others under `classes`",
                                    profile->first_gap_word.text)
                           .text
                     : "");
    if (filled_cells(target) < FEWEST_CELLS || target->distinct.count < 2)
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
    bool has_choice = !scaffold->flags->task && !target->words && target->is_whole &&
                      target->distinct.count > 2 && target->distinct.count <= 5 * MOST_NUMBERED_CLASSES;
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

static bool take_date_order(TableAnalysis *analysis, const char *given, Error *error)
{
    static const char *const orders[] = {
        [DATE_ORDER_DMY] = "dmy", [DATE_ORDER_MDY] = "mdy", [DATE_ORDER_YMD] = "ymd"};
    for (DateOrder order = DATE_ORDER_DMY; given && order <= DATE_ORDER_YMD; order++) {
        if (strcasecmp(given, orders[order]) != 0)
            continue;
        analysis->source.date_order = order;
        analysis->source_keys = arena_printf(&analysis->scaffold->arena, "%s, date_order: %s",
                                             analysis->source_keys, orders[order]);
        return true;
    }
    return !given || fail(error, STATUS_USAGE, "--date-order cannot be '%s'; give dmy, mdy or ymd", given);
}

bool begin_analysis(Scaffold *scaffold, TableAnalysis *analysis, Error *error)
{
    *analysis = (TableAnalysis){scaffold, .source_keys = "",
                                .source = {SOURCE_CSV, .file = {.path = scaffold->data}}};
    SourceSpec *source = &analysis->source;
    source->sheet = scaffold->flags->sheet;
    if (source->sheet)
        analysis->source_keys =
            arena_printf(&scaffold->arena, ", sheet: %s", yaml_text(scaffold, source->sheet));
    if (scaffold->flags->task && strcmp(scaffold->flags->task, "classify") != 0 &&
        strcmp(scaffold->flags->task, "regress") != 0)
        return fail(error, STATUS_USAGE, "--task cannot be '%s'; give classify or regress",
                    scaffold->flags->task);
    return take_date_order(analysis, scaffold->flags->date_order, error) &&
           take_mark(analysis, "delimiter", scaffold->flags->delimiter, delimiter_marks, &source->delimiter,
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
    return check_target(analysis, error) && choose_task(analysis, error) && find_weights(analysis, error);
}

bool advise_on_marks(const TableAnalysis *analysis, Error *error)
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
    if (!inspect_table(analysis, error) || !choose_holdout(analysis, error) ||
        !choose_features(analysis, error))
        return advise_on_marks(analysis, error);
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
