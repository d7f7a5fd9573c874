#include "run/train/saver.h"

#include <math.h>
#include <semaphore.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/pool.h"
#include "run/train/early_stopping.h"

/* Saves come this far apart, or further if they would take more than this share of the time. */
static const double SHORTEST_PERIOD = 60, MOST_SAVE_OVERHEAD = 0.05;

struct Saver {
    const Setup *setup;
    Folder *folder;

    SavedState *state;
    int64_t snapshot_step; /* or NONE */
    double snapshot_seconds, save_seconds;

    /* The prepared save. The writer thread owns these while it writes. */
    Json *progress; /* NULL: no checkpoint */
    bool writes_best;
    Json *weights_metadata; /* NULL: no save */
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
    const char *path = folder_destination(saver->folder, RUN_CHECKPOINT);
    if (!folder_sync(saver->folder, error) ||
        !saved_state_write_checkpoint(saver->state, path, saver->progress, error))
        return false;
    saver->written_step = folder_is_replacing(saver->folder) ? 0 : record_step(saver->progress);
    return true;
}

static bool write_weights(const Saver *saver, Error *error)
{
    const char *path = folder_destination(saver->folder, RUN_WEIGHTS);
    return saved_state_write_weights(saver->state, saver->writes_best, path, saver->weights_metadata, error);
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
    saved_state_release(saver->state);
    saver->has_failed = !ok;
    saver->write_seconds = now_seconds() - began;
    sem_post(&saver->has_written);
}

Saver *saver_open(const Setup *setup, Folder *folder, SavedState *state, Error *error)
{
    Saver *saver = allocate(1, sizeof *saver);
    *saver = (Saver){.setup = setup,
                     .folder = folder,
                     .state = state,
                     .snapshot_step = NONE,
                     .stored_weights_step = NONE,
                     .writer = pool_start("writer", 1, error),
                     .job = {write_files, saver, NULL}};
    sem_init(&saver->has_written, 0, 0);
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
    free(saver);
}

bool saver_snapshot(Saver *saver, Session *session, const Progress *progress, Error *error)
{
    if (!saver_check_write(saver, true, error))
        return false;
    if (saver->snapshot_step == progress->step)
        return true;
    double began = now_seconds();
    if (saver->stored_step) /* the disk need not have room for a third */
        saved_state_release(saver->state);
    saver->snapshot_step = NONE;
    bool ok = saved_state_capture(saver->state, session, progress, error);
    if (ok || !saved_state_has_copy(saver->state))
        drop_save(saver);
    if (!ok)
        return false;
    saver->snapshot_step = progress->step;
    saver->snapshot_seconds = now_seconds() - began;
    return true;
}

static void prepare_weights(Saver *saver, const Progress *progress, bool are_best, int64_t step)
{
    json_free(saver->weights_metadata);
    saver->weights_metadata = provenance_metadata(progress->provenance, progress->learned, step);
    saver->writes_best = are_best;
    saver->weights_step = step;
}

void saver_prepare(Saver *saver, const Progress *progress, bool is_due)
{
    const Json *best = best_if_not_latest(saver->setup, progress);
    drop_save(saver);
    saver->progress = progress_to_json(progress);
    prepare_weights(saver, progress, best != NULL, best ? record_step(best) : progress->step);
    saver->is_due = is_due;
    saver->is_committed = false;
}

static void start_writing(Saver *saver)
{
    folder_draw_curves(saver->folder, saver->weights_step, &saver->curves);
    if (saver->progress)
        saver->stored_step = record_step(saver->progress);
    saver->stored_weights_step = saver->weights_step;
    saver->snapshot_step = NONE;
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
    Error ignored;
    if (saved_state_has_best(saver->state))
        prepare_weights(saver, progress, true, record_step(progress->best));
    else if (!saver->progress && !saver->stored_step && progress->step &&
             saved_state_capture_initial(saver->state, &ignored))
        prepare_weights(saver, progress, false, 0);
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
    bool has_best = progress->best && saver->setup->model->recipe.early_stopping.metric;
    saver->stored_weights_step = has_best ? record_step(progress->best) : progress->step;
    return saved_state_restore(saver->state, checkpoint, has_best, path, error);
}
