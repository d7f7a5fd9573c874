/* A formula as text, in the syntax that it is written in. */
#include "base/syntax.h"
#include "graph/formula/formula.h"

typedef struct {
    Text *out;
    const Formula *formula;
    int *temporaries; /* by instruction: the number of its name, or NONE */
} Printer;

/* Looser than any operator. */
enum { LEVEL_CONDITIONAL = LEVEL_OR - 1 };

/* OPERATOR_COUNT if the opcode is not written between its arguments. */
static Operator operator_of(DfrunOpcode opcode)
{
    switch (opcode) {
    case DFRUN_ADD: return PLUS;
    case DFRUN_SUBTRACT: return MINUS;
    case DFRUN_MULTIPLY: return TIMES;
    case DFRUN_DIVIDE: return DIVIDE;
    case DFRUN_MODULO: return MODULO;
    case DFRUN_POW: return POWER;
    case DFRUN_LESS: return LESS;
    case DFRUN_LESS_EQUAL: return LESS_EQUAL;
    case DFRUN_EQUAL: return EQUAL;
    case DFRUN_NOT_EQUAL: return NOT_EQUAL;
    default: return OPERATOR_COUNT;
    }
}

static int level_of(Instruction instruction)
{
    if (instruction.opcode == DFRUN_SELECT)
        return LEVEL_CONDITIONAL;
    if (instruction.opcode == DFRUN_NEGATE ||
        (instruction.opcode == DFRUN_CONSTANT && instruction.number < 0))
        return LEVEL_SIGN;
    Operator operation = operator_of(instruction.opcode);
    return operation == OPERATOR_COUNT ? LEVEL_POWER + 1 : (int)operators[operation].level;
}

static void print_operation(const Printer *printer, Instruction instruction);

/* In brackets if it binds more loosely than `level`. */
static void print_value(const Printer *printer, const char *before, InstructionId id, int level)
{
    Instruction instruction = printer->formula->code.items[id];
    text_printf(printer->out, "%s", before);
    if (printer->temporaries[id] != NONE) {
        text_printf(printer->out, "t%d", printer->temporaries[id]);
        return;
    }
    bool needs_brackets = level_of(instruction) < level;
    text_printf(printer->out, "%s", needs_brackets ? "(" : "");
    print_operation(printer, instruction);
    text_printf(printer->out, "%s", needs_brackets ? ")" : "");
}

static void print_leaf(Text *out, Instruction instruction)
{
    enum { LETTERS = 26 };
    if (instruction.opcode == DFRUN_CONSTANT)
        text_printf(out, "%.9g", instruction.number);
    else if (instruction.opcode == DFRUN_INDEX)
        text_printf(out, "i%d", (int)instruction.number);
    else if (instruction.number < LETTERS)
        text_printf(out, "%c", 'a' + (int)instruction.number);
    else
        text_printf(out, "a%d", (int)instruction.number);
}

static void print_operation(const Printer *printer, Instruction instruction)
{
    const int *arguments = instruction.arguments;
    int level = level_of(instruction), count = dfrun_argument_count(instruction.opcode);
    Operator operation = operator_of(instruction.opcode);
    if (count == 0) {
        print_leaf(printer->out, instruction);
    } else if (instruction.opcode == DFRUN_NEGATE) {
        print_value(printer, "-", arguments[0], level);
    } else if (instruction.opcode == DFRUN_SELECT) {
        print_value(printer, "", arguments[1], level + 1);
        print_value(printer, " if ", arguments[0], level + 1);
        print_value(printer, " else ", arguments[2], level);
    } else if (operation != OPERATOR_COUNT) {
        bool groups_left = level == LEVEL_SUM || level == LEVEL_PRODUCT;
        print_value(printer, "", arguments[0], groups_left ? level : level + 1);
        print_value(printer, label_printf(" %s ", operators[operation].spelling).text, arguments[1],
                    level + 1);
    } else {
        text_printf(printer->out, "%s", opcode_function_name(instruction.opcode));
        for (int k = 0; k < count; k++)
            print_value(printer, k ? ", " : "(", arguments[k], LEVEL_CONDITIONAL);
        text_printf(printer->out, ")");
    }
}

void formula_print(Text *out, const Formula *formula)
{
    Arena scratch = {0};
    int *uses = arena_new(&scratch, int, formula->code.count), named = 0;
    vec_each (const Instruction, instruction, formula->code)
        for (int k = 0; k < dfrun_argument_count(instruction->opcode); k++)
            uses[instruction->arguments[k]]++;
    vec_each (const int, result, formula->results)
        uses[*result]++;
    Printer printer = {out, formula, arena_indices(&scratch, formula->code.count)};
    for (InstructionId id = 0; id < formula->code.count; id++) {
        if (uses[id] < 2 || dfrun_argument_count(formula->code.items[id].opcode) == 0)
            continue;
        print_value(&printer, label_printf("t%d = ", named).text, id, LEVEL_CONDITIONAL);
        text_printf(out, "; ");
        printer.temporaries[id] = named++;
    }
    for (int k = 0; k < formula->results.count; k++)
        print_value(&printer, k ? ", " : "", formula->results.items[k], LEVEL_CONDITIONAL);
    arena_free(&scratch);
}
