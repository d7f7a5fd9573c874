/* The families of pretrained models. Each is a block in configs/blocks/, whose arguments config.json gives.
 */
#pragma once

#include "base/json.h"
#include "base/vec.h"

typedef enum { FAMILY_DECODER, FAMILY_ENCODER, FAMILY_VISION } FamilyKind;

typedef struct {
    const char *name, *value; /* the value as the model language writes it */
    const char *comment;      /* or NULL */
} FamilyVar;

/* What a config.json comes to. */
typedef struct {
    const char *model_type; /* "llama", "qwen3", "bert"; "resnet" for timm's */
    FamilyKind kind;
    const char *include; /* the file of configs/blocks/ */
    VEC(FamilyVar) vars;
    int64_t vocabulary, max_positions; /* 0 for pictures */
    bool ties_embeddings;
    /* The transformers class whose names the net has: a language model for a decoder, else a classifier. */
    const char *architecture;
} Family;

/* `what` names the file in errors. Refuses, by name, a model_type that is not known, and any setting that
 * changes the arithmetic in a way that the block lacks (STATUS_FILE). */
bool family_read(Arena *arena, const Json *config, const char *what, Family *family, Error *error);

/* Appends the `include`, `vars`, `inputs` and `net` of a model file that computes what the original does, up
 * to its node of logits, and `outputs`, which names that node. `classes` is the size of a classifier's head.
 * An export compares the user's net with this one. */
void family_write_model(const Family *family, int64_t classes, Text *text);
