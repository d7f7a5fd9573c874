/* The half of program.h that reads and compares what runs leave. */
#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "base/file.h"
#include "formats/safetensors.h"
#include "tests/cli/program.h"

bool scratch_exists(const char *name)
{
    return path_exists(scratch_path(name));
}

const char *scratch_read(const char *name)
{
    return read_whole(scratch_path(name), NULL);
}

static Json *keep(Json *json)
{
    static Json *kept;
    if (!kept)
        kept = json_new_array();
    return json_push(kept, json);
}

static const Json *parse_part(const char *text, size_t size)
{
    Error error;
    Json *json = json_parse(text, size, "the text", &error);
    cr_assert(json, "%s: %.*s", error.message, (int)size, text);
    return keep(json);
}

const Json *parse_json(const char *text)
{
    return parse_part(text, strlen(text));
}

double number_at(const Json *object, const char *key)
{
    double number = NAN;
    cr_assert(json_as_number(json_member(object, key), &number), "there is no number '%s'", key);
    return number;
}

const Json *read_records(const char *folder, const char *split)
{
    Json *records = keep(json_new_array());
    const char *text = scratch_read(path_join(test_arena(), folder, "metrics.jsonl"));
    for (const char *end; (end = strchr(text, '\n')); text = end + 1) {
        const Json *record = parse_part(text, (size_t)(end - text));
        if (!split || !strcmp(json_as_text(json_member(record, "split")), split))
            json_push(records, json_clone(record));
    }
    cr_assert(!*text, "the records of %s end in half a line", folder);
    return records;
}

const Json *last_record(const char *folder, const char *split)
{
    const Json *records = read_records(folder, split);
    cr_assert_gt(json_length(records), 0, "%s has no such record", folder);
    return json_item(records, json_length(records) - 1);
}

static Safetensors *open_weights(const char *folder)
{
    Error error;
    Safetensors *file =
        safetensors_open(path_join(test_arena(), scratch_path(folder), "weights.safetensors"), &error);
    cr_assert(file, "%s", error.message);
    return file;
}

static const float *values_in(const Safetensors *file, const char *name, int64_t *count)
{
    const StoredTensor *tensor = safetensors_find(file, name);
    cr_assert(tensor, "the weights have no '%s'", name);
    *count = tensor ? shape_elements(tensor->shape) : 0;
    float *values = arena_new(test_arena(), float, *count);
    stored_read_piece(tensor, (Piece){.count = shape_elements(tensor->shape)}, false, values);
    return values;
}

const float *read_weight(const char *folder, const char *name, int64_t *count)
{
    int64_t ignored;
    Safetensors *file = open_weights(folder);
    const float *values = values_in(file, name, count ? count : &ignored);
    safetensors_close(file);
    return values;
}

static bool is_near(double a, double b, double tolerance)
{
    return tolerance ? fabs(a - b) <= tolerance * (1 + fabs(a)) : a == b && !signbit(a) == !signbit(b);
}

void assert_same_weights(const char *folder, const char *other, double tolerance)
{
    Safetensors *first = open_weights(folder), *second = open_weights(other);
    cr_assert_eq(safetensors_count(first), safetensors_count(second), "%s and %s differ in their tensors",
                 folder, other);
    for (int k = 0; k < safetensors_count(first); k++) {
        const char *name = safetensors_tensor(first, k)->name;
        int64_t count, other_count;
        const float *a = values_in(first, name, &count), *b = values_in(second, name, &other_count);
        cr_assert_eq(count, other_count, "'%s' differs in size", name);
        for (int64_t at = 0; at < count; at++)
            if (!is_near(a[at], b[at], tolerance))
                cr_assert_fail("%s[%d] is %.9g in %s but %.9g in %s", name, (int)at, a[at], folder, b[at],
                               other);
    }
    safetensors_close(first);
    safetensors_close(second);
}

static const char *first_difference(const Json *record, const Json *other, double tolerance)
{
    for (const char *key = json_next_key(record, NULL); key; key = json_next_key(record, key)) {
        double a, b;
        const Json *first = json_member(record, key), *second = json_member(other, key);
        if (json_as_number(first, &a) && json_as_number(second, &b) ? !is_near(a, b, tolerance)
                                                                    : !second || !json_same(first, second))
            return key;
    }
    return NULL;
}

void assert_same_records(const char *folder, const char *other, double tolerance)
{
    const Json *first = read_records(folder, NULL), *second = read_records(other, NULL);
    cr_assert_eq(json_length(first), json_length(second), "%s has %d records and %s has %d", folder,
                 json_length(first), other, json_length(second));
    for (int k = 0; k < json_length(first); k++) {
        const Json *a = json_item(first, k), *b = json_item(second, k);
        if (!first_difference(a, b, tolerance) && !first_difference(b, a, tolerance))
            continue;
        Text text = {0};
        json_write(&text, a, JSON_SHORT_DIGITS);
        text_printf(&text, "\n");
        json_write(&text, b, JSON_SHORT_DIGITS);
        cr_assert_fail("record %d differs between %s and %s:\n%s", k + 1, folder, other, text_string(&text));
    }
}

void assert_same_run(const char *folder, const char *other, double tolerance)
{
    assert_same_records(folder, other, tolerance);
    assert_same_weights(folder, other, tolerance);
}

bool weight_differs(const char *folder, const char *other, const char *name)
{
    int64_t count, other_count;
    const float *a = read_weight(folder, name, &count), *b = read_weight(other, name, &other_count);
    for (int64_t k = 0; k < count && count == other_count; k++)
        if (!is_near(a[k], b[k], 0))
            return true;
    return count != other_count;
}
