#include "cli/table_design.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "io/classes.h"
#include "io/unicode.h"
#include "parser/marks.h"

enum { FEWEST_ROWS = 5, MOST_NUMBERED_CLASSES = 20, ROWS_PER_CATEGORY = 4 };

int64_t filled_cells(const ColumnProfile *column)
{
    return column->numbers + column->words;
}

/* A few words among numbers are slips, and no reason to take every number for a name. */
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

bool is_skewed(const ColumnProfile *column)
{
    return column->lowest >= 0 && column->skew > 1.5 && column->highest > 100 &&
           column->deviation > column->mean / 2;
}

static bool is_named_as_id(Arena *arena, const char *name)
{
    const char *folded = fold_name(arena, name);
    size_t length = strlen(folded), given = strlen(name);
    return length >= 2 && !strcmp(folded + length - 2, "id") &&
           (length == 2 || strchr(" _-.", folded[length - 3]) ||
            (name[given - 2] == 'I' && islower((uint8_t)name[given - 3])));
}

/* "price" and "price_2013", but not "y" and "year". */
static bool extends_name(Arena *arena, const char *name, const char *base)
{
    const char *folded = fold_name(arena, name), *start = fold_name(arena, base);
    size_t length = strlen(start);
    return !strncmp(folded, start, length) && folded[length] && strchr(" _(", folded[length]);
}

static bool holds_names(const Design *design, const ColumnProfile *column)
{
    return column->words || column->has_leading_zeros ||
           is_named_as_id(&design->starter->arena, column->name);
}

/* `key` starts with its backquote. */
static bool asks_for_key(const Error *error, const char *key)
{
    return strstr(error->message, key) || strstr(error->detail, key);
}

static const char *reason_to_leave_out(const Design *design, const ColumnProfile *column)
{
    Arena *arena = &design->starter->arena;
    bool is_id = is_named_as_id(arena, column->name) || column->has_leading_zeros;
    if (!*column->name || column->has_namesake)
        return *column->name ? "another column has the same name" : "it has no name";
    if (column->distinct.count < 2)
        return column->distinct.count ? "it has only one value" : "it is empty";
    if (10 * filled_cells(column) < design->profile.rows)
        return "it is empty in over 90% of the rows";
    if (extends_name(arena, column->name, design->target->name))
        return "by its name it is another form of the target, which new rows would not have";
    if (has_stray_words(column))
        return arena_printf(arena, "it holds numbers, but line %" PRId64 " has %s; correct that to use it",
                            column->first_word_line, column->first_word.text);
    if ((column->words || is_id) && !repeats_values(column))
        return "few rows share a value, as with ids, dates and free text";
    if (column->number_error && !holds_names(design, column) &&
        !asks_for_key(column->number_error, "`decimal"))
        return arena_printf(arena, "%s: %s", column->number_error->where, column->number_error->message);
    bool counts_rows = !column->words && column->is_whole && column->is_rising &&
                       column->numbers > MOST_NUMBERED_CLASSES &&
                       column->highest - column->lowest < 1.1 * (double)column->numbers;
    return counts_rows ? "it numbers the rows" : NULL;
}

/* A model that `train` would refuse is of no use, and a slip should not turn numbers into names unnoticed. */
static bool check_reading(const Design *design, const ColumnProfile *column, bool as_names, Error *error)
{
    if (as_names && column->words && column->numbers >= 9 * column->words)
        add_note(design->starter->notes, NOTE_WARNING,
                 "%s:%" PRId64 ": column '%s' has %s among numbers, so all its cells are taken for names; "
                 "if that is a slip, correct it and start again",
                 design->starter->data, column->first_word_line, column->name, column->first_word.text);
    if (as_names || !column->number_error)
        return true;
    *error = *column->number_error;
    return false;
}

static bool choose_uses(Design *design, Error *error)
{
    Starter *starter = design->starter;
    int count = design->profile.columns.count;
    design->uses = arena_new(&starter->arena, Use, count);
    design->reasons = arena_new(&starter->arena, const char *, count);
    StringVec unused = {0};
    for (int k = 0; k < count; k++) {
        const ColumnProfile *column = &design->profile.columns.items[k];
        design->reasons[k] = column == design->target ? NULL : reason_to_leave_out(design, column);
        bool has_names = column == design->target ? design->is_classifier : holds_names(design, column);
        if (!design->reasons[k] && !check_reading(design, column, has_names, error))
            return false;
        design->uses[k] = column == design->target || design->reasons[k] ? USE_NONE
                          : has_names                                    ? USE_CATEGORY
                          : is_skewed(column)                            ? USE_SKEWED
                                                                         : USE_NUMBER;
        if (design->reasons[k])
            vec_push(&starter->arena, &unused, *column->name ? column->name : "(no name)");
    }
    if (unused.count == count - 1) {
        error_set(error, STATUS_FILE,
                  "%s has no column to predict '%s' from; add some that hold numbers or categories",
                  starter->data, design->target->name);
        for (int k = 0; k < count; k++)
            if (design->reasons[k])
                error_add_line(error, "not '%s': %s", design->profile.columns.items[k].name,
                               design->reasons[k]);
        return false;
    }
    if (unused.count)
        add_note(starter->notes, NOTE_INFO, "left out %d column%s, for reasons that the model gives: %s",
                 unused.count, plural(unused.count), list_names(unused).text);
    return true;
}

static bool choose_target(Design *design, Error *error)
{
    const Starter *starter = design->starter;
    int index = design->profile.target == NONE ? design->profile.columns.count - 1 : design->profile.target;
    while (index && !*design->profile.columns.items[index].name)
        index--;
    const ColumnProfile *target = design->target = &design->profile.columns.items[index];
    if (!starter->target)
        add_note(starter->notes, NOTE_WARNING,
                 "the model predicts the last column, '%s'; for another, give --target COLUMN", target->name);
    if (filled_cells(target) < FEWEST_ROWS || target->distinct.count < 2)
        return fail(
            error, STATUS_FILE,
            "column '%s' of %s has %s, which is too little to learn from; add rows, or give another --target",
            target->name, starter->data,
            target->distinct.count == 1
                ? "only one value"
                : label_printf("%" PRId64 " filled cells", filled_cells(target)).text);
    if (has_stray_words(target))
        return fail(error, STATUS_FILE,
                    "%s:%" PRId64
                    ": column '%s' holds numbers, but here it has %s; correct or empty that cell",
                    starter->data, target->first_word_line, target->name, target->first_word.text);
    design->is_classifier =
        target->words || target->has_leading_zeros ||
        (target->is_whole && target->distinct.count <= MOST_NUMBERED_CLASSES && repeats_values(target));
    return !design->is_classifier ||
           (!target->is_varied && 2 * (int64_t)target->distinct.count <= filled_cells(target)) ||
           fail(error, STATUS_FILE,
                "column '%s' of %s is neither numbers nor classes: few rows share a value (%s); give another "
                "--target",
                target->name, starter->data, list_names(target->distinct).text);
}

/* For a model without data. */
static void imagine_table(Starter *starter, TableProfile *profile)
{
    static const char *numbers[] = {"1.5", "2.5"}, *colours[] = {"red", "green"}, *answers[] = {"yes", "no"};
    enum { ROWS = 1000 };
    const ColumnProfile columns[] = {
        {"height", .numbers = ROWS, .distinct = {numbers, 2, 0}},
        {"weight", .numbers = ROWS, .distinct = {numbers, 2, 0}},
        {"colour", .words = ROWS, .distinct = {colours, 2, 0}},
        {starter->target = starter->target ? starter->target : "label", .words = ROWS,
         .distinct = {answers, 2, 0}},
    };
    *profile = (TableProfile){ROWS, .target = NONE};
    for (int k = 0; k < COUNT_OF(columns); k++)
        vec_push(&starter->arena, &profile->columns, columns[k]);
    add_note(starter->notes, NOTE_INFO,
             "the columns are examples; with --data FILE --target COLUMN they are your table's");
}

static bool take_mark(Design *design, const char *key, const char *given, const char *const *marks,
                      char *mark, Error *error)
{
    Arena *arena = &design->starter->arena;
    if (!given)
        return true;
    const char *name = mark_find(marks, given, mark);
    if (name) {
        design->source_keys = arena_printf(arena, "%s, %s: %s", design->source_keys, key, name);
        return true;
    }
    StringVec names = {0};
    for (; *marks; marks += 2)
        if (isalpha((uint8_t) * *marks))
            vec_push(arena, &names, *marks);
    return fail(error, STATUS_USAGE, "--%s cannot be '%s'; give one of %s", key, given,
                list_names(names).text);
}

static bool look_at_table(Design *design, Error *error)
{
    Starter *starter = design->starter;
    SourceSpec source = {SOURCE_CSV, .file = {.path = starter->data}};
    if (!take_mark(design, "delimiter", starter->delimiter, delimiter_marks, &source.delimiter, error) ||
        !take_mark(design, "decimal", starter->decimal, decimal_marks, &source.decimal, error))
        return false;
    if (starter->data)
        return profile_table(&starter->arena, &source, starter->target, starter->notes, &design->profile,
                             error);
    imagine_table(starter, &design->profile);
    return true;
}

bool design_table(Starter *starter, Design *design, Error *error)
{
    *design = (Design){starter, .source_keys = ""};
    if (look_at_table(design, error) && choose_target(design, error) && choose_uses(design, error))
        return true;
    if (asks_for_key(error, "`decimal"))
        error_add_line(error, "`dfrun init` writes that key if you add --decimal point or --decimal comma");
    else if (asks_for_key(error, "`delimiter"))
        error_add_line(error, "`dfrun init` writes that key if you add a flag such as --delimiter semicolon");
    return false;
}
