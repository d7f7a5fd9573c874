#include "graph/schedule/lifetimes.h"

#include <stdlib.h>

#include "base/ordered_set.h"
#include "graph/schedule/pairs.h"

/* Small buffers have a heap of their own, where they cannot keep large gaps from joining. */
enum { ALIGNMENT = 64, SMALL_BYTES = 16 << 10 };

typedef struct {
    OrderedSetItem by_end, by_size; /* in both trees, `tie` is where it begins */
} Gap;

/* No two gaps of one block touch. */
typedef struct {
    OrderedSetItem *by_end, *by_size;
    int64_t size, block_bytes;
    VEC(Gap *) spare;
    Arena *arena;
} FreeList;

typedef struct {
    int task;
    bool is_end;
    size_t bytes;
    int lifetime;
} LifetimeEvent;

void lifetime_touch(Lifetime *lifetime, int task)
{
    lifetime->first = lifetime->first == NONE ? task : (int)min_i64(lifetime->first, task);
    lifetime->last = (int)max_i64(lifetime->last, task);
}

static void add_gap(FreeList *heap, int64_t begin, int64_t end)
{
    Gap *gap = heap->spare.count ? heap->spare.items[--heap->spare.count] : arena_new(heap->arena, Gap, 1);
    *gap = (Gap){{end, .tie = begin}, {end - begin, .tie = begin}};
    ordered_set_insert(&heap->by_end, &gap->by_end);
    ordered_set_insert(&heap->by_size, &gap->by_size);
}

/* Takes an item of the tree by ends. */
static void remove_gap(FreeList *heap, OrderedSetItem *item)
{
    Gap *gap = (Gap *)item;
    ordered_set_remove(&heap->by_end, &gap->by_end);
    ordered_set_remove(&heap->by_size, &gap->by_size);
    vec_push(heap->arena, &heap->spare, gap);
}

/* Removes the gap that ends at `end`, if there is one, and returns where the free space begins. */
static int64_t claim_gap_before(FreeList *heap, int64_t end)
{
    OrderedSetItem *gap = ordered_set_first_from(heap->by_end, end);
    if (!gap || gap->key != end)
        return end;
    remove_gap(heap, gap);
    return gap->tie;
}

/* The first of the tightest gaps that fit; failing that, the heap grows. */
static int64_t allocate_best_fit(FreeList *heap, int64_t bytes)
{
    const OrderedSetItem *best = ordered_set_first_from(heap->by_size, bytes);
    int64_t end = best ? best->tie + best->key : heap->size;
    int64_t begin = claim_gap_before(heap, end);
    int64_t next_block = round_up(begin + 1, heap->block_bytes);
    if (begin + bytes > next_block) {
        add_gap(heap, begin, next_block);
        begin = next_block;
    }
    if (begin + bytes < end)
        add_gap(heap, begin + bytes, end);
    heap->size = max_i64(heap->size, begin + bytes);
    return begin;
}

static void free_and_coalesce(FreeList *heap, int64_t begin, int64_t end)
{
    OrderedSetItem *next = ordered_set_first_from(heap->by_end, end);
    if (next && next->tie == end && end % heap->block_bytes) {
        end = next->key;
        remove_gap(heap, next);
    }
    add_gap(heap, begin % heap->block_bytes ? claim_gap_before(heap, begin) : begin, end);
}

/* Within a task, buffers begin before any ends, the large ones first. */
static int compare_events(const void *a, const void *b)
{
    const LifetimeEvent *left = a, *right = b;
    if (left->task != right->task)
        return left->task - right->task;
    if (left->is_end != right->is_end)
        return left->is_end ? 1 : -1;
    if (left->bytes != right->bytes)
        return left->bytes > right->bytes ? -1 : 1;
    return left->lifetime - right->lifetime;
}

static size_t padded(const Lifetime *lifetime)
{
    return (size_t)round_up(max_i64((int64_t)lifetime->bytes, 1), ALIGNMENT);
}

static bool can_inherit(const Lifetime *heir, const Lifetime *donor)
{
    return donor->first != NONE && donor->first < heir->first && donor->last == heir->first &&
           padded(donor) == padded(heir);
}

static size_t replay_allocations(Lifetime *lifetimes, int count, BlockLimits limits)
{
    Arena arena = {0};
    LifetimeEvent *events = arena_new(&arena, LifetimeEvent, 2 * (size_t)count);
    size_t event_count = 0;
    for (int k = 0; k < count; k++) {
        if (lifetimes[k].first != NONE) {
            size_t bytes = padded(&lifetimes[k]);
            if (bytes > SMALL_BYTES)
                bytes = (size_t)round_up((int64_t)bytes, (int64_t)limits.alignment);
            events[event_count++] = (LifetimeEvent){lifetimes[k].first, false, bytes, k};
            events[event_count++] = (LifetimeEvent){lifetimes[k].last, true, bytes, k};
        }
    }
    qsort(events, event_count, sizeof *events, compare_events);

    FreeList large = {.block_bytes = (int64_t)limits.most_bytes, .arena = &arena}, small = large;
    bool *has_heir = arena_new(&arena, bool, count);
    for (const LifetimeEvent *event = events; event < events + event_count; event++) {
        Lifetime *lifetime = &lifetimes[event->lifetime];
        FreeList *heap = event->bytes > SMALL_BYTES ? &large : &small;
        int donor = lifetime->donor;
        if (event->is_end) {
            if (!has_heir[event->lifetime])
                free_and_coalesce(heap, (int64_t)lifetime->offset,
                                  (int64_t)(lifetime->offset + event->bytes));
        } else if (donor != NONE && !has_heir[donor] && can_inherit(lifetime, &lifetimes[donor])) {
            lifetime->offset = lifetimes[donor].offset;
            has_heir[donor] = true;
        } else {
            lifetime->offset = (size_t)allocate_best_fit(heap, (int64_t)event->bytes);
        }
    }
    if (large.size % large.block_bytes + small.size > large.block_bytes)
        large.size = round_up(large.size, large.block_bytes);
    for (int k = 0; k < count; k++)
        if (lifetimes[k].first != NONE && padded(&lifetimes[k]) <= SMALL_BYTES)
            lifetimes[k].offset += (size_t)large.size;
    arena_free(&arena);
    return (size_t)(large.size + small.size);
}

size_t lay_out_in_blocks(Lifetime *lifetimes, int count, BlockLimits limits)
{
    if (!has_pairs(lifetimes, count))
        return replay_allocations(lifetimes, count, limits);
    Arena arena = {0};
    Lifetime *merged = arena_copy(&arena, lifetimes, (size_t)count * sizeof *lifetimes);
    const int *hosts = merge_pairs(&arena, merged, count);
    size_t size = replay_allocations(merged, count, limits);
    for (int k = 0; k < count; k++)
        lifetimes[k].offset = merged[hosts[k]].offset;
    arena_free(&arena);
    return size;
}

size_t lay_out_lifetimes(Lifetime *lifetimes, int count)
{
    return lay_out_in_blocks(lifetimes, count, ONE_BLOCK);
}
