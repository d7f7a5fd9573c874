/* A conversation's text as it is trained on, with the place of each message in it. */
#pragma once

#include "text/conversation.h"

/* Where a message's bytes are; empty if the template shows none. */
typedef struct {
    ByteRange bytes;
    bool shows_calls;
} Extent;

typedef struct {
    String text;
    Extent *extents; /* by message */
} Transcript;

/* What the template makes of all the messages. Where that lacks a message which the last answer's prompt
 * shows, as with Mistral's system message, it starts with that prompt instead. */
Transcript transcript_render(Conversation *conversation);

/* Whether an answer has reasoning, and the text lacks it. */
bool transcript_omits_reasoning(Conversation *conversation, Transcript transcript, int answer);

/* Whether the message has content, and the text none of it. */
bool transcript_omits(Conversation *conversation, Transcript transcript, int message);

/* Or NONE. */
static inline int message_at(String text, size_t at)
{
    return message_of_origin(string_origin(text, at));
}

/* Where the last byte of any message before `end` ends; 0 if there is none. */
size_t find_anchor(String text, size_t end);
