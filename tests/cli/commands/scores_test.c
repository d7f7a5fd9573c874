/* A held-out score is honest: of rows that training never saw, and of at least one. */
#include <criterion/criterion.h>
#include <string.h>

#include "tests/cli/data_files.h"
#include "tests/cli/pets.h"
#include "tests/cli/program.h"

#define REFUSAL "could have rows that run/weights.safetensors was trained on"

TestSuite(scores, .init = write_pets, .timeout = 600);

Test(scores, a_holdout_that_has_moved_is_refused)
{
    dfrun_ok("train model.yaml --out run");
    const char *result = dfrun_ok("eval run --quiet").out;
    dfrun_fails(3, REFUSAL, "eval run --set data.eval.holdout=0.5");
    write_pet_rows("pets.csv", 50, 200);
    dfrun_fails(3, REFUSAL, "eval run");
    dfrun_fails(3, REFUSAL, "predict run");
    dfrun_ok("eval run --data pets.csv");

    write_pet_rows("head.csv", 0, 50);
    scratch_text("pets.csv", arena_printf(test_arena(), "%s%s", scratch_read("pets.csv"),
                                          strchr(scratch_read("head.csv"), '\n') + 1));
    cr_assert_str_eq(dfrun_ok("eval run --quiet").out, result, "the order of the file moved the holdout");
}

Test(scores, added_pictures_move_no_trained_one_into_the_score)
{
    write_photos("photos", 20);
    dfrun_ok("init images --data photos --to photos.yaml");
    dfrun_ok("train photos.yaml --out run --steps 1");
    dfrun_ok("eval run");
    write_photos("photos", 60);
    dfrun_fails(3, REFUSAL, "eval run");
}

Test(scores, weights_that_saw_every_row_have_no_holdout)
{
    dfrun_ok("train model.yaml --out run --set data.eval=null");
    dfrun_fails(3, "held none out", "eval model.yaml --weights run");
    dfrun_fails(3, REFUSAL, "train model.yaml --init run");
}

Test(scores, training_from_weights_holds_out_none_of_their_rows)
{
    dfrun_ok("train model.yaml --out run");
    cr_assert_null(strstr(dfrun_ok("train run").err, "warning"));
    dfrun_ok("train run --set data.eval.holdout=0.1");
    dfrun_fails(3, "hold out 0.2 as that run did", "train run --set data.eval.holdout=0.4");
    dfrun_ok("predict run --data pets.csv --output x --keep kind --to cleaned.csv");
    dfrun_fails(3, REFUSAL, "train run --set file=cleaned.csv --set inputs.x.columns=[a,b,a]");
    write_pet_rows("pets.csv", 100, 400);
    dfrun_fails(3, REFUSAL, "train run");
    write_pet_rows("pets.csv", 200, 400);
    assert_contains(dfrun_ok("train run").err, "seems to come from other data");
}

Test(scores, a_holdout_of_text_starts_after_what_was_trained_on)
{
    scratch_text("text.txt", scratch_read("pets.csv"));
    scratch_text("model.yaml", "inputs: {x: {shape: [10], classes: 256}, y: {shape: [10], classes: 256}}\n"
                               "data: {train: {text: text.txt}, eval: {holdout: 0.1}}\n"
                               "net: [{op: embedding, name: next, embedding_dim: 256},\n"
                               "      {op: cross_entropy, in: [next, y]}]\n");
    double samples = number_at(parse_json(dfrun_ok("train model.yaml --out run --json").out), "samples");
    Ran wider = dfrun_ok("eval run --json --set data.eval.holdout=0.9");
    cr_assert_eq(number_at(parse_json(wider.out), "samples"), samples);
    scratch_text("text.txt", scratch_read("pets.csv") + 500);
    dfrun_fails(3, "--data", "eval run");
}

Test(scores, a_score_of_no_samples_is_no_number)
{
    const char *line =
        "train model.yaml --set net.4.ignore_index=0 --set net.5.ignore_index=0 --force --out run "
        "--set 'data.eval={csv: cats.csv}'";
    scratch_text("cats.csv", "a,b,c,kind\n2,1,0,cat\n");
    assert_contains(dfrun_ok("%s --json", line).out,
                    "\"loss\": null, \"cross_entropy\": null, \"accuracy\": null");
    assert_contains(dfrun_ok("eval run").out, "loss (no samples)");
    dfrun_fails(1, "loss is no number", "%s --expect loss<1", line);
    dfrun_fails(1, "accuracy is no number", "eval run --expect accuracy!=1");
    dfrun_fails(3, "no sample of the eval split", "%s --set train.early_stopping.patience=2", line);
    dfrun_fails(1, "loss is no number",
                "%s --set data.eval=null --set file=cats.csv --batch-size 1 --expect loss<1", line);
    cr_assert_eq(number_at(last_record("run", "train"), "loss"), 0);
}

Test(scores, the_evaluation_after_max_time_uses_no_patience)
{
    const char *line = "train model.yaml --resume --steps 200 --set train.eval_every=40 "
                       "--set train.early_stopping.patience=2";
    const char *result = dfrun_ok("%s --out whole", line).out;
    dfrun_ok("%s --out run --stop-after 40", line);
    for (int slice = 0; slice < 10; slice++)
        dfrun_ok("%s --out run --max-time 0.000001", line);
    cr_assert_str_eq(dfrun_ok("%s --out run", line).out, result);
    assert_same_weights("whole", "run", 0);
}

Test(scores, a_last_evaluation_off_the_schedule_may_be_the_best)
{
    Ran ran = dfrun_ok("train model.yaml --out run --json --steps 15 --set train.early_stopping.patience=1");
    cr_assert_eq(number_at(parse_json(ran.out), "step"), 15);
    cr_assert_eq(number_at(parse_json(dfrun_ok("eval run --json").out), "loss"),
                 number_at(parse_json(ran.out), "loss"));
}

Test(scores, rows_that_no_step_reaches_are_told_of)
{
    cr_assert_null(strstr(dfrun_ok("train model.yaml --batch-size 50").err, "reaches"));
    assert_contains(dfrun_ok("train model.yaml --steps 3").err, "reaches 48 of the 160 training rows");
    const char *unshuffled = "model.yaml --batch-size 50 --set train.shuffle=false --quiet";
    assert_contains(dfrun_ok("train %s", unshuffled).err, "no epoch reaches the last 10 of the 160");
    assert_contains(dfrun_ok("check %s", unshuffled).err, "no epoch reaches the last 10 of the 160");
}
