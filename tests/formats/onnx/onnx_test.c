/* The form of exported files. What they compute is checked in interop/, with onnxruntime. */
#include <criterion/criterion.h>
#include <string.h>

#include "formats/onnx/file.h"
#include "formats/onnx/operators.h"
#include "graph/elementwise.h"
#include "graph/ops/ops.h"
#include "tests/support/scratch.h"

Test(onnx, has_a_rule_for_each_layer_that_needs_one_and_the_net_of_every_op_tries_each_rule)
{
    const char *net = read_whole("interop/every_op.yaml", NULL);
    for (int k = 0; k < op_count; k++) {
        const Op *op = all_ops[k];
        if (op->role != ROLE_LAYER)
            continue;
        if (onnx_has_rule(op))
            cr_expect(strstr(net, label_printf("- %s\n", op->name).text) ||
                          strstr(net, label_printf("op: %s,", op->name).text),
                      "%s needs a node in interop/every_op.yaml", op->name);
        else
            cr_expect(op->formula || op->decompose,
                      "%s needs a formula, a decomposition, or a rule in formats/onnx/operators.c", op->name);
    }
}

/* Of a `map` over [rows, 3], with any number of results. */
static OnnxValue *translate_map(OnnxGraph *graph, Block *block, const Formula *formula)
{
    Node node = node_make(&op_map, formula_settings(test_arena(), &op_map, formula));
    for (int k = 0; k < formula->results.count; k++)
        vec_push(test_arena(), &node.out,
                 block_add_value(block, value_make("y", TYPE_F32, VALUE_ROWS, SHAPE(8, 3))));
    vec_push(test_arena(), &graph->inputs, onnx_port(test_arena(), "x", ONNX__ELEMENT__FLOAT, SHAPE(5)));
    OnnxValue *values = arena_new(test_arena(), OnnxValue, block->values.count);
    onnx_translate(graph, block, &node, values);
    return values;
}

Test(onnx, takes_the_rows_of_a_map_without_inputs_from_the_input_of_the_file)
{
    Formula formula = {.arena = test_arena()};
    formula_add_result(&formula, formula_constant(&formula, 7));
    formula_add_result(&formula, formula_index(&formula, 0));
    OnnxGraph graph = {test_arena(), .scope = "node"};
    Block block = {.arena = test_arena()};
    OnnxValue *values = translate_map(&graph, &block, &formula);
    cr_expect(shape_equal(values[1].shape, SHAPE(ONNX_ROWS, 1)));
    cr_expect_str_eq(graph.nodes.items[0]->operation, "Shape");
    cr_expect_str_eq(graph.nodes.items[0]->inputs[0], "x");

    const char *dense = onnx_dense(&graph, &values[0], &block.values.items[0]);
    const Onnx__Node *sizes = graph.nodes.items[graph.nodes.count - 2];
    cr_expect_str_eq(vec_last(graph.nodes)->operation, "Expand");
    cr_expect_str_eq(vec_last(graph.nodes)->inputs[1], sizes->outputs[0]);
    cr_expect_str_eq(sizes->inputs[0], graph.nodes.items[0]->outputs[0]);
    cr_expect_str_eq(onnx_dense(&graph, &values[0], &block.values.items[0]), dense);
}

Test(onnx, never_gives_a_name_twice)
{
    OnnxGraph graph = {.arena = test_arena()};
    static const char *const wanted[] = {"x", "x_1", "x", "x", "x_2"};
    static const char *const given[] = {"x", "x_1", "x_2", "x_3", "x_2_1"};
    for (int k = 0; k < COUNT_OF(wanted); k++)
        cr_expect_str_eq(onnx_new_name(&graph, wanted[k]), given[k]);
}

Test(onnx, writes_weights_of_any_float_type_and_size_as_float32)
{
    enum { COUNT = 600001 };
    double *values = arena_new(test_arena(), double, COUNT);
    for (int k = 0; k < COUNT; k++)
        values[k] = k;
    StoredTensor stored = {"stored", "F64", SHAPE(1, COUNT), .bytes = (const uint8_t *)values};
    OnnxWeight weights[] = {{"first", &stored}, {"second", &stored}};
    OnnxGraph graph = {test_arena(), .scope = "node"};
    onnx_apply(&graph, "Add", "first", onnx_float(&graph, 2));

    Error error;
    size_t promised, size;
    cr_assert(onnx_write_file(scratch_path("net.onnx"), &graph, "net", (OnnxWeightVec){weights, 2, 2}, NULL,
                              NULL, &promised, &error));
    const char *bytes = read_whole(scratch_path("net.onnx"), &size);
    cr_assert_eq(size, promised);
    Onnx__Model *model = onnx__model__unpack(NULL, size, (const uint8_t *)bytes);
    cr_assert(model && model->graph->n_nodes == 1 && model->graph->n_initializers == 3);
    const Onnx__Tensor *last = model->graph->initializers[2];
    cr_assert_str_eq(last->name, "second");
    cr_assert(last->n_dims == 2 && last->dims[1] == COUNT && last->bytes.len == COUNT * sizeof(float));
    int wrong = 0;
    for (int k = 0; k < COUNT; k++)
        wrong += ((const float *)last->bytes.data)[k] != (float)k;
    cr_expect_eq(wrong, 0);
    onnx__model__free_unpacked(model, NULL);
}

Test(onnx, gives_each_weight_its_own_elements_and_reports_a_full_disk)
{
    static const float values[] = {1, 2, 3};
    StoredTensor stored[] = {{"a", "F32", SHAPE(2), .bytes = (const uint8_t *)values},
                             {"b", "F32", SHAPE(1), .bytes = (const uint8_t *)&values[2]}};
    OnnxWeightVec weights = {(OnnxWeight[]){{"a", &stored[0]}, {"b", &stored[1]}}, 2, 2};
    OnnxGraph graph = {.arena = test_arena()};
    Error error;
    size_t size;
    cr_assert(onnx_write_file(scratch_path("net.onnx"), &graph, "net", weights, NULL, NULL, &size, &error));
    Onnx__Model *model =
        onnx__model__unpack(NULL, size, (const uint8_t *)read_whole(scratch_path("net.onnx"), NULL));
    cr_assert(model && model->graph->n_initializers == 2);
    cr_expect_arr_eq(model->graph->initializers[0]->bytes.data, values, 2 * sizeof(float));
    cr_expect_arr_eq(model->graph->initializers[1]->bytes.data, &values[2], sizeof(float));
    onnx__model__free_unpacked(model, NULL);

    cr_assert_not(onnx_write_file("/dev/full", &graph, "net", weights, NULL, NULL, &size, &error));
    assert_contains(error.message, "cannot write /dev/full");
}

Test(onnx, writes_nothing_past_the_limit_of_the_format)
{
    /* Its elements are 4 bytes short of 2 GiB, so only the rest of the file takes it over. */
    StoredTensor stored = {"stored", "F32", .shape = SHAPE((1 << 29) - 1)};
    OnnxWeight weight = {"weight", &stored};
    OnnxGraph graph = {.arena = test_arena()};
    Error error;
    size_t size;
    cr_assert_not(onnx_write_file("/dev/null", &graph, "net", (OnnxWeightVec){&weight, 1, 1}, NULL, NULL,
                                  &size, &error));
    assert_contains(error.message, "past ONNX's limit of 2 GiB");
}
