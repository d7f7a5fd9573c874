/* A made-up Llama in the scratch folder, as Hugging Face's libraries would save it: config.json, random BF16
 * weights without the tied head, a tokenizer and a chat template. */
#pragma once

#include "formats/safetensors.h"

/* A token for each byte, with that byte as its id, and then the special ones. */
enum { TINY_BOS = 256, TINY_TURN, TINY_EOS, TINY_VOCABULARY };

/* Its trunk, as an item of `net`, for `include: llama`. `rest` gives `in` and `context`. */
#define TINY_LLAMA_TRUNK(rest)                                                                               \
    "  - {op: llama_model, name: model, vocabulary: 259, layers: 2, width: 16, hidden: 24, heads: 4,\n"      \
    "     kv_heads: 2, " rest "}\n"
#define TINY_LLAMA_HEAD                                                                                      \
    "  - {op: linear, name: lm_head, out_features: 259, bias: false, share: model.embed_tokens}\n"

/* A zeroed one is the usual model. */
typedef struct {
    uint64_t seed;
    int shards;        /* 0: a single file, without an index */
    bool is_f32;       /* the same numbers, in 32 bits */
    bool lacks_prefix; /* no "model." before the names */
} TinyLlama;

void write_tiny_llama(const char *folder, TinyLlama llama);

/* Any tensors, with each value cut to BF16. */
void write_bf16_tensors(const char *name, const NamedTensor *tensors, int count);
