/* The conditions under which running a loop's body again does what the next microbatches would. */
#include "graph/schedule/loops.h"

#include "graph/ops/ops.h"
#include "rewrite/verify/verifier.h"

/* Of a root. */
typedef struct {
    NodeId writer; /* the first, or NONE */
    int result;    /* which of that node's results */
    NodeId last;   /* that reads or writes it */
    bool is_used_in_body, is_written_in_body;
} ValueUse;

static bool is_within(int64_t number, int64_t least, int64_t most)
{
    return number >= least && number <= most;
}

/* The ticks stand first and last, so a body has neither of them. */
static bool numbers_are_sound(const Verifier *verifier, const PlanLoop *loop, NodeId earliest)
{
    bool is_sound =
        is_within(loop->begin, earliest, verifier->count - 1) &&
        is_within(loop->end, loop->begin, verifier->count - 1) && is_within(loop->count, 2, MAX_LOOP_COUNT) &&
        is_within(loop->microbatches, 1, MAX_LOOP_PERIOD) &&
        is_within(loop->rows, loop->microbatches, INT32_MAX / loop->count) &&
        is_within(loop->first_microbatch, 1, INT32_MAX - (int64_t)(loop->count + 2) * loop->microbatches);
    return is_sound ||
           refuse(verifier, NONE, "a loop has impossible bounds, or an impossible count or stride");
}

static bool runs_once(const Node *node)
{
    if (node->op == &op_input)
        return node_int(node, "from") == FEED_STATE;
    if (node->op == &op_output)
        return node_int(node, "to") != RESULT_PREDICTION;
    return node->op == &op_source_tick || node->op == &op_sink_tick;
}

static bool body_may_repeat(const Verifier *verifier, const PlanLoop *loop)
{
    for (NodeId id = loop->begin; id < loop->end; id++) {
        const Node *node = &verifier->nodes[id];
        int64_t microbatch = (int64_t)node->microbatch - loop->first_microbatch;
        if (runs_once(node) || !(is_in_series(loop, node) || feeds_scalar(node)) ||
            !is_within(microbatch, 1, 2 * (int64_t)loop->microbatches))
            return refuse(verifier, id, "is in a loop, but belongs to none of its microbatches");
        if (reads_row_index(verifier->scratch, node))
            return refuse(verifier, id, "is in a loop, but has the index of its rows compiled in");
    }
    return true;
}

static bool are_alike(const Block *block, IntVec a, IntVec b)
{
    for (int k = 0; k < a.count && a.count == b.count; k++) {
        const Value *left = &block->values.items[a.items[k]], *right = &block->values.items[b.items[k]];
        if (left->type != right->type || left->place != right->place || left->slot != right->slot ||
            left->offset != right->offset || !shape_equal(left->shape, right->shape))
            return false;
    }
    return a.count == b.count;
}

static bool is_twin(const Block *block, const PlanLoop *loop, const Node *node, const Node *twin)
{
    return twin->op == node->op && twin->place == node->place && twin->peer == node->peer &&
           twin->first_row == node->first_row + (node->first_row ? loop->rows : 0) &&
           twin->in.count == node->in.count && are_alike(block, node->out, twin->out);
}

/* The body takes each microbatch as far as the one a period before it has come, and no further. Those of the
 * first period, it takes to their end. */
static bool body_is_one_period(const Verifier *verifier, const PlanLoop *loop, const NodeId *twins)
{
    bool *has_twin = arena_new(verifier->scratch, bool, loop->end);
    int64_t period = loop->microbatches, skipped = (loop->count - 1) * period;
    for (NodeId id = 0; id < verifier->count; id++) {
        const Node *node = &verifier->nodes[id];
        if (!is_in_series(loop, node))
            continue;
        int64_t microbatch = node->microbatch - loop->first_microbatch;
        bool is_periodic = microbatch > period + skipped;
        if (id < loop->begin) {
            is_periodic =
                twins[id] != NONE && is_twin(&verifier->plan->block, loop, node, &verifier->nodes[twins[id]]);
            if (is_periodic)
                has_twin[twins[id]] = true;
        } else if (id < loop->end) {
            is_periodic = has_twin[id] || microbatch < period;
        }
        if (!is_periodic)
            return refuse(verifier, id, "does not keep to the period of its loop");
    }
    return true;
}

static const ValueUse *trace_uses(const Verifier *verifier, const PlanLoop *loop)
{
    const Block *block = &verifier->plan->block;
    ValueUse *uses = arena_new(verifier->scratch, ValueUse, block->values.count);
    for (ValueId id = 0; id < block->values.count; id++)
        uses[id].writer = NONE;
    for (NodeId id = 0; id < verifier->count; id++) {
        const Node *node = &verifier->nodes[id];
        bool is_in_body = id >= loop->begin && id < loop->end;
        for (int k = -node->in.count; k < node->out.count; k++) {
            ValueUse *use = &uses[value_root(block, k < 0 ? node->in.items[-k - 1] : node->out.items[k])];
            if (k >= 0 && use->writer == NONE)
                *use = (ValueUse){id, .result = k};
            use->last = id;
            use->is_used_in_body |= is_in_body;
            use->is_written_in_body |= is_in_body && k >= 0;
        }
    }
    return uses;
}

static bool depends_on_rows(const Node *node)
{
    return node->op == &op_input &&
           (node_int(node, "from") == FEED_STEP || node_int(node, "from") == FEED_VALID_ROWS);
}

/* What the body finds before it is the same for all microbatches, or else dies in it, and its twin takes
 * over. */
static bool is_carried(const Verifier *verifier, const PlanLoop *loop, const NodeId *twins,
                       const ValueUse *uses, ValueId id)
{
    const Block *block = &verifier->plan->block;
    ValueUse use = uses[id];
    if (twins[use.writer] == NONE)
        return use.last >= loop->end && !use.is_written_in_body &&
               !depends_on_rows(&verifier->nodes[use.writer]);
    ValueId twin = value_root(block, verifier->nodes[twins[use.writer]].out.items[use.result]);
    return use.last < loop->end && uses[twin].writer == twins[use.writer] &&
           uses[twin].writer >= loop->begin && are_alike(block, (IntVec){&id, 1, 1}, (IntVec){&twin, 1, 1});
}

static bool values_are_carried(const Verifier *verifier, const PlanLoop *loop, const NodeId *twins)
{
    const Block *block = &verifier->plan->block;
    const ValueUse *uses = trace_uses(verifier, loop);
    for (ValueId id = 0; id < block->values.count; id++) {
        bool enters = uses[id].is_used_in_body && uses[id].writer != NONE && uses[id].writer < loop->begin;
        if (enters && block->values.items[id].slot == NONE && !is_carried(verifier, loop, twins, uses, id))
            return refuse(verifier, uses[id].writer, "leaves '%.100s' for a loop, which cannot hand it on",
                          block->values.items[id].name);
    }
    return true;
}

/* A send and its recv, and a collective's members, stand together, and must run equally often. */
static bool is_clean_cut(const Verifier *verifier, NodeId at)
{
    const Node *before = &verifier->nodes[at - 1], *after = before + 1;
    return after->channel == NONE || after->channel != before->channel ||
           (after->op != &op_recv && after->op != before->op) ||
           refuse(verifier, at, "is parted from its peer by the edge of a loop");
}

bool loops_are_periodic(const Verifier *verifier)
{
    const Plan *plan = verifier->plan;
    if (!is_within(plan->loop_count, 0, MAX_LOOPS))
        return refuse(verifier, NONE, "it has too many loops");
    NodeId earliest = 1;
    for (const PlanLoop *loop = plan->loops; loop < plan->loops + plan->loop_count; loop++) {
        if (!numbers_are_sound(verifier, loop, earliest) || !body_may_repeat(verifier, loop))
            return false;
        const NodeId *twins = find_twins(verifier->scratch, plan, loop);
        if (!body_is_one_period(verifier, loop, twins) || !values_are_carried(verifier, loop, twins) ||
            !is_clean_cut(verifier, loop->begin) || !is_clean_cut(verifier, loop->end))
            return false;
        earliest = loop->end;
    }
    return true;
}
