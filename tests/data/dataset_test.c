#include <criterion/criterion.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "tests/data/fixtures.h"
#include "tests/support/scratch.h"

static const float six[] = {1, 2, 3, 4, 5, 6};

static DataSpec *six_values(Shape shape, const char *stored)
{
    return spec_of(shape, 0, npy_file("six.npy", "<f4", stored, six, sizeof six));
}

static const char *refusal(const DataSpec *spec)
{
    return open_error(spec, STATUS_FILE);
}

Test(dataset, takes_shapes_that_differ_by_ones_or_by_being_flat)
{
    assert_floats(six_values(SHAPE(1, 2, 3), "(1, 2, 3, 1)"), six, sizeof six);
    assert_floats(six_values(SHAPE(2, 3), "(1, 6)"), six, sizeof six);
    assert_floats(six_values(SHAPE(6), "(1, 2, 3)"), six, sizeof six);
    assert_floats(six_values(SCALAR_SHAPE, "(6, 1)"), six, sizeof six);
}

Test(dataset, refuses_other_shapes_with_advice)
{
    assert_contains(refusal(six_values(SHAPE(2), "(2, 3)")), "shape [3], but input 'x' has shape [2]");
    assert_contains(refusal(six_values(SHAPE(2), "(2, 0)")), "empty rows");
    assert_contains(refusal(six_values(SHAPE(3, 2, 1), "(1, 2, 1, 3)")), "transpose");
    DataSpec *one_hot = six_values(SCALAR_SHAPE, "(2, 3)");
    one_hot->inputs.items[0].classes = 3;
    assert_contains(refusal(one_hot), "argmax");
}

Test(dataset, points_at_the_line_that_names_the_file)
{
    Source model = {.name = "model.yaml", .text = "x: absent.npy", .size = 13};
    DataSpec *spec = spec_of(SHAPE(2), 0, scratch_path("absent.npy"));
    spec->sources[SPLIT_TRAIN].arrays[0].span = (Span){&model, 1, 4, 10};
    Error error;
    cr_assert_null(dataset_open(&(DatasetOptions){.spec = spec}, &error));
    cr_assert_eq(error.status, STATUS_FILE);
    cr_assert_str_eq(error.where, "model.yaml:1:4");
}

Test(dataset, refuses_lengths_that_differ)
{
    DataSpec *spec = spec_of(SCALAR_SHAPE, 0, counting_file("long.npy", 12));
    add_input(spec, "y", SCALAR_SHAPE, 0, counting_file("short.npy", 11));
    assert_contains(refusal(spec), "short.npy has 11 rows");
    assert_contains(refusal(spec), "long.npy has 12");
}

Test(dataset, needs_files_only_for_inputs_that_are_read)
{
    DataSpec *spec = spec_of(SCALAR_SHAPE, 0, counting_file("x.npy", 3));
    add_input(spec, "unnamed", SCALAR_SHAPE, 2, NULL);
    add_input(spec, "absent", SCALAR_SHAPE, 2, scratch_path("absent.npy"));
    assert_contains(open_error(spec, STATUS_USAGE), "data.train has no file for input 'unnamed'");
    for (int needs_first = 0; needs_first < 2; needs_first++) {
        Error error;
        Dataset *dataset = dataset_open(&(DatasetOptions){spec, .needed = (bool[3]){needs_first}}, &error);
        cr_assert(dataset && dataset_rows(dataset) == 3 && !dataset_has_input(dataset, 1));
        dataset_close(dataset);
    }
}

Test(dataset, refuses_a_split_that_the_model_lacks)
{
    Error error;
    cr_assert_null(dataset_open(&(DatasetOptions){.spec = new_spec(), .split = SPLIT_EVAL}, &error));
    cr_assert_eq(error.status, STATUS_USAGE);
    assert_contains(error.message, "data.eval");
}

static DataSpec *labels_ending_in(double label)
{
    return spec_of(SHAPE(2), 3, npy_file("y.npy", "<f8", "(2, 2)", VALUES(double, 0, 2, 1, label)));
}

Test(dataset, refuses_labels_that_are_no_class)
{
    assert_contains(refusal(labels_ending_in(0.25)), "y.npy, row 1 (counting from 0): 0.25 is not a whole");
    assert_contains(refusal(labels_ending_in(NAN)), "not a whole");
    assert_contains(refusal(labels_ending_in(3)), "count labels from 0");
    assert_contains(refusal(labels_ending_in(0x1p32)),
                    "4294967296 is outside the classes of input 'x', 0 to 2");
    assert_contains(refusal(labels_ending_in(-100)), "ignore_index");
    assert_contains(refusal(spec_of(SHAPE(1), 255, npy_file("y", "|u1", "(1,)", VALUES(uint8_t, 255)))),
                    "255 is");
}

Test(dataset, passes_only_the_ignored_label_through)
{
    DataSpec *spec = labels_ending_in(-100);
    spec->inputs.items[0].has_ignored_label = true;
    spec->inputs.items[0].ignored_label = -100;
    Dataset *dataset = open_split(spec, SPLIT_TRAIN);
    cr_assert_arr_eq(read_sample(dataset, 0, 1, NULL), ((int32_t[]){1, -100}), 2 * sizeof(int32_t));
    dataset_close(dataset);
    spec->inputs.items[0].ignored_label = -1;
    assert_contains(refusal(spec), "-100");
}

Test(dataset, refuses_values_that_are_or_become_not_finite)
{
    for (int at = 0; at < 40; at += 13) {
        float values[2][40] = {0};
        values[1][at] = -INFINITY;
        assert_contains(
            refusal(spec_of(SHAPE(40), 0, npy_file("x", "<f4", "(2, 40)", values, sizeof values))),
            "row 1 (counting from 0): -inf");
    }
    assert_contains(refusal(spec_of(SHAPE(1), 0, npy_file("x", "<f2", "(1,)", VALUES(uint16_t, 0x7E00)))),
                    "NaN");
    assert_contains(refusal(spec_of(SHAPE(1), 0, npy_file("x", "<f8", "(1,)", VALUES(double, 1e39)))),
                    "1e+39");

    DataSpec *spec = spec_of(SHAPE(1), 0, npy_file("x", "|i1", "(2,)", VALUES(int8_t, 100, -1)));
    spec->inputs.items[0].log1p = true;
    assert_contains(refusal(spec), "log1p of -1");
    spec->inputs.items[0].log1p = false;
    spec->inputs.items[0].scale = 1e37;
    assert_contains(refusal(spec), "100 is not finite once it is scaled");
}

/* The plain formula against both fast paths, on runs that fit neither vectors nor chunks. */
Test(dataset, transforms_then_scales_then_normalises_each_channel)
{
    enum { CHANNELS = 3, LENGTH = 171, COUNT = CHANNELS * LENGTH };
    uint8_t bytes[COUNT];
    float expected[COUNT];
    for (int variant = 0; variant < 4; variant++) {
        bool takes_log = variant & 1;
        for (int k = 0; k < COUNT; k++) {
            int channel = k / LENGTH;
            bytes[k] = k % 128;
            expected[k] = (float)(((takes_log ? log1p(bytes[k]) : bytes[k]) * 0.5 + 1 + channel) / 3);
        }
        const char *path = npy_file("x", variant & 2 ? "|u1" : "|i1", "(1, 3, 171)", bytes, sizeof bytes);
        DataSpec *spec = spec_of(SHAPE(CHANNELS, LENGTH), 0, path);
        InputSpec *input = &spec->inputs.items[0];
        input->log1p = takes_log;
        input->scale = 0.5;
        input->mean = NUMBERS(-1, -2, -3);
        input->std = NUMBERS(3);
        assert_floats(spec, expected, sizeof expected);
    }
}

Test(dataset, subtracts_a_large_mean_before_rounding)
{
    DataSpec *spec = spec_of(SHAPE(2), 0, npy_file("x", "<f8", "(1, 2)", VALUES(double, 1e9 + 0.5, 1e9 - 1)));
    spec->inputs.items[0].mean = NUMBERS(1e9);
    spec->inputs.items[0].std = NUMBERS(1, 4);
    assert_floats(spec, VALUES(float, 0.5F, -0.25F));
}

static Dataset *open_synthetic_split(Split split, uint64_t seed)
{
    DataSpec *spec = spec_of(SHAPE(500), 0, NULL);
    add_input(spec, "twin", SHAPE(500), 0, NULL);
    add_input(spec, "label", SHAPE(500), 5, NULL);
    spec->sources[split] = (SourceSpec){SOURCE_SYNTHETIC, .synthetic_rows = 9};
    Error error;
    return dataset_open(&(DatasetOptions){spec, split, .seed = seed}, &error);
}

Test(synthetic, follows_from_seed_split_input_and_row)
{
    Dataset *sets[] = {open_synthetic_split(SPLIT_TRAIN, 1), open_synthetic_split(SPLIT_TRAIN, 1),
                       open_synthetic_split(SPLIT_TRAIN, 2), open_synthetic_split(SPLIT_EVAL, 1)};
    const float *sample = read_sample(sets[0], 0, 3, NULL);
    size_t size = 500 * sizeof *sample;
    cr_assert_eq(dataset_rows(sets[0]), 9);
    cr_assert_arr_eq(sample, read_sample(sets[1], 0, 3, NULL), size);
    cr_assert_arr_neq(sample, read_sample(sets[2], 0, 3, NULL), size);
    cr_assert_arr_neq(sample, read_sample(sets[3], 0, 3, NULL), size);
    cr_assert_arr_neq(sample, read_sample(sets[0], 1, 3, NULL), size);
    cr_assert_arr_neq(sample, read_sample(sets[0], 0, 4, NULL), size);

    const int32_t *labels = read_sample(sets[0], 2, 0, NULL);
    int counts[5] = {0};
    for (int k = 0; k < 500; k++) {
        cr_assert(sample[k] >= 0 && sample[k] < 1 && labels[k] >= 0 && labels[k] < 5);
        counts[labels[k]]++;
    }
    for (int k = 0; k < 5; k++)
        cr_assert_gt(counts[k], 60);
    for (int k = 0; k < COUNT_OF(sets); k++)
        dataset_close(sets[k]);
}

static uint64_t fingerprint_of(const char *path)
{
    Dataset *dataset = open_split(spec_of(SHAPE(1), 0, path), SPLIT_TRAIN);
    uint64_t fingerprint = dataset_fingerprint(dataset);
    dataset_close(dataset);
    return fingerprint;
}

Test(dataset, fingerprints_values_and_not_files)
{
    const char *path = npy_file("a", "<f4", "(3,)", VALUES(float, 1, 2, 3));
    cr_assert_eq(fingerprint_of(path), fingerprint_of(gzip_file("b", path, 1)));
    cr_assert_neq(fingerprint_of(path), fingerprint_of(npy_file("c", "<f4", "(3,)", VALUES(float, 1, 2, 4))));
    cr_assert_neq(fingerprint_of(path), fingerprint_of(npy_file("d", "<f4", "(3,)", VALUES(float, 2, 1, 3))));
}

/* The file has no blocks but its first and one more. */
Test(dataset, fingerprints_every_row_of_a_large_array)
{
    enum { ROWS = 300, ROW_BYTES = 1 << 20 };
    size_t header;
    const char *path = npy_file("large", "|u1", "(300, 1048576)", "", 0);
    read_whole(path, &header);
    uint64_t fingerprints[2];
    for (int k = 0; k < 2; k++) {
        int file = open(path, O_WRONLY);
        cr_assert(!ftruncate(file, (off_t)header + (off_t)ROWS * ROW_BYTES) &&
                  pwrite(file, &k, 1, (off_t)header + ROW_BYTES + 5) == 1 && !close(file));
        Dataset *dataset = open_split(spec_of(SHAPE(ROW_BYTES), 0, path), SPLIT_TRAIN);
        fingerprints[k] = dataset_fingerprint(dataset);
        dataset_close(dataset);
    }
    cr_assert_neq(fingerprints[0], fingerprints[1]);
}
