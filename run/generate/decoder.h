/* Runs a language model: gives the logits of the token that follows a text. It keeps a cache of keys and
 * values if the net allows one, and otherwise passes over the whole window for each token. */
#pragma once

#include "run/generate/language_model.h"
#include "run/session.h"

typedef struct Decoder Decoder;

/* What will be asked of a decoder, in tokens. */
typedef struct {
    int64_t longest; /* no text has more; at most what the model can take */
    int64_t prompt;  /* about so many will be new at once */
} Demand;

/* Blocks. Rebuilds the setup's net for one text, and makes its plans. NULL on failure. */
Decoder *decoder_open(Setup *setup, const SessionConfig *config, LanguageModel model, Demand demand,
                      Error *error);
/* Takes NULL. */
void decoder_close(Decoder *decoder);

/* Blocks. What the text starts with in common with the last one is not computed again. The result is finite,
 * and lasts until the next call. After NULL, the decoder can only be closed. */
const float *decoder_logits(Decoder *decoder, const int32_t *tokens, int64_t count, Error *error);

/* Does nothing if no trace was asked for. */
bool decoder_write_trace(const Decoder *decoder, Error *error);
