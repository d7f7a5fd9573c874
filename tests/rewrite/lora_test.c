#include "tests/plans/plans.h"

Test(lora, an_adapter_stays_with_its_layer_and_is_shared_with_its_weight)
{
    Design design =
        design_of("inputs: {x: {shape: [64]}, y: {shape: [64]}}\n"
                  "net:\n"
                  "  - {op: linear, name: first, out_features: 64}\n"
                  "  - {op: linear, name: again, out_features: 64, share: first}\n"
                  "  - {op: linear, name: back, out_features: 64, share: first, transposed: true}\n"
                  "  - {op: linear, name: last, out_features: 64}\n"
                  "  - {op: mse_loss, in: [last, y]}\n"
                  "train: {lora: {rank: 64, targets: [first, last]}}\n"
                  "placement: {devices: [cpu:0, cpu:1, cpu:2, cpu:3], strategy: pipeline}\n");
    const Net *net = design.blueprint->net;
    cr_assert_eq(net->adapters.count, 3);
    cr_expect_eq(net_find_state(net, "again.lora_A.weight"), net_find_state(net, "first.lora_A.weight"));
    cr_expect_eq(trained_parameter_count(design.blueprint), 4L * 64 * 64);
    for (int layer = 1; layer < net->layers.count; layer++)
        if (net->layers.items[layer].is_adapter)
            cr_expect(shares_equal(design.blueprint->shares[layer], design.blueprint->shares[layer - 1]));
    cr_expect_eq(count_nodes(training_plan(design), &op_linear_grad_weight), 6);
}
