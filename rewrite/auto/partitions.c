/* Which devices to use, and how to squad them. */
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
} Contender;

static int compare_contenders(const void *a, const void *b)
{
    const Contender *left = a, *right = b;
    return left->seconds != right->seconds
               ? (left->seconds > right->seconds) - (left->seconds < right->seconds)
               : left->id - right->id;
}

/* The fastest first, and those that are alike in the order given. */
static Contender *rank_devices(Arena *arena, const Cluster *cluster, PlaceVec places, double memory_limit,
                               OpCost work)
{
    bool *all = arena_new(arena, bool, places.count);
    for (PlaceId id = 0; id < places.count; id++)
        all[id] = true;
    const ClusterDevice *fleet = effective_devices(arena, cluster, places, all, memory_limit);
    Contender *contenders = arena_new(arena, Contender, places.count);
    for (PlaceId id = 0; id < places.count; id++)
        contenders[id] = (Contender){id, op_cost_seconds(work, fleet[id].speed), fleet[id].memory};
    qsort(contenders, (size_t)places.count, sizeof *contenders, compare_contenders);
    for (int k = 1; k < places.count; k++)
        if (contenders[k].seconds < ALIKE * contenders[k - 1].seconds)
            contenders[k].seconds = contenders[k - 1].seconds;
    qsort(contenders, (size_t)places.count, sizeof *contenders, compare_contenders);
    return contenders;
}

/* In tenths of the slowest member's share. */
static void weigh_members(PartitionStage *squad, OpCost work)
{
    double slowest = 0;
    vec_each (const Replica, member, squad->members)
        slowest = fmax(slowest, op_cost_seconds(work, member->device.speed));
    vec_each (Replica, member, squad->members) {
        double ratio = slowest / op_cost_seconds(work, member->device.speed);
        member->weight = ratio >= ALIKE ? round(10 * fmin(ratio, 1e6)) / 10 : 1;
    }
}

typedef struct {
    Arena *arena;
    const Cluster *cluster;
    PlaceVec places;
    double memory_limit;
    const NetCost *net_cost;
    OpCost work; /* of the whole net */
    Map tried;   /* the sets of devices that have their partitions */
    PartitionVec partitions;
} Listing;

/* Neighbours form a squad, so that gradients cross between ranks as little as they can. */
static void add_partition(Listing *listing, const ClusterDevice *devices, int count, int stages)
{
    Partition partition = {.device_count = count};
    for (int stage = 0; stage < stages; stage++) {
        PartitionStage squad = {.room = 1};
        for (int k = count * stage / stages; k < count * (stage + 1) / stages; k++)
            vec_push(listing->arena, &squad.members, (Replica){devices[k], 1});
        weigh_members(&squad, listing->work);
        vec_push(listing->arena, &partition.squads, squad);
    }
    partition.seems_to_fit = partition_cut(&partition, listing->cluster, listing->net_cost);
    vec_push(listing->arena, &listing->partitions, partition);
    Partition *at = &vec_last(listing->partitions);
    for (; at > listing->partitions.items && at[-1].device_count > count; at--)
        *at = at[-1];
    *at = partition;
}

static bool is_power_of_two(int number)
{
    return !(number & (number - 1));
}

static void add_partitions_on(Listing *listing, const Contender *contenders, int count)
{
    bool *is_busy = arena_new(listing->arena, bool, listing->places.count);
    for (int k = 0; k < count; k++)
        is_busy[contenders[k].id] = true;
    if (map_get_bytes(&listing->tried, is_busy, (size_t)listing->places.count) != NONE)
        return;
    map_put_bytes(listing->arena, &listing->tried, is_busy, (size_t)listing->places.count, 0);
    ClusterDevice *fleet =
        effective_devices(listing->arena, listing->cluster, listing->places, is_busy, listing->memory_limit);
    for (int id = 0, kept = 0; id < listing->places.count; id++)
        if (is_busy[id])
            fleet[kept++] = fleet[id];
    for (int stages = 1; stages <= count && stages <= listing->net_cost->segments.count; stages++)
        if (count % stages == 0 || is_power_of_two(stages))
            add_partition(listing, fleet, count, stages);
}

static void add_partitions_on_fastest(Listing *listing, const Contender *contenders, int available)
{
    const Place *places = listing->places.items;
    /* A CPU is faster alone than beside the others, so the first may win though it ranks lower. */
    for (int k = 1; k < available && places[contenders[0].id].kind != DEVICE_CPU; k++) {
        if (places[contenders[k].id].kind == DEVICE_CPU) {
            add_partitions_on(listing, &contenders[k], 1);
            break;
        }
    }
    int steps_down = 0;
    for (int count = 1; count <= available; count++) {
        bool ends_kind = count == available ||
                         (contenders[count].seconds != contenders[count - 1].seconds && steps_down++ < FEW);
        if (count <= FEW || is_power_of_two(count) || ends_kind)
            add_partitions_on(listing, contenders, count);
    }
}

/* However fast it is, a device with too little memory spoils every partition that has it. Returns how many
 * are left without the smallest, and 0 if even those could hold the whole net twice over. */
static int drop_smallest(Contender *contenders, int count, LayerCost whole)
{
    double least = INFINITY;
    for (int k = 0; k < count; k++)
        least = fmin(least, contenders[k].memory);
    if (least > 2 * (whole.state_bytes + whole.trained_bytes + whole.moment_bytes + whole.kept_bytes))
        return 0;
    int kept = 0;
    for (int k = 0; k < count; k++)
        if (contenders[k].memory > ALIKE * least)
            contenders[kept++] = contenders[k];
    return kept;
}

PartitionVec partitions_list(Arena *arena, const Cluster *cluster, PlaceVec places, double memory_limit,
                             const NetCost *net_cost)
{
    LayerCost whole = cost_of_segments(net_cost, 0, net_cost->segments.count);
    Listing listing = {arena, cluster, places, memory_limit, net_cost, .work = whole.work};
    Contender *contenders = rank_devices(arena, cluster, places, memory_limit, whole.work);
    for (int round = 0, count = places.count; count && round < FEW; round++) {
        add_partitions_on_fastest(&listing, contenders, count);
        count = drop_smallest(contenders, count, whole);
    }
    return listing.partitions;
}

PipelineStageVec partition_stages(Arena *arena, const Partition *partition, const Net *net,
                                  const NetCost *net_cost)
{
    PipelineStageVec stages = {0};
    vec_each (const PartitionStage, squad, partition->squads) {
        PipelineStage stage = {
            .first.text = net->block.nodes.items[net_cost->segments.items[squad->begin].first_layer].name};
        vec_each (const Replica, member, squad->members)
            vec_push(arena, &stage.devices, (DeviceName){member->device.place, .weight = member->weight});
        vec_push(arena, &stages, stage);
    }
    return stages;
}

Label partition_title(const Partition *partition)
{
    if (partition->squads.count == 1)
        return label_printf("%s", partition->device_count == 1 ? "one device" : "data parallel");
    return label_printf(partition->squads.count == partition->device_count
                            ? "a pipeline of %d stages"
                            : "a pipeline of %d replicated stages",
                        partition->squads.count);
}
