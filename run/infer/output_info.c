#include "run/infer/output_info.h"

#include <string.h>

/* The input whose values these are, in the same order; or NONE. */
static int input_behind(const Net *net, ValueId value)
{
    for (NodeId id = net->block.nodes.count - 1; id >= 0; id--) {
        const Node *node = &net->block.nodes.items[id];
        if (!node->out.count || node->out.items[0] != value)
            continue;
        if (id < net->input_count)
            return id;
        if (node->op->keeps_bytes || node->op->passes_through)
            value = node->in.items[0];
    }
    return NONE;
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

OutputInfo output_info_of(const Net *net, ValueId id)
{
    const Value *value = &net->block.values.items[id];
    OutputInfo info = {OUTPUT_RAW, value, shape_elements(shape_of_sample(value->shape)), NULL, NONE};
    vec_each (const Node, node, net->block.nodes) {
        if (!op_is_reported(node->op) || node->op->has_no_target || node->in.items[0] != id)
            continue;
        int target = input_behind(net, node->in.items[1]);
        OutputKind kind = kind_for_scorer(net, node);
        if (target != NONE && kind != OUTPUT_RAW)
            return (OutputInfo){kind, value, info.width, node, target};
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
