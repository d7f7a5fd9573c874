#include "run/generate/step_feed.h"

#include <string.h>

static void *open_rows(const void *rows, const RowRequestVec *requests, int cores, Error *error)
{
    (void)requests, (void)cores, (void)error;
    return (void *)rows;
}

static void leave_rows(void *rows)
{
    (void)rows;
}

static void seek(void *rows, PlanKind plan, int64_t first, int64_t end)
{
    (void)rows, (void)plan, (void)first, (void)end;
}

static bool copy(void *rows, PlanKind plan, int64_t batch, RowRequest request, void *destination,
                 Error *error)
{
    (void)plan;
    if (batch != 0)
        return fail(error, STATUS_DEVICE, "the next step's tokens are not known yet");
    FedRow row = ((const FedRow *)rows)[request.input];
    memcpy(destination, row.values, (size_t)row.count * sizeof *row.values);
    return true;
}

static void release(void *rows, PlanKind plan, int64_t batch)
{
    (void)rows, (void)plan, (void)batch;
}

static const ByteTable *no_byte_table(void *rows, PlanKind plan, int input)
{
    (void)rows, (void)plan, (void)input;
    return NULL;
}

BatchSource feed_from_rows(const FedRow *rows)
{
    return (BatchSource){open_rows, leave_rows, seek, copy, release, leave_rows, no_byte_table, NULL, rows};
}
