#include "tests/cli/random_net.h"

#include <criterion/criterion.h>
#include <inttypes.h>

#include "base/random.h"
#include "tests/cli/program.h"

enum { PLACEMENTS_PER_NET = 2 };
static const double ROUNDING = 1e-4;

typedef struct {
    RandomKey key;
    uint64_t draws;
} Dice;

static int roll(Dice *dice, int sides)
{
    return (int)random_below(dice->key, dice->draws++, (uint64_t)sides);
}

static const char *pick(Dice *dice, StringVec choices)
{
    return choices.items[roll(dice, choices.count)];
}

#define PICK(dice, choices) (choices)[roll(dice, COUNT_OF(choices))]

/* A net is a stage of pictures, then one of vectors. Within a stage every result has one shape, so that any
 * two may be joined, and any two dense layers may share their parameters. */
typedef struct {
    Dice dice;
    Text text;
    StringVec nodes, results, owners;
    bool has_pictures;
    int width;
} Grower;

static const char *add_node(Grower *grower, const char *format, ...) PRINTF_LIKE(2, 3);

static const char *add_node(Grower *grower, const char *format, ...)
{
    const char *name = arena_printf(test_arena(), "n%d", grower->nodes.count);
    va_list arguments;
    va_start(arguments, format);
    text_printf(&grower->text, "  - {name: %s, op: %s}\n", name,
                arena_vprintf(test_arena(), format, arguments));
    va_end(arguments);
    vec_push(test_arena(), &grower->nodes, name);
    return name;
}

static const char *add_dense(Grower *grower, const char *input, const char *more)
{
    return grower->has_pictures
               ? add_node(grower, "conv2d, in: %s, out_channels: %d, kernel_size: 3, padding: 1%s", input,
                          grower->width, more)
               : add_node(grower, "linear, in: %s, out_features: %d%s", input, grower->width, more);
}

/* Each of these extends the net from `last`, and returns the new last result. */
typedef const char *Growth(Grower *grower, const char *last);

static const char *grow_dense(Grower *grower, const char *last)
{
    const char *name = add_dense(grower, last, "");
    vec_push(test_arena(), &grower->owners, name);
    return name;
}

static const char *grow_shared(Grower *grower, const char *last)
{
    if (!grower->owners.count)
        last = add_node(grower, "tanh, in: %s", grow_dense(grower, last));
    return add_dense(grower, last, label_printf(", share: %s", pick(&grower->dice, grower->owners)).text);
}

/* A large eps, since a channel that a relu has nearly emptied would magnify rounding. */
static const char *grow_norm(Grower *grower, const char *last)
{
    return add_node(grower, "batch_norm, in: %s, eps: 0.01", last);
}

static const char *grow_activation(Grower *grower, const char *last)
{
    static const char *const ops[] = {"relu", "relu", "tanh", "gelu", "silu", "sigmoid"};
    return add_node(grower, "%s, in: %s", PICK(&grower->dice, ops), last);
}

static const char *grow_unit(Grower *grower, const char *last)
{
    return grow_activation(grower, grow_norm(grower, add_dense(grower, last, ", bias: false")));
}

static const char *grow_dropout(Grower *grower, const char *last)
{
    return add_node(grower, "dropout, in: %s, p: 0.3", last);
}

static const char *grow_skip(Grower *grower, const char *last)
{
    static const char *const ops[] = {"add", "add", "average", "mul"};
    const char *op = PICK(&grower->dice, ops);
    return add_node(grower, "%s, in: [%s, %s]", op, last, pick(&grower->dice, grower->results));
}

static const char *grow_branch(Grower *grower, const char *last)
{
    const char *side = grow_dense(grower, pick(&grower->dice, grower->results));
    return add_dense(grower, add_node(grower, "concat, in: [%s, %s]", last, side), "");
}

static const char *grow_late_input(Grower *grower, const char *last)
{
    const char *side = add_node(grower, "linear, in: late, out_features: %d", grower->width);
    if (grower->has_pictures)
        side = add_node(grower, "reshape, in: %s, shape: [-1, 1, 1]", side);
    return add_node(grower, "add, in: [%s, %s]", last, side);
}

static const char *grow_parameter(Grower *grower, const char *last)
{
    const char *offset = add_node(grower, "parameter, shape: [%d%s], init: {normal: 0.3}", grower->width,
                                  grower->has_pictures ? ", 1, 1" : "");
    return add_node(grower, "add, in: [%s, %s]", last, offset);
}

static const char *grow_early_loss(Grower *grower, const char *last)
{
    const char *features = grower->has_pictures ? add_node(grower, "global_avg_pool, in: %s", last) : last;
    const char *head = add_node(grower, "linear, in: %s, out_features: 4", features);
    if (roll(&grower->dice, 2))
        add_node(grower, "mse_loss, in: [%s, target], weight: 0.3", head);
    else
        add_node(grower, "cross_entropy, in: [%s, label], ignore_index: 1, class_weights: [1, 2, 3, 0.5]",
                 head);
    return last;
}

static const char *grow_stage(Grower *grower, const char *input, bool has_pictures)
{
    static Growth *const growths[] = {grow_dense,      grow_shared,    grow_norm,      grow_activation,
                                      grow_unit,       grow_dropout,   grow_skip,      grow_branch,
                                      grow_late_input, grow_parameter, grow_early_loss};
    static const int widths[] = {3, 4, 6, 16};
    grower->has_pictures = has_pictures;
    grower->width = PICK(&grower->dice, widths);
    grower->results = grower->owners = (StringVec){0};
    const char *last = add_dense(grower, input, "");
    for (int count = 2 + roll(&grower->dice, 4); count; count--) {
        vec_push(test_arena(), &grower->results, last);
        last = PICK(&grower->dice, growths)(grower, last);
    }
    return last;
}

/* Adam's eps is large too: it would turn the rounding in a gradient that should be zero into whole steps. */
static void add_recipe(Grower *grower)
{
    static const char *const optimizers[] = {
        "sgd, lr: 0.03", "sgd, lr: 0.02, momentum: 0.9, weight_decay: 0.01", "adamw, lr: 0.01, eps: 0.01"};
    int microbatches = 1 + roll(&grower->dice, 3), rows = 4 * microbatches + roll(&grower->dice, 6);
    text_printf(&grower->text, "train:\n  steps: 4\n  batch_size: %d\n  microbatches: %d\n", rows,
                microbatches);
    text_printf(&grower->text, "  optimizer: {type: %s}\n", PICK(&grower->dice, optimizers));
    if (roll(&grower->dice, 2))
        text_printf(&grower->text, "  clip_grad_norm: 0.25\n");
}

RandomNet random_net(uint64_t seed)
{
    static const char *const shrinkers[] = {"max_pool2d, kernel_size: 2", "avg_pool2d, kernel_size: 3",
                                            "conv2d, out_channels: 2, kernel_size: 2, stride: 2"};
    Grower grower = {.dice = {random_key(seed, "net"), 0}};
    text_printf(&grower.text, "inputs:\n"
                              "  image: {shape: [2, 6, 6], augment: {hflip: true, crop_padding: 1}}\n"
                              "  late: {shape: [3]}\n"
                              "  target: {shape: [4]}\n"
                              "  label: {classes: 4}\n"
                              "data: {train: {synthetic: 40}, eval: {synthetic: 19}}\n"
                              "net:\n");
    const char *last = grow_stage(&grower, "image", true);
    last = add_node(&grower, "%s, in: %s", PICK(&grower.dice, shrinkers), last);
    last = grow_stage(&grower, add_node(&grower, "flatten, in: %s", last), false);
    last = add_node(&grower, "linear, in: %s, out_features: 4", last);
    add_node(&grower, "cross_entropy, in: [%s, label]", last);
    add_node(&grower, "accuracy, in: [%s, label]", last);
    add_recipe(&grower);
    RandomNet net = {arena_string(test_arena(), text_string(&grower.text)), grower.nodes};
    text_free(&grower.text);
    return net;
}

/* In any order, and now and then with weights so uneven that a device gets no rows. */
static void add_devices(Text *flags, Dice *dice, const Machines *machines)
{
    static const char *const weights[] = {"", "", "", "", "*2", "*20"};
    Machines unused = *machines;
    int left = 1;
    while (left < COUNT_OF(unused.devices) && unused.devices[left])
        left++;
    for (int count = 1 + roll(dice, left); count; count--) {
        int chosen = roll(dice, left);
        text_printf(flags, "%s%s%s", unused.devices[chosen], PICK(dice, weights), count > 1 ? "," : "");
        unused.devices[chosen] = unused.devices[--left];
    }
}

const char *random_placement(const RandomNet *net, const Machines *machines, uint64_t seed)
{
    static const int pin_percentages[] = {0, 15, 50, 100};
    Dice dice = {random_key(seed, "placement"), 0};
    Text flags = {0};
    text_printf(&flags, "%s --strategy %s --devices ", machines->flags ? machines->flags : "",
                roll(&dice, 2) ? "data" : "pipeline");
    add_devices(&flags, &dice, machines);
    int percentage = PICK(&dice, pin_percentages);
    vec_each (const char *, node, net->nodes) {
        if (roll(&dice, 100) >= percentage)
            continue;
        text_printf(&flags, " --place %s=", *node);
        add_devices(&flags, &dice, machines);
    }
    const char *result = arena_string(test_arena(), text_string(&flags));
    text_free(&flags);
    return result;
}

/* The folder's name says which case a failed comparison is about. */
static const char *train_as(uint64_t seed, const char *variant, const char *flags)
{
    const char *folder = arena_printf(test_arena(), "seed-%" PRIu64 "-%s", seed, variant);
    dfrun_ok("train model.yaml --quiet --log-every 1 --out %s %s", folder, flags);
    return folder;
}

void check_random_net(uint64_t seed, const Machines *machines)
{
    RandomNet net = random_net(seed);
    scratch_text("model.yaml", net.text);
    cr_log_info("seed %" PRIu64 ":\n%s", seed, net.text); /* shown by --verbose */
    const char *alone = train_as(seed, "alone", "");
    for (int k = 0; k < PLACEMENTS_PER_NET; k++) {
        const char *flags = random_placement(&net, machines, seed * PLACEMENTS_PER_NET + (uint64_t)k);
        cr_log_info("placement %d: %s", k, flags);
        const char *placed = train_as(seed, label_printf("placement-%d", k).text, flags);
        assert_same_run(alone, placed, ROUNDING);
        if (!k)
            assert_same_run(placed, train_as(seed, "again", flags), 0);
    }
}
