/* Runs the program that $DFRUN names, as a user would, in the test's scratch folder.
 *
 * Whatever goes wrong fails the test, and so does waiting longer than PATIENCE_SECONDS for anything. Give
 * each suite `.timeout = 600` as well. Results live in the test's arena, and no program outlives its test. */
#pragma once

#include <sys/types.h>

#include "base/json.h"
#include "tests/support/scratch.h"

enum { PATIENCE_SECONDS = 120 };

/* A zeroed Conditions is an ordinary start. */
typedef struct {
    const char *environment[4]; /* "NAME=VALUE" */
    const char *folder;         /* to start in, inside the scratch folder; it is made */
    const char *input;          /* the path of its standard input, such as a terminal's; NULL: an empty one */
    int terminal_columns;       /* not 0: standard error is a terminal this wide */
    int64_t largest_file;       /* not 0: in bytes; it limits the program's output too */
    int64_t address_space;      /* not 0: in bytes, as `ulimit -v` limits it */
    bool has_one_stream;        /* standard output goes where standard error does */
    bool has_lost_reader;       /* standard output is a pipe whose other end is closed */
    bool has_closed_streams;    /* it starts without standard output and error */
    bool obeys_permissions;     /* even if the tests run as root */
} Conditions;

typedef struct {
    int status; /* minus the signal's number, if one killed it */
    const char *out, *err;
    const char *command; /* for messages */
} Ran;

typedef struct Program Program;

/* Command lines are formats. They split at spaces, except between single quotes, which are removed. */

Ran dfrun(const char *format, ...) PRINTF_LIKE(1, 2);
Ran dfrun_under(Conditions conditions, const char *format, ...) PRINTF_LIKE(2, 3);
/* Must end with status 0. */
Ran dfrun_ok(const char *format, ...) PRINTF_LIKE(1, 2);
/* Must end with this status, and have `part` on standard error. */
Ran dfrun_fails(int status, const char *part, const char *format, ...) PRINTF_LIKE(3, 4);
/* Returns `ran`. */
Ran assert_status(Ran ran, int status);

/* In the background, in a process group of its own. `arguments` ends with NULL. */
Program *program_spawn(Conditions conditions, const char *const *arguments);
Program *program_start(Conditions conditions, const char *format, ...) PRINTF_LIKE(2, 3);
pid_t program_id(const Program *program);
bool program_is_running(Program *program);
/* Standard error so far. */
const char *program_errors(Program *program);

/* These block, and fail the test if the program ends first. */
void program_await(Program *program, bool (*holds)(void *context), void *context, const char *what);
/* On standard error or standard output. */
void program_await_output(Program *program, const char *part);
/* A NULL `part` waits only for the file to exist. */
void program_await_file(Program *program, const char *name, const char *part);

void program_signal(const Program *program, int number);
/* To the processes that it started too, as a terminal or a scheduler does. */
void program_signal_group(const Program *program, int number);
Ran program_wait(Program *program);

void sleep_seconds(double seconds);

/* What runs leave. All names are inside the scratch folder. */

bool scratch_exists(const char *name);
const char *scratch_read(const char *name);

/* Lasts as long as the test. */
const Json *parse_json(const char *text);
/* Fails the test unless the member is a number. */
double number_at(const Json *object, const char *key);

/* The lines of a run's metrics.jsonl, as an array: those of "train" or "eval", or all for NULL. */
const Json *read_records(const char *folder, const char *split);
const Json *last_record(const char *folder, const char *split);

/* From a run's weights. `count` may be NULL. */
const float *read_weight(const char *folder, const char *name, int64_t *count);

/* A tolerance of 0 asks for the same bits; another allows that much, times 1 + the value's size. */
void assert_same_weights(const char *folder, const char *other, double tolerance);
void assert_same_records(const char *folder, const char *other, double tolerance);
/* Both. */
void assert_same_run(const char *folder, const char *other, double tolerance);
/* Whether any bit of this tensor differs between two runs. */
bool weight_differs(const char *folder, const char *other, const char *name);
