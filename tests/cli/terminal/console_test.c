/* What standard error shows on a terminal and in a pipe. */
#include <criterion/criterion.h>
#include <signal.h>
#include <string.h>

#include "tests/cli/models.h"
#include "tests/cli/program.h"

#define ERASE_LINE "\r\033[K"

TestSuite(console, .init = write_small_model, .timeout = 600);

static const char *show_progress(int columns)
{
    Program *program = program_start((Conditions){.terminal_columns = columns},
                                     "train model.yaml --steps 2e9 --set train.eval_every=1e9");
    program_await_output(program, ERASE_LINE);
    program_signal(program, SIGINT);
    return assert_status(program_wait(program), 130).err;
}

/* The first that was drawn and then erased. */
static const char *status_line(const char *screen)
{
    const char *end = strstr(screen, ERASE_LINE), *start = end;
    while (start[-1] != '\n')
        start--;
    return arena_copy(test_arena(), start, (size_t)(end - start));
}

Test(console, a_terminal_gets_a_bar_that_is_erased_at_the_end)
{
    const char *screen = show_progress(160), *line = status_line(screen);
    assert_contains(line, "[......");
    assert_contains(line, "loss ");
    assert_contains(line, " samples/s");
    assert_contains(line, " left");
    assert_contains(screen, ERASE_LINE "dfrun: stopped by SIGINT");
}

Test(console, a_narrow_terminal_gets_a_line_that_does_not_wrap)
{
    const char *line = status_line(show_progress(30));
    cr_assert(*line && strlen(line) < 30, "%s", line);
}

Test(console, a_pipe_and_a_dumb_terminal_get_plain_lines)
{
    const Conditions plain[] = {{.terminal_columns = 0}, {{"TERM=dumb"}, .terminal_columns = 80}};
    for (int k = 0; k < COUNT_OF(plain); k++) {
        Ran ran =
            dfrun_under(plain[k], "train model.yaml --steps 2e9 --set train.eval_every=1e9 --max-time 0.4");
        assert_contains(assert_status(ran, 0).err, "67 parameters");
        assert_contains(ran.err, "eval loss");
        cr_assert(!strchr(ran.err, '\033') && !strchr(ran.out, '\033'), "%s", ran.err);
    }
}

Test(console, no_color_removes_colour)
{
    assert_contains(dfrun_under((Conditions){.terminal_columns = 80}, "check absent.yaml").err, "\033[1;31m");
    Ran ran = dfrun_under((Conditions){{"NO_COLOR=1"}, .terminal_columns = 80}, "check absent.yaml");
    assert_contains(ran.err, "error: ");
    cr_assert(!strchr(ran.err, '\033'));
}

Test(console, quiet_leaves_only_results_and_errors)
{
    Ran ran = dfrun_under((Conditions){.terminal_columns = 80},
                          "train model.yaml --quiet --steps 2e9 --set train.eval_every=1e9 --max-time 0.4");
    cr_assert_str_empty(assert_status(ran, 0).err);
    assert_contains(ran.out, "accuracy");
    dfrun_fails(3, "absent", "eval model.yaml --quiet --weights absent");
}

Test(console, a_models_text_cannot_drive_the_terminal)
{
    Ran ran = dfrun_fails(2, "\uFFFD[2J", "check model.yaml --set 'net.1=\"\\e[2J\"'");
    cr_assert(!strchr(ran.err, '\033'));
}

Test(console, messages_for_closed_streams_do_not_land_in_the_runs_files)
{
    dfrun_ok("train model.yaml --out open");
    assert_status(dfrun_under((Conditions){.has_closed_streams = true}, "train model.yaml --out closed"), 0);
    assert_same_run("open", "closed", 0);
}
