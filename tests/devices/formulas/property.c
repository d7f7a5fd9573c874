#include "tests/devices/formulas/property.h"

#include <float.h>
#include <math.h>

#include "base/random.h"
#include "parser/model.h"
#include "tests/devices/formulas/oracle.h"
#include "tests/devices/reference.h"

/* A bound that is wider than this share of its number would prove little. */
#define WIDEST_BOUND 1e-3
/* Of a sum of some hundred floats, as a share of the terms' sizes. */
#define SUM_ROUNDING (16 * FLT_EPSILON)

typedef struct {
    double value, bound; /* the bound is infinite where nothing is expected */
} Expected;

/* Points, over all formulas. */
typedef struct {
    int values, values_compared, gradients, gradients_compared, hidden_nans;
} Tally;

typedef struct {
    Arena arena;
    int seed;
    RandomFormula formula;
    Trial trial;
    ValueId operands[OPERAND_COUNT];
    Expected *result, *gradients[FLOAT_OPERANDS];
} Check;

static Shape shape_in(const Check *check, ValueId id)
{
    return check->trial.block.values.items[id].shape;
}

/* Multiples of a half make ties and meet kinks exactly. Small numbers show digits lost near 0. */
static float random_element(RandomKey key, uint64_t index, bool may_be_nan)
{
    float number = 1.5F * random_normal(key, index);
    uint64_t choice = random_below(~key, index, 100);
    if (choice < 12)
        return roundf(2 * number) / 2;
    if (choice < 18)
        return number * 1e-3F;
    if (choice < 20)
        return number * 8;
    return choice < 22 && may_be_nan ? NAN : number;
}

static void choose_operands(const Check *check)
{
    for (int operand = 0; operand < FLOAT_OPERANDS; operand++) {
        ValueId id = check->operands[operand];
        RandomKey key = random_split(random_split(2, (uint64_t)check->seed), (uint64_t)operand);
        for (uint64_t k = 0; k < (uint64_t)shape_elements(shape_in(check, id)); k++)
            check->trial.start[id][k] = random_element(key, k, operand == 0);
    }
}

static bool is_narrow(double error, double size)
{
    return error <= WIDEST_BOUND * (1 + size);
}

/* A point that is left out gets a dy of 0, so that the sums of broadcast operands can still be compared. */
static void expect_gradients(Check *check, const Estimate *estimate, int64_t point, const int64_t *indices,
                             Tally *tally)
{
    bool is_known = isfinite(check->result[point].bound) && !isnan(estimate->value);
    for (int k = 0; k < FLOAT_OPERANDS; k++)
        is_known = is_known && is_narrow(estimate->slopes[k].error, fabs(estimate->slopes[k].value));
    tally->gradients++;
    tally->gradients_compared += is_known;
    tally->hidden_nans += is_known && estimate->hides_nan;
    double *dy = &check->trial.start[check->trial.dy][point];
    if (!is_known)
        *dy = 0;
    for (int k = 0; is_known && k < FLOAT_OPERANDS; k++) {
        const Slope *slope = &estimate->slopes[k];
        check->gradients[k][indices[k]].value += *dy * slope->value;
        check->gradients[k][indices[k]].bound += fabs(*dy) * (slope->error + SUM_ROUNDING * slope->size);
    }
}

/* The result has size 1 along a dimension that only operands which it does not read have. */
static void consult_oracle(Check *check, Tally *tally)
{
    Shape shape = shape_in(check, check->trial.result);
    Estimate *estimates = arena_new(&check->arena, Estimate, check->formula.parts.count);
    check->result = arena_new(&check->arena, Expected, shape_elements(shape));
    for (int k = 0; k < FLOAT_OPERANDS; k++)
        check->gradients[k] =
            arena_new(&check->arena, Expected, shape_elements(shape_in(check, check->operands[k])));
    for (int64_t point = 0; point < shape_elements(shape); point++) {
        int64_t indices[OPERAND_COUNT];
        double operands[OPERAND_COUNT];
        for (int k = 0; k < OPERAND_COUNT; k++) {
            indices[k] = broadcast_index(shape, point, shape_in(check, check->operands[k]));
            operands[k] = check->trial.start[check->operands[k]][indices[k]];
        }
        Estimate estimate = estimate_formula(&check->formula, operands, estimates);
        bool is_known = estimate.error == 0 || is_narrow(estimate.error, fabs(estimate.value));
        check->result[point] = (Expected){estimate.value, is_known ? estimate.error : INFINITY};
        tally->values++;
        tally->values_compared += is_known && !isnan(estimate.value);
        if (check->formula.is_training)
            expect_gradients(check, &estimate, point, indices, tally);
    }
}

/* `got` NULL: all zeros, as the gradient of an operand that is not read. */
static void compare(const Check *check, const char *what, ValueId id, const double *got,
                    const Expected *expected)
{
    for (int k = 0; k < shape_elements(shape_in(check, id)); k++) {
        double number = got ? got[k] : 0;
        if (isinf(expected[k].bound) || fabs(number - expected[k].value) <= expected[k].bound ||
            (isnan(number) && isnan(expected[k].value)))
            continue;
        cr_expect_fail("seed %d: element %d of the %s '%s' is %.9g, not %.9g to within %.2g, in\n%s",
                       check->seed, k, what, check->trial.block.values.items[id].name, number,
                       expected[k].value, expected[k].bound, check->formula.nodes);
        return;
    }
}

static void check_formula(const Device *device, int seed, Tally *tally)
{
    Check check = {.seed = seed};
    check.formula = random_formula(&check.arena, seed);
    Error error;
    Model *model = model_parse("random.yaml", check.formula.model, (OverrideVec){0}, NULL, &error);
    const Net *net = model ? model_build_net(model, NULL, &error) : NULL;
    cr_assert_not_null(net, "seed %d: %s\n%s", seed, error.message, error.detail);
    Trial *trial = &check.trial;
    *trial = make_net_trial(&check.arena, net, net_find_value(net, "result"),
                            check.formula.is_training ? FORM_GRADIENTS : FORM_EVALUATION);
    for (int k = 0; k < OPERAND_COUNT; k++)
        check.operands[k] = net_find_value(net, operand_names[k]);
    choose_operands(&check);
    consult_oracle(&check, tally);

    double **got = run_trial(&check.arena, device, trial).values;
    compare(&check, "node", trial->result, got[trial->result], check.result);
    for (int k = 0; check.formula.is_training && k < FLOAT_OPERANDS; k++) {
        ValueId gradient = trial->gradients[check.operands[k]];
        compare(&check, "gradient of", check.operands[k], gradient == NONE ? NULL : got[gradient],
                check.gradients[k]);
    }
    model_free(model);
    arena_free(&check.arena);
}

void check_random_formulas(const Device *device, int count)
{
    Tally tally = {0};
    for (int seed = 0; seed < count; seed++)
        check_formula(device, seed, &tally);
    cr_expect_gt(tally.values_compared, 0.8 * tally.values);
    cr_expect_gt(tally.gradients_compared, 0.8 * tally.gradients);
    cr_expect_gt(tally.hidden_nans, 0.03 * tally.gradients);
}
