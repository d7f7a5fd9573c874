/* `placement.cluster`: a description of machines, or the file that holds one. */
#include "parser/cluster.h"

#include <stdlib.h>

#include "graph/cluster.h"
#include "parser/quantity.h"
#include "parser/yaml/source.h"

enum { MAX_CLUSTER_DEVICES = 1 << 16 };

/* As written; zeroes are what was left out. */
typedef struct {
    const char *kind;
    int count;
    double memory, flops, bandwidth, overhead;
    LinkSpeed link;
} DeviceEntry;

typedef struct {
    int count;
    VEC(ClusterDevice) devices;
    LinkSpeed network;
} MachineEntry;

typedef struct {
    LinkSpeed network;
    Cluster *cluster;
} ClusterEntry;

static double given_or(double given, double default_value)
{
    return given > 0 ? given : default_value;
}

static LinkSpeed link_or(LinkSpeed given, LinkSpeed default_value)
{
    return (LinkSpeed){given_or(given.latency, default_value.latency),
                       given_or(given.rate, default_value.rate)};
}

static const Key link_keys[] = {
    {FIELD(LinkSpeed, latency, field_seconds)},
    {FIELD(LinkSpeed, rate, field_rate)},
};
const Section link_section = {"a link", KEYS(link_keys)};

static const Key device_keys[] = {
    {FIELD(DeviceEntry, kind, field_text)},
    {FIELD(DeviceEntry, count, field_int), .bounds = {1, MAX_DEVICE_INDEX + 1}},
    {FIELD(DeviceEntry, memory, field_bytes)},
    {FIELD(DeviceEntry, flops, field_rate)},
    {FIELD(DeviceEntry, bandwidth, field_rate)},
    {FIELD(DeviceEntry, overhead, field_seconds)},
    {FIELD(DeviceEntry, link, field_section), .section = &link_section},
};
const Section cluster_device_section = {"a machine's device", KEYS(device_keys)};

static ClusterDevice complete_device(Place place, const DeviceEntry *entry)
{
    ClusterDevice typical = typical_device(place);
    const double *rates = typical.speed.per_second;
    return (ClusterDevice){place,
                           speed_from(given_or(entry->flops, rates[WORK_GEMM]),
                                      given_or(entry->bandwidth, rates[WORK_MEMORY_BYTES]),
                                      given_or(entry->overhead, 1 / rates[WORK_LAUNCHES])),
                           given_or(entry->memory, typical.memory), link_or(entry->link, typical.link)};
}

/* Devices of one kind are numbered in the order written. */
static bool read_device(Reader *reader, Term term, MachineEntry *machine)
{
    DeviceEntry entry = {.count = 1};
    Place place = {0};
    if (!section_read(reader, &cluster_device_section, term, &entry) || !term_follow(reader, &term))
        return false;
    if (!entry.kind)
        return fail_on(reader, term, "a device needs a 'kind', such as cuda or cpu");
    if (!device_kind_parse(entry.kind, term_span(term_member(term, "kind")), &place.kind, reader->error))
        return false;
    vec_each (const ClusterDevice, device, machine->devices)
        place.index += device->place.kind == place.kind;
    if (place.index + entry.count > MAX_DEVICE_INDEX + 1)
        return fail_on(reader, term, "a machine may have at most %d devices of a kind", MAX_DEVICE_INDEX + 1);
    for (int k = 0; k < entry.count; k++, place.index++)
        vec_push(reader->arena, &machine->devices, complete_device(place, &entry));
    return true;
}

static bool field_machine_devices(Reader *reader, const Key *key, Term term, void *machine)
{
    (void)key;
    for (int k = 0; k < list_length(term); k++)
        if (!read_device(reader, list_item(term, k), machine))
            return false;
    return true;
}

static const Key machine_keys[] = {
    {FIELD(MachineEntry, count, field_int), .bounds = {1, MAX_RANKS}},
    {"devices", .read = field_machine_devices, .item_section = &cluster_device_section},
    {FIELD(MachineEntry, network, field_section), .section = &link_section},
};
const Section machine_section = {"a machine", KEYS(machine_keys)};

static bool read_machine(Reader *reader, Term term, const ClusterEntry *entry)
{
    MachineEntry machine = {.count = 1};
    Cluster *cluster = entry->cluster;
    if (!section_read(reader, &machine_section, term, &machine))
        return false;
    if (!machine.devices.count)
        return fail_on(reader, term, "a machine needs 'devices', such as [{kind: cuda, count: 8}]");
    if (cluster->ranks.count + machine.count > MAX_RANKS ||
        cluster->devices.count + machine.count * machine.devices.count > MAX_CLUSTER_DEVICES)
        return fail_on(reader, term, "a cluster may have at most %d machines and %s devices", MAX_RANKS,
                       format_count(MAX_CLUSTER_DEVICES).text);
    qsort(machine.devices.items, (size_t)machine.devices.count, sizeof(ClusterDevice), compare_places);
    LinkSpeed network = link_or(machine.network, link_or(entry->network, TYPICAL_NETWORK));
    for (int k = 0; k < machine.count; k++) {
        int rank = cluster->ranks.count;
        vec_push(reader->arena, &cluster->ranks, (ClusterRank){rank, network});
        vec_each (ClusterDevice, device, machine.devices) {
            device->place.rank = rank;
            vec_push(reader->arena, &cluster->devices, *device);
        }
    }
    return true;
}

static bool field_machines(Reader *reader, const Key *key, Term term, void *entry)
{
    (void)key;
    for (int k = 0; k < list_length(term); k++)
        if (!read_machine(reader, list_item(term, k), entry))
            return false;
    return true;
}

static const Key cluster_keys[] = {
    {FIELD(ClusterEntry, network, field_section), .section = &link_section},
    {"machines", .read = field_machines, .item_section = &machine_section},
};
const Section cluster_section = {"a cluster", KEYS(cluster_keys)};

static bool load_file(Reader *reader, Term *term)
{
    const char *path;
    if (!read_path(reader, *term, &path))
        return false;
    const Source *source = source_read(reader->arena, path, term_span(*term), reader->error);
    vec_push(reader->arena, reader->files, path);
    const Tree *tree = source ? tree_load(reader->arena, source, 0, reader->error) : NULL;
    if (tree)
        *term = term_make(tree, term->scope, "a cluster file");
    return tree != NULL;
}

bool field_cluster(Reader *reader, const Key *key, Term term, void *field)
{
    (void)key;
    ClusterEntry entry = {.cluster = arena_new(reader->arena, Cluster, 1)};
    *(const Cluster **)field = entry.cluster;
    bool is_path = term.tree->kind == TREE_SCALAR;
    if (is_path && !load_file(reader, &term))
        return false;
    if (!section_read(reader, &cluster_section, term, &entry))
        return false;
    return entry.cluster->ranks.count ||
           fail_on(reader, term, "a cluster needs 'machines', such as [{count: 2, devices: [{kind: cuda}]}]");
}

bool take_devices_from_cluster(Reader *reader, Term term, void *target)
{
    Placement *placement = target;
    const Cluster *cluster = placement->cluster;
    if (!cluster)
        return true;
    if (placement->ranks > cluster->ranks.count)
        return fail_on(reader, term_member(term, "ranks"),
                       "the cluster has only %d machine%s, and each is one rank", cluster->ranks.count,
                       plural(cluster->ranks.count));
    if (!placement->ranks)
        placement->ranks = cluster->ranks.count;
    if (placement->devices.count > 1 || (placement->devices.count && !placement->devices.items->is_all))
        return true;
    placement->devices.count = 0;
    vec_each (const ClusterDevice, device, cluster->devices)
        if (device->place.rank < placement->ranks)
            vec_push(reader->arena, &placement->devices, (DeviceName){device->place, .weight = 1});
    return true;
}
