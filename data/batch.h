/* What a batch holds, and how this process's rows of it lie in memory. No threads here: see data/loader.h. */
#pragma once

#include "data/loader.h"

/* Consecutive rows of one input. */
typedef struct {
    int input;
    RowRange rows;
    size_t offset, row_size; /* in bytes */
    /* Bytes are converted only as they are handed over: a quarter as much then passes through memory. */
    bool holds_bytes;
    bool is_noise;   /* random bytes take the place of the dataset's rows */
    ByteTable table; /* for whoever converts them itself; zeroed if that would not give the same floats */
    RandomKey augment_key;
} BatchPiece;

typedef struct {
    const Dataset *dataset;
    bool is_training, shuffle;
    int64_t batch_size, epoch_batches;
    RandomKey order_key, mixup_key;
    double mixup_alpha;     /* above 0, each piece has room for one more row: the partner of its last */
    VEC(BatchPiece) pieces; /* by input and row; those of one input neither overlap nor touch */
    size_t size;            /* of all pieces, in bytes */
} BatchLayout;

bool batch_layout(Arena *arena, const LoaderOptions *options, BatchLayout *layout, Error *error);
/* Only which rows each batch has: a layout without pieces. */
BatchLayout batch_order(const LoaderOptions *options);
/* See loader_batch_tokens. */
int64_t batch_count_tokens(const BatchLayout *layout, int64_t batch);

/* The piece that holds all these rows, or NULL. */
const BatchPiece *batch_find_piece(const BatchLayout *layout, int input, RowRange rows);

/* Gives these rows of a piece to the net, from the prepared `bytes` of that batch. */
void batch_copy_rows(const BatchLayout *layout, const BatchPiece *piece, int64_t batch, const uint8_t *bytes,
                     RowRange rows, uint8_t *destination);

/* The same rows as the piece holds them. */
void batch_copy_held_rows(const BatchPiece *piece, const uint8_t *bytes, RowRange rows, uint8_t *destination);

/* Fills layout->size bytes, as a pure function of `batch`. `scratch` is as for dataset_read. */
void batch_prepare(const BatchLayout *layout, int64_t batch, void *scratch, uint8_t *bytes);
/* After that: dataset_check_reads, but for failures that concern only other batches. So the step at which a
 * run fails does not depend on how far the threads have read ahead. */
bool batch_check_reads(const BatchLayout *layout, int64_t batch, Error *error);
