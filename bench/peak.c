/* The machine's peak: fp32 multiply-adds on registers alone, on all usable cores at once. */
#include <stdio.h>

#include "base/clock.h"
#include "base/machine.h"
#include "base/pool.h"

enum { ROUNDS = 4000000, TRIALS = 10, MOST_THREADS = 1024 };

/* Twelve independent sums hide the multipliers' latency, and fit the fewest registers. */
#define MULTIPLY_ADDS(name, attributes, lanes)                                                               \
    attributes static void *name(void *flops)                                                                \
    {                                                                                                        \
        typedef float Floats __attribute__((vector_size(4 * (lanes))));                                      \
        static volatile float source = 0.5F;                                                                 \
        Floats sums[12], factor = source + (Floats){0};                                                      \
        _Pragma("GCC unroll 12") for (int k = 0; k < 12; k++) sums[k] = factor * source * (float)k;          \
        for (int round = 0; round < ROUNDS; round++) {                                                       \
            _Pragma("GCC unroll 12") for (int k = 0; k < 12; k++) sums[k] = sums[k] * factor + factor;       \
        }                                                                                                    \
        _Pragma("GCC unroll 12") for (int k = 1; k < 12; k++) sums[0] += sums[k];                            \
        volatile Floats kept = sums[0];                                                                      \
        (void)kept;                                                                                          \
        *(double *)flops = 2.0 * 12 * (lanes)*ROUNDS;                                                        \
        return NULL;                                                                                         \
    }

MULTIPLY_ADDS(run_baseline, , 4)
#if defined(__x86_64__)
MULTIPLY_ADDS(run_avx2, __attribute__((target("avx2,fma"))), 8)
MULTIPLY_ADDS(run_avx512, __attribute__((target("avx512f"))), 16)
#endif

int main(void)
{
    void *(*run)(void *) = run_baseline;
#if defined(__x86_64__)
    run = __builtin_cpu_supports("avx512f") ? run_avx512 : __builtin_cpu_supports("fma") ? run_avx2 : run;
#endif
    Arena arena = {0};
    int count = (int)min_i64(machine_cores(&arena).usable, MOST_THREADS);
    static pthread_t threads[MOST_THREADS];
    static double flops[MOST_THREADS];
    double best = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        double began = now_seconds();
        Error error;
        for (int k = 0; k < count; k++) {
            if (!thread_start(&threads[k], "peak", run, &flops[k], &error)) {
                fprintf(stderr, "%s\n", error.message);
                return 1;
            }
        }
        for (int k = 0; k < count; k++)
            pthread_join(threads[k], NULL);
        double rate = count * flops[0] / (now_seconds() - began);
        best = rate > best ? rate : best;
    }
    printf("{\"flops_per_second\": %.4g, \"threads\": %d}\n", best, count);
    arena_free(&arena);
    return 0;
}
