/* In the source, instruction n's value is `vn`, and the position in loop n is `in`. */
#include "devices/gpu/generator.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/common.h"

/* `a`, `b` and `c` after a dollar are the arguments. */
static const char *const expressions[DFRUN_OPCODE_COUNT] = {
    [DFRUN_NEGATE] = "-$a",
    [DFRUN_ABS] = "fabs($a)",
    [DFRUN_SIGN] = "sign_of($a)",
    [DFRUN_FLOOR] = "floor($a)",
    [DFRUN_EXP] = "exp($a)",
    [DFRUN_EXPM1] = "expm1($a)",
    [DFRUN_LOG] = "log($a)",
    [DFRUN_LOG1P] = "log1p($a)",
    [DFRUN_SQRT] = "sqrt($a)",
    [DFRUN_RSQRT] = "rsqrt($a)",
    [DFRUN_SIN] = "sin($a)",
    [DFRUN_COS] = "cos($a)",
    [DFRUN_TANH] = "tanh($a)",
    [DFRUN_ERF] = "erf($a)",
    [DFRUN_SIGMOID] = "sigmoid($a)",
    [DFRUN_SOFTPLUS] = "softplus($a)",
    [DFRUN_RELU] = "relu($a)",
    [DFRUN_ADD] = "$a + $b",
    [DFRUN_SUBTRACT] = "$a - $b",
    [DFRUN_MULTIPLY] = "$a * $b",
    [DFRUN_DIVIDE] = "$a / $b",
    [DFRUN_MODULO] = "modulo($a, $b)",
    [DFRUN_POW] = "pow($a, $b)",
    [DFRUN_MIN] = "least($a, $b)",
    [DFRUN_MAX] = "greatest($a, $b)",
    [DFRUN_LESS] = "$a < $b ? 1.0F : 0.0F",
    [DFRUN_LESS_EQUAL] = "$a <= $b ? 1.0F : 0.0F",
    [DFRUN_EQUAL] = "$a == $b ? 1.0F : 0.0F",
    [DFRUN_NOT_EQUAL] = "$a != $b ? 1.0F : 0.0F",
    [DFRUN_SELECT] = "$a != 0 ? $b : $c",
};

static const char *const type_names[] = {
    [DFRUN_F32] = "float", [DFRUN_I32] = "int32_t", [DFRUN_F64] = "double"};

typedef struct {
    FILE *out;
    const KernelShape *shape;
    FormulaJob *job;
    int constant_count, result_count;
    int results[DFRUN_MAX_FORMULA_OPERANDS]; /* their instructions */
} Generator;

static LoopSet all_loops(const KernelShape *shape)
{
    return (1U << shape->rank) - 1;
}

/* Declares the positions in some loops, from the variable that counts through them. */
static void write_positions(const Generator *generator, LoopSet loops, const char *counter)
{
    fprintf(generator->out, "Index rest_of_%s = %s;\n", counter, counter);
    for (int loop = generator->shape->rank - 1; loop >= 0; loop--) {
        if (!(loops >> loop & 1))
            continue;
        loops &= ~(1U << loop);
        if (loops)
            fprintf(generator->out,
                    "Index i%d = rest_of_%s %% (Index)job.dims[%d];\nrest_of_%s /= (Index)job.dims[%d];\n",
                    loop, counter, loop, counter, loop);
        else
            fprintf(generator->out, "Index i%d = rest_of_%s;\n", loop, counter);
    }
}

/* The offset in a dense tensor over these loops, by Horner's rule. */
static void write_offset(const Generator *generator, LoopSet loops)
{
    if (!loops) {
        fputs("0", generator->out);
    } else if (loops == all_loops(generator->shape) && generator->shape->form != PARTIAL_RESULTS) {
        fputs("position", generator->out);
    } else if (!(loops & (loops - 1))) {
        fprintf(generator->out, "i%d", __builtin_ctz(loops));
    } else {
        int innermost = 31 - __builtin_clz(loops);
        fputs("(", generator->out);
        write_offset(generator, loops & ~(1U << innermost));
        fprintf(generator->out, " * (Index)job.dims[%d] + i%d)", innermost, innermost);
    }
}

static void write_operand(const Generator *generator, DfrunType type, int operand)
{
    fprintf(generator->out, "((GLOBAL %s *)(memory%d + offsets.at[%d]))", type_names[type], operand, operand);
}

/* Those that the job has no room for go in the source, as bits, since not every float has a literal. */
static void write_constant(Generator *generator, float number)
{
    if (generator->constant_count < JOB_CONSTANTS) {
        fprintf(generator->out, "job.constants[%d]", generator->constant_count);
        generator->job->constants[generator->constant_count++] = number;
        return;
    }
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    fprintf(generator->out, "FLOAT_FROM_BITS(%uU)", bits);
}

static void write_value(Generator *generator, DfrunInstruction instruction)
{
    const KernelShape *shape = generator->shape;
    FILE *out = generator->out;
    if (instruction.opcode == DFRUN_CONSTANT) {
        write_constant(generator, (float)instruction.number);
    } else if (instruction.opcode == DFRUN_INPUT) {
        int index = (int)instruction.number;
        fputs("(float)", out);
        write_operand(generator, shape->node->inputs[index].type, index);
        fputs("[", out);
        write_offset(generator, shape->inputs[index]);
        fputs("]", out);
    } else if (instruction.opcode == DFRUN_INDEX) {
        fputs(instruction.number == 0 ? "(float)(job.first_row + " : "(float)(", out);
        write_offset(generator, shape->indices[(int)instruction.number]);
        fputs(")", out);
    } else {
        for (const char *next = expressions[instruction.opcode]; *next; next++) {
            if (*next == '$')
                fprintf(out, "v%d", instruction.arguments[*++next - 'a']);
            else
                fputc(*next, out);
        }
    }
}

/* It stores nothing, so that the first output may lie where an input does. */
static void write_program(Generator *generator)
{
    const DfrunAttribute *program = dfrun_attribute(generator->shape->node, "program");
    for (int position = 0; position < program->count / DFRUN_INSTRUCTION_NUMBERS; position++) {
        DfrunInstruction instruction = dfrun_instruction(program->numbers, position);
        if (instruction.opcode == DFRUN_RESULT) {
            generator->results[generator->result_count++] = instruction.arguments[0];
            continue;
        }
        fprintf(generator->out, "float v%d = ", position);
        write_value(generator, instruction);
        fputs(";\n", generator->out);
    }
}

static void write_each_position(Generator *generator)
{
    fputs("Index position = (Index)GROUP * GROUP_SIZE + THREAD;\n"
          "if (position >= (Index)job.count) return;\n",
          generator->out);
    write_positions(generator, all_loops(generator->shape), "position");
    write_program(generator);
    for (int k = 0; k < generator->result_count; k++) {
        write_operand(generator, DFRUN_F32, generator->shape->node->input_count + k);
        fprintf(generator->out, "[position] = v%d;\n", generator->results[k]);
    }
}

static void write_partial_results(Generator *generator)
{
    const KernelShape *shape = generator->shape;
    FILE *out = generator->out;
    fputs("Index thread = (Index)GROUP * GROUP_SIZE + THREAD;\n"
          "if (thread >= (Index)job.count) return;\n",
          out);
    if (shape->reduced >> (shape->rank - 1))
        fputs("Index part = thread % (Index)job.parts, result = thread / (Index)job.parts;\n", out);
    else
        fputs("Index part = thread / (Index)job.results, result = thread % (Index)job.results;\n", out);
    write_positions(generator, all_loops(shape) & ~shape->reduced, "result");
    fprintf(out, "float partial = reduction_start(%d);\n", shape->operation);
    fputs("for (Index term = part; term < (Index)job.terms; term += (Index)job.parts) {\n", out);
    write_positions(generator, shape->reduced, "term");
    write_program(generator);
    fprintf(out, "partial = reduction_step(%d, partial, v%d);\n}\n", shape->operation, generator->results[0]);
    write_operand(generator, DFRUN_F32, shape->node->input_count);
    fputs("[thread] = partial * (float)job.factor;\n", out);
}

static void write_group_totals(Generator *generator)
{
    const KernelShape *shape = generator->shape;
    FILE *out = generator->out;
    fputs("SHARED double shared[GROUP_SIZE];\n"
          "double sum0 = 0, sum1 = 0;\n"
          "int64_t count = job.count;\n",
          out);
    if (shape->has_valid_rows) {
        fputs("int64_t rows = *", out);
        write_operand(generator, DFRUN_I32, shape->node->input_count - 1);
        fputs(" - job.first_row;\ncount = rows > 0 ? min_int64(count, rows * job.row_size) : 0;\n", out);
    }
    fputs("for (Index position = (Index)GROUP * GROUP_SIZE + THREAD; position < (Index)count;\n"
          "position += (Index)GROUPS * GROUP_SIZE) {\n",
          out);
    write_positions(generator, all_loops(shape), "position");
    write_program(generator);
    for (int k = 0; k < generator->result_count; k++)
        fprintf(out, "sum%d += v%d;\n", k, generator->results[k]);
    fputs("}\n", out);
    for (int k = 0; k < generator->result_count; k++)
        fprintf(out, "sum%d = tree_sum(shared, sum%d, GROUP_SIZE);\n", k, k);
    for (int k = 0; k < generator->result_count; k++) {
        fputs("if (THREAD == 0) ", out);
        write_operand(generator, DFRUN_F64, shape->node->input_count);
        fprintf(out, "[GROUP * %d + %d] = sum%d * job.factor;\n", generator->result_count, k, k);
    }
}

char *generate_kernel(const KernelShape *shape, FormulaJob *job)
{
    char *source = NULL;
    size_t size;
    Generator generator = {open_memstream(&source, &size), shape, job};
    FILE *out = generator.out;
    if (!out)
        return NULL;
    int operands = shape->node->input_count + shape->node->output_count;
    fprintf(out,
            "typedef %s Index;\n"
            "typedef struct { int64_t at[%d]; } Offsets;\n"
            "ENTRY void " GENERATED_KERNEL_NAME "(BY_VALUE FormulaJob job, BY_VALUE Offsets offsets",
            shape->needs_64_bits ? "int64_t" : "uint32_t", operands);
    for (int k = 0; k < operands; k++)
        fprintf(out, ", GLOBAL char *memory%d", k);
    fputs(")\n{\n", out);
    switch (shape->form) {
    case EACH_POSITION: write_each_position(&generator); break;
    case PARTIAL_RESULTS: write_partial_results(&generator); break;
    case GROUP_TOTALS: write_group_totals(&generator); break;
    }
    fputs("}\n", out);
    bool is_whole = !ferror(out);
    if (fclose(out) == 0 && is_whole)
        return source;
    free(source);
    return NULL;
}
