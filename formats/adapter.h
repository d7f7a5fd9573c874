/* LoRA adapters in a file: a run's, or those of a PEFT folder. Every failure is STATUS_FILE. */
#pragma once

#include "base/json.h"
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
 * but plain LoRA. The caller frees the result, which is NULL on failure. Blocks. */
Json *adapter_config_read(const char *path, Lora *trained, Error *error);

/* Whether several layers read it. PEFT cannot replace such a weight for all of them. */
bool state_is_shared(const Net *net, int state);
/* Fails if one of the config's `modules_to_save` has such a weight. */
bool saved_modules_check(const Net *net, const Json *config, const char *path, Error *error);

/* Fails, saying what to write, unless the file has just the net's adapters, or none. `trained` has their rank
 * and alpha, or zeros if those are not known. */
bool adapters_check(const Net *net, const Lora *lora, const Safetensors *file, const char *path, Lora trained,
                    Error *error);
