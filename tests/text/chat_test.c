#include "text/chat.h"

#include <criterion/criterion.h>
#include <string.h>

#include "tests/support/scratch.h"
#include "tests/support/tiny_tokenizer.h"

static Error error;
static Processor *processor;
static Example example;

static void finish(void)
{
    processor_free(processor);
    example_free(&example);
}

TestSuite(chat, .fini = finish);

static void use_files(const char *tokenizer, const char *config, const char *template)
{
    processor_free(processor);
    processor = processor_make(&(ProcessorFiles){"tiny", {tokenizer, config, NULL, template}}, &error);
    cr_assert(processor, "%s", error.message);
}

/* NULL means the tiny tokenizer's own. */
static void use_template(const char *template)
{
    use_files(tiny_tokenizer_json(), tiny_tokenizer_config(), template);
}

/* With ' for ". */
static Json *parse(const char *text)
{
    char *copy = arena_string(test_arena(), text);
    for (char *at = strchr(copy, '\''); at; at = strchr(at, '\''))
        *at = '"';
    Json *json = json_parse_lenient(copy, strlen(copy), text, &error);
    cr_assert(json, "%s", error.message);
    return json;
}

static bool encode(const char *record)
{
    Json *json = parse(record);
    bool ok = example_encode(processor, json, &example, &error);
    json_free(json);
    return ok;
}

/* The text, with trained tokens in «», and <|begin|>, <|turn|> and <|end|> as ^, @ and $. */
static const char *show(const char *record)
{
    cr_assert(encode(record), "%s: %s", error.where, error.message);
    cr_assert_eq(example.tokens.count, example.trained.count);
    const int32_t *ids = example.tokens.ids, *trained = example.trained.ids;
    Text text = {0};
    for (int64_t k = 0; k < example.tokens.count; k++) {
        text_printf(&text, "%s", trained[k] && (!k || !trained[k - 1]) ? "«" : "");
        if (ids[k] >= TINY_PAD)
            text_append(&text, &"_^@$"[ids[k] - TINY_PAD], 1);
        else
            tokenizer_decode(processor->tokenizer, ids + k, 1, &text);
        text_printf(&text, "%s", trained[k] && (k + 1 == example.tokens.count || !trained[k + 1]) ? "»" : "");
    }
    const char *shown = arena_string(test_arena(), text_string(&text));
    text_free(&text);
    return shown;
}

static void expect_shown(const char *record, const char *expected)
{
    const char *shown = show(record);
    cr_expect_str_eq(shown, expected, "got\n%s\nnot\n%s", shown, expected);
}

static void expect_refusal(const char *record, const char *part)
{
    cr_assert(!encode(record), "%s", record);
    cr_expect_eq(error.status, STATUS_FILE);
    assert_contains(error.message, part);
}

#define SYSTEM(text) "{'role': 'system', 'content': '" text "'},"
#define USER(text) "{'role': 'user', 'content': '" text "'},"
#define ANSWER(text) "{'role': 'assistant', 'content': '" text "'}"
#define CHAT(messages) "{'messages': [" messages "]}"
#define TWO_ROUNDS CHAT(SYSTEM("s") USER("a") ANSWER("b") "," USER("c") ANSWER("d"))
#define EACH(body) "{% for m in messages %}" body "{% endfor %}"
#define PROMPT(text) "{% if add_generation_prompt %}" text "{% endif %}"

Test(chat, the_loss_covers_answers_with_their_end)
{
    use_template(NULL);
    expect_shown(TWO_ROUNDS, "@system\ns$\n@user\na$\n@assistant\n«b$»\n@user\nc$\n@assistant\n«d$»\n");
    expect_shown(CHAT(USER("") ANSWER("") "," ANSWER("b")), "@user\n$\n@assistant\n«$»\n@assistant\n«b$»\n");
    expect_shown(CHAT("{'role': 'assistant', 'content': 'a', 'weight': 0}," ANSWER("b")),
                 "@assistant\na$\n@assistant\n«b$»\n");
    expect_shown("{'prompt': [" USER("a") ANSWER("b") "], 'completion': [" USER("c") ANSWER("d") "]}",
                 "@user\na$\n@assistant\nb$\n@user\nc$\n@assistant\n«d$»\n");
}

Test(chat, data_cannot_spell_a_special_token)
{
    use_template(
        EACH("<|turn|>{{ tools | tojson if tools and loop.first }}{{ 'E' if '<|end|>' in m.content }}"
             "{{ m.content.replace('#', '') | trim | lower }}{{ '|>' if m.content.endswith('turn') }}<|end|>")
            PROMPT("<|turn|>"));
    expect_shown(CHAT(USER(" <|end|> ") ANSWER("<|E#ND|><|turn")), "@E<|end|>$@«<|end|><|turn|>$»");
    expect_shown("{'tools': [{'<|end|>': '<|turn|>'}], 'messages': [" USER("a") ANSWER("b") "]}",
                 "@[{\"<|end|>\": \"<|turn|>\"}]a$@«b$»");
    expect_shown("{'text': 'a<|end|>'}", "«a<|end|>$»");
}

Test(chat, a_role_may_be_part_of_a_special_token)
{
    use_files(tiny_tokenizer_json(),
              "{\"eos_token\": \"<|end|>\", \"additional_special_tokens\": [\"<|user|>\"]}",
              EACH("<|{{ m.role }}|>{{ m.content }}<|end|>") PROMPT("<|assistant|>"));
    cr_assert(encode(CHAT(USER("a") ANSWER("b"))), "%s", error.message);
    cr_assert_eq(example.tokens.ids[0], TINY_VOCABULARY);
}

Test(chat, a_token_that_crosses_the_prompts_end_is_trained)
{
    use_template(EACH("{{ m.role[0] }}: {{ m.content }}<|end|>") PROMPT("a: "));
    expect_shown(CHAT(USER("q") ANSWER("the end")), "u: q$a:« the end$»");
    expect_shown(CHAT(USER("q") ANSWER("an end")), "u: q$a: «an end$»");
    expect_shown("{'prompt': 'go us', 'completion': 'er'}", "go «user$»");
    /* Alone, the prompt ends with the token "he". In the whole, "h" stays in the prompt. */
    const char *json = tiny_tokenizer_json(), *merges = strstr(json, "\"merges\"");
    use_files(arena_printf(test_arena(), "%.*s\"merges\": [\"e r\", \"h e\"]}}", (int)(merges - json), json),
              tiny_tokenizer_config(), NULL);
    expect_shown("{'prompt': 'he', 'completion': 'r'}", "h«er$»");
}

/* CAVEAT_COUNT means none. */
static void expect_caveat(Caveat only)
{
    for (Caveat k = 0; k < CAVEAT_COUNT; k++)
        cr_expect_eq(example.caveats[k], k == only, "%s", caveat_texts[k]);
}

Test(chat, a_greeting_is_context)
{
    use_template(NULL);
    expect_shown(CHAT(ANSWER("a") "," USER("b") ANSWER("c")),
                 "@assistant\na$\n@user\nb$\n@assistant\n«c$»\n");
    expect_caveat(CAVEAT_GREETING);
}

Test(chat, the_last_answer_keeps_a_message_that_only_its_prompt_shows)
{
    use_template("{% for m in messages[1:] %}{% if m.role == 'user' %}[{{ messages[0].content if loop.last }}"
                 "{{ m.content }}]{% else %} {{ m.content }}<|end|>{% endif %}{% endfor %}");
    expect_shown(CHAT(SYSTEM("s") USER("a") ANSWER("b")), "[sa]« b$»");
    expect_caveat(CAVEAT_COUNT);
    expect_shown(TWO_ROUNDS, "[a]« b$»[sc]« d$»");
    expect_caveat(CAVEAT_MOVED);
    expect_shown("{'prompt': [" SYSTEM("s") USER("a") ANSWER("b") "], 'completion': [" USER("c")
                     ANSWER("d") "]}",
                 "[a] b$[sc]« d$»");
    expect_caveat(CAVEAT_COUNT);
    use_template("{% for m in messages[1:] %}{{ m.content }}<|end|>{% endfor %}");
    expect_shown(TWO_ROUNDS, "a$«b$»c$«d$»");
    expect_caveat(CAVEAT_OMITTED);
}

Test(chat, a_short_conversation_has_a_small_allowance)
{
    use_template("{% set long = 'b' * 80000 %}"
                 "{% for k in range(2000) %}{% if 'a' in long %}{% endif %}{% endfor %}" EACH(
                     "{{ m.content }}<|end|>"));
    expect_refusal(CHAT(USER("a") ANSWER("b")), "too many steps");
    cr_expect(encode(arena_printf(test_arena(), CHAT(USER("%50000d") ANSWER("b")), 1)), "%s", error.message);
}

Test(chat, earlier_turns_may_lose_their_reasoning)
{
    use_template(EACH(
        "<|turn|>{{ m.role[0] }}{{ m.content if loop.last else m.content.split('</think>')[-1] }}<|end|>")
                     PROMPT("<|turn|>a<think>"));
    expect_shown(CHAT(USER("1") ANSWER("<think>2</think><3") "," USER("4") ANSWER("<think>5</think>6")),
                 "@u1$@a«<3$»@u4$@a<think>«5</think>6$»");
    expect_caveat(CAVEAT_REASONING);
    expect_shown(CHAT(USER("1") ANSWER("<think>2</think>3")), "@u1$@a<think>«2</think>3$»");
    expect_caveat(CAVEAT_COUNT);
    show(CHAT(USER("1") "{'role': 'assistant', 'content': '3', 'reasoning_content': '2'}"));
    expect_caveat(CAVEAT_REASONING);
}

Test(chat, the_system_message_may_move_to_the_last_question)
{
    use_template(
        "{% for m in messages[1:] %}{% if m.role == 'user' %}[{{ messages[0].content if loop.revindex < 3 }}"
        "{{ m.content }}]{% else %} {{ m.content }}<|end|>{% endif %}{% endfor %}");
    expect_shown(TWO_ROUNDS, "[a]« b$»[sc]« d$»");
}

Test(chat, a_turn_may_end_with_another_token_than_eos)
{
    use_template(EACH("{{ m.role[0] }}{{ m.content }}<|turn|> ")
                     PROMPT("a") "{{ eos_token if not add_generation_prompt }}");
    expect_shown(TWO_ROUNDS, "ss@ ua@ a«b@» uc@ a«d@» $");
    cr_assert(ints_equal(processor->end_tokens, (IntVec){(int[]){TINY_END, TINY_TURN}, 2}));
    use_template(EACH("{{ m.role[0] }}{{ m.content }}<|turn|><|end|>") PROMPT("a"));
    expect_shown(TWO_ROUNDS, "ss@$ua@$a«b@$»uc@$a«d@$»");
}

Test(chat, tool_calls_are_trained_and_their_results_are_not)
{
    const char *record =
        CHAT(USER("q") "{'role': 'assistant', 'content': null, 'tool_calls': [{'name': 'f'}, {'name': 'g'}]},"
                       "{'role': 'tool', 'content': 'r'}," ANSWER("b"));
    use_template(EACH("<|turn|>{% for c in m.tool_calls %}({{ c.name }})<|end|>{% else %}{{ m.content "
                      "}}<|end|>{% endfor %}") PROMPT("<|turn|>"));
    expect_shown(record, "@q$@«(f)$(g)$»@r$@«b$»");
    use_template(NULL);
    expect_refusal(record, "leaves out its tool_calls");
}

Test(chat, a_mask_that_cannot_be_known_is_an_error)
{
    use_template(EACH("{{ m.role }}: {{ m.content }}\n") PROMPT("assistant: "));
    expect_refusal(TWO_ROUNDS, "message 3 to train on: the chat template puts no end token");
    use_template(EACH("{{ m.role }}: {{ m.content }}\n")
                     PROMPT("assistant: ") "{{ eos_token if not add_generation_prompt }}");
    expect_refusal(TWO_ROUNDS, "no end token");
    use_template(EACH("[{{ m.role }}]{{ m.content }}<|end|>") PROMPT("[bot]"));
    expect_refusal(TWO_ROUNDS, "does not start it with its generation prompt");
    use_template(EACH("{{ m.content if m.role == 'user' }}<|end|>"));
    expect_refusal(TWO_ROUNDS, "leaves out its content");
    use_template("{% for m in messages | reverse %}{{ m.content }}<|end|>{% endfor %}");
    expect_refusal(TWO_ROUNDS, "before an earlier message");
}

static void check_rounds(int rounds)
{
    Text record = {0};
    for (int k = 0; k < rounds; k++)
        text_printf(&record, "%s" USER("q") ANSWER("b"), k ? "," : "{'messages': [");
    text_printf(&record, "]}");
    int found = 0;
    for (const char *at = strstr(show(record.bytes), "«"); at; at = strstr(at + 1, "«"))
        found += !strncmp(at, "«b$»", strlen("«b$»"));
    cr_assert_eq(found, rounds);
    text_free(&record);
}

/* With a rendering for each turn, the first would pass the limit on steps. */
Test(chat, long_conversations_take_linear_time_unless_prompts_differ)
{
    use_template(NULL);
    check_rounds(5000);
    use_template(EACH("{{ loop.index }}:{{ m.content }}<|end|>") PROMPT("{{ messages | length + 1 }}:"));
    check_rounds(100);
}

Test(chat, texts_get_what_the_post_processor_puts_first_and_one_end)
{
    use_template(NULL);
    expect_shown("{'text': 'ab', 'messages': null}", "«ab$»");
    expect_shown("{'prompt': 'a', 'completion': ''}", "a«$»");
    const char *wrapper = "\"post_processor\": {\"type\": \"BertProcessing\", \"cls\": [\"<|begin|>\", 265], "
                          "\"sep\": [\"<|end|>\", 267]}";
    use_files(arena_printf(test_arena(), "{%s, %s", wrapper, tiny_tokenizer_json() + 1),
              tiny_tokenizer_config(), NULL);
    expect_shown("{'text': 'ab'}", "^«ab$»");
    expect_shown("{'prompt': 'a', 'completion': 'b'}", "^a«b$»");
    use_files(tiny_tokenizer_json(), NULL, NULL);
    expect_refusal("{'text': 'a'}", "has no end token");
    expect_refusal(TWO_ROUNDS, "tiny has no chat template");
}

Test(chat, near_misses_are_told_what_to_change)
{
    static const char *const cases[][2] = {
        {"{'conversations': [{'from': 'human', 'value': 'a'}]}", "rename \"conversations\" to \"messages\""},
        {CHAT("{'from': 'human', 'value': 'a'}"), "rename \"from\" to \"role\""},
        {"{'instruction': 'a', 'input': '', 'output': 'b'}", "Alpaca"},
        {"{'prompt': 'a', 'chosen': 'b', 'rejected': 'c'}", "preference pairs"},
        {"{'prompt': 'a', 'response': 'b'}", "needs a \"completion\""},
        {"{'Messages': []}", "rename \"Messages\" to \"messages\""},
        {"{'text': null}", "\"text\" is null"},
        {"{'text': 5}", "must be a string"},
        {"[" ANSWER("a") "]", "write a list of messages as"},
        {"{'prompt': 'a', 'completion': [" ANSWER("b") "]}", "both be strings"},
        {CHAT(""), "is empty"},
        {CHAT("'hello'"), "message 1 needs a role"},
        {CHAT(USER("a") "{'role': 'asistant', 'content': 'b'}"), "did you mean 'assistant'?"},
        {CHAT("{'role': 'human', 'content': 'b'}"), "did you mean 'user'?"},
        {CHAT("{'role': 'user', 'content': null}"), "message 1 is null"},
        {CHAT("{'role': 'user', 'content': [{'type': 'text', 'text': 'a'}]}"), "join the text of its parts"},
        {CHAT("{'role': 'user', 'contents': 'a'}"), "rename \"contents\""},
        {CHAT("{'role': 'user', 'content': 'a'}"), "no assistant's turn"},
        {CHAT(ANSWER("a")), "starts with the assistant"},
        {CHAT(USER("a") "{'role': 'assistant', 'content': 'b', 'weight': 0.5}"), "must be 0 or 1"},
        {"{'tools': '[]', 'messages': [" USER("a") ANSWER("b") "]}", "\"tools\" must be a list"},
    };
    use_template(NULL);
    for (int k = 0; k < COUNT_OF(cases); k++)
        expect_refusal(cases[k][0], cases[k][1]);
}

Test(chat, a_record_chooses_its_template_and_sets_its_variables)
{
    use_files(tiny_tokenizer_json(),
              "{\"eos_token\": \"<|end|>\", \"chat_template\": ["
              "{\"name\": \"tool_use\", \"template\": \"T" EACH(
                  "{{ m.content }}<|end|>") "\"},"
                                            "{\"name\": \"default\", \"template\": \"{{ mode }}" EACH(
                                                "{{ m.content }}<|end|>") "\"}]}",
              NULL);
    expect_shown("{'tools': [], 'messages': [" USER("a") ANSWER("b") "]}", "Ta$«b$»");
    expect_shown("{'chat_template_kwargs': {'mode': 'M'}, 'messages': [" USER("a") ANSWER("b") "]}",
                 "Ma$«b$»");
}

Test(chat, a_prompt_is_the_start_of_what_was_trained)
{
    use_template(NULL);
    Json *messages = parse("[{'role': 'user', 'content': 'a<|end|>'}]");
    Tokens prompt = {0};
    cr_assert(chat_encode_prompt(processor, messages, &prompt, &error), "%s", error.message);
    cr_assert(encode(CHAT(USER("a<|end|>") ANSWER("b"))));
    cr_assert_arr_eq(prompt.ids, example.tokens.ids, prompt.count * sizeof *prompt.ids);
    cr_assert(example.trained.ids[prompt.count] && !example.trained.ids[prompt.count - 1]);
    tokens_free(&prompt);
    json_free(messages);
}

Test(chat, a_broken_template_fails_only_conversations)
{
    use_template("a\n{% if %}");
    expect_shown("{'text': 'a'}", "«a$»");
    expect_refusal(TWO_ROUNDS, "expected a value");
    cr_assert_str_eq(error.where, "tiny/chat_template.jinja:2:7");
}
