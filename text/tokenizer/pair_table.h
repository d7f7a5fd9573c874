/* A hash table from two numbers to two others, which is sized once. */
#pragma once

#include "base/arena.h"
#include "base/random.h"

typedef struct {
    uint64_t key; /* 0 where there is none */
    int32_t rank, id;
} PairEntry;

typedef struct {
    PairEntry *entries;
    size_t mask;
} PairTable;

/* The size of a table that stays at most half full. */
static inline size_t table_size_for(size_t count)
{
    size_t size = 2;
    while (size < 2 * count)
        size *= 2;
    return size;
}

static inline PairTable pair_table_make(Arena *arena, size_t most_pairs)
{
    size_t size = table_size_for(most_pairs);
    return (PairTable){arena_new(arena, PairEntry, size), size - 1};
}

/* Neither number is negative. */
static inline uint64_t pair_key(int32_t first, int32_t second)
{
    return ~((uint64_t)first << 32 | (uint64_t)second);
}

/* The key's entry, or the empty one where it belongs. */
static inline PairEntry *pair_entry(PairTable table, uint64_t key)
{
    size_t slot = mix64(key) & table.mask;
    while (table.entries[slot].key && table.entries[slot].key != key)
        slot = (slot + 1) & table.mask;
    return &table.entries[slot];
}
