#include "tests/data/tables.h"

#include <string.h>

#include "tests/support/scratch.h"

DataSpec *table_spec(const char *text)
{
    DataSpec *spec = new_spec();
    spec->sources[SPLIT_TRAIN].kind = SOURCE_CSV;
    spec->sources[SPLIT_TRAIN].file.path = scratch_text("t.csv", text);
    return spec;
}

StringVec split_names(const char *names)
{
    StringVec list = {0};
    for (size_t length; *names; names += length + (names[length] == '|')) {
        length = strcspn(names, "|");
        vec_push(test_arena(), &list, arena_copy(test_arena(), names, length));
    }
    return list;
}

InputSpec *add_columns(DataSpec *spec, const char *name, const char *columns, int64_t classes)
{
    StringVec list = split_names(columns);
    InputSpec *input = add_input(spec, name, SHAPE(list.count), classes, NULL);
    input->columns = list;
    input->has_patterns = strchr(columns, '*');
    return input;
}

const char *read_rows(const DataSpec *spec, Split split, int input)
{
    Error error;
    Dataset *dataset = dataset_open(&(DatasetOptions){spec, split, .notes = &test_notes}, &error);
    if (!dataset)
        return arena_printf(test_arena(), "%s: %s %s", error.where, error.message, error.detail);
    const InputSpec *described = &spec->inputs.items[input];
    Text text = {0};
    for (int64_t row = 0; row < dataset_rows(dataset); row++) {
        const void *sample = read_sample(dataset, input, row, NULL);
        for (int64_t k = 0; k < shape_elements(described->shape); k++)
            text_printf(&text, "%s%.7g",
                        k     ? " "
                        : row ? "; "
                              : "",
                        described->classes ? (double)((const int32_t *)sample)[k]
                                           : ((const float *)sample)[k]);
    }
    const char *rows = arena_string(test_arena(), text_string(&text));
    text_free(&text);
    dataset_close(dataset);
    return rows;
}
