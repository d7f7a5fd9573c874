/* Divides the layers among the stages of a pipeline: evenly, or as `placement.stages` says. */
#include <math.h>
#include <string.h>

#include "graph/decompose.h"
#include "rewrite/partition/assignment.h"

/* Writing an element to memory takes about as long as this many operations of a matrix product. */
enum { FLOPS_PER_ELEMENT = 50 };

/* Prefix sums of the layers' costs, each with the layers that are colocated with it. */
static double *cumulative_costs(const DeviceAssignment *assignment, IntVec free_layers)
{
    const Net *net = assignment->blueprint->net;
    Arena scratch = {0};
    Block block = decompose_net(&scratch, net, assignment->blueprint->recipe, false, NULL);
    double *by_root = arena_new(&scratch, double, net->layers.count);
    vec_each (const Node, node, block.nodes) {
        int root = assignment->colocation_root[node->layer];
        if (root != NONE && !node->op->keeps_bytes)
            by_root[root] += node_flops(&block, node) +
                             FLOPS_PER_ELEMENT * (double)shape_elements(node_output(&block, node, 0)->shape);
    }
    double *sums = arena_new(assignment->blueprint->arena, double, free_layers.count + 1);
    for (int k = 0; k < free_layers.count; k++)
        sums[k + 1] = sums[k] + by_root[free_layers.items[k]];
    arena_free(&scratch);
    return sums;
}

/* Greedy: each stage ends where it comes nearest to its device's share of the work that is left. */
void cut_pipeline(DeviceAssignment *assignment, IntVec free_layers, ShareVec devices)
{
    Blueprint *blueprint = assignment->blueprint;
    const double *cost = cumulative_costs(assignment, free_layers);
    int count = free_layers.count, stages = (int)min_i64(devices.count, count);
    for (int stage = 0, begin = 0, end; stage < stages; stage++, begin = end) {
        double weight_left = 0;
        for (int k = stage; k < stages; k++)
            weight_left += devices.items[k].weight;
        double goal = cost[begin] + (cost[count] - cost[begin]) * devices.items[stage].weight / weight_left;
        int latest = count - (stages - 1 - stage);
        bool is_last = stage == stages - 1;
        end = is_last ? count : begin + 1;
        while (end < latest && fabs(cost[end + 1] - goal) <= fabs(cost[end] - goal))
            end++;
        const char *reason =
            arena_printf(blueprint->arena, "pipeline stage %d of %d, with %.0f%% of the work", stage + 1,
                         stages, 100 * (cost[end] - cost[begin]) / fmax(cost[count], 1));
        for (int k = begin; k < end; k++) {
            vec_push(blueprint->arena, &blueprint->shares[free_layers.items[k]],
                     (Share){devices.items[stage].place, 1, devices.items[stage].members});
            blueprint->reasons[free_layers.items[k]] = reason;
        }
    }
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
        const char *reason = stage_reason(assignment, stage);
        while (free_layers.count && (stage == 0 || vec_last(free_layers) >= begin)) {
            blueprint->shares[vec_last(free_layers)] = shares;
            blueprint->reasons[vec_last(free_layers)] = reason;
            free_layers.count--;
        }
    }
    return true;
}
