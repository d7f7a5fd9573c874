/* Tokens and their ids, in both directions. */
#pragma once

#include "base/vec.h"
#include "text/tokenizer/unicode.h"

enum { MOST_TOKENS = 1 << 22 };

typedef struct {
    Slice text; /* followed by a zero */
    int32_t id;
} Spelling;

typedef VEC(Spelling) SpellingVec;

typedef struct {
    SpellingVec entries;
    struct VocabularySlot *slots;
    size_t mask;
    int32_t count; /* of distinct tokens */
    size_t longest;
} Vocabulary;

/* Keeps `entries`. Of two with one text, the later counts. */
Vocabulary vocabulary_make(Arena *arena, SpellingVec entries);
/* Or NONE. */
int32_t vocabulary_find(const Vocabulary *vocabulary, Slice text);
