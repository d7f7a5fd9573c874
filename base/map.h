/* A hash map from strings, or from any bytes, to indices. It lives in an arena and copies its keys.
 * A zeroed Map is empty and ready. Lookups give NONE for an absent key. */
#pragma once

#include "base/arena.h"

typedef struct {
    struct MapEntry *entries;
    size_t count, capacity;
} Map;

int map_get(const Map *map, const char *key);
void map_put(Arena *arena, Map *map, const char *key, int index);

/* A key with padding bytes would not find itself: use arrays of one type. */
int map_get_bytes(const Map *map, const void *key, size_t size);
void map_put_bytes(Arena *arena, Map *map, const void *key, size_t size, int index);
