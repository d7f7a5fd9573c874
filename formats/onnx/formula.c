#include "formats/onnx/formula.h"

#include "graph/formula/parse.h"

/* One instruction's value. Its other forms are made when they are first read, so no node is dead. */
typedef struct {
    OnnxValue value; /* without a name for a constant */
    const char *floats, *booleans;
} Term;

typedef struct {
    OnnxGraph *graph;
    const Instruction *code;
    Term *terms; /* by instruction */
} Translator;

static const char *const operators[DFRUN_OPCODE_COUNT] = {
    [DFRUN_NEGATE] = "Neg",   [DFRUN_ABS] = "Abs",
    [DFRUN_SIGN] = "Sign",    [DFRUN_FLOOR] = "Floor",
    [DFRUN_EXP] = "Exp",      [DFRUN_LOG] = "Log",
    [DFRUN_SQRT] = "Sqrt",    [DFRUN_SIN] = "Sin",
    [DFRUN_COS] = "Cos",      [DFRUN_TANH] = "Tanh",
    [DFRUN_ERF] = "Erf",      [DFRUN_SIGMOID] = "Sigmoid",
    [DFRUN_RELU] = "Relu",    [DFRUN_ADD] = "Add",
    [DFRUN_SUBTRACT] = "Sub", [DFRUN_MULTIPLY] = "Mul",
    [DFRUN_DIVIDE] = "Div",   [DFRUN_POW] = "Pow",
    [DFRUN_MIN] = "Min",      [DFRUN_MAX] = "Max",
    [DFRUN_LESS] = "Less",    [DFRUN_LESS_EQUAL] = "LessOrEqual",
    [DFRUN_EQUAL] = "Equal",
};

/* The functions that ONNX lacks, or defines in a way that overflows. Near zero, expm1 and log1p are Kahan's:
 * the last factor undoes the rounding of exp(x), or of 1 + x. */
static const char *const definitions[DFRUN_OPCODE_COUNT] = {
    [DFRUN_EXPM1] =
        "x: (x if exp(x) == 1 else (exp(x) - 1) * (x / log(exp(x)))) if abs(x) < 1 else exp(x) - 1",
    [DFRUN_LOG1P] = "x: x if x + 1 == 1 else log(x + 1) * (x / (x + 1 - 1) if x < 1 else 1)",
    [DFRUN_SOFTPLUS] = "x: relu(x) + log1p(exp(-abs(x)))",
    [DFRUN_RSQRT] = "x: 1 / sqrt(x)",
};

static bool is_number(const Translator *translator, InstructionId id, double number)
{
    return translator->code[id].opcode == DFRUN_CONSTANT && translator->code[id].number == number;
}

static bool is_boolean(const Translator *translator, InstructionId id)
{
    return translator->terms[id].value.element == ONNX__ELEMENT__BOOL;
}

static const char *floats(const Translator *translator, InstructionId id)
{
    Term *term = &translator->terms[id];
    if (!term->floats)
        term->floats = term->value.name ? onnx_cast(translator->graph, term->value, ONNX__ELEMENT__FLOAT)
                                        : onnx_float(translator->graph, translator->code[id].number);
    return term->floats;
}

/* Whether it is not 0. A constant is never asked: it has been folded. */
static const char *booleans(const Translator *translator, InstructionId id)
{
    Term *term = &translator->terms[id];
    if (!term->booleans)
        term->booleans = onnx_cast(translator->graph, term->value, ONNX__ELEMENT__BOOL);
    return term->booleans;
}

static OnnxValue as_floats(const char *name)
{
    return (OnnxValue){name, .element = ONNX__ELEMENT__FLOAT};
}

static OnnxValue as_booleans(const char *name)
{
    return (OnnxValue){name, .element = ONNX__ELEMENT__BOOL};
}

static OnnxValue positions(OnnxGraph *graph, Shape shape, int dim)
{
    Shape column = {.rank = shape.rank - dim};
    for (int k = 0; k < column.rank; k++)
        column.dims[k] = k ? 1 : shape.dims[dim];
    const char *end = shape.dims[dim] == ONNX_ROWS
                          ? onnx_apply(graph, "Squeeze", onnx_shape(graph, SHAPE(ONNX_ROWS)))
                          : onnx_int(graph, shape.dims[dim]);
    const char *start = onnx_int(graph, 0), *step = onnx_int(graph, 1);
    const char *range = onnx_apply(graph, "Range", start, end, step);
    return (OnnxValue){column.rank > 1 ? onnx_reshape(graph, range, column) : range, ONNX__ELEMENT__INT64,
                       .shape = column};
}

/* Python's, from C's. Even a zero has the sign of b. */
static const char *modulo(OnnxGraph *graph, const char *a, const char *b)
{
    const char *remainder = onnx_apply(graph, "Mod", a, b);
    onnx_set_int(graph, "fmod", true);
    return onnx_compute(graph, "r, b: abs(r + b if r < 0 < b or b < 0 < r else r) * sign(b)", remainder, b);
}

static OnnxValue equality(const Translator *translator, InstructionId a, InstructionId b, bool is_negated)
{
    OnnxGraph *graph = translator->graph;
    const char *test;
    if (is_boolean(translator, a) && is_number(translator, b, 0)) {
        test = booleans(translator, a);
        is_negated = !is_negated;
    } else {
        const char *first = floats(translator, a), *second = floats(translator, b);
        test = onnx_apply(graph, operators[DFRUN_EQUAL], first, second);
    }
    return as_booleans(is_negated ? onnx_apply(graph, "Not", test) : test);
}

/* Where takes nothing from the other branch, so a NaN there is harmless. `and` and `or` are selections too,
 * between a comparison and 0 or 1. */
static OnnxValue selection(const Translator *translator, const int *arguments)
{
    OnnxGraph *graph = translator->graph;
    const char *condition = booleans(translator, arguments[0]);
    for (int branch = 1; branch <= 2; branch++) {
        InstructionId varying = arguments[branch], fixed = arguments[3 - branch];
        bool is_and = is_number(translator, fixed, 0);
        if (!is_boolean(translator, varying) || !(is_and || is_number(translator, fixed, 1)))
            continue;
        if (is_and != (branch == 1))
            condition = onnx_apply(graph, "Not", condition);
        return as_booleans(
            onnx_apply(graph, is_and ? "And" : "Or", condition, booleans(translator, varying)));
    }
    const char *yes = floats(translator, arguments[1]), *no = floats(translator, arguments[2]);
    return as_floats(onnx_apply(graph, "Where", condition, yes, no));
}

/* An instruction with arguments. The caller works out its shape. */
static OnnxValue operation(const Translator *translator, Instruction instruction)
{
    DfrunOpcode opcode = instruction.opcode;
    const int *arguments = instruction.arguments;
    if (opcode == DFRUN_SELECT)
        return selection(translator, arguments);
    if (opcode == DFRUN_EQUAL || opcode == DFRUN_NOT_EQUAL)
        return equality(translator, arguments[0], arguments[1], opcode == DFRUN_NOT_EQUAL);
    const char *operands[3] = {0};
    for (int k = 0; k < dfrun_argument_count(opcode); k++)
        operands[k] = floats(translator, arguments[k]);
    if (opcode == DFRUN_MODULO)
        return as_floats(modulo(translator->graph, operands[0], operands[1]));
    if (definitions[opcode])
        return as_floats(onnx_formula_from(translator->graph, definitions[opcode], operands));
    const char *y = onnx_add_node(translator->graph, operators[opcode], operands);
    return opcode == DFRUN_LESS || opcode == DFRUN_LESS_EQUAL ? as_booleans(y) : as_floats(y);
}

static OnnxValue translate(const Translator *translator, Instruction instruction, const OnnxValue *inputs,
                           Shape shape)
{
    switch (instruction.opcode) {
    case DFRUN_INPUT: return inputs[(int)instruction.number];
    case DFRUN_CONSTANT: return as_floats(NULL);
    case DFRUN_INDEX: return positions(translator->graph, shape, (int)instruction.number);
    default: break;
    }
    OnnxValue y = operation(translator, instruction);
    for (int k = 0; k < dfrun_argument_count(instruction.opcode); k++)
        y.shape = shape_union(y.shape, translator->terms[instruction.arguments[k]].value.shape);
    return y;
}

OnnxValue *onnx_formula(OnnxGraph *graph, const Formula *formula, const OnnxValue *inputs, int input_count,
                        Shape shape)
{
    IntVec all = {arena_indices(formula->arena, input_count), input_count, 0};
    Formula live = formula_trimmed(formula, &all, input_count);
    Translator translator = {graph, live.code.items, arena_new(live.arena, Term, live.code.count)};
    for (InstructionId id = 0; id < live.code.count; id++)
        translator.terms[id].value = translate(&translator, live.code.items[id], inputs, shape);
    OnnxValue *results = arena_new(graph->arena, OnnxValue, live.results.count);
    for (int k = 0; k < live.results.count; k++) {
        OnnxValue y = translator.terms[live.results.items[k]].value;
        results[k] = (OnnxValue){y.name ? y.name : floats(&translator, live.results.items[k]), y.element,
                                 .shape = y.shape};
    }
    return results;
}

const char *onnx_formula_from(OnnxGraph *graph, const char *text, const char *const *operands)
{
    Arena scratch = {0};
    VEC(OnnxValue) inputs = {0};
    for (; *operands; operands++)
        vec_push(&scratch, &inputs, as_floats(*operands));
    Formula formula = formula_from(&scratch, (FormulaSource){.text = text});
    OnnxValue y = *onnx_formula(graph, &formula, inputs.items, inputs.count, (Shape){0});
    arena_free(&scratch);
    return onnx_cast(graph, y, ONNX__ELEMENT__FLOAT);
}
