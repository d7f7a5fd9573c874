/* The `generate` command: a language model continues a prompt, a token at a time. */
#pragma once

#include "run/infer/sampling.h"
#include "run/session.h"

typedef struct {
    const char *text, *ids; /* the prompt, as bytes or as "1,2,3"; with neither, a newline */
    int64_t length;         /* in new tokens */
    Sampling sampling;
} GenerateOptions;

#define GENERATE_DEFAULTS                                                                                    \
    {                                                                                                        \
        .length = 200, .sampling.temperature = 1                                                             \
    }

/* Gets the prompt's tokens, then each new one as soon as it is chosen. Returning false ends the text. */
typedef struct {
    bool (*take)(void *context, int token, bool is_new);
    void *context;
} TokenSink;

/* Blocks. The draws follow from the recipe's seed. */
bool run_generation(Setup *setup, const SessionConfig *config, const GenerateOptions *options, TokenSink sink,
                    Error *error);
