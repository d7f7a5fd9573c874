#include "run/measure/self_test.h"

#include <math.h>
#include <string.h>

#include "devices/cpu_fallback.h"
#include "devices/manager.h"
#include "graph/decoding/decoding.h"
#include "graph/ops/ops.h"
#include "run/generate/step_feed.h"
#include "run/session.h"

enum { BATCH = 7, LAST_ROWS = 3, CHUNK = 135 };

/* The second step starts from the first one's state, and the last batch has rows that must be left out. A GPU
 * runs the second step of each plan as a graph. The timed steps name the kernels. */
static const StepOrder steps[] = {
    {.plan = PLAN_LOAD},
    {PLAN_TRAIN, .step = 1, .batch = 0, .batch_end = 2},
    {PLAN_TRAIN, .step = 2, .batch = 1, .batch_end = 2},
    {PLAN_EVAL, .step = 1, .batch = 0, .batch_end = 2, .valid_rows = BATCH},
    {PLAN_EVAL, .step = 2, .batch = 1, .batch_end = 2, .valid_rows = LAST_ROWS},
    {.plan = PLAN_SAVE},
    {PLAN_EVAL, .step = 1, .batch = 0, .batch_end = 1, .valid_rows = BATCH, .is_timed = true},
    {PLAN_TRAIN, .step = 3, .batch = 0, .batch_end = 1, .is_timed = true},
};

/* Together they go past a GPU's tile of 256 keys. */
static const StepOrder decoding_steps[] = {
    {.plan = PLAN_LOAD},
    {PLAN_PREFILL, .batch_end = 1},
    {PLAN_PREFILL, .batch_end = 1},
    {PLAN_PREDICT, .batch_end = 1},
    {PLAN_PREDICT, .batch_end = 1},
    {PLAN_PREDICT, .batch_end = 1, .is_timed = true},
    {.plan = PLAN_SAVE},
};

/* One model on one device, and the numbers that it gave. */
typedef struct {
    Setup setup;
    MetricSum *totals[COUNT_OF(steps)]; /* by layer */
    float **state;
    int current; /* in `steps` */
    bool is_submitted;
    FedRow text; /* for decoding */
    int32_t position;
} SelfTestRun;

static bool plan_decoding(SelfTestRun *run, Error *error)
{
    Setup *setup = &run->setup;
    Model *model = setup->model;
    run->text.values = arena_new(&setup->arena, int32_t, 2L * CHUNK);
    net_add_caches(setup->net, &model->recipe, (TextPorts){setup->net->outputs.items[0].value, 0, NONE, NONE},
                   3L * CHUNK);
    setup->blueprint = blueprint_make(&setup->arena, setup->net, &model->recipe, &model->placement, error);
    return setup->blueprint && setup_plan(setup, (PlanRequest){PLAN_PREDICT, .positions = 1}, error) &&
           setup_plan(setup, (PlanRequest){PLAN_PREFILL, .positions = CHUNK}, error);
}

static bool plan_training(Setup *setup, Error *error)
{
    return setup_plan(setup, (PlanRequest){.kind = PLAN_TRAIN}, error) &&
           setup_plan(setup, (PlanRequest){.kind = PLAN_EVAL}, error) &&
           setup_data(setup, PLAN_TRAIN, error) && setup_data(setup, PLAN_EVAL, error);
}

static bool prepare(SelfTestRun *run, const SelfTest *test, const char *device, bool is_bf16, Error *error)
{
    Setup *setup = &run->setup;
    Text text = {0};
    text_printf(&text,
                "inputs: {%s}\nnet: [%s]\ntrain: {batch_size: %d, precision: %s, %s}\n"
                "data: {train: {synthetic: %d}, eval: {synthetic: %d}}\n"
                "placement: {devices: ['%s']}\n",
                test->inputs, test->net, test->decodes ? 1 : BATCH, is_bf16 ? "bf16" : "fp32", test->train,
                2 * BATCH, BATCH + LAST_ROWS, device);
    bool is_placed = setup_from_text(setup, text_string(&text), error);
    text_free(&text);
    return is_placed && (test->decodes ? plan_decoding(run, error) : plan_training(setup, error)) &&
           setup_plan(setup, request_for_all_state(setup, PLAN_LOAD), error) &&
           setup_plan(setup, request_for_all_state(setup, PLAN_SAVE), error) &&
           setup_initial_weights(setup, (PatternVec){0}, error);
}

static void fill_state(void *context, const Node *input, void *destination, size_t bytes)
{
    fill_from_weights(&((SelfTestRun *)context)->setup, input, destination, bytes);
}

static void take_state(void *context, const StepOrder *order, const Node *output, const void *source,
                       size_t bytes)
{
    (void)order;
    Piece piece = piece_of_node(output, (int64_t)(bytes / sizeof(float)));
    piece_scatter(piece, source, ((SelfTestRun *)context)->state[piece.state]);
}

static void feed_text(SelfTestRun *run, int length)
{
    run->text.count = 2L * length;
    for (int k = 0; k < length; k++, run->position++) {
        run->text.values[k] =
            (int32_t)random_below(0, run->position, run->setup.model->data.inputs.items->classes);
        run->text.values[length + k] = run->position;
    }
}

/* A sequence of just the current step. */
static bool next_step(void *context, StepOrder *order)
{
    SelfTestRun *run = context;
    if (run->is_submitted)
        return false;
    run->is_submitted = true;
    *order = (run->setup.net->decoding ? decoding_steps : steps)[run->current];
    if (order->plan == PLAN_PREFILL || order->plan == PLAN_PREDICT)
        feed_text(run, order->plan == PLAN_PREFILL ? CHUNK : 1);
    order->lr = run->setup.model->recipe.optimizer.lr;
    return true;
}

static bool keep_totals(void *context, const StepResult *result, Error *error)
{
    (void)error;
    SelfTestRun *run = context;
    run->totals[run->current] = arena_copy(&run->setup.arena, result->totals,
                                           (size_t)run->setup.net->layers.count * sizeof(MetricSum));
    return true;
}

static void add_once(Arena *arena, StringVec *names, const char *name)
{
    vec_each (const char *, known, *names)
        if (!strcmp(*known, name))
            return;
    vec_push(arena, names, arena_string(arena, name));
}

static void list_kernels(Arena *arena, const SelfTestRun *run, const Timeline *timeline,
                         SelfTestResult *result)
{
    DeviceKind tested = run->setup.model->placement.devices.items->place.kind;
    vec_each (const Event, event, timeline->events) {
        const TaskLabel *task = &event->label;
        const Op *op = op_find(task->name);
        if (op == &op_output && *task->method) /* why a GPU used no graphs */
            add_once(arena, &result->methods, task->method);
        if (op && op->role == ROLE_ENGINE)
            continue;
        bool is_own = run->setup.blueprint->places.items[task->place].kind == tested &&
                      strcmp(task->method, CPU_FALLBACK_METHOD) != 0;
        add_once(arena, is_own ? &result->kernels : &result->cpu_fallbacks, task->name);
        if (is_own && *task->method)
            add_once(arena, &result->methods, task->method);
    }
}

static int never_stop(void)
{
    return 0;
}

/* `result` is NULL for the CPU's own run. */
static bool run_steps(Arena *arena, SelfTestRun *run, int64_t threads, SelfTestResult *result, Error *error)
{
    Setup *setup = &run->setup;
    StateVec state = setup->blueprint->state;
    run->state = arena_new(&setup->arena, float *, state.count);
    for (int k = 0; k < state.count; k++)
        run->state[k] = arena_new(&setup->arena, float, shape_elements(state.items[k].shape));
    BatchSource text = feed_from_rows(&run->text);
    SessionConfig config = {threads, .stop_signal = never_stop,
                            .batches = setup->net->decoding ? &text : NULL};
    int step_count = setup->net->decoding ? COUNT_OF(decoding_steps) : COUNT_OF(steps);
    Session *session = session_open(setup, &config, (Host){fill_state, take_state, run}, false, error);
    bool ok = session != NULL;
    for (; ok && run->current < step_count; run->current++) {
        run->is_submitted = false;
        ok = session_run(session, (StepSequence){next_step, keep_totals, .context = run}, error);
    }
    if (ok && result)
        list_kernels(arena, run, session_timeline(session), result);
    session_close(session);
    return ok;
}

/* Keeps the largest relative error, and its name. */
static void track_worst(Arena *arena, SelfTestResult *result, const char *name, double difference,
                        double size)
{
    double relative = 0;
    if (!isfinite(difference))
        relative = INFINITY;
    else if (difference != 0)
        relative = difference / size;
    if (relative <= result->difference)
        return;
    result->difference = relative;
    result->worst = arena_string(arena, name);
}

static void compare_totals(Arena *arena, const SelfTestRun *cpu, const SelfTestRun *device,
                           SelfTestResult *result)
{
    vec_each (const Node, node, cpu->setup.net->block.nodes) {
        for (int k = 0; op_is_reported(node->op) && k < COUNT_OF(steps); k++) {
            MetricSum expected = cpu->totals[k][node->layer], actual = device->totals[k][node->layer];
            track_worst(arena, result, node->name, fabs(actual.sum - expected.sum), fabs(expected.sum));
            track_worst(arena, result, node->name, fabs(actual.count - expected.count), expected.count);
        }
    }
}

/* The error is relative to how far training moved the tensor: relative to its size, one that hardly moved
 * would hide any mistake. A little of its size is added, or such a tensor would fail by its own rounding. */
static void compare_state(Arena *arena, SelfTestRun *cpu, const SelfTestRun *device, int state,
                          SelfTestResult *result)
{
    const StateTensor *tensor = &cpu->setup.blueprint->state.items[state];
    int64_t count = shape_elements(tensor->shape);
    float *start = arena_new(&cpu->setup.arena, float, count);
    if (state < cpu->setup.net->state.count)
        weights_fill(cpu->setup.weights, state, start);
    double difference = 0, size = 0;
    for (int64_t k = 0; k < count; k++) {
        double expected = cpu->state[state][k], gap = fabs(device->state[state][k] - expected);
        difference = isfinite(gap) ? fmax(difference, gap) : INFINITY;
        size = fmax(size, fabs(expected - start[k]) + 1e-2 * fabs(expected));
    }
    track_worst(arena, result, tensor->name, difference, size);
}

bool self_test_can_open(Arena *arena, Place place, Error *error)
{
    if (place.kind == DEVICE_CPU)
        return true;
    Device device;
    if (!device_find(place, (CoreShare){cores_for_threads(arena, 1).cpus, .is_shared = true}, &device, error))
        return false;
    if (!device_open(&device, error))
        return fail(error, STATUS_DEVICE, "cannot test %s: %s", format_device(place).text, error->message);
    device_close(&device);
    return true;
}

bool self_test_run(Arena *arena, const SelfTest *test, const char *device, int64_t threads,
                   SelfTestResult *result, Error *error)
{
    *result = (SelfTestResult){.worst = ""};
    SelfTestRun cpu = {0}, other = {0};
    bool ok =
        prepare(&cpu, test, "cpu:0", false, error) && prepare(&other, test, device, test->is_bf16, error) &&
        run_steps(arena, &cpu, threads, NULL, error) && run_steps(arena, &other, threads, result, error);
    if (ok)
        compare_totals(arena, &cpu, &other, result);
    for (int state = 0; ok && state < cpu.setup.blueprint->state.count; state++)
        compare_state(arena, &cpu, &other, state, result);
    setup_close(&cpu.setup);
    setup_close(&other.setup);
    return ok;
}
