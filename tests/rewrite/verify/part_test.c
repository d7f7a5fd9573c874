#include "graph/part.h"

#include "rewrite/verify/verify.h"
#include "tests/plans/mutation.h"

static Design design;
static Parts parts;

static void make_parts(void)
{
    design = every_op("optimizer: {type: adam}, microbatches: 2", "devices: [0/cpu, 1/cpu:0, 1/cpu:1]");
    parts = parts_of(design, 1);
}

TestSuite(parts, .init = make_parts, .timeout = 120);

/* Then starts afresh. */
static void assert_refused(const char *reason)
{
    Error error;
    cr_assert_not(parts_are_safe(design, parts, 1, &error), "should say: %s", reason);
    cr_assert_eq(error.status, STATUS_DEVICE);
    assert_contains(error.message, reason);
    make_parts();
}

static Node *training_node(const Op *op)
{
    return find_node(parts.of[PLAN_TRAIN], op, 1);
}

static void set_attribute(Node *node, const char *name, double number)
{
    Setting *settings =
        arena_copy(test_arena(), node->settings, (size_t)node->op->attribute_count * sizeof *settings);
    op_set_number(test_arena(), node->op, settings, name, number);
    node->settings = settings;
}

static Value *first_state(PlanKind kind)
{
    Value *value = parts.of[kind]->block.values.items;
    while (value->slot == NONE)
        value++;
    return value;
}

Test(parts, hold_a_ranks_nodes_in_order_with_the_same_operands)
{
    const Plan *whole = training_plan(design), *part = parts.of[PLAN_TRAIN];
    const Node *own = part->block.nodes.items;
    vec_each (const Node, node, whole->block.nodes) {
        if (node_rank(whole, node) != 1)
            continue;
        cr_assert(own->op == node->op && own->channel == node->channel &&
                  own->after.count == node->after.count);
        for (int k = 0; k < node->in.count; k++)
            cr_assert_str_eq(node_input(&part->block, own, k)->name,
                             node_input(&whole->block, node, k)->name);
        own++;
    }
    cr_assert_eq(own - part->block.nodes.items, part->block.nodes.count);
    cr_assert_lt(part->block.values.count, whole->block.values.count);
    cr_assert_null(part->reasons);
}

Test(parts, of_real_plans_are_accepted)
{
    static const char *const placements[] = {"ranks: 3", "ranks: 3, strategy: pipeline",
                                             "devices: [0/cpu, 2/cpu]",
                                             "ranks: 3, pin: {second: [2/cpu:1, 1/cpu], logits: 2/cpu}"};
    for (int k = 0; k < COUNT_OF(placements); k++) {
        design = every_op("clip_grad_norm: 1, microbatches: 3", placements[k]);
        for (int rank = 1; rank < 3; rank++) {
            Error error;
            parts = parts_of(design, rank);
            parts.of[PLAN_PREDICT] =
                plan_part(test_arena(), plan_at(design, PLAN_PREDICT, STAGE_FINAL), rank);
            cr_expect(parts_are_safe(design, parts, rank, &error), "%s: %s", placements[k], error.message);
        }
    }
}

Test(parts, must_be_one_ranks_parts_of_one_run)
{
    parts = (Parts){0};
    assert_refused("was sent no plan");
    parts.of[PLAN_EVAL] = parts.of[PLAN_TRAIN];
    assert_refused("of another kind");
    parts.of[PLAN_SAVE]->places.count--;
    assert_refused("names other ranks or devices");
    parts.of[PLAN_TRAIN] = training_plan(design);
    assert_refused("is on none of the devices");
    parts.of[PLAN_TRAIN]->places.items[2].index = 0;
    assert_refused("listed twice");
}

Test(parts, may_ask_only_for_data_that_exists)
{
    set_attribute(training_node(&op_input), "index", 4);
    assert_refused("an input that the data does not have");
    set_attribute(training_node(&op_input), "index", 2);
    assert_refused("type and shape of the input 'amount'");
    training_node(&op_input)->first_row = 11;
    assert_refused("rows outside the batch");
    training_node(&op_input)->first_row = -1;
    assert_refused("first row");
}

Test(parts, may_not_call_the_host)
{
    Node *input = find_node(parts.of[PLAN_LOAD], &op_recv, 1);
    input->op = &op_input;
    input->settings = op_default_settings(test_arena(), &op_input);
    set_attribute(input, "from", FEED_STATE);
    assert_refused("only rank 0");
    Node *output = find_node(parts.of[PLAN_SAVE], &op_send, 1);
    output->op = &op_output;
    output->settings = op_default_settings(test_arena(), &op_output);
    set_attribute(output, "to", RESULT_STATE);
    assert_refused("only rank 0");
}

static void set_list(Node *node, const char *name, const double *numbers, int count)
{
    op_set(test_arena(), node->op, (Setting *)node->settings, name, numbers, count);
}

Test(parts, may_draw_only_sound_pieces)
{
    static const double wrong[][6] = {
        {8, 0, 0, 2, 4, 2},      /* more in the runs than the member has */
        {8, 4, 0, 2, 7, 2},      /* past the stride */
        {8, 4, 4, 2, 0, 2},      /* out of order */
        {8, 4, 0, 0, 4, 2},      /* empty */
        {0x1p53, 4, 0, 2, 4, 2}, /* past any tensor */
    };
    Node *input = find_node(parts.of[PLAN_LOAD], &op_recv, 1);
    input->op = &op_input;
    input->settings = op_default_settings(test_arena(), &op_input);
    set_attribute(input, "from", FEED_STATE);
    set_attribute(input, "offset", 16);
    set_list(input, "key", (double[]){1, 2}, 2);
    set_list(input, "strides", (double[]){8, 4}, 2);
    set_list(input, "runs", (double[]){0, 2, 4, 2}, 4);
    Error refusal;
    cr_assert(parts_are_safe(design, parts, 1, &refusal), "%s", refusal.message);
    for (int k = 0; k < COUNT_OF(wrong); k++) {
        set_list(input, "strides", wrong[k], 2);
        set_list(input, "runs", wrong[k] + 2, 4);
        cr_expect(!parts_are_safe(design, parts, 1, &refusal), "case %d", k);
    }
}

Test(parts, need_channels_of_their_own_to_other_ranks)
{
    training_node(&op_send)->channel = training_node(&op_recv)->channel;
    assert_refused("no channel of its own");
    training_node(&op_send)->channel = MAX_CHANNELS;
    assert_refused("no channel of its own");
    training_node(&op_recv)->peer = 1;
    assert_refused("no other rank");
    training_node(&op_recv)->peer = 2;
    assert_refused("no other rank");
}

Test(parts, must_agree_on_their_slots)
{
    first_state(PLAN_LOAD)->slot = MAX_SLOTS;
    assert_refused("past the limit");
    first_state(PLAN_LOAD)->slot =
        node_input(&parts.of[PLAN_TRAIN]->block, training_node(&op_linear), 1)->slot;
    assert_refused("cannot share a slot with 'logits.weight");
    block_add_value(&parts.of[PLAN_EVAL]->block, *first_state(PLAN_EVAL));
    assert_refused("of the eval plan");
}

Test(parts, may_not_hold_what_no_device_runs)
{
    training_node(&op_identity)->op = &op_join_rows;
    assert_refused("has no place in a final plan");
}

Test(parts, may_give_a_relu_only_one_gradient)
{
    Node *gradient = training_node(&op_relu_grad);
    gradient->in.items[0] = gradient->in.items[1];
    assert_refused("a relu whose gradient it is not");

    Node *second = training_node(&op_relu_grad), *first = training_node(&op_relu_grad);
    do
        second++;
    while (second->op != &op_relu_grad || second->place != first->place);
    second->in.items[1] = first->in.items[1];
    assert_refused("a relu whose gradient it is not");
}

Test(parts, may_not_be_so_large_that_sizes_overflow)
{
    Value huge = value_make("huge", TYPE_F64, VALUE_WHOLE, SHAPE(MAX_ELEMENTS));
    huge.place = 1;
    for (int k = 0; k < 64; k++)
        block_add_value(&parts.of[PLAN_EVAL]->block, huge);
    assert_refused("past the limit");
}

static void make_bf16_parts(void)
{
    design = design_of("%s", read_whole("tests/rewrite/golden/bf16.yaml", NULL));
    parts = parts_of(design, 1);
    Error error;
    cr_assert(parts_are_safe(design, parts, 1, &error), "%s", error.message);
}

static Value *training_value(ValueId id)
{
    return &parts.of[PLAN_TRAIN]->block.values.items[id];
}

Test(parts, have_bf16_only_on_shipped_gpus)
{
    static const DeviceKind kinds[] = {DEVICE_CPU, DEVICE_FIRST_PLUGIN};
    for (int k = 0; k < COUNT_OF(kinds); k++) {
        make_bf16_parts();
        vec_last(parts.of[PLAN_TRAIN]->places) = (Place){1, kinds[k], 1};
        assert_refused("is bf16 on a device that does not know that type");
    }
}

Test(parts, have_bf16_only_in_activations_and_rounded_copies)
{
    make_bf16_parts();
    training_value(training_node(&op_linear_grad_weight)->out.items[0])->type = TYPE_BF16;
    assert_refused("neither a bf16 activation nor a weight");
    make_bf16_parts();
    training_value(training_node(&op_assign)->out.items[0])->kind = VALUE_ROWS;
    assert_refused("neither a bf16 activation nor a weight");
}

Test(parts, have_bf16_only_in_operands_that_take_it)
{
    make_bf16_parts();
    training_value(training_node(&op_linear)->in.items[2])->type = TYPE_BF16;
    assert_refused("does not have the operands float factor f32?");
    make_bf16_parts();
    training_value(training_node(&op_sgd_update)->in.items[1])->type = TYPE_BF16;
    assert_refused("does not have the operands f32 state");
    make_bf16_parts();
    training_value(training_node(&op_linear)->in.items[1])->type = TYPE_F16;
    assert_refused("has an operand of 16 bits that its device cannot take there");
    make_bf16_parts();
    training_value(training_node(&op_flatten)->out.items[0])->type = TYPE_F32;
    assert_refused("does not have the operands float/i32 -> same");
}

/* A frozen head of F16, which its loss absorbs, on a worker's CPU. */
static Node *make_absorbing_parts(void)
{
    design = design_of("inputs: {x: {shape: [5, 8]}, y: {shape: [5], classes: 2100}}\n"
                       "net: [{op: linear, out_features: 8}, {op: linear, name: head, out_features: 2100},\n"
                       "  {op: cross_entropy, in: [head, y]}]\n"
                       "train: {batch_size: 4, freeze: [head]}\n"
                       "placement: {ranks: 2}\n");
    vec_each (StateTensor, tensor, design.blueprint->net->state)
        tensor->stored_type = TYPE_F16;
    design = on_machines(design, 1);
    parts = parts_of(design, 1);
    Error error;
    cr_assert(parts_are_safe(design, parts, 1, &error), "%s", error.message);
    return training_node(&op_linear_cross_entropy_grad);
}

Test(parts, may_not_mislead_a_loss_that_makes_its_logits)
{
    static const char *const lies[] = {"transposed", "bias", "dim"};
    for (int k = 0; k < COUNT_OF(lies); k++) {
        set_attribute(make_absorbing_parts(), lies[k], k == 0);
        assert_refused("linear_cross_entropy_grad");
    }
    enum { WEIGHT = 2, INPUTS = 5, OUTPUTS = 2 };
    cr_assert_eq(training_value(make_absorbing_parts()->in.items[WEIGHT])->type, TYPE_F16);
    for (int k = 0; k < 2 * (INPUTS + OUTPUTS); k++) {
        const Node *node = make_absorbing_parts();
        int at = k / 2;
        Value *operand = training_value(at < INPUTS ? node->in.items[at] : node->out.items[at - INPUTS]);
        if (k % 2)
            operand->shape.dims[operand->shape.rank - 1]++;
        else
            operand->type = at == WEIGHT ? TYPE_F32 : TYPE_F16;
        Error error;
        cr_expect_not(parts_are_safe(design, parts, 1, &error), "damage %d", k);
    }
}

Test(parts, must_agree_on_the_type_in_a_slot)
{
    make_bf16_parts();
    vec_each (Value, value, parts.of[PLAN_LOAD]->block.values)
        if (value->type == TYPE_BF16)
            value->type = TYPE_F32;
    assert_refused("cannot share a slot with 'head.weight.rounded'");
}

static void expect_answers_for_mutants(void)
{
    enum { MUTANTS = 2000 };
    int refused = 0;
    for (uint64_t seed = 0; seed < MUTANTS; seed++) {
        Arena arena = {0};
        Parts mutant = copy_parts(&arena, parts, 1);
        for (uint64_t k = 0; k <= seed % 3; k++)
            mutate(&arena, mutant, 3 * seed + k);
        Error error = {0};
        if (!parts_are_safe(design, mutant, 1, &error)) {
            cr_assert(error.status == STATUS_DEVICE && *error.message, "seed %d", (int)seed);
            refused++;
        }
        arena_free(&arena);
    }
    cr_expect_gt(refused, MUTANTS / 2);
}

/* tests/engine runs the mutants that are accepted. */
Test(parts, that_are_damaged_at_random_get_an_answer)
{
    expect_answers_for_mutants();
    make_bf16_parts();
    expect_answers_for_mutants();
}
