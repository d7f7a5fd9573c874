#include "base/map.h"

#include <string.h>

#include "base/random.h"

typedef struct MapEntry {
    const void *key;
    size_t size;
    uint32_t hash;
    int index;
} MapEntry;

/* Linear probing: the entry that holds the key, or the empty one where it belongs. */
static MapEntry *probe(const Map *map, const void *key, size_t size, uint32_t hash)
{
    for (size_t at = hash;; at++) {
        MapEntry *entry = &map->entries[at & (map->capacity - 1)];
        if (!entry->key || (entry->hash == hash && entry->size == size && !memcmp(entry->key, key, size)))
            return entry;
    }
}

static void grow(Arena *arena, Map *map)
{
    Map old = *map;
    map->capacity = old.capacity ? 2 * old.capacity : 16;
    map->entries = arena_new(arena, MapEntry, map->capacity);
    for (size_t k = 0; k < old.capacity; k++) {
        const MapEntry *entry = &old.entries[k];
        if (entry->key)
            *probe(map, entry->key, entry->size, entry->hash) = *entry;
    }
}

int map_get_bytes(const Map *map, const void *key, size_t size)
{
    if (!map->count)
        return NONE;
    const MapEntry *entry = probe(map, key, size, (uint32_t)hash_bytes(0, key, size));
    return entry->key ? entry->index : NONE;
}

void map_put_bytes(Arena *arena, Map *map, const void *key, size_t size, int index)
{
    if (2 * map->count >= map->capacity)
        grow(arena, map);
    uint32_t hash = (uint32_t)hash_bytes(0, key, size);
    MapEntry *entry = probe(map, key, size, hash);
    if (!entry->key) {
        *entry = (MapEntry){.key = arena_copy(arena, key, size), .size = size, .hash = hash};
        map->count++;
    }
    entry->index = index;
}

int map_get(const Map *map, const char *key)
{
    return map_get_bytes(map, key, strlen(key));
}

void map_put(Arena *arena, Map *map, const char *key, int index)
{
    map_put_bytes(arena, map, key, strlen(key), index);
}
