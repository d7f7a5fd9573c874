/* Asynchronous checkpointing: a snapshot of the run's state is copied to the host, and a thread writes it
 * while training goes on.
 *
 * A save takes saver_snapshot, saver_prepare and, one step later, saver_commit. The delay keeps weights that
 * are about to diverge from replacing a good checkpoint. */
#pragma once

#include "formats/checkpoint.h"
#include "run/progress.h"
#include "run/session.h"
#include "run/train/folder.h"

typedef struct Saver Saver;

/* The most memory that a saver takes. */
double saver_bytes(const Setup *setup);

/* Borrows both. */
Saver *saver_open(const Setup *setup, Folder *folder, Error *error);
/* Blocks until a write that is under way has ended. Takes NULL. */
void saver_close(Saver *saver);

/* For the Host's `take` of a save plan. */
void saver_take(Saver *saver, const Node *output, const void *source, size_t bytes);

/* Blocks until the last write has ended, then copies the devices' state as it is after `step`. Fails with
 * STATUS_DIVERGED if any of it is not finite. */
bool saver_snapshot(Saver *saver, Session *session, int64_t step, Error *error);
/* The snapshot's weights become the best: those that the weights file gets from now on. */
void saver_keep_as_best(Saver *saver);

/* Pairs the snapshot with this progress, as a save that lasts until the next snapshot. One that is not due
 * stays in memory, for saver_write_after_failure. */
void saver_prepare(Saver *saver, const Progress *progress, bool is_due);
/* Call it once a step after the snapshot has been finite, or there is no next step. Starts to write a save
 * that is due: the checkpoint, then the weights and the curves. */
void saver_commit(Saver *saver);
/* Gives the last write's failure. One that is under way is waited for only if `waits`. */
bool saver_check_write(Saver *saver, bool waits, Error *error);

/* Blocks while it writes what would be lost. After divergence, that is a committed save, and the best
 * weights; or failing both, the initial ones. Returns the step of the weights in the folder, or NONE. */
int64_t saver_write_after_failure(Saver *saver, const Progress *progress, bool has_diverged);

/* Of the latest checkpoint, which may still be being written; 0 for none. */
int64_t saver_stored_step(const Saver *saver);
/* The default time between saves, in seconds. */
double saver_period(const Saver *saver);

/* Checks that the checkpoint has every tensor, and loads its best weights if it should have them. */
bool saver_restore(Saver *saver, const Checkpoint *checkpoint, const Progress *progress, const char *path,
                   Error *error);
/* For the Host's `fill` of a load plan, after saver_restore, and only for a tensor that is saved. */
void saver_fill(const Saver *saver, const Checkpoint *checkpoint, const Node *input, void *destination,
                size_t bytes);
