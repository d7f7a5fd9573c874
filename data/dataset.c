#include "data/dataset.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "data/holdout.h"
#include "data/permutation.h"
#include "data/pictures/augment.h"
#include "data/pictures/colour_jitter.h"
#include "data/row_keys.h"
#include "data/sample.h"
#include "data/source.h"

enum { FORMAT1_FINGERPRINT_BYTES = 256 << 20 };

static RowSource *open_table(const SourceRequest *request, Error *error)
{
    if (reads_series(request->spec))
        return open_series(request, error);
    vec_each (const InputSpec, input, request->spec->inputs) {
        if (!input->steps.count)
            continue;
        error_set_at(error, STATUS_USAGE, input->span,
                     "'%s' has 'steps', so the table needs an order; add 'time: COLUMN' beside 'csv'",
                     input->name);
        return NULL;
    }
    return open_csv(request, error);
}

static RowSource *(*const openers[])(const SourceRequest *request, Error *error) = {
    [SOURCE_ARRAYS] = open_arrays, [SOURCE_SYNTHETIC] = open_synthetic, [SOURCE_CSV] = open_table,
    [SOURCE_IMAGES] = open_images, [SOURCE_TEXT] = open_tokens,         [SOURCE_TOKENS] = open_tokens,
    [SOURCE_JSONL] = open_jsonl,
};

/* An open source, which under `holdout` may serve both splits. */
typedef struct {
    RowSource *source;
    atomic_int users;
    Holdout holdout; /* zeroed without one */
} SharedSource;

struct Dataset {
    const DataSpec *spec;
    SharedSource *shared;
    RowSource *source; /* the shared one, or this split's own layout of it */
    RowSelection rows; /* of `source` */
    bool needed[];
};

static void release_source(SharedSource *shared)
{
    if (!shared || atomic_fetch_sub(&shared->users, 1) > 1)
        return;
    shared->source->close(shared->source);
    free(shared->holdout.partition);
    free(shared);
}

static SharedSource *open_source(const DatasetOptions *options, const bool *needed, Error *error)
{
    const DataSpec *spec = options->spec;
    SourceRequest request = {spec, holds_out(spec) ? SPLIT_TRAIN : options->split, .options = options};
    const SourceSpec *named = &spec->sources[request.split];
    if (named->kind >= COUNT_OF(openers) || !openers[named->kind]) {
        error_set_at(
            error, STATUS_USAGE, spec->sources[options->split].span,
            "the model has no %s; add one, such as {csv: FILE}, {images: FOLDER} or {arrays: {INPUT: FILE}}",
            split_key(request.split));
        return NULL;
    }
    bool splits = holds_out(spec) && !options->ignores_holdout;
    bool *opened = allocate(spec->inputs.count, sizeof *opened);
    for (int k = 0; k < spec->inputs.count; k++)
        opened[k] = needed[k] || (splits && holdout_reads(options, k));
    request.needed = opened;
    RowSource *source = (named->masks.path ? open_masked_images : openers[named->kind])(&request, error);
    free(opened);
    if (!source)
        return NULL;
    SharedSource *shared = allocate(1, sizeof *shared);
    shared->source = source;
    atomic_init(&shared->users, 1);
    if (!splits || holdout_choose(source, options, &shared->holdout, error))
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

static RowSelection rows_of_split(const SharedSource *shared, Split split)
{
    const Holdout *holdout = &shared->holdout;
    int64_t training = holdout->training_rows, all = shared->source->rows;
    if (!training)
        return (RowSelection){.count = all};
    if (split == SPLIT_TRAIN)
        return (RowSelection){holdout->partition, 0, training};
    return (RowSelection){holdout->partition ? holdout->partition + training : NULL, training,
                          all - training};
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
    /* If no input is needed, one array is still opened, for the number of rows. */
    const SourceSpec *named =
        &options->spec->sources[holds_out(options->spec) ? SPLIT_TRAIN : options->split];
    if (!any_is_needed && input_count && named->kind < SOURCE_CSV)
        dataset->needed[0] = true;

    SharedSource *shared;
    if (can_share(dataset, options->sibling)) {
        shared = options->sibling->shared;
        atomic_fetch_add(&shared->users, 1);
    } else {
        shared = open_source(options, dataset->needed, error);
    }
    if (!shared) {
        free(dataset);
        return NULL;
    }
    dataset->shared = shared;
    dataset->source = shared->source;
    dataset->rows = rows_of_split(shared, options->split);
    if (!shared->source->lay_out)
        return dataset;
    dataset->source = shared->source->lay_out(shared->source, dataset->rows, error);
    if (!dataset->source) {
        dataset_close(dataset);
        return NULL;
    }
    dataset->rows = (RowSelection){.count = dataset->source->rows};
    return dataset;
}

Dataset *dataset_of_source(const DataSpec *spec, int input, RowSource *source)
{
    Dataset *dataset = allocate(1, sizeof *dataset + spec->inputs.count * sizeof *dataset->needed);
    *dataset = (Dataset){spec, allocate(1, sizeof(SharedSource)), source, {.count = source->rows}};
    dataset->shared->source = source;
    atomic_init(&dataset->shared->users, 1);
    dataset->needed[input] = true;
    return dataset;
}

void dataset_close(Dataset *dataset)
{
    if (!dataset)
        return;
    if (dataset->source && dataset->source != dataset->shared->source)
        dataset->source->close(dataset->source);
    release_source(dataset->shared);
    free(dataset);
}

int64_t dataset_rows(const Dataset *dataset)
{
    return dataset->rows.count;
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
    return 2 * max_i64(largest, 1);
}

static int64_t source_row(const Dataset *dataset, int64_t row)
{
    return selected_row(dataset->rows, row);
}

StringVec dataset_tag_names(const Dataset *dataset)
{
    return dataset->source->tag_names;
}

const char *dataset_tag(const Dataset *dataset, int64_t row, int tag)
{
    const RowSource *source = dataset->source;
    return source->tag(source, source_row(dataset, row), tag);
}

bool dataset_has_steps(const Dataset *dataset)
{
    return dataset->source->step_tag != NULL;
}

const char *dataset_step_tag(const Dataset *dataset, int64_t row, int64_t step, int tag)
{
    const RowSource *source = dataset->source;
    return source->step_tag(source, source_row(dataset, row), step, tag);
}

bool dataset_row_has_gap(const Dataset *dataset, int64_t row)
{
    const bool *gaps = dataset->source->gaps;
    return gaps && gaps[source_row(dataset, row)];
}

int64_t dataset_dropped_rows(const Dataset *dataset)
{
    return dataset->shared->source->dropped_rows;
}

int64_t dataset_empty_cells(const Dataset *dataset, int input)
{
    const int64_t *counts = dataset->shared->source->empty_cells;
    return counts ? counts[input] : 0;
}

TextCounts dataset_count_row_text(const Dataset *dataset, int64_t row)
{
    const RowSource *source = dataset->source;
    if (source->count_text)
        return source->count_text(source, source_row(dataset, row));
    int tokens = input_holding(dataset->spec, HOLDS_TOKENS);
    int64_t window = tokens == NONE ? 0 : dataset->spec->inputs.items[tokens].shape.dims[0];
    return (TextCounts){window > 0, window, input_holding(dataset->spec, HOLDS_NEXT) == NONE ? 0 : window,
                        window};
}

TextCounts dataset_count_text(const Dataset *dataset)
{
    TextCounts all = {0};
    for (int64_t row = 0; input_holding(dataset->spec, HOLDS_TOKENS) != NONE && row < dataset->rows.count;
         row++) {
        TextCounts one = dataset_count_row_text(dataset, row);
        all = (TextCounts){all.texts + one.texts, all.tokens + one.tokens,
                           all.trained_tokens + one.trained_tokens, all.positions + one.positions};
    }
    return all;
}

bool dataset_has_empty_rows(const Dataset *dataset)
{
    return dataset->source->has_empty_rows;
}

int64_t dataset_shuffled_rows(const Dataset *dataset)
{
    return dataset->source->window > 0 ? dataset->rows.count - 1 : dataset->rows.count;
}

int64_t dataset_shuffled_row(const Dataset *dataset, RandomKey order, int64_t position)
{
    const RowSource *source = dataset->source;
    int64_t offset = source->window ? (int64_t)random_below(mix64(order), 0, source->window) : 0;
    return permuted_index(order, position, dataset_shuffled_rows(dataset)) + offset * source->rows;
}

bool dataset_check_reads(const Dataset *dataset, Error *error)
{
    const RowSource *source = dataset->source;
    for (int k = 0; k < dataset->spec->inputs.count; k++)
        if (source_pictures(source, k) && !picture_files_check_reads(source->pictures[k], error))
            return false;
    return !source->check_reads || source->check_reads(source, error);
}

bool dataset_row_is_spared(const Dataset *dataset, int64_t row)
{
    const RowSource *source = dataset->source;
    for (int k = 0; k < dataset->spec->inputs.count; k++)
        if (source_pictures(source, k) &&
            picture_files_has_failed(source->pictures[k], source_row(dataset, row)))
            return false;
    return source->pictures != NULL;
}

void dataset_prefetch(const Dataset *dataset, int input, int64_t row)
{
    const RowSource *source = dataset->source;
    if (source->prefetch)
        source->prefetch(source, input, source_row(dataset, row));
}

const PictureFile *dataset_picture(const Dataset *dataset, int input, int64_t row)
{
    const PictureFiles *pictures = input == NONE ? NULL : source_pictures(dataset->source, input);
    return pictures ? picture_files_at(pictures, source_row(dataset, row)) : NULL;
}

Scalars dataset_read_raw(const Dataset *dataset, int input, int64_t row, void *scratch)
{
    const RowSource *source = dataset->source;
    return source->read(source, input, source_row(dataset, row), scratch);
}

Scalars dataset_read_filled(const Dataset *dataset, int input, int64_t row, void *scratch)
{
    const InputSpec *spec = &dataset->spec->inputs.items[input];
    Scalars raw = dataset_read_raw(dataset, input, row, scratch);
    if (!spec->fills.count || (!dataset_empty_cells(dataset, input) && !dataset_has_steps(dataset)))
        return raw;
    double *values = scratch;
    int64_t elements = shape_elements(spec->shape);
    scalars_to_doubles(raw, 0, elements, values);
    for (int64_t k = 0; k < elements; k++)
        if (isnan(values[k]))
            values[k] = spec->fills.items[spec->fills.count > 1 ? k : 0];
    return (Scalars){SCALAR_F64, scratch};
}

/* The files that a table names for a picture and its target may differ in size, and so would their boxes. */
static bool crops_whole_file(const Dataset *dataset, int input)
{
    const InputSpec *picture = leading_picture(dataset->spec, &dataset->spec->inputs.items[input]);
    vec_each (const InputSpec, other, dataset->spec->inputs)
        if (other != picture && other->cell_part == CELL_PICTURE &&
            leading_picture(dataset->spec, other) == picture)
            return false;
    return source_pictures(dataset->source, input) != NULL;
}

bool dataset_has_bytes(const Dataset *dataset, int input)
{
    const RowSource *source = dataset->source;
    const InputSpec *spec = &dataset->spec->inputs.items[input];
    if (spec->classes || !input_is_affine(spec))
        return false;
    if (leading_picture(dataset->spec, spec)->augment.random_resized_crop &&
        !crops_whole_file(dataset, input))
        return false;
    if (source_pictures(source, input))
        return picture_files_give_bytes(source->pictures[input]);
    return source->gives_bytes && source->gives_bytes(source, input);
}

static Scalars read_augmented(const Dataset *dataset, int input, int64_t row, const RandomKey *draw,
                              void *scratch)
{
    const InputSpec *spec = &dataset->spec->inputs.items[input];
    if (!draw)
        return dataset_read_filled(dataset, input, row, scratch);
    const PictureFiles *pictures = source_pictures(dataset->source, input);
    Geometry geometry = draw_geometry(leading_picture(dataset->spec, spec), *draw);
    Scalars raw;
    if (geometry.box.width && crops_whole_file(dataset, input)) {
        raw = picture_files_read(pictures, source_row(dataset, row), &(RandomKey){mix64(*draw)}, scratch);
        geometry.box = (CropBox){0};
    } else {
        raw = dataset_read_filled(dataset, input, row, scratch);
    }
    return apply_geometry(spec, geometry, jitter_sample(spec, raw, pictures != NULL, *draw, scratch),
                          scratch);
}

void dataset_read_bytes(const Dataset *dataset, int input, int64_t row, const RandomKey *draw, void *scratch,
                        void *destination)
{
    memcpy(destination, read_augmented(dataset, input, row, draw, scratch).bytes,
           (size_t)shape_elements(dataset->spec->inputs.items[input].shape));
}

void dataset_read(const Dataset *dataset, int input, int64_t row, const RandomKey *draw, void *scratch,
                  void *destination)
{
    sample_convert(&dataset->spec->inputs.items[input], read_augmented(dataset, input, row, draw, scratch),
                   destination);
}

int64_t dataset_highest_label(const Dataset *dataset, int input)
{
    const RowSource *source = dataset->shared->source;
    const InputSpec *spec = &dataset->spec->inputs.items[input];
    uint8_t *scratch = allocate(2, sample_buffer_size(spec));
    int32_t *labels = (int32_t *)(scratch + sample_buffer_size(spec));
    int64_t highest = 0, elements = shape_elements(spec->shape);
    /* Both windows of a sequence count, so that the two inputs agree. */
    int first = source->window ? 0 : input, last = source->window ? 1 : input;
    for (int64_t row = 0; row < source->rows; row++) {
        for (int read = first; read <= last; read++) {
            sample_convert(spec, source->read(source, read, row, scratch), labels);
            for (int64_t k = 0; k < elements; k++)
                highest = max_i64(highest, labels[k]);
        }
    }
    free(scratch);
    return highest;
}

HeldRows dataset_held_rows(Arena *arena, const Dataset *dataset)
{
    const Holdout *holdout = &dataset->shared->holdout;
    int64_t rows = holdout->partition ? dataset->shared->source->rows : 0;
    uint8_t *bits = arena_new(arena, uint8_t, divide_up(rows, 8));
    for (int64_t at = holdout->training_rows; holdout->partition && at < rows; at++)
        bits[holdout->partition[at] / 8] |= 1 << holdout->partition[at] % 8;
    return (HeldRows){rows, bits};
}

const Holdout *dataset_holdout(const Dataset *dataset)
{
    return &dataset->shared->holdout;
}

uint64_t dataset_holdout_fingerprint(const Dataset *dataset)
{
    return dataset->shared->holdout.fingerprint;
}

int64_t dataset_trained_tokens(const Dataset *dataset)
{
    return dataset->shared->holdout.training_rows * dataset->shared->source->window;
}

RowSample dataset_sample_rows(const Dataset *dataset)
{
    return sample_rows(dataset->shared->source, dataset->spec);
}

bool dataset_overlaps_sample(const Dataset *dataset, const RowSample *sample)
{
    return meets_sample(dataset->shared->source, dataset->spec, sample);
}

static uint64_t hash_input(const Dataset *dataset, int input, bool is_format1, uint64_t hash)
{
    PictureFiles *pictures = source_pictures(dataset->source, input);
    if (pictures) {
        for (int64_t row = 0; row < dataset->rows.count; row++)
            hash = is_format1 ? picture_files_format1_hash(pictures, source_row(dataset, row), hash)
                              : mix64(hash ^ picture_files_digest(pictures, source_row(dataset, row)));
        return hash;
    }
    if (dataset->source->digest_rows)
        return dataset->source->digest_rows(dataset->source, input, dataset->rows, hash);
    void *scratch = allocate(1, dataset_scratch_size(dataset));
    size_t size = shape_elements(dataset->spec->inputs.items[input].shape) *
                  scalar_size(dataset_read_raw(dataset, input, 0, scratch).type);
    int64_t step =
        is_format1 ? divide_up(dataset->rows.count, max_i64(FORMAT1_FINGERPRINT_BYTES / size, 1)) : 1;
    for (int64_t row = 0; row < dataset->rows.count; row += step)
        hash = hash_bytes(hash, dataset_read_raw(dataset, input, row, scratch).bytes, size);
    free(scratch);
    return hash;
}

static uint64_t hash_needed_inputs(const Dataset *dataset, bool is_format1)
{
    uint64_t hash = mix64(dataset->rows.count);
    for (int k = 0; k < dataset->spec->inputs.count; k++)
        if (dataset->needed[k])
            hash = hash_input(dataset, k, is_format1, hash);
    return hash;
}

uint64_t dataset_fingerprint(const Dataset *dataset)
{
    return hash_needed_inputs(dataset, false);
}

uint64_t dataset_format1_fingerprint(const Dataset *dataset)
{
    return hash_needed_inputs(dataset, true);
}

uint64_t dataset_input_fingerprint(const Dataset *dataset, int input)
{
    return hash_input(dataset, input, false, mix64(dataset->rows.count));
}
