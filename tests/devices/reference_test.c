/* The references are what back ends are judged by, so they are checked first. */
#include "tests/devices/reference.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "base/map.h"
#include "base/random.h"
#include "graph/ops/ops.h"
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
        if (strstr(source->net, "mean="))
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

Test(cases, reach_every_op_that_needs_a_kernel)
{
    /* Every trial loads and saves its state with `assign`, and no plan holds a `parameter`. */
    Map reached = {0};
    map_put(test_arena(), &reached, op_assign.name, true);
    map_put(test_arena(), &reached, op_parameter.name, true);
    for (int k = 0; k < case_count * FORM_COUNT; k++) {
        Arena arena = {0};
        Trial trial = make_trial(&arena, &cases[k / FORM_COUNT], k % FORM_COUNT);
        vec_each (const Node, node, trial.block.nodes)
            map_put(test_arena(), &reached, node->op->name, true);
        arena_free(&arena);
    }
    for (const Op *const *op = all_ops; op < all_ops + op_count; op++)
        cr_expect((*op)->role == ROLE_ENGINE || map_get(&reached, (*op)->name) != NONE, "no case has %s",
                  (*op)->name);
}
