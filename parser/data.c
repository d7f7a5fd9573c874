/* The `data` section. */
#include <string.h>

#include "parser/definition.h"
#include "parser/marks.h"
#include "parser/part_path.h"

static bool fail_on_unknown_input(Reader *reader, Entry entry)
{
    StringVec known = {0};
    vec_each (const InputSpec, input, reader->data->inputs)
        vec_push(reader->arena, &known, input->name);
    return fail_on_unknown_key(reader, entry, "the model", "input", known);
}

static bool read_archive(Reader *reader, Term term, DataFile *files)
{
    const char *path;
    if (!read_path(reader, term, &path))
        return false;
    for (int k = 0; k < reader->data->inputs.count; k++)
        files[k] = (DataFile){path, term_span(term), reader->data->inputs.items[k].name};
    return is_npz_path(path) ||
           fail_on(reader, term,
                   "'arrays' is one .npz file, or a mapping with a file for each input: {INPUT: FILE}");
}

static bool field_arrays(Reader *reader, const Key *key, Term term, void *field)
{
    (void)key;
    DataFile *files = *(DataFile **)field = arena_new(reader->arena, DataFile, reader->data->inputs.count);
    if (term.tree->kind == TREE_SCALAR)
        return read_archive(reader, term, files);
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
        if (files[input].path)
            files[input].path = split_off_part(reader->arena, files[input].path, &files[input].member);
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

static bool field_character(Reader *reader, const Key *key, Term term, void *field)
{
    const char *text;
    if (!read_text(reader, term, &text))
        return false;
    return mark_find(key->choices, text, field) ||
           fail_on(reader, term, "'%s' is %s, not %s", term.key,
                   key->choices == decimal_marks ? "\".\" or \",\""
                                                 : "\",\", \";\", \"|\", \":\", tab or space",
                   describe_term(term).text);
}

static bool needs_table(Reader *reader, Term term, void *target)
{
    return ((const SourceSpec *)target)->kind == SOURCE_CSV ||
           fail_on(reader, term, "'%s' says how to read a table, so it belongs beside 'csv'", term.key);
}

static bool needs_lines(Reader *reader, Term term, void *target)
{
    return ((const SourceSpec *)target)->kind == SOURCE_JSONL ||
           fail_on(reader, term,
                   "'%s' says how lines become windows, so it belongs beside 'jsonl' in a model whose inputs "
                   "hold text",
                   term.key);
}

static bool needs_time(Reader *reader, Term term, void *target)
{
    return ((const SourceSpec *)target)->time ||
           fail_on(reader, term, "'%s' is about series, so it belongs beside 'time: COLUMN'", term.key);
}

static const char *const absent_rows[] = {"gap", "zero", NULL};

static bool field_absent(Reader *reader, const Key *key, Term term, void *field)
{
    int index;
    if (!read_choice(reader, term, key->choices, &index))
        return false;
    *(bool *)field = index == 1;
    return true;
}

static bool needs_holdout(Reader *reader, Term term, void *target)
{
    return ((const SourceSpec *)target)->kind == SOURCE_HOLDOUT ||
           fail_on(reader, term, "'%s' says which rows are held out, so it belongs beside 'holdout'",
                   term.key);
}

static bool needs_pictures(Reader *reader, Term term, void *target)
{
    return ((const SourceSpec *)target)->kind == SOURCE_IMAGES ||
           fail_on(reader, term, "'%s' go with a folder of pictures, so they belong beside 'images'",
                   term.key);
}

/* In the order of DateOrder. */
static const char *const date_orders[] = {"auto", "dmy", "mdy", "ymd", NULL};

/* In the order of TooLongRule. */
static const char *const too_long_rules[] = {"error", "cut", "drop", NULL};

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
    {"jsonl", field_file, offsetof(SourceSpec, file), .rule = choose_source},
    {FIELD(SourceSpec, pack, field_boolean), .rule = needs_lines},
    {FIELD(SourceSpec, too_long, field_choice), .choices = too_long_rules, .rule = needs_lines},
    {FIELD(SourceSpec, delimiter, field_character), .choices = delimiter_marks, .rule = needs_table},
    {FIELD(SourceSpec, decimal, field_character), .choices = decimal_marks, .rule = needs_table},
    {FIELD(SourceSpec, date_order, field_choice), .choices = date_orders, .rule = needs_table},
    {FIELD(SourceSpec, sheet, field_text), .rule = needs_table},
    {FIELD(SourceSpec, time, field_text), .rule = needs_table},
    {FIELD(SourceSpec, series, field_texts), .rule = needs_time},
    {FIELD(SourceSpec, frequency, field_text), .rule = needs_time},
    {"absent", field_absent, offsetof(SourceSpec, absent_is_zero), .choices = absent_rows,
     .rule = needs_time},
    {FIELD(SourceSpec, latest, field_text), .rule = needs_holdout},
    {FIELD(SourceSpec, groups, field_text), .rule = needs_holdout},
    {FIELD(SourceSpec, pictures, field_file), .rule = needs_table},
    {FIELD(SourceSpec, masks, field_file), .rule = needs_pictures},
};

static bool any_input_holds_text(const DataSpec *spec)
{
    vec_each (const InputSpec, input, spec->inputs)
        if (input->holds)
            return true;
    return false;
}

static bool choose_source(Reader *reader, Term term, void *target)
{
    SourceSpec *source = target;
    if (source->kind != SOURCE_ABSENT)
        return fail_on(reader, term, "a split has one source, but this has '%s' and '%s'; keep one",
                       source_keys[source->kind - 1].name, term.key);
    do
        source->kind++;
    while (strcmp(source_keys[source->kind - 1].name, term.key) != 0);
    if (source->kind == SOURCE_JSONL && !any_input_holds_text(reader->data))
        source->kind = SOURCE_CSV;
    source->span = term_span(term);
    return true;
}

static bool finish_source(Reader *reader, Term term, void *target)
{
    return term_is_null(term) || ((const SourceSpec *)target)->kind != SOURCE_ABSENT ||
           fail_on(reader, term, "'%s' needs a source, such as csv: FILE or arrays: {INPUT: FILE}", term.key);
}

const Section source_section = {"a split of 'data'", KEYS(source_keys), finish_source};

/* Unless they name columns of their own, the other parts of a text are those of the tokens' columns. */
static void share_text_columns(Arena *arena, DataSpec *spec)
{
    int first = input_holding(spec, HOLDS_TOKENS);
    const InputSpec *tokens = first == NONE ? NULL : &spec->inputs.items[first];
    if (!tokens || (!tokens->columns.count && !reads_table(spec)))
        return;
    vec_each (InputSpec, input, spec->inputs) {
        if (input->holds <= HOLDS_TOKENS || input->columns.count)
            continue;
        for (int k = 0; k < input_column_count(tokens); k++)
            vec_push(arena, &input->columns, input_column(tokens, k));
    }
}

static bool check_series(Reader *reader, const DataSpec *spec)
{
    const SourceSpec *train = &spec->sources[SPLIT_TRAIN], *eval = &spec->sources[SPLIT_EVAL];
    if (eval->time && train->kind == SOURCE_CSV)
        return fail_at(reader->error, eval->span,
                       "'eval' is read as 'train' is, so 'time' and its keys belong only there");
    if (train->time && (eval->latest || eval->groups))
        return fail_at(reader->error, eval->span, "a holdout of series takes the latest times; remove '%s'",
                       eval->latest ? "latest" : "groups");
    vec_each (const InputSpec, input, spec->inputs) {
        bool is_number_or_class = !input->holds && !input->labels.count &&
                                  (input->cell_part <= CELL_MISSING || input_reads_dates(input));
        if (reads_series(spec) && !is_number_or_class)
            return fail_at(reader->error, input->span,
                           "series hold numbers, classes and times, but '%s' is none of these; remove it",
                           input->name);
    }
    return true;
}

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
    const SourceSpec *eval = &sources[SPLIT_EVAL];
    if (eval->latest && eval->groups)
        return fail_at(reader->error, eval->span,
                       "a holdout takes the 'latest' rows or whole 'groups'; keep one");
    if ((eval->latest || eval->groups) && sources[SPLIT_TRAIN].kind != SOURCE_CSV)
        return fail_at(
            reader->error, eval->span,
            "'%s' names a column, but data.train is no table; remove it, or give 'eval' data of its own",
            eval->latest ? "latest" : "groups");
    /* A float input that reads the column of its own name is [1], like any other of one column. */
    vec_each (InputSpec, input, ((DataSpec *)target)->inputs)
        if (reads_table(target) && !input->classes && !input->has_shape && !input->columns.count)
            input->shape = SHAPE(1);
    bool may_read_masks = sources[SPLIT_TRAIN].masks.path || sources[SPLIT_EVAL].masks.path ||
                          sources[SPLIT_TRAIN].kind == SOURCE_ABSENT ||
                          sources[SPLIT_TRAIN].kind == SOURCE_SYNTHETIC;
    vec_each (const InputSpec, input, ((DataSpec *)target)->inputs)
        if (input->void_values.count && (!input->classes || !may_read_masks))
            return fail_at(reader->error, input->span,
                           "'void' is for the classes of `masks`, which '%s' does not get; for other labels, "
                           "give the losses and metrics an `ignore_index`",
                           input->name);
    share_text_columns(reader->arena, target);
    return check_series(reader, target);
}

static const Key data_keys[] = {
    {"train", field_section, offsetof(DataSpec, sources[SPLIT_TRAIN]), .section = &source_section},
    {"eval", field_section, offsetof(DataSpec, sources[SPLIT_EVAL]), .section = &source_section},
};
const Section data_section = {"data", KEYS(data_keys), finish_data};
