/* init, check, eval and predict on tables, pictures and text. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cli/data_files.h"
#include "tests/cli/program.h"

TestSuite(own_data, .timeout = 300);

static void init_penguins(const char *target)
{
    write_penguins("birds.csv", 150, true);
    write_penguins("new.csv", 9, false);
    dfrun_ok("init table --data birds.csv --target %s", target);
}

static const char *line_of(const char *text, int number)
{
    while (number--)
        text = strchr(text, '\n') + 1;
    return arena_copy(test_arena(), text, strcspn(text, "\n"));
}

Test(own_data, a_classifier_needs_no_training_file_once_it_is_trained)
{
    init_penguins("species");
    dfrun_ok("train model.yaml --out run --expect accuracy>=0.95");
    cr_assert_eq(rename(scratch_path("birds.csv"), scratch_path("moved.csv")), 0);
    const char *out = dfrun_ok("predict model.yaml --weights run --data new.csv --keep ID").out;
    const char *row = line_of(out, 3);
    cr_assert(!strncmp(row, "bird 2,Gentoo,", 14), "%s", row);
    double sum = 0;
    for (char *at = (char *)row + 13; *at; sum += strtod(at + 1, &at))
        continue;
    cr_assert_float_eq(sum, 1, 1e-5);
    dfrun_ok("eval model.yaml --weights run --data moved.csv --expect accuracy>=0.95");
    dfrun_fails(2, "a file that this command reads",
                "predict model.yaml --weights run --data new.csv --to new.csv");
    dfrun_fails(2, "cannot --keep", "predict model.yaml --weights run --data new.csv --keep id --to a.npy");
    dfrun_fails(3, "no column 'name'", "predict model.yaml --weights run --data new.csv --keep name");
}

Test(own_data, eval_counts_each_class)
{
    scratch_text("t.csv", "a,b,y\n1,0,cat\n1,0,cat\n0,1,cat\n0,1,dog\n1,0,dog\n1,0,cat\n0,1,cat\n");
    scratch_text("model.yaml",
                 "inputs: {x: {columns: [a, b]}, y: {classes: [cat, dog]}}\ndata: {eval: {csv: t.csv}}\n"
                 "net: [identity, {op: cross_entropy, in: [identity, y]}]\ntrain: {batch_size: 4}");
    const Json *record =
        parse_json(dfrun_ok("eval model.yaml --json --devices cpu:0,cpu:1 --strategy data").out);
    const Json *classifier = json_item(json_member(record, "classifiers"), 0);
    cr_assert(json_same(json_member(classifier, "confusion"), parse_json("[[3, 2], [1, 1]]")));
    const Json *cat = json_item(json_member(classifier, "classes"), 0);
    cr_assert(number_at(cat, "precision") == 0.75 && number_at(cat, "recall") == 0.6);
    assert_contains(dfrun_ok("eval model.yaml").out, "0.3333  0.5000");
}

Test(own_data, a_regressor_answers_in_the_targets_units_and_leaves_gaps_empty)
{
    scratch_text("t.csv", "id,x,y\n=1+1,9,9\nb,99,99\nc,,5\nd,999,999\n");
    scratch_text("model.yaml",
                 "inputs:\n  x: &both {transform: log1p, standardize: true, missing: drop}\n  y: *both\n"
                 "data: {train: {csv: t.csv}}\ntrain: {batch_size: 3}\n"
                 "net: [{op: parameter, name: shift, shape: 1}, {op: add, in: [x, shift]}, {op: mse_loss, "
                 "in: [add, y]}]");
    assert_contains(dfrun_ok("train model.yaml --out run").err, "dropped 1 of 4 rows");
    const char *out = dfrun_ok("predict model.yaml --weights run --data t.csv --keep id").out;
    cr_assert_str_eq(line_of(out, 0), "id,predicted_y");
    cr_assert(!strncmp(line_of(out, 1), "'=1+1,", 6), "%s", out);
    cr_assert_str_eq(line_of(out, 3), "c,");
    cr_assert_float_eq(strtod(line_of(out, 4) + 2, NULL), 999, 0.01);
}

Test(own_data, a_run_on_a_table_resumes_and_spreads_over_ranks)
{
    init_penguins("species");
    dfrun_ok("train model.yaml --epochs 3 --out whole");
    dfrun_ok("train model.yaml --epochs 3 --out paused --stop-after 4");
    dfrun_ok("train model.yaml --epochs 3 --out paused --resume");
    assert_same_run("whole", "paused", 0);
    dfrun_ok("train model.yaml --epochs 3 --out ranks --ranks 2 --strategy pipeline");
    assert_same_weights("whole", "ranks", 1e-4);
    write_penguins("birds.csv", 151, true);
    dfrun_fails(3, "the data has changed", "train model.yaml --epochs 4 --out paused --resume");
}

Test(own_data, check_reports_rows_classes_and_gaps)
{
    init_penguins("species");
    const Json *data = json_member(parse_json(dfrun_ok("check model.yaml --json").out), "data");
    const Json *training = json_member(data, "train");
    cr_assert(number_at(training, "rows") == 120 && number_at(json_member(data, "eval"), "rows") == 30);
    cr_assert_eq(number_at(json_member(training, "missing_values"), "numbers"), 1);
    cr_assert_eq(json_length(json_member(json_member(training, "classes"), "species")), 3);
    assert_contains(dfrun_ok("check model.yaml").out, "species: 3 classes");
}

Test(own_data, only_shapes_that_depend_on_the_data_need_it)
{
    scratch_text("model.yaml",
                 "vars: {count: 2}\ninputs: {x: {columns: [a, b], missing: mean}, y: {classes: $count}}\n"
                 "data: {train: {csv: absent.csv}}\n"
                 "net: [{op: linear, out_features: $y.classes}, {op: cross_entropy, in: [linear, y]}]");
    dfrun_ok("train model.yaml --dump-graph");
    dfrun_ok("bench model.yaml --steps 1");
    dfrun_ok("check model.yaml --no-data");
    dfrun_fails(3, "absent.csv", "check model.yaml");
    dfrun_fails(3, "absent.csv", "train model.yaml --dump-graph --set count=auto");
}

Test(own_data, init_copes_with_awkward_columns)
{
    Text text = {0};
    text_printf(&text, ";Price ($);\"a \"\"b\"\"\nc\";null;2*x;loss;Name;Größe;Price ($)_old;slip;UserID\n");
    for (int row = 0; row < 60; row++)
        text_printf(&text, "%d;%d,5;%d;%s;%d;%s;n%d;%s;%d;%s;%d\n", row, row * row, row % 5,
                    row % 2 ? "x" : "y", row % 7, row % 3 ? "a" : "b", row, row % 4 ? "klein" : "groß", row,
                    row == 9 ? "n.k." : label_printf("%d", row).text, row % 3);
    scratch_text("sets/my $ data.csv", text_string(&text));
    text_free(&text);
    scratch_text("nets/other", "");
    assert_contains(
        dfrun_ok("init table --data 'sets/my $ data.csv' --target 'price ($)' --to nets/m.yaml").err,
        "left out column 1: it has no name");
    const char *model = scratch_read("nets/m.yaml");
    assert_contains(model, "\"../sets/my $$ data.csv\"");
    assert_contains(model, "line 12 has 'n.k.'");
    assert_contains(model, "column: UserID, classes: auto");
    dfrun_ok("train nets/m.yaml --epochs 1");
    dfrun_fails(3, "few rows share a value", "init table --data 'sets/my $ data.csv' --target name");
    dfrun_fails(3, "did you mean 'Name'", "init table --data 'sets/my $ data.csv' --target nmae");
}

Test(own_data, init_never_replaces_a_file_and_needs_no_data)
{
    dfrun_ok("init text");
    const char *model = scratch_read("model.yaml");
    dfrun_fails(3, "already there", "init table");
    cr_assert_str_eq(scratch_read("model.yaml"), model);
    dfrun_ok("check model.yaml --no-data");
    dfrun_ok("init table --to table.yaml");
    scratch_text("data.csv", "height,weight,colour,label\n1,2,red,yes\n3,4,green,no\n");
    dfrun_ok("check table.yaml");
    dfrun_fails(2, "did you mean 'images'", "init image");
    dfrun_fails(2, "which template", "init");
}

Test(own_data, init_finds_the_splits_of_an_album)
{
    write_photos("album/train", 8);
    write_photos("album/val", 2);
    dfrun_ok("init images --data album");
    assert_contains(scratch_read("model.yaml"), "eval: {images: album/val}");
    dfrun_ok("train model.yaml --steps 2 --ranks 2 --strategy data");
    dfrun_fails(3, "are splits, not classes", "check model.yaml --set data.train.images=album");
    dfrun_fails(3, "pictures in album/val/cat have no classes",
                "init images --data album/val/cat --to a.yaml");
    write_photos("archive/pets/training_set", 8);
    write_photos("archive/pets/test_set", 2);
    dfrun_ok("init images --data archive --to pets.yaml");
    assert_contains(scratch_read("pets.yaml"), "train: {images: archive/pets/training_set}\n"
                                               "  eval: {images: archive/pets/test_set}");
    scratch_text("album/train/cat/broken.jpg", "");
    dfrun_fails(3, "album/train/cat/broken.jpg", "train model.yaml");
}

Test(own_data, init_says_how_it_reads_folders_or_refuses_them)
{
    write_photos("scans/healthy", 8);
    write_photos("scans/sick", 2);
    assert_contains(dfrun_ok("init images --data scans").err,
                    "inner ones (cat, dog), name scans/healthy as the data");
    assert_contains(scratch_read("model.yaml"), "train: {images: scans}");
    dfrun_ok("check model.yaml");
    write_photos("scans/train", 2);
    dfrun_fails(3, "the outer folders (healthy, sick, train)", "init images --data scans --to a.yaml");
    dfrun_fails(3, "inner ones (cat, dog), name scans/train as the data", "check model.yaml");
    write_photos("zip/training_data/train", 8);
    write_photos("zip/training_data/val/cats", 2);
    write_photos("zip/training_data/val/dogs", 2);
    assert_contains(dfrun_ok("init images --data zip --to b.yaml").err,
                    "does not use val: its folders (cats, dogs) are not the classes of train (cat, dog)");
    assert_contains(scratch_read("b.yaml"), "training_data/train}");
}

Test(own_data, a_text_is_learned)
{
    Text text = {0};
    for (int k = 0; k < 200; k++)
        text_printf(&text, "the quick brown fox ");
    scratch_text("fox.txt", text_string(&text));
    text_free(&text);
    dfrun_ok("init text --data fox.txt");
    cr_assert_lt(
        number_at(
            parse_json(
                dfrun_ok("train model.yaml --steps 30 --json --set width=32 --set train.optimizer.lr=0.02")
                    .out),
            "loss"),
        2.5);
}
