/* Microbatches have at most two sizes, and each size may get a loop. With S stages, microbatch m of such a
 * run takes the time steps 2m … 2m + 2S - 1. The first is unlike the others, since it adds to no running sum.
 * So the body begins when the second has ended, and lasts as long as a microbatch does: then nothing outlives
 * an iteration. Another microbatch begins after the body, so that what ends the step stays out of it. */
#include "rewrite/loops.h"

#include <stdlib.h>
#include <string.h>

#include "graph/ops/ops.h"
#include "graph/schedule/loops.h"

static bool loops_are_allowed(const Rewrite *rewrite)
{
    const char *unroll = getenv("DFRUN_UNROLL");
    return !rewrite->request.unrolls && !(unroll && strcmp(unroll, "1") == 0);
}

static bool feeds(const Node *node, Feed feed)
{
    return node->op == &op_input && node_int(node, "from") == feed;
}

static bool is_on_plugin(const Plan *plan, const Node *node)
{
    vec_each (const Share, share, node->shares)
        if (plan->places.items[share->place].kind != DEVICE_CPU &&
            !is_shipped_gpu(plan->places, share->place))
            return true;
    return false;
}

/* Of the logical block. A plugin learns a random op's rows only once, when it prepares the op. */
static bool has_fixed_rows(const Rewrite *rewrite)
{
    const Block *block = &rewrite->plan->block;
    bool *is_step = arena_new(rewrite->scratch, bool, block->values.count);
    vec_each (const Node, node, block->nodes) {
        if (feeds(node, FEED_STEP))
            is_step[node->out.items[0]] = true;
        bool is_random = any_flagged(is_step, node->in);
        if (node_has_rows(block, node) &&
            (reads_row_index(rewrite->scratch, node) || (is_random && is_on_plugin(rewrite->plan, node))))
            return true;
    }
    return false;
}

/* By node: whether it is in the prelude, but its microbatch needs its results too. */
static bool *find_shared_prelude(const Rewrite *rewrite)
{
    const Block *block = &rewrite->plan->block;
    bool *is_shared = arena_new(rewrite->scratch, bool, block->nodes.count);
    bool *is_needed = arena_new(rewrite->scratch, bool, block->values.count);
    for (NodeId id = block->nodes.count - 1; id >= 0; id--) {
        const Node *node = &block->nodes.items[id];
        is_shared[id] =
            node->phase == PHASE_PRELUDE && node->op != &op_input && any_flagged(is_needed, node->out);
        for (int k = 0; k < node->in.count && (is_shared[id] || node->phase != PHASE_PRELUDE); k++) {
            ValueKind kind = node_input(block, node, k)->kind;
            is_needed[node->in.items[k]] |= kind == VALUE_ROWS || kind == VALUE_MICROBATCH_SUM;
        }
    }
    return is_shared;
}

static IntVec renamed(Arena *arena, IntVec values, const ValueId *copies)
{
    values = ints_copy(arena, values.items, values.count);
    vec_each (int, value, values)
        *value = copies[*value] == NONE ? *value : copies[*value];
    return values;
}

/* A loop cannot keep rows of every microbatch from the prelude on, such as shifted targets or a loss's
 * weights. So the prelude makes its own. Fails, and changes nothing, if that would repeat heavy work. */
static bool separate_prelude(Rewrite *rewrite)
{
    Block *block = &rewrite->plan->block;
    const bool *is_shared = find_shared_prelude(rewrite);
    for (NodeId id = 0; id < block->nodes.count; id++)
        if (is_shared[id] && block->nodes.items[id].op->flops)
            return false;
    ValueId *copies = arena_indices(rewrite->scratch, block->values.count);
    NodeVec nodes = take_nodes(rewrite);
    for (NodeId id = 0; id < nodes.count; id++) {
        Node node = nodes.items[id];
        if (is_shared[id]) {
            vec_each (const int, output, node.out)
                copies[*output] = block_add_value(block, block->values.items[*output]);
            block_add_node(block, node);
            vec_last(block->nodes).phase = PHASE_FORWARD;
        }
        if (node.phase == PHASE_PRELUDE) {
            node.in = renamed(block->arena, node.in, copies);
            node.out = renamed(block->arena, node.out, copies);
        }
        block_add_node(block, node);
    }
    return true;
}

static void list_rows(Rewrite *rewrite, int first, int end)
{
    for (int microbatch = first; microbatch < end; microbatch++)
        vec_push(rewrite->plan->block.arena, &rewrite->microbatches,
                 microbatch_rows(rewrite->blueprint->recipe, microbatch));
}

/* The microbatches that the body has a part of, or that come before it, in a run of one size. */
static int count_before_exit(int period)
{
    return 2 * period + 1;
}

static int count_iterations(int microbatches, int period)
{
    return microbatches > count_before_exit(period)
               ? (microbatches - count_before_exit(period) - 1) / period + 1
               : 0;
}

bool microbatches_make_a_loop(int microbatches, int stages)
{
    return count_iterations(microbatches, stages) >= 2;
}

static void list_run(Rewrite *rewrite, int first, int end, int period)
{
    if (!period || !microbatches_make_a_loop(end - first, period)) {
        list_rows(rewrite, first, end);
        return;
    }
    int count = count_iterations(end - first, period);
    Plan *plan = rewrite->plan;
    RowRange rows = microbatch_rows(rewrite->blueprint->recipe, first);
    plan->loops[plan->loop_count++] = (PlanLoop){
        NONE, NONE, count, period, period * (rows.end - rows.begin), .first_microbatch = first + 1};
    int exit = first + count_before_exit(period);
    list_rows(rewrite, first, exit);
    list_rows(rewrite, exit + (count - 1) * period, end);
}

void choose_microbatches(Rewrite *rewrite)
{
    const Recipe *recipe = rewrite->blueprint->recipe;
    int count = recipe->microbatches, larger = (int)(recipe->batch_size % count);
    int period = count > 1 ? count_pipeline_stages(rewrite->blueprint, rewrite->scratch) : 1;
    bool has_loops = microbatches_make_a_loop((int)max_i64(larger, count - larger), period) &&
                     period <= MAX_LOOP_PERIOD && count <= MAX_LOOP_COUNT &&
                     recipe->batch_size <= INT32_MAX && loops_are_allowed(rewrite) &&
                     !has_fixed_rows(rewrite) && separate_prelude(rewrite);
    list_run(rewrite, 0, larger, has_loops ? period : 0);
    list_run(rewrite, larger, count, has_loops ? period : 0);
}

static int count_skipped(const PlanLoop *loop)
{
    return (loop->count - 1) * loop->microbatches;
}

/* The prelude takes the microbatches one after another, so its body has whole ones. */
static void add_prelude_loop(Plan *plan, PlanLoop loop, int first_listed)
{
    loop.is_prelude = true;
    for (NodeId id = 0; id < plan->block.nodes.count; id++) {
        const Node *node = &plan->block.nodes.items[id];
        if (node->phase != PHASE_PRELUDE || node->microbatch <= first_listed ||
            node->microbatch > first_listed + loop.microbatches)
            continue;
        loop.begin = loop.begin == NONE ? id : loop.begin;
        loop.end = id + 1;
    }
    if (loop.begin != NONE)
        plan->loops[plan->loop_count++] = loop;
}

static NodeId first_at(const Plan *plan, const int64_t *times, int64_t time)
{
    NodeId id = 0;
    while (id < plan->block.nodes.count && times[id] < time)
        id++;
    return id;
}

static void find_bodies(Plan *plan, const int64_t *times)
{
    PlanLoop runs[MAX_LOOPS];
    int first_listed[MAX_LOOPS], count = plan->loop_count;
    plan->loop_count = 0;
    for (int k = 0, skipped = 0; k < count; skipped += count_skipped(&runs[k++])) {
        runs[k] = plan->loops[k];
        first_listed[k] = runs[k].first_microbatch - skipped;
    }
    for (int k = 0; k < count; k++)
        add_prelude_loop(plan, runs[k], first_listed[k]);
    for (int k = 0; k < count; k++) {
        int64_t span = 2 * (int64_t)runs[k].microbatches, start = 2 * (int64_t)first_listed[k] + span;
        runs[k].begin = first_at(plan, times, start);
        runs[k].end = first_at(plan, times, start + span);
        plan->loops[plan->loop_count++] = runs[k];
    }
}

/* A node that has no rows of its own keeps 0 as its first. */
static void renumber_microbatches(const Rewrite *rewrite)
{
    const Plan *plan = rewrite->plan;
    for (NodeId id = 0; id < plan->block.nodes.count; id++) {
        Node *node = &plan->block.nodes.items[id];
        int listed = node->microbatch;
        for (const PlanLoop *loop = plan->loops; loop < plan->loops + plan->loop_count; loop++)
            if (id >= loop->end && node->microbatch >= loop->first_microbatch &&
                (node->phase == PHASE_PRELUDE) == loop->is_prelude)
                node->microbatch += count_skipped(loop);
        if (node->first_row && listed != NONE)
            node->first_row += microbatch_rows(rewrite->blueprint->recipe, node->microbatch).begin -
                               rewrite->microbatches.items[listed].begin;
    }
}

/* The body's own copy of a scalar that depends on the rows, which is fed in each iteration. */
static Node feed_again(Block *block, Node feed, const Node *reader)
{
    Value value = *node_output(block, &feed, 0);
    if (feeds(&feed, FEED_STEP))
        value.shape = SHAPE(2);
    value.name = arena_printf(block->arena, "%s.in_loop", value.name);
    feed.out = ints_copy(block->arena, &(int){block_add_value(block, value)}, 1);
    feed.layer = reader->layer;
    feed.phase = reader->phase;
    feed.microbatch = reader->microbatch;
    return feed;
}

/* Returns the feeds of the body's scalars, which its nodes now read. */
static NodeVec give_own_scalars(Rewrite *rewrite, const PlanLoop *loop)
{
    Block *block = &rewrite->plan->block;
    NodeId *feed_of = arena_indices(rewrite->scratch, block->values.count);
    ValueId *copies = arena_indices(rewrite->scratch, block->values.count);
    NodeVec added = {0};
    for (NodeId id = 0; id < loop->end; id++) {
        Node *node = &block->nodes.items[id];
        if (feeds(node, FEED_STEP) || feeds(node, FEED_VALID_ROWS))
            feed_of[node->out.items[0]] = id;
        for (int k = 0; id >= loop->begin && k < node->in.count; k++) {
            ValueId input = node->in.items[k];
            if (feed_of[input] == NONE)
                continue;
            if (copies[input] == NONE) {
                vec_push(rewrite->scratch, &added,
                         feed_again(block, block->nodes.items[feed_of[input]], node));
                copies[input] = vec_last(added).out.items[0];
            }
            node->in = ints_copy(block->arena, node->in.items, node->in.count);
            node->in.items[k] = copies[input];
        }
    }
    return added;
}

static void begin_body_with(Plan *plan, PlanLoop *loop, NodeVec added)
{
    if (!added.count)
        return;
    size_t moved = (size_t)(plan->block.nodes.count - loop->begin);
    vec_each (const Node, node, added)
        block_add_node(&plan->block, *node);
    Node *body = &plan->block.nodes.items[loop->begin];
    memmove(body + added.count, body, moved * sizeof *body);
    memcpy(body, added.items, (size_t)added.count * sizeof *body);
    loop->end += added.count;
    for (PlanLoop *later = loop + 1; later < plan->loops + plan->loop_count; later++) {
        later->begin += added.count;
        later->end += added.count;
    }
}

void form_loops(Rewrite *rewrite, const int64_t *times)
{
    Plan *plan = rewrite->plan;
    if (!plan->loop_count)
        return;
    find_bodies(plan, times);
    renumber_microbatches(rewrite);
    for (PlanLoop *loop = plan->loops; loop < plan->loops + plan->loop_count; loop++)
        begin_body_with(plan, loop, give_own_scalars(rewrite, loop));
}
