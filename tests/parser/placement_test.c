#include "tests/parser/models.h"

Test(placement, reads_devices_strategy_ranks_and_pins)
{
    Placement placement = good_model(SMALL_MODEL "placement:\n"
                                                 "  devices: [cpu, 1/gpu:2*3]\n"
                                                 "  strategy: pipeline\n"
                                                 "  ranks: 2\n"
                                                 "  pin: {'f*': 'cpu:0, cpu:1', 'x,y': cpu:1}")
                              .model->placement;
    cr_assert(placement.strategy == STRATEGY_PIPELINE && placement.ranks == 2 &&
              placement.devices.count == 2);
    cr_assert_str_eq(format_place(placement.devices.items[1].place, 2).text, "1/cuda:2");
    cr_assert_eq(placement.devices.items[1].weight, 3);
    cr_assert(placement.pins.count == 3 && placement.pins.items[0].devices.count == 2);
    cr_assert_str_eq(placement.pins.items[2].pattern.text, "y");
}

Test(placement, is_left_open_by_default)
{
    Placement placement = good_model(SMALL_MODEL).model->placement;
    cr_assert(placement.strategy == STRATEGY_AUTO && !placement.devices.count && !placement.pins.count &&
              !placement.ranks);
}

Test(placement, reads_sets_and_what_to_recompute)
{
    Placement placement =
        good_model(SMALL_MODEL "placement: {strategy: sharded, tensor_parallel: 2, recompute: 'f*, x'}")
            .model->placement;
    cr_assert(placement.strategy == STRATEGY_SHARDED && placement.tensor_parallel == 2);
    cr_assert(placement.recompute.mode == RECOMPUTE_PATTERNS && placement.recompute.patterns.count == 2);
    Recompute all = good_model(SMALL_MODEL "placement: {recompute: all}").model->placement.recompute;
    cr_assert(all.mode == RECOMPUTE_ALL && !all.patterns.count);
    cr_assert_eq(good_model(SMALL_MODEL "placement: {recompute: []}").model->placement.recompute.mode,
                 RECOMPUTE_NONE);
    cr_assert_eq(good_model(SMALL_MODEL).model->placement.recompute.mode, RECOMPUTE_AUTO);
}

Test(placement, gives_a_node_its_own_device_else_that_of_its_block)
{
    const Net *net = good_model(INPUTS "blocks: {b: {net: [relu, {op: tanh, device: cpu:7}]}}\n"
                                       "net: [{op: b, repeat: 2, device: cpu:$i}, silu]")
                         .net;
    static const int indices[] = {0, 7, 1, 7, NONE};
    for (int k = 0; k < COUNT_OF(indices); k++) {
        DeviceNameVec devices = net->layers.items[net->input_count + k].devices;
        cr_expect_eq(devices.count ? devices.items[0].place.index : NONE, indices[k], "node %d", k);
    }
}

Test(placement, is_checked)
{
    static const Case cases[] = {
        {"devices: 'cpu, opnecl'",
         "m.yaml:3:28: there is no kind of device 'opnecl'; did you mean 'opencl'?"},
        {"devices: []", "needs at least one device"},
        {"devices: 'cpu,'", "a comma with nothing beside it"},
        {"strategy: model", "must be one of auto, data, pipeline"},
        {"tensor_parallel: 0", "'tensor_parallel' must be at least 1"},
        {"recompute: FC", "the pattern 'FC' of 'recompute' matches no node or input; did you mean 'fc'?"},
        {"recompute: true", "write just one of auto, none and all"},
        {"ranks: 0", "'ranks' must be at least 1"},
        {"pin: {FC: cpu}", "the pattern 'FC' of 'pin' matches no node or input; did you mean 'fc'?"},
        {"pin: {fc: cpu:0, cpu:1}", "the pin 'cpu:1' has no devices"},
    };
    check_errors(SMALL_MODEL "placement: {@}", cases, COUNT_OF(cases));
}
