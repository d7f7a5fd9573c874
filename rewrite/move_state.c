/* Load and save plans. Only rank 0 has the files, so tensors enter and leave there, and reach other
 * devices through the same copies as any value. */
#include "graph/builder.h"
#include "rewrite/passes.h"
#include "rewrite/physical.h"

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

static ValueId add_plain(Physical *physical, Value kept, PlaceId place)
{
    return add_transient(physical, kept, arena_printf(physical->block->arena, "%s.plain", kept.name), place);
}

/* `copies` all hold the same elements, from `offset` on. */
static void load(Physical *physical, IntVec copies, int64_t offset)
{
    Value kept = physical_value(physical, copies.items[0]);
    PlaceId door = door_for(physical->blueprint, kept.place);
    ValueId plain = add_plain(physical, kept, door);
    address_host(physical, add_beside(physical, NULL, &op_input, door, NO_VALUES, VALUES(plain)), "from",
                 FEED_STATE, kept.state, offset);
    vec_each (const int, copy, copies)
        add_beside(physical, NULL, &op_assign, physical_value(physical, *copy).place, VALUES(plain),
                   VALUES(*copy));
}

static void save(Physical *physical, IntVec copies, int64_t offset)
{
    ValueId nearest = copies.items[0];
    vec_each (const int, copy, copies)
        if (physical_value(physical, *copy).place < physical_value(physical, nearest).place)
            nearest = *copy;
    Value kept = physical_value(physical, nearest);
    ValueId plain = add_plain(physical, kept, kept.place);
    add_beside(physical, NULL, &op_assign, kept.place, VALUES(nearest), VALUES(plain));
    Node *output = add_beside(physical, NULL, &op_output, door_for(physical->blueprint, kept.place),
                              VALUES(plain), NO_VALUES);
    address_host(physical, output, "to", RESULT_STATE, kept.state, offset);
}

void move_state(Rewrite *rewrite)
{
    const Blueprint *blueprint = rewrite->blueprint;
    Physical physical = physical_make(blueprint, &rewrite->plan->block, rewrite->scratch);
    void (*move)(Physical *, IntVec, int64_t) = rewrite->request.kind == PLAN_LOAD ? load : save;
    for (int state = 0; state < blueprint->state.count; state++) {
        const Residence *residence = &blueprint->residences[state];
        if (!rewrite->request.tensors[state])
            continue;
        IntVec copies = {0};
        vec_each (const int, holder, residence->holders)
            vec_push(rewrite->scratch, &copies, state_on(&physical, state, *holder));
        if (copies.count)
            move(&physical, copies, 0);
        for (int k = 0; !copies.count && k < residence->pieces.count; k++)
            move(&physical, VALUES(state_piece(&physical, state, k)), residence->pieces.items[k].offset);
    }
}
