/* A tokenizer.json, which gives the ids and texts that Hugging Face's `tokenizers` does. Once it is made, any
 * number of threads may use it. */
#pragma once

#include "base/error.h"
#include "base/text.h"

typedef struct Tokenizer Tokenizer;

/* A growing list on the heap. A zeroed one is empty and ready; release it with tokens_free. */
typedef struct {
    int32_t *ids;
    int64_t count, capacity;
} Tokens;

void tokens_append(Tokens *tokens, const int32_t *ids, int64_t count);
void tokens_free(Tokens *tokens);

/* `name` is the file's, for errors. A component that is not supported is refused by name (STATUS_FILE). The
 * file's `padding` and `truncation` are ignored. */
Tokenizer *tokenizer_parse(const char *json, size_t size, const char *name, Error *error);
/* Takes NULL. */
void tokenizer_free(Tokenizer *tokenizer);

/* The highest id, plus one. */
int32_t tokenizer_size(const Tokenizer *tokenizer);
/* As the vocabulary spells it; NULL for an id that has no token. */
const char *tokenizer_token(const Tokenizer *tokenizer, int32_t id);
/* Its bytes, which only this tells for a token that holds a zero. */
size_t tokenizer_token_size(const Tokenizer *tokenizer, int32_t id);
/* Or NONE. */
int32_t tokenizer_find(const Tokenizer *tokenizer, const char *token);
/* Whether it is an added token that is marked `special`. */
bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id);

/* Bytes begin … end-1. */
typedef struct {
    size_t begin, end;
} ByteRange;

typedef struct {
    const char *bytes; /* UTF-8, which may hold zeros */
    size_t size;
    /* In order. A special token that overlaps one of these is plain text. */
    const ByteRange *plain;
    int plain_count;
} Passage;

/* Appends the ids, without those that the post-processor adds. Fails (STATUS_FILE) for bytes that are not
 * UTF-8, or if a pattern passes its limit; the message says what, and the caller adds where. */
bool tokenizer_encode(const Tokenizer *tokenizer, Passage passage, Tokens *tokens, Error *error);

/* The same ids for a long text, a piece at a time and in order, on the caller's thread. The work is spread
 * over `threads`, and memory does not grow with the text wherever the tokenizer lets it be cut. */
typedef struct {
    bool (*take)(void *context, const int32_t *ids, int64_t count, Error *error);
    void *context;
} TokenConsumer;
bool tokenizer_encode_long(const Tokenizer *tokenizer, Passage passage, int threads, TokenConsumer consumer,
                           Error *error);

/* The post-processor: appends one sequence, or a pair, with the tokens around them, such as [CLS] and [SEP].
 * `second` and `types`, which gets a type id for each token, may be NULL. */
void tokenizer_wrap(const Tokenizer *tokenizer, const Tokens *first, const Tokens *second, Tokens *tokens,
                    Tokens *types);
/* Appends only what it puts before one sequence, such as BOS. Returns the last that it puts after it, or
 * NONE. */
int32_t tokenizer_start_text(const Tokenizer *tokenizer, Tokens *tokens);

/* Appends the text, special tokens included. Broken characters become U+FFFD, and unknown ids nothing. */
void tokenizer_decode(const Tokenizer *tokenizer, const int32_t *ids, int64_t count, Text *text);
