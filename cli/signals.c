#include "cli/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"

/* timeout(1) and some schedulers signal both the process and its group; that is one request, not two. */
static const double ECHO_SECONDS = 0.1;

static atomic_int caught;
static double caught_at;

static void note_signal(int number)
{
    if (!atomic_load(&caught)) {
        caught_at = now_seconds();
        atomic_store(&caught, number);
    } else if (now_seconds() > caught_at + ECHO_SECONDS) {
        _exit(STATUS_SIGNALLED + number);
    }
}

void catch_stop_signals(void)
{
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
    sigfillset(&action.sa_mask);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGUSR2, &action, NULL);
}

int caught_signal(void)
{
    return atomic_load(&caught);
}
