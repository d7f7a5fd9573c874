/* `dfrun init table`: numbers are standardized, categories embedded, and the rest left out with a reason. */
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/map.h"
#include "cli/init.h"
#include "io/classes.h"
#include "io/table_profile.h"
#include "io/unicode.h"

enum { FEWEST_ROWS = 5, MOST_NUMBERED_CLASSES = 20, ROWS_PER_CATEGORY = 4, LINE_WIDTH = 100 };

typedef enum { USE_NUMBER, USE_SKEWED, USE_CATEGORY, USE_NONE } Use;

typedef struct {
    Starter *starter;
    Text source_keys; /* beside `csv` */
    TableProfile profile;
    const ColumnProfile *target;
    bool is_classifier;
    Use *uses;            /* for each column */
    const char **reasons; /* for each that is not used */
    Map taken;            /* names of inputs and nodes */
    const char *target_input;
    StringVec joined; /* what the first layer reads */
    Text embeddings;
} Design;

static int64_t filled_cells(const ColumnProfile *column)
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

/* A name for an input or a node that is like `wanted`, and that nothing else has. */
static const char *take_name(Design *design, const char *wanted)
{
    Arena *arena = &design->starter->arena;
    char *plain = arena_printf(arena, "%s%.40s", isdigit((uint8_t)*wanted) ? "column_" : "", wanted),
         *end = plain;
    for (const char *at = plain; *at; at++) {
        if (isalnum((uint8_t)*at))
            *end++ = (char)tolower(*at);
        else if (end > plain && end[-1] != '_')
            *end++ = '_';
    }
    end[end > plain && end[-1] == '_' ? -1 : 0] = '\0';
    const char *stem = *plain ? plain : "column", *name = stem;
    for (int number = 2; map_get(&design->taken, name) != NONE; number++)
        name = arena_printf(arena, "%s_%d", stem, number);
    map_put(arena, &design->taken, name, 0);
    return name;
}

static void begin_input(Design *design, const char *name, const ColumnProfile *column)
{
    text_printf(&design->starter->text, "  %s: {", name);
    if (strcmp(name, column->name) != 0)
        text_printf(&design->starter->text, "column: %s, ", yaml_text(design->starter, column->name));
}

static void write_numbers(Design *design, Use use, const char *name, const char *comment)
{
    Starter *starter = design->starter;
    Text *text = &starter->text;
    size_t line_start = 0;
    for (int k = 0; k < design->profile.columns.count; k++) {
        if (design->uses[k] != use)
            continue;
        const char *column = yaml_text(starter, design->profile.columns.items[k].name);
        if (!line_start) {
            vec_push(&starter->arena, &design->joined, name = take_name(design, name));
            text_printf(text, "  # %s\n  %s:\n", comment, name);
            line_start = text->size;
            text_printf(text, "    columns: [%s", column);
        } else if (text->size - line_start + strlen(column) > LINE_WIDTH) {
            line_start = text->size + 2;
            text_printf(text, ",\n              %s", column);
        } else {
            text_printf(text, ", %s", column);
        }
    }
    if (line_start)
        text_printf(text,
                    "]\n%s    standardize: true\n    missing: mean # for an empty cell; or error, drop, or a "
                    "number\n",
                    use == USE_SKEWED ? "    transform: log1p\n" : "");
}

static void end_with_values(Design *design, const ColumnProfile *column)
{
    enum { SHOWN = 4 };
    StringVec names = column->distinct;
    names.count = (int)min_i64(names.count, SHOWN);
    const char *list = yaml_comment(design->starter, list_names(names).text);
    text_printf(&design->starter->text, "} # %d: %s%s\n", column->distinct.count, list,
                column->distinct.count > SHOWN && !strstr(list, "…") ? ", …" : "");
}

static void write_categories(Design *design)
{
    Starter *starter = design->starter;
    for (int k = 0; k < design->profile.columns.count; k++) {
        const ColumnProfile *column = &design->profile.columns.items[k];
        if (design->uses[k] != USE_CATEGORY)
            continue;
        if (!design->embeddings.size) {
            text_printf(&starter->text, "  # Categories. An empty cell, or a name that training did not see, "
                                        "is the class \"unknown\".\n");
            text_printf(&design->embeddings,
                        "  # Each category learns a short vector for each of its names.\n");
        }
        const char *name = take_name(design, column->name);
        begin_input(design, name, column);
        text_printf(&starter->text, "classes: auto, unknown: true, missing: unknown");
        end_with_values(design, column);
        vec_push(&starter->arena, &design->joined,
                 take_name(design, arena_printf(&starter->arena, "%.30s_vector", name)));
        text_printf(&design->embeddings,
                    "  - {op: embedding, name: %s, in: %s, embedding_dim: %d, init: {normal: 0.1}}\n",
                    vec_last(design->joined), name, (int)min_i64(column->distinct.count / 2 + 2, 16));
    }
}

static void write_inputs(Design *design)
{
    Starter *starter = design->starter;
    const ColumnProfile *target = design->target;
    design->target_input = take_name(design, target->name);
    text_printf(&starter->text, "inputs:\n");
    write_numbers(design, USE_NUMBER, "numbers", "Each column is scaled to mean 0 and deviation 1.");
    write_numbers(design, USE_SKEWED, "amounts",
                  "These span orders of magnitude, so their logarithms are used.");
    write_categories(design);
    text_printf(&starter->text, "  # What to predict. Training leaves out rows without it%s.\n",
                design->is_classifier ? "" : ", and predictions come back in its own units");
    if (design->is_classifier && !target->words)
        text_printf(
            &starter->text,
            "  # If it is a quantity: `standardize: true` for `classes`, one output, and mse_loss alone.\n");
    begin_input(design, design->target_input, target);
    if (design->is_classifier) {
        text_printf(&starter->text, "classes: auto, missing: drop");
        end_with_values(design, target);
    } else {
        text_printf(&starter->text, "%sstandardize: true, missing: drop} # from %.10g to %.10g\n",
                    is_skewed(target) ? "transform: log1p, " : "", target->lowest, target->highest);
    }
    for (int k = 0, listed = 0; k < design->profile.columns.count; k++)
        if (design->reasons[k])
            text_printf(&starter->text, "%s  #   '%s': %s\n",
                        listed++ ? "" : "  # Columns that are left out:\n",
                        yaml_comment(starter, design->profile.columns.items[k].name),
                        yaml_comment(starter, design->reasons[k]));
}

static void write_net(Design *design, int width)
{
    Text *text = &design->starter->text;
    const char *target = design->target_input;
    text_printf(
        text,
        "blocks:\n"
        "  layer:\n"
        "    net:\n"
        "      - {op: linear, out_features: %d}\n"
        "      - relu\n"
        "      - {op: dropout, p: 0.1} # raise it if the training loss falls far below the eval loss\n\n"
        "net:\n%s",
        width, text_string(&design->embeddings));
    for (int k = 0; design->joined.count > 1 && k < design->joined.count; k++)
        text_printf(text, "%s%s%s", k ? ", " : "  - {op: concat, in: [", design->joined.items[k],
                    k == design->joined.count - 1 ? "]}\n" : "");
    text_printf(text, "  - {op: layer, name: hidden, repeat: 2}\n");
    if (design->is_classifier)
        text_printf(text,
                    "  - {op: linear, name: logits, out_features: $%s.classes}\n"
                    "  - {op: cross_entropy, in: [logits, %s], label_smoothing: 0.02}\n"
                    "  - {op: accuracy, in: [logits, %s]}\n\n",
                    target, target, target);
    else
        text_printf(text,
                    "  - {op: linear, name: prediction, out_features: 1}\n"
                    "  # In standardized units: always guessing the mean gives about 1.\n"
                    "  - {op: mse_loss, in: [prediction, %s]}\n\n",
                    target);
}

static void write_model(Design *design, const char *path)
{
    Starter *starter = design->starter;
    static const char *const reserved[] = {"hidden",   "logits",   "prediction", "concat", "cross_entropy",
                                           "accuracy", "mse_loss", "loss",       "null"};
    for (int k = 0; k < COUNT_OF(reserved); k++)
        map_put(&starter->arena, &design->taken, reserved[k], 0);
    int64_t rows = filled_cells(design->target);
    double holdout = rows < 10000 ? 0.2 : 0.1;
    int64_t training_rows = rows - llround(holdout * (double)rows);
    int batch_size = batch_size_for(training_rows, rows < 5000 ? 32 : rows < 200000 ? 128 : 512);
    write_heading(starter,
                  arena_printf(&starter->arena, "Predicts '%s' from the other columns of %s.",
                               design->target->name, path),
                  "predict", "--data new.csv --to predictions.csv");
    write_inputs(design);
    text_printf(&starter->text,
                "\ndata:\n  train: {csv: %s%s}\n  eval: {holdout: %g} # rows set aside to judge by; or {csv: "
                "FILE}\n\n",
                yaml_path(starter, path), text_string(&design->source_keys), holdout);
    write_net(design, rows < 5000 ? 64 : 256);
    text_printf(&starter->text,
                "train:\n"
                "  batch_size: %d\n"
                "  epochs: %d\n"
                "  optimizer: {type: adamw, lr: 3e-3, weight_decay: 0.05}\n"
                "  schedule: {type: cosine}\n"
                "  # Stops after this many epochs without a better eval loss, and keeps the best weights.\n"
                "  early_stopping: {metric: loss, patience: 15}\n",
                batch_size, epochs_for(20000, training_rows, batch_size, 10, 60));
    text_free(&design->embeddings);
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

/* `choices` holds pairs of a name and its character, and the user may give either. */
static bool take_mark(Design *design, const char *key, const char *given, const char *const *choices,
                      char *mark, Error *error)
{
    StringVec names = {0};
    for (; given && *choices; choices += 2) {
        if (!strcmp(given, choices[0]) || !strcmp(given, choices[1])) {
            *mark = *choices[1];
            text_printf(&design->source_keys, ", %s: %s", key, choices[0]);
            return true;
        }
        vec_push(&design->starter->arena, &names, choices[0]);
    }
    return !given || fail(error, STATUS_USAGE, "--%s cannot be '%s'; give one of %s", key, given,
                          list_names(names).text);
}

static bool look_at_table(Design *design, Error *error)
{
    static const char *const delimiters[] = {"comma", ",",     "semicolon", ";",     "tab", "\t", "bar",
                                             "|",     "space", " ",         "colon", ":",   NULL};
    static const char *const decimals[] = {"point", ".", "comma", ",", NULL};
    Starter *starter = design->starter;
    SourceSpec source = {SOURCE_CSV, .file = {.path = starter->data}};
    if (!take_mark(design, "delimiter", starter->delimiter, delimiters, &source.delimiter, error) ||
        !take_mark(design, "decimal", starter->decimal, decimals, &source.decimal, error))
        return false;
    if (starter->data)
        return profile_table(&starter->arena, &source, starter->target, starter->notes, &design->profile,
                             error);
    imagine_table(starter, &design->profile);
    return true;
}

bool write_table_model(Starter *starter, Error *error)
{
    Design design = {.starter = starter};
    bool ok = look_at_table(&design, error) && choose_target(&design, error) && choose_uses(&design, error);
    if (ok)
        write_model(&design, starter->data ? starter->data : "data.csv");
    else if (asks_for_key(error, "`decimal"))
        error_add_line(error, "`dfrun init` writes that key if you add --decimal point or --decimal comma");
    else if (asks_for_key(error, "`delimiter"))
        error_add_line(error, "`dfrun init` writes that key if you add a flag such as --delimiter semicolon");
    text_free(&design.source_keys);
    return ok;
}
