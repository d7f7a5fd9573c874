/* Workers on loopback, and runs that go on until something happens to them. */
#pragma once

#include <criterion/criterion.h>
#include <signal.h>

#include "tests/cli/models.h"
#include "tests/cli/program.h"
#include "tests/relay/relay.h"

#define TRAIN "train model.yaml --threads 1 --log-every 1 "
#define ENDLESS TRAIN "--steps 1e9 "

/* For a suite's `.init`: the stateful model, and a token, so that nothing goes to the user's home folder. */
void prepare_ranks(void);

typedef struct {
    Program *program;
    int port;
    const char *address;
} Worker;

/* On a reserved port; it does not run yet. */
Worker new_worker(void);
/* Blocks until it listens. A NULL folder is the scratch folder itself. */
Worker launch_worker(Worker worker, const char *folder, const char *flags);
Worker start_worker(void);
const char *relay_address(const Relay *relay);

/* Trains on one device with these flags, and compares every record and every element of every tensor with
 * those of the run in `folder`, up to rounding. */
void assert_matches_one_device(const char *folder, const char *flags);
/* Trains with these flags, which name the ranks and change no number, and compares that run likewise. */
void check_training_on(const char *format, ...) PRINTF_LIKE(1, 2);

/* An endless run into the folder "run". Blocks until it has trained a little. */
Program *start_endless(const char *flags);
/* Blocks until it has written records beyond those that it has now. */
void await_progress(Program *run);
/* The endless run has been stopped by this signal. Goes on with `flags`, and compares all bits with those of
 * an unbroken run. */
void assert_stopped_cleanly(Program *run, int signal, const char *flags);
/* Returns the error's text, which has `part`. */
const char *assert_ends_with(Program *program, int status, const char *part);

/* The live processes that a program has started, even after its own end; and the latest of them. */
int count_children(const Program *program, pid_t *latest);

/* Runs a shell command in the scratch folder, with its output dropped. Returns whether it succeeded. */
bool shell(const char *format, ...) PRINTF_LIKE(1, 2);
