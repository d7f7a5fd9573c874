/* Runs that checkpoint format 1 stored. Those files are a promise to users: never make them anew. Each folder
 * has the checkpoint of a paused run, and the records of the whole one. */
#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "tests/cli/program.h"

TestSuite(format1, .timeout = 600);

static void copy_stored(const char *name, const char *folder)
{
    size_t size;
    const char *bytes = read_whole(label_printf("tests/cli/format1/%s", name).text, &size);
    const char *slash = strchr(name, '/');
    scratch_bytes(label_printf("%s/%s", folder, slash ? slash + 1 : name).text, bytes, size);
}

Test(format1, a_checkpoint_goes_on_as_it_did_when_it_was_written)
{
    copy_stored("model.yaml", ".");
    copy_stored("x.npy", ".");
    copy_stored("y.npy", ".");
    copy_stored("checkpoint.safetensors", "run");
    copy_stored("metrics.jsonl", "run");
    copy_stored("metrics.jsonl", "whole");
    assert_contains(dfrun_ok("train model.yaml --log-every 1 --out run --resume").err, "after step 7 of 12");
    assert_same_records("whole", "run", 1e-4);
}

/* Its holdout goes by position, and its row of totals is a sample. */
static void copy_table_run(void)
{
    static const char *const files[] = {"table/model.yaml", "table/checkpoint.safetensors",
                                        "table/weights.safetensors", "table/metrics.jsonl"};
    for (int k = 0; k < COUNT_OF(files); k++)
        copy_stored(files[k], "run");
    copy_stored("table/metrics.jsonl", "whole");
    copy_stored("table/shops.csv", ".");
}

static void assert_scores_as_after_epoch(const char *line, int epoch)
{
    double stored = number_at(json_item(read_records("whole", "eval"), epoch - 1), "loss");
    double loss = number_at(parse_json(dfrun_ok("%s --json", line).out), "loss");
    cr_assert_leq(fabs(loss - stored), 1e-4 * stored, "%s gives %g, not %g", line, loss, stored);
}

Test(format1, a_run_keeps_its_rows_and_its_split_for_good)
{
    copy_table_run();
    assert_scores_as_after_epoch("eval run", 2);
    assert_scores_as_after_epoch("train run --out tuned --epochs 1 --set train.optimizer.lr=1e-12", 2);
    assert_scores_as_after_epoch("eval tuned", 2);
    dfrun_ok("predict run");
    dfrun_ok("train run --resume --log-every 1 --stop-after 8");
    dfrun_ok("train run --resume --log-every 1");
    assert_same_records("whole", "run", 1e-4);
    assert_scores_as_after_epoch("eval run", 4);
}

Test(format1, a_run_refuses_changed_data_and_another_model)
{
    copy_table_run();
    char *model = arena_string(test_arena(), scratch_read("run/model.yaml"));
    memcpy(strstr(model, "tanh"), "relu", 4); /* NOLINT(bugprone-not-null-terminated-result) */
    scratch_text("other/model.yaml", model);
    copy_stored("table/weights.safetensors", "alone");
    dfrun_fails(3, "another model", "eval other/model.yaml --weights run");
    dfrun_fails(3, "'relu' was tanh", "eval other/model.yaml --weights alone");
    dfrun_fails(3, "'relu' was tanh", "eval other/model.yaml --weights alone --set net.0.bias=true");
    assert_scores_as_after_epoch("eval other/model.yaml --weights alone --set net.1=tanh", 2);
    dfrun_ok("eval run --weights alone --set net.1=gelu");
    copy_stored("table/weights.safetensors", "other");
    dfrun_fails(3, "'relu' was tanh", "eval other");

    scratch_text("shops.csv",
                 arena_printf(test_arena(), "%snew,1,2,7\nnext,2,3,9\n", scratch_read("shops.csv")));
    dfrun_fails(3, "could have rows that run/weights.safetensors was trained on", "eval run");
    dfrun_fails(3, "could have rows", "eval run --weights alone");
    dfrun_fails(3, "the data has changed", "train run --resume");
}
