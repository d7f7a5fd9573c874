#include "run/generate/prompt.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/encoding.h"
#include "text/chat.h"

enum { BYTE_TOKENS = 256 };

static bool check_chat(const Processor *processor, Error *error)
{
    if (!processor)
        return fail(error, STATUS_USAGE,
                    "a chat needs the tokenizer and template of a pretrained model, as `dfrun init chat` "
                    "sets up; continue a text with --prompt");
    return processor->chat_template ||
           fail(error, STATUS_USAGE, "%s has no chat template; continue a text with --prompt",
                processor->files.source);
}

bool check_prompt_options(const Setup *setup, const GenerateOptions *options, Error *error)
{
    const char *flag = options->text ? "--prompt" : "--prompt-ids";
    if (options->text && options->ids)
        return fail(error, STATUS_USAGE, "--prompt and --prompt-ids both give the prompt; keep one");
    if (options->is_chat && (options->text || options->ids))
        return fail(error, STATUS_USAGE, "%s and --chat both give the prompt; keep one", flag);
    if (options->system && !options->is_chat)
        return fail(error, STATUS_USAGE, "--system is a message of a chat; give --chat in place of %s", flag);
    if (options->stops.count && options->ids)
        return fail(error, STATUS_USAGE, "--stop looks for text, but --prompt-ids gives ids; use --prompt");
    return !options->is_chat || check_chat(setup->processor, error);
}

static bool parse_ids(const char *text, int vocabulary, Tokens *prompt, Error *error)
{
    static const char separators[] = "[], \t\n";
    const char *at = text + strspn(text, separators);
    while (*at) {
        char *end;
        long long id = strtoll(at, &end, 10);
        size_t length = strcspn(at, separators);
        if (!isdigit((unsigned char)*at) || end != at + length || id >= vocabulary)
            return fail(error, STATUS_USAGE, "--prompt-ids takes ids from 0 to %d, as in 1,2,3; not '%.*s'",
                        vocabulary - 1, (int)min_i64((int64_t)length, 40), at);
        tokens_append(prompt, &(int32_t){(int32_t)id}, 1);
        at = end + strspn(end, separators);
    }
    return prompt->count || fail(error, STATUS_USAGE, "--prompt-ids needs at least one id, as in 1,2,3");
}

static bool read_bytes(const Setup *setup, const char *text, int vocabulary, Tokens *prompt, Error *error)
{
    if (vocabulary > BYTE_TOKENS || setup->model->data.sources[SPLIT_TRAIN].kind == SOURCE_TOKENS)
        return fail(
            error, STATUS_USAGE,
            "this model's %s tokens are not bytes, so it cannot read text; encode the prompt with its "
            "tokenizer, and give --prompt-ids 1,2,3",
            format_count(vocabulary).text);
    for (const uint8_t *byte = (const uint8_t *)text; *byte; byte++) {
        if (*byte >= vocabulary)
            return fail(
                error, STATUS_USAGE,
                "the prompt holds the byte %d, but this model's tokens end at %d; change --prompt, or "
                "give --prompt-ids",
                *byte, vocabulary - 1);
        tokens_append(prompt, &(int32_t){*byte}, 1);
    }
    return true;
}

bool read_prompt(const Setup *setup, const GenerateOptions *options, int vocabulary, Tokens *prompt,
                 Error *error)
{
    if (options->ids)
        return parse_ids(options->ids, vocabulary, prompt, error);
    const char *text = options->text ? options->text : "\n";
    if (!setup->processor)
        return read_bytes(setup, text, vocabulary, prompt, error);
    tokenizer_start_text(setup->processor->tokenizer, prompt);
    Error cause;
    if (!tokenizer_encode(setup->processor->tokenizer, (Passage){text, strlen(text)}, prompt, &cause))
        return fail(error, STATUS_USAGE, "cannot tokenize --prompt: %s", cause.message);
    return prompt->count ||
           fail(error, STATUS_USAGE, "the prompt comes to no tokens; give --prompt some text");
}

static void add_message(Json *messages, const char *role, const char *content)
{
    Json *message = json_push(messages, json_new_object());
    json_put(message, "role", json_new_text(role));
    json_put(message, "content", json_new_text(content));
}

static bool encode_turns(const Conversation *conversation, const Processor *processor, Tokens *prompt,
                         Error *error)
{
    Json *messages = json_new_array();
    if (conversation->system)
        add_message(messages, "system", conversation->system);
    for (int k = conversation->first; k < conversation->turns.count; k++)
        add_message(messages, k % 2 ? "assistant" : "user", conversation->turns.items[k]);
    prompt->count = 0;
    bool ok = chat_encode_prompt(processor, messages, prompt, error);
    json_free(messages);
    return ok && (prompt->count || fail(error, STATUS_FILE, "the chat template of %s gives no tokens",
                                        processor->files.source));
}

/* JSON would make question marks of it. */
static bool check_utf8(const char *text, const char *what, Error *error)
{
    return is_utf8((FileContent){(const uint8_t *)text, strlen(text)}) ||
           fail(error, STATUS_USAGE, "%s is not UTF-8; convert it, as with iconv", what);
}

bool conversation_ask(Conversation *conversation, const Processor *processor, const char *message,
                      int64_t most, Tokens *prompt, Error *error)
{
    if (!check_utf8(message, "the message", error) ||
        (conversation->system && !check_utf8(conversation->system, "--system", error)))
        return false;
    vec_push(&conversation->arena, &conversation->turns, arena_string(&conversation->arena, message));
    while (encode_turns(conversation, processor, prompt, error)) {
        if (prompt->count <= most || conversation->first + 1 == conversation->turns.count)
            return true;
        conversation->first += 2;
    }
    return false;
}

void conversation_add_answer(Conversation *conversation, const char *answer)
{
    vec_push(&conversation->arena, &conversation->turns, arena_string(&conversation->arena, answer));
}

void conversation_free(Conversation *conversation)
{
    arena_free(&conversation->arena);
}
