/* What the environment says about the hub, in the variables that Hugging Face's own clients read. */
#pragma once

#include "base/arena.h"

typedef struct {
    const char *endpoint;                          /* without a final slash */
    const char *cache;                             /* NULL if no variable gives a home for it */
    const char *token;                             /* or NULL */
    const char *authority_file, *authority_folder; /* of trusted certificates; NULL: the system's */
    long patience;                                 /* seconds of silence after which a request fails */
    bool is_offline;
} HubSettings;

HubSettings hub_settings(Arena *arena);
