/* The `generate` command: a language model continues a prompt, or answers messages, a token at a time. */
#pragma once

#include "run/generate/options.h"
#include "run/session.h"

typedef struct Generator Generator;

/* Gets the text as it comes: a prompt that is no chat, and then, once for each token, whatever that adds.
 * Returning false ends the text. */
typedef struct {
    bool (*take)(void *context, const Text *text);
    void *context;
} TextSink;

typedef enum { ENDED_BY_TOKEN, ENDED_BY_STOP, ENDED_BY_LENGTH, ENDED_BY_CONTEXT, ENDED_BY_SINK } Ending;

/* It lasts until the generator is next used. */
typedef struct {
    const int32_t *ids; /* the prompt's, then the new ones, without the end token */
    int64_t prompt_count, count;
    Ending ending;
    double tokens_per_second; /* after the first new one; NaN if there were none */
} Completion;

/* Blocks while the model loads. Borrows the setup and the config. NULL on failure. */
Generator *generator_open(Setup *setup, const SessionConfig *config, const GenerateOptions *options,
                          Error *error);
/* Takes NULL. */
void generator_close(Generator *generator);

/* In a conversation, before each completion: the user's next message. A failure is that message's alone. */
bool generator_ask(Generator *generator, const char *message, Error *error);

/* Blocks. The draws follow from the recipe's seed. After a failure the generator can only be closed. */
bool generator_complete(Generator *generator, TextSink sink, Completion *completion, Error *error);
/* Says why the text ended, if the model had more to say. */
void generator_note_ending(const Generator *generator, Ending ending);
