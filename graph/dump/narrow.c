/* Narrows a dump to some nodes, a rank or a microbatch. */
#include "graph/dump/writer.h"
#include "graph/op.h"

static bool any_value_matches(const Block *block, IntVec values, const char *pattern, Text *name)
{
    vec_each (const int, id, values) {
        name->size = 0;
        append_plain_name(name, block->values.items[*id].name);
        if (pattern_matches(pattern, text_string(name)))
            return true;
    }
    return false;
}

/* An op belongs to the node that it came from and to what it writes; a send or an output to what it reads. */
static bool node_matches(const Block *block, const Node *node, const char *pattern, Text *name)
{
    return (node->name && pattern_matches(pattern, node->name)) ||
           any_value_matches(block, node->out.count ? node->out : node->in, pattern, name);
}

static bool fail_on_pattern(const Plan *plan, Pattern pattern, Error *error)
{
    Suggestion suggestion = {.wrong = pattern.text};
    const char *last = NULL;
    vec_each (const Node, node, plan->block.nodes)
        if (node->name && node->name != last) {
            last = node->name;
            suggest_with_prefixes(&suggestion, last);
        }
    error_set_at(error, STATUS_USAGE, pattern.span, "'%s' matches no node of the %s plan at `%s`%s",
                 pattern.text, plan_kind_name(plan->kind), stage_name(plan->stage),
                 did_you_mean(&suggestion).text);
    error_add_line(error,
                   "a pass may have dropped or joined it; --dump-graph=parsed has every node of the net");
    return false;
}

static bool show_nodes(Dump *dump, PatternVec patterns, Error *error)
{
    const Block *block = &dump->plan->block;
    for (NodeId id = 0; id < block->nodes.count; id++)
        dump->is_shown[id] = !patterns.count;
    vec_each (const Pattern, pattern, patterns) {
        Text name = {0};
        bool is_matched = false;
        for (NodeId id = 0; id < block->nodes.count; id++)
            if (node_matches(block, &block->nodes.items[id], pattern->text, &name))
                is_matched = dump->is_shown[id] = true;
        text_free(&name);
        if (!is_matched)
            return fail_on_pattern(dump->plan, *pattern, error);
    }
    return true;
}

static bool is_on_rank(const Plan *plan, const Node *node, int64_t rank)
{
    if (node->place != NONE)
        return node_rank(plan, node) == rank;
    vec_each (const Share, share, node->shares)
        for (int member = 0; member < share_size(share); member++)
            if (plan->places.items[share_member(share, member)].rank == rank)
                return true;
    return false;
}

/* `what` is "rank" or "microbatch", which ops have from stage `first` on. */
static bool check_index(const Plan *plan, const char *what, int64_t index, int count, PlanStage first,
                        Error *error)
{
    if (index == NONE)
        return true;
    if (plan->stage < first)
        return fail(error, STATUS_USAGE, "at `%s` an op has no %s yet; use --dump-graph=%s or a later stage",
                    stage_name(plan->stage), what, stage_name(first));
    return index < count || fail(error, STATUS_USAGE, "the plan has no %s %d; it has %d, numbered from 0",
                                 what, (int)index, count);
}

static int count_microbatches(const Plan *plan)
{
    int count = 1;
    vec_each (const Node, node, plan->block.nodes)
        count = (int)max_i64(count, node->microbatch + 1);
    return count;
}

/* In a loop, an op works on another microbatch in each iteration. */
static bool works_on(const Plan *plan, NodeId id, int64_t microbatch)
{
    const PlanLoop *loop = loop_around(plan, id);
    int64_t distance = microbatch - plan->block.nodes.items[id].microbatch;
    if (!loop || distance <= 0)
        return distance == 0;
    return distance % loop->microbatches == 0 && distance / loop->microbatches < loop->count;
}

static bool fail_on_nothing(DumpView view, Error *error)
{
    return fail(error, STATUS_USAGE, "no op%s%s%s is in the plan; narrow the dump less",
                view.nodes.count ? " of those nodes" : "",
                view.rank != NONE ? label_printf(" on rank %d", (int)view.rank).text : "",
                view.microbatch != NONE ? label_printf(" for microbatch %d", (int)view.microbatch).text : "");
}

bool narrow_dump(Dump *dump, DumpView view, Error *error)
{
    const Plan *plan = dump->plan;
    dump->is_shown = arena_new(dump->arena, bool, plan->block.nodes.count);
    if (!check_index(plan, "rank", view.rank, plan->ranks, STAGE_PLACED, error) ||
        !check_index(plan, "microbatch", view.microbatch, count_microbatches(plan), STAGE_EXPANDED, error) ||
        !show_nodes(dump, view.nodes, error))
        return false;
    bool shows_any = view.rank == NONE && view.microbatch == NONE;
    for (NodeId id = 0; id < plan->block.nodes.count; id++) {
        const Node *node = &plan->block.nodes.items[id];
        dump->is_shown[id] &= (view.rank == NONE || is_on_rank(plan, node, view.rank)) &&
                              (view.microbatch == NONE || works_on(plan, id, view.microbatch));
        shows_any |= dump->is_shown[id];
    }
    return shows_any || fail_on_nothing(view, error);
}
