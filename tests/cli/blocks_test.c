/* The blocks of configs/blocks/. The known values are those of PyTorch, torchvision, timm and transformers in
 * double precision, on the same data and weights. */
#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/vec.h"
#include "formats/npy_writer.h"
#include "tests/cli/program.h"
#include "tests/cli/waves.h"

TestSuite(shipped_blocks, .timeout = 600);

enum { ROWS = 4 };

typedef struct {
    const char *file, *call;
    Shape shape;          /* of a sample of its input */
    double before, after; /* the loss in one step of SGD, and in the evaluation after it */
} Known;

static void write_array(const char *name, Shape shape, const float *values)
{
    Error error;
    NpyWriter *writer = npy_writer_open(scratch_path(name), TYPE_F32, shape, &error);
    cr_assert(writer && npy_writer_append(writer, values, ROWS, &error) && npy_writer_commit(writer, &error));
}

/* `nodes` read `moved`, which has a parameter in it, so the second loss depends on the gradient of the
 * block's input too. */
static void check_step(const Known *known, const char *target, const char *nodes, const char *outputs)
{
    static int runs;
    Shape batch = shape_with_rows(ROWS, known->shape);
    write_array("x.npy", batch, wave(batch, 2, 0));
    Label shape = format_shape(known->shape), drawn = label_printf("drawn%d", runs),
          run = label_printf("run%d", runs++);
    scratch_text("model.yaml",
                 arena_printf(test_arena(),
                              "include: %s\ninputs: {x: {shape: %s}, y: {%s}}\n"
                              "data: {train: &data {arrays: {x: x.npy, y: y.npy}}, eval: *data}\n"
                              "net: [{op: parameter, name: shift, shape: %s},\n"
                              "      {op: add, name: moved, in: [x, shift]}, %s]\noutputs: %s\n"
                              "train: {batch_size: 4, steps: 1, optimizer: {type: sgd, lr: 0.5}}\n",
                              known->file, shape.text, target, shape.text, nodes, outputs));
    dfrun_ok("train model.yaml --threads 1 --out %s", drawn.text);
    write_weights_like(drawn.text);
    dfrun_ok("train model.yaml --threads 1 --init start.safetensors --out %s", run.text);
    double before = number_at(last_record(run.text, "train"), "loss"),
           after = number_at(last_record(run.text, "eval"), "loss");
    cr_expect(fabs(before - known->before) + fabs(after - known->after) < 1e-5, "%s gives %.7f, then %.7f",
              known->call, before, after);
}

Test(shipped_blocks, losses_have_known_values_and_gradients)
{
    const struct {
        Known known;
        Shape target;
        int classes, ignored; /* unless it is 0, every fifth label is the ignored one */
    } cases[] = {
        {{"focal_loss", "focal_loss", SHAPE(3), 0.8387828, 0.6392722}, {0}, 3, 0},
        {{"focal_loss", "focal_loss, gamma: 0.5, weight: 3", SHAPE(5, 3), 4.5779233, 4.4524650},
         SHAPE(5),
         3,
         -100},
        {{"focal_loss", "focal_loss, dim: 1, ignore_index: 255", SHAPE(3, 3, 3), 1.3267896, 1.3143327},
         SHAPE(3, 3),
         3,
         255},
        {{"focal_loss", "focal_loss, dim: -2, ignore_index: 2, gamma: 0", SHAPE(2, 3, 4), 2.1416836,
          2.1029051},
         SHAPE(2, 4),
         3,
         0},
        {{"focal_loss", "sigmoid_focal_loss", SHAPE(1), 0.6439494, 0.5583154}, {0}, 2, 0},
        {{"focal_loss", "sigmoid_focal_loss, alpha: -1, gamma: 1.5", SHAPE(2, 3), 0.3428464, 0.3378566},
         SHAPE(2, 3),
         0,
         0},
        {{"dice_loss", "dice_loss, dim: 1, ignore_index: 255", SHAPE(3, 3, 3), 0.6052901, 0.6048130},
         SHAPE(3, 3),
         3,
         255},
        {{"dice_loss", "dice_loss, background: false, smooth: 0.1, cross_entropy: 0.5", SHAPE(2, 4, 3),
          1.3174585, 1.3075714},
         SHAPE(2, 4),
         3,
         -100},
        {{"dice_loss", "dice_loss, dim: 2", SHAPE(2, 3, 4), 0.5850212, 0.5846384}, SHAPE(2, 4), 3, 0},
        {{"quantile_loss", "quantile_loss, q: 0.9", SHAPE(1), 0.5725628, 0.4925628}, {0}, 0, 0},
        {{"quantile_loss", "quantile_loss, q: 0.2, weight: 2", SHAPE(2, 3), 0.9065345, 0.8869512},
         SHAPE(2, 3),
         0,
         0},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Shape batch = shape_with_rows(ROWS, cases[k].target);
        int classes = cases[k].classes;
        float *y = wave(batch, classes ? 100 : 1, 1);
        for (int64_t j = 0; j < shape_elements(batch); j++)
            y[j] = !classes ? fabsf(y[j])
                            : (float)(cases[k].ignored && j % 5 == 4 ? cases[k].ignored
                                                                     : abs((int)y[j]) % classes);
        write_array("y.npy", batch, y);
        Label target = label_printf("shape: %s, classes: %s", format_shape(cases[k].target).text,
                                    classes ? label_printf("%d", classes).text : "null");
        check_step(&cases[k].known, target.text,
                   label_printf("{op: %s, in: [moved, y]}", cases[k].known.call).text, "null");
    }
}

Test(shipped_blocks, layers_have_known_names_values_and_gradients)
{
    const Known cases[] = {
        {"squeeze_excite", "squeeze_excite, channels: 4, squeezed: 3", SHAPE(4, 5, 6), 0.0119125, 0.0112715},
        {"mobilenet", "inverted_residual, in_channels: 4, channels: 6, stride: 2", SHAPE(4, 5, 6), -0.0006447,
         -0.1374815},
        {"mobilenet",
         "inverted_residual, in_channels: 4, channels: 4, expanded: 8, kernel_size: 5, activation: "
         "hardswish, squeezed: 2",
         SHAPE(4, 5, 6), -0.0128893, 0.0022768},
        {"mobilenet",
         "depthwise_separable, in_channels: 4, channels: 4, activation: silu, squeezed: 2, "
         "squeeze_activation: silu, gate: sigmoid",
         SHAPE(4, 5, 6), 0.0321378, 0.0306017},
        {"mobilenet",
         "depthwise_separable, in_channels: 4, channels: 4, last_activation: relu6, residual: false",
         SHAPE(4, 5, 6), 0.2184829, 0.1488792},
        {"convnext", "convnext_block, channels: 4", SHAPE(4, 5, 6), 0.0715247, 0.0618997},
        {"convnext", "convnext_stage, channels: 6, depth: 2", SHAPE(4, 5, 6), 0.3091031, 0.0110549},
        {"llama", "llama_layer, width: 16, hidden: 12, heads: 4, kv_heads: 2, theta: 100", SHAPE(5, 16),
         0.0102727, 0.0012422},
    };
    write_array("y.npy", SHAPE(ROWS), (float[ROWS]){0});
    for (int k = 0; k < COUNT_OF(cases); k++)
        check_step(&cases[k], "",
                   arena_printf(test_arena(),
                                "{op: %s, name: unit}, {op: formula, value: sin(unit)}, mean_loss",
                                cases[k].call),
                   "unit");
}

Test(shipped_blocks, stochastic_depth_drops_whole_samples_in_training)
{
    scratch_text("model.yaml", "include: stochastic_depth\n"
                               "vars: {p: 0.2}\n"
                               "inputs: {x: {shape: [2, 3, 2]}}\n"
                               "data: {train: {synthetic: 4000}, eval: {synthetic: 100}}\n"
                               "net:\n"
                               "  - {op: parameter, name: one, shape: 1, init: ones}\n"
                               "  - {op: formula, value: one + 0 * x}\n"
                               "  - {op: stochastic_depth, name: y, p: $p}\n"
                               "  - mean_loss\n"
                               "  - {op: mean, name: level, dim: [1, 2, 3], keepdim: true}\n"
                               "  - {op: formula, value: abs(y - level) > 1e-5}\n"
                               "  - {op: mean_metric, name: uneven}\n"
                               "  - {op: formula, value: y == 0}\n"
                               "  - {op: mean_metric, name: dropped}\n"
                               "outputs: y\n"
                               "train: {batch_size: 4000, steps: 1, optimizer: {type: sgd, lr: 0.25}}\n");
    static const double shares[] = {0, 0.2, 1};
    for (int k = 0; k < COUNT_OF(shares); k++) {
        Label run = label_printf("run%d", k);
        dfrun_ok("train model.yaml --set p=%g --out %s", shares[k], run.text);
        const Json *train = last_record(run.text, "train"), *eval = last_record(run.text, "eval");
        double dropped = number_at(train, "dropped"),
               mean = dropped < 1 ? (1 - dropped) / (1 - shares[k]) : 0;
        cr_assert_float_eq(dropped, shares[k], 0.03);
        cr_assert_float_eq(number_at(train, "loss"), mean, 1e-5);
        cr_assert(number_at(train, "uneven") == 0 && number_at(eval, "dropped") == 0);
        /* The mean is the parameter's gradient too. */
        cr_assert_float_eq(number_at(eval, "loss"), 1 - 0.25 * mean, 1e-5);
    }
    dfrun_fails(2, "not 20", "check model.yaml --set p=20");
}

static void write_table_model(const char *file, const char *target, const char *nodes)
{
    Text table = {0};
    text_printf(&table, "x,side,price\n");
    for (int k = 0; k < 100; k++)
        text_printf(&table, "%d,%s,%d\n", k % 2 * 2 - 1, k % 2 ? "right" : "left", 1000 + k);
    scratch_text("t.csv", text_string(&table));
    text_free(&table);
    scratch_text("model.yaml",
                 arena_printf(test_arena(),
                              "include: %s\ninputs: {x: {}, %s}\ndata: {train: {csv: t.csv}}\nnet: [%s]\n"
                              "train: {batch_size: 100, steps: 200, optimizer: {lr: 0.1, weight_decay: 0},\n"
                              "        schedule: {type: cosine}}\n",
                              file, target, nodes));
    scratch_text("new.csv", "x\n1\n");
}

/* The logits are soon so far apart that the right class has a probability of exactly 1. */
Test(shipped_blocks, focal_losses_stay_finite_and_predict_classes)
{
    static const char *const losses[] = {"sigmoid_focal_loss", "focal_loss"};
    for (int k = 0; k < COUNT_OF(losses); k++) {
        write_table_model(
            "focal_loss", "side: {classes: auto}",
            label_printf("{op: linear, out_features: %d, init: zeros}, {op: scale, factor: 1e4}, "
                         "{op: %s, in: [scale, side], gamma: 0.5}",
                         k + 1, losses[k])
                .text);
        dfrun_ok("train model.yaml --out run%d", k);
        assert_contains(dfrun_ok("predict run%d --data new.csv", k).out, "right,0,1\n");
    }
    dfrun_fails(2, "in block 'focal_loss'", "check model.yaml --set net.linear.out_features=1");
}

Test(shipped_blocks, a_quantile_is_predicted_in_the_units_of_its_target)
{
    write_table_model("quantile_loss", "price: {standardize: true}",
                      "{op: linear, out_features: 1}, {op: quantile_loss, in: [linear, price], q: 0.9}");
    dfrun_ok("train model.yaml --out run");
    cr_assert_float_eq(number_at(last_record("run", "train"), "quantile_loss.coverage"), 0.9, 0.03);
    const char *predicted = dfrun_ok("predict run --data new.csv").out;
    cr_assert_float_eq(strtod(strchr(predicted, '\n'), NULL), 1090, 2, "%s", predicted);
    dfrun_fails(2, "not 90", "check model.yaml --set net.quantile_loss.q=90");
}
