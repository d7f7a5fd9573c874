#include <criterion/criterion.h>
#include <onnx.pb-c.h>
#include <string.h>

#include "base/map.h"
#include "tests/cli/models.h"
#include "tests/cli/program.h"

TestSuite(export, .timeout = 600);

static void *take_memory(void *arena, size_t size)
{
    return arena_allocate(arena, 1, size);
}

static void keep_memory(void *arena, void *memory)
{
    (void)arena, (void)memory;
}

static const Onnx__Model *read_model(void)
{
    size_t size;
    const char *bytes = read_whole(scratch_path("net.onnx"), &size);
    ProtobufCAllocator allocator = {take_memory, keep_memory, test_arena()};
    const Onnx__Model *model = onnx__model__unpack(&allocator, size, (const uint8_t *)bytes);
    cr_assert(model && model->graph);
    return model;
}

static const char *operations_of(const Onnx__Graph *graph)
{
    const char *list = "";
    for (size_t k = 0; k < graph->n_nodes; k++)
        list = arena_printf(test_arena(), "%s%s%s", list, k ? " " : "", graph->nodes[k]->operation);
    return list;
}

static const Onnx__Node *first_node(const Onnx__Graph *graph, const char *operation)
{
    size_t k = 0;
    while (k < graph->n_nodes && strcmp(graph->nodes[k]->operation, operation) != 0)
        k++;
    cr_assert_lt(k, graph->n_nodes, "there is no %s", operation);
    return graph->nodes[k];
}

static const char *property_of(const Onnx__Model *model, const char *key)
{
    for (size_t k = 0; k < model->n_metadata; k++)
        if (!strcmp(model->metadata[k]->key, key))
            return model->metadata[k]->value;
    return "absent";
}

Test(export, gives_a_free_batch_the_normalisation_and_the_class_names)
{
    write_small_model();
    const char *model = "model.yaml --set 'inputs.y.classes=[a, b, c]' --set inputs.x.standardize=true";
    dfrun_ok("train %s --out run", model);
    Ran ran = dfrun_ok("export %s --weights run --to net.onnx --json", model);
    assert_contains(ran.err, "x: float32 [batch, 4]");
    cr_expect(json_same(json_member(parse_json(ran.out), "outputs"),
                        parse_json("{\"logits\": {\"type\": \"float32\", \"shape\": [\"batch\", 3]}}")));

    const Onnx__Model *file = read_model();
    const Onnx__Graph *graph = file->graph;
    cr_expect_str_eq(operations_of(graph), "Sub Div Gemm Relu Gemm");
    cr_assert_eq(graph->n_inputs, 1, "the label is no input");
    cr_expect_str_eq(graph->inputs[0]->type->tensor->shape->dims[0]->symbol, "batch");
    cr_expect(json_same(parse_json(property_of(file, "class_names")), parse_json("[\"a\", \"b\", \"c\"]")));
    const Onnx__Tensor *last = graph->initializers[graph->n_initializers - 1];
    cr_expect_str_eq(last->name, "logits.bias");
    cr_expect_arr_eq(last->bytes.data, read_weight("run", "logits.bias", NULL), 3 * sizeof(float));
}

Test(export, holds_only_what_the_chosen_output_needs_and_shared_weights_once)
{
    scratch_text("model.yaml", "inputs: {x: {shape: [4]}}\n"
                               "data: {train: {synthetic: 32}}\n"
                               "net:\n"
                               "  - {op: linear, name: first, out_features: 4, bias: false}\n"
                               "  - {op: linear, name: twin, out_features: 4, bias: false, share: first}\n"
                               "  - {op: linear, name: last, out_features: 4}\n"
                               "  - {op: mse_loss, in: [last, x]}\n");
    dfrun_ok("train model.yaml --out run");
    dfrun_ok("export model.yaml --weights run --to net.onnx --output twin");
    const Onnx__Graph *graph = read_model()->graph;
    cr_expect_str_eq(operations_of(graph), "Gemm Gemm");
    cr_expect_str_eq(graph->outputs[0]->name, "twin");
    cr_assert_eq(graph->n_initializers, 1);
    cr_expect_str_eq(graph->nodes[1]->inputs[1], "first.weight");
}

/* Trains the layers before a linear one named y, and exports them. */
static const Onnx__Graph *export_layers(const char *inputs, const char *layers, const char *flags)
{
    scratch_text("model.yaml", arena_printf(test_arena(),
                                            "inputs: {%s, target: {shape: [1]}}\n"
                                            "data: {train: {synthetic: 32}}\n"
                                            "net:\n%s"
                                            "  - flatten\n"
                                            "  - {op: linear, name: y, out_features: 1}\n"
                                            "  - {op: mse_loss, in: [y, target]}\n",
                                            inputs, layers));
    dfrun_ok("train model.yaml --out run");
    dfrun_ok("export model.yaml --weights run --to net.onnx %s", flags);
    return read_model()->graph;
}

Test(export, leaves_out_inputs_that_only_training_reads)
{
    const Onnx__Graph *graph =
        export_layers("like: {shape: [4]}, hint: {shape: [4]}, x: {shape: [4]}",
                      "  - {op: noise, in: like, distribution: uniform}\n"
                      "  - {op: formula, value: x * noise + (hint if training else 0)}\n",
                      "--output formula");
    cr_assert_eq(graph->n_inputs, 1);
    cr_expect_str_eq(graph->inputs[0]->name, "x");
    cr_expect_str_eq(operations_of(graph), "Mul");
}

Test(export, decomposes_the_layers_that_onnx_lacks_and_no_others)
{
    const Onnx__Graph *graph = export_layers("x: {shape: [2, 6]}",
                                             "  - {op: conv1d, out_channels: 2, kernel_size: 3}\n"
                                             "  - hardswish\n"
                                             "  - silu\n"
                                             "  - dropout\n"
                                             "  - {op: pad, pad: [1, 0]}\n"
                                             "  - {op: mean, dim: 2, keepdim: true}\n",
                                             "--output mean");
    cr_expect_str_eq(operations_of(graph),
                     "Conv HardSwish Sigmoid Mul Shape Concat Expand Concat ReduceMean");
    cr_expect_str_eq(graph->nodes[graph->n_nodes - 1]->outputs[0], "mean");
}

Test(export, gathers_pixels_where_resize_would_read_others)
{
    const Onnx__Graph *graph = export_layers("x: {shape: [1, 2, 3]}",
                                             "  - {op: upsample, scale_factor: [2, 1]}\n"
                                             "  - {op: upsample, name: odd, scale_factor: 1.5}\n",
                                             "--output odd");
    cr_assert_str_eq(operations_of(graph), "Resize Gather Gather");
    const Onnx__Tensor *columns = graph->initializers[graph->n_initializers - 1];
    cr_assert_eq(columns->dims[0], 4);
    cr_expect_arr_eq(columns->bytes.data, ((int64_t[]){0, 0, 1, 2}), 4 * sizeof(int64_t));
}

static bool is_known(Map *names, const char *name)
{
    bool was_known = map_get(names, name) != NONE;
    map_put(test_arena(), names, name, 0);
    return was_known;
}

static void assert_defined_once_and_before_use(const Onnx__Graph *graph)
{
    Map names = {0};
    for (size_t k = 0; k < graph->n_inputs; k++)
        cr_expect_not(is_known(&names, graph->inputs[k]->name));
    for (size_t k = 0; k < graph->n_initializers; k++)
        cr_expect_not(is_known(&names, graph->initializers[k]->name));
    for (size_t k = 0; k < graph->n_nodes; k++) {
        const Onnx__Node *node = graph->nodes[k];
        for (size_t j = 0; j < node->n_inputs; j++)
            cr_expect(!*node->inputs[j] || is_known(&names, node->inputs[j]), "%s reads %s", node->name,
                      node->inputs[j]);
        for (size_t j = 0; j < node->n_outputs; j++)
            cr_expect_not(is_known(&names, node->outputs[j]), "%s", node->outputs[j]);
    }
    for (size_t k = 0; k < graph->n_outputs; k++)
        cr_expect(is_known(&names, graph->outputs[k]->name));
}

Test(export, defines_each_value_once_and_before_its_use_for_every_op)
{
    scratch_text("model.yaml", read_whole("interop/every_op.yaml", NULL));
    dfrun_ok("train model.yaml --out run");
    dfrun_ok("export model.yaml --weights run --to net.onnx --output logits --output image --output ids");
    const Onnx__Graph *graph = read_model()->graph;
    cr_assert_eq(graph->n_outputs, 3);
    assert_defined_once_and_before_use(graph);
}

Test(export, replaces_only_exports)
{
    write_small_model();
    dfrun_ok("train model.yaml --out run");
    dfrun_fails(2, "file of a run", "export model.yaml --weights run --to run/checkpoint.safetensors");
    dfrun_ok("train model.yaml --out run --resume --epochs 3");
    scratch_text("data.csv", "x,y\n");
    dfrun_fails(2, "holds no export", "export model.yaml --weights run --to data.csv");
    cr_expect_str_eq(scratch_read("data.csv"), "x,y\n");

    scratch_text("net.onnx", "from another producer");
    dfrun_ok("export model.yaml --weights run --to net.onnx");
    cr_expect_str_eq(read_model()->producer, "dfrun");
    scratch_text("reserved", "");
    for (int k = 0; k < 2; k++)
        dfrun_ok("export model.yaml --weights run --to reserved");
}

Test(export, says_what_stands_in_its_way_and_leaves_no_file)
{
    write_small_model();
    dfrun_ok("train model.yaml --out run");
    dfrun_fails(2, "--to FILE.onnx", "export model.yaml --weights run");
    dfrun_fails(2, "give --weights", "export model.yaml --to net.onnx");
    dfrun_fails(2, "did you mean 'hidden'", "export model.yaml --weights run --to net.onnx --output hiden");
    dfrun_fails(2, "limit of 2 GiB", "export model.yaml --weights run --to net.onnx --set width=80_000_000");
    dfrun_fails(3, "does not fit", "export model.yaml --weights run --to net.onnx --set width=9");
    dfrun_fails(2, "would replace", "export model.yaml --weights run --to run/weights.safetensors");
    dfrun_fails(3, "cannot write", "export model.yaml --weights run --to absent/net.onnx");
    assert_status(
        dfrun_under((Conditions){.largest_file = 400}, "export model.yaml --weights run --to net.onnx"), 3);
    cr_expect_not(scratch_exists("net.onnx"));
}

static void train_on_a_table(const char *target, const char *head)
{
    scratch_text("table.csv", "floor area,colour,sold,note,price,kind\n"
                              "50,red,2024-01-05,a b,10,low\n"
                              ",blue,2024-02-11,b,200,high\n"
                              "70,red,2024-03-17,,35,low\n"
                              "90,green,2024-04-23,c,900,high\n");
    scratch_text("model.yaml",
                 arena_printf(test_arena(),
                              "inputs:\n"
                              "  rank: {columns: [floor area], transform: quantile, missing: mean}\n"
                              "  gaps: {columns: [floor area, note], as: missing}\n"
                              "  time: {columns: [sold], as: time, standardize: true, clamp: true}\n"
                              "  colour: {classes: auto}\n"
                              "  note: {as: words, shape: [3], classes: 16}\n"
                              "  y: {%s}\n"
                              "data: {train: {csv: table.csv}}\n"
                              "net:\n"
                              "  - {op: embedding, name: hue, in: colour, embedding_dim: 2}\n"
                              "  - {op: embedding, in: note, embedding_dim: 2}\n"
                              "  - {op: mean, dim: 1}\n"
                              "  - {op: concat, in: [rank, gaps, time, hue, mean]}\n"
                              "%s"
                              "train: {batch_size: 2}\n",
                              target, head));
    dfrun_ok("train model.yaml --out run");
}

static const char *ports_of(Ran ran, const char *side)
{
    const Json *ports = json_member(parse_json(ran.out), side);
    const char *list = "";
    for (const char *name = json_next_key(ports, NULL); name; name = json_next_key(ports, name))
        list = arena_printf(test_arena(), "%s%s: %s; ", list, name,
                            json_as_text(json_member(json_member(ports, name), "type")));
    return list;
}

Test(export, takes_each_column_once_and_gives_a_class_by_its_name)
{
    train_on_a_table("column: kind, classes: auto", "  - {op: linear, out_features: 2}\n"
                                                    "  - {op: cross_entropy, in: [linear, y]}\n");
    Ran ran = dfrun_ok("export run --to net.onnx --json");
    cr_expect_str_eq(ports_of(ran, "inputs"),
                     "floor area: float64; note: string; sold: string; colour: string; note_1: int64; ");
    assert_contains(ran.err, "takes 'note' as the classes of its words");
    cr_expect_str_eq(ports_of(ran, "outputs"), "predicted_kind: string; probabilities: float32; ");
    const Onnx__Model *model = read_model();
    assert_defined_once_and_before_use(model->graph);
    cr_assert_eq(model->n_operator_sets, 2);
    cr_expect_eq(model->operator_sets[0]->version, 20);
    cr_expect_eq(first_node(model->graph, "ReduceMean")->n_inputs, 2, "that set has its axes as an operand");
    cr_expect_str_eq(first_node(model->graph, "LabelEncoder")->attributes[0]->texts[2], "red");
    cr_expect(json_same(parse_json(property_of(model, "class_names")), parse_json("[\"high\", \"low\"]")));
    assert_contains(property_of(model, "dfrun.inputs"), "CRC-32");
}

Test(export, gives_a_quantity_in_its_units_or_else_the_bare_tensors)
{
    train_on_a_table("column: price, transform: quantile", "  - {op: linear, out_features: 1}\n"
                                                           "  - {op: mse_loss, in: [linear, y]}\n");
    cr_expect_str_eq(ports_of(dfrun_ok("export run --to net.onnx --json"), "outputs"),
                     "predicted_price: float64; ");

    Ran ran = dfrun_ok("export run --to net.onnx --json --ports tensors");
    cr_expect_str_eq(ports_of(ran, "inputs"),
                     "rank: float32; gaps: float32; time: float32; colour: int64; note: int64; ");
    cr_expect_str_eq(ports_of(ran, "outputs"), "linear: float32; ");
    const Onnx__Model *model = read_model();
    cr_assert_eq(model->n_operator_sets, 1);
    cr_expect_eq(model->operator_sets[0]->version, 17);
    assert_contains(operations_of(model->graph), "Gather LessOrEqual Where");
    const Json *target = json_member(parse_json(property_of(model, "dfrun.inputs")), "y");
    cr_expect(json_same(json_member(target, "quantiles"), parse_json("[[10.0, 35.0, 200.0, 900.0]]")));
    dfrun_fails(2, "--ports is for ONNX", "export run --to net.gguf --ports tensors");
}
