#include "tests/cli/ranks_workers.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void prepare_ranks(void)
{
    setenv("DFRUN_TOKEN", "the tests' secret", 1);
    write_stateful_model();
}

Worker new_worker(void)
{
    int port = reserve_port();
    return (Worker){NULL, port, arena_printf(test_arena(), "tcp://127.0.0.1:%d", port)};
}

Worker launch_worker(Worker worker, const char *folder, const char *flags)
{
    worker.program = program_start((Conditions){.folder = folder}, "worker --threads 1 --listen %s %s",
                                   worker.address, flags);
    program_await_output(worker.program, "listening on ");
    return worker;
}

Worker start_worker(void)
{
    return launch_worker(new_worker(), NULL, "");
}

const char *relay_address(const Relay *relay)
{
    return arena_printf(test_arena(), "tcp://127.0.0.1:%d", relay_port(relay));
}

void assert_matches_one_device(const char *folder, const char *flags)
{
    static const double ROUNDING = 1e-4;
    dfrun_ok(TRAIN "--out one-device --force %s", flags);
    assert_same_run("one-device", folder, ROUNDING);
}

void check_training_on(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *flags = arena_vprintf(test_arena(), format, arguments);
    va_end(arguments);
    dfrun_ok(TRAIN "--out many-ranks --force %s", flags);
    assert_matches_one_device("many-ranks", "");
}

Program *start_endless(const char *flags)
{
    Program *run = program_start((Conditions){0}, ENDLESS "--out run %s", flags);
    program_await_file(run, "run/metrics.jsonl", "\"step\": 10,");
    return run;
}

/* There are more records than steps, so their count is a step that is yet to come. */
void await_progress(Program *run)
{
    int records = 0;
    FILE *file = fopen(scratch_path("run/metrics.jsonl"), "re");
    for (int byte; file && (byte = getc(file)) != EOF;)
        records += byte == '\n';
    cr_assert(file && !fclose(file));
    program_await_file(run, "run/metrics.jsonl", label_printf("\"step\": %d,", records + 20).text);
}

const char *assert_ends_with(Program *program, int status, const char *part)
{
    const char *errors = assert_status(program_wait(program), status).err;
    assert_contains(errors, part);
    return errors;
}

void assert_stopped_cleanly(Program *run, int signal, const char *flags)
{
    static const char words[] = "the checkpoint of step ";
    int step =
        (int)strtol(strstr(assert_ends_with(run, 128 + signal, words), words) + strlen(words), NULL, 10);
    cr_assert_eq(count_children(run, NULL), 0);
    cr_assert_eq(number_at(last_record("run", "train"), "step"), step);
    dfrun_ok(ENDLESS "--out run --resume --stop-after %d %s", step + 3, flags);
    dfrun_ok(ENDLESS "--out whole --stop-after %d %s", step + 3, flags);
    assert_same_run("whole", "run", 0);
}

/* A program leads its own process group. */
int count_children(const Program *program, pid_t *latest)
{
    glob_t found;
    int count = 0;
    cr_assert(!glob("/proc/[0-9]*", 0, NULL, &found));
    for (size_t k = 0; k < found.gl_pathc; k++) {
        char line[256] = "", *rest;
        FILE *file = fopen(label_printf("%s/stat", found.gl_pathv[k]).text, "re");
        const char *fields = file && fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
        if (file)
            fclose(file);
        pid_t id = (pid_t)strtol(line, NULL, 10);
        /* After the name come the state, the parent and the process group. */
        if (!fields || fields[2] == 'Z' || id == program_id(program))
            continue;
        long parent = strtol(fields + 3, &rest, 10), group = strtol(rest, NULL, 10);
        if (parent < 0 || group != program_id(program))
            continue;
        if (latest && (!count || id > *latest))
            *latest = id;
        count++;
    }
    globfree(&found);
    return count;
}

bool shell(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *command = arena_vprintf(test_arena(), format, arguments);
    va_end(arguments);
    return !system(arena_printf(test_arena(), "cd '%s' && PATH=$PATH:/usr/sbin && (%s) >/dev/null 2>&1",
                                scratch_path("."), command));
}
