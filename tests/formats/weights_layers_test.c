/* A file over a base, the names that published models have, and shards. */
#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "base/scalar.h"
#include "formats/weights.h"
#include "tests/support/scratch.h"

static Error error;
static const char *noted = "";
static VEC(Safetensors *) opened;

static void keep_note(void *context, NoteLevel level, const char *text)
{
    (void)context, (void)level;
    noted = arena_printf(test_arena(), "%s%s\n", noted, text);
}

static void close_files(void)
{
    vec_each (Safetensors *, file, opened)
        safetensors_close(*file);
}

TestSuite(weights_layers, .fini = close_files);

static StringVec words_of(const char *text)
{
    StringVec words = {0};
    char *rest = arena_string(test_arena(), text);
    while (rest)
        vec_push(test_arena(), &words, strsep(&rest, " "));
    return words;
}

/* Each tensor is one number, which is drawn as -1. */
static WeightsOptions net_of(const char *names)
{
    static const Notes notes = {.emit = keep_note};
    Net *net = net_new(test_arena(), 1);
    StringVec words = words_of(names);
    vec_each (const char *, name, words) {
        map_put(test_arena(), &net->state_index, *name, net->state.count);
        vec_push(test_arena(), &net->state,
                 (StateTensor){.name = *name, .shape = SHAPE(1), .init = {INIT_CONSTANT, -1}});
    }
    return (WeightsOptions){net, .path = "upper", .is_init = true, .notes = &notes, .base_name = "base"};
}

/* Its tensors count up from `first`. */
static const char *save(const char *file, const char *names, float first)
{
    StringVec words = words_of(names);
    NamedTensor *tensors = arena_new(test_arena(), NamedTensor, words.count);
    for (int k = 0; k < words.count; k++)
        tensors[k] = (NamedTensor){words.items[k], SHAPE(1),
                                   arena_copy(test_arena(), &(float){first + (float)k}, sizeof(float))};
    const char *path = scratch_text(file, "");
    cr_assert(safetensors_write(path, tensors, words.count, NULL, &error));
    return path;
}

static Safetensors *open_path(const char *given)
{
    const char *path;
    Safetensors *file = weights_file_open(test_arena(), given, &path, &error);
    vec_push(test_arena(), &opened, file);
    return file;
}

static Safetensors *file_of(const char *names, float first)
{
    return open_path(save(label_printf("%d", opened.count).text, names, first));
}

/* "1 2 -1", or the error. */
static const char *values_of(WeightsOptions options)
{
    Weights *weights = weights_open(&options, &error);
    const char *text = "";
    for (int k = 0; weights && k < options.net->state.count; k++) {
        float value;
        weights_fill(weights, k, &value);
        text = arena_printf(test_arena(), "%s%s%g", text, k ? " " : "", value);
    }
    weights_close(weights);
    return weights ? text : error.message;
}

static PatternVec pattern(const char *text)
{
    return (PatternVec){arena_copy(test_arena(), &(Pattern){.text = text}, sizeof(Pattern)), 1, 1};
}

Test(weights_layers, the_upper_file_wins_and_new_layers_never_come_from_the_base)
{
    WeightsOptions options = net_of("a.weight b.weight head.weight");
    options.base = file_of("a.weight b.weight head.weight", 1);
    options.new_layers = pattern("head");
    cr_assert_str_eq(values_of(options), "1 2 -1");
    options.is_init = false;
    assert_contains(values_of(options), "'head.weight' is new");
    options.file = file_of("b.weight head.weight", 10);
    cr_assert_str_eq(values_of(options), "1 10 11");
    options.reinit = pattern("b");
    cr_assert_str_eq(values_of(options), "1 -1 11");
    options.file = file_of("other.weight", 10);
    assert_contains(values_of(options), "upper has none of the net's tensors");
}

Test(weights_layers, a_tensor_that_no_layer_has_is_an_error)
{
    WeightsOptions options = net_of("a.weight head.weight");
    options.base = file_of("a.weight", 1);
    assert_contains(values_of(options), "base does not fit the net: 1 tensor is missing");
    assert_contains(error.message, "reinit: [head]");
}

Test(weights_layers, a_base_may_spell_its_names_as_published_models_do)
{
    static const struct {
        const char *net, *base, *values;
    } cases[] = {
        {"bert.a.weight bert.b.weight", "b.weight a.weight", "2 1"},
        {"a.weight b.weight", "bert.a.weight bert.b.weight cls.predictions.bias bert.pooler.dense.bias",
         "1 2"},
        {"bert.a.weight head.weight", "module.a.weight module.head.weight", "1 2"},
        {"a.LayerNorm.weight a.LayerNorm.bias", "a.LayerNorm.beta a.LayerNorm.gamma", "2 1"},
        {"transformer.h.0.attn.c.bias", "h.0.attn.bias h.0.attn.c.bias h.0.rotary_emb.inv_freq", "2"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        WeightsOptions options = net_of(cases[k].net);
        options.base = file_of(cases[k].base, 1);
        cr_expect_str_eq(values_of(options), cases[k].values, "case %d: %s", k, values_of(options));
    }
    cr_assert_str_eq(noted, "");
}

Test(weights_layers, a_prefix_is_not_guessed_among_equals_and_unused_layers_are_noted)
{
    WeightsOptions options = net_of("left.a.weight right.a.weight");
    options.base = file_of("a.weight", 1);
    assert_contains(values_of(options), "2 tensors are missing");
    assert_contains(noted, "base has 1 extra tensor that the net does not use: a.weight");
}

static uint64_t digest_of(const char *net, const Safetensors *base)
{
    WeightsOptions options = net_of(net);
    options.base = base;
    options.wants_digest = true;
    Weights *weights = weights_open(&options, &error);
    cr_assert(weights, "%s", error.message);
    uint64_t digest = weights_base_digest(weights);
    weights_close(weights);
    return digest;
}

static Safetensors *open_index(const char *map)
{
    scratch_text("shards/" SHARD_INDEX_NAME, arena_printf(test_arena(), "{\"weight_map\": %s}", map));
    return open_path(scratch_path("shards"));
}

Test(weights_layers, the_digest_depends_on_the_tensors_alone)
{
    save("shards/1", "c", 3);
    save("shards/2", "a b", 1);
    uint64_t digest = digest_of("a b c", file_of("a b c", 1));
    cr_assert_eq(digest, 0xa3945f7dbc8a9f9f, "stored runs have digests, so these must not change");
    cr_assert_eq(digest_of("b", open_index("{\"c\": \"1\", \"a\": \"2\", \"b\": \"2\"}")), digest);
    cr_assert_neq(digest_of("a b c", file_of("a c b", 1)), digest);
    cr_assert_neq(digest_of("a", file_of("a b", 1)), digest);
}

Test(weights_layers, an_index_may_name_only_sound_shards_inside_its_folder)
{
    const char *outside = save("outside", "a", 1);
    save("shards/1", "a", 1);
    save("shards/2", "a", 1);
    const struct {
        const char *map, *words;
    } cases[] = {
        {"{\"a\": \"../outside\"}", "outside its folder"},
        {arena_printf(test_arena(), "{\"a\": \"%s\"}", outside), "outside its folder"},
        {"{\"a\": \"3\"}", "lists the shard 3, which is missing"},
        {"{\"a\": \"1\", \"b\": \"2\"}", "and so has an earlier shard"},
        {"{\"a\": 1}", "names no file for 'a'"},
        {"[]", "has no 'weight_map'"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        cr_assert(!open_index(cases[k].map) && error.status == STATUS_FILE, "case %d", k);
        assert_contains(error.message, cases[k].words);
    }
    scratch_text("old/pytorch_model.bin", "PK");
    cr_assert_null(open_path(scratch_path("old")));
    assert_contains(error.message, "only PyTorch pickles");
}

Test(weights_layers, the_search_by_bits_finds_what_decoding_finds)
{
    enum { COUNT = 2 * LANES + 3 };
    for (ScalarType type = SCALAR_F16; type <= SCALAR_F32; type++) {
        for (uint32_t upper = 0; upper <= UINT16_MAX; upper += 7) {
            uint16_t halves[2 * COUNT] = {0};
            uint32_t at = upper % COUNT;
            halves[type == SCALAR_F32 ? 2 * at + 1 : at] = (uint16_t)upper;
            Scalars scalars = {type, (const uint8_t *)halves};
            double value;
            scalars_to_doubles(scalars, at, 1, &value);
            if (scalars_find_not_finite(scalars, COUNT) != (isfinite(value) ? NONE : (int64_t)at))
                cr_assert_fail("type %d, bits %x", type, upper);
        }
    }
}
