#include "text/transcript.h"

size_t find_anchor(String text, size_t end)
{
    while (end && message_at(text, end - 1) == NONE)
        end--;
    return end;
}

static Transcript measure(Conversation *conversation, String text)
{
    Extent *extents = runtime_allocate(&conversation->runtime, conversation->messages.count, sizeof *extents);
    for (size_t at = 0; at < text.size; at++) {
        int message = message_at(text, at);
        if (message == NONE)
            continue;
        Extent *extent = &extents[message];
        extent->bytes = (ByteRange){extent->bytes.end ? extent->bytes.begin : at, at + 1};
        extent->shows_calls |= string_origin(text, at) == origin_of_message(message, true);
    }
    return (Transcript){text, extents};
}

/* Without white space around it; empty if the field is no text. */
static String read_field(Conversation *conversation, int message, const char *key)
{
    const char *text = json_as_text(json_member(conversation->messages.items[message], key));
    return string_strip(&conversation->runtime, string_of(text ? text : ""), LEFT_SIDE | RIGHT_SIDE, NULL);
}

bool transcript_omits(Conversation *conversation, Transcript transcript, int message)
{
    return !transcript.extents[message].bytes.end && read_field(conversation, message, "content").size;
}

Transcript transcript_render(Conversation *conversation)
{
    Transcript whole = measure(conversation, conversation_render(conversation, false));
    int last = conversation->messages.count - 1, lost = 0;
    while (last && !message_is_answer(conversation->messages.items[last]))
        last--;
    while (lost < last && !transcript_omits(conversation, whole, lost))
        lost++;
    if (lost == last)
        return whole;
    Transcript prompt = measure(conversation, conversation_render_prompt(conversation, last));
    if (!prompt.extents[lost].bytes.end)
        return whole;
    size_t cut = find_anchor(prompt.text, prompt.text.size);
    size_t rest = whole.extents[message_at(prompt.text, cut - 1)].bytes.end;
    if (!rest)
        return whole;
    Writer joined = {&conversation->runtime};
    writer_add(&joined, string_slice(prompt.text, 0, cut));
    writer_add(&joined, string_slice(whole.text, rest, whole.text.size));
    return measure(conversation, writer_string(&joined));
}

static String find_reasoning(Conversation *conversation, int answer)
{
    static const char *const keys[] = {"reasoning_content", "reasoning", "thinking"};
    Runtime *runtime = &conversation->runtime;
    for (int k = 0; k < COUNT_OF(keys); k++) {
        String field = read_field(conversation, answer, keys[k]);
        if (field.size)
            return field;
    }
    String content = read_field(conversation, answer, "content"), opening = string_of("<think>");
    int64_t end = string_find(runtime, content, 0, string_of("</think>"));
    if (end == NONE)
        return string_of("");
    return string_strip(runtime,
                        string_slice(content, string_has_at(content, 0, opening) * opening.size, end),
                        LEFT_SIDE | RIGHT_SIDE, NULL);
}

bool transcript_omits_reasoning(Conversation *conversation, Transcript transcript, int answer)
{
    ByteRange own = transcript.extents[answer].bytes;
    return string_find(&conversation->runtime, string_slice(transcript.text, own.begin, own.end), 0,
                       find_reasoning(conversation, answer)) == NONE;
}
