/* Batches, prepared ahead of the steps that use them, in a few slots that are allocated once.
 *
 * A batch is a pure function of its number, so a run can start at any batch, and processes that hold
 * different rows of it agree without talking. */
#pragma once

#include "base/pool.h"
#include "data/dataset.h"
#include "engine/batches.h"
#include "graph/recipe.h"

typedef struct Loader Loader;

typedef enum {
    /* Epoch follows epoch. Each is one order of the rows, without its last partial batch unless empty
       rows can fill that (dataset_has_empty_rows). Samples are augmented. */
    LOADER_TRAINING,
    /* Every row once, in order. The last batch is padded with zeros, or with empty windows. */
    LOADER_EVALUATION,
    /* Training's batch 0, prepared at opening and served for every number. Of synthetic rows, an input with a
       scale of 1/255 gets random bytes. */
    LOADER_BENCHMARK,
} LoaderMode;

typedef struct {
    const Dataset *dataset; /* outlives the loader, as the pool does */
    Pool *pool;
    int threads; /* how many of the pool's threads may prepare batches at once; 0 means 1 */
    LoaderMode mode;
    int64_t batch_size;
    Span batch_size_span; /* for errors; may be zeroed */
    bool shuffle;
    uint64_t seed;
    const RowRequest *requests; /* copied; NULL: all rows of every input that the dataset has */
    int request_count;
} LoaderOptions;

/* The rows of one epoch, before a last partial batch is dropped; and its batches. */
int64_t loader_epoch_rows(const Dataset *training, bool shuffle);
int64_t loader_epoch_steps(const Dataset *training, bool shuffle, int64_t batch_size);
/* The tokens of a training batch, without its padding; 0 unless an input holds text. */
int64_t loader_batch_tokens(const Dataset *training, const Recipe *recipe, int64_t batch);
/* An epoch without a batch is STATUS_FILE. loader_open makes this check too. */
bool loader_check_batch_size(const Dataset *training, bool shuffle, int64_t batch_size, Span span,
                             Error *error);
/* Tells of rows that the recipe never trains on. */
void loader_note_unreached_rows(const Dataset *training, const Recipe *recipe, const Notes *notes);

/* Nothing is served before loader_start. */
Loader *loader_open(const LoaderOptions *options, Error *error);
/* Blocks until the pool has let go of the loader. No copy may be under way. Takes NULL. */
void loader_close(Loader *loader);

/* Drops what was prepared and serves batches first … end-1. Blocks while a batch is half prepared. No copy
 * may be under way. */
void loader_start(Loader *loader, int64_t first, int64_t end);

/* Blocks until the batch is ready, and prepares it itself if the pool has not begun to. Several threads
 * may copy at once, from any batches not yet released; one that is too far ahead waits for releases.
 * Fails with STATUS_DEVICE after loader_cancel, and for a batch or rows that are not being served; and with
 * STATUS_FILE from the first batch on that has a damaged picture, or comes from a changed file. */
bool loader_copy_rows(Loader *loader, int64_t batch, int input, int64_t first_row, int64_t row_count,
                      void *destination, Error *error);

/* NULL unless the input can be copied as bytes: see BatchSource. The loader owns the table. */
const ByteTable *loader_byte_table(const Loader *loader, int input);
/* As loader_copy_rows, for an input that has a table. */
bool loader_copy_bytes(Loader *loader, int64_t batch, RowRequest request, void *destination, Error *error);

/* Frees the slot of a batch whose copies have all returned. Once for each batch, in order, whether or not
 * it was copied from. Never blocks. */
void loader_release(Loader *loader, int64_t batch);

/* Makes waiting and later copies fail, until the next loader_start. Any thread may call it. */
void loader_cancel(Loader *loader);
