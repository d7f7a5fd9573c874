/* Sound assignments: the parts of a few small nets, and each of their kernels' nodes in a plan of its own.
 * With one node a changed shape or attribute is often still sound, so those put the operand rules to the
 * test. */
#include "base/map.h"
#include "graph/ops/ops.h"
#include "rpc/assignment.h"
#include "run/setup.h"
#include "tests/fuzz/targets.h"

static const struct {
    const char *path, *ending;
    bool is_whole; /* small enough to be a seed as it is */
} models[] = {
    {"tests/plans/every_op.yaml", "train: {batch_size: 2, clip_grad_norm: 1, optimizer: {type: adam}}\n",
     false},
    {"tests/fuzz/inputs/model/good-residual.yaml", "", true},
    {"tests/fuzz/inputs/model/good-sequence.yaml", "", true},
    {"tests/fuzz/inputs/model/good-loops.yaml", "", true},
};

static Input pack(Arena *arena, const RankOptions *run, FeedOptions feed, const DataSpec *data)
{
    Wire__Assignment *assignment = assignment_make(arena, run, &feed, data);
    assignment_set_parts(arena, assignment, run, 1);
    assignment->n_addresses = assignment->n_titles = 2;
    assignment->addresses = assignment->titles = (char *[]){(char *)"", (char *)""};
    assignment->folder = (char *)target_folder;
    uint8_t *bytes = arena_new(arena, uint8_t, wire__assignment__get_packed_size(assignment));
    return (Input){bytes, wire__assignment__pack(assignment, bytes)};
}

static void append(Block *block, Node node, PlaceId place)
{
    node.place = place;
    node.after = ints_copy(block->arena, &(int){block->nodes.count - 1}, block->nodes.count > 0);
    block_add_node(block, node);
}

/* The operands as values of `block`. Those that are new, and no state, are also added to `fresh`. */
static IntVec move_operands(Block *block, const Block *from, IntVec operands, IntVec *moved, IntVec *fresh)
{
    IntVec result = {0};
    vec_each (const int, id, operands) {
        if (ints_find(*moved, *id) == NONE) {
            Value value = from->values.items[*id];
            value.base = NONE;
            value.offset = 0;
            value.slot = value.slot == NONE ? NONE : moved->count;
            if (value.slot == NONE)
                vec_push(block->arena, fresh, moved->count);
            vec_push(block->arena, moved, *id);
            block_add_value(block, value);
        }
        vec_push(block->arena, &result, ints_find(*moved, *id));
    }
    return result;
}

/* Its operands come from rank 0, and its results go there. */
static const Plan *plan_of_one(Arena *arena, const Plan *whole, Node node)
{
    Plan *plan = arena_copy(arena, whole, sizeof *whole);
    Block *block = &plan->block;
    plan->loop_count = 0;
    *block = (Block){.arena = arena};
    Node recv = node_make(&op_recv, NULL), send = node_make(&op_send, NULL);
    recv.peer = send.peer = recv.channel = 0;
    send.channel = 1;
    IntVec moved = {0};
    node.in = move_operands(block, &whole->block, node.in, &moved, &recv.out);
    node.out = move_operands(block, &whole->block, node.out, &moved, &send.in);
    append(block, node_make(&op_source_tick, NULL), node.place);
    if (recv.out.count)
        append(block, recv, node.place);
    append(block, node, node.place);
    if (send.in.count)
        append(block, send, node.place);
    append(block, node_make(&op_sink_tick, NULL), node.place);
    return plan;
}

static void add_single_nodes(Arena *arena, const Setup *setup, PlanKind kind, Map *seen, InputVec *seeds)
{
    const Plan *plan = setup->plans[kind];
    DataSpec data = {.inputs = {setup->model->data.inputs.items, 1, 1}};
    vec_each (const Node, node, plan->block.nodes) {
        const char *form = arena_printf(arena, "%s %d %d", node->op->name, node->in.count, node->out.count);
        if (node->op->role == ROLE_ENGINE || node_rank(plan, node) != 1 || map_get(seen, form) != NONE)
            continue;
        map_put(arena, seen, form, 0);
        RankOptions run = {0};
        run.plans[kind] = plan_of_one(arena, plan, *node);
        vec_push(arena, seeds, pack(arena, &run, (FeedOptions){.recipe = &setup->model->recipe}, &data));
    }
}

static void open_on_rank_1(Arena *arena, Setup *setup, const char *path, const char *ending)
{
    Error error;
    const char *text = arena_printf(arena, "%s%splacement: {devices: [1/cpu]}\n",
                                    (const char *)load_input(arena, path).bytes, ending);
    path = put_file(arena, "seed.yaml", text_input(text));
    REQUIRE(setup_open(setup, path, (OverrideVec){0}, (EarlierRun){0}, NULL, &error) &&
                setup_plan(setup, (PlanRequest){.kind = PLAN_TRAIN}, &error) &&
                setup_plan(setup, (PlanRequest){.kind = PLAN_EVAL}, &error) &&
                setup_plan(setup, request_for_all_state(setup, PLAN_LOAD), &error) &&
                setup_data(setup, PLAN_TRAIN, &error),
            &error);
}

InputVec make_plan_seeds(Arena *arena)
{
    InputVec seeds = {0};
    Map seen = {0};
    for (int k = 0; k < COUNT_OF(models); k++) {
        Setup setup = {0};
        open_on_rank_1(arena, &setup, models[k].path, models[k].ending);
        add_single_nodes(arena, &setup, PLAN_TRAIN, &seen, &seeds);
        add_single_nodes(arena, &setup, PLAN_EVAL, &seen, &seeds);
        RankOptions run = {
            .plans = {[PLAN_TRAIN] = setup.plans[PLAN_TRAIN], [PLAN_LOAD] = setup.plans[PLAN_LOAD]}};
        FeedOptions feed = {.data[PLAN_TRAIN] = setup.data[SPLIT_TRAIN], .recipe = &setup.model->recipe};
        if (models[k].is_whole)
            vec_push(arena, &seeds, pack(arena, &run, feed, &setup.model->data));
        setup_close(&setup);
    }
    return seeds;
}
