/* A run's folder, which one process at a time may write to, and the records in it.
 * Every failure is STATUS_FILE. All of these block. */
#pragma once

#include "base/json.h"
#include "run/run_files.h"
#include "run/setup.h"

typedef struct Folder Folder;

/* Makes the folder and locks it, but changes nothing in it. A NULL `path` takes the next free runs/NAME-N. */
Folder *folder_open(const char *path, const char *model_name, Error *error);
/* A folder that folder_open made, and that is still empty, is removed. Takes NULL. */
void folder_close(Folder *folder);

/* Both last as long as the folder. */
const char *folder_path(const Folder *folder);
const char *folder_file(const Folder *folder, RunFile file);

bool folder_holds_run(const Folder *folder);
/* Refuses a run that would replace a file which dfrun did not write, or one that the command reads. Borrows
 * the setup, whose placement is settled.
 *
 * If `replaces` (--force) and the folder holds a saved run, the new run is staged: the old one stays as it is
 * until folder_install_staged. Records wait in memory meanwhile, and saves go to temporary names. */
bool folder_prepare_run(Folder *folder, const Setup *setup, bool replaces, Error *error);

/* After folder_prepare_run, and before any record is added: writes the resolved model, and truncates
 * metrics.jsonl to its first `records` records. */
bool folder_begin_run(Folder *folder, int64_t records, Error *error);
/* Any thread may call these two, but not during folder_install_staged. */
bool folder_is_replacing(const Folder *folder);
/* Where to write the checkpoint, the weights or the curves. */
const char *folder_destination(const Folder *folder, RunFile file);
/* Once all three are written: replaces the old run by the staged one. Does nothing unless the folder is
 * replacing. */
bool folder_install_staged(Folder *folder, Error *error);

/* Writes outcome.json, once the folder is this run's. Never fails, and leaves someone else's file alone. */
void folder_set_outcome(Folder *folder, const Json *outcome);

/* Only buffers. */
void folder_add_record(Folder *folder, const Json *record);
int64_t folder_record_count(const Folder *folder);
/* Of the latest `train` record; 0 without one. */
int64_t folder_last_step(const Folder *folder);
/* Hands the buffered records to the system. */
bool folder_flush(Folder *folder, Error *error);
/* Waits until what was flushed is on the disk. Any thread may call it. */
bool folder_sync(const Folder *folder, Error *error);

/* curves.svg, of all records so far, with the step of the weights marked. */
void folder_draw_curves(const Folder *folder, int64_t kept_step, Text *svg);
