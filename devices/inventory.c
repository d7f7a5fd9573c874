#include "devices/inventory.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "base/machine.h"
#include "devices/cpu/context.h"
#include "devices/plugins.h"
#include "devices/share.h"

static const char *processor_name(Arena *arena)
{
    char line[256], name[256] = "processor";
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (file) {
        while (fgets(line, sizeof line, file))
            if (sscanf(line, "model name : %255[^\n]", name) == 1)
                break;
        fclose(file);
    }
    return arena_string(arena, name);
}

static const char *instruction_set_for(int vector_lanes)
{
    switch (vector_lanes) {
    case 16: return "avx512";
    case 8: return "avx2";
    default: return "baseline";
    }
}

/* Only an open CPU device knows which loops it has chosen. */
static bool add_cpu(Arena *arena, Inventory *inventory, Error *error)
{
    Cores cores = machine_cores(arena);
    Context *cpu = cpu_backend.open(&(DeviceOptions){.cpus = {cores.cpus.items, 1, 0}}, error);
    if (!cpu)
        return false;
    int lanes = cpu->loops->lanes;
    cpu_backend.close(cpu);
    double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    vec_push(arena, &inventory->devices,
             (FoundDevice){{0, DEVICE_CPU, 0},
                           processor_name(arena),
                           fmin(installed, cgroup_memory_limit("/")),
                           cores.usable,
                           instruction_set_for(lanes)});
    return true;
}

static void add_kind(Arena *arena, Inventory *inventory, DeviceKind kind)
{
    enum { ROOM = MAX_DEVICE_INDEX + 1 };
    Error error;
    DfrunError reason = {"its back end finds no device"};
    const Plugin *backend = plugin_load(kind, &error);
    DfrunDeviceInfo *found = arena_new(arena, DfrunDeviceInfo, ROOM);
    int count = backend ? backend->list(found, ROOM, &reason) : 0;
    if (count <= 0)
        vec_push(arena, &inventory->absences,
                 (Absence){kind, backend ? arena_copy(arena, reason.text, sizeof reason.text)
                                         : arena_string(arena, error.message)});
    DeviceRange own = own_accelerators((int)min_i64(count, ROOM));
    found += own.first;
    for (int k = 0; k < own.count; k++)
        vec_push(arena, &inventory->devices,
                 (FoundDevice){{0, kind, k},
                               arena_copy(arena, found[k].name, sizeof found[k].name),
                               .memory_bytes = (double)found[k].memory_bytes});
}

bool inventory_take(Arena *arena, Inventory *inventory, Error *error)
{
    *inventory = (Inventory){0};
    if (!add_cpu(arena, inventory, error))
        return false;
    for (int kind = DEVICE_CPU + 1; kind < device_kind_count(); kind++)
        add_kind(arena, inventory, kind);
    return true;
}

double accelerator_memory(Place place)
{
    Arena arena = {0};
    Inventory inventory = {0};
    add_kind(&arena, &inventory, place.kind);
    double bytes = 0;
    vec_each (const FoundDevice, found, inventory.devices)
        if (found->place.index == place.index)
            bytes = found->memory_bytes;
    arena_free(&arena);
    return bytes > 0 ? bytes : INFINITY;
}
