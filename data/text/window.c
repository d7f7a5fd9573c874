#include "data/text/window.h"

#include <inttypes.h>

#include "text/processor.h"

static int32_t next_token(TextPiece piece, int64_t at)
{
    bool has_next = at + 1 < piece.length || piece.continues;
    return has_next && token_is_trained(piece.tokens[at + 1]) ? token_id(piece.tokens[at + 1])
                                                              : IGNORED_TOKEN;
}

int64_t piece_trained_tokens(TextPiece piece)
{
    int64_t count = 0;
    for (int64_t at = 0; at < piece.length; at++)
        count += next_token(piece, at) != IGNORED_TOKEN;
    return count;
}

static int32_t part_at(TextPart part, TextPiece piece, int32_t segment, int64_t at)
{
    switch (part) {
    case HOLDS_NEXT: return next_token(piece, at);
    case HOLDS_SEGMENTS: return segment;
    case HOLDS_POSITIONS: return (int32_t)at;
    case HOLDS_TYPES: return (int32_t)(piece.tokens[at] >> TOKEN_ID_BITS & ((1U << TOKEN_TYPE_BITS) - 1));
    default: return token_id(piece.tokens[at]);
    }
}

void window_put_piece(TextPart part, TextPiece piece, int32_t segment, int32_t *values)
{
    for (int64_t at = 0; at < piece.length; at++)
        values[at] = part_at(part, piece, segment, at);
}

void window_pad(const DataSpec *spec, int input, int64_t used, int32_t *values)
{
    const InputSpec *padded = &spec->inputs.items[input];
    int32_t value = padded->holds == HOLDS_NEXT && padded->has_ignored_label ? IGNORED_TOKEN : 0;
    if (padded->holds == HOLDS_TOKENS && spec->processor && spec->processor->pad != NONE &&
        spec->processor->pad < padded->classes)
        value = spec->processor->pad;
    for (int64_t at = used; at < padded->shape.dims[0]; at++)
        values[at] = value;
}

bool check_text_range(const InputSpec *input, const TextRange *range, const char *path, Error *error)
{
    static const char *const nouns[] = {
        [HOLDS_TOKENS] = "token",       [HOLDS_NEXT] = "token", [HOLDS_SEGMENTS] = "segment",
        [HOLDS_POSITIONS] = "position", [HOLDS_TYPES] = "type",
    };
    int64_t highest = range->highest[input->holds];
    return highest < input->classes ||
           fail_at(error, input->span,
                   "%s gives input '%s' the %s %" PRId64 ", which is outside its %" PRId64
                   " classes; write `classes: %" PRId64 "` or more",
                   path, input->name, nouns[input->holds], highest, input->classes, highest + 1);
}

bool check_text_inputs(const DataSpec *spec, const bool *needed, const char *key, int64_t *window,
                       Error *error)
{
    int tokens = input_holding(spec, HOLDS_TOKENS);
    if (tokens == NONE)
        return fail_at(error, spec->inputs.items->span,
                       "`%s` feeds inputs by what they hold, but none holds tokens; write %s: {shape: "
                       "[LENGTH], classes: COUNT, holds: tokens}",
                       key, spec->inputs.items->name);
    const InputSpec *first = &spec->inputs.items[tokens];
    *window = first->shape.dims[0];
    for (int k = 0; k < spec->inputs.count; k++) {
        const InputSpec *input = &spec->inputs.items[k];
        if (needed[k] && !input->holds)
            return fail_at(error, input->span,
                           "`%s` feeds inputs by what they hold, so '%s' gets nothing; give it `holds`, or "
                           "remove it; a table goes under `csv`",
                           key, input->name);
        if (needed[k] && !shape_equal(input->shape, first->shape))
            return fail_at(error, input->span,
                           "input '%s' is a part of the window of '%s', so it needs the same shape, %s",
                           input->name, first->name, format_shape(first->shape).text);
    }
    return true;
}

bool check_has_tokenizer(const DataSpec *spec, const InputSpec *input, Error *error)
{
    if (!spec->processor)
        return fail_at(error, input->span,
                       "input '%s' holds text, which needs a tokenizer; name a model that has one under "
                       "`pretrained`",
                       input->name);
    return tokenizer_size(spec->processor->tokenizer) <= 1 << TOKEN_ID_BITS ||
           fail(error, STATUS_FILE, "the tokenizer of %s has ids past the limit of %s",
                spec->processor->files.source, format_count(1 << TOKEN_ID_BITS).text);
}

bool check_ignores_padding(const InputSpec *input, Error *error)
{
    return input->holds != HOLDS_NEXT ||
           (input->has_ignored_label && input->ignored_label == IGNORED_TOKEN) ||
           fail_at(error, input->span,
                   "input '%s' holds %d wherever the loss does not cover the next token, so only losses and "
                   "metrics with that `ignore_index` may read it",
                   input->name, IGNORED_TOKEN);
}
