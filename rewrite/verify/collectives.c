/* The collectives that a final plan leaves to NCCL. One waits on its device until all members have begun it.
 * None can wait for ever, since the members share one position in the total order, and each device's
 * collectives follow each other by edges, whatever their groups. */
#include "graph/ops/collectives.h"

#include <string.h>

#include "base/map.h"
#include "rewrite/verify/verifier.h"

bool collectives_suit_nccl(const Verifier *verifier)
{
    PlaceVec places = verifier->plan->places;
    NodeId *named_by = arena_indices(verifier->scratch, places.count);
    for (NodeId id = 0; id < verifier->count; id++) {
        if (!op_is_collective(verifier->nodes[id].op))
            continue;
        if (!whole_operands(&verifier->nodes[id]).count)
            return refuse(verifier, id, "has no term, which only a tree allows");
        Setting members = collective_of(&verifier->nodes[id]).members;
        for (int k = 0; k < members.count; k++) {
            double place = members.numbers[k];
            if (place < 0 || place >= places.count || places.items[(PlaceId)place].kind != DEVICE_CUDA)
                return refuse(verifier, id, "has a member that is no CUDA device of the run");
            if (named_by[(PlaceId)place] == id)
                return refuse(verifier, id, "names a member twice");
            named_by[(PlaceId)place] = id;
        }
    }
    return true;
}

static bool settings_equal(const Node *a, const Node *b)
{
    for (int k = 0; a->settings != b->settings && k < a->op->attribute_count; k++) {
        Setting left = a->settings[k], right = b->settings[k];
        if (left.count != right.count ||
            (left.count &&
             memcmp(left.numbers, right.numbers, (size_t)left.count * sizeof *left.numbers) != 0))
            return false;
    }
    return true;
}

static bool members_agree(const Verifier *verifier, NodeId first, NodeId id)
{
    const Node *leader = &verifier->nodes[first], *node = &verifier->nodes[id];
    if (node->op != leader->op || !settings_equal(node, leader))
        return refuse(verifier, id, "differs from op %d, its first member, in its op or attributes", first);
    const Value *values = verifier->plan->block.values.items;
    IntVec own = whole_operands(node), leaders = whole_operands(leader);
    for (int k = 0; k < own.count; k++)
        if (values[own.items[k]].type != values[leaders.items[k]].type)
            return refuse(verifier, id, "has '%s' in another type than op %d, its first member",
                          values[own.items[k]].name, first);
    return true;
}

/* Leaves `*id` after the last member. A part has only the members on its rank. */
static bool members_stand_together(const Verifier *verifier, NodeId *id)
{
    const Plan *plan = verifier->plan;
    NodeId first = *id;
    Collective collective = collective_of(&verifier->nodes[first]);
    for (int member = 0; member < collective.members.count; member++) {
        PlaceId place = collective_place(collective, member);
        if (!verifier_covers(verifier, plan->places.items[place].rank))
            continue;
        const Node *node = &verifier->nodes[*id];
        if (*id == verifier->count || node->place != place || node->channel != verifier->nodes[first].channel)
            return refuse(verifier, first, "does not have its member on %s beside it",
                          plan_place_name(plan, place).text);
        if (!members_agree(verifier, first, (*id)++))
            return false;
    }
    return true;
}

/* The channels of collectives lie above those of all transfers, each used once. */
static bool take_channel(const Verifier *verifier, NodeId id, int lowest, Map *taken)
{
    const int *channel = &verifier->nodes[id].channel;
    if (*channel < lowest || map_get_bytes(taken, channel, sizeof *channel) != NONE)
        return refuse(verifier, id, "has no channel of its own");
    map_put_bytes(verifier->scratch, taken, channel, sizeof *channel, id);
    return true;
}

bool collectives_are_complete(const Verifier *verifier)
{
    int last_transfer = NONE;
    for (const Node *node = verifier->nodes; node < verifier->nodes + verifier->count; node++)
        if ((node->op == &op_send || node->op == &op_recv) && node->channel < INT32_MAX)
            last_transfer = (int)max_i64(last_transfer, node->channel);
    Map taken = {0};
    for (NodeId id = 0; id < verifier->count;) {
        if (!op_is_collective(verifier->nodes[id].op))
            id++;
        else if (!take_channel(verifier, id, last_transfer + 1, &taken) ||
                 !members_stand_together(verifier, &id))
            return false;
    }
    return true;
}
