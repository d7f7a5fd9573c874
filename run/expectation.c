#include "run/expectation.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bool expectation_parse(Arena *arena, const char *text, Expectation *expectation, Error *error)
{
    static const struct {
        const char *sign;
        bool if_less, if_equal, if_greater;
    } operators[] = {{">=", false, true, true}, {"<=", true, true, false}, {"==", false, true, false},
                     {"!=", true, false, true}, {">", false, false, true}, {"<", true, false, false}};
    const char *key = text + strspn(text, " ");
    size_t length = strcspn(key, " <>=!");
    const char *sign = key + length + strspn(key + length, " ");
    for (int k = 0; length && k < COUNT_OF(operators); k++) {
        if (strncmp(sign, operators[k].sign, strlen(operators[k].sign)) != 0)
            continue;
        char *end;
        const char *number = sign + strlen(operators[k].sign);
        *expectation = (Expectation){text,
                                     arena_copy(arena, key, length),
                                     operators[k].if_less,
                                     operators[k].if_equal,
                                     operators[k].if_greater,
                                     strtod(number, &end)};
        if (end != number && !end[strspn(end, " ")] && isfinite(expectation->bound))
            return true;
        break;
    }
    return fail(error, STATUS_USAGE,
                "--expect takes a name, one of < <= == != >= >, and a number, not '%s'; write it in quotes, "
                "as in --expect 'accuracy>=0.9', or the shell takes > for a redirection",
                text);
}

static StringVec keys_of(Arena *arena, const Net *net, const DataSpec *data, Split split)
{
    StringVec keys = {0};
    vec_push(arena, &keys, "loss");
    vec_each (const Node, node, net->block.nodes)
        if (op_is_reported(node->op) && strcmp(node->name, "loss") != 0)
            vec_push(arena, &keys, node->name);
    if (find_next_token_loss(net, data))
        vec_push(arena, &keys, "perplexity");
    vec_push(arena, &keys, "step");
    if (feeds_tokens(data))
        vec_push(arena, &keys, "tokens");
    vec_push(arena, &keys, split == SPLIT_EVAL ? "samples" : "lr");
    return keys;
}

static bool check_key(const Expectation *expectation, StringVec keys, Error *error)
{
    Suggestion suggestion = {.wrong = expectation->key};
    vec_each (const char *, key, keys) {
        if (!strcmp(*key, expectation->key))
            return true;
        suggest(&suggestion, *key);
    }
    error_set(error, STATUS_USAGE, "--expect '%s': the net reports no '%s'%s", expectation->text,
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
    vec_each (const Expectation, expectation, expectations)
        ok = ok && check_key(expectation, keys, error);
    arena_free(&arena);
    return ok;
}

bool expectations_check(ExpectationVec expectations, const Json *record, Error *error)
{
    Text unmet = {0};
    vec_each (const Expectation, expectation, expectations) {
        /* Rounded as it is printed, so that a figure copied from a record equals itself. */
        double value = strtod(
            label_printf("%.*g", JSON_SHORT_DIGITS, record_number(record, expectation->key)).text, NULL);
        bool holds = (expectation->if_less && value < expectation->bound) ||
                     (expectation->if_equal && value == expectation->bound) ||
                     (expectation->if_greater && value > expectation->bound);
        if (!holds)
            text_printf(&unmet, "%sexpected %s, but %s %s", unmet.size ? "; " : "", expectation->text,
                        expectation->key,
                        isnan(value) ? "is no number, since no sample counted towards it"
                                     : label_printf("is %.*g", JSON_SHORT_DIGITS, value).text);
    }
    bool ok = !unmet.size || fail(error, STATUS_UNMET, "%s", text_string(&unmet));
    text_free(&unmet);
    return ok;
}
