/* Enumerates partitions: which devices to use, and how to group them into stages and sets. */
#include <math.h>
#include <stdlib.h>

#include "base/map.h"
#include "devices/allowance.h"
#include "rewrite/auto/effective_devices.h"
#include "rewrite/auto/partition.h"

/* Devices whose speeds differ by less are alike: measurements are no finer. */
static const double ALIKE = 1.15;
/* So few devices are not tried that they would take this many times as long, however well they shared. */
static const double HOPELESS = 1.5;
/* Larger sets are tried only while nothing seems to fit. */
enum { FEW = 4, LARGEST_USUAL_SET = 8, LARGEST_SET = 64 };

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

bool partition_move_rows(Partition *partition, StepEstimate shortage)
{
    static const double MARGIN = 1.05;
    double kept = (1 - (shortage.bytes - shortage.memory) / shortage.activation_bytes) / MARGIN;
    vec_each (PartitionStage, stage, partition->stages) {
        Replica *crowded = NULL;
        double most_room = 0, total = 0;
        vec_each (Replica, replica, stage->replicas) {
            most_room = fmax(most_room, replica->device.memory / replica->weight);
            total += replica->weight;
            for (int member = 0; member < partition->set_size; member++)
                crowded =
                    compare_places(&replica->members[member].place, &shortage.fullest) ? crowded : replica;
        }
        if (!crowded || !(kept > 0) || most_room <= MARGIN * crowded->device.memory / crowded->weight)
            continue;
        double share = kept * crowded->weight / total;
        crowded->weight = ceil(1000 * (total - crowded->weight) * share / (1 - share)) / 1000;
        return true;
    }
    return false;
}

typedef struct {
    Arena *arena;
    PartitionSpace space;
    OpCost op_cost; /* of the whole net */
    Map tried;      /* the sets of devices that have their partitions */
    PartitionVec partitions;
    double best_seconds; /* of those that seem to fit */
} Enumeration;

/* False if the members are not of one kind. */
static bool make_replica(const ClusterDevice *members, int count, Replica *replica)
{
    *replica = (Replica){members, *members, 1};
    for (const ClusterDevice *member = members + 1; member < members + count; member++) {
        if (member->place.kind != members->place.kind || !kind_is_shipped(member->place.kind))
            return false;
        replica->device.memory = fmin(replica->device.memory, member->memory);
        for (int kind = 0; kind < WORK_KIND_COUNT; kind++)
            replica->device.speed.per_second[kind] =
                fmin(replica->device.speed.per_second[kind], member->speed.per_second[kind]);
    }
    return true;
}

/* Neighbouring devices form a set, and neighbouring sets a stage: the more two devices exchange, the nearer
 * they are. `partition` says all but its stages. */
static void add_partition(Enumeration *enumeration, Partition partition, const ClusterDevice *devices,
                          int stage_count)
{
    int size = partition.set_size, sets = partition.device_count / size;
    for (int index = 0; index < stage_count; index++) {
        PartitionStage stage = {0};
        for (int k = sets * index / stage_count; k < sets * (index + 1) / stage_count; k++) {
            Replica replica;
            if (!make_replica(devices + (ptrdiff_t)k * size, size, &replica) ||
                (size > 1 && !cost_table(enumeration->space.net_cost,
                                         (CostKey){replica.device.place.kind, .set_size = size})))
                return;
            vec_push(enumeration->arena, &stage.replicas, replica);
        }
        weigh_replicas(&stage, enumeration->op_cost);
        vec_push(enumeration->arena, &partition.stages, stage);
    }
    partition_tune(&partition, &enumeration->space);
    for (int k = 0;
         k < sets && partition.memory_use > 1 && partition_move_rows(&partition, partition.shortage); k++)
        partition_tune(&partition, &enumeration->space);
    if (partition.memory_use <= 1)
        enumeration->best_seconds = fmin(enumeration->best_seconds, partition.seconds);
    /* Insertion sort by the number of devices. */
    vec_push(enumeration->arena, &enumeration->partitions, partition);
    Partition *at = &vec_last(enumeration->partitions);
    for (; at > enumeration->partitions.items && at[-1].device_count > partition.device_count; at--)
        *at = at[-1];
    *at = partition;
}

static bool is_power_of_two(int number)
{
    return !(number & (number - 1));
}

static void add_pipelines(Enumeration *enumeration, const ClusterDevice *devices, int count, int set_size)
{
    const PartitionSpace *space = &enumeration->space;
    int sets = count / set_size;
    int64_t rows = divide_up(space->net_cost->open->recipe->batch_size, max_i64(space->microbatches, 1));
    for (int stages = 1; stages <= sets && stages <= space->net_cost->segments.count; stages++) {
        /* A replica without rows would only be in the way. */
        if ((sets % stages && !is_power_of_two(stages)) || sets / stages > rows)
            continue;
        Partition partition = {.device_count = count, .set_size = set_size, .memory_fraction = 1};
        add_partition(enumeration, partition, devices, stages);
        partition.is_sharded = true;
        if (sets > stages)
            add_partition(enumeration, partition, devices, stages);
    }
}

static bool is_hopeless(const Enumeration *enumeration, const ClusterDevice *devices, int count)
{
    OpCost work = enumeration->op_cost;
    work.amounts[WORK_LAUNCHES] = 0;
    double steps_per_second = 0;
    for (int k = 0; k < count; k++)
        steps_per_second += 1 / op_cost_seconds(work, devices[k].speed);
    return count > 1 && 1 / steps_per_second > HOPELESS * enumeration->best_seconds;
}

static bool is_worth_a_set(const Enumeration *enumeration, int size)
{
    if (enumeration->space.set_size)
        return size == enumeration->space.set_size;
    return size <= LARGEST_USUAL_SET ||
           (size <= LARGEST_SET && is_power_of_two(size) && isinf(enumeration->best_seconds));
}

static void add_partitions_on(Enumeration *enumeration, const RankedDevice *ranked, int count)
{
    const PartitionSpace *space = &enumeration->space;
    bool *is_busy = arena_new(enumeration->arena, bool, space->places.count);
    for (int k = 0; k < count; k++)
        is_busy[ranked[k].id] = true;
    if (map_get_bytes(&enumeration->tried, is_busy, (size_t)space->places.count) != NONE)
        return;
    map_put_bytes(enumeration->arena, &enumeration->tried, is_busy, (size_t)space->places.count, 0);
    ClusterDevice *devices =
        effective_devices(enumeration->arena, space->cluster, space->places, is_busy, space->memory_limit);
    for (int id = 0, kept = 0; id < space->places.count; id++)
        if (is_busy[id])
            devices[kept++] = devices[id];
    for (int size = 1; size <= count && !is_hopeless(enumeration, devices, count); size++)
        if (count % size == 0 && is_worth_a_set(enumeration, size))
            add_pipelines(enumeration, devices, count, size);
}

/* The most devices first, since those bound the others. */
static void add_partitions_on_fastest(Enumeration *enumeration, const RankedDevice *ranked, int available)
{
    IntVec counts = {0};
    int size = (int)max_i64(enumeration->space.set_size, 1), sets = available / size, steps_down = 0;
    for (int count = 1; count <= sets; count++) {
        const RankedDevice *next = &ranked[(ptrdiff_t)count * size];
        bool next_is_slower = count < sets && next->seconds != next[-1].seconds;
        steps_down += next_is_slower;
        if (count <= FEW || is_power_of_two(count) || count == sets || (next_is_slower && steps_down <= FEW))
            vec_push(enumeration->arena, &counts, count * size);
    }
    for (int k = counts.count - 1; k >= 0; k--)
        add_partitions_on(enumeration, ranked, counts.items[k]);
    /* A CPU is faster alone than beside the others, so the first may win though it ranks lower. */
    const Place *places = enumeration->space.places.items;
    for (int k = 1; k < available && places[ranked[0].id].kind != DEVICE_CPU; k++) {
        if (places[ranked[k].id].kind == DEVICE_CPU) {
            add_partitions_on(enumeration, &ranked[k], 1);
            break;
        }
    }
}

static double least_memory(const RankedDevice *ranked, int count)
{
    double least = INFINITY;
    for (int k = 0; k < count; k++)
        least = fmin(least, ranked[k].memory);
    return least;
}

/* However fast it is, a device with too little memory spoils every partition that has it. Returns how many
 * are left without the smallest. */
static int drop_smallest(RankedDevice *ranked, int count)
{
    double least = least_memory(ranked, count);
    int kept = 0;
    for (int k = 0; k < count; k++)
        if (ranked[k].memory > ALIKE * least)
            ranked[kept++] = ranked[k];
    return kept;
}

PartitionVec partitions_list(Arena *arena, const PartitionSpace *space)
{
    const NetCost *net_cost = space->net_cost;
    LayerCost whole = cost_of_segments(plain_costs(net_cost), 0, net_cost->segments.count);
    double rows = (double)net_cost->open->recipe->batch_size;
    Enumeration enumeration = {arena, *space, microbatch_work(&whole, rows), .best_seconds = INFINITY};
    RankedDevice *ranked =
        sort_by_speed(arena, space->cluster, space->places, space->memory_limit, enumeration.op_cost);
    double bytes = PROGRAM_BYTES + device_allowance(DEVICE_CUDA) + whole.state_bytes + whole.trained_bytes +
                   whole.moment_bytes + rows * whole.saved_bytes;
    for (int round = 0, count = space->places.count; count && round < FEW; round++) {
        bool is_tight = least_memory(ranked, count) < 2 * bytes;
        enumeration.space.may_recompute &= is_tight;
        add_partitions_on_fastest(&enumeration, ranked, count);
        count = is_tight ? drop_smallest(ranked, count) : 0;
    }
    return enumeration.partitions;
}

PipelineStageVec partition_stages(Arena *arena, const Partition *partition, const NetCost *net_cost)
{
    const Node *layers = net_cost->open->net->block.nodes.items;
    PipelineStageVec stages = {0};
    vec_each (const PartitionStage, stage, partition->stages) {
        PipelineStage named = {.first.text = layers[net_cost->segments.items[stage->begin].first_layer].name};
        vec_each (const Replica, replica, stage->replicas)
            for (int member = 0; member < partition->set_size; member++)
                vec_push(arena, &named.devices,
                         (DeviceName){replica->members[member].place, .weight = replica->weight});
        vec_push(arena, &stages, named);
    }
    return stages;
}

Label partition_title(const Partition *partition)
{
    int stages = partition->stages.count, size = partition->set_size;
    bool has_replicas = partition->device_count > stages * size;
    Label sets = size > 1 ? label_printf(" in sets of %d", size) : (Label){""};
    if (stages > 1)
        return label_printf("a pipeline of %d %sstages%s", stages,
                            !has_replicas           ? ""
                            : partition->is_sharded ? "sharded "
                                                    : "replicated ",
                            sets.text);
    if (has_replicas)
        return label_printf("%s%s", partition->is_sharded ? "sharded" : "data parallel", sets.text);
    return label_printf("%s", size > 1 ? "tensor parallel" : "one device");
}
