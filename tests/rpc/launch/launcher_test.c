/* From variables and flags to a role. The variables are those that the real launchers set. */
#include <criterion/criterion.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rpc/launch/launcher.h"
#include "tests/support/scratch.h"

#define SBATCH "SLURM_JOB_ID=7 SLURM_NTASKS=4 SLURM_PROCID=0 SLURM_LOCALID=0 "
#define SRUN SBATCH "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=3 SLURM_STEP_NUM_NODES=2 "
#define MPIRUN "OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_RANK=2 PMIX_NAMESPACE=11 "
#define TORCH "RANK=5 WORLD_SIZE=8 MASTER_ADDR=head MASTER_PORT=29500 "
#define TORCHRUN TORCH "TORCHELASTIC_RUN_ID=none TORCHELASTIC_USE_AGENT_STORE=True LOCAL_WORLD_SIZE=4 "

static const RoleFlags NO_FLAGS = {.rank = NONE};

static bool find(const char *variables, RoleFlags flags, LaunchRole *role, Error *error)
{
    char **before = environ;
    environ = NULL;
    for (char *rest = arena_string(test_arena(), variables), *entry; (entry = strsep(&rest, " "));)
        if (*entry)
            putenv(entry);
    bool ok = launch_role_detect(test_arena(), flags, role, error);
    environ = before;
    return ok;
}

static LaunchRole role_with(const char *variables, RoleFlags flags)
{
    LaunchRole role;
    Error error;
    cr_assert(find(variables, flags, &role, &error), "%s: %s", variables, error.message);
    return role;
}

static const char *address_of(const char *variables)
{
    return role_with(variables, NO_FLAGS).address;
}

Test(launcher, the_innermost_launcher_gives_the_rank_and_the_place_to_meet)
{
    static const struct {
        const char *variables, *launcher;
        int rank, ranks;
        const char *address; /* how it starts */
    } cases[] = {
        {SRUN "SLURM_STEP_NODELIST=a,b", "srun", 3, 4, "tcp://a:2"},
        {SRUN "SLURM_STEP_NODELIST=gpu[07-09,12],login", "srun", 3, 4, "tcp://gpu07:2"},
        {SRUN "SLURM_STEP_NODELIST=r[2,4]-n[10-11].ib", "srun", 3, 4, "tcp://r2-n10.ib:2"},
        {SRUN "SLURM_STEP_NUM_NODES=1 PMI_SIZE=4 PMI_RANK=3", "srun", 3, 4, "abstract://"},
        {SRUN "SLURM_STEP_NUM_NODES=1 RANK=0 WORLD_SIZE=4", "srun", 3, 4, "abstract://"},
        {SRUN MPIRUN "OMPI_COMM_WORLD_LOCAL_SIZE=3", "mpirun", 2, 3, "abstract://"},
        {MPIRUN "OMPI_COMM_WORLD_LOCAL_SIZE=1 MASTER_ADDR=head MASTER_PORT=9", "mpirun", 2, 3,
         "tcp://head:9"},
        {MPIRUN "OMPI_COMM_WORLD_LOCAL_SIZE=1", "mpirun", 2, 3, NULL},
        {SRUN "PMI_SIZE=6 PMI_RANK=1 MPI_LOCALNRANKS=6", "mpiexec", 1, 6, NULL},
        {SRUN TORCHRUN, "torchrun", 5, 8, "tcp://head:2"},
        {TORCHRUN "LOCAL_WORLD_SIZE=8", "torchrun", 5, 8, "abstract://"},
        {TORCH "MASTER_ADDR=fd00::1", "the launcher", 5, 8, "tcp://[fd00::1]:29500"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        LaunchRole role = role_with(cases[k].variables, NO_FLAGS);
        cr_assert_str_eq(role.launcher, cases[k].launcher, "%s", cases[k].variables);
        cr_assert(role.rank == cases[k].rank && role.ranks == cases[k].ranks, "%s", cases[k].variables);
        cr_assert(cases[k].address ? role.address && strstr(role.address, cases[k].address) == role.address
                                   : !role.address,
                  "%s gives %s", cases[k].variables, role.address);
    }
    cr_assert_str_neq(address_of(TORCHRUN), "tcp://head:29500");
}

Test(launcher, an_allocation_or_a_lone_task_is_a_plain_run)
{
    static const char *const cases[] = {
        "",
        SBATCH,
        SBATCH "WORLD_SIZE=4 MASTER_ADDR=head",
        SBATCH "SLURM_STEP_NUM_TASKS=1",
        SRUN "OMPI_COMM_WORLD_SIZE=1 OMPI_COMM_WORLD_RANK=0",
        "JOB_COMPLETION_INDEX=3",
        "RANK=captain",
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        cr_assert_eq(role_with(cases[k], NO_FLAGS).ranks, 1, "%s", cases[k]);
        cr_assert_eq(role_with(cases[k], (RoleFlags){NONE, .ranks = 3}).ranks, 1, "%s", cases[k]);
    }
}

/* In a session of its own. */
static int ranks_under_pty(bool is_task, bool has_terminal)
{
    int status, terminal = posix_openpt(O_RDWR | O_NOCTTY);
    cr_assert(terminal >= 0 && !unlockpt(terminal));
    pid_t child = fork();
    if (!child) {
        LaunchRole role;
        Error error;
        const char *variables =
            arena_printf(test_arena(), SRUN "SLURM_STEP_NODELIST=a SLURM_PTY_PORT=1 SLURM_TASK_PID=%d",
                         is_task ? getpid() : getppid());
        bool is_set_up = setsid() > 0 && (!has_terminal || open(ptsname(terminal), O_RDWR) >= 0);
        _exit(is_set_up && find(variables, NO_FLAGS, &role, &error) ? role.ranks : 0);
    }
    cr_assert_eq(waitpid(child, &status, 0), child);
    return WEXITSTATUS(status);
}

Test(launcher, only_a_command_typed_into_the_shell_of_srun_is_no_task)
{
    cr_assert_eq(ranks_under_pty(false, true), 1);
    cr_assert_eq(ranks_under_pty(true, true), 4);
    cr_assert_eq(ranks_under_pty(false, false), 4, "a step that was started from such a shell");
}

Test(launcher, ranks_of_one_job_meet_at_one_place_and_other_jobs_elsewhere)
{
    static const char *const jobs[][3] = {
        {SRUN "SLURM_STEP_NODELIST=a ", "SLURM_PROCID=0", "SLURM_JOB_ID=8"},
        {SRUN "SLURM_STEP_NUM_NODES=1 ", "SLURM_PROCID=0", "SLURM_STEP_ID=1"},
        {SRUN "SLURM_STEP_NUM_NODES=1 ", "SLURM_PROCID=0", "SLURM_RESTART_COUNT=1"},
        {MPIRUN "OMPI_COMM_WORLD_LOCAL_SIZE=3 ", "OMPI_COMM_WORLD_RANK=0", "PMIX_SERVER_TMPDIR=/tmp/pid.2"},
        {TORCHRUN, "RANK=0 TORCHELASTIC_RESTART_COUNT=1", "MASTER_PORT=29501"},
    };
    for (int k = 0; k < COUNT_OF(jobs); k++) {
        const char *own = address_of(jobs[k][0]);
        cr_assert_str_eq(address_of(arena_printf(test_arena(), "%s%s", jobs[k][0], jobs[k][1])), own);
        cr_assert_str_neq(address_of(arena_printf(test_arena(), "%s%s", jobs[k][0], jobs[k][2])), own);
    }
}

Test(launcher, flags_come_before_variables)
{
    LaunchRole role = role_with(SRUN, (RoleFlags){1, 2, "far"});
    cr_assert(role.rank == 1 && role.ranks == 2);
    cr_assert_str_eq(role.address, "tcp://far:7464");
    role = role_with(MPIRUN, (RoleFlags){NONE, 3, "far:9"});
    cr_assert_eq(role.rank, 2);
    cr_assert_str_eq(role.address, "tcp://far:9");
    cr_assert_eq(role_with(SRUN "SLURM_PROCID=nonsense", (RoleFlags){NONE, .ranks = 1}).ranks, 1);
}

Test(launcher, what_is_wrong_or_missing_is_named)
{
    static const struct {
        const char *variables;
        RoleFlags flags;
        const char *message;
    } cases[] = {
        {"OMPI_COMM_WORLD_SIZE=2", {.rank = NONE}, "OMPI_COMM_WORLD_RANK is not set"},
        {MPIRUN "OMPI_COMM_WORLD_RANK=3",
         {.rank = NONE},
         "is '3', but under mpirun it must be a number from 0 to 2"},
        {TORCH "WORLD_SIZE=8x", {.rank = NONE}, "WORLD_SIZE is '8x'"},
        {TORCH "WORLD_SIZE=4294967298", {.rank = NONE}, "from 1 to 1024"},
        {TORCH "MASTER_ADDR=", {.rank = NONE}, "not MASTER_ADDR"},
        {TORCH "MASTER_PORT=http", {.rank = NONE}, "'head:http' is not an address"},
        {SRUN, {.rank = NONE}, "SLURM_STEP_NODELIST"},
        {"DFRUN_RANKS=2", {.rank = NONE}, "JOB_COMPLETION_INDEX is not set"},
        {MPIRUN, {NONE, .ranks = 2}, "--ranks is 2, but mpirun has started 3"},
        {"", {.rank = 1, .ranks = 2}, "add --coordinator"},
        {"", {1, .coordinator = "far"}, "add --ranks"},
        {"", {NONE, 2, "far"}, "add --rank N"},
        {"", {2, 2, "far"}, "there is no rank 2 of 2"},
        {"", {1, 2, "far:0"}, "port 0"},
        {"", {1, 2, "tls+tcp://far"}, "cannot use TLS"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        LaunchRole role;
        Error error;
        cr_assert(!find(cases[k].variables, cases[k].flags, &role, &error), "%s", cases[k].message);
        cr_assert_eq(error.status, STATUS_USAGE);
        assert_contains(error.message, cases[k].message);
    }
}
