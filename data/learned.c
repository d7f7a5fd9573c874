#include "data/learned.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/classes.h"
#include "data/infer_spec.h"
#include "data/name_order.h"
#include "data/quantiles.h"
#include "data/series/memory.h"
#include "data/source.h"
#include "data/standardize.h"

static Json *section_of(Json *learned, const char *key)
{
    Json *section = (Json *)json_member(learned, key);
    return section ? section : json_put(learned, key, json_new_object());
}

static void put_numbers(Json *learned, const char *key, const InputSpec *input, NumberVec numbers)
{
    json_put(section_of(learned, key), input->name, json_new_numbers(numbers.items, numbers.count));
}

Json *learned_to_json(const DataSpec *spec)
{
    Json *learned = json_new_object();
    json_put(learned, "standardize", standardize_to_json(spec));
    vec_each (const InputSpec, input, spec->inputs) {
        if (input->columns.count)
            json_put(section_of(learned, "columns"), input->name, json_new_texts(input->columns));
        if (input->knows_names)
            json_put(section_of(learned, "classes"), input->name,
                     input->class_names.count ? json_new_texts(input->class_names)
                                              : json_new_int(input->classes - input->has_unknown_class));
        for (int k = 0; k < input->date_formats.count; k++)
            json_put(section_of(learned, "dates"), input_column(input, k),
                     json_new_text(input->date_formats.items[k]));
        if (input->missing == MISSING_MEAN)
            put_numbers(learned, "fills", input, input->fills);
        if (input->ranges.count)
            put_numbers(learned, "ranges", input, input->ranges);
        if (input->quantiles.count)
            put_numbers(learned, "quantiles", input, input->quantiles);
    }
    series_put_learned(spec, learned);
    return learned;
}

static bool refuse(const InputSpec *input, const char *what, const char *path, Error *error)
{
    return fail(error, STATUS_FILE,
                "%s holds no %s that fit input '%s'; use weights that were trained with this model", path,
                what, input->name);
}

static bool names_from_json(Arena *arena, const Json *list, StringVec *names)
{
    for (int k = 0; k < json_length(list); k++) {
        const char *name = json_as_text(json_item(list, k));
        if (!name)
            return false;
        vec_push(arena, names, arena_string(arena, name));
    }
    return names->count;
}

static bool restore_classes(Arena *arena, InputSpec *input, const Json *classes, const char *path,
                            Error *error)
{
    StringVec names = {0};
    int64_t count;
    if (!json_as_int(classes, &count))
        count = names_from_json(arena, classes, &names) ? names.count : 0;
    if (count < 1 || count >= INT32_MAX)
        return refuse(input, "class names", path, error);
    if (input->class_origin == CLASSES_AUTO)
        input->classes = count + input->has_unknown_class;
    if (names.count + input->has_unknown_class > input->classes)
        return refuse(input, "class names", path, error);
    input->class_names = names;
    input->knows_names = true;
    return true;
}

StringVec learned_names(Arena *arena, const Json *learned, const char *key, const InputSpec *input)
{
    StringVec names = {0};
    return names_from_json(arena, json_member(json_member(learned, key), input->name), &names)
               ? names
               : (StringVec){0};
}

void learned_restore_dates(Arena *arena, InputSpec *input, const Json *learned)
{
    const Json *formats = json_member(learned, "dates");
    if (!formats || !input_reads_dates(input) || input->has_patterns)
        return;
    input->date_formats = (StringVec){0};
    for (int k = 0; k < input_column_count(input); k++) {
        const char *format = json_as_text(json_member(formats, input_column(input, k)));
        vec_push(arena, &input->date_formats, arena_string(arena, format ? format : ""));
    }
}

bool learned_restore_names(Arena *arena, DataSpec *spec, const Json *learned, const char *path, Error *error)
{
    vec_each (InputSpec, input, spec->inputs) {
        const Json *classes = json_member(json_member(learned, "classes"), input->name);
        StringVec columns = learned_names(arena, learned, "columns", input);
        if (input->has_patterns && json_member(json_member(learned, "columns"), input->name)) {
            if (!columns.count)
                return refuse(input, "columns", path, error);
            if (!input_set_columns(input, columns, path, error))
                return false;
        }
        if (input->classes && !input->knows_names && classes &&
            !restore_classes(arena, input, classes, path, error))
            return false;
        input->is_reordered |= order_columns_as(arena, input, columns);
        input->is_reordered |=
            order_classes_as(arena, input, learned_names(arena, learned, "classes", input));
        learned_restore_dates(arena, input, learned);
    }
    return series_restore(arena, spec, learned, path, error);
}

static bool wants_fills(const DataSpec *spec, const bool *needed, int input)
{
    return spec->inputs.items[input].missing == MISSING_MEAN && (!needed || needed[input]);
}

bool statistics_are_wanted(const DataSpec *spec, const bool *needed)
{
    for (int k = 0; k < spec->inputs.count; k++) {
        const InputSpec *input = &spec->inputs.items[k];
        if (wants_fills(spec, needed, k) || ((input->is_quantile || input->clamp) && (!needed || needed[k])))
            return true;
    }
    return standardize_is_wanted(spec, needed);
}

static bool learn_fills(Arena *arena, InputSpec *input, int index, const Dataset *training, Error *error)
{
    int width = (int)shape_elements(input->shape);
    void *scratch = allocate(1, dataset_scratch_size(training));
    double *sums = arena_new(arena, double, width), *values = allocate(width, sizeof *values);
    int64_t *counts = allocate(width, sizeof *counts);
    for (int64_t row = 0; row < dataset_rows(training); row++) {
        scalars_to_doubles(dataset_read_raw(training, index, row, scratch), 0, width, values);
        for (int k = 0; k < width; k++) {
            sums[k] += isnan(values[k]) ? 0 : values[k];
            counts[k] += !isnan(values[k]);
        }
    }
    int known = 0;
    for (; known < width && counts[known]; known++)
        sums[known] /= (double)counts[known];
    input->fills = (NumberVec){sums, width, width};
    free(counts);
    free(values);
    free(scratch);
    return known == width ||
           fail(error, STATUS_FILE,
                "column '%s' is empty in every training row, so it has no mean; take it out of input '%s'",
                input_column(input, known / (int)input_step_count(input)), input->name);
}

bool statistics_learn(Arena *arena, DataSpec *spec, const Dataset *training, Error *error)
{
    for (int k = 0; k < spec->inputs.count; k++)
        if (wants_fills(spec, NULL, k) && dataset_has_input(training, k) &&
            !learn_fills(arena, &spec->inputs.items[k], k, training, error))
            return false;
    for (int k = 0; k < spec->inputs.count; k++)
        if (range_is_learned(spec, &spec->inputs.items[k]) && dataset_has_input(training, k))
            quantiles_learn(arena, &spec->inputs.items[k], k, training);
    standardize_learn(arena, spec, training);
    return dataset_check_reads(training, error);
}

static NumberVec learned_numbers(Arena *arena, const Json *learned, const char *key, const InputSpec *input)
{
    const Json *list = json_member(json_member(learned, key), input->name);
    NumberVec numbers = {0};
    for (double number; json_as_number(json_item(list, numbers.count), &number);)
        vec_push(arena, &numbers, number);
    return numbers;
}

/* An input that is not needed takes what there is, since predictions are given in a target's units. */
static bool restore_quantiles(Arena *arena, InputSpec *input, bool is_needed, const Json *learned,
                              const char *path, Error *error)
{
    input->ranges = learned_numbers(arena, learned, "ranges", input);
    if (input->is_quantile)
        input->quantiles = learned_numbers(arena, learned, "quantiles", input);
    bool is_whole = (!input->clamp || input->ranges.count) && (!input->is_quantile || input->quantiles.count);
    if (quantiles_are_sound(input) && is_whole)
        return true;
    input->ranges = input->quantiles = (NumberVec){0};
    return !is_needed || (!input->clamp && !input->is_quantile) ||
           refuse(input, input->is_quantile ? "quantiles" : "ranges", path, error);
}

bool statistics_restore(Arena *arena, DataSpec *spec, const bool *needed, const Json *learned,
                        const char *path, Error *error)
{
    for (int k = 0; k < spec->inputs.count; k++) {
        InputSpec *input = &spec->inputs.items[k];
        if (!restore_quantiles(arena, input, !needed || needed[k], learned, path, error))
            return false;
        if (!wants_fills(spec, needed, k))
            continue;
        input->fills = learned_numbers(arena, learned, "fills", input);
        if (input->fills.count != shape_elements(input->shape))
            return refuse(input, "means for empty cells", path, error);
    }
    return standardize_restore(arena, spec, needed, json_member(learned, "standardize"), path, error);
}
