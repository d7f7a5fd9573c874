#include "run/expectation.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "parser/quantity.h"

/* Reads all but the bound, and returns the text of that; NULL if this is no condition. */
static const char *parse_comparison(Arena *arena, const char *text, Expectation *expectation)
{
    static const struct {
        const char *sign;
        bool if_less, if_equal, if_greater;
    } signs[] = {{">=", false, true, true}, {"<=", true, true, false}, {"==", false, true, false},
                 {"!=", true, false, true}, {">", false, false, true}, {"<", true, false, false}};
    const char *key = text + strspn(text, " ");
    size_t length = strcspn(key, " <>=!");
    const char *sign = key + length + strspn(key + length, " ");
    for (int k = 0; length && k < COUNT_OF(signs); k++) {
        if (strncmp(sign, signs[k].sign, strlen(signs[k].sign)) != 0)
            continue;
        *expectation = (Expectation){text, arena_copy(arena, key, length), signs[k].if_less,
                                     signs[k].if_equal, .if_greater = signs[k].if_greater};
        const char *bound = sign + strlen(signs[k].sign);
        bound += strspn(bound, " ");
        size_t size = strlen(bound);
        while (size && bound[size - 1] == ' ')
            size--;
        return arena_copy(arena, bound, size);
    }
    return NULL;
}

static bool parse_number(const char *text, double *number)
{
    char *end;
    *number = strtod(text, &end);
    return end != text && !*end && isfinite(*number);
}

static bool fail_on_form(const char *text, const char *example, Error *error)
{
    return fail(error, STATUS_USAGE,
                "--expect takes a name, one of < <= == != >= >, and a number, not '%s'; write it in quotes, "
                "as in --expect '%s', or the shell takes > for a redirection",
                text, example);
}

bool expectation_parse(Arena *arena, const char *text, Expectation *expectation, Error *error)
{
    const char *bound = parse_comparison(arena, text, expectation);
    return (bound && parse_number(bound, &expectation->bound)) || fail_on_form(text, "accuracy>=0.9", error);
}

static Label format_size(double bytes)
{
    return label_printf("%s (%s bytes)", format_bytes(bytes).text, format_count((int64_t)bytes).text);
}

static Label format_time(double seconds)
{
    return seconds < 1 ? label_printf("%.6g ms", 1e3 * seconds) : label_printf("%.6g s", seconds);
}

static bool is_size(const char *key)
{
    const char *unit = strrchr(key, '_');
    return !strcmp(key, "memory") || (unit && !strcmp(unit, "_bytes"));
}

bool expectation_parse_for_plan(Arena *arena, const char *text, Expectation *expectation, Error *error)
{
    const char *bound = parse_comparison(arena, text, expectation);
    if (bound && is_size(expectation->key)) {
        expectation->format = format_size;
        return !strcmp(bound, "0") || parse_bytes(bound, &expectation->bound) ||
               fail(error, STATUS_USAGE,
                    "--expect '%s': %s takes a size such as 600M, 16GiB or 80GB, not '%s'", text,
                    expectation->key, bound);
    }
    if (bound && !strcmp(expectation->key, "step_time")) {
        expectation->format = format_time;
        return parse_duration(bound, &expectation->bound) ||
               fail(error, STATUS_USAGE,
                    "--expect '%s': step_time takes a time such as 250ms, 90s or 5m, not '%s'", text, bound);
    }
    if (bound && parse_number(bound, &expectation->bound))
        return true;
    fail_on_form(text, "memory<=70GB", error);
    error_add_line(error, "only memory, step_time and the names that end in _bytes take units");
    return false;
}

static StringVec keys_of(Arena *arena, const Net *net, const DataSpec *data, Split split)
{
    StringVec keys = {0};
    vec_push(arena, &keys, "loss");
    vec_each (const Node, node, net->block.nodes)
        if (is_recorded(node, split) && strcmp(node->name, "loss") != 0)
            vec_push(arena, &keys, node->name);
    if (find_next_token_loss(net, data))
        vec_push(arena, &keys, "perplexity");
    vec_push(arena, &keys, "step");
    if (feeds_tokens(data))
        vec_push(arena, &keys, "tokens");
    vec_push(arena, &keys, split == SPLIT_EVAL ? "samples" : "lr");
    return keys;
}

static bool check_key(const Expectation *expectation, StringVec keys, const char *reporter, Error *error)
{
    Suggestion suggestion = {.wrong = expectation->key};
    vec_each (const char *, key, keys) {
        if (!strcmp(*key, expectation->key))
            return true;
        suggest(&suggestion, *key);
    }
    error_set(error, STATUS_USAGE, "--expect '%s': %s reports no '%s'%s", expectation->text, reporter,
              expectation->key, did_you_mean(&suggestion).text);
    Text list = {0};
    vec_each (const char *, key, keys)
        text_printf(&list, "%s%s", list.size ? ", " : "", *key);
    error_add_line(error, "it reports: %s", text_string(&list));
    text_free(&list);
    return false;
}

bool expectations_check_keys(ExpectationVec expectations, const Net *net, const DataSpec *data, Split split,
                             Error *error)
{
    Arena arena = {0};
    StringVec keys = keys_of(&arena, net, data, split);
    bool ok = true;
    vec_each (const Expectation, expectation, expectations) {
        const Node *node = find_reported(net, expectation->key);
        if (ok && node && !is_recorded(node, split))
            ok = fail(error, STATUS_USAGE,
                      "--expect '%s': only evaluations report '%s'; give the model a data.eval",
                      expectation->text, node->name);
        ok = ok && check_key(expectation, keys, "the net", error);
    }
    arena_free(&arena);
    return ok;
}

bool expectations_check(ExpectationVec expectations, const Json *record, Error *error)
{
    Text unmet = {0};
    vec_each (const Expectation, expectation, expectations) {
        /* Rounded as it is printed, so that a figure copied from a record equals itself. */
        double value = record_number(record, expectation->key);
        Label printed =
            label_printf("%.*g", value == round(value) ? JSON_EXACT_DIGITS : JSON_SHORT_DIGITS, value);
        value = strtod(printed.text, NULL);
        bool holds = (expectation->if_less && value < expectation->bound) ||
                     (expectation->if_equal && value == expectation->bound) ||
                     (expectation->if_greater && value > expectation->bound);
        if (!holds)
            text_printf(
                &unmet, "%sexpected %s, but %s %s", unmet.size ? "; " : "", expectation->text,
                expectation->key,
                isnan(value)
                    ? "is no number, since too few samples counted towards it"
                    : label_printf("is %s", (expectation->format ? expectation->format(value) : printed).text)
                          .text);
    }
    bool ok = !unmet.size || fail(error, STATUS_UNMET, "%s", text_string(&unmet));
    text_free(&unmet);
    return ok;
}

bool expects_step_time(ExpectationVec expectations)
{
    vec_each (const Expectation, expectation, expectations)
        if (!strcmp(expectation->key, "step_time") || !strcmp(expectation->key, "predicted_step_ms"))
            return true;
    return false;
}

static void keep_largest_numbers(Json *record, const Json *object)
{
    double number;
    for (const char *key = json_next_key(object, NULL); key; key = json_next_key(object, key))
        if (json_as_number(json_member(object, key), &number) && strcmp(key, "rank") != 0)
            json_put(record, key, json_new_number(fmax(number, record_number(record, key))));
}

bool expectations_check_plan(ExpectationVec expectations, const Json *report, Error *error)
{
    Json *record = json_new_object();
    json_put(record, "memory", json_new_number(record_number(report, "memory_bytes")));
    json_put(record, "step_time", json_new_number(record_number(report, "predicted_step_ms") / 1e3));
    keep_largest_numbers(record, report);
    const Json *devices = json_member(report, "devices");
    for (int k = 0; k < json_length(devices); k++)
        keep_largest_numbers(record, json_item(devices, k));
    Arena scratch = {0};
    StringVec keys = {0};
    for (const char *key = json_next_key(record, NULL); key; key = json_next_key(record, key))
        vec_push(&scratch, &keys, key);
    bool ok = true;
    vec_each (const Expectation, expectation, expectations)
        ok = ok && check_key(expectation, keys, "`check`", error);
    ok = ok && expectations_check(expectations, record, error);
    arena_free(&scratch);
    json_free(record);
    return ok;
}
