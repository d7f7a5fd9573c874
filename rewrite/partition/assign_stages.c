/* Divides the layers among the stages of a pipeline: evenly, or as `placement.stages` says. */
#include <math.h>
#include <string.h>

#include "graph/decompose.h"
#include "graph/lora/adapt.h"
#include "rewrite/partition/assignment.h"
#include "rewrite/partition/cuts.h"

/* Nothing is known of the devices here. In operations of a matrix product, it takes about this long to write
 * an element to memory, and to send a byte. */
enum { FLOPS_PER_ELEMENT = 50, FLOPS_PER_SENT_BYTE = 25 };
/* Nor is it known how slow the links are, so narrow cuts are worth much. */
static const double NARROW_CUT_SLACK = 1.34;

typedef struct {
    SegmentVec segments;
    const double *work_before; /* by segment, and one more */
    ShareVec devices;
} Pipeline;

/* The forward pass, and one for the gradients of its parameters and of its other inputs, if it has those.
 * `varies` is by value: whether it depends on a trained parameter. */
static int count_passes(const Block *block, const Node *node, bool *varies)
{
    bool trains = false, passes_on = false;
    vec_each (const int, input, node->in)
        *(block->values.items[*input].state == NONE ? &passes_on : &trains) |= varies[*input];
    vec_each (const int, output, node->out)
        varies[*output] |= node->op->gradient && (trains || passes_on);
    return trains || passes_on ? 2 + (trains && passes_on) : 1;
}

static double *cumulative_work(Arena *arena, const Blueprint *blueprint, SegmentVec segments)
{
    const Net *net = blueprint->net;
    const Recipe *recipe = blueprint->recipe;
    Block block = decompose_net(arena, net, recipe, true, NULL);
    const bool *is_live = find_live_values(arena, net, &block);
    const int *segment_of = segments_by_layer(arena, blueprint, segments);
    bool *varies = arena_new(arena, bool, block.values.count);
    vec_each (const StateTensor, tensor, net->state)
        varies[tensor->value] =
            tensor->role == STATE_PARAMETER && !recipe->trains_nothing && !recipe_freezes(recipe, tensor);
    double *sums = arena_new(arena, double, segments.count + 1);
    vec_each (const Node, node, block.nodes) {
        int passes = count_passes(&block, node, varies);
        if (node->layer == NONE || segment_of[node->layer] == NONE || node->op->keeps_bytes ||
            !any_flagged(is_live, node->out))
            continue;
        double elements = (double)shape_elements(node_output(&block, node, 0)->shape);
        sums[segment_of[node->layer] + 1] +=
            passes * (node_flops(&block, node) + FLOPS_PER_ELEMENT * elements);
    }
    for (int k = 0; k < segments.count; k++)
        sums[k + 1] += sums[k];
    return sums;
}

static StageLoad stage_load(const void *context, int stage, int begin, int end)
{
    const Pipeline *pipeline = context;
    const Segment *segments = pipeline->segments.items;
    double bytes =
        segments[begin].entering_bytes + (end < pipeline->segments.count ? segments[end].entering_bytes : 0);
    double weight = pipeline->devices.items[stage].weight;
    return (StageLoad){(pipeline->work_before[end] - pipeline->work_before[begin]) / weight,
                       .transfers = FLOPS_PER_SENT_BYTE * bytes / weight};
}

/* Takes the layers from `begin` on off the list, and gives them to a stage. */
static void fill_from(Blueprint *blueprint, IntVec *layers, int begin, ShareVec shares, const char *reason)
{
    for (; layers->count && vec_last(*layers) >= begin; layers->count--) {
        blueprint->shares[vec_last(*layers)] = shares;
        blueprint->reasons[vec_last(*layers)] = reason;
    }
}

void cut_pipeline(DeviceAssignment *assignment, IntVec free_layers, ShareVec devices)
{
    Blueprint *blueprint = assignment->blueprint;
    if (!free_layers.count)
        return;
    Arena scratch = {0};
    SegmentVec segments = find_segments(&scratch, blueprint);
    const double *work = cumulative_work(&scratch, blueprint, segments);
    int count = (int)min_i64(devices.count, segments.count), *bounds = arena_new(&scratch, int, count + 1);
    Pipeline pipeline = {segments, work, devices};
    cut_stages(&(CutProblem){segments, count, stage_load, &pipeline, NARROW_CUT_SLACK}, bounds);
    for (int stage = count - 1; stage >= 0; stage--) {
        ShareVec shares = {0};
        vec_push(blueprint->arena, &shares, devices.items[stage]);
        shares.items->weight = 1;
        double part = (work[bounds[stage + 1]] - work[bounds[stage]]) / fmax(work[segments.count], 1);
        fill_from(blueprint, &free_layers, segments.items[bounds[stage]].first_layer, shares,
                  arena_printf(blueprint->arena, "pipeline stage %d of %d, with %.0f%% of the work",
                               stage + 1, count, 100 * part));
    }
    arena_free(&scratch);
}

/* The node of that name, or else the first that it matches as a pattern. */
static bool find_beginning(const Net *net, Pattern first, int *layer, Error *error)
{
    Suggestion suggestion = {.wrong = first.text};
    *layer = NONE;
    for (int k = net->layers.count - 1; k >= net->input_count; k--) {
        const char *name = net->block.nodes.items[k].name;
        if (pattern_matches(first.text, name))
            *layer = k;
        if (!strcmp(first.text, name))
            break;
    }
    for (int k = net->input_count; *layer == NONE && k < net->layers.count; k++)
        suggest_with_prefixes(&suggestion, net->block.nodes.items[k].name);
    return *layer != NONE || fail_at(error, first.span, "no node or block '%s' for a stage to begin at%s",
                                     first.text, did_you_mean(&suggestion).text);
}

static const char *stage_reason(const DeviceAssignment *assignment, int stage)
{
    const char *origin = assignment->blueprint->has_chosen_stages ? "chosen by auto" : "placement.stages";
    return assignment->stages.count == 1 ? origin
                                         : arena_printf(assignment->blueprint->arena, "stage %d of %d, %s",
                                                        stage + 1, assignment->stages.count, origin);
}

/* From the last stage to the first, which also takes what comes before it. */
bool fill_stages(DeviceAssignment *assignment, IntVec free_layers, Error *error)
{
    Blueprint *blueprint = assignment->blueprint;
    int next = blueprint->net->layers.count;
    for (int stage = assignment->stages.count - 1, begin; stage >= 0; stage--, next = begin) {
        const PipelineStage *given = &assignment->stages.items[stage];
        ShareVec shares = {0};
        if (!find_beginning(blueprint->net, given->first, &begin, error) ||
            !resolve_shares(blueprint, given->devices, &shares, error))
            return false;
        if (begin >= next)
            return fail_at(error, given[1].first.span,
                           "'%s' does not come after '%s' in the net; list the stages in the net's order",
                           given[1].first.text, given->first.text);
        fill_from(blueprint, &free_layers, stage ? begin : 0, shares, stage_reason(assignment, stage));
    }
    return true;
}
