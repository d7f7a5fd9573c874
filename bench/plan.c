/* How planning grows: with the devices, for ResNet-50, and with the ops, for small layers in several
 * arrangements. Run it from the project's root. Each trial has a process of its own, as a real run has, so
 * that it pays for its memory and its peak can be read. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "data/feed.h"
#include "engine/rank.h"
#include "parser/model.h"
#include "rewrite/budget.h"
#include "rewrite/passes.h"

enum { TRIALS = 5, GPUS_PER_RANK = 8, ROWS_PER_GPU = 8, FEW_OPS = 1000, MANY_OPS = 10000 };

/* Each writes the nodes of a net of about `ops` ops, the last of them named `body`. */
static void write_chain(Text *net, int ops)
{
    for (int k = 0; k < ops / 2; k++)
        text_printf(net, "- {op: linear, out_features: 16}\n- relu\n");
    text_printf(net, "- {op: identity, name: body}\n");
}

static void write_residual_blocks(Text *net, int ops)
{
    text_printf(net, "- {op: residual, name: body, repeat: %d}\n", ops / 5);
}

static void write_branches(Text *net, int ops)
{
    text_printf(net, "- {op: linear, name: stem, out_features: 16}\n");
    for (int k = 0; k < ops / 2; k++)
        text_printf(net, "- {op: linear, in: stem, out_features: 16}\n- {op: relu, name: b%d}\n", k);
    text_printf(net, "- {op: add, name: body, in: [stem");
    for (int k = 0; k < ops / 2; k++)
        text_printf(net, ", b%d", k);
    text_printf(net, "]}\n");
}

typedef struct {
    const char *name;
    void (*write)(Text *net, int ops);
    const char *settings;
} Arrangement;

#define THREE_DEVICES(strategy) "placement: {devices: [cpu:0, cpu:1, cpu:2], strategy: " strategy "}"

static const Arrangement arrangements[] = {
    {"a chain", write_chain, ""},
    {"a chain, with clipping", write_chain, "train: {clip_grad_norm: 1}"},
    {"branches side by side", write_branches, ""},
    {"residual blocks", write_residual_blocks, ""},
    {"residual blocks, data parallel", write_residual_blocks, THREE_DEVICES("data")},
    {"residual blocks, in a pipeline", write_residual_blocks, THREE_DEVICES("pipeline")},
};

typedef struct {
    const Arrangement *arrangement; /* NULL: ResNet-50 */
    int size;                       /* the net's ops, or the ranks */
} Subject;

typedef struct {
    int ops;              /* of the training plan */
    double first, second; /* seconds: from the text to the verified training plan, and what comes after */
    double sent_bytes;    /* by the busiest device */
    double peak_bytes;
} Figures;

static Model *read_resnet(Arena *arena, int ranks, Error *error)
{
    Override overrides[] = {
        {"--devices", "cuda:0,cuda:1,cuda:2,cuda:3,cuda:4,cuda:5,cuda:6,cuda:7", OVERRIDE_DEVICES},
        {"--set", "placement.strategy=data", OVERRIDE_SET},
        {"--set", arena_printf(arena, "placement.ranks=%d", ranks), OVERRIDE_SET},
        {"--set", arena_printf(arena, "train.batch_size=%d", ranks * GPUS_PER_RANK * ROWS_PER_GPU),
         OVERRIDE_SET},
    };
    return model_read("configs/resnet50.yaml", (OverrideVec){overrides, COUNT_OF(overrides), 0}, NULL, error);
}

static Model *read_arrangement(const Arrangement *arrangement, int ops, Error *error)
{
    Text text = {0};
    text_printf(&text,
                "inputs: {x: {shape: [16]}, y: {classes: 16}}\n"
                "data: {train: {synthetic: 64}}\n"
                "blocks: {residual: {net: [{op: batch_norm, name: a}, {op: linear, out_features: 16},\n"
                "                          relu, {op: tanh, name: b}, {op: add, in: [a, b]}]}}\n"
                "net:\n");
    arrangement->write(&text, ops);
    text_printf(&text, "- {op: cross_entropy, in: [body, y]}\n%s\n", arrangement->settings);
    Model *model = model_parse("plan.yaml", text_string(&text), (OverrideVec){0}, NULL, error);
    text_free(&text);
    return model;
}

static const Blueprint *plan_training(Arena *arena, Model *model, const Plan **plans, Error *error)
{
    const Net *net = model ? model_build_net(model, NULL, error) : NULL;
    const Blueprint *blueprint =
        net ? blueprint_make(arena, net, &model->recipe, &model->placement, error) : NULL;
    if (blueprint)
        plans[PLAN_TRAIN] = plan_build(blueprint, (PlanRequest){.kind = PLAN_TRAIN}, STAGE_FINAL, error);
    return plans[PLAN_TRAIN] ? blueprint : NULL;
}

static bool plan_the_rest(const Blueprint *blueprint, const Plan **plans, Error *error)
{
    static const PlanKind kinds[] = {PLAN_EVAL, PLAN_LOAD, PLAN_SAVE};
    bool *all = arena_new(blueprint->arena, bool, blueprint->state.count);
    memset(all, true, (size_t)blueprint->state.count * sizeof *all);
    for (int k = 0; k < COUNT_OF(kinds); k++)
        if (!(plans[kinds[k]] =
                  plan_build(blueprint, (PlanRequest){kinds[k], .tensors = all}, STAGE_FINAL, error)))
            return false;
    return true;
}

static bool bind_plans(const Model *model, RankOptions options, Error *error)
{
    static int first_cpu[] = {0};
    options.cores = (CoreShare){{first_cpu, 1, 0}, .is_shared = true};
    const Dataset *data = dataset_open(&(DatasetOptions){&model->data, .split = SPLIT_TRAIN}, error);
    FeedOptions feed = {{[PLAN_TRAIN] = data, [PLAN_EVAL] = data}, .recipe = &model->recipe};
    options.batches = feed_from_datasets(&feed);
    options.precision = model->recipe.precision;
    return data && rank_open(&options, error);
}

/* It frees nothing: its process ends with it. */
static bool take_trial(Subject subject, Figures *figures, Error *error)
{
    Arena arena = {0};
    RankOptions options = {0};
    double began = now_seconds();
    Model *model = subject.arrangement ? read_arrangement(subject.arrangement, subject.size, error)
                                       : read_resnet(&arena, subject.size, error);
    const Blueprint *blueprint = plan_training(&arena, model, options.plans, error);
    if (!blueprint)
        return false;
    const Budget *budgets = plan_budgets(&arena, blueprint, options.plans[PLAN_TRAIN]);
    *figures = (Figures){options.plans[PLAN_TRAIN]->block.nodes.count, .first = now_seconds() - began};
    if (!plan_the_rest(blueprint, options.plans, error) ||
        (subject.arrangement && !bind_plans(model, options, error)))
        return false;
    figures->second = now_seconds() - began - figures->first;
    for (PlaceId place = 0; place < blueprint->places.count; place++)
        figures->sent_bytes = fmax(figures->sent_bytes, budgets[place].sent_bytes);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    figures->peak_bytes = 1024.0 * (double)usage.ru_maxrss;
    return true;
}

static bool take_trial_apart(Subject subject, Figures *figures)
{
    int ends[2];
    if (pipe(ends) != 0)
        return false;
    pid_t child = fork();
    if (child == 0) {
        Error error;
        if (take_trial(subject, figures, &error))
            _exit(write(ends[1], figures, sizeof *figures) < 0);
        fprintf(stderr, "error: %s\n", error.message);
        _exit(1);
    }
    close(ends[1]);
    bool ok = read(ends[0], figures, sizeof *figures) == sizeof *figures;
    close(ends[0]);
    return child > 0 && waitpid(child, NULL, 0) == child && ok;
}

/* The best times, since other work on the machine only ever adds to them. */
static bool measure(Subject subject, Figures *best)
{
    bool ok = take_trial_apart(subject, best);
    for (int trial = 1; ok && trial < TRIALS; trial++) {
        Figures figures = *best;
        ok = take_trial_apart(subject, &figures);
        best->first = fmin(best->first, figures.first);
        best->second = fmin(best->second, figures.second);
    }
    return ok;
}

static bool vary_devices(void)
{
    static const int ranks[] = {1, 3, 8, 32};
    printf("ResNet-50, data parallel   %9s %12s %18s %10s %15s\n", "ops", "train plan", "eval, load, save",
           "memory", "a GPU sends");
    for (int k = 0; k < COUNT_OF(ranks); k++) {
        Figures figures;
        if (!measure((Subject){NULL, ranks[k]}, &figures))
            return false;
        printf("%2d x %d GPUs                %9d %10.3f s %16.3f s %10s %15s\n", ranks[k], GPUS_PER_RANK,
               figures.ops, figures.first, figures.second, format_bytes(figures.peak_bytes).text,
               format_bytes(figures.sent_bytes).text);
    }
    return true;
}

static bool vary_ops(void)
{
    printf("\n%-32s %9d ops %19d ops %17s\n", "train plan + the rest, binding", FEW_OPS, MANY_OPS, "ratio");
    for (int k = 0; k < COUNT_OF(arrangements); k++) {
        Figures few, many;
        if (!measure((Subject){&arrangements[k], FEW_OPS}, &few) ||
            !measure((Subject){&arrangements[k], MANY_OPS}, &many))
            return false;
        printf("%-32s %6.1f + %6.1f ms    %7.1f + %7.1f ms    %4.1f and %4.1f\n", arrangements[k].name,
               1e3 * few.first, 1e3 * few.second, 1e3 * many.first, 1e3 * many.second, many.first / few.first,
               many.second / few.second);
    }
    return true;
}

int main(void)
{
    return !(vary_devices() && vary_ops());
}
