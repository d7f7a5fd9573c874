#include "rewrite/verify.h"

#include "graph/ops/ops.h"
#include "rewrite/ancestry.h"
#include "rewrite/hazards.h"

typedef struct {
    const Plan *plan;
    const Node *nodes;
    int count;
    Arena *scratch;
    Error *error;
} Verifier;

PRINTF_LIKE(3, 4) static void report(const Verifier *verifier, NodeId id, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *fault = arena_vprintf(verifier->scratch, format, arguments);
    va_end(arguments);
    Label op = id == NONE ? (Label){""}
                          : label_printf("op %d, %s, ", id,
                                         plan_describe_node(verifier->plan, &verifier->nodes[id]).text);
    error_set(verifier->error, STATUS_DEVICE, "the %s plan is not safe to run: %s%s",
              plan_kind_name(verifier->plan->kind), op.text, fault);
    error_add_line(verifier->error,
                   "this is a fault in dfrun; please report it with the output of --dump-graph=split");
}

#define broken(...) (report(__VA_ARGS__), false)

static int rank_of(const Verifier *verifier, NodeId id)
{
    return node_rank(verifier->plan, &verifier->nodes[id]);
}

static bool edges_run_forward(const Verifier *verifier)
{
    for (NodeId id = 0; id < verifier->count; id++) {
        vec_each (const int, earlier, verifier->nodes[id].after) {
            if (*earlier < 0 || *earlier >= id)
                return broken(verifier, id, "waits for op %d, which is not before it", *earlier);
            if (rank_of(verifier, *earlier) != rank_of(verifier, id))
                return broken(verifier, id, "waits for op %d of another rank", *earlier);
        }
    }
    return true;
}

static bool operands_are_on(const Verifier *verifier, NodeId id, IntVec operands, bool anywhere_on_rank)
{
    const Plan *plan = verifier->plan;
    vec_each (const int, operand, operands) {
        const Value *value = &plan->block.values.items[*operand],
                    *root = &plan->block.values.items[value_root(&plan->block, *operand)];
        bool is_reachable = anywhere_on_rank ? plan->places.items[value->place].rank == rank_of(verifier, id)
                                             : value->place == verifier->nodes[id].place;
        if (!is_reachable)
            return broken(verifier, id, "uses '%s', which is on %s", value->name,
                          plan_place_name(plan, value->place).text);
        if (root->base != NONE || root->place != value->place || root->type != value->type ||
            root->slot != value->slot || value->offset < 0 ||
            value->offset + shape_elements(value->shape) > shape_elements(root->shape))
            return broken(verifier, id, "uses the view '%s', which does not lie within '%s'", value->name,
                          root->name);
    }
    return true;
}

static bool operands_match(const Verifier *verifier, NodeId id, IntVec from, IntVec to)
{
    const Value *values = verifier->plan->block.values.items;
    if (from.count != to.count)
        return broken(verifier, id, "moves %d values into %d", from.count, to.count);
    for (int k = 0; k < from.count; k++) {
        const Value *source = &values[from.items[k]], *destination = &values[to.items[k]];
        if (source->type != destination->type || value_bytes(source) != value_bytes(destination))
            return broken(verifier, id, "moves '%s' into '%s', of another type or size", source->name,
                          destination->name);
    }
    return true;
}

static bool values_are_local(const Verifier *verifier)
{
    for (NodeId id = 0; id < verifier->count; id++) {
        const Node *node = &verifier->nodes[id];
        bool is_copy = node->op == &op_copy;
        if (!operands_are_on(verifier, id, node->in, is_copy) ||
            !operands_are_on(verifier, id, node->out, false) ||
            (is_copy && !operands_match(verifier, id, node->in, node->out)))
            return false;
    }
    return true;
}

static bool accesses_are_ordered(const Verifier *verifier)
{
    const Block *block = &verifier->plan->block;
    Hazards hazards = hazards_make(verifier->scratch, block->values.count);
    Ancestry ancestry = ancestry_make(verifier->scratch, verifier->count);
    NodeId *awaited_by = arena_indices(verifier->scratch, verifier->count);
    IntVec needed = {0};
    for (NodeId id = 0; id < verifier->count; id++) {
        IntVec after =
            ints_copy(verifier->scratch, verifier->nodes[id].after.items, verifier->nodes[id].after.count);
        vec_each (const int, earlier, after)
            awaited_by[*earlier] = id;
        ints_sort_unique(&after);
        ancestry_add(&ancestry, &after);
        needed.count = 0;
        ValueId unwritten = hazards_of_node(&hazards, block, id, &needed);
        if (unwritten != NONE)
            return broken(verifier, id, "reads '%s' before it is written",
                          block->values.items[unwritten].name);
        vec_each (const int, earlier, needed)
            if (awaited_by[*earlier] != id && !ancestry_includes(&ancestry, *earlier))
                return broken(verifier, id, "races with op %d", *earlier);
    }
    return true;
}

static bool channels_pair_up(const Verifier *verifier)
{
    bool *is_taken = arena_new(verifier->scratch, bool, verifier->count);
    for (NodeId id = 0; id < verifier->count; id++) {
        const Node *send = &verifier->nodes[id], *recv = send + 1;
        if (send->op == &op_recv)
            return broken(verifier, id, "has no send at its position");
        if (send->op != &op_send)
            continue;
        if (id + 1 == verifier->count || recv->op != &op_recv || recv->channel != send->channel)
            return broken(verifier, id, "has no recv at its position");
        if (send->channel < 0 || send->channel >= verifier->count || is_taken[send->channel])
            return broken(verifier, id, "has no channel of its own");
        if (send->peer != rank_of(verifier, id + 1) || recv->peer != rank_of(verifier, id) ||
            send->peer == recv->peer)
            return broken(verifier, id, "and its recv do not name each other's ranks");
        if (!operands_match(verifier, id, send->in, recv->out))
            return false;
        is_taken[send->channel] = true;
        id++;
    }
    return true;
}

static bool each_rank_has_one(const Verifier *verifier, const Op *tick)
{
    int *ticks = arena_new(verifier->scratch, int, verifier->plan->ranks);
    for (NodeId id = 0; id < verifier->count; id++)
        ticks[rank_of(verifier, id)] += verifier->nodes[id].op == tick;
    for (int rank = 0; rank < verifier->plan->ranks; rank++)
        if (ticks[rank] != 1)
            return broken(verifier, NONE, "rank %d has %d of %s", rank, ticks[rank], tick->name);
    return true;
}

/* Edges run forward and stay within a rank. So if only the source tick waits for nothing, all else comes
 * after it; and if only the sink tick is never waited for, all else comes before it. */
static bool ticks_enclose_each_rank(const Verifier *verifier)
{
    if (!each_rank_has_one(verifier, &op_source_tick) || !each_rank_has_one(verifier, &op_sink_tick))
        return false;
    bool *is_awaited = arena_new(verifier->scratch, bool, verifier->count);
    for (NodeId id = verifier->count - 1; id >= 0; id--) {
        const Node *node = &verifier->nodes[id];
        if (!node->after.count && node->op != &op_source_tick)
            return broken(verifier, id, "does not wait for its own rank's source tick");
        if (!is_awaited[id] && node->op != &op_sink_tick)
            return broken(verifier, id, "does not come before its rank's sink tick");
        vec_each (const int, earlier, node->after)
            is_awaited[*earlier] = true;
    }
    return true;
}

bool verify_plan(const Plan *plan, Error *error)
{
    Arena scratch = {0};
    Verifier verifier = {plan, plan->block.nodes.items, plan->block.nodes.count, &scratch, error};
    bool ok = edges_run_forward(&verifier) && values_are_local(&verifier) && channels_pair_up(&verifier) &&
              accesses_are_ordered(&verifier) && ticks_enclose_each_rank(&verifier);
    arena_free(&scratch);
    return ok;
}
