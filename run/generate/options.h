/* What the user asks of `generate`. */
#pragma once

#include "base/vec.h"
#include "run/generate/sampling.h"

typedef struct {
    const char *text, *ids; /* a prompt to continue, as text or as "1,2,3"; with neither, a newline */
    bool is_chat;           /* in place of those, the model answers messages */
    const char *message;    /* the only one; NULL for a conversation */
    const char *system;
    StringVec stops;
    int64_t length;    /* in new tokens; 0: the default */
    Sampling sampling; /* what is negative is left to the model */
} GenerateOptions;

#define GENERATE_DEFAULTS                                                                                    \
    {                                                                                                        \
        .sampling = { -1, -1, -1, -1 }                                                                       \
    }
