#include "rpc/assignment.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "data/data_json.h"
#include "graph/ops/ops.h"
#include "graph/part.h"
#include "rewrite/verify/verify.h"
#include "rpc/plan_wire.h"

static const char *own_string(Arena *arena, char *allocated)
{
    const char *copy = allocated ? arena_string(arena, allocated) : NULL;
    free(allocated);
    return copy;
}

static void put_places(Arena *arena, Wire__Assignment *assignment, PlaceVec places)
{
    assignment->places = arena_new(arena, Wire__Place *, places.count);
    vec_each (const Place, place, places) {
        Wire__Place *message = assignment->places[assignment->n_places++] = arena_new(arena, Wire__Place, 1);
        wire__place__init(message);
        message->rank = (uint32_t)place->rank;
        message->kind = place->kind;
        message->plugin = place->kind >= DEVICE_FIRST_PLUGIN ? (char *)device_kind_name(place->kind) : NULL;
        message->index = (uint32_t)place->index;
    }
}

static void put_groups(Arena *arena, Wire__Assignment *assignment, CollectiveGroupVec groups)
{
    assignment->groups = arena_new(arena, Wire__Group *, groups.count);
    vec_each (CollectiveGroup, group, groups) {
        Wire__Group *message = assignment->groups[assignment->n_groups++] = arena_new(arena, Wire__Group, 1);
        wire__group__init(message);
        message->n_members = (size_t)group->members.count;
        message->members = group->members.items;
        message->id = (ProtobufCBinaryData){sizeof group->id, (uint8_t *)&group->id};
    }
}

static Wire__Plan *describe_data(Arena *arena, PlanKind kind, const Dataset *dataset, int inputs)
{
    Wire__Plan *plan = arena_new(arena, Wire__Plan, 1);
    wire__plan__init(plan);
    plan->kind = kind;
    plan->n_fingerprints = (size_t)inputs;
    plan->fingerprints = arena_new(arena, uint64_t, inputs);
    plan->has_rows = true;
    plan->rows = dataset ? dataset_rows(dataset) : 0;
    HeldRows held = dataset ? dataset_held_rows(arena, dataset) : (HeldRows){0};
    plan->has_source_rows = plan->has_held_out = held.rows > 0;
    plan->source_rows = held.rows;
    plan->held_out = (ProtobufCBinaryData){(size_t)divide_up(held.rows, 8), (uint8_t *)held.bits};
    for (int input = 0; dataset && input < inputs; input++)
        if (dataset_has_input(dataset, input))
            plan->fingerprints[input] = dataset_input_fingerprint(dataset, input);
    return plan;
}

Wire__Assignment *assignment_make(Arena *arena, const RankOptions *run, const FeedOptions *feed,
                                  const DataSpec *data)
{
    Wire__Assignment *assignment = arena_new(arena, Wire__Assignment, 1);
    wire__assignment__init(assignment);
    assignment->plans = arena_new(arena, Wire__Plan *, PLAN_KIND_COUNT);
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++) {
        if (!run->plans[kind])
            continue;
        if (!assignment->n_plans)
            put_places(arena, assignment, run->plans[kind]->places);
        assignment->plans[assignment->n_plans++] =
            describe_data(arena, kind, feed->data[kind], data->inputs.count);
    }
    put_groups(arena, assignment, run->shared_groups);
    assignment->has_join_seconds = true;
    assignment->join_seconds = run->join_seconds;
    Json *json = data_spec_to_json(data);
    Text text = {0};
    json_write(&text, json, JSON_EXACT_DIGITS);
    assignment->data = arena_string(arena, text_string(&text));
    text_free(&text);
    json_free(json);
    const char *folder = own_string(arena, getcwd(NULL, 0));
    assignment->folder = (char *)(folder ? folder : "/");
    assignment->batch_size = feed->recipe->batch_size;
    assignment->shuffle = feed->recipe->shuffle;
    assignment->allows_bf16 = run->precision == PRECISION_BF16;
    assignment->has_memory_limit = run->memory_limit > 0;
    assignment->memory_limit = run->memory_limit;
    assignment->seed = feed->recipe->seed;
    assignment->repeats_one_batch = feed->repeats_one_batch;
    return assignment;
}

void assignment_set_parts(Arena *arena, Wire__Assignment *assignment, const RankOptions *run, int rank)
{
    for (size_t k = 0; k < assignment->n_plans; k++) {
        Wire__Plan *plan = assignment->plans[k];
        const Wire__Plan *part = plan_to_wire(arena, plan_part(arena, run->plans[plan->kind], rank));
        plan->n_values = part->n_values;
        plan->values = part->values;
        plan->n_nodes = part->n_nodes;
        plan->nodes = part->nodes;
        plan->n_loops = part->n_loops;
        plan->loops = part->loops;
    }
}

static bool malformed(const char *what, Error *error)
{
    return fail(error, STATUS_DEVICE, "refused an assignment with %s", what);
}

static bool read_data_spec(RankAssignment *assigned, const Wire__Assignment *assignment, Error *error)
{
    Json *json = json_parse(assignment->data, strlen(assignment->data), "the description of the data", error);
    bool ok = json && data_spec_from_json(&assigned->arena, json, &assigned->data, error);
    ProcessorFiles files;
    if (ok && processor_files_from_json(json, &files)) {
        assigned->data.processor = assigned->processor = processor_make(&files, error);
        ok = assigned->processor != NULL;
    }
    json_free(json);
    return ok;
}

static bool read_groups(RankAssignment *assigned, const Wire__Assignment *assignment, Error *error)
{
    assigned->options.join_seconds = assignment->join_seconds;
    for (size_t k = 0; k < assignment->n_groups; k++) {
        const Wire__Group *message = assignment->groups[k];
        CollectiveGroup group = {.members = {message->members, (int)message->n_members, 0}};
        if (message->id.len != sizeof group.id)
            return malformed("a wrong id for a group of GPUs", error);
        memcpy(&group.id, message->id.data, sizeof group.id);
        vec_push(&assigned->arena, &assigned->options.shared_groups, group);
    }
    return true;
}

static bool read_plans(RankAssignment *assigned, const Wire__Assignment *assignment, int ranks, Error *error)
{
    PlaceVec places = {0};
    for (size_t k = 0; k < assignment->n_places; k++) {
        const Wire__Place *place = assignment->places[k];
        bool is_own_plugin = place->plugin && (int)place->rank == assigned->options.rank;
        int kind = is_own_plugin ? device_kind_find(place->plugin) : (int)place->kind;
        if (is_own_plugin && kind == NONE)
            return fail(error, STATUS_DEVICE,
                        "it has no back end for '%.100s'; put that plugin in its DFRUN_PLUGIN_PATH",
                        place->plugin);
        vec_push(&assigned->arena, &places, (Place){(int)place->rank, (DeviceKind)kind, (int)place->index});
    }
    for (size_t k = 0; k < assignment->n_plans; k++) {
        const Wire__Plan *plan = assignment->plans[k];
        if (plan->kind >= PLAN_KIND_COUNT || assigned->options.plans[plan->kind] ||
            plan->n_fingerprints != (size_t)assigned->data.inputs.count)
            return malformed("a plan of an unknown or repeated kind", error);
        if (!(assigned->options.plans[plan->kind] =
                  plan_from_wire(&assigned->arena, plan, places, ranks, error)))
            return false;
    }
    return assignment->n_plans || malformed("no plan", error);
}

/* A relative path is looked for under the root, then where it leads from rank 0's directory. What lies
 * outside gets one answer, whether it exists or not. */
static bool confine(Arena *arena, DataFile *file, const char *folder, const char *root, Error *error)
{
    const char *candidates[] = {path_join(arena, root, file->path), path_join(arena, folder, file->path)};
    for (int k = 0; k < COUNT_OF(candidates); k++) {
        const char *real = own_string(arena, realpath(candidates[k], NULL));
        if (real && path_lies_under(real, root)) {
            file->path = real;
            return true;
        }
    }
    error_set(error, STATUS_FILE, "there is no %s under this worker's data root, %s", file->path, root);
    error_add_line(error, "put the data there, or start the worker with a --data-root that holds it");
    return false;
}

static bool matches_rank_0(const RankAssignment *assigned, const Wire__Plan *plan, const char *split,
                           Error *error)
{
    const Dataset *dataset = assigned->datasets[plan->kind];
    if (dataset_rows(dataset) != plan->rows)
        return fail(error, STATUS_FILE,
                    "its %s data is different from rank 0's: %" PRId64 " rows, not %" PRId64
                    "; copy the files again",
                    split, dataset_rows(dataset), plan->rows);
    for (int input = 0; input < assigned->data.inputs.count; input++)
        if (dataset_has_input(dataset, input) &&
            dataset_input_fingerprint(dataset, input) != plan->fingerprints[input])
            return fail(error, STATUS_FILE,
                        "its %s data for '%s' is different from rank 0's; copy the files again", split,
                        assigned->data.inputs.items[input].name);
    return true;
}

static bool open_data(RankAssignment *assigned, const Wire__Plan *plan, const char *folder, const char *root,
                      Error *error)
{
    Split split = plan->kind == PLAN_TRAIN ? SPLIT_TRAIN : SPLIT_EVAL;
    bool *is_fed = arena_new(&assigned->arena, bool, assigned->data.inputs.count);
    if (!mark_fed_inputs(assigned->options.plans[plan->kind], assigned->options.rank, is_fed))
        return true;
    DataFileVec files = data_spec_files(&assigned->arena, &assigned->data, split, is_fed);
    vec_each (DataFile *, file, files)
        if (root && !confine(&assigned->arena, *file, folder, root, error))
            return false;
    if (plan->source_rows < 0 || ((uint64_t)plan->source_rows + 7) / 8 != plan->held_out.len)
        return malformed("a wrong holdout", error);
    HeldRows held = {plan->source_rows, plan->held_out.data};
    DatasetOptions options = {&assigned->data,
                              split,
                              is_fed,
                              assigned->recipe.seed,
                              split == SPLIT_EVAL ? assigned->datasets[PLAN_TRAIN] : NULL,
                              .root = root,
                              .given_holdout = &held};
    assigned->feed.data[plan->kind] = assigned->datasets[plan->kind] = dataset_open(&options, error);
    return assigned->datasets[plan->kind] &&
           matches_rank_0(assigned, plan, split == SPLIT_TRAIN ? "train" : "eval", error);
}

bool rank_assignment_open(RankAssignment *assigned, const Wire__Assignment *assignment, int rank, int ranks,
                          const char *data_root, Error *error)
{
    *assigned = (RankAssignment){
        .options = {rank, .batches = feed_from_datasets(&assigned->feed),
                    .precision = assignment->allows_bf16 ? PRECISION_BF16 : PRECISION_FP32,
                    .memory_limit = assignment->memory_limit > 0 ? assignment->memory_limit : 0},
        .feed = {.recipe = &assigned->recipe, .repeats_one_batch = assignment->repeats_one_batch},
        .recipe = {assignment->batch_size, .shuffle = assignment->shuffle, .seed = assignment->seed}};
    if (assignment->batch_size < 1 || assignment->batch_size > INT32_MAX ||
        assignment->n_addresses != (size_t)ranks || assignment->n_titles != (size_t)ranks)
        return malformed("a wrong batch size or list of peers", error);
    if (!read_data_spec(assigned, assignment, error) || !read_plans(assigned, assignment, ranks, error) ||
        !read_groups(assigned, assignment, error) ||
        !verify_parts(assigned->options.plans, rank, &assigned->data, assignment->batch_size, error))
        return false;
    for (size_t k = 0; k < assignment->n_plans; k++)
        if (!open_data(assigned, assignment->plans[k], assignment->folder, data_root, error))
            return false;
    return true;
}

void rank_assignment_close(RankAssignment *assigned)
{
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++)
        dataset_close(assigned->datasets[kind]);
    processor_free(assigned->processor);
    arena_free(&assigned->arena);
    *assigned = (RankAssignment){0};
}

int count_channels(const RankOptions *options)
{
    int count = 0;
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++) {
        if (!options->plans[kind])
            continue;
        vec_each (const Node, node, options->plans[kind]->block.nodes)
            if (node->op == &op_send || node->op == &op_recv)
                count = (int)max_i64(count, node->channel + 1);
    }
    return count;
}
