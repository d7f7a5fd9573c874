#include <string.h>

#include "base/map.h"
#include "graph/dump/device_list.h"
#include "graph/dump/writer.h"
#include "graph/op.h"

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

static const char **unique_value_names(Arena *arena, const Plan *plan)
{
    const char **names = arena_new(arena, const char *, plan->block.values.count);
    Map uses = {0};
    vec_each (const Node, node, plan->block.nodes) {
        name_operands(arena, plan, node->in, &uses, names);
        name_operands(arena, plan, node->out, &uses, names);
    }
    return names;
}

void append_plain_name(Text *text, const char *name)
{
    while (*name) {
        size_t length = strcspn(name, "[#@-~");
        text_append(text, name, length);
        name += length;
        name += strcspn(name, ".");
    }
}

const char *node_devices(const Dump *dump, const Node *node)
{
    const Plan *plan = dump->plan;
    if (node->place != NONE)
        return arena_string(dump->arena, plan_place_name(plan, node->place).text);
    return list_shares((DeviceLister){dump->arena, plan->places, plan->ranks, dump->folds}, node->shares);
}

const char *node_reason(const Plan *plan, const Node *node)
{
    bool follows_layer = node->layer != NONE && node->op->role != ROLE_ENGINE && node->state == NONE;
    return plan->reasons && follows_layer ? plan->reasons[node->layer] : NULL;
}

const Division *node_division(const Plan *plan, const Node *node)
{
    return plan->stage == STAGE_DIVIDED ? node->division : NULL;
}

bool dump_view(const Plan *plan, DumpView view, Text *out, Error *error)
{
    static void (*const writers[])(const Dump *) = {
        [DUMP_TEXT] = dump_text, [DUMP_DOT] = dump_dot, [DUMP_JSON] = dump_json};
    Arena arena = {0};
    Dump dump = {&arena, plan, .folds = !view.unfolds && view.format != DUMP_JSON, .out = out};
    bool ok = narrow_dump(&dump, view, error);
    if (ok) {
        dump.names = unique_value_names(&arena, plan);
        writers[view.format](&dump);
    }
    arena_free(&arena);
    return ok;
}

void dump_plan(const Plan *plan, DumpFormat format, Text *out)
{
    DumpView view = WHOLE_DUMP(format);
    view.unfolds = true;
    Error none;
    dump_view(plan, view, out, &none);
}
