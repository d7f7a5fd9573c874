/* A list of messages, checked and ready for the model's chat template. This is the inside of chat.h. */
#pragma once

#include "text/jinja/template.h"
#include "text/processor.h"

/* Either template may be NULL. One that cannot be parsed keeps its error for whoever uses it. */
struct Chat *chat_make(Arena *arena, const char *name, const char *usual, const char *for_tools);
/* The special token that the template puts after an assistant's turn, or NONE if that is an end token
 * already or there is none. Llama 3's and Gemma's are not their `eos_token`. */
int32_t chat_find_end_of_turn(const Processor *processor);

enum { MOST_MESSAGES = 30000 };

/* The origins of data: the record's tools and other variables, then for each message its fields, and apart
 * from those its tool calls. */
enum { FROM_RECORD = 1 };

static inline Origin origin_of_message(int message, bool is_tool_call)
{
    return (Origin)(2 * (message + 1) + is_tool_call);
}

/* Or NONE. */
static inline int message_of_origin(Origin origin)
{
    return origin / 2 - 1;
}

/* Start as (Conversation){processor}. */
typedef struct {
    const Processor *processor;
    VEC(const Json *) messages;
    List objects; /* of the messages */
    Dict variables;
    const JinjaTemplate *template;
    Runtime runtime;
    Arena arena, scratch;
} Conversation;

/* Runs `work`, which may call the functions below, and then frees the conversation's memory. */
bool conversation_run(Conversation *conversation, void (*work)(Runtime *runtime, void *context),
                      void *context, Error *error);

/* Chooses the template and sets its variables. `record` may be NULL. */
void conversation_begin(Conversation *conversation, const Json *record);
/* `key` is where the record has the list, for errors. */
void conversation_add(Conversation *conversation, const Json *messages, const char *key);

/* Once, after all messages are added. */
String conversation_render(Conversation *conversation, bool adds_prompt);
/* The first `count` messages and the generation prompt. It lasts until the next call. */
String conversation_render_prompt(Conversation *conversation, int count);

/* Appends the ids. Only the template's own bytes can spell a special token. */
void conversation_tokenize(Conversation *conversation, String text, Tokens *tokens);

bool message_is_answer(const Json *message);
