#include "rewrite/partition/propagate.h"

#include "graph/decompose.h"
#include "graph/sharding/rules.h"

/* Only values with rows are ever converted. The others, which are state, its views, its gradients and the
 * sums that belong to it, are settled once, and every node must take them as they are. */
typedef struct {
    const Blueprint *blueprint;
    Block *block;
    Arena *scratch;
    Sharding *shardings; /* by value */
    bool *is_settled;    /* by value without rows */
    bool *is_gathered;   /* by value: an earlier node has taken it whole */
    int *readers;        /* by value */
    /* While parameters are being chosen; else NULL: */
    const Node **views;      /* by value: the node that shows state as this */
    Cut (*wanted)[MAX_RANK]; /* by value and dimension: what later readers could follow */
} Propagation;

static int operand_count(const Node *node)
{
    return node->in.count + node->out.count;
}

/* Operands are numbered from the inputs on to the results. */
static ValueId operand_id(const Node *node, int operand)
{
    return operand < node->in.count ? node->in.items[operand] : node->out.items[operand - node->in.count];
}

static const OperandDimensions *operand_dimensions(const Dimensions *dimensions, int operand)
{
    int inputs = dimensions->node->in.count;
    return operand < inputs ? &dimensions->in[operand] : &dimensions->out[operand - inputs];
}

static bool has_rows(const Propagation *pass, ValueId id)
{
    return pass->block->values.items[id].kind == VALUE_ROWS;
}

static int members_of(const Propagation *pass, const Node *node)
{
    return node->layer == NONE ? 1 : share_size(pass->blueprint->shares[node->layer].items);
}

static int dim_with(const OperandDimensions *operand, int label)
{
    for (int dim = 0; dim < MAX_RANK; dim++)
        if (operand->labels[dim] == label)
            return dim;
    return NONE;
}

static bool can_split(const Dimensions *dimensions, int label)
{
    return label > ROWS_LABEL && !dimensions->labels[label].obstacle && dimensions->labels[label].units != 1;
}

/* One operand's cut, when the label has this one. */
static Cut cut_for(const Dimensions *dimensions, int label, int operand, Cut cut)
{
    if (!dimensions->labels[label].units)
        return cut;
    const OperandDimensions *own = operand_dimensions(dimensions, operand);
    Cut layout = own->sectioned_dim == dim_with(own, label) ? own->layout : (Cut){0};
    layout.units = cut.units;
    return layout;
}

static Division *new_division(Arena *arena, const Node *node)
{
    Division *division = arena_new(arena, Division, 1);
    division->label = NONE;
    division->in = arena_new(arena, Sharding, operand_count(node));
    division->out = division->in + node->in.count;
    return division;
}

/* The rule: split with the label, whole as any other input, partial as any other result. */
static Division *split_on(Arena *arena, const Dimensions *dimensions, int label, Cut cut, int members)
{
    const Node *node = dimensions->node;
    Division *division = new_division(arena, node);
    division->label = label;
    division->units = cut.units;
    for (int k = 0; k < operand_count(node); k++) {
        const OperandDimensions *operand = operand_dimensions(dimensions, k);
        int dim = dim_with(operand, label);
        if (dim != NONE)
            division->in[k] =
                (Sharding){SPREAD_SPLIT, members, dim, .cut = cut_for(dimensions, label, k, cut)};
        else if (k < node->in.count)
            division->has_addend |= operand->is_addend;
        else if (!operand->is_addend)
            division->in[k] = (Sharding){SPREAD_PARTIAL, members, .cut.units = min_i64(cut.units, members),
                                         .operation = dimensions->labels[label].operation};
    }
    return division;
}

/* The division that takes an operand split as it is, or NULL. */
static Division *follow(Arena *arena, const Dimensions *dimensions, int operand, Sharding sharding)
{
    int label = operand_dimensions(dimensions, operand)->labels[sharding.dim];
    if (sharding.spread != SPREAD_SPLIT || !can_split(dimensions, label) ||
        dimensions->labels[label].units % sharding.cut.units ||
        !cuts_equal(cut_for(dimensions, label, operand, sharding.cut), sharding.cut))
        return NULL;
    return split_on(arena, dimensions, label, sharding.cut, sharding.members);
}

/* From a view to the state that it shows. False if no split of that would give this one. */
static bool trace_to_state(const Propagation *pass, ValueId *id, Sharding *sharding)
{
    for (; pass->views && pass->views[*id]; *id = pass->views[*id]->in.items[0]) {
        if (sharding->spread != SPREAD_SPLIT)
            continue;
        Dimensions dimensions = node_dimensions(pass->scratch, pass->block, pass->views[*id]);
        const Division *division = follow(pass->scratch, &dimensions, 1, *sharding);
        if (!division)
            return false;
        *sharding = division->in[0];
    }
    return true;
}

/* Partial results without rows are summed over the whole grid, and so count as whole. */
static Sharding as_settled(Sharding sharding)
{
    return sharding.spread == SPREAD_SPLIT ? sharding : (Sharding){0};
}

static bool suits_settled(const Propagation *pass, const Node *node, const Division *division,
                          bool may_settle)
{
    for (int k = 0; division && k < operand_count(node); k++) {
        ValueId id = operand_id(node, k);
        Sharding sharding = as_settled(division->in[k]);
        if (has_rows(pass, id))
            continue;
        if (!trace_to_state(pass, &id, &sharding) ||
            ((pass->is_settled[id] || !may_settle) && !shardings_equal(sharding, pass->shardings[id])))
            return false;
    }
    return division != NULL;
}

static void adopt(Propagation *pass, Node *node, const Division *division)
{
    node->division = division;
    for (int k = 0; k < operand_count(node); k++) {
        ValueId id = operand_id(node, k);
        Sharding sharding = as_settled(division->in[k]);
        if (!has_rows(pass, id) && trace_to_state(pass, &id, &sharding)) {
            pass->shardings[id] = sharding;
            pass->is_settled[id] = true;
        } else if (k >= node->in.count) {
            pass->shardings[id] = division->in[k];
        }
    }
}

/* Its first operand without rows that is split, or NONE. */
static int split_state_operand(const Propagation *pass, const Node *node)
{
    for (int k = 0; k < operand_count(node); k++)
        if (!has_rows(pass, operand_id(node, k)) &&
            pass->shardings[operand_id(node, k)].spread == SPREAD_SPLIT)
            return k;
    return NONE;
}

/* False if the node cannot. */
static bool follow_state(Propagation *pass, Node *node)
{
    int operand = node->division ? NONE : split_state_operand(pass, node);
    if (operand == NONE)
        return true;
    Sharding sharding = pass->shardings[operand_id(node, operand)];
    Dimensions dimensions = node_dimensions(pass->scratch, pass->block, node);
    const Division *division = follow(pass->block->arena, &dimensions, operand, sharding);
    if (!suits_settled(pass, node, division, true) ||
        (node_has_rows(pass->block, node) && sharding.members != members_of(pass, node)))
        return false;
    adopt(pass, node, division);
    return true;
}

/* Whether following this input would cut another that is not split, though this one is at hand whole too. So
 * a residual stream, once a norm has gathered it, stays whole. */
static bool is_better_whole(const Propagation *pass, const Node *node, const Division *division, int input)
{
    for (int k = 0; k < node->in.count && pass->is_gathered[node->in.items[input]]; k++)
        if (has_rows(pass, node->in.items[k]) && division->in[k].spread == SPREAD_SPLIT &&
            pass->shardings[node->in.items[k]].spread != SPREAD_SPLIT)
            return true;
    return false;
}

static Division *follow_inputs(const Propagation *pass, const Dimensions *dimensions)
{
    const Node *node = dimensions->node;
    for (int k = 0; k < node->in.count; k++) {
        Sharding sharding = pass->shardings[node->in.items[k]];
        if (sharding.members != members_of(pass, node))
            continue;
        Division *division = follow(pass->block->arena, dimensions, k, sharding);
        if (suits_settled(pass, node, division, pass->wanted != NULL) &&
            !is_better_whole(pass, node, division, k))
            return division;
    }
    return NULL;
}

/* Several partial sums are added first, so that one all-reduce serves them all. Not so one that another node
 * reads too, which has its own. */
static Division *add_partials(const Propagation *pass, const Dimensions *dimensions)
{
    const Node *node = dimensions->node;
    if (!dimensions->adds_inputs || node->in.count < 2)
        return NULL;
    Sharding first = pass->shardings[node->in.items[0]];
    if (first.spread != SPREAD_PARTIAL || first.operation || first.members != members_of(pass, node))
        return NULL;
    vec_each (const int, input, node->in)
        if (!shardings_equal(pass->shardings[*input], first) || pass->readers[*input] > 1)
            return NULL;
    Division *division = new_division(pass->block->arena, node);
    division->units = first.cut.units;
    for (int k = 0; k < operand_count(node); k++)
        division->in[k] = first;
    return division;
}

/* What suits both the node and the readers of its results; if they disagree, the node. Zeroed: any. */
static Cut wanted_cut(const Propagation *pass, const Dimensions *dimensions, int label)
{
    const Node *node = dimensions->node;
    Cut cut = {0};
    for (int k = 0; k < node->out.count && !cut.units; k++)
        if (dim_with(&dimensions->out[k], label) != NONE)
            cut = pass->wanted[node->out.items[k]][dim_with(&dimensions->out[k], label)];
    int64_t own = dimensions->labels[label].units, both = common_units(own, cut.units);
    return own ? (Cut){.units = both > 1 ? both : own} : cut;
}

/* Backwards, so that a product is cut where the heads of the attention after it end. */
static void find_wanted_cuts(Propagation *pass)
{
    for (NodeId id = pass->block->nodes.count - 1; id >= 0; id--) {
        const Node *node = &pass->block->nodes.items[id];
        Dimensions dimensions = node_dimensions(pass->scratch, pass->block, node);
        for (int k = 0; k < node->in.count; k++) {
            for (int dim = 0; dim < MAX_RANK; dim++) {
                int label = dimensions.in[k].labels[dim];
                if (!can_split(&dimensions, label))
                    continue;
                Cut *known = &pass->wanted[node->in.items[k]][dim],
                    own = cut_for(&dimensions, label, k, wanted_cut(pass, &dimensions, label));
                if (!known->units)
                    *known = own;
                else if (!known->sections[0] && !own.sections[0] && common_units(known->units, own.units) > 1)
                    known->units = common_units(known->units, own.units);
            }
        }
    }
}

/* An adapter is small, and is split only where its result is added to a split one. */
static bool may_start(const Propagation *pass, const Node *node)
{
    const Net *net = pass->blueprint->net;
    if (!net->layers.items[node->layer].is_adapter)
        return true;
    vec_each (const LoraAdapter, adapter, net->adapters)
        if (ints_find(node->in, net->state.items[adapter->b].value) != NONE)
            return pass->shardings[net->block.nodes.items[adapter->layer].out.items[0]].spread ==
                   SPREAD_SPLIT;
    return false;
}

static Division *start_split(const Propagation *pass, const Dimensions *dimensions)
{
    const Node *node = dimensions->node;
    for (int k = 0; pass->wanted && k < node->in.count; k++) {
        for (int dim = 0; dim < MAX_RANK && !has_rows(pass, node->in.items[k]); dim++) {
            int label = dimensions->in[k].labels[dim];
            if (!can_split(dimensions, label) || !dimensions->labels[label].starts_split)
                continue;
            Cut cut = wanted_cut(pass, dimensions, label);
            cut.units = cut.units ? cut.units : node_input(pass->block, node, k)->shape.dims[dim];
            Division *division = split_on(pass->block->arena, dimensions, label, cut, members_of(pass, node));
            if (cut.units > 1 && may_start(pass, node) && suits_settled(pass, node, division, true))
                return division;
        }
    }
    return NULL;
}

static const char *why_gathered(const Propagation *pass, const Dimensions *dimensions,
                                const Division *division)
{
    const Node *node = dimensions->node;
    for (int k = 0; k < node->in.count; k++) {
        Sharding given = pass->shardings[node->in.items[k]];
        if (given.spread != SPREAD_SPLIT || shardings_equal(given, division->in[k]))
            continue;
        int label = dimensions->in[k].labels[given.dim];
        const char *obstacle = label == NONE ? "cannot be split on it" : dimensions->labels[label].obstacle;
        if (given.members != members_of(pass, node))
            obstacle = "runs on another number of devices";
        return arena_printf(pass->block->arena, "'%s' is split on dimension %d, and is gathered: %s %s",
                            node_input(pass->block, node, k)->name, given.dim, node->op->name,
                            obstacle ? obstacle : "has another operand that is not split so");
    }
    return NULL;
}

/* False if the node cannot take its state as that lies. */
static bool divide_node(Propagation *pass, Node *node)
{
    if (!follow_state(pass, node))
        return false;
    Dimensions dimensions = node_dimensions(pass->scratch, pass->block, node);
    Division *division = (Division *)node->division;
    if (!division && members_of(pass, node) > 1) {
        division = follow_inputs(pass, &dimensions);
        division = division ? division : add_partials(pass, &dimensions);
        division = division ? division : start_split(pass, &dimensions);
    }
    division = division ? division : new_division(pass->block->arena, node);
    if (!suits_settled(pass, node, division, true))
        return false;
    division->reason = why_gathered(pass, &dimensions, division);
    for (int k = 0; k < node->in.count; k++)
        pass->is_gathered[node->in.items[k]] |= division->in[k].spread == SPREAD_WHOLE;
    adopt(pass, node, division);
    return true;
}

static Propagation propagation_make(const Blueprint *blueprint, Block *block, Arena *scratch)
{
    int *readers = arena_new(scratch, int, block->values.count);
    vec_each (Node, node, block->nodes) {
        node->division = NULL;
        vec_each (const int, input, node->in)
            readers[*input]++;
    }
    return (Propagation){blueprint,
                         block,
                         scratch,
                         arena_new(scratch, Sharding, block->values.count),
                         .is_settled = arena_new(scratch, bool, block->values.count),
                         .is_gathered = arena_new(scratch, bool, block->values.count),
                         .readers = readers};
}

/* An update or a norm of a gradient, which works on shards of whatever part; or what reports on one. */
static bool works_on_shards(const Block *block, const Node *node)
{
    return node->state != NONE && node_input(block, node, 0)->kind == VALUE_STEP_SUM;
}

/* `shardings` is by state tensor. */
static void settle_state(Propagation *pass, const Sharding *shardings)
{
    const Block *block = pass->block;
    int count = pass->blueprint->net->state.count;
    for (ValueId id = 0; id < block->values.count; id++) {
        int state = block->values.items[id].state;
        pass->is_settled[id] = state != NONE;
        if (state != NONE && state < count)
            pass->shardings[id] = shardings[state];
    }
    vec_each (const Node, node, block->nodes) {
        if (works_on_shards(block, node) && node->op != &op_output) {
            pass->shardings[node->in.items[0]] = shardings[node->state];
            pass->is_settled[node->in.items[0]] = true;
        }
    }
}

/* Splits spread from the state forwards to its views, then backwards to the sums that its ops read, and then
 * forwards through the rows. */
static const Node *spread_from_state(Propagation *pass, const Sharding *shardings)
{
    Block *block = pass->block;
    settle_state(pass, shardings);
    vec_each (Node, node, block->nodes)
        if (node->op->keeps_bytes && !follow_state(pass, node))
            return node;
    for (NodeId id = block->nodes.count - 1; id >= 0; id--) {
        Node *node = &block->nodes.items[id];
        if (!works_on_shards(block, node) && node->op->role != ROLE_PARAMETER && !follow_state(pass, node))
            return node;
    }
    vec_each (Node, node, block->nodes)
        if (node_has_rows(block, node) && !divide_node(pass, node))
            return node;
    return NULL;
}

const Node *divide_block(const Blueprint *blueprint, Block *block)
{
    Arena scratch = {0};
    Propagation pass = propagation_make(blueprint, block, &scratch);
    const Node *misfit = spread_from_state(&pass, blueprint->shardings);
    arena_free(&scratch);
    return misfit;
}

/* Marks the state that the node reads, maybe through views. False if all of it was marked already. */
static bool keep_whole(const Block *block, const Node *node, bool *stays_whole)
{
    bool is_new = false;
    vec_each (const int, input, node->in) {
        const Value *value = &block->values.items[*input];
        if (value->state != NONE) {
            is_new |= !stays_whole[value->state];
            stays_whole[value->state] = true;
        }
        for (const Node *view = block->nodes.items; value->kind == VALUE_WHOLE && view < node; view++)
            if (view->op->keeps_bytes && view->out.items[0] == *input)
                is_new |= keep_whole(block, view, stays_whole);
    }
    return is_new;
}

/* Greedy, in the net's order. A node that cannot follow an earlier choice is left for the check after it. */
static void choose_once(const Blueprint *blueprint, Block *block, const bool *stays_whole,
                        Sharding *shardings)
{
    Arena scratch = {0};
    StateVec state = blueprint->net->state;
    Propagation pass = propagation_make(blueprint, block, &scratch);
    pass.views = arena_new(&scratch, const Node *, block->values.count);
    pass.wanted = (Cut(*)[MAX_RANK])arena_new(&scratch, Cut, (int64_t)block->values.count * MAX_RANK);
    for (int k = 0; k < state.count; k++)
        pass.is_settled[state.items[k].value] = stays_whole[k];
    find_wanted_cuts(&pass);
    vec_each (Node, node, block->nodes) {
        if (node_has_rows(block, node))
            divide_node(&pass, node);
        else if (node->op->keeps_bytes)
            pass.views[node->out.items[0]] = node;
    }
    for (int k = 0; k < state.count; k++)
        shardings[k] = pass.shardings[state.items[k].value];
    arena_free(&scratch);
}

Sharding *choose_shardings(const Blueprint *blueprint)
{
    const Net *net = blueprint->net;
    Sharding *shardings = arena_new(blueprint->arena, Sharding, net->state.count);
    if (!blueprint->is_shared)
        return shardings;
    Arena scratch = {0};
    bool *stays_whole = arena_new(&scratch, bool, net->state.count);
    Block forms[] = {decompose_shared(&scratch, blueprint, true),
                     decompose_shared(&scratch, blueprint, false)};
    for (bool is_retried = true; is_retried;) {
        choose_once(blueprint, &forms[0], stays_whole, shardings);
        is_retried = false;
        for (int k = 0; k < COUNT_OF(forms) && !is_retried; k++) {
            Arena arena = {0};
            Propagation pass = propagation_make(blueprint, &forms[k], &arena);
            const Node *misfit = spread_from_state(&pass, shardings);
            is_retried = misfit && keep_whole(&forms[k], misfit, stays_whole);
            arena_free(&arena);
        }
    }
    arena_free(&scratch);
    return shardings;
}
