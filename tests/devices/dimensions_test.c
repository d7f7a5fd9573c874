/* The ops' `dimensions` and `narrow` rules: on every label that may be split, the members' nodes together
 * give what the whole node gives. */
#include "graph/sharding/dimensions.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "graph/decompose.h"
#include "graph/operands.h"
#include "tests/devices/reference.h"
#include "tests/devices/runner.h"
#include "tests/support/scratch.h"

/* One node of a trial, split on one label. */
typedef struct {
    Arena *arena;
    const Trial *trial;
    double **values; /* of the whole trial, after it has run */
    const Node *node;
    Dimensions dimensions;
    int label, members;
    int64_t units;
    const char *title;
} SplitNode;

static int dim_with(const OperandDimensions *operand, int label)
{
    for (int dim = 0; dim < MAX_RANK; dim++)
        if (operand->labels[dim] == label)
            return dim;
    return NONE;
}

static Sharding sharding_of(const SplitNode *split, const OperandDimensions *operand)
{
    int dim = dim_with(operand, split->label);
    Cut cut = operand->sectioned_dim == dim ? operand->layout : (Cut){0};
    cut.units = split->units;
    return dim == NONE ? (Sharding){0} : (Sharding){SPREAD_SPLIT, split->members, dim, .cut = cut};
}

/* Where element `index` of a member's piece lies in the whole. */
static int64_t index_in_whole(Sharding sharding, Shape whole, int member, int64_t index)
{
    if (sharding.spread != SPREAD_SPLIT)
        return index;
    int64_t inner = shape_product(whole, sharding.dim + 1, whole.rank);
    int64_t size = member_shape(sharding, whole, member).dims[sharding.dim], at = index / inner % size;
    IndexRanges ranges = member_ranges(sharding, whole, member);
    const IndexRange *range = ranges.items;
    for (; at >= range->count; range++)
        at -= range->count;
    return (index / inner / size * whole.dims[sharding.dim] + range->begin + at) * inner + index % inner;
}

static ValueId add_piece(const SplitNode *split, Trial *piece, ValueId id, Sharding sharding, int member,
                         bool is_read)
{
    Value value = split->trial->block.values.items[id];
    Shape whole = value.shape;
    value.shape = member_shape(sharding, whole, member);
    ValueId own = block_add_value(&piece->block, value);
    const double *from = split->trial->start[id] ? split->trial->start[id] : split->values[id];
    piece->start[own] = arena_new(split->arena, double, shape_elements(value.shape));
    for (int64_t k = 0; is_read && k < shape_elements(value.shape); k++)
        piece->start[own][k] = from[index_in_whole(sharding, whole, member, k)];
    return own;
}

/* The member's node is the trial's last. */
static Trial member_trial(const SplitNode *split, int member)
{
    const Node *whole = split->node;
    Trial piece = {.block.arena = split->arena,
                   .is_training = split->trial->is_training,
                   .start = arena_new(split->arena, double *, 2 * MAX_OPERANDS)};
    Node node = *whole;
    node.in = node.out = NO_VALUES;
    for (int k = 0; k < whole->in.count; k++) {
        Sharding sharding = sharding_of(split, &split->dimensions.in[k]);
        if (!member || sharding.spread || !split->dimensions.in[k].is_addend)
            vec_push(split->arena, &node.in,
                     add_piece(split, &piece, whole->in.items[k], sharding, member, true));
    }
    for (int k = 0; k < whole->out.count; k++) {
        int changed = ints_find(whole->in, whole->out.items[k]);
        Sharding sharding = sharding_of(split, &split->dimensions.out[k]);
        vec_push(split->arena, &node.out,
                 changed != NONE ? node.in.items[changed]
                                 : add_piece(split, &piece, whole->out.items[k], sharding, member, false));
    }
    Builder builder = builder_make(&piece.block, NULL);
    builder.source = node;
    if (node.op->narrow)
        node.op->narrow(
            &builder, &node,
            &(Narrowing){split->label, split->units, member_units(split->units, split->members, member)});
    block_add_node(&piece.block, node);
    vec_each (const Node, part, piece.block.nodes) {
        Label fault;
        if (part->op->signature && !node_is_sound(&piece.block, part, &fault))
            cr_assert_fail("%s: %s %s", split->title, part->op->name, fault.text);
    }
    return piece;
}

static void join_result(const SplitNode *split, int result, int member, const double *own, double *joined)
{
    static const DfrunOpcode joins[] = {
        [DFRUN_REDUCE_SUM] = DFRUN_ADD, [DFRUN_REDUCE_MAX] = DFRUN_MAX, [DFRUN_REDUCE_MIN] = DFRUN_MIN};
    const OperandDimensions *operand = &split->dimensions.out[result];
    Sharding sharding = sharding_of(split, operand);
    Shape whole = node_output(&split->trial->block, split->node, result)->shape;
    bool is_term = member && !sharding.spread && !operand->is_addend;
    DfrunOpcode join = joins[split->dimensions.labels[split->label].operation];
    for (int64_t k = 0, count = shape_elements(member_shape(sharding, whole, member)); k < count; k++) {
        double *at = &joined[index_in_whole(sharding, whole, member, k)];
        *at = is_term ? instruction_evaluate(join, *at, own[k], 0) : own[k];
    }
}

static void check_split(const SplitNode *split)
{
    const Block *block = &split->trial->block;
    IntVec out = split->node->out;
    double **joined = arena_new(split->arena, double *, block->values.count);
    vec_each (const int, id, out)
        joined[*id] = arena_new(split->arena, double, shape_elements(block->values.items[*id].shape));
    for (int member = 0; member < split->members && member_units(split->units, split->members, member).count;
         member++) {
        Trial piece = member_trial(split, member);
        double **values = run_reference(split->arena, &piece);
        for (int k = 0; k < out.count; k++)
            join_result(split, k, member, values[vec_last(piece.block.nodes).out.items[k]],
                        joined[out.items[k]]);
    }
    expect_close(split->trial, joined, split->values, 1e-7, split->title);
}

/* The most units into which the label can be cut; 0 if it cannot be, or no operand has it. */
static int64_t finest_units(const Dimensions *dimensions, int label)
{
    const Node *node = dimensions->node;
    for (int k = 0; k < node->in.count + node->out.count && !dimensions->labels[label].obstacle; k++) {
        bool is_input = k < node->in.count;
        int index = is_input ? k : k - node->in.count;
        int dim = dim_with(&(is_input ? dimensions->in : dimensions->out)[index], label);
        if (dim != NONE && dimensions->labels[label].units)
            return dimensions->labels[label].units;
        if (dim != NONE)
            return (is_input ? node_input : node_output)(dimensions->block, node, index)->shape.dims[dim];
    }
    return 0;
}

/* Three members, which leaves one out of two units; and two, with half as many units where that can be. */
static void check_trial(Arena *arena, const Trial *trial, const char *net, Map *split_ops)
{
    SplitNode split = {arena, trial, .values = run_reference(arena, trial)};
    vec_each (const Node, node, trial->block.nodes) {
        split.node = node;
        split.dimensions = node_dimensions(arena, &trial->block, node);
        for (split.label = ROWS_LABEL + 1; split.label < MAX_LABELS; split.label++) {
            split.units = finest_units(&split.dimensions, split.label);
            for (split.members = 3; split.units > 1 && split.members > 1; split.members--) {
                split.title = arena_printf(arena, "%s: %s on label %d among %d", net, node->op->name,
                                           split.label, split.members);
                check_split(&split);
                map_put(test_arena(), split_ops, node->op->name, true);
                split.units /= split.units % 2 ? 1 : 2;
            }
        }
    }
}

static bool is_another(const Block *block, const Node *node, const void *kept)
{
    (void)block;
    return node->op != kept;
}

/* As a back end with the fewest kernels gets it, and one for `kept` unless that is NULL. */
static Trial decomposed(Arena *arena, const Trial *trial, const Op *kept)
{
    Trial parts = *trial;
    parts.block = (Block){.arena = arena};
    vec_each (const Value, value, trial->block.values)
        block_add_value(&parts.block, *value);
    Builder builder = builder_make(&parts.block, NULL);
    builder.is_training = trial->is_training;
    vec_each (const Node, node, trial->block.nodes)
        emit_or_decompose(&builder, *node, is_another, kept);
    parts.start = arena_new(arena, double *, parts.block.values.count);
    memcpy(parts.start, trial->start, (size_t)trial->block.values.count * sizeof *parts.start);
    return parts;
}

/* The others are there for the sizes of kernels' tiles. */
static bool is_small(const Trial *trial)
{
    double flops = 0;
    vec_each (const Node, node, trial->block.nodes)
        flops += node->op->role == ROLE_ENGINE ? 0 : node_flops(&trial->block, node);
    vec_each (const Value, value, trial->block.values)
        if (shape_elements(value->shape) > 2000)
            return false;
    return flops < 1e5;
}

static void check_case(const Case *source, Map *split_ops)
{
    for (Form form = FORM_EVALUATION; form <= FORM_GRADIENTS; form++) {
        Arena arena = {0};
        Trial trial = make_trial(&arena, source, form);
        if (is_small(&trial)) {
            Trial parts = decomposed(&arena, &trial, NULL);
            check_trial(&arena, &trial, source->net, split_ops);
            check_trial(&arena, &parts, source->net, split_ops);
            if (strstr(source->net, "rope")) {
                parts = decomposed(&arena, &trial, &op_rotate_halves);
                check_trial(&arena, &parts, source->net, split_ops);
            }
        }
        arena_free(&arena);
    }
}

#define THREE(q, k) "q: input shape=2,3," q "; k: input shape=2,3," k "; v: input shape=2,3," k "; "

static const Case split_cases[] = {
    {"input shape=2,3,48; attention num_heads=8 num_kv_heads=4 causal=1"},
    {"input shape=2,3,30; attention num_heads=5"},
    {THREE("10", "2") "attention q k v num_heads=5 num_kv_heads=1"},
    {THREE("12", "6") "s: input shape=2,3 classes=3; attention q k v s num_heads=6 num_kv_heads=3"},
    {"input shape=2,3,20; rope head_dim=4; reshape shape=3,5,4; rms_norm; flatten start_dim=2"},
    {"x: input shape=2,3,12; a: slice x dim=2 end=4; b: slice x dim=2 start=8; mul a b"},
    {"input shape=2,6,5,4; conv2d out_channels=12 kernel_size=3 groups=6; group_norm num_groups=4"},
    {"input shape=2,5,3,4; conv_transpose2d out_channels=7 kernel_size=2; batch_norm; global_avg_pool"},
    {"input shape=2,5,3,4; batch_norm; upsample scale_factor=2; avg_pool2d kernel_size=2", .is_frozen = true},
    {"input shape=3,4,5; dropout p=0.4", .first_row = 2},
    {"input shape=3,4 classes=7; embedding embedding_dim=5; positional_embedding"},
    {"x: input shape=3,4,5; formula x = x * i2 + i1 - i0", .first_row = 2},
};

Test(dimensions, members_together_give_the_whole_result)
{
    Map split_ops = {0};
    for (int k = 0; k < case_count + COUNT_OF(split_cases); k++)
        check_case(k < case_count ? &cases[k] : &split_cases[k - case_count], &split_ops);
    for (const Op *const *op = all_ops; op < all_ops + op_count; op++) {
        bool is_gathered = strstr((*op)->name, "cross_entropy") || *op == &op_accuracy;
        cr_expect(!(*op)->dimensions || is_gathered || map_get(&split_ops, (*op)->name) != NONE,
                  "no small case splits %s", (*op)->name);
    }
}

/* On the CPU, since the reference makes a NaN of a logit of -inf. */
Test(dimensions, losses_in_parts_agree_with_their_kernels)
{
    Device device = open_cpu(1, false);
    int compared = 0;
    for (const Case *source = cases; source < cases + case_count; source++) {
        for (Form form = FORM_EVALUATION; source->is_shared && form <= FORM_GRADIENTS; form++, compared++) {
            Case plain = *source;
            plain.is_shared = false;
            Trial parts = make_trial(test_arena(), source, form),
                  whole = make_trial(test_arena(), &plain, form);
            cr_assert_gt(parts.block.nodes.count, whole.block.nodes.count, "%s stays whole", source->net);
            double **got = run_trial(test_arena(), &device, &parts).values;
            double **expected = run_trial(test_arena(), &device, &whole).values;
            double **moved = arena_new(test_arena(), double *, whole.block.values.count);
            moved[whole.result] = got[parts.result];
            if (whole.gradients[0] != NONE)
                moved[whole.gradients[0]] = got[parts.gradients[0]];
            expect_close(&whole, moved, expected, 1e-6, source->net);
        }
    }
    device_close(&device);
    cr_assert_gt(compared, 0);
}
