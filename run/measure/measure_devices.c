/* Measures each device's rates for the cost model. There is a workload for each kind of work: a small net
 * that spends most of its time on that kind. All devices train a copy at once, and the rates are fitted to
 * the times. */
#include <math.h>
#include <string.h>

#include "graph/ops/ops.h"
#include "rewrite/auto/cost_model.h"
#include "run/measure/measure.h"

/* A step that is shorter shows a device's overheads and not its speed, so its net grows. */
static const double SHORTEST_STEP = 3e-4, LONGEST_REPEATED_STEP = 0.05;
enum { ROWS = 4, GROWTH = 8, MOST_GROWTHS = 3 };

typedef struct {
    const char *shape;  /* of a sample; it grows with $size */
    const char *layers; /* from the node h to a result of that shape */
    int size;           /* to begin with; 0: it does not grow */
} Workload;

#define TWICE(layers) layers ", " layers
#define CONV(channels, window) "{op: conv2d, bias: false, out_channels: " #channels ", " window "}"

static const Workload workloads[WORK_KIND_COUNT] = {
    [WORK_GEMM] = {"1, $size, 256",
                   TWICE("{op: linear, out_features: 512}, relu, {op: linear, out_features: 256}"), 32},
    [WORK_CONVOLUTIONS] = {"128, $size, 14",
                           TWICE(CONV(256, "kernel_size: 1") ", " CONV(128, "kernel_size: 1")), 14},
    [WORK_SMALL_FILTERS] = {"64, $size, 14", TWICE(CONV(64, "kernel_size: 3, padding: 1")), 14},
    [WORK_CACHED_BYTES] = {"1, 128, 128", TWICE("layer_norm, gelu, {op: scale, factor: 2}, relu"), 0},
    [WORK_MEMORY_BYTES] = {"32, $size, 128", TWICE("batch_norm, relu"), 64},
    [WORK_LAUNCHES] = {"1, 1, 16", TWICE(TWICE(TWICE("layer_norm, tanh"))), 0},
};

/* One device's results, by workload. */
typedef struct {
    Place place;
    int sizes[WORK_KIND_COUNT];
    OpCost work[WORK_KIND_COUNT];
    double seconds[WORK_KIND_COUNT];
} DeviceTimings;
typedef VEC(DeviceTimings) DeviceTimingsVec;

typedef struct {
    Arena arena;
    const Cluster *cluster;
    const SessionConfig *config;
    Precision precision;
    Error *error;
} Calibration;

static void write_model(Text *text, const Calibration *calibration, WorkKind kind, DeviceTimingsVec devices)
{
    const Workload *workload = &workloads[kind];
    text_printf(text,
                "inputs: {x: {shape: [1, 1, 1]}}\n"
                "train: {batch_size: %d, optimizer: {type: adamw}, precision: %s}\n"
                "placement: {strategy: data}\n"
                "blocks:\n"
                "  exercise:\n"
                "    args: {size: 1}\n"
                "    net: [{op: parameter, name: seed, shape: [%s], init: {normal: 1}},\n"
                "          {op: add, name: h, in: [x, seed]}, %s, {op: identity, name: y},\n"
                "          {op: stop_gradient, name: goal, in: h}, {op: mse_loss, in: [y, goal]}]\n"
                "net:\n",
                ROWS, calibration->precision == PRECISION_BF16 ? "bf16" : "fp32", workload->shape,
                workload->layers);
    for (int k = 0; k < devices.count; k++)
        text_printf(text, "  - {op: exercise, name: p%d, in: x, size: %d, device: '%d/%s'}\n", k,
                    devices.items[k].sizes[kind], devices.items[k].place.rank,
                    format_device(devices.items[k].place).text);
}

/* [place, step]: the seconds from a device's first task of the step to its last, which on an accelerator
 * waits for the kernels. */
static double *step_spans(Arena *arena, const Microbenchmark *benchmark, int places)
{
    int steps = benchmark->timeline.steps;
    int count = places * steps;
    double *begins = arena_new(arena, double, count), *spans = arena_new(arena, double, count);
    double *ends = arena_new(arena, double, count);
    vec_each (const Event, event, benchmark->timeline.events) {
        if (!strcmp(event->label.name, op_source_tick.name) || !strcmp(event->label.name, op_sink_tick.name))
            continue;
        int64_t at = (int64_t)event->label.place * steps + event->step - benchmark->first_step;
        if (!begins[at] || event->begin < begins[at])
            begins[at] = event->begin;
        if (!ends[at] || event->end > ends[at])
            ends[at] = event->end;
    }
    for (int k = 0; k < count; k++)
        spans[k] = fmax(0, ends[k] - begins[k]);
    return spans;
}

/* Keeps the best time of a workload's runs. */
static void record_timings(Calibration *calibration, const Microbenchmark *benchmark, WorkKind kind,
                           DeviceTimingsVec devices)
{
    const Plan *plan = setup_main_plan(&benchmark->setup);
    int steps = benchmark->timeline.steps;
    double *spans = step_spans(&calibration->arena, benchmark, plan->places.count);
    OpCost *work = arena_new(&calibration->arena, OpCost, plan->places.count);
    vec_each (const Node, node, plan->block.nodes)
        op_cost_add(&work[node->place], node_cost(&plan->block, node));
    /* The devices are among the plan's places, in the same order. */
    int next = 0;
    for (PlaceId id = 0; id < plan->places.count && next < devices.count; id++) {
        DeviceTimings *device = &devices.items[next];
        if (compare_places(&plan->places.items[id], &device->place) != 0)
            continue;
        device->work[kind] = work[id];
        device->seconds[kind] =
            fmin(device->seconds[kind], typical_seconds(&spans[(ptrdiff_t)id * steps], steps));
        next++;
    }
}

static bool share_cores(const Cluster *cluster, Place a, Place b)
{
    return a.kind == DEVICE_CPU && b.kind == DEVICE_CPU &&
           cluster->ranks.items[a.rank].machine == cluster->ranks.items[b.rank].machine;
}

/* Gives all CPU devices of a machine the time of the slowest. Where they share a core, only the last to end
 * shows what all of them together get. */
static void equalize_cpus(const Cluster *cluster, WorkKind kind, DeviceTimingsVec devices)
{
    vec_each (DeviceTimings, device, devices)
        vec_each (const DeviceTimings, other, devices)
            if (share_cores(cluster, device->place, other->place))
                device->seconds[kind] = fmax(device->seconds[kind], other->seconds[kind]);
}

static bool run_workload(Calibration *calibration, WorkKind kind, DeviceTimingsVec devices)
{
    Text model = {0};
    Microbenchmark benchmark;
    write_model(&model, calibration, kind, devices);
    bool ok = microbenchmark_run(&benchmark, text_string(&model), calibration->config, calibration->error);
    if (ok)
        record_timings(calibration, &benchmark, kind, devices);
    microbenchmark_close(&benchmark);
    text_free(&model);
    equalize_cpus(calibration->cluster, kind, devices);
    return ok;
}

/* Returns whether any net grew. */
static bool grow_quick_nets(WorkKind kind, DeviceTimingsVec devices)
{
    bool any = false;
    vec_each (DeviceTimings, device, devices) {
        if (device->sizes[kind] && device->seconds[kind] < SHORTEST_STEP) {
            device->sizes[kind] *= GROWTH;
            device->seconds[kind] = INFINITY;
            any = true;
        }
    }
    return any;
}

/* Gauss-Seidel iteration: each rate is solved from the time that the other kinds of work leave of its own
 * workload, taken to be at least LEAST_SHARE of that. A device without the workload's op keeps the rate that
 * it had. */
static void fit_rates(const DeviceTimings *device, Speed *speed)
{
    static const double LEAST_SHARE = 0.3;
    enum { ITERATIONS = 30 };
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        for (int kind = WORK_KIND_COUNT - 1; kind >= 0; kind--) {
            OpCost others = device->work[kind];
            others.amounts[kind] = 0;
            double whole = fmax(device->seconds[kind], 1e-9);
            if (device->work[kind].amounts[kind] > 0)
                speed->per_second[kind] = device->work[kind].amounts[kind] /
                                          fmax(whole - op_cost_seconds(others, *speed), LEAST_SHARE * whole);
        }
    }
}

static bool run_workloads(Calibration *calibration, DeviceTimingsVec devices)
{
    bool ok = true;
    for (int kind = 0; ok && kind < WORK_KIND_COUNT; kind++) {
        vec_each (DeviceTimings, device, devices) {
            device->sizes[kind] = workloads[kind].size;
            device->seconds[kind] = INFINITY;
        }
        ok = run_workload(calibration, kind, devices);
        for (int growths = 0; ok && growths < MOST_GROWTHS && grow_quick_nets(kind, devices); growths++)
            ok = run_workload(calibration, kind, devices);
    }
    return ok;
}

/* In case another program was in the way the first time. */
static bool repeat_brief_workloads(Calibration *calibration, DeviceTimingsVec devices)
{
    bool ok = true;
    for (int kind = 0; ok && kind < WORK_KIND_COUNT; kind++) {
        bool is_brief = true;
        vec_each (const DeviceTimings, device, devices)
            is_brief &= device->seconds[kind] < LONGEST_REPEATED_STEP;
        ok = !is_brief || run_workload(calibration, kind, devices);
    }
    return ok;
}

/* Contention makes no device faster; if it seems to, something else was running while the CPU was alone. */
static void fit_lone_rates(const DeviceTimings *lone, Cluster *cluster)
{
    const Speed *contended = &cluster->devices.items->speed;
    cluster->lone_cpu = *contended;
    fit_rates(lone, &cluster->lone_cpu);
    for (int kind = 0; kind < WORK_KIND_COUNT; kind++)
        cluster->lone_cpu.per_second[kind] =
            fmax(cluster->lone_cpu.per_second[kind], contended->per_second[kind]);
}

bool measure_devices(Cluster *cluster, const SessionConfig *config, Precision precision, Error *error)
{
    Calibration calibration = {.cluster = cluster, .config = config, .precision = precision, .error = error};
    DeviceTimingsVec devices = {0};
    vec_each (const ClusterDevice, listed, cluster->devices)
        vec_push(&calibration.arena, &devices, (DeviceTimings){.place = listed->place});
    /* Rank 0's CPU is also measured alone, since one large thread pool is not the sum of several small ones.
     * The two measurements alternate, so that a busy spell of the machine does not decide between them. */
    DeviceTimings lone = {.place = cluster->devices.items->place};
    DeviceTimingsVec alone = {&lone, 1, 1};
    bool has_cpu = lone.place.kind == DEVICE_CPU;
    bool ok = !has_cpu || run_workloads(&calibration, alone);
    ok = ok && run_workloads(&calibration, devices);
    if (ok && has_cpu)
        ok = repeat_brief_workloads(&calibration, alone);
    ok = ok && repeat_brief_workloads(&calibration, devices);
    for (int k = 0; ok && k < devices.count; k++)
        fit_rates(&devices.items[k], &cluster->devices.items[k].speed);
    if (ok)
        fit_lone_rates(&lone, cluster);
    arena_free(&calibration.arena);
    return ok;
}
