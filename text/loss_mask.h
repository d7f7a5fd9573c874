/* Which tokens of a conversation the loss covers. Templates do not say, so it is worked out from what they
 * render, and from the origin of each byte. */
#pragma once

#include "text/chat.h"
#include "text/transcript.h"

/* `example` has the tokens of the transcript, and `trained` all zero. Marks the
 * assistant's turns from message `first` on and sets the caveats, or fails the runtime. The caller frees
 * `spare`. */
void mark_answers(Conversation *conversation, Transcript transcript, int first, Example *example,
                  Tokens *spare);

/* How many of the tokens `whole` lie entirely in a prefix of their text, which alone gives `prefix`. Tokens
 * may merge across the prefix's end, or split otherwise before it. */
int64_t count_prefix_tokens(const Tokenizer *tokenizer, Tokens whole, Tokens prefix);
