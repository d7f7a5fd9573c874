/* What each family makes of its config.json, as data. */
#pragma once

#include "formats/huggingface/family.h"

typedef enum {
    RULE_COUNT,      /* a whole number above 0 */
    RULE_NUMBER,     /* a number above 0 */
    RULE_DROPOUT,    /* a probability */
    RULE_FLAG,       /* true or false */
    RULE_ACTIVATION, /* one of transformers' names */
    RULE_ONLY,       /* gives no var: it must be absent, null, or one of `allowed` */
} RuleType;

/* The values in a rule are written as in JSON, or are another var times or over something, as in "4 * width"
 * and "width / heads". */
typedef struct {
    RuleType type;
    const char *var;
    /* Its spellings, with spaces between; the first that is there counts. "rope.NAME" is in `rope_scaling` or
     * `rope_parameters`. NULL for what the family fixes. */
    const char *keys;
    const char
        *absent;       /* transformers' default; NULL if that is `usual`, or if without both it is required */
    const char *usual; /* the block's default, which a null stands for too */
    bool (*applies)(const Json *config); /* NULL, or whether the key counts; if not, the value is `usual` */
    bool is_outside;                     /* of the block: it is no argument */
    const char *allowed, *lack; /* of RULE_ONLY: values with spaces between, and what else would need */
} SettingRule;

typedef struct FamilyRules {
    const char *model_type;
    FamilyKind kind;
    const char *include, *block, *trunk, *token_table, *architecture;
    const char *inputs;             /* of the block, if it reads text */
    const SettingRule *settings[4]; /* lists that end with a zeroed rule */
    const char *linears, *pooler;
    const char *nodes;  /* of a trunk that is no single block */
    const char *head;   /* the nodes between the trunk and the last linear layer */
    const char *logits; /* that layer's name */
} FamilyRules;

/* Ends with a zeroed row. */
extern const FamilyRules family_rules[];

/* One of timm's architectures. */
typedef struct {
    const char *name, *units;
    int groups, group_width; /* of a bottleneck in the first stage; 0 for basic units */
} ResNetShape;

/* Likewise. */
extern const ResNetShape resnet_shapes[];
extern const FamilyRules basic_resnet_rules, bottleneck_resnet_rules;

/* The first of the keys that the config has, null or not, and in `found` which that was. Else NULL. */
const Json *config_lookup(const Json *config, const char *keys, Label *found);
/* Whether that value is written so in JSON; "null" also if it is absent. */
bool config_says(const Json *config, const char *keys, const char *value);
/* As JSON, and cut short if it is long; "null" for NULL. */
Label show_json(const Json *json);
