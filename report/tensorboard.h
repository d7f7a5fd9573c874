/* Writes a run's records as a TensorBoard event file. Every failure is STATUS_FILE and names the path.
 * All of these may block. */
#pragma once

#include "base/json.h"

#define EVENTS_FILE_PREFIX "events.out.tfevents."

typedef struct EventFile EventFile;

/* Removes the event files that dfrun left in the folder, but no other program's, and starts a new one.
 * A resumed run adds the records that it keeps again. */
EventFile *events_open(const char *folder, Error *error);

/* Buffers a line of metrics.jsonl as scalars tagged train/loss, train/lr, eval/accuracy and so on; null
 * becomes NaN. Ignores a record whose step is not above the previous one of its split. */
void events_add(EventFile *file, const Json *record);

/* Once a write has failed, so does every later flush: readers stop at a torn event. */
bool events_flush(EventFile *file, Error *error);

/* Writes what is still buffered, if it can. Takes NULL. */
void events_close(EventFile *file);
