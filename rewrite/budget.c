#include "rewrite/budget.h"

#include <math.h>

#include "graph/ops/collectives.h"
#include "graph/schedule/lifetimes.h"
#include "graph/schedule/loops.h"
#include "graph/schedule/slack.h"
#include "rewrite/passes.h"

static void count_flops_and_traffic(const Plan *plan, Budget *budgets)
{
    const Block *block = &plan->block;
    vec_each (const Node, node, block->nodes) {
        double repeats = node_repeats(plan, (NodeId)(node - block->nodes.items));
        budgets[node->place].flops += repeats * node_flops(block, node);
        if (op_is_collective(node->op)) {
            budgets[node->place].sent_bytes += repeats * collective_traffic(block, node);
            budgets[node->place].received_bytes += repeats * collective_traffic(block, node);
        }
        for (int k = 0; k < node->in.count; k++) {
            const Value *source = node_input(block, node, k);
            if (node->op == &op_send || source->place != node->place)
                budgets[source->place].sent_bytes += repeats * (double)value_bytes(source);
        }
        for (int k = 0; k < node->out.count; k++)
            if (node->op == &op_recv ||
                (node->op == &op_copy && node_input(block, node, k)->place != node->place))
                budgets[node->place].received_bytes +=
                    repeats * (double)value_bytes(node_output(block, node, k));
    }
}

typedef enum { USE_OTHER, USE_GRADIENT, USE_ACTIVATION, USE_SAVED, USE_COUNT } Use;

/* One device's working memory. Its clock counts the device's own actions. */
typedef struct {
    VEC(Lifetime) lifetimes;
    VEC(Use) uses; /* likewise */
    int clock;
    int body_begin, body_end; /* by that clock, of the loop that is being traced */
} Workspace;

typedef struct {
    Arena *arena;
    const Plan *plan;
    Workspace *workspaces; /* by place */
    /* By value: */
    ValueId *storage;  /* what holds its bytes: an op that keeps its input's bytes only aliases that */
    int *buffer;       /* of such a storage, in its workspace; NONE for state, and until it is touched */
    bool *is_backward; /* the backward pass wrote it */
    bool *is_blocked;  /* see writes_blocked_image */
    const Node **writers;
    NodeId *last_use;
} Tracing;

static ValueId storage_of(const Tracing *tracing, ValueId id)
{
    return tracing->storage[value_root(&tracing->plan->block, id)];
}

static int add_buffer(Arena *arena, Workspace *workspace, size_t bytes, Use use)
{
    Lifetime lifetime = UNUSED_LIFETIME;
    lifetime.bytes = bytes;
    vec_push(arena, &workspace->lifetimes, lifetime);
    vec_push(arena, &workspace->uses, use);
    return workspace->uses.count - 1;
}

static Use use_of(const Value *value)
{
    if (value->kind == VALUE_ROWS)
        return USE_ACTIVATION;
    return value->kind == VALUE_STEP_SUM ? USE_GRADIENT : USE_OTHER;
}

/* With the slack that the engine gives to transfers. NULL for state. */
static Lifetime *touch(Tracing *tracing, const Node *node, ValueId operand)
{
    ValueId id = storage_of(tracing, operand);
    const Value *value = &tracing->plan->block.values.items[id];
    Workspace *workspace = &tracing->workspaces[value->place];
    if (value->slot != NONE)
        return NULL;
    if (tracing->buffer[id] == NONE) {
        tracing->buffer[id] = add_buffer(tracing->arena, workspace, value_bytes(value), use_of(value));
        tracing->is_backward[id] = node->phase == PHASE_BACKWARD;
    }
    if (node->phase == PHASE_BACKWARD && !tracing->is_backward[id] && value->kind == VALUE_ROWS)
        workspace->uses.items[tracing->buffer[id]] = USE_SAVED;
    bool is_on_accelerator = tracing->plan->places.items[value->place].kind != DEVICE_CPU;
    Lifetime *lifetime = &workspace->lifetimes.items[tracing->buffer[id]];
    Slack slack =
        slack_of(tracing->plan, node, is_on_accelerator && node->op->role == ROLE_ENGINE, lifetime->bytes);
    lifetime_touch(lifetime, (int)max_i64(workspace->clock - slack.before, 0));
    lifetime_touch(lifetime, workspace->clock + slack.after);
    tracing->last_use[id] = (NodeId)(node - tracing->plan->block.nodes.items);
    if (loop_around(tracing->plan, tracing->last_use[id]) && value->place == node->place)
        wrap_slack(lifetime, node, workspace->clock - slack.before, workspace->clock + slack.after,
                   workspace->body_begin, workspace->body_end);
    return lifetime;
}

/* Back ends work in place where an op is memory-bound, and its result has the shape of its first input. The
 * same comes of fusing such an op to the one before it. */
static int donor_for(const Tracing *tracing, const Node *node)
{
    const Block *block = &tracing->plan->block;
    if (node->op->role == ROLE_ENGINE || node->op->flops || !node->in.count ||
        !kind_is_shipped(tracing->plan->places.items[node->place].kind) ||
        !shape_equal(node_input(block, node, 0)->shape, node_output(block, node, 0)->shape))
        return NONE;
    return tracing->buffer[storage_of(tracing, node->in.items[0])];
}

static bool is_alias(const Tracing *tracing, const Node *node)
{
    const Block *block = &tracing->plan->block;
    return node->op->keeps_bytes && node_output(block, node, 0)->base == NONE &&
           block->values.items[storage_of(tracing, node->in.items[0])].slot == NONE;
}

static void trace_read(Tracing *tracing, const Node *node, int index)
{
    const Plan *plan = tracing->plan;
    Workspace *workspace = &tracing->workspaces[node->place];
    ValueId input = node->in.items[index];
    int buffer = tracing->buffer[storage_of(tracing, input)];
    DeviceKind kind = plan->places.items[node->place].kind;
    if (buffer != NONE && is_added_in_place(tracing->writers, node, index, kind))
        workspace->lifetimes.items[buffer].bytes = 0;
    Leftover leftover = leftover_for(&plan->block, tracing->writers, node, index, kind);
    if (!leftover.replaces_input)
        touch(tracing, node, input);
    if (leftover.bytes == 0 || buffer == NONE)
        return;
    Use use = tracing->is_backward[storage_of(tracing, input)] ? USE_ACTIVATION : USE_SAVED;
    int left = add_buffer(tracing->arena, workspace, (size_t)leftover.bytes, use);
    lifetime_touch(&workspace->lifetimes.items[left], workspace->lifetimes.items[buffer].first + 1);
    lifetime_touch(&workspace->lifetimes.items[left], workspace->clock);
}

static void trace_write(Tracing *tracing, const Node *node, int index)
{
    const Block *block = &tracing->plan->block;
    ValueId output = node->out.items[index];
    bool is_new = tracing->buffer[storage_of(tracing, output)] == NONE;
    Lifetime *result = touch(tracing, node, output);
    tracing->writers[output] = node;
    if (!result || !is_new || index > 0)
        return;
    result->donor = donor_for(tracing, node);
    tracing->is_blocked[output] =
        tracing->plan->places.items[node->place].kind == DEVICE_CPU &&
        writes_blocked_image(block, node, node->in.count && tracing->is_blocked[node->in.items[0]]);
    if (tracing->is_blocked[output] && storage_of(tracing, output) == output)
        result->bytes = blocked_image_bytes(node_output(block, node, 0));
}

static void trace_node(Tracing *tracing, const Node *node)
{
    const Plan *plan = tracing->plan;
    if (is_alias(tracing, node)) {
        tracing->storage[node->out.items[0]] = storage_of(tracing, node->in.items[0]);
        return;
    }
    DeviceKind kind = plan->places.items[node->place].kind;
    Workspace *workspace = &tracing->workspaces[node->place];
    workspace->clock++;
    for (int k = 0; k < node->in.count; k++)
        trace_read(tracing, node, k);
    for (int k = 0; k < node->out.count; k++)
        trace_write(tracing, node, k);
    size_t scratch = (size_t)scratch_allowance(&plan->block, node, kind);
    if (scratch) {
        int buffer = add_buffer(tracing->arena, workspace, scratch, USE_OTHER);
        lifetime_touch(&workspace->lifetimes.items[buffer], workspace->clock);
    }
}

static void enter_loop(Tracing *tracing, const PlanLoop *loop)
{
    const Plan *plan = tracing->plan;
    for (Workspace *workspace = tracing->workspaces; workspace < tracing->workspaces + plan->places.count;
         workspace++)
        workspace->body_begin = workspace->body_end = workspace->clock + 1;
    for (NodeId id = loop->begin; id < loop->end; id++) {
        const Node *node = &plan->block.nodes.items[id];
        tracing->workspaces[node->place].body_end += !is_alias(tracing, node);
    }
}

/* As in binding, what dies in a loop's body shares its address with its twin. */
static void pair_twins(Tracing *tracing, const PlanLoop *loop)
{
    const Block *block = &tracing->plan->block;
    const NodeId *twins = find_twins(tracing->arena, tracing->plan, loop);
    for (NodeId id = 0; id < loop->begin; id++) {
        const Node *node = &block->nodes.items[id];
        for (int k = 0; twins[id] != NONE && k < node->out.count; k++) {
            ValueId entering = storage_of(tracing, node->out.items[k]);
            ValueId leaving = storage_of(tracing, block->nodes.items[twins[id]].out.items[k]);
            Lifetime *lifetimes = tracing->workspaces[node->place].lifetimes.items;
            if (tracing->last_use[entering] >= loop->begin && entering != leaving)
                lifetimes[tracing->buffer[entering]].pair = lifetimes[tracing->buffer[leaving]].pair =
                    entering + 1;
        }
    }
}

static void trace_plan(Tracing *tracing)
{
    const Plan *plan = tracing->plan;
    for (NodeId id = 0; id < plan->block.nodes.count; id++) {
        const PlanLoop *loop = loop_around(plan, id);
        if (loop && id == loop->begin)
            enter_loop(tracing, loop);
        trace_node(tracing, &plan->block.nodes.items[id]);
    }
    for (int k = 0; k < plan->loop_count && plan->stage == STAGE_FINAL; k++)
        pair_twins(tracing, &plan->loops[k]);
}

/* After layout, which has shown where a buffer took the place of its donor. */
static void divide_working_memory(const Workspace *workspace, Budget *budget)
{
    Arena arena = {0};
    int end = workspace->clock + EXCHANGE_SLACK + 2;
    double(*changes)[USE_COUNT] = arena_allocate(&arena, (size_t)end, sizeof *changes);
    for (int k = 0; k < workspace->lifetimes.count; k++) {
        const Lifetime *lifetime = &workspace->lifetimes.items[k];
        const Lifetime *donor = lifetime->donor == NONE ? NULL : &workspace->lifetimes.items[lifetime->donor];
        bool is_heir = donor && donor->offset == lifetime->offset;
        changes[lifetime->first + is_heir][workspace->uses.items[k]] += (double)lifetime->bytes;
        changes[lifetime->last + 1][workspace->uses.items[k]] -= (double)lifetime->bytes;
    }
    double live[USE_COUNT] = {0}, most = 0;
    for (int time = 0; time < end; time++) {
        double total = 0;
        for (Use use = 0; use < USE_COUNT; use++)
            total += live[use] += changes[time][use];
        budget->saved_bytes = fmax(budget->saved_bytes, live[USE_SAVED]);
        if (total <= most)
            continue;
        most = total;
        budget->gradient_bytes = live[USE_GRADIENT];
        budget->activation_bytes = live[USE_ACTIVATION] + live[USE_SAVED];
    }
    arena_free(&arena);
}

static void count_memory(const Blueprint *blueprint, const Plan *plan, Budget *budgets)
{
    const Block *block = &plan->block;
    Arena arena = {0};
    int count = block->values.count;
    Tracing tracing = {&arena,
                       plan,
                       arena_new(&arena, Workspace, plan->places.count),
                       .storage = arena_new(&arena, ValueId, count),
                       .buffer = arena_indices(&arena, count),
                       .is_backward = arena_new(&arena, bool, count),
                       .is_blocked = arena_new(&arena, bool, count),
                       .writers = arena_new(&arena, const Node *, count),
                       .last_use = arena_indices(&arena, count)};
    for (ValueId id = 0; id < block->values.count; id++)
        tracing.storage[id] = id;
    trace_plan(&tracing);
    for (ValueId id = 0; id < block->values.count; id++) {
        const Value *value = &block->values.items[id];
        Budget *budget = &budgets[value->place];
        /* A weight takes its room even if only its rounded copy is read. */
        bool is_state = value->slot != NONE && value->base == NONE;
        if (!is_state && tracing.buffer[id] == NONE)
            continue;
        if (!budget->largest || value_bytes(value) > value_bytes(budget->largest))
            budget->largest = value;
        StateRole role = is_state ? blueprint->state.items[value->state].role : STATE_PARAMETER;
        if (role == STATE_MOMENT || role == STATE_AVERAGE)
            budget->optimizer_bytes += (double)value_bytes(value);
        else if (is_state)
            budget->state_bytes += (double)value_bytes(value);
    }
    for (PlaceId place = 0; place < plan->places.count; place++) {
        Workspace *workspace = &tracing.workspaces[place];
        budgets[place].working_bytes =
            (double)lay_out_lifetimes(workspace->lifetimes.items, workspace->lifetimes.count);
        divide_working_memory(workspace, &budgets[place]);
    }
    arena_free(&arena);
}

/* The loader works a few batches ahead, and further with small ones. */
static double loader_bytes(double batch_bytes)
{
    enum { FEWEST_BATCHES = 3, MOST_BATCHES = 16, BYTES_AHEAD = 8 << 20 };
    return fmax(FEWEST_BATCHES * batch_bytes, fmin(MOST_BATCHES * batch_bytes, BYTES_AHEAD));
}

enum { PLANNED_NODE_BYTES = 2 << 10, BOUND_NODE_BYTES = 5 << 10 };
/* Of any process's heap: before binding, and what back ends then add. */
enum { SETUP_BYTES = 8 << 20, BACK_END_BYTES = 6 << 20 };

/* The rest of rank 0's heap is taken for data, which the other ranks open too. It is counted in large steps,
 * so that `check` and a run agree. */
static double data_bytes(const Blueprint *blueprint, const Plan *plan)
{
    double bytes = blueprint->heap_bytes - PLANNED_NODE_BYTES * (double)plan->block.nodes.count;
    return SETUP_BYTES * floor(fmax(bytes, 0) / SETUP_BYTES);
}

double least_process_bytes(void)
{
    return PROGRAM_BYTES + SETUP_BYTES + BACK_END_BYTES;
}

/* By rank: what its process holds besides its devices' memory and its data. Rank 0 has the plans of all. */
static const double *process_bytes(Arena *arena, const Plan *plan)
{
    double *bytes = message_allowances(arena, plan), *batch_bytes = arena_new(arena, double, plan->ranks);
    vec_each (const Node, node, plan->block.nodes) {
        int rank = node_rank(plan, node);
        bytes[rank] += BOUND_NODE_BYTES;
        double repeats = node_repeats(plan, (NodeId)(node - plan->block.nodes.items));
        if (node->op == &op_input && node_int(node, "from") == FEED_DATA)
            batch_bytes[rank] += repeats * (double)value_bytes(node_output(&plan->block, node, 0));
    }
    bytes[0] += PLANNED_NODE_BYTES * (double)plan->block.nodes.count;
    for (int rank = 0; rank < plan->ranks; rank++)
        bytes[rank] += least_process_bytes() + loader_bytes(batch_bytes[rank]);
    return bytes;
}

/* Loading and saving share the working memory, and keep a little of the files mapped. */
static void count_moving(const Blueprint *blueprint, Budget *budgets)
{
    enum { MAPPED_BYTES = 8 << 20 };
    double bytes = moving_bytes(blueprint);
    for (PlaceId place = 0; place < blueprint->places.count; place++) {
        Budget *budget = &budgets[place];
        if (budget->state_bytes > 0)
            budget->working_bytes = fmax(budget->working_bytes, bytes);
        if (blueprint->places.items[place].kind == DEVICE_CPU)
            budget->overhead_bytes += fmin(budget->state_bytes, MAPPED_BYTES);
    }
}

/* Of the working memory. Fusion changes the order of the buffers, and so where the layout leaves gaps. */
static const double GAPS = 0.02;

static void count_overhead(const Blueprint *blueprint, const Plan *plan, Budget *budgets)
{
    Arena arena = {0};
    const double *of_process = process_bytes(&arena, plan);
    const double *of_nccl = communicator_allowances(&arena, plan);
    const bool *is_busy = busy_places(&arena, plan);
    int counted_rank = NONE;
    for (PlaceId id = 0; id < plan->places.count; id++) {
        Place place = plan->places.items[id];
        if (!is_busy[id])
            continue;
        budgets[id].overhead_bytes =
            device_allowance(place.kind) + of_nccl[id] + floor(GAPS * budgets[id].working_bytes);
        if (place.kind == DEVICE_CPU && place.rank != counted_rank) {
            budgets[id].data_bytes = data_bytes(blueprint, plan);
            budgets[id].overhead_bytes += of_process[place.rank] + budgets[id].data_bytes;
            counted_rank = place.rank;
        }
    }
    arena_free(&arena);
}

Budget *plan_budgets(Arena *arena, const Blueprint *blueprint, const Plan *plan)
{
    Budget *budgets = arena_new(arena, Budget, plan->places.count);
    count_flops_and_traffic(plan, budgets);
    count_memory(blueprint, plan, budgets);
    count_overhead(blueprint, plan, budgets);
    count_moving(blueprint, budgets);
    return budgets;
}
