/* Assignments, sound and spoilt, as a worker in this process takes them. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/random.h"
#include "formats/npy_writer.h"
#include "graph/part.h"
#include "rpc/assignment.h"
#include "rpc/plan_wire.h"
#include "rpc/worker.h"
#include "tests/plans/plans.h"
#include "tests/rpc/ends.h"

TestSuite(assignment, .timeout = 300);

static void *over_the_wire(const ProtobufCMessage *message)
{
    uint8_t *bytes = arena_new(test_arena(), uint8_t, protobuf_c_message_get_packed_size(message));
    void *copy =
        unpack_into(test_arena(), message->descriptor, bytes, protobuf_c_message_pack(message, bytes));
    cr_assert_not_null(copy);
    return copy;
}

static void assert_same_node(const Node *a, const Node *b)
{
    cr_assert(a->op == b->op && ints_equal(a->in, b->in) && ints_equal(a->out, b->out) &&
              ints_equal(a->after, b->after) && (a->name ? !strcmp(a->name, b->name) : !b->name) &&
              a->layer == b->layer && a->state == b->state && a->phase == b->phase && a->place == b->place &&
              a->first_row == b->first_row && a->microbatch == b->microbatch && a->bucket == b->bucket &&
              a->channel == b->channel && a->peer == b->peer);
    for (int k = 0; k < a->op->attribute_count; k++) {
        cr_assert_eq(a->settings[k].count, b->settings[k].count);
        for (int n = 0; n < a->settings[k].count; n++)
            cr_assert_eq(a->settings[k].numbers[n], b->settings[k].numbers[n]);
    }
}

static void assert_same_value(const Value *a, const Value *b)
{
    cr_assert(!strcmp(a->name, b->name) && a->type == b->type && a->kind == b->kind &&
              shape_equal(a->shape, b->shape) && a->classes == b->classes && a->input == b->input &&
              a->state == b->state && a->place == b->place && a->slot == b->slot && a->base == b->base &&
              a->offset == b->offset);
}

Test(assignment, a_part_with_every_op_crosses_the_wire_unchanged)
{
    Error error;
    const Plan *part = plan_part(test_arena(), training_plan(every_op("", "ranks: 2")), 1);
    const Plan *copy = plan_from_wire(test_arena(), over_the_wire(&plan_to_wire(test_arena(), part)->base),
                                      part->places, part->ranks, &error);
    cr_assert(copy, "%s", error.message);
    cr_assert(copy->block.nodes.count == part->block.nodes.count &&
              copy->block.values.count == part->block.values.count && count_nodes(copy, &op_send));
    for (int k = 0; k < part->block.nodes.count; k++)
        assert_same_node(&part->block.nodes.items[k], &copy->block.nodes.items[k]);
    for (int k = 0; k < part->block.values.count; k++)
        assert_same_value(&part->block.values.items[k], &copy->block.values.items[k]);
}

/* For rank 1 of 2, which reads its rows from that file. */
static Wire__Assignment *assignment_for(const char *name)
{
    static const float rows[8][2];
    Error error;
    scratch_text(name, "");
    NpyWriter *writer = npy_writer_open(scratch_path(name), TYPE_F32, (Shape){2, {8, 2}}, &error);
    cr_assert(writer && npy_writer_append(writer, rows, 8, &error) && npy_writer_commit(writer, &error));
    Design design = design_of("inputs: {x: {shape: [2]}}\n"
                              "data: {train: {arrays: {x: %s}}}\n"
                              "net: [{op: linear, name: y, out_features: 2}, {op: mse_loss, in: [y, x]}]\n"
                              "train: {batch_size: 4}\n"
                              "placement: {ranks: 2}\n",
                              scratch_path(name));
    Dataset *dataset = dataset_open(&(DatasetOptions){&design.model->data, .split = SPLIT_TRAIN}, &error);
    cr_assert(dataset, "%s", error.message);
    RankOptions run = {.plans[PLAN_TRAIN] = training_plan(design)};
    FeedOptions feed = {.data[PLAN_TRAIN] = dataset, .recipe = &design.model->recipe};
    Wire__Assignment *assignment = assignment_make(test_arena(), &run, &feed, &design.model->data);
    assignment_set_parts(test_arena(), assignment, &run, 1);
    dataset_close(dataset);
    assignment->n_addresses = assignment->n_titles = 2;
    assignment->addresses = assignment->titles = (char *[]){(char *)"first", (char *)"second"};
    return over_the_wire(&assignment->base);
}

static atomic_int worker_port, stop_number;
static pthread_t worker_thread;

static void note_port(const char *address)
{
    worker_port = port_of(address);
}

static int stop_signal(void)
{
    return stop_number;
}

static void *serve(void *root)
{
    Error error;
    worker_serve(
        &(WorkerOptions){"0", root, .threads = 1, .on_listening = note_port, .stop_signal = stop_signal},
        &error);
    return NULL;
}

static void start_worker(void)
{
    setenv(TOKEN_VARIABLE, TEST_TOKEN, 1);
    cr_assert(!pthread_create(&worker_thread, NULL, serve, (void *)scratch_path("root")));
    AWAIT(worker_port);
}

static void stop_worker(void)
{
    stop_number = SIGTERM;
    pthread_join(worker_thread, NULL);
}

/* The worker's complaint, or "ready". */
static const char *answer_to(const Wire__Assignment *assignment)
{
    End *end = end_dial(worker_port, 60);
    link_send_control(end->link, CONTROL_ASSIGNMENT, 0, &assignment->base);
    AWAIT(end->control_counts[CONTROL_READY] || end->control_counts[CONTROL_FAILURE] || end->is_lost);
    cr_assert(!end->is_lost, "%s", end->loss.message);
    link_send_control(end->link, CONTROL_GOODBYE, 0, NULL);
    AWAIT(!link_status(end->link).awaits_goodbye_ack);
    end_close(end);
    return end->control_counts[CONTROL_READY] ? "ready" : end->failure.message;
}

static Wire__Node *node_of(const Wire__Assignment *assignment, const char *op)
{
    Wire__Node **node = assignment->plans[0]->nodes;
    while (strcmp((*node)->op, op) != 0)
        node++;
    return *node;
}

#define ASSERT_REFUSED(change, complaint)                                                                    \
    spoilt = over_the_wire(&sound->base);                                                                    \
    (change);                                                                                                \
    assert_contains(answer_to(spoilt), complaint)

Test(assignment, a_worker_refuses_bad_indices_shapes_and_paths_and_serves_on)
{
    Wire__Assignment *sound = assignment_for("root/x.npy"), *spoilt;
    int weight = node_of(sound, "linear")->in[1];
    start_worker();
    ASSERT_REFUSED(node_of(spoilt, "linear")->in[0] = 1 << 30, "plan");
    ASSERT_REFUSED(node_of(spoilt, "linear")->after[0] = -1, "plan");
    ASSERT_REFUSED(node_of(spoilt, "linear")->place = 9, "plan");
    ASSERT_REFUSED(node_of(spoilt, "linear")->op = (char *)"system", "op 'system'");
    ASSERT_REFUSED(node_of(spoilt, "linear")->setting_counts[0] = 1000, "op 'linear'");
    ASSERT_REFUSED(node_of(spoilt, "send")->peer = 2, "no other rank");
    ASSERT_REFUSED(node_of(spoilt, "send")->channel = INT32_MAX, "no channel");
    ASSERT_REFUSED(spoilt->plans[0]->values[weight]->dims[1]++, "plan");
    ASSERT_REFUSED(spoilt->plans[0]->values[weight]->dims[0] = -2, "plan");
    ASSERT_REFUSED(spoilt->plans[0]->kind = 9, "unknown or repeated kind");
    ASSERT_REFUSED(spoilt->places[1]->kind = 99, "plan");
    ASSERT_REFUSED(spoilt->n_plans = 0, "no plan");
    ASSERT_REFUSED(spoilt->n_titles = 1, "list of peers");
    ASSERT_REFUSED(spoilt->batch_size = 2, "outside the batch");
    ASSERT_REFUSED(spoilt->data = (char *)"[]", "data");
    ASSERT_REFUSED(spoilt->plans[0]->fingerprints[0]++, "different from rank 0's");
    assert_contains(answer_to(assignment_for("root/../x.npy")), "data root");
    assert_contains(answer_to(assignment_for("root2/x.npy")), "data root");
    cr_assert_str_eq(answer_to(sound), "ready");
    stop_worker();
}

Test(assignment, a_worker_leaves_a_run_whose_orders_make_no_sense)
{
    Wire__Assignment *sound = assignment_for("root/x.npy");
    start_worker();
    Wire__Order order = WIRE__ORDER__INIT;
    order.plan = PLAN_SAVE;
    End *end = end_dial(worker_port, 60);
    link_send_control(end->link, CONTROL_ASSIGNMENT, 0, &sound->base);
    AWAIT(end->control_counts[CONTROL_READY]);
    link_send_control(end->link, CONTROL_ORDER, 0, &order.base);
    AWAIT(!link_status(end->link).is_connected);
    end_close(end);
    cr_assert_str_eq(answer_to(sound), "ready");
    stop_worker();
}

Test(assignment, changed_bytes_are_refused_or_still_make_a_safe_plan)
{
    const Wire__Assignment *sound = assignment_for("root/x.npy");
    size_t size = wire__assignment__get_packed_size(sound);
    uint8_t *bytes = arena_new(test_arena(), uint8_t, size);
    const char *root = scratch_path("root");
    int refused = 0;
    for (uint64_t seed = 0; seed < 3000; seed++) {
        wire__assignment__pack(sound, bytes);
        bytes[random_below(seed, 0, size)] ^= (uint8_t)(1 << random_below(seed, 1, 7));
        Arena arena = {0};
        RankAssignment assigned = {0};
        Error error = {0};
        const Wire__Assignment *spoilt = unpack_into(&arena, &wire__assignment__descriptor, bytes, size);
        if (spoilt && !rank_assignment_open(&assigned, spoilt, 1, 2, root, &error))
            refused += error.status && *error.message;
        rank_assignment_close(&assigned);
        arena_free(&arena);
    }
    cr_assert_gt(refused, 300);
}
