/* Turns tokens into text as they come, and ends it before a stop text. */
#pragma once

#include "base/vec.h"
#include "text/tokenizer/tokenizer.h"

/* Set the first three members, and zero the rest. Release it with text_stream_free. */
typedef struct {
    const Tokenizer *tokenizer; /* NULL: the tokens are bytes */
    bool gives_ids;             /* as in "1,2,3", in place of text */
    StringVec stops;

    Tokens recent;       /* the tokens that were last turned into text, then those that wait for more */
    int64_t shown_count; /* of those */
    Text held;           /* may be the start of a stop text */
    bool has_tokens, has_stopped;
} TextStream;

/* All three append to `text`. A prompt that the text continues comes first; it is spelt out only as bytes or
 * ids, and no stop text counts in it. */
void text_stream_start(TextStream *stream, const int32_t *prompt, int64_t count, Text *text);
/* With a tokenizer it gives only whole characters. Sets `has_stopped` at a stop text, which it leaves out. */
void text_stream_add(TextStream *stream, int32_t token, Text *text);
/* Gives what was held back, which may set `has_stopped` too. */
void text_stream_end(TextStream *stream, Text *text);

void text_stream_free(TextStream *stream);
