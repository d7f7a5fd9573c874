#include "rewrite/hazards.h"

#include <string.h>

/* Reaches to where the next one begins. */
typedef struct {
    int64_t begin;
    int writer;
    IntVec readers; /* since the writer */
} Segment;

typedef struct History {
    VEC(Segment) segments;
} History;

Hazards hazards_make(Arena *arena, int storage_count)
{
    return (Hazards){arena, arena_new(arena, History, storage_count)};
}

/* The index of the segment that begins at `at`, which is made if need be. */
static int cut_at(Arena *arena, History *history, int64_t at)
{
    if (!history->segments.count)
        vec_push(arena, &history->segments, (Segment){.writer = NONE});
    int low = 0, high = history->segments.count;
    while (high - low > 1) {
        int middle = low + (high - low) / 2;
        *(history->segments.items[middle].begin <= at ? &low : &high) = middle;
    }
    Segment tail = history->segments.items[low];
    if (tail.begin == at)
        return low;
    tail.begin = at;
    tail.readers.capacity = 0; /* shares the items until it is pushed to */
    vec_push(arena, &history->segments, tail);
    Segment *segments = history->segments.items;
    memmove(&segments[high + 1], &segments[high], (size_t)(history->segments.count - 1 - high) * sizeof tail);
    segments[high] = tail;
    return high;
}

static void wait_for(Arena *arena, IntVec *after, int earlier, int task)
{
    if (earlier != NONE && earlier != task)
        vec_push(arena, after, earlier);
}

bool hazards_read(Hazards *hazards, Extent extent, int task, IntVec *after)
{
    History *history = &hazards->histories[extent.storage];
    int first = cut_at(hazards->arena, history, extent.begin),
        end = cut_at(hazards->arena, history, extent.end);
    bool is_written = true;
    for (int k = first; k < end; k++) {
        Segment *segment = &history->segments.items[k];
        wait_for(hazards->arena, after, segment->writer, task);
        vec_push(hazards->arena, &segment->readers, task);
        is_written &= segment->writer != NONE;
    }
    return is_written;
}

void hazards_write(Hazards *hazards, Extent extent, int task, IntVec *after)
{
    if (extent.begin == extent.end)
        return;
    History *history = &hazards->histories[extent.storage];
    int first = cut_at(hazards->arena, history, extent.begin),
        end = cut_at(hazards->arena, history, extent.end);
    Segment *segments = history->segments.items;
    for (int k = first; k < end; k++) {
        wait_for(hazards->arena, after, segments[k].writer, task);
        vec_each (const int, reader, segments[k].readers)
            wait_for(hazards->arena, after, *reader, task);
    }
    segments[first] = (Segment){.begin = extent.begin, .writer = task};
    memmove(&segments[first + 1], &segments[end], (size_t)(history->segments.count - end) * sizeof *segments);
    history->segments.count -= end - first - 1;
}

Extent value_extent(const Block *block, ValueId id)
{
    const Value *value = &block->values.items[id];
    return (Extent){value_root(block, id), value->offset, value->offset + shape_elements(value->shape)};
}

ValueId hazards_of_node(Hazards *hazards, const Block *block, NodeId id, IntVec *after)
{
    const Node *node = &block->nodes.items[id];
    ValueId unwritten = NONE;
    vec_each (const int, input, node->in)
        if (!hazards_read(hazards, value_extent(block, *input), id, after) &&
            block->values.items[*input].slot == NONE)
            unwritten = *input;
    vec_each (const int, output, node->out)
        hazards_write(hazards, value_extent(block, *output), id, after);
    ints_sort_unique(after);
    return unwritten;
}
