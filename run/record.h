/* Records: the lines of metrics.jsonl, as JSON objects. */
#pragma once

#include "base/json.h"
#include "data/dataset.h"
#include "engine/rank.h"
#include "graph/net.h"
#include "graph/recipe.h"

/* In all of these, `totals` is indexed by layer. */

/* Each loss's mean times its weight, summed over those that had samples. NaN if none had. */
double total_loss(const Net *net, const MetricSum *totals);
/* NULL if there is none. Tests the sums: the mean of a loss without samples is NaN, but that is not
 * divergence. */
const Node *first_nonfinite_loss(const Net *net, const MetricSum *totals);

/* Holds only `split`. The caller frees it. */
Json *record_new(Split split);
Split record_split(const Json *record);
/* Whether that split's records have this node. A host metric covers a whole split, which no step does. */
bool is_recorded(const Node *node, Split split);
/* Adds `tokens` if the data has such; `loss`; each loss and metric by name, null for one without samples; and
 * a language model's `perplexity`. */
void record_add_means(Json *record, const Net *net, const DataSpec *data, int64_t tokens,
                      const MetricSum *totals);

/* The first plain cross-entropy against the next tokens of the text, or NULL. */
const Node *find_next_token_loss(const Net *net, const DataSpec *data);
/* That loss's mean, which is the log of the perplexity. NaN without the loss, or without samples. */
double next_token_loss(const Net *net, const DataSpec *data, const MetricSum *totals);
/* Whether the inputs get text or a stream of tokens. */
bool feeds_tokens(const DataSpec *data);
/* Without padding, and 0 for other data: the tokens of a training batch, and of a whole split. */
int64_t count_batch_tokens(const Dataset *training, const Recipe *recipe, int64_t batch);
int64_t count_split_tokens(const Dataset *dataset);

/* NaN if the key is absent, or its value is not finite. */
double record_number(const Json *record, const char *key);

/* The loss or metric of this name; NULL for none, as for the total `loss` of several. */
const Node *find_reported(const Net *net, const char *name);
