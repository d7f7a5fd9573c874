/* The form of exported files. What they compute is checked in interop/, with onnxruntime. */
#include <criterion/criterion.h>
#include <string.h>

#include "formats/onnx/file.h"
#include "formats/onnx/operators.h"
#include "tests/support/scratch.h"

Test(onnx, has_a_form_for_every_layer_and_the_net_of_every_op_tries_it)
{
    const char *net = read_whole("interop/every_op.yaml", NULL);
    for (int k = 0; k < op_count; k++) {
        const char *name = all_ops[k]->name;
        if (all_ops[k]->role != ROLE_LAYER)
            continue;
        cr_expect(onnx_can_translate(all_ops[k]), "%s needs a rule in formats/onnx/operators.c", name);
        cr_expect(strstr(net, label_printf("- %s\n", name).text) ||
                      strstr(net, label_printf("op: %s,", name).text),
                  "%s needs a node in interop/every_op.yaml", name);
    }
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
