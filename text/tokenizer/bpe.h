/* Byte-pair encoding: a word starts as characters, and the neighbours with the earliest merge join first. */
#pragma once

#include "text/tokenizer/document.h"
#include "text/tokenizer/outline.h"
#include "text/tokenizer/pair_table.h"

enum { SMALL_CHARACTERS = 0x180 }; /* GPT-2's alphabet is among them */

typedef struct {
    const Vocabulary *vocabulary;
    PairTable merges;
    int32_t small_ids[SMALL_CHARACTERS];
    int32_t byte_ids[256]; /* of <0x00> and so on; all NONE without byte fall-back */
    int32_t unknown;       /* NONE drops what is unknown */
    bool fuses_unknown, ignores_merges;
    uint8_t *joined; /* a Bloom filter of the seams that some merge closes */
} Bpe;

/* Leaves `unknown` to the caller. */
void load_bpe(Loader *loader, const Json *json, const Document *document, const Vocabulary *vocabulary,
              Bpe *bpe);

/* Whether the merges of a word's two parts are those of the word. */
bool bpe_may_cut(const Bpe *bpe, Seam seam);

/* One thread's memory. A zeroed one is ready. */
typedef struct {
    struct Symbol *symbols;
    uint64_t *heap; /* of merges that were possible when noted: the rank, above the left symbol's index */
    size_t symbol_capacity, heap_capacity, heap_size;
} BpeRoom;

/* Appends the ids, in time n log n. Does not look at `ignores_merges`. */
void bpe_merge(const Bpe *bpe, BpeRoom *room, Slice word, Tokens *tokens);
void bpe_room_free(BpeRoom *room);
