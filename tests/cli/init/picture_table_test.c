/* Pictures that a table names: how their files are found, and the models that `init images` writes. */
#include <stdio.h>
#include <string.h>

#include "base/random.h"
#include "tests/cli/ranks_workers.h"
#include "tests/support/pictures.h"

TestSuite(picture_table, .timeout = 600);

enum { SIDE = 8 };

static int bar_place, bar_colour;

static uint8_t paint_bar(int x, int y, int channel)
{
    return (uint8_t)((x == bar_place && channel == bar_colour ? 200 : 0) +
                     random_bits(bar_place + 8 * channel, x + 8 * y) % 32);
}

/* An upright bar, red or green. */
static void write_bar(const char *name, int k)
{
    bar_place = k % SIDE;
    bar_colour = k / SIDE % 2;
    scratch_png(name, SIDE, SIDE + k / (2 * SIDE), paint_bar);
}

/* bars.csv names the pictures in bars/ by their numbers. */
static void write_bars(int count)
{
    Text text = {0};
    text_printf(&text, "id,x,mirrored,colour,tags,words,is_red,is_left\n");
    for (int k = 0; k < count; k++) {
        write_bar(label_printf("bars/%d.png", k).text, k);
        const char *colour = bar_colour ? "green" : "red";
        bool is_left = bar_place < SIDE / 2;
        text_printf(&text, "%d,%d.5,%d.5,%s,%s%s,%s%s,%s,%s\n", k, bar_place, SIDE - bar_place, colour,
                    bar_colour ? "" : "red", is_left ? ";on the left" : "", bar_colour ? "green" : "red",
                    is_left ? " left" : "", bar_colour ? "no" : "yes", is_left ? "Yes" : "No");
    }
    scratch_text("bars.csv", text_string(&text));
    text_free(&text);
}

static void write_reader(void)
{
    scratch_text("model.yaml",
                 "inputs: {image: {column: file, as: picture, shape: [3, 8, 8], missing: drop}}\n"
                 "data: {eval: {csv: set/list.csv}}\n"
                 "net: [{op: global_avg_pool, name: mean}]\n");
}

/* The results for a table of these rows, without their names. */
static const char *means_of(const char *table, const char *rows)
{
    scratch_text(table, arena_printf(test_arena(), "n,file\n%s", rows));
    const char *means = "", *line = dfrun_ok("predict model.yaml --data %s", table).out;
    cr_assert(!strncmp(line, "file,mean_0,", strlen("file,mean_0,")), "%s", line);
    for (; (line = strchr(line, ',')); line += strcspn(line, "\n"))
        means = arena_printf(test_arena(), "%s%.*s\n", means, (int)strcspn(line, "\n"), line);
    return means;
}

static void assert_refused(const char *rows, const char *part)
{
    scratch_text("set/list.csv", arena_printf(test_arena(), "n,file\n%s", rows));
    dfrun_fails(3, part, "predict model.yaml");
}

Test(picture_table, names_are_paths_or_are_looked_for)
{
    write_reader();
    write_bar("set/photos/part 1/a.png", 1);
    write_bar("set/photos/part 2/b.v2.PNG", 10);
    const char *expected = means_of("set/list.csv", "1,photos/part 1/a.png\n2,photos/part 2/b.v2.PNG\n3,\n");
    assert_contains(expected, "\n,,,\n");
    const char *const spellings[] = {
        "1,.\\photos\\part 1\\a.png\n2,photos\\part 2\\b.v2.PNG\n3,\n",
        "1,a.png\n2,B.v2.png\n3,\n",
        "1,a\n2,b.v2\n3,\n",
        "1,part 1/a\n2,part 2/b.v2.PNG\n3,\n",
        "1,C:\\Users\\me\\photos\\part 1\\a.png\n2,/gone/photos/part 2/b.v2.PNG\n3,\n",
        arena_printf(test_arena(), "1,%s\n2,photos/part 2/b.v2.PNG\n3,\n",
                     scratch_path("set/photos/part 1/a.png")),
    };
    for (int k = 0; k < COUNT_OF(spellings); k++)
        cr_assert_str_eq(means_of("set/list.csv", spellings[k]), expected, "%s", spellings[k]);

    assert_refused("1,photos/part 1/a.png\n\n2,b.v2.PNG\n", "set/list.csv:4: column 'file' names 'b.v2.PNG'");
    assert_refused("1,val/a.png\n2,val/b.v2.PNG\n", "none of the 2 names");
    cr_assert(shell("mkfifo set/photos/pipe.png && ln -s .. set/photos/loop"));
    assert_refused("1,a\n2,pipe\n", "set/list.csv:3: column 'file' names 'pipe'");
    write_bar("set/photos/part 1/a.jpg", 1);
    assert_refused("1,a\n", "set/list.csv:2: 'a' may be");
    scratch_text("set/broken.png", "no picture");
    assert_refused("1,broken.png\n", "set/broken.png: ");
}

Test(picture_table, two_folders_with_the_same_names_are_never_guessed_between)
{
    write_reader();
    for (int k = 0; k < 3; k++) {
        write_bar(label_printf("set/train_images/%d.png", k).text, k);
        write_bar(label_printf("set/test/%d.png", k).text, SIDE + k);
    }
    const char *ids = "1,0\n2,1\n3,2\n";
    const char *test = means_of("set/list.csv", "1,test/0.png\n2,test/1.png\n3,test/2.png\n");
    cr_assert_str_eq(means_of("set/test.csv", ids), test);
    cr_assert_str_neq(means_of("set/train.csv", ids), test);
    assert_refused(ids, "fit the pictures of 2 folders (set/test, set/train_images)");
    const char *told = dfrun_ok("predict model.yaml --set data.eval.pictures=set/test").out;
    cr_assert_str_eq(told, dfrun_ok("predict model.yaml --data set/test.csv").out);
    cr_assert_str_eq(told, dfrun_ok("predict model.yaml --data set/list.csv --data set/test").out);
    cr_assert(!remove(scratch_path("set/test/1.png")));
    dfrun_fails(3, "set/test.csv:3: column 'file' names '1'", "predict model.yaml --data set/test.csv");
    assert_refused(ids, "2 folders");
}

Test(picture_table, cells_list_labels_in_many_ways)
{
    scratch_text("model.yaml", "inputs: {tags: {labels: [cat, traffic light, \"a, b\", 7], missing: drop}}\n"
                               "data: {eval: {csv: tags.csv}}\n"
                               "net: [identity]\n");
    scratch_text(
        "tags.csv",
        "n,tags\n1,Cat; traffic light\n2,\"a, b|7\"\n3,\"7\r\ncat 7\"\n4,\"['cat', \"\"traffic light\"\"]\"\n"
        "5,\n6,[]\n7,NA\n8,7.0\n9,['cat' '7']\n");
    cr_assert_str_eq(dfrun_ok("predict model.yaml --output tags").out,
                     "cat,traffic light,\"a, "
                     "b\",7\n1,1,0,0\n0,0,1,1\n1,0,0,1\n1,1,0,0\n0,0,0,0\n0,0,0,0\n,,,\n0,0,0,1\n1,0,0,1\n");
    scratch_text("tags.csv", "n,tags\n1,cat\n2,cat;traffic lihgt\n");
    dfrun_fails(3, "tags.csv:3: error: column 'tags': 'traffic lihgt' is not among", "predict model.yaml");
}

static const Json *init_and_train(const char *flags)
{
    remove(scratch_path("model.yaml"));
    cr_assert(shell("rm -rf run"));
    dfrun_ok("init images --data bars.csv %s", flags);
    return parse_json(
        dfrun_ok("train model.yaml --out run --json --threads 1 --set vars.width=4 --set vars.last_width=16 "
                 "--set vars.lr=0.02 --set inputs.image.augment=null --set train.epochs=20")
            .out);
}

Test(picture_table, init_learns_positions)
{
    write_bars(80);
    cr_assert_gt(number_at(init_and_train("--target x --target mirrored"), "r2"), 0.8);
    const char *model = scratch_read("model.yaml");
    assert_contains(model, "{csv: bars.csv, pictures: bars}");
    cr_assert_not(strstr(model, "\n    augment:"));
    assert_contains(dfrun_ok("predict run --data bars.csv --keep x").out,
                    "id,x,predicted_x,predicted_mirrored\n0,0.5,");
    assert_contains(dfrun_ok("predict run --data bars").out,
                    "file,predicted_x,predicted_mirrored\nbars/0.png,");
    assert_contains(dfrun_ok("predict run --data bars/7.png").out, "\nbars/7.png,");
    dfrun_fails(2, "has only pictures, but input 'targets' reads the column 'x'", "eval run --data bars");
}

Test(picture_table, init_learns_labels)
{
    write_bars(80);
    cr_assert_gt(number_at(init_and_train("--target tags"), "auc"), 0.9);
    assert_contains(dfrun_ok("predict run --data bars.csv").out,
                    "id,predicted_tags,p_on the left,p_red\n0,\"on the left;red\",");
}

Test(picture_table, init_tells_the_kinds_of_target_apart)
{
    static const char *const cases[][2] = {
        {"--target colour", "{op: auc, in: [logits, colour], if: $colour.classes == 2}"},
        {"--target x", "{op: r2, in: [prediction, x]}"},
        {"--target words", "labels: [green, left, red]"},
        {"--target words --task classify", "{op: cross_entropy, in: [logits, words]}"},
        {"--target colour --task label", "labels: [green, red]"},
        {"--target is_*", "columns: [is_red, is_left]\n    classes: [\"no\", \"yes\"]"},
        {"--target x,mirrored --groups colour", "groups: colour}"},
    };
    write_bars(32);
    for (int k = 0; k < COUNT_OF(cases); k++) {
        dfrun_ok("init images --data bars.csv --to %d.yaml %s", k, cases[k][0]);
        assert_contains(scratch_read(label_printf("%d.yaml", k).text), cases[k][1]);
    }
    dfrun_fails(3, "bars.csv:2: error: column 'colour' has 'red'",
                "init images --data bars.csv --target x,colour");
    dfrun_fails(2, "--target is for a table", "init images --data bars --target x");
    scratch_text("more.csv",
                 arena_printf(test_arena(), "%s3,1.5,,,,,,\ngone,,,,,,,\n", scratch_read("bars.csv")));
    assert_contains(dfrun_ok("init images --data more.csv --target x --to more.yaml").err,
                    "more.csv:34: an earlier row names bars/3.png too");
    scratch_text("elsewhere/bars.csv", scratch_read("bars.csv"));
    dfrun_fails(3, "--pictures", "init images --data elsewhere/bars.csv --target x");
    dfrun_ok("init images --data elsewhere/bars.csv --target x --pictures bars");
}

static void write_mixed_model(void)
{
    write_bars(32);
    scratch_text("model.yaml", "inputs:\n"
                               "  x: {columns: [mirrored], standardize: true}\n"
                               "  image: {column: id, as: picture, shape: [3, 8, 8], scale: 1/255,\n"
                               "          augment: {hflip: true, brightness: 0.3, hue: 0.1, mixup: 0.5}}\n"
                               "  colour: {classes: auto}\n"
                               "data: {train: {csv: bars.csv}, eval: {holdout: 0.25}}\n"
                               "net:\n"
                               "  - {op: flatten, name: pixels, in: image}\n"
                               "  - {op: concat, in: [pixels, x]}\n"
                               "  - {op: linear, name: logits, out_features: 2}\n"
                               "  - {op: cross_entropy, in: [logits, colour]}\n"
                               "train: {batch_size: 8, epochs: 3}\n"
                               "placement: {strategy: data}\n");
}

Test(picture_table, workers_and_resumed_runs_see_the_same_blends, .init = prepare_ranks)
{
    write_mixed_model();
    Worker worker = start_worker();
    check_training_on("--peers %s", worker.address);
    dfrun_ok(TRAIN "--out whole");
    dfrun_ok(TRAIN "--out parts --steps 4");
    dfrun_ok(TRAIN "--out parts --resume");
    assert_same_weights("whole", "parts", 0);
    dfrun_ok(TRAIN "--out plain --set inputs.image.augment.mixup=0");
    cr_assert(weight_differs("whole", "plain", "logits.weight"));
    dfrun_fails(2, "input 'x' reads the column 'mirrored'", "predict whole --data bars");
    write_bar("bars/3.png", 4);
    dfrun_fails(3, "the data has changed", TRAIN "--out whole --resume --steps 20");
}

Test(picture_table, a_worker_reads_no_picture_outside_its_root, .init = prepare_ranks)
{
    write_mixed_model();
    cr_assert(shell("mkdir far && cp bars.csv far && ln -s ../bars far/bars"));
    Worker worker = launch_worker(new_worker(), "far", "");
    dfrun_fails(3, "this rank may read only what is within", TRAIN "--out run --peers %s", worker.address);
}

Test(picture_table, mixup_is_refused_beside_a_mask)
{
    scratch_text("model.yaml",
                 "inputs: {x: {shape: [3, 4, 4], augment: {mixup: 1}}, y: {shape: [4, 4], classes: 3}}\n"
                 "net: [{op: conv2d, name: c, in: x, out_channels: 3, kernel_size: 1},\n"
                 "      {op: cross_entropy, in: [c, y], dim: 1}]\n");
    dfrun_fails(2, "masks are never blended", "check model.yaml --no-data");
}
