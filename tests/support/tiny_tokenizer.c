#include "tests/support/tiny_tokenizer.h"

#include "base/text.h"
#include "tests/support/scratch.h"

static const char *const merges[][2] = {
    {"Ġ", "t"}, {"h", "e"}, {"Ġt", "he"}, {"e", "r"}, {"u", "s"}, {"us", "er"}, {"i", "n"}, {"in", "g"},
};
static const char *const specials[] = {"<|pad|>", "<|begin|>", "<|turn|>", "<|end|>"};

const char *tiny_tokenizer_json(void)
{
    Text text = {0};
    text_printf(&text, "{\"version\": \"1.0\", \"added_tokens\": [");
    for (int k = 0; k < COUNT_OF(specials); k++)
        text_printf(&text,
                    "%s{\"id\": %d, \"content\": \"%s\", \"special\": true, \"normalized\": false, "
                    "\"single_word\": false, \"lstrip\": false, \"rstrip\": false}",
                    k ? ", " : "", TINY_PAD + k, specials[k]);
    const char *byte_level = "{\"type\": \"ByteLevel\", \"add_prefix_space\": false, \"trim_offsets\": true}";
    text_printf(&text, "],\n\"pre_tokenizer\": %s,\n\"decoder\": %s,\n", byte_level, byte_level);
    text_printf(&text, "\"model\": {\"type\": \"BPE\", \"vocab\": {");
    for (int byte = 0, unprintable = 0; byte < 256; byte++) {
        bool is_printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
        text_printf(&text, "%s\"\\u%04x\": %d", byte ? ", " : "", is_printable ? byte : 256 + unprintable++,
                    byte);
    }
    for (int k = 0; k < COUNT_OF(merges); k++)
        text_printf(&text, ", \"%s%s\": %d", merges[k][0], merges[k][1], TINY_FIRST_MERGE + k);
    text_printf(&text, "},\n\"merges\": [");
    for (int k = 0; k < COUNT_OF(merges); k++)
        text_printf(&text, "%s\"%s %s\"", k ? ", " : "", merges[k][0], merges[k][1]);
    text_printf(&text, "]}}\n");
    const char *json = arena_string(test_arena(), text.bytes);
    text_free(&text);
    return json;
}

const char *tiny_tokenizer_config(void)
{
    return "{\"tokenizer_class\": \"PreTrainedTokenizerFast\",\n"
           "\"bos_token\": \"<|begin|>\", \"eos_token\": \"<|end|>\", \"pad_token\": \"<|pad|>\",\n"
           "\"chat_template\": \"{% for turn in messages %}<|turn|>{{ turn.role }}\\n{{ turn.content }}"
           "{{ eos_token }}\\n{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\\n{% endif %}\"}\n";
}

const char *scratch_tiny_tokenizer(const char *folder)
{
    scratch_text(arena_printf(test_arena(), "%s/tokenizer.json", folder), tiny_tokenizer_json());
    scratch_text(arena_printf(test_arena(), "%s/tokenizer_config.json", folder), tiny_tokenizer_config());
    return scratch_path(folder);
}
