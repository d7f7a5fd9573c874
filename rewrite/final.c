/* `final`: schedules the ops of all ranks in one total order, marks the loops, adds each rank's ticks, and
 * gives each op its dependency edges. */
#include <stdlib.h>

#include "graph/ops/collectives.h"
#include "graph/schedule/ancestry.h"
#include "graph/schedule/hazards.h"
#include "rewrite/loops.h"

typedef struct {
    int64_t time;
    NodeId node;
} ScheduleKey;

/* A layer's depth is its pipeline stage: how often rows change devices on the longest path to it. */
typedef struct {
    int *of_layer;
    int count;
} PipelineDepths;

static bool same_devices(ShareVec a, ShareVec b)
{
    if (a.count != b.count)
        return false;
    for (int k = 0; k < a.count; k++)
        if (a.items[k].place != b.items[k].place)
            return false;
    return true;
}

static PipelineDepths find_depths(const Blueprint *blueprint, Arena *scratch)
{
    const Net *net = blueprint->net;
    PipelineDepths depths = {arena_new(scratch, int, net->layers.count), 1};
    int *producer = arena_indices(scratch, net->block.values.count);
    for (int layer = net->input_count; layer < net->layers.count; layer++) {
        const Node *node = &net->block.nodes.items[layer];
        int *depth = &depths.of_layer[layer];
        vec_each (const int, input, node->in) {
            int source = producer[*input];
            if (source == NONE)
                continue;
            int hops = same_devices(blueprint->shares[source], blueprint->shares[layer]) ? 0 : 1;
            *depth = (int)max_i64(*depth, depths.of_layer[source] + hops);
        }
        vec_each (const int, output, node->out)
            producer[*output] = layer;
        depths.count = (int)max_i64(depths.count, *depth + 1);
    }
    return depths;
}

int count_pipeline_stages(const Blueprint *blueprint, Arena *scratch)
{
    return find_depths(blueprint, scratch).count;
}

/* 1F1B (one forward, one backward): a microbatch goes down the stages and back up, one stage in each time
 * step, and the next starts two time steps later. So once the pipeline is full each stage alternates, and
 * never holds more microbatches than there are stages from it on. Other nodes get -1, and so follow their
 * dependencies at once. */
static int64_t time_in_1f1b(const Node *node, PipelineDepths depths)
{
    if (node->layer == NONE || node->phase == PHASE_PRELUDE || node->phase == PHASE_UPDATE)
        return -1;
    int depth = depths.of_layer[node->layer];
    int64_t start = 2 * (int64_t)node->microbatch;
    if (node->phase == PHASE_FORWARD)
        return start + depth;
    return start + 2 * (int64_t)depths.count - 1 - depth;
}

/* An input between a GPU's kernels would part them, so what little the step begins with comes before all. */
static bool is_fed_first(const Plan *plan, const Node *node)
{
    if (node->op != &op_input || !is_shipped_gpu(plan->places, node->place))
        return false;
    Feed feed = (Feed)node_int(node, "from");
    return feed == FEED_DATA ? node->microbatch == 0 : feed != FEED_STATE;
}

static int compare_keys(const void *a, const void *b)
{
    const ScheduleKey *left = a, *right = b;
    if (left->time != right->time)
        return left->time < right->time ? -1 : 1;
    return left->node - right->node;
}

/* Once the last member has its time. */
static void join_members_in_time(const Node *node, ScheduleKey *key)
{
    Setting members = node_setting(node, "members");
    if (members.numbers[members.count - 1] != node->place)
        return;
    for (int k = 1; k < members.count; k++)
        key->time = max_i64(key->time, key[-k].time);
    for (int k = 1; k < members.count; k++)
        key[-k].time = key->time;
}

/* A topological order: no node's time is before that of one it depends on, and ties keep program order. A
 * send and its recv get the same time, and so do the members of a collective. */
static ScheduleKey *sorted_schedule(const Rewrite *rewrite)
{
    const Block *block = &rewrite->plan->block;
    PipelineDepths depths = find_depths(rewrite->blueprint, rewrite->scratch);
    Hazards hazards = hazards_make(rewrite->scratch, block->values.count);
    ScheduleKey *keys = arena_new(rewrite->scratch, ScheduleKey, block->nodes.count);
    IntVec after = {0};
    for (NodeId id = 0; id < block->nodes.count; id++) {
        const Node *node = &block->nodes.items[id];
        keys[id] =
            (ScheduleKey){is_fed_first(rewrite->plan, node) ? INT64_MIN : time_in_1f1b(node, depths), id};
        after.count = 0;
        hazards_of_node(&hazards, block, id, &after);
        vec_each (const int, earlier, after)
            keys[id].time = max_i64(keys[id].time, keys[*earlier].time);
        if (node->op == &op_recv)
            keys[id].time = keys[id - 1].time = max_i64(keys[id].time, keys[id - 1].time);
        if (op_is_collective(node->op))
            join_members_in_time(node, &keys[id]);
    }
    qsort(keys, (size_t)block->nodes.count, sizeof *keys, compare_keys);
    return keys;
}

static void add_ticks(Rewrite *rewrite, const Op *tick)
{
    for (int rank = 0; rank < rewrite->plan->ranks; rank++) {
        Node node = node_make(tick, NULL);
        node.place = first_place_of(rewrite->blueprint, rank);
        block_add_node(&rewrite->plan->block, node);
    }
}

/* Data hazards; 1F1B's control edges, which hold a device's next forward pass until its backward pass is
 * done; and the source tick for whatever else would have nothing to wait for. Transitive reduction then drops
 * the implied edges. */
static void add_edges(Rewrite *rewrite)
{
    Plan *plan = rewrite->plan;
    Block *block = &plan->block;
    Hazards hazards = hazards_make(rewrite->scratch, block->values.count);
    Ancestry ancestry = ancestry_make(rewrite->scratch, block->nodes.count);
    NodeId *last_backward = arena_indices(rewrite->scratch, plan->places.count);
    NodeId *last_collective = arena_indices(rewrite->scratch, plan->places.count);
    IntVec after = {0};
    for (NodeId id = 0; id < block->nodes.count; id++) {
        Node *node = &block->nodes.items[id];
        NodeId backward = last_backward[node->place];
        after.count = 0;
        bool is_forward_work = node->phase == PHASE_FORWARD && node->op != &op_send && node->op != &op_recv;
        if (is_forward_work && backward != NONE && block->nodes.items[backward].microbatch < node->microbatch)
            vec_push(rewrite->scratch, &after, backward);
        follow_last_collective(rewrite->scratch, last_collective, block, id, &after);
        hazards_of_node(&hazards, block, id, &after);
        if (!after.count && node->op != &op_source_tick)
            vec_push(rewrite->scratch, &after, node_rank(plan, node)); /* rank r's source tick is node r */
        ancestry_add(&ancestry, &after);
        node->after = ints_copy(block->arena, after.items, after.count);
        if (node->phase == PHASE_BACKWARD && node->op->role != ROLE_ENGINE)
            last_backward[node->place] = id;
    }
}

static void add_sinks(Rewrite *rewrite)
{
    Plan *plan = rewrite->plan;
    Block *block = &plan->block;
    NodeId first_sink = block->nodes.count;
    bool *is_awaited = arena_new(rewrite->scratch, bool, first_sink);
    vec_each (const Node, node, block->nodes)
        vec_each (const int, earlier, node->after)
            is_awaited[*earlier] = true;
    add_ticks(rewrite, &op_sink_tick);
    for (NodeId id = 0; id < first_sink; id++) {
        Node *sink = &block->nodes.items[first_sink + node_rank(plan, &block->nodes.items[id])];
        if (!is_awaited[id])
            vec_push(block->arena, &sink->after, id);
    }
}

bool schedule_nodes(Rewrite *rewrite)
{
    const ScheduleKey *keys = sorted_schedule(rewrite);
    NodeVec nodes = take_nodes(rewrite);
    add_ticks(rewrite, &op_source_tick);
    int64_t *times = arena_new(rewrite->scratch, int64_t, rewrite->plan->ranks + nodes.count);
    for (int k = 0; k < nodes.count; k++)
        times[block_add_node(&rewrite->plan->block, nodes.items[keys[k].node])] = keys[k].time;
    form_loops(rewrite, times);
    add_edges(rewrite);
    add_sinks(rewrite);
    return true;
}
