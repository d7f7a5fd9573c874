/* Real plans, bound to the CPU and run. */
#include "devices/allowance.h"
#include "engine/rank.h"

#include <math.h>
#include <string.h>

#include "data/feed.h"
#include "graph/sharding/piece.h"
#include "tests/engine/switchboard.h"
#include "tests/plans/mutation.h"

enum { MAX_TEST_RANKS = 17, STEPS = 3 };

static Switchboard board;
static Dataset *data;
static Error error;
static double memory_limit;

static void set_up(void)
{
    switchboard_open(&board);
}

static void tear_down(void)
{
    dataset_close(data);
    switchboard_close(&board);
}

TestSuite(rank, .init = set_up, .fini = tear_down, .timeout = 240);

/* Small and positive, so that they also serve as variances and moments. */
static void fill_state(void *context, const Node *input, void *destination, size_t bytes)
{
    (void)context;
    RandomKey key = random_key((uint64_t)node_int(input, "index"), "state");
    Piece piece = piece_of_node(input, (int64_t)(bytes / sizeof(float)));
    for (PieceRun run = {0}; piece_next_run(&piece, &run);)
        for (int64_t k = 0; k < run.count; k++)
            ((float *)destination)[run.in_piece + k] =
                0.2F * random_uniform(key, (uint64_t)(run.in_tensor + k));
}

/* What a run ends with. */
typedef struct {
    double score;     /* the sum of the evaluation's losses and metrics */
    StateVec tensors; /* weights, running statistics and the optimizer's moments */
    float **elements; /* by tensor */
} Trained;

static Trained *being_saved;

static void take_state(void *context, const StepOrder *order, const Node *output, const void *source,
                       size_t bytes)
{
    (void)context, (void)order;
    if (being_saved)
        piece_scatter(piece_of_node(output, (int64_t)(bytes / sizeof(float))), source,
                      being_saved->elements[node_int(output, "index")]);
}

/* One thread for each device: libgomp's would mislead ThreadSanitizer. */
static Rank *try_rank(Design design, Parts parts, int rank, const Transport *transport)
{
    static int first_cpu[] = {0};
    if (!data)
        data = dataset_open(&(DatasetOptions){&design.model->data, .split = SPLIT_TRAIN}, &error);
    cr_assert(data, "%s", error.message);
    FeedOptions feed = {{data, data}, .recipe = &design.model->recipe};
    RankOptions options = {rank, .batches = feed_from_datasets(&feed),
                           .cores = {{first_cpu, 1, 0}, .is_shared = true},
                           .host = {.fill = fill_state, .take = take_state}, .transport = transport};
    options.memory_limit = memory_limit;
    for (PlanKind kind = 0; kind < PLAN_KIND_COUNT; kind++)
        options.plans[kind] = parts.of[kind];
    return rank_open(&options, &error);
}

static Rank *open_rank(Design design, Parts parts, int index)
{
    Rank *rank = try_rank(design, parts, index, &board.transport);
    cr_assert(rank, "%s", error.message);
    return rank;
}

static Step *submit(Arena *arena, Rank *rank, PlanKind plan, int sequence)
{
    Step *step = arena_new(arena, Step, 1);
    step->order =
        (StepOrder){plan,           sequence,        .step = sequence, .lr = 0.05, .batch = sequence % 2,
                    .batch_end = 2, .valid_rows = 11};
    step->reports = arena_new(arena, MetricSum, rank_task_count(rank, plan));
    rank_submit(rank, step);
    return step;
}

static double sum_of_metrics(const Plan *part, int rank, const Step *step)
{
    IntVec nodes = reporting_nodes(test_arena(), part, rank);
    double sum = 0;
    for (int k = 0; k < nodes.count; k++)
        if (node_int(&part->block.nodes.items[nodes.items[k]], "to") == RESULT_METRIC)
            sum += step->reports[k].sum;
    return sum;
}

/* Elements start as NaN, so that one that is never saved differs from all. */
static Trained unsaved(StateVec tensors)
{
    Trained trained = {.tensors = tensors, .elements = arena_new(test_arena(), float *, tensors.count)};
    for (int tensor = 0; tensor < tensors.count; tensor++) {
        int64_t count = shape_elements(tensors.items[tensor].shape);
        trained.elements[tensor] = arena_new(test_arena(), float, count);
        for (int64_t k = 0; k < count; k++)
            trained.elements[tensor][k] = NAN;
    }
    return trained;
}

/* Loads, trains, evaluates and saves, each rank knowing only its own parts. */
static Trained train(Design design)
{
    int count = design.blueprint->ranks;
    Parts parts[MAX_TEST_RANKS];
    Rank *ranks[MAX_TEST_RANKS];
    Step *evaluations[MAX_TEST_RANKS], *saves[MAX_TEST_RANKS];
    Trained trained = unsaved(design.blueprint->state);
    being_saved = &trained;
    for (int k = 0; k < count; k++) {
        parts[k] = parts_of(design, k);
        ranks[k] = open_rank(design, parts[k], k);
        for (int sequence = 0; sequence <= STEPS; sequence++)
            submit(test_arena(), ranks[k], sequence ? PLAN_TRAIN : PLAN_LOAD, sequence);
        evaluations[k] = submit(test_arena(), ranks[k], PLAN_EVAL, STEPS + 1);
        saves[k] = submit(test_arena(), ranks[k], PLAN_SAVE, STEPS + 2);
    }
    for (int k = 0; k < count; k++) {
        cr_assert(rank_wait(ranks[k], saves[k], &error), "%s", error.message);
        trained.score += sum_of_metrics(parts[k].of[PLAN_EVAL], k, evaluations[k]);
    }
    for (int k = 0; k < count; k++)
        rank_close(ranks[k]);
    being_saved = NULL;
    switchboard_close(&board);
    switchboard_open(&board);
    return trained;
}

static const double ROUNDING = 1e-5, SAME_BITS = 0;

/* Element by element, within `tolerance` of the tensor's largest element. A gradient that is zero but for
 * rounding, as that of a bias before batch norm, has no scale of its own: hence the floor. */
static void expect_same_training(Trained actual, Trained expected, double tolerance, const char *what)
{
    const double smallest_scale = 0.1;
    cr_expect_leq(fabs(actual.score - expected.score), tolerance * expected.score, "%s: %.9g, not %.9g", what,
                  actual.score, expected.score);
    cr_assert_eq(actual.tensors.count, expected.tensors.count);
    for (int tensor = 0; tensor < expected.tensors.count; tensor++) {
        const float *is = actual.elements[tensor], *should_be = expected.elements[tensor];
        int64_t count = shape_elements(expected.tensors.items[tensor].shape), k = 0;
        double scale = smallest_scale;
        for (int64_t n = 0; n < count; n++)
            scale = fmax(scale, fabsf(should_be[n]));
        while (k < count - 1 && fabsf(is[k] - should_be[k]) <= tolerance * scale)
            k++;
        cr_expect_leq(fabsf(is[k] - should_be[k]), tolerance * scale, "%s: %s[%d] is %.9g, not %.9g", what,
                      expected.tensors.items[tensor].name, (int)k, is[k], should_be[k]);
    }
}

static Trained train_every_op(const char *placement)
{
    return train(
        every_op("microbatches: 2, clip_grad_norm: 1, optimizer: {type: sgd, momentum: 0.9}", placement));
}

Test(rank, every_placement_gives_the_result_of_one_device)
{
    static const char *const placements[] = {
        "devices: [cpu:0, cpu:1*3]",
        "ranks: 3",
        "ranks: 4, strategy: pipeline",
        "devices: [0/cpu, 2/cpu], pin: {second: [1/cpu:0, 1/cpu:1], turned: 3/cpu, logits: [2/cpu, 1/cpu:1]}",
    };
    Trained expected = train_every_op("");
    cr_assert(isfinite(expected.score) && expected.score > 0);
    for (int k = 0; k < COUNT_OF(placements); k++) {
        Trained trained = train_every_op(placements[k]);
        expect_same_training(trained, expected, ROUNDING, placements[k]);
        expect_same_training(train_every_op(placements[k]), trained, SAME_BITS, placements[k]);
    }
}

Test(rank, loops_give_the_bits_of_the_unrolled_plan)
{
    static const struct {
        int microbatches, loops; /* 16 are of two sizes. The prelude doubles the loops */
        const char *placement;
    } cases[] = {
        {16, 4, ""},
        {8, 2, "ranks: 3"},
        {16, 4, "ranks: 2, strategy: pipeline"},
        {24, 2, "devices: [cpu:0, cpu:1, cpu:2], strategy: pipeline, recompute: all"},
        {8, 2, "ranks: 3, strategy: sharded"},
        {12, 2, "ranks: 6, strategy: pipeline, tensor_parallel: 3"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Design design = design_of("%s\ntrain: {batch_size: 24, microbatches: %d, clip_grad_norm: 1}\n"
                                  "placement: {%s}\n",
                                  read_whole("tests/plans/every_op.yaml", NULL), cases[k].microbatches,
                                  cases[k].placement);
        cr_expect_eq(training_plan(design)->loop_count, cases[k].loops, "%s", cases[k].placement);
        Trained looped = train(design);
        design.unrolls = true;
        expect_same_training(looped, train(design), SAME_BITS, cases[k].placement);
    }
}

/* `near` joins the kernel of `joined`, two stages later. So the kernel of some microbatch has nodes on both
 * sides of the body's start, and that of another on both sides of its end. */
Test(rank, a_kernel_may_straddle_the_edges_of_a_loop)
{
    Design design = design_of("inputs: {x: {shape: [2, 3, 3]}, y: {classes: 3}}\n"
                              "data: {train: {synthetic: 24}}\n"
                              "net:\n"
                              "  - {op: conv2d, name: stem, in: x, out_channels: 2, kernel_size: 1}\n"
                              "  - {op: batch_norm, name: near}\n"
                              "  - {op: tanh, name: far, in: stem}\n"
                              "  - {op: add, name: joined, in: [near, far]}\n"
                              "  - relu\n"
                              "  - flatten\n"
                              "  - {op: linear, name: logits, out_features: 3}\n"
                              "  - {op: cross_entropy, in: [logits, y]}\n"
                              "train: {batch_size: 24, microbatches: 12}\n"
                              "placement: {devices: [cpu:0], pin: {far: cpu:1, joined: cpu:0}}\n");
    cr_assert_gt(training_plan(design)->loop_count, 0);
    Trained looped = train(design);
    design.unrolls = true;
    expect_same_training(looped, train(design), SAME_BITS, "a skip connection");
}

/* Every device owns a shard, and shards straddle tensors. Through `side`, `shift` can have holders that add
 * nothing to its gradient. */
static Design crowded_net(const char *recipe, const char *placement)
{
    return design_of("inputs: {x: {shape: [50]}, y: {classes: 3}}\n"
                     "data: {train: {synthetic: 64}}\n"
                     "net:\n"
                     "  - {op: parameter, name: shift, shape: [8, 50]}\n"
                     "  - {op: reshape, name: row, in: x, shape: [1, 50]}\n"
                     "  - {op: add, name: shifted, in: [row, shift]}\n"
                     "  - flatten\n"
                     "  - {op: linear, out_features: 37}\n"
                     "  - batch_norm\n"
                     "  - tanh\n"
                     "  - {op: linear, name: logits, out_features: 3}\n"
                     "  - {op: cross_entropy, in: [logits, y]}\n"
                     "  - {op: add, name: side, in: [row, shift]}\n"
                     "  - flatten\n"
                     "  - {op: slice, name: guess, start: 0, end: 3}\n"
                     "  - {op: accuracy, in: [guess, y]}\n"
                     "train: {batch_size: 23, optimizer: {type: sgd, momentum: 0.9}, %s}\n"
                     "placement: {strategy: data, %s}\n",
                     recipe, placement);
}

Test(rank, many_ranks_and_odd_numbers_of_them_give_the_result_of_one_device)
{
    static const char *const recipes[] = {"", "microbatches: 2, clip_grad_norm: 0.1"};
    static const struct {
        const char *placement;
        int machines;
    } clusters[] = {
        {"ranks: 3", 3},
        {"ranks: 5", 5},
        {"ranks: 6", 1},
        {"ranks: 7, devices: [cpu:0, cpu:1*2]", 3},
        {"ranks: 16", 16},
        {"ranks: 17", 2},
        {"devices: [4/cpu, 1/cpu:0, 1/cpu:1*5, 1/cpu:2, 1/cpu:3, 1/cpu:4, 0/cpu:0, 0/cpu:1, 2/cpu:0*0.01, "
         "2/cpu:1]",
         5},
        {"ranks: 7, pin: {shifted: [1/cpu, 5/cpu, 6/cpu]}", 7},
        {"ranks: 7, pin: {shifted: 2/cpu}", 7},
    };
    for (int recipe = 0; recipe < COUNT_OF(recipes); recipe++) {
        Trained expected = train(crowded_net(recipes[recipe], ""));
        for (int k = 0; k < COUNT_OF(clusters); k++) {
            Design design =
                on_machines(crowded_net(recipes[recipe], clusters[k].placement), clusters[k].machines);
            const char *what = arena_printf(test_arena(), "%s; %s", recipes[recipe], clusters[k].placement);
            expect_same_training(train(design), expected, ROUNDING, what);
        }
    }
}

/* Ranks of unequal sizes cut the bucket in different places, so some sums are made a run at a time. */
Test(rank, a_shard_that_straddles_those_within_a_rank_is_still_summed_right)
{
    Design design = crowded_net("", "devices: [0/cpu, 1/cpu:0, 1/cpu:1, 1/cpu:2]");
    const Plan *plan = training_plan(design);
    int runs = 0;
    vec_each (const Node, node, plan->block.nodes)
        runs += node->op == &op_accumulate && node_output(&plan->block, node, 0)->base != NONE;
    cr_assert_gt(runs, 0);
    expect_same_training(train(design), train(crowded_net("", "")), ROUNDING, "unequal ranks");
}

static size_t working_bytes(const char *devices, int microbatches, bool unrolls, PlaceId place)
{
    Design design = pipeline_of(12, devices, microbatches);
    design.unrolls = unrolls;
    int index = design.blueprint->places.items[place].rank;
    Rank *rank = open_rank(design, parts_of(design, index), index);
    size_t bytes = rank_device_use(rank, place).working_bytes;
    rank_close(rank);
    return bytes;
}

Test(rank, a_pipelines_memory_does_not_grow_with_the_microbatches)
{
    static const char *const devices[] = {"cpu:0, cpu:1, cpu:2", "0/cpu, 1/cpu, 2/cpu"};
    for (int k = 0; k < COUNT_OF(devices); k++) {
        for (PlaceId place = 0; place < 3; place++) {
            size_t few = working_bytes(devices[k], 8, true, place);
            size_t many = working_bytes(devices[k], 32, true, place);
            size_t looped = working_bytes(devices[k], 32, false, place);
            cr_expect(few > 0 && 10 * many <= 11 * few, "%s: stage %d takes %zu, then %zu", devices[k], place,
                      few, many);
            /* Two microbatches in flight cannot take turns in a period of three, so they need a third's room.
             */
            cr_expect_leq(10 * looped, (place == 1 ? 13 : 11) * few, "%s: stage %d takes %zu, in a loop %zu",
                          devices[k], place, few, looped);
        }
    }
}

/* One lane runs everything, so the clock only tells the order in which tasks began. */
Test(rank, a_recv_is_posted_while_earlier_kernels_are_still_to_run)
{
    enum { LEAD = 12 };
    Design design = pipeline_of(12, "0/cpu, 1/cpu", 8);
    Rank *rank = try_rank(design, parts_of(design, 1), 1, &lonely_transport);
    cr_assert(rank, "%s", error.message);
    int count = rank_task_count(rank, PLAN_TRAIN), recvs = 0;
    Step step = {{PLAN_TRAIN, .step = 1, .batch_end = 1, .is_timed = true},
                 arena_new(test_arena(), MetricSum, count),
                 .times = arena_new(test_arena(), TaskTime, count)};
    rank_submit(rank, &step);
    cr_assert(rank_wait(rank, &step, &error), "%s", error.message);
    for (int task = LEAD; task < count; task++) {
        TaskLabel label = rank_task_label(rank, PLAN_TRAIN, task);
        if (!label.is_exchange || strcmp(label.name, "recv") != 0 || label.microbatch < 1)
            continue;
        recvs++;
        for (int earlier = task - LEAD; earlier < task; earlier++)
            if (rank_task_label(rank, PLAN_TRAIN, earlier).flops > 0)
                cr_expect_leq(step.times[task].begin, step.times[earlier].begin, "task %d", task);
    }
    cr_expect_eq(recvs, 7);
    rank_close(rank);
}

Test(rank, an_abort_ends_a_step_that_waits_for_its_peer)
{
    Design design = pipeline_of(12, "0/cpu, 1/cpu", 8);
    Rank *rank = open_rank(design, parts_of(design, 1), 1);
    Step *step = submit(test_arena(), rank, PLAN_TRAIN, 1);
    switchboard_await_transfer(&board);
    Error reason;
    error_set(&reason, STATUS_DEVICE, "rank 0 is lost");
    rank_abort(rank, &reason);
    cr_expect_not(rank_wait(rank, step, &error));
    cr_expect_str_eq(error.message, reason.message);
    rank_close(rank);
}

Test(rank, binding_holds_its_own_layout_against_the_limit)
{
    Design design = pipeline_of(4, "cpu:0", 1);
    Rank *rank = open_rank(design, parts_of(design, 0), 0);
    DeviceUse use = rank_device_use(rank, 0);
    rank_close(rank);
    memory_limit = PROGRAM_BYTES + (double)(use.state_bytes + use.working_bytes) - 1;
    cr_assert_null(try_rank(design, parts_of(design, 0), 0, NULL));
    assert_contains(error.message, "past its limit");
    memory_limit += 64 << 20;
    rank_close(open_rank(design, parts_of(design, 0), 0));
}

Test(rank, a_tensor_beyond_any_memory_is_refused_by_name)
{
    Design design =
        design_of("inputs: {x: {shape: [4]}}\ndata: {train: {synthetic: 4}}\n"
                  "net: [{op: linear, name: vast, out_features: 2 ** 30}]\ntrain: {batch_size: 8192}\n");
    Parts parts = {.of[PLAN_PREDICT] = plan_at(design, PLAN_PREDICT, STAGE_FINAL)};
    cr_assert_null(try_rank(design, parts, 0, NULL));
    cr_expect_eq(error.status, STATUS_DEVICE);
    assert_contains(error.detail, "'vast'");
}

/* It may fail to open, for want of memory or of a back end. */
static bool runs_to_its_end(Arena *arena, Design design, Parts parts)
{
    Rank *rank = try_rank(design, parts, 1, &lonely_transport);
    for (PlanKind kind = 0; rank && kind < PLAN_KIND_COUNT; kind++)
        if (parts.of[kind])
            cr_assert(rank_wait(rank, submit(arena, rank, kind, 1), &error), "%s", error.message);
    rank_close(rank);
    return rank != NULL;
}

static void run_mutants(Design design, int mutants)
{
    Parts parts = parts_of(design, 1);
    int runs = 0;
    for (uint64_t seed = 0; seed < (uint64_t)mutants; seed++) {
        Arena arena = {0};
        Parts mutant = copy_parts(&arena, parts, 1);
        mutate(&arena, mutant, seed);
        runs += parts_are_safe(design, mutant, 1, &error) && runs_to_its_end(&arena, design, mutant);
        arena_free(&arena);
    }
    cr_expect_gt(runs, mutants / 10);
}

Test(rank, damaged_parts_that_pass_the_verifier_run_to_their_end)
{
    run_mutants(
        every_op("optimizer: {type: adam}", "devices: [1/cpu], pin: {logits: [0/cpu, 1/cpu:0, 1/cpu:1]}"),
        600);
}

Test(rank, so_do_damaged_parts_with_loops)
{
    run_mutants(
        design_of("inputs: {x: {shape: [2, 3, 3]}, y: {classes: 3}}\n"
                  "data: {train: {synthetic: 24}}\n"
                  "net: [batch_norm, relu, dropout, flatten, {op: linear, name: logits, out_features: 3},\n"
                  "      {op: cross_entropy, name: loss, in: [logits, y]}]\n"
                  "train: {batch_size: 24, microbatches: 12}\n"
                  "placement: {devices: [1/cpu], pin: {logits: 0/cpu, loss: 0/cpu}}\n"),
        600);
}

/* Back ends fuse by patterns, which near misses must not lead astray. */
Test(rank, rewired_parts_that_pass_the_verifier_run_to_their_end)
{
    enum { WALKS = 400, LENGTH = 24 };
    Design design = design_of("inputs: {x: {shape: [3, 4, 4]}, y: {shape: [3, 4, 4]}}\n"
                              "data: {train: {synthetic: 8}}\n"
                              "net:\n"
                              "  - {op: batch_norm, in: x}\n"
                              "  - {op: relu, name: first}\n"
                              "  - batch_norm\n"
                              "  - relu\n"
                              "  - {op: max_pool2d, kernel_size: 3, stride: 1, padding: 1}\n"
                              "  - {op: batch_norm, name: last}\n"
                              "  - {op: add, in: [last, first]}\n"
                              "  - {op: relu, name: joined}\n"
                              "  - {op: linear, out_features: 4}\n"
                              "  - gelu\n"
                              "  - {op: linear, name: wide, out_features: 4}\n"
                              "  - {op: softmax, in: joined}\n"
                              "  - {op: add, in: [softmax, first]}\n"
                              "  - layer_norm\n"
                              "  - {op: mul, name: result, in: [layer_norm, wide]}\n"
                              "  - {op: mse_loss, in: [result, y]}\n"
                              "train: {batch_size: 2}\n"
                              "placement: {devices: [1/cpu]}\n");
    Parts sound = {.of[PLAN_TRAIN] = parts_of(design, 1).of[PLAN_TRAIN]};
    int runs = 0;
    for (uint64_t walk = 0; walk < WALKS; walk++) {
        Arena arena = {0};
        Parts parts = sound;
        for (uint64_t step = 0; step <= walk % LENGTH; step++) {
            Parts next = copy_parts(&arena, parts, 1);
            rewire(&arena, next.of[PLAN_TRAIN], walk * LENGTH + step);
            if (parts_are_safe(design, next, 1, &error))
                parts = next;
        }
        runs += parts.of[PLAN_TRAIN] != sound.of[PLAN_TRAIN] && runs_to_its_end(&arena, design, parts);
        arena_free(&arena);
    }
    cr_expect_gt(runs, WALKS / 2);
}
