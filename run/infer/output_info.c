#include "run/infer/output_info.h"

#include <string.h>

#include "graph/decompose.h"
#include "run/infer/metrics.h"

/* By value: the earliest one that has the same elements in the same order. */
static const ValueId *find_sources(Arena *arena, const Block *block)
{
    ValueId *sources = arena_indices(arena, block->values.count);
    for (ValueId id = 0; id < block->values.count; id++)
        sources[id] = id;
    vec_each (const Node, node, block->nodes)
        if (node->op->keeps_bytes || node->op->passes_through)
            sources[node->out.items[0]] = sources[node->in.items[0]];
    return sources;
}

/* Value.input would also name it for a slice of integers. */
int input_number(const Block *block, ValueId value)
{
    int input = block->values.items[value].input;
    return input != NONE && block->nodes.items[input].out.items[0] == value ? input : NONE;
}

int input_behind(const Net *net, ValueId value)
{
    Arena scratch = {0};
    int input = input_number(&net->block, find_sources(&scratch, &net->block)[value]);
    arena_free(&scratch);
    return input;
}

/* A metric takes an input that stands in for a prediction in that input's own units. */
static OutputKind kind_for_host_metric(const Net *net, const Node *scorer)
{
    if (!scores_classes(scorer))
        return input_number(&net->block, scorer->in.items[0]) == NONE ? OUTPUT_REGRESSION : OUTPUT_RAW;
    MetricLayout layout = metric_layout(net, scorer);
    if (layout.positions == 1 && node_input(&net->block, scorer, 1)->classes)
        return OUTPUT_CLASSIFICATION;
    return layout.logits == 1 ? OUTPUT_MULTILABEL : OUTPUT_RAW;
}

static OutputKind kind_for_scorer(const Net *net, const Node *scorer)
{
    const Value *target = node_input(&net->block, scorer, 1);
    const char *op = scorer->op->name;
    if (scorer->op->is_host_metric)
        return kind_for_host_metric(net, scorer);
    if (!strcmp(op, "mse_loss") || !strcmp(op, "l1_loss") || !strcmp(op, "huber_loss"))
        return target->classes ? OUTPUT_RAW : OUTPUT_REGRESSION;
    if (target->classes && shape_elements(shape_of_sample(target->shape)) == 1)
        return OUTPUT_CLASSIFICATION;
    return !strcmp(op, "bce_with_logits") ? OUTPUT_MULTILABEL : OUTPUT_RAW;
}

typedef struct {
    Arena *scratch;
    const Block *block; /* decomposed */
    const ValueId *sources;
    ValueId output;
    IntVec targets; /* inputs */
} TargetSearch;

/* As in target - a - b, where neither a nor b is the whole prediction. */
static bool is_joined_by_an_input(const Formula *formula, InstructionId difference)
{
    vec_each (const Instruction, instruction, formula->code) {
        bool adds = instruction->opcode == DFRUN_ADD || instruction->opcode == DFRUN_SUBTRACT;
        for (int side = 0; adds && side < 2; side++)
            if (instruction->arguments[side] == difference &&
                formula->code.items[instruction->arguments[1 - side]].opcode == DFRUN_INPUT)
                return true;
    }
    return false;
}

/* Adds the inputs of floats that the node's formula subtracts from the output, or compares it with. */
static void search_formula(TargetSearch *search, const Node *node)
{
    const Value *values = search->block->values.items;
    Formula formula = node_formula(search->scratch, node);
    vec_each (const Instruction, instruction, formula.code) {
        DfrunOpcode opcode = instruction->opcode;
        bool compares = opcode == DFRUN_SUBTRACT || opcode == DFRUN_LESS || opcode == DFRUN_LESS_EQUAL;
        for (int side = 0; compares && side < 2; side++) {
            Instruction own = formula.code.items[instruction->arguments[side]];
            Instruction other = formula.code.items[instruction->arguments[1 - side]];
            if (own.opcode != DFRUN_INPUT || other.opcode != DFRUN_INPUT ||
                search->sources[node->in.items[(int)own.number]] != search->sources[search->output] ||
                is_joined_by_an_input(&formula, (InstructionId)(instruction - formula.code.items)))
                continue;
            const Value *target = &values[search->sources[node->in.items[(int)other.number]]];
            if (target->input != NONE && target->type == TYPE_F32 &&
                shape_elements(target->shape) == shape_elements(values[search->output].shape))
                ints_add_once(search->scratch, &search->targets, target->input);
        }
    }
}

static bool is_bare_loss(const Node *node)
{
    return node->op->has_no_target && node->op->role == ROLE_LOSS;
}

const Node *first_bare_loss(const Net *net)
{
    vec_each (const Node, node, net->block.nodes)
        if (is_bare_loss(node))
            return node;
    return NULL;
}

/* What is subtracted from a target is in that target's units. NONE unless there is exactly one. */
static int target_in_terms(Arena *scratch, const Net *net, ValueId output)
{
    Block block = decompose_net(scratch, net, NULL, false, NULL);
    TargetSearch search = {scratch, &block, find_sources(scratch, &block), .output = output};
    bool *is_term = arena_new(scratch, bool, block.values.count);
    vec_each (const Node, node, net->block.nodes)
        if (is_bare_loss(node))
            is_term[node->in.items[0]] = true;
    for (NodeId id = block.nodes.count - 1; id >= 0; id--) {
        const Node *node = &block.nodes.items[id];
        if (!any_flagged(is_term, node->out))
            continue;
        vec_each (const int, input, node->in)
            is_term[*input] = true;
        if (node_is_elementwise(node))
            search_formula(&search, node);
    }
    return search.targets.count == 1 ? search.targets.items[0] : NONE;
}

static OutputInfo find_scorer(Arena *scratch, const Net *net, ValueId id)
{
    const Value *value = &net->block.values.items[id];
    const ValueId *sources = find_sources(scratch, &net->block);
    OutputInfo raw = {OUTPUT_RAW, value, shape_elements(shape_of_sample(value->shape)), NULL, NONE};
    vec_each (const Node, node, net->block.nodes) {
        if (!op_is_reported(node->op) || node->op->has_no_target || node->in.items[0] != id)
            continue;
        int target = input_number(&net->block, sources[node->in.items[1]]);
        OutputKind kind = kind_for_scorer(net, node);
        if (target != NONE && kind != OUTPUT_RAW)
            return (OutputInfo){kind, value, raw.width, node, target};
    }
    const Node *loss = first_bare_loss(net);
    bool is_computed = input_number(&net->block, sources[id]) == NONE;
    int target = loss && is_computed ? target_in_terms(scratch, net, id) : NONE;
    return target == NONE ? raw : (OutputInfo){OUTPUT_REGRESSION, value, raw.width, loss, target};
}

OutputInfo output_info_of(const Net *net, ValueId id)
{
    Arena scratch = {0};
    OutputInfo info = find_scorer(&scratch, net, id);
    arena_free(&scratch);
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
