#include <criterion/criterion.h>
#include <string.h>

#include "tests/support/scratch.h"
#include "text/jinja/template.h"

static Error error;

typedef struct {
    const JinjaTemplate *template;
    const Json *variables;
    String output;
} Trial;

static void run_trial(Runtime *runtime, void *context)
{
    Trial *trial = context;
    trial->output =
        template_render(runtime, trial->template, object_from_json(runtime, trial->variables, 1).dict);
}

/* NULL bytes on failure. All that comes from `variables` has the origin 1. */
static String render(const char *text, const char *variables)
{
    Json *json = json_parse_lenient(variables, strcspn(variables, "\n"), "variables", &error);
    Trial trial = {template_parse(test_arena(), "t", text, &error), json};
    Runtime runtime = {test_arena(), {1000000, 1 << 24}, &error};
    cr_assert(json, "%s", error.message);
    if (trial.template && runtime_run(&runtime, run_trial, &trial))
        trial.output.bytes = arena_copy(test_arena(), trial.output.bytes, trial.output.size);
    json_free(json);
    return trial.output;
}

/* The first line has the variables, and each other a template and its output. interop/ has Jinja confirm
 * them. */
Test(jinja, renders_what_jinja_does)
{
    const char *cases = read_whole("tests/text/jinja_cases.jsonl", NULL);
    int count = 0;
    for (const char *line = strchr(cases, '\n') + 1; *line; line = strchr(line, '\n') + 1, count++) {
        Json *pair = json_parse_lenient(line, strcspn(line, "\n"), "a case", &error);
        const char *text = json_as_text(json_item(pair, 0)), *output = render(text, cases).bytes;
        cr_expect(output, "%s\n%s: %s", text, error.where, error.message);
        if (output)
            cr_expect_str_eq(output, json_as_text(json_item(pair, 1)), "%s\ngives %s\nnot   %s", text, output,
                             json_as_text(json_item(pair, 1)));
        json_free(pair);
    }
    cr_assert_gt(count, 40);
}

Test(jinja, bytes_keep_their_origin)
{
    static const char *const cases[][3] = {
        {"[{{ s | trim }}]", "[a,\"b]", ".^^^^."},
        {"{{ '<' + s[1:3] ~ '>' }}", "<a,>", ".^^."},
        {"{{ s.strip().split(',') | join('--') }}", "a--\"b", "^..^^"},
        {"{{ s.replace(',', '==') | upper }}", " A==\"B", "^^..^^"},
        {"{{ {'k': s} | tojson }}", "{\"k\": \" a,\\\"b\"}", ".......^^^^^^.."},
        {"{{ [s] }}", "[' a,\"b']", "..^^^^^.."},
        {"{% set t %}x{{ s[::-1] }}{% endset %}{{ '(%s)' % t[:3] }}", "(xb\")", "..^^."},
        {"{% macro m(v) %}{{ v | e }}!{% endmacro %}{{ m(s[3:]) }}", "&#34;b!", "^^^^^^."},
        {"{% for key in d %}{{ key }}:{% endfor %}", "k:", "^."},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        String output = render(cases[k][0], "{\"s\": \" a,\\\"b\", \"d\": {\"k\": 1}}");
        cr_assert(output.bytes, "%s", error.message);
        cr_assert_str_eq(output.bytes, cases[k][1]);
        for (size_t at = 0; at < output.size; at++)
            cr_expect_eq(string_origin(output, at), cases[k][2][at] == '^', "%s, byte %zu", cases[k][0], at);
    }
}

static void expect_failure(const char *text, const char *where, const char *message)
{
    cr_assert_null(render(text, "{\"d\": {}}").bytes, "%s", text);
    cr_expect_eq(error.status, STATUS_FILE);
    if (where)
        cr_expect_str_eq(error.where, where, "%s: at %s", text, error.where);
    assert_contains(error.message, message);
    assert_contains(error.detail, "^");
}

Test(jinja, errors_have_their_place)
{
    static const char *const cases[][3] = {
        {"é\n é{{ 1 +", "t:2:3", "no closing }}"},
        {"{{ 'a }}", "t:1:4", "no closing quote"},
        {"a{# b", "t:1:2", "no closing #}"},
        {"{{ 1 + }}", "t:1:8", "expected a value, not '}}'"},
        {"{{ f(1 2) }}", "t:1:8", "expected ',' or ')'"},
        {"{{ a ? b }}", "t:1:6", "no meaning"},
        {"{{ '\\ud800' }}", "t:1:4", "not a character"},
        {"a\xFF", "t:1:2", "not UTF-8"},
        {"{% if a %}\n{% for b in c %}{% endfor %}", "t:1:4", "this 'if' has no 'endif'"},
        {"{% if a %}{% endfor %}", "t:1:14", "expected 'endif'"},
        {"{% endif %}", "t:1:4", "nothing is open"},
        {"{% break %}", "t:1:4", "must be in a loop"},
        {"{% include 'a' %}", "t:1:4", "the tag 'include' is not supported"},
        {"{{ d | wordwrap }}", "t:1:8", "the filter 'wordwrap' is not supported"},
        {"{{ d is escaped }}", "t:1:9", "the test 'escaped' is not supported"},
        {"{{ 'a'.zfill(3) }}", "t:1:8", "'zfill' is undefined, or not supported"},
        {"{{ [].append(1) }}", "t:1:7", "'append' is undefined"},
        {"{{ 'a' | trim(width=1) }}", "t:1:10", "takes no argument 'width'"},
        {"{{ d.a.b }}", "t:1:8", "'a' is undefined"},
        {"{{ 'a' + none }}", "t:1:8", "cannot join a string and none"},
        {"{% for a in none %}{% endfor %}", "t:1:4", "something to loop over, not none"},
        {"{% set d.a = 1 %}", "t:1:10", "a namespace, not a dict"},
        {"{{ [1] | select | length }}", "t:1:19", "not a generator"},
        {"{{ 1 // 0 }}", "t:1:6", "division by zero"},
        {"{{ 2 ** 64 }}", "t:1:6", "64 bits"},
        {"{{ raise_exception('no ' ~ 1) }}", "t:1:4", "refuses this conversation: no 1"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        expect_failure(cases[k][0], cases[k][1], cases[k][2]);
}

static const char *repeat(const char *start, const char *piece, int times, const char *end)
{
    Text text = {0};
    for (int k = 0; k < times; k++)
        text_printf(&text, "%s", piece);
    const char *whole = arena_printf(test_arena(), "%s%s%s", start, text_string(&text), end);
    text_free(&text);
    return whole;
}

Test(jinja, time_memory_and_depth_are_limited)
{
    expect_failure("{% set r = range(9999) %}{% for a in r %}{{ '' if -1 in r }}{% endfor %}", NULL,
                   "too many steps");
    expect_failure("{{ 'abcdefgh' * 100000 * 100000 }}", NULL, "the template");
    expect_failure("{{ range(1000000) }}", NULL, "at most 100,000 items");
    expect_failure("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", NULL, "nests more than");
    expect_failure(
        "{% set n = namespace(a=1) %}{% for k in range(999) %}{% set n.a = [n.a] %}{% endfor %}{{ n.a }}",
        NULL, "nests more than");
    static const char *const nests[] = {"(", "[", "-", "not ", "1 if 1 else ", "1 + ", "a is b ["};
    for (int k = 0; k < COUNT_OF(nests); k++)
        expect_failure(repeat("{{ ", nests[k], 2000, "1 }}"), NULL, "nests more than");
    expect_failure(repeat("", "{% if 1 %}", 2000, ""), NULL, "nests more than");
    expect_failure(repeat("", "0123456789abcdef", TEMPLATE_MOST_BYTES / 16, "!"), NULL, "at most 1");
}
