/* Under Open MPI's real mpirun, with either transport. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "tests/cli/plugin_paths.h"
#include "tests/cli/ranks_workers.h"

/* An endless run must not outlive a test that fails, as mpirun's children can. */
#define LONG ENDLESS "--max-time 10m --strategy data "

static const char *const transports[] = {"nng", "mpi"};

TestSuite(launch_mpi, .timeout = 600);

static void prepare_mpi(void)
{
    if (!path_exists(built_path("libdfrun-transport-mpi.so")) ||
        !shell("mpirun --version | grep -q 'Open MPI'"))
        cr_skip_test("this needs Open MPI");
    prepare_ranks();
    setenv("OMPI_ALLOW_RUN_AS_ROOT", "1", 1);
    setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1", 1);
    setenv("OMPI_MCA_oob_tcp_if_include", "lo", 1);
    setenv("OMPI_MCA_btl", "self,vader", 1);
    setenv("OMPI_MCA_pml", "ob1", 1);
    /* A container may forbid binding, and reading another process's memory. */
    setenv("OMPI_MCA_hwloc_base_binding_policy", "none", 1);
    setenv("OMPI_MCA_btl_vader_single_copy_mechanism", "none", 1);
    /* Two mpiruns that start at once can trip over their common folder. */
    setenv("OMPI_MCA_orte_tmpdir_base", scratch_path("."), 1);
}

/* `line` follows mpirun's flags, and each @ in it stands for dfrun. */
static Program *start_mpirun(const char *line)
{
    const char *program = arena_string(test_arena(), getenv("DFRUN"));
    Text words = {0};
    for (const char *at = line; *at; at++)
        text_printf(&words, "%s",
                    *at == '@' ? arena_printf(test_arena(), "'%s'", program) : (char[]){*at, 0});
    setenv("DFRUN", "/usr/bin/env", 1);
    Program *mpirun = program_start((Conditions){0}, "mpirun --oversubscribe %s", text_string(&words));
    setenv("DFRUN", program, 1);
    text_free(&words);
    return mpirun;
}

static Program *start_three(const char *transport, const char *line)
{
    return start_mpirun(arena_printf(test_arena(), "-n 3 @ %s --transport %s", line, transport));
}

static Ran run_three(const char *transport, const char *line)
{
    return assert_status(program_wait(start_three(transport, line)), 0);
}

Test(launch_mpi, both_transports_give_the_bits_of_local_ranks)
{
    prepare_mpi();
    /* The large pictures make messages that are too large for MPI to buffer. */
    static const char *const placements[] = {"--strategy data --set 'inputs.x.shape=[3, 96, 96]'",
                                             "--strategy pipeline --set train.microbatches=2"};
    for (int k = 0; k < COUNT_OF(placements); k++) {
        const char *train = arena_printf(test_arena(), TRAIN "--force %s", placements[k]);
        const char *predict =
            arena_printf(test_arena(), "predict model.yaml --threads 1 --weights local %s", placements[k]);
        dfrun_ok("%s --ranks 3 --out local", train);
        for (int t = 0; t < COUNT_OF(transports); t++) {
            run_three(transports[t], arena_printf(test_arena(), "%s --out launched", train));
            assert_same_run("local", "launched", 0);
        }
        assert_matches_one_device("launched", placements[k]);
        cr_assert_str_eq(run_three(transports[k], predict).out, dfrun_ok("%s --ranks 3", predict).out);
    }
}

Test(launch_mpi, ranks_serve_the_measurements_of_auto_and_then_the_run)
{
    prepare_mpi();
    dfrun_ok(TRAIN "--out alone");
    for (int t = 0; t < COUNT_OF(transports); t++) {
        setenv("XDG_CACHE_HOME", scratch_path(transports[t]), 1);
        run_three(transports[t], TRAIN "--strategy auto --out launched --force");
        assert_same_run("alone", "launched", 1e-3);
    }
}

Test(launch_mpi, mpirun_gives_the_status_and_the_error_once)
{
    prepare_mpi();
    for (int t = 0; t < COUNT_OF(transports); t++) {
        const char *errors = assert_ends_with(
            start_three(transports[t], TRAIN "--strategy data --set train.optimizer.lr=1e30"), 5,
            "is not finite");
        cr_assert(!strstr(strstr(errors, "is not finite") + 1, "is not finite"), "%s", errors);
    }
}

Test(launch_mpi, notice_by_sigusr2_saves_and_the_run_resumes)
{
    prepare_mpi();
    Program *run = start_three("mpi", LONG "--out run");
    program_await_file(run, "run/metrics.jsonl", "\"step\": 10,");
    program_signal(run, SIGUSR2);
    assert_stopped_cleanly(run, SIGUSR2, "--strategy data --ranks 3");
}

/* MPI itself would wait for ever. */
Test(launch_mpi, a_frozen_rank_is_named)
{
    prepare_mpi();
    scratch_text("note-id", "echo $$ >id.$OMPI_COMM_WORLD_RANK && exec \"$@\"\n");
    Program *run = start_mpirun("-n 3 sh note-id @ " LONG "--out run --transport mpi --peer-timeout 3");
    program_await_file(run, "run/metrics.jsonl", "\"step\": 10,");
    cr_assert(!kill((pid_t)strtol(scratch_read("id.2"), NULL, 10), SIGSTOP));
    assert_contains(assert_ends_with(run, 4, "lost rank 2 (process"), "silent for 3 s");
}

Test(launch_mpi, a_rank_that_never_starts_mpi_ends_the_wait)
{
    prepare_mpi();
    assert_ends_with(start_mpirun("-n 1 @ " TRAIN "--transport mpi --peer-wait 1 : -n 1 sleep 100"), 4,
                     "MPI is still waiting for some rank after 1 s");
}

Test(launch_mpi, mpi_tells_where_rank_0_is_when_the_variables_do_not)
{
    prepare_mpi();
    dfrun_ok(TRAIN "--strategy data --ranks 2 --out local");
    assert_status(program_wait(start_mpirun("-n 2 env OMPI_COMM_WORLD_LOCAL_SIZE=1 @ " TRAIN
                                            "--strategy data --out told")),
                  0);
    assert_same_run("local", "told", 0);
    assert_matches_one_device("told", "");
}

/* Each rank gets a daemon of its own, on loopback, and MPI takes that for a machine. */
static Program *start_on_two_machines(const char *flags)
{
    /* mpirun would pass this on, and its daemons trip over the one folder. */
    unsetenv("OMPI_MCA_orte_tmpdir_base");
    setenv("TMPDIR", scratch_path("."), 1);
    scratch_text("shell",
                 "export TMPDIR=\"$TMPDIR/$1\" && mkdir -p \"$TMPDIR\" && shift && exec sh -c \"$*\"\n");
    return start_mpirun(arena_printf(test_arena(),
                                     "--mca plm_rsh_agent 'sh shell' --mca btl self,tcp --mca "
                                     "btl_tcp_if_include lo -H 127.0.0.2,127.0.0.3 "
                                     "-n 2 sh own-token @ " TRAIN "--strategy data --out launched --force %s",
                                     flags));
}

Test(launch_mpi, between_machines_mpi_carries_neither_tensors_nor_a_secret_without_no_seal)
{
    prepare_mpi();
    dfrun_ok(TRAIN "--strategy data --ranks 2 --out local");
    scratch_text("own-token", "DFRUN_TOKEN=token-$OMPI_COMM_WORLD_RANK exec \"$@\"\n");
    assert_ends_with(start_on_two_machines("--transport mpi"), 2, "add --no-seal");
    assert_ends_with(start_on_two_machines(""), 4, "another token");
    assert_status(program_wait(start_on_two_machines("--transport mpi --no-seal")), 0);
    assert_same_run("local", "launched", 0);
    assert_matches_one_device("launched", "");
}

Test(launch_mpi, without_mpirun_the_transport_has_one_rank)
{
    prepare_mpi();
    setenv("OMPI_MCA_ess_singleton_isolated", "1", 1);
    dfrun_ok(TRAIN "--transport mpi");
    dfrun_fails(2, "MPI takes it for rank 0 of 1", TRAIN "--transport mpi --ranks 2");
    dfrun_fails(2, "needs ranks that mpirun or srun has started",
                TRAIN "--transport mpi --strategy data --set placement.ranks=2");
}

Test(launch_mpi, the_program_does_not_link_mpi_and_says_when_its_plugin_is_missing)
{
    prepare_ranks();
    cr_assert(shell("cp \"$DFRUN\" copy && ldd copy >libraries"));
    cr_assert(!strstr(scratch_read("libraries"), "libmpi"));
    setenv("DFRUN", scratch_path("copy"), 1);
    dfrun_fails(4, "there is no libdfrun-transport-mpi.so", TRAIN "--transport mpi");
}
