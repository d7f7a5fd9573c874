#include "rewrite/distribute/redistribute.h"

#include "graph/builder.h"

static const IntVec *new_results(Physical *physical, Bundle bundle, Spread to)
{
    IntVec members = bundle.group->members;
    IntVec *results = arena_new(physical->scratch, IntVec, members.count);
    for (int member = 0; member < members.count; member++) {
        int64_t start = 0;
        for (const Value *tensor = bundle.tensors; tensor < bundle.tensors + bundle.count; tensor++) {
            StateShard shard = {.count = shape_elements(tensor->shape)};
            if (to == SPREAD_SPLIT)
                shard = shard_between(&bundle.bounds[member], start, shard.count);
            start += shape_elements(tensor->shape);
            if (!shard.count)
                continue;
            Value result = cut_to_shard(physical, *tensor, shard);
            vec_push(physical->scratch, &results[member],
                     new_transient(physical, result, result.name, members.items[member]));
        }
    }
    return results;
}

static const Setting *describe(const Physical *physical, const Op *op, Bundle bundle)
{
    Arena *arena = physical->block->arena;
    IntVec members = bundle.group->members;
    Setting *settings = op_default_settings(arena, op);
    double *numbers = arena_new(physical->scratch, double, max_i64(members.count + 1, bundle.count));
    for (int k = 0; k < members.count; k++)
        numbers[k] = members.items[k];
    op_set(arena, op, settings, "members", numbers, members.count);
    for (int k = 0; k < bundle.count; k++)
        numbers[k] = (double)shape_elements(bundle.tensors[k].shape);
    op_set(arena, op, settings, "sizes", numbers, bundle.count);
    for (int k = 0; bundle.bounds && k <= members.count; k++)
        numbers[k] = (double)bundle.bounds[k];
    op_set(arena, op, settings, "bounds", numbers, bundle.bounds ? members.count + 1 : 0);
    op_set_number(arena, op, settings, "operation", bundle.operation);
    return settings;
}

const IntVec *redistribute(Physical *physical, const Node *like, Bundle bundle, Spread from, Spread to,
                           const IntVec *given, const IntVec *results)
{
    static const Op *const collectives[][SPREAD_PARTIAL] = {
        [SPREAD_SPLIT] = {[SPREAD_WHOLE] = &op_all_gather},
        [SPREAD_PARTIAL] = {[SPREAD_WHOLE] = &op_all_reduce, [SPREAD_SPLIT] = &op_reduce_scatter},
    };
    IntVec members = bundle.group->members;
    if (members.count == 1)
        return given;
    results = results ? results : new_results(physical, bundle, to);
    const Op *op = collectives[from][to];
    const Setting *settings = describe(physical, op, bundle);
    for (int k = 0; k < members.count; k++)
        emit_with(physical, like, op, settings, members.items[k], given[k], results[k])->channel =
            physical->collective_count;
    physical->collective_count++;
    return results;
}

const IntVec *gather_bucket(Physical *physical, const Node *like, const StateBucket *bucket)
{
    const StatePart *first = bucket->parts.items[0];
    IntVec *shards = arena_new(physical->scratch, IntVec, first->holders.count);
    IntVec *replicas =
        first->is_replicated ? arena_new(physical->scratch, IntVec, first->holders.count) : NULL;
    Value *tensors = arena_new(physical->scratch, Value, bucket->parts.count);
    for (int k = 0; k < bucket->parts.count; k++) {
        const StatePart *part = bucket->parts.items[k];
        tensors[k] = value_of_part(physical, part);
        for (int index = 0; index < part->shards.count; index++) {
            ValueId shard = state_shard(physical, part, index);
            if (!replicas && rounded_slot(physical->blueprint, physical_value(physical, shard).slot) != NONE)
                shard = rounded_copy_of(physical, shard);
            tensors[k].type = physical_value(physical, shard).type;
            vec_push(physical->scratch, &shards[part->holder_at[part->shards.items[index].owner]], shard);
        }
        for (int holder = 0; replicas && holder < part->holders.count; holder++)
            vec_push(physical->scratch, &replicas[holder],
                     replica_on(physical, part, part->holders.items[holder]));
    }
    return redistribute(physical, like,
                        (Bundle){first->group, tensors, bucket->parts.count, .bounds = bucket->bounds},
                        SPREAD_SPLIT, SPREAD_WHOLE, shards, replicas);
}
