#include "base/random.h"

#include <math.h>
#include <string.h>

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size)
{
    uint64_t hash = random_split(seed, size);
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        if (size - at >= sizeof word)
            memcpy(&word, (const char *)bytes + at, sizeof word);
        else
            memcpy(&word, (const char *)bytes + at, size - at);
        hash = mix64(hash ^ word);
    }
    return hash;
}

RandomKey random_key(uint64_t seed, const char *purpose)
{
    return hash_bytes(mix64(seed), purpose, strlen(purpose));
}

/* The remainder's bias is at most bound / 2^64. */
uint64_t random_below(RandomKey key, uint64_t index, uint64_t bound)
{
    return random_split(key, index) % bound;
}

/* Box-Muller. The radius comes from (0, 1], so its logarithm is finite. */
float random_normal(RandomKey key, uint64_t index)
{
    float radius = sqrtf(-2 * logf(1 - random_uniform(key, 2 * index)));
    return radius * cosf(2 * (float)M_PI * random_uniform(key, 2 * index + 1));
}
