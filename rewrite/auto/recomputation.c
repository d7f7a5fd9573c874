/* A greedy knapsack for each device. The layers' savings are reckoned on the logical block, and scaled to a
 * device by what its budget says that it keeps for the backward pass. A plan that is built then corrects that
 * reckoning. */
#include "rewrite/auto/recomputation.h"

#include <math.h>
#include <stdlib.h>

#include "graph/sharding/dimensions.h"
#include "rewrite/auto/cost_model.h"
#include "rewrite/recompute/activations.h"

enum { MOST_BUILDS = 4 };
/* A little more is saved than is lacking, since the copies take room too: a part of that, or of the device's
 * memory if this is less. */
static const double MARGIN_OF_EXCESS = 0.1, MARGIN_OF_MEMORY = 0.02;

/* For the global batch, in f32, on one member of a set. */
typedef struct {
    double saved_bytes;     /* without recomputation */
    double droppable_bytes; /* of those, under `all` */
    OpCost cost;            /* of making them again */
} LayerSaving;

typedef struct {
    int layer;
    double bytes, seconds;
} Offer;

/* What one device could recompute. */
typedef struct {
    VEC(Offer) offers; /* the cheapest for each byte first; in the device's own bytes */
    double wanted;     /* to be saved */
} Market;

static OpCost member_cost(const Block *block, const Node *node)
{
    OpCost cost = node_cost(block, node);
    for (int kind = 0; node->division && node->division->label != NONE && kind < WORK_LAUNCHES; kind++)
        cost.amounts[kind] /= share_size(node->shares.items);
    return cost;
}

static LayerSaving *find_savings(Arena *arena, const Blueprint *blueprint, const Plan *logical)
{
    const Block *block = &logical->block;
    Activations activations = find_activations(arena, blueprint, logical);
    const Fate *fates = choose_fates(arena, &activations, NULL);
    const ValueId *causes = find_copied_nodes(arena, &activations, fates);
    LayerSaving *savings = arena_new(arena, LayerSaving, blueprint->net->layers.count);
    int *layer_of = arena_indices(arena, block->values.count);
    for (ValueId id = 0; id < block->values.count; id++) {
        const Activation *value = &activations.values[id];
        if (!value->is_saved || block->values.items[id].kind != VALUE_ROWS)
            continue;
        layer_of[id] = block->nodes.items[activations.kernels[value->writer].items[0]].layer;
        savings[layer_of[id]].saved_bytes += bytes_saved(&activations, id, FATE_DROPPED);
        savings[layer_of[id]].droppable_bytes += bytes_saved(&activations, id, fates[id]);
    }
    for (NodeId id = 0; id < activations.forward_end; id++)
        if (causes[id] != NONE)
            op_cost_add(&savings[layer_of[causes[id]]].cost, member_cost(block, &block->nodes.items[id]));
    return savings;
}

/* Of two alike, the earlier layer's activations are held for longer. */
static int compare_offers(const void *a, const void *b)
{
    const Offer *left = a, *right = b;
    double difference = left->seconds * right->bytes - right->seconds * left->bytes;
    if (fabs(difference) > 1e-9 * left->seconds * right->bytes)
        return difference < 0 ? -1 : 1;
    return left->layer - right->layer;
}

static bool runs_on(ShareVec shares, PlaceId place)
{
    vec_each (const Share, share, shares)
        for (int member = 0; member < share_size(share); member++)
            if (share_member(share, member) == place)
                return true;
    return false;
}

static Market market_of(Arena *arena, const Blueprint *blueprint, const LayerSaving *savings, PlaceId place,
                        const Budget *budget, Speed speed)
{
    Market market = {0};
    double saved_bytes = 0;
    for (int layer = 0; layer < blueprint->net->layers.count; layer++) {
        const LayerSaving *saving = &savings[layer];
        if (saving->saved_bytes == 0 || !runs_on(blueprint->shares[layer], place))
            continue;
        saved_bytes += saving->saved_bytes;
        if (saving->droppable_bytes > 0)
            vec_push(arena, &market.offers,
                     (Offer){layer, saving->droppable_bytes, op_cost_seconds(saving->cost, speed)});
    }
    if (market.offers.count)
        qsort(market.offers.items, (size_t)market.offers.count, sizeof(Offer), compare_offers);
    vec_each (Offer, offer, market.offers)
        offer->bytes *= budget->saved_bytes / saved_bytes;
    return market;
}

/* What other devices have picked counts too. Returns whether it picked any more. */
static bool pick_layers(const Market *market, bool *layers)
{
    double bytes = 0;
    vec_each (const Offer, offer, market->offers)
        bytes += layers[offer->layer] ? offer->bytes : 0;
    bool has_picked = false;
    vec_each (const Offer, offer, market->offers) {
        if (bytes >= market->wanted || layers[offer->layer])
            continue;
        layers[offer->layer] = has_picked = true;
        bytes += offer->bytes;
    }
    return has_picked;
}

static double offered_bytes(const Market *market, const bool *layers)
{
    double bytes = 0;
    vec_each (const Offer, offer, market->offers)
        bytes += !layers || layers[offer->layer] ? offer->bytes : 0;
    return bytes;
}

static bool all_fit(const Blueprint *blueprint, const Budget *budgets, const ClusterDevice *devices)
{
    for (PlaceId place = 0; place < blueprint->places.count; place++)
        if (budget_bytes(&budgets[place]) > devices[place].memory)
            return false;
    return true;
}

/* Fills in a lower bound for each device, and says whether all could fit by it. */
static bool has_hope(const Blueprint *blueprint, const Budget *budgets, const ClusterDevice *devices,
                     const Market *markets, double *least_bytes)
{
    bool may_fit = true;
    for (PlaceId place = 0; place < blueprint->places.count; place++) {
        const Budget *budget = &budgets[place];
        double kept = fmax(budget->activation_bytes - offered_bytes(&markets[place], NULL), 0);
        least_bytes[place] = budget_bytes(budget) - budget->working_bytes + budget->gradient_bytes + kept;
        may_fit &= least_bytes[place] <= devices[place].memory;
    }
    return may_fit;
}

/* Each miss asks for twice as much on top as the one before, and the last build for all. */
static bool pick_more(const Blueprint *blueprint, const Budget *budgets, const ClusterDevice *devices,
                      Market *markets, int build, bool *layers)
{
    for (PlaceId place = 0; place < blueprint->places.count; place++) {
        Market *market = &markets[place];
        double excess = budget_bytes(&budgets[place]) - devices[place].memory;
        double margin = fmin(MARGIN_OF_EXCESS * excess, MARGIN_OF_MEMORY * devices[place].memory);
        if (excess > 0)
            market->wanted = build == MOST_BUILDS - 1
                                 ? INFINITY
                                 : offered_bytes(market, layers) + ldexp(excess + margin, build);
    }
    bool has_picked = false;
    for (PlaceId place = 0; place < blueprint->places.count; place++)
        has_picked |= pick_layers(&markets[place], layers);
    return has_picked;
}

static bool search(Blueprint *blueprint, const ClusterDevice *devices, Market *markets, FittedPlan *fitted,
                   Error *error)
{
    double *least_bytes = arena_new(blueprint->arena, double, blueprint->places.count);
    fitted->least_bytes = least_bytes;
    const Budget *budgets = fitted->budgets;
    if (!has_hope(blueprint, budgets, devices, markets, least_bytes))
        return true;
    bool *layers = arena_new(blueprint->arena, bool, blueprint->net->layers.count);
    blueprint->recomputed_layers = layers;
    for (int build = 0; build < MOST_BUILDS && pick_more(blueprint, budgets, devices, markets, build, layers);
         build++) {
        Arena arena = {0};
        Blueprint borrowed = *blueprint;
        borrowed.arena = &arena;
        Plan *plan = plan_build(&borrowed, (PlanRequest){.kind = PLAN_TRAIN}, STAGE_FINAL, error);
        budgets = plan ? plan_budgets(blueprint->arena, blueprint, plan) : NULL;
        if (plan && all_fit(blueprint, budgets, devices)) {
            arena_adopt(blueprint->arena, &arena);
            plan->block.arena = blueprint->arena;
            *fitted = (FittedPlan){plan, budgets, .fits = true};
            return true;
        }
        arena_free(&arena);
        if (!budgets)
            return false;
    }
    for (PlaceId place = 0; place < blueprint->places.count; place++)
        least_bytes[place] = budget_bytes(&budgets[place]);
    blueprint->recomputed_layers = NULL;
    return true;
}

bool fit_by_recomputing(Blueprint *blueprint, const ClusterDevice *devices, FittedPlan *fitted, Error *error)
{
    fitted->fits = all_fit(blueprint, fitted->budgets, devices);
    if (fitted->fits || blueprint->recompute.mode != RECOMPUTE_AUTO || blueprint->recomputed_layers ||
        (fitted->plan && fitted->plan->kind != PLAN_TRAIN))
        return true;
    Arena scratch = {0};
    Blueprint borrowed = *blueprint;
    borrowed.arena = &scratch;
    const Plan *logical = plan_build(&borrowed, (PlanRequest){.kind = PLAN_TRAIN}, STAGE_DIVIDED, error);
    bool ok = logical != NULL;
    if (ok) {
        const LayerSaving *savings = find_savings(&scratch, blueprint, logical);
        Market *markets = arena_new(&scratch, Market, blueprint->places.count);
        for (PlaceId place = 0; place < blueprint->places.count; place++)
            markets[place] =
                market_of(&scratch, blueprint, savings, place, &fitted->budgets[place], devices[place].speed);
        ok = search(blueprint, devices, markets, fitted, error);
    }
    arena_free(&scratch);
    return ok;
}

const char *describe_recomputation(Arena *arena, const Blueprint *blueprint)
{
    if (!blueprint->recomputed_layers)
        return NULL;
    bool *is_named = arena_new(arena, bool, op_count);
    const char *ops = NULL;
    int count = 0;
    vec_each (const Node, node, blueprint->net->block.nodes) {
        if (!blueprint->recomputed_layers[node->layer])
            continue;
        count++;
        int op = 0;
        while (all_ops[op] != node->op)
            op++;
        if (!is_named[op])
            ops = ops ? arena_printf(arena, "%s, %s", ops, node->op->name) : node->op->name;
        is_named[op] = true;
    }
    return arena_printf(arena, "%s node%s (%s)", format_count(count).text, plural(count), ops);
}
