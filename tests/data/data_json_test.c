#include "data/data_json.h"

#include <criterion/criterion.h>
#include <string.h>

#include "tests/data/fixtures.h"
#include "tests/support/scratch.h"

static DataSpec *rich_spec(void)
{
    DataSpec *spec = new_spec();
    InputSpec *x = add_input(spec, "x", SHAPE(2, 1, 1), 0, "x.npy");
    x->scale = 1.0 / 255;
    x->mean = NUMBERS(0.1, 1.0 / 3);
    x->missing = MISSING_MEAN;
    x->fills = NUMBERS(2.0 / 3, 7);
    x->augment = (Augmentation){.hflip = true, .crop_padding = 4};
    InputSpec *y = add_input(spec, "y", SCALAR_SHAPE, 2, NULL);
    vec_push(test_arena(), &y->class_names, "größe");
    y->has_unknown_class = true;
    spec->sources[SPLIT_EVAL] = (SourceSpec){SOURCE_CSV, .file = {.path = "a.csv"}, .delimiter = ';'};
    return spec;
}

static const char *text_of(const DataSpec *spec)
{
    Json *json = data_spec_to_json(spec);
    Text text = {0};
    json_write(&text, json, JSON_EXACT_DIGITS);
    const char *copy = arena_string(test_arena(), text_string(&text));
    text_free(&text);
    json_free(json);
    return copy;
}

static bool read_back(const char *text, DataSpec *spec, Error *error)
{
    Json *json = json_parse(text, strlen(text), "spec", error);
    cr_assert(json, "%s", error->message);
    bool ok = data_spec_from_json(test_arena(), json, spec, error);
    json_free(json);
    return ok;
}

Test(data_json, comes_back_exactly)
{
    DataSpec copy;
    Error error;
    cr_assert(read_back(text_of(rich_spec()), &copy, &error), "%s", error.message);
    cr_assert_str_eq(text_of(&copy), text_of(rich_spec()));
    cr_assert_eq(copy.inputs.items[0].fills.items[0], 2.0 / 3);
    cr_assert_null(copy.sources[SPLIT_TRAIN].arrays[1].path);
}

/* A member is a word of a struct that comes before ';' or ',' outside comments. Those that the table of an
 * input's fields makes are not written out, and cannot be missing. */
Test(data_json, has_every_member_of_the_structs)
{
    DataSpec *spec = rich_spec();
    spec->processor = &(Processor){0};
    const char *json = text_of(spec);
    const char *at = arena_printf(test_arena(), "%s%s", read_whole("graph/input.h", NULL),
                                  read_whole("graph/data.h", NULL));
    int members = 0;
    while ((at = strstr(at, "typedef struct {"))) {
        for (; *at != '}'; at++) {
            if (!strncmp(at, "/*", 2))
                at = strstr(at, "*/");
            size_t length = strspn(at, "abcdefghijklmnopqrstuvwxyz0123456789_");
            if (!length || !strchr(" *", at[-1]) || !strchr(";,", at[length]) || !strncmp(at, "span;", 5))
                continue;
            members++;
            cr_expect(strstr(json, label_printf("%.*s\":", (int)length, at).text) ||
                          strstr(json, label_printf("\"%.*s.", (int)length, at).text),
                      "%.*s is not sent", (int)length, at);
        }
    }
    cr_assert_gt(members, 12);
}

Test(data_json, carries_the_tokenizer_only_for_text_that_needs_it)
{
    DataSpec *spec = rich_spec();
    spec->processor = &(Processor){{"hub/name", {[FILE_TOKENIZER] = "{\"é\"}", [FILE_CHAT_TEMPLATE] = ""}}};
    ProcessorFiles files;
    Json *json = data_spec_to_json(spec);
    cr_assert(processor_files_from_json(json, &files));
    cr_expect_str_eq(files.texts[FILE_TOKENIZER], "{\"é\"}");
    cr_expect(files.texts[FILE_CHAT_TEMPLATE] && !files.texts[FILE_TOKENIZER_CONFIG]);
    json_free(json);

    spec->sources[SPLIT_EVAL].kind = SOURCE_TOKENS;
    json = data_spec_to_json(spec);
    cr_expect_not(processor_files_from_json(json, &files));
    json_free(json);
}

static void assert_refused(const DataSpec *spec, const char *key)
{
    DataSpec copy;
    Error error;
    cr_assert_not(read_back(text_of(spec), &copy, &error), "%s", key);
    assert_contains(error.message, label_printf("'%s'", key).text);
}

#define REFUSES(change, key)                                                                                 \
    do {                                                                                                     \
        DataSpec *spec = rich_spec();                                                                        \
        spec->change;                                                                                        \
        assert_refused(spec, key);                                                                           \
    } while (0)

Test(data_json, refuses_what_no_model_could_say)
{
    REFUSES(inputs.count = 0, "inputs");
    REFUSES(inputs.items[0].shape = SHAPE(2, 0, 1), "shape");
    REFUSES(inputs.items[0].shape = SHAPE(2, 1 << 20, 1 << 20), "shape");
    REFUSES(inputs.items[0].shape = SHAPE(2, 1, 1, 1, 1, 1, 1, 1), "shape");
    REFUSES(inputs.items[0].shape = SHAPE(2), "augment");
    REFUSES(inputs.items[0].mean = NUMBERS(1, 2, 3), "mean");
    REFUSES(inputs.items[0].std = NUMBERS(0), "std");
    REFUSES(inputs.items[0].fills = NUMBERS(1, 2, 3), "fills");
    REFUSES(inputs.items[0].background = NUMBERS(1, 2), "background");
    REFUSES(inputs.items[0].background = NUMBERS(256), "background");
    REFUSES(inputs.items[0].missing = MISSING_UNKNOWN, "missing");
    REFUSES(inputs.items[1].classes = 1, "classes");
    REFUSES(inputs.items[1].holds = HOLDS_SEGMENTS, "holds");
    REFUSES(sources[SPLIT_EVAL].kind = SOURCE_KIND_COUNT, "kind");
    REFUSES(sources[SPLIT_EVAL].kind = SOURCE_HOLDOUT, "holdout");
    REFUSES(sources[SPLIT_EVAL].kind = SOURCE_SYNTHETIC, "synthetic_rows");
    REFUSES(sources[SPLIT_EVAL].file.path = NULL, "file.path");
    REFUSES(sources[SPLIT_EVAL].delimiter = '"', "delimiter");
}

Test(data_json, lists_the_files_that_a_split_opens)
{
    DataSpec *spec = rich_spec();
    cr_assert_str_eq(data_spec_files(test_arena(), spec, SPLIT_EVAL, NULL).items[0]->path, "a.csv");
    cr_assert_eq(data_spec_files(test_arena(), spec, SPLIT_TRAIN, (bool[]){false, true}).count, 0);
    spec->sources[SPLIT_EVAL] = (SourceSpec){SOURCE_HOLDOUT, .holdout = 0.5};
    DataFileVec files = data_spec_files(test_arena(), spec, SPLIT_EVAL, (bool[]){false, false});
    cr_assert(files.count == 1 && files.items[0] == &spec->sources[SPLIT_TRAIN].arrays[0]);
}

Test(data_json, an_input_has_one_fingerprint_whatever_else_is_read)
{
    DataSpec *spec = spec_of(SCALAR_SHAPE, 0, counting_file("x.npy", 5));
    add_input(spec, "y", SCALAR_SHAPE, 9, npy_file("y.npy", "|u1", "(5,)", VALUES(uint8_t, 1, 2, 3, 4, 5)));
    Error error;
    Dataset *all = open_split(spec, SPLIT_TRAIN);
    Dataset *one = dataset_open(&(DatasetOptions){spec, .needed = (bool[]){false, true}}, &error);
    cr_assert_eq(dataset_input_fingerprint(all, 1), dataset_input_fingerprint(one, 1));
    cr_assert_neq(dataset_input_fingerprint(all, 0), dataset_input_fingerprint(all, 1));
    dataset_close(all);
    dataset_close(one);
}
