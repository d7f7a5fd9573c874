#include "graph/plan.h"

#include "graph/op.h"

const char *plan_kind_name(PlanKind kind)
{
    static const char *const names[PLAN_KIND_COUNT] = {"train", "eval", "predict", "prefill",
                                                       "load",  "save", "swap"};
    return names[kind];
}

const char *stage_name(PlanStage stage)
{
    static const char *const names[STAGE_COUNT] = {"parsed",  "decomposed", "pruned",  "backward", "placed",
                                                   "fused",   "recomputed", "divided", "expanded", "trees",
                                                   "rounded", "copies",     "split",   "final"};
    return names[stage];
}

bool *busy_places(Arena *arena, const Plan *plan)
{
    bool *is_busy = arena_new(arena, bool, plan->places.count);
    vec_each (const Node, node, plan->block.nodes)
        is_busy[node->place] |= node->op->role != ROLE_ENGINE;
    return is_busy;
}

Label plan_place_name(const Plan *plan, PlaceId place)
{
    return format_place(plan->places.items[place], plan->ranks);
}

Label plan_describe_node(const Plan *plan, const Node *node)
{
    return label_printf(
        "%s%s%s", node->op->name, node->name ? label_printf(" of '%.100s'", node->name).text : "",
        node->place == NONE ? "" : label_printf(" on %s", plan_place_name(plan, node->place).text).text);
}
