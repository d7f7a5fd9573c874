/* The member `decoder`: steps that each turn a list of texts into another. The last list is joined. */
#pragma once

#include "text/tokenizer/rewrite.h"

typedef VEC(struct DecoderStep) Decoder;

Decoder load_decoder(Loader *loader, const Json *json);

/* `spellings` has `size` tokens by id, with NULL bytes where there is none. */
void decode(const Decoder *decoder, const Slice *spellings, int32_t size, const int32_t *ids, int64_t count,
            Text *text);
