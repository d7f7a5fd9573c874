/* Conversations as tokens, by a model's chat template. A special token that is spelt inside a message stays
 * plain text. Failures are STATUS_FILE, and say what is wrong with the conversation or where in the template;
 * the caller adds which conversation it was. */
#pragma once

#include "base/json.h"
#include "text/processor.h"

/* Ways in which an example is not what its record seems to say. Users are warned of each. */
typedef enum { CAVEAT_GREETING, CAVEAT_OMITTED, CAVEAT_MOVED, CAVEAT_REASONING, CAVEAT_COUNT } Caveat;

/* What happens, and what to do. */
extern const char *const caveat_texts[CAVEAT_COUNT];

/* A zeroed Example is empty and ready; release it with example_free. */
typedef struct {
    Tokens tokens;
    Tokens trained;     /* for each token: 1 if the loss covers it, else 0 */
    bool is_plain_text; /* the last form */
    bool caveats[CAVEAT_COUNT];
} Example;

/* One line of a data file, which replaces the example's content:
 *
 *   {"messages": [...], "tools": [...]}   the loss covers each assistant's turn, from after its
 *                                         generation prompt up to and including its end token
 *   {"prompt": ..., "completion": ...}    two texts, or two lists of messages; it covers the
 *                                         completion and the end
 *   {"text": ...}                         it covers all, and an end token is added */
bool example_encode(const Processor *processor, const Json *record, Example *example, Error *error);
void example_free(Example *example);

/* Appends the list of messages, and the template's prompt for the assistant's next turn. */
bool chat_encode_prompt(const Processor *processor, const Json *messages, Tokens *tokens, Error *error);
