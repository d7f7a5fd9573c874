#include "tests/devices/formulas/random_formula.h"

#include <math.h>
#include <string.h>

#include "base/random.h"

const char *const operand_names[OPERAND_COUNT] = {"x", "column", "row", "w", "gain", "k"};

static const char model_format[] =
    "vars: {q: 0.9, low: -2}\n"
    "inputs: {x: {shape: [5, 37]}, column: {shape: [5, 1]}, row: {shape: [1, 37]}, "
    "k: {shape: [5, 37], classes: 4}}\n"
    "train: {batch_size: 3}\n"
    "net:\n"
    "  - {op: parameter, name: w, shape: [1, 37]}\n"
    "  - {op: parameter, name: gain, shape: [1, 1]}\n"
    "%s";

typedef struct {
    Arena *arena;
    RandomKey key;
    uint64_t draws;
    RandomFormula formula;
    IntVec named; /* the parts that are nodes */
} Generator;

static int draw(Generator *generator, int bound)
{
    return (int)random_below(generator->key, generator->draws++, (uint64_t)bound);
}

static int add_part(Generator *generator, FormulaPart part)
{
    vec_push(generator->arena, &generator->formula.parts, part);
    return generator->formula.parts.count - 1;
}

static int add_operand(Generator *generator, int operand)
{
    return add_part(generator, (FormulaPart){PART_OPERAND, operand, .text = operand_names[operand],
                                             .binds = BINDS_ATOM, .has_operand = true});
}

static int add_number(Generator *generator, const char *text, double number)
{
    return add_part(generator, (FormulaPart){PART_NUMBER, .number = number, .text = text,
                                             .binds = *text == '-' ? BINDS_SIGN : BINDS_ATOM});
}

/* With only the brackets that it needs, so that the parser's precedence matters. */
static int add_function(Generator *generator, Function function, int a, int b, int c)
{
    const FunctionFacts *facts = &function_facts[function];
    FormulaPart part = {PART_FUNCTION, .function = function, .arguments = {a, b, c}, .text = "",
                        .binds = facts->binds};
    const char *rest = facts->spelling;
    for (int k = 0; k < argument_count(function); k++) {
        const FormulaPart *argument = &generator->formula.parts.items[part.arguments[k]];
        bool has_brackets = argument->binds < facts->needs[k];
        int length = (int)strcspn(rest, "@");
        part.text = arena_printf(generator->arena, "%s%.*s%s%s%s", part.text, length, rest,
                                 has_brackets ? "(" : "", argument->text, has_brackets ? ")" : "");
        part.has_operand = part.has_operand || argument->has_operand;
        rest += length + 1;
    }
    part.text = arena_printf(generator->arena, "%s%s", part.text, rest);
    return add_part(generator, part);
}

static void make_node(Generator *generator, int index, const char *name)
{
    RandomFormula *formula = &generator->formula;
    FormulaPart *part = &formula->parts.items[index];
    formula->nodes = arena_printf(generator->arena, "%s  - {op: formula, name: %s, value: \"%s\"}\n",
                                  formula->nodes, name, part->text);
    part->text = name;
    part->binds = BINDS_ATOM;
    vec_push(generator->arena, &generator->named, index);
}

static int random_float_operand(Generator *generator)
{
    return add_operand(generator, draw(generator, 3) ? draw(generator, FLOAT_OPERANDS) : 0);
}

/* The whole numbers and the halves get cheaper instructions as exponents. */
static int random_number(Generator *generator)
{
    static const struct {
        const char *text;
        double number;
    } numbers[] = {{"0", 0},      {"1", 1},     {"2", 2},     {"3", 3},       {"4", 4},
                   {"5", 5},      {"-1", -1},   {"0.5", 0.5}, {"-0.5", -0.5}, {"1.5", 1.5},
                   {"3e-1", 0.3}, {"pi", M_PI}, {"$q", 0.9},  {"$low", -2}};
    int index = draw(generator, COUNT_OF(numbers));
    return add_number(generator, numbers[index].text, numbers[index].number);
}

static int random_leaf(Generator *generator)
{
    int choice = draw(generator, 20);
    if (choice < 7)
        return random_number(generator);
    if (choice < 8)
        return add_number(generator, "training", generator->formula.is_training);
    if (choice < 11)
        return add_operand(generator, FLOAT_OPERANDS);
    if (choice < 14 && generator->named.count)
        return generator->named.items[draw(generator, generator->named.count)];
    return random_float_operand(generator);
}

static int random_call(Generator *generator, Function function, int depth);

static int random_part(Generator *generator, int depth)
{
    static const Function usual[] = {F_ADD, F_SUBTRACT, F_MULTIPLY, F_POWER, F_NEGATE, F_IF};
    if (depth <= 0 || draw(generator, 4) == 0)
        return random_leaf(generator);
    Function function = draw(generator, 3) ? (Function)draw(generator, FUNCTION_COUNT)
                                           : usual[draw(generator, COUNT_OF(usual))];
    return random_call(generator, function, depth);
}

/* Most calls that could give NaN get a positive argument, or are a branch that is taken only where it is. */
static int add_guarded(Generator *generator, Function function, const int *arguments)
{
    int first = arguments[0], way = function_facts[function].needs_positive ? draw(generator, 8) : 0;
    if (way > 4) {
        int size = add_function(generator, F_ABS, first, 0, 0);
        first = add_function(generator, F_ADD, size, add_number(generator, "0.25", 0.25), 0);
    }
    int call = add_function(generator, function, first, arguments[1], arguments[2]);
    if (way == 0 || way > 4)
        return call;
    int other = random_leaf(generator), edge = add_number(generator, "0.125", 0.125);
    if (way % 2)
        return add_function(generator, F_IF, call, add_function(generator, F_GREATER, first, edge, 0), other);
    return add_function(generator, F_IF, other, add_function(generator, F_LESS, first, edge, 0), call);
}

static int random_call(Generator *generator, Function function, int depth)
{
    int arguments[3] = {0};
    for (int k = 0; k < argument_count(function); k++)
        arguments[k] = random_part(generator, depth - 1);
    if (function == F_POWER && draw(generator, 3))
        arguments[1] = random_number(generator);
    /* Else a condition would nearly always hold. */
    if (function == F_IF && draw(generator, 4))
        arguments[1] = add_function(generator, F_LESS, arguments[1], random_leaf(generator), 0);
    int call = add_guarded(generator, function, arguments);
    if (generator->formula.parts.items[call].has_operand && draw(generator, 6) == 0)
        make_node(generator, call, arena_printf(generator->arena, "t%d", generator->named.count));
    return call;
}

/* Every argument has a gradient, so that each of the function's rules is used. */
static int plain_call(Generator *generator, Function function)
{
    int arguments[3] = {0}, first = draw(generator, FLOAT_OPERANDS);
    for (int k = 0; k < argument_count(function); k++)
        arguments[k] = add_operand(generator, k ? (first + k) % FLOAT_OPERANDS : first);
    if (first != 0)
        arguments[0] = add_function(generator, F_SUBTRACT, arguments[0], add_operand(generator, 0), 0);
    return add_guarded(generator, function, arguments);
}

static int random_whole(Generator *generator, int seed)
{
    if (seed >= FORMULAS_FOR_ALL_FUNCTIONS) {
        int whole = random_call(generator, (Function)(seed % FUNCTION_COUNT), 3 + seed % 2);
        const FormulaPart *part = &generator->formula.parts.items[whole];
        return part->has_operand ? whole
                                 : add_function(generator, F_MULTIPLY, whole, add_operand(generator, 0), 0);
    }
    int sum = random_part(generator, 2);
    for (int k = 0; k < 3; k++) {
        Function function = (Function)((seed + k * FORMULAS_FOR_ALL_FUNCTIONS) % FUNCTION_COUNT);
        sum = add_function(generator, k % 2 ? F_SUBTRACT : F_ADD, sum, plain_call(generator, function), 0);
    }
    return sum;
}

RandomFormula random_formula(Arena *arena, int seed)
{
    Generator generator = {
        arena, random_split(16, (uint64_t)seed),
        .formula = {.is_training = seed < FORMULAS_FOR_ALL_FUNCTIONS || seed % 7, .nodes = ""}};
    make_node(&generator, random_whole(&generator, seed), "result");
    generator.formula.model = arena_printf(arena, model_format, generator.formula.nodes);
    return generator.formula;
}
