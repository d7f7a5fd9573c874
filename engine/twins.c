/* Finds the buffers that a loop hands from one iteration to the next. Back ends compile a plan as if it had
 * no loops, and add buffers of their own, such as masks. So a buffer's twin is found through the action that
 * writes it: it is what the same action of the twin node writes. */
#include <string.h>

#include "devices/program.h"
#include "engine/binding.h"
#include "graph/schedule/loops.h"

/* Of a root, in actions. */
typedef struct {
    int first, last;
    bool is_read_in_body, is_written_in_body;
    bool has_twin;
} BufferUse;

typedef struct {
    Arena *arena, *scratch;
    Binding *binding;
    int loop;
    TaskLoop body;
    const NodeId *twin_nodes;
    int *last_action; /* by NodeId, or NONE */
    BufferUse **uses; /* by local device, then by BufferId */
    OperandVec room, twin_room;
} Pairing;

/* The whole of the buffer that the operand lies in, at `*offset`. */
static Operand root_of(const Binding *binding, Operand operand, size_t *offset)
{
    const Program *program = bound_program(binding, operand.device);
    *offset = 0;
    BufferId root = program_root(program, operand.buffer, offset);
    return (Operand){operand.device, root, program->buffers.items[root].bytes};
}

static Space operand_space(const Binding *binding, Operand operand)
{
    return space_of(bound_program(binding, operand.device), operand.buffer);
}

static BufferUse *use_of(const Pairing *pairing, Operand operand)
{
    size_t offset;
    return &pairing->uses[operand.device][root_of(pairing->binding, operand, &offset).buffer];
}

static void trace_uses(Pairing *pairing)
{
    const Binding *binding = pairing->binding;
    for (int device = 0; device < binding->local_device_count; device++)
        pairing->uses[device] =
            arena_new(pairing->scratch, BufferUse, bound_program(binding, device)->buffers.count);
    for (int index = binding->actions.count - 1; index >= 0; index--) {
        const Action *action = &binding->actions.items[index];
        if (pairing->last_action[action->node] == NONE)
            pairing->last_action[action->node] = index;
        bool is_in_body = index >= pairing->body.begin && index < pairing->body.end;
        for (int are_written = 0; are_written < 2; are_written++) {
            OperandVec operands = action_operands(pairing->scratch, action, are_written, &pairing->room);
            vec_each (const Operand, operand, operands) {
                BufferUse *use = use_of(pairing, *operand);
                use->first = index;
                use->last = (int)max_i64(use->last, index);
                *(are_written ? &use->is_written_in_body : &use->is_read_in_body) |= is_in_body;
            }
        }
    }
}

/* Counted from the node's last action, since a conversion that only an early microbatch needs comes first. */
static const Action *twin_action(const Pairing *pairing, int index)
{
    const Action *actions = pairing->binding->actions.items, *action = &actions[index];
    NodeId node = pairing->twin_nodes[action->node];
    if (node == NONE || pairing->last_action[node] == NONE)
        return NULL;
    int at = pairing->last_action[node] - (pairing->last_action[action->node] - index);
    if (at < pairing->body.begin)
        return NULL;
    const Action *twin = &actions[at];
    bool is_alike = twin->node == node && twin->kind == action->kind && twin->device == action->device &&
                    (!twin->kernel || strcmp(twin->kernel->name, action->kernel->name) == 0);
    return is_alike ? twin : NULL;
}

/* Whether the second can have the first's address: it is written after the first's last use, or in its place.
 */
static bool may_share(const Pairing *pairing, Operand entering, Operand leaving)
{
    int last = use_of(pairing, entering)->last, first = use_of(pairing, leaving)->first;
    const Kernel *kernel = pairing->binding->actions.items[first].kernel;
    if (last != first || !kernel || kernel->may_overwrite == NONE || !kernel->writes.count)
        return last < first;
    const Program *program = bound_program(pairing->binding, entering.device);
    size_t offset = 0;
    return program_root(program, kernel->may_overwrite, &offset) == entering.buffer &&
           program_root(program, kernel->writes.items[0], &offset) == leaving.buffer && !offset;
}

/* `written` is result number `k` of the action at `index`, which is the first to touch it. */
static bool add_twins(Pairing *pairing, int index, int k, Operand written)
{
    Binding *binding = pairing->binding;
    const Action *twin = twin_action(pairing, index);
    OperandVec results =
        twin ? action_operands(pairing->scratch, twin, true, &pairing->twin_room) : (OperandVec){0};
    if (k >= results.count)
        return false;
    size_t offset, twin_offset;
    Operand entering = root_of(binding, written, &offset);
    Operand leaving = root_of(binding, results.items[k], &twin_offset);
    BufferUse *use = use_of(pairing, leaving);
    if (leaving.device != entering.device || leaving.bytes != entering.bytes || twin_offset != offset ||
        operand_space(binding, leaving) != SPACE_WORKING || use->first < pairing->body.begin || use->has_twin)
        return false;
    use->has_twin = use_of(pairing, entering)->has_twin = true;
    vec_push(pairing->arena, &binding->twins,
             (TwinBuffers){pairing->loop, entering, leaving, !may_share(pairing, entering, leaving)});
    return true;
}

/* What the body finds before it either lasts until after the loop and never changes, or has a twin. */
static bool pair_results(Pairing *pairing, int index)
{
    const Action *action = &pairing->binding->actions.items[index];
    OperandVec results = action_operands(pairing->scratch, action, true, &pairing->room);
    for (int k = 0; k < results.count; k++) {
        const BufferUse *use = use_of(pairing, results.items[k]);
        Space space = operand_space(pairing->binding, results.items[k]);
        if (space == SPACE_STATE || use->first != index || use->has_twin ||
            (!use->is_read_in_body && !use->is_written_in_body))
            continue;
        bool outlasts_loop = use->last >= pairing->body.end;
        if (outlasts_loop ? use->is_written_in_body || twin_action(pairing, index)
                          : space != SPACE_WORKING || !add_twins(pairing, index, k, results.items[k]))
            return false;
    }
    return true;
}

/* Returns the action whose results cannot be handed on, or NONE. */
static int pair_buffers(Pairing *pairing)
{
    trace_uses(pairing);
    for (int index = 0; pairing->body.begin < pairing->body.end && index < pairing->body.begin; index++)
        if (!pair_results(pairing, index))
            return index;
    return NONE;
}

bool find_twin_buffers(Arena *arena, Binding *binding, Error *error)
{
    const Plan *plan = binding->plan;
    int culprit = NONE;
    for (int loop = 0; culprit == NONE && loop < plan->loop_count; loop++) {
        Arena scratch = {0};
        Pairing pairing = {arena,
                           &scratch,
                           binding,
                           loop,
                           binding->loops.items[loop],
                           find_twins(&scratch, plan, &plan->loops[loop]),
                           arena_indices(&scratch, plan->block.nodes.count),
                           .uses = arena_new(&scratch, BufferUse *, binding->local_device_count)};
        culprit = pair_buffers(&pairing);
        arena_free(&scratch);
    }
    if (culprit == NONE)
        return true;
    error_set(error, STATUS_DEVICE,
              "the %s plan cannot loop over its microbatches: %s is not compiled alike in each",
              plan_kind_name(plan->kind),
              plan_describe_node(plan, action_node(binding, &binding->actions.items[culprit])).text);
    error_add_line(error, "this is a fault in dfrun; please report it. Until then, set DFRUN_UNROLL=1");
    return false;
}
