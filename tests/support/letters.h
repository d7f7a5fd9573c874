/* A tokenizer whose words are letters. [PAD] is 0, [CLS] 2, [SEP] 3, and a to j are 10 to 19. Its chat
 * template writes a turn as U (4) or A (5), the content, and [SEP]. */
#pragma once

enum { LETTER_CLASSES = 20 };

#define LETTER_SPECIAL(id, content)                                                                          \
    "{\"id\": " #id ", \"content\": \"" content "\", \"special\": true, \"normalized\": false, "             \
    "\"single_word\": false, \"lstrip\": false, \"rstrip\": false}"

/* clang-format off */
#define LETTER_TOKENIZER \
    "{\"added_tokens\": [" LETTER_SPECIAL(0, "[PAD]") ", " LETTER_SPECIAL(1, "[UNK]") ", " \
                           LETTER_SPECIAL(2, "[CLS]") ", " LETTER_SPECIAL(3, "[SEP]") "]," \
    " \"pre_tokenizer\": {\"type\": \"BertPreTokenizer\"}," \
    " \"post_processor\": {\"type\": \"BertProcessing\", \"cls\": [\"[CLS]\", 2], \"sep\": [\"[SEP]\", 3]}," \
    " \"model\": {\"type\": \"WordPiece\", \"unk_token\": \"[UNK]\", \"continuing_subword_prefix\": \"##\"," \
    "  \"max_input_chars_per_word\": 100, \"vocab\": {\"[PAD]\": 0, \"[UNK]\": 1, \"[CLS]\": 2, \"[SEP]\": 3," \
    "   \"U\": 4, \"A\": 5, \"NA\": 6, \"\\u00e9\": 7, \",\": 8, \".\": 9, \"a\": 10, \"b\": 11, \"c\": 12," \
    "   \"d\": 13, \"e\": 14, \"f\": 15, \"g\": 16, \"h\": 17, \"i\": 18, \"j\": 19}}}"

#define LETTER_CONFIG \
    "{\"eos_token\": \"[SEP]\", \"pad_token\": \"[PAD]\", \"chat_template\": \"{% for m in messages %}" \
    "{{ 'A' if m.role == 'assistant' else 'U' }} {{ m.content }} [SEP]{% endfor %}" \
    "{% if add_generation_prompt %}A {% endif %}\"}"

#define LETTER_FILES {"letters", {[FILE_TOKENIZER] = LETTER_TOKENIZER, [FILE_TOKENIZER_CONFIG] = LETTER_CONFIG}}

/* A line of a data file, without its end. */
#define CHAT(question, answer) \
    "{\"messages\": [{\"role\": \"user\", \"content\": \"" question "\"}, " \
    "{\"role\": \"assistant\", \"content\": \"" answer "\"}]}"
/* clang-format on */
