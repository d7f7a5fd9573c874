#include "graph/block.h"

#include <criterion/criterion.h>

#include "graph/ops/ops.h"
#include "tests/support/scratch.h"

Test(block, values_know_their_size_and_the_base_of_a_view)
{
    Block block = {.arena = test_arena()};
    ValueId base = block_add_value(&block, value_make("sums", TYPE_F64, VALUE_STEP_SUM, SHAPE(2, 3)));
    Value view = value_make("part", TYPE_F32, VALUE_WHOLE, SHAPE(3));
    view.base = base;
    ValueId part = block_add_value(&block, view);
    cr_assert(value_root(&block, part) == base && value_root(&block, base) == base);
    cr_assert(value_bytes(&block.values.items[base]) == 48 && value_bytes(&view) == 12);
    cr_assert(value_is_sum(&block.values.items[base]) && !value_is_sum(&view));
}

Test(block, a_node_has_rows_if_it_reads_or_writes_them)
{
    Block block = {.arena = test_arena()};
    ValueId ids[] = {block_add_value(&block, value_make("whole", TYPE_F32, VALUE_WHOLE, SHAPE(3))),
                     block_add_value(&block, value_make("rows", TYPE_F32, VALUE_ROWS, SHAPE(3)))};
    for (int k = 0; k < 4; k++) {
        Node node = node_make(&op_identity, NULL);
        node.in = ints_copy(block.arena, &ids[k / 2], 1);
        node.out = ints_copy(block.arena, &ids[k % 2], 1);
        cr_assert_eq(block_add_node(&block, node), k);
        cr_assert_eq(node_has_rows(&block, &node), k > 0);
    }
}

Test(block, attributes_start_at_their_defaults_and_one_number_fills_a_size)
{
    Setting *settings = op_default_settings(test_arena(), &op_conv2d);
    Node node = node_make(&op_conv2d, settings);
    cr_assert(node_flag(&node, "bias") && node_int(&node, "groups") == 1 &&
              node_size(&node, "stride", 1) == 1);
    cr_assert_eq(node_setting(&node, "kernel_size").count, 0);
    op_set_number(test_arena(), &op_conv2d, settings, "kernel_size", 3);
    cr_assert(node_size(&node, "kernel_size", 0) == 3 && node_size(&node, "kernel_size", 1) == 3);
    cr_assert_eq(op_attribute_index(&op_conv2d, "dim"), NONE);
}
