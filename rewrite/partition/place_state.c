/* Cuts each state tensor into its parts, decides which devices hold each and in what type, groups the parts
 * into buckets, and shards each bucket, its optimizer state and its averages among the holders. */
#include "graph/decoding/decoding.h"
#include "graph/operands.h"
#include "rewrite/blueprint.h"

enum {
    /* A bucket closes at this many elements: enough to hide a message's fixed cost, and few enough that
     * the exchange starts early in the backward pass. */
    BUCKET_ELEMENTS = 256 << 10,
    /* With many holders a bucket grows, until each one's shard is worth a message. */
    SHARD_ELEMENTS = 16 << 10,
    /* On a GPU each bucket costs several launches and waits, and its copies take far less time. So a large
     * net's buckets grow, as long as there are enough for the exchange to overlap the backward pass. */
    GPU_BUCKET_ELEMENTS = 6 << 20,
    GPU_BUCKET_COUNT = 16,
    /* A sharded part this many times the size of the bucket before, as an embedding is, gets its own. Else
     * the backward pass would gather it for the sake of a neighbour. */
    OUTSIZE_FACTOR = 8,
};

static StatePlacement *add_tensor(Blueprint *blueprint, StateTensor tensor, Sharding sharding)
{
    int state = blueprint->state.count;
    StatePlacement *placed = &blueprint->state_placements[state];
    vec_push(blueprint->arena, &blueprint->state, tensor);
    placed->sharding = sharding;
    placed->average = placed->averaged = NONE;
    int64_t parts = sharding.spread == SPREAD_SPLIT ? min_i64(sharding.members, sharding.cut.units) : 1;
    for (int member = 0; member < parts; member++)
        vec_push(blueprint->arena, &placed->parts,
                 (StatePart){state, member, member_shape(sharding, tensor.shape, member),
                             .is_replicated = true, .bucket = NONE});
    return placed;
}

/* Those that get any. Microbatches have at most two sizes, and the first and the last show both. */
static ShareVec shares_with_rows(Arena *arena, const Recipe *recipe, ShareVec shares)
{
    const RowRange *first = divide_rows(arena, shares, microbatch_rows(recipe, 0));
    const RowRange *last = divide_rows(arena, shares, microbatch_rows(recipe, recipe->microbatches - 1));
    ShareVec busy = {0};
    for (int k = 0; k < shares.count; k++)
        if (first[k].end > first[k].begin || last[k].end > last[k].begin)
            vec_push(arena, &busy, shares.items[k]);
    return busy;
}

/* Each member holds its own part, or all of a tensor that is whole. Holders may be listed twice as yet. */
static void add_holders(Arena *arena, StatePlacement *placed, ShareVec shares, bool takes_only_one)
{
    bool is_split = placed->sharding.spread == SPREAD_SPLIT;
    vec_each (const Share, share, shares) {
        for (int member = 0; member < (is_split ? placed->parts.count : share_size(share)); member++) {
            IntVec *holders = &placed->parts.items[is_split ? member : 0].holders;
            if (!takes_only_one || !holders->count)
                vec_push(arena, holders, share_member(share, member));
        }
    }
}

/* Marks the running statistics that it changes in `is_tracked`. */
static void add_holders_of_layer(Blueprint *blueprint, Arena *scratch, int layer, bool *is_tracked)
{
    const Block *block = &blueprint->net->block;
    const Node *node = &block->nodes.items[layer];
    bool layer_trains = false;
    for (int k = 0; k < node->in.count && node->op->role != ROLE_PARAMETER; k++) {
        int state = node_input(block, node, k)->state;
        if (state == NONE)
            continue;
        bool is_statistic = blueprint->state.items[state].role == STATE_STATISTIC;
        layer_trains |= !is_statistic && !blueprint->is_frozen[state];
        /* A device without rows needs no replica, but it has room for a shard. */
        ShareVec shares = blueprint->shares[layer];
        if (is_statistic || !blueprint->shards_state)
            shares = shares_with_rows(scratch, blueprint->recipe, shares);
        /* Running statistics that change have one holder, which updates them in one order. */
        add_holders(scratch, &blueprint->state_placements[state], shares, is_statistic && layer_trains);
        is_tracked[state] |= is_statistic && layer_trains;
    }
}

/* Parts with the same holders share their group. A parameter that nothing reads is kept on its layer's
 * device. */
static void group_holders(Blueprint *blueprint, Arena *scratch)
{
    Map known = {0};
    const StatePart **models =
        arena_new(scratch, const StatePart *, (int64_t)blueprint->state.count * blueprint->set_size);
    int model_count = 0;
    for (int state = 0; state < blueprint->state.count; state++) {
        vec_each (StatePart, part, blueprint->state_placements[state].parts) {
            if (!part->holders.count)
                vec_push(scratch, &part->holders,
                         blueprint->shares[blueprint->state.items[state].layer].items->place);
            ints_sort_unique(&part->holders);
            size_t bytes = (size_t)part->holders.count * sizeof(int);
            int model = map_get_bytes(&known, part->holders.items, bytes);
            if (model != NONE) {
                part->group = models[model]->group;
                part->holder_at = models[model]->holder_at;
            } else {
                map_put_bytes(scratch, &known, part->holders.items, bytes, model_count);
                models[model_count++] = part;
                Group group = group_of(blueprint, blueprint->arena, part->holders);
                int *holder_at = arena_indices(blueprint->arena, blueprint->places.count);
                for (int k = 0; k < group.members.count; k++)
                    holder_at[group.members.items[k]] = k;
                part->group = arena_copy(blueprint->arena, &group, sizeof group);
                part->holder_at = holder_at;
            }
            part->holders = part->group->members;
        }
    }
}

/* One that is still being filled. */
typedef struct {
    const Group *group;
    bool is_trained;
    VEC(StatePart *) parts;
    VEC(int64_t) starts; /* of the parts, laid end to end, and their end */
    int64_t last_size;   /* of the one before, with these holders */
} OpenBucket;
typedef VEC(OpenBucket) OpenBucketVec;

static void close_bucket(Blueprint *blueprint, OpenBucket *open)
{
    IntVec holders = open->group->members;
    StateBucket bucket = {
        .bounds = even_bounds(blueprint->arena, open->starts.items, open->parts.count, holders.count)};
    for (int k = 0; k < open->parts.count; k++) {
        StatePart *part = open->parts.items[k];
        vec_push(blueprint->arena, &bucket.parts, part);
        part->bucket = holders.count > 1 ? blueprint->bucket_count : NONE;
        part->is_replicated = !blueprint->shards_state || holders.count == 1;
        for (int holder = 0; holder < holders.count; holder++) {
            StateShard shard =
                shard_between(&bucket.bounds[holder], open->starts.items[k], shape_elements(part->shape));
            shard.owner = holders.items[holder];
            if (shard.count)
                vec_push(blueprint->arena, &part->shards, shard);
        }
    }
    if (holders.count > 1 && open->parts.count)
        blueprint->buckets[blueprint->bucket_count++] = bucket;
    open->last_size = vec_last(open->starts);
    open->parts.count = 0;
    open->starts.count = 1;
}

/* The elements at which a bucket with these holders closes. */
static int64_t bucket_limit(const Blueprint *blueprint, IntVec holders, int64_t all_elements)
{
    int64_t limit = max_i64(BUCKET_ELEMENTS, (int64_t)SHARD_ELEMENTS * holders.count);
    vec_each (const int, place, holders)
        if (!is_shipped_gpu(blueprint->places, *place))
            return limit;
    return max_i64(limit, min_i64(GPU_BUCKET_ELEMENTS, all_elements / GPU_BUCKET_COUNT));
}

static OpenBucket *open_bucket_for(Arena *scratch, OpenBucketVec *buckets, const Group *group,
                                   bool is_trained)
{
    vec_each (OpenBucket, open, *buckets)
        if (open->group == group && open->is_trained == is_trained)
            return open;
    vec_push(scratch, buckets, (OpenBucket){group, .is_trained = is_trained});
    vec_push(scratch, &vec_last(*buckets).starts, 0);
    return &vec_last(*buckets);
}

/* From the last tensor to the first: the order in which the backward pass finishes their gradients. */
static void fill_buckets(Blueprint *blueprint, Arena *scratch)
{
    OpenBucketVec buckets = {0};
    int64_t all_elements = trained_parameter_count(blueprint);
    blueprint->buckets =
        arena_new(blueprint->arena, StateBucket, (int64_t)blueprint->state.count * blueprint->set_size);
    for (int state = blueprint->state.count - 1; state >= 0; state--) {
        bool trains = is_trained(blueprint, state);
        if (!trains && !(blueprint->shards_state && blueprint->state.items[state].role == STATE_PARAMETER))
            continue;
        vec_each (StatePart, part, blueprint->state_placements[state].parts) {
            OpenBucket *open = open_bucket_for(scratch, &buckets, part->group, trains);
            int64_t size = shape_elements(part->shape),
                    limit = bucket_limit(blueprint, part->holders, all_elements);
            if (blueprint->shards_state && open->parts.count &&
                size > OUTSIZE_FACTOR * max_i64(limit, open->last_size))
                close_bucket(blueprint, open);
            int64_t end = vec_last(open->starts) + size;
            vec_push(scratch, &open->parts, part);
            vec_push(scratch, &open->starts, end);
            if (end >= limit)
                close_bucket(blueprint, open);
        }
    }
    vec_each (OpenBucket, open, buckets)
        if (open->parts.count)
            close_bucket(blueprint, open);
}

/* A tensor like this one, named NAME:SUFFIX, which lies only where that is updated. Returns its entry. */
static int add_companion(Blueprint *blueprint, int state, StateRole role, const char *suffix)
{
    const StatePlacement *placed = &blueprint->state_placements[state];
    StateTensor tensor = blueprint->state.items[state];
    tensor.name = arena_printf(blueprint->arena, "%s:%s", tensor.name, suffix);
    tensor.role = role;
    tensor.init = (Init){INIT_ZEROS, 0};
    tensor.value = NONE;
    StatePlacement *own = add_tensor(blueprint, tensor, placed->sharding);
    vec_each (StatePart, part, own->parts) {
        const StatePart *followed = &placed->parts.items[part->member];
        part->is_replicated = false;
        part->shards = followed->shards;
        if (!part->shards.count)
            vec_push(blueprint->arena, &part->shards,
                     (StateShard){.owner = followed->holders.items[0], .count = shape_elements(part->shape)});
    }
    return blueprint->state.count - 1;
}

static void add_moments(Blueprint *blueprint, int state)
{
    const Optimizer *optimizer = &blueprint->recipe->optimizer;
    StatePlacement *placed = &blueprint->state_placements[state];
    placed->moment_count = optimizer_moment_count(optimizer);
    for (int k = 0; k < placed->moment_count; k++)
        placed->moments[k] = add_companion(blueprint, state, STATE_MOMENT, optimizer->type->moments[k]);
}

static void add_average(Blueprint *blueprint, int state)
{
    int average = add_companion(blueprint, state, STATE_AVERAGE, "ema");
    blueprint->state_placements[state].average = average;
    blueprint->state_placements[average].averaged = state;
}

static void add_rounded_slot(Blueprint *blueprint, int slot)
{
    if (blueprint->rounded_slots[slot] == NONE)
        blueprint->rounded_slots[slot] = blueprint->slot_count++;
}

static void round_replicas(Blueprint *blueprint, const StatePart *part, ShareVec readers)
{
    vec_each (const Share, share, readers) {
        for (int member = 0; member < share_size(share); member++) {
            int holder = part->holder_at[share_member(share, member)];
            if (is_shipped_gpu(blueprint->places, share->place) && holder != NONE)
                add_rounded_slot(blueprint, part->first_slot + holder);
        }
    }
}

/* Rounded shards are gathered in place of the masters, so every holder must be content with them. */
static void round_shards(Blueprint *blueprint, const StatePart *part)
{
    vec_each (const int, place, part->holders)
        if (!is_shipped_gpu(blueprint->places, *place))
            return;
    for (int index = 0; index < part->shards.count; index++)
        add_rounded_slot(blueprint, part->first_slot + index);
}

/* By value: the tensor that it shows, maybe in another shape; or NONE. */
static const int *find_shown_state(Arena *arena, const Block *block)
{
    int *state_in = arena_new(arena, int, block->values.count);
    for (ValueId id = 0; id < block->values.count; id++)
        state_in[id] = block->values.items[id].state;
    vec_each (const Node, node, block->nodes)
        if (node->op->keeps_bytes)
            state_in[node->out.items[0]] = state_in[node->in.items[0]];
    return state_in;
}

/* For each weight that a product reads as a factor. A sharded one must have no other readers. */
static void place_rounded_copies(Blueprint *blueprint, Arena *scratch)
{
    const Block *block = &blueprint->decomposed;
    const int *state_in = find_shown_state(scratch, block);
    bool *is_factor = arena_new(scratch, bool, blueprint->state.count),
         *is_needed_exact = arena_new(scratch, bool, blueprint->state.count);
    blueprint->rounded_slots = arena_indices(blueprint->arena, 2L * blueprint->slot_count);
    vec_each (const Node, node, block->nodes) {
        const Rounding *roundings = node_roundings(scratch, block, node).in;
        for (int k = 0; k < node->in.count && node_has_rows(block, node); k++) {
            int state = state_in[node->in.items[k]];
            if (state == NONE || is_16_bit(blueprint->state.items[state].stored_type))
                continue;
            (roundings[k] == ROUNDING_FACTOR ? is_factor : is_needed_exact)[state] = true;
            vec_each (const StatePart, part, blueprint->state_placements[state].parts)
                if (part->is_replicated && roundings[k] == ROUNDING_FACTOR)
                    round_replicas(blueprint, part, blueprint->shares[node->layer]);
        }
    }
    for (int state = 0; state < blueprint->state.count; state++)
        vec_each (const StatePart, part, blueprint->state_placements[state].parts)
            if (!part->is_replicated && is_factor[state] && !is_needed_exact[state])
                round_shards(blueprint, part);
}

/* A parameter that nothing changes keeps its file's 16 bits if an op takes it so, as products and lookups do.
 * The others are small, or would be widened for every reader. */
static void keep_stored_types(Blueprint *blueprint)
{
    const Block *block = &blueprint->decomposed;
    Arena scratch = {0};
    const int *state_in = find_shown_state(&scratch, block);
    vec_each (StateTensor, tensor, blueprint->state)
        tensor->stored_type = TYPE_F32;
    vec_each (const Node, node, block->nodes) {
        const bool *takes_stored = NULL;
        for (int k = 0; k < node->in.count; k++) {
            int state = state_in[node->in.items[k]];
            const StateTensor *tensor = state == NONE ? NULL : &blueprint->net->state.items[state];
            if (!tensor || !is_16_bit(tensor->stored_type) || tensor->role != STATE_PARAMETER ||
                is_trained(blueprint, state) || weight_is_narrow(tensor->shape))
                continue;
            takes_stored = takes_stored ? takes_stored : node_roundings(&scratch, block, node).takes_stored;
            if (takes_stored[k])
                blueprint->state.items[state].stored_type = tensor->stored_type;
        }
    }
    arena_free(&scratch);
}

void place_state(Blueprint *blueprint)
{
    const Net *net = blueprint->net;
    Arena scratch = {0};
    StateVec caches = net->decoding ? net->decoding->caches : (StateVec){0};
    blueprint->state_placements =
        arena_new(blueprint->arena, StatePlacement, (2 + MAX_MOMENTS) * net->state.count + caches.count);
    for (int state = 0; state < net->state.count; state++)
        add_tensor(blueprint, net->state.items[state], blueprint->shardings[state]);
    bool *is_tracked = arena_new(&scratch, bool, net->state.count);
    for (int layer = 0; layer < net->layers.count; layer++)
        add_holders_of_layer(blueprint, &scratch, layer, is_tracked);
    keep_stored_types(blueprint);
    /* A text is one row, so its keys and values stay with the one share that gets that. */
    vec_each (const StateTensor, cache, caches)
        add_holders(&scratch, add_tensor(blueprint, *cache, (Sharding){0}),
                    shares_with_rows(&scratch, blueprint->recipe, blueprint->shares[cache->layer]), false);
    group_holders(blueprint, &scratch);
    fill_buckets(blueprint, &scratch);
    for (int state = 0; state < net->state.count; state++)
        if (is_trained(blueprint, state))
            add_moments(blueprint, state);
    /* What never changes is its own average. */
    for (int state = 0; blueprint->recipe->ema && state < net->state.count; state++)
        if (is_trained(blueprint, state) || is_tracked[state])
            add_average(blueprint, state);
    for (int state = 0; state < blueprint->state.count; state++) {
        vec_each (StatePart, part, blueprint->state_placements[state].parts) {
            part->first_slot = blueprint->slot_count;
            blueprint->slot_count += part->is_replicated ? part->holders.count : part->shards.count;
        }
    }
    if (blueprint->recipe->precision == PRECISION_BF16)
        place_rounded_copies(blueprint, &scratch);
    arena_free(&scratch);
}
