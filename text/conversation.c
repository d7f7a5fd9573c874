#include "text/conversation.h"

#include <string.h>

#include "base/names.h"

typedef struct {
    const char *text;              /* NULL if the model lacks it */
    const JinjaTemplate *template; /* NULL if `error` says why not */
    Error error;
} Choice;

typedef struct Chat {
    Choice usual, for_tools;
} Chat;

static void parse_choice(Arena *arena, const char *name, const char *text, Choice *choice)
{
    choice->text = text;
    if (text)
        choice->template = template_parse(arena, name, text, &choice->error);
}

Chat *chat_make(Arena *arena, const char *name, const char *usual, const char *for_tools)
{
    Chat *chat = arena_new(arena, Chat, 1);
    parse_choice(arena, name, usual, &chat->usual);
    parse_choice(arena, name, for_tools, &chat->for_tools);
    return chat;
}

bool conversation_run(Conversation *conversation, void (*work)(Runtime *runtime, void *context),
                      void *context, Error *error)
{
    conversation->runtime = (Runtime){&conversation->arena, JINJA_ALLOWANCE, error};
    bool ok = runtime_run(&conversation->runtime, work, context);
    arena_free(&conversation->arena);
    arena_free(&conversation->scratch);
    return ok;
}

static bool is_given(const Json *json)
{
    return json && !json_holds_null(json);
}

static void set_variable(Conversation *conversation, const char *name, Object value)
{
    dict_put(&conversation->runtime, &conversation->variables, STRING_OBJECT(string_of(name)), value);
}

static void set_variables(Conversation *conversation, const Json *object, Origin origin)
{
    for (const char *key = json_next_key(object, NULL); key; key = json_next_key(object, key))
        set_variable(conversation, key,
                     object_from_json(&conversation->runtime, json_member(object, key), origin));
}

void conversation_begin(Conversation *conversation, const Json *record)
{
    static const char *const lists[] = {"tools", "documents"};
    Runtime *runtime = &conversation->runtime;
    const Processor *processor = conversation->processor;
    const Chat *chat = processor->chat;
    const Choice *choice =
        is_given(json_member(record, "tools")) && chat->for_tools.text ? &chat->for_tools : &chat->usual;
    if (!choice->text)
        runtime_fail(runtime,
                     "%s has no chat template, so it cannot take messages; use its instruct variant, give it "
                     "plain text, or put a chat_template.jinja in its folder",
                     processor->files.source);
    if (!choice->template) {
        *runtime->error = choice->error;
        runtime_abandon(runtime);
    }
    conversation->template = choice->template;
    set_variable(conversation, "messages", NONE_OBJECT);
    set_variable(conversation, "add_generation_prompt", NONE_OBJECT);
    set_variables(conversation, processor->special_tokens, FROM_TEMPLATE);
    for (int k = 0; k < COUNT_OF(lists); k++) {
        const Json *list = json_member(record, lists[k]);
        if (is_given(list) && json_length(list) == NONE)
            runtime_fail(runtime, "\"%s\" must be a list of objects, not JSON inside a string", lists[k]);
        set_variable(conversation, lists[k], object_from_json(runtime, list, FROM_RECORD));
    }
    const Json *more = json_member(record, "chat_template_kwargs");
    if (is_given(more) && !json_holds_object(more))
        runtime_fail(runtime,
                     "\"chat_template_kwargs\" must be an object, such as {\"enable_thinking\": false}");
    set_variables(conversation, more, FROM_RECORD);
}

bool message_is_answer(const Json *message)
{
    return !strcmp(json_as_text(json_member(message, "role")), "assistant");
}

static bool template_mentions(const Conversation *conversation, const char *role)
{
    const Chat *chat = conversation->processor->chat;
    const char *text =
        conversation->template == chat->usual.template ? chat->usual.text : chat->for_tools.text;
    return strstr(text, label_printf("'%s'", role).text) || strstr(text, label_printf("\"%s\"", role).text);
}

/* A role is part of the template's markup, as in <|user|>, so it cannot be just any text. */
static void check_role(Conversation *conversation, const Json *message, const char *place)
{
    static const char *const usual[] = {"system", "user", "assistant", "tool"};
    static const char *const rarer[] = {"developer",    "function",    "ipython",
                                        "tool_results", "observation", "environment"};
    static const char *const synonyms[][2] = {{"human", "user"},
                                              {"gpt", "assistant"},
                                              {"bot", "assistant"},
                                              {"model", "assistant"},
                                              {"ai", "assistant"}};
    Runtime *runtime = &conversation->runtime;
    const char *role = json_as_text(json_member(message, "role"));
    if (!role && json_member(message, "from"))
        runtime_fail(runtime,
                     "%s is in ShareGPT's form; rename \"from\" to \"role\" and \"value\" to \"content\", "
                     "and the roles human and gpt to user and assistant",
                     place);
    if (!role || strlen(role) != json_text_size(json_member(message, "role")))
        runtime_fail(runtime, "%s needs a role, as in {\"role\": \"user\", \"content\": \"Hello\"}", place);
    Suggestion suggestion = {.wrong = role};
    for (int k = 0; k < COUNT_OF(usual); k++)
        if (!strcmp(role, usual[k]))
            return;
    for (int k = 0; k < COUNT_OF(rarer); k++)
        if (!strcmp(role, rarer[k]) && template_mentions(conversation, role))
            return;
    for (int k = 0; k < COUNT_OF(usual); k++)
        suggest(&suggestion, usual[k]);
    for (int k = 0; k < COUNT_OF(synonyms); k++)
        if (!strcasecmp(role, synonyms[k][0]))
            suggestion.best = label_printf("%s", synonyms[k][1]);
    runtime_fail(runtime, "%s has the role '%.60s', which is not system, user, assistant or tool%s", place,
                 role, did_you_mean(&suggestion).text);
}

static void check_content(Runtime *runtime, const Json *message, const char *place)
{
    const Json *content = json_member(message, "content");
    bool has_calls = json_length(json_member(message, "tool_calls")) > 0;
    bool is_result =
        json_holds_object(content) && !strcmp(json_as_text(json_member(message, "role")), "tool");
    if (json_as_text(content) || is_result || (has_calls && !is_given(content)))
        return;
    if (json_length(content) != NONE)
        runtime_fail(runtime, "the content of %s is a list; join the text of its parts into one string",
                     place);
    if (content)
        runtime_fail(runtime, "the content of %s %s; write it as a string, or leave the message out", place,
                     json_holds_null(content) ? "is null" : "is not text");
    Suggestion suggestion = {.wrong = "content"};
    for (const char *key = json_next_key(message, NULL); key; key = json_next_key(message, key))
        suggest(&suggestion, key);
    runtime_fail(runtime, "%s has no \"content\"%s", place,
                 *suggestion.best.text ? label_printf("; rename \"%s\"", suggestion.best.text).text
                                       : "; put its text there");
}

static Object convert_message(Runtime *runtime, const Json *message, int index)
{
    Object object = object_new_dict(runtime);
    for (const char *key = json_next_key(message, NULL); key; key = json_next_key(message, key)) {
        Origin origin =
            strcmp(key, "role") ? origin_of_message(index, !strcmp(key, "tool_calls")) : FROM_TEMPLATE;
        runtime_push(runtime, object.dict,
                     (Pair){STRING_OBJECT(string_from(runtime, key, strlen(key), FROM_RECORD)),
                            object_from_json(runtime, json_member(message, key), origin)});
    }
    return object;
}

void conversation_add(Conversation *conversation, const Json *messages, const char *key)
{
    Runtime *runtime = &conversation->runtime;
    int count = json_length(messages);
    if (count <= 0)
        runtime_fail(runtime, "\"%s\" %s a list such as [{\"role\": \"user\", \"content\": \"Hello\"}, ...]",
                     key, count ? "must be" : "is empty; it must be");
    if (count > MOST_MESSAGES - conversation->messages.count)
        runtime_fail(runtime, "a conversation may have at most %s messages; split it",
                     format_count(MOST_MESSAGES).text);
    for (int k = 0; k < count; k++) {
        const Json *message = json_item(messages, k);
        Label place = label_printf("message %d", conversation->messages.count + 1);
        check_role(conversation, message, place.text);
        check_content(runtime, message, place.text);
        runtime_push(runtime, &conversation->objects,
                     convert_message(runtime, message, conversation->messages.count));
        runtime_push(runtime, &conversation->messages, message);
    }
}

static String render(Conversation *conversation, int count, bool adds_prompt)
{
    set_variable(conversation, "messages", LIST_OBJECT(((List){conversation->objects.items, count})));
    set_variable(conversation, "add_generation_prompt", BOOL_OBJECT(adds_prompt));
    return template_render(&conversation->runtime, conversation->template, &conversation->variables);
}

/* A runaway template would otherwise take seconds for each line, and the most memory on each core. What has
 * been allocated so far is a measure of the record. */
static void fit_allowance(Allowance *left)
{
    int64_t size = JINJA_ALLOWANCE.bytes - left->bytes;
    left->steps = min_i64(left->steps, 500000 + 500 * size);
    left->bytes = min_i64(left->bytes, (8 << 20) + 1000 * size);
}

String conversation_render(Conversation *conversation, bool adds_prompt)
{
    fit_allowance(&conversation->runtime.left);
    return render(conversation, conversation->objects.count, adds_prompt);
}

String conversation_render_prompt(Conversation *conversation, int count)
{
    Runtime *runtime = &conversation->runtime;
    int64_t bytes_left = runtime->left.bytes;
    arena_free(&conversation->scratch);
    runtime->arena = &conversation->scratch;
    String prompt = render(conversation, count, true);
    runtime->arena = &conversation->arena;
    runtime->left.bytes = bytes_left;
    return prompt;
}

void conversation_tokenize(Conversation *conversation, String text, Tokens *tokens)
{
    Runtime *runtime = &conversation->runtime;
    VEC(ByteRange) plain = {0};
    for (size_t begin = 0, end; begin < text.size; begin = end + 1) {
        for (end = begin; end < text.size && string_origin(text, end) != FROM_TEMPLATE;)
            end++;
        if (end > begin)
            runtime_push(runtime, &plain, (ByteRange){begin, end});
    }
    Passage passage = {text.bytes, text.size, plain.items, plain.count};
    if (!tokenizer_encode(conversation->processor->tokenizer, passage, tokens, runtime->error))
        runtime_abandon(runtime);
}

typedef struct {
    Conversation conversation;
    Json *messages;
    Tokens last, inner; /* what follows an answer at the end, and before the next question */
} Probe;

static void tokenize_after_answer(Conversation *conversation, int count, Tokens *tokens)
{
    String text = render(conversation, count, false);
    size_t begin = text.size, end;
    while (begin && message_of_origin(string_origin(text, begin - 1)) != 1)
        begin--;
    for (end = begin; begin && end < text.size && string_origin(text, end) == FROM_TEMPLATE;)
        end++;
    conversation_tokenize(conversation, string_slice(text, begin, end), tokens);
}

static void run_probe(Runtime *runtime, void *context)
{
    Probe *probe = context;
    runtime->left.steps /= 100; /* every start pays for this, even one that needs no template */
    conversation_begin(&probe->conversation, NULL);
    conversation_add(&probe->conversation, probe->messages, "messages");
    tokenize_after_answer(&probe->conversation, 2, &probe->last);
    tokenize_after_answer(&probe->conversation, 3, &probe->inner);
}

static int32_t find_shared_special(const Processor *processor, const Tokens *last, const Tokens *inner)
{
    for (int64_t k = 0; k < inner->count; k++)
        if (ints_find(processor->end_tokens, inner->ids[k]) != NONE)
            return NONE;
    for (int64_t k = 0; k < last->count && k < inner->count && last->ids[k] == inner->ids[k]; k++)
        if (tokenizer_is_special(processor->tokenizer, last->ids[k]))
            return last->ids[k];
    return NONE;
}

int32_t chat_find_end_of_turn(const Processor *processor)
{
    Probe probe = {{processor}, json_new_array()};
    for (int k = 0; k < 3; k++) {
        Json *message = json_push(probe.messages, json_new_object());
        json_put(message, "role", json_new_text(k == 1 ? "assistant" : "user"));
        json_put(message, "content", json_new_text("text"));
    }
    Error ignored;
    bool ok = conversation_run(&probe.conversation, run_probe, &probe, &ignored);
    int32_t found = ok ? find_shared_special(processor, &probe.last, &probe.inner) : NONE;
    json_free(probe.messages);
    tokens_free(&probe.last);
    tokens_free(&probe.inner);
    return found;
}
