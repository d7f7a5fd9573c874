/* Prefetching into a ring buffer. Batch n lives in slot n % slot_count. Batches `oldest` … `next`-1 are ready
 * or being prepared, and `next` may be begun once its slot is free. The lock guards these numbers; a slot's
 * bytes belong first to the thread that prepares them, then to the readers, and are never touched under the
 * lock. */
#include "data/loader.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "data/batch.h"

enum { FEWEST_SLOTS = 2, MOST_SLOTS = 16, BYTES_AHEAD = 8 << 20 };

typedef struct {
    int64_t batch; /* that is ready here, or NONE */
    bool is_being_prepared;
    uint8_t *bytes;
    void *scratch;
} BatchSlot;

typedef struct {
    Job job;
    Loader *loader;
    bool is_with_pool; /* queued or running */
} LoaderThread;

struct Loader {
    Arena arena;
    BatchLayout layout;
    Pool *pool;
    bool is_benchmark;
    int slot_count, worker_count;

    pthread_mutex_t lock;
    pthread_cond_t has_changed;
    BatchSlot slots[MOST_SLOTS];
    LoaderThread workers[MOST_SLOTS];
    int64_t oldest, next, end;
    bool is_cancelled;
    int64_t first_bad_batch; /* from which on none is served; or INT64_MAX */
    Error read_error;
};

static BatchSlot *slot_of(Loader *loader, int64_t batch)
{
    return &loader->slots[batch % loader->slot_count];
}

static int64_t room_ahead(const Loader *loader)
{
    if (loader->is_cancelled || loader->is_benchmark)
        return 0;
    return min_i64(loader->oldest + loader->slot_count, loader->end) - loader->next;
}

/* With the lock, which is let go meanwhile. False if there is nothing to begin. */
static bool prepare_next(Loader *loader)
{
    int64_t batch = loader->next;
    BatchSlot *slot = slot_of(loader, batch);
    /* A batch that was released without being read may still be on its way into the slot. */
    if (room_ahead(loader) <= 0 || slot->is_being_prepared)
        return false;
    loader->next++;
    slot->batch = NONE;
    slot->is_being_prepared = true;
    pthread_mutex_unlock(&loader->lock);

    batch_prepare(&loader->layout, batch, slot->scratch, slot->bytes);
    Error error;
    bool is_sound = batch_check_reads(&loader->layout, batch, &error);

    pthread_mutex_lock(&loader->lock);
    if (!is_sound && batch < loader->first_bad_batch) {
        loader->first_bad_batch = batch;
        loader->read_error = error;
    }
    slot->batch = batch;
    slot->is_being_prepared = false;
    pthread_cond_broadcast(&loader->has_changed);
    return true;
}

static void run_worker(void *context)
{
    LoaderThread *worker = context;
    Loader *loader = worker->loader;
    pthread_mutex_lock(&loader->lock);
    while (prepare_next(loader))
        continue;
    worker->is_with_pool = false;
    pthread_cond_broadcast(&loader->has_changed);
    pthread_mutex_unlock(&loader->lock);
}

/* With the lock. A wake-up costs a good part of a short step, so it waits until half of the slots, or all
 * the batches that are left, can be filled. */
static void wake_workers(Loader *loader)
{
    int64_t room = room_ahead(loader);
    if (room < loader->slot_count / 2 && loader->next + room < loader->end)
        return;
    for (int k = 0; k < min_i64(room, loader->worker_count); k++) {
        if (!loader->workers[k].is_with_pool) {
            loader->workers[k].is_with_pool = true;
            pool_submit(loader->pool, &loader->workers[k].job);
        }
    }
}

int64_t loader_epoch_rows(const Dataset *training, bool shuffle)
{
    return shuffle ? dataset_shuffled_rows(training) : dataset_rows(training);
}

int64_t loader_epoch_steps(const Dataset *training, bool shuffle, int64_t batch_size)
{
    int64_t rows = loader_epoch_rows(training, shuffle);
    return dataset_has_empty_rows(training) ? divide_up(rows, batch_size) : rows / batch_size;
}

int64_t loader_batch_tokens(const Dataset *training, const Recipe *recipe, int64_t batch)
{
    if (input_holding(dataset_spec(training), HOLDS_TOKENS) == NONE)
        return 0;
    BatchLayout order =
        batch_order(&(LoaderOptions){training, .mode = LOADER_TRAINING, .batch_size = recipe->batch_size,
                                     .shuffle = recipe->shuffle, .seed = recipe->seed});
    return batch_count_tokens(&order, batch);
}

bool loader_check_batch_size(const Dataset *training, bool shuffle, int64_t batch_size, Span span,
                             Error *error)
{
    int64_t rows = loader_epoch_rows(training, shuffle);
    if (loader_epoch_steps(training, shuffle, batch_size))
        return true;
    bool has_holdout = holds_out(dataset_spec(training));
    error_set_at(error, STATUS_FILE, span,
                 "batch_size is %" PRId64 ", but the training data has only %" PRId64
                 " row%s%s; lower batch_size, or add data",
                 batch_size, rows, plural(rows), has_holdout ? " after the holdout" : "");
    return false;
}

void loader_note_unreached_rows(const Dataset *training, const Recipe *recipe, const Notes *notes)
{
    int64_t rows = loader_epoch_rows(training, recipe->shuffle);
    int64_t epoch_steps = loader_epoch_steps(training, recipe->shuffle, recipe->batch_size);
    int64_t steps = recipe->steps ? recipe->steps : min_i64(recipe->epochs, 2) * epoch_steps;
    int64_t tail = max_i64(rows - epoch_steps * recipe->batch_size, 0);
    if (steps < epoch_steps || (steps == epoch_steps && tail && recipe->shuffle))
        add_note(notes, NOTE_INFO, "the run reaches %s of the %s training rows; the others need more steps",
                 format_count(steps * recipe->batch_size).text, format_count(rows).text);
    else if (epoch_steps && tail && !recipe->shuffle)
        add_note(notes, NOTE_WARNING,
                 "no epoch reaches the last %s of the %s training rows, which fill no batch; set "
                 "train.shuffle, or a batch_size that divides the rows",
                 format_count(tail).text, format_count(rows).text);
}

static bool allocate_slots(Loader *loader, int threads, Error *error)
{
    size_t size = loader->layout.size ? loader->layout.size : 1;
    /* However large the batches, each thread needs a slot besides the one that is being read. */
    int64_t wanted = max_i64(BYTES_AHEAD / size, max_i64(threads + 1, FEWEST_SLOTS));
    loader->slot_count = loader->is_benchmark ? 1 : (int)min_i64(wanted, MOST_SLOTS);
    loader->worker_count = (int)min_i64(max_i64(threads, 1), loader->slot_count);
    for (int k = 0; k < loader->slot_count; k++) {
        BatchSlot *slot = &loader->slots[k];
        *slot = (BatchSlot){.batch = NONE, .bytes = malloc(size)};
        slot->scratch = malloc(dataset_scratch_size(loader->layout.dataset));
        if (!slot->bytes || !slot->scratch)
            return fail(error, STATUS_DEVICE, "not enough memory for %d batches of %s; lower batch_size",
                        loader->slot_count, format_bytes((double)size).text);
    }
    return true;
}

Loader *loader_open(const LoaderOptions *options, Error *error)
{
    if (options->mode != LOADER_EVALUATION &&
        !loader_check_batch_size(options->dataset, options->shuffle, options->batch_size,
                                 options->batch_size_span, error))
        return NULL;
    Loader *loader = allocate(1, sizeof *loader);
    loader->pool = options->pool;
    loader->first_bad_batch = INT64_MAX;
    loader->is_benchmark = options->mode == LOADER_BENCHMARK;
    pthread_mutex_init(&loader->lock, NULL);
    pthread_cond_init(&loader->has_changed, NULL);
    if (!batch_layout(&loader->arena, options, &loader->layout, error) ||
        !allocate_slots(loader, options->threads, error)) {
        loader_close(loader);
        return NULL;
    }
    for (int k = 0; k < loader->worker_count; k++)
        loader->workers[k] =
            (LoaderThread){{.run = run_worker, .context = &loader->workers[k]}, loader, false};
    if (loader->is_benchmark)
        batch_prepare(&loader->layout, 0, loader->slots[0].scratch, loader->slots[0].bytes);
    return loader;
}

void loader_close(Loader *loader)
{
    if (!loader)
        return;
    pthread_mutex_lock(&loader->lock);
    loader->is_cancelled = true;
    for (int k = 0; k < loader->worker_count; k++)
        while (loader->workers[k].is_with_pool)
            pthread_cond_wait(&loader->has_changed, &loader->lock);
    pthread_mutex_unlock(&loader->lock);

    for (int k = 0; k < loader->slot_count; k++) {
        free(loader->slots[k].bytes);
        free(loader->slots[k].scratch);
    }
    pthread_cond_destroy(&loader->has_changed);
    pthread_mutex_destroy(&loader->lock);
    arena_free(&loader->arena);
    free(loader);
}

void loader_start(Loader *loader, int64_t first, int64_t end)
{
    pthread_mutex_lock(&loader->lock);
    loader->is_cancelled = true; /* so that no batch is begun during the waits */
    for (int k = 0; k < loader->slot_count; k++) {
        while (loader->slots[k].is_being_prepared)
            pthread_cond_wait(&loader->has_changed, &loader->lock);
        loader->slots[k].batch = NONE;
    }
    loader->is_cancelled = false;
    loader->oldest = loader->next = first;
    loader->end = end;
    wake_workers(loader);
    pthread_mutex_unlock(&loader->lock);
}

/* With the lock. The reader works rather than waits for a pool that may be busy writing a checkpoint. */
static bool await_batch(Loader *loader, int64_t batch, Error *error)
{
    while (!loader->is_cancelled) {
        if (batch < loader->oldest || batch >= loader->end)
            return fail(error, STATUS_DEVICE, "batch %" PRId64 " is not being served", batch);
        if (batch >= loader->first_bad_batch) {
            *error = loader->read_error;
            return false;
        }
        if (loader->is_benchmark || slot_of(loader, batch)->batch == batch)
            return true;
        if (loader->next > batch || !prepare_next(loader))
            pthread_cond_wait(&loader->has_changed, &loader->lock);
    }
    return fail(error, STATUS_DEVICE, "the loading of batch %" PRId64 " was cancelled", batch);
}

/* The piece that holds the rows, once the batch is ready. NULL on failure. */
static const BatchPiece *await_rows(Loader *loader, int64_t batch, RowRequest request, Error *error)
{
    const BatchPiece *piece = batch_find_piece(&loader->layout, request.input, request.rows);
    if (!piece) {
        error_set(error, STATUS_DEVICE, "rows %" PRId64 " to %" PRId64 " of input %d were not requested",
                  request.rows.begin, request.rows.end - 1, request.input);
        return NULL;
    }
    pthread_mutex_lock(&loader->lock);
    bool is_ready = await_batch(loader, batch, error);
    pthread_mutex_unlock(&loader->lock);
    return is_ready ? piece : NULL;
}

bool loader_copy_rows(Loader *loader, int64_t batch, int input, int64_t first_row, int64_t row_count,
                      void *destination, Error *error)
{
    if (row_count <= 0)
        return true;
    RowRange rows = {first_row, first_row + row_count};
    const BatchPiece *piece = await_rows(loader, batch, (RowRequest){input, rows}, error);
    if (piece)
        batch_copy_rows(&loader->layout, piece, batch, slot_of(loader, batch)->bytes, rows, destination);
    return piece != NULL;
}

const ByteTable *loader_byte_table(const Loader *loader, int input)
{
    vec_each (const BatchPiece, piece, loader->layout.pieces)
        if (piece->input == input && piece->table.values)
            return &piece->table;
    return NULL;
}

bool loader_copy_bytes(Loader *loader, int64_t batch, RowRequest request, void *destination, Error *error)
{
    if (request.rows.begin >= request.rows.end)
        return true;
    if (!loader_byte_table(loader, request.input))
        return fail(error, STATUS_DEVICE, "input %d is not served as bytes", request.input);
    const BatchPiece *piece = await_rows(loader, batch, request, error);
    if (piece)
        batch_copy_held_rows(piece, slot_of(loader, batch)->bytes, request.rows, destination);
    return piece != NULL;
}

void loader_release(Loader *loader, int64_t batch)
{
    pthread_mutex_lock(&loader->lock);
    loader->oldest = batch + 1;
    loader->next = max_i64(loader->next, loader->oldest);
    wake_workers(loader);
    pthread_cond_broadcast(&loader->has_changed);
    pthread_mutex_unlock(&loader->lock);
}

void loader_cancel(Loader *loader)
{
    pthread_mutex_lock(&loader->lock);
    loader->is_cancelled = true;
    pthread_cond_broadcast(&loader->has_changed);
    pthread_mutex_unlock(&loader->lock);
}
