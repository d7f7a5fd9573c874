/* Weights and their gradients, a bucket at a time. Gradients are reduce-scattered, and each shard is updated
 * on its owner. Replicas are then all-gathered, as in ZeRO stage 1. Sharded weights are all-gathered before
 * their readers instead, as in stage 3. */
#include <assert.h>

#include "rewrite/distribute/expansion.h"

/* Gathered weights are kept for a reader that comes within this many readers of sharded weights: those of
 * about one transformer layer, recomputed and then differentiated. Memory is scarcest where the backward pass
 * begins. */
enum { REUSE_WITHIN_PHASE = 24, REUSE_ACROSS_PHASES = 2 };

static const StateBucket *bucket_of(const Expansion *expansion, const StatePart *part)
{
    return &expansion->blueprint->buckets[part->bucket];
}

/* The shard of the holder at this position; another's if it owns none. */
static int shard_index(const StatePart *part, int holder)
{
    int low = 0, high = part->shards.count - 1;
    while (low < high) {
        int middle = (low + high) / 2;
        if (part->holder_at[part->shards.items[middle].owner] < holder)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The tensor that an input shows, maybe through views; or NULL. */
static const StatePlacement *shown_state(const Expansion *expansion, ValueId id)
{
    while (logical_value(expansion, id)->kind == VALUE_WHOLE && expansion->infos[id].writer &&
           !is_fed(&expansion->infos[id]))
        id = expansion->infos[id].writer->in.items[0];
    int state = logical_value(expansion, id)->state;
    return state == NONE ? NULL : &expansion->blueprint->state_placements[state];
}

static bool is_at_hand(const Expansion *expansion, const BucketProgress *progress, const Node *like)
{
    return progress->gathered && progress->microbatch == like->microbatch &&
           expansion->uses - progress->last_use <=
               (progress->last_reader->phase == like->phase ? REUSE_WITHIN_PHASE : REUSE_ACROSS_PHASES);
}

/* Returns whether it reads any sharded weight that `earlier` does not. */
static bool gather_for(Expansion *expansion, const Node *reader, const Node *earlier, const Node *like)
{
    bool reads_others = false;
    vec_each (const int, input, reader->in) {
        const StatePlacement *placed = shown_state(expansion, *input);
        for (int k = 0; placed && k < placed->parts.count; k++) {
            const StatePart *part = &placed->parts.items[k];
            if (part->is_replicated)
                continue;
            BucketProgress *progress = &expansion->buckets[part->bucket];
            if (earlier && progress->last_reader == earlier && progress->last_use == expansion->uses)
                continue;
            if (!is_at_hand(expansion, progress, like))
                progress->gathered = gather_bucket(&expansion->physical, like, bucket_of(expansion, part));
            progress->last_reader = reader;
            progress->last_use = expansion->uses;
            progress->microbatch = like->microbatch;
            reads_others = true;
        }
    }
    return reads_others;
}

void gather_weights(Expansion *expansion, NodeId id, int microbatch)
{
    const Block *logical = &expansion->logical;
    const Node *node = &logical->nodes.items[id];
    Node like = *node;
    like.microbatch = microbatch;
    if (!expansion->blueprint->shards_state || !gather_for(expansion, node, NULL, &like))
        return;
    for (const Node *next = node + 1; next < logical->nodes.items + logical->nodes.count; next++) {
        if (!node_has_rows(logical, next) || next->op == &op_input || next->phase == PHASE_PRELUDE)
            continue;
        if (next->phase != node->phase || !shares_equal(next->shares, node->shares) ||
            gather_for(expansion, next, node, &like))
            break;
    }
    expansion->uses++;
}

ValueId fetch_state(Expansion *expansion, const Reader *reader, int state)
{
    const StatePlacement *placed = &expansion->blueprint->state_placements[state];
    const StatePart *part =
        &placed->parts.items[placed->sharding.spread == SPREAD_SPLIT ? reader->member : 0];
    if (part->is_replicated)
        return replica_on(&expansion->physical, part, reader->node.place);
    int index = 0;
    while (bucket_of(expansion, part)->parts.items[index] != part)
        index++;
    return expansion->buckets[part->bucket].gathered[part->holder_at[reader->node.place]].items[index];
}

static Sum *gradient_sum(Expansion *expansion, const PartWork *work)
{
    return sum_of(expansion, work->node.in.items[0], work->part->member);
}

static bool have_same_contributors(const Sum *a, const Sum *b)
{
    vec_each (const int, place, a->contributors)
        if (b->partials[*place] == NONE)
            return false;
    return a->contributors.count == b->contributors.count;
}

/* Appends each holder's shards of the sums of these parts, which begin at `start` in their bucket. Returns
 * where they end. */
static int64_t scatter_run(Expansion *expansion, const Node *like, PartWorkVec run, int64_t start,
                           IntVec *shards)
{
    Physical *physical = &expansion->physical;
    const StatePart *first = run.items->part;
    IntVec holders = first->holders;
    IntVec *terms = arena_new(physical->scratch, IntVec, holders.count);
    Value *tensors = arena_new(physical->scratch, Value, run.count);
    int64_t *bounds = arena_new(physical->scratch, int64_t, holders.count + 1), size = 0;
    for (int k = 0; k < run.count; k++) {
        Sum *sum = gradient_sum(expansion, &run.items[k]);
        Value weight = value_of_part(physical, run.items[k].part);
        tensors[k] = value_make(arena_printf(physical->block->arena, "%s.grad", weight.name), TYPE_F32,
                                VALUE_STEP_SUM, weight.shape);
        size += shape_elements(weight.shape);
        vec_each (const int, place, sum->contributors)
            vec_push(physical->scratch, &terms[first->holder_at[*place]], sum->partials[*place]);
        *sum = (Sum){0};
    }
    for (int k = 0; k <= holders.count; k++)
        bounds[k] = min_i64(max_i64(bucket_of(expansion, first)->bounds[k] - start, 0), size);
    const IntVec *sums =
        redistribute(physical, like, (Bundle){first->group, tensors, run.count, .bounds = bounds},
                     SPREAD_PARTIAL, SPREAD_SPLIT, terms, NULL);
    for (int k = 0; k < holders.count; k++)
        vec_each (const int, sum, sums[k])
            vec_push(physical->scratch, &shards[k], *sum);
    return start + size;
}

/* Adds what the holders have summed since the last time, if anything, to the shards' sums. A collective takes
 * a term of every tensor from a device or of none, so the bucket may go in several. */
static void scatter_gradients(Expansion *expansion, PartWorkVec work)
{
    Physical *physical = &expansion->physical;
    const StatePart *first = work.items->part;
    if (!gradient_sum(expansion, work.items)->contributors.count)
        return;
    Node like = work.items->node;
    if (like.microbatch < expansion->microbatch_count - 1)
        like.phase = PHASE_BACKWARD;
    IntVec *shards = arena_new(physical->scratch, IntVec, first->holders.count);
    int64_t start = 0;
    for (int begin = 0, end = 1; begin < work.count; begin = end++) {
        while (end < work.count && have_same_contributors(gradient_sum(expansion, &work.items[begin]),
                                                          gradient_sum(expansion, &work.items[end])))
            end++;
        start =
            scatter_run(expansion, &like, (PartWorkVec){work.items + begin, end - begin, 0}, start, shards);
    }
    const IntVec *earlier = expansion->buckets[first->bucket].gradients;
    for (int holder = 0; earlier && holder < first->holders.count; holder++) {
        for (int k = 0; k < shards[holder].count; k++) {
            ValueId *sum = &shards[holder].items[k];
            const char *name =
                arena_printf(physical->block->arena, "%s.so_far", physical_value(physical, *sum).name);
            *sum = emit_accumulate(physical, &like, VALUES(earlier[holder].items[k], *sum), name,
                                   first->holders.items[holder]);
        }
    }
    expansion->buckets[first->bucket].gradients = shards;
}

static ValueId shard_of_state(Expansion *expansion, const PartWork *work, ValueId logical, int index)
{
    const StatePlacement *placed =
        &expansion->blueprint->state_placements[logical_value(expansion, logical)->state];
    return state_shard(&expansion->physical, &placed->parts.items[work->part->member], index);
}

/* The summed gradient is the first input of every node that works on a shard. */
static void expand_on_shard(Expansion *expansion, const PartWork *work, int index, ValueId gradient)
{
    Physical *physical = &expansion->physical;
    const Node *logical = &work->node;
    Reader reader = {*logical, .first_member = work->part->shards.items[index].owner};
    Node *node = &reader.node;
    node->place = reader.first_member;
    node->in = ints_copy(physical->block->arena, logical->in.items, logical->in.count);
    node->out = ints_copy(physical->block->arena, logical->out.items, logical->out.count);
    node->in.items[0] = gradient;
    for (int *input = node->in.items + 1; input < node->in.items + node->in.count; input++)
        *input = logical_value(expansion, *input)->state != NONE
                     ? shard_of_state(expansion, work, *input, index)
                     : fetch_whole(expansion, &reader, *input);
    vec_each (int, output, node->out)
        *output = logical_value(expansion, *output)->state != NONE
                      ? shard_of_state(expansion, work, *output, index)
                      : new_physical_value(expansion, &reader, *output, (Sharding){0});
    block_add_node(physical->block, *node);
    add_partial(expansion, &reader, logical->out.items[0], node->out.items[0]);
}

/* An owner's nodes stand together, so that a GPU can launch them as one. */
static void expand_on_shards(Expansion *expansion, PartWorkVec work)
{
    const StatePart *first = work.items->part;
    for (int holder = 0; holder < first->holders.count; holder++) {
        const ValueId *gradient = expansion->buckets[first->bucket].gradients[holder].items;
        vec_each (const PartWork, item, work) {
            int index = shard_index(item->part, holder);
            if (item->part->shards.items[index].owner == first->holders.items[holder])
                expand_on_shard(expansion, item, index, *gradient++);
        }
    }
}

static void expand_on_bucket(Expansion *expansion, PartWorkVec waiting)
{
    const StateBucket *bucket = bucket_of(expansion, waiting.items->part);
    PartWorkVec work = {0};
    vec_each (const StatePart *const, part, bucket->parts)
        vec_each (const PartWork, item, waiting)
            if (item->part == *part && item->node.op != &op_output)
                vec_push(expansion->physical.scratch, &work, *item);
    assert(work.count > 0);
    scatter_gradients(expansion, work);
    if (work.items->node.microbatch < expansion->microbatch_count - 1)
        return;
    expand_on_shards(expansion, work);
    if (op_changes_state(work.items->node.op) && work.items->part->is_replicated)
        gather_bucket(&expansion->physical, &work.items->node, bucket);
}

void expand_on_owners(Expansion *expansion, PartWorkVec work)
{
    const PartWork *first = work.items;
    if (first->part->bucket != NONE)
        expand_on_bucket(expansion, work);
    else if (first->node.op != &op_output)
        expand_on_shard(expansion, first, 0,
                        gradient_sum(expansion, first)->partials[first->part->holders.items[0]]);
    vec_each (const PartWork, item, work)
        if (item->node.op == &op_output)
            output_partials(expansion, item->node);
}
