#include "cli/flags.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "parser/quantity.h"

static void *field_of(Options *options, const Flag *flag)
{
    return (char *)options + flag->offset;
}

static bool take_switch(Options *options, const Flag *flag, const char *value, Error *error)
{
    (void)value, (void)error;
    *(bool *)field_of(options, flag) = true;
    return true;
}

static bool take_text(Options *options, const Flag *flag, const char *value, Error *error)
{
    (void)error;
    *(const char **)field_of(options, flag) = value;
    return true;
}

/* Many programs take "-" for standard output, so nobody who gives that wants a file of the name. */
static bool take_new_file(Options *options, const Flag *flag, const char *value, Error *error)
{
    if (!strcmp(value, "-"))
        return fail(error, STATUS_USAGE, "%s needs a file's name here, not '-' for standard output",
                    flag->name);
    return take_text(options, flag, value, error);
}

static bool take_file_or_output(Options *options, const Flag *flag, const char *value, Error *error)
{
    return take_text(options, flag, strcmp(value, "-") ? value : NULL, error);
}

static bool take_texts(Options *options, const Flag *flag, const char *value, Error *error)
{
    (void)error;
    StringVec *texts = field_of(options, flag);
    vec_push(&options->arena, texts, value);
    return true;
}

static bool take_whole(Options *options, const Flag *flag, const char *value, int least, Error *error)
{
    char *end;
    errno = 0;
    int64_t count = strtoll(value, &end, 10);
    *(int64_t *)field_of(options, flag) = count;
    return (!*end && !errno && count >= least && count <= INT32_MAX) ||
           fail(error, STATUS_USAGE, "%s takes a whole number from %d to %s, not '%s'", flag->name, least,
                format_count(INT32_MAX).text, value);
}

static bool take_count(Options *options, const Flag *flag, const char *value, Error *error)
{
    return take_whole(options, flag, value, 1, error);
}

static bool take_count_or_zero(Options *options, const Flag *flag, const char *value, Error *error)
{
    return take_whole(options, flag, value, 0, error);
}

static bool take_amount(Options *options, const Flag *flag, const char *value, Error *error)
{
    char *end;
    double amount = strtod(value, &end);
    *(double *)field_of(options, flag) = amount;
    return (!*end && amount >= 0 && isfinite(amount)) ||
           fail(error, STATUS_USAGE, "%s takes a number from 0 up, such as 0.8, not '%s'", flag->name, value);
}

static bool take_share(Options *options, const Flag *flag, const char *value, Error *error)
{
    const double *share = field_of(options, flag);
    return (take_amount(options, flag, value, error) && *share > 0 && *share <= 1) ||
           fail(error, STATUS_USAGE, "%s takes a number above 0 and up to 1, such as 0.9, not '%s'",
                flag->name, value);
}

static bool take_message(Options *options, const Flag *flag, const char *value, Error *error)
{
    options->generate.is_chat = true;
    return take_text(options, flag, value, error);
}

static bool take_duration(Options *options, const Flag *flag, const char *value, Error *error)
{
    return parse_duration(value, field_of(options, flag)) ||
           fail(error, STATUS_USAGE, "%s takes a time such as 90s, 5m or 1h30m, not '%s'", flag->name, value);
}

static bool add_override(Options *options, const Flag *flag, const char *assignment, OverrideKind kind)
{
    vec_push(&options->arena, &options->overrides, (Override){flag->name, assignment, kind});
    return true;
}

static bool take_setting(Options *options, const Flag *flag, const char *value, Error *error)
{
    (void)error;
    return add_override(options, flag,
                        flag->key ? arena_printf(&options->arena, "%s=%s", flag->key, value) : value,
                        OVERRIDE_SET);
}

/* A setting's value is YAML with variables, and a path or a pattern is neither. */
static bool take_literal_setting(Options *options, const Flag *flag, const char *value, Error *error)
{
    Text quoted = {0};
    for (const unsigned char *at = (const unsigned char *)value; *at; at++) {
        if (*at < ' ' || *at == 0x7F)
            text_printf(&quoted, "\\x%02x", *at);
        else if (*at == '$')
            text_printf(&quoted, "$$");
        else
            text_printf(&quoted, "%s%c", strchr("\"\\", *at) ? "\\" : "", *at);
    }
    const char *literal = arena_printf(&options->arena, "\"%s\"", text_string(&quoted));
    text_free(&quoted);
    return take_setting(options, flag, literal, error);
}

static bool take_devices(Options *options, const Flag *flag, const char *value, Error *error)
{
    (void)error;
    return add_override(options, flag, value, OVERRIDE_DEVICES);
}

static bool take_pins(Options *options, const Flag *flag, const char *value, Error *error)
{
    (void)error;
    return add_override(options, flag, value, OVERRIDE_PLACE);
}

static bool take_ranks(Options *options, const Flag *flag, const char *value, Error *error)
{
    return take_count(options, flag, value, error) && take_setting(options, flag, value, error);
}

/* Each peer is a rank, besides this process. */
static bool take_peers(Options *options, const Flag *flag, const char *value, Error *error)
{
    StringVec *addresses = &options->session.peers.addresses;
    for (const char *at = value; *at;) {
        size_t length = strcspn(at, ",");
        if (!length)
            return fail(error, STATUS_USAGE, "--peers has an empty address in '%s'", value);
        vec_push(&options->arena, addresses, arena_copy(&options->arena, at, length));
        at += length + (at[length] == ',');
    }
    return add_override(options, flag,
                        arena_printf(&options->arena, "placement.ranks=%d", addresses->count + 1),
                        OVERRIDE_SET);
}

static bool take_patterns(Options *options, const Flag *flag, const char *value, Error *error)
{
    (void)error;
    PatternVec *patterns = field_of(options, flag);
    Source *source = arena_new(&options->arena, Source, 1);
    *source = (Source){flag->name, value, strlen(value), true};
    for (const char *at = value; *at;) {
        size_t length = strcspn(at, ",");
        Span span = {source, 1, (int)(at - value) + 1, (int)length};
        vec_push(&options->arena, patterns, (Pattern){arena_copy(&options->arena, at, length), span});
        at += length + (at[length] == ',');
    }
    return true;
}

static bool take_expectation(Options *options, const Flag *flag, const char *value, Error *error)
{
    (void)flag;
    Expectation expectation;
    if (!expectation_parse(&options->arena, value, &expectation, error))
        return false;
    vec_push(&options->arena, &options->expectations, expectation);
    return true;
}

static bool take_plan_expectation(Options *options, const Flag *flag, const char *value, Error *error)
{
    (void)flag;
    Expectation expectation;
    if (!expectation_parse_for_plan(&options->arena, value, &expectation, error))
        return false;
    vec_push(&options->arena, &options->expectations, expectation);
    return true;
}

static int choose(const Flag *flag, const char *value, const char *const *names, int count, Error *error)
{
    Label all = {""};
    for (int k = 0; k < count; k++) {
        if (!strcmp(value, names[k]))
            return k;
        label_list_add(&all, names[k]);
    }
    error_set(error, STATUS_USAGE, "%s takes one of %s; not '%s'", flag->name, all.text, value);
    return NONE;
}

static bool take_stage(Options *options, const Flag *flag, const char *value, Error *error)
{
    const char *names[STAGE_COUNT];
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        names[stage] = stage_name(stage);
    int stage = value ? choose(flag, value, names, STAGE_COUNT, error) : STAGE_FINAL;
    options->wants_dump = true;
    options->dump_stage = (PlanStage)stage;
    return stage != NONE;
}

static bool take_format(Options *options, const Flag *flag, const char *value, Error *error)
{
    static const char *const names[] = {[DUMP_TEXT] = "text", [DUMP_DOT] = "dot", [DUMP_JSON] = "json"};
    int format = choose(flag, value, names, COUNT_OF(names), error);
    options->dump.format = (DumpFormat)format;
    options->wants_dump = true;
    return format != NONE;
}

static bool take_graph_nodes(Options *options, const Flag *flag, const char *value, Error *error)
{
    options->wants_dump = true;
    return take_patterns(options, flag, value, error);
}

static bool take_graph_index(Options *options, const Flag *flag, const char *value, Error *error)
{
    options->wants_dump = true;
    return take_count_or_zero(options, flag, value, error);
}

static bool take_export_format(Options *options, const Flag *flag, const char *value, Error *error)
{
    int format = choose(flag, value, export_format_names + 1, EXPORT_FORMAT_COUNT - 1, error);
    options->export_format = (ExportFormat)(format + 1);
    return format != NONE;
}

static bool take_export_ports(Options *options, const Flag *flag, const char *value, Error *error)
{
    static const char *const names[] = {"columns", "tensors"};
    int ports = choose(flag, value, names, COUNT_OF(names), error);
    options->export_ports = (ExportPorts)(PORTS_COLUMNS + ports);
    return ports != NONE;
}

static bool take_transport(Options *options, const Flag *flag, const char *value, Error *error)
{
    static const char *const names[] = {"nng", "mpi"};
    options->session.peers.uses_mpi = !strcmp(value, "mpi");
    return choose(flag, value, names, COUNT_OF(names), error) != NONE;
}

enum {
    TRAIN = 1 << COMMAND_TRAIN,
    EVAL = 1 << COMMAND_EVAL,
    PREDICT = 1 << COMMAND_PREDICT,
    GENERATE = 1 << COMMAND_GENERATE,
    EXPORT = 1 << COMMAND_EXPORT,
    COMPARE = 1 << COMMAND_COMPARE,
    CHECK = 1 << COMMAND_CHECK,
    BENCH = 1 << COMMAND_BENCH,
    WORKER = 1 << COMMAND_WORKER,
    INIT = 1 << COMMAND_INIT,
    TOKENIZE = 1 << COMMAND_TOKENIZE,
    DEVICES = 1 << COMMAND_DEVICES,
    RUNNING = TRAIN | EVAL | PREDICT | GENERATE | BENCH,
    PLANNING = TRAIN | EVAL | PREDICT | CHECK,
    MODELS = RUNNING | CHECK,
    ALL = (1 << COMMAND_COUNT) - 1,
};

#define INTO(field) offsetof(Options, field), NULL
#define SETS(key) take_setting, 0, key

/* clang-format off */
const Flag flags[] = {
    {"--weights", "W", EVAL | PREDICT | GENERATE | EXPORT, take_text, INTO(weights), "for a MODEL: a safetensors file, or a run's folder"},
    {"--output", "NAME", PREDICT | EXPORT, take_texts, INTO(predict.outputs), "the node or input to give"},
    {"--data", "[INPUT=]PATH", EVAL | PREDICT, take_texts, INTO(predict.data), "a table, pictures or arrays in place of the eval split"},
    {"--masks", "FOLDER", EVAL | PREDICT, take_text, INTO(predict.masks), "the masks of the pictures in --data"},
    {"--to", "PATH", PREDICT, take_file_or_output, INTO(predict.destination), ".npy for a raw tensor, FOLDER/ or .png for pictures, else CSV (default: standard output)"},
    {"--keep", "COLUMN", PREDICT, take_texts, INTO(predict.kept_columns), "copy this column of the table into the results"},
    {"--data", "PATH", INIT, take_text, INTO(init.data), "the table, pictures, text or conversations to write the model for"},
    {"--from", "SOURCE", INIT | TOKENIZE, take_text, INTO(from), "a pretrained model: its folder, or its name on Hugging Face"},
    {"--target", "COLUMN", INIT, take_texts, INTO(init.targets), "what to predict from a table (default: the last column)"},
    {"--text", "COLUMN", INIT, take_texts, INTO(init.text_columns), "what an encoder reads of a table; twice for a pair"},
    {"--task", "classify|label|regress", INIT, take_text, INTO(init.task), "whether a target of numbers holds classes or amounts"},
    {"--delimiter", "MARK", INIT, take_text, INTO(init.delimiter), "between a table's cells: comma, semicolon, tab, bar, space or colon"},
    {"--decimal", "MARK", INIT, take_text, INTO(init.decimal), "a table's decimal mark: point or comma"},
    {"--date-order", "dmy|mdy|ymd", INIT, take_text, INTO(init.date_order), "whether a table's dates have the day or the month first"},
    {"--sheet", "NAME", INIT, take_text, INTO(init.sheet), "the sheet of a workbook that has the table"},
    {"--weight", "COLUMN", INIT, take_text, INTO(init.weight), "how much each row counts"},
    {"--latest", "COLUMN", INIT, take_text, INTO(init.latest), "hold out the latest rows by this column"},
    {"--groups", "COLUMN", INIT, take_text, INTO(init.groups), "hold out whole groups, such as patients"},
    {"--at-random", NULL, INIT, take_switch, INTO(init.at_random), "hold out rows at random, whatever the dates and groups"},
    {"--horizon", "N", INIT, take_count, INTO(init.horizon), "how many steps a forecast reaches ahead"},
    {"--time", "COLUMN", INIT, take_text, INTO(init.time), "the dates or times of a forecast"},
    {"--series", "COLUMN", INIT, take_texts, INTO(init.series), "what tells a forecast's series apart; may be repeated"},
    {"--known", "COLUMN", INIT, take_texts, INTO(init.known), "a column that a forecast knows in advance; may be repeated"},
    {"--pictures", "FOLDER", INIT, take_text, INTO(init.pictures), "where the pictures that a table names lie"},
    {"--masks", "FOLDER", INIT, take_text, INTO(init.masks), "the pictures' masks, for segmentation"},
    {"--to", "FILE", INIT, take_new_file, INTO(init.destination), "the new model file (default: model.yaml)"},
    {"--data", "FILE", TOKENIZE, take_file_or_output, INTO(lines), "JSON lines of strings or records (default: standard input)"},
    {"--json", NULL, TOKENIZE, take_switch, INTO(wants_json), "print JSON lines even on a terminal"},
    {"--no-data", NULL, CHECK, take_switch, INTO(skips_data), "do not read the data"},
    {"--format", "onnx|huggingface|peft|gguf", EXPORT, take_export_format, 0, NULL, "default: gguf for a name that ends so, else onnx"},
    {"--ports", "columns|tensors", EXPORT, take_export_ports, 0, NULL, "what ONNX takes and gives (default: columns for a table)"},
    {"--to", "PATH", EXPORT, take_new_file, INTO(predict.destination), "the file to write; for huggingface and peft, the folder"},
    {"--to", "FILE", COMPARE, take_new_file, INTO(predict.destination), "draw all the runs' curves in this SVG picture"},
    {"--prompt", "TEXT", GENERATE, take_text, INTO(generate.text), "a text to continue (default: a newline)"},
    {"--prompt-ids", "ID,...", GENERATE, take_text, INTO(generate.ids), "the same as tokens; ids then come out too"},
    {"--chat", "[TEXT]", GENERATE, take_message, INTO(generate.message), "a message to answer; without one, a conversation"},
    {"--system", "TEXT", GENERATE, take_text, INTO(generate.system), "a chat's system message"},
    {"--length", "N", GENERATE, take_count, INTO(generate.length), "the most tokens to add (default: 200; in a chat, 1024)"},
    {"--stop", "TEXT", GENERATE, take_texts, INTO(generate.stops), "end before this text; may be repeated"},
    {"--temperature", "T", GENERATE, take_amount, INTO(generate.sampling.temperature), "lower is tamer; 0 always takes the likeliest token"},
    {"--top-k", "N", GENERATE, take_count_or_zero, INTO(generate.sampling.top_k), "choose among the N likeliest tokens; 0 is all"},
    {"--top-p", "P", GENERATE, take_share, INTO(generate.sampling.top_p), "choose among the likeliest that make up P of the probability"},
    {"--repetition-penalty", "R", GENERATE, take_amount, INTO(generate.sampling.repetition_penalty), "above 1, tokens already in the text get less likely"},
    {"--out", "DIR", TRAIN, take_text, INTO(train.folder), "the run's folder (default: runs/NAME-N)"},
    {"--resume", NULL, TRAIN, take_switch, INTO(train.resumes), "go on from the checkpoint in --out or RUN, if there is one"},
    {"--force", NULL, TRAIN, take_switch, INTO(train.replaces), "replace the run that --out holds"},
    {"--init", "W", TRAIN, take_text, INTO(train.init), "start from a run's folder or a safetensors file"},
    {"--reinit", "PATTERN", TRAIN, take_patterns, INTO(train.reinit), "parameters to draw afresh, whatever --init holds"},
    {"--stop-after", "N", TRAIN, take_count, INTO(train.stop_after), "save and pause once step N is done"},
    {"--max-time", "TIME", TRAIN, take_duration, INTO(train.max_seconds), "end early, as a finished run does: 90s, 5m, 2h"},
    {"--log-every", "N", TRAIN, take_count, INTO(train.log_every), "a train record every N steps (default: 10)"},
    {"--expect", "CONDITION", TRAIN | EVAL, take_expectation, 0, NULL, "exit 1 unless it holds: 'accuracy>=0.9'"},
    {"--expect", "CONDITION", CHECK, take_plan_expectation, 0, NULL, "exit 1 unless it holds: 'memory<=70GB', 'step_time<2s'"},
    {"--profile", NULL, BENCH, take_switch, INTO(wants_profile), "show where the time goes, by node and by kernel"},
    {"--steps", "N", BENCH, take_count, INTO(timed_steps), "steps to time (default: about a second's)"},
    {"--set", "PATH=VALUE", MODELS | EXPORT, SETS(NULL), "override a key (train.optimizer.lr=0.01) or a var"},
    {"--epochs", "N", PLANNING, SETS("train.epochs"), "short for --set train.epochs=N"},
    {"--steps", "N", PLANNING, SETS("train.steps"), "short for --set train.steps=N"},
    {"--batch-size", "N", MODELS & ~GENERATE, SETS("train.batch_size"), "short for --set train.batch_size=N"},
    {"--seed", "N", MODELS, SETS("train.seed"), "short for --set train.seed=N"},
    {"--devices", "A,B", MODELS, take_devices, 0, NULL, "where to run: cpu:0,cpu:1"},
    {"--strategy", "S", MODELS, SETS("placement.strategy"), "auto, data, sharded or pipeline"},
    {"--tensor-parallel", "N", MODELS, SETS("placement.tensor_parallel"), "split each layer's features over N devices at a time"},
    {"--recompute", "WHAT", MODELS, take_literal_setting, 0, "placement.recompute", "activations to make twice: auto, none, all or patterns"},
    {"--place", "PATTERN=A,B", MODELS, take_pins, 0, NULL, "pin the nodes that match to these devices"},
    {"--memory-limit", "SIZE", MODELS, SETS("placement.memory_limit"), "the most that one device may hold: 600M, 16G"},
    {"--cluster", "FILE", PLANNING, take_literal_setting, 0, "placement.cluster", "plan for the machines that this file describes"},
    {"--ranks", "N", MODELS, take_ranks, offsetof(Options, role.ranks), "placement.ranks", "processes on this machine; with --rank, in all"},
    {"--rank", "N", MODELS, take_count_or_zero, INTO(role.rank), "this process's number, from 0, if you start each rank by hand"},
    {"--coordinator", "ADDRESS", MODELS, take_text, INTO(role.coordinator), "where rank 0 awaits the others (default: as the launcher says)"},
    {"--transport", "nng|mpi", MODELS, take_transport, 0, NULL, "what carries tensors between ranks (default: nng)"},
    {"--peers", "ADDRESS,...", MODELS, take_peers, 0, NULL, "running workers, which become ranks 1, 2, ..."},
    {"--peer-timeout", "SECONDS", MODELS, take_duration, INTO(session.peers.timeout), "silence after which a peer is lost (default: 10)"},
    {"--peer-wait", "SECONDS", MODELS, take_duration, INTO(session.peers.connect_timeout), "time that a peer has to start (default: 60)"},
    {"--restarts", "N", TRAIN, take_count_or_zero, INTO(train.restarts), "after a lost peer, go on from the checkpoint, up to N times"},
    {"--tls-ca", "FILE", RUNNING, take_text, INTO(session.peers.authority), "certificates that vouch for tls+tcp:// peers"},
    {"--no-seal", NULL, MODELS | WORKER, take_switch, INTO(session.peers.is_unsealed), "on a trusted network: neither encrypt nor authenticate what TCP carries"},
    {"--test", NULL, DEVICES, take_switch, INTO(tests_devices), "compare every kernel of DEVICE, or of each accelerator, with the CPU"},
    {"--listen", "ADDRESS", WORKER, take_text, INTO(worker.address), "default: tcp://127.0.0.1:7464; 0.0.0.0 for every interface"},
    {"--data-root", "DIR", WORKER, take_text, INTO(worker.data_root), "read data only under it (default: this directory)"},
    {"--tls-cert", "FILE", WORKER, take_text, INTO(worker.certificate), "its certificate, for a tls+tcp:// address"},
    {"--tls-key", "FILE", WORKER, take_text, INTO(worker.key), "the certificate's key, unless that file holds it"},
    {"--threads", "N", MODELS | WORKER | DEVICES, take_count, INTO(session.threads), "cores to use (default: all that are allowed)"},
    {"--dump-graph", "[=STAGE]", PLANNING, take_stage, 0, NULL, "print the graph after a stage (default: final) and exit"},
    {"--graph-format", "text|dot|json", PLANNING, take_format, 0, NULL, "the form of that graph; implies --dump-graph"},
    {"--graph-nodes", "PATTERN", PLANNING, take_graph_nodes, INTO(dump.nodes), "narrow that graph to the ops of these nodes"},
    {"--graph-rank", "N", PLANNING, take_graph_index, INTO(dump.rank), "narrow it to one rank"},
    {"--graph-microbatch", "N", PLANNING, take_graph_index, INTO(dump.microbatch), "narrow it to one microbatch, from 0"},
    {"--unfold", NULL, PLANNING, take_switch, INTO(dump.unfolds), "show every repeat and device in that graph, or in check's report"},
    {"--trace", "FILE", RUNNING, take_new_file, INTO(session.trace_path), "write a Perfetto trace of a few steps"},
    {"--json", NULL, MODELS | EXPORT | COMPARE | DEVICES, take_switch, INTO(wants_json), "print the result as one JSON object"},
    {"--quiet", NULL, ALL, take_switch, INTO(is_quiet), "print only results, warnings and errors"},
    {"--help", NULL, ALL, take_switch, INTO(wants_help), "print this"},
};
/* clang-format on */
const int flag_count = COUNT_OF(flags);

bool command_has_ranks(CommandId command)
{
    return MODELS >> command & 1;
}
