/* A tokenizer.json, parsed. Nearly all of it is the model's `vocab` and `merges`, which are read here:
 * Jansson would take ten times as long, and refuses the zero byte that some vocabularies have as a token. */
#pragma once

#include "text/tokenizer/loader.h"
#include "text/tokenizer/vocabulary.h"

typedef struct {
    Slice left, right;
} Merge;

typedef struct {
    Json *json;        /* in which those two members, if they were read, are 0 */
    SpellingVec vocab; /* in the loader's arena */
    VEC(Merge) merges;
    bool has_merges;
    Arena scratch;
} Document;

/* Free it even after a failure. */
Document document_parse(Loader *loader, Slice file);
void document_free(Document *document);
