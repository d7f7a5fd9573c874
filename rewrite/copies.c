/* `copies`: after it, only `copy` nodes read across devices. Each element goes to a device at most once,
 * and what a reader, or a whole bucket, lacks from one device travels in one copy. */
#include <inttypes.h>

#include "graph/builder.h"
#include "graph/ops/collectives.h"
#include "rewrite/distribute/physical.h"
#include "rewrite/passes.h"

/* `copy` holds what `source`, a value or a view, holds. */
typedef struct {
    ValueId source, copy;
} PlannedCopy;
typedef VEC(PlannedCopy) PlannedCopyVec;

typedef struct {
    Physical physical;
    PlannedCopyVec *copies_by_source; /* by the root of their source */
    PlannedCopyVec pending;           /* planned, but not yet given a node */
} Copier;

static PlannedCopyVec *copies_from(const Copier *copier, ValueId source)
{
    return &copier->copies_by_source[value_root(copier->physical.block, source)];
}

/* `id` itself, or a copy of it that the place has; NONE if there is neither. A copy never goes stale: the
 * only values that change are state, and no plan both changes a tensor and reads it from another device. */
static ValueId find_local(Copier *copier, ValueId id, PlaceId place)
{
    Physical *physical = &copier->physical;
    Value wanted = physical_value(physical, id);
    if (wanted.place == place)
        return id;
    vec_each (const PlannedCopy, planned, *copies_from(copier, id)) {
        Value source = physical_value(physical, planned->source);
        int64_t offset = wanted.offset - source.offset;
        if (physical_value(physical, planned->copy).place == place && offset >= 0 &&
            offset + shape_elements(wanted.shape) <= shape_elements(source.shape))
            return view_of(physical, planned->copy, offset, wanted.shape,
                           name_on(physical, wanted.name, place));
    }
    return NONE;
}

static void plan_copy(Copier *copier, ValueId source, ValueId copy)
{
    Physical *physical = &copier->physical;
    vec_push(physical->scratch, &copier->pending, (PlannedCopy){source, copy});
    if (physical_value(physical, source).place != physical_value(physical, copy).place)
        vec_push(physical->scratch, copies_from(copier, source), (PlannedCopy){source, copy});
}

/* One `copy` node for each source device. */
static void add_pending_copies(Copier *copier, const Node *reader)
{
    Physical *physical = &copier->physical;
    while (copier->pending.count) {
        PlaceId origin = physical_value(physical, copier->pending.items[0].source).place;
        IntVec from = {0}, to = {0};
        int left = 0;
        vec_each (const PlannedCopy, planned, copier->pending) {
            if (physical_value(physical, planned->source).place == origin) {
                vec_push(physical->scratch, &from, planned->source);
                vec_push(physical->scratch, &to, planned->copy);
            } else {
                copier->pending.items[left++] = *planned;
            }
        }
        copier->pending.count = left;
        emit_like(physical, reader, &op_copy, reader->place, from, to);
    }
}

static void localise_inputs(Copier *copier, Node *node)
{
    Physical *physical = &copier->physical;
    vec_each (int, input, node->in) {
        ValueId local = find_local(copier, *input, node->place);
        if (local == NONE) {
            Value source = physical_value(physical, *input);
            local = new_transient(physical, source, name_on(physical, source.name, node->place), node->place);
            plan_copy(copier, *input, local);
        }
        *input = local;
    }
}

static void copy_into(Copier *copier, ValueId source, ValueId destination, PlaceId place)
{
    ValueId local = find_local(copier, source, place);
    plan_copy(copier, local == NONE ? source : local, destination);
}

static void lower_join(Copier *copier, const Node *join)
{
    Physical *physical = &copier->physical;
    int64_t offset = 0;
    vec_each (const int, input, join->in) {
        Value part = physical_value(physical, *input);
        copy_into(copier, *input,
                  view_of(physical, join->out.items[0], offset, part.shape,
                          name_on(physical, part.name, join->place)),
                  join->place);
        offset += shape_elements(part.shape);
    }
    add_pending_copies(copier, join);
}

static bool share_copies(const Node *first, const Node *next)
{
    return first->bucket != NONE && next->bucket == first->bucket && next->place == first->place &&
           next->op == first->op;
}

/* Brings the inputs of node `first`, and of those after it that share its copies. Returns the node after
 * these. */
static NodeId bring_inputs(Copier *copier, NodeVec nodes, NodeId first)
{
    NodeId end = first + 1;
    while (end < nodes.count && share_copies(&nodes.items[first], &nodes.items[end]))
        end++;
    for (NodeId id = first; id < end; id++)
        localise_inputs(copier, &nodes.items[id]);
    add_pending_copies(copier, &nodes.items[first]);
    return end;
}

bool insert_copies(Rewrite *rewrite)
{
    Block *block = &rewrite->plan->block;
    NodeVec nodes = take_nodes(rewrite);
    Copier copier = {physical_make(rewrite->blueprint, block, rewrite->scratch),
                     .copies_by_source = arena_new(rewrite->scratch, PlannedCopyVec, block->values.count)};
    NodeId first_unserved = 0;
    for (NodeId id = 0; id < nodes.count; id++) {
        Node *node = &nodes.items[id];
        if (node->op == &op_join_rows) {
            lower_join(&copier, node);
            continue;
        }
        if (op_is_collective(node->op)) {
            /* Nothing may come between its members. */
            for (int k = 0; id >= first_unserved && k < nodes_in_unison(node); k++) {
                localise_inputs(&copier, node + k);
                add_pending_copies(&copier, node + k);
            }
            first_unserved = (NodeId)max_i64(first_unserved, id + nodes_in_unison(node));
        } else if (node->op == &op_copy && !node->within) {
            /* An explicit `copy` is itself the planned one, and later readers may use it. */
            copy_into(&copier, node->in.items[0], node->out.items[0], node->place);
            node->in.items[0] = vec_last(copier.pending).source;
            copier.pending.count--;
        } else if (node->op != &op_copy && id >= first_unserved) {
            first_unserved = bring_inputs(&copier, nodes, id);
        }
        block_add_node(block, *node);
    }
    return true;
}
