/* A net seen as a causal language model: it gives next-token logits for each position of a context window. */
#pragma once

#include "run/setup.h"

typedef struct {
    int input;      /* that takes the tokens */
    ValueId logits; /* [window, logit_count] for each sample */
    int window, logit_count;
    int vocabulary; /* tokens that can be both predicted and fed back */
} LanguageModel;

/* Goes by shapes and attributes alone. Fails with STATUS_USAGE, and says what is missing. */
bool language_model_find(const Net *net, LanguageModel *found, Error *error);

/* Before any plan is made: rebuilds the setup's net for one sample at a time and, if its parameters allow
 * it, for a window of no more than `positions`, which is then what each token costs. */
bool language_model_resize(Setup *setup, LanguageModel *model, int64_t positions, Error *error);
