#include "rpc/launch/rank_info.h"

#include <glob.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"
#include "rpc/link/address.h"

static uint64_t mix_text(uint64_t hash, const char *text)
{
    return text ? hash_bytes(hash, text, strlen(text) + 1) : mix64(hash + 1);
}

/* By both host name and boot id: containers on one kernel share a boot id, and two machines may share a name.
 */
static uint64_t identify_machine(const char *host)
{
    char boot[64] = "";
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    bool is_read = file && fgets(boot, sizeof boot, file);
    if (file)
        fclose(file);
    return mix_text(mix_text(0, host), is_read ? boot : NULL);
}

/* A scheduler hides GPUs with variables, or with a cgroup under which each task's variables look alike. */
static uint64_t identify_accelerators(uint64_t hash)
{
    static const char *const variables[] = {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
                                            "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"};
    for (int k = 0; k < COUNT_OF(variables); k++)
        hash = mix_text(hash, getenv(variables[k]));
    glob_t files = {0};
    glob("/dev/nvidia[0-9]*", 0, NULL, &files);
    glob("/dev/dri/renderD*", GLOB_APPEND, NULL, &files);
    for (size_t k = 0; k < files.gl_pathc; k++)
        if (!access(files.gl_pathv[k], R_OK))
            hash = mix_text(hash, files.gl_pathv[k]);
    globfree(&files);
    return hash;
}

Wire__Registration *registration_make(Arena *arena)
{
    Wire__Registration *self = arena_new(arena, Wire__Registration, 1);
    wire__registration__init(self);
    cpu_set_t cores;
    CPU_ZERO(&cores);
    sched_getaffinity(0, sizeof cores, &cores);
    self->address = arena_string(arena, "");
    self->host = arena_string(arena, host_name().text);
    self->process = (uint32_t)getpid();
    self->machine = identify_machine(self->host);
    self->cores = hash_bytes(self->machine, &cores, sizeof cores);
    self->accelerators = identify_accelerators(self->machine);
    return self;
}

/* A rank that listens everywhere is reached where it called from. One on rank 0's machine may have called
 * from loopback, as Debian resolves a machine's own name to that; others reach it where they reached rank 0.
 */
static const char *reachable_address(Arena *arena, const char *address, const char *host,
                                     const char *outer_host)
{
    if (!address_is_everywhere(address))
        return address;
    return address_with_host(arena, address, outer_host && host_is_loopback(host) ? outer_host : host);
}

RankInfo *rank_infos_make(Arena *arena, const Wire__Registration *const *registrations, const Route *routes,
                          int ranks)
{
    const char *outer_host = NULL;
    for (int rank = 1; rank < ranks && !outer_host; rank++)
        if (*routes[rank].own_host && !host_is_loopback(routes[rank].own_host))
            outer_host = routes[rank].own_host;
    RankInfo *infos = arena_new(arena, RankInfo, ranks);
    for (int rank = 0; rank < ranks; rank++) {
        const Wire__Registration *own = registrations[rank];
        RankInfo *info = &infos[rank];
        info->title = registration_title(arena, own, rank);
        info->address =
            rank ? reachable_address(arena, own->address, routes[rank].peer_host, outer_host) : "";
        while (registrations[info->machine]->machine != own->machine)
            info->machine++;
        while (registrations[info->cores]->cores != own->cores)
            info->cores++;
        while (registrations[info->accelerators]->accelerators != own->accelerators)
            info->accelerators++;
    }
    return infos;
}

const char *registration_title(Arena *arena, const Wire__Registration *registration, int rank)
{
    return arena_printf(arena, "rank %d (process %u on %.100s)", rank, registration->process,
                        registration->host);
}
