/* Moves each layer that its device has no kernel for to the CPU of that device's rank. No set then shares it.
 */
#include <string.h>

#include "graph/decompose.h"
#include "rewrite/blueprint.h"

static bool needs_kernel(const Op *op)
{
    return op->role != ROLE_ENGINE && op->role != ROLE_PARAMETER && !op->keeps_bytes && !op->is_host_metric;
}

/* Where the user put this very node on its devices, or NULL. */
static const Span *own_pin(const Net *net, const Placement *placement, int layer)
{
    const char *name = net->block.nodes.items[layer].name;
    const Span *span = net->layers.items[layer].has_own_devices ? &net->layers.items[layer].span : NULL;
    vec_each (const Pin, pin, placement->pins)
        if (pattern_matches(pin->pattern.text, name))
            span = strcmp(pin->pattern.text, name) ? NULL : &pin->pattern.span;
    return span;
}

static void add_share(Arena *arena, ShareVec *shares, Share share)
{
    vec_each (Share, other, *shares) {
        if (other->place == share.place) {
            other->weight += share.weight;
            return;
        }
    }
    vec_push(arena, shares, share);
}

static bool lacks_op(const Block *block, const Node *node, const void *kind)
{
    (void)block;
    return needs_kernel(node->op) && !kind_runs_layer(*(const DeviceKind *)kind, node->op->name);
}

/* As it is, or as its decomposition. */
static bool can_run(const Blueprint *blueprint, PlaceId place, const Node *layer)
{
    DeviceKind kind = blueprint->places.items[place].kind;
    if (!lacks_op(NULL, layer, &kind))
        return true;
    Arena scratch = {0};
    Block block = {.arena = &scratch};
    Builder builder = builder_make(&block, blueprint->recipe);
    emit_or_decompose(&builder, node_copied_to(&block, &blueprint->net->block, layer), lacks_op, &kind);
    bool has_all = true;
    vec_each (const Node, part, block.nodes)
        has_all &= !lacks_op(&block, part, &kind);
    arena_free(&scratch);
    return has_all;
}

static bool all_can_run(const Blueprint *blueprint, ShareVec shares, const Node *layer)
{
    vec_each (const Share, share, shares)
        if (!can_run(blueprint, share->place, layer))
            return false;
    return true;
}

static void note_once(Blueprint *blueprint, Map *noted, const char *text)
{
    if (map_get(noted, text) != NONE)
        return;
    map_put(blueprint->arena, noted, text, 0);
    vec_push(blueprint->arena, &blueprint->fallbacks, text);
}

bool fall_back_to_cpu(Blueprint *blueprint, const Placement *placement, Error *error)
{
    Arena *arena = blueprint->arena;
    Map noted = {0};
    vec_each (const Node, node, blueprint->net->block.nodes) {
        if (all_can_run(blueprint, blueprint->shares[node->layer], node))
            continue;
        ShareVec shares = {0};
        vec_each (const Share, share, blueprint->shares[node->layer]) {
            Place place = blueprint->places.items[share->place];
            if (can_run(blueprint, share->place, node)) {
                add_share(arena, &shares, (Share){share->place, .weight = share->weight});
                continue;
            }
            const char *lack = arena_printf(arena, "%s has no %s", format_device(place).text, node->op->name);
            const Span *pin = own_pin(blueprint->net, placement, node->layer);
            if (pin)
                return fail_at(error, *pin,
                               "'%s' is pinned to a device that cannot run it: %s; pin it to another",
                               node->name, lack);
            add_share(arena, &shares,
                      (Share){first_place_of(blueprint, place.rank), .weight = share->weight});
            blueprint->reasons[node->layer] = lack;
            note_once(blueprint, &noted, arena_printf(arena, "%s, so the CPU runs it", lack));
        }
        blueprint->shares[node->layer] = shares;
    }
    return true;
}
