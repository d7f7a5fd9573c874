/* The formulas' vector functions against the C library's doubles, their rounding, and their layouts. */
#include <criterion/criterion.h>
#include <float.h>
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "graph/formula/formula.h"
#include "tests/devices/reference.h"
#include "tests/devices/runner.h"
#include "tests/support/scratch.h"

enum { SAMPLES = 60000 };

static const float special[] = {
    0,     1,      2,        3,    0.5F,        2.5F,         1 + FLT_EPSILON, 1e-30F,
    88.7F, 89,     104,      1e6F, 8388609,     16777216,     3e38F,           7e-8F,
    1e30F, 0.999F, INFINITY, NAN,  (float)M_PI, (float)M_PI_2};

/* Every pair of special values with either sign; and then, in turn, any float and ones of usual sizes. */
static float sample(int operand, int index)
{
    const int count = 2 * COUNT_OF(special);
    if (index < count * count) {
        int which = operand ? index / count : index % count;
        return which % 2 ? -special[which / 2] : special[which / 2];
    }
    uint32_t bits = random_bits((RandomKey)operand + 1, (uint64_t)index);
    float centred = (float)(int32_t)bits * 0x1p-31F, any;
    memcpy(&any, &bits, sizeof any);
    switch ((operand ? index / 6 : index) % 6) {
    case 0: return isnormal(any) ? any : 1;
    case 1: return 100 * centred;
    case 2: return 5 * centred;
    case 3: return 1 + ldexpf(centred, -(int)(bits % 20));
    case 4: return (float)(floor(ldexp(centred, (int)(bits % 24))) * M_PI_2);
    default: return floorf(12 * centred);
    }
}

/* Of a and b, at each sample. */
static const double *evaluate(const char *formula)
{
    const char *net = arena_printf(test_arena(), "a: input shape=1,%d; b: input shape=1,%d; formula %s = %s",
                                   SAMPLES, SAMPLES, strstr(formula, " b") ? "a b" : "a", formula);
    Trial trial = make_trial(test_arena(), &(Case){.net = net}, FORM_EVALUATION);
    for (int operand = 0; operand < 2; operand++)
        for (int k = 0; k < SAMPLES && trial.start[operand]; k++)
            trial.start[operand][k] = sample(operand, k);
    Device device = open_cpu(1, false);
    const double *y = run_trial(test_arena(), &device, &trial).values[trial.result];
    device_close(&device);
    return y;
}

/* In units in the last place. Results at the ends of the floats' range may vanish, or overflow. */
static double error_of(double got, double exact)
{
    if (isnan(got) || isnan(exact))
        return isnan(got) == isnan(exact) ? 0 : INFINITY;
    if (exact == 0 || isinf(exact))
        return got == exact && !signbit(got) == !signbit(exact) ? 0 : INFINITY;
    if ((fabs(exact) < 2 * FLT_MIN && got == 0) ||
        (fabs(exact) > FLT_MAX && got == copysign(INFINITY, exact)))
        return 0;
    return fabs(got - exact) / ldexp(FLT_EPSILON, ilogb(exact));
}

static void check_functions(void)
{
    static const struct {
        DfrunOpcode opcode;
        double ulps;
        const char *formula; /* NULL: the function of a */
    } functions[] = {
        {DFRUN_ABS, 0},
        {DFRUN_SIGN, 0},
        {DFRUN_FLOOR, 0},
        {DFRUN_RELU, 0},
        {DFRUN_SQRT, 0.5},
        {DFRUN_RSQRT, 2},
        {DFRUN_EXP, 2},
        {DFRUN_EXPM1, 3},
        {DFRUN_LOG, 3},
        {DFRUN_LOG1P, 3},
        {DFRUN_SIN, 2},
        {DFRUN_COS, 2},
        {DFRUN_TANH, 7},
        {DFRUN_ERF, 7},
        {DFRUN_SIGMOID, 3},
        {DFRUN_SOFTPLUS, 5},
        {DFRUN_POW, 0.6, "a ** b"},
        {DFRUN_MODULO, 0.5, "a % b"},
        {DFRUN_MIN, 0, "min(a, b)"},
        {DFRUN_MAX, 0, "max(a, b)"},
    };
    for (int f = 0; f < COUNT_OF(functions); f++) {
        DfrunOpcode opcode = functions[f].opcode;
        const char *formula = functions[f].formula;
        formula = formula ? formula : arena_printf(test_arena(), "%s(a)", opcode_function_name(opcode));
        const double *y = evaluate(formula);
        double worst = 0;
        int at = 0;
        for (int k = 0; k < SAMPLES; k++) {
            double exact = instruction_evaluate(opcode, sample(0, k), sample(1, k), 0);
            double error = error_of(y[k], exact);
            at = error > worst ? k : at;
            worst = fmax(worst, error);
        }
        cr_expect_leq(worst, functions[f].ulps, "%s is %.9g for a = %.9g, b = %.9g: off by %g ulp", formula,
                      y[at], sample(0, at), sample(1, at), worst);
    }
}

/* A product that was contracted with its sum would leave its rounding error. */
static void check_rounding(void)
{
    const double *sum = evaluate("-abs(abs(a) * abs(b)) * sign(a) * sign(b) + a * b");
    const double *scaled = evaluate("-abs(abs(a) * 0.3) * sign(a) + a * 0.3");
    const double *seventh = evaluate("a / 7"), *grown = evaluate("a / -0.3"), *tiny = evaluate("a / 2e38");
    for (int k = 0; k < SAMPLES; k++) {
        float a = sample(0, k), b = sample(1, k);
        cr_assert(sum[k] == 0 || !isfinite(a * b), "%.9g * %.9g leaves %g", a, b, sum[k]);
        cr_assert(scaled[k] == 0 || !isfinite(a), "%.9g * 0.3 leaves %g", a, scaled[k]);
        if (fabsf(a) < 1e-30F && a != 0)
            continue; /* the remainder of its division may be denormal */
        cr_assert_eq(error_of(seventh[k], a / 7), 0, "%.9g / 7", a);
        cr_assert_eq(error_of(grown[k], a / -0.3F), 0, "%.9g / -0.3", a);
        cr_assert_eq(error_of(tiny[k], a / 2e38F), 0, "%.9g / 2e38", a);
    }
}

static void check_instructions(Isa isa)
{
    require_cpu_loops(isa);
    check_functions();
    check_rounding();
}

Test(cpu_formulas, baseline_instructions_are_accurate)
{
    check_instructions(ISA_BASELINE);
}

Test(cpu_formulas, avx2_instructions_are_accurate)
{
    check_instructions(ISA_AVX2);
}

Test(cpu_formulas, avx512_instructions_are_accurate)
{
    check_instructions(ISA_AVX512);
}

/* Returns how many reorders it took. */
static int check_net(const char *net, int threads)
{
    Trial trial = make_trial(test_arena(), &(Case){.net = net}, FORM_GRADIENTS);
    Device device = open_cpu(threads, false);
    Outcome outcome = run_trial(test_arena(), &device, &trial);
    device_close(&device);
    expect_close(&trial, outcome.values, run_reference(test_arena(), &trial), 2e-5, net);
    int reorders = 0;
    for (const char *name = outcome.kernels; (name = strstr(name, " reorder")); name++)
        reorders++;
    return reorders;
}

/* Pooling keeps an image blocked. The convolution would spread a NaN from its padding. */
Test(cpu_formulas, images_stay_blocked)
{
    static const char *const middles[] = {
        "sigmoid",
        "formula p = log(p * p) * 0.1",
        "formula p = p * i1 + i0 - 0.3 * i2 * i3",
        "w: parameter shape=19,1,1; add p w",
        "w: parameter shape=19,1,1; formula p w = p / (1 + w * w)",
        "gate: mean dim=2,3 keepdim=1; formula p gate = p * sigmoid(gate)",
    };
    static const char frame[] = "input shape=3,19,9,70; p: avg_pool2d kernel_size=1; %s; "
                                "conv2d out_channels=16 kernel_size=3 padding=1";
    int needed = check_net(arena_printf(test_arena(), frame, "tanh"), 1);
    for (int k = 0; k < COUNT_OF(middles); k++)
        cr_expect_eq(check_net(arena_printf(test_arena(), frame, middles[k]), 1 + k % 2), needed, "%s",
                     middles[k]);
}

/* Results that are few or many, wide or narrow, against spans and against the threads' parts. */
Test(cpu_formulas, reductions_of_every_geometry)
{
    static const char *const shapes[] = {"2,40,2500", "1,30000,3", "2,3,30000", "300,37,5", "2,70,700"};
    static const char *const reductions[] = {"sum dim=1", "mean dim=2", "min dim=1", "max dim=2",
                                             "mean dim=1,2"};
    for (int shape = 0; shape < COUNT_OF(shapes); shape++)
        for (int k = 0; k < COUNT_OF(reductions); k++)
            check_net(arena_printf(test_arena(), "input shape=%s; %s", shapes[shape], reductions[k]), 3);
}

Test(cpu_formulas, a_chain_may_be_longer_than_the_recursion)
{
    const char *net = "x: input shape=2,300; f0: formula x = x";
    for (int k = 1; k < 40; k++)
        net = arena_printf(test_arena(), "%s; f%d: formula x f%d = sin(f%d * 0.5 + x) - 0.1", net, k, k - 1,
                           k - 1);
    check_net(net, 1);
}
