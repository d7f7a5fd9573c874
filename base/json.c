#include "base/json.h"

#include <errno.h>
#include <float.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/encoding.h"

static void *allocate_for_jansson(size_t size)
{
    return allocate(1, size);
}

/* With this allocator no Jansson call fails for lack of memory. */
__attribute__((constructor)) static void use_checked_allocation(void)
{
    json_set_alloc_funcs(allocate_for_jansson, free);
}

static json_t *inner(const Json *json)
{
    return (json_t *)json;
}

Json *json_new_object(void)
{
    return (Json *)json_object();
}

Json *json_new_array(void)
{
    return (Json *)json_array();
}

Json *json_new_texts(StringVec texts)
{
    Json *array = json_new_array();
    vec_each (const char *, text, texts)
        json_push(array, json_new_text(*text));
    return array;
}

Json *json_new_numbers(const double *numbers, int count)
{
    Json *array = json_new_array();
    for (int k = 0; k < count; k++)
        json_push(array, json_new_number(numbers[k]));
    return array;
}

Json *json_new_text(const char *text)
{
    return json_new_sized_text(text, strlen(text));
}

Json *json_new_sized_text(const char *bytes, size_t size)
{
    json_t *string = json_stringn(bytes, size);
    if (string)
        return (Json *)string;
    char *ascii = allocate(size + 1, 1);
    for (size_t k = 0; k < size; k++)
        ascii[k] = (char)(bytes[k] & 0x80 ? '?' : bytes[k]);
    string = json_stringn(ascii, size);
    free(ascii);
    return (Json *)string;
}

Json *json_new_int(int64_t number)
{
    return (Json *)json_integer(number);
}

Json *json_new_number(double number)
{
    return (Json *)(isfinite(number) ? json_real(number) : json_null());
}

Json *json_new_bool(bool truth)
{
    return (Json *)json_boolean(truth);
}

Json *json_clone(const Json *json)
{
    return (Json *)json_deep_copy(inner(json));
}

void json_free(Json *json)
{
    json_decref(inner(json));
}

Json *json_put(Json *object, const char *key, Json *value)
{
    Json *valid_key = json_new_text(key);
    json_object_set_new(inner(object), json_as_text(valid_key), inner(value));
    json_free(valid_key);
    return value;
}

Json *json_push(Json *array, Json *value)
{
    json_array_append_new(inner(array), inner(value));
    return value;
}

Json *json_parse(const char *bytes, size_t size, const char *what, Error *error)
{
    json_error_t problem;
    json_t *json = json_loadb(bytes, size, JSON_REJECT_DUPLICATES, &problem);
    if (!json)
        error_set(error, STATUS_FILE, "%s is not valid JSON: %s, at byte %d", what, problem.text,
                  problem.position);
    return (Json *)json;
}

/* Copies the text, with a fraction after each integer that Jansson would refuse. */
static void widen_integers(const char *bytes, size_t size, Text *wide)
{
    bool is_quoted = false;
    for (size_t k = 0, end; k < size; k = end) {
        end = k + 1 + (is_quoted && bytes[k] == '\\' && k + 1 < size);
        is_quoted ^= bytes[k] == '"';
        bool is_number = !is_quoted && bytes[k] && strchr("-0123456789", bytes[k]);
        while (is_number && end < size && bytes[end] && strchr("+-.0123456789Ee", bytes[end]))
            end++;
        text_append(wide, bytes + k, end - k);
        if (!is_number)
            continue;
        char *rest;
        errno = 0;
        (void)strtoll(text_string(wide) + wide->size - (end - k), &rest, 10);
        if (errno && !*rest)
            text_append(wide, ".0", 2);
    }
}

Json *json_parse_lenient(const char *bytes, size_t size, const char *what, Error *error)
{
    enum { FLAGS = JSON_DECODE_ANY | JSON_ALLOW_NUL };
    size_t mark = byte_order_mark_size(bytes, size);
    json_error_t problem;
    json_t *json = json_loadb(bytes + mark, size - mark, FLAGS, &problem);
    if (!json && json_error_code(&problem) == json_error_numeric_overflow) {
        Text wide = {0};
        widen_integers(bytes + mark, size - mark, &wide);
        json = json_loadb(wide.bytes, wide.size, FLAGS, &problem);
        text_free(&wide);
    }
    if (!json)
        error_set(error, STATUS_FILE, "%s is not valid JSON: %s, at byte %d", what, problem.text,
                  problem.position);
    return (Json *)json;
}

/* JSON allows the control characters from U+007F to U+009F in a string, but terminals take some as commands.
 * Jansson never cuts a piece within a character. */
static int append_piece(const char *bytes, size_t size, void *text)
{
    size_t copied = 0;
    for (size_t k = 0; k < size; k++) {
        bool is_c1_control = bytes[k] == '\xC2' && k + 1 < size && (uint8_t)bytes[k + 1] <= 0x9F;
        if (!is_c1_control && bytes[k] != '\x7F')
            continue;
        text_append(text, bytes + copied, k - copied);
        if (is_c1_control)
            k++; /* its second byte equals the code point */
        text_printf(text, "\\u%04X", (uint8_t)bytes[k]);
        copied = k + 1;
    }
    text_append(text, bytes + copied, size - copied);
    return 0;
}

void json_write(Text *text, const Json *json, int digits)
{
    json_dump_callback(inner(json), append_piece, text, JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits));
}

void json_write_indented(Text *text, const Json *json)
{
    json_dump_callback(inner(json), append_piece, text, JSON_INDENT(2) | JSON_REAL_PRECISION(DBL_DIG));
    text_append(text, "\n", 1);
}

const Json *json_member(const Json *object, const char *key)
{
    return (const Json *)json_object_get(inner(object), key);
}

const char *json_next_key(const Json *object, const char *key)
{
    json_t *table = inner(object);
    return json_object_iter_key(key ? json_object_iter_next(table, json_object_iter_at(table, key))
                                    : json_object_iter(table));
}

int json_length(const Json *array)
{
    return json_is_array(inner(array)) ? (int)json_array_size(inner(array)) : NONE;
}

const Json *json_item(const Json *array, int index)
{
    return (const Json *)json_array_get(inner(array), (size_t)index);
}

bool json_holds_object(const Json *json)
{
    return json_is_object(inner(json));
}

bool json_holds_null(const Json *json)
{
    return json_is_null(inner(json));
}

bool json_same(const Json *a, const Json *b)
{
    return a == b || json_equal(inner(a), inner(b));
}

const char *json_as_text(const Json *json)
{
    return json_string_value(inner(json));
}

size_t json_text_size(const Json *json)
{
    return json_string_length(inner(json));
}

bool json_as_bool(const Json *json, bool *truth)
{
    *truth = json_is_true(inner(json));
    return json_is_boolean(inner(json));
}

bool json_as_int(const Json *json, int64_t *number)
{
    *number = json_integer_value(inner(json));
    return json_is_integer(inner(json));
}

bool json_as_number(const Json *json, double *number)
{
    *number = json_number_value(inner(json));
    return json_is_number(inner(json));
}
