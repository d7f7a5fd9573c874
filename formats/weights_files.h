/* Finds the tensors in a folder: a run's, a published model's or a PEFT adapter's. Every failure is
 * STATUS_FILE. Both functions block, and `path` becomes the file that stands for the tensors in messages. */
#pragma once

#include "formats/safetensors.h"
#include "hub/repository.h"

/* In a run's folder. */
#define WEIGHTS_FILE_NAME "weights.safetensors"
/* In a published model's. */
#define MODEL_FILE_NAME "model.safetensors"
#define SHARD_INDEX_NAME "model.safetensors.index.json"

/* `given` is a safetensors file, or any of those folders. */
Safetensors *weights_file_open(Arena *arena, const char *given, const char **path, Error *error);

/* One file, or the shards that an index lists. Downloads what is not here yet. */
Safetensors *published_weights_open(const Repository *repository, const char **path, Error *error);
