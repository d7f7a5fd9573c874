#include "run/record.h"

#include <math.h>
#include <string.h>

#include "data/loader.h"
#include "graph/ops/ops.h"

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

Split record_split(const Json *record)
{
    return strcmp(json_as_text(json_member(record, "split")), "train") ? SPLIT_EVAL : SPLIT_TRAIN;
}

bool is_recorded(const Node *node, Split split)
{
    return op_is_reported(node->op) && (split == SPLIT_EVAL || !node->op->is_host_metric);
}

/* Its first input gets whole windows, and its second the same one token later. */
static bool is_token_stream(const DataSpec *data)
{
    for (const SourceSpec *source = data->sources; source < data->sources + SPLIT_COUNT; source++)
        if (source->kind == SOURCE_TEXT || source->kind == SOURCE_TOKENS)
            return true;
    return false;
}

bool feeds_tokens(const DataSpec *data)
{
    return input_holding(data, HOLDS_TOKENS) != NONE || is_token_stream(data);
}

/* 0 unless the data is a stream of tokens that no input's `holds` describes. */
static int64_t stream_window(const DataSpec *data)
{
    return is_token_stream(data) && input_holding(data, HOLDS_TOKENS) == NONE
               ? shape_elements(data->inputs.items[0].shape)
               : 0;
}

int64_t count_batch_tokens(const Dataset *training, const Recipe *recipe, int64_t batch)
{
    int64_t window = stream_window(dataset_spec(training));
    return window ? window * recipe->batch_size : loader_batch_tokens(training, recipe, batch);
}

int64_t count_split_tokens(const Dataset *dataset)
{
    int64_t window = stream_window(dataset_spec(dataset));
    return window ? window * dataset_rows(dataset) : dataset_count_text(dataset).tokens;
}

/* Smoothing or weights would make it another quantity. */
const Node *find_next_token_loss(const Net *net, const DataSpec *data)
{
    int next = stream_window(data) ? 1 : input_holding(data, HOLDS_NEXT);
    if (next == NONE)
        return NULL;
    vec_each (const Node, node, net->block.nodes)
        if (node->op == &op_cross_entropy && node->in.count == 2 &&
            node_input(&net->block, node, 1)->input == next && !node_number(node, "label_smoothing") &&
            !node_setting(node, "class_weights").count)
            return node;
    return NULL;
}

double next_token_loss(const Net *net, const DataSpec *data, const MetricSum *totals)
{
    const Node *loss = find_next_token_loss(net, data);
    return loss ? mean_of(totals[loss->layer]) : NAN;
}

/* A node that is called `tokens` or `perplexity` keeps that key. */
void record_add_means(Json *record, const Net *net, const DataSpec *data, int64_t tokens,
                      const MetricSum *totals)
{
    Split split = record_split(record);
    if (feeds_tokens(data) && !find_reported(net, "tokens"))
        json_put(record, "tokens", json_new_int(tokens));
    json_put(record, "loss", json_new_number(total_loss(net, totals)));
    vec_each (const Node, node, net->block.nodes)
        if (is_recorded(node, split) && strcmp(node->name, "loss") != 0)
            json_put(record, node->name, json_new_number(mean_of(totals[node->layer])));
    if (find_next_token_loss(net, data) && !find_reported(net, "perplexity"))
        json_put(record, "perplexity", json_new_number(exp(next_token_loss(net, data, totals))));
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
