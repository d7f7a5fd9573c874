/* How a rank gets its batches. The engine asks for rows by number, and knows nothing of what they come from.
 */
#pragma once

#include "base/error.h"
#include "graph/plan.h"
#include "graph/recipe.h"

/* Rows of one input that a rank will copy from each batch. Requests may overlap, or be empty. */
typedef struct {
    int input;
    RowRange rows;
} RowRequest;
typedef VEC(RowRequest) RowRequestVec;

enum { BYTE_VALUES = 256 };

/* What turns an input's bytes into its floats, bit for bit: byte `b` at element `k` of a row stands for
 * values[k / channel_size * BYTE_VALUES + b]. A row has channels * channel_size elements. */
typedef struct {
    int64_t channels, channel_size;
    const float *values; /* [channels, BYTE_VALUES] */
} ByteTable;

/* `batches` is what `open` returned. The calls that name a plan come only for one that has requests. */
typedef struct {
    /* Once, with the requests by PlanKind, and the number of cores that the rank has. NULL on failure. */
    void *(*open)(const void *context, const RowRequestVec *requests, int cores, Error *error);
    /* No copy is under way. May block. */
    void (*close)(void *batches);

    /* Batches first … end-1 are wanted next, in order. No copy is under way. May block. */
    void (*seek)(void *batches, PlanKind plan, int64_t first, int64_t end);
    /* Blocks until the batch is ready. Called on the devices' threads, several at once.
     *
     * Batch n+1 may be copied before batch n is released, and never waits for that. There is such a batch if
     * n+1 < end; a copy of any other fails at once. A failed copy changes nothing, and would fail again, so
     * whoever copies ahead drops the error and leaves it to the batch's own step. */
    bool (*copy)(void *batches, PlanKind plan, int64_t batch, RowRequest request, void *destination,
                 Error *error);
    /* All copies from this batch have returned. Never blocks. */
    void (*release)(void *batches, PlanKind plan, int64_t batch);
    /* Makes waiting and later copies fail. Any thread may call it. */
    void (*cancel)(void *batches);

    /* NULL unless all rows of this input can be had as bytes, in every batch of the plan. Never blocks. The
     * table lasts until `close`. */
    const ByteTable *(*byte_table)(void *batches, PlanKind plan, int input);
    /* As `copy`, with one byte for each element, for an input that has a table. The two may be mixed. */
    bool (*copy_bytes)(void *batches, PlanKind plan, int64_t batch, RowRequest request, void *destination,
                       Error *error);

    const void *context;
} BatchSource;

/* What one `input` node of data asks for; in a loop, in the first iteration. */
RowRequest rows_fed_by(const Plan *plan, const Node *input);
RowRequest rows_moved_on(RowRequest request, int64_t rows);
/* What the plan feeds to this rank, or to any for NONE. */
RowRequestVec rows_fed(Arena *arena, const Plan *plan, int rank);
/* Marks the inputs of the net that have such rows. Returns whether there are any. */
bool mark_fed_inputs(const Plan *plan, int rank, bool *is_fed);
