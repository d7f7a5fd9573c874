/* A net seen as a causal language model: it gives next-token logits for each position of a context window. */
#pragma once

#include "graph/decoding/decoding.h"
#include "run/setup.h"

typedef struct {
    TextPorts ports; /* the logits are [window, logit_count] for each sample */
    int window, logit_count;
    int vocabulary;       /* tokens that can be both predicted and fed back, and that the tokenizer knows */
    bool has_cache;       /* it can decode with a cache of keys and values */
    const char *obstacle; /* if not, the node that prevents it */
} LanguageModel;

/* Of the setup's net. Goes by shapes and attributes alone. Fails with STATUS_USAGE, and says what is
 * missing. */
bool language_model_find(const Setup *setup, LanguageModel *found, Error *error);

/* Before its blueprint is made anew: rebuilds the setup's net for one sample at a time and, if its parameters
 * allow it, for a window of no more than `positions`. */
bool language_model_resize(Setup *setup, LanguageModel *model, int64_t positions, Error *error);
