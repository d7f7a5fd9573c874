#include "devices/cpu/threads.h"

#include <omp.h>
#include <sched.h>

#if defined(__x86_64__)
#include <pmmintrin.h>
#endif

/* Arithmetic on denormals can be a hundred times slower, and decaying moments run into them. */
static void flush_denormals(void)
{
#if defined(__x86_64__)
    _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#elif defined(__aarch64__)
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    __asm__ volatile("msr fpcr, %0" : : "r"(control | 1U << 24));
#endif
}

/* A refusal costs only speed, so it is not reported. */
static void set_affinity(const int *cpus, int count)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    for (int k = 0; k < count; k++)
        CPU_SET(cpus[k], &set);
    (void)sched_setaffinity(0, sizeof set, &set);
}

/* oneDNN may run a region with fewer threads. libgomp then ends the others and later makes new ones, which
 * inherit the primary thread's affinity. So a worker sets itself up whenever it finds that it is new, and the
 * primary thread of a team that can shrink in this way keeps all of the device's CPUs. */
static void set_up_worker(const Team *team, int thread)
{
    static _Thread_local const Team *set_up_for;
    if (thread == 0 || set_up_for == team)
        return;
    set_up_for = team;
    flush_denormals();
    if (team->cpus)
        set_affinity(&team->cpus[thread], 1);
}

void team_start(Team *team, Arena *arena, const DeviceOptions *options)
{
    /* libgomp's waiting threads always spin, so a device that shares its CPUs has none. */
    *team = (Team){.threads = options->is_shared || options->cpus.count == 0 ? 1 : options->cpus.count};
    /* oneDNN's threads would wait for ever for those that OMP_THREAD_LIMIT holds back. */
    team->threads = (int)min_i64(team->threads, omp_get_thread_limit());
    if (options->may_pin && options->cpus.count > 0) {
        team->cpus = ints_copy(arena, options->cpus.items, options->cpus.count).items;
        set_affinity(team->cpus, team->threads == 2 ? 1 : options->cpus.count);
    }
    flush_denormals();
    omp_set_dynamic(0);
    omp_set_num_threads(team->threads);
    if (team->threads > 1) {
#pragma omp parallel
        set_up_worker(team, omp_get_thread_num());
    }
}

static void run_part(const ParallelLoop *parallel, int part)
{
    int64_t grains = divide_up(parallel->count, parallel->grain);
    int64_t begin = grains * part / parallel->threads * parallel->grain;
    int64_t end = grains * (part + 1) / parallel->threads * parallel->grain;
    parallel->loop(parallel->job,
                   (Tasks){min_i64(begin, parallel->count), min_i64(end, parallel->count), part});
}

void team_run(const Team *team, const ParallelLoop *parallel)
{
    if (parallel->only_if && !*parallel->only_if)
        return;
    if (parallel->threads == 1) {
        parallel->loop(parallel->job, (Tasks){0, parallel->count, 0});
        return;
    }
#pragma omp parallel num_threads(parallel->threads)
    {
        set_up_worker(team, omp_get_thread_num());
        /* OpenMP may grant fewer threads than were asked for. */
        for (int part = omp_get_thread_num(); part < parallel->threads; part += omp_get_num_threads())
            run_part(parallel, part);
    }
}
