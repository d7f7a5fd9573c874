#include "data/standardize.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "tests/data/fixtures.h"
#include "tests/support/scratch.h"

static const InputSpec *learn(DataSpec *spec)
{
    spec->inputs.items[0].standardize = true;
    Dataset *dataset = open_split(spec, SPLIT_TRAIN);
    standardize_learn(test_arena(), spec, dataset);
    dataset_close(dataset);
    return &spec->inputs.items[0];
}

Test(standardize, keeps_digits_under_a_large_mean_and_gives_a_constant_deviation_one)
{
    const char *path = npy_file("x", "<f8", "(3, 2)", VALUES(double, 1e9 - 1, 0.1, 1e9, 0.1, 1e9 + 1, 0.1));
    DataSpec *spec = spec_of(SHAPE(2), 0, path);
    const InputSpec *input = learn(spec);
    cr_assert(input->mean.items[0] == 1e9 && input->mean.items[1] == 0.1 && input->std.items[1] == 1);
    assert_floats(spec, VALUES(float, -sqrtf(1.5F), 0, 0, 0, sqrtf(1.5F), 0));
}

Test(standardize, learns_each_channel_after_the_scale)
{
    const char *path = npy_file("x", "|u1", "(1, 2, 5)", VALUES(uint8_t, 1, 2, 3, 4, 5, 0, 0, 0, 0, 10));
    DataSpec *spec = spec_of(SHAPE(2, 5), 0, path);
    spec->inputs.items[0].scale = 2;
    const InputSpec *input = learn(spec);
    cr_assert(input->mean.count == 2 && input->mean.items[0] == 6 && input->mean.items[1] == 4);
    cr_assert(input->std.items[0] == sqrt(8) && input->std.items[1] == 8);
}

Test(standardize, does_not_see_the_rows_held_out)
{
    DataSpec *spec = spec_of(SCALAR_SHAPE, 0, counting_file("x", 10));
    spec->sources[SPLIT_EVAL] = (SourceSpec){SOURCE_HOLDOUT, .holdout = 0.1};
    Dataset *held = open_split(spec, SPLIT_EVAL);
    double left_out = *(float *)read_sample(held, 0, 0, NULL);
    const InputSpec *input = learn(spec);
    cr_assert_float_eq(input->mean.items[0], (45 - left_out) / 9, 1e-12);
    cr_assert_float_eq(*(float *)read_sample(held, 0, 0, NULL),
                       (left_out - input->mean.items[0]) / input->std.items[0], 1e-6);
    dataset_close(held);
}

static DataSpec *unlearned_spec(void)
{
    DataSpec *spec =
        spec_of(SHAPE(2), 0, npy_file("x", "<f8", "(3, 2)", VALUES(double, 0.1, 7, 0.7, 3, 0.9, 1)));
    spec->inputs.items[0].standardize = true;
    return spec;
}

static bool restore(DataSpec *spec, const char *text, Error *error)
{
    Json *learned = json_parse(text, strlen(text), "the test's text", error);
    cr_assert_not_null(learned);
    bool ok = standardize_restore(test_arena(), spec, NULL, learned, "run/weights", error);
    json_free(learned);
    return ok;
}

Test(standardize, comes_back_exactly_from_json)
{
    DataSpec *trained = unlearned_spec(), *later = unlearned_spec();
    const InputSpec *learned = learn(trained);
    Json *json = standardize_to_json(trained);
    Text text = {0};
    json_write(&text, json, JSON_EXACT_DIGITS);
    Error error;
    cr_assert(restore(later, text.bytes, &error));
    cr_assert_arr_eq(later->inputs.items[0].mean.items, learned->mean.items, 2 * sizeof(double));
    cr_assert_arr_eq(later->inputs.items[0].std.items, learned->std.items, 2 * sizeof(double));
    text_free(&text);
    json_free(json);
}

Test(standardize, refuses_metadata_that_does_not_fit)
{
    static const char *const texts[] = {
        "{}",
        "{\"x\": {\"mean\": [1, 2, 3], \"std\": [1, 1, 1]}}",
        "{\"x\": {\"mean\": [1, 2], \"std\": [1, 0]}}",
        "{\"x\": {\"mean\": [1, null], \"std\": [1, 1]}}",
        "{\"x\": {\"mean\": [1, 2]}}",
    };
    for (int k = 0; k < COUNT_OF(texts); k++) {
        Error error;
        cr_assert(!restore(unlearned_spec(), texts[k], &error) && error.status == STATUS_FILE, "%s",
                  texts[k]);
        assert_contains(error.message, "run/weights");
        assert_contains(error.message, "'x'");
    }
}

Test(standardize, asks_nothing_for_inputs_that_are_not_read)
{
    Error error;
    DataSpec *spec = unlearned_spec();
    cr_assert(standardize_is_wanted(spec, NULL) && !standardize_is_wanted(spec, (bool[]){false}));
    cr_assert(standardize_restore(test_arena(), spec, (bool[]){false}, NULL, "run/weights", &error));
}
