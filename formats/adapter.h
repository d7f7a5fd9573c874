/* LoRA adapters in a file: a run's, or those of a PEFT folder. Every failure is STATUS_FILE. */
#pragma once

#include "formats/weights_names.h"
#include "graph/recipe.h"

/* In a PEFT folder. */
#define ADAPTER_FILE_NAME "adapter_model.safetensors"
#define ADAPTER_CONFIG_NAME "adapter_config.json"
/* Of the names in that file. */
#define ADAPTER_PREFIX "base_model.model."

/* Whether any tensor is named like an A or a B. Takes NULL. */
bool file_has_adapters(const Safetensors *file);

/* Reads an adapter_config.json into `rank` and `alpha`. Refuses, by name, a setting that makes it anything
 * but plain LoRA. Blocks. */
bool adapter_config_read(const char *path, Lora *trained, Error *error);

/* Fails, saying what to write, unless the file has just the net's adapters, or none. `trained` has their rank
 * and alpha, or zeros if those are not known. */
bool adapters_check(const Net *net, const Lora *lora, const Safetensors *file, const char *path, Lora trained,
                    Error *error);
