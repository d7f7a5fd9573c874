#include "graph/lora/adapt.h"

#include "graph/ops/ops.h"

/* The call of MODULE.`leaf`, with its op's defaults. */
static LayerCall part_of(Net *net, const LayerCall *module, const char *leaf, const Op *op, ValueId input)
{
    Arena *arena = net->block.arena;
    LayerCall call = {op, arena_printf(arena, "%s.%s", module->name, leaf), op_default_settings(arena, op),
                      .inputs = ints_copy(arena, &input, 1), .layer = module->layer};
    call.layer.is_adapter = true;
    return call;
}

static bool add_part(Net *net, const LayerCall *call, ValueId *result, Error *error)
{
    if (net_find_value(net, call->name) != NONE)
        return fail_at(error, call->layer.span, "this layer's adapter needs the name '%s'; rename that node",
                       call->name);
    return net_add_layer(net, call, result, error);
}

/* Replaces `*x` by the result of an op with one attribute. */
static bool add_step(Net *net, LayerCall call, const char *attribute, double number, ValueId *x, Error *error)
{
    op_set_number(net->block.arena, call.op, call.settings, attribute, number);
    return add_part(net, &call, x, error);
}

static int same_tensor(void *context, const char *name)
{
    (void)name;
    return *(const int *)context;
}

/* `*tensor` comes in as the weight to share, or NONE, and leaves as the one that the factor has. */
static bool add_factor(Net *net, LayerCall call, int64_t outputs, int *tensor, ValueId *x, Error *error)
{
    call.find_shared = same_tensor;
    call.context = tensor;
    op_set_number(net->block.arena, &op_linear, call.settings, "bias", false);
    if (!add_step(net, call, "out_features", (double)outputs, x, error))
        return false;
    *tensor = node_input(&net->block, &vec_last(net->block.nodes), 1)->state;
    net->state.items[*tensor].is_adapter = true;
    return true;
}

/* Of an earlier layer that uses the same weight in the same way; or NULL. */
static const LoraAdapter *shared_adapter(const Net *net, const Node *node, int weight)
{
    if (net->state.items[weight].layer == node->layer)
        return NULL;
    vec_each (const LoraAdapter, adapter, net->adapters)
        if (adapter->weight == weight &&
            node_flag(&net->block.nodes.items[adapter->layer], "transposed") == node_flag(node, "transposed"))
            return adapter;
    return NULL;
}

bool net_adapt_layer(Net *net, const Lora *lora, const LayerCall *call, ValueId *result, Error *error)
{
    if (!lora->rank || call->op != &op_linear)
        return true;
    Node base = vec_last(net->block.nodes);
    int weight = node_input(&net->block, &base, 1)->state;
    const LoraAdapter *shared = shared_adapter(net, &base, weight);
    if (!shared && !any_pattern_matches(lora->targets, call->name))
        return true;
    LoraAdapter adapter = {base.layer, weight, shared ? shared->a : NONE, shared ? shared->b : NONE,
                           lora->alpha / (double)lora->rank};

    /* A starts as any linear layer does, which is PEFT's Kaiming uniform. Scaling between the factors takes
     * a pass over only `rank` features. */
    ValueId x = base.in.items[0];
    if (lora->dropout &&
        !add_step(net, part_of(net, call, "lora_dropout", &op_dropout, x), "p", lora->dropout, &x, error))
        return false;
    if (!add_factor(net, part_of(net, call, "lora_A", &op_linear, x), lora->rank, &adapter.a, &x, error))
        return false;
    if (adapter.scale != 1 &&
        !add_step(net, part_of(net, call, "lora_scale", &op_scale, x), "factor", adapter.scale, &x, error))
        return false;
    LayerCall up = part_of(net, call, "lora_B", &op_linear, x);
    up.init = (Init){INIT_ZEROS, 0};
    if (!add_factor(net, up, node_int(&base, "out_features"), &adapter.b, &x, error))
        return false;
    LayerCall sum = part_of(net, call, "lora_sum", &op_add, *result);
    vec_push(net->block.arena, &sum.inputs, x);
    if (!add_part(net, &sum, result, error))
        return false;

    net->block.values.items[base.out.items[0]].name =
        arena_printf(net->block.arena, "%s.base_layer", call->name);
    net->block.values.items[*result].name = call->name;
    net_name_value(net, call->name, *result);
    vec_push(net->block.arena, &net->adapters, adapter);
    return true;
}

bool recipe_freezes(const Recipe *recipe, const StateTensor *tensor)
{
    const Lora *lora = &recipe->lora;
    if (tensor->is_adapter)
        return false;
    return any_pattern_matches(recipe->freeze, tensor->name) ||
           (lora->rank && !any_pattern_matches(lora->modules_to_save, tensor->name) &&
            !any_pattern_matches(lora->fresh, tensor->name));
}
