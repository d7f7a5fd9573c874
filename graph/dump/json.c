/* A plan as one JSON object, which is never folded. */
#include "base/json.h"
#include "graph/dump/writer.h"
#include "graph/ops/ops.h"
#include "graph/sharding/dimensions.h"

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

static Json *shardings_json(const Sharding *shardings, int count)
{
    Json *list = json_new_array();
    for (int k = 0; k < count; k++)
        json_push(list,
                  json_new_text(shardings[k].spread == SPREAD_WHOLE ? "whole"
                                                                    : format_sharding(shardings[k]).text));
    return list;
}

static void put_parallelism(Json *op, const Dump *dump, const Node *node)
{
    const Division *division = node_division(dump->plan, node);
    if (division) {
        json_put(op, "read_shardings", shardings_json(division->in, node->in.count));
        json_put(op, "write_shardings", shardings_json(division->out, node->out.count));
    }
    if (division && division->reason)
        json_put(op, "gathered", json_new_text(division->reason));
    if (op_is_collective(node->op)) {
        Json *list = json_put(op, "members", json_new_array());
        Setting members = node_setting(node, "members");
        for (int k = 0; k < members.count; k++)
            json_push(list, json_new_text(plan_place_name(dump->plan, (PlaceId)members.numbers[k]).text));
    }
    if (node->within)
        json_put(op, "part_of", json_new_text(node->within->name));
    if (node->is_recomputed)
        json_put(op, "recomputed", json_new_bool(true));
}

static Json *node_json(const Dump *dump, NodeId id)
{
    const Plan *plan = dump->plan;
    const Node *node = &plan->block.nodes.items[id];
    Json *op = json_new_object();
    put_index(op, "id", id);
    json_put(op, "op", json_new_text(node->op->name));
    if (node->name)
        json_put(op, "node", json_new_text(node->name));
    put_index(op, "rank", node_rank(plan, node));
    json_put(op, "device",
             json_new_text(node->place == NONE ? node_devices(dump, node)
                                               : format_device(plan->places.items[node->place]).text));
    json_put(op, "reads", names_json(node->in, dump->names));
    json_put(op, "writes", names_json(node->out, dump->names));
    json_put(op, "shapes", shapes_json(&plan->block, node->out));
    Json *after = json_put(op, "after", json_new_array());
    vec_each (const int, earlier, node->after)
        json_push(after, json_new_int(*earlier));
    put_index(op, "microbatch", node->microbatch);
    put_index(op, "bucket", node->bucket);
    put_index(op, "channel", node->channel);
    put_index(op, "peer", node->peer);
    if (node_reason(plan, node))
        json_put(op, "why", json_new_text(node_reason(plan, node)));
    put_parallelism(op, dump, node);
    return op;
}

static void put_loops(Json *loops, const Plan *plan)
{
    for (const PlanLoop *loop = plan->loops; loop < plan->loops + plan->loop_count; loop++) {
        Json *object = json_push(loops, json_new_object());
        put_index(object, "begin", loop->begin);
        put_index(object, "end", loop->end);
        json_put(object, "count", json_new_int(loop->count));
        json_put(object, "microbatches", json_new_int(loop->microbatches));
        json_put(object, "rows", json_new_int(loop->rows));
    }
}

void dump_json(const Dump *dump)
{
    const Plan *plan = dump->plan;
    Json *root = json_new_object();
    json_put(root, "plan", json_new_text(plan_kind_name(plan->kind)));
    json_put(root, "stage", json_new_text(stage_name(plan->stage)));
    put_index(root, "ranks", plan->ranks);
    if (plan->loop_count)
        put_loops(json_put(root, "loops", json_new_array()), plan);
    Json *ops = json_put(root, "ops", json_new_array());
    for (NodeId id = 0; id < plan->block.nodes.count; id++)
        if (dump->is_shown[id])
            json_push(ops, node_json(dump, id));
    json_write(dump->out, root, JSON_SHORT_DIGITS);
    text_printf(dump->out, "\n");
    json_free(root);
}
