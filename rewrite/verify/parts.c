/* What a worker checks beyond a plan's invariants: that its parts ask only for what a worker has, and agree
 * with each other. */
#include <assert.h>
#include <string.h>

#include "base/map.h"
#include "graph/ops/ops.h"
#include "graph/sharding/piece.h"
#include "rewrite/verify/verifier.h"
#include "rewrite/verify/verify.h"

/* Far above any machine, and far enough below 2^63 that padding and scratch space cannot overflow a sum. */
static const double MAX_PART_BYTES = 0x1p52;

typedef struct {
    const Value *value;
    PlanKind part; /* the latest that uses it */
} SlotUse;

typedef struct {
    Verifier verifier; /* of the part at hand */
    const DataSpec *data;
    int64_t batch_size;
    Map slot_index; /* by slot */
    VEC(SlotUse) slot_uses;
} PartCheck;

static bool feeds_known_rows(const PartCheck *check, NodeId id)
{
    const Verifier *verifier = &check->verifier;
    const Node *node = &verifier->nodes[id];
    const Value *value = node_output(&verifier->plan->block, node, 0);
    int64_t index = node_int(node, "index");
    if (only_moves_state(verifier->plan->kind))
        return refuse(verifier, id, "asks for data, which this plan has none of");
    if (index < 0 || index >= check->data->inputs.count)
        return refuse(verifier, id, "asks for an input that the data does not have");
    const InputSpec *input = &check->data->inputs.items[index];
    if (value->type != input_type(input) || !shape_equal(shape_of_sample(value->shape), input->shape))
        return refuse(verifier, id, "does not have the type and shape of the input '%.100s'", input->name);
    const PlanLoop *loop = loop_around(verifier->plan, id);
    int64_t offset = loop ? (loop->count - 1) * loop->rows : 0; /* in the last iteration */
    return node->first_row + offset + value->shape.dims[0] <= check->batch_size ||
           refuse(verifier, id, "asks for rows outside the batch");
}

/* A worker can only draw floats, and write its pieces of a save. */
static bool is_for_host(const Plan *plan, const Node *node)
{
    if (node->op == &op_input && node_int(node, "from") == FEED_STATE)
        return !input_is_drawn(node) || node_output(&plan->block, node, 0)->type != TYPE_F32;
    if (node->op == &op_output && node_int(node, "to") == RESULT_STATE)
        return plan->kind != PLAN_SAVE || !node_setting(node, "position").count ||
               node_input(&plan->block, node, 0)->type != TYPE_F32;
    return node->op == &op_output && node_int(node, "to") == RESULT_PREDICTION;
}

static bool needs_only_a_worker(const PartCheck *check)
{
    const Verifier *verifier = &check->verifier;
    for (NodeId id = 0; id < verifier->count; id++) {
        const Node *node = &verifier->nodes[id];
        if (is_for_host(verifier->plan, node))
            return refuse(verifier, id, "passes a tensor to or from the host, which only rank 0 may do");
        if (node->op == &op_input && node_int(node, "from") == FEED_DATA && !feeds_known_rows(check, id))
            return false;
    }
    return true;
}

static bool loops_fit_batch(const PartCheck *check)
{
    const Plan *plan = check->verifier.plan;
    for (const PlanLoop *loop = plan->loops; loop < plan->loops + plan->loop_count; loop++)
        if (loop->count * loop->rows > check->batch_size)
            return refuse(&check->verifier, NONE, "a loop has more rows than the batch");
    return true;
}

static bool channels_are_distinct(const Verifier *verifier)
{
    Map taken = {0};
    for (NodeId id = 0; id < verifier->count; id++) {
        const Node *node = &verifier->nodes[id];
        if (node->op != &op_send && node->op != &op_recv)
            continue;
        if (node->peer < 0 || node->peer >= verifier->plan->ranks || node->peer == verifier->rank)
            return refuse(verifier, id, "names no other rank as its peer");
        if (node->channel < 0 || node->channel >= MAX_CHANNELS ||
            map_get_bytes(&taken, &node->channel, sizeof node->channel) != NONE)
            return refuse(verifier, id, "has no channel of its own");
        map_put_bytes(verifier->scratch, &taken, &node->channel, sizeof node->channel, id);
    }
    return true;
}

/* See Op.mask_reader. The passes never break this rule, and fusion relies on it. */
static bool each_mask_has_one_reader(const Verifier *verifier)
{
    int count = verifier->plan->block.values.count;
    const Op **masked_by = arena_new(verifier->scratch, const Op *, count);
    bool *has_reader = arena_new(verifier->scratch, bool, count);
    for (NodeId id = 0; id < verifier->count; id++) {
        const Node *node = &verifier->nodes[id];
        if (node->op->mask_reader)
            masked_by[node->out.items[0]] = node->op;
        for (int k = 0; k < node->in.count; k++) {
            ValueId input = node->in.items[k];
            if (!masked_by[input] || masked_by[input]->mask_reader != node->op)
                continue;
            bool is_dy = k == 0;
            if (is_dy || has_reader[input])
                return refuse(verifier, id, "reads the result of a %s whose gradient it is not",
                              masked_by[input]->name);
            has_reader[input] = true;
        }
    }
    return true;
}

/* The whole shape must agree, not just the size: a back end's layout for a slot follows from it. */
static bool claim_slot(PartCheck *check, const Value *value)
{
    const Verifier *verifier = &check->verifier;
    if (value->slot >= MAX_SLOTS)
        return refuse(verifier, NONE, "the slot of '%.100s' is past the limit", value->name);
    int index = map_get_bytes(&check->slot_index, &value->slot, sizeof value->slot);
    if (index == NONE) {
        map_put_bytes(verifier->scratch, &check->slot_index, &value->slot, sizeof value->slot,
                      check->slot_uses.count);
        vec_push(verifier->scratch, &check->slot_uses, (SlotUse){value, verifier->plan->kind});
        return true;
    }
    assert(check->slot_uses.items);
    SlotUse *use = &check->slot_uses.items[index];
    if (use->part == verifier->plan->kind || use->value->place != value->place ||
        use->value->type != value->type || !shape_equal(use->value->shape, value->shape))
        return refuse(verifier, NONE, "'%.100s' cannot share a slot with '%.100s' of the %s plan",
                      value->name, use->value->name, plan_kind_name(use->part));
    use->part = verifier->plan->kind;
    return true;
}

static bool memory_is_consistent(PartCheck *check)
{
    double bytes = 0;
    vec_each (const Value, value, check->verifier.plan->block.values) {
        bytes += (double)value_bytes(value);
        if (value->slot != NONE && value->base == NONE && !claim_slot(check, value))
            return false;
    }
    return bytes <= MAX_PART_BYTES ||
           refuse(&check->verifier, NONE, "its values take %s, past the limit", format_bytes(bytes).text);
}

static bool is_part_of_run(const Plan *part, PlanKind kind, const Plan *first, int rank, Error *error)
{
    const char *name = plan_kind_name(kind);
    if (part->kind != kind || part->stage != STAGE_FINAL)
        return fail(error, STATUS_DEVICE, "the %s plan is of another kind, or not final", name);
    if (rank < 1 || rank >= part->ranks)
        return fail(error, STATUS_DEVICE, "the %s plan has no worker of rank %d", name, rank);
    size_t bytes = (size_t)part->places.count * sizeof(Place);
    if (part->ranks != first->ranks || part->places.count != first->places.count ||
        (bytes && memcmp(part->places.items, first->places.items, bytes) != 0))
        return fail(error, STATUS_DEVICE, "the %s plan names other ranks or devices than the %s plan", name,
                    plan_kind_name(first->kind));
    return true;
}

static bool check_part(PartCheck *check)
{
    const Verifier *verifier = &check->verifier;
    return keeps_local_invariants(verifier) && loops_fit_batch(check) && channels_are_distinct(verifier) &&
           needs_only_a_worker(check) && each_mask_has_one_reader(verifier) && memory_is_consistent(check);
}

bool verify_parts(const Plan *const parts[PLAN_KIND_COUNT], int rank, const DataSpec *data,
                  int64_t batch_size, Error *error)
{
    Arena scratch = {0};
    PartCheck check = {.data = data, .batch_size = batch_size};
    const Plan *first = NULL;
    bool ok = true;
    for (PlanKind kind = 0; ok && kind < PLAN_KIND_COUNT; kind++) {
        const Plan *part = parts[kind];
        if (!part)
            continue;
        first = first ? first : part;
        check.verifier =
            (Verifier){part, part->block.nodes.items, part->block.nodes.count, rank, &scratch, error};
        ok = is_part_of_run(part, kind, first, rank, error) && check_part(&check);
    }
    arena_free(&scratch);
    if (!first)
        return fail(error, STATUS_DEVICE, "rank %d was sent no plan", rank);
    return ok;
}
