#include "base/machine.h"

#include <malloc.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/file.h"
#include "base/text.h"

/* Empty if the file cannot be read. Files in /sys lie about their size, so they are not mapped. */
static const char *read_small_file(Arena *arena, const char *folder, const char *name)
{
    char bytes[8192];
    FILE *file = fopen(path_join(arena, folder, name), "re");
    if (!file)
        return "";
    size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    return arena_copy(arena, bytes, size);
}

/* "max", -1 and an absent file all mean no limit. */
static double limit_in(const char *text)
{
    double limit = strtod(text, NULL);
    return limit > 0 ? limit : INFINITY;
}

static double cpu_limit_in(Arena *arena, const char *folder)
{
    const char *both = read_small_file(arena, folder, "cpu.max"), *space = strchr(both, ' ');
    double quota = limit_in(space ? both : read_small_file(arena, folder, "cpu.cfs_quota_us"));
    double period = limit_in(space ? space : read_small_file(arena, folder, "cpu.cfs_period_us"));
    return isinf(period) ? INFINITY : quota / period;
}

static double memory_limit_in(Arena *arena, const char *folder)
{
    return fmin(limit_in(read_small_file(arena, folder, "memory.max")),
                limit_in(read_small_file(arena, folder, "memory.limit_in_bytes")));
}

/* `list` is separated by commas. */
static bool list_contains(const char *list, const char *word)
{
    return strstr(label_printf(",%s,", list).text, label_printf(",%s,", word).text) != NULL;
}

/* Each line of /proc/self/cgroup is ID:CONTROLLERS:PATH, with no controllers for v2. In a container
 * only the upper end of PATH may exist, so every ancestor is tried. */
static double tightest_limit(const char *root, const char *controller,
                             double (*limit_of)(Arena *, const char *))
{
    Arena arena = {0};
    double limit = INFINITY;
    char *rest = arena_string(&arena, read_small_file(&arena, root, "proc/self/cgroup"));
    for (char *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (!line)
            continue;
        bool is_v2 = !*controllers;
        if (!is_v2 && !list_contains(controllers, controller))
            continue;
        char *folder = arena_printf(&arena, "%s/sys/fs/cgroup/%s/%s/", root, is_v2 ? "" : controller, line);
        const char *top = folder + strlen(folder) - strlen(line) - 2; /* at the slash before PATH */
        for (char *slash; (slash = strrchr(top, '/'));) {
            *slash = '\0';
            limit = fmin(limit, limit_of(&arena, folder));
        }
    }
    arena_free(&arena);
    return limit;
}

double cgroup_cpu_limit(const char *root)
{
    return tightest_limit(root, "cpu", cpu_limit_in);
}

double cgroup_memory_limit(const char *root)
{
    return tightest_limit(root, "memory", memory_limit_in);
}

/* A physical core is identified by the number of its first hardware thread. */
static int physical_core_of(Arena *arena, int cpu)
{
    const char *siblings = read_small_file(
        arena, label_printf("/sys/devices/system/cpu/cpu%d/topology", cpu).text, "thread_siblings_list");
    return *siblings ? (int)strtol(siblings, NULL, 10) : cpu;
}

Cores machine_cores(Arena *arena)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) {
        CPU_ZERO(&allowed);
        CPU_SET(0, &allowed);
    }
    Cores cores = {0};
    IntVec physical = {0}, second_threads = {0};
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        int core = physical_core_of(arena, cpu);
        IntVec *list = ints_find(physical, core) == NONE ? &cores.cpus : &second_threads;
        vec_push(arena, list, cpu);
        ints_add_once(arena, &physical, core);
    }
    cores.physical = cores.cpus.count;
    /* Rounded down: threads that spin on a fraction of a core are throttled all together. */
    cores.usable = (int)fmax(1, fmin(cores.cpus.count, floor(cgroup_cpu_limit("/"))));
    vec_each (const int, cpu, second_threads)
        vec_push(arena, &cores.cpus, *cpu);
    return cores;
}

size_t machine_free_memory(void)
{
    Arena arena = {0};
    const char *available = strstr(read_small_file(&arena, "/proc", "meminfo"), "MemAvailable:");
    double bytes = available ? 1024 * limit_in(strchr(available, ':') + 1) : INFINITY;
    arena_free(&arena);
    struct rlimit address_space;
    if (!getrlimit(RLIMIT_AS, &address_space))
        bytes = fmin(bytes, (double)address_space.rlim_cur);
    return (size_t)fmin(fmin(bytes, cgroup_memory_limit("/")), 0x1p62);
}

size_t machine_heap_bytes(void)
{
    malloc_trim(0);
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

bool machine_grants(size_t bytes)
{
    void *trial = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return trial != MAP_FAILED && !munmap(trial, bytes); /* NOLINT(performance-no-int-to-ptr) */
}
