/* Feature hashing: free text as the classes of its words, for an input with `as: words`. */
#pragma once

#include "base/common.h"

/* A word is a run of letters, digits and marks after NFKC case folding. An ideograph, a kana or a symbol such
 * as an emoji is a word by itself. Its class is 1 + CRC-32(word) % (classes - 1); stored weights depend on
 * all this. Writes the first `room`, and returns how many there are. */
int64_t hash_words(const char *text, int64_t classes, int32_t *words, int64_t room);
