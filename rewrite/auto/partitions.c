/* Enumerates partitions: which devices to use, and how to group them into stages. */
#include <math.h>
#include <stdlib.h>

#include "base/map.h"
#include "rewrite/auto/effective_devices.h"
#include "rewrite/auto/partition.h"

/* Devices whose speeds differ by less are alike: measurements are no finer. */
static const double ALIKE = 1.15;
enum { FEW = 4 };

typedef struct {
    PlaceId id;
    double seconds; /* for the whole net */
    double memory;
} RankedDevice;

static int compare_ranked(const void *a, const void *b)
{
    const RankedDevice *left = a, *right = b;
    if (left->seconds != right->seconds)
        return (left->seconds > right->seconds) - (left->seconds < right->seconds);
    return left->id - right->id;
}

/* The fastest first, and those that are alike in the order given. */
static RankedDevice *sort_by_speed(Arena *arena, const Cluster *cluster, PlaceVec places, double memory_limit,
                                   OpCost op_cost)
{
    bool *all = arena_new(arena, bool, places.count);
    for (PlaceId id = 0; id < places.count; id++)
        all[id] = true;
    const ClusterDevice *devices = effective_devices(arena, cluster, places, all, memory_limit);
    RankedDevice *ranked = arena_new(arena, RankedDevice, places.count);
    for (PlaceId id = 0; id < places.count; id++)
        ranked[id] = (RankedDevice){id, op_cost_seconds(op_cost, devices[id].speed), devices[id].memory};
    qsort(ranked, (size_t)places.count, sizeof *ranked, compare_ranked);
    for (int k = 1; k < places.count; k++)
        if (ranked[k].seconds < ALIKE * ranked[k - 1].seconds)
            ranked[k].seconds = ranked[k - 1].seconds;
    qsort(ranked, (size_t)places.count, sizeof *ranked, compare_ranked);
    return ranked;
}

/* Weights in proportion to speed, with the slowest replica at 1, rounded to tenths. */
static void weigh_replicas(PartitionStage *stage, OpCost op_cost)
{
    double slowest = 0;
    vec_each (const Replica, replica, stage->replicas)
        slowest = fmax(slowest, op_cost_seconds(op_cost, replica->device.speed));
    vec_each (Replica, replica, stage->replicas) {
        double ratio = slowest / op_cost_seconds(op_cost, replica->device.speed);
        replica->weight = ratio >= ALIKE ? round(10 * fmin(ratio, 1e6)) / 10 : 1;
    }
}

typedef struct {
    Arena *arena;
    const Cluster *cluster;
    PlaceVec places;
    double memory_limit;
    const NetCost *net_cost;
    OpCost op_cost; /* of the whole net */
    Map tried;      /* the sets of devices that have their partitions */
    PartitionVec partitions;
} Enumeration;

/* Neighbouring devices form a stage, so that gradients cross between ranks as little as they can. */
static void add_partition(Enumeration *enumeration, const ClusterDevice *devices, int count, int stage_count)
{
    Partition partition = {.device_count = count};
    for (int index = 0; index < stage_count; index++) {
        PartitionStage stage = {.memory_fraction = 1};
        for (int k = count * index / stage_count; k < count * (index + 1) / stage_count; k++)
            vec_push(enumeration->arena, &stage.replicas, (Replica){devices[k], 1});
        weigh_replicas(&stage, enumeration->op_cost);
        vec_push(enumeration->arena, &partition.stages, stage);
    }
    partition.seems_to_fit = partition_cut(&partition, enumeration->cluster, enumeration->net_cost);
    /* Insertion sort by the number of devices. */
    vec_push(enumeration->arena, &enumeration->partitions, partition);
    Partition *at = &vec_last(enumeration->partitions);
    for (; at > enumeration->partitions.items && at[-1].device_count > count; at--)
        *at = at[-1];
    *at = partition;
}

static bool is_power_of_two(int number)
{
    return !(number & (number - 1));
}

static void add_partitions_on(Enumeration *enumeration, const RankedDevice *ranked, int count)
{
    bool *is_busy = arena_new(enumeration->arena, bool, enumeration->places.count);
    for (int k = 0; k < count; k++)
        is_busy[ranked[k].id] = true;
    if (map_get_bytes(&enumeration->tried, is_busy, (size_t)enumeration->places.count) != NONE)
        return;
    map_put_bytes(enumeration->arena, &enumeration->tried, is_busy, (size_t)enumeration->places.count, 0);
    ClusterDevice *devices = effective_devices(enumeration->arena, enumeration->cluster, enumeration->places,
                                               is_busy, enumeration->memory_limit);
    for (int id = 0, kept = 0; id < enumeration->places.count; id++)
        if (is_busy[id])
            devices[kept++] = devices[id];
    for (int stage_count = 1; stage_count <= count && stage_count <= enumeration->net_cost->segments.count;
         stage_count++)
        if (count % stage_count == 0 || is_power_of_two(stage_count))
            add_partition(enumeration, devices, count, stage_count);
}

static void add_partitions_on_fastest(Enumeration *enumeration, const RankedDevice *ranked, int available)
{
    const Place *places = enumeration->places.items;
    /* A CPU is faster alone than beside the others, so the first may win though it ranks lower. */
    for (int k = 1; k < available && places[ranked[0].id].kind != DEVICE_CPU; k++) {
        if (places[ranked[k].id].kind == DEVICE_CPU) {
            add_partitions_on(enumeration, &ranked[k], 1);
            break;
        }
    }
    int steps_down = 0;
    for (int count = 1; count <= available; count++) {
        bool is_all = count == available;
        bool next_is_slower = !is_all && ranked[count].seconds != ranked[count - 1].seconds;
        if (next_is_slower)
            steps_down++;
        if (count <= FEW || is_power_of_two(count) || is_all || (next_is_slower && steps_down <= FEW))
            add_partitions_on(enumeration, ranked, count);
    }
}

/* However fast it is, a device with too little memory spoils every partition that has it. Returns how many
 * are left without the smallest, and 0 if even those could hold the whole net twice over. */
static int drop_smallest(RankedDevice *ranked, int count, LayerCost whole)
{
    double least = INFINITY;
    for (int k = 0; k < count; k++)
        least = fmin(least, ranked[k].memory);
    if (least > 2 * (whole.state_bytes + whole.trained_bytes + whole.moment_bytes + whole.activation_bytes))
        return 0;
    int kept = 0;
    for (int k = 0; k < count; k++)
        if (ranked[k].memory > ALIKE * least)
            ranked[kept++] = ranked[k];
    return kept;
}

PartitionVec partitions_list(Arena *arena, const Cluster *cluster, PlaceVec places, double memory_limit,
                             const NetCost *net_cost)
{
    LayerCost whole = cost_of_segments(net_cost, 0, net_cost->segments.count);
    Enumeration enumeration = {arena, cluster, places, memory_limit, net_cost, .op_cost = whole.op_cost};
    RankedDevice *ranked = sort_by_speed(arena, cluster, places, memory_limit, whole.op_cost);
    for (int round = 0, count = places.count; count && round < FEW; round++) {
        add_partitions_on_fastest(&enumeration, ranked, count);
        count = drop_smallest(ranked, count, whole);
    }
    return enumeration.partitions;
}

PipelineStageVec partition_stages(Arena *arena, const Partition *partition, const Net *net,
                                  const NetCost *net_cost)
{
    PipelineStageVec stage_count = {0};
    vec_each (const PartitionStage, stage, partition->stages) {
        PipelineStage index = {
            .first.text = net->block.nodes.items[net_cost->segments.items[stage->begin].first_layer].name};
        vec_each (const Replica, replica, stage->replicas)
            vec_push(arena, &index.devices, (DeviceName){replica->device.place, .weight = replica->weight});
        vec_push(arena, &stage_count, index);
    }
    return stage_count;
}

Label partition_title(const Partition *partition)
{
    if (partition->stages.count == 1)
        return label_printf("%s", partition->device_count == 1 ? "one device" : "data parallel");
    return label_printf(partition->stages.count == partition->device_count
                            ? "a pipeline of %d stages"
                            : "a pipeline of %d replicated stages",
                        partition->stages.count);
}
