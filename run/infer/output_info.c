#include "run/infer/output_info.h"

#include <string.h>

/* The input whose values these are, in the same order; or NONE. */
static int input_behind(const Net *net, ValueId value)
{
    static const char *const keepers[] = {"identity", "flatten", "reshape", "copy", "stop_gradient"};
    for (NodeId id = net->block.nodes.count - 1; id >= 0; id--) {
        const Node *node = &net->block.nodes.items[id];
        if (!node->out.count || node->out.items[0] != value)
            continue;
        if (id < net->input_count)
            return id;
        for (int k = 0; k < COUNT_OF(keepers); k++)
            value = strcmp(node->op->name, keepers[k]) ? value : node->in.items[0];
    }
    return NONE;
}

static ReadoutKind kind_by_judge(const Net *net, const Node *judge)
{
    const Value *target = node_input(&net->block, judge, 1);
    const char *op = judge->op->name;
    if (!strcmp(op, "mse_loss") || !strcmp(op, "l1_loss"))
        return target->classes ? READOUT_RAW : READOUT_QUANTITY;
    if (target->classes && shape_elements(shape_of_sample(target->shape)) == 1)
        return READOUT_CLASS;
    return strcmp(op, "bce_with_logits") ? READOUT_RAW : READOUT_PROBABILITIES;
}

Readout readout_of(const Net *net, ValueId id)
{
    const Value *value = &net->block.values.items[id];
    Readout readout = {READOUT_RAW, value, shape_elements(shape_of_sample(value->shape)), NULL, NONE};
    vec_each (const Node, node, net->block.nodes) {
        if (!op_is_reported(node->op) || node->in.items[0] != id)
            continue;
        int target = input_behind(net, node->in.items[1]);
        ReadoutKind kind = kind_by_judge(net, node);
        if (target != NONE && kind != READOUT_RAW)
            return (Readout){kind, value, readout.width, node, target};
    }
    return readout;
}

int64_t readout_classes(const Readout *readout)
{
    return max_i64(readout->width, 2);
}

int64_t readout_class(const Readout *readout, const float *logits)
{
    int64_t best = 0;
    for (int64_t k = 1; k < readout->width; k++)
        best = logits[k] > logits[best] ? k : best;
    return readout->width == 1 ? logits[0] > 0 : best;
}
