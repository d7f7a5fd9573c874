#include "graph/dump/dump.h"

#include "base/json.h"
#include "base/map.h"
#include "graph/formula/formula.h"
#include "graph/ops/ops.h"

static void name_operands(Arena *arena, const Plan *plan, IntVec operands, Map *uses, const char **names)
{
    vec_each (const int, id, operands) {
        const Value *value = &plan->block.values.items[*id];
        if (names[*id])
            continue;
        const char *key = arena_printf(
            arena, "%d/%s", value->place == NONE ? 0 : plan->places.items[value->place].rank, value->name);
        int use = (int)max_i64(map_get(uses, key), 0) + 1;
        map_put(arena, uses, key, use);
        names[*id] = use == 1 ? value->name : arena_printf(arena, "%s~%d", value->name, use);
    }
}

const char **unique_value_names(Arena *arena, const Plan *plan)
{
    const char **names = arena_new(arena, const char *, plan->block.values.count);
    Map uses = {0};
    vec_each (const Node, node, plan->block.nodes) {
        name_operands(arena, plan, node->in, &uses, names);
        name_operands(arena, plan, node->out, &uses, names);
    }
    return names;
}

const char *node_devices(Arena *arena, const Plan *plan, const Node *node)
{
    if (node->place != NONE)
        return arena_string(arena, plan_place_name(plan, node->place).text);
    Text list = {0};
    vec_each (const Share, share, node->shares) {
        text_printf(&list, "%s%s", list.size ? "," : "", plan_place_name(plan, share->place).text);
        if (share->weight != 1)
            text_printf(&list, "*%g", share->weight);
    }
    const char *devices = arena_string(arena, text_string(&list));
    text_free(&list);
    return devices;
}

static const char *reason_for(const Plan *plan, const Node *node)
{
    bool follows_layer = node->layer != NONE && node->op->role != ROLE_ENGINE && node->state == NONE;
    return plan->reasons && follows_layer ? plan->reasons[node->layer] : NULL;
}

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
    if (attribute->type == ATTR_FORMULA) {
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
        if (is_default(attribute, setting))
            continue;
        text_printf(out, " %s=", attribute->name);
        if (attribute->type == ATTR_FORMULA || attribute->type == ATTR_PROGRAM) {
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

static void write_node(Arena *arena, const Plan *plan, NodeId id, const char **names, Text *out)
{
    const Node *node = &plan->block.nodes.items[id];
    if (plan->stage == STAGE_FINAL)
        text_printf(out, "%4d  ", id);
    if (plan->stage >= STAGE_PLACED)
        text_printf(out, "%-*s  ", plan->ranks > 1 ? 7 : 5, node_devices(arena, plan, node));
    for (int k = 0; k < node->out.count; k++) {
        const Value *value = node_output(&plan->block, node, k);
        text_printf(out, "%s %s%s%s", names[node->out.items[k]], type_name(value->type),
                    format_shape(value->shape).text, k + 1 < node->out.count ? ", " : " = ");
    }
    text_printf(out, "%s(", node->op->name);
    for (int k = 0; k < node->in.count; k++)
        text_printf(out, "%s%s", k ? ", " : "", names[node->in.items[k]]);
    text_printf(out, ")");
    write_settings(node, out);
    if (node->channel != NONE)
        text_printf(out, " channel=%d peer=%d", node->channel, node->peer);
    for (int k = 0; k < node->after.count; k++)
        text_printf(out, "%s%d", k ? "," : "  after ", node->after.items[k]);
    if (plan->stage == STAGE_PLACED && reason_for(plan, node) && node->phase != PHASE_BACKWARD)
        text_printf(out, "  # %s", reason_for(plan, node));
    text_printf(out, "\n");
}

static void dump_text(Arena *arena, const Plan *plan, Text *out)
{
    const char **names = unique_value_names(arena, plan);
    text_printf(out, "# %s plan, %s\n", plan_kind_name(plan->kind), stage_name(plan->stage));
    for (NodeId id = 0; id < plan->block.nodes.count; id++)
        write_node(arena, plan, id, names, out);
}

static Json *names_json(IntVec values, const char **names)
{
    Json *list = json_new_array();
    vec_each (const int, id, values)
        json_push(list, json_new_text(names[*id]));
    return list;
}

static Json *shapes_json(const Block *block, IntVec values)
{
    Json *list = json_new_array();
    vec_each (const int, id, values) {
        Json *sizes = json_push(list, json_new_array());
        Shape shape = block->values.items[*id].shape;
        for (int d = 0; d < shape.rank; d++)
            json_push(sizes, json_new_int(shape.dims[d]));
    }
    return list;
}

static void put_index(Json *object, const char *key, int index)
{
    if (index != NONE)
        json_put(object, key, json_new_int(index));
}

static Json *node_json(Arena *arena, const Plan *plan, NodeId id, const char **names)
{
    const Node *node = &plan->block.nodes.items[id];
    Json *op = json_new_object();
    put_index(op, "id", id);
    json_put(op, "op", json_new_text(node->op->name));
    if (node->name)
        json_put(op, "node", json_new_text(node->name));
    put_index(op, "rank", node_rank(plan, node));
    json_put(op, "device",
             json_new_text(node->place == NONE ? node_devices(arena, plan, node)
                                               : format_device(plan->places.items[node->place]).text));
    json_put(op, "reads", names_json(node->in, names));
    json_put(op, "writes", names_json(node->out, names));
    json_put(op, "shapes", shapes_json(&plan->block, node->out));
    Json *after = json_put(op, "after", json_new_array());
    vec_each (const int, earlier, node->after)
        json_push(after, json_new_int(*earlier));
    put_index(op, "microbatch", node->microbatch);
    put_index(op, "bucket", node->bucket);
    put_index(op, "channel", node->channel);
    put_index(op, "peer", node->peer);
    if (reason_for(plan, node))
        json_put(op, "why", json_new_text(reason_for(plan, node)));
    return op;
}

static void dump_json(Arena *arena, const Plan *plan, Text *out)
{
    const char **names = unique_value_names(arena, plan);
    Json *root = json_new_object();
    json_put(root, "plan", json_new_text(plan_kind_name(plan->kind)));
    json_put(root, "stage", json_new_text(stage_name(plan->stage)));
    put_index(root, "ranks", plan->ranks);
    Json *ops = json_put(root, "ops", json_new_array());
    for (NodeId id = 0; id < plan->block.nodes.count; id++)
        json_push(ops, node_json(arena, plan, id, names));
    json_write(out, root, JSON_SHORT_DIGITS);
    text_printf(out, "\n");
    json_free(root);
}

void dump_plan(const Plan *plan, DumpFormat format, Text *out)
{
    static void (*const writers[])(Arena *, const Plan *, Text *) = {
        [DUMP_TEXT] = dump_text, [DUMP_DOT] = dump_dot, [DUMP_JSON] = dump_json};
    Arena arena = {0};
    writers[format](&arena, plan, out);
    arena_free(&arena);
}
