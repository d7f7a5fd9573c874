#include "rewrite/lifetimes.h"

#include <stdlib.h>
#include <string.h>

/* Small buffers have a heap of their own, where they cannot keep large gaps from joining. */
enum { ALIGNMENT = 64, SMALL_BYTES = 16 << 10 };

typedef struct {
    size_t begin, end;
} Gap;

typedef struct {
    VEC(Gap) gaps; /* in order; no two touch */
    size_t size;
} Heap;

typedef struct {
    int task;
    bool is_end;
    size_t bytes;
    int lifetime;
} Event;

void lifetime_touch(Lifetime *lifetime, int task)
{
    lifetime->first = lifetime->first == NONE ? task : (int)min_i64(lifetime->first, task);
    lifetime->last = (int)max_i64(lifetime->last, task);
}

static void remove_gap(Heap *heap, Gap *gap)
{
    memmove(gap, gap + 1, (size_t)(&vec_last(heap->gaps) - gap) * sizeof *gap);
    heap->gaps.count--;
}

/* The tightest gap that fits; failing that, the heap grows. */
static size_t take(Heap *heap, size_t bytes)
{
    Gap *best = NULL;
    vec_each (Gap, gap, heap->gaps)
        if (gap->end - gap->begin >= bytes && (!best || gap->end - gap->begin < best->end - best->begin))
            best = gap;
    if (!best) {
        if (heap->gaps.count && vec_last(heap->gaps).end == heap->size)
            heap->size = heap->gaps.items[--heap->gaps.count].begin;
        heap->size += bytes;
        return heap->size - bytes;
    }
    size_t offset = best->begin;
    best->begin += bytes;
    if (best->begin == best->end)
        remove_gap(heap, best);
    return offset;
}

static void give_back(Arena *arena, Heap *heap, Gap freed)
{
    vec_push(arena, &heap->gaps, freed);
    Gap *gaps = heap->gaps.items;
    int at = heap->gaps.count - 1;
    for (; at > 0 && gaps[at - 1].begin > freed.begin; at--)
        gaps[at] = gaps[at - 1];
    gaps[at] = freed;
    for (int k = at; k >= 0 && k >= at - 1; k--) {
        if (k + 1 < heap->gaps.count && gaps[k].end == gaps[k + 1].begin) {
            gaps[k].end = gaps[k + 1].end;
            remove_gap(heap, &gaps[k + 1]);
        }
    }
}

/* Within a task, buffers begin before any ends, the large ones first. */
static int compare_events(const void *a, const void *b)
{
    const Event *left = a, *right = b;
    if (left->task != right->task || left->is_end != right->is_end)
        return left->task != right->task ? left->task - right->task : left->is_end - right->is_end;
    return left->bytes != right->bytes ? (left->bytes < right->bytes) - (left->bytes > right->bytes)
                                       : left->lifetime - right->lifetime;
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

size_t lay_out_lifetimes(Lifetime *lifetimes, int count)
{
    Arena arena = {0};
    Event *events = arena_new(&arena, Event, 2 * (size_t)count);
    size_t event_count = 0;
    for (int k = 0; k < count; k++) {
        if (lifetimes[k].first != NONE) {
            events[event_count++] = (Event){lifetimes[k].first, false, padded(&lifetimes[k]), k};
            events[event_count++] = (Event){lifetimes[k].last, true, padded(&lifetimes[k]), k};
        }
    }
    qsort(events, event_count, sizeof *events, compare_events);

    Heap large = {0}, small = {0};
    bool *has_heir = arena_new(&arena, bool, count);
    for (const Event *event = events; event < events + event_count; event++) {
        Lifetime *lifetime = &lifetimes[event->lifetime];
        Heap *heap = event->bytes > SMALL_BYTES ? &large : &small;
        int donor = lifetime->donor;
        if (event->is_end) {
            if (!has_heir[event->lifetime])
                give_back(&arena, heap, (Gap){lifetime->offset, lifetime->offset + event->bytes});
        } else if (donor != NONE && !has_heir[donor] && can_inherit(lifetime, &lifetimes[donor])) {
            lifetime->offset = lifetimes[donor].offset;
            has_heir[donor] = true;
        } else {
            lifetime->offset = take(heap, event->bytes);
        }
    }
    for (int k = 0; k < count; k++)
        if (lifetimes[k].first != NONE && padded(&lifetimes[k]) <= SMALL_BYTES)
            lifetimes[k].offset += large.size;
    arena_free(&arena);
    return large.size + small.size;
}
