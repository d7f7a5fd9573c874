/* What a model's own files say about generating with it. */
#pragma once

#include "run/generate/language_model.h"
#include "run/generate/options.h"

/* Fills in what the user left open: from generation_config.json, or else as suits the kind of text. */
bool choose_defaults(const Setup *setup, GenerateOptions *options, Error *error);

/* How many tokens the model can see at once. That is its window, unless a pretrained model allows more. */
int64_t model_context(const Setup *setup, const LanguageModel *model);
