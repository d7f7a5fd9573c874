/* Small files that would grow without bound, and the largest that are still allowed. */
#include "parser/limits.h"

#include <string.h>

#include "tests/parser/models.h"

/* `count` times the piece, with '#' as the number of the copy from 1, and '<' as the number before it. */
static const char *copies(const char *piece, int count)
{
    Text text = {0};
    for (int k = 1; k <= count; k++)
        for (const char *at = piece; *at; at++)
            if (*at == '#' || *at == '<')
                text_printf(&text, "%d", k - (*at == '<'));
            else
                text_append(&text, at, 1);
    const char *kept = arena_string(test_arena(), text_string(&text));
    text_free(&text);
    return kept;
}

#define TEXT(...) arena_printf(test_arena(), __VA_ARGS__)

static void assert_refused(const char *text, const char *reason)
{
    const char *error = read_model_text(text, NO_OVERRIDES).error;
    assert_contains(error, reason);
    assert_contains(error, "limit");
}

static const char *nested_lists(int depth)
{
    return TEXT(SMALL_MODEL "x-deep: %s%s", copies("[", depth), copies("]", depth));
}

Test(limits, yaml_nesting)
{
    cr_assert(good_model(nested_lists(MAX_NESTING - 1)).net);
    assert_refused(nested_lists(MAX_NESTING), "nest deeper");
    assert_refused(nested_lists(100000), "nest deeper");
    assert_refused(TEXT(SMALL_MODEL "x-0: &a0 1\n%s", copies("x-#: &a# [*a<]\n", 70)), "nest deeper");
    assert_refused(SMALL_MODEL "x-loop: &a [*a]", "inside its own anchor");
}

Test(limits, aliases_count_as_what_they_stand_for)
{
    assert_refused(TEXT(SMALL_MODEL "x-0: &a0 1\n%s", copies("x-#: &a# [*a<, *a<]\n", 30)), "YAML nodes");
}

Test(limits, file_size)
{
    char *text = arena_new(test_arena(), char, MAX_FILE_BYTES + 2);
    memset(text, ' ', MAX_FILE_BYTES + 1);
    assert_refused(text, "16");
    assert_contains(read_model_file(scratch_text("large.yaml", text), NO_OVERRIDES).error, "limit");
}

Test(limits, expression_nesting)
{
    const char *frame = SMALL_MODEL "train:\n  seed: @";
    const char *deepest = TEXT("%s7%s", copies("(", MAX_NESTING), copies(")", MAX_NESTING));
    cr_assert_eq(good_model(framed(frame, deepest)).model->recipe.seed, 7);
    assert_refused(framed(frame, TEXT("(%s)", deepest)), "nests deeper");
    assert_refused(framed(frame, TEXT("%s1", copies("+", 10000))), "nests deeper");
    assert_refused(framed(frame, TEXT("%s1", copies("1 ** ", 10000))), "nests deeper");
}

Test(limits, chains_of_vars)
{
    const char *doubling = copies("  v#: $v< + $v<\n", 50);
    cr_assert_eq(
        good_model(TEXT(SMALL_MODEL "vars:\n  v0: 1\n%strain: {seed: $v50}", doubling)).model->recipe.seed,
        (uint64_t)1 << 50);
    assert_refused(TEXT(SMALL_MODEL "vars:\n  v0: 1\n%sname: $v50", doubling), "grows past");
    assert_refused(TEXT(SMALL_MODEL "vars:\n  v0: 1\n%sname: $v999", copies("  v#: $v<\n", 999)),
                   "nest deeper");
}

static const char *nested_blocks(const char *innermost, const char *each, int depth)
{
    return TEXT(INPUTS "net: b%d\nblocks:\n  b0: {net: [%s]}\n%s", depth - 1, innermost,
                copies(each, depth - 1));
}

Test(limits, block_nesting)
{
    cr_assert(good_model(nested_blocks("relu", "  b#: {net: [b<]}\n", MAX_NESTING)).net);
    assert_refused(nested_blocks("relu", "  b#: {net: [b<]}\n", MAX_NESTING + 1), "blocks nest deeper");
}

Test(limits, blocks_that_multiply_without_making_an_op)
{
    assert_refused(nested_blocks("{op: relu, if: false}", "  b#: {net: [b<, b<]}\n", 40), "grows past");
}

Test(limits, include_nesting)
{
    for (int k = 0; k <= MAX_NESTING; k++)
        scratch_text(TEXT("%d.yaml", k), TEXT(SMALL_MODEL "include: %d.yaml", k + 1));
    scratch_text(TEXT("%d.yaml", MAX_NESTING + 1), "blocks: {}");
    cr_assert(read_model_file(scratch_path("1.yaml"), NO_OVERRIDES).net);
    assert_contains(read_model_file(scratch_path("0.yaml"), NO_OVERRIDES).error, "includes nest deeper");
}

Test(limits, ops)
{
    const Net *net = good_model(INPUTS "net: [{op: relu, repeat: 100_000}]").net;
    cr_assert_eq(net->block.nodes.count, net->input_count + MAX_OPS);
    assert_refused(INPUTS "net: [{op: relu, repeat: 100_000}, tanh]", "100,000 ops");
    assert_refused(INPUTS "net: [{op: relu, repeat: 1e15}]", "'repeat' must be at most 100000");
}

Test(limits, shapes_and_names)
{
    cr_assert(good_model("inputs: {x: {shape: [1, 1, 1, 1, 1, 1, 1]}}\nnet: relu").net);
    assert_refused("inputs: {x: {shape: [1, 1, 1, 1, 1, 1, 1, 1]}}\nnet: relu", "8 dimensions");
    assert_refused("inputs: {x: {shape: [1e9, 1e9, 1e9]}}\nnet: relu", "a sample of shape");
    assert_refused(TEXT(INPUTS "net: {op: relu, name: %s}", copies("n", MAX_NAME_BYTES + 1)),
                   "name is longer");
}
