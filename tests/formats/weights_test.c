#include "formats/weights.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "formats/initial_values.h"
#include "formats/safetensors.h"
#include "tests/data/fixtures.h"
#include "tests/support/scratch.h"

static Error error;
static const char *noted = "";
static const float counting[] = {1, 2, 3, 4, 5, 6, 7};

static void keep_note(void *context, NoteLevel level, const char *text)
{
    (void)context, (void)level;
    noted = arena_printf(test_arena(), "%s%s\n", noted, text);
}

static void add_state(Net *net, const char *name, Shape shape, Init init)
{
    map_put(test_arena(), &net->state_index, name, net->state.count);
    vec_push(test_arena(), &net->state, (StateTensor){.name = name, .shape = shape, .init = init});
}

enum { BODY, HEAD, BIAS };

static Safetensors *opened[16];
static int opened_count;

static void close_files(void)
{
    while (opened_count)
        safetensors_close(opened[--opened_count]);
}

TestSuite(weights, .fini = close_files);

/* "twin" shares the body's weight. */
static WeightsOptions options_for(const char *path)
{
    static const Notes notes = {.emit = keep_note};
    Net *net = net_new(test_arena(), 1);
    add_state(net, "body.weight", SHAPE(2, 3), (Init){INIT_NORMAL, 1});
    add_state(net, "head.weight", SHAPE(2, 3), (Init){INIT_NORMAL, 1});
    add_state(net, "head.bias", SHAPE(2), (Init){.kind = INIT_ONES});
    map_put(test_arena(), &net->state_index, "twin.weight", BODY);
    WeightsOptions options = {.net = net, .is_init = true, .notes = &notes};
    if (path) {
        options.file = opened[opened_count++] = weights_file_open(test_arena(), path, &options.path, &error);
        cr_assert(options.file, "%s", error.message);
    }
    return options;
}

#define SAVED(...) options_for(save(VALUES(NamedTensor, __VA_ARGS__)))
#define MATRIX(name) ((NamedTensor){name, SHAPE(2, 3), counting})
#define VECTOR(name) ((NamedTensor){name, SHAPE(2), counting})

static const char *save(const NamedTensor *tensors, size_t size)
{
    const char *path = scratch_text("run/" WEIGHTS_FILE_NAME, "");
    cr_assert(safetensors_write(path, tensors, (int)(size / sizeof *tensors), NULL, &error));
    return path;
}

static const float *filled(WeightsOptions options, int state)
{
    Weights *weights = weights_open(&options, &error);
    cr_assert_not_null(weights, "%s\n%s", error.message, error.detail);
    float *values = arena_new(test_arena(), float, 6);
    weights_fill(weights, state, values);
    weights_close(weights);
    return values;
}

static void assert_refused(WeightsOptions options, Status status, const char *words)
{
    cr_assert(!weights_open(&options, &error) && error.status == status, "%s", words);
    assert_contains(error.message, words);
}

static void reinit(WeightsOptions *options, const char *pattern)
{
    vec_push(test_arena(), &options->reinit, (Pattern){.text = pattern});
}

Test(weights, are_drawn_from_the_seed_and_the_name_alone)
{
    WeightsOptions options = options_for(NULL), reseeded = options, alone = {.net = net_new(test_arena(), 1)};
    reseeded.seed = 1;
    add_state((Net *)alone.net, "head.weight", SHAPE(6), (Init){INIT_NORMAL, 1});
    const float *head = filled(options, HEAD);
    cr_assert_arr_eq(head, filled(alone, 0), 6 * sizeof(float));
    cr_assert_arr_neq(head, filled(options, BODY), 6 * sizeof(float));
    cr_assert_arr_neq(head, filled(reseeded, HEAD), 6 * sizeof(float));
    cr_assert_arr_eq(filled(options, BIAS), ((float[]){1, 1, 0}), 3 * sizeof(float));
}

Test(weights, come_from_a_file_or_the_folder_of_a_run)
{
    WeightsOptions options = SAVED(MATRIX("body.weight"), MATRIX("head.weight"), VECTOR("head.bias"));
    cr_assert_arr_eq(filled(options, HEAD), counting, 6 * sizeof(float));
    options = options_for(scratch_path("run"));
    Weights *weights = weights_open(&options, &error);
    cr_assert_str_eq(weights_path(weights), scratch_path("run/" WEIGHTS_FILE_NAME));
    cr_assert_str_eq(weights_metadata(weights, "format"), "pt");
    cr_assert_str_empty(noted);
    weights_close(weights);
    cr_assert_null(weights_file_open(test_arena(), scratch_path(""), &options.path, &error));
    assert_contains(error.message, "has no " WEIGHTS_FILE_NAME);
}

Test(weights, lists_misfits_and_suggests_reinit)
{
    WeightsOptions options = SAVED(MATRIX("body.weight"), {"head.weight", SHAPE(3, 2), counting});
    assert_refused(options, STATUS_FILE, "--reinit head");
    assert_contains(error.detail, "head.weight: the net has [2, 3], the file has [3, 2]");
    assert_contains(error.detail, "head.bias: the net has [2], the file has none");
    options.is_init = false;
    assert_refused(options, STATUS_FILE, "2 tensors are missing or different");
    assert_contains(error.message, "train from them with --init and --reinit head");
    assert_refused(SAVED(VECTOR("other")), STATUS_FILE, "--reinit body,head");
}

Test(weights, may_differ_by_leading_sizes_of_1_and_no_others)
{
    const struct {
        Shape net, file;
        bool fits;
    } cases[] = {
        {SHAPE(1, 6), SHAPE(1, 1, 6), true},
        {SHAPE(1, 1, 2, 3), SHAPE(2, 3), true},
        {SHAPE(1), {0}, true},
        {SHAPE(6, 1, 1), SHAPE(6), false},
        {SHAPE(2, 3), SHAPE(2, 1, 3), false},
        {SHAPE(1, 6), SHAPE(6, 1), false},
        {SHAPE(2, 3), SHAPE(1, 6), false},
        {SHAPE(3), SHAPE(2, 3), false},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        WeightsOptions options = SAVED({"token", cases[k].file, counting});
        options.net = net_new(test_arena(), 1);
        add_state((Net *)options.net, "token", cases[k].net, (Init){0});
        if (!cases[k].fits) {
            assert_refused(options, STATUS_FILE, "does not fit");
            continue;
        }
        cr_assert_arr_eq(filled(options, 0), counting, shape_elements(cases[k].net) * sizeof(float));
        Weights *weights = weights_open(&options, &error);
        cr_assert(shape_equal(weights_stored(weights, 0)->shape, cases[k].net), "case %d", k);
        weights_close(weights);
    }
}

Test(weights, cuts_a_long_list_of_misfits)
{
    WeightsOptions options = SAVED(MATRIX("body.weight"));
    for (int k = 0; k < 30; k++)
        add_state((Net *)options.net, arena_printf(test_arena(), "more.%d", k), SHAPE(1), (Init){0});
    assert_refused(options, STATUS_FILE, "32 tensors");
    assert_contains(error.detail, "and 20 more");
}

Test(weights, refuses_integers)
{
    size_t size;
    char *bytes = (char *)read_whole(SAVED(MATRIX("body.weight")).path, &size);
    *strstr(bytes + 8, "F32") = 'I';
    assert_refused(options_for(scratch_bytes("integers", bytes, size)), STATUS_FILE, "does not fit");
    assert_contains(error.detail, "the file has I32 [2, 3]");
}

Test(weights, draws_what_reinit_matches_and_skips_what_is_not_needed)
{
    WeightsOptions options = SAVED(MATRIX("body.weight"), VECTOR("head.weight")), partial = options;
    reinit(&options, "head");
    cr_assert_arr_eq(filled(options, BODY), counting, 6 * sizeof(float));
    cr_assert_arr_eq(filled(options, HEAD), filled(options_for(NULL), HEAD), 6 * sizeof(float));
    partial.needed = (bool[]){true, false, false};
    cr_assert_arr_eq(filled(partial, BODY), counting, 6 * sizeof(float));
    cr_assert_str_empty(noted);
    reinit(&options, "haed");
    assert_refused(options, STATUS_USAGE, "'haed' matches no parameter; did you mean 'head'?");
}

Test(weights, drops_a_prefix_only_if_all_names_carry_it)
{
    WeightsOptions options = SAVED(MATRIX("module.net.body.weight"), MATRIX("module.net.head.weight"),
                                   VECTOR("module.net.head.bias"));
    cr_assert_arr_eq(filled(options, BODY), counting, 6 * sizeof(float));
    assert_contains(noted, "starts with 'module.net.'");

    options = SAVED(MATRIX("module.head.weight"), VECTOR("module.head.bias"));
    reinit(&options, "body");
    cr_assert_arr_eq(filled(options, HEAD), counting, 6 * sizeof(float));
    assert_contains(noted, "starts with 'module.'");

    assert_refused(SAVED(MATRIX("module.body.weight"), MATRIX("module.head.weight"), VECTOR("head.bias")),
                   STATUS_FILE, "2 tensors");
}

Test(weights, notes_extras_but_not_counters_or_shared_copies)
{
    WeightsOptions options =
        SAVED({"twin.weight", SHAPE(2, 3), counting + 1}, MATRIX("body.weight"), MATRIX("head.weight"),
              VECTOR("head.bias"), VECTOR("old.bias"), VECTOR("body.num_batches_tracked"));
    cr_assert_arr_eq(filled(options, BODY), counting, 6 * sizeof(float));
    assert_contains(noted, "1 extra tensor that the net does not use: old.bias\n");
}

Test(weights, finds_a_shared_tensor_under_the_name_of_its_copy)
{
    WeightsOptions options = SAVED(MATRIX("twin.weight"), MATRIX("head.weight"), VECTOR("head.bias"));
    cr_assert_arr_eq(filled(options, BODY), counting, 6 * sizeof(float));
}

Test(weights, refuses_values_that_are_not_finite_unless_redrawn)
{
    WeightsOptions options =
        SAVED(MATRIX("body.weight"), MATRIX("head.weight"), {"head.bias", SHAPE(2), (float[]){0, NAN}});
    assert_refused(options, STATUS_FILE, "element 1 of 'head.bias' is not finite");
    reinit(&options, "*.bias");
    cr_assert_eq(filled(options, BIAS)[1], 1);
}

enum { DRAWS = 2000000 };

/* Within four deviations of the count that `chance` gives. */
static void assert_share_below(const float *values, double limit, double chance)
{
    int below = 0;
    for (int k = 0; k < DRAWS; k++)
        below += values[k] < limit;
    cr_assert_leq(fabs(below - chance * DRAWS), 4 * sqrt(DRAWS * chance * (1 - chance)), "below %g: %d",
                  limit, below);
}

Test(initial_values, follow_their_distributions_into_the_tails)
{
    float *values = arena_new(test_arena(), float, DRAWS);
    draw_piece((Draw){{INIT_NORMAL, 0.5}, random_key(0, "normal")}, (Piece){.count = DRAWS}, values);
    for (int quarters = -17; quarters <= 17; quarters++)
        assert_share_below(values, 0.5 * quarters / 4, 0.5 * erfc(-quarters / 4.0 / sqrt(2)));
    draw_piece((Draw){{INIT_UNIFORM, 2}, random_key(0, "uniform")}, (Piece){.count = DRAWS}, values);
    for (int halves = -4; halves <= 4; halves++)
        assert_share_below(values, halves / 2.0, (halves + 4) / 8.0);
}

Test(initial_values, keep_their_values)
{
    float values[2];
    draw_piece((Draw){{INIT_NORMAL, 1}, 7}, (Piece){.count = 2}, values);
    cr_assert_eq(values[1], 0x1.5236d6p-4F);
    draw_piece((Draw){{INIT_UNIFORM, 1}, 7}, (Piece){.count = 2}, values);
    cr_assert_eq(values[1], 0x1.130f36p-5F);
    draw_piece((Draw){{.kind = INIT_ZEROS}, 7}, (Piece){.count = 2}, values);
    cr_assert_eq(values[1], 0);
}
