/* Small tokenizers and texts. In all JSON here, ` stands for ". Everything lives as long as the test. */
#pragma once

#include "text/tokenizer/loader.h"
#include "text/tokenizer/tokenizer.h"

/* NULL on failure. */
Tokenizer *try_tokenizer(const char *json, Error *error);
/* The members of a file, without its braces. */
const Tokenizer *make_tokenizer(const char *members);
/* The member `model`: `tokens` are separated by "|", and have ids from 0 on. `options` may start with
 * `merges`. */
const char *model_member(const char *type, const char *tokens, const char *options);

/* For one component, whose JSON is parsed into `parsed`. */
Loader *sample_loader(const char *json, const Json **parsed);

Passage passage_of(const char *text);
Tokens encode_passage(const Tokenizer *tokenizer, Passage passage);
/* The tokens, separated by "|". */
const char *spell_tokens(const Tokenizer *tokenizer, Tokens tokens);
const char *spell_text(const Tokenizer *tokenizer, const char *text);
bool same_tokens(Tokens a, Tokens b);

/* `count` of the fragments, which end with NULL. */
const char *random_text(uint64_t seed, const char *const *fragments, int count);
const char *repeated(const char *text, int count);
