/* A text's way to its ids: added tokens, the normalizer, added tokens again, the pre-tokenizer, the model. */
#include <stdlib.h>

#include "text/tokenizer/parts.h"

/* An encoder that has had a longer text is freed, with the memory that this took. */
enum { LONGEST_KEPT = 1 << 20 };

typedef struct {
    size_t *at;
    size_t capacity;
} MarkRoom;

typedef struct Encoder {
    const Tokenizer *tokenizer;
    Tokens *tokens;
    bool met_vast_word;
    Matcher matcher;
    WordRoom words;
    Text normalized[2], *pre_tokenized;
    MarkRoom part_marks, piece_marks;
    struct Encoder *next;
} Encoder;

static Encoder *take_encoder(const Tokenizer *tokenizer)
{
    IdleEncoders *idle = tokenizer->idle;
    pthread_mutex_lock(&idle->lock);
    Encoder *encoder = idle->first;
    if (encoder)
        idle->first = encoder->next;
    pthread_mutex_unlock(&idle->lock);
    if (!encoder) {
        encoder = allocate(1, sizeof *encoder);
        encoder->tokenizer = tokenizer;
        encoder->pre_tokenized = allocate((size_t)tokenizer->pre_tokenizer.steps.count + 1, sizeof(Text));
    }
    return encoder;
}

static void give_back(Encoder *encoder)
{
    IdleEncoders *idle = encoder->tokenizer->idle;
    pthread_mutex_lock(&idle->lock);
    encoder->next = idle->first;
    idle->first = encoder;
    pthread_mutex_unlock(&idle->lock);
}

static void encoder_free(Encoder *encoder)
{
    matcher_free(&encoder->matcher);
    word_room_free(&encoder->words);
    text_free(&encoder->normalized[0]);
    text_free(&encoder->normalized[1]);
    for (int k = 0; k < encoder->tokenizer->pre_tokenizer.steps.count; k++)
        text_free(&encoder->pre_tokenized[k]);
    free(encoder->pre_tokenized);
    free(encoder->part_marks.at);
    free(encoder->piece_marks.at);
    free(encoder);
}

void idle_encoders_free(const Tokenizer *tokenizer)
{
    while (tokenizer->idle->first)
        encoder_free(take_encoder(tokenizer));
}

/* The plain ranges within `part`, as pairs of offsets from its start. */
static Marks mark_plain(Passage passage, ByteRange part, MarkRoom *room)
{
    int first = 0;
    for (int last = passage.plain_count; first < last;) {
        int middle = first + (last - first) / 2;
        if (passage.plain[middle].end <= part.begin)
            first = middle + 1;
        else
            last = middle;
    }
    size_t count = 0;
    for (int k = first; k < passage.plain_count && passage.plain[k].begin < part.end; k++) {
        if (count == room->capacity) {
            room->capacity = 2 * room->capacity + 16;
            room->at = reallocate(room->at, room->capacity, sizeof *room->at);
        }
        ByteRange range = passage.plain[k];
        room->at[count++] = range.begin > part.begin ? range.begin - part.begin : 0;
        room->at[count++] = (range.end < part.end ? range.end : part.end) - part.begin;
    }
    return (Marks){room->at, count};
}

static void take_word(void *context, Slice word)
{
    Encoder *encoder = context;
    if (word.size > LONGEST_WORD)
        encoder->met_vast_word = true;
    else if (!encoder->matcher.culprit)
        word_encode(&encoder->tokenizer->model, &encoder->words, word, encoder->tokens);
}

static void encode_piece(Encoder *encoder, Piece piece, Marks plain)
{
    const Tokenizer *tokenizer = encoder->tokenizer;
    piece = normalize(tokenizer->normalizer, &encoder->matcher, piece, plain, encoder->normalized);
    WordSink sink = {take_word, encoder, &encoder->matcher, encoder->pre_tokenized};
    TokenSearch search = {&tokenizer->added.normalized, piece.text, plain};
    for (;;) {
        ByteRange before;
        const AddedToken *token = next_added_token(&search, &before);
        pre_tokenize(&tokenizer->pre_tokenizer, piece_part(piece, before.begin, before.end), &sink);
        if (!token)
            return;
        tokens_append(encoder->tokens, &token->id, 1);
    }
}

static void encode_text(Encoder *encoder, Passage passage, ByteRange part)
{
    Piece whole = {{passage.bytes + part.begin, part.end - part.begin}, .continues = part.begin > 0};
    if (!whole.continues)
        utf8_next(whole.text.bytes, &whole.head);
    TokenSearch search = {&encoder->tokenizer->added.raw, whole.text,
                          mark_plain(passage, part, &encoder->part_marks)};
    for (;;) {
        ByteRange before;
        const AddedToken *token = next_added_token(&search, &before);
        ByteRange range = {part.begin + before.begin, part.begin + before.end};
        if (before.begin < before.end)
            encode_piece(encoder, piece_part(whole, before.begin, before.end),
                         mark_plain(passage, range, &encoder->piece_marks));
        if (!token)
            return;
        tokens_append(encoder->tokens, &token->id, 1);
    }
}

bool encode_part(const Tokenizer *tokenizer, Passage passage, ByteRange part, Tokens *tokens, Error *error)
{
    size_t size = part.end - part.begin;
    if (!size)
        return true;
    size_t valid = utf8_valid_size((Slice){passage.bytes + part.begin, size});
    if (valid < size)
        return fail(error, STATUS_FILE, "the text is not UTF-8, at byte %zu; save it as UTF-8",
                    part.begin + valid);
    Encoder *encoder = take_encoder(tokenizer);
    encoder->tokens = tokens;
    encoder->met_vast_word = false;
    matcher_start(&encoder->matcher, size);
    encode_text(encoder, passage, part);
    bool is_done = matcher_check(&encoder->matcher, error) &&
                   (!encoder->met_vast_word ||
                    fail(error, STATUS_FILE, "the text has a word of more than %s; break it up",
                         format_bytes(LONGEST_WORD).text));
    if (size > LONGEST_KEPT)
        encoder_free(encoder);
    else
        give_back(encoder);
    return is_done;
}
