#include <criterion/criterion.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/random.h"
#include "base/text.h"
#include "data/dates/calendar.h"
#include "tests/cli/data_files.h"
#include "tests/cli/program.h"

TestSuite(init_forecast, .timeout = 600);

#define INIT "init forecast --data d.csv --target sales --horizon 7 "
#define BRIEFLY "--steps 30 --threads 1 --set train.early_stopping=null "

static void save(const char *name, Text *text)
{
    scratch_text(name, text_string(text));
    text_free(text);
}

static Label day_after_2024(int day)
{
    return format_time((double)(days_from_calendar((CalendarDay){2024, 1, 1}) + day) * SECONDS_PER_DAY,
                       TIME_IN_DAYS);
}

static void assert_beats_baseline(const char *metric, double ratio)
{
    const Json *scores = parse_json(dfrun_ok("train model.yaml --threads 1 --out r --json").out);
    double own = number_at(scores, metric),
           baseline = number_at(scores, label_printf("last_season_%s", metric).text);
    cr_assert_lt(own, ratio * baseline, "%g against %g", own, baseline);
}

Test(init_forecast, learns_growing_seasons_from_few_months)
{
    Text text = {0};
    text_printf(&text, "month;sales\n");
    for (int k = 0; k < 60; k++)
        text_printf(&text, "%d-%02d;%.0f\n", 2020 + k / 12, k % 12 + 1,
                    (1000 + 20 * k) * (1 + 0.3 * sin(k * M_PI / 6)) * (1 + 0.02 * random_normal(1, k)));
    save("d.csv", &text);
    const char *notes = dfrun_ok(INIT).err;
    assert_contains(notes, "the time is 'month', from 2020-01 to 2024-12 in steps of 1 month");
    assert_contains(notes, "a season is 12 months");
    assert_beats_baseline("mae", 0.6);
    assert_contains(dfrun_ok("predict r --data d.csv").out, "month,predicted_sales\n2025-01,");
}

Test(init_forecast, takes_days_without_a_sale_for_zeros)
{
    Text text = {0};
    text_printf(&text, "item,day,sales\n");
    for (int k = 0; k < 8 * 120; k++)
        if (random_uniform(1, k) < 0.1 + 0.05 * (k % 8))
            text_printf(&text, "%d,%s,%d\n", 100 + k % 8, day_after_2024(k / 8).text,
                        1 + (random_uniform(2, k) < 0.3));
    save("d.csv", &text);
    const char *notes = dfrun_ok(INIT).err;
    assert_contains(notes, "8 series, told apart by item");
    assert_contains(notes, "so those count as 0");
    assert_beats_baseline("rmse", 0.85);
}

Test(init_forecast, shows_its_baselines_in_the_curves_and_knows_when_a_constant_is_better)
{
    Text text = {0};
    text_printf(&text, "date,sales\n");
    for (int k = 0; k < 60; k++)
        if (k != 55)
            text_printf(&text, "%s,%.2f\n", day_after_2024(k).text, 100 + 10 * random_normal(3, k));
    save("d.csv", &text);
    dfrun_ok(INIT);
    assert_contains(dfrun_ok("train model.yaml --threads 1 --out r").err, " for the mean, ");
    assert_contains(dfrun_ok("eval r").out, "The net is no better than the baseline in: ");
    dfrun_ok("compare r r --to both.svg");
    for (int k = 0; k < 2; k++) {
        const char *svg = scratch_read(k ? "both.svg" : "r/curves.svg");
        assert_contains(svg, "dotted: last_season_mae ");
        cr_assert_null(strstr(svg, "\"bold\">last_season_mae"));
    }
}

Test(init_forecast, crosses_zero_only_if_training_did)
{
    for (int last = -40; last <= 5; last += 45) {
        Text text = {0};
        text_printf(&text, "date,sales\n");
        for (int k = 0; k < 100; k++)
            text_printf(&text, "%s,%.2f\n", day_after_2024(k).text,
                        last + 99 - k + 0.2 * random_normal(1, k));
        save("d.csv", &text);
        dfrun_ok(INIT "--to m%d.yaml", last);
        dfrun_ok("train m%d.yaml --threads 1 --steps 100 --out r%d", last, last);
        text_printf(&text, "date,sales\n");
        for (int k = 0; k < 30; k++)
            text_printf(&text, "%s,%d\n", day_after_2024(k).text, 30 - k);
        save("new.csv", &text);
        const char *rows = dfrun_ok("predict r%d --data new.csv", last).out;
        assert_contains(rows, last < 0 ? "2024-02-06,-" : "2024-02-06,0\n");
    }
}

/* Each item sells 1 to 5 pieces on one day in 25. */
Test(init_forecast, forecasts_the_sum_of_rare_sales)
{
    Text text = {0};
    text_printf(&text, "item,day,sales\n");
    double sold = 0, forecast = 0;
    for (int k = 0; k < 40 * 150; k++) {
        int pieces = random_uniform(1, k) < 0.04 ? 1 + (int)(5 * random_uniform(2, k)) : 0;
        sold += pieces;
        text_printf(&text, "i%d,%s,%d\n", k % 40, day_after_2024(k / 40).text, pieces);
    }
    save("d.csv", &text);
    dfrun_ok(INIT);
    dfrun_ok("train model.yaml --threads 1 --out r");
    for (const char *at = dfrun_ok("predict r --data d.csv").out; (at = strstr(at + 1, ",i"));)
        forecast += strtod(strchr(at + 1, ',') + 1, NULL);
    cr_assert_float_eq(forecast / 7 / (sold / 150), 1, 0.1, "%g for %g", forecast / 7, sold / 150);
}

Test(init_forecast, is_not_swamped_by_the_flat_history_of_a_large_series)
{
    Text text = {0};
    text_printf(&text, "date,shop,sales\n");
    for (int k = 0; k < 100; k++)
        text_printf(&text, "%s,small,%.4f\n%s,large,%d\n", day_after_2024(k).text,
                    0.01 * random_uniform(1, k), day_after_2024(k).text, k < 99 ? 1000000 : 1100000);
    save("d.csv", &text);
    dfrun_ok(INIT);
    cr_assert_lt(number_at(parse_json(dfrun_ok("train model.yaml --json " BRIEFLY).out), "loss"), 10);
}

/* Two keys, beside columns that tell some rows apart but are none. */
static void write_grid(const char *more_rows)
{
    Text text = {0};
    text_printf(&text, "id,holiday,region,store,item,date,sales\n");
    for (int k = 0; k < 12 * 40; k++)
        text_printf(&text, "%d,%d,%c,%d,%c,%s,%d\n", k, random_uniform(1, k) < 0.3, "NNSS"[k % 4], k % 4,
                    "abc"[k / 4 % 3], day_after_2024(k / 12).text, 10 + k % 11);
    text_printf(&text, "%s", more_rows);
    save("d.csv", &text);
}

Test(init_forecast, finds_the_fewest_keys)
{
    write_grid("");
    const char *notes = dfrun_ok(INIT).err;
    assert_contains(notes, "12 series, told apart by store, item");
    assert_contains(notes, "not used: id, holiday, region");
    write_grid("999,2,N,0,a,2024-01-02,5\n");
    dfrun_fails(3, "d.csv:482: error: the series '0, a' has a second row for 2024-01-02, as on line 14",
                INIT "--to b.yaml");
}

Test(init_forecast, says_what_it_cannot_forecast)
{
    static const char *const cases[][2] = {
        {"name,sales\na,1\nb,2\nc,4\n", "has no column of dates or times"},
        {"date,sales\n2024-01-01,1\n2024-01-02,lots\n", "d.csv:3: a forecast is of numbers"},
        {"date,sales\n2024-01-01,1\n2024-01-02,2\n2024-01-03,4\n", "too short to learn a forecast of 7 days"},
        {"year,quarter,sales\n2021,1,1\n2021,2,2\n2022,1,4\n2022,2,1\n2023,1,7\n2023,2,9\n",
         "times in two columns"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        scratch_text("d.csv", cases[k][0]);
        dfrun_fails(3, cases[k][1], INIT);
    }
    dfrun_fails(3, "did you mean 'quarter'", INIT "--series quater");
    dfrun_fails(2, "needs --horizon N", "init forecast --data d.csv --target sales");
    cr_assert_not(scratch_exists("model.yaml"));
    dfrun_ok("init forecast");
    dfrun_ok("check model.yaml --no-data");
}

/* The last 20 of its 100 days are held out, and their cells are multiplied by `factor`. */
static void write_history(double factor, bool is_reversed)
{
    Text text = {0};
    text_printf(&text, "date,shop,price,sales\n");
    for (int row = 0; row < 200; row++) {
        int k = is_reversed ? 199 - row : row;
        double scale = k / 2 >= 80 ? factor : 1;
        /* The gaps just before the holdout must not be filled from it. */
        bool is_gap = k == 158 || k == 159;
        text_printf(&text, "%s,%c,%s,%s\n", day_after_2024(k / 2).text, "ab"[k % 2],
                    is_gap ? "" : label_printf("%.3f", scale * random_uniform(1, k)).text,
                    is_gap ? ""
                           : label_printf("%.2f", scale * (50 + 9 * (k / 2 % 7) + random_normal(2, k))).text);
    }
    save("d.csv", &text);
}

Test(init_forecast, learns_nothing_from_held_out_values)
{
    write_history(1, false);
    assert_contains(dfrun_ok(INIT "--known price").err, "the times from 2024-03-21 on are held out");
    const char *model = scratch_read("model.yaml");
    dfrun_ok("train model.yaml --out a " BRIEFLY);
    write_history(-30, false);
    cr_assert_eq(remove(scratch_path("model.yaml")), 0);
    dfrun_ok(INIT "--known price");
    cr_assert_str_eq(scratch_read("model.yaml"), model);
    dfrun_ok("train model.yaml --out b " BRIEFLY);
    assert_same_weights("a", "b", 0);
    cr_assert_gt(number_at(last_record("b", "eval"), "mae"), 2 * number_at(last_record("a", "eval"), "mae"));
    dfrun_fails(3, "this holdout could have rows", "eval a");
}

Test(init_forecast, trains_alike_on_ranks_after_a_pause_and_in_any_order)
{
    write_history(1, false);
    dfrun_ok(INIT "--known price");
    dfrun_ok("train model.yaml --out a " BRIEFLY);
    dfrun_ok("train model.yaml --out ranks --strategy data --devices cpu:0,cpu:1 --ranks 2 " BRIEFLY);
    assert_same_run("a", "ranks", 1e-3);
    dfrun_ok("train model.yaml --out b --stop-after 11 " BRIEFLY);
    write_history(1, true);
    dfrun_ok("train model.yaml --out b --resume " BRIEFLY);
    assert_same_weights("a", "b", 0);
    dfrun_fails(3, "hold out 0.2 as that run did",
                "train model.yaml --out c --init a --set data.eval.holdout=0.4");
}
