#include "rewrite/partition/cuts.h"

#include <limits.h>
#include <math.h>
#include <string.h>

bool *find_live_values(Arena *arena, const Net *net, const Block *block)
{
    bool *is_live = arena_new(arena, bool, block->values.count), has_loss = false;
    vec_each (const Node, node, block->nodes)
        has_loss |= node->op->role == ROLE_LOSS;
    vec_each (const NamedValue, output, net->outputs)
        is_live[output->value] = !has_loss;
    bool keeps_all = !has_loss && !net->outputs.count;
    for (NodeId id = block->nodes.count - 1; id >= 0; id--) {
        const Node *node = &block->nodes.items[id];
        vec_each (const int, output, node->out)
            is_live[*output] |= keeps_all || op_is_reported(node->op);
        if (any_flagged(is_live, node->out))
            vec_each (const int, input, node->in)
                is_live[*input] = true;
    }
    return is_live;
}

/* By layer: the segment that would begin there. What follows from data alone does not travel, since each
 * stage makes its own. */
static Segment *find_crossings(Arena *arena, const Blueprint *blueprint, const bool *is_live)
{
    const Net *net = blueprint->net;
    int *last_reader = arena_new(arena, int, net->block.values.count);
    vec_each (const Node, node, net->block.nodes)
        if (blueprint->is_free[node->layer] && any_flagged(is_live, node->out))
            vec_each (const int, input, node->in)
                last_reader[*input] = node->layer;
    Segment *at = arena_new(arena, Segment, net->layers.count + 1);
    vec_each (const Node, node, net->block.nodes) {
        vec_each (const int, output, node->out) {
            int last = last_reader[*output];
            if (!blueprint->is_free[node->layer] || !last || !(net->origins.items[*output] & FROM_STATE))
                continue;
            double bytes = (double)value_bytes(&net->block.values.items[*output]);
            at[node->layer + 1].entering_values++;
            at[node->layer + 1].entering_bytes += bytes;
            at[last + 1].entering_values--;
            at[last + 1].entering_bytes -= bytes;
        }
    }
    for (int layer = 1; layer < net->layers.count; layer++)
        at[layer] = (Segment){layer, at[layer].entering_values + at[layer - 1].entering_values,
                              at[layer].entering_bytes + at[layer - 1].entering_bytes};
    return at;
}

bool node_reads_state(const Block *block, const Node *node)
{
    for (int k = 0; k < node->in.count; k++)
        if (node_input(block, node, k)->state != NONE)
            return true;
    return false;
}

static bool is_wider(const Segment *a, const Segment *b)
{
    return a->entering_values != b->entering_values ? a->entering_values > b->entering_values
                                                    : a->entering_bytes > b->entering_bytes;
}

SegmentVec find_segments(Arena *arena, const Blueprint *blueprint)
{
    const Net *net = blueprint->net;
    Arena scratch = {0};
    const bool *is_live = find_live_values(&scratch, net, &net->block);
    const Segment *at = find_crossings(&scratch, blueprint, is_live);
    int narrowest = NONE; /* since the last layer with state */
    SegmentVec segments = {0};
    bool has_state = false;
    vec_each (const Node, node, net->block.nodes) {
        if (!blueprint->is_free[node->layer] || net->layers.items[node->layer].is_adapter)
            continue;
        if (!segments.count)
            vec_push(arena, &segments, (Segment){.first_layer = node->layer});
        if (narrowest == NONE || !is_wider(&at[node->layer], &at[narrowest]))
            narrowest = node->layer;
        if (!any_flagged(is_live, node->out) || !node_reads_state(&net->block, node))
            continue;
        if (has_state)
            vec_push(arena, &segments, at[narrowest]);
        has_state = true;
        narrowest = NONE;
    }
    arena_free(&scratch);
    return segments;
}

int *segments_by_layer(Arena *arena, const Blueprint *blueprint, SegmentVec segments)
{
    int *segment_of = arena_indices(arena, blueprint->net->layers.count);
    for (int layer = 0, segment = 0; layer < blueprint->net->layers.count; layer++) {
        if (segment + 1 < segments.count && segments.items[segment + 1].first_layer == layer)
            segment++;
        if (blueprint->is_free[layer])
            segment_of[layer] = segment;
    }
    return segment_of;
}

typedef struct {
    const CutProblem *problem;
    IntVec places;       /* the segments at which a stage may begin, and then their count */
    bool spreads_memory; /* the load to balance is memory, not time */
    int *cut, *trial;    /* by stage, and one more: where it begins, as an index into `places` */
} Cutter;

typedef struct {
    double growing, whole; /* the part that grows with the stage, and all of it */
} Burden;

static Burden burden_of(const Cutter *cutter, int stage, int begin, int end)
{
    StageLoad load = cutter->problem->load(cutter->problem->context, stage, cutter->places.items[begin],
                                           cutter->places.items[end]);
    if (cutter->spreads_memory)
        return (Burden){load.memory_use, load.memory_use};
    return load.memory_use > 1 ? (Burden){INFINITY, INFINITY}
                               : (Burden){load.work, load.work + load.transfers};
}

/* Stages first … last-1 each go as far as stays under the limit, and leave a place for each later one.
 * Returns the greatest burden; INFINITY, with the cut unchanged, if there is no such cut. */
static double cut_greedily(Cutter *cutter, int first, int last, double limit)
{
    int *trial = cutter->trial, finish = cutter->cut[last];
    double greatest = 0;
    trial[first] = cutter->cut[first];
    for (int stage = first; stage < last; stage++) {
        int later = last - 1 - stage;
        double taken = INFINITY;
        for (int end = later ? trial[stage] + 1 : finish; end <= finish - later; end++) {
            Burden burden = burden_of(cutter, stage, trial[stage], end);
            if (burden.growing >= limit)
                break;
            if (burden.whole < limit) {
                trial[stage + 1] = end;
                taken = burden.whole;
            }
        }
        if (isinf(taken))
            return INFINITY;
        greatest = fmax(greatest, taken);
    }
    memcpy(cutter->cut + first, trial + first, (size_t)(last - first) * sizeof *trial);
    return greatest;
}

/* Min-max partitioning: bisection on the greatest burden, with the greedy cut as its test. */
static double minimise(Cutter *cutter, int first, int last, double known)
{
    static const double PRECISION = 1e-3;
    double low = 0, high = isinf(known) ? cut_greedily(cutter, first, last, INFINITY) : known;
    while (last - first > 1 && isfinite(high) && high - low > PRECISION * high) {
        double middle = (low + high) / 2, reached = cut_greedily(cutter, first, last, middle);
        if (isinf(reached))
            low = middle;
        else
            high = reached;
    }
    return high;
}

static int heaviest_stage(const Cutter *cutter, int first, int last, double *greatest)
{
    int heaviest = first;
    *greatest = 0;
    for (int stage = first; stage < last; stage++) {
        double burden = burden_of(cutter, stage, cutter->cut[stage], cutter->cut[stage + 1]).whole;
        heaviest = burden > *greatest ? stage : heaviest;
        *greatest = fmax(*greatest, burden);
    }
    return heaviest;
}

/* The greedy cut leaves the last stages what is left over. So those on each side of the heaviest are balanced
 * among themselves. */
static void even_out(Cutter *cutter, int first, int last)
{
    while (last - first > 1) {
        double greatest;
        heaviest_stage(cutter, first, last, &greatest);
        minimise(cutter, first, last, greatest);
        int heaviest = heaviest_stage(cutter, first, last, &greatest);
        even_out(cutter, first, heaviest);
        first = heaviest + 1;
    }
}

/* Among the places that at most so many values cross. Returns as cut_greedily does. */
static double cut_where_few_cross(Cutter *cutter, int most_values)
{
    const CutProblem *problem = cutter->problem;
    cutter->places.count = 0;
    for (int k = 0; k <= problem->segments.count; k++)
        if (k == problem->segments.count || problem->segments.items[k].entering_values <= most_values)
            cutter->places.items[cutter->places.count++] = k;
    cutter->cut[problem->stage_count] = cutter->places.count - 1;
    return cutter->places.count > problem->stage_count ? minimise(cutter, 0, problem->stage_count, INFINITY)
                                                       : INFINITY;
}

bool cut_stages(const CutProblem *problem, int *bounds)
{
    Arena scratch = {0};
    int count = problem->stage_count, widest = 0;
    Cutter cutter = {problem, .places.items = arena_new(&scratch, int, problem->segments.count + 1),
                     .cut = arena_new(&scratch, int, count + 1),
                     .trial = arena_new(&scratch, int, count + 1)};
    /* However the costs turn out, each stage has a segment. */
    for (int stage = 0; stage < count; stage++)
        cutter.cut[stage] = stage;
    double allowed = problem->slack * cut_where_few_cross(&cutter, INT_MAX);
    cutter.spreads_memory = isinf(allowed);
    if (cutter.spreads_memory)
        allowed = cut_where_few_cross(&cutter, INT_MAX);
    for (int stage = 1; stage < count; stage++)
        widest = (int)max_i64(widest, problem->segments.items[cutter.cut[stage]].entering_values);
    /* Within a residual block, its input crosses too. So the fewest values cross between such blocks. */
    int most_values = 1;
    while (most_values < widest && !(cut_where_few_cross(&cutter, most_values) < allowed))
        most_values *= 2;
    if (widest > 1 && most_values >= widest)
        cut_where_few_cross(&cutter, INT_MAX);
    even_out(&cutter, 0, count);
    for (int stage = 0; stage <= count; stage++)
        bounds[stage] = cutter.places.items[cutter.cut[stage]];
    arena_free(&scratch);
    return !cutter.spreads_memory;
}
