/* The end of `placed`: moves cheap work to where it saves transfers. A value that follows from data alone,
 * such as a mask, is made again by each stage that reads it. The terms of a gradient are added before they
 * travel. */
#include "graph/ops/ops.h"
#include "rewrite/passes.h"

typedef struct {
    ShareVec shares;
    ValueId value;
} LocalValue;

typedef struct {
    bool follows_from_data;
    const Node *writer; /* of such a value, unless it is fed */
    VEC(LocalValue) copies;
} ValueFacts;

typedef struct {
    Rewrite *rewrite;
    ValueFacts *facts; /* by value, as they were before */
    bool has_repeated;
} Localizer;

/* A plugin may lack the op. */
static bool may_take_work(const Blueprint *blueprint, const Node *node)
{
    if (node->layer == NONE || node->state != NONE)
        return false;
    vec_each (const Share, share, node->shares)
        if (!kind_is_shipped(blueprint->places.items[share->place].kind))
            return false;
    return true;
}

static bool reads_only_data(const Localizer *pass, const Node *node)
{
    bool does = node->out.count && node->phase != PHASE_BACKWARD;
    for (int k = 0; k < node->in.count; k++)
        does &= pass->facts[node->in.items[k]].follows_from_data;
    for (int k = 0; k < node->out.count; k++)
        does &= node_output(&pass->rewrite->plan->block, node, k)->kind == VALUE_ROWS;
    return does;
}

static ValueId value_for(Localizer *pass, const Node *reader, ValueId id);

/* Adds the node, with operands that its own devices make. */
static void add_localized(Localizer *pass, Node node)
{
    Block *block = &pass->rewrite->plan->block;
    node.in = ints_copy(block->arena, node.in.items, node.in.count);
    vec_each (int, input, node.in)
        *input = value_for(pass, &node, *input);
    block_add_node(block, node);
}

static ValueId value_for(Localizer *pass, const Node *reader, ValueId id)
{
    const ValueFacts *facts = &pass->facts[id];
    if (!facts->writer || shares_equal(facts->writer->shares, reader->shares))
        return id;
    vec_each (const LocalValue, copy, facts->copies)
        if (shares_equal(copy->shares, reader->shares))
            return copy->value;
    Block *block = &pass->rewrite->plan->block;
    Node again = *facts->writer;
    again.layer = reader->layer;
    again.shares = reader->shares;
    again.out = (IntVec){0};
    vec_each (const int, output, facts->writer->out) {
        vec_push(block->arena, &again.out, block_add_value(block, block->values.items[*output]));
        vec_push(pass->rewrite->scratch, &pass->facts[*output].copies,
                 (LocalValue){again.shares, vec_last(again.out)});
    }
    add_localized(pass, again);
    pass->has_repeated = true;
    return vec_last(facts->copies).value;
}

/* Drops the originals that only other stages read. */
static void drop_unread(Localizer *pass, int original_values)
{
    Block *block = &pass->rewrite->plan->block;
    NodeVec nodes = take_nodes(pass->rewrite);
    bool *is_read = arena_new(pass->rewrite->scratch, bool, block->values.count);
    for (NodeId id = nodes.count - 1; id >= 0; id--) {
        Node *node = &nodes.items[id];
        bool is_data_work = node->out.count &&
                            (node->out.items[0] >= original_values || pass->facts[node->out.items[0]].writer);
        if (is_data_work && !any_flagged(is_read, node->out))
            node->op = NULL;
        for (int k = 0; node->op && k < node->in.count; k++)
            is_read[node->in.items[k]] = true;
    }
    vec_each (const Node, node, nodes)
        if (node->op)
            block_add_node(block, *node);
}

static void repeat_data_work(Rewrite *rewrite)
{
    Block *block = &rewrite->plan->block;
    int original_values = block->values.count;
    Localizer pass = {rewrite, .facts = arena_new(rewrite->scratch, ValueFacts, original_values)};
    NodeVec nodes = take_nodes(rewrite);
    vec_each (const Node, node, nodes) {
        if (node->op == &op_input)
            pass.facts[node->out.items[0]].follows_from_data = true;
        if (node->op == &op_input || !may_take_work(rewrite->blueprint, node) ||
            !rewrite->blueprint->is_free[node->layer]) {
            block_add_node(block, *node);
            continue;
        }
        add_localized(&pass, *node);
        for (int k = 0; k < node->out.count && reads_only_data(&pass, node); k++)
            pass.facts[node->out.items[k]] = (ValueFacts){true, .writer = node};
    }
    if (pass.has_repeated)
        drop_unread(&pass, original_values);
}

static bool writes_any(const Node *node, IntVec values)
{
    vec_each (const int, output, node->out)
        if (ints_find(values, *output) != NONE)
            return true;
    return false;
}

/* Another device waits for the sum, so it comes before the parameters' gradients that its terms do not need.
 */
static void add_early(Block *block, Node sum)
{
    NodeId at = block_add_node(block, sum);
    Node *nodes = block->nodes.items;
    for (; nodes[at - 1].phase == PHASE_UPDATE || nodes[at - 1].layer == sum.layer; at--) {
        if (writes_any(&nodes[at - 1], sum.in) || nodes[at - 1].phase < PHASE_BACKWARD)
            break;
        nodes[at] = nodes[at - 1];
    }
    nodes[at] = sum;
}

/* Each run of terms that lie on other devices becomes one term, there. `users` is by value: the latest node
 * to write or read it. */
static void add_terms_at_home(Rewrite *rewrite, Node *whole, const Node *const *users)
{
    Block *block = &rewrite->plan->block;
    Node sum = *whole;
    IntVec terms = sum.in;
    sum.in = (IntVec){0};
    for (int begin = 0, end; begin < terms.count; begin = end) {
        const Node *home = users[terms.items[begin]];
        bool is_away = may_take_work(rewrite->blueprint, home) && !shares_equal(home->shares, sum.shares);
        end = begin + 1;
        while (is_away && end < terms.count && shares_equal(users[terms.items[end]]->shares, home->shares))
            end++;
        if (end - begin == 1) {
            vec_push(block->arena, &sum.in, terms.items[begin]);
            continue;
        }
        Node part = sum;
        part.layer = users[terms.items[end - 1]]->layer;
        part.shares = home->shares;
        part.in = ints_copy(block->arena, terms.items + begin, end - begin);
        if (part.in.count == terms.count) {
            add_early(block, part);
            *whole = part;
            return;
        }
        vec_push(block->arena, &sum.in, block_add_value(block, *node_output(block, &sum, 0)));
        part.out = ints_copy(block->arena, &vec_last(sum.in), 1);
        add_early(block, part);
    }
    block_add_node(block, sum);
}

static bool is_fan_in(const Block *block, const Node *node, const Node *const *users)
{
    bool is = node->op == &op_add && node->phase == PHASE_BACKWARD;
    for (int k = 0; is && k < node->in.count; k++)
        is = users[node->in.items[k]] &&
             shape_equal(node_input(block, node, k)->shape, node_output(block, node, 0)->shape);
    return is;
}

void localize_work(Rewrite *rewrite)
{
    if (rewrite->plan->places.count == 1)
        return;
    repeat_data_work(rewrite);
    Block *block = &rewrite->plan->block;
    const Node **users = arena_new(rewrite->scratch, const Node *, block->values.count);
    NodeVec nodes = take_nodes(rewrite);
    vec_each (Node, node, nodes) {
        if (is_fan_in(block, node, users))
            add_terms_at_home(rewrite, node, users);
        else
            block_add_node(block, *node);
        vec_each (const int, input, node->in)
            if (users[*input])
                users[*input] = node;
        vec_each (const int, output, node->out)
            users[*output] = node;
    }
}
