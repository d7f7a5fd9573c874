/* The member `model`, which turns a word into ids: BPE or WordPiece. */
#pragma once

#include "text/tokenizer/bpe.h"

typedef struct {
    Vocabulary vocabulary;
    bool is_bpe;
    bool spells_bytes; /* a word comes as bytes, and is first spelt in GPT-2's alphabet */
    Bpe bpe;
    struct {
        Slice prefix; /* of each piece but a word's first */
        int32_t unknown, longest_word;
    } word_piece;
} WordModel;

/* The model must not move afterwards. */
void load_word_model(Loader *loader, const Document *document, WordModel *model);

/* Whether a word may be cut there. */
bool word_model_may_cut(const WordModel *model, Seam seam);

/* One thread's memory, with the ids of words that it has seen. A zeroed one is ready. */
typedef struct {
    struct CachedWord *cache;
    BpeRoom bpe;
    Text spelt, piece;
} WordRoom;

enum { LONGEST_WORD = 1 << 29 };

/* Appends the ids of a word of 1 to LONGEST_WORD bytes. */
void word_encode(const WordModel *model, WordRoom *room, Slice word, Tokens *tokens);
void word_room_free(WordRoom *room);
