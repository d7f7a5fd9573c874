/* Lists what a rank does in a step. The host reaches an accelerator's buffers only through moves to and from
 * staging memory, so an engine's node there becomes two actions. A node that was fused away becomes none. */
#include "devices/program.h"
#include "engine/binding.h"
#include "graph/ops/ops.h"
#include "graph/schedule/loops.h"

typedef struct {
    Arena *arena;
    Binding *binding;
    int *next_kernel, *next_arrival; /* by local device */
    OperandVec reports;
} Listing;

static bool is_on_accelerator(const Binding *binding, int device)
{
    return is_accelerator(&binding->local_devices[device].device);
}

bool is_queued(const Binding *binding, const Action *action)
{
    return is_on_accelerator(binding, action->device) && action->kind != ACTION_NODE &&
           action->kind != ACTION_CATCH_UP && action->kind != ACTION_PREFETCH;
}

OperandVec action_operands(Arena *arena, const Action *action, bool are_written, OperandVec *room)
{
    if (!action->kernel)
        return are_written ? action->writes : action->reads;
    IntVec buffers = are_written ? action->kernel->writes : action->kernel->reads;
    room->count = 0;
    vec_each (const int, buffer, buffers)
        vec_push(arena, room, (Operand){action->device, *buffer, 0});
    return *room;
}

bool is_report(const Node *node)
{
    return node->op == &op_output &&
           (node_int(node, "to") == RESULT_METRIC || node_int(node, "to") == RESULT_GRADIENT_SQUARES);
}

FedScalar scalar_fed_by(const Node *input)
{
    Setting factor = node_setting(input, "factor");
    return (FedScalar){(Feed)node_int(input, "from"), factor.count ? factor.numbers[0] : 1};
}

/* The source tick writes the scalars, but for those that a loop feeds in each iteration. */
static bool is_fed_by_tick(const Plan *plan, NodeId id)
{
    return feeds_scalar(&plan->block.nodes.items[id]) && !loop_around(plan, id);
}

static Operand operand_for(const Binding *binding, ValueId id)
{
    const Value *value = &binding->plan->block.values.items[id];
    return (Operand){binding->local_device_of[value->place], id, value_bytes(value)};
}

static OperandVec just(const Listing *listing, Operand operand)
{
    return (OperandVec){arena_copy(listing->arena, &operand, sizeof operand), 1, 1};
}

static Operand staging_for(const Binding *binding, Operand operand)
{
    Program *program = bound_program(binding, operand.device);
    operand.buffer = program_add_buffer(program, operand.bytes);
    vec_last(program->buffers).is_staging = true;
    return operand;
}

static void add(const Listing *listing, Action action)
{
    vec_push(listing->arena, &listing->binding->actions, action);
}

static void add_pair(const Listing *listing, Action *move, Operand from, Operand to)
{
    vec_push(listing->arena, &move->reads, from);
    vec_push(listing->arena, &move->writes, to);
}

static void add_move(const Listing *listing, Action move)
{
    if (move.reads.count)
        add(listing, move);
}

/* Lays those of the operands that are on the move's accelerator side by side, and points them to staging
 * memory that lies likewise. The move gets the way from the device to there. */
static void stage_together(const Listing *listing, OperandVec operands, Action *move)
{
    const Binding *binding = listing->binding;
    Program *program = bound_program(binding, move->device);
    Operand pack = {move->device, program_add_buffer(program, 0), 0}, mirror = staging_for(binding, pack);
    vec_each (Operand, operand, operands) {
        if (operand->device != move->device)
            continue;
        Operand own = *operand;
        *operand = staging_for(binding, own);
        size_t offset = 0;
        BufferId root = program_root(program, own.buffer, &offset);
        if (program->buffers.items[root].state) {
            add_pair(listing, move, own, *operand);
            continue;
        }
        if (root != pack.buffer)
            program_pack(program, pack.buffer, root, BUFFER_ALIGNMENT);
        Buffer *view = &program->buffers.items[operand->buffer];
        view->base = mirror.buffer;
        program_root(program, own.buffer, &view->offset);
    }
    pack.bytes = mirror.bytes = program->buffers.items[mirror.buffer].bytes =
        program->buffers.items[pack.buffer].bytes;
    if (pack.bytes)
        add_pair(listing, move, pack, mirror);
}

static void add_batch(const Listing *listing, NodeId tick, int device)
{
    const Binding *binding = listing->binding;
    const Arrivals *arrivals = &binding->local_devices[device].arrivals[binding->plan->kind];
    if (arrivals->batch == NONE)
        return;
    size_t bytes = bound_program(binding, device)->buffers.items[arrivals->batch].bytes;
    Operand batch = {device, arrivals->batch, bytes}, landing = {device, arrivals->landing, bytes};
    Operand staged = staging_for(binding, batch);
    Action catch_up = {ACTION_CATCH_UP, tick, device, .writes = just(listing, staged)};
    vec_push(listing->arena, &catch_up.writes, landing);
    add(listing, catch_up);
    add(listing, (Action){ACTION_MOVE, tick, device, just(listing, landing), just(listing, batch),
                          .queue = KERNEL_QUEUE});
    add(listing, (Action){ACTION_PREFETCH, tick, device, .writes = just(listing, staged)});
    add(listing, (Action){ACTION_LAND, tick, device, just(listing, staged), just(listing, landing),
                          .queue = UPLOAD_QUEUE});
}

static void add_start(const Listing *listing, NodeId tick, int device)
{
    Binding *binding = listing->binding;
    const Block *block = &binding->plan->block;
    OperandVec scalars = {0};
    for (NodeId id = 0; id < block->nodes.count; id++) {
        const Node *node = &block->nodes.items[id];
        if (is_fed_by_tick(binding->plan, id) && binding->local_device_of[node->place] != NONE) {
            vec_push(listing->arena, &binding->scalars, scalar_fed_by(node));
            vec_push(listing->arena, &scalars, operand_for(binding, node->out.items[0]));
        }
    }
    add(listing, (Action){ACTION_NODE, tick, device, .writes = scalars});
    for (int index = 0; index < binding->local_device_count; index++) {
        if (!is_on_accelerator(binding, index))
            continue;
        Action back = {.device = index};
        stage_together(listing, scalars, &back);
        add_move(listing, (Action){ACTION_MOVE, tick, index, back.writes, back.reads, .queue = KERNEL_QUEUE});
        add_batch(listing, tick, index);
    }
}

static void add_end(const Listing *listing, NodeId tick, int device)
{
    const Binding *binding = listing->binding;
    for (int index = 0; index < binding->local_device_count; index++) {
        if (!is_on_accelerator(binding, index) || !bound_program(binding, index)->nodes.count)
            continue;
        Action finish = {ACTION_FINISH, tick, index, .queue = KERNEL_QUEUE};
        stage_together(listing, listing->reports, &finish);
        add(listing, finish);
    }
    add(listing, (Action){ACTION_NODE, tick, device, .reads = listing->reports});
}

/* An accelerator downloads what the target cannot fetch from it: to a CPU, or else to staging memory. */
static void add_copy(const Listing *listing, NodeId id, int device)
{
    const Binding *binding = listing->binding;
    const Node *node = &binding->plan->block.nodes.items[id];
    const Device *target = &binding->local_devices[device].device;
    Action fetch = {ACTION_MOVE, id, device, .queue = UPLOAD_QUEUE};
    for (int index = 0; index < binding->local_device_count; index++) {
        const Device *source = &binding->local_devices[index].device;
        Action download = {ACTION_MOVE, id, index, .queue = DOWNLOAD_QUEUE};
        for (int k = 0; k < node->in.count; k++) {
            Operand from = operand_for(binding, node->in.items[k]),
                    to = operand_for(binding, node->out.items[k]);
            if (from.device != index)
                continue;
            if (!is_accelerator(source) || (is_accelerator(target) && copies_directly(source, target))) {
                add_pair(listing, &fetch, from, to);
            } else if (!is_accelerator(target)) {
                add_pair(listing, &download, from, to);
            } else {
                Operand staged = staging_for(binding, from);
                add_pair(listing, &download, from, staged);
                add_pair(listing, &fetch, staged, to);
            }
        }
        add_move(listing, download);
    }
    add_move(listing, fetch);
}

/* `written` is what the host gives it: the node's results, or an input's bytes. */
static void add_host_work(const Listing *listing, NodeId id, int device, OperandVec written)
{
    const Binding *binding = listing->binding;
    Action work = {ACTION_NODE, id, device, .writes = written};
    Action download = {ACTION_MOVE, id, device, .queue = DOWNLOAD_QUEUE};
    Action upload = {ACTION_MOVE, id, device, .queue = UPLOAD_QUEUE};
    vec_each (const int, value, binding->plan->block.nodes.items[id].in)
        vec_push(listing->arena, &work.reads, operand_for(binding, *value));
    if (is_on_accelerator(binding, device)) {
        vec_each (Operand, operand, work.reads) {
            add_pair(listing, &download, *operand, staging_for(binding, *operand));
            *operand = vec_last(download.writes);
        }
        vec_each (Operand, operand, work.writes) {
            add_pair(listing, &upload, staging_for(binding, *operand), *operand);
            *operand = vec_last(upload.reads);
        }
    }
    add_move(listing, download);
    add(listing, work);
    add_move(listing, upload);
}

/* False if the node is not the device's next arrival. */
static bool add_arrival(const Listing *listing, NodeId id, int device)
{
    const Arrivals *arrivals =
        &listing->binding->local_devices[device].arrivals[listing->binding->plan->kind];
    int *next = &listing->next_arrival[device];
    if (*next == arrivals->inputs.count || arrivals->inputs.items[*next].node != id)
        return false;
    const Arrival *arrival = &arrivals->inputs.items[(*next)++];
    if (!arrival->is_prefetched)
        add_host_work(listing, id, device, just(listing, (Operand){device, arrival->buffer, arrival->bytes}));
    if (arrival->unpack)
        add(listing, (Action){ACTION_KERNEL, id, device, .kernel = arrival->unpack});
    return true;
}

static void add_collective(const Listing *listing, NodeId id, int device)
{
    const Node *node = &listing->binding->plan->block.nodes.items[id];
    Action action = {ACTION_COLLECTIVE, id, device, .queue = COLLECTIVE_QUEUE};
    vec_each (const int, value, node->in)
        vec_push(listing->arena, &action.reads, operand_for(listing->binding, *value));
    vec_each (const int, value, node->out)
        vec_push(listing->arena, &action.writes, operand_for(listing->binding, *value));
    add(listing, action);
}

static void add_engine_node(Listing *listing, NodeId id, int device)
{
    const Node *node = &listing->binding->plan->block.nodes.items[id];
    if (node->op == &op_source_tick) {
        add_start(listing, id, device);
    } else if (node->op == &op_sink_tick) {
        add_end(listing, id, device);
    } else if (node->op == &op_copy) {
        add_copy(listing, id, device);
    } else if (op_is_collective(node->op)) {
        add_collective(listing, id, device);
    } else if (is_report(node)) {
        vec_push(listing->arena, &listing->reports, operand_for(listing->binding, node->in.items[0]));
    } else if (!is_fed_by_tick(listing->binding->plan, id) && !add_arrival(listing, id, device)) {
        OperandVec results = {0};
        vec_each (const int, value, node->out)
            vec_push(listing->arena, &results, operand_for(listing->binding, *value));
        add_host_work(listing, id, device, results);
    }
}

/* By root: whether it holds a value, or a kernel reads it. The others are scratch space. */
static const bool *find_tensors(Arena *arena, const Program *program)
{
    bool *is_tensor = arena_new(arena, bool, program->buffers.count);
    size_t offset = 0;
    for (BufferId buffer = 0; buffer < program->block->values.count; buffer++)
        is_tensor[program_root(program, buffer, &offset)] = true;
    vec_each (const Kernel, kernel, program->kernels)
        vec_each (const int, buffer, kernel->reads)
            is_tensor[program_root(program, *buffer, &offset)] = true;
    return is_tensor;
}

/* Scratch space is left out, since a library asks for far more than it touches. */
static size_t kernel_bytes(const Program *program, const Kernel *kernel, const bool *is_tensor)
{
    size_t bytes = 0, offset = 0;
    vec_each (const int, buffer, kernel->reads)
        bytes += buffer_bytes(&program->buffers.items[*buffer]);
    vec_each (const int, buffer, kernel->writes)
        if (is_tensor[program_root(program, *buffer, &offset)])
            bytes += buffer_bytes(&program->buffers.items[*buffer]);
    return bytes;
}

static void count_bytes(Arena *arena, Binding *binding)
{
    const bool **is_tensor = arena_new(arena, const bool *, binding->local_device_count);
    for (int device = 0; device < binding->local_device_count; device++)
        is_tensor[device] = find_tensors(arena, bound_program(binding, device));
    vec_each (Action, action, binding->actions) {
        if (action->kernel)
            action->bytes = kernel_bytes(bound_program(binding, action->device), action->kernel,
                                         is_tensor[action->device]);
        else if (action->kind != ACTION_NODE)
            vec_each (const Operand, operand, action->reads)
                action->bytes += operand->bytes;
    }
}

static void find_loops(Arena *arena, Binding *binding)
{
    const Plan *plan = binding->plan;
    binding->loops.count = 0;
    for (int k = 0, index = 0; k < plan->loop_count; k++) {
        TaskLoop loop = {.count = plan->loops[k].count};
        while (index < binding->actions.count && binding->actions.items[index].node < plan->loops[k].begin)
            index++;
        loop.begin = index;
        while (index < binding->actions.count && binding->actions.items[index].node < plan->loops[k].end)
            index++;
        loop.end = index;
        vec_push(arena, &binding->loops, loop);
    }
}

static void move_back(const Listing *listing, NodeId id, TwinBuffers twins)
{
    const Binding *binding = listing->binding;
    int index = twins.leaving.device;
    const Device *device = &binding->local_devices[index].device;
    Operand from = twins.leaving;
    if (is_accelerator(device) && !copies_directly(device, device)) {
        from = staging_for(binding, from);
        add(listing, (Action){ACTION_MOVE, id, index, just(listing, twins.leaving), just(listing, from),
                              .queue = DOWNLOAD_QUEUE});
    }
    add(listing, (Action){ACTION_MOVE, id, index, just(listing, from), just(listing, twins.entering),
                          .queue = UPLOAD_QUEUE});
}

/* Ends each loop's body with the moves that its twins need. */
static bool close_loops(const Listing *listing, Error *error)
{
    Binding *binding = listing->binding;
    find_loops(listing->arena, binding);
    if (!find_twin_buffers(listing->arena, binding, error))
        return false;
    const Action *actions = binding->actions.items;
    int count = binding->actions.count;
    binding->actions.count = binding->actions.capacity = 0;
    binding->actions.items = NULL;
    for (int index = 0; index < count; index++) {
        add(listing, actions[index]);
        int loop = loop_of_task(binding->loops, index);
        if (loop == NONE || index + 1 < binding->loops.items[loop].end)
            continue;
        vec_each (const TwinBuffers, twins, binding->twins)
            if (twins->loop == loop && twins->is_moved)
                move_back(listing, actions[index].node, *twins);
    }
    find_loops(listing->arena, binding);
    return instance_number(binding->loops, (Instance){binding->actions.count, 0}) <= INT32_MAX ||
           fail(error, STATUS_USAGE,
                "a step would run more than %s tasks on one rank; use fewer microbatches",
                format_count(INT32_MAX).text);
}

bool list_actions(Arena *arena, Binding *binding, Error *error)
{
    const Block *block = &binding->plan->block;
    Listing listing = {arena, binding, arena_new(arena, int, binding->local_device_count),
                       .next_arrival = arena_new(arena, int, binding->local_device_count)};
    for (NodeId id = 0; id < block->nodes.count; id++) {
        for (int device = 0; device < binding->local_device_count; device++) {
            const Program *program = bound_program(binding, device);
            int *next = &listing.next_kernel[device];
            for (; *next < program->kernels.count && program->kernels.items[*next].node <= id; ++*next)
                add(&listing, (Action){ACTION_KERNEL, id, device, .kernel = &program->kernels.items[*next]});
        }
        const Node *node = &block->nodes.items[id];
        if (node->op->role == ROLE_ENGINE && binding->local_device_of[node->place] != NONE)
            add_engine_node(&listing, id, binding->local_device_of[node->place]);
    }
    if (binding->plan->loop_count && !close_loops(&listing, error))
        return false;
    count_bytes(arena, binding);
    return true;
}
