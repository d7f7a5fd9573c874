#include "run/generate/text_stream.h"

#include <string.h>

/* Characters may straddle tokens for long, but a model may also write U+FFFD itself, without end. */
enum { MOST_WAITING_TOKENS = 64 };

static const char replacement[] = "\xEF\xBF\xBD";

static bool ends_with(const Text *text, const char *end, size_t size)
{
    return text->size >= size && !memcmp(text->bytes + text->size - size, end, size);
}

/* Incremental detokenization. How a token is spelt depends on those before it, as its leading space does, so
 * the new text is what the waiting tokens add to that of the tokens before them. */
static void decode_waiting(TextStream *stream, bool may_wait, Text *text)
{
    Tokens *recent = &stream->recent;
    int64_t waiting = recent->count - stream->shown_count;
    Text before = {0}, all = {0};
    tokenizer_decode(stream->tokenizer, recent->ids, recent->count, &all);
    if (!may_wait || waiting >= MOST_WAITING_TOKENS || !ends_with(&all, replacement, strlen(replacement))) {
        const int32_t *added = recent->ids + stream->shown_count;
        tokenizer_decode(stream->tokenizer, recent->ids, stream->shown_count, &before);
        if (all.size >= before.size && !memcmp(text_string(&all), text_string(&before), before.size))
            text_append(text, text_string(&all) + before.size, all.size - before.size);
        else /* a broken character has spoilt a run of byte tokens */
            tokenizer_decode(stream->tokenizer, added, waiting, text);
        memmove(recent->ids, added, (size_t)waiting * sizeof *added);
        recent->count = stream->shown_count = waiting;
    }
    text_free(&before);
    text_free(&all);
}

static void spell_plainly(TextStream *stream, int32_t token, Text *text)
{
    if (stream->gives_ids)
        text_printf(text, "%s%d", stream->has_tokens ? "," : "", token);
    else
        text_append(text, &(uint8_t){(uint8_t)token}, 1);
    stream->has_tokens = true;
}

static bool decodes(const TextStream *stream)
{
    return stream->tokenizer && !stream->gives_ids;
}

/* Passes on all that is held, up to the first stop text, or else up to what may yet become one. */
static void release(TextStream *stream, bool is_last, Text *text)
{
    Text *held = &stream->held;
    const char *bytes = text_string(held);
    size_t stop_at = held->size, open_at = held->size;
    vec_each (const char *, stop, stream->stops) {
        size_t size = strlen(*stop);
        const char *found = memmem(bytes, held->size, *stop, size);
        if (found && (size_t)(found - bytes) < stop_at)
            stop_at = (size_t)(found - bytes);
        for (size_t part = 1; !is_last && part < size && part <= held->size; part++)
            if (held->size - part < open_at && ends_with(held, *stop, part))
                open_at = held->size - part;
    }
    stream->has_stopped = stop_at < held->size;
    text_append(text, bytes, stream->has_stopped ? stop_at : open_at);
    Text rest = {0};
    text_append(&rest, bytes + open_at, held->size - open_at);
    text_free(held);
    *held = rest;
}

void text_stream_start(TextStream *stream, const int32_t *prompt, int64_t count, Text *text)
{
    if (decodes(stream)) {
        tokens_append(&stream->recent, prompt, count);
        stream->shown_count = count;
    }
    for (int64_t k = 0; !decodes(stream) && k < count; k++)
        spell_plainly(stream, prompt[k], text);
}

void text_stream_add(TextStream *stream, int32_t token, Text *text)
{
    if (decodes(stream)) {
        tokens_append(&stream->recent, &token, 1);
        decode_waiting(stream, true, &stream->held);
    } else {
        spell_plainly(stream, token, &stream->held);
    }
    release(stream, false, text);
}

void text_stream_end(TextStream *stream, Text *text)
{
    if (stream->has_stopped)
        return;
    if (stream->recent.count > stream->shown_count)
        decode_waiting(stream, false, &stream->held);
    release(stream, true, text);
}

void text_stream_free(TextStream *stream)
{
    tokens_free(&stream->recent);
    text_free(&stream->held);
}
