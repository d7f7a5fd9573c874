/* What a Tokenizer is made of, for the files of this folder. */
#pragma once

#include <pthread.h>

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/model.h"
#include "text/tokenizer/post_processor.h"
#include "text/tokenizer/pre_tokenizer.h"

/* Encoders that no thread is using. They keep their memory, and the words that they have seen. */
typedef struct {
    pthread_mutex_t lock;
    struct Encoder *first;
} IdleEncoders;

struct Tokenizer {
    AddedTokens added;
    RewriteVec normalizer;
    PreTokenizer pre_tokenizer;
    WordModel model;
    PostProcessor post_processor;
    Decoder decoder;

    int32_t size;
    Slice *spellings, *decoded; /* by id: as the file has a token, and as the decoder gets it */
    bool *is_special;
    Vocabulary added_ids;

    IdleEncoders *idle;
    Regex *regexes;
    Arena arena;
};

/* Appends the ids of a part of a passage that begins and ends at the passage's ends, or at seams that are
 * safe. */
bool encode_part(const Tokenizer *tokenizer, Passage passage, ByteRange part, Tokens *tokens, Error *error);
void idle_encoders_free(const Tokenizer *tokenizer);
