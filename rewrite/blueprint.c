#include "rewrite/blueprint.h"

#include <math.h>

#include "graph/decompose.h"
#include "graph/lora/adapt.h"
#include "rewrite/partition/propagate.h"

static void find_shared_layers(Blueprint *blueprint)
{
    int layers = blueprint->net->layers.count;
    bool *is_shared = arena_new(blueprint->arena, bool, layers);
    for (int layer = 0; layer < layers; layer++) {
        is_shared[layer] = share_size(blueprint->shares[layer].items) > 1;
        if (is_shared[layer])
            blueprint->is_shared = is_shared;
    }
}

Block decompose_shared(Arena *arena, const Blueprint *blueprint, bool is_training)
{
    return decompose_net(arena, blueprint->net, blueprint->recipe, is_training, blueprint->is_shared);
}

Blueprint *blueprint_make(Arena *arena, const Net *net, const Recipe *recipe, const Placement *placement,
                          Error *error)
{
    Blueprint *blueprint = arena_new(arena, Blueprint, 1);
    *blueprint = (Blueprint){.arena = arena,
                             .net = net,
                             .recipe = recipe,
                             .machine_of_rank = placement->machine_of_rank,
                             .recompute = placement->recompute};
    blueprint->nccl = placement->nccl;
    if (!assign_devices(blueprint, placement, error) || !fall_back_to_cpu(blueprint, placement, error))
        return NULL;
    find_shared_layers(blueprint);
    blueprint->decomposed = decompose_shared(arena, blueprint, true);
    blueprint->shardings = choose_shardings(blueprint);
    find_active_values(blueprint);
    place_state(blueprint);
    return blueprint;
}

/* Activity analysis: a forward sweep finds what depends on a trained parameter, and a backward sweep keeps
 * what a loss depends on. */
void find_active_values(Blueprint *blueprint)
{
    const Net *net = blueprint->net;
    Arena scratch = {0};
    const Block *block = &blueprint->decomposed;
    bool *requires_grad = arena_new(&scratch, bool, block->values.count);
    bool *has_gradient = blueprint->has_gradient = arena_new(blueprint->arena, bool, block->values.count);
    blueprint->is_frozen = arena_new(blueprint->arena, bool, net->state.count);
    for (int k = 0; k < net->state.count; k++) {
        const StateTensor *tensor = &net->state.items[k];
        blueprint->is_frozen[k] =
            blueprint->recipe->trains_nothing || recipe_freezes(blueprint->recipe, tensor);
        requires_grad[tensor->value] = tensor->role == STATE_PARAMETER && !blueprint->is_frozen[k];
    }
    vec_each (const Node, node, block->nodes)
        if (node->op->gradient && any_flagged(requires_grad, node->in))
            requires_grad[node->out.items[0]] = true;

    for (NodeId id = block->nodes.count - 1; id >= 0; id--) {
        const Node *node = &block->nodes.items[id];
        if (node->op->role == ROLE_LOSS)
            has_gradient[node->out.items[0]] = requires_grad[node->out.items[0]];
        if (any_flagged(has_gradient, node->out))
            vec_each (const int, input, node->in)
                has_gradient[*input] = requires_grad[*input];
    }
    arena_free(&scratch);
}

bool is_trained(const Blueprint *blueprint, int state)
{
    return state < blueprint->net->state.count &&
           blueprint->has_gradient[blueprint->net->state.items[state].value];
}

bool has_averages(const Blueprint *blueprint)
{
    return blueprint->state.count && vec_last(blueprint->state).role == STATE_AVERAGE;
}

int initial_source(const Blueprint *blueprint, int state)
{
    bool is_average = blueprint->state.items[state].role == STATE_AVERAGE;
    return is_average ? blueprint->state_placements[state].averaged : state;
}

int64_t trained_parameter_count(const Blueprint *blueprint)
{
    int64_t count = 0;
    for (int state = 0; state < blueprint->net->state.count; state++)
        count += is_trained(blueprint, state) ? shape_elements(blueprint->state.items[state].shape) : 0;
    return count;
}

int rounded_slot(const Blueprint *blueprint, int slot)
{
    return blueprint->rounded_slots && slot != NONE ? blueprint->rounded_slots[slot] : NONE;
}

/* The row at weight / total of the range, rounded up. The factor just below 1 keeps a rounding error from
 * lifting a whole number to the next. */
static int64_t row_boundary(RowRange rows, double weight, double total)
{
    if (weight == total)
        return rows.end;
    double exact = (double)(rows.end - rows.begin) * weight / total;
    return rows.begin + (int64_t)ceil(exact * (1 - 1e-13));
}

RowRange *divide_rows(Arena *arena, ShareVec shares, RowRange rows)
{
    RowRange *parts = arena_new(arena, RowRange, shares.count);
    double before = 0, total = 0;
    vec_each (const Share, share, shares)
        total += share->weight;
    for (int k = 0; k < shares.count; k++) {
        parts[k].begin = row_boundary(rows, before, total);
        before += shares.items[k].weight;
        parts[k].end = row_boundary(rows, before, total);
    }
    return parts;
}

bool cuda_devices_share_a_layer(const Blueprint *blueprint)
{
    for (int layer = 0; layer < blueprint->net->layers.count; layer++) {
        int count = 0;
        vec_each (const Share, share, blueprint->shares[layer])
            count += blueprint->places.items[share->place].kind == DEVICE_CUDA ? share_size(share) : 0;
        if (count > 1)
            return true;
    }
    return false;
}

Group group_of(const Blueprint *blueprint, Arena *arena, IntVec places)
{
    return group_make(arena, blueprint->places, blueprint->machine_of_rank, places);
}

PlaceId first_place_of(const Blueprint *blueprint, int rank)
{
    PlaceId place = 0;
    while (blueprint->places.items[place].rank != rank)
        place++;
    return place;
}

PlaceId io_device_for(const Blueprint *blueprint, PlaceId place)
{
    return blueprint->places.items[place].rank == 0 ? place : first_place_of(blueprint, 0);
}
