/* Checkpoint files (docs/formats.md): safetensors, with the run's progress, a format version and a checksum
 * in the metadata. Every failure is STATUS_FILE and names the file. Those that can fail block. */
#pragma once

#include "formats/safetensors.h"

/* In a run's folder. */
#define CHECKPOINT_FILE_NAME "checkpoint.safetensors"
/* In its metadata. */
#define CHECKPOINT_FORMAT_KEY "dfrun.checkpoint"
#define PROGRESS_KEY "dfrun.progress"

/* Atomic. `progress` is borrowed. */
bool checkpoint_write(const char *path, const NamedTensor *tensors, int count, const Json *progress,
                      Error *error);
/* Its first two steps, for tensors that already lie in the file. The caller frees the header. */
bool checkpoint_sum_tensors(const NamedTensor *tensors, int count, uint32_t *sum, Error *error);
Text checkpoint_header(const NamedTensor *tensors, int count, const Json *progress, uint32_t sum);

typedef struct {
    Safetensors *file;
    Json *progress;
} Checkpoint;

/* Reads every byte, and refuses a file that is cut short, altered or of a later format. */
bool checkpoint_open(const char *path, Checkpoint *checkpoint, Error *error);
/* Takes a zeroed one, and leaves one. */
void checkpoint_close(Checkpoint *checkpoint);
