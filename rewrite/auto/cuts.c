/* Where a partition's stages begin, and about how long they take. */
#include <math.h>

#include "rewrite/auto/effective_devices.h"
#include "rewrite/auto/partition.h"

/* A squad as one device. */
typedef struct {
    Speed speed;
    double size;
    double least_memory;
    double most_rows_per_byte;     /* a member's share of the rows, over its memory */
    LinkSpeed inner, back, onward; /* between its members, and to its neighbours */
    double in_flight;              /* the share of the batch whose activations it holds at once */
} Pooled;

static Pooled pool_squad(const Partition *partition, int index, const Cluster *cluster,
                         const NetCost *net_cost)
{
    const PartitionStage *squad = &partition->squads.items[index];
    const ClusterDevice *first = &squad->members.items[0].device, *last = &vec_last(squad->members).device;
    Pooled pooled = {.size = squad->members.count,
                     .least_memory = INFINITY,
                     .inner = link_between(cluster, first, last),
                     .in_flight =
                         fmin(1, (double)(partition->squads.count - index) / net_cost->microbatches)};
    double weights = 0;
    vec_each (const Replica, member, squad->members)
        weights += member->weight;
    vec_each (const Replica, member, squad->members) {
        for (int kind = 0; kind < WORK_KIND_COUNT; kind++)
            pooled.speed.per_second[kind] += member->device.speed.per_second[kind];
        double memory = squad->room * member->device.memory;
        pooled.least_memory = fmin(pooled.least_memory, memory);
        pooled.most_rows_per_byte = fmax(pooled.most_rows_per_byte, member->weight / weights / memory);
    }
    /* Every member launches every op, for each microbatch. */
    pooled.speed.per_second[WORK_LAUNCHES] /= pooled.size * net_cost->microbatches;
    if (index > 0)
        pooled.back = link_between(cluster, first, &squad[-1].members.items[0].device);
    if (index + 1 < partition->squads.count)
        pooled.onward = link_between(cluster, first, &squad[1].members.items[0].device);
    return pooled;
}

/* 1 is full. */
static double fullness(const Pooled *squad, LayerCost load)
{
    return (load.state_bytes + load.trained_bytes + load.moment_bytes / squad->size) / squad->least_memory +
           load.kept_bytes * squad->in_flight * squad->most_rows_per_byte;
}

/* For segments begin … end-1, with sending the result on and the gradient back. */
static double stage_seconds(const Pooled *squad, LayerCost load, int begin, int end, const NetCost *net_cost)
{
    double seconds = op_cost_seconds(load.work, squad->speed);
    if (end < net_cost->segments.count)
        seconds += squad->onward.latency + net_cost->segments.items[end].entering_bytes / squad->onward.rate;
    if (begin > 0 && net_cost->trains)
        seconds += squad->back.latency + net_cost->segments.items[begin].entering_bytes / squad->back.rate;
    return seconds +
           load.shared_sums * net_cost->microbatches * ceil(log2(squad->size)) * squad->inner.latency;
}

typedef struct {
    double seconds, fullness;
} Caps;

/* Each stage goes as far as the caps let it, and leaves a segment for each later one. */
static bool cut_under(Partition *partition, const Pooled *squads, const NetCost *net_cost, Caps caps)
{
    int count = net_cost->segments.count, begin = 0;
    for (int stage = 0; stage < partition->squads.count; stage++) {
        PartitionStage *squad = &partition->squads.items[stage];
        int later = partition->squads.count - 1 - stage;
        LayerCost load = {0};
        squad->begin = squad->end = begin;
        for (int end = begin + 1; end <= count - later; end++) {
            layer_cost_add(&load, net_cost->segments.items[end - 1].load);
            if (fullness(&squads[stage], load) > caps.fullness ||
                op_cost_seconds(load.work, squads[stage].speed) > caps.seconds)
                break;
            if ((later || end == count) &&
                stage_seconds(&squads[stage], load, begin, end, net_cost) <= caps.seconds)
                squad->end = end;
        }
        if (squad->end == begin)
            return false;
        begin = squad->end;
    }
    return true;
}

/* Bisects one of the caps, by its exponent, and leaves the partition cut under the lowest that works. */
static void lower_cap(Partition *partition, const Pooled *squads, const NetCost *net_cost, Caps *caps,
                      double *cap)
{
    enum { HALVINGS = 20 };
    double low = -40, high = 100;
    for (int k = 0; k < HALVINGS; k++) {
        double middle = (low + high) / 2;
        *cap = exp2(middle);
        *(cut_under(partition, squads, net_cost, *caps) ? &high : &low) = middle;
    }
    *cap = high < 100 ? exp2(high) : INFINITY;
    cut_under(partition, squads, net_cost, *caps);
}

bool partition_cut(Partition *partition, const Cluster *cluster, const NetCost *net_cost)
{
    Arena scratch = {0};
    Pooled *squads = arena_new(&scratch, Pooled, partition->squads.count);
    for (int stage = 0; stage < partition->squads.count; stage++)
        squads[stage] = pool_squad(partition, stage, cluster, net_cost);
    Caps caps = {INFINITY, 1};
    bool fits = cut_under(partition, squads, net_cost, caps);
    lower_cap(partition, squads, net_cost, &caps, fits ? &caps.seconds : &caps.fullness);
    arena_free(&scratch);
    return fits;
}

double partition_estimate(const Partition *partition, const Cluster *cluster, const NetCost *net_cost)
{
    double slowest = 0, all = 0, exchange = 0;
    for (int stage = 0; stage < partition->squads.count; stage++) {
        const PartitionStage *squad = &partition->squads.items[stage];
        Pooled pooled = pool_squad(partition, stage, cluster, net_cost);
        LayerCost load = cost_of_segments(net_cost, squad->begin, squad->end);
        double seconds = stage_seconds(&pooled, load, squad->begin, squad->end, net_cost);
        slowest = fmax(slowest, seconds);
        all += seconds;
        exchange = fmax(exchange, 2 * load.trained_bytes * (1 - 1 / pooled.size) / pooled.inner.rate);
    }
    /* The slowest stage sets the pace; one microbatch must also pass through the others. */
    return slowest + (all - slowest) / net_cost->microbatches + exchange;
}
