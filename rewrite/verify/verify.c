#include "rewrite/verify/verify.h"

#include "graph/ops/collectives.h"
#include "graph/schedule/ancestry.h"
#include "graph/schedule/hazards.h"
#include "rewrite/verify/verifier.h"

void report_refusal(const Verifier *verifier, NodeId id, const char *format, ...)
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
}

static int rank_of(const Verifier *verifier, NodeId id)
{
    return node_rank(verifier->plan, &verifier->nodes[id]);
}

static bool edges_run_forward(const Verifier *verifier)
{
    for (NodeId id = 0; id < verifier->count; id++) {
        vec_each (const int, earlier, verifier->nodes[id].after) {
            if (*earlier < 0 || *earlier >= id)
                return refuse(verifier, id, "waits for op %d, which is not before it", *earlier);
            if (rank_of(verifier, *earlier) != rank_of(verifier, id))
                return refuse(verifier, id, "waits for op %d of another rank", *earlier);
        }
    }
    return true;
}

static bool operands_are_on(const Verifier *verifier, NodeId id, IntVec operands, bool anywhere_on_rank)
{
    const Plan *plan = verifier->plan;
    vec_each (const int, operand, operands) {
        const Value *value = &plan->block.values.items[*operand];
        bool is_reachable = anywhere_on_rank ? plan->places.items[value->place].rank == rank_of(verifier, id)
                                             : value->place == verifier->nodes[id].place;
        if (!is_reachable)
            return refuse(verifier, id, "uses '%s', which is on %s", value->name,
                          plan_place_name(plan, value->place).text);
    }
    return true;
}

static bool operands_match(const Verifier *verifier, NodeId id, IntVec from, IntVec to)
{
    const Value *values = verifier->plan->block.values.items;
    if (from.count != to.count)
        return refuse(verifier, id, "moves %d values into %d", from.count, to.count);
    for (int k = 0; k < from.count; k++) {
        const Value *source = &values[from.items[k]], *destination = &values[to.items[k]];
        if (source->type != destination->type || value_bytes(source) != value_bytes(destination))
            return refuse(verifier, id, "moves '%s' into '%s', of another type or size", source->name,
                          destination->name);
    }
    return true;
}

static bool values_are_local(const Verifier *verifier)
{
    for (NodeId id = 0; id < verifier->count; id++) {
        const Node *node = &verifier->nodes[id];
        if (!operands_are_on(verifier, id, node->in, node->op == &op_copy) ||
            !operands_are_on(verifier, id, node->out, false))
            return false;
    }
    return true;
}

/* An op that only moves bytes must not move a tensor onto itself. An all-gather's own rule sees to that. */
static bool may_write_state(const Op *op, bool also_reads)
{
    if (op == &op_all_gather)
        return true;
    if (op->role == ROLE_ENGINE || op->overwrites_state)
        return !also_reads;
    return op_changes_state(op);
}

/* Single assignment, on which back ends rely to fuse and alias: only state changes, and only by the ops meant
 * for it. */
static bool values_are_written_once(const Verifier *verifier)
{
    const Block *block = &verifier->plan->block;
    Hazards writes = hazards_make(verifier->scratch, block->values.count);
    NodeId *last_reader = arena_indices(verifier->scratch, block->values.count);
    IntVec earlier = {0};
    for (NodeId id = 0, write = 0; id < verifier->count; id++) {
        const Node *node = &verifier->nodes[id];
        vec_each (const int, input, node->in)
            last_reader[value_root(block, *input)] = id;
        vec_each (const int, output, node->out) {
            const Value *value = &block->values.items[*output];
            bool also_reads = last_reader[value_root(block, *output)] == id;
            if (value->slot == NONE)
                hazards_write(&writes, value_extent(block, *output), write++, &earlier);
            else if (!may_write_state(node->op, also_reads))
                return refuse(verifier, id, "may not change the state '%s'", value->name);
            if (earlier.count)
                return refuse(verifier, id, "writes '%s' a second time", value->name);
        }
    }
    return true;
}

/* No data races: each RAW, WAR and WAW hazard is covered by a path of edges. */
static bool accesses_are_ordered(const Verifier *verifier)
{
    const Block *block = &verifier->plan->block;
    Hazards hazards = hazards_make(verifier->scratch, block->values.count);
    Ancestry ancestry = ancestry_make(verifier->scratch, verifier->count);
    NodeId *awaited_by = arena_indices(verifier->scratch, verifier->count);
    NodeId *last_collective = arena_indices(verifier->scratch, verifier->plan->places.count);
    IntVec needed = {0};
    for (NodeId id = 0; id < verifier->count; id++) {
        IntVec after =
            ints_copy(verifier->scratch, verifier->nodes[id].after.items, verifier->nodes[id].after.count);
        vec_each (const int, earlier, after)
            awaited_by[*earlier] = id;
        ints_sort_unique(&after);
        ancestry_add(&ancestry, &after);
        needed.count = 0;
        follow_last_collective(verifier->scratch, last_collective, block, id, &needed);
        ValueId unwritten = hazards_of_node(&hazards, block, id, &needed);
        if (unwritten != NONE)
            return refuse(verifier, id, "reads '%s' before it is written",
                          block->values.items[unwritten].name);
        vec_each (const int, earlier, needed)
            if (awaited_by[*earlier] != id && !ancestry_includes(&ancestry, *earlier))
                return refuse(verifier, id, "races with op %d", *earlier);
    }
    return true;
}

static bool channels_pair_up(const Verifier *verifier)
{
    bool *is_taken = arena_new(verifier->scratch, bool, verifier->count);
    for (NodeId id = 0; id < verifier->count; id++) {
        const Node *send = &verifier->nodes[id], *recv = send + 1;
        if (send->op == &op_recv)
            return refuse(verifier, id, "has no send at its position");
        if (send->op != &op_send)
            continue;
        if (id + 1 == verifier->count || recv->op != &op_recv || recv->channel != send->channel)
            return refuse(verifier, id, "has no recv at its position");
        if (send->channel < 0 || send->channel >= verifier->count || is_taken[send->channel])
            return refuse(verifier, id, "has no channel of its own");
        if (send->peer != rank_of(verifier, id + 1) || recv->peer != rank_of(verifier, id) ||
            send->peer == recv->peer)
            return refuse(verifier, id, "and its recv do not name each other's ranks");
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
        if (ticks[rank] != 1 && verifier_covers(verifier, rank))
            return refuse(verifier, NONE, "rank %d has %d of %s", rank, ticks[rank], tick->name);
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
            return refuse(verifier, id, "does not wait for its own rank's source tick");
        if (!is_awaited[id] && node->op != &op_sink_tick)
            return refuse(verifier, id, "does not come before its rank's sink tick");
        vec_each (const int, earlier, node->after)
            is_awaited[*earlier] = true;
    }
    return true;
}

bool keeps_local_invariants(const Verifier *verifier)
{
    return plan_is_well_formed(verifier) && edges_run_forward(verifier) && values_are_local(verifier) &&
           values_are_written_once(verifier) && accesses_are_ordered(verifier) &&
           ticks_enclose_each_rank(verifier) && collectives_suit_nccl(verifier) &&
           collectives_are_complete(verifier) && loops_are_periodic(verifier);
}

bool verify_plan(const Plan *plan, Error *error)
{
    Arena scratch = {0};
    Verifier verifier = {plan, plan->block.nodes.items, plan->block.nodes.count, NONE, &scratch, error};
    bool ok = keeps_local_invariants(&verifier) && channels_pair_up(&verifier);
    if (!ok)
        error_add_line(error,
                       "this is a fault in dfrun; please report it with the output of --dump-graph=split");
    arena_free(&scratch);
    return ok;
}
