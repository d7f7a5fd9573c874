/* The sharded optimizer step, as in ZeRO stage 1, a gradient bucket at a time: reduce-scatter the gradients,
 * update each shard on its owner, and all-gather the weights. Both collectives are hierarchical. The
 * reduce-scatter goes from the smallest groups of holders to the largest, and each group shards the bucket
 * anew, so a device's shard shrinks from round to round; the all-gather goes back the same way. However many
 * devices there are, each sends about twice the bucket in all. */
#include "graph/builder.h"
#include "rewrite/distribute/expansion.h"

typedef struct {
    Expansion *expansion;
    Physical *physical;
    VEC(const Node *) nodes; /* one for each tensor of the bucket */
} Bucket;

/* By member, then by tensor: the group's sum over that member's shard. NONE for an empty shard, and where no
 * device of the group has a partial sum. */
typedef ValueId *ShardSums;

static ValueId *sum_at(const Bucket *bucket, ShardSums sums, int member, int tensor)
{
    return &sums[(size_t)member * (size_t)bucket->nodes.count + (size_t)tensor];
}

static int state_of(const Bucket *bucket, int tensor)
{
    return bucket->nodes.items[tensor]->state;
}

static StateShard shard_at(const Bucket *bucket, const Group *group, int member, int tensor)
{
    return member_shard(&bucket->expansion->blueprint->state_placements[state_of(bucket, tensor)], group,
                        member);
}

static int64_t end_of(StateShard shard)
{
    return shard.offset + shard.count;
}

/* Elements of the gradient, from a value that holds those of `held`. */
static ValueId view_within(const Bucket *bucket, ValueId value, StateShard held, StateShard wanted)
{
    wanted.offset -= held.offset;
    return view_of_shard(bucket->physical, value, wanted);
}

/* Each subgroup's sum over the start of `wanted`, which is shortened until it lies within one shard of
 * each. */
static IntVec find_terms(const Bucket *bucket, const Group *group, const ShardSums *of_subgroup, int member,
                         int tensor, StateShard *wanted, ValueId *terms)
{
    StateShard held[MAX_SUBGROUPS];
    int count = 0;
    for (int k = 0; k < group->subgroups.count; k++) {
        const Group *subgroup = &group->subgroups.items[k];
        int source = members_overlapping(subgroup->members.count, member, group->members.count).begin;
        while (end_of(shard_at(bucket, subgroup, source, tensor)) <= wanted->offset)
            source++;
        ValueId term = *sum_at(bucket, of_subgroup[k], source, tensor);
        if (term == NONE)
            continue;
        terms[count] = term;
        held[count] = shard_at(bucket, subgroup, source, tensor);
        wanted->count = min_i64(wanted->count, end_of(held[count]) - wanted->offset);
        count++;
    }
    for (int k = 0; k < count; k++)
        terms[k] = view_within(bucket, terms[k], held[k], *wanted);
    return (IntVec){terms, count, 0};
}

static ValueId new_sum(const Bucket *bucket, int tensor, StateShard shard)
{
    Physical *physical = bucket->physical;
    Value sum = physical_value(physical, state_on(physical, state_of(bucket, tensor), shard.owner));
    sum = cut_to_shard(physical, sum, shard);
    sum.kind = VALUE_STEP_SUM;
    return new_transient(physical, sum, arena_printf(physical->block->arena, "%s.grad", sum.name),
                         shard.owner);
}

/* Where the subgroups' shards end inside this one, it is summed in several runs. */
static ValueId reduce_shard(const Bucket *bucket, const Group *group, const ShardSums *of_subgroup,
                            int member, int tensor)
{
    StateShard shard = shard_at(bucket, group, member, tensor);
    ValueId sum = NONE;
    StateShard run = shard;
    while (run.count) {
        ValueId storage[MAX_SUBGROUPS];
        IntVec terms = find_terms(bucket, group, of_subgroup, member, tensor, &run, storage);
        bool has_nothing_to_add = terms.count < 2 && run.count == shard.count;
        if (has_nothing_to_add)
            return terms.count ? terms.items[0] : NONE;
        if (sum == NONE)
            sum = new_sum(bucket, tensor, shard);
        emit_like(bucket->physical, bucket->nodes.items[tensor], &op_accumulate, shard.owner, terms,
                  VALUES(view_within(bucket, sum, shard, run)));
        run.offset = end_of(run);
        run.count = end_of(shard) - run.offset;
    }
    return sum;
}

/* Within each subgroup first, then across them. A member's sums stand together, so that their terms can
 * travel in one copy from each device. */
static ShardSums reduce_scatter(const Bucket *bucket, const Group *group)
{
    ShardSums of_subgroup[MAX_SUBGROUPS];
    for (int k = 0; k < group->subgroups.count; k++)
        of_subgroup[k] = reduce_scatter(bucket, &group->subgroups.items[k]);
    ShardSums sums =
        arena_new(bucket->physical->scratch, ValueId, (int64_t)group->members.count * bucket->nodes.count);
    for (int member = 0; member < group->members.count; member++) {
        for (int tensor = 0; tensor < bucket->nodes.count; tensor++) {
            ValueId gradient = bucket->nodes.items[tensor]->in.items[0];
            ValueId *sum = sum_at(bucket, sums, member, tensor);
            if (group->subgroups.count)
                *sum = reduce_shard(bucket, group, of_subgroup, member, tensor);
            else
                *sum = partial_on(bucket->expansion, gradient, group->members.items[0]);
        }
    }
    return sums;
}

/* Once, although with clipping both the norm and the update need them. */
static void reduce_gradients_once(const Bucket *bucket, const Group *group)
{
    IntVec *gradients = bucket->expansion->gradients;
    if (gradients[state_of(bucket, 0)].count)
        return;
    ShardSums sums = reduce_scatter(bucket, group);
    for (int member = 0; member < group->members.count; member++)
        for (int tensor = 0; tensor < bucket->nodes.count; tensor++)
            if (shard_at(bucket, group, member, tensor).count)
                vec_push(bucket->physical->scratch, &gradients[state_of(bucket, tensor)],
                         *sum_at(bucket, sums, member, tensor));
}

/* The summed gradient is the first input of every node that works on a shard. */
static void expand_on_shard(Expansion *expansion, const Node *logical, int index)
{
    Physical *physical = &expansion->physical;
    const Value *values = expansion->logical.values.items;
    Node node = *logical;
    node.place = expansion->blueprint->state_placements[node.state].shards.items[index].owner;
    node.in = ints_copy(physical->block->arena, logical->in.items, logical->in.count);
    node.out = ints_copy(physical->block->arena, logical->out.items, logical->out.count);
    node.in.items[0] = expansion->gradients[node.state].items[index];
    for (int k = 1; k < node.in.count; k++) {
        ValueId input = logical->in.items[k];
        if (values[input].state != NONE)
            node.in.items[k] = state_shard(physical, values[input].state, index);
        else
            node.in.items[k] = fetch_whole(expansion, &node, input);
    }
    for (int k = 0; k < node.out.count; k++) {
        const Value *output = &values[logical->out.items[k]];
        if (output->state != NONE)
            node.out.items[k] = state_shard(physical, output->state, index);
        else
            node.out.items[k] = new_transient(physical, *output, output->name, node.place);
    }
    block_add_node(physical->block, node);
    add_partial(expansion, &node, logical->out.items[0], node.out.items[0]);
}

static void expand_on_shards(const Bucket *bucket, const Group *group)
{
    int *next_shard = arena_new(bucket->physical->scratch, int, bucket->nodes.count);
    for (int member = 0; member < group->members.count; member++)
        for (int tensor = 0; tensor < bucket->nodes.count; tensor++)
            if (shard_at(bucket, group, member, tensor).count)
                expand_on_shard(bucket->expansion, bucket->nodes.items[tensor], next_shard[tensor]++);
}

/* One copy, for all tensors, of the overlap between the shard of `source` in the group and that of `target`
 * in the subgroup. */
static void copy_weights(const Bucket *bucket, const Group *group, int source, const Group *subgroup,
                         int target)
{
    Physical *physical = bucket->physical;
    IntVec from = {0}, to = {0};
    for (int tensor = 0; tensor < bucket->nodes.count; tensor++) {
        StateShard has = shard_at(bucket, group, source, tensor),
                   needs = shard_at(bucket, subgroup, target, tensor);
        StateShard both = {.offset = max_i64(has.offset, needs.offset)};
        both.count = min_i64(end_of(has), end_of(needs)) - both.offset;
        if (both.count <= 0)
            continue;
        int state = state_of(bucket, tensor);
        vec_push(physical->scratch, &from,
                 view_of_shard(physical, state_on(physical, state, has.owner), both));
        vec_push(physical->scratch, &to,
                 view_of_shard(physical, state_on(physical, state, needs.owner), both));
    }
    if (from.count)
        emit_like(physical, bucket->nodes.items[0], &op_copy, subgroup->members.items[target], from, to);
}

/* Across the subgroups first, then within each. */
static void all_gather(const Bucket *bucket, const Group *group)
{
    for (int source = 0; source < group->members.count; source++) {
        vec_each (const Group, subgroup, group->subgroups) {
            MemberRange targets = members_overlapping(subgroup->members.count, source, group->members.count);
            for (int target = targets.begin; target < targets.end; target++)
                if (subgroup->members.items[target] != group->members.items[source])
                    copy_weights(bucket, group, source, subgroup, target);
        }
    }
    vec_each (const Group, subgroup, group->subgroups)
        all_gather(bucket, subgroup);
}

void expand_on_owners(Expansion *expansion, NodeVec nodes)
{
    Bucket bucket = {expansion, .physical = &expansion->physical};
    vec_each (const Node, node, nodes)
        if (node->op != &op_output)
            vec_push(bucket.physical->scratch, &bucket.nodes, node);
    if (bucket.nodes.count) {
        const Group *group = expansion->blueprint->state_placements[state_of(&bucket, 0)].group;
        reduce_gradients_once(&bucket, group);
        expand_on_shards(&bucket, group);
        if (op_changes_state(bucket.nodes.items[0]->op))
            all_gather(&bucket, group);
    }
    vec_each (const Node, node, nodes)
        if (node->op == &op_output)
            output_partials(expansion, *node);
}
