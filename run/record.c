#include "run/record.h"

#include <math.h>
#include <string.h>

static double mean_of(MetricSum total)
{
    return total.count ? total.sum / total.count : NAN;
}

double total_loss(const Net *net, const MetricSum *totals)
{
    double loss = 0;
    bool has_samples = false;
    vec_each (const Node, node, net->block.nodes) {
        if (node->op->role != ROLE_LOSS || !totals[node->layer].count)
            continue;
        loss += node_number(node, "weight") * mean_of(totals[node->layer]);
        has_samples = true;
    }
    return has_samples ? loss : NAN;
}

const Node *first_nonfinite_loss(const Net *net, const MetricSum *totals)
{
    vec_each (const Node, node, net->block.nodes)
        if (node->op->role == ROLE_LOSS && !isfinite(totals[node->layer].sum))
            return node;
    return NULL;
}

Json *record_new(Split split)
{
    Json *record = json_new_object();
    json_put(record, "split", json_new_text(split == SPLIT_TRAIN ? "train" : "eval"));
    return record;
}

void record_add_means(Json *record, const Net *net, const MetricSum *totals)
{
    json_put(record, "loss", json_new_number(total_loss(net, totals)));
    vec_each (const Node, node, net->block.nodes)
        if (op_is_reported(node->op) && strcmp(node->name, "loss") != 0)
            json_put(record, node->name, json_new_number(mean_of(totals[node->layer])));
}

double record_number(const Json *record, const char *key)
{
    double number;
    return json_as_number(json_member(record, key), &number) ? number : NAN;
}

const Node *find_reported(const Net *net, const char *name)
{
    vec_each (const Node, node, net->block.nodes)
        if (op_is_reported(node->op) && !strcmp(node->name, name))
            return node;
    return NULL;
}
