#include "base/json.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "tests/support/scratch.h"

static Error error;

static Json *parse(const char *text)
{
    return json_parse(text, strlen(text), "the header", &error);
}

/* Takes `json`. */
static void assert_written(Json *json, int digits, const char *expected)
{
    Text text = {0};
    json_write(&text, json, digits);
    cr_expect_str_eq(text_string(&text), expected, "%s", text_string(&text));
    text_free(&text);
    json_free(json);
}

Test(json, writes_one_line_with_keys_in_order)
{
    Json *object = json_new_object();
    json_put(object, "z", json_new_text("\"é\"\n"));
    Json *list = json_put(object, "a", json_new_array());
    json_push(list, json_new_int(INT64_MAX));
    json_push(list, json_new_bool(true));
    assert_written(object, JSON_SHORT_DIGITS,
                   "{\"z\": \"\\\"é\\\"\\n\", \"a\": [9223372036854775807, true]}");
}

Test(json, writes_numbers_to_the_digits_asked_for)
{
    assert_written(json_new_number(1.0 / 3), JSON_SHORT_DIGITS, "0.333333333");
    assert_written(json_new_number(0.1), JSON_EXACT_DIGITS, "0.10000000000000001");
    assert_written(json_new_number(NAN), JSON_SHORT_DIGITS, "null");
    assert_written(json_new_number(-INFINITY), JSON_SHORT_DIGITS, "null");
}

Test(json, replaces_bytes_that_are_not_utf8)
{
    Json *object = json_new_object();
    json_put(object, "caf\xE9", json_new_text("\xFF!"));
    assert_written(object, JSON_SHORT_DIGITS, "{\"caf?\": \"?!\"}");
}

Test(json, readers_check_types_and_take_what_is_absent)
{
    Json *json = parse("{\"b\": [3, 0.5, \"x\"], \"a\": {}}");
    const Json *list = json_member(json, "b"), *absent = json_member(json_member(json, "c"), "d");
    int64_t whole;
    double number;
    cr_assert(json_length(list) == 3 && json_length(json) == NONE && json_length(absent) == NONE);
    cr_assert(json_as_int(json_item(list, 0), &whole) && whole == 3);
    cr_assert(json_as_number(json_item(list, 0), &number) && number == 3);
    cr_assert(!json_as_int(json_item(list, 1), &whole) && !json_as_number(json_item(list, 2), &number));
    cr_assert_str_eq(json_as_text(json_item(list, 2)), "x");
    cr_assert(!json_item(list, 3) && !json_item(list, NONE) && !json_item(absent, 0) &&
              !json_as_text(absent));
    cr_assert(json_holds_object(json) && !json_holds_object(list) && !json_holds_object(absent));
    cr_assert_str_eq(json_next_key(json, NULL), "b");
    cr_assert_str_eq(json_next_key(json, "b"), "a");
    cr_assert(!json_next_key(json, "a") && !json_next_key(absent, NULL));
    json_free(json);
}

Test(json, escapes_all_that_a_terminal_would_obey)
{
    assert_written(json_new_text("\033a\x7F\xC2\x9B£\xC2\x80"), 9, "\"\\u001Ba\\u007F\\u009B£\\u0080\"");
}

Test(json, a_clone_is_equal_and_its_own)
{
    Json *json = parse("[[1]]"), *clone = json_clone(json);
    cr_assert(json_same(json, clone) && json_same(NULL, NULL) && !json_same(json, NULL));
    json_push((Json *)json_item(clone, 0), json_new_int(2));
    cr_assert_not(json_same(json, clone));
    json_free(json);
    json_free(clone);
}

Test(json, refuses_damage_repeated_keys_and_deep_nesting)
{
    static char deep[100000];
    memset(deep, '[', sizeof deep - 1);
    const char *texts[] = {"", "{\"a\": 1", "{} x", "{\"a\": 1, \"a\": 2}", deep};
    for (int k = 0; k < COUNT_OF(texts); k++) {
        cr_assert(!parse(texts[k]) && error.status == STATUS_FILE, "case %d", k);
        assert_contains(error.message, "the header is not valid JSON");
    }
}

Test(json, lenient_parsing_takes_what_python_writes)
{
    static const char text[] =
        "\xEF\xBB\xBF{\"a\": 1, \"a\": \"x\\u0000\\\"99999999999999999999\", \"n\": null, "
        "\"t\": true, \"i\": -7, \"long\": 1000000000000000019884624838656}";
    Json *json = json_parse_lenient(text, strlen(text), "it", &error);
    cr_assert(json, "%s", error.message);
    int64_t small;
    double large;
    bool truth;
    cr_assert_eq(json_text_size(json_member(json, "a")), 23);
    cr_assert(json_holds_null(json_member(json, "n")) && !json_holds_null(json_member(json, "absent")));
    cr_assert(json_as_bool(json_member(json, "t"), &truth) && truth);
    cr_assert(json_as_int(json_member(json, "i"), &small) && small == -7);
    cr_assert(json_as_number(json_member(json, "long"), &large) && large == 1e30);
    json_free(json);
}
