#include "tests/fuzz/samples.h"

#include <stdlib.h>
#include <string.h>

#include "tests/fuzz/targets.h"

enum { MOST_ROWS = 64 };

static void check_labels(const InputSpec *input, const int32_t *labels)
{
    for (int64_t k = 0; k < shape_elements(input->shape); k++)
        REQUIRE((labels[k] >= 0 && labels[k] < input->classes) ||
                    (input->has_ignored_label && labels[k] == input->ignored_label),
                NULL);
}

static void read_input(const Dataset *dataset, int index, int64_t rows, void *scratch)
{
    const InputSpec *input = &dataset_spec(dataset)->inputs.items[index];
    void *sample = allocate((size_t)shape_elements(input->shape), type_size(input_type(input)));
    for (int64_t row = 0; row < rows; row++) {
        RandomKey draw = (RandomKey)row;
        dataset_read(dataset, index, row, row % 2 ? &draw : NULL, scratch, sample);
        if (input->classes && !dataset_row_has_gap(dataset, row))
            check_labels(input, sample);
    }
    free(sample);
}

void read_samples(const Dataset *dataset)
{
    dataset_fingerprint(dataset);
    int64_t rows = min_i64(dataset_rows(dataset), MOST_ROWS);
    REQUIRE(rows > 0, NULL);
    void *scratch = allocate(1, dataset_scratch_size(dataset));
    for (int index = 0; index < dataset_spec(dataset)->inputs.count; index++)
        if (dataset_has_input(dataset, index))
            read_input(dataset, index, rows, scratch);
    free(scratch);
    for (int tag = 0; tag < dataset_tag_names(dataset).count; tag++)
        for (int64_t row = 0; row < rows; row++)
            REQUIRE(strlen(dataset_tag(dataset, row, tag)) < INT32_MAX, NULL);
}
