#include "data/text/text_column.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "data/text/examples.h"
#include "data/text/window.h"

typedef struct {
    int64_t end; /* in the spool */
    uint64_t digest;
} StoredText;

struct TextColumn {
    const DataSpec *spec;
    int owner, parts;      /* 2 for a pair */
    int64_t window, added; /* the post-processor adds this many tokens */
    TokenSpool spool;
    StoredText *rows;
    int64_t count, capacity;
    TextRange range;
    int64_t cut_texts, first_cut_line, longest;
    Tokens texts[2], wrapped, types; /* of the current row */
};

static bool read_same_text(const InputSpec *a, const InputSpec *b)
{
    bool is_same = shape_equal(a->shape, b->shape) && input_column_count(a) == input_column_count(b);
    for (int k = 0; is_same && k < input_column_count(a); k++)
        is_same = !strcmp(input_column(a, k), input_column(b, k));
    return is_same;
}

int text_column_owner(const DataSpec *spec, int input)
{
    const InputSpec *inputs = spec->inputs.items;
    for (int k = 0; inputs[input].holds > HOLDS_TOKENS && k < spec->inputs.count; k++)
        if (inputs[k].holds == HOLDS_TOKENS && read_same_text(&inputs[k], &inputs[input]))
            return k;
    return input;
}

static void wrap(TextColumn *column)
{
    column->wrapped.count = column->types.count = 0;
    tokenizer_wrap(column->spec->processor->tokenizer, &column->texts[0],
                   column->parts == 2 ? &column->texts[1] : NULL, &column->wrapped, &column->types);
}

TextColumn *text_column_open(const DataSpec *spec, int owner, const char *path, Error *error)
{
    const InputSpec *input = &spec->inputs.items[owner];
    if (!check_has_tokenizer(spec, input, error))
        return NULL;
    TextColumn *column = allocate(1, sizeof *column);
    *column = (TextColumn){spec, owner, input_column_count(input), input->shape.dims[0], .spool = {path}};
    wrap(column);
    column->added = column->wrapped.count;
    if (column->window >= column->added + column->parts)
        return column;
    error_set_at(error, STATUS_USAGE, input->span,
                 "the tokenizer adds %" PRId64 " tokens of its own, so a window of %" PRId64
                 " has no room for text; lengthen the shape of input '%s'",
                 column->added, column->window, input->name);
    text_column_close(column);
    return NULL;
}

void text_column_close(TextColumn *column)
{
    if (!column)
        return;
    spool_free(&column->spool);
    free(column->rows);
    tokens_free(&column->texts[0]);
    tokens_free(&column->texts[1]);
    tokens_free(&column->wrapped);
    tokens_free(&column->types);
    free(column);
}

/* Longest first: the shorter text keeps up to half of the room, and the longer one gets the rest. */
static void truncate_texts(Tokens *texts, int64_t room)
{
    bool is_first_longer = texts[0].count > texts[1].count;
    Tokens *longer = &texts[!is_first_longer], *shorter = &texts[is_first_longer];
    shorter->count = min_i64(shorter->count, room / 2);
    longer->count = room - shorter->count;
}

static bool encode_texts(TextColumn *column, const char *const *texts, int64_t line, uint64_t *digest,
                         Error *error)
{
    int64_t length = column->added;
    for (int k = 0; k < column->parts; k++) {
        Tokens *tokens = &column->texts[k];
        tokens->count = 0;
        if (!tokenizer_encode(column->spec->processor->tokenizer, (Passage){texts[k], strlen(texts[k])},
                              tokens, error))
            return false;
        *digest = tokens->count
                      ? hash_bytes(*digest, tokens->ids, (size_t)tokens->count * sizeof *tokens->ids)
                      : mix64(*digest + 1);
        length += tokens->count;
    }
    column->longest = max_i64(column->longest, length);
    if (length > column->window) {
        truncate_texts(column->texts, column->window - column->added);
        if (!column->cut_texts++)
            column->first_cut_line = line;
    }
    wrap(column);
    /* A post-processor may repeat a text. */
    return column->wrapped.count <= column->window ||
           fail(error, STATUS_FILE, "the tokenizer's post-processor makes this text longer than the window");
}

static bool store_wrapped(TextColumn *column, Error *error)
{
    int64_t *highest = column->range.highest, length = column->wrapped.count;
    for (int64_t k = 0; k < length; k++) {
        int32_t id = column->wrapped.ids[k], type = column->types.ids[k];
        if (type < 0 || type >= 1 << TOKEN_TYPE_BITS)
            return fail(error, STATUS_FILE, "the tokenizer gives the type %d, past the limit of %d", type,
                        (1 << TOKEN_TYPE_BITS) - 1);
        highest[HOLDS_TOKENS] = highest[HOLDS_NEXT] = max_i64(highest[HOLDS_TOKENS], id);
        highest[HOLDS_TYPES] = max_i64(highest[HOLDS_TYPES], type);
        column->wrapped.ids[k] = (int32_t)token_store(id, type, true);
    }
    highest[HOLDS_SEGMENTS] = 1;
    highest[HOLDS_POSITIONS] = max_i64(highest[HOLDS_POSITIONS], length - 1);
    return spool_append(&column->spool, column->wrapped.ids, length, error);
}

bool text_column_add(TextColumn *column, const char *const *texts, int64_t line, Error *error)
{
    uint64_t digest = 0;
    if (texts && !(encode_texts(column, texts, line, &digest, error) && store_wrapped(column, error))) {
        error_place_at_line(error, column->spool.path, line);
        return false;
    }
    if (column->count == column->capacity) {
        column->capacity += column->capacity / 2 + 16;
        column->rows = reallocate(column->rows, (size_t)column->capacity, sizeof *column->rows);
    }
    column->rows[column->count++] = (StoredText){column->spool.count, digest};
    return true;
}

bool text_column_finish(TextColumn *column, const bool *needed, const Notes *notes, Error *error)
{
    const DataSpec *spec = column->spec;
    const char *path = column->spool.path;
    for (int k = 0; k < spec->inputs.count; k++) {
        const InputSpec *input = &spec->inputs.items[k];
        if (needed[k] && input->holds && text_column_owner(spec, k) == column->owner &&
            !(check_text_range(input, &column->range, path, error) && check_ignores_padding(input, error)))
            return false;
    }
    if (column->cut_texts)
        add_note(notes, NOTE_WARNING,
                 "%s: cut %s of %s texts to the %s tokens of input '%s' (the first at line %" PRId64
                 "); the longest has %s",
                 path, format_count(column->cut_texts).text, format_count(column->count).text,
                 format_count(column->window).text, spec->inputs.items[column->owner].name,
                 column->first_cut_line, format_count(column->longest).text);
    return spool_finish(&column->spool, error);
}

static TextPiece piece_of(const TextColumn *column, int64_t row)
{
    int64_t first = row ? column->rows[row - 1].end : 0;
    return (TextPiece){column->spool.tokens + first, column->rows[row].end - first};
}

void text_column_read(const TextColumn *column, int input, int64_t row, int32_t *values)
{
    TextPiece piece = piece_of(column, row);
    window_put_piece(column->spec->inputs.items[input].holds, piece, 1, values);
    window_pad(column->spec, input, piece.length, values);
}

TextCounts text_column_count(const TextColumn *column, int64_t row)
{
    TextPiece piece = piece_of(column, row);
    bool has_targets = input_holding(column->spec, HOLDS_NEXT) != NONE;
    return (TextCounts){1, piece.length, has_targets ? piece_trained_tokens(piece) : 0, column->window};
}

uint64_t text_column_digest(const TextColumn *column, int64_t row)
{
    return column->rows[row].digest;
}
