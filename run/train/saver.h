/* Copies of a run's state on the host, and the thread that writes them while training goes on. */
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
/* The captured weights become the best: those that the weights file gets from now on. */
void saver_keep_as_best(Saver *saver);

/* Makes what was captured a save with this progress, until the next capture. One that is not due stays in
 * memory, for saver_write_after_failure. */
void saver_prepare(Saver *saver, const Progress *progress, bool is_due);
/* A step has been finite since, or there is no next one. Starts to write a save that is due: the checkpoint,
 * then the weights and the curves. */
void saver_commit(Saver *saver);
/* Gives the last write's failure. One that is under way is waited for only if `waits`. */
bool saver_check_write(Saver *saver, bool waits, Error *error);

/* After a failure, blocks while it writes what would be lost. After divergence, that is a confirmed save, and
 * the best weights; or failing both, the initial ones. Returns the step of the weights in the folder, or
 * NONE.
 */
int64_t saver_write_after_failure(Saver *saver, const Progress *progress, bool has_diverged);

/* Of the latest checkpoint, which may still be on its way; 0 for none. */
int64_t saver_stored_step(const Saver *saver);
/* The default time between saves, in seconds. */
double saver_period(const Saver *saver);

/* Checks that the checkpoint has every tensor, and takes over its best weights if it should have them. */
bool saver_restore(Saver *saver, const Checkpoint *checkpoint, const Progress *progress, const char *path,
                   Error *error);
/* For the Host's `fill` of a load plan, after saver_restore. */
void saver_fill(const Saver *saver, const Checkpoint *checkpoint, const Node *input, void *destination,
                size_t bytes);
