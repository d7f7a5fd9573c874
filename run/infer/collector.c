#include "run/infer/collector.h"

#include <string.h>

double collector_bytes(const Setup *setup, IntVec outputs)
{
    double bytes = 0;
    vec_each (const int, output, outputs)
        bytes += COLLECTED_BATCHES * (double)value_bytes(&setup->net->block.values.items[*output]);
    return bytes;
}

Collector collector_make(Setup *setup, IntVec outputs)
{
    Arena *arena = &setup->arena;
    Collector collector = {setup, outputs, arena_new(arena, size_t, outputs.count),
                           arena_new(arena, char *, outputs.count)};
    for (int k = 0; k < outputs.count; k++) {
        size_t bytes = value_bytes(&setup->net->block.values.items[outputs.items[k]]);
        collector.row_bytes[k] = bytes / (size_t)setup->net->rows;
        collector.rows[k] = arena_allocate(arena, COLLECTED_BATCHES, bytes);
    }
    return collector;
}

void *collected_row(const Collector *collector, int output, int64_t batch, int64_t row)
{
    int64_t first_row = batch % COLLECTED_BATCHES * collector->setup->net->rows;
    return collector->rows[output] + (size_t)(first_row + row) * collector->row_bytes[output];
}

static void fill_state(void *context, const Node *input, void *destination, size_t bytes)
{
    fill_from_weights(((Collector *)context)->setup, input, destination, bytes);
}

void collector_take(void *context, const StepOrder *order, const Node *output, const void *source,
                    size_t bytes)
{
    memcpy(collected_row(context, (int)node_int(output, "index"), order->batch, output->first_row), source,
           bytes);
}

Host collector_host(Collector *collector)
{
    return (Host){fill_state, collector_take, collector};
}
