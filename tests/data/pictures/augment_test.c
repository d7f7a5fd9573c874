#include "data/pictures/augment.h"

#include <criterion/criterion.h>
#include <math.h>

#include "tests/data/fixtures.h"

enum { PLANES = 2, HEIGHT = 5, WIDTH = 19, AREA = HEIGHT * WIDTH, COUNT = PLANES * AREA };

static const char *const dtypes[] = {"|u1", ">u2", "<f4"};

/* One picture that counts from 1, normalised as raw - 10 * (plane + 1). */
static Dataset *open_picture(int dtype, Augmentation augment)
{
    uint8_t bytes[COUNT], pairs[COUNT][2] = {0};
    float floats[COUNT];
    for (int k = 0; k < COUNT; k++)
        floats[k] = bytes[k] = pairs[k][1] = k + 1;
    const void *data[] = {bytes, pairs, floats};
    const char *path =
        npy_file(dtypes[dtype], dtypes[dtype], "(1, 2, 5, 19)", data[dtype], (size_t)COUNT << dtype);
    DataSpec *spec = spec_of(SHAPE(PLANES, HEIGHT, WIDTH), 0, path);
    spec->inputs.items[0].mean = NUMBERS(10, 20);
    spec->inputs.items[0].augment = augment;
    return open_split(spec, SPLIT_TRAIN);
}

static bool is_moved(const float *sample, int down, int right, bool is_flipped)
{
    for (int k = 0; k < COUNT; k++) {
        int plane = k / AREA, y = k / WIDTH % HEIGHT + down;
        int x = (is_flipped ? WIDTH - 1 - k % WIDTH : k % WIDTH) + right;
        int raw = y < 0 || y >= HEIGHT || x < 0 || x >= WIDTH ? 0 : plane * AREA + y * WIDTH + x + 1;
        if (sample[k] != (float)(raw - 10 * (plane + 1)))
            return false;
    }
    return true;
}

Test(augment, gives_every_shift_and_flip_evenly_with_raw_zeros_outside)
{
    enum { OUTCOMES = 5 * 5 * 2, EACH = 60 };
    for (int dtype = 0; dtype < COUNT_OF(dtypes); dtype++) {
        Dataset *dataset = open_picture(dtype, (Augmentation){.hflip = true, .crop_padding = 2});
        cr_assert(is_moved(read_sample(dataset, 0, 0, NULL), 0, 0, false));
        int counts[OUTCOMES] = {0};
        for (int k = 0; k < OUTCOMES * EACH; k++) {
            const float *sample = read_sample(dataset, 0, 0, &(RandomKey){random_split(1, k)});
            int outcome = 0;
            while (outcome < OUTCOMES &&
                   !is_moved(sample, outcome % 5 - 2, outcome / 5 % 5 - 2, outcome / 25))
                outcome++;
            cr_assert_lt(outcome, OUTCOMES, "%s, draw %d", dtypes[dtype], k);
            counts[outcome]++;
        }
        for (int k = 0; k < OUTCOMES; k++)
            cr_assert(counts[k] > EACH / 2 && counts[k] < EACH * 3 / 2, "outcome %d: %d", k, counts[k]);
        dataset_close(dataset);
    }
}

Test(augment, may_shift_a_picture_out_of_sight)
{
    Dataset *dataset = open_picture(0, (Augmentation){.crop_padding = 1000000});
    for (int k = 0; k < 8; k++)
        cr_assert(is_moved(read_sample(dataset, 0, 0, &(RandomKey){random_split(1, k)}), HEIGHT, 0, false));
    dataset_close(dataset);
}

Test(augment, crop_boxes_keep_to_their_areas_and_ratios)
{
    double least = 1, most = 0;
    int wide = 0;
    for (int k = 0; k < 2000; k++) {
        CropBox box = random_crop_box(random_split(2, k), 1000, 1000);
        cr_assert(box.top >= 0 && box.left >= 0 && box.top + box.height <= 1000 &&
                  box.left + box.width <= 1000);
        cr_assert_lt(fabs(log((double)box.width / (double)box.height)), log(1.34));
        least = fmin(least, (double)(box.width * box.height) / 1e6);
        most = fmax(most, (double)(box.width * box.height) / 1e6);
        wide += box.width > box.height;
    }
    cr_assert(least > 0.079 && least < 0.09 && most > 0.95 && wide > 900 && wide < 1100);
    CropBox thin = random_crop_box(3, 3, 1000);
    cr_assert(thin.top == 0 && thin.height == 3 && thin.left == 498 && thin.width == 4);
}

static double source_position(int index, double first, double last, int size)
{
    return fmin(first + fmax((index + 0.5) * (last - first + 1) / size - 0.5, 0), last);
}

/* Bilinear resizing is exact on a linear picture, and its corners tell which box was taken. */
Test(augment, resized_crop_stretches_one_box_of_every_plane)
{
    for (int k = 0; k < 90; k++) {
        Dataset *dataset = open_picture(k % COUNT_OF(dtypes), (Augmentation){.random_resized_crop = true});
        const float *sample = read_sample(dataset, 0, 0, &(RandomKey){random_split(4, k)});
        int first = (int)lroundf(sample[0]) + 9, last = (int)lroundf(sample[AREA - 1]) + 9;
        int top = first / WIDTH, bottom = last / WIDTH;
        cr_assert_lt(last % WIDTH - first % WIDTH, WIDTH / 2);
        for (int at = 0; at < COUNT; at++) {
            int plane = at / AREA;
            double raw = plane * AREA + WIDTH * source_position(at / WIDTH % HEIGHT, top, bottom, HEIGHT) +
                         source_position(at % WIDTH, first % WIDTH, last % WIDTH, WIDTH) + 1;
            cr_assert_float_eq(sample[at], raw - 10 * (plane + 1), 1e-4, "draw %d, element %d", k, at);
        }
        dataset_close(dataset);
    }
}

Test(augment, all_three_agree_whatever_the_stored_type)
{
    Augmentation all = {.hflip = true, .random_resized_crop = true, .crop_padding = 1};
    Dataset *in_place = open_picture(0, all), *in_scratch = open_picture(1, all);
    for (int k = 0; k < 20; k++) {
        RandomKey draw = random_split(5, k);
        cr_assert_arr_eq(read_sample(in_place, 0, 0, &draw), read_sample(in_scratch, 0, 0, &draw),
                         COUNT * sizeof(float));
    }
    dataset_close(in_place);
    dataset_close(in_scratch);
}
