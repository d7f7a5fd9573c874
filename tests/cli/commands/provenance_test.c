/* Weights remember their model and their names, and a run's folder stands for both. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#include "tests/cli/data_files.h"
#include "tests/cli/pets.h"
#include "tests/cli/program.h"

#define NUDGE " --epochs 1 --set train.optimizer.lr=1e-9"

TestSuite(provenance, .init = write_pets, .timeout = 600);

static double loss_of(const char *line)
{
    return number_at(parse_json(dfrun_ok("%s --json", line).out), "loss");
}

static void assert_close(double loss, double other)
{
    cr_assert_float_eq(loss, other, 1e-5);
}

Test(provenance, a_forgotten_setting_is_refused_with_the_difference)
{
    static const struct {
        const char *setting, *told;
    } changes[] = {
        {"act=tanh", "what 'middle.0' reads was 'tanh' (tanh); now it is 'relu' (relu)"},
        {"depth=3", "'middle.2.weight'"},
        {"inputs.x.scale=0.5", "input 'x' was [3] scale=0.5"},
        {"inputs.x.standardize=true", "standardize=1"},
        {"inputs.x.columns=[a,b,A]", "column 3 of input 'x' was 'A'; now it is 'c'"},
    };
    static const char *const commands[] = {"eval", "predict", "export --to net.onnx"};
    for (int k = 0; k < COUNT_OF(changes); k++) {
        double loss =
            loss_of(label_printf("train model.yaml --out run --force --set %s", changes[k].setting).text);
        for (int c = 0; c < COUNT_OF(commands); c++)
            dfrun_fails(3, changes[k].told, "%s model.yaml --weights run", commands[c]);
        dfrun_fails(3, changes[k].told, "eval model.yaml --weights run/checkpoint.safetensors");
        cr_assert_eq(loss_of("eval run"), loss);
        cr_assert_eq(loss_of(label_printf("eval model.yaml --weights run --set %s", changes[k].setting).text),
                     loss);
    }
}

Test(provenance, a_forgotten_picture_size_or_background_is_refused)
{
    write_photos("photos", 20);
    dfrun_ok("init images --data photos --to photos.yaml");
    dfrun_ok("train photos.yaml --steps 1 --out white --set inputs.image.background=255");
    dfrun_fails(3, "background=255,255,255", "predict photos.yaml --weights white");
    dfrun_fails(2, "background=255,255,255", "train photos.yaml --steps 1 --out white --resume");
    dfrun_ok("train photos.yaml --steps 1 --out large --set inputs.image.shape=[3,40,40] --set "
             "inputs.image.resize=40");
    dfrun_fails(3, "[3, 40, 40]", "predict photos.yaml --weights large");
}

Test(provenance, weights_need_no_folder_and_hold_no_path)
{
    dfrun_ok("train model.yaml --out run --set act=tanh");
    size_t size;
    const char *bytes = read_whole(scratch_path("run/weights.safetensors"), &size);
    cr_assert_null(memmem(bytes, size, "pets", 4));
    scratch_bytes("sent", bytes, size);
    dfrun_fails(3, "another model", "eval model.yaml --weights sent");
}

Test(provenance, a_setting_on_this_command_line_is_wanted_but_hides_no_other_change)
{
    double loss = loss_of("train model.yaml --out run --set depth=3");
    cr_assert_neq(loss_of("eval run --set act=tanh"), loss);
    dfrun_fails(3, "another model", "eval model.yaml --weights run --set act=tanh --set file=pets.csv");
}

Test(provenance, what_changes_no_result_is_free)
{
    static const char *const edits[][2] = {
        {"{op: $act}", "{op: $act, name: bent}\n  - {op: dropout, p: 0.5}"},
        {"  - {op: accuracy, in: [head, kind]}\n", "  - {op: softmax, in: head}\n"},
        {"scale: 1", "missing: drop"},
        {"[a, b, c]", "[C, b, a]"},
        {"[a, b, c]", "['*']"},
        {"classes: auto", "classes: [dog, cat]"},
    };
    double loss = loss_of("train model.yaml --out run");
    const char *guesses = dfrun_ok("predict run --output head").out;
    for (int k = 0; k < COUNT_OF(edits); k++) {
        write_other_model(edits[k][0], edits[k][1]);
        cr_assert_eq(loss_of("eval other.yaml --weights run"), loss, "%s", edits[k][1]);
        cr_assert_str_eq(dfrun_ok("predict other.yaml --weights run --output head").out, guesses);
    }
}

Test(provenance, only_what_the_command_computes_has_to_match)
{
    dfrun_ok("train model.yaml --out run --set depth=3 --set net.4.label_smoothing=0.1");
    dfrun_ok("predict model.yaml --weights run --output first");
    dfrun_ok("predict model.yaml --weights run --set depth=3");
    dfrun_fails(3, "label_smoothing=0.1", "eval model.yaml --weights run --set depth=3");
}

Test(provenance, another_order_is_refused_wherever_numbers_have_no_names)
{
    dfrun_ok("train model.yaml --out run");
    dfrun_ok("predict run --output x --to x.npy");
    write_other_model("[a, b, c]", "[b, a, c]");
    dfrun_fails(3, "columns: a, b, c", "predict other.yaml --weights run --data x.npy");
    dfrun_fails(3, "columns: a, b, c", "export other.yaml --weights run --to net.onnx --ports tensors");
    write_other_model("classes: auto", "classes: [dog, cat]");
    dfrun_fails(3, "classes: cat, dog", "predict other.yaml --weights run --to logits.npy");
    dfrun_fails(3, "class_weights", "eval other.yaml --weights run --set net.4.class_weights=[1,2]");
    write_other_model("classes: auto", "classes: [cat, fox]");
    dfrun_fails(3, "class 2 of input 'kind' was 'dog'", "predict other.yaml --weights run --data pets.csv");
}

Test(provenance, init_matches_columns_and_classes_by_name)
{
    double loss = loss_of("train model.yaml --out run");
    write_other_model("[a, b, c]", "[c, b, a]");
    assert_close(loss_of("train other.yaml --init run --out a --set inputs.kind.classes=[dog,cat]" NUDGE),
                 loss);
    assert_close(loss_of("eval a"), loss);

    scratch_text("dogs.csv", "a,b,c,kind\n-2,1,0,dog\n-1,2,0,dog\n");
    Ran ran =
        dfrun_ok("train run --out b --set file=dogs.csv --set data.eval=null --batch-size 2 --json" NUDGE);
    cr_assert_eq(number_at(parse_json(ran.out), "accuracy"), 1);
}

Test(provenance, init_gives_no_weights_to_other_names)
{
    const char *line = "train other.yaml --init run --set data.eval=null --batch-size 2 --force --out new";
    dfrun_ok("train model.yaml --out run");
    write_other_model("[a, b, c]", "['*']");
    scratch_text("pets.csv", "a,b,c,kind\n2,1,0,ant\n1,2,0,cat\n");
    dfrun_fails(3, "--reinit head", "%s", line);
    dfrun_ok("%s --reinit head", line);
    dfrun_ok("%s --set inputs.kind.classes=[cat,ant]", line);
    scratch_text("pets.csv", "a,b,d,kind\n2,1,0,dog\n1,2,0,cat\n");
    dfrun_fails(3, "--reinit first", "%s", line);
    dfrun_ok("%s --reinit first", line);
}

Test(provenance, a_runs_folder_stands_for_its_model_and_weights)
{
    dfrun_ok("train model.yaml --out whole --set act=tanh --epochs 12 --devices cpu:0,cpu:1 --strategy data");
    dfrun_ok("train model.yaml --out run --set act=tanh --devices cpu:0,cpu:1 --strategy data");
    cr_assert(!remove(scratch_path("model.yaml")));
    dfrun_fails(2, "goes on in its own folder", "train run --resume --out copy");
    dfrun_fails(2, "name its run's folder", "eval run/weights.safetensors");
    dfrun_ok("train run --resume --epochs 10");
    dfrun_ok("train run --resume --epochs 12");
    assert_same_run("whole", "run", 0);
    cr_assert(!scratch_exists("run/model.resolved.yaml"));
    assert_contains(dfrun_ok("check run").out, "cpu:1");
    cr_assert_null(strstr(dfrun_ok("predict run --dump-graph").out, "cpu:1"));
    assert_contains(dfrun_ok("predict run --dump-graph --devices cpu:1").out, "cpu:1");
    assert_close(loss_of("train run --out tuned" NUDGE), loss_of("eval run"));
}

Test(provenance, predictions_without_units_are_refused)
{
    scratch_text("model.yaml",
                 "inputs: {a: {}, b: {standardize: false}}\n"
                 "data: {train: {csv: pets.csv}, eval: {csv: pets.csv}}\n"
                 "net: [{op: linear, name: guess, out_features: 1}, {op: mse_loss, in: [guess, b]}]\n");
    dfrun_ok("train model.yaml --out run");
    dfrun_fails(3, "have no units", "predict run --set inputs.b.standardize=true");
}
