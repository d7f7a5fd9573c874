/* The tasks of collectives: their calls into the library, and the order in which the host may make them. */
#include "graph/ops/collectives.h"

#include "devices/plugin_calls.h"
#include "engine/tasks.h"

static CollectiveCall call_for(const TaskContext *self, const Node *node, CollectiveFunction function,
                               int tensor)
{
    static const CarriedType types[TYPE_COUNT] = {[TYPE_F32] = CARRIES_F32,
                                                  [TYPE_I32] = CARRIES_I32,
                                                  [TYPE_F64] = CARRIES_F64,
                                                  [TYPE_BF16] = CARRIES_BF16,
                                                  [TYPE_F16] = CARRIES_F16};
    const Value *whole = &self->bound->binding.plan->block.values.items[whole_operands(node).items[tensor]];
    return (CollectiveCall){function, types[whole->type], (int)node_int(node, "operation"),
                            .count = shape_elements(whole->shape)};
}

/* Whether the library's own reduce-scatter or all-gather can do it. */
static bool is_one_even_tensor(Collective collective)
{
    const double *bounds = collective.bounds.numbers;
    for (int member = 1; member < collective.members.count; member++)
        if (bounds[member + 1] - bounds[member] != bounds[1])
            return false;
    return collective.sizes.count == 1;
}

/* Each piece is reduced to its owner, or broadcast by it. */
static void call_by_pieces(Arena *arena, TaskContext *self, const Node *node)
{
    Collective collective = collective_of(node);
    bool gathers = node->op == &op_all_gather;
    const Location *tensors = gathers ? self->to : self->from, *shard = gathers ? self->from : self->to;
    for (CollectivePiece piece = {0}; next_piece(collective, &piece);) {
        CollectiveCall call = call_for(self, node, gathers ? CALL_BROADCAST : CALL_REDUCE, piece.tensor);
        ValueId whole = whole_operands(node).items[piece.tensor];
        DfrunRegion within = plugin_region(tensors[piece.tensor].region);
        within.offset +=
            (size_t)piece.offset * type_size(self->bound->binding.plan->block.values.items[whole].type);
        /* The library ignores the other operand on all but the root. */
        DfrunRegion own = piece.member == collective.member ? plugin_region((shard++)->region) : within;
        call.root = piece.member;
        call.count = piece.count;
        call.from = gathers ? own : within;
        call.to = gathers ? within : own;
        vec_push(arena, &self->calls, call);
    }
}

void prepare_collective(Arena *arena, TaskContext *self)
{
    const Node *node = action_node(&self->bound->binding, self->action);
    Collective collective = collective_of(node);
    self->communicator = communicator_for(self->bound->communicators, node);
    if (node->op != &op_all_reduce && !is_one_even_tensor(collective)) {
        call_by_pieces(arena, self, node);
        return;
    }
    for (int tensor = 0; tensor < collective.sizes.count; tensor++) {
        CollectiveCall call = call_for(self, node, CALL_ALL_REDUCE, tensor);
        if (node->op != &op_all_reduce) {
            call.function = node->op == &op_all_gather ? CALL_ALL_GATHER : CALL_REDUCE_SCATTER;
            call.count /= collective.members.count;
        }
        call.from = plugin_region(self->from[tensor].region);
        call.to = plugin_region(self->to[tensor].region);
        vec_push(arena, &self->calls, call);
    }
}

static bool is_fellow_member(const TaskContext *contexts, IntVec members, const TaskContext *self)
{
    const Binding *binding = &self->bound->binding;
    vec_each (const int, task, members)
        if (contexts[*task].action->device == self->action->device ||
            action_node(binding, contexts[*task].action)->channel !=
                action_node(binding, self->action)->channel)
            return false;
    return members.count > 0;
}

static void wait_for_visits(Arena *arena, TaskLoopVec twice, Instance own, IntVec visits, Task *task)
{
    IntVec *edges = own.iteration ? &task->carried : &task->after;
    vec_each (const int, visit, visits) {
        Instance earlier = instance_at(twice, *visit);
        if (!own.iteration || is_carried_edge(twice, earlier, own))
            vec_push(arena, edges, earlier.task);
    }
    ints_sort_unique(edges);
}

/* A collective stalls whatever is queued behind it, or waits on the host, until other devices get to it. They
 * may need any earlier work of this rank for that. So the host queues all earlier work first; these edges
 * need no fences. The next batch is nothing that they could need. */
void hold_back_collectives(Arena *arena, const TaskContext *contexts, Task *tasks, int count)
{
    IntVec earlier = {0}, members = {0}, since = {0};
    TaskLoopVec twice = visiting_twice(arena, contexts->bound->task_loops);
    for (int visit = 0; visit < instance_number(twice, (Instance){count, 0}); visit++) {
        Instance own = instance_at(twice, visit);
        const TaskContext *self = &contexts[own.task];
        if (!is_queued(&self->bound->binding, self->action) || self->action->kind == ACTION_LAND)
            continue;
        if (self->action->kind == ACTION_COLLECTIVE) {
            if (!is_fellow_member(contexts, members, self)) {
                IntVec spare = earlier;
                earlier = since;
                since = spare;
                since.count = members.count = 0;
            }
            vec_push(arena, &members, own.task);
            wait_for_visits(arena, twice, own, earlier, &tasks[own.task]);
        }
        vec_push(arena, &since, visit);
    }
}
