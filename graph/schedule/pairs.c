/* A pair is a value that enters a loop and its twin that leaves it, so between the two lies a hole. A loop's
 * microbatches have the same sizes, which lets the holes be filled size by size, as in colouring intervals.
 */
#include "graph/schedule/pairs.h"

#include <stdlib.h>

#include "base/ordered_set.h"

typedef struct {
    OrderedSetItem item; /* while it is in use, by when that ends; while it is free, by when it closes */
    int host, occupant, closer; /* the pair's first, the latest to lie there, and the pair's second */
    bool is_free;
} Hole;

typedef struct {
    size_t bytes;
    int key, index;
} SortedLifetime;
typedef VEC(SortedLifetime) SortedLifetimeVec;

/* The holes of one size. */
typedef struct {
    const Lifetime *lifetimes;
    OrderedSetItem *in_use, *free;
    Hole **hole_of; /* by lifetime: where it lies, or NULL */
} Holes;

bool has_pairs(const Lifetime *lifetimes, int count)
{
    for (int k = 0; k < count; k++)
        if (lifetimes[k].pair)
            return true;
    return false;
}

static int compare_lifetimes(const void *a, const void *b)
{
    const SortedLifetime *left = a, *right = b;
    if (left->bytes != right->bytes)
        return left->bytes < right->bytes ? -1 : 1;
    return left->key != right->key ? left->key - right->key : left->index - right->index;
}

/* By size; then those of pairs by their number, and the others by when they begin. */
static SortedLifetimeVec sort_lifetimes(Arena *arena, const Lifetime *lifetimes, int count, bool of_pairs)
{
    SortedLifetimeVec sorted = {0};
    for (int k = 0; k < count; k++) {
        const Lifetime *lifetime = &lifetimes[k];
        if (lifetime->first != NONE && (lifetime->pair != 0) == of_pairs)
            vec_push(arena, &sorted,
                     (SortedLifetime){lifetime->bytes, of_pairs ? lifetime->pair : lifetime->first, k});
    }
    if (sorted.count)
        qsort(sorted.items, (size_t)sorted.count, sizeof *sorted.items, compare_lifetimes);
    return sorted;
}

static void occupy(Holes *holes, Hole *hole, int occupant)
{
    hole->occupant = occupant;
    hole->is_free = false;
    hole->item = (OrderedSetItem){holes->lifetimes[occupant].last, .tie = hole->host};
    ordered_set_insert(&holes->in_use, &hole->item);
    holes->hole_of[occupant] = hole;
}

static void free_before(Holes *holes, int task)
{
    for (OrderedSetItem *item; (item = ordered_set_first_from(holes->in_use, 0)) && item->key < task;) {
        Hole *hole = (Hole *)item;
        ordered_set_remove(&holes->in_use, item);
        hole->is_free = true;
        hole->item = (OrderedSetItem){holes->lifetimes[hole->closer].first, .tie = hole->host};
        ordered_set_insert(&holes->free, item);
    }
}

static bool is_heir(const Lifetime *lifetimes, int heir, int donor)
{
    return lifetimes[heir].donor == donor && lifetimes[donor].first < lifetimes[heir].first &&
           lifetimes[donor].last == lifetimes[heir].first && lifetimes[donor].bytes == lifetimes[heir].bytes;
}

static bool ends_in_time(const Holes *holes, const Hole *hole, int index)
{
    return holes->lifetimes[index].last < holes->lifetimes[hole->closer].first ||
           is_heir(holes->lifetimes, hole->closer, index);
}

/* Its donor's hole, or else the free one that closes soonest after it ends; or NULL. */
static Hole *find_hole(Holes *holes, int index)
{
    const Lifetime *lifetime = &holes->lifetimes[index];
    free_before(holes, lifetime->first);
    Hole *hole = lifetime->donor == NONE ? NULL : holes->hole_of[lifetime->donor];
    if (hole && is_heir(holes->lifetimes, index, hole->occupant) && ends_in_time(holes, hole, index))
        return hole;
    hole = (Hole *)ordered_set_first_from(holes->free, lifetime->last);
    if (hole && !ends_in_time(holes, hole, index))
        hole = (Hole *)ordered_set_first_from(holes->free, (int64_t)lifetime->last + 1);
    return hole;
}

static void open_hole(Arena *arena, Holes *holes, int a, int b, int *hosts)
{
    bool is_in_order = holes->lifetimes[a].first <= holes->lifetimes[b].first;
    Hole *hole = arena_new(arena, Hole, 1);
    hole->host = is_in_order ? a : b;
    hole->closer = is_in_order ? b : a;
    hosts[hole->closer] = hole->host;
    occupy(holes, hole, hole->host);
}

static void fill_holes(Arena *arena, const Lifetime *lifetimes, int count, int *hosts)
{
    SortedLifetimeVec pairs = sort_lifetimes(arena, lifetimes, count, true);
    SortedLifetimeVec others = sort_lifetimes(arena, lifetimes, count, false);
    Hole **hole_of = arena_new(arena, Hole *, count);
    for (int pair = 0, other = 0; pair < pairs.count;) {
        size_t bytes = pairs.items[pair].bytes;
        Holes holes = {lifetimes, .hole_of = hole_of};
        for (; pair < pairs.count && pairs.items[pair].bytes == bytes; pair++)
            if (pair > 0 && pairs.items[pair - 1].key == pairs.items[pair].key &&
                pairs.items[pair - 1].bytes == bytes)
                open_hole(arena, &holes, pairs.items[pair - 1].index, pairs.items[pair].index, hosts);
        for (; other < others.count && others.items[other].bytes <= bytes; other++) {
            int index = others.items[other].index;
            Hole *hole = others.items[other].bytes == bytes ? find_hole(&holes, index) : NULL;
            if (!hole)
                continue;
            ordered_set_remove(hole->is_free ? &holes.free : &holes.in_use, &hole->item);
            occupy(&holes, hole, index);
            hosts[index] = hole->host;
        }
    }
}

const int *merge_pairs(Arena *arena, Lifetime *lifetimes, int count)
{
    int *hosts = arena_new(arena, int, count);
    for (int k = 0; k < count; k++)
        hosts[k] = k;
    fill_holes(arena, lifetimes, count, hosts);
    for (int k = 0; k < count; k++) {
        int donor = lifetimes[k].donor;
        if (donor != NONE && lifetimes[donor].pair)
            lifetimes[k].donor = is_heir(lifetimes, k, donor) ? hosts[donor] : NONE;
    }
    for (int k = 0; k < count; k++) {
        if (hosts[k] != k) {
            lifetime_touch(&lifetimes[hosts[k]], lifetimes[k].last);
            lifetimes[k].first = NONE;
        }
    }
    return hosts;
}
