/* The tokens that transformers adds to a tokenizer.json, or changes in it, because the settings beside it
 * name them. */
#pragma once

#include "base/json.h"
#include "text/tokenizer/tokenizer.h"

/* A token is written as a string, or as an object with `content`. NULL if it is neither, or empty. */
const char *added_token_content(const Json *token);

/* `tokenizer` was made from `text`. `decoder` is added_tokens_decoder, or NULL, and `special` lists the
 * tokens that must be special. If these change anything, writes the new tokenizer.json and returns true. */
bool added_tokens_amend(const char *text, const Tokenizer *tokenizer, const Json *decoder,
                        const Json *special, Text *amended);
