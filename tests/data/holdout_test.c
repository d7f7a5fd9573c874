#include <criterion/criterion.h>
#include <math.h>
#include <unistd.h>

#include "tests/data/fixtures.h"
#include "tests/support/scratch.h"

static DataSpec *with_holdout(int rows, double fraction)
{
    DataSpec *spec = spec_of(SCALAR_SHAPE, rows, counting_file("rows.npy", rows));
    spec->sources[SPLIT_EVAL] = (SourceSpec){SOURCE_HOLDOUT, .holdout = fraction};
    return spec;
}

Test(holdout, divides_the_rows_at_random_and_keeps_their_order)
{
    DataSpec *spec = with_holdout(1000, 0.2);
    int seen[1000] = {0}, early_held = 0;
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        Error error;
        Dataset *dataset = dataset_open(&(DatasetOptions){spec, split, .seed = 10 + split}, &error);
        cr_assert_eq(dataset_rows(dataset), split == SPLIT_TRAIN ? 800 : 200);
        for (int row = 0, last = -1; row < dataset_rows(dataset); row++) {
            int32_t number = *(int32_t *)read_sample(dataset, 0, row, NULL);
            cr_assert(number > last && !seen[number]++);
            early_held += split == SPLIT_EVAL && number < 500;
            last = number;
        }
        dataset_close(dataset);
    }
    cr_assert(early_held > 75 && early_held < 125, "%d", early_held);
}

Test(holdout, is_rounded_and_leaves_a_row_on_each_side)
{
    static const struct {
        double fraction;
        int rows;
    } cases[] = {{0.001, 1}, {0.24, 2}, {0.26, 3}, {0.94, 9}};
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Dataset *dataset = open_split(with_holdout(10, cases[k].fraction), SPLIT_EVAL);
        cr_assert_eq(dataset_rows(dataset), cases[k].rows);
        dataset_close(dataset);
    }
    assert_contains(open_error(with_holdout(10, 0.96), STATUS_FILE), "leaves none of the 10 rows");
}

Test(holdout, shares_the_open_files_of_a_sibling_that_has_every_needed_input)
{
    Error error;
    DataSpec *spec = with_holdout(10, 0.5);
    add_input(spec, "y", SCALAR_SHAPE, 10, counting_file("y.npy", 10));
    Dataset *narrow =
        dataset_open(&(DatasetOptions){spec, SPLIT_TRAIN, .needed = (bool[]){true, false}}, &error);
    Dataset *wide = dataset_open(&(DatasetOptions){spec, SPLIT_TRAIN, .sibling = narrow}, &error);
    cr_assert_eq(unlink(scratch_path("y.npy")), 0);
    Dataset *held = dataset_open(&(DatasetOptions){spec, SPLIT_EVAL, .sibling = wide}, &error);
    cr_assert_not_null(held, "%s", error.message);
    dataset_close(narrow);
    dataset_close(wide);
    cr_assert_arr_eq(read_sample(held, 0, 4, NULL), read_sample(held, 1, 4, NULL), sizeof(int32_t));
    dataset_close(held);
}

enum { ROWS = 600, CLASSES = 4 };

typedef struct {
    int32_t features[ROWS], labels[ROWS];
    int count;
} Rows;

/* Counts the held-out rows by their feature. Returns the holdout's fingerprint. */
static uint64_t hold_out(const Rows *rows, double fraction, int *held)
{
    Label shape = label_printf("(%d,)", rows->count);
    size_t size = (size_t)rows->count * sizeof(int32_t);
    DataSpec *spec = spec_of(SCALAR_SHAPE, ROWS, npy_file("x", "<i4", shape.text, rows->features, size));
    add_input(spec, "y", SCALAR_SHAPE, CLASSES, npy_file("y", "<i4", shape.text, rows->labels, size))->role =
        INPUT_TARGET;
    spec->sources[SPLIT_EVAL] = (SourceSpec){SOURCE_HOLDOUT, .holdout = fraction};
    Dataset *dataset = open_split(spec, SPLIT_EVAL);
    for (int64_t row = 0; row < dataset_rows(dataset); row++)
        held[*(int32_t *)read_sample(dataset, 0, row, NULL)]++;
    uint64_t fingerprint = dataset_holdout_fingerprint(dataset);
    dataset_close(dataset);
    return fingerprint;
}

/* Distinct features, in classes that get ever rarer. */
static Rows draw_rows(uint64_t seed)
{
    Rows rows = {.count = ROWS};
    for (int row = 0; row < ROWS; row++) {
        rows.features[row] = row;
        rows.labels[row] = (int32_t)(CLASSES * pow(random_uniform(seed, row), 6));
    }
    return rows;
}

Test(holdout, takes_each_class_in_proportion)
{
    for (uint64_t seed = 0; seed < 20; seed++) {
        Rows rows = draw_rows(seed);
        double fraction = 0.05 + 0.02 * (double)seed, excess[CLASSES] = {0};
        int held[ROWS] = {0};
        hold_out(&rows, fraction, held);
        for (int row = 0; row < ROWS; row++)
            excess[rows.labels[row]] += held[row] - fraction;
        for (int label = 0; label < CLASSES; label++)
            cr_assert_lt(fabs(excess[label]), 1, "seed %d, class %d", (int)seed, label);
    }
}

Test(holdout, ignores_the_order_of_rows_and_hardly_moves_when_one_goes)
{
    Rows rows = draw_rows(0), reversed = rows;
    for (int row = 0; row < ROWS; row++) {
        reversed.features[row] = rows.features[ROWS - 1 - row];
        reversed.labels[row] = rows.labels[ROWS - 1 - row];
    }
    int held[3][ROWS] = {{0}}, moved = 0;
    uint64_t fingerprint = hold_out(&rows, 0.2, held[0]);
    cr_assert_eq(hold_out(&reversed, 0.2, held[1]), fingerprint);
    cr_assert_arr_eq(held[0], held[1], sizeof held[0]);
    reversed.count--;
    hold_out(&reversed, 0.2, held[2]);
    for (int row = 1; row < ROWS; row++)
        moved += held[0][row] != held[2][row];
    cr_assert_leq(moved, 3);
}

Test(holdout, keeps_rows_with_the_same_features_together_whatever_their_labels)
{
    Rows rows = draw_rows(1);
    for (int row = 0; row < ROWS; row++)
        rows.features[row] = row % (ROWS / 4);
    int held[ROWS] = {0}, total = 0;
    hold_out(&rows, 0.2, held);
    for (int feature = 0; feature < ROWS / 2; total += held[feature++])
        cr_assert(held[feature] == 0 || held[feature] == 4);
    cr_assert(total >= 100 && total <= 140, "%d", total);
}

Test(holdout, leaves_every_case_of_a_few_categories_to_train_on)
{
    Rows rows = draw_rows(2);
    for (int row = 0; row < ROWS; row++)
        rows.features[row] = row % 5;
    int held[ROWS] = {0};
    hold_out(&rows, 0.2, held);
    for (int feature = 0; feature < 5; feature++)
        cr_assert(held[feature] > 10 && held[feature] < 40, "%d", held[feature]);
}
