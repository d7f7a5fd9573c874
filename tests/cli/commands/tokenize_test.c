#include <criterion/criterion.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "tests/cli/program.h"
#include "tests/support/tiny_tokenizer.h"

static void write_model(void)
{
    scratch_tiny_tokenizer("m");
}

TestSuite(tokenize, .init = write_model, .timeout = 600);

#define CONVERSATION                                                                                         \
    "{\"messages\": [{\"role\": \"user\", \"content\": \"a\\u001b[2J\"}, {\"role\": \"assistant\", "         \
    "\"content\": \"b\"}]}\n"

Test(tokenize, each_line_gives_one)
{
    scratch_text("in.jsonl",
                 "\xEF\xBB\xBF\"a\\u0000<|end|>\"\r\n\r\n\"\"\n{\"prompt\": \"a\", \"completion\": \"b\"}");
    cr_assert_str_eq(dfrun_ok("tokenize --from m --data in.jsonl").out,
                     "{\"ids\": [97, 0, 267], \"text\": \"a\\u0000<|end|>\"}\n"
                     "{\"ids\": [], \"text\": \"\"}\n"
                     "{\"ids\": [97, 98, 267], \"trained\": [0, 1, 1]}\n");
}

Test(tokenize, a_file_is_read_as_for_training)
{
    scratch_bytes("wide.jsonl", "\xFF\xFE\"\0a\0\"\0", 8);
    assert_contains(dfrun_ok("tokenize --from m --data wide.jsonl").out, "[97]");
    scratch_text("in.jsonl", "");
    cr_assert_str_empty(dfrun_ok("tokenize --from m --data in.jsonl").out);
    scratch_text("in.jsonl", "{\"text\": \"a\", \"text\": \"b\"}");
    dfrun_fails(3, "duplicate", "tokenize --from m --data in.jsonl");
    scratch_text("in.jsonl", CONVERSATION "{\"messages\": [{\"role\": \"assistant\", \"content\": \"a\"}, "
                                          "{\"role\": \"assistant\", \"content\": \"b\"}]}");
    assert_contains(dfrun_ok("tokenize --from m --data in.jsonl").err,
                    "in.jsonl:2: the assistant speaks first");
}

Test(tokenize, a_pipe_is_answered_line_by_line)
{
    cr_assert(!mkfifo(scratch_path("pipe"), 0600));
    int pipe = open(scratch_path("pipe"), O_RDWR | O_CLOEXEC);
    Program *program = program_start((Conditions){0}, "tokenize --from m --data pipe");
    cr_assert(write_all(pipe, "\"a\"\n", 4));
    program_await_output(program, "[97]");
    close(pipe);
    assert_status(program_wait(program), 0);
}

Test(tokenize, a_terminal_is_shown_what_is_trained)
{
    scratch_text("in.jsonl", CONVERSATION);
    Conditions terminal = {{"TERM=xterm", "NO_COLOR="}, .terminal_columns = 80, .has_one_stream = true};
    const char *shown = assert_status(dfrun_under(terminal, "tokenize --from m --data in.jsonl"), 0).err;
    assert_contains(shown, "2 trained");
    assert_contains(shown, "\033[4;32mb\033[0m\033[1;4;32m<|end|>\033[0m");
    assert_contains(dfrun_under(terminal, "tokenize --from m --data in.jsonl --json").err,
                    "\"trained\": [0,");
    terminal.environment[1] = "NO_COLOR=1";
    shown = dfrun_under(terminal, "tokenize --from m --data in.jsonl").err;
    assert_contains(shown, "⟦b<|end|>⟧");
    cr_assert_null(strchr(shown, '\033'));
}

Test(tokenize, errors_name_the_line)
{
    dfrun_fails(2, "--from", "tokenize");
    dfrun_fails(3, "cannot open absent", "tokenize --from m --data absent");
    scratch_text("in.jsonl", "\"a\"\n\nplain words\n");
    assert_contains(
        dfrun_fails(3, "in.jsonl:3: error: this line is not valid JSON", "tokenize --from m --data in.jsonl")
            .err,
        "double quotes");
    scratch_text("in.jsonl", CONVERSATION);
    scratch_text("m/chat_template.jinja", "\n{{ raise_exception('never') }}");
    assert_contains(dfrun_fails(3, "in.jsonl:1: error: the chat template refuses this conversation: never",
                                "tokenize --from m --data in.jsonl")
                        .err,
                    "chat_template.jinja:2:4");
}
