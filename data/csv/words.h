/* Feature hashing: free text as the classes of its words, for an input with `as: words`. */
#pragma once

#include "base/common.h"

/* A word is a run of letters, digits and marks after NFKC case folding. An ideograph, a kana or a symbol such
 * as an emoji is a word by itself. Its class is 1 + CRC-32(word) % (classes - 1); stored weights depend on
 * all this. Writes the first `room`, and returns how many there are. */
int64_t hash_words(const char *text, int64_t classes, int32_t *words, int64_t room);

/* For programs that must do the same. */
#define WORD_RULE                                                                                            \
    "A missing cell has no words. "                                                                          \
    "Apply Unicode's NFKC_Casefold. A character of category So is a word by itself, as is a wide one of "    \
    "Lo outside U+AC00 to U+D7A3. Any other word is a run of the categories L, M and N. A word's class "     \
    "is 1 + CRC-32(UTF-8 bytes) mod (classes - 1). Take the columns' first words, and pad with 0."
