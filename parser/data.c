/* The `inputs` and `data` sections. */
#include <string.h>

#include "parser/definition.h"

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

static bool field_transform(Reader *reader, const Key *key, Term term, void *field)
{
    int index;
    *(bool *)field = true;
    return read_choice(reader, term, key->choices, &index);
}

static bool needs_floats(Reader *reader, Term term, void *target)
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

static bool needs_pictures(Reader *reader, Term term, void *target)
{
    const InputSpec *input = target;
    Augmentation augment = input->augment;
    if (!augment.hflip && !augment.random_resized_crop && !augment.crop_padding)
        return true;
    return needs_floats(reader, term, target) &&
           (input->shape.rank == 3 ||
            fail_on(reader, term,
                    "'augment' is for pictures of shape [channels, height, width], but '%s' is %s",
                    input->name, format_shape(input->shape).text));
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
    for (int k = 0; k < list_length(term); k++) {
        const char *name;
        if (!read_text(reader, list_item(term, k), &name))
            return false;
        vec_push(reader->arena, columns, name);
    }
    return columns->count || fail_on(reader, term, "'columns' needs at least one name");
}

static bool shape_by_columns(Reader *reader, Term term, void *target)
{
    InputSpec *input = target;
    bool is_list = !strcmp(term.key, "columns");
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

static bool read_missing(Reader *reader, const Key *key, Term term, void *target)
{
    InputSpec *input = target;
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

static bool check_resize(Reader *reader, Term term, void *target)
{
    const InputSpec *input = target;
    Shape shape = input->shape;
    if (input->classes || shape.rank != 3)
        return fail_on(reader, term,
                       "'resize' is for pictures of shape [channels, height, width], but '%s' is %s",
                       input->name, format_shape(shape).text);
    return input->resize >= min_i64(shape.dims[1], shape.dims[2]) ||
           fail_on(reader, term,
                   "pictures resized to this are smaller than the shape %s that is cut from them; raise or "
                   "remove it",
                   format_shape(shape).text);
}

static const Key augment_keys[] = {
    {FIELD(Augmentation, hflip, field_boolean)},
    {FIELD(Augmentation, crop_padding, field_int64), .bounds = {0, MAX_SIZE}},
    {FIELD(Augmentation, random_resized_crop, field_boolean)},
};
const Section augment_section = {"an input's 'augment'", KEYS(augment_keys)};

static const char *const transforms[] = {"log1p", NULL};

static const Key input_keys[] = {
    {.name = "classes"},
    {FIELD(InputSpec, shape, field_shape), .bounds = {1, MAX_SIZE}, .rule = note_shape},
    {"column", field_columns, offsetof(InputSpec, columns), .rule = shape_by_columns},
    {FIELD(InputSpec, columns, field_columns), .rule = shape_by_columns},
    {"transform", field_transform, offsetof(InputSpec, log1p), .choices = transforms, .rule = needs_floats},
    {FIELD(InputSpec, scale, field_number), .rule = needs_floats},
    {FIELD(InputSpec, standardize, field_boolean), .rule = check_standardize},
    {FIELD(InputSpec, mean, field_numbers), .rule = check_mean},
    {FIELD(InputSpec, std, field_numbers), .rule = check_std},
    {"missing", read_missing, .choices = missing_rules, .rule = check_missing},
    {.name = "unknown"},
    {FIELD(InputSpec, resize, field_int64), .bounds = {1, MAX_SIZE}, .rule = check_resize},
    {FIELD(InputSpec, augment, field_section), .section = &augment_section, .rule = needs_pictures},
};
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

/* `missing: unknown` needs that class too. */
static bool read_unknown(Reader *reader, Term keys, InputSpec *input)
{
    Term term = term_member(keys, "unknown"), missing = term_member(keys, "missing");
    if (!term_follow(reader, &term) || !term_follow(reader, &missing))
        return false;
    bool is_implied = input->classes && !strcmp(missing.tree->text, "unknown");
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

static NumberVec one_number(Arena *arena, double number)
{
    return (NumberVec){arena_copy(arena, &number, sizeof number), 1, 1};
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
        vec_push(reader->arena, specs,
                 (InputSpec){.name = name->text,
                             .span = name->span,
                             .scale = 1,
                             .mean = one_number(reader->arena, 0),
                             .std = one_number(reader->arena, 1)});
    }
    /* All classes come first, so that any shape may use any $INPUT.classes. */
    for (int k = 0; k < specs->count; k++) {
        Term input = term_entry(inputs, k);
        if (!term_follow(reader, &input))
            return false;
        if (input.tree->kind == TREE_LIST)
            return fail_on(reader, input, "an input is a mapping; write %s: {shape: [...]}", input.key);
        if (!read_classes(reader, term_member(input, "classes"), &specs->items[k]) ||
            !read_unknown(reader, input, &specs->items[k]))
            return false;
    }
    for (int k = 0; k < specs->count; k++)
        if (!section_read(reader, &input_section, term_entry(inputs, k), &specs->items[k]))
            return false;
    return specs->count ||
           fail_on(reader, inputs, "a model needs 'inputs', such as inputs: {x: {shape: [4]}}");
}

static bool fail_on_unknown_input(Reader *reader, Entry entry)
{
    StringVec known = {0};
    vec_each (const InputSpec, input, reader->data->inputs)
        vec_push(reader->arena, &known, input->name);
    return fail_on_unknown_key(reader, entry, "the model", "input", known);
}

static bool field_arrays(Reader *reader, const Key *key, Term term, void *field)
{
    (void)key;
    DataFile *files = *(DataFile **)field = arena_new(reader->arena, DataFile, reader->data->inputs.count);
    if (!read_mapping(reader, &term))
        return false;
    for (int k = 0; k < term.tree->entries.count; k++) {
        Term path = term_entry(term, k);
        int input = map_get(reader->input_index, path.key);
        if (input == NONE)
            return fail_on_unknown_input(reader, term.tree->entries.items[k]);
        if (!term_follow(reader, &path) ||
            (!term_is_null(path) && !read_path(reader, path, &files[input].path)))
            return false;
        files[input].span = term_span(path);
    }
    return term.tree->entries.count ||
           fail_on(reader, term, "'arrays' needs a file for each input: {INPUT: FILE}");
}

static bool field_file(Reader *reader, const Key *key, Term term, void *field)
{
    (void)key;
    DataFile *file = field;
    file->span = term_span(term);
    return read_path(reader, term, &file->path);
}

/* Each choice is followed by the character that it stands for. */
static const char *const delimiters[] = {"comma", ",", "semicolon", ";", "tab",   "\t", "\\t", "\t",
                                         "bar",   "|", "space",     " ", "colon", ":",  NULL};
static const char *const decimals[] = {"point", ".", "comma", ",", NULL};

static bool field_character(Reader *reader, const Key *key, Term term, void *field)
{
    const char *text;
    if (!read_text(reader, term, &text))
        return false;
    for (int k = 0; key->choices[k]; k++) {
        if (!strcmp(text, key->choices[k])) {
            *(char *)field = *key->choices[k | 1];
            return true;
        }
    }
    return fail_on(reader, term, "'%s' is %s, not %s", term.key,
                   key->choices == decimals ? "\".\" or \",\"" : "\",\", \";\", \"|\", \":\", tab or space",
                   describe_term(term).text);
}

static bool needs_table(Reader *reader, Term term, void *target)
{
    return ((const SourceSpec *)target)->kind == SOURCE_CSV ||
           fail_on(reader, term, "'%s' says how to read a table, so it belongs beside 'csv'", term.key);
}

static Rule choose_source;

/* In the order of SourceKind, after SOURCE_ABSENT. */
static const Key source_keys[] = {
    {FIELD(SourceSpec, arrays, field_arrays), .rule = choose_source},
    {"synthetic", field_int64, offsetof(SourceSpec, synthetic_rows), .bounds = {1, MAX_SIZE},
     .rule = choose_source},
    {FIELD(SourceSpec, holdout, field_number), .bounds = {0, 1, true, true}, .rule = choose_source},
    {"csv", field_file, offsetof(SourceSpec, file), .rule = choose_source},
    {"images", field_file, offsetof(SourceSpec, file), .rule = choose_source},
    {"text", field_file, offsetof(SourceSpec, file), .rule = choose_source},
    {"tokens", field_file, offsetof(SourceSpec, file), .rule = choose_source},
    {FIELD(SourceSpec, delimiter, field_character), .choices = delimiters, .rule = needs_table},
    {FIELD(SourceSpec, decimal, field_character), .choices = decimals, .rule = needs_table},
};

static bool choose_source(Reader *reader, Term term, void *target)
{
    SourceSpec *source = target;
    if (source->kind != SOURCE_ABSENT)
        return fail_on(reader, term, "a split has one source, but this has '%s' and '%s'; keep one",
                       source_keys[source->kind - 1].name, term.key);
    do
        source->kind++;
    while (strcmp(source_keys[source->kind - 1].name, term.key) != 0);
    source->span = term_span(term);
    return true;
}

static bool finish_source(Reader *reader, Term term, void *target)
{
    return term_is_null(term) || ((const SourceSpec *)target)->kind != SOURCE_ABSENT ||
           fail_on(reader, term, "'%s' needs a source, such as csv: FILE or arrays: {INPUT: FILE}", term.key);
}

const Section source_section = {"a split of 'data'", KEYS(source_keys), finish_source};

static bool finish_data(Reader *reader, Term term, void *target)
{
    (void)term;
    const SourceSpec *sources = ((const DataSpec *)target)->sources;
    if (sources[SPLIT_TRAIN].kind == SOURCE_HOLDOUT)
        return fail_at(reader->error, sources[SPLIT_TRAIN].span,
                       "'holdout' takes rows out of 'train', so it belongs in 'eval'");
    if (sources[SPLIT_EVAL].kind == SOURCE_HOLDOUT && sources[SPLIT_TRAIN].kind == SOURCE_ABSENT)
        return fail_at(reader->error, sources[SPLIT_EVAL].span,
                       "'holdout' needs a 'train' split to take its rows from");
    /* A float input that reads the column of its own name is [1], like any other of one column. */
    bool has_table = sources[SPLIT_TRAIN].kind == SOURCE_CSV || sources[SPLIT_EVAL].kind == SOURCE_CSV;
    vec_each (InputSpec, input, ((DataSpec *)target)->inputs)
        if (has_table && !input->classes && !input->has_shape && !input->columns.count)
            input->shape = SHAPE(1);
    return true;
}

static const Key data_keys[] = {
    {"train", field_section, offsetof(DataSpec, sources[SPLIT_TRAIN]), .section = &source_section},
    {"eval", field_section, offsetof(DataSpec, sources[SPLIT_EVAL]), .section = &source_section},
};
const Section data_section = {"data", KEYS(data_keys), finish_data};
