/* A tokenizer and its chat template, as llama.cpp reads them from a GGUF file's keys. */
#pragma once

#include "formats/gguf/file.h"
#include "text/processor.h"

/* `size` is the rows of the net's table of tokens. llama.cpp has its own code for each kind of tokenizer, so
 * any other kind is refused (STATUS_USAGE). */
bool gguf_put_vocabulary(GgufHeader *header, const Processor *processor, int64_t size, const Notes *notes,
                         Error *error);
