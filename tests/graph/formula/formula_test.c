/* Formulas as text in and text out. Their numbers are checked in tests/devices/. */
#include <criterion/criterion.h>
#include <math.h>

#include "graph/formula/parse.h"
#include "tests/support/scratch.h"

typedef struct {
    const char *text, *expected;
} Case;

static Formula parsed(const char *text)
{
    return formula_from(test_arena(),
                        (FormulaSource){.text = arena_printf(test_arena(), "a, b, c: %s", text)});
}

/* By way of the numbers that a node carries. */
static const char *printed(Formula formula)
{
    Text text = {0};
    Formula decoded = formula_decode(test_arena(), formula_encode(test_arena(), &formula));
    formula_print(&text, &decoded);
    const char *copy = arena_string(test_arena(), text_string(&text));
    text_free(&text);
    return copy;
}

Test(formula, has_the_precedence_of_python_and_folds_constants)
{
    static const Case cases[] = {
        {"a - (b - c) - a / (b * c)", "a - (b - c) - a / (b * c)"},
        {"-a ** b ** -c", "-a ** (b ** (-c))"},
        {"2 ** 3 ** 2 + 7 // -2 + 7 % -2 + a", "a + 507"},
        {"a < b <= c", "(b <= c) != 0 if a < b else 0"},
        {"not a > b", "(b < a) == 0"},
        {"(2 or a) + (0 and a) + (3 and 4)", "2"},
        {"a if b else c if a else 1", "a if b else c if a else 1"},
        {"a if training else b", "b"},
        {"exp(a) * exp(a) + 1_0e-1", "t0 = exp(a); t0 * t0 + 1"},
        {"(a + 0) * 1 + --b ** 1 + c ** -0.5", "a + b + rsqrt(c)"},
        {"0 * a", "a * 0"}, /* which is NaN where a is */
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        cr_expect_str_eq(printed(parsed(cases[k].text)), cases[k].expected, "%s gives %s", cases[k].text,
                         printed(parsed(cases[k].text)));
}

/* In a gradient, a is dy, b is x, and c is y. */
Test(formula, gradients_read_the_result_where_that_saves_work)
{
    static const Case cases[] = {
        {"relu(a)", "0 if c <= 0 else a"},
        {"tanh(a)", "a * (1 - c * c) if a else 0"},
        {"a if a > 0 else a * 0.1", "a if 0 < b else a * 0.1"},
        {"floor(a) + (a > 1)", "0"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Formula forward = parsed(cases[k].text);
        const char *got = printed(formula_gradient(&forward, 1));
        cr_expect_str_eq(got, cases[k].expected, "%s gives %s", cases[k].text, got);
    }
}

static double evaluate(const Formula *formula, const double *inputs)
{
    double *values = arena_new(test_arena(), double, formula->code.count);
    for (InstructionId id = 0; id < formula->code.count; id++) {
        Instruction instruction = formula->code.items[id];
        const int *from = instruction.arguments;
        if (instruction.opcode == DFRUN_INPUT)
            values[id] = inputs[(int)instruction.number];
        else if (instruction.opcode == DFRUN_CONSTANT)
            values[id] = instruction.number;
        else
            values[id] =
                instruction_evaluate(instruction.opcode, values[from[0]], values[from[1]], values[from[2]]);
    }
    return values[formula->results.items[0]];
}

Test(formula, gradients_at_kinks_and_beside_nans_are_pytorchs_or_safer)
{
    static const struct {
        const char *text;
        double x, dy, dx;
    } cases[] = {
        {"sqrt(a) if a > 0 else 2 * a", -1, 1, 2},
        {"sqrt(a if a > 0 else 0)", -1, 1, 0},
        {"sqrt(relu(a)) + log(max(a, 0))", -1, 1, 0},
        {"(log(a) * sqrt(a) if a > 0 else 0) + (sqrt(a) if a > 1 else a)", -1, 1, 1},
        {"sqrt(a)", -1, 0, 0},
        {"abs(a) + relu(a)", 0, 1, 0},
        {"max(a, 0) + 4 * min(a, 0)", 0, 1, 2.5},
        {"clamp(a, 0, 1)", 1, 1, 1},
        {"a ** 2.5 + 0 ** (a + 1) + a ** (a - a)", 0, 1, 0},
        {"a ** 5", -2, 1, 80},
        {"a ** -4", 0x1p-200, 1, -0x1p1002},
        {"7 % a", 2, 1, -3},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Formula forward = parsed(cases[k].text), gradient = formula_gradient(&forward, 1);
        double dx = evaluate(&gradient, (double[]){cases[k].dy, cases[k].x, evaluate(&forward, &cases[k].x)});
        cr_expect_eq(dx, cases[k].dx, "%s gives %g", cases[k].text, dx);
    }
}

/* These have the longest derivatives for their tokens. */
Test(formula, the_gradient_of_the_longest_one_is_still_a_program)
{
    static const char *const links[] = {" ** b", " % b", " // b", " / b", " < b", " or b"};
    for (int k = 0; k < COUNT_OF(links); k++) {
        const char *text = "a";
        for (int tokens = 1; tokens < MAX_FORMULA_TOKENS; tokens += 2) {
            bool is_too_deep = k == 0 && tokens / 2 % 50 == 49;
            text = arena_printf(test_arena(), "%s%s", text, is_too_deep ? " if a else b" : links[k]);
        }
        Formula forward = parsed(text), gradient = formula_gradient(&forward, 2);
        cr_expect(program_is_sound(formula_encode(test_arena(), &gradient), 4, 2, 1), "%s", links[k]);
    }
}

Test(formula, a_program_from_elsewhere_is_checked_number_by_number)
{
    double good[] = {DFRUN_INPUT,  1, 0, 0, DFRUN_INDEX,  2, 0, 0, DFRUN_ADD, 0, 1, 0,
                     DFRUN_RESULT, 2, 0, 0, DFRUN_RESULT, 0, 0, 0};
    Setting program = {COUNT_OF(good), good};
    cr_assert(program_is_sound(program, 2, 2, 3));
    cr_expect_not(program_is_sound(program, 1, 2, 3), "too few inputs");
    cr_expect_not(program_is_sound(program, 2, 1, 3), "too many results");
    cr_expect_not(program_is_sound(program, 2, 2, 2), "too few dimensions");
    cr_expect_not(program_is_sound((Setting){COUNT_OF(good) - 1, good}, 2, 1, 3), "cut short");
    static const struct {
        int position;
        double number;
    } changes[] = {{0, -1},  {0, DFRUN_OPCODE_COUNT}, {0, NAN}, {1, 0.5}, {9, 2},
                   {10, -1}, {10, INFINITY},          {17, 3}};
    for (int k = 0; k < COUNT_OF(changes); k++) {
        double kept = good[changes[k].position];
        good[changes[k].position] = changes[k].number;
        cr_expect_not(program_is_sound(program, 2, 2, 3), "change %d", k);
        good[changes[k].position] = kept;
    }
}
