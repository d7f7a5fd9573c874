#include "tests/parser/models.h"

static const char frame[] = INPUTS "vars: {n: 6, twice: $n * 2, sizes: [8, 16, $n], grid: [[1, 2], [3, 4]], "
                                   "deep: true, zero: 0, word: abc}\n"
                                   "net:\n"
                                   "  - op: scale\n"
                                   "    factor: @\n";

typedef struct {
    const char *text;
    double value;
} Sum;

static void check_values(const Sum *sums, int count)
{
    for (const Sum *sum = sums; sum < sums + count; sum++) {
        const Net *net = good_model(framed(frame, sum->text)).net;
        double got = node_number(&vec_last(net->block.nodes), "factor");
        cr_expect_eq(got, sum->value, "%s gives %g, not %g", sum->text, got, sum->value);
    }
}

Test(expression, reads_numbers_in_decimal_whatever_their_spelling)
{
    static const Sum sums[] = {{"1e-3", 1e-3}, {"2.5E+2", 250}, {"010", 10}, {"10_000", 1e4}, {".5", 0.5},
                               {"3.", 3},      {"+4", 4},       {"'7'", 7},  {"!!float 2", 2}};
    check_values(sums, COUNT_OF(sums));
}

Test(expression, has_the_precedence_and_arithmetic_of_python)
{
    static const Sum sums[] = {
        {"2 + 3 * 4", 14}, {"(2 + 3) * 4", 20}, {"10 - 4 - 3", 3},    {"1/4", 0.25},
        {"-7 // 2", -4},   {"7.5 // 2", 3},     {"-7 % 3", 2},        {"7 % -3", -2},
        {"-2 ** 2", -4},   {"2 ** -1", 0.5},    {"2 ** 3 ** 2", 512}, {"2 * 3 ** 2", 18},
        {"--3", 3},        {"min(3, 1, 2)", 1}, {"max(-3, -5)", -3},  {"sqrt(16) / 8", 0.5},
    };
    check_values(sums, COUNT_OF(sums));
}

Test(expression, compares_and_chooses)
{
    static const Sum sums[] = {
        {"1 < 2 <= 2", 1},
        {"3 > 2 > 2", 0},
        {"2 != 2", 0},
        {"1 + 1 == 2", 1},
        {"2 >= 3", 0},
        {"not 1 == 2", 1},
        {"0 or 5", 5},
        {"2 and 3", 3},
        {"1 or 0 and 0", 1},
        {"True + ON", 2},
        {"4 if 0 else 5", 5},
        {"1 if 0 else 2 if 0 else 3", 3},
        {"1 + 1 if 1 else 9", 2},
    };
    check_values(sums, COUNT_OF(sums));
}

Test(expression, does_not_compute_what_it_does_not_need)
{
    static const Sum sums[] = {{"1 / $zero if $zero else 2", 2},
                               {"2 if $deep else $sizes[9]", 2},
                               {"$zero and 1 / $zero", 0},
                               {"3 or $word", 3},
                               {"2 < 1 < 1 / 0", 0}};
    check_values(sums, COUNT_OF(sums));
}

Test(expression, uses_vars_as_values_and_not_as_text)
{
    static const Sum sums[] = {
        {"$n", 6},          {"24 / $twice", 2},          {"$sizes[1]", 16}, {"$sizes[-1] + 1", 7},
        {"$grid[1][0]", 3}, {"$sizes[$n - 6]", 8},       {"$y.classes", 3}, {"max($sizes)", 16},
        {"$deep", 1},       {"$sizes[$grid[0][0]]", 16},
    };
    check_values(sums, COUNT_OF(sums));
}

Test(expression, points_at_what_is_wrong)
{
    static const Case cases[] = {
        {"1 + 2 % 0", "m.yaml:5:17: 'factor' cannot be '1 + 2 % 0': this divides by zero"},
        {"0 ** -1", "divides by zero"},
        {"3 * 2x", "5:17: 'factor' cannot be '3 * 2x': this is not a number"},
        {"sqrt(-1)", "no real value"},
        {"10 ** 400", "past the limit of 1e308"},
        {"1e39", "must be at most"},
        {"2 +", "expected a number at the end"},
        {"(2", "expected ')'"},
        {"2 3", "expected an operator here"},
        {"1 if 2", "expected 'else'"},
        {"$sizes", "must be one number, not a list"},
        {"$sizes * 2", "a list is used as a number"},
        {"$sizes[3]", "a list of 3 has no item 3"},
        {"$n[0]", "only a list has items"},
        {"$x.classes", "input 'x' has no 'classes'"},
        {"$z.classes", "there is no input 'z'"},
        {"1 if 1 else $twise", "5:25: there is no var or argument 'twise'; did you mean 'twice'?"},
        {"2 * $word", "in $word, used at m.yaml:5"},
        {"yes", "must be a number, not 'yes'"},
    };
    check_errors(frame, cases, COUNT_OF(cases));
}

Test(expression, translates_habits_from_other_languages)
{
    static const Case cases[] = {
        {"2 ^ 3", "a power is written **"}, {"1 && 1", "write 'and'"},
        {"1 ? 2", "A if CONDITION else B"}, {"0,5", "a fraction a point"},
        {"n * 2", "did you mean '$n'?"},    {"${n}", "a name must follow '$' directly"},
        {"sqr(4)", "did you mean 'sqrt'?"}, {"None", "did you mean 'null'?"},
    };
    check_errors(frame, cases, COUNT_OF(cases));
}
