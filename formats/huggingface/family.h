/* The families of pretrained models. Each is a block in configs/blocks/, whose arguments config.json gives.
 * Parameters have the names and layouts that the original writes to disk, but for leading sizes of 1. */
#pragma once

#include "base/json.h"
#include "base/vec.h"
#include "hub/repository.h"

typedef enum { FAMILY_DECODER, FAMILY_ENCODER, FAMILY_VISION } FamilyKind;

/* What the family's block calls the setting, such as `heads`; family_rules.c lists them. */
typedef struct {
    const char *name, *value; /* the value as the model language writes it */
    const char *key;          /* what config.json calls it */
    double number;            /* the same for a number; 1 or 0 for a boolean */
    bool is_default;          /* the block has this value anyway, so a model file leaves it out */
    bool is_argument;         /* of the block; the others are for the nodes around it */
    bool is_dropout;          /* so it changes no prediction */
} FamilyVar;

/* What a config.json comes to. */
typedef struct {
    const struct FamilyRules *rules;
    const char *model_type; /* "llama", "qwen3", "bert"; "resnet" for timm's */
    FamilyKind kind;
    const char *include; /* the file of configs/blocks/ */
    const char
        *block; /* that the net calls for all but its head; NULL for a ResNet, which is several calls */
    const char *trunk, *logits; /* the nodes before and after the head */
    const char *token_table;    /* a decoder's embedding */
    const char *linears;        /* patterns for the linear maps of a decoder's layers, as a list's items */
    const char *pooler;         /* an encoder's layer between its trunk and its classifier */
    VEC(FamilyVar) vars;
    int64_t vocabulary; /* 0 for pictures */
    int64_t
        max_positions; /* the longest context: what the model was trained for, within any sliding window */
    bool ties_embeddings;
    double attention_dropout; /* which the original has in training, and the block lacks */
    /* The transformers class whose names the net has: a language model for a decoder, else a classifier. For
     * a ResNet it is timm's name, such as "resnet18". */
    const char *architecture;
} Family;

/* `what` names the file in errors. Refuses, by name, a model_type that is not known, and any setting that
 * changes the arithmetic in a way that the block lacks (STATUS_FILE). */
bool family_read(Arena *arena, const Json *config, const char *what, Family *family, Error *error);
/* The same for a model's config.json, into the repository's arena. */
bool family_open(const Repository *repository, Family *family, Error *error);

/* One of a model's JSON files, for the caller to free; `json` becomes NULL if it has no such file. */
bool repository_read_json(const Repository *repository, const char *name, Json **json, Error *error);

/* NULL if this family has no such setting. */
const FamilyVar *family_var(const Family *family, const char *name);
/* 0 then. */
double family_number(const Family *family, const char *name);

/* The `block` of each family in turn, and then NULL. */
const char *family_block(int index);

/* Appends the `include`, `vars`, `inputs` and `net` of a model file that computes what the original does, up
 * to its node of logits, and `outputs`, which names that node. `context` is the window of a net that reads
 * text, and `classes` the size of a classifier's head. An export compares the user's net with this one. */
void family_write_model(const Family *family, int64_t context, int64_t classes, Text *text);

/* As people write it: 1e-5 rather than 1e-05, rounded to so many digits. */
Label spell_number(double number, int digits);

/* The parts of that, as lines to go under `vars`, `inputs` and `net`. Those for text need the var `context`.
 * `token_keys` are further keys for the input `tokens`, each after a comma. `classes` is an expression. */
void family_write_vars(const Family *family, Text *text);
void family_write_text_inputs(const Family *family, const char *token_keys, Text *text);
void family_write_trunk(const Family *family, Text *text);
void family_write_head(const Family *family, const char *classes, Text *text);
