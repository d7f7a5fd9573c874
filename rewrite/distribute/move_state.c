/* Load and save plans. Only rank 0 has the files, so tensors enter and leave there, and reach other
 * devices through the same copies as any value. */
#include "graph/builder.h"
#include "rewrite/distribute/collectives.h"
#include "rewrite/passes.h"

static void address_host(Physical *physical, Node *node, const char *direction, int choice, int state,
                         int64_t offset)
{
    Arena *arena = physical->block->arena;
    Setting *settings = op_default_settings(arena, node->op);
    op_set_number(arena, node->op, settings, direction, choice);
    op_set_number(arena, node->op, settings, "index", state);
    op_set_number(arena, node->op, settings, "offset", (double)offset);
    node->settings = settings;
}

/* A value in PyTorch's layout, which a back end's slot need not have. */
static ValueId add_plain(Physical *physical, Value stored, PlaceId place)
{
    return new_transient(physical, stored, arena_printf(physical->block->arena, "%s.plain", stored.name),
                         place);
}

static ValueId feed_state(Physical *physical, ValueId id, int64_t offset)
{
    Value stored = physical_value(physical, id);
    PlaceId io_device = io_device_for(physical->blueprint, stored.place);
    ValueId plain = add_plain(physical, stored, io_device);
    address_host(physical, emit_like(physical, NULL, &op_input, io_device, NO_VALUES, VALUES(plain)), "from",
                 FEED_STATE, stored.state, offset);
    return plain;
}

static void add_assign(Physical *physical, ValueId from, ValueId to)
{
    emit_like(physical, NULL, &op_assign, physical_value(physical, to).place, VALUES(from), VALUES(to));
}

static void load_tensor(Physical *physical, const StatePart *placed)
{
    if (!placed->is_replicated) {
        for (int k = 0; k < placed->shards.count; k++) {
            ValueId shard = state_shard(physical, placed, k);
            add_assign(physical, feed_state(physical, shard, placed->shards.items[k].offset), shard);
        }
        return;
    }
    ValueId *nearest = arena_indices(physical->scratch, physical->blueprint->places.count);
    broadcast(physical, NULL, placed->group,
              feed_state(physical, replica_on(physical, placed, placed->holders.items[0]), 0), nearest);
    vec_each (const int, holder, placed->holders)
        add_assign(physical, nearest[*holder], replica_on(physical, placed, *holder));
}

/* The host always takes floats, but feeds a tensor in the type of its slots. */
static void output_state(Physical *physical, ValueId id, int64_t offset)
{
    Value stored = physical_value(physical, id);
    stored.type = TYPE_F32;
    ValueId plain = add_plain(physical, stored, stored.place);
    add_assign(physical, id, plain);
    Node *output = emit_like(physical, NULL, &op_output, io_device_for(physical->blueprint, stored.place),
                             VALUES(plain), NO_VALUES);
    address_host(physical, output, "to", RESULT_STATE, stored.state, offset);
}

/* Places are listed by rank, so the lowest holder is on rank 0 if any is. */
static void save_tensor(Physical *physical, const StatePart *placed)
{
    if (!placed->is_replicated) {
        for (int k = 0; k < placed->shards.count; k++)
            output_state(physical, state_shard(physical, placed, k), placed->shards.items[k].offset);
        return;
    }
    PlaceId lowest = 0;
    while (placed->holder_at[lowest] == NONE)
        lowest++;
    output_state(physical, replica_on(physical, placed, lowest), 0);
}

void move_state(Rewrite *rewrite)
{
    Physical physical = physical_make(rewrite->blueprint, &rewrite->plan->block, rewrite->scratch);
    for (int state = 0; state < rewrite->blueprint->state.count; state++) {
        if (!rewrite->request.tensors[state])
            continue;
        if (rewrite->request.kind == PLAN_LOAD)
            load_tensor(&physical, rewrite->blueprint->state_placements[state].parts.items);
        else
            save_tensor(&physical, rewrite->blueprint->state_placements[state].parts.items);
    }
}
