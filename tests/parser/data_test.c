/* The `inputs` and `data` sections. */
#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "tests/parser/models.h"

static const char input_frame[] = "inputs: {x: @, y: {classes: 5}}\nnet: identity";

static const InputSpec *first_input(const char *text)
{
    return good_model(framed(input_frame, text)).model->data.inputs.items;
}

Test(inputs, default_to_one_float_as_it_is)
{
    const InputSpec *input = first_input("null");
    cr_assert(input->shape.rank == 0 && input_type(input) == TYPE_F32 && !input->log1p &&
              !input->standardize);
    cr_assert(input->scale == 1 && input->mean.items[0] == 0 && input->std.items[0] == 1);
}

Test(inputs, describe_floats)
{
    const InputSpec *input =
        first_input("{shape: [2, $y.classes, 6], transform: log1p, scale: 1/4, mean: [1, -2], std: 3, "
                    "augment: {hflip: true, crop_padding: 2, random_resized_crop: true}}");
    cr_assert(shape_equal(input->shape, SHAPE(2, 5, 6)));
    cr_assert(input->log1p && input->scale == 0.25);
    cr_assert(input->mean.count == 2 && input->mean.items[1] == -2 && input->std.items[0] == 3);
    cr_assert(input->augment.hflip && input->augment.crop_padding == 2 && input->augment.random_resized_crop);
    cr_assert(first_input("{standardize: true}")->standardize);
}

Test(inputs, take_class_names_as_they_are_spelt)
{
    const InputSpec *input = first_input("{classes: [no, 010, null], standardize: false}");
    cr_assert(input->classes == 3 && input_type(input) == TYPE_I32);
    cr_assert_str_eq(input->class_names.items[0], "no");
    cr_assert_str_eq(input->class_names.items[1], "010");
    cr_assert_str_eq(input->class_names.items[2], "null");
}

Test(inputs, learn_which_label_their_readers_ignore)
{
    const char *text = INPUTS "net: [{op: cross_entropy, in: [x, y], ignore_index: -1}]";
    const InputSpec *inputs = good_model(text).model->data.inputs.items;
    cr_assert(!inputs[0].has_ignored_label && inputs[1].has_ignored_label && inputs[1].ignored_label == -1);
}

Test(inputs, are_checked)
{
    static const Case cases[] = {
        {"[4]", "write x: {shape: [...]}"},
        {"{shape: [0]}", "'shape' must be at least 1"},
        {"{classes: 0}", "'classes' must be at least 1"},
        {"{classes: []}", "needs a count or at least one name"},
        {"{classes: [a, a]}", "the class 'a' is listed twice"},
        {"{classes: 2, scale: 2}", "'scale' is for float inputs"},
        {"{classes: 2, standardize: true}", "'standardize' is for float inputs"},
        {"{shape: 3, mean: [1, 2]}", "'mean' has 2 numbers, but the shape is [3]"},
        {"{std: 0}", "'std' cannot be 0"},
        {"{standardize: true, std: 2}", "give one or the other"},
        {"{transform: log}", "'transform' must be one of log1p, quantile, not 'log'"},
        {"{shape: 4, augment: {hflip: true}}", "'augment' is for pictures"},
        {"{hflip: true}", "it belongs in an input's 'augment'"},
    };
    check_errors(input_frame, cases, COUNT_OF(cases));
}

Test(data, names_one_source_for_each_split)
{
    const SourceSpec *sources =
        good_model(SMALL_MODEL "data: {train: {synthetic: 1e3}, eval: {holdout: 1/4}}").model->data.sources;
    cr_assert(sources[SPLIT_TRAIN].kind == SOURCE_SYNTHETIC && sources[SPLIT_TRAIN].synthetic_rows == 1000);
    cr_assert(sources[SPLIT_EVAL].kind == SOURCE_HOLDOUT && sources[SPLIT_EVAL].holdout == 0.25);

    sources = good_model(SMALL_MODEL "data: {eval: {arrays: {y: y.npy}}}").model->data.sources;
    cr_assert(sources[SPLIT_TRAIN].kind == SOURCE_ABSENT && sources[SPLIT_EVAL].kind == SOURCE_ARRAYS);
    cr_assert_null(sources[SPLIT_EVAL].arrays[0].path);
    cr_assert_str_eq(sources[SPLIT_EVAL].arrays[1].path, "y.npy");
}

Test(data, paths_start_from_where_they_were_written)
{
    setenv("HOME", "/home/someone", 1);
    const char *path = scratch_text("nets/m.yaml", SMALL_MODEL "vars: {dir: sets, file: x.npy}\n"
                                                               "data: {train: {arrays: {x: $dir/$file}}}");
    const Case cases[] = {
        {"train.seed=1", scratch_path("nets/sets/x.npy")},
        {"file=other.npy", scratch_path("nets/sets/other.npy")},
        {"dir=here", "here/x.npy"},
        {"dir=/data", "/data/x.npy"},
        {"dir=~/data", "/home/someone/data/x.npy"},
        {"data.train.arrays.x=a.npy", "a.npy"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Reading reading = read_model_file(path, OVERRIDES(SET(cases[k].text)));
        cr_assert(reading.net, "%s", reading.error);
        cr_expect_str_eq(reading.model->data.sources[SPLIT_TRAIN].arrays[0].path, cases[k].expected);
    }
}

Test(data, without_HOME_the_tilde_is_the_users_home_if_there_is_one)
{
    unsetenv("HOME");
    const struct passwd *user = getpwuid(getuid());
    const char *expected = path_join(test_arena(), user ? user->pw_dir : "~", "x.npy");
    const char *path = scratch_text("m.yaml", SMALL_MODEL "data: {train: {arrays: {x: ~/x.npy}}}");
    Reading reading = read_model_file(path, (OverrideVec){0});
    cr_assert(reading.net, "%s", reading.error);
    cr_expect_str_eq(reading.model->data.sources[SPLIT_TRAIN].arrays[0].path, expected);
}

Test(data, is_checked)
{
    static const Case cases[] = {
        {"{train: {}}", "'train' needs a source"},
        {"{train: {synthetic: 9, arrays: {x: a}}}", "this has 'arrays' and 'synthetic'; keep one"},
        {"{train: {arrays: {}}}", "'arrays' needs a file for each input"},
        {"{train: {arrays: {z: a}}}", "the model has no input 'z'"},
        {"{train: {arrays: {x: ''}}}", "the path of 'x' is empty"},
        {"{train: {holdout: 0.5}}", "it belongs in 'eval'"},
        {"{eval: {holdout: 0.5}}", "'holdout' needs a 'train' split"},
        {"{train: {synthetic: 9}, eval: {holdout: 1}}", "'holdout' must be below 1"},
        {"{test: {synthetic: 9}}", "data takes: train, eval"},
    };
    check_errors(SMALL_MODEL "data: @", cases, COUNT_OF(cases));
}

Test(inputs, take_their_shape_from_their_columns)
{
    static const Case cases[] = {
        {"{columns: [a, b], mean: [1, 2]}", "[2]"},
        {"{column: a}", "[1]"},
        {"{column: a, classes: 2}", "[]"},
        {"{columns: a, classes: 2}", "[1]"},
        {"{columns: [a, b], shape: [2, 1]}", "[2, 1]"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        cr_expect_str_eq(format_shape(first_input(cases[k].text)->shape).text, cases[k].expected);
    const char *from_table = "inputs: {x: }\ndata: {eval: {csv: a.csv}}\nnet: identity";
    cr_assert_eq(good_model(from_table).model->data.inputs.items->shape.rank, 1);
}

Test(inputs, have_a_background)
{
    cr_assert_eq(input_background(first_input("{shape: [3, 8, 8]}"), 2), 128);
    cr_assert_eq(input_background(first_input("{shape: [3, 8, 8], background: 0}"), 2), 0);
    cr_assert_eq(input_background(first_input("{shape: [3, 8, 8], background: [1, 2, 3]}"), 2), 3);
    cr_assert(first_input("{shape: [3, 8, 8], background: none}")->ignores_alpha);
}

Test(inputs, may_leave_things_to_the_data)
{
    cr_assert(input_awaits_data(first_input("{columns: 'a*'}")) &&
              input_awaits_data(first_input("{classes: auto}")));
    cr_assert_not(input_awaits_data(first_input("{column: 'a*', classes: 3}")));
    cr_assert_eq(first_input("{classes: [a, b], unknown: true}")->classes, 3);
    cr_assert_eq(first_input("{classes: 2, missing: unknown}")->classes, 3);
    cr_assert_eq(first_input("{missing: 1/2}")->fills.items[0], 0.5);
}

Test(inputs, of_tables_and_pictures_are_checked)
{
    static const Case cases[] = {
        {"{column: a, columns: [b]}", "'column' or 'columns'; keep one"},
        {"{column: [a, b]}", "for a list, write 'columns'"},
        {"{columns: []}", "at least one name"},
        {"{columns: [a, b], shape: 3}", "the shape [3] does not hold 2 columns"},
        {"{missing: median}", "'missing' is error, drop, mean, unknown or a number"},
        {"{missing: unknown}", "'x' has none"},
        {"{missing: mean, classes: 2}", "write drop or unknown"},
        {"{missing: -1, transform: log1p}", "must be above -1"},
        {"{missing: unknown, classes: 2, unknown: false}", "write 'unknown: true'"},
        {"{unknown: true}", "needs 'classes'"},
        {"{resize: 8}", "'resize' is for pictures"},
        {"{shape: [3, 32, 32], resize: 8}", "smaller than the shape"},
        {"{background: 0}", "'background' is for pictures"},
        {"{shape: [3, 8, 8], background: [1, 2]}", "give one or three"},
        {"{shape: [3, 8, 8], background: 256}", "255"},
        {"{shape: [3, 8, 8], background: 0.5}", "whole"},
        {"{classes: auto, shape: $x.classes}", "counted only after the data is read"},
    };
    check_errors(input_frame, cases, COUNT_OF(cases));
}

Test(data, a_table_may_say_how_it_is_written)
{
    const SourceSpec *table =
        good_model(SMALL_MODEL "data: {train: {csv: a.csv, delimiter: tab, decimal: ','}}")
            .model->data.sources;
    cr_assert(table->kind == SOURCE_CSV && table->delimiter == '\t' && table->decimal == ',');
    static const Case cases[] = {
        {"{csv: a, text: b}", "this has 'csv' and 'text'"},
        {"{images: a, decimal: .}", "it belongs beside 'csv'"},
        {"{csv: a, delimiter: x}", "tab or space"},
    };
    check_errors(SMALL_MODEL "data: {train: @}", cases, COUNT_OF(cases));
}
