/* How `train.lora` meets the weights that a command starts from. */
#pragma once

#include "run/setup.h"

/* Before the net is built. Drops the adapters if none are trained and none will be, and settles which
 * parameters are trained whole. */
void adapters_prepare(Setup *setup, EarlierRun earlier);

/* After it. Fails if the weights have other adapters than the net. Blocks. */
bool adapters_match(Setup *setup, Error *error);

/* What a run under `lora` records of it. The caller frees the result. */
Json *adapters_record(const Lora *lora);
