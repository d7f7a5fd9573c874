#include "io/dataset.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "io/augment.h"
#include "io/permutation.h"
#include "io/sample.h"
#include "io/source.h"

enum { FINGERPRINT_BYTES = 256 << 20 };

static RowSource *(*const openers[])(const SourceRequest *request, Error *error) = {
    [SOURCE_ARRAYS] = open_arrays,
    [SOURCE_SYNTHETIC] = open_synthetic,
};

/* An open source, which under `holdout` may serve both splits. */
typedef struct {
    RowSource *source;
    atomic_int users;
    /* Under `holdout`, the source's rows: the training ones, then those held out, each in file order. */
    int64_t *partition;
    int64_t training_rows;
} SharedSource;

struct Dataset {
    const DataSpec *spec;
    SharedSource *shared;
    const int64_t *source_rows; /* NULL: all of them */
    int64_t rows;
    bool needed[];
};

static bool holds_out(const DataSpec *spec)
{
    return spec->sources[SPLIT_EVAL].kind == SOURCE_HOLDOUT;
}

/* The seed plays no part, so runs that differ in it are judged on the same rows. */
static bool hold_out(SharedSource *shared, const SourceSpec *holdout, Error *error)
{
    int64_t rows = shared->source->rows, held = max_i64(llround(holdout->holdout * (double)rows), 1);
    if (held >= rows) {
        error_set_at(error, STATUS_FILE, holdout->span,
                     "a holdout of %g leaves none of the %s row%s to train on; lower it, or add data",
                     holdout->holdout, format_count(rows).text, plural(rows));
        return false;
    }
    shared->partition = calloc(rows, sizeof *shared->partition);
    if (!shared->partition)
        return fail(error, STATUS_DEVICE, "not enough memory for a holdout from %s rows",
                    format_count(rows).text);
    shared->training_rows = rows - held;
    RandomKey key = random_key(0, "holdout");
    for (int64_t row = 0, next_training = 0, next_held = shared->training_rows; row < rows; row++)
        shared->partition[permuted_index(key, row, rows) < held ? next_held++ : next_training++] = row;
    return true;
}

static void release_source(SharedSource *shared)
{
    if (!shared || atomic_fetch_sub(&shared->users, 1) > 1)
        return;
    shared->source->close(shared->source);
    free(shared->partition);
    free(shared);
}

static SharedSource *open_source(const DatasetOptions *options, const bool *needed, Error *error)
{
    const DataSpec *spec = options->spec;
    SourceRequest request = {spec, holds_out(spec) ? SPLIT_TRAIN : options->split, needed, options->seed};
    const SourceSpec *named = &spec->sources[request.split];
    if (named->kind >= COUNT_OF(openers) || !openers[named->kind]) {
        error_set_at(error, STATUS_USAGE, spec->sources[options->split].span,
                     "the model has no %s; add one, such as {arrays: {INPUT: FILE}}",
                     split_key(request.split));
        return NULL;
    }
    RowSource *source = openers[named->kind](&request, error);
    if (!source)
        return NULL;
    SharedSource *shared = allocate(1, sizeof *shared);
    shared->source = source;
    atomic_init(&shared->users, 1);
    if (!holds_out(spec) || hold_out(shared, &spec->sources[SPLIT_EVAL], error))
        return shared;
    release_source(shared);
    return NULL;
}

static bool can_share(const Dataset *dataset, const Dataset *sibling)
{
    if (!sibling || sibling->spec != dataset->spec || !holds_out(dataset->spec))
        return false;
    for (int k = 0; k < dataset->spec->inputs.count; k++)
        if (dataset->needed[k] && !sibling->needed[k])
            return false;
    return true;
}

Dataset *dataset_open(const DatasetOptions *options, Error *error)
{
    int input_count = options->spec->inputs.count;
    Dataset *dataset = allocate(1, sizeof *dataset + input_count * sizeof *dataset->needed);
    dataset->spec = options->spec;
    bool any_is_needed = false;
    for (int k = 0; k < input_count; k++) {
        dataset->needed[k] = !options->needed || options->needed[k];
        any_is_needed |= dataset->needed[k];
    }
    /* Even then something must say how many rows there are. */
    if (!any_is_needed && input_count)
        dataset->needed[0] = true;

    SharedSource *shared;
    if (can_share(dataset, options->sibling)) {
        shared = options->sibling->shared;
        atomic_fetch_add(&shared->users, 1);
    } else if (!(shared = open_source(options, dataset->needed, error))) {
        free(dataset);
        return NULL;
    }
    dataset->shared = shared;
    dataset->rows = shared->source->rows;
    if (shared->partition) {
        bool is_training = options->split == SPLIT_TRAIN;
        dataset->source_rows = shared->partition + (is_training ? 0 : shared->training_rows);
        dataset->rows = is_training ? shared->training_rows : dataset->rows - shared->training_rows;
    }
    return dataset;
}

void dataset_close(Dataset *dataset)
{
    if (dataset)
        release_source(dataset->shared);
    free(dataset);
}

int64_t dataset_rows(const Dataset *dataset)
{
    return dataset->rows;
}

const DataSpec *dataset_spec(const Dataset *dataset)
{
    return dataset->spec;
}

bool dataset_has_input(const Dataset *dataset, int input)
{
    return dataset->needed[input];
}

/* Augmentation goes back and forth between two buffers. */
size_t dataset_scratch_size(const Dataset *dataset)
{
    int64_t largest = 0;
    for (int k = 0; k < dataset->spec->inputs.count; k++)
        if (dataset->needed[k])
            largest = max_i64(largest, sample_buffer_size(&dataset->spec->inputs.items[k]));
    return 2 * largest;
}

static int64_t source_row(const Dataset *dataset, int64_t row)
{
    return dataset->source_rows ? dataset->source_rows[row] : row;
}

void dataset_prefetch(const Dataset *dataset, int input, int64_t row)
{
    const RowSource *source = dataset->shared->source;
    if (source->prefetch)
        source->prefetch(source, input, source_row(dataset, row));
}

Scalars dataset_read_raw(const Dataset *dataset, int input, int64_t row, void *scratch)
{
    const RowSource *source = dataset->shared->source;
    return source->read(source, input, source_row(dataset, row), scratch);
}

void dataset_read(const Dataset *dataset, int input, int64_t row, const RandomKey *draw, void *scratch,
                  void *destination)
{
    const InputSpec *spec = &dataset->spec->inputs.items[input];
    Scalars raw = dataset_read_raw(dataset, input, row, scratch);
    sample_convert(spec, draw ? augment_sample(spec, raw, *draw, scratch) : raw, destination);
}

static uint64_t hash_input(const Dataset *dataset, int input, uint64_t hash, void *scratch)
{
    size_t size = shape_elements(dataset->spec->inputs.items[input].shape) *
                  scalar_size(dataset_read_raw(dataset, input, 0, scratch).type);
    int64_t step = divide_up(dataset->rows, max_i64(FINGERPRINT_BYTES / size, 1));
    for (int64_t row = 0; row < dataset->rows; row += step)
        hash = hash_bytes(hash, dataset_read_raw(dataset, input, row, scratch).bytes, size);
    return hash;
}

uint64_t dataset_fingerprint(const Dataset *dataset)
{
    void *scratch = allocate(1, dataset_scratch_size(dataset));
    uint64_t hash = mix64(dataset->rows);
    for (int k = 0; k < dataset->spec->inputs.count; k++)
        if (dataset->needed[k])
            hash = hash_input(dataset, k, hash, scratch);
    free(scratch);
    return hash;
}

uint64_t dataset_input_fingerprint(const Dataset *dataset, int input)
{
    void *scratch = allocate(1, dataset_scratch_size(dataset));
    uint64_t hash = hash_input(dataset, input, mix64(dataset->rows), scratch);
    free(scratch);
    return hash;
}
