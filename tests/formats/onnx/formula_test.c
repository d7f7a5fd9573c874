/* Translated formulas, run on single floats by the operators' definitions in ONNX. */
#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "formats/onnx/formula.h"
#include "graph/formula/parse.h"
#include "tests/support/scratch.h"

static float run_operator(const Onnx__Node *node, float a, float b, float c)
{
    bool casts_to_bool = node->n_attributes && node->attributes[0]->integer == ONNX__ELEMENT__BOOL;
    /* clang-format off */
    const struct { const char *name; float y; } results[] = {
        {"Neg", -a}, {"Abs", fabsf(a)}, {"Sign", a == 0 || isnan(a) ? a : copysignf(1, a)}, {"Floor", floorf(a)},
        {"Exp", expf(a)}, {"Log", logf(a)}, {"Sqrt", sqrtf(a)}, {"Sin", sinf(a)}, {"Cos", cosf(a)},
        {"Tanh", tanhf(a)}, {"Erf", erff(a)}, {"Sigmoid", 1 / (1 + expf(-a))}, {"Relu", a < 0 ? 0 : a},
        {"Add", a + b}, {"Sub", a - b}, {"Mul", a * b}, {"Div", a / b}, {"Mod", fmodf(a, b)}, {"Pow", powf(a, b)},
        {"Min", a < b || isnan(a) ? a : b}, {"Max", a > b || isnan(a) ? a : b},
        {"Less", (float)(a < b)}, {"LessOrEqual", (float)(a <= b)}, {"Equal", (float)(a == b)},
        {"Not", 1 - a}, {"And", a * b}, {"Or", fmaxf(a, b)}, {"Where", a == 1 ? b : c},
        {"Cast", casts_to_bool ? (float)(a != 0) : a},
    };
    /* clang-format on */
    for (int k = 0; k < COUNT_OF(results); k++)
        if (!strcmp(results[k].name, node->operation))
            return results[k].y;
    cr_assert_fail("unknown operator %s", node->operation);
    return NAN;
}

static float value_of(const OnnxGraph *graph, const char *name, const float *inputs)
{
    if (!name[1])
        return inputs[name[0] - 'a'];
    vec_each (Onnx__Tensor *, constant, graph->constants)
        if (!strcmp((*constant)->name, name))
            return *(const float *)(*constant)->bytes.data;
    Onnx__Node **node = graph->nodes.items;
    while (strcmp((*node)->outputs[0], name) != 0)
        node++;
    float operands[3] = {0};
    for (size_t k = 0; k < (*node)->n_inputs; k++)
        operands[k] = value_of(graph, (*node)->inputs[k], inputs);
    return run_operator(*node, operands[0], operands[1], operands[2]);
}

static double reference(const Formula *formula, const float *inputs)
{
    double values[64] = {0};
    for (InstructionId id = 0; id < formula->code.count; id++) {
        Instruction at = formula->code.items[id];
        const int *from = at.arguments;
        if (at.opcode == DFRUN_INPUT)
            values[id] = inputs[(int)at.number];
        else if (at.opcode == DFRUN_CONSTANT)
            values[id] = at.number;
        else
            values[id] = instruction_evaluate(at.opcode, values[from[0]], values[from[1]], values[from[2]]);
    }
    return values[formula->results.items[0]];
}

static OnnxValue translated(OnnxGraph *graph, const Formula *formula, Shape shape)
{
    const OnnxValue inputs[] = {{"a", ONNX__ELEMENT__FLOAT, .shape = SHAPE(ONNX_ROWS, 1, 4)},
                                {"b", ONNX__ELEMENT__FLOAT, .shape = SHAPE(4)}};
    return *onnx_formula(graph, formula, inputs, COUNT_OF(inputs), shape);
}

static void expect_its_values(const Formula *formula, const char *label)
{
    static const float numbers[] = {0,     1e-10F, -1e-10F, 3e-5F, -3e-5F, 0.5F, -0.75F,   1,         -1,
                                    2.25F, -7,     30,      -30,   200,    -200, INFINITY, -INFINITY, NAN};
    OnnxGraph graph = {test_arena(), .scope = "node"};
    OnnxValue y = translated(&graph, formula, SHAPE(ONNX_ROWS, 1, 4));
    for (int k = 0; k < COUNT_OF(numbers) * COUNT_OF(numbers); k++) {
        float inputs[] = {numbers[k / COUNT_OF(numbers)], numbers[k % COUNT_OF(numbers)]};
        float got = value_of(&graph, y.name, inputs), want = (float)reference(formula, inputs);
        bool is_close = isfinite(want) && fabsf(got - want) <= 1e-6F * fabsf(want);
        cr_assert(got == want || is_close || (isnan(got) && isnan(want)),
                  "%s of %g and %g gives %.9g, not %.9g", label, inputs[0], inputs[1], got, want);
    }
}

Test(onnx_formula, gives_every_instruction_its_meaning_near_zero_and_at_the_extremes)
{
    for (DfrunOpcode opcode = DFRUN_NEGATE; opcode < DFRUN_SELECT; opcode++) {
        Formula formula = {.arena = test_arena()};
        InstructionId a = formula_input(&formula, 0), b = formula_input(&formula, 1);
        formula_add_result(&formula, dfrun_argument_count(opcode) == 1
                                         ? formula_unary(&formula, opcode, a)
                                         : formula_binary(&formula, opcode, a, b));
        expect_its_values(&formula, label_printf("opcode %d", opcode).text);
    }
}

static Formula parsed(const char *text)
{
    return formula_from(test_arena(), (FormulaSource){.text = arena_printf(test_arena(), "a, b: %s", text)});
}

Test(onnx_formula, takes_nothing_from_the_other_branch_and_follows_logic)
{
    static const char *const texts[] = {"log(a) if a > 0 else b",
                                        "a if b else 2",
                                        "a < 1 and b < 1",
                                        "a < 1 or b < 1",
                                        "0 if a < 1 else b < 1",
                                        "b < 1 if a < 1 else 1",
                                        "not a < b",
                                        "(a < b) != 0",
                                        "a and not b",
                                        "(a < 0) == (b < 0)",
                                        "(a < 1) + 2 * (b != a)",
                                        "a < 0 if b < 0 else a > 1"};
    for (int k = 0; k < COUNT_OF(texts); k++) {
        Formula formula = parsed(texts[k]);
        expect_its_values(&formula, texts[k]);
    }
}

static const char *operators_of(const char *text, OnnxValue *y)
{
    OnnxGraph graph = {test_arena(), .scope = "node"};
    Formula formula = parsed(text);
    *y = translated(&graph, &formula, SHAPE(ONNX_ROWS, 3, 4));
    const char *list = "";
    vec_each (Onnx__Node *, node, graph.nodes)
        list = arena_printf(test_arena(), "%s%s%s", list, *list ? " " : "", (*node)->operation);
    return list;
}

Test(onnx_formula, keeps_comparisons_boolean_until_a_float_is_needed)
{
    OnnxValue y;
    cr_expect_str_eq(operators_of("a if a < 1 and not b < 2 else b", &y), "Less Less Not And Where");
    cr_expect_str_eq(operators_of("(a < b) * a + (a < b)", &y), "Less Cast Mul Add");
    cr_expect_eq(y.element, ONNX__ELEMENT__FLOAT);
    cr_expect_str_eq(operators_of("a < b", &y), "Less");
    cr_expect_eq(y.element, ONNX__ELEMENT__BOOL);
}

Test(onnx_formula, gives_a_result_only_the_dimensions_that_it_depends_on)
{
    OnnxValue y;
    cr_expect_str_eq(operators_of("i1 * b", &y), "Range Reshape Cast Mul");
    cr_expect(shape_equal(y.shape, SHAPE(3, 4)));
    cr_expect_str_eq(operators_of("a + i2", &y), "Range Cast Add");
    cr_expect(shape_equal(y.shape, SHAPE(ONNX_ROWS, 1, 4)));
    cr_expect_str_eq(operators_of("2 * 3", &y), "");
    cr_expect_eq(y.shape.rank, 0);
}
