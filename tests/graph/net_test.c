#include <math.h>

#include "tests/graph/nets.h"

static int share_first_tensor(void *context, const char *name)
{
    (void)context, (void)name;
    return 0;
}

Test(net, counts_shared_parameters_once_and_statistics_never)
{
    Net *net = net_with("[4]");
    add_call(net, call_of(net, "f", "linear out_features=4 bias=0", "a"));
    LayerCall tied = call_of(net, "g", "linear out_features=4 bias=0", "f");
    tied.find_shared = share_first_tensor;
    add_call(net, tied);
    add_call(net, call_of(net, "h", "batch_norm", "g"));
    cr_assert_eq(net_parameter_count(net), 16 + 4 + 4);
    cr_assert_eq(net_find_state(net, "g.weight"), net_find_state(net, "f.weight"));
    cr_assert_eq(net_find_state(net, "g.bias"), NONE);
}

Test(net, refuses_two_tensors_of_one_name)
{
    Net *net = net_with("[4]");
    add_call(net, call_of(net, "f.bias", "parameter shape=1", ""));
    LayerCall call = call_of(net, "f", "linear out_features=1", "a");
    Error error;
    ValueId result;
    cr_assert_not(net_add_layer(net, &call, &result, &error));
    assert_contains(error.message, "two parameters would be named 'f.bias'");
}

Test(net, counts_fans_as_pytorch_does)
{
    static const struct {
        const char *call, *inputs;
        double fan_in, fan_out;
    } cases[] = {
        {"linear out_features=5 transposed=1", "a", 7, 5},
        {"conv2d out_channels=8 kernel_size=3,2 groups=2", "a", 2 * 6, 8 * 6},
        {"parameter shape=5,3,2", "", 3 * 2, 5 * 2},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        for (InitKind kind = INIT_KAIMING_NORMAL; kind <= INIT_XAVIER_UNIFORM; kind++) {
            Net *net = net_with("[4,6,7]");
            LayerCall call = call_of(net, "n", cases[k].call, cases[k].inputs);
            call.init.kind = kind;
            add_call(net, call);
            double square =
                kind == INIT_KAIMING_NORMAL ? 2 / cases[k].fan_in : 6 / (cases[k].fan_in + cases[k].fan_out);
            cr_expect_float_eq(net->state.items[0].init.scale, sqrt(square), 1e-12, "%s", cases[k].call);
        }
    }
}

Test(net, ignores_a_label_only_if_every_reader_does)
{
    static const struct {
        const char *second_reader;
        bool is_ignored;
    } cases[] = {{"accuracy ignore_index=9", true}, {"accuracy", false}, {"mse_loss", false}};
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Net *net = net_with("[2] 2[] [1]");
        int64_t label = 0;
        cr_assert_not(net_ignored_label(net, 1, &label));
        add_call(net, call_of(net, "t", "identity", "b"));
        add_call(net, call_of(net, "first", "cross_entropy ignore_index=9", "at"));
        cr_assert(net_ignored_label(net, 1, &label) && label == 9);
        add_call(net, call_of(net, "second", cases[k].second_reader, "cb"));
        cr_expect_eq(net_ignored_label(net, 1, &label), cases[k].is_ignored, "%s", cases[k].second_reader);
    }
}

Test(net, lets_a_later_use_of_a_name_win)
{
    Net *net = net_with("[1] [2]");
    net_name_value(net, "a", net_find_value(net, "b"));
    cr_assert(net_find_value(net, "a") == net_find_value(net, "b") && net->names.count == 2);
    cr_assert_eq(net_find_value(net, "c"), NONE);
}
