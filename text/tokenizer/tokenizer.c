#include "text/tokenizer/tokenizer.h"

#include <stdlib.h>

#include "text/tokenizer/parts.h"

void tokens_append(Tokens *tokens, const int32_t *ids, int64_t count)
{
    if (tokens->count + count > tokens->capacity) {
        tokens->capacity = 2 * (tokens->count + count) + 16;
        tokens->ids = reallocate(tokens->ids, (size_t)tokens->capacity, sizeof *tokens->ids);
    }
    for (int64_t k = 0; k < count; k++)
        tokens->ids[tokens->count + k] = ids[k];
    tokens->count += count;
}

void tokens_free(Tokens *tokens)
{
    free(tokens->ids);
    *tokens = (Tokens){0};
}

static void index_tokens(Loader *loader, Tokenizer *tokenizer)
{
    Arena *arena = &tokenizer->arena;
    SpellingVec own = tokenizer->model.vocabulary.entries, added = {0};
    int64_t size = 0;
    vec_each (const Spelling, spelling, own)
        size = max_i64(size, spelling->id + 1);
    vec_each (const AddedToken, token, tokenizer->added.tokens)
        size = max_i64(size, token->id + 1);
    tokenizer->size = (int32_t)size;
    tokenizer->spellings = arena_new(arena, Slice, size);
    tokenizer->decoded = arena_new(arena, Slice, size);
    tokenizer->is_special = arena_new(arena, bool, size);
    vec_each (const Spelling, spelling, own) {
        if (tokenizer->spellings[spelling->id].bytes)
            loader_fail(loader, "'vocab' gives the id %d twice; download or save the file again",
                        spelling->id);
        tokenizer->spellings[spelling->id] = tokenizer->decoded[spelling->id] = spelling->text;
    }
    vec_each (const AddedToken, token, tokenizer->added.tokens) {
        tokenizer->spellings[token->id] = token->content;
        tokenizer->decoded[token->id] = token->sought;
        tokenizer->is_special[token->id] = token->is_special;
        vec_push(arena, &added, (Spelling){token->content, token->id});
    }
    tokenizer->added_ids = vocabulary_make(arena, added);
}

/* The member, which the loader's messages name from now on. */
static const Json *enter(Loader *loader, const Document *document, const char *key)
{
    loader->part = key;
    return given_member(document->json, key);
}

static void load_parts(Loader *loader, const Document *document, Tokenizer *tokenizer)
{
    load_word_model(loader, document, &tokenizer->model);
    tokenizer->normalizer = load_normalizer(loader, enter(loader, document, "normalizer"));
    tokenizer->pre_tokenizer = load_pre_tokenizer(loader, enter(loader, document, "pre_tokenizer"));
    tokenizer->model.spells_bytes = tokenizer->pre_tokenizer.spells_bytes;
    tokenizer->post_processor = load_post_processor(loader, enter(loader, document, "post_processor"));
    tokenizer->decoder = load_decoder(loader, enter(loader, document, "decoder"));
    const Json *added =
        enter(loader, document, "added_tokens") ? load_list(loader, document->json, loader->part) : NULL;
    load_added_tokens(loader, added, &tokenizer->model.vocabulary, tokenizer->normalizer, &tokenizer->added);
    loader->part = "model";
    index_tokens(loader, tokenizer);
}

Tokenizer *tokenizer_parse(const char *json, size_t size, const char *name, Error *error)
{
    Tokenizer *tokenizer = allocate(1, sizeof *tokenizer);
    tokenizer->idle = arena_new(&tokenizer->arena, IdleEncoders, 1);
    pthread_mutex_init(&tokenizer->idle->lock, NULL);
    Loader loader = {&tokenizer->arena, name, "model", &tokenizer->regexes, error};
    Document document = document_parse(&loader, (Slice){json, size});
    if (!loader.has_failed)
        load_parts(&loader, &document, tokenizer);
    document_free(&document);
    if (!loader.has_failed)
        return tokenizer;
    tokenizer_free(tokenizer);
    return NULL;
}

void tokenizer_free(Tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    idle_encoders_free(tokenizer);
    pthread_mutex_destroy(&tokenizer->idle->lock);
    regexes_free(tokenizer->regexes);
    arena_free(&tokenizer->arena);
    free(tokenizer);
}

int32_t tokenizer_size(const Tokenizer *tokenizer)
{
    return tokenizer->size;
}

const char *tokenizer_token(const Tokenizer *tokenizer, int32_t id)
{
    return id >= 0 && id < tokenizer->size ? tokenizer->spellings[id].bytes : NULL;
}

size_t tokenizer_token_size(const Tokenizer *tokenizer, int32_t id)
{
    return id >= 0 && id < tokenizer->size ? tokenizer->spellings[id].size : 0;
}

int32_t tokenizer_find(const Tokenizer *tokenizer, const char *token)
{
    int32_t id = vocabulary_find(&tokenizer->added_ids, string_slice(token));
    return id != NONE ? id : vocabulary_find(&tokenizer->model.vocabulary, string_slice(token));
}

bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id)
{
    return id >= 0 && id < tokenizer->size && tokenizer->is_special[id];
}

bool tokenizer_encode(const Tokenizer *tokenizer, Passage passage, Tokens *tokens, Error *error)
{
    return encode_part(tokenizer, passage, (ByteRange){0, passage.size}, tokens, error);
}

void tokenizer_wrap(const Tokenizer *tokenizer, const Tokens *first, const Tokens *second, Tokens *tokens,
                    Tokens *types)
{
    post_process(&tokenizer->post_processor, first, second, tokens, types);
}

int32_t tokenizer_start_text(const Tokenizer *tokenizer, Tokens *tokens)
{
    int64_t end = tokens->count;
    tokenizer_wrap(tokenizer, &(Tokens){&(int32_t){NONE}, 1}, NULL, tokens, NULL);
    int32_t last = tokens->count > end ? tokens->ids[tokens->count - 1] : NONE;
    while (end < tokens->count && tokens->ids[end] != NONE)
        end++;
    tokens->count = end;
    return last;
}

void tokenizer_decode(const Tokenizer *tokenizer, const int32_t *ids, int64_t count, Text *text)
{
    decode(&tokenizer->decoder, tokenizer->decoded, tokenizer->size, ids, count, text);
}
