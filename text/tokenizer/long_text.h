/* tokenizer_encode_long cuts a text only where each component can tell that this changes nothing. */
#pragma once

#include "text/tokenizer/tokenizer.h"

/* The first such place from `from` on, or the text's size. It passes some over, to stay quick where they are
 * rare. */
size_t tokenizer_find_cut(const Tokenizer *tokenizer, Passage passage, size_t from);
