/* The tokens that a model is to continue: a text, ids, or a conversation in the model's template. */
#pragma once

#include "run/generate/options.h"
#include "run/setup.h"

/* Refuses flags that exclude each other, or that this model has no means for (STATUS_USAGE). */
bool check_prompt_options(const Setup *setup, const GenerateOptions *options, Error *error);

/* Of options that are no chat. */
bool read_prompt(const Setup *setup, const GenerateOptions *options, int vocabulary, Tokens *prompt,
                 Error *error);

/* A zeroed one, with any `system` message, is empty; release it with conversation_free. */
typedef struct {
    const char *system;
    StringVec turns; /* the user's and the assistant's, by turns */
    int first;       /* those before it are forgotten */
    Arena arena;
} Conversation;

/* Adds the user's message, and replaces `prompt` by what asks for the answer. It forgets the earliest
 * exchanges while that has more than `most` tokens. */
bool conversation_ask(Conversation *conversation, const Processor *processor, const char *message,
                      int64_t most, Tokens *prompt, Error *error);
void conversation_add_answer(Conversation *conversation, const char *answer);
void conversation_free(Conversation *conversation);
