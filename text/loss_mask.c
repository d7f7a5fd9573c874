/* A turn starts where its generation prompt ends. The prompt is usually a prefix of the whole conversation,
 * but not where the template moves the system message or drops earlier reasoning. Then only its tail counts:
 * the text after its last byte of a message, which must follow that message in the whole too. */
#include "text/loss_mask.h"

#include <string.h>

/* Rendering each prompt takes quadratic time. After so many, a turn that follows the same markup as one of
 * them is given the same tail. */
enum { ALWAYS_RENDERED = 16, MOST_PRECEDENTS = 64 };

typedef struct {
    String markup; /* between the previous message's bytes and the turn's own */
    String tail;
} Precedent;

/* An end token. */
typedef struct {
    ByteRange bytes;
    int64_t index;
} Stop;

typedef struct {
    Conversation *conversation;
    Runtime *runtime;
    String text;
    Extent *extents;
    VEC(Stop) stops;
    VEC(Precedent) precedents;
    int rendered;
} Masker;

static _Noreturn void give_up(const Masker *masker, int turn, const char *reason)
{
    error_set(masker->runtime->error, STATUS_FILE, "cannot tell which tokens of message %d to train on: %s",
              turn + 1, reason);
    error_add_line(masker->runtime->error,
                   "change the conversation, or the chat template in a copy of the model's folder");
    runtime_abandon(masker->runtime);
}

static bool is_from_template(String text, size_t begin, size_t end)
{
    while (begin < end && string_origin(text, begin) == FROM_TEMPLATE)
        begin++;
    return begin == end;
}

/* Data cannot spell a special token, so each is the next place where the template spells it. */
static void locate_stops(Masker *masker, const Tokens *tokens)
{
    const Processor *processor = masker->conversation->processor;
    size_t next = 0;
    for (int64_t k = 0; k < tokens->count; k++) {
        if (!tokenizer_is_special(processor->tokenizer, tokens->ids[k]) ||
            ints_find(processor->end_tokens, tokens->ids[k]) == NONE)
            continue;
        String spelling = string_of(tokenizer_token(processor->tokenizer, tokens->ids[k]));
        int64_t at = string_find(masker->runtime, masker->text, next, spelling);
        while (at != NONE && !is_from_template(masker->text, at, at + spelling.size))
            at = string_find(masker->runtime, masker->text, at + 1, spelling);
        if (at == NONE)
            runtime_fail(masker->runtime,
                         "the tokenizer makes the end token %.*s of text that is not the chat template's",
                         STRING_SHOWN(spelling));
        next = at + spelling.size;
        runtime_push(masker->runtime, &masker->stops, (Stop){{at, next}, k});
    }
}

static size_t match_tail(const Masker *masker, int turn, size_t anchor, String tail)
{
    ByteRange own = masker->extents[turn].bytes;
    if (own.end && own.begin < anchor)
        give_up(masker, turn, "the chat template puts it before an earlier message");
    if (string_has_at(masker->text, anchor, tail))
        return anchor + tail.size;
    /* Reasoning models are prompted with an opening that their past turns lack. */
    int64_t opening = string_find(masker->runtime, tail, 0, string_of("<think>"));
    if (opening > 0 && string_has_at(masker->text, anchor, string_slice(tail, 0, opening)))
        return anchor + opening;
    if (own.end && string_has_at(tail, 0, string_slice(masker->text, anchor, own.begin)))
        return own.begin;
    give_up(masker, turn, "the chat template does not start it with its generation prompt");
}

static size_t find_start(Masker *masker, int turn)
{
    ByteRange own = masker->extents[turn].bytes;
    size_t markup_begin = find_anchor(masker->text, own.begin);
    String markup = string_slice(masker->text, markup_begin, own.begin);
    if (own.end && masker->rendered >= ALWAYS_RENDERED) {
        vec_each (Precedent, precedent, masker->precedents)
            if (precedent->markup.size == markup.size && string_has_at(markup, 0, precedent->markup))
                return match_tail(masker, turn, markup_begin, precedent->tail);
    }
    masker->rendered++;
    String prompt = conversation_render_prompt(masker->conversation, turn);
    size_t cut = find_anchor(prompt, prompt.size), anchor = cut;
    if (!string_has_at(masker->text, 0, string_slice(prompt, 0, cut)))
        anchor = masker->extents[message_at(prompt, cut - 1)].bytes.end;
    Writer tail = {masker->runtime};
    writer_add(&tail, string_slice(prompt, cut, prompt.size));
    if (own.end && anchor == markup_begin && masker->precedents.count < MOST_PRECEDENTS)
        runtime_push(masker->runtime, &masker->precedents, (Precedent){markup, writer_string(&tail)});
    return match_tail(masker, turn, anchor, writer_string(&tail));
}

enum { HAS_OWN = 1, HAS_OTHERS = 2 };

static int survey(const Masker *masker, int turn, size_t begin, size_t end)
{
    int found = 0;
    for (size_t at = begin; at < end; at++) {
        int message = message_at(masker->text, at);
        found |= message == NONE ? 0 : message == turn ? HAS_OWN : HAS_OTHERS;
    }
    return found;
}

/* `stop` is the turn's first. Some templates end each of a turn's tool calls with one. */
static Stop find_last_stop(const Masker *masker, int turn, int stop)
{
    const Stop *stops = masker->stops.items;
    while (stop + 1 < masker->stops.count &&
           survey(masker, turn, stops[stop].bytes.end, stops[stop + 1].bytes.begin) == HAS_OWN)
        stop++;
    if (masker->extents[turn].bytes.begin > stops[stop].bytes.begin)
        give_up(masker, turn, "the chat template puts an end token between its generation prompt and it");
    return stops[stop];
}

static void check_shown(const Masker *masker, int turn)
{
    const Json *message = masker->conversation->messages.items[turn];
    if (json_length(json_member(message, "tool_calls")) > 0 && !masker->extents[turn].shows_calls)
        give_up(masker, turn, "the chat template leaves out its tool_calls");
    if (transcript_omits(masker->conversation, (Transcript){masker->text, masker->extents}, turn))
        give_up(masker, turn, "the chat template leaves out its content");
}

/* "weight": 0 keeps an answer as context only. */
static bool is_trained(Runtime *runtime, const Json *message, int turn)
{
    const Json *given = json_member(message, "weight");
    double weight = 1;
    if (!message_is_answer(message))
        return false;
    if (given && !json_holds_null(given) && (!json_as_number(given, &weight) || (weight != 0 && weight != 1)))
        runtime_fail(runtime, "the weight of message %d must be 0 or 1", turn + 1);
    return weight != 0;
}

int64_t count_prefix_tokens(const Tokenizer *tokenizer, Tokens whole, Tokens prefix)
{
    int64_t count = 0;
    while (count < whole.count && count < prefix.count && whole.ids[count] == prefix.ids[count])
        count++;
    if (count == prefix.count)
        return count;
    int64_t from = max_i64(count - 1, 0); /* a decoder may treat its first token differently */
    Text rest = {0}, taken = {0};
    tokenizer_decode(tokenizer, prefix.ids + from, prefix.count - from, &rest);
    for (; count < whole.count; count++) {
        taken.size = 0;
        tokenizer_decode(tokenizer, whole.ids + from, count + 1 - from, &taken);
        if (taken.size > rest.size || memcmp(text_string(&taken), text_string(&rest), taken.size) != 0)
            break;
    }
    text_free(&rest);
    text_free(&taken);
    return count;
}

/* The first token that reaches past byte `start`. Tokenizing starts afresh at each special token, so only
 * the text from the stop before it is needed. */
static int64_t find_first_token(const Masker *masker, size_t start, int next_stop, const Tokens *tokens,
                                Tokens *spare)
{
    Stop before = next_stop ? masker->stops.items[next_stop - 1] : (Stop){0};
    spare->count = 0;
    conversation_tokenize(masker->conversation, string_slice(masker->text, before.bytes.begin, start), spare);
    Tokens window = {tokens->ids + before.index, masker->stops.items[next_stop].index - before.index};
    return before.index + count_prefix_tokens(masker->conversation->processor->tokenizer, window, *spare);
}

void mark_answers(Conversation *conversation, Transcript transcript, int first, Example *example,
                  Tokens *spare)
{
    Masker masker = {conversation, &conversation->runtime, transcript.text, transcript.extents};
    locate_stops(&masker, &example->tokens);
    size_t done = 0, latest = 0; /* `latest`: of the starts of the messages so far */
    for (int turn = 0, stop = 0; turn < conversation->messages.count; turn++) {
        size_t begin = transcript.extents[turn].bytes.begin;
        latest = begin > latest ? begin : latest;
        example->caveats[CAVEAT_OMITTED] |= transcript_omits(conversation, transcript, turn);
        if (turn < first || !is_trained(masker.runtime, conversation->messages.items[turn], turn))
            continue;
        if (!turn) { /* a greeting has no prompt */
            example->caveats[CAVEAT_GREETING] = true;
            continue;
        }
        check_shown(&masker, turn);
        size_t start = find_start(&masker, turn);
        if (start < done)
            give_up(&masker, turn, "the chat template joins it to the turn before");
        while (stop < masker.stops.count && masker.stops.items[stop].bytes.begin < start)
            stop++;
        if (stop >= masker.stops.count ||
            survey(&masker, turn, start, masker.stops.items[stop].bytes.begin) & HAS_OTHERS)
            give_up(&masker, turn,
                    "the chat template puts no end token after it, so the model would not learn to stop");
        Stop last = find_last_stop(&masker, turn, stop);
        for (int64_t k = find_first_token(&masker, start, stop, &example->tokens, spare); k <= last.index;
             k++)
            example->trained.ids[k] = 1;
        done = last.bytes.end;
        example->caveats[CAVEAT_MOVED] |= latest >= done;
        example->caveats[CAVEAT_REASONING] |= transcript_omits_reasoning(conversation, transcript, turn);
    }
    if (!done)
        runtime_fail(masker.runtime, "the %s has no assistant's turn to train on; %s, or remove the line",
                     first ? "completion" : "conversation",
                     example->caveats[CAVEAT_GREETING]
                         ? "it starts with the assistant, so put a message before that"
                         : "add a message with the role \"assistant\"");
}
