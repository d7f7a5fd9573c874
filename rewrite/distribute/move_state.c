/* Load, save and swap plans. State moves in pieces of bounded size, so no device needs room for more than its
 * own. A piece of a file enters on rank 0, and one that is drawn where it is kept. A piece leaves from its
 * own rank if that shares rank 0's folder, and else through rank 0. */
#include <assert.h>

#include "graph/builder.h"
#include "graph/sharding/piece.h"
#include "rewrite/distribute/collectives.h"
#include "rewrite/distribute/redistribute.h"
#include "rewrite/passes.h"

enum {
    /* In elements. Pieces grow once a plan would have more than MOST_PIECES. */
    SMALLEST_PIECE = 2 << 20,
    MOST_PIECES = 16 << 10,
    /* A slot that moves in pieces cannot have a back end's own layout, so one that might stays whole up to
     * here. */
    LARGEST_OWN_LAYOUT = 64 << 20,
    /* Of working memory: a piece as it arrives, as it goes on, and a gap between them. */
    PIECES_HELD = 3,
};

typedef struct {
    Physical physical;
    PlanRequest request;
    int64_t piece_size;
    int64_t position; /* of the tensor at hand, with those that move laid end to end */
} Mover;

static int64_t find_piece_size(const Blueprint *blueprint)
{
    int64_t share = 0;
    vec_each (const StateTensor, tensor, blueprint->state)
        share += shape_elements(tensor->shape) / MOST_PIECES;
    return round_up(max_i64(share, 1), SMALLEST_PIECE);
}

/* Convolutions block their weights, and GPUs pad those of 16 bits. */
static int64_t piece_size_for(const Blueprint *blueprint, int64_t usual, Shape shape, ElementType type,
                              PlaceId place)
{
    bool may_have_layout = shape.rank > 2 || (is_16_bit(type) && is_shipped_gpu(blueprint->places, place));
    int64_t count = shape_elements(shape);
    return may_have_layout && count <= LARGEST_OWN_LAYOUT ? count : min_i64(count, usual);
}

static int64_t piece_size_of(const Mover *mover, ValueId id)
{
    Value slot = physical_value(&mover->physical, id);
    return piece_size_for(mover->physical.blueprint, mover->piece_size, slot.shape, slot.type, slot.place);
}

/* Of a slot that holds `all`: what begins at its element `at`. */
static Piece cut_piece(Piece all, int64_t at, int64_t size)
{
    all.offset += at;
    all.count = min_i64(size, all.count - at);
    return all;
}

static ValueId view_of_piece(Physical *physical, ValueId slot, int64_t at, Piece piece)
{
    return view_of_shard(physical, slot, (StateShard){.offset = at, .count = piece.count});
}

static Setting *address_host(Physical *physical, Node *node, const char *direction, int choice, Piece piece)
{
    Arena *arena = physical->block->arena;
    Setting *settings = op_default_settings(arena, node->op);
    op_set_number(arena, node->op, settings, direction, choice);
    piece_to_settings(arena, node->op, settings, piece);
    node->settings = settings;
    return settings;
}

/* A value in PyTorch's layout, which a back end's slot need not have. */
static ValueId add_plain(Physical *physical, Value stored, PlaceId place)
{
    return new_transient(physical, stored, arena_printf(physical->block->arena, "%s.plain", stored.name),
                         place);
}

static void add_assign(Physical *physical, ValueId from, ValueId to)
{
    emit_like(physical, NULL, &op_assign, physical_value(physical, to).place, VALUES(from), VALUES(to));
}

/* An average starts as its tensor does, and all else that is no part of the net from zero. */
static Draw draw_for(const Blueprint *blueprint, int state)
{
    state = initial_source(blueprint, state);
    const StateTensor *tensor = &blueprint->state.items[state];
    if (state >= blueprint->net->state.count)
        return (Draw){{.kind = INIT_ZEROS}};
    return (Draw){tensor->init, random_key(blueprint->recipe->seed, tensor->name)};
}

static ValueId feed_piece(Mover *mover, Value stored, Piece piece)
{
    Physical *physical = &mover->physical;
    bool is_drawn = mover->request.is_drawn && mover->request.is_drawn[piece.state];
    PlaceId place = is_drawn ? stored.place : io_device_for(physical->blueprint, stored.place);
    ValueId plain = add_plain(physical, stored, place);
    Node *input = emit_like(physical, NULL, &op_input, place, NO_VALUES, VALUES(plain));
    Setting *settings = address_host(physical, input, "from", FEED_STATE, piece);
    if (is_drawn)
        draw_to_settings(physical->block->arena, &op_input, settings,
                         draw_for(physical->blueprint, piece.state));
    return plain;
}

/* Each of the slots gets `all`. `group` is that of their places, or NULL for a lone shard. */
static void load_slots(Mover *mover, IntVec slots, const Group *group, Piece all)
{
    Physical *physical = &mover->physical;
    ValueId *nearest = group ? arena_indices(physical->scratch, physical->blueprint->places.count) : NULL;
    assert(slots.count > 0);
    int64_t size = 0;
    vec_each (const int, slot, slots)
        size = max_i64(size, piece_size_of(mover, *slot));
    for (int64_t at = 0; at < all.count; at += size) {
        Piece piece = cut_piece(all, at, size);
        Value first = physical_value(physical, view_of_piece(physical, slots.items[0], at, piece));
        ValueId fed = feed_piece(mover, first, piece);
        if (group)
            broadcast(physical, NULL, group, fed, nearest);
        vec_each (const int, slot, slots) {
            ValueId view = view_of_piece(physical, *slot, at, piece);
            add_assign(physical, group ? nearest[physical_value(physical, view).place] : fed, view);
        }
    }
}

/* The host always takes floats, but feeds a tensor in the type of its slots. */
static void save_slot(Mover *mover, ValueId slot, Piece all)
{
    Physical *physical = &mover->physical;
    const Blueprint *blueprint = physical->blueprint;
    PlaceId place = physical_value(physical, slot).place;
    int rank = blueprint->places.items[place].rank;
    bool writes_itself = rank && mover->request.shares_folder && mover->request.shares_folder[rank];
    int64_t size = piece_size_of(mover, slot);
    for (int64_t at = 0; at < all.count; at += size) {
        Piece piece = cut_piece(all, at, size);
        ValueId view = view_of_piece(physical, slot, at, piece);
        Value stored = physical_value(physical, view);
        stored.type = TYPE_F32;
        ValueId plain = add_plain(physical, stored, place);
        add_assign(physical, view, plain);
        Node *output =
            emit_like(physical, NULL, &op_output, writes_itself ? place : io_device_for(blueprint, place),
                      VALUES(plain), NO_VALUES);
        Setting *settings = address_host(physical, output, "to", RESULT_STATE, piece);
        if (writes_itself)
            op_set_number(physical->block->arena, &op_output, settings, "position", (double)mover->position);
    }
}

static void move_shards(Mover *mover, const StatePart *part, Piece all)
{
    for (int k = 0; k < part->shards.count; k++) {
        ValueId slot = state_shard(&mover->physical, part, k);
        Piece shard = cut_piece(all, part->shards.items[k].offset, part->shards.items[k].count);
        if (mover->request.kind == PLAN_LOAD)
            load_slots(mover, VALUES(slot), NULL, shard);
        else
            save_slot(mover, slot, shard);
    }
}

/* Places are listed by rank, so the lowest holder is on rank 0 if any is. */
static void move_replicas(Mover *mover, const StatePart *part, Piece all)
{
    Physical *physical = &mover->physical;
    if (mover->request.kind == PLAN_SAVE) {
        PlaceId lowest = 0;
        while (part->holder_at[lowest] == NONE)
            lowest++;
        save_slot(mover, replica_on(physical, part, lowest), all);
        return;
    }
    IntVec slots = {0};
    vec_each (const int, holder, part->holders)
        vec_push(physical->scratch, &slots, replica_on(physical, part, *holder));
    load_slots(mover, slots, part->group, all);
}

static void swap_slots(Mover *mover, ValueId a, ValueId b)
{
    Physical *physical = &mover->physical;
    Piece all = {.count = shape_elements(physical_value(physical, a).shape)};
    int64_t size = piece_size_of(mover, b);
    for (int64_t at = 0; at < all.count; at += size) {
        Piece piece = cut_piece(all, at, size);
        ValueId from_a = view_of_piece(physical, a, at, piece),
                from_b = view_of_piece(physical, b, at, piece);
        Value stored = physical_value(physical, from_a);
        ValueId aside = add_plain(physical, stored, stored.place);
        add_assign(physical, from_a, aside);
        add_assign(physical, from_b, from_a);
        add_assign(physical, aside, from_b);
    }
}

/* Each owner swaps its shards with their averages, and replicas then follow as they do an update. */
static void swap_averages(Mover *mover)
{
    Physical *physical = &mover->physical;
    const Blueprint *blueprint = physical->blueprint;
    for (int state = 0; state < blueprint->net->state.count; state++) {
        vec_each (const StatePart, part, blueprint->state_placements[state].parts) {
            const StatePart *average = average_of_part(blueprint, part);
            for (int k = 0; average && k < average->shards.count; k++) {
                ValueId own = owned_shard(physical, part, k);
                swap_slots(mover, own, state_shard(physical, average, k));
            }
        }
    }
    Node like = node_make(NULL, NULL);
    for (like.bucket = 0; like.bucket < blueprint->bucket_count; like.bucket++) {
        const StateBucket *bucket = &blueprint->buckets[like.bucket];
        if (bucket->parts.items[0]->is_replicated)
            gather_bucket(physical, &like, bucket);
    }
}

void move_state(Rewrite *rewrite)
{
    const Blueprint *blueprint = rewrite->blueprint;
    Mover mover = {physical_make(blueprint, &rewrite->plan->block, rewrite->scratch), rewrite->request,
                   .piece_size = find_piece_size(blueprint)};
    if (mover.request.kind == PLAN_SWAP) {
        swap_averages(&mover);
        return;
    }
    for (int state = 0; state < blueprint->state.count; state++) {
        if (!mover.request.tensors[state])
            continue;
        Shape shape = blueprint->state.items[state].shape;
        const StatePlacement *placed = &blueprint->state_placements[state];
        vec_each (const StatePart, part, placed->parts) {
            Piece all =
                member_piece(state, placed->sharding, shape, part->member, mover.request.kind == PLAN_SAVE);
            (part->is_replicated ? move_replicas : move_shards)(&mover, part, all);
        }
        mover.position += shape_elements(shape);
    }
}

double moving_bytes(const Blueprint *blueprint)
{
    int64_t usual = find_piece_size(blueprint), largest = 0;
    for (int state = 0; state < blueprint->state.count; state++) {
        ElementType type = blueprint->state.items[state].stored_type;
        vec_each (const StatePart, part, blueprint->state_placements[state].parts)
            vec_each (const int, holder, part->holders)
                largest = max_i64(largest, piece_size_for(blueprint, usual, part->shape, type, *holder));
    }
    return PIECES_HELD * sizeof(float) * (double)largest;
}
