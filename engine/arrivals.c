/* Decides how an accelerator gets each input of data: as bytes or as it is, and a step ahead or in its turn.
 */
#include "devices/program.h"
#include "engine/binding.h"
#include "graph/ops/ops.h"

/* What is prefetched is on the device twice, and all at once. So that microbatches still bound the memory,
 * those after the first come ahead only up to this size, and this share of the largest block. With
 * loops, which read other rows in each iteration, none of those do. */
enum { MOST_PREFETCHED_BYTES = 256 << 20, PREFETCHED_SHARE = 32 };

static bool may_prefetch(const LocalDevice *local_device, const Plan *plan, const Node *node,
                         size_t batch_bytes)
{
    size_t most = local_device->limits.most_bytes;
    if (node->microbatch <= 0)
        return batch_bytes <= most;
    return !plan->loop_count && batch_bytes <= MOST_PREFETCHED_BYTES &&
           batch_bytes <= most / PREFETCHED_SHARE;
}

static bool take_as_bytes(const Device *device, Program *program, const ByteTable *table, Arrival *arrival,
                          Error *error)
{
    arrival->bytes /= sizeof(float);
    arrival->buffer = program_add_buffer(program, arrival->bytes);
    Kernel *unpack = arena_new(program->arena, Kernel, 1);
    arrival->unpack = unpack;
    PackedInput input = {arrival->node, arrival->buffer, table->channels, table->channel_size, table->values};
    return device->backend->compile_unpack(device->context, program, input, unpack, error);
}

static void prefetch_what_fits(const LocalDevice *local_device, const Plan *plan, Program *program,
                               Arrivals *arrivals, StateLayout *landing)
{
    BufferId batch = program_add_buffer(program, 0);
    vec_each (Arrival, arrival, arrivals->inputs) {
        size_t bytes = program->buffers.items[batch].bytes + ACCELERATOR_ALIGNMENT + arrival->bytes;
        arrival->is_prefetched =
            may_prefetch(local_device, plan, &plan->block.nodes.items[arrival->node], bytes);
        if (arrival->is_prefetched)
            program_pack(program, batch, arrival->buffer, ACCELERATOR_ALIGNMENT);
    }
    size_t bytes = program->buffers.items[batch].bytes;
    if (!bytes)
        return;
    arrivals->batch = batch;
    arrivals->landing = program_add_buffer(program, bytes);
    vec_last(program->buffers).state = landing;
    landing->bytes = bytes > landing->bytes ? bytes : landing->bytes;
}

bool plan_arrivals(LocalDevice *local_device, const Plan *plan, const BatchSource *source, void *batches,
                   StateLayout *landing, Error *error)
{
    Program *program = &local_device->programs[plan->kind];
    Arrivals *arrivals = &local_device->arrivals[plan->kind];
    *arrivals = (Arrivals){.batch = NONE, .landing = NONE};
    if (!local_device->device.backend->compile_unpack)
        return true;
    vec_each (const int, id, program->nodes) {
        const Node *node = &plan->block.nodes.items[*id];
        if (node->op != &op_input || node_int(node, "from") != FEED_DATA)
            continue;
        const Value *value = node_output(&plan->block, node, 0);
        Arrival arrival = {*id, node->out.items[0], value_bytes(value)};
        const Buffer *buffer = &program->buffers.items[arrival.buffer];
        if (buffer->state || buffer->base != NONE || !arrival.bytes)
            continue;
        const ByteTable *table = source->byte_table(batches, plan->kind, rows_fed_by(plan, node).input);
        if (table && value->type == TYPE_F32 &&
            !take_as_bytes(&local_device->device, program, table, &arrival, error))
            return false;
        vec_push(program->arena, &arrivals->inputs, arrival);
    }
    prefetch_what_fits(local_device, plan, program, arrivals, landing);
    return true;
}
