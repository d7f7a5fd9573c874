/* `trees`: runs collectives as copies and sums, along the tree of their group. The reduce-scatter goes from
 * the smallest subgroups to the largest, and each shards the tensors anew, so a device's shard shrinks from
 * round to round; the all-gather goes back the same way. However many devices there are, each sends about the
 * tensors' size in either. A large all-reduce is one and then the other; small ones are in collectives.c. */
#include "graph/builder.h"
#include "rewrite/distribute/collectives.h"
#include "rewrite/passes.h"

/* With fewer elements for each member, an all-reduce costs latency and not bandwidth. */
enum { SMALL_SHARD_ELEMENTS = 16 << 10 };

typedef struct {
    Physical *physical;
    Node like;
    const Group *group;
    int count;             /* of tensors */
    int64_t *starts;       /* of each, laid end to end, and their end */
    const Node **by_place; /* the members' nodes */
    int operation;
} Tree;

/* How one group of the tree shards the tensors. */
typedef struct {
    const Group *group;
    const int64_t *bounds;
    ValueId
        *shards; /* by member, then by tensor; NONE if it is empty, or no device of the group has a term */
} Level;

static Level level_make(const Tree *tree, const Group *group, const int64_t *bounds)
{
    Arena *scratch = tree->physical->scratch;
    int members = group->members.count;
    return (Level){group, bounds ? bounds : even_bounds(scratch, tree->starts, tree->count, members),
                   arena_indices(scratch, (int64_t)members * tree->count)};
}

static ValueId *value_at(const Tree *tree, const Level *level, int member, int tensor)
{
    return &level->shards[(size_t)member * (size_t)tree->count + (size_t)tensor];
}

static StateShard shard_at(const Tree *tree, const Level *level, int member, int tensor)
{
    return shard_between(&level->bounds[member], tree->starts[tensor],
                         tree->starts[tensor + 1] - tree->starts[tensor]);
}

static int64_t end_of(StateShard shard)
{
    return shard.offset + shard.count;
}

/* The member whose shard has this element of the tensors. */
static int member_with(const Level *level, int64_t element)
{
    int low = 0, high = level->group->members.count - 1;
    while (low < high) {
        int middle = (low + high) / 2;
        if (level->bounds[middle + 1] <= element)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Elements of a tensor, from a value that holds those of `held`. */
static ValueId view_within(const Tree *tree, ValueId value, StateShard held, StateShard wanted)
{
    wanted.offset -= held.offset;
    return view_of_shard(tree->physical, value, wanted);
}

/* Each subgroup's sum over the start of `wanted`, which is shortened until it lies within one shard of each.
 */
static IntVec find_terms(const Tree *tree, const Level *below, int count, int tensor, StateShard *wanted,
                         ValueId *storage)
{
    StateShard held[MAX_SUBGROUPS];
    IntVec terms = {storage, 0, 0};
    for (const Level *level = below; level < below + count; level++) {
        int source = member_with(level, tree->starts[tensor] + wanted->offset);
        if (*value_at(tree, level, source, tensor) == NONE)
            continue;
        held[terms.count] = shard_at(tree, level, source, tensor);
        wanted->count = min_i64(wanted->count, end_of(held[terms.count]) - wanted->offset);
        terms.items[terms.count++] = *value_at(tree, level, source, tensor);
    }
    for (int k = 0; k < terms.count; k++)
        terms.items[k] = view_within(tree, terms.items[k], held[k], *wanted);
    return terms;
}

/* Like a term of the tensor, from a device that has one. */
static ValueId new_sum(const Tree *tree, const Group *group, int tensor, StateShard shard, PlaceId place)
{
    const PlaceId *member = group->members.items;
    while (!tree->by_place[*member]->in.count)
        member++;
    Value sum = cut_to_shard(tree->physical,
                             *node_input(tree->physical->block, tree->by_place[*member], tensor), shard);
    return new_transient(tree->physical, sum, sum.name, place);
}

/* Into the level's value, which is made if there is none yet. Where the subgroups' shards end inside this
 * one, it is summed in several runs. */
static void reduce_shard(const Tree *tree, const Level *level, const Level *below, int member, int tensor)
{
    StateShard shard = shard_at(tree, level, member, tensor), run = shard;
    PlaceId place = level->group->members.items[member];
    ValueId *sum = value_at(tree, level, member, tensor);
    while (run.count) {
        ValueId storage[MAX_SUBGROUPS];
        IntVec terms = find_terms(tree, below, level->group->subgroups.count, tensor, &run, storage);
        if (*sum == NONE && terms.count < 2 && run.count == shard.count) {
            *sum = terms.count ? terms.items[0] : NONE;
            return;
        }
        if (*sum == NONE)
            *sum = new_sum(tree, level->group, tensor, shard, place);
        emit_reduction_into(tree->physical, &tree->like, tree->operation, terms,
                            view_within(tree, *sum, shard, run));
        run = (StateShard){.offset = end_of(run), .count = end_of(shard) - end_of(run)};
    }
}

/* Within each subgroup first, then across them. A member's sums stand together, so that their terms can
 * travel in one copy from each device. */
static void reduce_scatter(const Tree *tree, const Level *level)
{
    const Group *group = level->group;
    if (!group->subgroups.count) {
        IntVec terms = tree->by_place[group->members.items[0]]->in;
        for (int tensor = 0; tensor < terms.count; tensor++)
            level->shards[tensor] = terms.items[tensor];
        return;
    }
    Level below[MAX_SUBGROUPS];
    for (int k = 0; k < group->subgroups.count; k++) {
        below[k] = level_make(tree, &group->subgroups.items[k], NULL);
        reduce_scatter(tree, &below[k]);
    }
    for (int member = 0; member < group->members.count; member++)
        for (int tensor = 0; tensor < tree->count; tensor++)
            reduce_shard(tree, level, below, member, tensor);
}

/* One copy, for all tensors, of what the shard of `source` has of the shard of `target` one level down. */
static void copy_overlap(const Tree *tree, const Level *level, int source, const Level *below, int target)
{
    Physical *physical = tree->physical;
    PlaceId place = below->group->members.items[target];
    IntVec from = {0}, to = {0};
    for (int tensor = 0; tensor < tree->count; tensor++) {
        StateShard has = shard_at(tree, level, source, tensor), needs = shard_at(tree, below, target, tensor);
        StateShard both = {.offset = max_i64(has.offset, needs.offset)};
        both.count = min_i64(end_of(has), end_of(needs)) - both.offset;
        ValueId held = *value_at(tree, level, source, tensor),
                whole = tree->by_place[place]->out.items[tensor];
        if (both.count <= 0 || value_root(physical->block, held) == value_root(physical->block, whole))
            continue;
        vec_push(physical->scratch, &from, view_within(tree, held, has, both));
        vec_push(physical->scratch, &to, view_of_shard(physical, whole, both));
    }
    if (from.count)
        emit_like(physical, &tree->like, &op_copy, place, from, to);
}

/* A level whose shards are views of the members' results. */
static Level level_of_results(const Tree *tree, const Group *group)
{
    Level level = level_make(tree, group, NULL);
    for (int member = 0; group->subgroups.count && member < group->members.count; member++)
        for (int tensor = 0; tensor < tree->count; tensor++)
            if (shard_at(tree, &level, member, tensor).count)
                *value_at(tree, &level, member, tensor) = view_of_shard(
                    tree->physical, tree->by_place[group->members.items[member]]->out.items[tensor],
                    shard_at(tree, &level, member, tensor));
    return level;
}

/* Across the subgroups first, then within each. */
static void all_gather(const Tree *tree, const Level *level)
{
    const Group *group = level->group;
    Level below[MAX_SUBGROUPS];
    for (int k = 0; k < group->subgroups.count; k++)
        below[k] = level_of_results(tree, &group->subgroups.items[k]);
    for (int source = 0; source < group->members.count; source++)
        for (int k = 0; k < group->subgroups.count && level->bounds[source] < level->bounds[source + 1]; k++)
            for (int target = member_with(&below[k], level->bounds[source]);
                 below[k].bounds[target] < level->bounds[source + 1]; target++)
                copy_overlap(tree, level, source, &below[k], target);
    for (int k = 0; k < group->subgroups.count; k++)
        all_gather(tree, &below[k]);
}

/* The top of the tree, whose shards are the collective's own operands. */
static Level given_level(const Tree *tree, const Node *first)
{
    Setting given = node_setting(first, "bounds");
    int64_t *bounds = arena_new(tree->physical->scratch, int64_t, given.count);
    for (int k = 0; k < given.count; k++)
        bounds[k] = (int64_t)given.numbers[k];
    Level level = level_make(tree, tree->group, bounds);
    for (int member = 0; member < tree->group->members.count; member++) {
        const ValueId *next = first->op == &op_all_gather ? first[member].in.items : first[member].out.items;
        for (int tensor = 0; tensor < tree->count; tensor++)
            if (shard_at(tree, &level, member, tensor).count)
                *value_at(tree, &level, member, tensor) = *next++;
    }
    return level;
}

static void lower_collective(Physical *physical, const Node *first, const Node **by_place, int rotation)
{
    Setting members = node_setting(first, "members"), sizes = node_setting(first, "sizes");
    IntVec places = {arena_new(physical->scratch, int, members.count), members.count, 0};
    for (int k = 0; k < members.count; k++) {
        places.items[k] = first[k].place;
        by_place[first[k].place] = &first[k];
    }
    Tree tree = {physical,
                 *first,
                 group_among(physical, places),
                 sizes.count,
                 arena_new(physical->scratch, int64_t, sizes.count + 1),
                 by_place,
                 (int)node_int(first, "operation")};
    tree.like.within = first->op;
    tree.like.channel = rotation;
    for (int k = 0; k < sizes.count; k++)
        tree.starts[k + 1] = tree.starts[k] + (int64_t)sizes.numbers[k];
    if (first->op != &op_all_reduce) {
        Level level = given_level(&tree, first);
        (first->op == &op_all_gather ? all_gather : reduce_scatter)(&tree, &level);
    } else if (members.count > 2 && tree.starts[1] >= (int64_t)SMALL_SHARD_ELEMENTS * members.count) {
        Level level = level_of_results(&tree, tree.group);
        reduce_scatter(&tree, &level);
        all_gather(&tree, &level);
    } else {
        all_reduce_small(physical, &tree.like, by_place, places, tree.operation);
    }
}

/* For NCCL, to which every member must give a term. A pipeline's few sums are not worth loading it. */
static bool stays_collective(const Rewrite *rewrite, const Node *first)
{
    const Plan *plan = rewrite->plan;
    NcclScope scope = rewrite->blueprint->nccl;
    for (const Node *node = first; node < first + node_setting(first, "members").count; node++)
        if (scope == NCCL_NOWHERE || plan->places.items[node->place].kind != DEVICE_CUDA ||
            (scope == NCCL_WITHIN_RANKS && node_rank(plan, node) != node_rank(plan, first)) ||
            (node->op != &op_all_gather && !node->in.count))
            return false;
    return cuda_devices_share_a_layer(rewrite->blueprint);
}

bool lower_collectives(Rewrite *rewrite)
{
    Block *block = &rewrite->plan->block;
    Physical physical = physical_make(rewrite->blueprint, block, rewrite->scratch);
    const Node **by_place = arena_new(rewrite->scratch, const Node *, rewrite->plan->places.count);
    NodeVec nodes = take_nodes(rewrite);
    int rotation = 0; /* the same in every microbatch, since a loop needs them alike */
    for (NodeId id = 0, count; id < nodes.count; id += count) {
        const Node *node = &nodes.items[id];
        if (id > 0 && node->microbatch != node[-1].microbatch)
            rotation = 0;
        count = op_is_collective(node->op) ? node_setting(node, "members").count : 1;
        if (op_is_collective(node->op) && !stays_collective(rewrite, node))
            lower_collective(&physical, node, by_place, rotation++);
        else
            for (int k = 0; k < count; k++)
                block_add_node(block, node[k]);
    }
    drop_unread_nodes(&physical);
    return true;
}
