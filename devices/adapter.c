#include "devices/adapter.h"

#include <dfrun/backend.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/scalar.h"
#include "devices/cpu_fallback.h"
#include "devices/plugin_calls.h"
#include "devices/program.h"
#include "graph/decompose.h"

_Static_assert((int)DFRUN_F32 == TYPE_F32 && (int)DFRUN_I32 == TYPE_I32 && (int)DFRUN_F64 == TYPE_F64 &&
                   (int)DFRUN_MAX_RANK == MAX_RANK,
               "plugins see the graph's own types and shapes");

/* A plugin queues only kernels: its transfers are done when they return. */
struct Fence {
    Context *context;
    bool is_timed;
    bool follows_kernels; /* that may still be running */
    DfrunEvent *event;    /* in that case */
    double passed_at;     /* of a timed one */
};

/* What Kernel.code points to. */
typedef struct {
    IntVec in, out;        /* BufferIds */
    void *code;            /* the plugin's; NULL if it declined the op */
    CpuFallback *fallback; /* in that case */
    BufferId scratch;
    DfrunRegion *regions; /* the inputs', then the outputs' */
    const Value *stored,
        *result; /* of an `assign` from 16 bits, which has none of the above but its buffers */
} PreparedOp;

/* Plugins know no type of 16 bits, so the host copies and widens such weights, a piece at a time. */
enum { PIECE_ELEMENTS = 1 << 18 };
typedef struct {
    uint8_t stored[2 * PIECE_ELEMENTS];
    float widened[PIECE_ELEMENTS];
} StoredPiece;

typedef struct {
    Arena arena;
    const DfrunBackend *plugin;
    DfrunDevice *device;
    bool allows_bf16;
    pthread_mutex_t transfer_lock;
    VEC(PreparedOp) prepared_ops; /* to be freed */
    VEC(Fence *) fences;
    Fence *drained;     /* for transfers that must follow the kernels */
    Context *cpu;       /* for fallbacks */
    StoredPiece *piece; /* made when first needed */
} Adapter;

static Adapter *adapter_of(Context *context)
{
    return (Adapter *)context;
}

/* Calls one of the plugin's functions that take the device first and an error last. The caller declares a
 * DfrunError `reason`. */
#define CALL_PLUGIN(adapter, function, error, ...)                                                           \
    check_plugin(                                                                                            \
        (reason.text[0] = '\0', (adapter)->plugin->function((adapter)->device, __VA_ARGS__, &reason)),       \
        &reason, error)

static Fence *new_fence(Context *context, bool is_timed)
{
    Adapter *adapter = adapter_of(context);
    Fence *fence = arena_copy(&adapter->arena, &(Fence){context, is_timed}, sizeof *fence);
    vec_push(&adapter->arena, &adapter->fences, fence);
    return fence;
}

static Context *open_device(const DeviceOptions *options, Error *error)
{
    DfrunError reason = {""};
    DfrunDevice *device = options->plugin->open(options->index, &reason);
    if (!check_plugin(device, &reason, error))
        return NULL;
    Adapter *adapter = allocate(1, sizeof *adapter);
    adapter->plugin = options->plugin;
    adapter->device = device;
    adapter->allows_bf16 = options->allows_bf16;
    pthread_mutex_init(&adapter->transfer_lock, NULL);
    adapter->drained = new_fence((Context *)adapter, false);
    return (Context *)adapter;
}

static void close_device(Context *context)
{
    Adapter *adapter = adapter_of(context);
    vec_each (const PreparedOp, prepared, adapter->prepared_ops) {
        if (prepared->fallback)
            cpu_fallback_free(prepared->fallback);
        else if (adapter->plugin->discard)
            adapter->plugin->discard(adapter->device, prepared->code);
    }
    vec_each (Fence *, fence, adapter->fences)
        if ((*fence)->event)
            adapter->plugin->release_event(adapter->device, (*fence)->event);
    if (adapter->cpu)
        cpu_backend.close(adapter->cpu);
    adapter->plugin->close(adapter->device);
    arena_free(&adapter->arena);
    free(adapter);
}

static Memory *allocate_memory(Context *context, size_t bytes, Error *error)
{
    const Adapter *adapter = adapter_of(context);
    DfrunError reason = {""};
    return check_allocation(adapter->plugin->allocate(adapter->device, bytes, &reason), bytes, &reason,
                            error);
}

static void release_memory(Context *context, Memory *memory)
{
    adapter_of(context)->plugin->release(adapter_of(context)->device, (DfrunMemory *)memory);
}

static void *allocate_staging(Context *context, size_t bytes, Error *error)
{
    (void)context;
    void *staging = calloc(bytes, 1);
    if (!staging)
        error_set(error, STATUS_DEVICE,
                  "cannot allocate %s of host memory for its transfers; lower batch_size",
                  format_bytes((double)bytes).text);
    return staging;
}

static void release_staging(Context *context, void *bytes)
{
    (void)context;
    free(bytes);
}

static bool await_fence(Context *context, Fence *fence, Error *error)
{
    DfrunError reason;
    return !fence->follows_kernels || CALL_PLUGIN(adapter_of(context), wait, error, fence->event);
}

/* A plugin has no clock, so the host waits at a timed fence and reads its own. */
static bool place_fence(Context *context, DeviceQueue queue, Fence *fence, Error *error)
{
    const Adapter *adapter = adapter_of(context);
    DfrunError reason;
    fence->follows_kernels = queue == KERNEL_QUEUE && adapter->plugin->record && adapter->plugin->wait;
    if (fence->follows_kernels && !CALL_PLUGIN(adapter, record, error, &fence->event))
        return false;
    if (!fence->is_timed)
        return true;
    bool ok = await_fence(context, fence, error);
    fence->passed_at = now_seconds();
    return ok;
}

static bool queue_wait(Context *context, DeviceQueue queue, Fence *fence, Error *error)
{
    (void)context, (void)queue;
    return await_fence(fence->context, fence, error);
}

static bool seconds_between(Context *context, Fence *first, Fence *second, double *seconds, Error *error)
{
    (void)context, (void)error;
    *seconds = second->passed_at - first->passed_at;
    return true;
}

/* Blocks until the queue is empty. */
static bool await_turn(Context *context, DeviceQueue queue, Error *error)
{
    Fence *drained = adapter_of(context)->drained;
    return queue != KERNEL_QUEUE ||
           (place_fence(context, queue, drained, error) && await_fence(context, drained, error));
}

static bool write_memory(Context *context, DeviceQueue queue, Region to, const void *from, size_t bytes,
                         Error *error)
{
    if (!await_turn(context, queue, error))
        return false;
    Adapter *adapter = adapter_of(context);
    DfrunError reason;
    pthread_mutex_lock(&adapter->transfer_lock);
    bool ok = CALL_PLUGIN(adapter, write, error, plugin_region(to), from, bytes);
    pthread_mutex_unlock(&adapter->transfer_lock);
    return ok;
}

static bool read_memory(Context *context, DeviceQueue queue, void *to, Region from, size_t bytes,
                        Error *error)
{
    if (!await_turn(context, queue, error))
        return false;
    Adapter *adapter = adapter_of(context);
    DfrunError reason;
    pthread_mutex_lock(&adapter->transfer_lock);
    bool ok = CALL_PLUGIN(adapter, read, error, to, plugin_region(from), bytes);
    pthread_mutex_unlock(&adapter->transfer_lock);
    return ok;
}

static bool copy_memory(Context *context, DeviceQueue queue, Region to, Context *source_context, Region from,
                        size_t bytes, Error *error)
{
    if (!await_turn(context, queue, error))
        return false;
    Adapter *adapter = adapter_of(context), *source = adapter_of(source_context);
    /* Locks are taken in the order of their addresses, so that opposite copies cannot deadlock. */
    Adapter *first = (uintptr_t)adapter < (uintptr_t)source ? adapter : source;
    Adapter *second = first == adapter ? source : adapter;
    DfrunError reason;
    pthread_mutex_lock(&first->transfer_lock);
    if (adapter != source)
        pthread_mutex_lock(&second->transfer_lock);
    bool ok =
        CALL_PLUGIN(adapter, copy, error, plugin_region(to), source->device, plugin_region(from), bytes);
    pthread_mutex_unlock(&adapter->transfer_lock);
    if (adapter != source)
        pthread_mutex_unlock(&source->transfer_lock);
    return ok;
}

static const DfrunTensor *describe_values(Arena *arena, const Block *block, IntVec ids)
{
    DfrunTensor *tensors = arena_new(arena, DfrunTensor, ids.count);
    for (int k = 0; k < ids.count; k++) {
        const Value *value = &block->values.items[ids.items[k]];
        tensors[k] = (DfrunTensor){(DfrunType)value->type, .rank = value->shape.rank};
        memcpy(tensors[k].dims, value->shape.dims, (size_t)value->shape.rank * sizeof *tensors->dims);
    }
    return tensors;
}

static const DfrunNode *describe_node(Adapter *adapter, const Block *block, const Node *node)
{
    Arena *arena = &adapter->arena;
    const Op *op = node->op;
    DfrunAttribute *attributes = arena_new(arena, DfrunAttribute, op->attribute_count);
    for (int k = 0; k < op->attribute_count; k++)
        attributes[k] =
            (DfrunAttribute){op->attributes[k].name, node->settings[k].count, node->settings[k].numbers};
    DfrunNode described = {op->name,
                           describe_values(arena, block, node->in),
                           describe_values(arena, block, node->out),
                           attributes,
                           node->in.count,
                           node->out.count,
                           op->attribute_count,
                           node->first_row,
                           adapter->allows_bf16};
    return arena_copy(arena, &described, sizeof described);
}

static bool make_cpu_fallback(Adapter *adapter, const Block *block, const Node *node, PreparedOp *prepared,
                              Error *error)
{
    static int any_cpu;
    if (!adapter->cpu)
        adapter->cpu = cpu_backend.open(&(DeviceOptions){.cpus = {&any_cpu, 1, 0}}, error);
    if (!adapter->cpu)
        return false;
    prepared->fallback = cpu_fallback_make(adapter->cpu, block, node, error);
    return prepared->fallback != NULL;
}

/* A node of the program, or a part of its decomposition. */
typedef struct {
    NodeId id;          /* of the program's node */
    const Block *block; /* that has this node's values */
    const Node *node;
    IntVec in, out; /* their buffers, in the program's arena */
} Work;

static bool add_kernel(Adapter *adapter, Program *program, Work work, DfrunKernel compiled, Error *error)
{
    Arena *arena = program->arena;
    PreparedOp *prepared = arena_new(arena, PreparedOp, 1);
    *prepared =
        (PreparedOp){work.in, work.out, compiled.code,
                     NULL,    NONE,     arena_new(arena, DfrunRegion, work.in.count + work.out.count)};
    if (!compiled.code && !make_cpu_fallback(adapter, work.block, work.node, prepared, error))
        return false;
    vec_push(&adapter->arena, &adapter->prepared_ops, *prepared);
    const char *method = CPU_FALLBACK_METHOD;
    if (compiled.code)
        method = arena_string(arena, compiled.method ? compiled.method : "");
    Kernel kernel = {.node = work.id,
                     .name = program->block->nodes.items[work.id].op->name,
                     .method = method,
                     .flops = node_flops(work.block, work.node),
                     .reads = work.in,
                     .writes = ints_copy(arena, work.out.items, work.out.count),
                     .may_overwrite = NONE,
                     .code = prepared};
    if (compiled.code && compiled.scratch_bytes) {
        prepared->scratch = program_add_buffer(program, compiled.scratch_bytes);
        vec_push(arena, &kernel.writes, prepared->scratch);
    }
    if (compiled.code && compiled.works_in_place && work.in.count &&
        program_may_overwrite(program, work.out.items[0], work.in.items[0]))
        kernel.may_overwrite = work.in.items[0];
    vec_push(arena, &program->kernels, kernel);
    return true;
}

static void add_stored_assign(Adapter *adapter, Program *program, NodeId id)
{
    const Node *node = &program->block->nodes.items[id];
    PreparedOp *prepared = arena_new(program->arena, PreparedOp, 1);
    *prepared = (PreparedOp){node->in, node->out, .stored = node_input(program->block, node, 0),
                             .result = node_output(program->block, node, 0)};
    if (!adapter->piece)
        adapter->piece = arena_new(&adapter->arena, StoredPiece, 1);
    vec_push(program->arena, &program->kernels,
             (Kernel){id, node->op->name, CPU_FALLBACK_METHOD, .reads = node->in, .writes = node->out,
                      .may_overwrite = NONE, .code = prepared});
}

static bool compile_work(Adapter *adapter, Program *program, Work work, Error *error);

static IntVec buffers_of(Program *program, IntVec values, const BufferId *buffers)
{
    IntVec list = ints_copy(program->arena, values.items, values.count);
    vec_each (int, id, list)
        *id = buffers[*id];
    return list;
}

/* The first `operands` values are the node's own. Attention's parts, for one, grow with the square of them.
 */
static bool needs_far_more_memory(const Block *parts, int operands)
{
    enum { MOST_GROWTH = 4 };
    double own = 0;
    for (ValueId id = 0; id < parts->values.count; id++) {
        double bytes = (double)value_bytes(&parts->values.items[id]);
        if (id < operands)
            own += bytes;
        else if (bytes > MOST_GROWTH * own)
            return true;
    }
    return false;
}

/* The parts live as long as the device, as a plugin expects of what it is shown. */
static bool compile_decomposition(Adapter *adapter, Program *program, Work work, Error *error)
{
    Block parts = {.arena = &adapter->arena};
    Builder builder = builder_make(&parts, NULL);
    Node node = node_copied_to(&parts, work.block, work.node);
    int operands = parts.values.count;
    emit_decomposition(&builder, node);
    if (cpu_has_kernel(work.node) && needs_far_more_memory(&parts, operands))
        return add_kernel(adapter, program, work, (DfrunKernel){0}, error);
    BufferId *buffers = arena_indices(&adapter->arena, parts.values.count);
    for (int k = 0; k < node.in.count; k++)
        buffers[node.in.items[k]] = work.in.items[k];
    for (int k = 0; k < node.out.count; k++)
        buffers[node.out.items[k]] = work.out.items[k];
    for (ValueId id = 0; id < parts.values.count; id++)
        if (buffers[id] == NONE)
            buffers[id] = program_add_buffer(program, value_bytes(&parts.values.items[id]));
    vec_each (const Node, part, parts.nodes) {
        Work piece = {work.id, &parts, part, buffers_of(program, part->in, buffers),
                      buffers_of(program, part->out, buffers)};
        if (!compile_work(adapter, program, piece, error))
            return false;
    }
    return true;
}

/* A plugin that declines an op is offered its decomposition. The CPU runs what is left. */
static bool compile_work(Adapter *adapter, Program *program, Work work, Error *error)
{
    if (work.node->op->keeps_bytes) {
        if (program_alias(program, work.out.items[0], work.in.items[0]))
            return true;
        Node *copy = arena_copy(program->arena, work.node, sizeof *copy);
        copy->op = &op_assign;
        work.node = copy;
    }
    DfrunError reason;
    DfrunKernel compiled = {0};
    if (!CALL_PLUGIN(adapter, prepare, error, describe_node(adapter, work.block, work.node), &compiled))
        return false;
    if (!compiled.code && node_decomposes(work.node))
        return compile_decomposition(adapter, program, work, error);
    return add_kernel(adapter, program, work, compiled, error);
}

static bool compile(Context *context, Program *program, Error *error)
{
    vec_each (const int, id, program->nodes) {
        const Node *node = &program->block->nodes.items[*id];
        if (node->op == &op_assign && is_16_bit(node_input(program->block, node, 0)->type)) {
            add_stored_assign(adapter_of(context), program, *id);
            continue;
        }
        if (node->op->role == ROLE_ENGINE ||
            compile_work(adapter_of(context), program, (Work){*id, program->block, node, node->in, node->out},
                         error))
            continue;
        error_add_line(error, "in %s of '%s'", node->op->name, node->name ? node->name : "the step");
        return false;
    }
    return true;
}

/* Waits for the queued kernels, copies the inputs to the host, and copies the outputs back. */
static bool run_cpu_fallback(Context *context, const PreparedOp *prepared, const Region *regions,
                             Error *error)
{
    if (!await_turn(context, KERNEL_QUEUE, error))
        return false;
    for (int k = 0; k < prepared->in.count; k++) {
        HostBytes host = cpu_fallback_operand(prepared->fallback, false, k);
        if (!read_memory(context, DOWNLOAD_QUEUE, host.address, regions[prepared->in.items[k]], host.size,
                         error))
            return false;
    }
    bool ok = cpu_fallback_run(prepared->fallback, error);
    for (int k = 0; ok && k < prepared->out.count; k++) {
        HostBytes host = cpu_fallback_operand(prepared->fallback, true, k);
        ok = write_memory(context, UPLOAD_QUEUE, regions[prepared->out.items[k]], host.address, host.size,
                          error);
    }
    return ok;
}

static bool run_stored_assign(Context *context, const PreparedOp *prepared, const Region *regions,
                              Error *error)
{
    StoredPiece *piece = adapter_of(context)->piece;
    Region from = regions[prepared->in.items[0]], to = regions[prepared->out.items[0]];
    ElementType type = prepared->stored->type, result_type = prepared->result->type;
    Scalars scalars = {type == TYPE_BF16 ? SCALAR_BF16 : SCALAR_F16, piece->stored};
    const void *result = result_type == type ? (void *)piece->stored : piece->widened;
    if (!await_turn(context, KERNEL_QUEUE, error))
        return false;
    for (int64_t left = shape_elements(prepared->stored->shape); left > 0; left -= PIECE_ELEMENTS) {
        size_t count = (size_t)min_i64(left, PIECE_ELEMENTS);
        if (!read_memory(context, DOWNLOAD_QUEUE, piece->stored, from, count * type_size(type), error))
            return false;
        if (result_type != type)
            scalars_to_floats(scalars, 0, (int64_t)count, piece->widened);
        if (!write_memory(context, UPLOAD_QUEUE, to, result, count * type_size(result_type), error))
            return false;
        from.offset += count * type_size(type);
        to.offset += count * type_size(result_type);
    }
    return true;
}

static bool launch(Context *context, const Kernel *kernel, const Region *regions, Error *error)
{
    const PreparedOp *prepared = kernel->code;
    if (prepared->stored)
        return run_stored_assign(context, prepared, regions, error);
    if (prepared->fallback)
        return run_cpu_fallback(context, prepared, regions, error);
    IntVec in = prepared->in, out = prepared->out;
    DfrunRegion *inputs = prepared->regions, *outputs = prepared->regions + in.count;
    for (int k = 0; k < in.count; k++)
        inputs[k] = plugin_region(regions[in.items[k]]);
    for (int k = 0; k < out.count; k++)
        outputs[k] = plugin_region(regions[out.items[k]]);
    DfrunOperands operands = {.inputs = inputs, .outputs = outputs};
    if (prepared->scratch != NONE)
        operands.scratch = plugin_region(regions[prepared->scratch]);
    DfrunError reason;
    return CALL_PLUGIN(adapter_of(context), launch, error, prepared->code, &operands);
}

const Backend plugin_adapter = {
    .open = open_device,
    .close = close_device,
    .allocate = allocate_memory,
    .release = release_memory,
    .compile = compile,
    .launch = launch,
    .allocate_staging = allocate_staging,
    .release_staging = release_staging,
    .write = write_memory,
    .read = read_memory,
    .copy = copy_memory,
    .place_fence = place_fence,
    .queue_wait = queue_wait,
    .new_fence = new_fence,
    .await_fence = await_fence,
    .seconds_between = seconds_between,
};
