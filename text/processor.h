/* All that turns a model's text into its tokens, as transformers' AutoTokenizer has it: the tokenizer, the
 * roles of its special tokens, and the chat template. Once it is made, any number of threads may use it. */
#pragma once

#include "base/json.h"
#include "base/vec.h"
#include "hub/repository.h"
#include "text/tokenizer/tokenizer.h"

typedef enum {
    FILE_TOKENIZER,
    FILE_TOKENIZER_CONFIG,
    FILE_SPECIAL_TOKENS,
    FILE_CHAT_TEMPLATE,
    FILE_GENERATION_CONFIG,
    FILE_MODEL_CONFIG, /* for the end token of a model that names it nowhere else */
    PROCESSOR_FILE_COUNT,
} ProcessorFile;

/* "tokenizer.json" and so on. */
extern const char *const processor_file_names[PROCESSOR_FILE_COUNT];

/* Other ranks are sent these, so they need neither the hub nor the model's folder. */
typedef struct {
    const char *source;                      /* for messages */
    const char *texts[PROCESSOR_FILE_COUNT]; /* NULL for a file that the model lacks */
} ProcessorFiles;

typedef struct Processor {
    ProcessorFiles files;
    Tokenizer *tokenizer;
    int32_t bos, eos, pad;     /* each may be NONE */
    IntVec end_tokens;         /* any ends an answer: `eos`, generation_config.json's, the template's */
    Json *special_tokens;      /* their spellings, by "bos_token" and so on */
    const char *chat_template; /* its source; NULL if the model has none */
    struct Chat *chat;         /* the parsed template; see conversation.h */
    Arena arena;
} Processor;

/* Both block, and give NULL on failure. A template that cannot be parsed fails only those who use it. */
Processor *processor_open(const Repository *repository, Error *error);
/* Copies the files. */
Processor *processor_make(const ProcessorFiles *files, Error *error);
/* Takes NULL. */
void processor_free(Processor *processor);
