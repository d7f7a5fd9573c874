/* What a run saves of its state, as it was after some step, and its best weights so far. Small state is kept
 * in rank 0's memory. Any other goes piece by piece into a file in the run's folder, and ranks that share
 * that folder write their own pieces. Functions that can fail block. */
#pragma once

#include "formats/checkpoint.h"
#include "run/progress.h"
#include "run/session.h"
#include "run/train/folder.h"

typedef struct SavedState SavedState;

/* The most memory that one takes. */
double saved_state_bytes(const Setup *setup);

/* Borrows both. */
SavedState *saved_state_open(const Setup *setup, const Folder *folder);
/* Takes NULL. */
void saved_state_close(SavedState *saved);

/* For a session that is not bound yet: finds out which ranks share the folder, and completes the request for
 * the save plan. */
bool saved_state_connect(SavedState *saved, Session *session, PlanRequest *request, Error *error);
/* For the Host's `take` of that plan. */
void saved_state_take(SavedState *saved, const Node *output, const void *source, size_t bytes);

/* Copies the devices' state, in place of the last copy. Fails with STATUS_DIVERGED if any of it is not
 * finite. `progress` is about as long as the one that will be written with it. */
bool saved_state_capture(SavedState *saved, Session *session, const Progress *progress, Error *error);
/* Whether there is a copy. One in a file outlasts a capture that fails. */
bool saved_state_has_copy(const SavedState *saved);
/* About what a capture would take, in seconds; 0 for state so small that this never matters. */
double saved_state_capture_cost(const SavedState *saved);
/* Like a capture, of only the weights that the run started from. */
bool saved_state_capture_initial(SavedState *saved, Error *error);
/* Gives up the copy, which frees its disk. */
void saved_state_release(SavedState *saved);

/* The copy's weights become the best. After a failure there are none. */
bool saved_state_keep_as_best(SavedState *saved, Error *error);
bool saved_state_has_best(const SavedState *saved);

/* Both are atomic, and may be called on another thread while nothing else is. Each copy makes at most one
 * checkpoint. */
bool saved_state_write_checkpoint(SavedState *saved, const char *path, const Json *progress, Error *error);
bool saved_state_write_weights(SavedState *saved, bool are_best, const char *path, const Json *metadata,
                               Error *error);

/* Checks that the checkpoint has every tensor, and takes its best weights if it should have them. */
bool saved_state_restore(SavedState *saved, const Checkpoint *checkpoint, bool has_best, const char *path,
                         Error *error);
