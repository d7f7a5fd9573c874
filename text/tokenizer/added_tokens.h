/* The member `added_tokens`: texts that are found before all else, and are one token each. */
#pragma once

#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pair_table.h"
#include "text/tokenizer/vocabulary.h"

typedef struct {
    Slice content;
    Slice sought; /* the content; normalized, if it is looked for in the normalized text */
    int32_t id;
    bool is_special, is_normalized, is_single_word, strips_left, strips_right;
} AddedToken;

/* A trie of some added tokens. */
typedef struct {
    const AddedToken *tokens;
    PairTable edges; /* from a node and a byte to the next node, as `id`, and any token there, as `rank` */
    bool starts[256], ends[256]; /* whether a token has this first byte; or last */
    uint8_t follows[256][256 / 8];
    bool is_empty, strips;
} TokenTrie;

typedef struct {
    VEC(AddedToken) tokens;
    TokenTrie raw, normalized;
} AddedTokens;

void load_added_tokens(Loader *loader, const Json *list, const Vocabulary *vocabulary, RewriteVec normalizer,
                       AddedTokens *added);

typedef struct {
    const TokenTrie *trie;
    Slice text;
    Marks plain;       /* pairs, between which special tokens are passed over */
    size_t at;         /* where to look next */
    size_t covered;    /* the end of the last token, with the spaces that it took */
    size_t spaces_end; /* of the last spaces that a token took after it, so that none is read twice */
} TokenSearch;

/* Leftmost, then longest. `before` is the text between the last token and this; or after the last, if there
 * is no more. */
const AddedToken *next_added_token(TokenSearch *search, ByteRange *before);

bool trie_may_cut(const TokenTrie *trie, Seam seam);
