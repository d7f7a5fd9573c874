/* The models that `init table` writes: what they read, and that their answers are right on average. */
#include <criterion/criterion.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "data/dates/calendar.h"
#include "tests/cli/program.h"

TestSuite(init_table, .timeout = 300);

/* `a` and `b` are standard normal. */
typedef Label RowMaker(int row, double a, double b);

static void write_rows(const char *header, int rows, RowMaker *make)
{
    Text text = {0};
    text_printf(&text, "%s\n", header);
    for (int row = 0; row < rows; row++)
        text_printf(&text, "%s\n", make(row, random_normal(1, row), random_normal(2, row)).text);
    scratch_text("t.csv", text_string(&text));
    text_free(&text);
}

/* Gives its notes. */
static const char *init_anew(const char *flags)
{
    remove(scratch_path("model.yaml"));
    return dfrun_ok("init table --data t.csv %s", flags).err;
}

static double last_cell(const char *line, size_t length)
{
    return strtod((const char *)memrchr(line, ',', length) + 1, NULL);
}

static double sum_last_column(const char *table)
{
    double sum = 0;
    for (const char *line = strchr(table, '\n') + 1; *line; line = strchr(line, '\n') + 1)
        sum += last_cell(line, strcspn(line, "\n"));
    return sum;
}

static void assert_predictions_add_up(double tolerance)
{
    init_anew("--target y");
    dfrun_ok("train model.yaml --out run --threads 1");
    const char *predictions = dfrun_ok("predict model.yaml --weights run --data t.csv --keep a").out;
    cr_assert_null(strstr(predictions, ",-"));
    double ratio = sum_last_column(predictions) / sum_last_column(scratch_read("t.csv"));
    cr_assert_float_eq(ratio, 1, tolerance, "they add up to %.2f of the truth", ratio);
}

static Label claim(int row, double a, double b)
{
    bool is_claimed = random_uniform(3, row) < 1 / (1 + exp(1 - a));
    return label_printf("%.3f,%.2f", a, is_claimed * exp(7 + 0.7 * b));
}

Test(init_table, amounts_that_are_often_zero_are_predicted_without_bias)
{
    write_rows("a,y", 2000, claim);
    assert_predictions_add_up(0.15);
}

Test(init_table, a_value_far_outside_gives_no_absurd_amount)
{
    write_rows("a,if", 1000, claim); /* a name that a formula could not use */
    init_anew("--target if");
    dfrun_ok("train model.yaml --out run --threads 1");
    scratch_text("far.csv", "a\n1e6\n");
    Ran far = dfrun_ok("predict run --data far.csv --keep a");
    double mean = sum_last_column(scratch_read("t.csv")) / 1000, amount = sum_last_column(far.out);
    cr_assert(amount > mean && amount < 30 * mean, "%g", amount);
    assert_contains(far.err, "far outside");
}

static Label fraud(int row, double a, double b)
{
    (void)b;
    return label_printf("%.3f,%d", a, random_uniform(3, row) < 1 / (1 + exp(5 - 1.5 * a)));
}

Test(init_table, rare_events_get_their_true_odds)
{
    write_rows("a,y", 4000, fraud);
    assert_predictions_add_up(0.3);
}

static Label patient(int row, double a, double b)
{
    return label_printf("%d,%d,%" PRId64 ",%.0f,%.0f,%d,%s", 10000 + 13 * row + row % 7, row * 131 % 400,
                        4000000000 + (int64_t)random_below(4, row, 5000000000), 50 + 10 * a, 3e4 * exp(b),
                        2000 + row / 20, a + b > 0 ? "ill" : "well");
}

Test(init_table, ids_are_found_by_their_values)
{
    write_rows("record,ticket,phone,age,paid,year,state", 400, patient);
    const char *notes = init_anew("--target state");
    assert_contains(notes, "left out 'record': it counts up or down");
    assert_contains(notes, "left out 'ticket': each row has a number of its own");
    assert_contains(notes, "column 'phone' is used, though no two rows share a number");
    assert_contains(scratch_read("model.yaml"), "&numbers [phone, age, year]");
    assert_contains(scratch_read("model.yaml"), "&amounts [paid]");
    cr_assert_null(strstr(notes, "warning"), "%s", notes);
}

static Label passenger(int row, double a, double b)
{
    return label_printf("%d,%.0f,%.2f", 1 + row * 5 % 12, 200 + 50 * a, b);
}

Test(init_table, a_shuffled_range_is_ids_at_any_size_and_a_name_drops_no_column)
{
    write_rows("number,pipe ID,y", 12, passenger);
    assert_contains(init_anew("--target y"), "left out 'number'");
    assert_contains(scratch_read("model.yaml"), "&numbers [\"pipe ID\"]");
}

static Label car(int row, double a, double b)
{
    return label_printf("%d,%.2f,%.2f", 600 * (row / 2) + row % 2 * (1 + row % 50), a, b - row / 30.0);
}

Test(init_table, a_measurement_that_the_table_is_sorted_by_stays)
{
    write_rows("mileage,a,y", 300, car);
    init_anew("--target y");
    assert_contains(scratch_read("model.yaml"), "&numbers [mileage, a]");
}

static Label visits(int row, double a, double b)
{
    (void)b;
    int count = 0;
    for (double time = 0; (time -= log(1.0 - random_uniform(10 + count, row))) < exp(0.4 * a);)
        count++;
    return label_printf("%.3f,%d", a, count);
}

static Label digit(int row, double a, double b)
{
    (void)b;
    return label_printf("%.3f,%d", a, row % 200 ? row % 9 : 9);
}

Test(init_table, counts_are_amounts_and_codes_are_classes)
{
    write_rows("a,y", 1000, visits);
    assert_contains(init_anew("--target y"), "the task is to regress");
    assert_predictions_add_up(0.1);
    write_rows("a,y", 1000, digit);
    assert_contains(init_anew("--target y"), "the task is to classify");
}

static Label house(int row, double a, double b)
{
    double price = 300 + 40 * a + 30 * b;
    return label_printf("%.1f,%.2f,%s,%.1f,%s", 280 + 40 * a, price * 0.19, row % 3 ? "town" : "village",
                        price, price > 300 ? "dear" : "cheap");
}

Test(init_table, a_column_that_gives_the_target_away_is_named_and_a_similar_name_is_kept)
{
    write_rows("price_last_year,tax,place,price,band", 300, house);
    static const char *const targets[] = {"--target price", "--target band"};
    for (int k = 0; k < COUNT_OF(targets); k++) {
        const char *notes = init_anew(targets[k]);
        assert_contains(notes, "column 'tax' alone gives");
        cr_assert(!strstr(notes, "price_last_year") && !strstr(notes, "place"), "%s", notes);
        assert_contains(scratch_read("model.yaml"), "&numbers [price_last_year, tax");
    }
}

static Label review(int row, double a, double b)
{
    return label_printf("%.2f,%s,%d,%.0f", a, row % 2 ? "film" : "book", 1 + row % 5, 50 + 10 * b);
}

Test(init_table, the_task_is_chosen_aloud_or_given)
{
    write_rows("a,kind,stars,age", 400, review);
    assert_contains(init_anew("--target stars"), "the task is to classify");
    assert_contains(scratch_read("model.yaml"), "cross_entropy");
    assert_contains(init_anew("--target stars --task regress"), "the task is to regress");
    assert_contains(scratch_read("model.yaml"), "mse_loss");
    assert_contains(init_anew("--target age"), "give --task classify");
    assert_contains(init_anew("--target age --task classify"), "the task is to classify");
    assert_contains(scratch_read("model.yaml"), "age: {classes: auto");
    dfrun_fails(3, "t.csv:2: column 'kind' must hold numbers",
                "init table --data t.csv --target kind --task regress --to m.yaml");
    dfrun_fails(3, "--task regress", "init table --data t.csv --target a --task classify --to m.yaml");
    dfrun_fails(2, "give classify or regress", "init table --task rank --to m.yaml");
    dfrun_fails(2, "--task belongs to", "init text --task regress --to m.yaml");
    dfrun_ok("init table --task regress --to m.yaml");
    assert_contains(scratch_read("m.yaml"), "mse_loss");
}

static Label visit(int row, double a, double b)
{
    static const char *const regions[] = {"NA", "EU", "AS", ""};
    return label_printf("%.2f,\"%d,%d\",%s,%s,%s,%s", a, 1 + row % 2, 12 - row % 3,
                        row % 4 == 3 ? "late" : "", row % 5 ? "Yes" : "yes",
                        row == 7 ? "inf" : label_printf("%.2f", b).text, regions[row % 4]);
}

Test(init_table, odd_cells_are_read_right_or_refused)
{
    write_rows("a,tags,remark,agreed,ratio,region", 100, visit);
    const char *notes = init_anew("--target region");
    assert_contains(notes, "left out 'remark': it is empty in every row that has a target");
    assert_contains(notes, "left out 'agreed': it has only one value");
    assert_contains(scratch_read("model.yaml"), "tags: {classes: auto");
    dfrun_ok("train model.yaml --steps 1 --out run");
    assert_contains(dfrun_ok("predict model.yaml --weights run").out, "p_AS,p_EU,p_NA\n");
    dfrun_fails(3, "t.csv:9: error: column 'ratio' has 'inf'",
                "init table --data t.csv --target a --to m.yaml");
}

static Label grade(int row, double a, double b)
{
    (void)b;
    static const char *const grades[] = {"good", "NA", "poor"};
    return label_printf("%.2f,%s", a, grades[row % 3]);
}

Test(init_table, a_frequent_na_is_a_gap_only_if_other_columns_have_it)
{
    write_rows("a,y", 60, grade);
    dfrun_fails(3, "has NA in 20 rows, which may be a class or a gap", "init table --data t.csv");
    scratch_text("t.csv", arena_printf(test_arena(), "%sNA,good\n", scratch_read("t.csv")));
    assert_contains(init_anew(""), "leaves out the 20 rows without 'y'");
}

Test(init_table, a_target_that_matches_a_cell_makes_no_header)
{
    write_rows("0.25,1", 4000, fraud);
    dfrun_fails(3, "looks like a sample", "init table --data t.csv --target 1");
}

static Label spaced(int row, double a, double b)
{
    return label_printf("\"%d\" %.2f %.2f", row + 1, a, b);
}

Test(init_table, the_default_table_of_r_needs_only_its_delimiter)
{
    write_rows("\"a\" \"y\"", 60, spaced);
    dfrun_fails(3, "--delimiter space", "init table --data t.csv");
    init_anew("--delimiter space");
    assert_contains(scratch_read("model.yaml"), "&numbers [a]");
}

static Label vast(int row, double a, double b)
{
    return label_printf("%.2fe%d,%.2f", a, row == 20 ? 60 : 0, b);
}

Test(init_table, a_model_that_check_would_refuse_is_not_written)
{
    write_rows("a,y", 50, vast);
    const char *message = dfrun_fails(3, "t.csv:22:", "init table --data t.csv --target y").err;
    assert_contains(message, "correct it\n");
    assert_contains(message, "model.yaml is not written");
    cr_assert_not(scratch_exists("model.yaml"));
}

Test(init_table, no_model_passes_for_a_file_of_a_run)
{
    write_rows("a,y", 50, visits);
    init_anew("--target y");
    dfrun_ok("train model.yaml --steps 1 --out run");
    dfrun_fails(2, "would pass for a file of the run", "init table --to run/model.resolved.yaml");
    cr_assert_not(scratch_exists("run/model.resolved.yaml"));
    dfrun_ok("init table --to run/other.yaml");
    dfrun_ok("init table --to model.resolved.yaml");
}

static void train_briefly(int epochs)
{
    dfrun_ok("train model.yaml --out run --force --threads 1 --epochs %d --set width=32", epochs);
}

static double predict_one(const char *header, const char *row)
{
    scratch_text("one.csv", label_printf("%s\n%s\n", header, row).text);
    return sum_last_column(
        dfrun_ok("predict run --data one.csv --keep %.*s", (int)strcspn(header, ","), header).out);
}

static Label parcel(int row, double a, double b)
{
    int depot = (int)random_below(5, row, 30), stops = (int)random_below(6, row, 12);
    double time = 2 * random_normal(7, depot) + (stops > 5) + 0.3 * b;
    return label_printf("%d,%d,%d,%d,%.0f,%d,%.2f", 1 + depot, 10000 + (int)random_below(8, row % 23, 90000),
                        stops, 99 + 50 * (row % 17), 40 + 10 * a, 2001 + row % 19, time + (row % 19 % 2));
}

Test(init_table, codes_are_told_from_counts_and_measurements_by_their_values)
{
    write_rows("p,q,stops,price,age,year,y", 1500, parcel);
    const char *notes = init_anew("--target y");
    assert_contains(notes, "'p' is taken for codes, since the target differs");
    assert_contains(notes, "'q' is taken for codes, since a few scattered");
    assert_contains(scratch_read("model.yaml"), "&numbers [stops, price, age, year]");
}

static Label stripe(int row, double a, double b)
{
    (void)a;
    double x = random_uniform(3, row);
    return label_printf("%.4f,%.2f,%s", x, b, (int)(8 * x) % 2 ? "odd" : "even");
}

Test(init_table, thresholds_are_learned)
{
    write_rows("x,noise,y", 800, stripe);
    init_anew("--target y");
    dfrun_ok(
        "train model.yaml --threads 1 --epochs 15 --set width=32 --expect accuracy>=0.9 --expect auc>=0.9 "
        "--expect f1>=0.9");
}

static Label complaint(int row, double a, double b)
{
    bool is_rude = row % 2, is_gap = row / 2 % 2;
    return label_printf("order %d was %s I think,%s,Ann Lee%d,%.2f", row, is_rude ? "RUDE" : "kind",
                        is_gap ? "" : label_printf("%.2f", a).text, row, 4 * is_rude + 2 * is_gap + 0.1 * b);
}

Test(init_table, words_and_gaps_count)
{
    write_rows("note,a,name,y", 400, complaint);
    assert_contains(init_anew("--target y"), "left out 'name'");
    Ran checked = dfrun_ok("check model.yaml");
    const char *told = strstr(checked.err, "200 empty cells");
    cr_assert(told && !strstr(told + 1, "200 empty cells"), "%s", checked.err);
    assert_contains(checked.out, " 200\n");
    train_briefly(15);
    cr_assert_float_eq(predict_one("note,a", "order 7000 was kind I think,0"), 0, 0.7);
    cr_assert_float_eq(predict_one("note,a", "order 7000 was kind I think,"), 2, 0.7);
    cr_assert_float_eq(predict_one("note,a", "order 7000 was rude I think,0"), 4, 0.7);
}

static Label vote(int row, double a, double b)
{
    (void)b;
    return label_printf("%.2f,%d,%d.5", a, row % 2 ? 9 : 1, row % 2 * 10);
}

Test(init_table, weights_count_in_training_only_and_bad_ones_are_refused)
{
    write_rows("a,w,y", 300, vote);
    init_anew("--target y --weight W");
    train_briefly(15);
    cr_assert_float_eq(predict_one("a", "0"), 9.5, 1.5);
    const char *rows = scratch_read("t.csv");
    static const struct {
        const char *row, *message;
    } bad[] = {
        {"1,-2,3", "t.csv:302: error: column 'w' has -2, but a row's weight cannot be negative"},
        {"1,high,3", "t.csv:302: column 'w' has 'high'"},
        {"1,,3", "is empty in 1 row"},
        {"1,inf,3", "'inf'"},
    };
    for (int k = 0; k < COUNT_OF(bad); k++) {
        scratch_text("t.csv", arena_printf(test_arena(), "%s%s\n", rows, bad[k].row));
        dfrun_fails(3, bad[k].message, "init table --data t.csv --weight w --to m.yaml");
        dfrun_fails(3, "t.csv:302:", "train model.yaml --steps 1");
    }
    dfrun_fails(2, "--weight names the target", "init table --data t.csv --weight y --to m.yaml");
    dfrun_fails(3, "has no column 'size'", "init table --data t.csv --weight size --to m.yaml");
}

/* Days from Monday, 2024-01-01. */
static Label date_of(int day)
{
    return format_time((19723.0 + day) * SECONDS_PER_DAY, TIME_IN_DAYS);
}

static Label sale(int row, double a, double b)
{
    (void)a;
    int day = row / 3;
    return label_printf("%s,s%d,%.1f", date_of(day).text, row % 3, 100 + 0.5 * day + 30 * (day % 7 > 4) + b);
}

Test(init_table, a_trend_reaches_into_the_future_but_not_for_ever)
{
    write_rows("date,shop,y", 600, sale);
    const char *notes = init_anew("--target y");
    assert_contains(notes, "the latest rows by 'date' are held out");
    assert_contains(notes, "too short to tell the trend along 'date' from a season");
    cr_assert_null(strstr(scratch_read("model.yaml"), "time_of_year"));
    train_briefly(40);
    cr_assert_float_eq(predict_one("date,shop", label_printf("%s,s1", date_of(280).text).text), 240, 15);
    cr_assert_float_eq(predict_one("date,shop", label_printf("%s,s1", date_of(285).text).text), 272, 15);
    cr_assert_lt(predict_one("date,shop", "2204-01-01,s1"), 400);
    dfrun_ok(
        "train model.yaml --out run --force --threads 1 --steps 300 --set width=32 --set extrapolate=false "
        "--set data.eval=null --set train.early_stopping=null");
    cr_assert_float_eq(predict_one("date,shop", label_printf("%s,s1", date_of(280).text).text), 200, 10);
    cr_assert_null(strstr(init_anew("--target y --at-random"), "held out"));
    cr_assert_null(strstr(scratch_read("model.yaml"), "latest"));
    dfrun_fails(3, "neither dates nor numbers", "init table --data t.csv --latest shop --to m.yaml");
    scratch_text("t.csv", arena_printf(test_arena(), "%s,s1,100\n", scratch_read("t.csv")));
    assert_contains(init_anew("--target y"), "'date' has no date in 1 of them");
    write_rows("date,shop,y", 2400, sale);
    init_anew("--target y");
    assert_contains(scratch_read("model.yaml"), "as: time_of_year");
}

static Label plateau(int row, double a, double b)
{
    (void)a;
    return label_printf("%s,%.1f", date_of(row).text, fmin(row, 100) + b);
}

Test(init_table, a_trend_that_has_ended_is_not_carried_on)
{
    write_rows("date,y", 300, plateau);
    assert_contains(init_anew("--target y"), "later rows get the last level");
    train_briefly(40);
    cr_assert_float_eq(predict_one("date", date_of(500).text), 100, 12);
}

static Label temperature(int row, double a, double b)
{
    (void)a;
    return label_printf("%s,%.1f", date_of(row).text, 10 + 10 * sin(2 * M_PI * row / 365) + b);
}

Test(init_table, a_single_year_of_seasons_is_no_trend)
{
    write_rows("date,y", 400, temperature);
    assert_contains(init_anew("--target y"), "seasons and no trend");
    train_briefly(30);
    cr_assert_float_eq(predict_one("date", date_of(456).text), 20, 3);
    cr_assert_float_eq(predict_one("date", date_of(639).text), 0, 3);
}

Test(init_table, a_trend_that_has_turned_is_not_carried_on_though_a_target_is_an_error_cell)
{
    write_rows("date,y", 270, temperature);
    scratch_text("t.csv",
                 arena_printf(test_arena(), "%s%s,#DIV/0!\n", scratch_read("t.csv"), date_of(269).text));
    const char *notes = init_anew("--target y");
    assert_contains(notes, "leaves out the 1 row without 'y'");
    assert_contains(notes, "later rows get the last level");
    assert_contains(scratch_read("model.yaml"), "extrapolate: false");
}

static Label idle(int row, double a, double b)
{
    return label_printf("0,0,0,0,0,%.2f,%.2f,%s", a, b, row % 2 ? "deep" : "shallow");
}

Test(init_table, many_columns_that_are_left_out_get_one_note_and_a_column_may_be_named_as_a_var)
{
    write_rows("c,d,e,f,g,a,width,depth", 50, idle);
    const char *notes = init_anew("--target depth");
    assert_contains(notes, "left out 'c' and 4 more like it: it has only one value");
    cr_assert_null(strstr(notes, "'g'"));
    assert_contains(scratch_read("model.yaml"), "'g': it has only one value");
}

static Label month_start(int row, double a, double b)
{
    (void)a;
    return label_printf("%02d/%02d/2020,%.2f", 1 + row % 12, 1 + row / 12, b);
}

Test(init_table, dates_that_read_two_ways_need_their_order)
{
    write_rows("date,y", 144, month_start);
    dfrun_fails(3, "--date-order dmy", "init table --data t.csv --target y");
    dfrun_fails(2, "give dmy, mdy or ymd", "init table --data t.csv --date-order european");
    init_anew("--target y --date-order dmy");
    assert_contains(scratch_read("model.yaml"), "date_order: dmy");
}

static Label checkup(int row, double a, double b)
{
    (void)b;
    int person = row / 4;
    return label_printf("%d,%d,%.2f,%.2f", 1 + person, 20 + (int)random_below(3, person, 12), a,
                        3 * random_normal(4, person) + a);
}

static Label shuffled_checkup(int row, double a, double b)
{
    int person = row % 100;
    return label_printf("P%d,%.2f,%.2f,%s", person, a, b, person % 3 ? "well" : "ill");
}

static Label state_in_year(int row, double a, double b)
{
    return label_printf("S%d,%d,%.2f,%.2f", row / 8, 2000 + row % 8, a, b);
}

static Label sorted_by_age(int row, double a, double b)
{
    return label_printf("%d,%d,%.2f,%.2f", 20 + row / 8, (20 + row / 8) / 10, a, b + row / 100.0);
}

Test(init_table, whole_groups_are_held_out_where_rows_belong_together)
{
    write_rows("pt,age,a,y", 400, checkup);
    assert_contains(init_anew("--target y"), "whole groups are held out: 'pt'");
    assert_contains(scratch_read("model.yaml"), "groups: pt}");
    assert_contains(scratch_read("model.yaml"), "&numbers [age, a]");
    init_anew("--target y --latest pt");
    assert_contains(scratch_read("model.yaml"), "latest: pt}");
    dfrun_fails(2, "give one", "init table --data t.csv --groups pt --at-random --to m.yaml");
    write_rows("who,a,b,y", 400, shuffled_checkup);
    assert_contains(init_anew("--target y"), "which all have one target");
    init_anew("--target y --at-random");
    assert_contains(scratch_read("model.yaml"), "who: {classes: auto");
    write_rows("state,year,a,y", 400, state_in_year);
    assert_contains(init_anew("--target y"), "rows are held out at random");
    write_rows("age,decade,a,y", 400, sorted_by_age);
    assert_contains(init_anew("--target y"), "rows are held out at random");
    init_anew("--target y --groups age");
    assert_contains(scratch_read("model.yaml"), "groups: age}");
}
