#include "text/tokenizer/bpe.h"

#include <stdlib.h>

enum { JOINED_BITS = 1 << 20 };

/* A doubly linked list within an array. A merge keeps the left symbol, and sets the right one's id to NONE.
 */
typedef struct Symbol {
    int32_t id, previous, next;
} Symbol;

static size_t joined_bit(Seam seam)
{
    return mix64(pair_key(seam.left, seam.right)) % JOINED_BITS;
}

static int32_t find_part(Loader *loader, const Bpe *bpe, Slice token)
{
    int32_t id = token.size ? vocabulary_find(bpe->vocabulary, token) : NONE;
    if (id == NONE)
        loader_fail(loader,
                    "a merge needs the token '%.*s', which 'vocab' lacks; download or save the file again",
                    (int)min_i64((int64_t)token.size, 200), token.bytes);
    return id;
}

static void load_merges(Loader *loader, const Document *document, Bpe *bpe)
{
    bpe->merges = pair_table_make(loader->arena, (size_t)document->merges.count);
    bpe->joined = arena_new(loader->arena, uint8_t, JOINED_BITS / 8);
    Text whole = {0};
    for (int rank = 0; rank < document->merges.count; rank++) {
        Merge merge = document->merges.items[rank];
        whole.size = 0;
        text_append(&whole, merge.left.bytes, merge.left.size);
        text_append(&whole, merge.right.bytes, merge.right.size);
        int32_t left = find_part(loader, bpe, merge.left), right = find_part(loader, bpe, merge.right);
        int32_t id = find_part(loader, bpe, text_slice(&whole));
        if (loader->has_failed)
            break;
        uint64_t key = pair_key(left, right);
        *pair_entry(bpe->merges, key) = (PairEntry){key, rank, id};
        size_t bit = joined_bit((Seam){last_character(merge.left), first_character(merge.right)});
        bpe->joined[bit / 8] |= (uint8_t)(1 << bit % 8);
    }
    text_free(&whole);
}

void load_bpe(Loader *loader, const Json *json, const Document *document, const Vocabulary *vocabulary,
              Bpe *bpe)
{
    const Json *dropout = given_member(json, "dropout");
    double share = 0;
    if (dropout && (!json_as_number(dropout, &share) || share != 0))
        loader_refuse(loader, "option", "dropout");
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (int k = 0; k < COUNT_OF(affixes); k++)
        if (load_text(loader, json, affixes[k], "").size)
            loader_refuse(loader, "BPE option", affixes[k]);
    bpe->vocabulary = vocabulary;
    bpe->fuses_unknown = load_flag(loader, json, "fuse_unk", false);
    bpe->ignores_merges = load_flag(loader, json, "ignore_merges", false);
    bool falls_back = load_flag(loader, json, "byte_fallback", false);
    for (int byte = 0; byte < COUNT_OF(bpe->byte_ids); byte++)
        bpe->byte_ids[byte] =
            falls_back ? vocabulary_find(vocabulary, string_slice(label_printf("<0x%02X>", byte).text))
                       : NONE;
    for (int32_t c = 0; c < SMALL_CHARACTERS; c++)
        bpe->small_ids[c] = vocabulary_find(vocabulary, utf8_spell(c, (char[4]){0}));
    load_merges(loader, document, bpe);
}

static int32_t character_id(const Bpe *bpe, int32_t c)
{
    char room[4];
    return c < SMALL_CHARACTERS ? bpe->small_ids[c] : vocabulary_find(bpe->vocabulary, utf8_spell(c, room));
}

bool bpe_may_cut(const Bpe *bpe, Seam seam)
{
    size_t bit = joined_bit(seam);
    return !(bpe->joined[bit / 8] >> bit % 8 & 1) && character_id(bpe, seam.left) != NONE &&
           character_id(bpe, seam.right) != NONE;
}

static bool has_bytes(const Bpe *bpe, Slice character)
{
    for (size_t k = 0; k < character.size; k++)
        if (bpe->byte_ids[(uint8_t)character.bytes[k]] == NONE)
            return false;
    return true;
}

/* Returns the count. As in `tokenizers`, an unknown token waits until the next known character. */
static int32_t spell(const Bpe *bpe, Slice word, Symbol *symbols)
{
    int32_t count = 0;
    bool owes_unknown = false;
    for (size_t at = 0; at < word.size;) {
        size_t begin = at;
        int32_t id = character_id(bpe, utf8_next(word.bytes, &at));
        if (id == NONE && has_bytes(bpe, slice_part(word, begin, at))) {
            while (begin < at)
                symbols[count++].id = bpe->byte_ids[(uint8_t)word.bytes[begin++]];
            continue;
        }
        if (owes_unknown && (id != NONE || !bpe->fuses_unknown))
            symbols[count++].id = bpe->unknown;
        if (id != NONE)
            symbols[count++].id = id;
        owes_unknown = id == NONE && bpe->unknown != NONE;
    }
    if (owes_unknown)
        symbols[count++].id = bpe->unknown;
    return count;
}

/* Of the symbol and its successor; NULL if they have none. */
static const PairEntry *merge_at(const Bpe *bpe, const Symbol *symbols, int32_t left)
{
    if (left == NONE || symbols[left].id == NONE || symbols[left].next == NONE)
        return NULL;
    const PairEntry *merge =
        pair_entry(bpe->merges, pair_key(symbols[left].id, symbols[symbols[left].next].id));
    return merge->key ? merge : NULL;
}

static void note_candidate(const Bpe *bpe, BpeRoom *room, int32_t left)
{
    const PairEntry *merge = merge_at(bpe, room->symbols, left);
    if (!merge)
        return;
    if (room->heap_size == room->heap_capacity) {
        room->heap_capacity = 2 * room->heap_capacity + 64;
        room->heap = reallocate(room->heap, room->heap_capacity, sizeof *room->heap);
    }
    uint64_t candidate = (uint64_t)merge->rank << 32 | (uint64_t)left;
    size_t at = room->heap_size++;
    for (; at && room->heap[(at - 1) / 2] > candidate; at = (at - 1) / 2)
        room->heap[at] = room->heap[(at - 1) / 2];
    room->heap[at] = candidate;
}

static uint64_t take_candidate(BpeRoom *room)
{
    uint64_t *heap = room->heap, first = heap[0], last = heap[--room->heap_size];
    size_t at = 0;
    for (size_t child = 1; child < room->heap_size; at = child, child = 2 * at + 1) {
        child += heap[child + 1] < heap[child]; /* past the end is `last` */
        if (last <= heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

void bpe_merge(const Bpe *bpe, BpeRoom *room, Slice word, Tokens *tokens)
{
    if (word.size > room->symbol_capacity) {
        room->symbol_capacity = word.size + 64;
        room->symbols = reallocate(room->symbols, room->symbol_capacity, sizeof *room->symbols);
    }
    Symbol *symbols = room->symbols;
    int32_t count = spell(bpe, word, symbols);
    for (int32_t k = 0; k < count; k++) {
        symbols[k].previous = k - 1;
        symbols[k].next = k + 1 < count ? k + 1 : NONE;
        note_candidate(bpe, room, k);
    }
    while (room->heap_size) {
        uint64_t candidate = take_candidate(room);
        int32_t left = (int32_t)(candidate & INT32_MAX);
        const PairEntry *merge = merge_at(bpe, symbols, left);
        if (!merge || (uint64_t)merge->rank != candidate >> 32)
            continue;
        Symbol *right = &symbols[symbols[left].next];
        symbols[left].id = merge->id;
        symbols[left].next = right->next;
        if (right->next != NONE)
            symbols[right->next].previous = left;
        right->id = NONE;
        note_candidate(bpe, room, symbols[left].previous);
        note_candidate(bpe, room, left);
    }
    for (int32_t k = count ? 0 : NONE; k != NONE; k = symbols[k].next)
        tokens_append(tokens, &symbols[k].id, 1);
}

void bpe_room_free(BpeRoom *room)
{
    free(room->symbols);
    free(room->heap);
}
