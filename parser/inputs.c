/* The `inputs` section. */
#include <string.h>

#include "parser/definition.h"
#include "parser/input_keys.h"

static bool field_shape(Reader *reader, const Key *key, Term term, void *field)
{
    Shape *shape = field;
    NumberVec sizes;
    if (!read_numbers(reader, term, (NumberType){key->bounds, .is_whole = true}, &sizes))
        return false;
    if (sizes.count >= MAX_RANK)
        return fail_on(reader, term, "a sample has %d dimensions here, and the limit is %d", sizes.count,
                       MAX_RANK - 1);
    shape->rank = sizes.count;
    for (int k = 0; k < sizes.count; k++)
        shape->dims[k] = (int64_t)sizes.items[k];
    return shape_elements(*shape) <= MAX_ELEMENTS ||
           fail_on(reader, term, "a sample of shape %s is past the limit of %s values",
                   format_shape(*shape).text, format_count(MAX_ELEMENTS).text);
}

static const char *const transforms[] = {"log1p", "quantile", NULL};

static bool field_transform(Reader *reader, const Key *key, Term term, void *field)
{
    InputSpec *input = input_around(key, field);
    int index;
    if (!read_choice(reader, term, key->choices, &index))
        return false;
    input->log1p = index == 0;
    input->is_quantile = index == 1;
    return true;
}

bool needs_floats(Reader *reader, Term term, void *target)
{
    const InputSpec *input = target;
    return !input->classes ||
           fail_on(reader, term, "'%s' is for float inputs, but '%s' has classes; remove one of the two",
                   term.key, input->name);
}

static bool check_standardize(Reader *reader, Term term, void *target)
{
    return !((const InputSpec *)target)->standardize || needs_floats(reader, term, target);
}

static bool check_statistic(Reader *reader, Term term, InputSpec *input, NumberVec numbers)
{
    if (!needs_floats(reader, term, input))
        return false;
    if (input->standardize)
        return fail_on(reader, term, "'standardize' learns the '%s' from the data; give one or the other",
                       term.key);
    return numbers.count == 1 || input->has_patterns ||
           (input->shape.rank && numbers.count == input->shape.dims[0]) ||
           fail_on(reader, term,
                   "'%s' has %d numbers, but the shape is %s; give one, or one for each index of the first "
                   "dimension",
                   term.key, numbers.count, format_shape(input->shape).text);
}

static bool check_mean(Reader *reader, Term term, void *target)
{
    InputSpec *input = target;
    return check_statistic(reader, term, input, input->mean);
}

static bool check_std(Reader *reader, Term term, void *target)
{
    InputSpec *input = target;
    vec_each (const double, deviation, input->std)
        if (*deviation == 0)
            return fail_on(reader, term, "'std' cannot be 0, since values are divided by it");
    return check_statistic(reader, term, input, input->std);
}

static bool note_shape(Reader *reader, Term term, void *target)
{
    (void)reader, (void)term;
    return ((InputSpec *)target)->has_shape = true;
}

static bool field_columns(Reader *reader, const Key *key, Term term, void *field)
{
    StringVec *columns = field;
    if (columns->count)
        return fail_on(reader, term, "an input has 'column' or 'columns'; keep one");
    if (term.tree->kind == TREE_LIST && !strcmp(key->name, "column"))
        return fail_on(reader, term, "'column' is one name; for a list, write 'columns'");
    return field_texts(reader, key, term, field) &&
           (columns->count || fail_on(reader, term, "'columns' needs at least one name"));
}

static bool shape_by_columns(Reader *reader, Term term, void *target)
{
    InputSpec *input = target;
    bool is_list = !strcmp(term.key, "columns");
    if (input->holds)
        return input->columns.count <= 2 ||
               fail_on(reader, term, "a text is one column, or a pair of two, but this names %d",
                       input->columns.count);
    if (!input_has_column_per_element(input))
        return true;
    vec_each (const char *, name, input->columns)
        input->has_patterns |= is_list && strchr(*name, '*');
    if (!input->has_shape && (is_list || !input->classes))
        input->shape = SHAPE(input->columns.count);
    return input->has_patterns || shape_elements(input->shape) == input->columns.count ||
           fail_on(reader, term, "the shape %s does not hold %d column%s; change or remove it",
                   format_shape(input->shape).text, input->columns.count, plural(input->columns.count));
}

/* In the order of MissingRule. */
static const char *const missing_rules[] = {"error", "drop", "mean", "unknown", NULL};

static bool field_missing(Reader *reader, const Key *key, Term term, void *field)
{
    InputSpec *input = input_around(key, field);
    for (int k = 0; key->choices[k]; k++) {
        input->missing = (MissingRule)k;
        if (!strcmp(term.tree->text, key->choices[k]))
            return true;
    }
    input->missing = MISSING_NUMBER;
    double fill;
    if (!read_number(reader, term, (NumberType){0}, &fill))
        return fail_on(reader, term, "'missing' is error, drop, mean, unknown or a number, not %s",
                       describe_term(term).text);
    vec_push(reader->arena, &input->fills, fill);
    return !input->log1p || fill > -1 ||
           fail_on(reader, term, "the number for empty cells goes through log1p too, so it must be above -1");
}

static bool check_missing(Reader *reader, Term term, void *target)
{
    const InputSpec *input = target;
    if (input->missing == MISSING_UNKNOWN)
        return input->classes ||
               fail_on(reader, term, "'unknown' is a class, but '%s' has none; write mean, drop or a number",
                       input->name);
    return input->missing <= MISSING_DROP || !input->classes ||
           fail_on(reader, term,
                   "'%s' has classes, so no number can fill its empty cells; write drop or unknown",
                   input->name);
}

/* In the order of TextPart, after HOLDS_NO_TEXT. */
static const char *const text_parts[] = {"tokens", "next", "segments", "positions", "types", NULL};

static bool field_text_part(Reader *reader, const Key *key, Term term, void *field)
{
    int index;
    if (!read_choice(reader, term, key->choices, &index))
        return false;
    *(TextPart *)field = (TextPart)(HOLDS_TOKENS + index);
    return true;
}

static bool check_text_part(Reader *reader, Term term, void *target)
{
    InputSpec *input = target;
    input->knows_names = true;
    if (input->class_origin != CLASSES_COUNTED || input->has_unknown_class)
        return fail_on(
            reader, term,
            "the tokenizer numbers the text of '%s', so give a count as its 'classes', and no 'unknown'",
            input->name);
    return (input->classes && input->has_shape && input->shape.rank == 1) ||
           fail_on(reader, term,
                   "an input that holds text has an integer for each position; write %s: {shape: [LENGTH], "
                   "classes: COUNT, holds: %s}",
                   input->name, term.tree->text);
}

static bool check_words(Reader *reader, Term term, InputSpec *input)
{
    input->knows_names = true;
    return (input->classes > 1 && input->class_origin == CLASSES_COUNTED && !input->has_unknown_class &&
            input->missing <= MISSING_DROP && input->has_shape && input->shape.rank == 1) ||
           fail_on(
               reader, term,
               "words are hashed into a count of classes, and an empty cell has none; write %s: {as: words, "
               "shape: [MOST_WORDS], classes: 4096}, with no 'unknown'",
               input->name);
}

static bool check_cell_part(Reader *reader, Term term, void *target)
{
    InputSpec *input = target;
    if (input->cell_part && input->holds)
        return fail_on(reader, term, "'holds' gives '%s' a tokenizer's text, so it takes no 'as'; remove one",
                       input->name);
    switch (input->cell_part) {
    case CELL_MISSING:
        return (!input->classes && !input->missing) ||
               fail_on(reader, term,
                       "'as: missing' gives a float for every cell, empty or not; remove the '%s' of '%s'",
                       input->classes ? "classes" : "missing", input->name);
    case CELL_WORDS: return check_words(reader, term, input);
    case CELL_PICTURE: return check_named_picture(reader, term, input);
    default: return true;
    }
}

static bool is_step(double number)
{
    return number >= -FARTHEST_STEP && number <= FARTHEST_STEP && number == (int)number;
}

/* [steps] of one column, and [columns, steps] of several, as conv1d takes them. */
static bool shape_by_steps(Reader *reader, Term term, void *target)
{
    InputSpec *input = target;
    const double *steps = input->steps.items;
    if (input->steps.count != 2 || !is_step(steps[0]) || !is_step(steps[1]) || steps[0] > steps[1])
        return fail_on(reader, term,
                       "'steps' is [FIRST, LAST]: whole numbers within %s of 0, the last step that is "
                       "known, as in [-27, 0] for a history and [1, 7] for what follows",
                       format_count(FARTHEST_STEP).text);
    if (input->has_shape)
        return fail_on(reader, term, "the shape of '%s' follows from its 'steps'; remove 'shape'",
                       input->name);
    if (input->has_patterns)
        return fail_on(reader, term, "an input with 'steps' takes no patterns; list the columns of '%s'",
                       input->name);
    int64_t count = input_step_count(input);
    input->shape = input->columns.count > 1 ? SHAPE(input->columns.count, count) : SHAPE(count);
    return input->has_shape = true;
}

static bool check_season(Reader *reader, Term term, void *target)
{
    const InputSpec *input = target;
    if (!input->steps.count || input->cell_part)
        return fail_on(reader, term,
                       "'season' repeats a series' own values, so '%s' needs 'steps', and no 'as'",
                       input->name);
    return true;
}

static bool check_labels(Reader *reader, Term term, void *target)
{
    InputSpec *input = target;
    Map seen = {0};
    vec_each (const char *, label, input->labels) {
        if (map_get(&seen, *label) != NONE)
            return fail_on(reader, term, "the label '%.80s' is listed twice; keep one", *label);
        map_put(reader->arena, &seen, *label, 0);
    }
    if (!input->labels.count)
        return fail_on(reader, term, "'labels' needs at least one name");
    if (input->classes || input->cell_part || input->steps.count || input->has_shape || input->has_patterns ||
        input->columns.count > 1 || input->missing > MISSING_DROP || input->mean.count > 1 ||
        input->std.count > 1)
        return fail_on(
            reader, term,
            "'labels' gives a 0 or 1 for each name, from one column; write %s: {column: NAME, labels: "
            "[...]}",
            input->name);
    input->shape = SHAPE(input->labels.count);
    return input->has_shape = true;
}

static bool check_clamp(Reader *reader, Term term, void *target)
{
    return !((const InputSpec *)target)->clamp || needs_floats(reader, term, target);
}

/* These decide whether the shape follows from the columns, which are read before them. */
static bool read_parts(Reader *reader, Term keys, InputSpec *input)
{
    Term holds = term_member(keys, "holds"), as = term_member(keys, "as");
    return term_follow(reader, &holds) && term_follow(reader, &as) &&
           (term_is_null(holds) ||
            field_text_part(reader, &(Key){.choices = text_parts}, holds, &input->holds)) &&
           (term_is_null(as) ||
            field_choice(reader, &(Key){.choices = cell_part_names}, as, &input->cell_part));
}

static const char *const interpolations[] = {"bilinear", "bicubic", NULL};

/* The keys are the rows of graph/input.h. read_inputs reads those without a reader itself. */
#define KEY_OF(owner, member, key, ...) {key, .offset = offsetof(owner, member), .read = __VA_ARGS__},
#define AS_KEY(type, member, field, ...) KEY_OF(InputSpec, member, __VA_ARGS__)
#define AS_ALIAS_KEY(member, ...) KEY_OF(InputSpec, member, __VA_ARGS__)
#define AS_AUGMENT_KEY(type, member, field, ...) KEY_OF(Augmentation, member, __VA_ARGS__)

static const Key augment_keys[] = {EVERY_AUGMENTATION_FIELD(AS_AUGMENT_KEY)};
const Section augment_section = {"an input's 'augment'", KEYS(augment_keys)};

/* clang-format off */
static const Key input_keys[] = {
    EVERY_INPUT_FIELD(AS_KEY, AS_ALIAS_KEY, AS_NOTHING)
    {FIELD(InputSpec, augment, field_section), .section = &augment_section, .rule = check_augment},
};
/* clang-format on */
const Section input_section = {"an input", KEYS(input_keys)};

static bool read_class_names(Reader *reader, Term list, InputSpec *input)
{
    Map seen = {0};
    for (int k = 0; k < list_length(list); k++) {
        const char *name;
        if (!read_text(reader, list_item(list, k), &name))
            return false;
        if (map_get(&seen, name) != NONE)
            return fail_on(reader, list_item(list, k), "the class '%.80s' is listed twice; keep one", name);
        map_put(reader->arena, &seen, name, k);
        vec_push(reader->arena, &input->class_names, name);
    }
    input->classes = input->class_names.count;
    input->class_origin = CLASSES_LISTED;
    input->knows_names = true;
    return input->classes || fail_on(reader, list, "'classes' needs a count or at least one name");
}

static bool read_classes(Reader *reader, Term term, InputSpec *input)
{
    static const Key count = {.bounds = {1, MAX_SIZE}};
    if (!term_follow(reader, &term))
        return false;
    if (term.tree->kind == TREE_LIST)
        return read_class_names(reader, term, input);
    if (!strcmp(term.tree->text, "auto")) {
        input->class_origin = CLASSES_AUTO;
        input->classes = 1;
        return true;
    }
    if (term_is_null(term) || field_int64(reader, &count, term, &input->classes))
        return true;
    error_add_line(reader->error, "'classes' is a count, or a list of names, or auto");
    return false;
}

/* The calendar has the classes of a date's part. */
static bool imply_date_classes(Reader *reader, Term keys, InputSpec *input)
{
    static const char *const weekdays[] = {"Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"};
    if (!input_reads_dates(input))
        return true;
    CellPart part = input->cell_part;
    int count = date_part_classes(part);
    if (input->classes && (input->classes != count || input->class_origin != CLASSES_COUNTED))
        return fail_on(reader, term_member(keys, "classes"), "'as: %s' gives %s; remove 'classes'",
                       cell_part_names[part],
                       count ? label_printf("%d classes by itself", count).text : "a float");
    input->classes = count;
    input->knows_names = count > 0;
    for (int k = 0; k < count; k++)
        vec_push(reader->arena, &input->class_names,
                 part == CELL_WEEKDAY ? weekdays[k]
                                      : arena_printf(reader->arena, "%d", k + (part != CELL_HOUR)));
    return true;
}

/* `missing: unknown` needs that class too, but a text that is unknown is just empty. */
static bool read_unknown(Reader *reader, Term keys, InputSpec *input)
{
    Term term = term_member(keys, "unknown"), missing = term_member(keys, "missing");
    if (!term_follow(reader, &term) || !term_follow(reader, &missing))
        return false;
    bool is_implied = input->classes && !input->holds && !strcmp(missing.tree->text, "unknown");
    input->has_unknown_class = is_implied;
    if (!term_is_null(term) && !read_boolean(reader, term, &input->has_unknown_class))
        return false;
    if (is_implied && !input->has_unknown_class)
        return fail_on(reader, term, "'missing: unknown' needs the unknown class; write 'unknown: true'");
    if (input->has_unknown_class && (!input->classes || input->classes == INT32_MAX))
        return fail_on(reader, term, "'unknown' adds a class, so '%s' needs 'classes', such as auto",
                       input->name);
    input->classes += input->has_unknown_class;
    return true;
}

bool read_inputs(Reader *reader, Term inputs, Model *model)
{
    InputSpecVec *specs = &model->data.inputs;
    if (!read_mapping(reader, &inputs))
        return false;
    vec_each (const Entry, entry, inputs.tree->entries) {
        const Tree *name = entry->key;
        if (!check_name(reader, name->text, name->span))
            return false;
        map_put(reader->arena, &model->definition->input_index, name->text, specs->count);
        vec_push(reader->arena, specs, input_make(reader->arena, name->text, name->span));
    }
    /* All classes come first, so that any shape may use any $INPUT.classes. */
    for (int k = 0; k < specs->count; k++) {
        Term input = term_entry(inputs, k);
        if (!term_follow(reader, &input))
            return false;
        if (input.tree->kind == TREE_LIST)
            return fail_on(reader, input, "an input is a mapping; write %s: {shape: [...]}", input.key);
        if (!read_classes(reader, term_member(input, "classes"), &specs->items[k]) ||
            !read_parts(reader, input, &specs->items[k]) ||
            !imply_date_classes(reader, input, &specs->items[k]) ||
            !read_unknown(reader, input, &specs->items[k]))
            return false;
    }
    for (int k = 0; k < specs->count; k++)
        if (!section_read(reader, &input_section, term_entry(inputs, k), &specs->items[k]))
            return false;
    return specs->count ||
           fail_on(reader, inputs, "a model needs 'inputs', such as inputs: {x: {shape: [4]}}");
}
