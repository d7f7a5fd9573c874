/* A partition's time and memory by formulas, and the microbatches and the cut that are best by those. */
#include <math.h>

#include "devices/allowance.h"
#include "rewrite/auto/effective_devices.h"
#include "rewrite/auto/partition.h"
#include "rewrite/loops.h"

/* The links' speeds are known here, so a narrow cut is worth little beyond them. */
static const double NARROW_CUT_SLACK = 1.1;
/* More microbatches must gain this much, since products of few rows are slower than the formula knows. */
static const double MICROBATCH_MARGIN = 1.01;

/* A stage's devices, as far as that does not depend on its segments. */
typedef struct {
    const CostTable *plain, *lean; /* the second with all recomputed, if that may be needed */
    double replicas;
    /* Of the replica that takes longest: */
    const ClusterDevice *device;
    double rows; /* of a microbatch, on average */
    /* Of the one that has least room for its rows: */
    Place fullest;
    double most_rows, memory, overhead_bytes;
    bool uses_nccl;
    double in_flight;          /* the microbatches whose activations it holds */
    LinkSpeed members, others; /* within a set; and for a byte that all replicas gather or reduce */
    LinkSpeed previous, next;  /* in the bytes of a whole batch in fp32 */
} StageDevice;

typedef struct {
    const PartitionSpace *space;
    const Partition *partition;
    StageDevice *stages;
    bool trains;
} Formula;

static bool stores_bf16(const ClusterDevice *device, const NetCost *net_cost)
{
    return net_cost->open->recipe->precision == PRECISION_BF16 && kind_is_shipped_gpu(device->place.kind);
}

/* The devices of the stage that are on its first rank, and so share that rank's link. */
static int devices_on_first_rank(const PartitionStage *stage, int set_size)
{
    int count = 0;
    vec_each (const Replica, replica, stage->replicas)
        for (int member = 0; member < set_size; member++)
            count += replica->members[member].place.rank == stage->replicas.items->device.place.rank;
    return count;
}

static LinkSpeed link_for_rows(const Formula *formula, const PartitionStage *stage,
                               const PartitionStage *neighbour, double rows)
{
    const NetCost *net_cost = formula->space->net_cost;
    const ClusterDevice *own = &stage->replicas.items->device, *other = &neighbour->replicas.items->device;
    LinkSpeed link = link_between(formula->space->cluster, own, other);
    link.rate *= (double)net_cost->open->net->rows / rows;
    if (stores_bf16(own, net_cost) && stores_bf16(other, net_cost))
        link.rate *= 2;
    if (own->place.rank != other->place.rank)
        link.rate /= devices_on_first_rank(stage, formula->partition->set_size);
    return link;
}

/* Within each rank, and then between ranks, where all members of a set share one link. */
static LinkSpeed link_among_replicas(const Formula *formula, const PartitionStage *stage)
{
    const Cluster *cluster = formula->space->cluster;
    const ClusterDevice *first = &stage->replicas.items->device, *last = &vec_last(stage->replicas).device;
    double near = 0, count = stage->replicas.count;
    vec_each (const Replica, replica, stage->replicas)
        near += replica->device.place.rank == first->place.rank;
    LinkSpeed far = link_between(cluster, first, last);
    double sharers = devices_on_first_rank(stage, formula->partition->set_size) / near;
    double seconds = (1 - 1 / near) / first->link.rate + (1 - near / count) * sharers / far.rate;
    return (LinkSpeed){ceil(log2(count)) * far.latency, 1 / seconds};
}

static void divide_work(const Formula *formula, const PartitionStage *stage, StageDevice *merged)
{
    const NetCost *net_cost = formula->space->net_cost;
    Arena scratch = {0};
    ShareVec shares = {0};
    vec_each (const Replica, replica, stage->replicas)
        vec_push(&scratch, &shares, (Share){.weight = replica->weight});
    int64_t batch = net_cost->open->recipe->batch_size, count = formula->partition->microbatches;
    const RowRange *large = divide_rows(&scratch, shares, (RowRange){0, divide_up(batch, count)});
    const RowRange *small = divide_rows(&scratch, shares, (RowRange){0, batch / count});
    double of_large = (double)(batch % count) / (double)count, longest = -1, fullest = -1;
    LayerCost whole = cost_of_segments(plain_costs(net_cost), 0, net_cost->segments.count);
    double state = (whole.state_bytes + whole.trained_bytes) / formula->partition->stages.count;
    for (int k = 0; k < shares.count; k++) {
        const ClusterDevice *device = &stage->replicas.items[k].device;
        double most = (double)(large[k].end - large[k].begin);
        double rows = of_large * most + (1 - of_large) * (double)(small[k].end - small[k].begin);
        double seconds = op_cost_seconds(microbatch_work(&whole, rows), device->speed);
        double use = (state + most * whole.saved_bytes) / device->memory;
        if (seconds > longest) {
            longest = seconds;
            merged->device = device;
            merged->rows = rows;
        }
        if (use > fullest) {
            fullest = use;
            merged->fullest = device->place;
            merged->most_rows = most;
            merged->memory = formula->partition->memory_fraction * device->memory;
        }
    }
    arena_free(&scratch);
}

/* Under 1F1B, one for each stage from this one on. A loop gives each a fixed place in its period. */
static int microbatches_in_flight(const Partition *partition, int index)
{
    int stages = partition->stages.count, count = stages - index;
    if (microbatches_make_a_loop(partition->microbatches, stages))
        return (int)divide_up(stages, stages / count);
    return (int)min_i64(count, partition->microbatches);
}

static StageDevice stage_as_one_device(const Formula *formula, int index)
{
    const Partition *partition = formula->partition;
    const PartitionSpace *space = formula->space;
    const PartitionStage *stage = &partition->stages.items[index];
    const ClusterDevice *members = stage->replicas.items->members;
    StageDevice merged = {.replicas = stage->replicas.count,
                          .device = &stage->replicas.items->device,
                          .in_flight = microbatches_in_flight(partition, index),
                          .members = link_between(space->cluster, members, members + partition->set_size - 1),
                          .others = link_among_replicas(formula, stage)};
    divide_work(formula, stage, &merged);
    DeviceKind kind = merged.fullest.kind;
    merged.uses_nccl = kind == DEVICE_CUDA && space->net_cost->placement->nccl != NCCL_NOWHERE;
    int groups = merged.uses_nccl ? (stage->replicas.count > 1) + (partition->set_size > 1) : 0;
    merged.overhead_bytes =
        kind == DEVICE_CPU ? PROGRAM_BYTES : device_allowance(kind) + (double)groups * COMMUNICATOR_BYTES;
    CostKey key = {merged.device->place.kind, .set_size = partition->set_size};
    merged.plain = cost_table(space->net_cost, key);
    merged.plain = merged.plain ? merged.plain : plain_costs(space->net_cost);
    key.recomputes_all = true;
    merged.lean = space->may_recompute ? cost_table(space->net_cost, key) : NULL;
    if (index > 0)
        merged.previous = link_for_rows(formula, stage, stage - 1, merged.rows);
    if (index + 1 < partition->stages.count)
        merged.next = link_for_rows(formula, stage, stage + 1, merged.rows);
    return merged;
}

static Formula formula_for(Arena *arena, const Partition *partition, const PartitionSpace *space)
{
    Formula formula = {space, partition, arena_new(arena, StageDevice, partition->stages.count),
                       space->net_cost->request.kind == PLAN_TRAIN};
    for (int index = 0; index < partition->stages.count; index++)
        formula.stages[index] = stage_as_one_device(&formula, index);
    return formula;
}

static bool is_sharded(const Formula *formula, const StageDevice *stage)
{
    return formula->partition->is_sharded && stage->replicas > 1;
}

static Budget budget_of(const Formula *formula, const StageDevice *stage, const LayerCost *cost,
                        LayerPeaks peaks, bool is_first)
{
    double parts = is_sharded(formula, stage) ? stage->replicas : 1;
    Budget budget = {.state_bytes = (cost->state_bytes + (is_first ? 0 : cost->tied_bytes)) / parts,
                     .optimizer_bytes = cost->moment_bytes / stage->replicas,
                     .overhead_bytes = stage->overhead_bytes,
                     .saved_bytes = cost->saved_bytes * stage->most_rows * stage->in_flight};
    budget.activation_bytes = budget.saved_bytes + peaks.transient_bytes * stage->most_rows;
    double tensor = fmin(peaks.tensor_bytes, cost->trained_bytes), kept = cost->trained_bytes / parts;
    /* With one microbatch, gradients take the room of activations, and only clipping keeps them all. */
    if (formula->partition->microbatches > 1)
        budget.gradient_bytes = kept + tensor;
    else if (formula->space->net_cost->open->recipe->clip_grad_norm)
        budget.gradient_bytes = fmax(kept - budget.saved_bytes, 0) + tensor;
    else
        budget.gradient_bytes = tensor;
    budget.working_bytes =
        budget.activation_bytes + budget.gradient_bytes + (parts > 1 ? 2 * peaks.tensor_bytes : 0);
    return budget;
}

/* An accelerator's transfers run beside its kernels, though never wholly. A CPU's cores do its own. */
static double beside(const StageDevice *stage, double work, double transfers)
{
    static const double EXPOSED = 0.2;
    return stage->device->place.kind == DEVICE_CPU ? work + transfers
                                                   : fmax(work, transfers) + EXPOSED * fmin(work, transfers);
}

static double streaming_seconds(const StageDevice *stage, double bytes)
{
    return bytes / stage->device->speed.per_second[WORK_MEMORY_BYTES];
}

/* A tree's sums are kernels like any others; NCCL adds as the bytes pass. */
static double summing_seconds(const StageDevice *stage, double bytes)
{
    return stage->uses_nccl ? 0 : streaming_seconds(stage, bytes * (1 + 1 / stage->replicas));
}

static double microbatch_seconds(const Formula *formula, const StageDevice *stage, const LayerCost *cost)
{
    double seconds = op_cost_seconds(microbatch_work(cost, stage->rows), stage->device->speed) +
                     cost->receptions * stage->members.latency +
                     cost->received_bytes * stage->rows / stage->members.rate +
                     cost->all_reduces * stage->others.latency;
    /* All microbatches but the first add their gradients to the sum so far. */
    double added = 3 * cost->trained_bytes * (1 - 1.0 / formula->partition->microbatches);
    if (!is_sharded(formula, stage))
        return seconds + streaming_seconds(stage, added);
    seconds +=
        summing_seconds(stage, cost->trained_bytes) + streaming_seconds(stage, added / stage->replicas);
    double bytes = (formula->trains ? 2 : 1) * cost->gathered_bytes + cost->trained_bytes;
    return beside(stage, seconds, stage->others.latency + bytes / stage->others.rate);
}

typedef struct {
    StageLoad load; /* the seconds are a microbatch's */
    double plain_use, activation_bytes;
} StageEstimate;

static StageEstimate estimate_stage(const Formula *formula, int index, int begin, int end)
{
    const StageDevice *stage = &formula->stages[index];
    SegmentVec segments = formula->space->net_cost->segments;
    LayerCost cost = cost_of_segments(stage->plain, begin, end);
    Budget budget = budget_of(formula, stage, &cost, peaks_of_segments(stage->plain, begin, end), !begin);
    double use = budget_bytes(&budget) / stage->memory;
    StageLoad load = {microbatch_seconds(formula, stage, &cost), .memory_use = use};
    if (stage->lean && use > 1) {
        cost = cost_of_segments(stage->lean, begin, end);
        budget = budget_of(formula, stage, &cost, peaks_of_segments(stage->lean, begin, end), !begin);
        load.memory_use = fmin(use, budget_bytes(&budget) / stage->memory);
        /* What is cheapest to make again goes first, so the time grows faster than the saving. */
        double part = load.memory_use < 1 ? (use - 1) / (use - load.memory_use) : 1;
        load.work += part * part * fmax(microbatch_seconds(formula, stage, &cost) - load.work, 0);
    }
    if (end < segments.count)
        load.transfers += stage->next.latency + segments.items[end].entering_bytes / stage->next.rate;
    if (begin > 0 && formula->trains)
        load.transfers +=
            stage->previous.latency + segments.items[begin].entering_bytes / stage->previous.rate;
    return (StageEstimate){load, use, budget.activation_bytes};
}

static StageLoad stage_load(const void *formula, int index, int begin, int end)
{
    return estimate_stage(formula, index, begin, end).load;
}

/* The updates; and among replicas a reduce-scatter, which the last backward pass may hide, and an all-gather.
 */
static double closing_seconds(const Formula *formula, int index, double microbatch)
{
    const StageDevice *stage = &formula->stages[index];
    const PartitionStage *cut = &formula->partition->stages.items[index];
    LayerCost cost = cost_of_segments(stage->plain, cut->begin, cut->end);
    double seconds =
        op_cost_seconds(with_cached_bytes(cost.for_step), stage->device->speed) / stage->replicas;
    if (stage->replicas == 1 || is_sharded(formula, stage) || !formula->trains)
        return seconds;
    double one_way = stage->others.latency + cost.trained_bytes / stage->others.rate;
    double backward = microbatch * 2 / 3;
    return seconds + summing_seconds(stage, cost.trained_bytes) + beside(stage, backward, one_way) -
           backward + one_way;
}

static void cut_and_estimate(Partition *partition, const PartitionSpace *space)
{
    Arena scratch = {0};
    Formula formula = formula_for(&scratch, partition, space);
    int count = partition->stages.count, *bounds = arena_new(&scratch, int, count + 1);
    cut_stages(&(CutProblem){space->net_cost->segments, count, stage_load, &formula, NARROW_CUT_SLACK},
               bounds);
    double slowest = 0, all = 0, closing = 0;
    partition->memory_use = partition->plain_use = 0;
    for (int index = 0; index < count; index++) {
        partition->stages.items[index].begin = bounds[index];
        partition->stages.items[index].end = bounds[index + 1];
        StageEstimate estimate = estimate_stage(&formula, index, bounds[index], bounds[index + 1]);
        double seconds = estimate.load.work + estimate.load.transfers;
        slowest = fmax(slowest, seconds);
        all += seconds;
        closing = fmax(closing, closing_seconds(&formula, index, seconds));
        const StageDevice *stage = &formula.stages[index];
        if (estimate.load.memory_use > partition->memory_use) {
            partition->memory_use = estimate.load.memory_use;
            partition->shortage = (StepEstimate){0, stage->fullest, partition->memory_use * stage->memory,
                                                 stage->memory, estimate.activation_bytes};
        }
        partition->plain_use = fmax(partition->plain_use, estimate.plain_use);
    }
    /* The slowest stage sets the pace, and the others add the pipeline's bubble of one microbatch. */
    partition->seconds = (partition->microbatches - 1) * slowest + all + closing;
    arena_free(&scratch);
}

/* The next count above this one: one that divides a replica's rows if that is near, and at most twice it. */
static int more_microbatches(int count, int64_t rows)
{
    int64_t next = count + max_i64(count / 3, 1), most = min_i64(2 * (int64_t)count, rows);
    while (next < most && rows % next)
        next++;
    return (int)min_i64(next, most);
}

static bool is_worth_more_microbatches(const Partition *more, const Partition *fewer)
{
    if (fewer->memory_use > 1)
        return more->memory_use <= 1 || MICROBATCH_MARGIN * more->memory_use < fewer->memory_use;
    /* The cost of recomputation is the least sure. */
    double margin = fewer->plain_use > 1 && more->plain_use <= 1 ? 1 / MICROBATCH_MARGIN : MICROBATCH_MARGIN;
    return more->memory_use <= 1 && margin * more->seconds < fewer->seconds;
}

void partition_tune(Partition *partition, const PartitionSpace *space)
{
    int replicas = 1;
    vec_each (const PartitionStage, stage, partition->stages)
        replicas = (int)max_i64(replicas, stage->replicas.count);
    int64_t rows = max_i64(space->net_cost->open->recipe->batch_size / replicas, 1);
    partition->microbatches = space->microbatches ? space->microbatches : 1;
    cut_and_estimate(partition, space);
    Partition best = *partition;
    while (!space->microbatches && partition->microbatches < rows) {
        /* Only a pipeline gains from more than it takes to fit, and only so far. */
        if (partition->plain_use <= 1 &&
            (partition->stages.count == 1 || partition->seconds > MICROBATCH_MARGIN * best.seconds))
            break;
        partition->microbatches = more_microbatches(partition->microbatches, rows);
        cut_and_estimate(partition, space);
        best = is_worth_more_microbatches(partition, &best) ? *partition : best;
    }
    if (partition->microbatches != best.microbatches) {
        partition->microbatches = best.microbatches;
        cut_and_estimate(partition, space);
    }
}

Budget stage_budget(const Partition *partition, const PartitionSpace *space, int index)
{
    Formula formula = {space, partition, .trains = space->net_cost->request.kind == PLAN_TRAIN};
    StageDevice stage = stage_as_one_device(&formula, index);
    int begin = partition->stages.items[index].begin, end = partition->stages.items[index].end;
    LayerCost cost = cost_of_segments(stage.plain, begin, end);
    return budget_of(&formula, &stage, &cost, peaks_of_segments(stage.plain, begin, end), !begin);
}
