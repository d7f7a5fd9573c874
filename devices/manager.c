#include "devices/manager.h"

#include "base/machine.h"

/* A run that takes only some of the cores is not pinned: two such runs would choose the same ones. */
CoreShare cores_for_threads(Arena *arena, int threads)
{
    Cores cores = machine_cores(arena);
    cores.cpus.count = (int)min_i64(threads ? threads : cores.usable, cores.cpus.count);
    return (CoreShare){cores.cpus, .may_pin = cores.cpus.count >= cores.physical};
}

CoreShare divide_cores(CoreShare whole, int index, int count)
{
    int cores = whole.cpus.count;
    bool too_few = count > cores;
    int begin = too_few ? index % cores : (int)divide_up((int64_t)cores * index, count);
    int end = too_few ? begin + 1 : (int)divide_up((int64_t)cores * (index + 1), count);
    /* Where cores are shared, the scheduler balances them better than any fixed choice. */
    return (CoreShare){
        {whole.cpus.items + begin, end - begin, 0}, whole.may_pin && !too_few, whole.is_shared || too_few};
}

bool device_find(Place place, CoreShare cores, Device *device, Error *error)
{
    static const Backend *const backends[DEVICE_KIND_COUNT] = {[DEVICE_CPU] = &cpu_backend};
    *device = (Device){backends[place.kind], {place.index, cores.cpus, cores.may_pin, cores.is_shared}, NULL};
    return device->backend ||
           fail(error, STATUS_DEVICE,
                "cannot use %s: this dfrun has no %s back end; run on cpu:0 with --devices",
                format_device(place).text, device_kind_name(place.kind));
}

bool device_open(Device *device, Error *error)
{
    if (!device->context)
        device->context = device->backend->open(&device->options, error);
    return device->context != NULL;
}

void device_close(Device *device)
{
    if (device->context)
        device->backend->close(device->context);
    device->context = NULL;
}
