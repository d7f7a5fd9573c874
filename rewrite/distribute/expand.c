/* `expanded`: one node for each microbatch and device, on its rows and its share of the split label. This
 * file walks the block. The other expand_ files find the operands, and ask redistribute.h for those that do
 * not lie as their readers want. */
#include "rewrite/distribute/expansion.h"
#include "rewrite/loops.h"

enum { MAX_EXPANDED_NODES = 4000000 };

/* A reshape of a parameter, or of its gradient. */
static bool is_view(const Block *block, const Node *node)
{
    return node->op->keeps_bytes && !node_has_rows(block, node);
}

static void note_result(Expansion *expansion, const Node *node, int index)
{
    Arena *scratch = expansion->physical.scratch;
    const Value *value = node_output(&expansion->logical, node, index);
    ValueInfo *info = &expansion->infos[node->out.items[index]];
    if (value->state != NONE)
        return;
    info->writer = node;
    if (node->division)
        info->sharding = node->division->out[index];
    if (value->kind != VALUE_ROWS)
        return;
    info->members = node->op == &op_input ? 1 : share_size(node->shares.items);
    int64_t count = (int64_t)expansion->microbatch_count * info->members;
    info->as_written = info->as_whole = arena_new(scratch, MemberRows, count);
    if (info->sharding.spread != SPREAD_WHOLE)
        info->as_whole = arena_new(scratch, MemberRows, count);
}

/* An `accumulate` or a view of sums needs no node: its inputs' partial sums count directly towards its own.
 */
static void analyse_values(Expansion *expansion)
{
    const Block *logical = &expansion->logical;
    for (ValueId id = 0; id < logical->values.count; id++)
        expansion->infos[id].enclosing_sum = id;
    for (NodeId id = logical->nodes.count - 1; id >= 0; id--) {
        const Node *node = &logical->nodes.items[id];
        for (int k = 0; k < node->out.count; k++)
            note_result(expansion, node, k);
        vec_each (const int, input, node->in) {
            expansion->infos[*input].is_read = true;
            if ((node->op == &op_accumulate || is_view(logical, node)) &&
                value_is_sum(logical_value(expansion, *input)))
                expansion->infos[*input].enclosing_sum = expansion->infos[node->out.items[0]].enclosing_sum;
        }
    }
}

ValueId new_physical_value(Expansion *expansion, const Reader *reader, ValueId logical, Sharding sharding)
{
    Physical *physical = &expansion->physical;
    Value value = *logical_value(expansion, logical);
    value.shape = member_shape(sharding, value.shape, reader->member);
    if (value.kind == VALUE_ROWS)
        value.shape.dims[0] = reader->rows.end - reader->rows.begin;
    if (sharding.spread != SPREAD_WHOLE)
        value.name = name_of_member(physical, value.name, reader->member);
    return new_transient(physical, value, name_of_rows(physical, value.name, reader->rows),
                         reader->node.place);
}

ValueId feed_value(Expansion *expansion, const Reader *reader, ValueId logical)
{
    const Node *feed = expansion->infos[logical].writer;
    ValueId value = new_physical_value(expansion, reader, logical, (Sharding){0});
    PlaceId *place = &expansion->physical.block->values.items[value].place;
    if (expansion->is_fed_on_rank_0 && node_int(feed, "from") == FEED_DATA)
        *place = io_device_for(expansion->physical.blueprint, *place);
    Node *input = emit_with(&expansion->physical, &reader->node, &op_input, feed->settings, *place, NO_VALUES,
                            VALUES(value));
    input->name = feed->name;
    input->first_row = reader->rows.begin;
    input->bucket = NONE;
    return value;
}

static void narrow_node(Expansion *expansion, Reader *reader, const Division *division)
{
    Narrowing share = {division->label, division->units,
                       member_units(division->units, reader->members, reader->member)};
    Emission emission = begin_emission(&expansion->physical, &reader->node);
    reader->node.op->narrow(&emission.builder, &reader->node, &share);
    end_emission(&emission);
}

/* All members have the same term of a sum that is not divided among them, so only the first one's counts. */
static void note_written(Expansion *expansion, const Reader *writer, ValueId logical, ValueId value)
{
    const ValueInfo *info = &expansion->infos[logical];
    if (info->as_written)
        vec_push(expansion->physical.scratch,
                 &info->as_written[writer->node.microbatch * info->members + writer->member].produced,
                 (RowShard){value, writer->rows, writer->node.place});
    else if (value_is_sum(logical_value(expansion, logical)) &&
             (info->sharding.spread != SPREAD_WHOLE || writer->member == 0))
        add_partial(expansion, writer, logical, value);
}

/* The reader's node is still the logical one, but for its place and microbatch. */
static void expand_once(Expansion *expansion, Reader reader)
{
    Arena *arena = expansion->physical.block->arena;
    Node logical = reader.node, *node = &reader.node;
    const Division *division = logical.division;
    node->shares = (ShareVec){0};
    node->division = NULL;
    node->first_row = reader.rows.begin;
    node->in = ints_copy(arena, logical.in.items,
                         logical.in.count - (division && division->has_addend && reader.member > 0));
    node->out = ints_copy(arena, logical.out.items, logical.out.count);
    for (int k = 0; k < node->in.count; k++) {
        ValueId input = logical.in.items[k];
        node->in.items[k] =
            logical_value(expansion, input)->kind == VALUE_ROWS
                ? fetch_rows(expansion, &reader, input, division ? division->in[k] : (Sharding){0})
                : fetch_whole(expansion, &reader, input);
    }
    vec_each (int, output, node->out)
        *output = logical_value(expansion, *output)->state != NONE
                      ? fetch_whole(expansion, &reader, *output)
                      : new_physical_value(expansion, &reader, *output, expansion->infos[*output].sharding);
    if (division && division->label != NONE && node->op->narrow)
        narrow_node(expansion, &reader, division);
    block_add_node(expansion->physical.block, *node);
    for (int k = 0; k < node->out.count; k++)
        note_written(expansion, &reader, logical.out.items[k], node->out.items[k]);
}

static bool has_work(const Node *node, int members, int member)
{
    if (node->op == &op_output)
        return member == 0;
    return !node->division || !node->division->units ||
           member_units(node->division->units, members, member).count > 0;
}

static void expand_over_grid(Expansion *expansion, const Node *node)
{
    vec_each (const int, output, node->out)
        if (logical_value(expansion, *output)->kind == VALUE_MICROBATCH_SUM)
            expansion->infos[*output].sums = NULL;
    make_inputs_whole(expansion, node);
    const RowRange *ranges =
        divide_rows(expansion->physical.scratch, node->shares, expansion->microbatches[node->microbatch]);
    for (int k = 0; k < node->shares.count; k++) {
        const Share *share = &node->shares.items[k];
        Reader reader = {*node, share->place, 0, share_size(share), ranges[k]};
        for (; ranges[k].end > ranges[k].begin && reader.member < reader.members; reader.member++) {
            reader.node.place = share_member(share, reader.member);
            if (node->op == &op_output)
                reader.node.place = io_device_for(expansion->blueprint, share->place);
            if (has_work(node, reader.members, reader.member))
                expand_once(expansion, reader);
        }
    }
}

/* Running statistics follow each microbatch, on the one holder of each part. */
static void expand_on_holders(Expansion *expansion, Node node)
{
    const StatePlacement *placed = &expansion->blueprint->state_placements[node.state];
    vec_each (const StatePart, part, placed->parts) {
        node.place = part->holders.items[0];
        expand_once(expansion, (Reader){node, node.place, part->member, .members = placed->sharding.members});
    }
}

/* By bucket and phase: the last node that works on it. */
typedef NodeId BucketEnds[PHASE_UPDATE + 1];

static BucketEnds *find_bucket_ends(const Expansion *expansion)
{
    BucketEnds *ends = arena_new(expansion->physical.scratch, BucketEnds, expansion->blueprint->bucket_count);
    for (NodeId id = 0; id < expansion->logical.nodes.count; id++) {
        const Node *node = &expansion->logical.nodes.items[id];
        if (node->state != NONE)
            vec_each (const StatePart, part, expansion->blueprint->state_placements[node->state].parts)
                if (part->bucket != NONE)
                    ends[part->bucket][node->phase] = id;
    }
    return ends;
}

/* A sharded part's gradient goes to its owners after every microbatch, so that no device keeps all of it. */
static void expand_on_parts(Expansion *expansion, Node node, NodeId id, BucketEnds *ends)
{
    node.shares = (ShareVec){0};
    const StatePlacement *placed = &expansion->blueprint->state_placements[node.state];
    vec_each (const StatePart, part, placed->parts) {
        if (part->is_replicated && node.microbatch < expansion->microbatch_count - 1)
            continue;
        node.bucket = part->bucket;
        if (part->bucket == NONE)
            expand_on_owners(expansion, (PartWorkVec){&(PartWork){node, part}, 1, 1});
        else
            vec_push(expansion->physical.scratch, &expansion->buckets[part->bucket].waiting,
                     (PartWork){node, part});
    }
    /* Only now, since two parts are in one bucket if sets list the same devices in different orders. */
    vec_each (const StatePart, part, placed->parts) {
        PartWorkVec *waiting = part->bucket == NONE ? NULL : &expansion->buckets[part->bucket].waiting;
        if (waiting && waiting->count && ends[part->bucket][node.phase] == id) {
            expand_on_owners(expansion, *waiting);
            waiting->count = 0;
        }
    }
}

/* Nodes that run once a step go into the last microbatch, where their inputs have just been produced. */
static void expand_microbatch(Expansion *expansion, int microbatch, bool is_prelude, BucketEnds *ends)
{
    const Block *logical = &expansion->logical;
    for (NodeId id = 0; id < logical->nodes.count; id++) {
        Node node = logical->nodes.items[id];
        node.microbatch = microbatch;
        if (node.op == &op_input || node.op == &op_accumulate || is_view(logical, &node) ||
            (node.phase == PHASE_PRELUDE) != is_prelude)
            continue;
        if (node_has_rows(logical, &node)) {
            gather_weights(expansion, id, microbatch);
            expand_over_grid(expansion, &node);
        } else if (node_input(logical, &node, 0)->kind == VALUE_MICROBATCH_SUM) {
            expand_on_holders(expansion, node);
        } else if (node.state != NONE) {
            expand_on_parts(expansion, node, id, ends);
        } else if (microbatch == expansion->microbatch_count - 1) {
            output_partials(expansion, node);
        }
    }
}

/* Without collectives, sums and copies. */
static int64_t count_expanded_nodes(const Expansion *expansion)
{
    int64_t count = 0;
    vec_each (const Node, node, expansion->logical.nodes)
        count += node->shares.count ? (int64_t)node->shares.count * share_size(node->shares.items) : 1;
    return count * expansion->microbatch_count;
}

static bool check_size(const Expansion *expansion, int64_t count, Error *error)
{
    int microbatches = expansion->blueprint->recipe->microbatches;
    return count <= MAX_EXPANDED_NODES ||
           fail(error, STATUS_USAGE,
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
        if (!is_fed(info) || !info->as_written)
            continue;
        for (int microbatch = 1; microbatch < expansion->microbatch_count; microbatch++)
            info->as_written[microbatch].fetched.count = 0;
    }
}

/* An array that grows by doubling leaves as much again behind in its arena, while room that is never used
 * costs nothing. */
static void make_room(Block *block, int64_t nodes, int64_t values)
{
    enum { LARGE_PLAN = 1 << 15 };
    if (nodes < LARGE_PLAN || nodes <= block->nodes.capacity)
        return;
    Block roomy = {block->arena};
    roomy.nodes.capacity = (int)min_i64(nodes, 2 * (int64_t)MAX_EXPANDED_NODES);
    roomy.values.capacity = (int)min_i64(values, 3 * (int64_t)MAX_EXPANDED_NODES);
    roomy.nodes.items = arena_new(block->arena, Node, roomy.nodes.capacity);
    roomy.values.items = arena_new(block->arena, Value, roomy.values.capacity);
    vec_each (const Node, node, block->nodes)
        block_add_node(&roomy, *node);
    vec_each (const Value, value, block->values)
        block_add_value(&roomy, *value);
    *block = roomy;
}

bool expand_nodes(Rewrite *rewrite)
{
    const Blueprint *blueprint = rewrite->blueprint;
    Arena *scratch = rewrite->scratch;
    Block *block = &rewrite->plan->block;
    choose_microbatches(rewrite);
    Block logical = *block;
    *block = (Block){.arena = block->arena};
    Expansion expansion = {blueprint, logical, physical_make(blueprint, block, scratch),
                           .infos = arena_new(scratch, ValueInfo, logical.values.count),
                           .buckets = arena_new(scratch, BucketProgress, blueprint->bucket_count)};
    expansion.is_fed_on_rank_0 = rewrite->request.is_fed_on_rank_0;
    expansion.microbatches = rewrite->microbatches.items;
    expansion.microbatch_count = rewrite->microbatches.count;
    int64_t count = count_expanded_nodes(&expansion);
    if (!check_size(&expansion, count, rewrite->error))
        return false;
    make_room(block, 2 * count, 3 * count);
    analyse_values(&expansion);
    BucketEnds *ends = find_bucket_ends(&expansion);
    for (int microbatch = 0; microbatch < expansion.microbatch_count; microbatch++)
        expand_microbatch(&expansion, microbatch, true, ends);
    forget_fed_rows(&expansion);
    for (int microbatch = 0; microbatch < expansion.microbatch_count; microbatch++) {
        /* The first microbatch has shown their size. */
        if (microbatch == 1)
            make_room(block, 2L * expansion.microbatch_count * block->nodes.count,
                      2L * expansion.microbatch_count * block->values.count);
        expand_microbatch(&expansion, microbatch, false, ends);
    }
    if (rewrite->request.kind == PLAN_TRAIN)
        update_averages(&expansion);
    drop_unread_nodes(&expansion.physical);
    return true;
}
