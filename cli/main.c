#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mapping.h"
#include "cli/commands/commands.h"
#include "cli/complete.h"
#include "cli/launch.h"
#include "cli/model_argument.h"
#include "cli/out_of_memory.h"
#include "cli/signals.h"
#include "cli/terminal/console.h"
#include "cli/version.h"
#include "devices/plugins.h"
#include "run/nccl.h"

const Command commands[COMMAND_COUNT] = {
    [COMMAND_TRAIN] = {"train", "MODEL|RUN", "trains a net, evaluates it and saves its weights",
                       command_train},
    [COMMAND_EVAL] = {"eval", "RUN|MODEL", "gives the losses and metrics over the eval split", command_eval},
    [COMMAND_PREDICT] = {"predict", "RUN|MODEL", "computes a net's outputs for each sample", command_predict},
    [COMMAND_GENERATE] = {"generate", "RUN|MODEL", "continues a text, or chats, with a language model",
                          command_generate},
    [COMMAND_EXPORT] = {"export", "RUN|MODEL --to PATH",
                        "writes a trained net for ONNX, transformers, PEFT or llama.cpp", command_export},
    [COMMAND_COMPARE] = {"compare", "RUN...", "shows what differed between runs, and how each did",
                         command_compare},
    [COMMAND_CHECK] = {"check", "MODEL",
                       "validates a model and its data, and shows shapes, placement and memory",
                       command_check},
    [COMMAND_BENCH] = {"bench", "MODEL", "times training steps on synthetic data", command_bench},
    [COMMAND_WORKER] = {"worker", "", "serves as a rank for the runs that name it in --peers",
                        command_worker},
    [COMMAND_INIT] = {"init", "table|forecast|images|text|chat",
                      "looks at your data and writes a commented model for it", command_init},
    [COMMAND_TOKENIZE] = {"tokenize", "",
                          "shows the tokens that a pretrained model sees, and which are trained",
                          command_tokenize},
    [COMMAND_DEVICES] = {"devices", "[--test [DEVICE]]", "lists the devices here, or tests their kernels",
                         command_devices},
    [COMMAND_SCHEMA] = {"schema", "", "prints a JSON Schema of model files, for editors", command_schema},
};

static void print_help(FILE *file)
{
    fprintf(file,
            "Usage: dfrun COMMAND [MODEL] [FLAGS]\n\nTrains neural nets that are described in YAML.\n\n");
    for (int k = 0; k < COMMAND_COUNT; k++)
        fprintf(file, "  %-9s %s\n", commands[k].name, commands[k].summary);
    fprintf(file,
            "\nA run's folder stands for its model and weights: dfrun predict runs/a --data new.csv\n"
            "`dfrun COMMAND --help` lists a command's flags. See dfrun(1), and dfrun(5) for model files.\n");
    Arena arena = {0};
    const char *examples = examples_folder(&arena);
    if (examples)
        fprintf(file, "Commented examples are in %s.\n", examples);
    arena_free(&arena);
}

static int find_command(const char *name, Error *error)
{
    Suggestion suggestion = {.wrong = name};
    for (int k = 0; k < COMMAND_COUNT; k++) {
        if (!strcmp(commands[k].name, name))
            return k;
        suggest(&suggestion, commands[k].name);
    }
    error_set(error, STATUS_USAGE, "there is no command '%s'%s", name, did_you_mean(&suggestion).text);
    error_add_line(error,
                   "the command comes first, as in `dfrun train model.yaml`; `dfrun --help` lists them");
    return NONE;
}

static bool run_command(CommandId command, Options *options, Error *error)
{
    if (options->wants_help) {
        print_command_help(stdout, command);
        return true;
    }
    console_start(options->is_quiet);
    if (!options->session.peers.is_unsealed)
        keep_nccl_off_the_network();
    bool is_rank_0 = true;
    if (command_has_ranks(command) && !join_launched_ranks(options, &is_rank_0, error))
        return false;
    if (!is_rank_0)
        return true;
    Setup setup = {0};
    bool ok = (!options->model || open_model_argument(&setup, command, options, error)) &&
              commands[command].run(&setup, options, error);
    setup_close(&setup);
    /* A mapped file that was truncated reads as zeros, which its reader may have blamed on something else. A
     * worker has reported that to its runs already. */
    Error cause;
    if (command == COMMAND_WORKER || mappings_check_faults(&cause))
        return ok;
    if (ok || !strstr(error->message, cause.message))
        *error = cause;
    return false;
}

static bool run(char **arguments, Options *options, Error *error)
{
    const char *first = arguments[0];
    if (!strcmp(first, "--version")) {
        print_version();
        return true;
    }
    if (!strcmp(first, "--complete")) {
        print_completions(arguments + 1);
        return true;
    }
    options->wants_help = !strcmp(first, "help") || !strcmp(first, "--help") || !strcmp(first, "-h");
    if (options->wants_help && !arguments[1]) {
        print_help(stdout);
        return true;
    }
    int command = find_command(options->wants_help ? arguments[1] : first, error);
    return command != NONE && options_parse(options, command, arguments + 1, error) &&
           run_command(command, options, error);
}

/* A reader that has left, as `head` does, is no failure. */
static bool flush_results(Error *error)
{
    return (!fflush(stdout) && !ferror(stdout)) || errno == EPIPE ||
           fail(error, STATUS_FILE, "cannot write to standard output: %s", strerror(errno));
}

/* An empty message is that of a failure which rank 0 reports. */
static void report(const Error *error)
{
    fflush(stdout);
    if (*error->message && error->status > STATUS_SIGNALLED)
        console_printf("dfrun: %s\n%s", error->message, error->detail);
    else if (*error->message)
        console_error(error);
}

/* By default OpenMP's threads spin for milliseconds, which makes steps many times slower when another program
 * wants the same cores. libgomp reads its settings only while it loads, so the program starts itself again.
 */
static void shorten_spinning(char **arguments)
{
    bool was_loaded_by_hand = !getauxval(AT_BASE); /* /proc/self/exe is then the loader */
    if (getenv("GOMP_SPINCOUNT") || getenv("OMP_WAIT_POLICY") || was_loaded_by_hand)
        return;
    char *program = realpath("/proc/self/exe", NULL);
    if (program && !setenv("GOMP_SPINCOUNT", "10000", false))
        execv(program, arguments);
    free(program);
}

int main(int count, char **arguments)
{
    shorten_spinning(arguments);
    Options options = {.started = now_seconds(),
                       .role.rank = NONE,
                       .dump_stage = STAGE_FINAL,
                       .dump = WHOLE_DUMP(DUMP_TEXT),
                       .session.stop_signal = caught_signal,
                       .generate = GENERATE_DEFAULTS};
    watch_signals();
    if (count < 2) {
        print_help(stderr);
        return STATUS_USAGE;
    }
    install_out_of_memory_handlers();
    console_start(false);
    plugins_announce();
    Error error;
    bool ok = run(arguments + 1, &options, &error) && flush_results(&error);
    if (!ok)
        report(&error);
    Status status = ok ? STATUS_OK : error.status;
    process_group_close(options.group, status);
    arena_free(&options.arena);
    expect_exit();
    return (int)status;
}
