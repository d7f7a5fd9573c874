/* The member `pre_tokenizer`, which splits a text into the words that the model sees. */
#pragma once

#include "text/tokenizer/rewrite.h"

typedef struct {
    VEC(struct PreStep) steps;
    bool spells_bytes; /* the last step of all, which is left to the model: GPT-2's character for each byte */
} PreTokenizer;

PreTokenizer load_pre_tokenizer(Loader *loader, const Json *json);

/* Of the component Metaspace, which is a decoder too. */
typedef enum { PREPEND_ALWAYS, PREPEND_FIRST, PREPEND_NEVER } PrependScheme;
PrependScheme load_prepend_scheme(Loader *loader, const Json *metaspace);

typedef struct {
    void (*take)(void *context, Slice word); /* which is never empty */
    void *context;
    Matcher *matcher;
    Text *rooms; /* one for each step */
} WordSink;

void pre_tokenize(const PreTokenizer *pre_tokenizer, Piece piece, const WordSink *sink);

typedef enum {
    SEAM_UNSAFE,
    SEAM_BETWEEN_WORDS,
    SEAM_MAYBE_IN_WORD, /* safe so far; `seam` has become what the model would see */
} SeamKind;

SeamKind pre_tokenizer_judge(const PreTokenizer *pre_tokenizer, Matcher *matcher, Seam *seam);
