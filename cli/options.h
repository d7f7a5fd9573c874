/* The command line, parsed. The flags are in flags.c. */
#pragma once

#include <stdio.h>

#include "cli/init_options.h"
#include "graph/dump/dump.h"
#include "rpc/launch/process_group.h"
#include "rpc/worker.h"
#include "run/expectation.h"
#include "run/export/export.h"
#include "run/generate/options.h"
#include "run/infer/predict.h"
#include "run/train/train.h"

typedef enum {
    COMMAND_TRAIN,
    COMMAND_EVAL,
    COMMAND_PREDICT,
    COMMAND_GENERATE,
    COMMAND_EXPORT,
    COMMAND_COMPARE,
    COMMAND_CHECK,
    COMMAND_BENCH,
    COMMAND_WORKER,
    COMMAND_INIT,
    COMMAND_TOKENIZE,
    COMMAND_DEVICES,
    COMMAND_SCHEMA,
    COMMAND_COUNT,
} CommandId;

/* Strings point into the arguments, or into the arena. */
typedef struct {
    Arena arena;
    double started; /* when the program did, by now_seconds() */
    const char *model;
    StringVec runs;        /* to compare */
    StringVec given_flags; /* their names */
    OverrideVec overrides;
    SessionConfig session;
    RoleFlags role;
    ProcessGroup *group; /* once joined; main closes it */
    TrainOptions train;
    PredictOptions predict;
    GenerateOptions generate;
    ExportFormat export_format;
    ExportPorts export_ports;
    WorkerOptions worker;
    InitOptions init;
    const char *weights;
    const char *from;  /* a pretrained model's folder or name, for `init` and `tokenize` */
    const char *lines; /* the file that `tokenize` reads; NULL: standard input */
    ExpectationVec expectations;
    int64_t timed_steps;
    bool wants_help, wants_json, wants_profile, is_quiet, skips_data;
    bool tests_devices;
    const char *device; /* to test; NULL: every accelerator */
    bool wants_dump;
    PlanStage dump_stage;
    DumpView dump; /* `check` also reads its `unfolds` */
} Options;

typedef struct {
    const char *name;
    const char *positionals; /* for the usage line; "" if it takes none, and in brackets if it need not */
    const char *summary;
    /* `setup` is open if the command takes a model. */
    bool (*run)(Setup *setup, const Options *options, Error *error);
} Command;

extern const Command commands[COMMAND_COUNT];

/* `arguments` are those after the command's name, and end with NULL. */
bool options_parse(Options *options, CommandId command, char **arguments, Error *error);

typedef struct {
    const char *name, *value_name, *help; /* a switch has no `value_name` */
    bool is_optional;                     /* the value may be left out, so it follows an equals sign */
} FlagUsage;

/* The command's flag number `index`; false past the last. */
bool describe_flag(CommandId command, int index, FlagUsage *usage);

/* Whether the command places a net, and so makes one run of the ranks that a launcher has started. */
bool command_has_ranks(CommandId command);

void print_command_help(FILE *file, CommandId command);
