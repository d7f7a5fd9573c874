#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "data/batch.h"
#include "data/mixup.h"
#include "data/pictures/colour_jitter.h"
#include "tests/data/fixtures.h"
#include "tests/support/scratch.h"

enum { PIXELS = 37, COUNT = 3 * PIXELS };

static double grey_of(const double *pixel)
{
    return 0.2989 * pixel[0] + 0.587 * pixel[1] + 0.114 * pixel[2];
}

/* By way of HSV and its six sectors. */
static void reference_hue(double *pixel, double turn)
{
    double r = pixel[0], g = pixel[1], b = pixel[2], v = fmax(r, fmax(g, b)), low = fmin(r, fmin(g, b));
    if (v == low)
        return;
    double h = v == r ? (g - b) / (v - low) : v == g ? 2 + (b - r) / (v - low) : 4 + (r - g) / (v - low);
    h = fmod(h + 6 * turn + 12, 6);
    double f = h - floor(h), falling = v - (v - low) * f, rising = low + (v - low) * f;
    const double sectors[6][3] = {{v, rising, low},  {falling, v, low}, {low, v, rising},
                                  {low, falling, v}, {rising, low, v},  {v, low, falling}};
    memcpy(pixel, sectors[(int)h], sizeof sectors[0]);
}

static void reference_jitter(ColourJitter jitter, double pixels[PIXELS][3])
{
    for (int step = 0; step < JITTER_KINDS; step++) {
        JitterKind kind = jitter.order[step];
        double amount = jitter.amounts[kind], mean = 0;
        for (int k = 0; k < PIXELS; k++)
            mean += grey_of(pixels[k]) / PIXELS;
        for (int k = 0; k < PIXELS; k++) {
            double other = kind == JITTER_CONTRAST     ? mean
                           : kind == JITTER_SATURATION ? grey_of(pixels[k])
                                                       : 0;
            if (kind == JITTER_HUE)
                reference_hue(pixels[k], amount);
            for (int c = 0; c < 3 && kind != JITTER_HUE; c++)
                pixels[k][c] = fmin(fmax(amount * pixels[k][c] + (1 - amount) * other, 0), 255);
        }
    }
}

static const Augmentation all_colours = {.brightness = 0.6, .contrast = 0.7, .saturation = 1, .hue = 0.5};

Test(colour_jitter, agrees_with_its_reference_for_bytes_and_floats)
{
    uint8_t bytes[COUNT];
    float floats[COUNT], shares[COUNT];
    for (int k = 0; k < COUNT; k++) {
        floats[k] = bytes[k] =
            k % PIXELS < 3 ? k % PIXELS * 127 : (uint8_t)random_bits(1, k); /* greys first */
        shares[k] = floats[k] / 255;
    }
    const struct {
        const char *dtype;
        const void *data;
        double white, tolerance;
    } arrays[] = {{"|u1", bytes, 255, 0.502}, {"<f4", floats, 255, 0.002}, {"<f4", shares, 1, 0.002}};
    for (int a = 0; a < COUNT_OF(arrays); a++) {
        DataSpec *spec = spec_of(SHAPE(3, 1, PIXELS), 0,
                                 npy_file("x", arrays[a].dtype, "(1, 3, 1, 37)", arrays[a].data,
                                          a ? sizeof floats : sizeof bytes));
        spec->inputs.items->augment = all_colours;
        Dataset *dataset = open_split(spec, SPLIT_TRAIN);
        for (RandomKey draw = 0; draw < 100; draw++) {
            double expected[PIXELS][3];
            for (int k = 0; k < COUNT; k++)
                expected[k % PIXELS][k / PIXELS] = bytes[k];
            reference_jitter(draw_colour_jitter(all_colours, draw), expected);
            const float *sample = read_sample(dataset, 0, 0, &draw);
            double worst = 0;
            for (int k = 0; k < COUNT; k++)
                worst =
                    fmax(worst, fabs(sample[k] * 255 / arrays[a].white - expected[k % PIXELS][k / PIXELS]));
            cr_assert_leq(worst, arrays[a].tolerance, "array %d, draw %d: off by %g", a, (int)draw, worst);
        }
        cr_assert_arr_eq(read_sample(dataset, 0, 0, NULL), a == 2 ? shares : floats, sizeof floats);
        dataset_close(dataset);
    }
}

Test(colour_jitter, draws_every_order_and_the_whole_range)
{
    enum { ORDERS = 24, DRAWS = 200 * ORDERS };
    int counts[256] = {0}, orders = 0;
    float lowest[] = {1, 1, 1, 0}, highest[] = {1, 1, 1, 0};
    for (RandomKey draw = 0; draw < DRAWS; draw++) {
        ColourJitter jitter = draw_colour_jitter(all_colours, draw);
        int code = 0;
        for (int k = 0; k < JITTER_KINDS; k++) {
            code = 4 * code + (int)jitter.order[k];
            lowest[k] = fminf(lowest[k], jitter.amounts[k]);
            highest[k] = fmaxf(highest[k], jitter.amounts[k]);
        }
        orders += ++counts[code] == 140;
    }
    cr_assert_eq(orders, ORDERS);
    const float ends[][2] = {{0.4F, 1.6F}, {0.3F, 1.7F}, {0, 2}, {-0.5F, 0.5F}};
    for (int k = 0; k < JITTER_KINDS; k++)
        cr_assert(fabsf(lowest[k] - ends[k][0]) < 0.01 && fabsf(highest[k] - ends[k][1]) < 0.01, "kind %d",
                  k);
}

/* Under Beta(α, α), λ(1 - λ) has the mean α / (4α + 2). */
Test(mixup, shares_have_betas_moments_and_choose_classes_in_proportion)
{
    enum { DRAWS = 40000 };
    const double alphas[] = {1e-9, 0.2, 1, 8};
    for (int a = 0; a < COUNT_OF(alphas); a++) {
        double mean = 0, product = 0, kept = 0, squares = 0;
        for (int k = 0; k < DRAWS; k++) {
            Mixture mixture = draw_mixture(alphas[a], random_split(a, k));
            double share = mixture.share;
            mean += share / DRAWS;
            product += share * (1 - share) / DRAWS;
            kept += (mixture.keeps_classes ? share : 0) / DRAWS;
            squares += share * share / DRAWS;
        }
        cr_assert_float_eq(mean, 0.5, 0.01);
        cr_assert_float_eq(product, alphas[a] / (4 * alphas[a] + 2), 0.002);
        cr_assert_float_eq(kept, squares, 0.005);
    }
}

enum { ROWS = 12, BATCH = 6 };

/* [BATCH, ROWS] floats, whatever the input: rows outside `rows` stay zero. */
static const void *prepare(const Dataset *dataset, LoaderMode mode, int64_t batch, int input, RowRange rows)
{
    RowRequest request = {input, rows};
    LoaderOptions options = {dataset,         .mode = mode,         .batch_size = BATCH,
                             .shuffle = true, .requests = &request, .request_count = 1};
    BatchLayout layout;
    Error error;
    cr_assert(batch_layout(test_arena(), &options, &layout, &error));
    uint8_t *bytes = arena_allocate(test_arena(), 1, layout.size),
            *fed = arena_allocate(test_arena(), BATCH, sizeof(float[ROWS]));
    batch_prepare(&layout, batch, arena_allocate(test_arena(), 1, dataset_scratch_size(dataset)), bytes);
    batch_copy_rows(&layout, layout.pieces.items, batch, bytes, rows, fed);
    return fed;
}

/* Row k's picture is bright only at pixel k, so a blend shows its two rows and their shares. */
Test(mixup, blends_all_inputs_alike_whichever_rows_a_rank_has)
{
    enum { PICTURE, CLASS, NUMBER };
    uint8_t pictures[ROWS][ROWS] = {0};
    for (int k = 0; k < ROWS; k++)
        pictures[k][k] = 1;
    DataSpec *spec =
        spec_of(SHAPE(1, 1, ROWS), 0, npy_file("x", "|u1", "(12, 12)", pictures, sizeof pictures));
    spec->inputs.items->augment.mixup = 4;
    add_input(spec, "class", SCALAR_SHAPE, ROWS, counting_file("class", ROWS));
    add_input(spec, "number", SCALAR_SHAPE, 0, counting_file("number", ROWS));
    Dataset *dataset = open_split(spec, SPLIT_TRAIN);
    RowRange all = {0, BATCH};
    for (int batch = 0; batch < 6; batch++) {
        const float *blends = prepare(dataset, LOADER_TRAINING, batch, PICTURE, all);
        const float *numbers = prepare(dataset, LOADER_TRAINING, batch, NUMBER, all);
        const int32_t *classes = prepare(dataset, LOADER_TRAINING, batch, CLASS, all);
        for (int64_t k = 0; k < BATCH; k++) {
            const float *blend = blends + k * ROWS;
            double sum = 0, number = 0;
            int parts = 0;
            for (int row = 0; row < ROWS; row++) {
                parts += blend[row] > 0;
                sum += blend[row];
                number += (double)blend[row] * row;
            }
            cr_assert(parts == 2 && fabs(sum - 1) < 1e-6 && blend[classes[k]] > 0);
            cr_assert_float_eq(numbers[k], number, 1e-5);
            cr_assert_arr_eq(prepare(dataset, LOADER_TRAINING, batch, PICTURE, (RowRange){k, k + 1}), blend,
                             sizeof(float[ROWS]));
        }
    }
    cr_assert_arr_eq(prepare(dataset, LOADER_EVALUATION, 0, NUMBER, all), ((float[]){0, 1, 2, 3, 4, 5}),
                     sizeof(float[BATCH]));
    dataset_close(dataset);
}
