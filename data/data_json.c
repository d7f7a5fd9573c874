#include "data/data_json.h"

#include <string.h>

#include "data/quantiles.h"

/* Far above any real sample, and low enough that a peer cannot ask for terabytes of scratch memory. */
enum { MOST_SAMPLE_VALUES = 1 << 28 };

#define SOURCE(member) FIELD_OF(SourceSpec, member)

/* Resuming compares sources by the rows that they give. */
static const Field source_fields[] = {
    {SOURCE(kind), .highest = SOURCE_KIND_COUNT - 1},
    {SOURCE(synthetic_rows)},
    {SOURCE(holdout)},
    {SOURCE(file.path)},
    {SOURCE(delimiter), .highest = '~'},
    {SOURCE(decimal), .highest = '.'},
    {SOURCE(date_order), .highest = DATE_ORDER_YMD},
    {SOURCE(sheet)},
    {SOURCE(time)},
    {SOURCE(series)},
    {SOURCE(absent_is_zero)},
    {SOURCE(frequency)},
    {SOURCE(has_last_trained)},
    {SOURCE(last_trained)},
    {SOURCE(latest)},
    {SOURCE(groups)},
    {SOURCE(pictures.path)},
    {SOURCE(masks.path)},
    {SOURCE(pack)},
    {SOURCE(too_long), .highest = TOO_LONG_DROP},
    {SOURCE(keeps_every_row)},
    {SOURCE(has_format1_rows)},
    {SOURCE(trained_tokens), .highest = INT64_MAX / 2},
};

static Json *path_to_json(const char *path)
{
    return json_new_text(path ? path : "");
}

static Json *list_to_json(FieldType type, const void *member)
{
    const NumberVec *numbers = member;
    if (type == FIELD_TEXTS)
        return json_new_texts(*(const StringVec *)member);
    if (type == FIELD_NUMBERS)
        return json_new_numbers(numbers->items, numbers->count);
    const Shape *shape = member;
    Json *list = json_new_array();
    for (int k = 0; k < shape->rank; k++)
        json_push(list, json_new_int(shape->dims[k]));
    return list;
}

static Json *field_to_json(const Field *field, const void *owner)
{
    const void *member = field_in(field, owner);
    if (field->type == FIELD_NUMBER)
        return json_new_number(*(const double *)member);
    if (field->type == FIELD_TEXT)
        return path_to_json(*(const char *const *)member);
    if (field->type >= FIELD_TEXTS)
        return list_to_json(field->type, member);
    return json_new_int(field_get_integer(field, owner));
}

static Json *fields_to_json(const Field *fields, int count, const void *owner)
{
    Json *object = json_new_object();
    for (const Field *field = fields; field < fields + count; field++)
        json_put(object, field->name, field_to_json(field, owner));
    return object;
}

static bool needs_tokenizer(const SourceSpec *source)
{
    return source->kind == SOURCE_JSONL || source->kind == SOURCE_TEXT || source->kind == SOURCE_CSV;
}

static Json *processor_files_to_json(const ProcessorFiles *files)
{
    Json *json = json_new_object();
    json_put(json, "source", path_to_json(files->source));
    for (int k = 0; k < PROCESSOR_FILE_COUNT; k++)
        if (files->texts[k])
            json_put(json, processor_file_names[k], json_new_text(files->texts[k]));
    return json;
}

bool processor_files_from_json(const Json *json, ProcessorFiles *files)
{
    const Json *given = json_member(json, "processor");
    files->source = json_as_text(json_member(given, "source"));
    for (int k = 0; k < PROCESSOR_FILE_COUNT; k++)
        files->texts[k] = json_as_text(json_member(given, processor_file_names[k]));
    return files->source && files->texts[FILE_TOKENIZER];
}

Json *data_spec_to_json(const DataSpec *spec)
{
    Json *json = json_new_object(), *inputs = json_put(json, "inputs", json_new_array());
    vec_each (const InputSpec, input, spec->inputs)
        json_push(inputs, fields_to_json(input_fields, input_field_count, input));
    Json *sources = json_put(json, "sources", json_new_array());
    for (const SourceSpec *source = spec->sources; source < spec->sources + SPLIT_COUNT; source++) {
        Json *object = json_push(sources, fields_to_json(source_fields, COUNT_OF(source_fields), source));
        Json *arrays = json_put(object, "arrays", json_new_array());
        Json *members = json_put(object, "member", json_new_array());
        for (int k = 0; source->kind == SOURCE_ARRAYS && k < spec->inputs.count; k++) {
            json_push(arrays, path_to_json(source->arrays[k].path));
            json_push(members, path_to_json(source->arrays[k].member));
        }
    }
    if (spec->processor &&
        (needs_tokenizer(&spec->sources[SPLIT_TRAIN]) || needs_tokenizer(&spec->sources[SPLIT_EVAL])))
        json_put(json, "processor", processor_files_to_json(&spec->processor->files));
    return json;
}

/* An empty text stands for NULL. */
static bool text_from_json(Arena *arena, const Json *json, const char **text)
{
    const char *given = json_as_text(json);
    *text = given && *given ? arena_string(arena, given) : NULL;
    return given != NULL;
}

static bool item_from_json(Arena *arena, FieldType type, const Json *item, void *field)
{
    if (type == FIELD_SHAPE) {
        Shape *shape = field;
        int64_t *size = &shape->dims[shape->rank++];
        return shape->rank < MAX_RANK && json_as_int(item, size) && *size >= 1 && *size <= MOST_SAMPLE_VALUES;
    }
    double number;
    if (type == FIELD_NUMBERS && json_as_number(item, &number))
        vec_push(arena, (NumberVec *)field, number);
    else if (type == FIELD_TEXTS && json_as_text(item))
        vec_push(arena, (StringVec *)field, arena_string(arena, json_as_text(item)));
    else
        return false;
    return true;
}

static bool field_from_json(Arena *arena, const Field *field, const Json *json, void *owner)
{
    void *target = (char *)owner + field->offset;
    if (field->type == FIELD_NUMBER)
        return json_as_number(json, target);
    if (field->type == FIELD_TEXT)
        return text_from_json(arena, json, target);
    if (field->type >= FIELD_TEXTS) {
        for (int k = 0; k < json_length(json); k++)
            if (!item_from_json(arena, field->type, json_item(json, k), target))
                return false;
        return json_length(json) != NONE;
    }
    int64_t whole;
    if (!json_as_int(json, &whole) || whole < field->lowest || whole > field_highest(field))
        return false;
    field_set_integer(field, owner, whole);
    return true;
}

/* These give the key that is wrong, or NULL. */

static const char *fields_from_json(Arena *arena, const Field *fields, int count, const Json *object,
                                    void *owner)
{
    for (const Field *field = fields; field < fields + count; field++)
        if (!field_from_json(arena, field, json_member(object, field->name), owner))
            return field->name;
    return NULL;
}

static bool fits_channels(const InputSpec *input, NumberVec numbers)
{
    return numbers.count == 1 || (input->shape.rank && numbers.count == input->shape.dims[0]);
}

static bool is_colour(NumberVec numbers)
{
    vec_each (const double, number, numbers)
        if (!(*number >= 0 && *number <= UINT8_MAX))
            return false;
    return numbers.count <= 1 || numbers.count == 3;
}

static bool steps_fit(const InputSpec *input)
{
    vec_each (const double, step, input->steps)
        if (!(*step >= -FARTHEST_STEP && *step <= FARTHEST_STEP))
            return false;
    return !input->steps.count ||
           input_step_count(input) * input_column_count(input) == shape_elements(input->shape);
}

static const char *input_from_json(Arena *arena, const Json *json, InputSpec *input)
{
    const char *wrong = fields_from_json(arena, input_fields, input_field_count, json, input);
    if (wrong || !input->name)
        return wrong ? wrong : "name";
    int64_t elements = shape_elements(input->shape);
    if (elements > MOST_SAMPLE_VALUES)
        return "shape";
    if (input->class_names.count + input->has_unknown_class > input->classes)
        return "classes";
    if (input_reads_dates(input) &&
        input->classes != date_part_classes(input->cell_part) + input->has_unknown_class)
        return "cell_part";
    if (input->holds && (!input->classes || input->shape.rank != 1 || input->columns.count > 2))
        return "holds";
    if (input->cell_part == CELL_WORDS && (input->classes < 2 || input->shape.rank != 1))
        return "cell_part";
    if (!quantiles_are_sound(input))
        return "quantiles";
    if (!steps_fit(input))
        return "steps";
    if (input->labels.count && (input->classes || input->cell_part || elements != input->labels.count))
        return "labels";
    if (!fits_channels(input, input->mean))
        return "mean";
    bool divides = fits_channels(input, input->std);
    vec_each (const double, deviation, input->std)
        divides &= *deviation != 0;
    if (!divides)
        return "std";
    bool takes_number = input->missing == MISSING_MEAN || input->missing == MISSING_NUMBER;
    if (input->missing == MISSING_UNKNOWN ? !input->has_unknown_class && !input->holds
                                          : takes_number && input->classes)
        return "missing";
    if (input->fills.count && (!takes_number || (input->fills.count > 1 && input->fills.count != elements)))
        return "fills";
    if (!is_colour(input->background))
        return "background";
    bool is_picture = !input->classes && input->shape.rank == 3;
    return input_is_augmented(input) && !is_picture ? "augment" : NULL;
}

static const char *source_from_json(Arena *arena, const Json *json, DataSpec *spec, Split split)
{
    SourceSpec *source = &spec->sources[split];
    const char *wrong = fields_from_json(arena, source_fields, COUNT_OF(source_fields), json, source);
    if (wrong)
        return wrong;
    if (source->kind == SOURCE_ARRAYS) {
        source->arrays = arena_new(arena, DataFile, spec->inputs.count);
        for (int k = 0; k < spec->inputs.count; k++)
            if (!text_from_json(arena, json_item(json_member(json, "arrays"), k), &source->arrays[k].path) ||
                !text_from_json(arena, json_item(json_member(json, "member"), k), &source->arrays[k].member))
                return "arrays";
    }
    if (source->kind == SOURCE_SYNTHETIC && !source->synthetic_rows)
        return "synthetic_rows";
    if (source->kind == SOURCE_HOLDOUT &&
        (split != SPLIT_EVAL || source->holdout <= 0 || source->holdout >= 1))
        return "holdout";
    if (source->kind >= SOURCE_CSV && !source->file.path)
        return "file.path";
    if (source->masks.path && source->kind != SOURCE_IMAGES)
        return "masks.path";
    if (source->delimiter && strchr("\"\r\n", source->delimiter))
        return "delimiter";
    return source->decimal && !strchr(".,", source->decimal) ? "decimal" : NULL;
}

bool data_spec_from_json(Arena *arena, const Json *json, DataSpec *spec, Error *error)
{
    *spec = (DataSpec){0};
    const Json *inputs = json_member(json, "inputs"), *sources = json_member(json, "sources");
    const char *wrong = json_length(inputs) < 1 ? "inputs" : NULL;
    for (int k = 0; !wrong && k < json_length(inputs); k++) {
        vec_push(arena, &spec->inputs, (InputSpec){0});
        wrong = input_from_json(arena, json_item(inputs, k), &vec_last(spec->inputs));
    }
    for (int split = 0; !wrong && split < SPLIT_COUNT; split++)
        wrong = source_from_json(arena, json_item(sources, split), spec, split);
    return !wrong ||
           fail(error, STATUS_DEVICE,
                "the description of the data has a wrong '%s'; run the same dfrun on every rank", wrong);
}

DataFileVec data_spec_files(Arena *arena, DataSpec *spec, Split split, const bool *needed)
{
    SourceSpec *source = &spec->sources[holds_out(spec) ? SPLIT_TRAIN : split];
    DataFileVec files = {0};
    if (source->kind >= SOURCE_CSV)
        vec_push(arena, &files, &source->file);
    if (source->masks.path)
        vec_push(arena, &files, &source->masks);
    if (source->pictures.path)
        vec_push(arena, &files, &source->pictures);
    if (source->kind != SOURCE_ARRAYS)
        return files;
    bool any_is_needed = !needed;
    for (int k = 0; needed && k < spec->inputs.count; k++)
        any_is_needed |= needed[k];
    /* With no input needed, the first still says how many rows there are. */
    for (int k = 0; k < spec->inputs.count; k++)
        if ((any_is_needed ? !needed || needed[k] : !k) && source->arrays[k].path)
            vec_push(arena, &files, &source->arrays[k]);
    return files;
}
