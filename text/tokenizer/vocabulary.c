#include "text/tokenizer/vocabulary.h"

#include "base/random.h"
#include "text/tokenizer/pair_table.h"

typedef struct VocabularySlot {
    uint32_t check; /* the hash's upper half, which spares most comparisons */
    int32_t entry;  /* from 1; 0 in an empty slot */
} Slot;

static Slot *find_slot(const Vocabulary *vocabulary, Slice text, uint64_t hash)
{
    for (size_t k = hash;; k++) {
        Slot *slot = &vocabulary->slots[k & vocabulary->mask];
        if (!slot->entry)
            return slot;
        const Slice *known = &vocabulary->entries.items[slot->entry - 1].text;
        if (slot->check == hash >> 32 && known->size == text.size && slice_starts_with(text, *known))
            return slot;
    }
}

Vocabulary vocabulary_make(Arena *arena, SpellingVec entries)
{
    size_t size = table_size_for((size_t)entries.count);
    Vocabulary vocabulary = {entries, arena_new(arena, Slot, size), size - 1};
    for (int k = 0; k < entries.count; k++) {
        Slice text = entries.items[k].text;
        uint64_t hash = hash_bytes(0, text.bytes, text.size);
        Slot *slot = find_slot(&vocabulary, text, hash);
        vocabulary.count += !slot->entry;
        *slot = (Slot){(uint32_t)(hash >> 32), k + 1};
        if (text.size > vocabulary.longest)
            vocabulary.longest = text.size;
    }
    return vocabulary;
}

int32_t vocabulary_find(const Vocabulary *vocabulary, Slice text)
{
    const Slot *slot = find_slot(vocabulary, text, hash_bytes(0, text.bytes, text.size));
    return slot->entry ? vocabulary->entries.items[slot->entry - 1].id : NONE;
}
