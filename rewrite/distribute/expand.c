/* `expanded`: one node for each microbatch and device, on its range of rows. Sums over rows are added up
 * where they are read. This file walks the block; expand_rows.c and expand_sums.c find the operands,
 * and sharded_update.c has the work on parameters. */
#include "graph/ops/ops.h"
#include "rewrite/distribute/expansion.h"

enum { MAX_EXPANDED_NODES = 4000000 };

static const Value *logical_value(const Expansion *expansion, ValueId id)
{
    return &expansion->logical.values.items[id];
}

/* A reshape of a parameter, or of its gradient. */
static bool is_view(const Block *block, const Node *node)
{
    return node->op->keeps_bytes && !node_has_rows(block, node);
}

/* An `accumulate` or a view of sums needs no node: its inputs' partial sums count directly towards its own.
 */
static void analyse_values(Expansion *expansion)
{
    const Block *logical = &expansion->logical;
    for (ValueId id = 0; id < logical->values.count; id++)
        expansion->infos[id] = (ValueInfo){.reshaped = NONE, .enclosing_sum = id};
    for (NodeId id = logical->nodes.count - 1; id >= 0; id--) {
        const Node *node = &logical->nodes.items[id];
        if (node->op == &op_input)
            expansion->infos[node->out.items[0]].feed = node;
        bool is_reshape = is_view(logical, node),
             reads_sum = node->in.count && value_is_sum(node_input(logical, node, 0));
        if (is_reshape && !reads_sum)
            expansion->infos[node->out.items[0]].reshaped = node->in.items[0];
        vec_each (const int, input, node->in) {
            expansion->infos[*input].is_read = true;
            if (node->op == &op_accumulate || (is_reshape && reads_sum))
                expansion->infos[*input].enclosing_sum = expansion->infos[node->out.items[0]].enclosing_sum;
        }
    }
}

static void expand_once(Expansion *expansion, const Node *logical, int microbatch, RowRange rows,
                        PlaceId place)
{
    Arena *arena = expansion->physical.block->arena;
    Node node = *logical;
    node.shares = (ShareVec){0};
    node.place = place;
    node.microbatch = microbatch;
    node.first_row = rows.begin;
    node.in = ints_copy(arena, logical->in.items, logical->in.count);
    node.out = ints_copy(arena, logical->out.items, logical->out.count);
    vec_each (int, input, node.in)
        *input = logical_value(expansion, *input)->kind == VALUE_ROWS
                     ? fetch_rows(expansion, &node, *input, rows)
                     : fetch_whole(expansion, &node, *input);
    vec_each (int, output, node.out)
        *output = logical_value(expansion, *output)->state != NONE
                      ? fetch_whole(expansion, &node, *output)
                      : new_physical_value(expansion, *output, rows, place);
    block_add_node(expansion->physical.block, node);

    for (int k = 0; k < node.out.count; k++) {
        ValueId output = logical->out.items[k];
        if (logical_value(expansion, output)->kind == VALUE_ROWS)
            vec_push(expansion->physical.scratch, &expansion->infos[output].shards[microbatch].produced,
                     (RowShard){node.out.items[k], rows, place});
        else if (value_is_sum(logical_value(expansion, output)))
            add_partial(expansion, &node, output, node.out.items[k]);
    }
}

static void expand_over_rows(Expansion *expansion, const Node *node, int microbatch)
{
    vec_each (const int, output, node->out)
        if (logical_value(expansion, *output)->kind == VALUE_MICROBATCH_SUM)
            reset_partials(expansion, *output);
    const RowRange *ranges = divide_rows(expansion->physical.scratch, node->shares,
                                         microbatch_rows(expansion->blueprint->recipe, microbatch));
    for (int k = 0; k < node->shares.count; k++) {
        RowRange rows = ranges[k];
        PlaceId place = node->shares.items[k].place;
        if (rows.end > rows.begin)
            expand_once(expansion, node, microbatch, rows,
                        node->op == &op_output ? io_device_for(expansion->blueprint, place) : place);
    }
}

static int bucket_of(const Expansion *expansion, const Node *node)
{
    return node->state == NONE ? NONE : expansion->blueprint->state_placements[node->state].bucket;
}

/* By node: whether it is the last of its bucket in its phase. */
static bool *find_bucket_ends(const Expansion *expansion)
{
    Arena *scratch = expansion->physical.scratch;
    bool *is_end = arena_new(scratch, bool, expansion->logical.nodes.count);
    int *later_phase = arena_indices(scratch, expansion->blueprint->bucket_count);
    for (NodeId id = expansion->logical.nodes.count - 1; id >= 0; id--) {
        const Node *node = &expansion->logical.nodes.items[id];
        int bucket = bucket_of(expansion, node);
        if (bucket != NONE) {
            is_end[id] = later_phase[bucket] != (int)node->phase;
            later_phase[bucket] = (int)node->phase;
        }
    }
    return is_end;
}

static void expand_per_step(Expansion *expansion, Node node, bool ends_bucket)
{
    int bucket = bucket_of(expansion, &node);
    node.shares = (ShareVec){0};
    node.bucket = bucket;
    if (node.state == NONE) {
        output_partials(expansion, node);
    } else if (bucket == NONE) {
        expand_on_owners(expansion, (NodeVec){&node, 1, 1});
    } else {
        vec_push(expansion->physical.scratch, &expansion->waiting[bucket], node);
        if (ends_bucket) {
            expand_on_owners(expansion, expansion->waiting[bucket]);
            expansion->waiting[bucket].count = 0;
        }
    }
}

/* Nodes that run once a step go into the last microbatch, where their inputs have just been produced. */
static void expand_microbatch(Expansion *expansion, int microbatch, bool is_prelude, const bool *ends_bucket)
{
    const Block *logical = &expansion->logical;
    for (NodeId id = 0; id < logical->nodes.count; id++) {
        Node node = logical->nodes.items[id];
        node.microbatch = microbatch;
        if (node.op == &op_input || node.op == &op_accumulate || is_view(logical, &node) ||
            (node.phase == PHASE_PRELUDE) != is_prelude)
            continue;
        if (node_has_rows(logical, &node))
            expand_over_rows(expansion, &node, microbatch);
        else if (node_input(logical, &node, 0)->kind == VALUE_MICROBATCH_SUM)
            expand_once(expansion, &node, microbatch, (RowRange){0}, node.shares.items[0].place);
        else if (microbatch == expansion->blueprint->recipe->microbatches - 1)
            expand_per_step(expansion, node, ends_bucket[id]);
    }
}

static bool check_size(const Rewrite *rewrite)
{
    int microbatches = rewrite->blueprint->recipe->microbatches;
    int64_t count = 0;
    vec_each (const Node, node, rewrite->plan->block.nodes)
        count += (int64_t)max_i64(node->shares.count, 1) * microbatches;
    return count <= MAX_EXPANDED_NODES ||
           fail(rewrite->error, STATUS_USAGE,
                "over its devices and %d microbatch%s the step would have %s ops, past the limit of %s; use "
                "fewer microbatches",
                microbatches, microbatches == 1 ? "" : "es", format_count(count).text,
                format_count(MAX_EXPANDED_NODES).text);
}

/* After the prelude: targets are fed again when their microbatch comes, rather than kept until then. */
static void forget_fed_rows(Expansion *expansion)
{
    for (ValueId id = 0; id < expansion->logical.values.count; id++) {
        ValueInfo *info = &expansion->infos[id];
        if (!info->feed || !info->shards)
            continue;
        for (int microbatch = 1; microbatch < expansion->blueprint->recipe->microbatches; microbatch++)
            info->shards[microbatch].fetched.count = 0;
    }
}

bool expand_rows(Rewrite *rewrite)
{
    if (!check_size(rewrite))
        return false;
    const Blueprint *blueprint = rewrite->blueprint;
    Arena *scratch = rewrite->scratch;
    Block *block = &rewrite->plan->block;
    int microbatches = blueprint->recipe->microbatches;
    Expansion expansion = {blueprint,
                           *block,
                           physical_make(blueprint, block, scratch),
                           arena_new(scratch, ValueInfo, block->values.count),
                           arena_new(scratch, IntVec, blueprint->state.count),
                           .waiting = arena_new(scratch, NodeVec, blueprint->bucket_count)};
    *block = (Block){.arena = block->arena};
    analyse_values(&expansion);
    for (ValueId id = 0; id < expansion.logical.values.count; id++)
        if (logical_value(&expansion, id)->kind == VALUE_ROWS)
            expansion.infos[id].shards = arena_new(scratch, MicrobatchShards, microbatches);

    const bool *ends_bucket = find_bucket_ends(&expansion);
    for (int microbatch = 0; microbatch < microbatches; microbatch++)
        expand_microbatch(&expansion, microbatch, true, ends_bucket);
    forget_fed_rows(&expansion);
    for (int microbatch = 0; microbatch < microbatches; microbatch++)
        expand_microbatch(&expansion, microbatch, false, ends_bucket);
    return true;
}
