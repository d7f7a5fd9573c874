#include "rpc/launch/launcher.h"

#include <fcntl.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"
#include "graph/placement.h"
#include "rpc/link/address.h"

/* Below the ports that Linux and Kubernetes hand out, and below PyTorch's. */
enum { FIRST_PORT = 20000, PORT_COUNT = 9000 };

typedef struct {
    const char *name;
    bool (*is_present)(void); /* NULL: if `ranks` is set */
    /* Names of variables: */
    const char *rank, *ranks;
    const char *local_ranks, *machines; /* either shows a job on one machine */
    const char *job[4];                 /* the same on every machine */
    const char *local_job;              /* the same on one machine */
    /* Where rank 0 is, as --coordinator would say. Leaving NULL is no failure if MPI can tell. */
    bool (*find_coordinator)(Arena *arena, uint64_t job, const char **address, Error *error);
    const char *more_cores;
} Launcher;

/* "" if it is not set. */
static const char *variable(const char *name)
{
    const char *value = name ? getenv(name) : NULL;
    return value ? value : "";
}

static const char *with_port(Arena *arena, const char *host, const char *port)
{
    return arena_printf(arena, strchr(host, ':') && *host != '[' ? "[%s]:%s" : "%s:%s", host, port);
}

static const char *with_own_port(Arena *arena, const char *host, uint64_t job)
{
    return with_port(arena, host, label_printf("%d", FIRST_PORT + (int)(job % PORT_COUNT)).text);
}

static bool is_under_torchrun(void)
{
    return *variable("TORCHELASTIC_RUN_ID");
}

/* Either name alone is too common to mean anything. */
static bool has_torch_variables(void)
{
    return *variable("RANK") && *variable("WORLD_SIZE");
}

/* srun sets PMI_SIZE too, for some values of --mpi. */
static bool is_under_hydra(void)
{
    return *variable("MPI_LOCALNRANKS") && *variable("PMI_SIZE");
}

/* Empty if it cannot be read. */
static Label process_file(long process, const char *name)
{
    Label start = {""};
    FILE *file = fopen(label_printf("/proc/%ld/%s", process, name).text, "re");
    if (file) {
        start.text[fread(start.text, 1, sizeof start.text - 1, file)] = '\0';
        fclose(file);
    }
    return start;
}

/* A script that was submitted from within a step inherits that step's variables. Only the title of its
 * parent, "slurmstepd: [7.batch]", tells. */
static bool is_batch_script(long process)
{
    Label status = process_file(process, "status");
    const char *parent = strstr(status.text, "PPid:");
    return parent &&
           strstr(process_file(strtol(parent + strlen("PPid:"), NULL, 10), "cmdline").text, ".batch]");
}

static bool has_terminal(void)
{
    int terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC);
    return terminal >= 0 && !close(terminal);
}

/* A command that is typed into the shell of `srun --pty` is not one of its tasks. */
static bool is_slurm_task(void)
{
    long task = strtol(variable("SLURM_TASK_PID"), NULL, 10);
    return *variable("SLURM_STEP_NUM_TASKS") && !is_batch_script(task) &&
           !(*variable("SLURM_PTY_PORT") && task != getpid() && has_terminal());
}

/* torchrun's agent keeps MASTER_PORT for itself, and the next port is often the next job's. */
static bool find_master(Arena *arena, uint64_t job, const char **address, Error *error)
{
    const char *host = variable("MASTER_ADDR"), *port = variable("MASTER_PORT");
    if (!*host)
        return fail(error, STATUS_USAGE,
                    "RANK and WORLD_SIZE are set, but not MASTER_ADDR; set it to rank 0's host, or give "
                    "--coordinator HOST:PORT");
    *address = *port && strcmp(variable("TORCHELASTIC_USE_AGENT_STORE"), "True") != 0
                   ? with_port(arena, host, port)
                   : with_own_port(arena, host, job);
    return true;
}

static bool find_master_if_named(Arena *arena, uint64_t job, const char **address, Error *error)
{
    return !*variable("MASTER_ADDR") || find_master(arena, job, address, error);
}

/* "rack[2-3]-gpu[07,09],login" begins with rack2-gpu07. */
static bool find_first_node(Arena *arena, uint64_t job, const char **address, Error *error)
{
    Text host = {0};
    const char *at = variable("SLURM_STEP_NODELIST");
    while (*at && *at != ',') {
        if (*at == '[') {
            text_append(&host, at + 1, strspn(at + 1, "0123456789"));
            at += strcspn(at, "]");
        } else {
            text_append(&host, at, 1);
        }
        if (*at)
            at++;
    }
    *address = host.size ? with_own_port(arena, text_string(&host), job) : NULL;
    text_free(&host);
    return *address || fail(error, STATUS_USAGE,
                            "SLURM_STEP_NODELIST does not name rank 0's node; give --coordinator HOST:PORT");
}

/* The pods of an indexed Job are JOB-INDEX.SUBDOMAIN.…, and each finds its own full name in /etc/hosts. */
static bool find_first_pod(Arena *arena, uint64_t job, const char **address, Error *error)
{
    (void)job;
    Label name = host_name();
    struct addrinfo *found;
    if (!strchr(name.text, '.') &&
        !getaddrinfo(name.text, NULL, &(struct addrinfo){.ai_flags = AI_CANONNAME}, &found)) {
        name = label_printf("%s", found->ai_canonname);
        freeaddrinfo(found);
    }
    const char *index = arena_printf(arena, "-%s.", variable("JOB_COMPLETION_INDEX"));
    const char *end = strstr(name.text, index);
    if (!end || end + strlen(index) - 1 != strchr(name.text, '.'))
        return fail(error, STATUS_USAGE,
                    "this pod's name, %s, is not JOB%sSUBDOMAIN, so rank 0's is unknown; give the pods the "
                    "`subdomain` of a headless Service, or give --coordinator HOST:PORT",
                    name.text, index);
    *address = arena_printf(arena, "%.*s-0.%s", (int)(end - name.text), name.text, end + strlen(index));
    return true;
}

/* The innermost first: srun may start torchrun or mpirun's daemons, and its variables then show through. */
static const Launcher launchers[] = {
    {"torchrun", is_under_torchrun, "RANK", "WORLD_SIZE", .local_ranks = "LOCAL_WORLD_SIZE",
     .job = {"TORCHELASTIC_RUN_ID", "MASTER_PORT"}, .find_coordinator = find_master},
    {"mpirun", NULL, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     .local_ranks = "OMPI_COMM_WORLD_LOCAL_SIZE", .job = {"PMIX_NAMESPACE"},
     .local_job = "PMIX_SERVER_TMPDIR", .find_coordinator = find_master_if_named,
     .more_cores = "--bind-to none"},
    {"mpiexec", is_under_hydra, "PMI_RANK", "PMI_SIZE", .find_coordinator = find_master_if_named},
    {"srun", is_slurm_task, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", .machines = "SLURM_STEP_NUM_NODES",
     .job = {"SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"},
     .find_coordinator = find_first_node, .more_cores = "--cpus-per-task N"},
    /* Kubernetes does not tell a pod how many there are, and most indexed Jobs are separate runs. */
    {"Kubernetes", NULL, "JOB_COMPLETION_INDEX", "DFRUN_RANKS", .find_coordinator = find_first_pod},
    {"the launcher", has_torch_variables, "RANK", "WORLD_SIZE", .find_coordinator = find_master},
};

static const Launcher *find_launcher(void)
{
    for (const Launcher *launcher = launchers; launcher < launchers + COUNT_OF(launchers); launcher++)
        if (launcher->is_present ? launcher->is_present() : *variable(launcher->ranks))
            return launcher;
    return NULL;
}

static bool read_number(const Launcher *launcher, const char *name, int least, int most, int *number,
                        Error *error)
{
    const char *text = variable(name);
    char *end;
    long value = strtol(text, &end, 10);
    *number = (int)value;
    if (*text && !*end && value >= least && value <= most)
        return true;
    error_set(error, STATUS_USAGE, "%s is %s, but under %s it must be a number from %d to %d", name,
              *text ? label_printf("'%.100s'", text).text : "not set", launcher->name, least, most);
    error_add_line(error,
                   "correct it, give --rank, --ranks and --coordinator, or give --ranks 1 to run alone");
    return false;
}

static uint64_t mix_variable(uint64_t hash, const char *name)
{
    return hash_bytes(hash, variable(name), strlen(variable(name)) + 1);
}

/* A socket of this machine that only ranks of that job, under this user, would choose. */
static const char *private_address(Arena *arena, uint64_t job)
{
    return arena_printf(arena, "abstract://dfrun-%u-%016" PRIx64, (unsigned)getuid(), job);
}

static bool read_coordinator(Arena *arena, const char *given, const char *source, LaunchRole *role,
                             Error *error)
{
    role->address = address_complete(arena, given, source, error);
    if (!role->address)
        return false;
    if (address_is_tls(role->address))
        return fail(error, STATUS_USAGE,
                    "%s cannot use TLS; for that, start workers and name them in --peers", source);
    return !address_is_tcp(role->address) || strtol(strrchr(role->address, ':') + 1, NULL, 10) ||
           fail(error, STATUS_USAGE, "%s has port 0, which the other ranks could not find; choose a port",
                source);
}

static bool read_launcher(Arena *arena, const Launcher *launcher, RoleFlags flags, LaunchRole *role,
                          Error *error)
{
    *role = (LaunchRole){launcher->name, .more_cores = launcher->more_cores};
    if (!read_number(launcher, launcher->ranks, 1, MAX_RANKS, &role->ranks, error) ||
        !read_number(launcher, launcher->rank, 0, role->ranks - 1, &role->rank, error))
        return false;
    if (role->ranks == 1)
        return true;
    if (flags.ranks && flags.ranks != role->ranks)
        return fail(error, STATUS_USAGE, "--ranks is %" PRId64 ", but %s has started %d; leave --ranks out",
                    flags.ranks, launcher->name, role->ranks);
    for (int k = 0; k < COUNT_OF(launcher->job); k++)
        role->job = mix_variable(role->job, launcher->job[k]);
    if (flags.coordinator)
        return read_coordinator(arena, flags.coordinator, "--coordinator", role, error);
    if (!strcmp(variable(launcher->local_ranks), variable(launcher->ranks)) ||
        !strcmp(variable(launcher->machines), "1")) {
        role->address = private_address(arena, mix_variable(role->job, launcher->local_job));
        return true;
    }
    const char *found = NULL;
    if (!launcher->find_coordinator(arena, role->job, &found, error))
        return false;
    Label source = label_printf("the address that %s gives rank 0", launcher->name);
    return !found || read_coordinator(arena, found, source.text, role, error);
}

static bool read_flags(Arena *arena, RoleFlags flags, LaunchRole *role, Error *error)
{
    if (flags.rank == NONE || !flags.ranks || !flags.coordinator)
        return fail(error, STATUS_USAGE,
                    "without a launcher, --rank, --ranks and --coordinator go together; add %s",
                    flags.rank == NONE ? "--rank N"
                    : !flags.ranks     ? "--ranks N"
                                       : "--coordinator HOST:PORT, where rank 0 is to listen");
    if (flags.ranks > MAX_RANKS || flags.rank >= flags.ranks)
        return fail(error, STATUS_USAGE,
                    "there is no rank %" PRId64 " of %" PRId64
                    ": ranks count from 0, and there are at most %d",
                    flags.rank, flags.ranks, MAX_RANKS);
    *role = (LaunchRole){"the command line", .rank = (int)flags.rank, .ranks = (int)flags.ranks};
    return role->ranks == 1 || read_coordinator(arena, flags.coordinator, "--coordinator", role, error);
}

bool launch_role_detect(Arena *arena, RoleFlags flags, LaunchRole *role, Error *error)
{
    *role = (LaunchRole){.ranks = 1};
    const Launcher *launcher = flags.ranks == 1 ? NULL : find_launcher();
    if (flags.rank != NONE || (flags.coordinator && !launcher))
        return read_flags(arena, flags, role, error);
    return !launcher || read_launcher(arena, launcher, flags, role, error);
}
