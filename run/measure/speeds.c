#include "run/measure/speeds.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/machine.h"
#include "base/random.h"
#include "devices/inventory.h"
#include "rpc/survey.h"
#include "run/measure/measure.h"

enum {
    CACHE_VERSION = 3, /* of the cost model and its micro-benchmarks */
    LARGEST_CACHE = 64 << 20,
    MOST_RANKS_TO_SHOW = 16, /* the most that `check` and dumps start only to measure them */
};

static int machine_of_rank(const SessionConfig *config, int rank)
{
    if (rank < config->machines.count)
        return config->machines.items[rank];
    return config->peers.addresses.count ? rank : 0;
}

static Cluster *typical_cluster(Arena *arena, const Blueprint *blueprint, const SessionConfig *config)
{
    Cluster *cluster = arena_new(arena, Cluster, 1);
    for (int rank = 0; rank < blueprint->ranks; rank++)
        vec_push(arena, &cluster->ranks, (ClusterRank){machine_of_rank(config, rank), TYPICAL_NETWORK});
    vec_each (const Place, place, blueprint->places)
        vec_push(arena, &cluster->devices, typical_device(*place));
    return cluster;
}

static const FoundDevice *find_here(Inventory inventory, Place place)
{
    vec_each (const FoundDevice, found, inventory.devices)
        if (found->place.kind == place.kind && found->place.index == place.index)
            return found;
    return NULL;
}

static bool share_memory(const Cluster *cluster, Place a, Place b)
{
    return cluster->ranks.items[a.rank].machine == cluster->ranks.items[b.rank].machine && a.kind == b.kind &&
           (a.kind == DEVICE_CPU || a.rank == b.rank);
}

/* The CPU devices of a machine divide its memory. */
static double part_of_memory(const Cluster *cluster, Place place, double bytes)
{
    int sharers = 0;
    vec_each (const ClusterDevice, other, cluster->devices)
        sharers += share_memory(cluster, place, other->place);
    return bytes / sharers;
}

/* Other machines are taken to have as much as this one, until they say. Returns whether this machine has all
 * its devices. */
static bool find_memory(Arena *arena, Cluster *cluster)
{
    Inventory inventory = {0};
    Error ignored;
    bool has_accelerator = false, has_all = true;
    vec_each (const ClusterDevice, device, cluster->devices)
        has_accelerator |= device->place.kind != DEVICE_CPU;
    if (has_accelerator)
        inventory_take(arena, &inventory, &ignored);
    double free_bytes = (double)machine_free_memory();
    vec_each (ClusterDevice, device, cluster->devices) {
        if (device->place.kind == DEVICE_CPU) {
            device->memory = part_of_memory(cluster, device->place, free_bytes);
            continue;
        }
        const FoundDevice *found = find_here(inventory, device->place);
        device->memory = found && found->memory_bytes > 0 ? found->memory_bytes : INFINITY;
        has_all &= found != NULL;
    }
    return has_all;
}

static bool is_elsewhere(const Cluster *cluster, const ClusterDevice *device)
{
    return cluster->ranks.items[device->place.rank].machine != 0;
}

static void take_memory(Cluster *cluster, const Wire__SurveyReply *const *replies)
{
    size_t asked = 0; /* accelerators of the device's rank, before it */
    vec_each (ClusterDevice, device, cluster->devices) {
        if (!is_elsewhere(cluster, device))
            continue;
        const Wire__SurveyReply *reply = replies[device->place.rank];
        asked = device[-1].place.rank == device->place.rank ? asked : 0;
        double bytes = 0;
        if (device->place.kind == DEVICE_CPU)
            bytes = part_of_memory(cluster, device->place, reply->free_bytes);
        else if (kind_is_shipped_gpu(device->place.kind) && asked < reply->n_accelerator_bytes)
            bytes = reply->accelerator_bytes[asked++];
        if (bytes > 0)
            device->memory = bytes;
    }
}

/* Memory comes and goes, so each run that chooses asks anew. */
static bool ask_for_memory(Setup *setup, const SessionConfig *config, Cluster *cluster, Error *error)
{
    bool spans_machines = false;
    vec_each (const ClusterDevice, device, cluster->devices)
        spans_machines |= is_elsewhere(cluster, device);
    if (!spans_machines)
        return true;
    const Wire__SurveyReply **replies =
        arena_new(&setup->arena, const Wire__SurveyReply *, cluster->ranks.count);
    CoordinatorOptions options = {config->peers, .notes = setup->notes, .stop_signal = config->stop_signal};
    Plan outline = {.places = setup->blueprint->places, .ranks = cluster->ranks.count};
    Coordinator *coordinator = coordinator_open(&options, &outline, error);
    bool ok = coordinator && coordinator_survey(coordinator, replies, error);
    if (ok)
        take_memory(cluster, replies);
    coordinator_close(coordinator);
    return ok;
}

/* The cache key: all that the speeds depend on. */
static const char *describe_conditions(Setup *setup, const Cluster *cluster, const SessionConfig *config)
{
    static const char *const variables[] = {"CUDA_VISIBLE_DEVICES", "DFRUN_MAX_ISA", "DFRUN_FUSE"};
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    Text text = {0};
    text_printf(&text, "version %d, %s, %d cores, %s, %s, %s;", CACHE_VERSION, host,
                cores_for_threads(&setup->arena, (int)config->threads).cpus.count,
                setup->model->recipe.precision == PRECISION_BF16 ? "bf16" : "fp32",
                config->peers.uses_mpi ? "mpi" : "nng", config->peers.is_unsealed ? "unsealed" : "sealed");
    vec_each (const ClusterDevice, device, cluster->devices)
        text_printf(&text, " %d/%s@%d", device->place.rank, format_device(device->place).text,
                    cluster->ranks.items[device->place.rank].machine);
    vec_each (const char *, address, config->peers.addresses)
        text_printf(&text, " %s", *address);
    for (int k = 0; k < COUNT_OF(variables); k++)
        if (getenv(variables[k]))
            text_printf(&text, " %s=%s", variables[k], getenv(variables[k]));
    const char *conditions = arena_string(&setup->arena, text_string(&text));
    text_free(&text);
    return conditions;
}

/* NULL without a home. */
static const char *cache_folder(Arena *arena)
{
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && *cache)
        return path_join(arena, cache, "dfrun");
    return home && *home ? path_join(arena, home, ".cache/dfrun") : NULL;
}

typedef VEC(double *) FigureVec;

/* Every number that measuring gives, in the order in which the cache has them. */
static FigureVec list_figures(Arena *arena, Cluster *cluster)
{
    FigureVec figures = {0};
    for (int kind = 0; kind < WORK_KIND_COUNT; kind++) {
        vec_push(arena, &figures, &cluster->lone_cpu.per_second[kind]);
        vec_each (ClusterDevice, device, cluster->devices)
            vec_push(arena, &figures, &device->speed.per_second[kind]);
    }
    vec_each (ClusterDevice, device, cluster->devices) {
        vec_push(arena, &figures, &device->link.latency);
        vec_push(arena, &figures, &device->link.rate);
        if (is_elsewhere(cluster, device))
            vec_push(arena, &figures, &device->memory);
    }
    vec_each (ClusterRank, rank, cluster->ranks) {
        vec_push(arena, &figures, &rank->link.latency);
        vec_push(arena, &figures, &rank->link.rate);
    }
    return figures;
}

/* Changes nothing unless the file is whole, and for these conditions. What was measured on a busy machine
 * serves only as long as nothing better can be had. */
static bool read_cache(const char *path, const char *conditions, FigureVec figures, bool can_measure)
{
    FileContent content;
    Error ignored;
    if (!file_read(path, LARGEST_CACHE, &content, &ignored))
        return false;
    Json *cache = json_parse((const char *)content.bytes, content.size, path, &ignored);
    const Json *numbers = json_member(cache, "figures");
    const char *cached = json_as_text(json_member(cache, "conditions"));
    bool ok = cached && !strcmp(cached, conditions) && json_length(numbers) == figures.count;
    if (ok && can_measure && json_member(cache, "busy"))
        ok = machine_is_busy();
    double number;
    for (int k = 0; ok && k < figures.count; k++)
        ok = json_as_number(json_item(numbers, k), &number) && number > 0;
    for (int k = 0; ok && k < figures.count; k++)
        json_as_number(json_item(numbers, k), figures.items[k]);
    json_free(cache);
    file_release(&content);
    return ok;
}

static bool write_cache(const char *path, const char *conditions, FigureVec figures, bool was_busy,
                        Error *error)
{
    Json *cache = json_new_object();
    json_put(cache, "conditions", json_new_text(conditions));
    if (was_busy)
        json_put(cache, "busy", json_new_bool(true));
    Json *numbers = json_put(cache, "figures", json_new_array());
    vec_each (double *, figure, figures)
        json_push(numbers, json_new_number(fmin(**figure, DBL_MAX)));
    Text text = {0};
    json_write(&text, cache, JSON_EXACT_DIGITS);
    text_append(&text, "\n", 1);
    bool ok = file_write(path, text.bytes, text.size, error);
    text_free(&text);
    json_free(cache);
    return ok;
}

const Cluster *unmeasured_cluster(Setup *setup, const SessionConfig *config, bool has_this_memory)
{
    Cluster *cluster = typical_cluster(&setup->arena, setup->blueprint, config);
    if (has_this_memory)
        find_memory(&setup->arena, cluster);
    return cluster;
}

bool find_speeds(Setup *setup, const SessionConfig *config, bool needs_devices, Error *error)
{
    Arena *arena = &setup->arena;
    Cluster *cluster = typical_cluster(arena, setup->blueprint, config);
    setup->cluster = cluster;
    bool is_local = find_memory(arena, cluster) && !config->peers.addresses.count &&
                    cluster->ranks.count <= MOST_RANKS_TO_SHOW;
    const char *conditions = describe_conditions(setup, cluster, config), *folder = cache_folder(arena);
    const char *path =
        folder ? arena_printf(arena, "%s/speeds-%016" PRIx64 ".json", folder, random_key(0, conditions))
               : NULL;
    FigureVec figures = list_figures(arena, cluster);
    if (path && read_cache(path, conditions, figures, needs_devices || is_local)) {
        setup->cluster_origin = arena_printf(arena, "measured earlier; remove %s to measure again", path);
        return !needs_devices || ask_for_memory(setup, config, cluster, error);
    }
    if (!needs_devices && !is_local) {
        setup->cluster_origin = "typical of their kinds, since the devices are not at hand; see --cluster";
        return true;
    }
    add_note(setup->notes, NOTE_INFO, "measuring the devices and links, once, for `strategy: auto`");
    bool was_busy = machine_is_busy();
    if (!ask_for_memory(setup, config, cluster, error) ||
        !measure_cluster(cluster, config, setup->model->recipe.precision, error))
        return false;
    was_busy = was_busy || machine_is_busy();
    setup->cluster_origin = was_busy
                                ? "measured just now, on a busy machine, and will be again once it is idle"
                                : "measured just now";
    Error unsaved;
    if (path &&
        !(make_folder(folder, &unsaved) && write_cache(path, conditions, figures, was_busy, &unsaved)))
        add_note(setup->notes, NOTE_INFO, "the measurements are not kept: %s", unsaved.message);
    return true;
}
