/* The two ops that carry a program, `map` and `reduce`, and `formula`, in which users write one. */
#include "graph/decompose.h"
#include "graph/formula/parse.h"
#include "graph/inference.h"
#include "graph/operands.h"
#include "graph/sharding/rules.h"

/* Doubles are only ever a sum's single number. */
static bool fits_program(const Operands *operands, IntVec inputs, int results, Shape shape)
{
    const Node *node = operands->node;
    vec_each (const int, id, inputs) {
        const Value *input = &operands->block->values.items[*id];
        if (!shape_broadcasts_to(input->shape, shape) ||
            (input->type == TYPE_F64 && shape_elements(input->shape) != 1))
            return false;
    }
    return shape.rank > 0 && shape_elements(shape) <= MAX_ELEMENTS &&
           node->in.count + node->out.count <= DFRUN_MAX_FORMULA_OPERANDS &&
           program_is_sound(node_setting(node, "program"), inputs.count, results, shape.rank);
}

static bool fits_map(const Operands *operands)
{
    const Node *node = operands->node;
    for (int k = 0; k < node->out.count; k++)
        if (!shape_equal(node_output(operands->block, node, k)->shape, operands->out[0]))
            return false;
    return fits_program(operands, node->in, node->out.count, operands->out[0]);
}

/* It gives a whole number, which has none of its arguments' rounding error. */
static bool is_discrete(DfrunOpcode opcode)
{
    return opcode == DFRUN_SIGN || opcode == DFRUN_FLOOR ||
           (opcode >= DFRUN_LESS && opcode <= DFRUN_NOT_EQUAL);
}

/* Only a result that is computed from the digits of a bf16 input. One that such an input merely decides may
 * be an index or a count. */
static bool map_rounds(const Block *block, const Node *node, int result)
{
    Arena scratch = {0};
    Formula formula = node_formula(&scratch, node);
    bool *is_rough = arena_new(&scratch, bool, formula.code.count);
    for (InstructionId id = 0; id < formula.code.count; id++) {
        Instruction instruction = formula.code.items[id];
        if (instruction.opcode == DFRUN_INPUT)
            is_rough[id] = node_input(block, node, (int)instruction.number)->type == TYPE_BF16;
        int count = is_discrete(instruction.opcode) ? 0 : dfrun_argument_count(instruction.opcode);
        for (int k = instruction.opcode == DFRUN_SELECT ? 1 : 0; k < count; k++)
            is_rough[id] |= is_rough[instruction.arguments[k]];
    }
    bool rounds = is_rough[formula.results.items[result]];
    arena_free(&scratch);
    return rounds;
}

/* The positions at which the program runs. */
static Shape program_shape(const Block *block, const Node *node)
{
    return node->op == &op_map ? node_output(block, node, 0)->shape : common_shape(block, reduce_terms(node));
}

/* Whether each result is a sum of inputs, with constant factors. */
static bool is_linear(const Formula *formula)
{
    bool *is_sum = arena_new(formula->arena, bool, formula->code.count);
    for (InstructionId id = 0; id < formula->code.count; id++) {
        const Instruction *instruction = &formula->code.items[id];
        int a = instruction->arguments[0], b = instruction->arguments[1];
        if (instruction->opcode == DFRUN_ADD || instruction->opcode == DFRUN_SUBTRACT)
            is_sum[id] = is_sum[a] && is_sum[b];
        else if (instruction->opcode == DFRUN_MULTIPLY)
            is_sum[id] = is_sum[a] && formula->code.items[b].opcode == DFRUN_CONSTANT;
        else
            is_sum[id] = instruction->opcode == DFRUN_INPUT;
    }
    vec_each (const int, result, formula->results)
        if (!is_sum[*result])
            return false;
    return true;
}

static void program_dimensions(Dimensions *dimensions)
{
    const Node *node = dimensions->node;
    Arena scratch = {0};
    Formula formula = node_formula(&scratch, node);
    Shape shape = program_shape(dimensions->block, node);
    label_by_broadcasting(dimensions);
    vec_each (const Instruction, instruction, formula.code) {
        if (instruction->opcode != DFRUN_INDEX)
            continue;
        LabelFacts *facts = &dimensions->labels[position_label(shape.rank, (int)instruction->number)];
        facts->units = shape.dims[(int)instruction->number];
        if (facts->units > MAX_EXACT_INDEX)
            facts->obstacle = "counts more than 2^24 positions along it";
    }
    if (node->op == &op_map)
        dimensions->adds_inputs = node->in.count > 1 && node->out.count == 1 && is_linear(&formula);
    else
        for (int dim = 0; dim < shape.rank; dim++)
            dimensions->labels[position_label(shape.rank, dim)].operation = (int)node_int(node, "operation");
    arena_free(&scratch);
}

static void narrow_program(Builder *builder, Node *node, const Narrowing *share)
{
    Arena scratch = {0}, *arena = builder->block->arena;
    Formula formula = node_formula(&scratch, node);
    Shape shape = program_shape(builder->block, node);
    for (int dim = 0; dim < shape.rank; dim++) {
        if (position_label(shape.rank, dim) != share->label || !formula_has(&formula, DFRUN_INDEX))
            continue;
        formula = formula_with_offset(&formula, dim, first_index(share, shape.dims[dim]));
        Setting *settings =
            arena_copy(arena, node->settings, (size_t)node->op->attribute_count * sizeof(Setting));
        settings[op_attribute_index(node->op, "program")] = formula_encode(arena, &formula);
        node->settings = settings;
    }
    arena_free(&scratch);
}

static const Attribute map_attributes[] = {{"program", ATTR_PROGRAM, .is_required = true}};

const Op op_map = {"map",
                   .role = ROLE_KERNEL,
                   ATTRIBUTES(map_attributes),
                   .gradient = elementwise_gradient,
                   .rounds = map_rounds,
                   OPERANDS("any* -> float float*", fits_map),
                   .dimensions = program_dimensions,
                   .narrow = narrow_program};

static bool fits_reduce(const Operands *operands)
{
    const Node *node = operands->node;
    IntVec terms = reduce_terms(node);
    Shape shape = common_shape(operands->block, terms), y = operands->out[0];
    bool has_valid_rows = terms.count < node->in.count;
    if (node_output(operands->block, node, 0)->type == TYPE_F32)
        return !has_valid_rows && shape_broadcasts_to(y, shape) && fits_program(operands, terms, 1, shape);
    const Value *last = node_input(operands->block, node, node->in.count - 1);
    return (!has_valid_rows || (last->type == TYPE_I32 && shape_equal(last->shape, SHAPE(1)))) &&
           node_int(node, "operation") == DFRUN_REDUCE_SUM &&
           fits_program(operands, terms, (int)y.dims[0], shape);
}

static const Attribute reduce_attributes[] = {
    {"program", ATTR_PROGRAM, .is_required = true},
    {"operation", ATTR_CHOICE, .choices = (const char *const[]){"sum", "max", "min", NULL}},
    {"factor", ATTR_FLOAT, .default_value = 1},
    {"has_valid_rows", .type = ATTR_BOOL},
};

const Op op_reduce = {"reduce",
                      .role = ROLE_KERNEL,
                      ATTRIBUTES(reduce_attributes),
                      OPERANDS("any any* -> f32 | term term* -> f64[1] | term term* -> f64[2]", fits_reduce),
                      .dimensions = program_dimensions,
                      .narrow = narrow_program};

static const Attribute formula_attributes[] = {
    {"value", ATTR_FORMULA, .is_required = true, .help = "what to compute, from inputs and earlier nodes"},
};

/* An input that only the other of training and evaluation reads is dropped, so that it need not be there. */
static void decompose_formula(Builder *builder, const Node *node, ValueId *y)
{
    Arena scratch = {0};
    const char *text = setting_text(&scratch, node_setting(node, "value"));
    Formula formula = formula_from(&scratch, (FormulaSource){text, .is_training = builder->is_training});
    IntVec in = node->in;
    formula = formula_trimmed(&formula, &in, 0);
    *y = emit_op(builder, &op_map, formula_settings(builder->block->arena, &op_map, &formula), in,
                 shape_of(builder, node->out.items[0]));
    arena_free(&scratch);
}

const Op op_formula = {
    "formula",
    "any function of its inputs, element by element",
    ROLE_LAYER,
    ATTRIBUTES(formula_attributes),
    .min_inputs = 1,
    .max_inputs = MAX_FORMULA_NAMES,
    .takes_any_type = true,
    .reads_any_label = true,
    .takes_parameters = true,
    .infer = infer_broadcast,
    .decompose = decompose_formula,
};
