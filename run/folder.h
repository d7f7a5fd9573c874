/* A run's folder, which one process at a time may write to, and the records in it.
 * Every failure is STATUS_FILE. All of these block. */
#pragma once

#include "base/json.h"
#include "run/setup.h"

typedef struct Folder Folder;

/* Makes the folder and locks it, but changes nothing in it. A NULL `path` takes the next free runs/NAME-N. */
Folder *folder_open(const char *path, const char *model_name, Error *error);
/* A folder that folder_open made, and that is still empty, is removed. Takes NULL. */
void folder_close(Folder *folder);

/* Both last as long as the folder. */
const char *folder_path(const Folder *folder);
const char *folder_file(Folder *folder, const char *name);

bool folder_holds_run(Folder *folder);
/* Removes the checkpoint, and the weights unless they are the file `spared`, which may be NULL. */
bool folder_drop_run(Folder *folder, const char *spared, Error *error);

/* Writes the model as it is run. A model.yaml that is being run, or that dfrun did not write, stays. */
bool folder_keep_model(Folder *folder, const Setup *setup, Error *error);
/* Where that would be, in a folder that need not be open. */
const char *kept_model_path(Arena *arena, const char *folder);

/* Keeps the first `count` records and drops the rest. It comes before any is added. */
bool folder_keep_records(Folder *folder, int64_t count, Error *error);
/* Only buffers. */
void folder_add_record(Folder *folder, const Json *record);
int64_t folder_record_count(const Folder *folder);
/* Of the latest `train` record; 0 without one. */
int64_t folder_last_step(const Folder *folder);
/* Hands the buffered records to the system. */
bool folder_flush(Folder *folder, Error *error);
/* Waits until what was flushed is on the disk. Any thread may call it. */
bool folder_sync(const Folder *folder, Error *error);

/* curves.svg, of all records so far. */
void folder_draw_curves(const Folder *folder, Text *svg);
