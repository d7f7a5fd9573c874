/* vocab.txt, which is all that older BERTs have, as the tokenizer.json that transformers makes of it. */
#pragma once

#include "base/arena.h"
#include "base/json.h"

/* By tokenizer_config.json and config.json, which may be NULL. Other tokenizers have a vocab.txt too. */
bool has_bert_tokenizer(const Json *tokenizer_config, const Json *model_config);

const char *bert_vocabulary_convert(Arena *arena, const char *vocabulary, const Json *tokenizer_config);
