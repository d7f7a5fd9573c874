/* Asynchronous checkpointing: a snapshot of the run's state is taken, and a thread makes the files of it
 * while training goes on.
 *
 * A save takes saver_snapshot, saver_prepare and, one step later, saver_commit. The delay keeps weights that
 * are about to diverge from replacing a good checkpoint. */
#pragma once

#include "run/train/saved_state.h"

typedef struct Saver Saver;

/* Borrows all three. */
Saver *saver_open(const Setup *setup, Folder *folder, SavedState *state, Error *error);
/* Blocks until a write that is under way has ended. Takes NULL. */
void saver_close(Saver *saver);

/* Blocks until the last write has ended, and then while saved_state_capture does, unless it has the state of
 * this step already. If that fails before the first checkpoint, a save that lies in a file stays prepared. */
bool saver_snapshot(Saver *saver, Session *session, const Progress *progress, Error *error);

/* Pairs the snapshot with this progress, as a save that lasts until the next snapshot. One that is not due
 * is only kept for saver_write_after_failure. */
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

/* Checks that the checkpoint has every tensor, and takes its best weights if it should have them. */
bool saver_restore(Saver *saver, const Checkpoint *checkpoint, const Progress *progress, const char *path,
                   Error *error);
