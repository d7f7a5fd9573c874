/* Low-rank adaptation (LoRA), as in PEFT: a linear layer gives W·x + alpha / rank · B·A·dropout(x), in
 * ordinary ops, and W stays as it is. */
#pragma once

#include "graph/net.h"
#include "graph/recipe.h"

/* Follows net_add_layer of the same call. If that was a linear layer which `targets` matches, or which shares
 * the weight of an adapted one, this adds its adapter, and `*result` and the layer's name become the sum. */
bool net_adapt_layer(Net *net, const Lora *lora, const LayerCall *call, ValueId *result, Error *error);

/* By `freeze`; or by `lora`, which leaves only what is trained whole. Neither freezes an adapter. */
bool recipe_freezes(const Recipe *recipe, const StateTensor *tensor);
