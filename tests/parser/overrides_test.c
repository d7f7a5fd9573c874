#include "tests/parser/models.h"

static const char text[] = INPUTS "vars: {width: 2, sizes: [2, 2]}\n"
                                  "net: [&fc {op: linear, out_features: $width}, *fc]\n"
                                  "train: {epochs: 3, optimizer: {type: sgd, momentum: 0.5}}\n"
                                  "placement: {devices: cpu:5, pin: {linear: cpu:1, x: cpu:2}}";

Test(overrides, set_vars_keys_and_items)
{
    static const Case cases[] = {
        {"width=5", "linear(x)[5] linear_1(linear)[5]"},
        {"width=$sizes[0] * 3", "linear(x)[6] linear_1(linear)[6]"},
        {"net.1.out_features=7", "linear(x)[2] linear_1(linear)[7]"},
        {"net.1={op: reshape, shape: [2, 1]}", "linear(x)[2] reshape(linear)[2, 1]"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        cr_expect_str_eq(describe_nodes(good_model_with(text, OVERRIDES(SET(cases[k].text))).net),
                         cases[k].expected);
}

static const char named[] =
    INPUTS "vars: {act: tanh}\n"
           "blocks: {b: {net: [{op: linear, name: attn.q, out_features: 2}, flatten]},\n"
           "         one: {net: {op: linear, name: only, out_features: 2}}}\n"
           "net: [linear, {op: linear, name: linear_1, out_features: 2},\n"
           "      {op: linear, out_features: 2}, {op: b, name: call}, {op: one, name: call.end}]";

Test(overrides, find_a_node_by_its_name)
{
    static const Case cases[] = {
        {"net.linear_1.out_features=7", " linear_1(linear)[7] "},
        {"net.linear_2.out_features=7", " linear_2(linear_1)[7] "},
        {"net.linear_2=tanh", " tanh(linear_1)[2] "},
        {"net.call.end.op=b", " call.end.attn.q(call.flatten)[2] "},
        {"blocks.b.net.attn.q.out_features=7", " call.attn.q(linear_2)[7] "},
        {"blocks.b.net.flatten.name=flat", " call.flat(call.attn.q)[2] "},
        {"blocks.b.net.1.name=flat", " call.flat(call.attn.q)[2] "},
        {"blocks.one.net.only.out_features=7", " call.end.only(call.flatten)[7]"},
        {"blocks.one.net.out_features=7", " call.end.only(call.flatten)[7]"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        const Net *net =
            good_model_with(named, OVERRIDES(SET("net.linear.out_features=3"), SET(cases[k].text))).net;
        assert_contains(describe_nodes(net), "linear(x)[3] ");
        assert_contains(describe_nodes(net), cases[k].expected);
    }
    const Net *net =
        good_model_with(named, OVERRIDES(SET("net.0.out_features=3"), SET("net.linear.init.normal=5"))).net;
    cr_assert_eq(net->state.items[0].init.scale, 5);
}

Test(overrides, give_default_names_as_the_net_does)
{
    static const char model[] = "inputs: {scale: {shape: [4]}}\n"
                                "net: [scale, {op: scale, if: false}, scale, {op: relu, name: scale_3}]";
    cr_assert_str_eq(describe_nodes(good_model(model).net),
                     "scale_1(scale)[4] scale_4(scale_1)[4] scale_3(scale_4)[4]");
    cr_assert_str_eq(describe_nodes(good_model_with(model, OVERRIDES(SET("net.scale_4.op=tanh"))).net),
                     "scale_1(scale)[4] tanh(scale_1)[4] scale_3(tanh)[4]");
}

Test(overrides, refuse_a_name_that_is_unknown_or_ambiguous)
{
    static const Case cases[] = {
        {"net.cal.if=false", "--set: this net has no node 'cal'; did you mean 'call'?"},
        {"net.cal.init.normal=1", "no node 'cal'; did you mean 'call'?"},
        {"net.linear_1.0.bias=false", "no node 'linear_1.0'; did you mean 'linear_1'?"},
        {"net.head.bias=false", "it has linear, linear_1, linear_2, call, call.end"},
        {"blocks.b.net.attn.k.bias=false", "no node 'attn.k'; did you mean 'attn.q'?"},
        {"blocks.b.net.attn.k.bias=false", "      |              ^~~~~~\n"},
        {"net.call.attn.q.bias=false",
         "'call' calls a block, whose nodes are set for all its calls: blocks.b.net."},
        {"net.call.end=relu", "may mean the node 'call' or 'call.end'; give its position instead, 3 or 4"},
        {"blocks.onee.net.only.bias=false", "the model has no block 'onee'; did you mean 'one'?"},
        {"net.linear.out_featurs=1", "--set: linear has no attribute 'out_featurs'"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        assert_contains(read_model_text(named, OVERRIDES(SET(cases[k].text))).error, cases[k].expected);
    /* The variable might be a node that is called `linear`. */
    assert_contains(read_model_text(named, OVERRIDES(SET("net.2=$act"), SET("net.linear.bias=false"))).error,
                    "some names depend on a variable");
}

Test(overrides, apply_in_order_and_keep_the_keys_beside_them)
{
    Recipe recipe = good_model_with(text, OVERRIDES(SET("train.optimizer.lr=1"), SET("train.optimizer.lr=2"),
                                                    SET("train.schedule.type=cosine")))
                        .model->recipe;
    cr_assert(recipe.optimizer.lr == 2 && recipe.optimizer.momentum == 0.5 && recipe.epochs == 3);
    cr_assert_eq(recipe.schedule.type, SCHEDULE_COSINE);
}

Test(overrides, null_brings_back_the_default)
{
    cr_assert_eq(good_model_with(text, OVERRIDES(SET("train.epochs=null"))).model->recipe.epochs, 1);
    cr_assert_eq(good_model_with(text, OVERRIDES(SET("placement.pin.x=null"))).model->placement.pins.count,
                 1);
}

Test(overrides, steps_and_epochs_replace_each_other)
{
    Recipe recipe = good_model_with(text, OVERRIDES(SET("train.steps=9"))).model->recipe;
    cr_assert(recipe.steps == 9 && !recipe.epochs);
    recipe = good_model_with(text, OVERRIDES(SET("train.steps=9"), SET("train.epochs=2"))).model->recipe;
    cr_assert(recipe.epochs == 2 && !recipe.steps);
}

Test(overrides, replace_devices_and_put_pins_last)
{
    Placement placement = good_model_with(text, OVERRIDES({"--devices", "cpu:0,cpu:1*2", OVERRIDE_DEVICES},
                                                          {"--place", "*_1,y=cpu:3", OVERRIDE_PLACE},
                                                          {"--place", "linear=cpu:4,cpu:6", OVERRIDE_PLACE}))
                              .model->placement;
    cr_assert(placement.devices.count == 2 && placement.devices.items[1].weight == 2);
    static const char *const patterns[] = {"x", "*_1", "y", "linear"};
    cr_assert_eq(placement.pins.count, COUNT_OF(patterns));
    for (int k = 0; k < COUNT_OF(patterns); k++)
        cr_assert_str_eq(placement.pins.items[k].pattern.text, patterns[k]);
    cr_assert_eq(vec_last(placement.pins).devices.items[1].place.index, 6);
}

Test(overrides, errors_point_into_the_flag)
{
    static const struct {
        Override override;
        const char *expected;
    } cases[] = {
        {SET("width"), "--set: expected PATH=VALUE"},
        {SET("widht=1"), "--set: the model has no var 'widht'; did you mean 'width'?"},
        {SET("lr=1"), "a key is set by its whole path: train.optimizer.lr"},
        {SET("train..seed=1"), "a name is missing here"},
        {SET("train.sead=1"), "--set: train has no key 'sead'; did you mean 'seed'?"},
        {SET("train.epochs.n=1"), "'epochs' is the single value '3'"},
        {SET("net.2.op=relu"), "'2' is not an item of this list of 2"},
        {SET("width=[1"), "--set: invalid YAML"},
        {SET("width=0.5"), "      | width=0.5\n      |       ^~~\n   used at m.yaml:3"},
        {{"--steps", "train.steps=0", OVERRIDE_SET}, "--steps: 'steps' must be at least 1"},
        {{"--devices", "cpu,tpu", OVERRIDE_DEVICES}, "--devices: there is no kind of device 'tpu'"},
        {{"--place", "linear", OVERRIDE_PLACE}, "--place: expected PATTERN=DEVICES"},
        {{"--place", "lineal=cpu", OVERRIDE_PLACE}, "--place: the pattern 'lineal' of 'pin' matches no"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        assert_contains(read_model_text(text, OVERRIDES(cases[k].override)).error, cases[k].expected);
}
