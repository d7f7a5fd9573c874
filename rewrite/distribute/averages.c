/* The exponential moving average of the net's state (`train.ema`). Each shard's owner keeps its average, as
 * it does the optimizer's moments, so a step sends nothing more for it. An evaluation reads the average
 * through the weights' own slots: see the swap plan in move_state.c. */
#include "rewrite/distribute/expansion.h"

static void update_part(Expansion *expansion, const StatePart *part, const Setting *settings)
{
    const Blueprint *blueprint = expansion->blueprint;
    Physical *physical = &expansion->physical;
    const StatePart *average = average_of_part(blueprint, part);
    for (int index = 0; average && index < average->shards.count; index++) {
        ValueId value = owned_shard(physical, part, index), mean = state_shard(physical, average, index);
        Node *node = emit_with(physical, NULL, &op_ema_update, settings, average->shards.items[index].owner,
                               VALUES(value, mean), VALUES(mean));
        node->state = part->state;
        node->layer = blueprint->state.items[part->state].layer;
        node->name = blueprint->net->block.nodes.items[node->layer].name;
        node->phase = PHASE_UPDATE;
        node->microbatch = expansion->microbatch_count - 1;
    }
}

/* They stand together at the step's end, so that a GPU can launch them as one. */
void update_averages(Expansion *expansion)
{
    const Blueprint *blueprint = expansion->blueprint;
    Arena *arena = expansion->physical.block->arena;
    Setting *settings = op_default_settings(arena, &op_ema_update);
    op_set_number(arena, &op_ema_update, settings, "decay", blueprint->recipe->ema);
    for (int state = 0; state < blueprint->net->state.count; state++)
        vec_each (const StatePart, part, blueprint->state_placements[state].parts)
            update_part(expansion, part, settings);
}
