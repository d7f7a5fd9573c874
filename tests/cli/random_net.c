#include "tests/cli/random_net.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <string.h>

#include "base/random.h"
#include "tests/cli/program.h"

enum { PLACEMENTS_PER_NET = 2 };
static const double ROUNDING = 1e-4;

typedef struct {
    RandomKey key;
    uint64_t draws;
} Rng;

static int draw_below(Rng *rng, int bound)
{
    return (int)random_below(rng->key, rng->draws++, (uint64_t)bound);
}

static const char *pick(Rng *rng, StringVec choices)
{
    return choices.items[draw_below(rng, choices.count)];
}

#define PICK(rng, choices) (choices)[draw_below(rng, COUNT_OF(choices))]

/* A net is a stage of pictures, then one of vectors. Within a stage every result has one shape, so that any
 * two may be joined, and any two dense layers may share their parameters. */
typedef struct {
    Rng rng;
    Text text;
    StringVec nodes, results, owners;
    bool has_pictures;
    int width;
} NetBuilder;

static const char *add_node(NetBuilder *builder, const char *format, ...) PRINTF_LIKE(2, 3);

static const char *add_node(NetBuilder *builder, const char *format, ...)
{
    const char *name = arena_printf(test_arena(), "n%d", builder->nodes.count);
    va_list arguments;
    va_start(arguments, format);
    text_printf(&builder->text, "  - {name: %s, op: %s}\n", name,
                arena_vprintf(test_arena(), format, arguments));
    va_end(arguments);
    vec_push(test_arena(), &builder->nodes, name);
    return name;
}

static const char *add_dense(NetBuilder *builder, const char *input, const char *more)
{
    return builder->has_pictures
               ? add_node(builder, "conv2d, in: %s, out_channels: %d, kernel_size: 3, padding: 1%s", input,
                          builder->width, more)
               : add_node(builder, "linear, in: %s, out_features: %d%s", input, builder->width, more);
}

/* Each of these extends the net from `last`, and returns the new last result. */
typedef const char *Extension(NetBuilder *builder, const char *last);

static const char *grow_dense(NetBuilder *builder, const char *last)
{
    const char *name = add_dense(builder, last, "");
    vec_push(test_arena(), &builder->owners, name);
    return name;
}

static const char *grow_shared(NetBuilder *builder, const char *last)
{
    if (!builder->owners.count)
        last = add_node(builder, "tanh, in: %s", grow_dense(builder, last));
    return add_dense(builder, last, label_printf(", share: %s", pick(&builder->rng, builder->owners)).text);
}

/* A large eps, since a channel that a relu has nearly emptied would magnify rounding. */
static const char *grow_norm(NetBuilder *builder, const char *last)
{
    return add_node(builder, "batch_norm, in: %s, eps: 0.01", last);
}

static const char *grow_activation(NetBuilder *builder, const char *last)
{
    static const char *const ops[] = {"relu", "relu", "tanh", "gelu", "silu", "sigmoid"};
    return add_node(builder, "%s, in: %s", PICK(&builder->rng, ops), last);
}

static const char *grow_unit(NetBuilder *builder, const char *last)
{
    return grow_activation(builder, grow_norm(builder, add_dense(builder, last, ", bias: false")));
}

static const char *grow_dropout(NetBuilder *builder, const char *last)
{
    return add_node(builder, "dropout, in: %s, p: 0.3", last);
}

static const char *grow_skip(NetBuilder *builder, const char *last)
{
    static const char *const ops[] = {"add", "add", "average", "mul"};
    const char *op = PICK(&builder->rng, ops);
    return add_node(builder, "%s, in: [%s, %s]", op, last, pick(&builder->rng, builder->results));
}

static const char *grow_branch(NetBuilder *builder, const char *last)
{
    const char *side = grow_dense(builder, pick(&builder->rng, builder->results));
    return add_dense(builder, add_node(builder, "concat, in: [%s, %s]", last, side), "");
}

static const char *grow_late_input(NetBuilder *builder, const char *last)
{
    const char *side = add_node(builder, "linear, in: late, out_features: %d", builder->width);
    if (builder->has_pictures)
        side = add_node(builder, "reshape, in: %s, shape: [-1, 1, 1]", side);
    return add_node(builder, "add, in: [%s, %s]", last, side);
}

static const char *grow_parameter(NetBuilder *builder, const char *last)
{
    const char *offset = add_node(builder, "parameter, shape: [%d%s], init: {normal: 0.3}", builder->width,
                                  builder->has_pictures ? ", 1, 1" : "");
    return add_node(builder, "add, in: [%s, %s]", last, offset);
}

static const char *grow_early_loss(NetBuilder *builder, const char *last)
{
    const char *features = builder->has_pictures ? add_node(builder, "global_avg_pool, in: %s", last) : last;
    const char *head = add_node(builder, "linear, in: %s, out_features: 4", features);
    if (draw_below(&builder->rng, 2))
        add_node(builder, "mse_loss, in: [%s, target], weight: 0.3", head);
    else
        add_node(builder, "cross_entropy, in: [%s, label], ignore_index: 1, class_weights: [1, 2, 3, 0.5]",
                 head);
    return last;
}

static const char *grow_stage(NetBuilder *builder, const char *input, bool has_pictures)
{
    static Extension *const extensions[] = {grow_dense,      grow_shared,    grow_norm,      grow_activation,
                                            grow_unit,       grow_dropout,   grow_skip,      grow_branch,
                                            grow_late_input, grow_parameter, grow_early_loss};
    static const int widths[] = {3, 4, 6, 16};
    builder->has_pictures = has_pictures;
    builder->width = PICK(&builder->rng, widths);
    builder->results = builder->owners = (StringVec){0};
    const char *last = add_dense(builder, input, "");
    for (int count = 2 + draw_below(&builder->rng, 4); count; count--) {
        vec_push(test_arena(), &builder->results, last);
        last = PICK(&builder->rng, extensions)(builder, last);
    }
    return last;
}

/* Packed or separate q, k and v, with numbers of heads that two or three devices may not divide. */
static const char *grow_attention(NetBuilder *builder, const char *x)
{
    int groups = 1 + draw_below(&builder->rng, 3), heads = groups * (1 + draw_below(&builder->rng, 2));
    const char *in = NULL;
    if (draw_below(&builder->rng, 2)) {
        in = add_node(builder, "linear, in: %s, out_features: %d", x, 4 * (heads + 2 * groups));
    } else {
        const char *q = add_node(builder, "linear, in: %s, out_features: %d", x, 4 * heads);
        q = add_node(builder, "rope, in: %s, head_dim: 4", q);
        const char *k = add_node(builder, "linear, in: %s, out_features: %d, bias: false", x, 4 * groups);
        const char *v = add_node(builder, "linear, in: %s, out_features: %d", x, 4 * groups);
        in = arena_printf(test_arena(), "[%s, %s, %s]", q, k, v);
    }
    return add_node(builder, "attention, in: %s, num_heads: %d, num_kv_heads: %d, causal: true", in, heads,
                    groups);
}

static const char *grow_mlp(NetBuilder *builder, const char *x)
{
    const char *hidden = add_node(builder, "linear, in: %s, out_features: 13, transposed: true", x);
    hidden = draw_below(&builder->rng, 2) ? grow_activation(builder, hidden) : grow_dropout(builder, hidden);
    return add_node(builder, "mul, in: [%s, %s]", hidden,
                    add_node(builder, "linear, in: %s, out_features: 13", x));
}

/* A language model beside the rest, with a loss of its own. */
static void grow_transformer(NetBuilder *builder)
{
    static const char *const norms[] = {"layer_norm", "rms_norm"};
    static Extension *const halves[] = {grow_attention, grow_mlp};
    builder->has_pictures = false;
    builder->width = 8;
    const char *table = add_node(builder, "embedding, in: ids, embedding_dim: 8, init: {normal: 0.5}"),
               *last = table;
    for (int count = 1 + draw_below(&builder->rng, 3); count; count--) {
        const char *normed = add_node(builder, "%s, in: %s", PICK(&builder->rng, norms), last);
        const char *inner = PICK(&builder->rng, halves)(builder, normed);
        last = add_node(builder, "add, in: [%s, %s]", last, add_dense(builder, inner, ""));
    }
    last = add_node(builder, "linear, in: %s, out_features: 17, bias: false%s", last,
                    draw_below(&builder->rng, 2) ? label_printf(", share: %s", table).text : "");
    add_node(builder, "cross_entropy, in: [%s, next], ignore_index: 3, label_smoothing: 0.1", last);
}

/* Adam's eps is large too: it would turn the rounding in a gradient that should be zero into whole steps. */
static void add_recipe(NetBuilder *builder)
{
    static const char *const optimizers[] = {
        "sgd, lr: 0.03", "sgd, lr: 0.02, momentum: 0.9, weight_decay: 0.01", "adamw, lr: 0.01, eps: 0.01"};
    static const int counts[] = {1, 1, 2, 3, 11}; /* the last makes a loop */
    int microbatches = PICK(&builder->rng, counts), rows = 4 * microbatches + draw_below(&builder->rng, 6);
    text_printf(&builder->text, "train:\n  steps: 4\n  batch_size: %d\n  microbatches: %d\n", rows,
                microbatches);
    text_printf(&builder->text, "  optimizer: {type: %s}\n", PICK(&builder->rng, optimizers));
    if (draw_below(&builder->rng, 2))
        text_printf(&builder->text, "  clip_grad_norm: 0.25\n");
}

RandomNet random_net(uint64_t seed, bool has_transformer)
{
    static const char *const downsamplers[] = {"max_pool2d, kernel_size: 2", "avg_pool2d, kernel_size: 3",
                                               "conv2d, out_channels: 2, kernel_size: 2, stride: 2"};
    NetBuilder builder = {.rng = {random_key(seed, "net"), 0}};
    text_printf(&builder.text, "inputs:\n"
                               "  image: {shape: [2, 6, 6], augment: {hflip: true, crop_padding: 1}}\n"
                               "  late: {shape: [3]}\n"
                               "  target: {shape: [4]}\n"
                               "  label: {classes: 4}\n"
                               "  ids: {shape: [5], classes: 17}\n"
                               "  next: {shape: [5], classes: 17}\n"
                               "data: {train: {synthetic: 100}, eval: {synthetic: 19}}\n"
                               "net:\n");
    const char *last = grow_stage(&builder, "image", true);
    last = add_node(&builder, "%s, in: %s", PICK(&builder.rng, downsamplers), last);
    last = grow_stage(&builder, add_node(&builder, "flatten, in: %s", last), false);
    last = add_node(&builder, "linear, in: %s, out_features: 4", last);
    add_node(&builder, "cross_entropy, in: [%s, label]", last);
    add_node(&builder, "accuracy, in: [%s, label]", last);
    if (has_transformer)
        grow_transformer(&builder);
    add_recipe(&builder);
    if (has_transformer && !draw_below(&builder.rng, 3))
        text_printf(&builder.text, "  freeze: [n0, \"*.%s\"]\n",
                    draw_below(&builder.rng, 2) ? "bias" : "weight");
    RandomNet net = {arena_string(test_arena(), text_string(&builder.text)), builder.nodes};
    text_free(&builder.text);
    return net;
}

static int count_devices(const Machines *machines)
{
    int count = 1;
    while (count < COUNT_OF(machines->devices) && machines->devices[count])
        count++;
    return count;
}

/* A multiple of `set_size` devices in any order, now and then with weights so uneven that some get no rows.
 */
static void add_devices(Text *flags, Rng *rng, const Machines *machines, int set_size, bool has_weights)
{
    static const char *const weights[] = {"", "", "", "", "*2", "*20"};
    Machines unused = *machines;
    int left = count_devices(machines);
    const char *weight = "";
    for (int count = set_size * (1 + draw_below(rng, left / set_size)); count; count--) {
        int chosen = draw_below(rng, left);
        weight = has_weights && count % set_size == 0 ? PICK(rng, weights) : weight;
        text_printf(flags, "%s%s%s", unused.devices[chosen], weight, count > 1 ? "," : "");
        unused.devices[chosen] = unused.devices[--left];
    }
}

/* Sets need devices of one kind, and the others take long to compile each new kernel. */
static bool has_only_cpus(const Machines *machines)
{
    for (int k = 0; k < count_devices(machines); k++)
        if (!strstr(machines->devices[k], "cpu"))
            return false;
    return true;
}

const char *random_placement(const RandomNet *net, const Machines *machines, uint64_t seed)
{
    static const char *const strategies[] = {"data", "pipeline", "sharded"};
    static const int pin_percentages[] = {0, 0, 15, 50, 100}, set_sizes[] = {1, 1, 2, 2, 3};
    Rng rng = {random_key(seed, "placement"), 0};
    Text flags = {0};
    int set_size = has_only_cpus(machines) ? PICK(&rng, set_sizes) : 1;
    text_printf(&flags, "%s --tensor-parallel %d", machines->flags ? machines->flags : "", set_size);
    text_printf(&flags, " --recompute %s", draw_below(&rng, 3) ? "none" : "all");
    text_printf(&flags, " --strategy %s --devices ", PICK(&rng, strategies));
    add_devices(&flags, &rng, machines, set_size, true);
    int percentage = PICK(&rng, pin_percentages);
    vec_each (const char *, node, net->nodes) {
        if (draw_below(&rng, 100) >= percentage)
            continue;
        text_printf(&flags, " --place %s=", *node);
        bool has_sets = set_size > 1 && draw_below(&rng, 3);
        add_devices(&flags, &rng, machines, has_sets ? set_size : 1, set_size == 1 || has_sets);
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
    RandomNet net = random_net(seed, has_only_cpus(machines));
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
