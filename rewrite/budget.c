#include "rewrite/budget.h"

#include <stdlib.h>

#include "graph/ops/collectives.h"
#include "graph/schedule/lifetimes.h"

static void count_flops_and_traffic(const Plan *plan, Budget *budgets)
{
    const Block *block = &plan->block;
    vec_each (const Node, node, block->nodes) {
        budgets[node->place].flops += node_flops(block, node);
        if (op_is_collective(node->op)) {
            budgets[node->place].sent_bytes += collective_traffic(block, node);
            budgets[node->place].received_bytes += collective_traffic(block, node);
        }
        for (int k = 0; k < node->in.count; k++) {
            const Value *source = node_input(block, node, k);
            if (node->op == &op_send || source->place != node->place)
                budgets[source->place].sent_bytes += (double)value_bytes(source);
        }
        for (int k = 0; k < node->out.count; k++)
            if (node->op == &op_recv ||
                (node->op == &op_copy && node_input(block, node, k)->place != node->place))
                budgets[node->place].received_bytes += (double)value_bytes(node_output(block, node, k));
    }
}

/* By value. The result of an op that keeps its input's bytes aliases that input, and extends its lifetime. */
static Lifetime *find_lifetimes(Arena *arena, const Block *block, bool trains)
{
    Lifetime *lifetimes = arena_new(arena, Lifetime, block->values.count);
    ValueId *storage = arena_new(arena, ValueId, block->values.count);
    for (ValueId id = 0; id < block->values.count; id++) {
        lifetimes[id] = UNUSED_LIFETIME;
        lifetimes[id].bytes = value_bytes(&block->values.items[id]);
        storage[id] = id;
    }
    for (NodeId id = 0; id < block->nodes.count; id++) {
        const Node *node = &block->nodes.items[id];
        if (trains && node->op->kept_floats)
            lifetimes[node->out.items[0]].bytes *= 1 + (size_t)node->op->kept_floats;
        if (node->op->keeps_bytes)
            storage[node->out.items[0]] = storage[value_root(block, node->in.items[0])];
        vec_each (const int, input, node->in)
            lifetime_touch(&lifetimes[storage[value_root(block, *input)]], id);
        vec_each (const int, output, node->out)
            lifetime_touch(&lifetimes[storage[value_root(block, *output)]], id);
    }
    return lifetimes;
}

Budget *plan_budgets(Arena *arena, const Blueprint *blueprint, const Plan *plan)
{
    const Block *block = &plan->block;
    Arena scratch = {0};
    Budget *budgets = arena_new(arena, Budget, plan->places.count);
    count_flops_and_traffic(plan, budgets);
    const Lifetime *lifetimes = find_lifetimes(&scratch, block, plan->kind == PLAN_TRAIN);
    typedef VEC(Lifetime) LifetimeVec;
    LifetimeVec *working = arena_new(&scratch, LifetimeVec, plan->places.count);
    for (ValueId id = 0; id < block->values.count; id++) {
        const Value *value = &block->values.items[id];
        Budget *budget = &budgets[value->place];
        /* A weight takes its room even if only its rounded copy is read. */
        if (lifetimes[id].first == NONE && (value->slot == NONE || value->base != NONE))
            continue;
        if (!budget->largest || value_bytes(value) > value_bytes(budget->largest))
            budget->largest = value;
        if (value->slot == NONE)
            vec_push(&scratch, &working[value->place], lifetimes[id]);
        else if (blueprint->state.items[value->state].role == STATE_MOMENT)
            budget->optimizer_bytes += (double)value_bytes(value);
        else
            budget->state_bytes += (double)value_bytes(value);
    }
    for (PlaceId place = 0; place < plan->places.count; place++)
        budgets[place].working_bytes = (double)lay_out_lifetimes(working[place].items, working[place].count);
    arena_free(&scratch);
    return budgets;
}
