/* A chat template. The seeds are the cases of tests/text/jinja_test.c. */
#include <string.h>

#include "tests/fuzz/targets.h"
#include "text/jinja/template.h"

static const char VARIABLES[] =
    "{\"s\": \" H\\u00e9llo, world\\n\", \"n\": null, \"nums\": [3, 1, 2], \"schema\": {\"items\": {\"a\": "
    "[]}},"
    "\"people\": [{\"name\": \"bo\", \"age\": 30, \"pet\": {}}, {\"name\": \"Al\", \"age\": 4.5}]}";

typedef struct {
    const JinjaTemplate *template;
    Json *variables;
} Trial;

static void render(Runtime *runtime, void *context)
{
    Trial *trial = context;
    String output =
        template_render(runtime, trial->template, object_from_json(runtime, trial->variables, 1).dict);
    for (size_t at = 0; at < output.size;)
        REQUIRE(string_origin(output, at) <= 1 && string_next(output, &at) != NONE, NULL);
}

bool fuzz_jinja(Input input)
{
    Arena arena = {0};
    Error error;
    Trial trial = {.variables = json_parse(VARIABLES, strlen(VARIABLES), "the variables", &error)};
    trial.template = template_parse(&arena, "template", arena_copy(&arena, input.bytes, input.size), &error);
    Runtime runtime = {&arena, {200000, 1 << 24}, &error};
    bool is_accepted = verdict(trial.template && runtime_run(&runtime, render, &trial), &error);
    json_free(trial.variables);
    arena_free(&arena);
    return is_accepted;
}

InputVec make_jinja_seeds(Arena *arena)
{
    InputVec seeds = {0};
    Error error;
    const char *cases = (const char *)load_input(arena, "tests/text/jinja_cases.jsonl").bytes;
    for (const char *line = strchr(cases, '\n') + 1; *line; line = strchr(line, '\n') + 1) {
        Json *pair = json_parse_lenient(line, strcspn(line, "\n"), "a case", &error);
        REQUIRE(pair, &error);
        vec_push(arena, &seeds, text_input(arena_string(arena, json_as_text(json_item(pair, 0)))));
        json_free(pair);
    }
    return seeds;
}
