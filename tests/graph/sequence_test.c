/* Embeddings, layer norms and attention: what they refuse, how they start, and what they cost. The shapes
 * that they give are in ops_test.c. */
#include "graph/decompose.h"
#include "graph/operands.h"
#include "tests/graph/nets.h"

Test(sequence_ops, say_why_they_refuse_their_inputs)
{
    static const struct {
        const char *call, *operands, *words;
    } cases[] = {
        {"embedding embedding_dim=4", "[3]", "'a' [3] holds floats"},
        {"embedding embedding_dim=4 num_embeddings=8", "9[3]", "9 classes, more than these 8 embeddings"},
        {"embedding embedding_dim=4", "9[1,1,1,1,1,1,1]", "limit of 7 dimensions"},
        {"positional_embedding", "[3]", "needs samples of [length, features]"},
        {"positional_embedding", "9[3,4]", "needs floats"},
        {"positional_embedding max_length=2", "[3,4]", "longer than these 2 positions"},
        {"layer_norm", "[]", "layer_norm needs at least one dimension"},
        {"rms_norm", "[]", "rms_norm needs at least one dimension"},
        {"attention num_heads=1", "[12]", "needs samples of [length, features]"},
        {"attention num_heads=1", "[3,8]", "cannot cut 'a' [3, 8] into q, k and v"},
        {"attention num_heads=3", "[3,12]", "3 heads cannot share 4 features"},
        {"attention num_heads=1", "[3,4] [3,4]", "or three"},
        {"attention num_heads=1", "[3,4] [3,4] [3,4] 2[3] 2[3]", "at most 4 inputs"},
        {"attention num_heads=1", "[3,4] [2,5] [2,5]", "needs q [T, D], k [S, D] and v [S, D]"},
        {"attention num_heads=1", "[3,4] [2,4] [3,4]", "needs q [T, D], k [S, D] and v [S, D]"},
        {"attention num_heads=1", "[3,4] p[3,4] [3,4]", "the parameter 'b' cannot feed attention"},
        {"attention num_heads=1", "9[3,12]", "needs floats, but 'a' holds classes"},
        {"attention num_heads=4 num_kv_heads=3", "[3,20]", "4 query heads cannot share 3 key heads"},
        {"attention num_heads=2 num_kv_heads=4", "[3,20]", "2 query heads cannot share 4 key heads"},
        {"attention num_heads=4 num_kv_heads=2", "[3,12]", "whose width is a multiple of 8"},
        {"attention num_heads=4", "[3,8] [3,4] [3,4]", "if k and v have fewer heads, give num_kv_heads"},
        {"attention num_heads=4 num_kv_heads=2", "[3,8] [3,8] [3,8]", "needs k and v of [S, 4]"},
        {"attention num_heads=4 num_kv_heads=2", "[3,8] [3,4] [2,4]", "needs k and v of [S, 4]"},
        {"attention num_heads=1", "[3,12] [3]", "'b' [3] holds floats; give that input 'classes'"},
        {"attention num_heads=1", "[3,4] [3,4] [3,4] [3]", "'d' [3] holds floats"},
        {"attention num_heads=1", "2[3] [3,12]", "list it last"},
        {"attention num_heads=1", "[3,4] [3,4] 2[3]", "or three"},
        {"attention num_heads=1", "[3,12] 2[4]", "give it the shape [3]"},
        {"attention num_heads=1", "[3,12] 2[3,1]", "give it the shape [3]"},
        {"attention num_heads=1", "[3,4] [2,4] [2,4] 2[3]", "segments need as many keys as queries"},
        {"attention num_heads=1", "[3,12] 16777217[3]", "past the limit of 2^24 segment ids"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Error error;
        cr_assert_null(try_op(cases[k].call, cases[k].operands, &error), "%s takes %s", cases[k].call,
                       cases[k].operands);
        cr_expect_eq(error.status, STATUS_USAGE);
        assert_contains(error.message, cases[k].words);
    }
}

static Init init_of(const Net *net, const char *name)
{
    return net->state.items[net_find_state(net, name)].init;
}

Test(sequence_ops, start_as_in_pytorch_and_turn_ids_into_floats)
{
    Net *net = net_with("9[3]");
    const Value *vectors =
        node_output(&net->block, add_call(net, call_of(net, "e", "embedding embedding_dim=4", "a")), 0);
    cr_expect(vectors->type == TYPE_F32 && !vectors->classes && vectors->input == NONE);
    add_call(net, call_of(net, "p", "positional_embedding", "e"));
    add_call(net, call_of(net, "l", "layer_norm", "p"));
    add_call(net, call_of(net, "r", "rms_norm", "l"));
    cr_expect(init_of(net, "e.weight").kind == INIT_NORMAL && init_of(net, "e.weight").scale == 1);
    cr_expect(init_of(net, "p.weight").kind == INIT_NORMAL && init_of(net, "p.weight").scale == 1);
    cr_expect(init_of(net, "l.weight").kind == INIT_ONES && init_of(net, "l.bias").kind == INIT_ZEROS);
    cr_expect_eq(init_of(net, "r.weight").kind, INIT_ONES);
}

Test(sequence_ops, attention_costs_only_the_pairs_that_the_mask_leaves)
{
    static const struct {
        const char *call, *operands;
        int pairs;
    } cases[] = {
        {"attention num_heads=2", "[3,12]", 3 * 3},
        {"attention num_heads=2 causal=1", "[3,12]", 1 + 2 + 3},
        {"attention num_heads=2 causal=1", "[3,4] [2,4] [2,4]", 1 + 2 + 2},
        {"attention num_heads=2 causal=1", "[2,4] [6,4] [6,4]", 1 + 2},
        {"attention num_heads=2 num_kv_heads=1", "[3,4] [2,2] [2,2]", 3 * 2},
        {"attention num_heads=2 num_kv_heads=1 causal=1", "[3,8] 2[3]", 1 + 2 + 3},
    };
    enum { FLOPS_PER_PAIR = 2 * 2 * 4 }; /* two products over four features */
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Error error;
        const Net *net = try_op(cases[k].call, cases[k].operands, &error);
        cr_expect_eq(node_flops(&net->block, &vec_last(net->block.nodes)),
                     ROWS * FLOPS_PER_PAIR * cases[k].pairs, "%s of %s", cases[k].call, cases[k].operands);
    }
}

/* The block of a plan that predicts with one node, which comes last. */
static Block planned(const char *call, const char *operands)
{
    Error error;
    const Net *net = try_op(call, operands, &error);
    cr_assert_not_null(net, "%s of %s: %s", call, operands, error.message);
    return decompose_net(test_arena(), net, NULL, false, NULL);
}

Test(sequence_ops, attention_keeps_its_name_only_without_groups_and_segments)
{
    static const struct {
        const char *call, *operands;
        const Op *op;
    } cases[] = {
        {"attention num_heads=4", "[3,24]", &op_attention},
        {"attention num_heads=4 num_kv_heads=4", "[3,8] [5,8] [5,8]", &op_attention},
        {"attention num_heads=4 num_kv_heads=2", "[3,16]", &op_grouped_attention},
        {"attention num_heads=4 num_kv_heads=1", "[3,8] [5,2] [5,2]", &op_grouped_attention},
        {"attention num_heads=4", "[3,24] 2[3]", &op_grouped_attention},
        {"attention num_heads=4", "[3,8] [3,8] [3,8] 2[3]", &op_grouped_attention},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Block block = planned(cases[k].call, cases[k].operands);
        Node node = vec_last(block.nodes);
        Label fault;
        cr_expect_eq(node.op, cases[k].op, "%s of %s", cases[k].call, cases[k].operands);
        cr_expect(shape_equal(node_output(&block, &node, 0)->shape, SHAPE(ROWS, 3, 8)));
        cr_expect(node_is_sound(&block, &node, &fault), "%s", fault.text);
        node.op = &op_attention;
        cr_expect_eq(node_is_sound(&block, &node, &fault), cases[k].op == &op_attention);
    }
}

Test(sequence_ops, attention_is_unsound_if_any_size_of_an_operand_is_off)
{
    static const char *const operands[] = {"[3,16] 2[3]", "[3,8] [5,4] [5,4]", "[3,8] [3,4] [3,4] 2[3]"};
    for (int k = 0; k < COUNT_OF(operands); k++) {
        Block block = planned("attention num_heads=4 num_kv_heads=2", operands[k]);
        Node node = vec_last(block.nodes);
        Builder builder = builder_make(&block, NULL);
        builder.source = node;
        node.op->train(&builder, &node);
        node.op->gradient(&builder, &node, new_gradient(&builder, node.out.items[0]), (ValueId[4]){0});
        for (const Node *made = &vec_last(block.nodes) - 1; made <= &vec_last(block.nodes); made++) {
            Label fault;
            cr_assert(node_is_sound(&block, made, &fault), "%s", fault.text);
            for (int at = 0; at < made->in.count + made->out.count; at++) {
                ValueId id = at < made->in.count ? made->in.items[at] : made->out.items[at - made->in.count];
                Shape *shape = &block.values.items[id].shape;
                for (int dim = 0; dim < shape->rank; dim++) {
                    shape->dims[dim]--;
                    cr_expect_not(node_is_sound(&block, made, &fault), "%s of %s, operand %d, dimension %d",
                                  made->op->name, operands[k], at, dim);
                    shape->dims[dim]++;
                }
            }
        }
    }
}
