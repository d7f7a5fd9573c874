#include "tests/cli/program.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/vec.h"

/* Output goes to files in memory, so a program never waits for the test to read it. */
typedef struct {
    int descriptor;
    bool is_terminal;
    VEC(char) text;
} Stream;

struct Program {
    pid_t id;
    bool has_ended;
    int status;
    const char *command;
    Stream out, err;
};

void sleep_seconds(double seconds)
{
    usleep((useconds_t)(1e6 * seconds));
}

static const char *stream_text(Stream *stream)
{
    char bytes[4096];
    for (ssize_t size = 1; size > 0;) {
        size = stream->is_terminal ? read(stream->descriptor, bytes, sizeof bytes)
                                   : pread(stream->descriptor, bytes, sizeof bytes, stream->text.count);
        for (ssize_t k = 0; k < size; k++)
            vec_push(test_arena(), &stream->text, bytes[k]);
    }
    vec_push(test_arena(), &stream->text, '\0');
    stream->text.count--;
    return stream->text.items;
}

/* Returns the descriptor for the program to write to. */
static int open_stream(Stream *stream, int terminal_columns)
{
    stream->is_terminal = terminal_columns != 0;
    stream->descriptor = stream->is_terminal ? posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC)
                                             : memfd_create("output", MFD_CLOEXEC);
    cr_assert_geq(stream->descriptor, 0);
    if (!stream->is_terminal) {
        cr_assert(!fcntl(stream->descriptor, F_SETFL, O_APPEND));
        return fcntl(stream->descriptor, F_DUPFD_CLOEXEC, 0);
    }
    struct winsize size = {.ws_row = 24, .ws_col = (unsigned short)terminal_columns};
    cr_assert(!unlockpt(stream->descriptor) && !ioctl(stream->descriptor, TIOCSWINSZ, &size));
    return open(ptsname(stream->descriptor), O_WRONLY | O_NOCTTY | O_CLOEXEC);
}

static void impose(const Conditions *conditions)
{
    setenv("TERM", "xterm", 1);
    unsetenv("NO_COLOR");
    for (int k = 0; k < COUNT_OF(conditions->environment) && conditions->environment[k]; k++)
        putenv(arena_string(test_arena(), conditions->environment[k]));
    if (conditions->largest_file)
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){conditions->largest_file, conditions->largest_file});
    if (conditions->address_space)
        setrlimit(RLIMIT_AS, &(struct rlimit){conditions->address_space, conditions->address_space});
    if (conditions->has_one_stream)
        dup2(STDERR_FILENO, STDOUT_FILENO);
    int ends[2];
    if (conditions->has_lost_reader && !pipe2(ends, O_CLOEXEC))
        dup2(ends[1], STDOUT_FILENO);
    for (int stream = STDOUT_FILENO; conditions->has_closed_streams && stream <= STDERR_FILENO; stream++)
        close(stream);
    if (conditions->obeys_permissions)
        prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE);
    /* A shell ignores SIGINT for its background jobs, and the runner may be one. */
    signal(SIGINT, SIG_DFL);
    signal(SIGPIPE, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

Program *program_spawn(Conditions conditions, const char *const *arguments)
{
    Arena *arena = test_arena();
    const char *path = getenv("DFRUN"), *folder = scratch_path(conditions.folder ? conditions.folder : ".");
    cr_assert(path && *path == '/', "set DFRUN to the program's absolute path, as `make test-cli` does");
    Error error;
    cr_assert(make_folder(folder, &error), "%s", error.message);
    Program *program = arena_new(arena, Program, 1);
    program->command = "dfrun";
    StringVec words = {0};
    vec_push(arena, &words, path);
    for (; *arguments; arguments++) {
        vec_push(arena, &words, *arguments);
        program->command = arena_printf(arena, "%s %s", program->command, *arguments);
    }
    vec_push(arena, &words, NULL);

    int out = open_stream(&program->out, 0), err = open_stream(&program->err, conditions.terminal_columns);
    program->id = fork();
    if (!program->id) {
        setpgid(0, 0);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        const char *input = conditions.input ? conditions.input : "/dev/null";
        bool is_connected = dup2(open(input, O_RDONLY | O_NOCTTY | O_CLOEXEC), STDIN_FILENO) >= 0 &&
                            dup2(out, STDOUT_FILENO) >= 0 && dup2(err, STDERR_FILENO) >= 0;
        impose(&conditions);
        if (path && is_connected && !chdir(folder))
            execv(path, (char *const *)words.items);
        _exit(127);
    }
    cr_assert_gt(program->id, 0);
    setpgid(program->id, program->id);
    close(out);
    close(err);
    return program;
}

static Program *start_line(Conditions conditions, const char *format, va_list arguments) PRINTF_LIKE(2, 0);

static Program *start_line(Conditions conditions, const char *format, va_list arguments)
{
    StringVec words = {0};
    const char *at = arena_vprintf(test_arena(), format, arguments);
    while (*(at += strspn(at, " "))) {
        char *word = arena_new(test_arena(), char, strlen(at) + 1);
        vec_push(test_arena(), &words, word);
        for (bool is_quoted = false; *at && (is_quoted || *at != ' '); at++) {
            if (*at == '\'')
                is_quoted = !is_quoted;
            else
                *word++ = *at;
        }
    }
    vec_push(test_arena(), &words, NULL);
    return program_spawn(conditions, words.items);
}

/* In a function whose last named parameter is `format`. */
#define START_LINE(program, conditions)                                                                      \
    va_list arguments;                                                                                       \
    va_start(arguments, format);                                                                             \
    (program) = start_line(conditions, format, arguments);                                                   \
    va_end(arguments)

Program *program_start(Conditions conditions, const char *format, ...)
{
    Program *program;
    START_LINE(program, conditions);
    return program;
}

pid_t program_id(const Program *program)
{
    return program->id;
}

const char *program_errors(Program *program)
{
    return stream_text(&program->err);
}

bool program_is_running(Program *program)
{
    int status;
    if (!program->has_ended && waitpid(program->id, &status, WNOHANG) == program->id) {
        program->has_ended = true;
        program->status = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
    }
    stream_text(&program->err); /* a full terminal would block it */
    return !program->has_ended;
}

void program_signal(const Program *program, int number)
{
    if (!program->has_ended)
        kill(program->id, number);
}

void program_signal_group(const Program *program, int number)
{
    if (!program->has_ended)
        kill(-program->id, number);
}

void program_await(Program *program, bool (*holds)(void *context), void *context, const char *what)
{
    for (double deadline = now_seconds() + PATIENCE_SECONDS;; sleep_seconds(0.001)) {
        bool was_running = program_is_running(program);
        if (holds(context))
            return;
        if (was_running && now_seconds() < deadline)
            continue;
        program_signal_group(program, SIGKILL);
        cr_assert_fail("`%s` %s before %s:\n%s", program->command, was_running ? "ran out of time" : "ended",
                       what, program_errors(program));
    }
}

typedef struct {
    Program *program;
    const char *path, *part;
} Sign;

static bool output_shows(void *context)
{
    const Sign *sign = context;
    return strstr(stream_text(&sign->program->err), sign->part) ||
           strstr(stream_text(&sign->program->out), sign->part);
}

void program_await_output(Program *program, const char *part)
{
    program_await(program, output_shows, &(Sign){program, .part = part},
                  label_printf("it printed '%s'", part).text);
}

/* By reading, since a mapped file that its writer cuts short would crash the test. */
static bool file_shows(void *context)
{
    const Sign *sign = context;
    int descriptor = open(sign->path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    Text text = {0};
    char bytes[4096];
    for (ssize_t size; sign->part && (size = read(descriptor, bytes, sizeof bytes)) > 0;)
        text_append(&text, bytes, (size_t)size);
    bool shows = !sign->part || memmem(text_string(&text), text.size, sign->part, strlen(sign->part));
    text_free(&text);
    close(descriptor);
    return shows;
}

void program_await_file(Program *program, const char *name, const char *part)
{
    program_await(program, file_shows, &(Sign){program, scratch_path(name), part},
                  label_printf("%s held '%s'", name, part ? part : "").text);
}

static bool has_ended(void *program)
{
    return !program_is_running(program);
}

Ran program_wait(Program *program)
{
    program_await(program, has_ended, program, "its end");
    Ran ran = {program->status, stream_text(&program->out), stream_text(&program->err), program->command};
    close(program->out.descriptor);
    close(program->err.descriptor);
    program->out.descriptor = program->err.descriptor = NONE;
    /* A rank that it started may report as it exits, and change no status. */
    cr_assert(!strstr(ran.err, "\nSUMMARY: "), "a sanitizer stopped `%s`:\n%s", ran.command, ran.err);
    return ran;
}

Ran assert_status(Ran ran, int status)
{
    cr_assert_eq(ran.status, status, "`%s` gave status %d, not %d:\n%s", ran.command, ran.status, status,
                 ran.err);
    return ran;
}

Ran dfrun(const char *format, ...)
{
    Program *program;
    START_LINE(program, (Conditions){0});
    return program_wait(program);
}

Ran dfrun_under(Conditions conditions, const char *format, ...)
{
    Program *program;
    START_LINE(program, conditions);
    return program_wait(program);
}

Ran dfrun_ok(const char *format, ...)
{
    Program *program;
    START_LINE(program, (Conditions){0});
    return assert_status(program_wait(program), 0);
}

Ran dfrun_fails(int status, const char *part, const char *format, ...)
{
    Program *program;
    START_LINE(program, (Conditions){0});
    Ran ran = assert_status(program_wait(program), status);
    cr_assert(strstr(ran.err, part), "`%s` did not say '%s':\n%s", ran.command, part, ran.err);
    return ran;
}
