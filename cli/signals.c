#include "cli/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mapping.h"
#include "base/temporary.h"

/* timeout(1) and some schedulers signal both the process and its group; that is one request, not two. */
static const double DEBOUNCE_SECONDS = 0.1;

static atomic_int caught;
static double caught_at;
static atomic_bool is_interrupted;

static void install(int number, struct sigaction action)
{
    action.sa_flags |= SA_RESTART;
    sigfillset(&action.sa_mask);
    sigaction(number, &action, NULL);
}

static bool is_ignored(int number)
{
    struct sigaction action;
    return !sigaction(number, NULL, &action) && action.sa_handler == SIG_IGN;
}

/* The parent still sees a death by this signal, which a shell needs in order to stop its script. */
static void die_of(int number)
{
    remove_temporaries();
    signal(number, SIG_DFL);
    raise(number);
}

static void handle_bus_error(int number, siginfo_t *info, void *context)
{
    (void)context;
    if (info->si_code != BUS_ADRERR || !mapping_survive_fault(info->si_addr))
        die_of(number);
}

void watch_signals(void)
{
    static const int fatal[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU};
    for (int k = 0; k < COUNT_OF(fatal); k++)
        if (!is_ignored(fatal[k]))
            install(fatal[k], (struct sigaction){.sa_handler = die_of});
    install(SIGBUS, (struct sigaction){.sa_sigaction = handle_bus_error, .sa_flags = SA_SIGINFO});
    /* Writes then fail with a reason, and a run outlives whoever reads its progress. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

/* A terminal that closes sends SIGHUP twice, through the shell and by itself, and nobody is left to wait. */
static void note_signal(int number)
{
    if (!atomic_load(&caught)) {
        caught_at = now_seconds();
        atomic_store(&caught, number);
    } else if (number != SIGHUP && now_seconds() > caught_at + DEBOUNCE_SECONDS) {
        remove_temporaries();
        _exit(STATUS_SIGNALLED + number);
    }
}

void catch_stop_signals(void)
{
    static const int stops[] = {SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
    for (int k = 0; k < COUNT_OF(stops); k++)
        if (stops[k] != SIGHUP || !is_ignored(SIGHUP)) /* as under nohup */
            install(stops[k], (struct sigaction){.sa_handler = note_signal});
}

int caught_signal(void)
{
    return atomic_load(&caught);
}

static void note_interrupt(int number)
{
    if (atomic_exchange(&is_interrupted, true))
        die_of(number);
}

void catch_interrupt(bool is_on)
{
    atomic_store(&is_interrupted, false);
    if (!is_ignored(SIGINT))
        install(SIGINT, (struct sigaction){.sa_handler = is_on ? note_interrupt : die_of});
}

bool was_interrupted(void)
{
    return atomic_load(&is_interrupted);
}
