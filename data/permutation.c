#include "data/permutation.h"

/* A Feistel network on very few bits mixes badly, so small counts borrow a larger domain. */
enum { ROUNDS = 6, FEWEST_BITS = 8 };

/* A bijection on numbers of `bits` bits: each round changes one half by a function of the other. */
static uint64_t feistel(RandomKey key, uint64_t value, int bits)
{
    int low_bits = bits / 2;
    uint64_t low_mask = ((uint64_t)1 << low_bits) - 1, high_mask = ((uint64_t)1 << (bits - low_bits)) - 1;
    uint64_t low = value & low_mask, high = value >> low_bits;
    for (int round = 0; round < ROUNDS; round += 2) {
        low ^= random_split(key, high * ROUNDS + round) & low_mask;
        high ^= random_split(key, low * ROUNDS + round + 1) & high_mask;
    }
    return high << low_bits | low;
}

/* Cycle walking: the cycle that starts inside the range must come back into it. */
int64_t permuted_index(RandomKey key, int64_t index, int64_t count)
{
    int bits = (int)max_i64(64 - __builtin_clzll((uint64_t)(count - 1) | 1), FEWEST_BITS);
    uint64_t value = index;
    do
        value = feistel(key, value, bits);
    while (value >= (uint64_t)count);
    return (int64_t)value;
}
