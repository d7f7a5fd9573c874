/* A plan as text, an op a line. */
#include <string.h>

#include "graph/dump/device_list.h"
#include "graph/dump/fold.h"
#include "graph/formula/formula.h"
#include "graph/ops/ops.h"
#include "graph/sharding/dimensions.h"

/* A dump of more ops is folded, and then so is a list of more items. */
enum { MOST_OPS = 200, MOST_ITEMS = 6 };

static bool is_default(const Attribute *attribute, Setting setting)
{
    bool has_default = !attribute->is_required && !attribute->is_optional;
    for (int k = 0; k < setting.count; k++)
        if (!has_default || setting.numbers[k] != attribute->default_value)
            return false;
    return true;
}

static void write_formula(const Attribute *attribute, Setting setting, Text *out)
{
    Arena scratch = {0};
    text_printf(out, "\"");
    if (attribute->type != ATTR_PROGRAM) {
        text_printf(out, "%s", setting_text(&scratch, setting));
    } else {
        Formula formula = formula_decode(&scratch, setting);
        formula_print(out, &formula);
    }
    text_printf(out, "\"");
    arena_free(&scratch);
}

static void write_settings(const Node *node, Text *out)
{
    for (int k = 0; k < node->op->attribute_count; k++) {
        const Attribute *attribute = &node->op->attributes[k];
        Setting setting = node->settings[k];
        if (is_default(attribute, setting) || (op_is_collective(node->op) && attribute->type == ATTR_INTS))
            continue;
        text_printf(out, " %s=", attribute->name);
        if (attribute->type >= ATTR_FORMULA) {
            write_formula(attribute, setting, out);
            continue;
        }
        for (int n = 0; n < setting.count; n++) {
            double number = setting.numbers[n];
            text_printf(out, "%s", n ? "," : "");
            if (attribute->type == ATTR_CHOICE)
                text_printf(out, "%s", attribute->choices[(int)number]);
            else if (attribute->type == ATTR_BOOL)
                text_printf(out, "%s", number != 0 ? "true" : "false");
            else
                text_printf(out, "%.*g", attribute->type == ATTR_INT ? 17 : 9, number);
        }
    }
}

/* Starts item `*index` of a list. In the middle of a long one, it says so and moves on to the last. */
static void start_item(Text *out, int *index, int count, const char *separator, bool shortens)
{
    enum { KEPT = 2 };
    if (*index)
        text_printf(out, "%s", separator);
    if (shortens && count > MOST_ITEMS && *index == KEPT) {
        text_printf(out, "(%s more)%s", format_count(count - KEPT - 1).text, separator);
        *index = count - 1;
    }
}

static void write_sharding(Sharding sharding, Text *out)
{
    if (sharding.spread != SPREAD_WHOLE)
        text_printf(out, "{%s}", format_sharding(sharding).text);
}

static void write_call(const Dump *dump, const Node *node, bool shortens)
{
    Text *out = dump->out;
    const Division *division = node_division(dump->plan, node);
    for (int k = 0; k < node->out.count; k++) {
        start_item(out, &k, node->out.count, ", ", shortens);
        const Value *value = node_output(&dump->plan->block, node, k);
        text_printf(out, "%s %s%s", dump->names[node->out.items[k]], type_name(value->type),
                    format_shape(value->shape).text);
        if (division)
            write_sharding(division->out[k], out);
    }
    text_printf(out, "%s%s(", node->out.count ? " = " : "", node->op->name);
    for (int k = 0; k < node->in.count; k++) {
        start_item(out, &k, node->in.count, ", ", shortens);
        text_printf(out, "%s", dump->names[node->in.items[k]]);
        if (division)
            write_sharding(division->in[k], out);
    }
    text_printf(out, ")");
}

static IntVec collective_members(Arena *arena, const Node *node)
{
    Setting setting = node_setting(node, "members");
    IntVec members = {0};
    for (int k = 0; k < setting.count; k++)
        vec_push(arena, &members, (int)setting.numbers[k]);
    return members;
}

static void write_remarks(const Plan *plan, const Node *node, Text *out)
{
    const Division *division = node_division(plan, node);
    if (plan->stage == STAGE_PLACED && node_reason(plan, node) && node->phase != PHASE_BACKWARD)
        text_printf(out, "  # %s", node_reason(plan, node));
    if (division && division->reason)
        text_printf(out, "  # %s", division->reason);
    if (node->within)
        text_printf(out, "  # part of %s", node->within->name);
    if (loop_around(plan, (NodeId)(node - plan->block.nodes.items)))
        text_printf(out, "  # x%d", node_repeats(plan, (NodeId)(node - plan->block.nodes.items)));
    if (node->is_recomputed)
        text_printf(out, "  # recomputed");
}

static void write_node(const Dump *dump, NodeId id, bool shortens)
{
    const Plan *plan = dump->plan;
    const Node *node = &plan->block.nodes.items[id];
    Text *out = dump->out;
    if (plan->stage == STAGE_FINAL)
        text_printf(out, "%4d  ", id);
    if (plan->stage >= STAGE_PLACED)
        text_printf(out, "%-*s  ", plan->ranks > 1 ? 7 : 5, node_devices(dump, node));
    write_call(dump, node, shortens);
    if (op_is_collective(node->op))
        text_printf(out, " members=%s",
                    list_places((DeviceLister){dump->arena, plan->places, plan->ranks, dump->folds},
                                collective_members(dump->arena, node)));
    write_settings(node, out);
    if (node->channel != NONE)
        text_printf(out, " channel=%d", node->channel);
    if (node->peer != NONE)
        text_printf(out, " peer=%d", node->peer);
    text_printf(out, "%s", node->after.count ? "  after " : "");
    for (int k = 0; k < node->after.count; k++) {
        start_item(out, &k, node->after.count, ",", shortens);
        text_printf(out, "%d", node->after.items[k]);
    }
    write_remarks(plan, node, out);
    text_printf(out, "\n");
}

/* Neighbours that stand for the same repeats and devices share the line that says so. */
static void write_folded(const Dump *dump, FoldVec folds)
{
    for (int first = 0, end; first < folds.count; first = end) {
        Fold fold = folds.items[first];
        for (end = first; end < folds.count && folds.items[end].more == fold.more &&
                          !strcmp(folds.items[end].span, fold.span);
             end++)
            write_node(dump, folds.items[end].node, true);
        if (fold.more)
            text_printf(dump->out, "# ... and %s more like %s%s\n", format_count(fold.more).text,
                        end - first > 1 ? label_printf("each of the last %d", end - first).text : "the last",
                        fold.span);
    }
}

static void write_loops(const Plan *plan, Text *out)
{
    for (const PlanLoop *loop = plan->loops; loop < plan->loops + plan->loop_count; loop++) {
        Label stride = label_printf("%d microbatch%s and %s row%s", loop->microbatches,
                                    loop->microbatches == 1 ? "" : "es", format_count(loop->rows).text,
                                    loop->rows == 1 ? "" : "s");
        if (loop->begin == NONE)
            text_printf(
                out,
                "# loop: %s microbatches have no ops of their own; `final` repeats others, in steps of %s\n",
                format_count((int64_t)(loop->count - 1) * loop->microbatches).text, stride.text);
        else
            text_printf(out, "# loop: ops %d to %d run %s times, in steps of %s\n", loop->begin,
                        loop->end - 1, format_count(loop->count).text, stride.text);
    }
}

void dump_text(const Dump *dump)
{
    const Plan *plan = dump->plan;
    int count = 0;
    for (NodeId id = 0; id < plan->block.nodes.count; id++)
        count += dump->is_shown[id];
    text_printf(dump->out, "# %s plan, %s", plan_kind_name(plan->kind), stage_name(plan->stage));
    if (count < plan->block.nodes.count)
        text_printf(dump->out, ", narrowed to %s of %s ops", format_count(count).text,
                    format_count(plan->block.nodes.count).text);
    text_printf(dump->out, "\n");
    write_loops(plan, dump->out);
    FoldVec folds = dump->folds && count > MOST_OPS ? fold_nodes(dump) : (FoldVec){0};
    if (folds.count && folds.count < count) {
        text_printf(dump->out, "# %s ops, folded into %s; --unfold shows all\n", format_count(count).text,
                    format_count(folds.count).text);
        write_folded(dump, folds);
        return;
    }
    for (NodeId id = 0; id < plan->block.nodes.count; id++)
        if (dump->is_shown[id])
            write_node(dump, id, false);
}
