/* Decides which devices hold a replica of each state tensor and in what type, groups the gradients into
 * buckets, and shards each bucket and its optimizer state among the holders. */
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
    SHARD_MULTIPLE = 64, /* whole cache lines */
};

/* Microbatches have at most two sizes, and the first and the last show both. */
static IntVec places_with_rows(Arena *arena, const Recipe *recipe, ShareVec shares)
{
    const RowRange *first = divide_rows(arena, shares, microbatch_rows(recipe, 0));
    const RowRange *last = divide_rows(arena, shares, microbatch_rows(recipe, recipe->microbatches - 1));
    IntVec places = {0};
    for (int k = 0; k < shares.count; k++)
        if (first[k].end > first[k].begin || last[k].end > last[k].begin)
            vec_push(arena, &places, shares.items[k].place);
    return places;
}

static void add_holders(Blueprint *blueprint, Arena *scratch, int layer)
{
    const Block *block = &blueprint->net->block;
    const Node *node = &block->nodes.items[layer];
    IntVec places = places_with_rows(scratch, blueprint->recipe, blueprint->shares[layer]);
    bool layer_trains = false;
    for (int k = 0; k < node->in.count; k++) {
        int state = node_input(block, node, k)->state;
        if (state == NONE)
            continue;
        StatePlacement *placed = &blueprint->state_placements[state];
        bool is_statistic = blueprint->state.items[state].role == STATE_STATISTIC;
        layer_trains |= !is_statistic && !blueprint->is_frozen[state];
        vec_each (const int, place, places) {
            /* Running statistics that change have one holder, which updates them in one order. */
            if (placed->holder_at[*place] != NONE || (is_statistic && layer_trains && placed->holders.count))
                continue;
            placed->holder_at[*place] = placed->holders.count;
            vec_push(blueprint->arena, &placed->holders, *place);
        }
    }
}

/* A text is one row, so its keys and values stay on the one device that gets that. */
static void add_cache(Blueprint *blueprint, StateTensor cache)
{
    StatePlacement *placed = &blueprint->state_placements[blueprint->state.count];
    *placed = (StatePlacement){
        places_with_rows(blueprint->arena, blueprint->recipe, blueprint->shares[cache.layer]),
        arena_indices(blueprint->arena, blueprint->places.count), .bucket = NONE};
    for (int k = 0; k < placed->holders.count; k++)
        placed->holder_at[placed->holders.items[k]] = k;
    vec_push(blueprint->arena, &blueprint->state, cache);
}

/* Neighbouring tensors mostly have the same holders, and share their group. */
static void group_holders(Blueprint *blueprint)
{
    const StatePlacement *earlier = NULL;
    for (int state = 0; state < blueprint->state.count; state++) {
        StatePlacement *placed = &blueprint->state_placements[state];
        if (earlier && ints_equal(earlier->holders, placed->holders)) {
            placed->group = earlier->group;
        } else if (placed->holders.count) {
            Group group = group_of(blueprint, blueprint->arena, placed->holders);
            placed->group = arena_copy(blueprint->arena, &group, sizeof group);
            earlier = placed;
        }
    }
}

/* Where a member's shard begins within the tensor. It depends only on member / members, so groups of
 * different sizes cut in the same places. */
static int64_t shard_boundary(const StatePlacement *placed, int64_t member, int64_t members)
{
    int64_t total = placed->in_bucket.total, begin = placed->in_bucket.begin;
    /* ⌈total · member / members⌉, without overflow. */
    int64_t cut = total / members * member + divide_up(total % members * member, members);
    return min_i64(round_up(max_i64(cut - begin, 0), SHARD_MULTIPLE), placed->in_bucket.end - begin);
}

StateShard member_shard(const StatePlacement *placed, const Group *group, int member)
{
    int64_t offset = shard_boundary(placed, member, group->members.count);
    return (StateShard){group->members.items[member], offset,
                        shard_boundary(placed, member + 1, group->members.count) - offset};
}

static void shard_bucket(Blueprint *blueprint, IntVec tensors, int64_t elements)
{
    const Group *group = blueprint->state_placements[tensors.items[0]].group;
    int bucket = group->members.count > 1 ? blueprint->bucket_count++ : NONE;
    vec_each (const int, state, tensors) {
        StatePlacement *placed = &blueprint->state_placements[*state];
        placed->bucket = bucket;
        placed->in_bucket.total = elements;
        for (int member = 0; member < group->members.count; member++) {
            StateShard shard = member_shard(placed, group, member);
            if (shard.count)
                vec_push(blueprint->arena, &placed->shards, shard);
        }
    }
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

/* Gradient bucketing, from the last tensor to the first: the order in which the backward pass finishes
 * them. */
static void fill_buckets(Blueprint *blueprint)
{
    IntVec tensors = {0};
    int64_t elements = 0, all_elements = trained_parameter_count(blueprint);
    for (int state = blueprint->state.count - 1; state >= 0; state--) {
        if (!is_trained(blueprint, state))
            continue;
        StatePlacement *placed = &blueprint->state_placements[state];
        if (tensors.count &&
            (elements >= bucket_limit(blueprint, placed->holders, all_elements) ||
             !ints_equal(blueprint->state_placements[tensors.items[0]].holders, placed->holders))) {
            shard_bucket(blueprint, tensors, elements);
            tensors.count = 0;
            elements = 0;
        }
        vec_push(blueprint->arena, &tensors, state);
        placed->in_bucket.begin = elements;
        elements += shape_elements(blueprint->state.items[state].shape);
        placed->in_bucket.end = elements;
    }
    if (tensors.count)
        shard_bucket(blueprint, tensors, elements);
}

static void add_moments(Blueprint *blueprint, int state)
{
    const Optimizer *optimizer = &blueprint->recipe->optimizer;
    StatePlacement *placed = &blueprint->state_placements[state];
    placed->moment_count = optimizer_moment_count(optimizer);
    for (int k = 0; k < placed->moment_count; k++) {
        StateTensor moment = blueprint->state.items[state];
        moment.name = arena_printf(blueprint->arena, "%s:%s", moment.name, optimizer->type->moments[k]);
        moment.role = STATE_MOMENT;
        moment.init = (Init){INIT_ZEROS, 0};
        moment.value = NONE;
        placed->moments[k] = blueprint->state.count;
        blueprint->state_placements[blueprint->state.count] =
            (StatePlacement){.shards = placed->shards, .bucket = NONE};
        vec_push(blueprint->arena, &blueprint->state, moment);
    }
}

static void add_rounded_slots(Blueprint *blueprint, int state, ShareVec readers)
{
    StatePlacement *placed = &blueprint->state_placements[state];
    if (is_16_bit(blueprint->state.items[state].stored_type))
        return;
    vec_each (const Share, share, readers) {
        PlaceId place = share->place;
        if (!is_shipped_gpu(blueprint->places, place) || placed->holder_at[place] == NONE ||
            rounded_slot(blueprint, state, place) != NONE)
            continue;
        if (!placed->rounded_slots)
            placed->rounded_slots = arena_indices(blueprint->arena, blueprint->places.count);
        placed->rounded_slots[place] = blueprint->slot_count++;
    }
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

/* For each weight that a product reads as a factor. */
static void place_rounded_copies(Blueprint *blueprint)
{
    const Block *block = &blueprint->decomposed;
    Arena scratch = {0};
    const int *state_in = find_shown_state(&scratch, block);
    vec_each (const Node, node, block->nodes) {
        const Rounding *roundings = node_roundings(&scratch, block, node).in;
        for (int k = 0; k < node->in.count; k++)
            if (roundings[k] == ROUNDING_FACTOR && state_in[node->in.items[k]] != NONE)
                add_rounded_slots(blueprint, state_in[node->in.items[k]], blueprint->shares[node->layer]);
    }
    arena_free(&scratch);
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
    StateVec caches = net->decoding ? net->decoding->caches : (StateVec){0};
    blueprint->state_placements =
        arena_new(blueprint->arena, StatePlacement, (1 + MAX_MOMENTS) * net->state.count + caches.count);
    for (int state = 0; state < net->state.count; state++) {
        vec_push(blueprint->arena, &blueprint->state, net->state.items[state]);
        blueprint->state_placements[state].bucket = NONE;
        blueprint->state_placements[state].holder_at =
            arena_indices(blueprint->arena, blueprint->places.count);
    }
    Arena scratch = {0};
    for (int layer = 0; layer < net->layers.count; layer++)
        add_holders(blueprint, &scratch, layer);
    arena_free(&scratch);
    keep_stored_types(blueprint);
    vec_each (const StateTensor, cache, caches)
        add_cache(blueprint, *cache);
    group_holders(blueprint);
    fill_buckets(blueprint);
    for (int state = 0; state < net->state.count; state++)
        if (is_trained(blueprint, state))
            add_moments(blueprint, state);
    for (int state = 0; state < blueprint->state.count; state++) {
        StatePlacement *placed = &blueprint->state_placements[state];
        placed->first_slot = blueprint->slot_count;
        blueprint->slot_count += placed->holders.count ? placed->holders.count : placed->shards.count;
    }
    if (blueprint->recipe->precision == PRECISION_BF16)
        place_rounded_copies(blueprint);
}
