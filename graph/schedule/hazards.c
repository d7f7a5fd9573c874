#include "graph/schedule/hazards.h"

/* A list runs from the latest reader back. The halves of a segment that is cut share theirs. */
typedef struct SegmentReader {
    int task;
    const struct SegmentReader *earlier;
} SegmentReader;

/* Units that have had the same accesses. Segments never overlap, and untouched units have none. */
typedef struct {
    OrderedSetItem bounds;        /* `key` is its end, and `tie` its beginning */
    const SegmentReader *readers; /* since the writer */
    int writer;
} AccessedRange;

Hazards hazards_make(Arena *arena, int storage_count)
{
    return (Hazards){arena, arena_new(arena, OrderedSetItem *, storage_count)};
}

static AccessedRange *add_segment(Hazards *hazards, Extent extent, const AccessedRange *like)
{
    AccessedRange *segment = arena_new(hazards->arena, AccessedRange, 1);
    *segment = (AccessedRange){
        {extent.end, .tie = extent.begin}, like ? like->readers : NULL, like ? like->writer : NONE};
    ordered_set_insert(&hazards->segments[extent.storage], &segment->bounds);
    return segment;
}

/* The segment that begins with the extent and ends within it, which is made or cut out if need be. Takes it
 * off the extent. */
static AccessedRange *take_segment(Hazards *hazards, Extent *extent)
{
    Extent head = *extent;
    AccessedRange *segment =
        (AccessedRange *)ordered_set_first_from(hazards->segments[head.storage], head.begin + 1);
    if (!segment || segment->bounds.tie > head.begin) {
        head.end = segment ? min_i64(head.end, segment->bounds.tie) : head.end;
        segment = add_segment(hazards, head, NULL);
    }
    if (segment->bounds.tie < head.begin) {
        add_segment(hazards, (Extent){head.storage, segment->bounds.tie, head.begin}, segment);
        segment->bounds.tie = head.begin;
    }
    if (segment->bounds.key > head.end) {
        segment->bounds.tie = head.end;
        segment = add_segment(hazards, head, segment);
    }
    extent->begin = segment->bounds.key;
    return segment;
}

static void wait_for(Arena *arena, IntVec *after, int earlier, int task)
{
    if (earlier != NONE && earlier != task)
        vec_push(arena, after, earlier);
}

bool hazards_read(Hazards *hazards, Extent extent, int task, IntVec *after)
{
    bool is_written = true;
    while (extent.begin < extent.end) {
        AccessedRange *segment = take_segment(hazards, &extent);
        wait_for(hazards->arena, after, segment->writer, task);
        SegmentReader *reader = arena_new(hazards->arena, SegmentReader, 1);
        *reader = (SegmentReader){task, segment->readers};
        segment->readers = reader;
        is_written &= segment->writer != NONE;
    }
    return is_written;
}

/* The last segment grows to take the place of the others. */
void hazards_write(Hazards *hazards, Extent extent, int task, IntVec *after)
{
    for (Extent rest = extent; rest.begin < rest.end;) {
        AccessedRange *segment = take_segment(hazards, &rest);
        wait_for(hazards->arena, after, segment->writer, task);
        for (const SegmentReader *reader = segment->readers; reader; reader = reader->earlier)
            wait_for(hazards->arena, after, reader->task, task);
        if (rest.begin < rest.end)
            ordered_set_remove(&hazards->segments[extent.storage], &segment->bounds);
        segment->bounds.tie = extent.begin;
        segment->writer = task;
        segment->readers = NULL;
    }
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
