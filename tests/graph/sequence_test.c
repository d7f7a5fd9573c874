/* Embeddings, layer norms and attention: what they refuse, how they start, and what they cost. The shapes
 * that they give are in ops_test.c. */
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
        {"attention num_heads=1", "[3,4] [3,4] [3,4] [3,4]", "at most 3 inputs"},
        {"attention num_heads=1", "[3,4] [2,5] [2,5]", "needs q [T, D], k [S, D] and v [S, D]"},
        {"attention num_heads=1", "[3,4] [2,4] [3,4]", "needs q [T, D], k [S, D] and v [S, D]"},
        {"attention num_heads=1", "[3,4] p[3,4] [3,4]", "the parameter 'b' cannot feed attention"},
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
    };
    enum { FLOPS_PER_PAIR = 2 * 2 * 4 }; /* two products over four features */
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Error error;
        const Net *net = try_op(cases[k].call, cases[k].operands, &error);
        cr_expect_eq(node_flops(&net->block, &vec_last(net->block.nodes)),
                     ROWS * FLOPS_PER_PAIR * cases[k].pairs, "%s of %s", cases[k].call, cases[k].operands);
    }
}
