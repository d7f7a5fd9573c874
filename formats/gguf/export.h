/* A language model as one GGUF file for llama.cpp: matrices in float16, the tokenizer and the chat template.
 */
#pragma once

#include "formats/huggingface/family.h"
#include "formats/merged.h"
#include "text/processor.h"

/* The model's net must be the family's. Blocks; atomic. What llama.cpp would compute differently is
 * STATUS_USAGE. */
bool gguf_export(const char *name, const Family *family, const MergedModel *model, const Processor *processor,
                 const char *path, const Notes *notes, Error *error);
