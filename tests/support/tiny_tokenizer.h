/* A tiny byte-level tokenizer with a chat template, for tests that need a model's text files. */
#pragma once

/* A byte's id is its value. The merges follow, and make one token each of " the", "user" and "ing". */
enum {
    TINY_FIRST_MERGE = 256,
    TINY_PAD = 264, /* <|pad|> */
    TINY_BEGIN,     /* <|begin|>, the bos_token; the post-processor adds nothing */
    TINY_TURN,      /* <|turn|> */
    TINY_END,       /* <|end|>, the eos_token */
    TINY_VOCABULARY,
};

/* The texts of tokenizer.json and tokenizer_config.json; they live as long as the test. The template writes
 * "<|turn|>ROLE\nCONTENT<|end|>\n" for each message, and "<|turn|>assistant\n" as the generation prompt. */
const char *tiny_tokenizer_json(void);
const char *tiny_tokenizer_config(void);

/* Writes both into this folder of the test's scratch folder, and returns its path. */
const char *scratch_tiny_tokenizer(const char *folder);
