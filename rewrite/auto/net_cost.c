#include "rewrite/auto/net_cost.h"

#include <math.h>

#include "graph/ops/collectives.h"

/* A batch norm may refuse a single one. */
enum { MINIATURE_ROWS = 2 };

static void layer_cost_add(LayerCost *sum, const LayerCost *term, double factor)
{
    op_cost_add_times(&sum->for_row, term->for_row, factor);
    op_cost_add_times(&sum->for_microbatch, term->for_microbatch, factor);
    op_cost_add_times(&sum->for_step, term->for_step, factor);
    sum->state_bytes += factor * term->state_bytes;
    sum->gathered_bytes += factor * term->gathered_bytes;
    sum->trained_bytes += factor * term->trained_bytes;
    sum->moment_bytes += factor * term->moment_bytes;
    sum->tied_bytes += factor * term->tied_bytes;
    sum->saved_bytes += factor * term->saved_bytes;
    sum->received_bytes += factor * term->received_bytes;
    sum->receptions += factor * term->receptions;
    sum->all_reduces += factor * term->all_reduces;
}

LayerCost cost_of_segments(const CostTable *table, int begin, int end)
{
    LayerCost cost = table->before[end];
    layer_cost_add(&cost, &table->before[begin], -1);
    return cost;
}

static LayerPeaks higher_peaks(LayerPeaks a, LayerPeaks b)
{
    return (LayerPeaks){fmax(a.transient_bytes, b.transient_bytes), fmax(a.tensor_bytes, b.tensor_bytes)};
}

LayerPeaks peaks_of_segments(const CostTable *table, int begin, int end)
{
    int level = ilogb(end - begin);
    return higher_peaks(table->peaks[level][begin], table->peaks[level][end - (1 << level)]);
}

OpCost microbatch_work(const LayerCost *cost, double rows)
{
    OpCost work = cost->for_microbatch;
    op_cost_add_times(&work, cost->for_row, rows);
    return with_cached_bytes(work);
}

bool plan_mixes_rows(const Plan *plan)
{
    vec_each (const Value, value, plan->block.values)
        if (value->kind == VALUE_MICROBATCH_SUM)
            return true;
    return false;
}

typedef struct {
    Arena *scratch;
    const NetCost *net_cost;
    const Blueprint *blueprint;
    const Block *block;
    PlaceId place; /* of the first member */
    double rows;
    /* By segment: */
    LayerCost *costs;
    LayerPeaks *peaks;
} Miniature;

/* NONE for the work of other members, and of pinned layers. */
static int segment_of_node(const Miniature *miniature, const Node *node)
{
    int layer = node->layer;
    if (layer == NONE && node->state != NONE)
        layer = miniature->blueprint->state.items[node->state].layer;
    return layer == NONE || node->place != miniature->place ? NONE : miniature->net_cost->segment_of[layer];
}

static double bytes_received(const Miniature *miniature, const Node *node)
{
    if (op_is_collective(node->op))
        return collective_traffic(miniature->block, node);
    double bytes = 0;
    for (int k = 0; miniature->blueprint->set_size > 1 && k < node->in.count; k++)
        if (node_input(miniature->block, node, k)->place != node->place)
            bytes += (double)value_bytes(node_input(miniature->block, node, k));
    return bytes;
}

static void add_work(const Miniature *miniature, const Node *node, LayerCost *cost)
{
    const Block *block = miniature->block;
    OpCost work = node_cost(block, node);
    double bytes = work.amounts[WORK_CACHED_BYTES] + work.amounts[WORK_MEMORY_BYTES], row_bytes = 0;
    work.amounts[WORK_CACHED_BYTES] = 0;
    work.amounts[WORK_MEMORY_BYTES] = bytes;
    if (node->state != NONE || node->phase == PHASE_UPDATE) {
        op_cost_add(&cost->for_step, work);
        return;
    }
    for (int k = 0; k < node->in.count + node->out.count; k++) {
        const Value *value =
            k < node->in.count ? node_input(block, node, k) : node_output(block, node, k - node->in.count);
        row_bytes += value->kind == VALUE_ROWS || node->within ? (double)value_bytes(value) : 0;
        cost->all_reduces += k >= node->in.count && value->kind == VALUE_MICROBATCH_SUM &&
                             miniature->blueprint->recipe->sync_batch_norm;
    }
    OpCost fixed = {0};
    fixed.amounts[WORK_LAUNCHES] = work.amounts[WORK_LAUNCHES];
    fixed.amounts[WORK_MEMORY_BYTES] = fmax(bytes - row_bytes, 0);
    op_cost_add(&cost->for_microbatch, fixed);
    op_cost_add_times(&work, fixed, -1);
    op_cost_add_times(&cost->for_row, work, 1 / miniature->rows);
    double received = bytes_received(miniature, node);
    cost->received_bytes += row_bytes > 0 || op_is_collective(node->op) ? received / miniature->rows : 0;
    cost->receptions += received > 0;
}

typedef struct {
    NodeId writer, last_reader;
    double bytes;
} Buffer;

/* By value. Those that only show another's bytes, or have no rows, get none. */
static const Buffer *find_buffers(const Miniature *miniature)
{
    const Block *block = miniature->block;
    Buffer *buffers = arena_new(miniature->scratch, Buffer, block->values.count);
    ValueId *storage = arena_new(miniature->scratch, ValueId, block->values.count);
    for (ValueId id = 0; id < block->values.count; id++)
        storage[id] = id;
    for (NodeId id = 0; id < block->nodes.count; id++) {
        const Node *node = &block->nodes.items[id];
        if (segment_of_node(miniature, node) == NONE)
            continue;
        vec_each (const int, input, node->in)
            buffers[storage[value_root(block, *input)]].last_reader = id;
        if (node->op->keeps_bytes)
            storage[node->out.items[0]] = storage[value_root(block, node->in.items[0])];
        for (int k = 0; !node->op->keeps_bytes && k < node->out.count; k++) {
            ValueId root = value_root(block, node->out.items[k]);
            double bytes = (double)value_bytes(&block->values.items[root]);
            if (block->values.items[root].kind == VALUE_ROWS && !buffers[root].bytes)
                buffers[root] =
                    (Buffer){id, id, bytes * (k ? 1 : 1 + node->op->kept_floats) / miniature->rows};
        }
    }
    return buffers;
}

static void add_activations(const Miniature *miniature)
{
    const Block *block = miniature->block;
    const Node *nodes = block->nodes.items;
    const Buffer *buffers = find_buffers(miniature);
    double *changes = arena_new(miniature->scratch, double, block->nodes.count + 1), transient = 0;
    for (const Buffer *buffer = buffers; buffer < buffers + block->values.count; buffer++) {
        const Node *writer = &nodes[buffer->writer];
        if (!buffer->bytes)
            continue;
        if (writer->phase != PHASE_BACKWARD && nodes[buffer->last_reader].phase == PHASE_BACKWARD) {
            miniature->costs[segment_of_node(miniature, writer)].saved_bytes += buffer->bytes;
        } else {
            changes[buffer->writer] += buffer->bytes;
            changes[buffer->last_reader + 1] -= buffer->bytes;
        }
    }
    for (NodeId id = 0; id < block->nodes.count; id++) {
        int segment = segment_of_node(miniature, &nodes[id]);
        transient += changes[id];
        if (segment != NONE)
            miniature->peaks[segment].transient_bytes =
                fmax(miniature->peaks[segment].transient_bytes, transient);
    }
}

static LayerCost cost_of_tensor(const Miniature *miniature, int state)
{
    const Blueprint *blueprint = miniature->blueprint;
    const StatePlacement *placed = &blueprint->state_placements[state];
    const StatePart *part = placed->parts.items;
    double elements = (double)shape_elements(part->shape);
    double bytes = elements * (double)type_size(blueprint->state.items[state].stored_type);
    bool is_rounded = rounded_slot(blueprint, part->first_slot) != NONE;
    bool trains = miniature->net_cost->request.kind == PLAN_TRAIN && is_trained(blueprint, state);
    bool is_averaged = miniature->net_cost->request.kind == PLAN_TRAIN && placed->average != NONE;
    return (LayerCost){.state_bytes = is_rounded ? 1.5 * bytes : bytes,
                       .gathered_bytes = is_rounded ? bytes / 2 : bytes,
                       .trained_bytes = trains ? bytes : 0,
                       .moment_bytes = bytes * ((trains ? placed->moment_count : 0) + is_averaged)};
}

static void add_state(const Miniature *miniature)
{
    const Net *net = miniature->blueprint->net;
    const bool *is_live = find_live_values(miniature->scratch, net, &net->block);
    int *holder = arena_indices(miniature->scratch, net->state.count); /* the first segment to read it */
    vec_each (const Node, node, net->block.nodes) {
        int segment = miniature->net_cost->segment_of[node->layer];
        for (int k = 0; segment != NONE && any_flagged(is_live, node->out) && k < node->in.count; k++) {
            int state = node_input(&net->block, node, k)->state;
            if (state == NONE || holder[state] == segment ||
                !miniature->blueprint->state_placements[state].parts.count)
                continue;
            LayerCost cost = cost_of_tensor(miniature, state);
            miniature->peaks[segment].tensor_bytes =
                fmax(miniature->peaks[segment].tensor_bytes, fmax(cost.trained_bytes, cost.gathered_bytes));
            if (holder[state] == NONE)
                holder[state] = segment;
            else
                cost = (LayerCost){.tied_bytes = cost.state_bytes + cost.trained_bytes};
            layer_cost_add(&miniature->costs[segment], &cost, 1);
        }
    }
}

static void tabulate(Arena *arena, const Miniature *miniature, CostTable *table)
{
    int count = miniature->net_cost->segments.count, levels = ilogb(count) + 1;
    table->before = arena_new(arena, LayerCost, count + 1);
    for (int k = 0; k < count; k++) {
        table->before[k + 1] = table->before[k];
        layer_cost_add(&table->before[k + 1], &miniature->costs[k], 1);
    }
    LayerPeaks **peaks = table->peaks = arena_new(arena, LayerPeaks *, levels);
    peaks[0] = arena_copy(arena, miniature->peaks, (size_t)count * sizeof(LayerPeaks));
    for (int level = 1; level < levels; level++) {
        peaks[level] = arena_new(arena, LayerPeaks, count);
        for (int k = 0; k + (1 << level) <= count; k++)
            peaks[level][k] = higher_peaks(peaks[level - 1][k], peaks[level - 1][k + (1 << (level - 1))]);
    }
}

static void read_miniature(NetCost *net_cost, const Blueprint *blueprint, const Plan *plan, CostTable *table)
{
    Arena *scratch = blueprint->arena;
    int count = net_cost->segments.count;
    Miniature miniature = {scratch,
                           net_cost,
                           blueprint,
                           &plan->block,
                           blueprint->shares[net_cost->segments.items->first_layer].items->place,
                           (double)blueprint->recipe->batch_size,
                           arena_new(scratch, LayerCost, count),
                           arena_new(scratch, LayerPeaks, count)};
    vec_each (const Node, node, plan->block.nodes) {
        int segment = segment_of_node(&miniature, node);
        table->ops += node->place == miniature.place;
        if (segment != NONE)
            add_work(&miniature, node, &miniature.costs[segment]);
    }
    add_activations(&miniature);
    add_state(&miniature);
    tabulate(net_cost->arena, &miniature, table);
    net_cost->mixes_rows |= plan_mixes_rows(plan);
}

static const CostTable *make_table(NetCost *net_cost, CostKey key, Error *error)
{
    Arena scratch = {0};
    const Placement *given = net_cost->placement;
    Placement placement = {.strategy = STRATEGY_DATA,
                           .pins = given->pins,
                           .ranks = net_cost->open->offered_ranks,
                           .tensor_parallel = key.set_size,
                           .nccl = given->nccl,
                           .recompute =
                               key.recomputes_all ? (Recompute){.mode = RECOMPUTE_ALL} : given->recompute};
    for (int index = 0; index < key.set_size; index++)
        vec_push(&scratch, &placement.devices, (DeviceName){{0, key.kind, index}, .weight = 1});
    Recipe recipe = *net_cost->open->recipe;
    recipe.batch_size = min_i64(recipe.batch_size, MINIATURE_ROWS);
    recipe.microbatches = 1;
    const Blueprint *blueprint = blueprint_make(&scratch, net_cost->open->net, &recipe, &placement, error);
    const Plan *plan = blueprint ? plan_build(blueprint, net_cost->request, STAGE_ROUNDED, error) : NULL;
    CostTable *table = arena_new(net_cost->arena, CostTable, 1);
    *table = (CostTable){key, .is_valid = plan != NULL};
    if (plan)
        read_miniature(net_cost, blueprint, plan, table);
    vec_push(net_cost->arena, &net_cost->tables, table);
    arena_free(&scratch);
    return table->is_valid ? table : NULL;
}

/* A plugin's device is costed as a CPU, to which its layers might otherwise fall back. */
static DeviceKind costed_kind(DeviceKind kind)
{
    return kind_is_shipped(kind) ? kind : DEVICE_CPU;
}

const CostTable *cost_table(NetCost *net_cost, CostKey key)
{
    key.kind = costed_kind(key.kind);
    vec_each (CostTable *, known, net_cost->tables)
        if ((*known)->key.kind == key.kind && (*known)->key.set_size == key.set_size &&
            (*known)->key.recomputes_all == key.recomputes_all)
            return (*known)->is_valid ? *known : NULL;
    Error ignored;
    return make_table(net_cost, key, &ignored);
}

const CostTable *plain_costs(const NetCost *net_cost)
{
    return net_cost->tables.items[0];
}

bool net_cost_open(Arena *arena, const Blueprint *open, const Placement *placement, PlanRequest request,
                   NetCost *net_cost, Error *error)
{
    *net_cost = (NetCost){arena, open, placement, request, .segments = find_segments(arena, open)};
    net_cost->segment_of = segments_by_layer(arena, open, net_cost->segments);
    CostKey key = {costed_kind(open->offered.items->place.kind), .set_size = 1};
    return make_table(net_cost, key, error) != NULL;
}
