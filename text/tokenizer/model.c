#include "text/tokenizer/model.h"

#include <stdlib.h>
#include <string.h>

#include "base/random.h"

enum { CACHE_SIZE = 1 << 15, CACHED_BYTES = 29, CACHED_IDS = 8 };

/* A cache line. A word replaces whichever had its place. */
typedef struct CachedWord {
    uint8_t size, count;
    bool is_part; /* of a long word, as the merges see it */
    char bytes[CACHED_BYTES];
    int32_t ids[CACHED_IDS];
} CachedWord;

static int32_t load_unknown(Loader *loader, const Json *json, const Vocabulary *vocabulary)
{
    Slice token = load_text(loader, json, "unk_token", NULL);
    int32_t id = vocabulary_find(vocabulary, token);
    if (id == NONE)
        loader_fail(loader, "'vocab' lacks the 'unk_token', '%s'; add it", token.bytes);
    return id;
}

/* Old files do not say their model's type. */
static const char *guess_type(const Json *json)
{
    if (json_member(json, "merges"))
        return "BPE";
    if (json_member(json, "max_input_chars_per_word"))
        return "WordPiece";
    return json_length(json_member(json, "vocab")) == NONE ? "WordLevel" : "Unigram";
}

void load_word_model(Loader *loader, const Document *document, WordModel *model)
{
    const Json *json = json_member(document->json, "model");
    if (!json_holds_object(json))
        loader_fail(loader, "there is none; give a tokenizer.json that the `tokenizers` library has saved");
    const char *type = load_text(loader, json, "type", guess_type(json)).bytes;
    *model = (WordModel){vocabulary_make(loader->arena, document->vocab), !strcmp(type, "BPE")};
    if (!model->is_bpe && strcmp(type, "WordPiece") != 0)
        loader_refuse(loader, "type", type);
    if (!document->vocab.count)
        loader_fail(loader, "'vocab' must map tokens to ids, but has none; download or save the file again");
    if (model->is_bpe) {
        if (!document->has_merges)
            load_list(loader, json, "merges");
        load_bpe(loader, json, document, &model->vocabulary, &model->bpe);
        model->bpe.unknown =
            given_member(json, "unk_token") ? load_unknown(loader, json, &model->vocabulary) : NONE;
        return;
    }
    model->word_piece.prefix = load_text(loader, json, "continuing_subword_prefix", "##");
    model->word_piece.unknown = load_unknown(loader, json, &model->vocabulary);
    model->word_piece.longest_word = load_count(loader, json, "max_input_chars_per_word", 100);
}

bool word_model_may_cut(const WordModel *model, Seam seam)
{
    return model->is_bpe && !model->bpe.ignores_merges && bpe_may_cut(&model->bpe, seam);
}

/* The longest token at `*at`, or NONE; moves past it. */
static int32_t take_piece(const WordModel *model, Text *piece, Slice word, size_t *at)
{
    size_t skipped = *at ? model->word_piece.prefix.size : 0;
    piece->size = 0;
    text_append(piece, model->word_piece.prefix.bytes, skipped);
    size_t size = (size_t)min_i64((int64_t)(word.size - *at), (int64_t)model->vocabulary.longest);
    text_append(piece, word.bytes + *at, size);
    for (; size; size--) {
        if (*at + size < word.size && utf8_continues(word.bytes[*at + size]))
            continue;
        int32_t id = vocabulary_find(&model->vocabulary, (Slice){piece->bytes, skipped + size});
        if (id != NONE) {
            *at += size;
            return id;
        }
    }
    return NONE;
}

/* WordPiece: greedy, longest first. A word that is too long, or that cannot be finished, is unknown. */
static void encode_pieces(const WordModel *model, WordRoom *room, Slice word, Tokens *tokens)
{
    int64_t characters = 0, first = tokens->count;
    for (size_t k = 0; k < word.size; k++)
        characters += !utf8_continues(word.bytes[k]);
    for (size_t at = 0; at < word.size;) {
        int32_t id =
            characters > model->word_piece.longest_word ? NONE : take_piece(model, &room->piece, word, &at);
        if (id == NONE) {
            tokens->count = first;
            id = model->word_piece.unknown;
            at = word.size;
        }
        tokens_append(tokens, &id, 1);
    }
}

static void encode_cached(const WordModel *model, WordRoom *room, Slice word, bool is_part, Tokens *tokens);

/* Without a pre-tokenizer a word is a whole text. Its parts are short, and come again. */
static void encode_parts(const WordModel *model, WordRoom *room, Slice word, Tokens *tokens)
{
    size_t begin = 0, at = 0;
    Seam seam = {.right = utf8_next(word.bytes, &at)};
    while (at < word.size) {
        size_t end = at;
        seam = (Seam){seam.right, utf8_next(word.bytes, &at)};
        if (bpe_may_cut(&model->bpe, seam)) {
            encode_cached(model, room, slice_part(word, begin, end), true, tokens);
            begin = end;
        }
    }
    encode_cached(model, room, slice_part(word, begin, word.size), true, tokens);
}

static void encode_whole(const WordModel *model, WordRoom *room, Slice word, Tokens *tokens)
{
    bool is_long = word.size > CACHED_BYTES;
    if (model->spells_bytes) {
        room->spelt.size = 0;
        for (size_t k = 0; k < word.size; k++)
            utf8_append(&room->spelt, byte_to_character((uint8_t)word.bytes[k]));
        word = text_slice(&room->spelt);
    }
    int32_t id = model->bpe.ignores_merges ? vocabulary_find(&model->vocabulary, word) : NONE;
    if (!model->is_bpe)
        encode_pieces(model, room, word, tokens);
    else if (id != NONE)
        tokens_append(tokens, &id, 1);
    else if (is_long)
        encode_parts(model, room, word, tokens);
    else
        bpe_merge(&model->bpe, &room->bpe, word, tokens);
}

static void encode_cached(const WordModel *model, WordRoom *room, Slice word, bool is_part, Tokens *tokens)
{
    CachedWord *cached =
        word.size <= CACHED_BYTES ? &room->cache[hash_bytes(0, word.bytes, word.size) % CACHE_SIZE] : NULL;
    if (cached && cached->size == word.size && cached->is_part == is_part &&
        !memcmp(cached->bytes, word.bytes, word.size)) {
        tokens_append(tokens, cached->ids, cached->count);
        return;
    }
    int64_t first = tokens->count;
    if (is_part)
        bpe_merge(&model->bpe, &room->bpe, word, tokens);
    else
        encode_whole(model, room, word, tokens);
    int64_t count = tokens->count - first;
    if (cached && count && count <= CACHED_IDS) {
        *cached = (CachedWord){(uint8_t)word.size, (uint8_t)count, is_part};
        memcpy(cached->bytes, word.bytes, word.size);
        memcpy(cached->ids, tokens->ids + first, (size_t)count * sizeof *tokens->ids);
    }
}

void word_encode(const WordModel *model, WordRoom *room, Slice word, Tokens *tokens)
{
    if (!room->cache)
        room->cache = allocate(CACHE_SIZE, sizeof *room->cache);
    encode_cached(model, room, word, false, tokens);
}

void word_room_free(WordRoom *room)
{
    free(room->cache);
    bpe_room_free(&room->bpe);
    text_free(&room->spelt);
    text_free(&room->piece);
}
