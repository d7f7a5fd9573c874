#include "rewrite/auto/effective_devices.h"

#include <math.h>

typedef struct {
    int cpus, busy_cpus, busy_devices;
} MachineUse;

int machine_of(const Cluster *cluster, Place place)
{
    return cluster->ranks.items[place.rank].machine;
}

static void take_over_idle_cpus(ClusterDevice *device, const Cluster *cluster, MachineUse use)
{
    double gain = fmax(1, (double)use.cpus / use.busy_cpus);
    device->memory *= gain;
    for (int kind = 0; kind < WORK_KIND_COUNT; kind++)
        if (kind != WORK_LAUNCHES)
            device->speed.per_second[kind] *= gain;
    bool is_alone_on_first_machine = use.busy_devices == 1 && machine_of(cluster, device->place) == 0;
    bool knows_lone_speed = cluster->lone_cpu.per_second[WORK_LAUNCHES] > 0;
    if (is_alone_on_first_machine && knows_lone_speed)
        device->speed = cluster->lone_cpu;
}

ClusterDevice *effective_devices(Arena *arena, const Cluster *cluster, PlaceVec places, const bool *is_busy,
                                 double memory_limit)
{
    MachineUse *machines = arena_new(arena, MachineUse, cluster->ranks.count);
    vec_each (const ClusterDevice, device, cluster->devices)
        machines[machine_of(cluster, device->place)].cpus += device->place.kind == DEVICE_CPU;
    for (PlaceId id = 0; id < places.count; id++) {
        MachineUse *use = &machines[machine_of(cluster, places.items[id])];
        use->busy_devices += is_busy[id];
        use->busy_cpus += is_busy[id] && places.items[id].kind == DEVICE_CPU;
    }
    ClusterDevice *devices = arena_new(arena, ClusterDevice, places.count);
    for (PlaceId id = 0; id < places.count; id++) {
        Place place = places.items[id];
        const ClusterDevice *known = cluster_find(cluster, place);
        devices[id] = known ? *known : typical_device(place);
        if (known && is_busy[id] && place.kind == DEVICE_CPU)
            take_over_idle_cpus(&devices[id], cluster, machines[machine_of(cluster, place)]);
        if (memory_limit > 0)
            devices[id].memory = fmin(devices[id].memory, memory_limit);
    }
    return devices;
}

LinkSpeed link_between(const Cluster *cluster, const ClusterDevice *from, const ClusterDevice *to)
{
    if (from->place.rank == to->place.rank)
        return slower_link(from->link, to->link);
    return slower_link(cluster->ranks.items[from->place.rank].link,
                       cluster->ranks.items[to->place.rank].link);
}
