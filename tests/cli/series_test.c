/* Windows over the series of a table, seen through models that only pass their inputs on. */
#include <criterion/criterion.h>
#include <math.h>

#include "tests/cli/program.h"

TestSuite(series, .timeout = 600);

static void write_repeater(const char *keys, const char *more_inputs)
{
    scratch_text("m.yaml", arena_printf(test_arena(),
                                        "inputs:\n"
                                        "  past: {column: y, steps: [-3, 0], season: 2}\n"
                                        "  guess: {column: y, steps: [1, 2], season: 2}\n"
                                        "  y: {steps: [1, 2], missing: 0}\n"
                                        "  gaps: {column: y, steps: [1, 2], as: missing}\n"
                                        "%s"
                                        "data: {train: {csv: d.csv, time: t%s}}\n"
                                        "net:\n"
                                        "  - {op: formula, name: counted, value: 1 - gaps}\n"
                                        "  - {op: formula, name: unused, value: 0 * past}\n"
                                        "  - {op: sum, name: nothing, dim: 1, keepdim: true}\n"
                                        "  - {op: formula, name: prediction, value: guess + nothing}\n"
                                        "  - {op: mae, in: [prediction, y, counted]}\n"
                                        "  - {op: r2, in: [prediction, y, counted]}\n"
                                        "outputs: [prediction]\n",
                                        more_inputs, keys));
}

/* `times` are parted by '|'. */
static void write_times(const char *name, const char *times)
{
    const char *text = "y,t\n1,";
    for (; *times; times++)
        text = *times == '|' ? arena_printf(test_arena(), "%s\n1,", text)
                             : arena_printf(test_arena(), "%s%c", text, *times);
    scratch_text(name, text);
}

Test(series, go_on_at_their_frequency)
{
    static const char *const cases[][3] = {
        {"2024-02-26|2024-02-28|2024-02-27", "2024-02-29", "2024-03-01"},
        {"2024-12-31 23:00|2024-12-31 23:15|2024-12-31 23:45", "2025-01-01 00:00", "2025-01-01 00:15"},
        {"2024-01-01T10:00:02|2024-01-01T10:09:59|2024-01-01T10:20:01|2024-01-01T10:30:00",
         "2024-01-01T10:40:00", "2024-01-01T10:50:00"},
        {"2024-10-27T01:00+02:00|2024-10-27T02:00+02:00|2024-10-27T02:00+01:00", "2024-10-27T03:00+01:00",
         "2024-10-27T04:00+01:00"},
        {"2024-03-30T00:00+01:00|2024-03-31T00:00+01:00|2024-04-01T00:00+02:00", "2024-04-02T00:00+02:00",
         "2024-04-03T00:00+02:00"},
        {"2024-01-05|2024-01-08|2024-01-09|2024-01-12|2024-01-15|2024-01-18", "2024-01-19", "2024-01-22"},
        {"1969-12-12|1969-12-15|1969-12-16|1969-12-19|1969-12-22|1969-12-25", "1969-12-26", "1969-12-29"},
        {"2024-01-05|2024-01-12|2024-01-18|2024-01-26|2024-02-02", "2024-02-09", "2024-02-16"},
        {"2024-01-01|2024-01-29|2024-02-26", "2024-03-25", "2024-04-22"},
        {"2023-11-30|2023-12-31|2024-01-31", "2024-02-29", "2024-03-31"},
        {"2023-12-29|2024-01-31|2024-02-29|2024-03-28", "2024-04-30", "2024-05-31"},
        {"2024-04-30|2024-05-31|2024-06-28|2024-07-31", "2024-08-30", "2024-09-30"},
        {"2024-03-01|2024-04-01|2024-05-01|2024-06-03", "2024-07-01", "2024-08-01"},
        {"2024-02-01|2024-03-01|2024-04-01|2024-05-01", "2024-06-01", "2024-07-01"},
        {"15.06.2023|15.07.2023|15.08.2023", "2023-09-15", "2023-10-15"},
        {"Oct 2023|Nov 2023|Dec 2023", "2024-01", "2024-02"},
        {"2023 Q2|2023 Q3|2023 Q4", "2024-Q1", "2024-Q2"},
        {"2021-03-01|2022-03-01|2023-03-01", "2024-03-01", "2025-03-01"},
        {"1990|1995|2005", "2010", "2015"},
        {"0|10|30", "40", "50"},
    };
    write_repeater("", "");
    for (int k = 0; k < COUNT_OF(cases); k++) {
        write_times("d.csv", cases[k][0]);
        cr_assert_str_eq(dfrun_ok("predict m.yaml --data d.csv").out,
                         arena_printf(test_arena(), "t,predicted_y\n%s,1\n%s,1\n", cases[k][1], cases[k][2]));
    }
}

Test(series, refuse_times_that_fit_no_step)
{
    static const char *const cases[][2] = {
        {"2024-01-05|2024-01-08|2024-01-05",
         "new.csv:4: error: the series has a second row for 2024-01-05, as on line 2"},
        {"2024-01-05 08:00|2024-01-05 09:00", "a second row in the step of 2024-01-05 08:00"},
        {"2024-01-05|2024-01-06", "2024-01-06 is on a weekend"},
        {"2024-01-05||2024-01-08", "new.csv:3: error: column 't' has no time"},
        {"2024-01-01|2024-01-08|2024-01-15|2024-01-22|2024-01-29", "at least 5 business days apart"},
    };
    write_repeater("", "");
    write_times("d.csv", "2024-01-05|2024-01-08|2024-01-09|2024-01-12|2024-01-15");
    for (int k = 0; k < COUNT_OF(cases); k++) {
        write_times("new.csv", cases[k][0]);
        dfrun_fails(3, cases[k][1], "predict m.yaml --data new.csv");
    }
    const char *half_months = "2024-01-01|2024-01-15";
    for (int month = 2; month <= 12; month++)
        half_months = arena_printf(test_arena(), "%s|2024-%02d-01|2024-%02d-15", half_months, month, month);
    write_times("d.csv", half_months);
    dfrun_fails(3, "have drifted from steps of", "predict m.yaml --data d.csv");
    write_times("d.csv", "2024-01-05 08:00|2024-01-05 09:00|2024-01-05 10:00");
    write_times("new.csv", "2024-01-05 08:00|2024-01-05 09:30");
    dfrun_fails(3, "but its steps are 1 hour apart", "predict m.yaml --data new.csv");
    dfrun_fails(2, "'frequency' cannot be 'often'",
                "predict m.yaml --data d.csv --set data.train.frequency=often");
}

static const char uneven[] =
    "t,k,y,region\n"
    "8,gappy,18,east\n9,gappy,,east\n5,gappy,15,east\n6,gappy,16,east\n10,gappy,20,east\n"
    "10,young,7,west\n"
    "6,late,1,x\n7,late,2,x\n8,late,3,x\n9,late,4,x\n"
    "1,ended,5,x\n2,ended,6,x\n"
    "10,empty,,x\n";

Test(series, fill_their_gaps_from_the_past)
{
    write_repeater(", series: k", "");
    scratch_text("d.csv", uneven);
    cr_assert_str_eq(dfrun_ok("predict m.yaml --data d.csv --output past").out,
                     "t,k,past_0,past_1,past_2,past_3\n"
                     "2,ended,5,6,5,6\n10,gappy,15,18,15,20\n10,late,2,3,4,3\n10,young,7,7,7,7\n");
    Ran ran = dfrun_ok("predict m.yaml --data d.csv --keep region");
    cr_assert_str_eq(ran.out,
                     "t,k,region,predicted_y\n3,ended,x,5\n4,ended,x,6\n11,gappy,east,15\n12,gappy,east,20\n"
                     "11,late,x,4\n12,late,x,3\n11,young,,7\n12,young,,7\n");
    assert_contains(ran.err, "2 steps have no value (the first is 7 of the series 'gappy')");
    assert_contains(ran.err, "the series 'empty': no value to start from");
    assert_contains(ran.err, "the series 'ended': no value for too long");
    assert_contains(dfrun_ok("predict m.yaml --data d.csv --output past --set data.train.absent=zero").out,
                    "10,ended,0,0,0,0\n10,gappy,0,18,0,20\n10,late,2,3,4,0\n");
}

Test(series, survive_a_mistyped_year)
{
    write_repeater("", "");
    write_times("d.csv", "2024-01-01 00:00:00|2024-01-01 00:00:01|2024-01-01 00:00:02|2204-01-01 00:00:03");
    assert_contains(dfrun_ok("predict m.yaml --data d.csv --set inputs.past.steps=[-9,0]").err,
                    "check the last times");
    dfrun_fails(3, "which ends at 2204-01-01 00:00:03",
                "predict m.yaml --data d.csv --set data.train.absent=zero");
}

Test(series, hold_out_the_latest_times_and_score_no_gap)
{
    write_repeater("", "");
    scratch_text("d.csv", "t,y\n1,1\n2,2\n3,3\n4,4\n5,6\n6,8\n8,16\n9,17\n");
    const char *holdout = "--set data.eval.holdout=0.375";
    cr_assert_str_eq(dfrun_ok("predict m.yaml --keep y %s", holdout).out,
                     "t,last_known,y,predicted_y\n6,5,8,4\n7,5,,6\n7,6,,6\n8,6,16,8\n8,7,16,8\n9,7,17,6\n");
    cr_assert_float_eq(number_at(parse_json(dfrun_ok("eval m.yaml --json %s", holdout).out), "mae"),
                       (4 + 8 + 8 + 11) / 4.0, 1e-6);
    /* The median of 8, 16, 16 and 17. */
    const Json *baselines =
        json_member(parse_json(dfrun_ok("eval m.yaml --json %s", holdout).out), "baselines");
    cr_assert_float_eq(number_at(json_member(baselines, "mae"), "score"), (8 + 1) / 4.0, 1e-6);
    /* Only what training has not seen counts: here one window, which guesses 16 and 17. */
    scratch_text("new.csv", "t,y\n5,6\n6,8\n8,16\n9,17\n10,18\n11,22\n");
    Ran ran = dfrun_ok("eval m.yaml --json --data new.csv");
    assert_contains(ran.err, "only what comes after 9 is scored");
    cr_assert_float_eq(number_at(parse_json(ran.out), "r2"), 1 - (4 + 25) / 8.0, 1e-6);
    assert_contains(dfrun_ok("eval m.yaml --data d.csv").err, "has nothing after 9, where training stopped");
}

static const char regression[] = "inputs:\n"
                                 "  past: {columns: [y, x], steps: [-1, 0], standardize: true}\n"
                                 "  plan: {column: x, steps: [1, 1]}\n"
                                 "  y: {steps: [1, 1]}\n"
                                 "data: {train: {csv: d.csv, time: t}}\n"
                                 "net:\n"
                                 "  - {op: flatten, in: past}\n"
                                 "  - {op: concat, in: [flatten, plan]}\n"
                                 "  - {op: linear, name: prediction, out_features: 1}\n"
                                 "  - {op: mse_loss, in: [prediction, y]}\n"
                                 "train: {batch_size: 1}\n";

Test(series, fill_nothing_unless_the_model_says_how)
{
    scratch_text("m.yaml", regression);
    scratch_text("d.csv", "t,y,x\n1,1,0\n2,2,1\n3,3,0\n4,4,1\n6,6,0\n7,7,1\n8,8,0\n");
    dfrun_fails(3, "the series has no 'y' for 5; fill that in, or give input 'past'", "check m.yaml");
    const char *drop =
        "--set inputs.past.missing=drop --set inputs.plan.missing=drop --set inputs.y.missing=drop";
    const Json *data = json_member(parse_json(dfrun_ok("check m.yaml --json %s", drop).out), "data");
    cr_assert_eq(number_at(json_member(data, "train"), "rows"), 3);
    dfrun_ok("train m.yaml --out r %s", drop);
    dfrun_fails(3, "the forecast needs 'x' for the next 1 step; add rows", "predict r --data d.csv");
    scratch_text("new.csv", "t,y,x\n7,7,1\n8,8,0\n9,,1\n");
    assert_contains(dfrun_ok("predict r --data new.csv").out, "t,predicted_y\n9,");
    scratch_text("cents.csv", "t,y,x\n7,7,1\n8,8,100\n9,,1\n");
    assert_contains(dfrun_ok("predict r --data cents.csv").err, "column 'x' has 100, far outside the 0 to 1");
    dfrun_fails(3, "was trained on steps of 1 step",
                "predict r --data new.csv --set 'data.train.frequency=2 steps'");
}

Test(series, refuse_a_model_that_cannot_forecast)
{
    static const char *const cases[][2] = {
        {"inputs.plan.column=y", "input 'plan' would show the net the future of 'y'"},
        {"inputs.plan.as=time", "only 't' is read as a time"},
        {"data.train.time=null", "add 'time: COLUMN' beside 'csv'"},
        {"inputs.y.steps=[2,1]", "'steps' is [FIRST, LAST]"},
        {"inputs.y.steps=[0.5,1]", "'steps' is [FIRST, LAST]"},
        {"inputs.y.shape=[1]", "follows from its 'steps'"},
        {"inputs.z={season: 2}", "needs 'steps'"},
    };
    scratch_text("m.yaml", regression);
    scratch_text("d.csv", "t,y,x\n1,1,0\n2,2,1\n3,3,0\n");
    for (int k = 0; k < COUNT_OF(cases); k++)
        dfrun_fails(2, cases[k][1], "check m.yaml --set '%s'", cases[k][0]);
    dfrun_fails(3, "no window before its holdout", "check m.yaml --set data.eval.holdout=0.3");
}

Test(series, classify_each_step_by_its_window)
{
    scratch_text(
        "m.yaml",
        "inputs: {x: {steps: [-1, 0]}, state: {classes: auto}}\n"
        "data: {train: {csv: d.csv, time: t}, eval: {holdout: 0.25}}\n"
        "net: [{op: linear, name: logits, out_features: 2}, {op: cross_entropy, in: [logits, state]}]\n"
        "train: {batch_size: 5, steps: 60, optimizer: {lr: 0.1}}\n");
    scratch_text("d.csv",
                 "t,x,state\n1,0,up\n2,1,up\n3,0,down\n4,2,up\n5,1,down\n6,2,up\n7,0,down\n8,1,up\n");
    dfrun_ok("train m.yaml --out r");
    scratch_text("new.csv", "t,x\n2,0\n1,2\n3,2\n");
    const char *rows = dfrun_ok("predict r --data new.csv").out;
    assert_contains(rows, "t,predicted_state,p_down,p_up\n1,,,\n2,down,");
    assert_contains(rows, "\n3,up,");
}
