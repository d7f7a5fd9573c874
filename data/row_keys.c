#include "data/row_keys.h"

#include <stdlib.h>

#include "data/sample.h"

uint64_t hash_row(RowSource *source, const DataSpec *spec, InputRole role, int64_t row, uint64_t hash,
                  void *scratch)
{
    for (int k = 0; k < spec->inputs.count; k++) {
        const InputSpec *input = &spec->inputs.items[k];
        if (input->role != role)
            continue;
        if (source_pictures(source, k)) {
            hash = mix64(hash ^ picture_files_digest(source->pictures[k], row));
        } else if (source->digest_text && input->holds) {
            /* The other parts follow from the tokens. */
            hash = input->holds == HOLDS_TOKENS ? mix64(hash ^ source->digest_text(source, k, row)) : hash;
        } else {
            Scalars raw = source->read(source, k, row, scratch);
            hash = hash_bytes(hash, raw.bytes, shape_elements(input->shape) * scalar_size(raw.type));
        }
    }
    return hash;
}

size_t hash_row_scratch_size(const DataSpec *spec)
{
    int64_t largest = 1;
    vec_each (const InputSpec, input, spec->inputs)
        largest = max_i64(largest, input->role == INPUT_UNUSED ? 0 : sample_buffer_size(input));
    return (size_t)largest;
}

/* Cleaning a table changes its features, but seldom its targets. Those of other data are often sorted. */
static uint64_t hash_targets(RowSource *source, const DataSpec *spec, void *scratch)
{
    uint64_t hash = 0;
    /* Windows overlap, so that would read each cell many times over. */
    bool has_own_rows = spec->sources[SPLIT_TRAIN].kind == SOURCE_CSV && !reads_series(spec);
    for (int64_t row = 0; has_own_rows && row < source->rows; row++)
        hash = hash_row(source, spec, INPUT_TARGET, row, hash, scratch);
    return hash;
}

RowSample sample_rows(RowSource *source, const DataSpec *spec)
{
    void *scratch = allocate(1, hash_row_scratch_size(spec));
    RowSample sample = {.count = (int)min_i64(source->rows, MOST_ROW_KEYS),
                        .targets = hash_targets(source, spec, scratch)};
    for (int k = 0; k < sample.count; k++)
        sample.keys[k] = hash_row(source, spec, INPUT_FEATURE, k * source->rows / sample.count, 0, scratch);
    free(scratch);
    return sample;
}

/* One shared key proves nothing: any two sets may have a blank row. */
bool meets_sample(RowSource *source, const DataSpec *spec, const RowSample *sample)
{
    void *scratch = allocate(1, hash_row_scratch_size(spec));
    bool meets = sample->targets && sample->targets == hash_targets(source, spec, scratch), has_one = false;
    uint64_t first = 0;
    for (int64_t row = 0; !meets && row < source->rows; row++) {
        uint64_t key = hash_row(source, spec, INPUT_FEATURE, row, 0, scratch);
        for (int k = 0; k < sample->count; k++) {
            if (sample->keys[k] != key)
                continue;
            meets = has_one && key != first;
            has_one = true;
            first = meets ? first : key;
        }
    }
    free(scratch);
    return meets;
}
