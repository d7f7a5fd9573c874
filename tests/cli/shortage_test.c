/* Too little memory, too few threads, and sizes past what can be counted: all end with a message. */
#include <criterion/criterion.h>
#include <string.h>

#include "tests/cli/models.h"
#include "tests/cli/program.h"

enum { LOADER_FAILED = 127, MIB = 1 << 20 };

TestSuite(shortage, .init = write_stateful_model, .timeout = 600);

/* From a limit under which the program cannot even be loaded, up to one under which it works. */
static void raise_limit_until_it_works(const char *flags, int64_t step)
{
    int refusals = 0;
    for (int64_t limit = 32L * MIB;; limit += step) {
        cr_assert_lt(limit, 16384L * MIB);
        Ran ran = dfrun_under((Conditions){{"DFRUN_TOKEN=secret"}, .address_space = limit},
                              "train model.yaml --steps 2 --threads 2 --out run --force %s", flags);
        if (ran.status == 0)
            break;
        /* libgomp's constructor allocates before `main`. */
        if (!refusals && (ran.status == LOADER_FAILED || strstr(ran.err, "libgomp: Out of memory")))
            continue;
        cr_assert(ran.status == 4 && strstr(ran.err, "error: "), "with %d MiB, status %d:\n%s",
                  (int)(limit / MIB), ran.status, ran.err);
        /* Nothing but more threads' stacks lies further up, of which a large machine has many. */
        step += ++refusals > 64 ? step / 8 : 0;
    }
    cr_assert_gt(refusals, 0);
}

Test(shortage, every_limit_on_memory_gives_status_4_or_a_run)
{
    raise_limit_until_it_works("", 2L * MIB);
}

Test(shortage, so_it_does_with_two_ranks)
{
    raise_limit_until_it_works("--ranks 2 --strategy data", 6L * MIB);
}

Test(shortage, a_team_that_cannot_start_gives_status_4)
{
    const Json *report = parse_json(dfrun_ok("bench model.yaml --json --steps 1 --threads 2").out);
    if (number_at(report, "threads") < 2)
        cr_skip_test("one core needs no team");
    Ran ran = dfrun_under((Conditions){{"OMP_STACKSIZE=1000000G"}}, "train model.yaml --threads 2");
    assert_contains(assert_status(ran, 4).err, "lower --threads");
}

Test(shortage, a_team_makes_do_with_the_threads_that_openmp_allows)
{
    dfrun_ok("train model.yaml --threads 1 --out one");
    assert_status(dfrun_under((Conditions){{"OMP_THREAD_LIMIT=1"}}, "train model.yaml --threads 2 --out two"),
                  0);
    assert_same_run("one", "two", 1e-5);
}

Test(shortage, sizes_that_overflow_are_refused)
{
    static const struct {
        const char *shape, *node, *complaint;
        int status;
    } cases[] = {
        {"2147483647, 2147483647, 2147483647", "relu", "limit", 2},
        {"2147483647", "{op: linear, out_features: 2147483647}", "limit", 2},
        {"1, 4, 4", "{op: conv2d, out_channels: 1, kernel_size: 1, padding: 2147483647}", "limit", 2},
        {"1, 4, 4", "{op: conv2d, out_channels: 1, kernel_size: 1, padding: 30000, stride: 30000}", "limit",
         4},
        {"4", "{op: reshape, shape: [65536, 65536, 65536, 65536, -1]}", "reshape", 2},
        {"2097152, 1048576", "relu", "memory", 4},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        scratch_text("vast.yaml",
                     arena_printf(test_arena(),
                                  "inputs: {x: {shape: [%s]}}\ndata: {eval: {synthetic: 1}}\n"
                                  "net: [{op: parameter, name: p, shape: [1]}, {op: mul, in: [x, p]}, %s,\n"
                                  "  {op: identity, name: y}, {op: mse_loss, in: [y, y]}]\n"
                                  "train: {batch_size: 2}\n",
                                  cases[k].shape, cases[k].node));
        dfrun_fails(cases[k].status, cases[k].complaint, "bench vast.yaml --steps 1");
    }
}
