/* The references are what back ends are judged by, so they are checked first. */
#include "tests/devices/reference.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "base/map.h"
#include "base/random.h"
#include "graph/decompose.h"
#include "tests/devices/notation.h"
#include "tests/devices/runner.h"
#include "tests/support/scratch.h"

/* The loss, or Σ dy · y: the number whose gradients the trial computes. */
static double objective(const Trial *trial, const Trial *forward)
{
    Arena arena = {0};
    const double *result = run_reference(&arena, forward)[trial->result];
    double sum = 0;
    for (int64_t k = 0; trial->dy != NONE && k < shape_elements(trial->block.values.items[trial->dy].shape);
         k++)
        sum += result[k] * trial->start[trial->dy][k];
    const Node *loss = &forward->block.nodes.items[forward->block.nodes.count - 1];
    if (trial->dy == NONE && result[1] != 0)
        sum = node_number(loss, "weight") * result[0] / result[1];
    arena_free(&arena);
    return sum;
}

static double direction_at(int64_t index)
{
    return random_normal(7, (uint64_t)index);
}

static void move_along_direction(const Trial *trial, ValueId id, double distance)
{
    for (int64_t k = 0; k < shape_elements(trial->block.values.items[id].shape); k++)
        trial->start[id][k] += direction_at(k) * distance;
}

/* Central differences along one random direction, which tests all of the tensor's gradient at once. */
static void check_gradient(const Trial *trial, ValueId id, const double *gradient, const char *title)
{
    const double step = 1e-7;
    Trial forward = *trial;
    while (ints_find(vec_last(forward.block.nodes).out, trial->result) == NONE)
        forward.block.nodes.count--;
    const Value *value = &trial->block.values.items[id];
    double claimed = 0, size = 0;
    for (int64_t k = 0; k < shape_elements(value->shape); k++) {
        claimed += direction_at(k) * gradient[k];
        size += gradient[k] * gradient[k];
    }
    move_along_direction(trial, id, step);
    double above = objective(trial, &forward);
    move_along_direction(trial, id, -2 * step);
    double below = objective(trial, &forward);
    move_along_direction(trial, id, step);
    double measured = (above - below) / (2 * step);
    cr_expect_float_eq(claimed, measured, 1e-4 * (1 + sqrt(size)), "%s: the slope along %s is %g, not %g",
                       title, value->name, measured, claimed);
}

Test(reference, gradients_match_finite_differences)
{
    for (const Case *source = cases; source < cases + case_count; source++) {
        /* Σx² loses the digits that so small a step would change. */
        if (source->is_at_kinks || strstr(source->net, "mean="))
            continue;
        Arena arena = {0};
        Trial trial = make_trial(&arena, source, FORM_GRADIENTS);
        double **values = run_reference(&arena, &trial);
        for (ValueId id = 0; id < trial.block.values.count; id++)
            if (trial.gradients[id] != NONE)
                check_gradient(&trial, id, values[trial.gradients[id]], source->net);
        arena_free(&arena);
    }
}

/* Plugins and the exporter rely on decompositions that the shipped back ends never run. */
Test(reference, agrees_with_the_decomposition_where_an_op_has_both)
{
    int compared = 0;
    for (const Case *source = cases; source < cases + case_count; source++) {
        Arena arena = {0};
        Trial trial = make_trial(&arena, source, FORM_GRADIENTS);
        bool has_both = false;
        vec_each (const Node, node, trial.block.nodes)
            has_both = has_both || (node->op->decompose && node_decomposes(node) && reference_of(node->op));
        if (has_both)
            expect_close(&trial, run_decomposed_reference(&arena, &trial), run_reference(&arena, &trial),
                         1e-9, source->net);
        compared += has_both;
        arena_free(&arena);
    }
    cr_assert_gt(compared, 0);
}

static void expect_known(const Case *source, const char *what, const char *text, const double *got,
                         int64_t count)
{
    Setting known = read_case_numbers(test_arena(), text);
    cr_assert_eq(known.count, count, "%s: its %s has %d elements, not %d", source->net, what, (int)count,
                 known.count);
    for (int k = 0; k < known.count; k++) {
        double expected = known.numbers[k];
        bool is_close = isfinite(expected) ? fabs(got[k] - expected) <= 1e-6 + 1e-5 * fabs(expected)
                                           : got[k] == expected || (isnan(got[k]) && isnan(expected));
        cr_expect(is_close, "%s: element %d of its %s is %.7g, not %.7g", source->net, k, what, got[k],
                  expected);
    }
}

static int64_t count_elements(const Trial *trial, ValueId id)
{
    return shape_elements(trial->block.values.items[id].shape);
}

static void check_known_result(const Case *source)
{
    Trial trial = make_trial(test_arena(), source, FORM_EVALUATION);
    const double *result = run_reference(test_arena(), &trial)[trial.result];
    if (value_is_sum(&trial.block.values.items[trial.result]))
        expect_known(source, "mean", source->result, &(double){result[0] / result[1]}, 1);
    else
        expect_known(source, "result", source->result, result, count_elements(&trial, trial.result));
}

static void check_known_gradient(const Case *source)
{
    Trial trial = make_trial(test_arena(), source, FORM_GRADIENTS);
    for (int64_t k = 0; trial.dy != NONE && k < count_elements(&trial, trial.dy); k++)
        trial.start[trial.dy][k] = 1;
    cr_assert_neq(trial.gradients[0], NONE, "%s has no gradient", source->net);
    expect_known(source, "gradient", source->gradient,
                 run_reference(test_arena(), &trial)[trial.gradients[0]], count_elements(&trial, 0));
}

Test(cases, have_their_known_values)
{
    for (const Case *source = cases; source < cases + case_count; source++) {
        if (source->result)
            check_known_result(source);
        if (source->gradient)
            check_known_gradient(source);
    }
}

/* Nothing else says what such an op means, since its formula or decomposition is also its reference. */
Test(cases, know_values_of_every_formula_and_decomposition)
{
    Map known = {0};
    for (const Case *source = cases; source < cases + case_count; source++)
        if (source->result)
            map_put(test_arena(), &known,
                    vec_last(read_case_net(test_arena(), source->net).net->block.nodes).op->name, true);
    for (const Op *const *op = all_ops; op < all_ops + op_count; op++)
        if (op_is_public(*op) && ((*op)->formula || (*op)->decompose) && !(*op)->splits_in_parts)
            cr_expect(map_get(&known, (*op)->name) != NONE,
                      "tests/devices/cases.c needs a case that ends in %s and has a `.result`", (*op)->name);
}

Test(cases, reach_every_op)
{
    /* Every trial loads and saves its state with `assign`. */
    Map reached = {0};
    map_put(test_arena(), &reached, op_assign.name, true);
    /* Its reference is a whole net without a cache, in tests/run/generate/decoder_test.c. */
    map_put(test_arena(), &reached, op_cached_attention.name, true);
    for (int k = 0; k < case_count * FORM_COUNT; k++) {
        Arena arena = {0};
        const Case *source = &cases[k / FORM_COUNT];
        Trial trial = make_trial(&arena, source, k % FORM_COUNT);
        const Net *net = read_case_net(&arena, source->net).net;
        vec_each (const Node, node, net->block.nodes)
            map_put(test_arena(), &reached, node->op->name, true);
        Block parts = trial.block;
        Builder builder = builder_make(&parts, NULL);
        vec_each (const Node, node, trial.block.nodes)
            if (!node->op->signature)
                emit_decomposition(&builder, *node);
        vec_each (const Node, node, parts.nodes)
            map_put(test_arena(), &reached, node->op->name, true);
        arena_free(&arena);
    }
    for (const Op *const *op = all_ops; op < all_ops + op_count; op++)
        cr_expect((*op)->role == ROLE_ENGINE || (*op)->is_host_metric ||
                      map_get(&reached, (*op)->name) != NONE,
                  "no case in tests/devices/cases.c has %s", (*op)->name);
}

/* The share of the draws that lie below each bound, to within four standard errors. */
static void check_noise(const char *distribution, const double *bounds, const double *shares, int count)
{
    enum { DRAWS = 100 * 400 };
    Case source = {
        .net = arena_printf(test_arena(), "input shape=100,400; noise distribution=%s", distribution)};
    Trial trial = make_trial(test_arena(), &source, FORM_GRADIENTS);
    const double *draws = run_reference(test_arena(), &trial)[trial.result];
    for (int k = 0; k < count; k++) {
        double below = 0;
        for (int draw = 0; draw < DRAWS; draw++)
            below += draws[draw] < bounds[k];
        cr_expect_leq(fabs(below / DRAWS - shares[k]), 4 * sqrt(shares[k] * (1 - shares[k]) / DRAWS),
                      "%g of %s noise is below %g", below / DRAWS, distribution, bounds[k]);
    }
}

Test(cases, noise_has_its_distribution_in_training)
{
    check_noise("normal", (double[]){-2, -1, 0, 0.5, 3}, (double[]){0.02275, 0.15866, 0.5, 0.69146, 0.99865},
                5);
    check_noise("uniform", (double[]){0, 0.1, 0.5, 0.8, 1}, (double[]){0, 0.1, 0.5, 0.8, 1}, 5);
}
