/* Says what each action waits for, and which of an accelerator's kernels are handed over together. All that
 * an action waits for is before it, and all that a run waits for is before its first kernel. So the earliest
 * unfinished task can always proceed, and binding cannot add a deadlock.
 *
 * A loop's body is visited twice, and what the second visit waits for in the first is carried from iteration
 * to iteration. Until the edges are stored, numbers are those of visits. */
#include "devices/program.h"
#include "engine/binding.h"
#include "graph/schedule/ancestry.h"
#include "graph/schedule/hazards.h"

typedef struct {
    Arena *scratch;
    Binding *binding;
    TaskLoopVec loops; /* each with a count of 2 */
    Hazards hazards;
    IntVec *ends;      /* by NodeId: the actions after which a CPU's node is done */
    NodeId next_node;  /* the first without them */
    int *last_in_line; /* by local device */
    /* By visit: whether a later one waits for it; and whether that is one of its accelerator's. */
    bool *is_awaited, *is_awaited_there;
    OperandVec room;
} Ordering;

static Action *visited(const Ordering *ordering, int visit)
{
    return &ordering->binding->actions.items[instance_at(ordering->loops, visit).task];
}

static bool is_cpu_node(const Binding *binding, const Node *node)
{
    int device = binding->local_device_of[node->place];
    return device != NONE && !is_accelerator(&binding->local_devices[device].device);
}

/* An accelerator's kernel queue takes these in the plan's order. What follows an exchange is left out, or the
 * backward pass would wait behind it. */
static bool is_in_line(const Binding *binding, const Action *action)
{
    return is_queued(binding, action) && action->queue == KERNEL_QUEUE && !action->follows_exchange;
}

static void add_ends_of_edges(const Ordering *ordering, const Node *node, IntVec *after)
{
    vec_each (const int, earlier, node->after)
        vec_each (const int, end, ordering->ends[*earlier])
            vec_push(ordering->scratch, after, *end);
}

/* A node on which its CPU has done nothing hands its edges on to its dependants. */
static void pass_nodes_before(Ordering *ordering, NodeId id)
{
    for (; ordering->next_node < id; ordering->next_node++) {
        const Node *node = &ordering->binding->plan->block.nodes.items[ordering->next_node];
        IntVec *ends = &ordering->ends[ordering->next_node];
        if (!ends->count && is_cpu_node(ordering->binding, node)) {
            add_ends_of_edges(ordering, node, ends);
            ints_sort_unique(ends);
        }
    }
}

/* A CPU's action waits for what the plan says that its node waits for, and for the node's earlier actions. An
 * accelerator needs neither: its line is stricter, and its moves should start as early as memory allows. */
static void follow_plan(Ordering *ordering, int index, IntVec *after)
{
    const Action *action = visited(ordering, index);
    pass_nodes_before(ordering, action->node);
    if (is_accelerator(&ordering->binding->local_devices[action->device].device))
        return;
    IntVec *ends = &ordering->ends[action->node];
    add_ends_of_edges(ordering, action_node(ordering->binding, action), after);
    if (ends->count)
        vec_push(ordering->scratch, after, vec_last(*ends));
    ends->count = 0;
    vec_push(ordering->scratch, ends, index);
}

static void follow_hazards(Ordering *ordering, int index, bool are_written, IntVec *after)
{
    const Binding *binding = ordering->binding;
    OperandVec operands =
        action_operands(ordering->scratch, visited(ordering, index), are_written, &ordering->room);
    vec_each (const Operand, operand, operands) {
        const Program *program = bound_program(binding, operand->device);
        int64_t begin =
            (int64_t)binding->local_devices[operand->device].offsets[binding->plan->kind][operand->buffer];
        Extent extent = {SPACE_COUNT * operand->device + (int)space_of(program, operand->buffer), begin,
                         begin + (int64_t)buffer_bytes(&program->buffers.items[operand->buffer])};
        if (are_written)
            hazards_write(&ordering->hazards, extent, index, after);
        else
            hazards_read(&ordering->hazards, extent, index, after);
    }
}

/* `sources` wrote what it reads. */
static bool follows_exchange(const Ordering *ordering, const Action *action, IntVec sources)
{
    const Binding *binding = ordering->binding;
    const Node *node = action_node(binding, action);
    if (!action->kernel || !is_queued(binding, action) ||
        (node->bucket == NONE && node->phase != PHASE_UPDATE))
        return false;
    vec_each (const int, source, sources)
        if (!is_in_line(binding, visited(ordering, *source)))
            return true;
    return false;
}

/* An accelerator finishes after all its work, and the sink tick comes after everything. */
static void follow_loose_ends(const Ordering *ordering, int index, IntVec *after)
{
    const Binding *binding = ordering->binding;
    const Action *action = visited(ordering, index);
    bool is_sink = action == &vec_last(binding->actions);
    for (int k = 0; (is_sink || action->kind == ACTION_FINISH) && k < index; k++) {
        const Action *earlier = visited(ordering, k);
        if (is_sink ? !ordering->is_awaited[k]
                    : earlier->device == action->device && is_queued(binding, earlier) &&
                          !ordering->is_awaited_there[k])
            vec_push(ordering->scratch, after, k);
    }
}

static void find_edges(Ordering *ordering, int index, IntVec *after)
{
    const Binding *binding = ordering->binding;
    Action *action = visited(ordering, index);
    bool is_first_visit = instance_at(ordering->loops, index).iteration == 0;
    follow_hazards(ordering, index, false, after);
    if (is_first_visit)
        action->follows_exchange = follows_exchange(ordering, action, *after);
    follow_hazards(ordering, index, true, after);
    if (is_first_visit)
        follow_plan(ordering, index, after);
    follow_loose_ends(ordering, index, after);
    if (is_in_line(binding, action)) {
        if (ordering->last_in_line[action->device] != NONE)
            vec_push(ordering->scratch, after, ordering->last_in_line[action->device]);
        ordering->last_in_line[action->device] = index;
    }
    if (!after->count && index > 0)
        vec_push(ordering->scratch, after, 0);
    ints_sort_unique(after);
    vec_each (const int, earlier, *after) {
        ordering->is_awaited[*earlier] = true;
        ordering->is_awaited_there[*earlier] |=
            is_queued(binding, action) && visited(ordering, *earlier)->device == action->device;
    }
}

static void store_edges(Arena *arena, const Ordering *ordering, int visit, IntVec after)
{
    Instance own = instance_at(ordering->loops, visit);
    int kept = 0;
    vec_each (const int, id, after) {
        Instance earlier = instance_at(ordering->loops, *id);
        if (!own.iteration || is_carried_edge(ordering->loops, earlier, own))
            after.items[kept++] = earlier.task;
    }
    after.count = kept;
    ints_sort_unique(&after);
    Action *action = visited(ordering, visit);
    *(own.iteration ? &action->carried : &action->after) = ints_copy(arena, after.items, after.count);
}

void order_actions(Arena *arena, Binding *binding)
{
    Arena scratch = {0};
    TaskLoopVec loops = visiting_twice(&scratch, binding->loops);
    int count = (int)instance_number(loops, (Instance){binding->actions.count, 0});
    Ordering ordering = {&scratch,
                         binding,
                         loops,
                         hazards_make(&scratch, SPACE_COUNT * binding->local_device_count),
                         arena_new(&scratch, IntVec, binding->plan->block.nodes.count),
                         .last_in_line = arena_indices(&scratch, binding->local_device_count),
                         .is_awaited = arena_new(&scratch, bool, count),
                         .is_awaited_there = arena_new(&scratch, bool, count)};
    Ancestry ancestry = ancestry_make(&scratch, count);
    IntVec after = {0};
    for (int index = 0; index < count; index++) {
        after.count = 0;
        find_edges(&ordering, index, &after);
        ancestry_add(&ancestry, &after);
        store_edges(arena, &ordering, index, after);
    }
    arena_free(&scratch);
}

static void mark_run_ends(const Binding *binding, const Action *action, IntVec awaited, bool *ends_run)
{
    vec_each (const int, earlier, awaited)
        ends_run[*earlier] |= !is_queued(binding, action) || action->queue != KERNEL_QUEUE ||
                              action->device != binding->actions.items[*earlier].device;
}

/* By action: whether something waits for it that is not on its kernel queue, as a transfer does. */
static const bool *find_run_ends(Arena *arena, const Binding *binding)
{
    bool *ends_run = arena_new(arena, bool, binding->actions.count);
    vec_each (const Action, action, binding->actions) {
        mark_run_ends(binding, action, action->after, ends_run);
        mark_run_ends(binding, action, action->carried, ends_run);
    }
    return ends_run;
}

static bool adds_no_wait(const Binding *binding, const Action *action, IntVec awaited, IntVec awaited_by_run)
{
    vec_each (const int, id, awaited) {
        const Action *earlier = &binding->actions.items[*id];
        bool is_own =
            earlier->device == action->device &&
            (is_in_line(binding, earlier) || (earlier->follows_exchange && action->follows_exchange));
        if (!is_own && ints_find(awaited_by_run, *id) == NONE)
            return false;
    }
    return true;
}

/* A kernel joins a run if that then waits for no further transfer or device, and the line for no exchange. */
static bool may_join(const Binding *binding, const Action *first, const Action *action)
{
    return first->follows_exchange == action->follows_exchange &&
           adds_no_wait(binding, action, action->after, first->after) &&
           adds_no_wait(binding, action, action->carried, first->carried);
}

static bool is_at_loop_edge(const Binding *binding, int index)
{
    vec_each (const TaskLoop, loop, binding->loops)
        if (index == loop->begin || index == loop->end)
            return true;
    return false;
}

const int *group_into_tasks(Arena *arena, const Binding *binding, int *task_count)
{
    int *task_of = arena_new(arena, int, binding->actions.count);
    int *open_run = arena_indices(arena, binding->local_device_count); /* its first action */
    const bool *ends_run = find_run_ends(arena, binding);
    *task_count = 0;
    for (int index = 0; index < binding->actions.count; index++) {
        const Action *action = &binding->actions.items[index];
        for (int device = 0; is_at_loop_edge(binding, index) && device < binding->local_device_count;
             device++)
            open_run[device] = NONE;
        if (!action->kernel || !is_queued(binding, action)) {
            task_of[index] = (*task_count)++;
            continue;
        }
        int *first = &open_run[action->device];
        if (*first == NONE || !may_join(binding, &binding->actions.items[*first], action)) {
            *first = index;
            task_of[index] = (*task_count)++;
        }
        task_of[index] = task_of[*first];
        if (ends_run[index])
            *first = NONE;
    }
    return task_of;
}
