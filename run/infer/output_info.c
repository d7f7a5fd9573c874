#include "run/infer/output_info.h"

#include <string.h>

#include "graph/decompose.h"

/* Goes back past the nodes that keep a value's elements in their order. */
static ValueId source_of(const Block *block, ValueId value)
{
    for (NodeId id = block->nodes.count - 1; id >= 0; id--) {
        const Node *node = &block->nodes.items[id];
        if ((node->op->keeps_bytes || node->op->passes_through) && node->out.items[0] == value)
            value = node->in.items[0];
    }
    return value;
}

/* The input whose values these are, in the same order; or NONE. */
static int input_behind(const Block *block, ValueId value)
{
    ValueId source = source_of(block, value);
    int input = block->values.items[source].input; /* which a slice of integers has too */
    return input != NONE && block->nodes.items[input].out.items[0] == source ? input : NONE;
}

static OutputKind kind_for_scorer(const Net *net, const Node *scorer)
{
    const Value *target = node_input(&net->block, scorer, 1);
    const char *op = scorer->op->name;
    if (!strcmp(op, "mse_loss") || !strcmp(op, "l1_loss") || !strcmp(op, "huber_loss"))
        return target->classes ? OUTPUT_RAW : OUTPUT_REGRESSION;
    if (target->classes && shape_elements(shape_of_sample(target->shape)) == 1)
        return OUTPUT_CLASSIFICATION;
    return !strcmp(op, "bce_with_logits") ? OUTPUT_MULTILABEL : OUTPUT_RAW;
}

/* The input of floats that the node's formula subtracts from the output or compares it with; or NONE. */
static int input_compared_with(Arena *scratch, const Block *block, const Node *node, ValueId output)
{
    Formula formula = node_formula(scratch, node);
    vec_each (const Instruction, instruction, formula.code) {
        DfrunOpcode opcode = instruction->opcode;
        bool compares = opcode == DFRUN_SUBTRACT || opcode == DFRUN_LESS || opcode == DFRUN_LESS_EQUAL;
        for (int side = 0; compares && side < 2; side++) {
            Instruction own = formula.code.items[instruction->arguments[side]];
            Instruction other = formula.code.items[instruction->arguments[1 - side]];
            if (own.opcode != DFRUN_INPUT || other.opcode != DFRUN_INPUT ||
                source_of(block, node->in.items[(int)own.number]) != source_of(block, output))
                continue;
            const Value *target = &block->values.items[source_of(block, node->in.items[(int)other.number])];
            if (target->input != NONE && target->type == TYPE_F32 &&
                shape_elements(target->shape) == shape_elements(block->values.items[output].shape))
                return target->input;
        }
    }
    return NONE;
}

/* What is subtracted from a target is in that target's units. NONE if the loss's terms do no such thing. */
static int target_in_terms(const Net *net, const Node *loss, ValueId output)
{
    Arena scratch = {0};
    Block block = decompose_net(&scratch, net, NULL, false);
    bool *is_term = arena_new(&scratch, bool, block.values.count);
    is_term[loss->in.items[0]] = true;
    int target = NONE;
    for (NodeId id = block.nodes.count - 1; id >= 0 && target == NONE; id--) {
        const Node *node = &block.nodes.items[id];
        if (!any_flagged(is_term, node->out))
            continue;
        vec_each (const int, input, node->in)
            is_term[*input] = true;
        if (node_is_elementwise(node))
            target = input_compared_with(&scratch, &block, node, output);
    }
    arena_free(&scratch);
    return target;
}

OutputInfo output_info_of(const Net *net, ValueId id)
{
    const Value *value = &net->block.values.items[id];
    OutputInfo info = {OUTPUT_RAW, value, shape_elements(shape_of_sample(value->shape)), NULL, NONE};
    vec_each (const Node, node, net->block.nodes) {
        if (!op_is_reported(node->op) || node->op->has_no_target || node->in.items[0] != id)
            continue;
        int target = input_behind(&net->block, node->in.items[1]);
        OutputKind kind = kind_for_scorer(net, node);
        if (target != NONE && kind != OUTPUT_RAW)
            return (OutputInfo){kind, value, info.width, node, target};
    }
    bool is_computed = input_behind(&net->block, id) == NONE;
    vec_each (const Node, node, net->block.nodes) {
        if (!is_computed || !node->op->has_no_target || node->op->role != ROLE_LOSS)
            continue;
        int target = target_in_terms(net, node, id);
        if (target != NONE)
            return (OutputInfo){OUTPUT_REGRESSION, value, info.width, node, target};
    }
    return info;
}

int64_t output_class_count(const OutputInfo *info)
{
    return max_i64(info->width, 2);
}

int64_t output_predicted_class(const OutputInfo *info, const float *logits)
{
    if (info->width == 1)
        return logits[0] > 0 ? 1 : 0;
    int64_t best = 0;
    for (int64_t k = 1; k < info->width; k++)
        best = logits[k] > logits[best] ? k : best;
    return best;
}
