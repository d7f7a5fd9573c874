#include "cli/commands/commands.h"
#include "cli/signals.h"
#include "cli/terminal/console.h"

/* On standard output, where a script that asked for port 0 finds the real one. */
static void print_address(const char *address)
{
    printf("listening on %s\n", address);
    fflush(stdout);
}

bool command_worker(Setup *setup, const Options *options, Error *error)
{
    (void)setup;
    WorkerOptions worker = options->worker;
    worker.threads = (int)options->session.threads;
    worker.is_unsealed = options->session.peers.is_unsealed;
    worker.notes = &console_notes;
    worker.on_listening = print_address;
    worker.stop_signal = caught_signal;
    catch_stop_signals();
    return worker_serve(&worker, error);
}
