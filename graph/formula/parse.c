/* A recursive-descent parser, with precedence climbing for the binary operators. Each function returns the
 * instruction that it read, or NONE after a fault. */
#include "graph/formula/parse.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/names.h"
#include "base/syntax.h"
#include "graph/op.h"

typedef struct {
    Formula *formula;
    FormulaSource source;
    FormulaFault *fault;
    StringVec inputs;
    const char *at; /* the next token */
    int depth;
} Parser;

static InstructionId fail_parsing(Parser *parser, const char *at, const char *problem)
{
    *parser->fault = (FormulaFault){at, label_printf("%s", problem)};
    return NONE;
}

static InstructionId fail_expecting(Parser *parser, const char *expected)
{
    const char *advice = *parser->at == ',' ? NULL : foreign_operator_advice(*parser->at);
    return fail_parsing(
        parser, parser->at,
        advice ? advice : label_printf("expected %s %s", expected, *parser->at ? "here" : "at the end").text);
}

static bool expect(Parser *parser, const char *token)
{
    if (token_accept(&parser->at, token))
        return true;
    fail_expecting(parser, label_printf("'%s'", token).text);
    return false;
}

static const char *read_word(Parser *parser)
{
    size_t size = word_length(parser->at);
    const char *word = arena_copy(parser->formula->arena, parser->at, size);
    token_skip(&parser->at, size);
    return word;
}

static InstructionId read_conditional(Parser *parser);
static InstructionId read_binary(Parser *parser, Precedence level);

static bool descend(Parser *parser)
{
    if (parser->depth++ < MAX_FORMULA_NESTING)
        return true;
    fail_parsing(
        parser, parser->at,
        label_printf("it nests deeper than the limit of %d; split it into several nodes", MAX_FORMULA_NESTING)
            .text);
    return false;
}

static InstructionId read_inner(Parser *parser)
{
    InstructionId id = descend(parser) ? read_conditional(parser) : NONE;
    parser->depth--;
    return id;
}

static InstructionId read_inner_binary(Parser *parser, Precedence level)
{
    InstructionId id = descend(parser) ? read_binary(parser, level) : NONE;
    parser->depth--;
    return id;
}

/* As in PyTorch: x on a bound keeps all of the gradient, `high` wins over `low`, and a NaN in any stays. */
static InstructionId clamped(Formula *formula, InstructionId x, InstructionId low, InstructionId high)
{
    x = formula_select(formula, formula_binary(formula, DFRUN_LESS_EQUAL, low, x), x,
                       formula_binary(formula, DFRUN_MAX, x, low));
    return formula_select(formula, formula_binary(formula, DFRUN_LESS_EQUAL, x, high), x,
                          formula_binary(formula, DFRUN_MIN, x, high));
}

/* DFRUN_SELECT stands for `clamp`, the only function of three arguments. */
static const char *function_name(DfrunOpcode opcode)
{
    return opcode == DFRUN_SELECT ? "clamp" : opcode_function_name(opcode);
}

static InstructionId fail_on_function(Parser *parser, const char *start, const char *name)
{
    Suggestion suggestion = {.wrong = name};
    for (DfrunOpcode opcode = 0; opcode < DFRUN_OPCODE_COUNT; opcode++)
        if (function_name(opcode))
            suggest(&suggestion, function_name(opcode));
    const Op *op = op_find(name);
    Label advice = *suggestion.best.text ? did_you_mean(&suggestion) : label_printf("; dfrun(5) lists them");
    if (op && op_is_public(op))
        advice = label_printf("; that is an op, so make it a node of its own");
    else if (!strcmp(name, "pow"))
        advice = label_printf("; %s", foreign_operator_advice('^'));
    else if (!strcmp(name, "where"))
        advice = label_printf("; %s", foreign_operator_advice('?'));
    return fail_parsing(parser, start,
                        label_printf("there is no function '%.60s'%s", name, advice.text).text);
}

/* After the opening bracket. */
static InstructionId read_call(Parser *parser, const char *start, const char *name)
{
    DfrunOpcode opcode = 0;
    while (opcode < DFRUN_OPCODE_COUNT && !(function_name(opcode) && !strcmp(function_name(opcode), name)))
        opcode++;
    if (opcode == DFRUN_OPCODE_COUNT)
        return fail_on_function(parser, start, name);
    Formula *formula = parser->formula;
    IntVec arguments = {0};
    do {
        InstructionId argument = read_inner(parser);
        if (argument == NONE)
            return NONE;
        vec_push(formula->arena, &arguments, argument);
    } while (token_accept(&parser->at, ","));
    if (!expect(parser, ")"))
        return NONE;
    int wanted = dfrun_argument_count(opcode);
    if (arguments.count != wanted)
        return fail_parsing(
            parser, start,
            label_printf("%s takes %d argument%s, not %d%s", name, wanted, plural(wanted), arguments.count,
                         wanted == 2 && arguments.count == 1 ? "; along a dimension, use the op of that name"
                                                             : "")
                .text);
    const int *ids = arguments.items;
    if (wanted == 1)
        return formula_unary(formula, opcode, ids[0]);
    return wanted == 2 ? formula_binary(formula, opcode, ids[0], ids[1])
                       : clamped(formula, ids[0], ids[1], ids[2]);
}

static InstructionId read_name(Parser *parser)
{
    Formula *formula = parser->formula;
    const Node *node = parser->source.node;
    const char *start = parser->at, *name = read_word(parser);
    if (is_keyword(name, strlen(name))) {
        parser->at = start;
        return fail_expecting(parser, "a name or a number");
    }
    for (int k = 0; k < parser->inputs.count; k++)
        if (!strcmp(parser->inputs.items[k], name))
            return formula_input(formula, k);
    if (token_accept(&parser->at, "("))
        return read_call(parser, start, name);
    if (!strcmp(name, "training"))
        return formula_constant(formula, parser->source.is_training);
    if (name[0] == 'i' && name[1] >= '0' && name[1] < '0' + MAX_RANK && !name[2])
        return formula_index(formula, name[1] - '0');
    if (node && op_attribute_index(node->op, name) != NONE)
        return formula_constant(formula, node_number(node, name));
    return fail_parsing(parser, start, "this name stands for nothing");
}

static InstructionId read_atom(Parser *parser)
{
    const char *start = parser->at;
    if (starts_literal(start)) {
        double number;
        const char *problem = literal_read(&parser->at, &number);
        if (!problem && !isfinite((float)number))
            problem = "this is past the limit of a float, 3.4e38";
        return problem ? fail_parsing(parser, start, problem) : formula_constant(parser->formula, number);
    }
    if (token_accept(&parser->at, "(")) {
        InstructionId inner = read_inner(parser);
        return inner != NONE && expect(parser, ")") ? inner : NONE;
    }
    return word_length(start) ? read_name(parser) : fail_expecting(parser, "a name or a number");
}

static InstructionId compared_with_zero(Formula *formula, DfrunOpcode opcode, InstructionId id)
{
    return formula_binary(formula, opcode, id, formula_constant(formula, 0));
}

static InstructionId read_unary(Parser *parser, Precedence level)
{
    if (level <= LEVEL_NOT && token_accept(&parser->at, "not")) {
        InstructionId id = read_inner_binary(parser, LEVEL_NOT);
        return id == NONE ? NONE : compared_with_zero(parser->formula, DFRUN_EQUAL, id);
    }
    bool negates = token_accept(&parser->at, "-");
    if (!negates && !token_accept(&parser->at, "+"))
        return read_atom(parser);
    InstructionId id = read_inner_binary(parser, LEVEL_SIGN);
    return id != NONE && negates ? formula_unary(parser->formula, DFRUN_NEGATE, id) : id;
}

/* The quotient that goes with the exact remainder. It is whole but for rounding. */
static InstructionId floor_quotient(Formula *formula, InstructionId a, InstructionId b)
{
    InstructionId multiple =
        formula_binary(formula, DFRUN_SUBTRACT, a, formula_binary(formula, DFRUN_MODULO, a, b));
    InstructionId quotient = formula_binary(formula, DFRUN_DIVIDE, multiple, b);
    return formula_unary(formula, DFRUN_FLOOR,
                         formula_binary(formula, DFRUN_ADD, quotient, formula_constant(formula, 0.5)));
}

static InstructionId apply(Formula *formula, Operator operation, InstructionId a, InstructionId b)
{
    static const DfrunOpcode opcodes[OPERATOR_COUNT] = {
        [EQUAL] = DFRUN_EQUAL,
        [NOT_EQUAL] = DFRUN_NOT_EQUAL,
        [LESS_EQUAL] = DFRUN_LESS_EQUAL,
        [LESS] = DFRUN_LESS,
        [PLUS] = DFRUN_ADD,
        [MINUS] = DFRUN_SUBTRACT,
        [POWER] = DFRUN_POW,
        [TIMES] = DFRUN_MULTIPLY,
        [DIVIDE] = DFRUN_DIVIDE,
        [MODULO] = DFRUN_MODULO,
    };
    switch (operation) {
    case OR:
    case AND: {
        InstructionId second = compared_with_zero(formula, DFRUN_NOT_EQUAL, b);
        InstructionId decided = formula_constant(formula, operation == OR);
        return operation == OR ? formula_select(formula, a, decided, second)
                               : formula_select(formula, a, second, decided);
    }
    case GREATER_EQUAL: return formula_binary(formula, DFRUN_LESS_EQUAL, b, a);
    case GREATER: return formula_binary(formula, DFRUN_LESS, b, a);
    case FLOOR_DIVIDE: return floor_quotient(formula, a, b);
    default: return formula_binary(formula, opcodes[operation], a, b);
    }
}

/* Reads operators of this level and tighter ones. `a < b < c` is `a < b and b < c`. */
static InstructionId read_binary(Parser *parser, Precedence level)
{
    InstructionId result = read_unary(parser, level), compared = NONE;
    while (result != NONE) {
        Operator operation = operator_at(parser->at);
        if (operation == OPERATOR_COUNT || operators[operation].level < level)
            break;
        Precedence own = operators[operation].level;
        token_skip(&parser->at, strlen(operators[operation].spelling));
        /* `**` associates to the right, and its exponent may have a sign. */
        InstructionId right =
            operation == POWER ? read_inner_binary(parser, LEVEL_SIGN) : read_binary(parser, own + 1);
        if (right == NONE)
            return NONE;
        if (own == LEVEL_COMPARISON && compared != NONE)
            result = apply(parser->formula, AND, result, apply(parser->formula, operation, compared, right));
        else
            result = apply(parser->formula, operation, result, right);
        compared = own == LEVEL_COMPARISON ? right : NONE;
    }
    return result;
}

static InstructionId read_conditional(Parser *parser)
{
    InstructionId yes = read_binary(parser, LEVEL_OR);
    if (yes == NONE || !token_accept(&parser->at, "if"))
        return yes;
    InstructionId condition = read_binary(parser, LEVEL_OR);
    InstructionId no = condition != NONE && expect(parser, "else") ? read_inner(parser) : NONE;
    return no == NONE ? NONE : formula_select(parser->formula, condition, yes, no);
}

static bool read_inputs(Parser *parser)
{
    token_skip(&parser->at, 0);
    while (word_length(parser->at)) {
        const char *name = read_word(parser);
        vec_push(parser->formula->arena, &parser->inputs, name);
        token_accept(&parser->at, ",");
    }
    return expect(parser, ":");
}

bool formula_parse(Formula *formula, FormulaSource source, FormulaFault *fault)
{
    Parser parser = {formula, source, fault, .at = source.text};
    InstructionId result = read_inputs(&parser) ? read_conditional(&parser) : NONE;
    if (result != NONE && *parser.at)
        result = fail_expecting(&parser, "an operator");
    if (result != NONE)
        formula_add_result(formula, result);
    return result != NONE;
}

Formula formula_from(Arena *arena, FormulaSource source)
{
    Formula formula = {.arena = arena};
    FormulaFault fault;
    bool is_parsed = formula_parse(&formula, source, &fault);
    assert(is_parsed);
    (void)is_parsed;
    return formula;
}
