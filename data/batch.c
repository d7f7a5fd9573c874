#include "data/batch.h"

#include <stdlib.h>
#include <string.h>

#include "data/mixup.h"
#include "data/sample.h"
#include "data/text/window.h"

static int compare_pieces(const void *a, const void *b)
{
    const BatchPiece *left = a, *right = b;
    if (left->input != right->input)
        return left->input - right->input;
    return (left->rows.begin > right->rows.begin) - (left->rows.begin < right->rows.begin);
}

static void list_pieces(Arena *arena, const LoaderOptions *options, BatchLayout *layout)
{
    for (int k = 0; !options->requests && k < dataset_spec(options->dataset)->inputs.count; k++)
        if (dataset_has_input(options->dataset, k))
            vec_push(arena, &layout->pieces, (BatchPiece){.input = k, .rows = {0, options->batch_size}});
    for (int k = 0; options->requests && k < options->request_count; k++) {
        RowRequest request = options->requests[k];
        if (request.rows.begin < request.rows.end)
            vec_push(arena, &layout->pieces, (BatchPiece){.input = request.input, .rows = request.rows});
    }
}

/* So that a row which several devices want is read once, and any requested range is one copy. */
static void merge_pieces(BatchLayout *layout)
{
    if (!layout->pieces.count)
        return;
    qsort(layout->pieces.items, layout->pieces.count, sizeof(BatchPiece), compare_pieces);
    BatchPiece *last = layout->pieces.items;
    vec_each (const BatchPiece, piece, layout->pieces) {
        if (piece->input == last->input && piece->rows.begin <= last->rows.end)
            last->rows.end = max_i64(last->rows.end, piece->rows.end);
        else
            *++last = *piece;
    }
    layout->pieces.count = (int)(last - layout->pieces.items) + 1;
}

/* A benchmark should move what training does. Synthetic rows are floats, but this scale is made for bytes. */
static bool imitates_bytes(const LoaderOptions *options, const InputSpec *input)
{
    return options->mode == LOADER_BENCHMARK &&
           dataset_spec(options->dataset)->sources[SPLIT_TRAIN].kind == SOURCE_SYNTHETIC &&
           input->scale == 1.0 / UINT8_MAX && !input->classes && input_is_affine(input) &&
           !input->standardize;
}

static bool place_piece(const LoaderOptions *options, bool mixes, BatchPiece *piece, size_t *size,
                        Error *error)
{
    const InputSpec *input = &dataset_spec(options->dataset)->inputs.items[piece->input];
    if (!dataset_has_input(options->dataset, piece->input) || piece->rows.begin < 0 ||
        piece->rows.end > options->batch_size)
        return fail(error, STATUS_DEVICE, "the plan asks for rows of input '%s' that no batch has",
                    input->name);
    piece->offset = *size = (size_t)round_up((int64_t)*size, sizeof(float));
    piece->is_noise = !mixes && imitates_bytes(options, input);
    piece->holds_bytes = piece->is_noise || (!mixes && dataset_has_bytes(options->dataset, piece->input));
    piece->row_size = shape_elements(input->shape) * (piece->holds_bytes ? 1 : type_size(input_type(input)));
    const char *leader = input->follows ? input->follows : input->name;
    piece->augment_key = hash_bytes(random_key(options->seed, "augmentation"), leader, strlen(leader));
    size_t bytes;
    if (__builtin_mul_overflow(piece->row_size, piece->rows.end - piece->rows.begin + mixes, &bytes) ||
        __builtin_add_overflow(*size, bytes, size))
        return fail(error, STATUS_DEVICE, "a batch of input '%s' cannot fit in memory; lower batch_size",
                    input->name);
    return true;
}

/* The rows that pad a last batch are zeros, for which there may be no byte. */
static void tabulate_bytes(Arena *arena, const BatchLayout *layout, BatchPiece *piece)
{
    bool is_padded = layout->epoch_batches * layout->batch_size > dataset_rows(layout->dataset);
    if (!piece->holds_bytes || is_padded)
        return;
    const InputSpec *input = &dataset_spec(layout->dataset)->inputs.items[piece->input];
    int channels = sample_runs(input);
    float *values = arena_new(arena, float, (int64_t)channels *BYTE_VALUES);
    sample_convert_every_byte(input, values);
    piece->table = (ByteTable){channels, shape_elements(input->shape) / channels, values};
}

BatchLayout batch_order(const LoaderOptions *options)
{
    bool is_training = options->mode != LOADER_EVALUATION;
    return (BatchLayout){
        .dataset = options->dataset,
        .is_training = is_training,
        .shuffle = is_training && options->shuffle,
        .batch_size = options->batch_size,
        .epoch_batches = is_training
                             ? loader_epoch_steps(options->dataset, options->shuffle, options->batch_size)
                             : divide_up(dataset_rows(options->dataset), options->batch_size),
        .order_key = random_key(options->seed, "row order"),
        .mixup_key = random_key(options->seed, "mixup"),
        .mixup_alpha = is_training ? mixup_alpha(dataset_spec(options->dataset)) : 0,
    };
}

bool batch_layout(Arena *arena, const LoaderOptions *options, BatchLayout *layout, Error *error)
{
    *layout = batch_order(options);
    list_pieces(arena, options, layout);
    merge_pieces(layout);
    vec_each (BatchPiece, piece, layout->pieces) {
        if (!place_piece(options, layout->mixup_alpha > 0, piece, &layout->size, error))
            return false;
        tabulate_bytes(arena, layout, piece);
    }
    return true;
}

/* Where the batch starts in its epoch's order. */
static int64_t first_position(const BatchLayout *layout, int64_t batch)
{
    return batch % layout->epoch_batches * layout->batch_size;
}

static int64_t batch_valid_rows(const BatchLayout *layout, int64_t batch)
{
    return min_i64(layout->batch_size, dataset_rows(layout->dataset) - first_position(layout, batch));
}

/* Each epoch has its own. */
static RandomKey row_order(const BatchLayout *layout, int64_t batch)
{
    return random_split(layout->order_key, batch / layout->epoch_batches);
}

/* The position past the last is the first again, for the sake of mixup. */
static int64_t row_at(const BatchLayout *layout, RandomKey order, int64_t position)
{
    const Dataset *dataset = layout->dataset;
    if (!layout->shuffle)
        return position < dataset_rows(dataset) ? position : 0;
    return dataset_shuffled_row(dataset, order, position < dataset_shuffled_rows(dataset) ? position : 0);
}

int64_t batch_count_tokens(const BatchLayout *layout, int64_t batch)
{
    int64_t tokens = 0;
    for (int64_t k = 0; k < batch_valid_rows(layout, batch); k++) {
        int64_t row = row_at(layout, row_order(layout, batch), first_position(layout, batch) + k);
        tokens += dataset_count_row_text(layout->dataset, row).tokens;
    }
    return tokens;
}

const BatchPiece *batch_find_piece(const BatchLayout *layout, int input, RowRange rows)
{
    vec_each (const BatchPiece, piece, layout->pieces)
        if (piece->input == input && piece->rows.begin <= rows.begin && rows.end <= piece->rows.end)
            return piece;
    return NULL;
}

/* Software prefetching: each row is looked up, and its load begun, AHEAD rows before it is read. */
static void read_rows(const BatchLayout *layout, const BatchPiece *piece, int64_t batch, int64_t count,
                      void *scratch, uint8_t *destination)
{
    enum { AHEAD = 4 };
    const Dataset *dataset = layout->dataset;
    RandomKey order = row_order(layout, batch);
    RandomKey step_key = random_split(piece->augment_key, batch);
    int64_t first = first_position(layout, batch) + piece->rows.begin, coming[AHEAD] = {0};
    for (int64_t found = 0, read = -AHEAD; read < count; found++, read++) {
        int64_t *row = &coming[found % AHEAD];
        if (read >= 0) {
            RandomKey draw = random_split(step_key, piece->rows.begin + read);
            (piece->holds_bytes ? dataset_read_bytes : dataset_read)(
                dataset, piece->input, *row, layout->is_training ? &draw : NULL, scratch,
                destination + read * piece->row_size);
        }
        if (found < count) {
            *row = row_at(layout, order, first + found);
            dataset_prefetch(dataset, piece->input, *row);
        }
    }
}

/* A sample's partner is the next in the epoch's order, so a rank reads only one row more than its own. */
static void read_mixed_rows(const BatchLayout *layout, const BatchPiece *piece, int64_t batch, int64_t count,
                            void *scratch, uint8_t *destination)
{
    const InputSpec *input = &dataset_spec(layout->dataset)->inputs.items[piece->input];
    RandomKey step_key = random_split(layout->mixup_key, batch);
    read_rows(layout, piece, batch, count + 1, scratch, destination);
    for (int64_t k = 0; k < count; k++, destination += piece->row_size)
        mix_samples(input, draw_mixture(layout->mixup_alpha, random_split(step_key, piece->rows.begin + k)),
                    destination, destination + piece->row_size);
}

static void draw_noise(const BatchPiece *piece, int64_t count, uint8_t *destination)
{
    uint64_t first = piece->rows.begin * piece->row_size;
    for (uint64_t k = 0; k < count * piece->row_size; k++)
        destination[k] = (uint8_t)random_bits(piece->augment_key, first + k);
}

void batch_prepare(const BatchLayout *layout, int64_t batch, void *scratch, uint8_t *bytes)
{
    const DataSpec *spec = dataset_spec(layout->dataset);
    int64_t valid = batch_valid_rows(layout, batch);
    vec_each (const BatchPiece, piece, layout->pieces) {
        int64_t rows = piece->rows.end - piece->rows.begin;
        int64_t count = min_i64(max_i64(valid - piece->rows.begin, 0), rows);
        uint8_t *destination = bytes + piece->offset;
        if (piece->is_noise)
            draw_noise(piece, count, destination);
        else if (layout->mixup_alpha > 0 && count)
            read_mixed_rows(layout, piece, batch, count, scratch, destination);
        else
            read_rows(layout, piece, batch, count, scratch, destination);
        memset(destination + count * piece->row_size, 0, (rows - count) * piece->row_size);
        for (int64_t row = count; spec->inputs.items[piece->input].holds && row < rows; row++)
            window_pad(spec, piece->input, 0, (void *)(destination + row * piece->row_size));
    }
}

bool batch_check_reads(const BatchLayout *layout, int64_t batch, Error *error)
{
    if (dataset_check_reads(layout->dataset, error))
        return true;
    for (int64_t k = 0; k < batch_valid_rows(layout, batch) + (layout->mixup_alpha > 0); k++) {
        int64_t row = row_at(layout, row_order(layout, batch), first_position(layout, batch) + k);
        if (!dataset_row_is_spared(layout->dataset, row))
            return false;
    }
    return true;
}

static const uint8_t *held_row(const BatchPiece *piece, const uint8_t *bytes, int64_t row)
{
    return bytes + piece->offset + (row - piece->rows.begin) * piece->row_size;
}

void batch_copy_held_rows(const BatchPiece *piece, const uint8_t *bytes, RowRange rows, uint8_t *destination)
{
    memcpy(destination, held_row(piece, bytes, rows.begin), (rows.end - rows.begin) * piece->row_size);
}

void batch_copy_rows(const BatchLayout *layout, const BatchPiece *piece, int64_t batch, const uint8_t *bytes,
                     RowRange rows, uint8_t *destination)
{
    if (!piece->holds_bytes) {
        batch_copy_held_rows(piece, bytes, rows, destination);
        return;
    }
    const uint8_t *source = held_row(piece, bytes, rows.begin);
    const InputSpec *input = &dataset_spec(layout->dataset)->inputs.items[piece->input];
    size_t converted_size = piece->row_size * type_size(input_type(input));
    int64_t valid = batch_valid_rows(layout, batch);
    for (int64_t row = rows.begin; row < rows.end;
         row++, source += piece->row_size, destination += converted_size) {
        if (row < valid)
            sample_convert(input, (Scalars){.type = SCALAR_U8, .bytes = source}, destination);
        else
            memset(destination, 0, converted_size);
    }
}
