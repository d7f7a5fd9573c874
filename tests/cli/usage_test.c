/* The command line itself: commands, the forms of flags, and what a wrong one is told. */
#include <criterion/criterion.h>

#include "tests/cli/models.h"
#include "tests/cli/program.h"

TestSuite(usage, .init = write_small_model, .timeout = 600);

Test(usage, help_and_version_go_to_standard_output)
{
    static const char *const commands[] = {"train", "eval", "predict", "check", "bench", "worker", "init"};
    Ran overview = dfrun_ok("--help");
    for (int k = 0; k < COUNT_OF(commands); k++) {
        assert_contains(overview.out, commands[k]);
        Ran help = dfrun_ok("%s --help", commands[k]);
        assert_contains(help.out, label_printf("Usage: dfrun %s", commands[k]).text);
        cr_assert_str_empty(help.err);
        cr_assert_str_eq(dfrun_ok("help %s", commands[k]).out, help.out);
    }
    assert_contains(dfrun_ok("--version").out, "dfrun ");
}

Test(usage, a_wrong_command_line_is_status_2_and_makes_nothing)
{
    static const char *const cases[][2] = {
        {"", "Usage: dfrun"},
        {"trian model.yaml", "did you mean 'train'"},
        {"train", "which model?"},
        {"train model.yaml model.yaml", "too many"},
        {"train model.yaml --resume runs/a", "follows --out"},
        {"train .", "name the model's YAML file"},
        {"train model.yaml --epoch 3", "did you mean '--epochs'"},
        {"train model.yaml --weights w", "is a flag of `dfrun eval`"},
        {"train model.yaml --out", "--out needs a value"},
        {"train model.yaml --out --force", "--out needs a value"},
        {"train model.yaml --force=yes", "takes no value"},
        {"train model.yaml --threads 0", "whole number"},
        {"train model.yaml --max-time soon", "takes a time"},
        {"train model.yaml --expect accuracy", "--expect takes"},
        {"train model.yaml --expect acuracy>0", "did you mean 'accuracy'"},
        {"train model.yaml --resume", "--out"},
        {"train model.yaml --out run --resume --force", "one of them"},
        {"train model.yaml --reinit logits", "--init"},
        {"train model.yaml --set widht=3", "did you mean 'width'"},
        {"train model.yaml --set train.epochs=0", "epochs"},
        {"train model.yaml --place nothing=cpu:1", "nothing"},
        {"train model.yaml --dump-graph=last", "one of"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        cr_assert_str_empty(dfrun_fails(2, cases[k][1], "%s", cases[k][0]).out);
    cr_assert(!scratch_exists("runs") && !scratch_exists("run"));
}

Test(usage, flags_go_before_or_after_the_model_with_or_without_an_equals_sign)
{
    dfrun_ok("train model.yaml --out a --steps 3 --seed 5 --batch-size 4");
    dfrun_ok("train --out=b --set 'train.steps=1 + 2' --set=train.seed=5 "
             "--set train.batch_size=4 -- model.yaml");
    assert_same_run("a", "b", 0);
}

Test(usage, an_error_in_the_model_shows_its_place)
{
    scratch_text("bad.yaml", "inputs: {x: {shape: [4]}}\nnet:\n  - {op: linear, out_feature: 3}\n");
    Ran ran = dfrun_fails(2, "bad.yaml:3:18: error:", "check bad.yaml");
    assert_contains(ran.err, "did you mean 'out_features'");
    assert_contains(ran.err, "^~~~");
}
