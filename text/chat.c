#include "text/chat.h"

#include <string.h>

#include "base/names.h"
#include "text/loss_mask.h"

const char *const caveat_texts[CAVEAT_COUNT] = {
    [CAVEAT_GREETING] = "the assistant speaks first, and that turn is only context; put a message before it "
                        "to train on it",
    [CAVEAT_OMITTED] =
        "the chat template leaves out a message; move its text into another, such as the user's",
    [CAVEAT_MOVED] =
        "the chat template moves a message, such as the system's, past answers that are then "
        "trained without it; let a line end at each answer, with \"weight\": 0 on the earlier ones",
    [CAVEAT_REASONING] =
        "the chat template leaves out an answer's reasoning, so that is not trained; let a line "
        "end at each answer or, if the template drops the last one's too, use another",
};

typedef struct {
    Conversation conversation;
    const Json *input; /* a record, or the messages of a prompt */
    Example *example;
    Tokens *tokens, spare;
} Job;

static void fill(Tokens *flags, int32_t flag, int64_t count)
{
    while (flags->count < count)
        tokens_append(flags, &flag, 1);
}

/* Tables that are written as JSON lines have a null for each column that a row lacks. */
static const Json *find_field(const Json *record, const char *key)
{
    const Json *field = json_member(record, key);
    return json_holds_null(field) ? NULL : field;
}

static void encode_conversation(Runtime *runtime, void *context)
{
    Job *job = context;
    Conversation *conversation = &job->conversation;
    (void)runtime;
    conversation_begin(conversation, job->input);
    const char *key = find_field(job->input, "messages") ? "messages" : "completion";
    if (!strcmp(key, "completion"))
        conversation_add(conversation, json_member(job->input, "prompt"), "prompt");
    int first = conversation->messages.count;
    conversation_add(conversation, json_member(job->input, key), key);
    Transcript transcript = transcript_render(conversation);
    conversation_tokenize(conversation, transcript.text, &job->example->tokens);
    fill(&job->example->trained, 0, job->example->tokens.count);
    mark_answers(conversation, transcript, first, job->example, &job->spare);
}

static bool encode_plain(const Tokenizer *tokenizer, const char *bytes, size_t size, Tokens *tokens,
                         Error *error)
{
    ByteRange all = {0, size};
    return tokenizer_encode(tokenizer, (Passage){bytes, size, &all, 1}, tokens, error);
}

/* Adds what the post-processor puts before a text, and one end token. */
static bool wrap_text(const Processor *processor, const Tokens *text, int64_t untrained, Example *example,
                      Error *error)
{
    int32_t last = tokenizer_start_text(processor->tokenizer, &example->tokens);
    int32_t end = processor->eos == NONE ? last : processor->eos;
    int64_t before = example->tokens.count;
    tokens_append(&example->tokens, text->ids, text->count);
    tokens_append(&example->tokens, &end, 1);
    fill(&example->trained, 0, before + untrained);
    fill(&example->trained, 1, example->tokens.count);
    return end != NONE ||
           fail(error, STATUS_FILE, "%s has no end token; name one as eos_token in its tokenizer_config.json",
                processor->files.source);
}

/* The two are tokenized as one text. `prompt` may be NULL. */
static bool encode_text(const Processor *processor, const Json *prompt, const Json *completion,
                        Example *example, Error *error)
{
    const Tokenizer *tokenizer = processor->tokenizer;
    Text joined = {0};
    text_append(&joined, json_as_text(prompt), json_text_size(prompt));
    text_append(&joined, json_as_text(completion), json_text_size(completion));
    Tokens whole = {0}, start = {0};
    bool ok = encode_plain(tokenizer, joined.bytes, joined.size, &whole, error) &&
              encode_plain(tokenizer, joined.bytes, json_text_size(prompt), &start, error) &&
              wrap_text(processor, &whole, count_prefix_tokens(tokenizer, whole, start), example, error);
    tokens_free(&whole);
    tokens_free(&start);
    text_free(&joined);
    return ok;
}

static const char *advise_on_form(const Json *record)
{
    static const char *const advice[][2] = {
        {"conversations",
         "this is ShareGPT's form: rename \"conversations\" to \"messages\", \"from\" to \"role\" and "
         "\"value\" to \"content\", and the roles human and gpt to user and assistant"},
        {"instruction",
         "this is Alpaca's form: put the instruction and the input in a user's message, and the output in "
         "an assistant's"},
        {"chosen",
         "preference pairs are not supported: write the prompt and the chosen answer as \"messages\""},
        {"role", "this is one message: put all those of a conversation in one line's \"messages\""},
        {"question", "put the question in a user's message, and the answer in an assistant's"},
        {"prompt", "\"prompt\" needs a \"completion\" beside it"},
        {"completion", "\"completion\" needs a \"prompt\" beside it"},
    };
    for (int k = 0; k < COUNT_OF(advice); k++)
        if (find_field(record, advice[k][0]))
            return advice[k][1];
    return json_length(record) == NONE
               ? NULL
               : "write a list of messages as {\"messages\": [...]}, one conversation a line";
}

static bool fail_on_form(const Json *record, Error *error)
{
    static const char *const keys[] = {"messages", "text", "prompt", "completion"};
    Label misspelt = {""};
    for (const char *key = json_next_key(record, NULL); key; key = json_next_key(record, key)) {
        Suggestion suggestion = {.wrong = key};
        for (int k = 0; k < COUNT_OF(keys); k++)
            suggest(&suggestion, keys[k]);
        if (!find_field(record, key))
            misspelt = strcmp(key, suggestion.best.text) ? misspelt : label_printf("its \"%s\" is null", key);
        else if (*suggestion.best.text && strcmp(key, suggestion.best.text) != 0)
            misspelt = label_printf("rename \"%s\" to \"%s\"", key, suggestion.best.text);
    }
    const char *advice = *misspelt.text ? misspelt.text : advise_on_form(record);
    return fail(error, STATUS_FILE,
                "a record must be an object with \"messages\", with \"prompt\" and \"completion\", or with "
                "\"text\"%s%s",
                advice ? "; " : "", advice ? advice : "");
}

bool example_encode(const Processor *processor, const Json *record, Example *example, Error *error)
{
    const Json *prompt = find_field(record, "prompt"), *completion = find_field(record, "completion");
    const Json *text = find_field(record, "text");
    *example = (Example){example->tokens, example->trained};
    example->tokens.count = example->trained.count = 0;
    if (find_field(record, "messages") || (json_length(prompt) != NONE && json_length(completion) != NONE)) {
        Job job = {{processor}, record, example};
        bool ok = conversation_run(&job.conversation, encode_conversation, &job, error);
        tokens_free(&job.spare);
        return ok;
    }
    if (prompt && completion) {
        if (!json_as_text(prompt) || !json_as_text(completion))
            return fail(error, STATUS_FILE,
                        "\"prompt\" and \"completion\" must both be strings, or both be lists of messages");
        return encode_text(processor, prompt, completion, example, error);
    }
    if (!text)
        return fail_on_form(record, error);
    example->is_plain_text = true;
    return json_as_text(text) ? encode_text(processor, NULL, text, example, error)
                              : fail(error, STATUS_FILE,
                                     "\"text\" must be a string; a list of messages belongs in \"messages\"");
}

void example_free(Example *example)
{
    tokens_free(&example->tokens);
    tokens_free(&example->trained);
}

static void encode_prompt(Runtime *runtime, void *context)
{
    Job *job = context;
    (void)runtime;
    conversation_begin(&job->conversation, NULL);
    conversation_add(&job->conversation, job->input, "messages");
    conversation_tokenize(&job->conversation, conversation_render(&job->conversation, true), job->tokens);
}

bool chat_encode_prompt(const Processor *processor, const Json *messages, Tokens *tokens, Error *error)
{
    Job job = {{processor}, messages, .tokens = tokens};
    return conversation_run(&job.conversation, encode_prompt, &job, error);
}
