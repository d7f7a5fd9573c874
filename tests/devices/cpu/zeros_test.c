/* A convolution's sums whose terms are all zero must be exact, whatever its method. */
#include <criterion/criterion.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "tests/devices/reference.h"
#include "tests/devices/runner.h"
#include "tests/support/scratch.h"

#define TOLERANCE 2e-5

/* Winograd's method with each padding, channels that fill neither a vector nor a bundle, and work enough for
 * several threads; then the direct weight gradient and oneDNN. */
static const char *const nets[] = {
    "input shape=4,16,6,6; conv2d out_channels=16 kernel_size=3 padding=1",
    "input shape=3,35,7,7; conv2d out_channels=19 kernel_size=3 padding=0,2 bias=0",
    "input shape=1,18,4,7; conv2d out_channels=33 kernel_size=3 padding=2,0",
    "input shape=2,17,1,19; conv2d out_channels=16 kernel_size=3 padding=2,1",
    "input shape=2,3,9,9; conv2d out_channels=16 kernel_size=3 padding=1",
    "input shape=2,16,7,7; conv2d out_channels=16 kernel_size=3 stride=2",
};

/* Of a tensor [first, second, height, width]. Elements that differ only along other axes are kept or cleared
 * together. */
enum { FIRST = 1, SECOND = 2, POSITION = 4, ELEMENT = FIRST | SECOND | POSITION };

typedef struct {
    unsigned axes;
    double kept;
} Sparsity;

static const Sparsity sparsities[] = {
    {ELEMENT, 1}, {ELEMENT, 0.5}, {ELEMENT, 0.03}, {ELEMENT, 0.004}, {FIRST | POSITION, 0.05},
    {FIRST, 0.7}, {SECOND, 0.7},  {SECOND, 0.1},   {POSITION, 0.2},  {FIRST | SECOND, 0.1},
};

static void sparsify(const Value *value, double *elements, Sparsity sparsity, RandomKey key)
{
    const int64_t *dims = value->shape.dims, positions = dims[2] * dims[3];
    for (int64_t k = 0; k < shape_elements(value->shape); k++) {
        int64_t first = sparsity.axes & FIRST ? k / positions / dims[1] : 0,
                second = sparsity.axes & SECOND ? k / positions % dims[1] : 0,
                position = sparsity.axes & POSITION ? k % positions : 0;
        if (random_uniform(key, (uint64_t)((first * dims[1] + second) * positions + position)) >=
            sparsity.kept)
            elements[k] = 0;
    }
}

/* Gives each of x, the weight and dy a sparsity, and returns the bias, or NULL. */
static double *make_sparse(Trial *trial, RandomKey key)
{
    double *bias = NULL;
    for (ValueId id = 0; id < trial->block.values.count; id++) {
        const Value *value = &trial->block.values.items[id];
        RandomKey own = random_split(key, (uint64_t)id);
        if (trial->start[id] && value->shape.rank == 4)
            sparsify(value, trial->start[id], sparsities[random_below(own, 0, COUNT_OF(sparsities))],
                     random_split(own, 1));
        else if (trial->start[id] && value->state != NONE)
            bias = trial->start[id];
    }
    return bias;
}

/* Returns how many elements had to be exact. */
static int64_t expect_exact(const Trial *trial, double **got, double **expected, const double *bias,
                            const char *title)
{
    int64_t exact = 0;
    for (ValueId id = 0; id < trial->block.values.count; id++) {
        const Value *value = &trial->block.values.items[id];
        const int64_t *dims = value->shape.dims;
        int64_t count = got[id] ? shape_elements(value->shape) : 0;
        for (int64_t k = 0; k < count; k++) {
            double empty = bias && id == trial->result ? bias[k / dims[3] / dims[2] % dims[1]] : 0;
            exact += expected[id][k] == empty;
            if (expected[id][k] == empty && got[id][k] != empty)
                cr_assert_fail("%s: element %" PRId64 " of %s is %.9g, not %.9g", title, k, value->name,
                               got[id][k], empty);
        }
    }
    return exact;
}

static double **run_on_cpu(Arena *arena, const Trial *trial, int threads, bool allows_bf16)
{
    Device device = open_cpu(threads, allows_bf16);
    double **values = run_trial(arena, &device, trial).values;
    device_close(&device);
    return values;
}

/* bf16 rounds the bias, so there it is zero. */
static void check_sparse_trials(Isa isa)
{
    require_cpu_loops(isa);
    bool allows_bf16 = isa == ISA_AVX512_BF16;
    int64_t exact = 0;
    for (int seed = 0; seed < 12 * COUNT_OF(nets); seed++) {
        Arena arena = {0};
        const char *net = nets[seed % COUNT_OF(nets)],
                   *title = arena_printf(&arena, "%s (seed %d)", net, seed);
        Trial trial = make_trial(&arena, &(Case){.net = net}, FORM_GRADIENTS);
        double *bias = make_sparse(&trial, random_split(1, (uint64_t)seed));
        if (bias && allows_bf16)
            memset(bias, 0, (size_t)trial.block.values.items[trial.result].shape.dims[1] * sizeof *bias);
        double **expected = run_reference(&arena, &trial),
               **got = run_on_cpu(&arena, &trial, 1 + seed / COUNT_OF(nets) % 3, allows_bf16);
        exact += expect_exact(&trial, got, expected, bias, title);
        expect_close(&trial, got, expected, allows_bf16 ? 0.02 : TOLERANCE, title);
        arena_free(&arena);
    }
    cr_assert_gt(exact, 50000);
}

Test(zeros, stay_exact_under_baseline)
{
    check_sparse_trials(ISA_BASELINE);
}

Test(zeros, stay_exact_under_avx2)
{
    check_sparse_trials(ISA_AVX2);
}

Test(zeros, stay_exact_under_avx512)
{
    check_sparse_trials(ISA_AVX512);
}

Test(zeros, stay_exact_under_bf16)
{
    check_sparse_trials(ISA_AVX512_BF16);
}

Test(zeros, do_not_hide_a_weight_that_is_not_finite)
{
    Trial trial = make_trial(test_arena(), &(Case){.net = nets[0]}, FORM_EVALUATION);
    for (ValueId id = 0; id < trial.block.values.count; id++) {
        const Value *value = &trial.block.values.items[id];
        if (value->input != NONE)
            sparsify(value, trial.start[id], (Sparsity){ELEMENT, 0}, 0);
        else if (value->state != NONE && value->shape.rank == 4)
            trial.start[id][4] = INFINITY;
    }
    double **got = run_on_cpu(test_arena(), &trial, 1, false);
    cr_assert(isnan(got[trial.result][0]));
    expect_close(&trial, got, run_reference(test_arena(), &trial), TOLERANCE, nets[0]);
}
