#include "rpc/local_rank.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/pool.h"
#include "base/vec.h"
#include "rpc/link/handshake.h"
#include "rpc/link/token.h"
#include "rpc/worker.h"

static bool sets_variable(const char *entry, const char *name)
{
    return !strncmp(entry, name, strlen(name)) && entry[strlen(name)] == '=';
}

static char **make_environment(Arena *arena, const char *token)
{
    VEC(char *) entries = {0};
    for (char **entry = environ; *entry; entry++)
        if (!sets_variable(*entry, TOKEN_VARIABLE) && !sets_variable(*entry, PARENT_VARIABLE))
            vec_push(arena, &entries, *entry);
    char *own[] = {arena_printf(arena, TOKEN_VARIABLE "=%s", token),
                   arena_printf(arena, PARENT_VARIABLE "=%d", (int)getpid()), NULL};
    for (int k = 0; k < COUNT_OF(own); k++)
        vec_push(arena, &entries, own[k]);
    return entries.items;
}

/* Among the children that `kind` and `id` select; 0 if there is none. */
static pid_t find_stopped_child(idtype_t kind, pid_t id)
{
    siginfo_t child = {0};
    return waitid(kind, (id_t)id, &child, WSTOPPED | WNOHANG | WNOWAIT) ? 0 : child.si_pid;
}

/* posix_spawn sleeps until the child has called exec, and tells its id only then. So a child that is stopped
 * before that has to be found and killed by another thread. */
typedef struct {
    double deadline;
    sem_t wake;
    atomic_bool has_spawned;
    pid_t killed;
} Watchdog;

static void *watch_spawn(void *context)
{
    static const double POLL_SECONDS = 0.05;
    Watchdog *watchdog = context;
    for (; !atomic_load(&watchdog->has_spawned); wait_for_posts(&watchdog->wake, POLL_SECONDS)) {
        pid_t child = now_seconds() > watchdog->deadline ? find_stopped_child(P_ALL, 0) : 0;
        if (child && !kill(child, SIGKILL))
            watchdog->killed = child;
    }
    return NULL;
}

/* Returns an errno. */
static int spawn(Arena *arena, LocalRank *rank, const char *token)
{
    const char *arguments[] = {"dfrun", "worker", "--listen", rank->address, NULL};
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t files;
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGHUP);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGTERM);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &blocked);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    /* Through /proc, it is this very program even if the file has been replaced since. */
    int result = posix_spawn(&rank->process, "/proc/self/exe", &files, &attributes, (char **)arguments,
                             make_environment(arena, token));
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    if (result)
        rank->process = 0;
    return result;
}

bool local_rank_start(Arena *arena, LocalRank *rank, const char *token, double connect_timeout, Error *error)
{
    *rank = (LocalRank){.address = arena_printf(arena, "abstract://dfrun-%s", secure_random_text().text)};
    Watchdog watchdog = {.deadline = now_seconds() + connect_timeout};
    pthread_t thread;
    sem_init(&watchdog.wake, 0, 0);
    if (!thread_start(&thread, "local ranks", watch_spawn, &watchdog, error))
        return false;
    int result = spawn(arena, rank, token);
    atomic_store(&watchdog.has_spawned, true);
    sem_post(&watchdog.wake);
    pthread_join(thread, NULL);
    if (watchdog.killed)
        return fail(error, STATUS_DEVICE, "a local rank (process %d) " FROZE_WHILE_STARTING,
                    (int)watchdog.killed, connect_timeout);
    return !result ||
           fail(error, STATUS_DEVICE, "cannot start a local rank: %s; use fewer ranks", strerror(result));
}

double local_rank_seconds_frozen(LocalRank *rank)
{
    double now = now_seconds();
    if (!rank->process || !find_stopped_child(P_PID, rank->process))
        rank->stopped_at = 0;
    else if (!rank->stopped_at)
        rank->stopped_at = now;
    return rank->stopped_at ? now - rank->stopped_at : 0;
}

static Label describe_exit(int status)
{
    if (!WIFSIGNALED(status))
        return label_printf("exited with status %d", WEXITSTATUS(status));
    if (WTERMSIG(status) == SIGKILL)
        return (Label){"was killed by SIGKILL, as happens when memory runs out"};
    return label_printf("was killed: %s", strsignal(WTERMSIG(status)));
}

/* Returns whether it has ended. */
static bool reap(LocalRank *rank, int flags)
{
    if (!rank->process)
        return true;
    int status = 0;
    pid_t result;
    do
        result = waitpid(rank->process, &status, flags);
    while (result < 0 && errno == EINTR);
    if (!result)
        return false;
    rank->process = 0;
    rank->exit_reason = describe_exit(status);
    return true;
}

bool local_rank_has_ended(LocalRank *rank)
{
    return reap(rank, WNOHANG);
}

void local_rank_end(LocalRank *rank, double seconds)
{
    for (double until = now_seconds() + seconds; !local_rank_has_ended(rank) && now_seconds() < until;)
        usleep(500);
    if (rank->process)
        kill(rank->process, SIGKILL);
    reap(rank, 0);
}
