#include "run/train/saver.h"

#include <inttypes.h>
#include <math.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/pool.h"
#include "base/scalar.h"
#include "run/train/early_stopping.h"

/* Saves come this far apart, or further if they would take more than this share of the time. */
static const double SHORTEST_PERIOD = 60, MOST_SAVE_OVERHEAD = 0.05;

struct Saver {
    Arena arena;
    const Setup *setup;
    Folder *folder;

    /* What is saved of the blueprint's state, then the best copy of the net's part of that. Their values lie
     * end to end in `values`, whose pages cost nothing until they are written. */
    NamedTensor *tensors;
    int state_count, net_count;
    int *tensor_of_state; /* by tensor of the blueprint; NONE for what is not saved */
    float *values;
    NamedTensor *best_weights; /* the best copy again, under the net's own names */
    bool has_best;
    int64_t snapshot_step; /* or NONE */
    double snapshot_seconds, save_seconds;

    /* The prepared save. The writer thread owns these while it writes. */
    Json *progress;             /* NULL: no checkpoint */
    const NamedTensor *weights; /* the state or the best copy */
    Json *weights_metadata;     /* NULL: no save */
    int64_t weights_step;
    bool is_due, is_committed;
    Text curves;

    int64_t stored_step, stored_weights_step; /* of what is on the disk, or being written */
    Pool *writer;
    Job job;
    sem_t has_written;
    bool is_writing;
    /* The writer's results: */
    int64_t written_step; /* of the checkpoint that is on the disk; 0 for none */
    double write_seconds;
    bool has_failed;
    Error error;
};

static int64_t count_saved_elements(const Setup *setup, StateVec state)
{
    int64_t elements = 0;
    for (int k = 0; k < state.count; k++)
        elements += setup_saves(setup, k) ? shape_elements(state.items[k].shape) : 0;
    return elements;
}

double saver_bytes(const Setup *setup)
{
    int64_t best =
        setup->model->recipe.early_stopping.metric ? count_saved_elements(setup, setup->net->state) : 0;
    return sizeof(float) * (double)(count_saved_elements(setup, setup->blueprint->state) + best);
}

static StateVec select_state(Saver *saver)
{
    const Setup *setup = saver->setup;
    StateVec saved = {arena_new(&saver->arena, StateTensor, setup->blueprint->state.count)};
    saver->tensor_of_state = arena_indices(&saver->arena, setup->blueprint->state.count);
    for (int k = 0; k < setup->blueprint->state.count; k++) {
        if (!setup_saves(setup, k))
            continue;
        saver->tensor_of_state[k] = saver->state_count++;
        saver->net_count += k < setup->net->state.count;
        saved.items[saved.count++] = setup->blueprint->state.items[k];
    }
    return saved;
}

static void list_tensors(Saver *saver)
{
    StateVec state = select_state(saver);
    int count = state.count + (saver->setup->model->recipe.early_stopping.metric ? saver->net_count : 0);
    saver->tensors = arena_new(&saver->arena, NamedTensor, count);
    saver->values = allocate((size_t)saver_bytes(saver->setup), 1);
    const float *next = saver->values;
    for (int k = 0; k < count; k++) {
        const StateTensor *tensor = &state.items[k < state.count ? k : k - state.count];
        const char *name =
            k < state.count ? tensor->name : arena_printf(&saver->arena, "%s:best", tensor->name);
        saver->tensors[k] = (NamedTensor){name, tensor->shape, next};
        next += shape_elements(tensor->shape);
    }
    saver->best_weights = arena_new(&saver->arena, NamedTensor, count - state.count);
    for (int k = 0; k < count - state.count; k++) {
        saver->best_weights[k] = saver->tensors[state.count + k];
        saver->best_weights[k].name = saver->tensors[k].name;
    }
}

/* A writable pointer to the tensor's values. */
static float *values_of(const Saver *saver, int tensor)
{
    return saver->values + (saver->tensors[tensor].values - saver->values);
}

static void drop_save(Saver *saver)
{
    json_free(saver->progress);
    json_free(saver->weights_metadata);
    text_free(&saver->curves);
    saver->progress = saver->weights_metadata = NULL;
}

/* The records reach the disk first, so that a checkpoint never counts more of them than there are. */
static bool write_checkpoint(Saver *saver, Error *error)
{
    int count = saver->state_count + (saver->has_best ? saver->net_count : 0);
    if (!folder_sync(saver->folder, error) ||
        !checkpoint_write(folder_destination(saver->folder, RUN_CHECKPOINT), saver->tensors, count,
                          saver->progress, error))
        return false;
    saver->written_step = folder_is_replacing(saver->folder) ? 0 : record_step(saver->progress);
    return true;
}

static bool write_weights(const Saver *saver, Error *error)
{
    const char *path = folder_destination(saver->folder, RUN_WEIGHTS);
    return safetensors_write(path, saver->weights, saver->net_count, saver->weights_metadata, error);
}

static bool write_curves(const Saver *saver, Error *error)
{
    const char *path = folder_destination(saver->folder, RUN_CURVES);
    return file_write(path, saver->curves.bytes, saver->curves.size, error);
}

/* On the writer thread. */
static void write_files(void *context)
{
    Saver *saver = context;
    Error *error = &saver->error;
    double began = now_seconds();
    bool ok = !saver->progress || write_checkpoint(saver, error);
    ok = ok && write_weights(saver, error) && write_curves(saver, error);
    saver->has_failed = !ok;
    saver->write_seconds = now_seconds() - began;
    sem_post(&saver->has_written);
}

Saver *saver_open(const Setup *setup, Folder *folder, Error *error)
{
    Saver *saver = allocate(1, sizeof *saver);
    *saver = (Saver){.setup = setup,
                     .folder = folder,
                     .snapshot_step = NONE,
                     .stored_weights_step = NONE,
                     .writer = pool_start("writer", 1, error),
                     .job = {write_files, saver, NULL}};
    sem_init(&saver->has_written, 0, 0);
    list_tensors(saver);
    if (saver->writer)
        return saver;
    saver_close(saver);
    return NULL;
}

void saver_close(Saver *saver)
{
    if (!saver)
        return;
    pool_stop(saver->writer);
    drop_save(saver);
    free(saver->values);
    arena_free(&saver->arena);
    free(saver);
}

void saver_take(Saver *saver, const Node *output, const void *source, size_t bytes)
{
    int tensor = saver->tensor_of_state[node_int(output, "index")];
    memcpy(values_of(saver, tensor) + node_int(output, "offset"), source, bytes);
}

bool saver_snapshot(Saver *saver, Session *session, int64_t step, Error *error)
{
    if (!saver_check_write(saver, true, error))
        return false;
    if (saver->snapshot_step == step)
        return true;
    double began = now_seconds();
    drop_save(saver);
    saver->snapshot_step = NONE;
    if (!session_run_once(session, PLAN_SAVE, error))
        return false;
    for (const NamedTensor *tensor = saver->tensors; tensor < saver->tensors + saver->state_count; tensor++)
        if (floats_find_not_finite(tensor->values, shape_elements(tensor->shape)) != NONE)
            return fail(error, STATUS_DIVERGED, "'%s' is not finite after step %" PRId64, tensor->name, step);
    saver->snapshot_step = step;
    saver->snapshot_seconds = now_seconds() - began;
    return true;
}

void saver_keep_as_best(Saver *saver)
{
    memcpy(values_of(saver, saver->state_count), saver->values,
           (size_t)count_saved_elements(saver->setup, saver->setup->net->state) * sizeof(float));
    saver->has_best = true;
}

static void prepare_weights(Saver *saver, const Progress *progress, const NamedTensor *weights, int64_t step)
{
    json_free(saver->weights_metadata);
    saver->weights_metadata = provenance_metadata(progress->provenance, progress->learned, step);
    saver->weights = weights;
    saver->weights_step = step;
}

void saver_prepare(Saver *saver, const Progress *progress, bool is_due)
{
    const Json *best = best_if_not_latest(saver->setup, progress);
    drop_save(saver);
    saver->progress = progress_to_json(progress);
    prepare_weights(saver, progress, best ? saver->best_weights : saver->tensors,
                    best ? record_step(best) : progress->step);
    saver->is_due = is_due;
    saver->is_committed = false;
}

static void start_writing(Saver *saver)
{
    folder_draw_curves(saver->folder, &saver->curves);
    if (saver->progress)
        saver->stored_step = record_step(saver->progress);
    saver->stored_weights_step = saver->weights_step;
    saver->is_writing = true;
    pool_submit(saver->writer, &saver->job);
}

void saver_commit(Saver *saver)
{
    saver->is_committed = true;
    if (!saver->is_writing && saver->progress && saver->is_due)
        start_writing(saver);
}

static void end_writing(Saver *saver)
{
    saver->is_writing = false;
    saver->save_seconds = saver->snapshot_seconds + saver->write_seconds;
    if (!saver->has_failed)
        saver->has_failed = !folder_install_staged(saver->folder, &saver->error);
    if (saver->has_failed) {
        saver->stored_step = saver->written_step;
        saver->stored_weights_step = NONE;
    }
    saver->written_step = saver->stored_step;
    drop_save(saver);
}

bool saver_check_write(Saver *saver, bool waits, Error *error)
{
    while (saver->is_writing) {
        int status = waits ? sem_wait(&saver->has_written) : sem_trywait(&saver->has_written);
        if (status == 0)
            end_writing(saver);
        else if (!waits)
            return true;
    }
    if (saver->has_failed)
        *error = saver->error;
    return !saver->has_failed;
}

/* After divergence. The checkpoint may stay older than these weights, since resuming computes them again. */
static void prefer_finite_weights(Saver *saver, const Progress *progress)
{
    if (!saver->is_committed)
        drop_save(saver);
    if (saver->has_best) {
        prepare_weights(saver, progress, saver->best_weights, record_step(progress->best));
    } else if (!saver->progress && !saver->stored_step && progress->step) {
        for (int k = 0; k < saver->setup->net->state.count; k++)
            if (saver->tensor_of_state[k] != NONE)
                weights_fill(saver->setup->weights, k, values_of(saver, saver->tensor_of_state[k]));
        prepare_weights(saver, progress, saver->tensors, 0);
    }
}

int64_t saver_write_after_failure(Saver *saver, const Progress *progress, bool has_diverged)
{
    Error ignored; /* the failure that ended the run is the one to report */
    if (!saver_check_write(saver, true, &ignored) || folder_is_replacing(saver->folder))
        return NONE;
    if (has_diverged)
        prefer_finite_weights(saver, progress);
    if (saver->weights_metadata)
        start_writing(saver);
    saver_check_write(saver, true, &ignored);
    return saver->stored_weights_step;
}

int64_t saver_stored_step(const Saver *saver)
{
    return saver->stored_step;
}

double saver_period(const Saver *saver)
{
    return fmax(SHORTEST_PERIOD, saver->save_seconds / MOST_SAVE_OVERHEAD);
}

bool saver_restore(Saver *saver, const Checkpoint *checkpoint, const Progress *progress, const char *path,
                   Error *error)
{
    saver->stored_step = saver->written_step = progress->step;
    saver->has_best = progress->best && saver->setup->model->recipe.early_stopping.metric;
    saver->stored_weights_step = saver->has_best ? record_step(progress->best) : progress->step;
    for (int k = 0; k < saver->state_count + (saver->has_best ? saver->net_count : 0); k++) {
        const NamedTensor *wanted = &saver->tensors[k];
        const StoredTensor *stored = safetensors_find(checkpoint->file, wanted->name);
        if (!stored || !shape_equal(stored->shape, wanted->shape))
            return fail(error, STATUS_FILE, "cannot resume %s: it has no '%s' of shape %s", path,
                        wanted->name, format_shape(wanted->shape).text);
        if (k >= saver->state_count)
            stored_to_floats(stored, values_of(saver, k));
    }
    return true;
}

void saver_fill(const Saver *saver, const Checkpoint *checkpoint, const Node *input, void *destination,
                size_t bytes)
{
    int tensor = saver->tensor_of_state[node_int(input, "index")];
    const StoredTensor *stored = safetensors_find(checkpoint->file, saver->tensors[tensor].name);
    memcpy(destination, stored->bytes + (size_t)node_int(input, "offset") * sizeof(float), bytes);
}
