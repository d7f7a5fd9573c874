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

/* `batches` is what `open` returned. The calls that name a plan come only for one that has requests. */
typedef struct {
    /* Once, with the requests by PlanKind, and the number of cores that the rank has. NULL on failure. */
    void *(*open)(const void *context, const RowRequestVec *requests, int cores, Error *error);
    /* No copy is under way. May block. */
    void (*close)(void *batches);

    /* Batches first … end-1 are wanted next, in order. No copy is under way. May block. */
    void (*seek)(void *batches, PlanKind plan, int64_t first, int64_t end);
    /* Blocks until the batch is ready. Called on the devices' threads, several at once. */
    bool (*copy)(void *batches, PlanKind plan, int64_t batch, RowRequest request, void *destination,
                 Error *error);
    /* All copies from this batch have returned. Never blocks. */
    void (*release)(void *batches, PlanKind plan, int64_t batch);
    /* Makes waiting and later copies fail. Any thread may call it. */
    void (*cancel)(void *batches);

    const void *context;
} BatchSource;

/* What one `input` node of data asks for. */
RowRequest rows_fed_by(const Plan *plan, const Node *input);
/* What the plan feeds to this rank, or to any for NONE. */
RowRequestVec rows_fed(Arena *arena, const Plan *plan, int rank);
/* Marks the inputs of the net that have such rows. Returns whether there are any. */
bool mark_fed_inputs(const Plan *plan, int rank, bool *is_fed);
