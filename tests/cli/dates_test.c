/* What weights remember of their dates, and of a holdout by a column. */
#include <criterion/criterion.h>
#include <string.h>

#include "tests/cli/program.h"

#define REFUSAL "could have rows that run/weights.safetensors was trained on"

/* Three shops, on 20 days of each month. */
static void write_sales(int months)
{
    const char *text = "date,shop,sales\n";
    for (int row = 0; row < 60 * months; row++)
        text = arena_printf(test_arena(), "%s%02d/%02d/2024,s%d,%d\n", text, row / 3 % 20 + 1, row / 60 + 1,
                            row % 3, 100 + row % 7);
    scratch_text("sales.csv", text);
}

static void write_model(void)
{
    write_sales(2);
    scratch_text("model.yaml", "inputs:\n"
                               "  trend: {column: date, as: time, standardize: true}\n"
                               "  month: {column: date, as: month}\n"
                               "  sales: {standardize: true}\n"
                               "data: {train: {csv: sales.csv}, eval: {holdout: 0.25, latest: date}}\n"
                               "net:\n"
                               "  - {op: embedding, name: season, in: month, embedding_dim: 1}\n"
                               "  - {op: add, name: guess, in: [trend, season]}\n"
                               "  - {op: mse_loss, in: [guess, sales]}\n"
                               "train: {batch_size: 10, steps: 6}\n");
}

TestSuite(dates, .init = write_model, .timeout = 600);

Test(dates, new_rows_are_read_as_training_read_its_own)
{
    dfrun_ok("train model.yaml --out run");
    scratch_text("sales.csv", "");
    scratch_text("new.csv", "date\n03/04/2025\n");
    assert_contains(dfrun_ok("predict run --data new.csv --output month").out, "\n3\n");
    assert_contains(dfrun_ok("predict run --data new.csv --output month --set data.train.date_order=mdy").out,
                    "\n2\n");
    scratch_text("new.csv", "date\n03/04/2025\n03/14/2025\n");
    Ran later = dfrun_ok("predict run --data new.csv --output month --output trend");
    assert_contains(later.err, "has 2025-03-04, far outside the 2024-01-01 to 2024-02-10 of training");
    dfrun_fails(2, "gives 12 classes by itself", "check model.yaml --set inputs.month.classes=auto");
}

Test(dates, midnights_are_as_good_as_days)
{
    scratch_text("new.csv", "date\n2024-01-02\n");
    for (int hour = 0; hour < 2; hour++) {
        scratch_text(
            "sales.csv",
            label_printf("date,sales\n2024-01-01T%02d:00,1\n2024-01-02T00:00,2\n2024-01-03T00:00,3\n", hour)
                .text);
        dfrun_ok("train model.yaml --out run%d --set train.batch_size=2", hour);
        cr_assert_eq(strstr(dfrun_ok("predict run%d --data new.csv", hour).err, "taken for midnight") != NULL,
                     hour);
    }
}

Test(dates, further_training_keeps_their_order_unless_its_table_shows_another)
{
    dfrun_ok("train model.yaml --out run");
    scratch_text("new.csv", "date\n03/04/2025\n");
    scratch_text("sales.csv", "date,sales\n01/04/2025,1\n02/04/2025,2\n03/04/2025,3\n04/04/2025,4\n");
    assert_contains(dfrun_ok("train model.yaml --init run --out same --set train.batch_size=3").err,
                    "day first, as in training");
    assert_contains(dfrun_ok("predict same --data new.csv --output month").out, "month\n3\n");
    scratch_text("sales.csv", "date,sales\n04/11/2025,1\n04/12/2025,2\n04/13/2025,3\n04/14/2025,4\n");
    dfrun_ok("train model.yaml --init run --out other --set train.batch_size=3");
    assert_contains(dfrun_ok("predict other --data new.csv --output month").out, "month\n2\n");
}

Test(dates, the_latest_rows_are_held_out_on_every_rank_and_after_a_resume)
{
    const Json *data = json_member(parse_json(dfrun_ok("check model.yaml --json").out), "data");
    cr_assert_str_eq(json_as_text(json_member(json_member(data, "train"), "to")), "2024-02-10");
    cr_assert_str_eq(json_as_text(json_member(json_member(data, "eval"), "from")), "2024-02-11");
    dfrun_ok("train model.yaml --out run");
    dfrun_ok("train model.yaml --out ranks --ranks 2 --strategy data --stop-after 3");
    dfrun_ok("train model.yaml --out ranks --ranks 2 --strategy data --resume");
    assert_same_weights("run", "ranks", 1e-5);
    assert_same_records("run", "ranks", 1e-5);
}

Test(dates, a_table_may_grow_past_what_was_trained_on)
{
    dfrun_ok("train model.yaml --out run");
    dfrun_fails(3, REFUSAL, "eval run --set data.eval.holdout=0.5");
    dfrun_fails(3, "hold out 0.25 with `latest: date`", "train run --set data.eval.latest=null");
    write_sales(3);
    cr_assert_eq(number_at(parse_json(dfrun_ok("eval run --json").out), "samples"), 45);
    dfrun_ok("train run --out more");
}

Test(dates, groups_are_the_same_on_every_rank_and_weights_remember_them)
{
    const char *groups = "--set data.eval.latest=null --set data.eval.groups=shop";
    assert_contains(dfrun_ok("check model.yaml %s", groups).out, "held out by shop");
    dfrun_ok("train model.yaml --out run %s", groups);
    cr_assert_eq(number_at(parse_json(dfrun_ok("eval run --json").out), "samples"), 40);
    dfrun_ok("train model.yaml --out ranks %s --ranks 2 --strategy data --stop-after 3", groups);
    dfrun_ok("train model.yaml --out ranks %s --ranks 2 --strategy data --resume", groups);
    assert_same_weights("run", "ranks", 1e-5);
    assert_same_records("run", "ranks", 1e-5);
    dfrun_ok("train run --out more");
    dfrun_fails(3, REFUSAL, "eval model.yaml --weights run");
    dfrun_fails(2, "keep one", "check model.yaml --set data.eval.groups=shop");
}
