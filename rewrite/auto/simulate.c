#include "rewrite/auto/simulate.h"

#include <math.h>

#include "graph/ops/collectives.h"
#include "graph/schedule/slack.h"
#include "rewrite/auto/cost_model.h"
#include "rewrite/auto/effective_devices.h"
#include "rewrite/auto/ring.h"

typedef struct {
    double time;
    NodeId node;
} QueuedOp;
typedef VEC(QueuedOp) Heap; /* a binary min-heap, by time and then by node */

/* A device's own thread, which takes its earliest ready op. */
typedef struct {
    Heap ready;
    bool is_working;
    double stolen_seconds; /* seconds of its cores that transfers have taken, and that delay its next op */
} SimulatedLane;

/* When each direction of a link is free again. */
typedef struct {
    double out, in;
    double out_load[MAX_LOOPS], in_load[MAX_LOOPS]; /* the seconds that each loop's body takes of it */
} Port;

typedef struct {
    Arena arena;
    const Plan *plan;
    const Cluster *cluster;
    const ClusterDevice *devices;
    int *waiting_for;     /* by node: how many others it still waits for */
    int *first_successor; /* by node, into: */
    NodeId *successors;
    SimulatedLane *lanes; /* by place */
    Port *device_ports, *rank_ports;
    const Node **leaders; /* for ring_cost */
    Heap events;          /* the ends of the ops that are running */
    double now;
    double entered[MAX_LOOPS], left[MAX_LOOPS]; /* when all before a loop's body had ended, and that too */
    double busiest_port[MAX_LOOPS];             /* the greatest load */
    const PlanLoop *loop;                       /* of the op that is being started, or NULL */
} Simulation;

static bool precedes(QueuedOp a, QueuedOp b)
{
    return a.time != b.time ? a.time < b.time : a.node < b.node;
}

static void heap_push(Arena *arena, Heap *heap, QueuedOp entry)
{
    vec_push(arena, heap, entry);
    int at = heap->count - 1;
    for (; at && precedes(entry, heap->items[(at - 1) / 2]); at = (at - 1) / 2)
        heap->items[at] = heap->items[(at - 1) / 2];
    heap->items[at] = entry;
}

static QueuedOp heap_pop(Heap *heap)
{
    QueuedOp first = heap->items[0], last = heap->items[--heap->count];
    int at = 0;
    for (int child = 1; child < heap->count; at = child, child = 2 * at + 1) {
        if (child + 1 < heap->count && precedes(heap->items[child + 1], heap->items[child]))
            child++;
        if (!precedes(heap->items[child], last))
            break;
        heap->items[at] = heap->items[child];
    }
    heap->items[at] = last;
    return first;
}

static const Node *node_at(const Simulation *simulation, NodeId id)
{
    return &simulation->plan->block.nodes.items[id];
}

/* A send and its recv, which directly follows it, start and end as one. So do a collective's members. */
static NodeId task_of(const Simulation *simulation, NodeId id)
{
    const Node *node = node_at(simulation, id);
    if (op_is_collective(node->op))
        return id - collective_of(node).member;
    return node->op == &op_recv ? id - 1 : id;
}

static bool gathers_weights(const Node *node)
{
    return (node->op == &op_all_gather || node->within == &op_all_gather) && node->bucket != NONE &&
           node->op != &op_send;
}

/* By node: NONE, or a kernel that it waits for without an edge. Sharded weights are ready to be gathered from
 * the step's start, but the memory that takes them is free only a few actions before their turn. */
static const NodeId *find_memory_waits(Simulation *simulation)
{
    const Plan *plan = simulation->plan;
    NodeId *waits = arena_indices(&simulation->arena, plan->block.nodes.count);
    IntVec *latest_kernels = arena_new(&simulation->arena, IntVec, plan->places.count); /* at each action */
    for (NodeId id = 0; id < plan->block.nodes.count; id++) {
        const Node *node = node_at(simulation, id);
        IntVec *latest = &latest_kernels[node->place];
        if (gathers_weights(node) && latest->count > TRANSFER_SLACK)
            waits[id] = latest->items[latest->count - 1 - TRANSFER_SLACK];
        NodeId kernel = node->op->role != ROLE_ENGINE ? id : latest->count ? vec_last(*latest) : NONE;
        if (!node->op->keeps_bytes)
            vec_push(&simulation->arena, latest, kernel);
    }
    return waits;
}

/* Inverts the `after` edges, into compressed sparse rows. */
static void find_successors(Simulation *simulation)
{
    int count = simulation->plan->block.nodes.count;
    int *first = simulation->first_successor = arena_new(&simulation->arena, int, count + 1);
    simulation->waiting_for = arena_new(&simulation->arena, int, count);
    const NodeId *waits = find_memory_waits(simulation);
    for (NodeId id = 0; id < count; id++) {
        simulation->waiting_for[task_of(simulation, id)] +=
            node_at(simulation, id)->after.count + (waits[id] != NONE);
        if (waits[id] != NONE)
            first[waits[id]]++;
        vec_each (const int, earlier, node_at(simulation, id)->after)
            first[task_of(simulation, *earlier)]++;
    }
    for (NodeId id = 0; id < count; id++)
        first[id + 1] += first[id];
    simulation->successors = arena_new(&simulation->arena, NodeId, first[count]);
    for (NodeId id = 0; id < count; id++) {
        if (waits[id] != NONE)
            simulation->successors[--first[waits[id]]] = task_of(simulation, id);
        vec_each (const int, earlier, node_at(simulation, id)->after)
            simulation->successors[--first[task_of(simulation, *earlier)]] = task_of(simulation, id);
    }
}

static bool is_cpu(const Simulation *simulation, PlaceId place)
{
    return simulation->plan->places.items[place].kind == DEVICE_CPU;
}

/* Transfers queue for a link, but their latencies overlap. Returns when this one has arrived. */
static double pass_through(Simulation *simulation, Port *from, Port *to, LinkSpeed link, double bytes)
{
    if (simulation->loop) {
        int k = (int)(simulation->loop - simulation->plan->loops);
        from->out_load[k] += bytes / link.rate;
        to->in_load[k] += bytes / link.rate;
        simulation->busiest_port[k] =
            fmax(simulation->busiest_port[k], fmax(from->out_load[k], to->in_load[k]));
    }
    from->out = fmax(from->out, simulation->now) + bytes / link.rate;
    to->in = fmax(to->in, simulation->now) + bytes / link.rate;
    return fmax(from->out, to->in) + link.latency;
}

static double send_end_time(Simulation *simulation, const Node *send, const Node *recv)
{
    const ClusterDevice *from = &simulation->devices[send->place], *to = &simulation->devices[recv->place];
    LinkSpeed link = link_between(simulation->cluster, from, to);
    double bytes = total_bytes(&simulation->plan->block, send->in);
    /* Within a machine the link is its own cores, which copy at both ends. */
    if (machine_of(simulation->cluster, from->place) == machine_of(simulation->cluster, to->place)) {
        double seconds = link.latency + bytes / link.rate;
        simulation->lanes[send->place].stolen_seconds += is_cpu(simulation, send->place) ? seconds : 0;
        simulation->lanes[recv->place].stolen_seconds += is_cpu(simulation, recv->place) ? seconds : 0;
    }
    return pass_through(simulation, &simulation->rank_ports[from->place.rank],
                        &simulation->rank_ports[to->place.rank], link, bytes);
}

static double copy_end_time(Simulation *simulation, const Node *copy)
{
    double end = simulation->now;
    for (int k = 0; k < copy->in.count; k++) {
        const Value *source = node_input(&simulation->plan->block, copy, k);
        LinkSpeed link = link_between(simulation->cluster, &simulation->devices[source->place],
                                      &simulation->devices[copy->place]);
        if (source->place == copy->place)
            link = (LinkSpeed){0, simulation->devices[copy->place].speed.per_second[WORK_MEMORY_BYTES] / 2};
        end = fmax(end,
                   pass_through(simulation, &simulation->device_ports[source->place],
                                &simulation->device_ports[copy->place], link, (double)value_bytes(source)));
    }
    return end;
}

static double collective_end_time(Simulation *simulation, const Node *first)
{
    const Plan *plan = simulation->plan;
    RingCost cost = ring_cost(plan, first, simulation->cluster, simulation->devices, simulation->leaders);
    double end = simulation->now;
    for (const Node *node = first; node < first + nodes_in_unison(first); node++) {
        Port *device = &simulation->device_ports[node->place],
             *rank = &simulation->rank_ports[node_rank(plan, node)];
        end = fmax(end, pass_through(simulation, device, device, (LinkSpeed){0, 1}, cost.device_seconds));
        if (cost.rank_seconds > 0 && simulation->leaders[node_rank(plan, node)] == node)
            end = fmax(end, pass_through(simulation, rank, rank, (LinkSpeed){0, 1}, cost.rank_seconds));
    }
    return end + cost.latency;
}

/* When the op would end if it began now. */
static double op_end_time(Simulation *simulation, NodeId id)
{
    const Node *node = node_at(simulation, id);
    const ClusterDevice *device = &simulation->devices[node->place];
    simulation->loop = loop_around(simulation->plan, id);
    if (node->op == &op_send)
        return send_end_time(simulation, node, node + 1);
    if (node->op == &op_copy)
        return copy_end_time(simulation, node);
    if (op_is_collective(node->op))
        return collective_end_time(simulation, node);
    if (node->op == &op_input || node->op == &op_output) {
        double bytes = total_bytes(&simulation->plan->block, node->op == &op_input ? node->out : node->in);
        if (is_cpu(simulation, node->place))
            return simulation->now + 2 * bytes / device->speed.per_second[WORK_MEMORY_BYTES];
        return simulation->now + (device->link.latency + bytes / device->link.rate);
    }
    return simulation->now + op_cost_seconds(node_cost(&simulation->plan->block, node), device->speed);
}

/* An accelerator's transfers run beside its kernels. */
static bool holds_lane(const Simulation *simulation, const Node *node)
{
    return node->op->role != ROLE_ENGINE || (is_cpu(simulation, node->place) && node->op != &op_send);
}

static void start_next(Simulation *simulation, SimulatedLane *lane)
{
    if (lane->is_working || !lane->ready.count)
        return;
    NodeId id = heap_pop(&lane->ready).node;
    heap_push(&simulation->arena, &simulation->events,
              (QueuedOp){op_end_time(simulation, id) + lane->stolen_seconds, id});
    lane->is_working = true;
    lane->stolen_seconds = 0;
}

static void make_ready(Simulation *simulation, NodeId id)
{
    const Node *node = node_at(simulation, id);
    if (holds_lane(simulation, node)) {
        heap_push(&simulation->arena, &simulation->lanes[node->place].ready, (QueuedOp){0, id});
        start_next(simulation, &simulation->lanes[node->place]);
    } else {
        heap_push(&simulation->arena, &simulation->events, (QueuedOp){op_end_time(simulation, id), id});
    }
}

static void end_op(Simulation *simulation, NodeId id)
{
    for (int k = simulation->first_successor[id + 1] - 1; k >= simulation->first_successor[id]; k--) {
        NodeId successor = simulation->successors[k];
        simulation->waiting_for[successor]--;
        if (simulation->waiting_for[successor] == 0)
            make_ready(simulation, successor);
    }
    const Node *node = node_at(simulation, id);
    if (holds_lane(simulation, node)) {
        simulation->lanes[node->place].is_working = false;
        start_next(simulation, &simulation->lanes[node->place]);
    }
}

static void note_progress(Simulation *simulation, NodeId id)
{
    for (int k = 0; k < simulation->plan->loop_count; k++) {
        if (id < simulation->plan->loops[k].begin)
            simulation->entered[k] = simulation->now;
        if (id < simulation->plan->loops[k].end)
            simulation->left[k] = simulation->now;
    }
}

/* A body is a period of the steady state, so each further iteration puts off the end as much as the first.
 * Its transfers may have had a head start, though, which later iterations lack. */
static double repeated_seconds(const Simulation *simulation)
{
    double seconds = 0;
    for (int k = 0; k < simulation->plan->loop_count; k++)
        seconds += (simulation->plan->loops[k].count - 1) *
                   fmax(simulation->left[k] - simulation->entered[k], simulation->busiest_port[k]);
    return seconds;
}

double simulate_step(const Plan *plan, const Cluster *cluster, const ClusterDevice *devices)
{
    Simulation simulation = {.plan = plan, .cluster = cluster, .devices = devices};
    simulation.lanes = arena_new(&simulation.arena, SimulatedLane, plan->places.count);
    simulation.device_ports = arena_new(&simulation.arena, Port, plan->places.count);
    simulation.rank_ports = arena_new(&simulation.arena, Port, plan->ranks);
    simulation.leaders = arena_new(&simulation.arena, const Node *, plan->ranks);
    find_successors(&simulation);
    for (NodeId id = 0; id < plan->block.nodes.count; id++)
        if (plan->block.nodes.items[id].op == &op_source_tick)
            make_ready(&simulation, id);
    while (simulation.events.count) {
        QueuedOp event = heap_pop(&simulation.events);
        simulation.now = event.time;
        note_progress(&simulation, event.node);
        end_op(&simulation, event.node);
    }
    arena_free(&simulation.arena);
    return simulation.now + repeated_seconds(&simulation);
}
