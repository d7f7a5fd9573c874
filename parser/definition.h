/* What a model keeps from its reading until its net is built, and the functions that fill and use it. */
#pragma once

#include "parser/model.h"
#include "parser/section.h"

enum { LANGUAGE_VERSION = 1 };

typedef struct {
    const char *name;
    Span span;
    const Tree *arguments; /* a mapping from names to defaults, or null */
    Map argument_index;
    StringVec inputs; /* the optional ones last */
    int required_inputs;
    Map input_index;
    const Tree *requirements, *net;
} BlockDefinition;

typedef struct Definition {
    const Tree *root; /* with the overrides applied, but for those of blocks */
    bool is_unplaced;
    Map var_index, input_index, block_index;
    VEC(BlockDefinition) blocks;
} Definition;

/* overrides.c. Returns a changed copy of a file's tree, or NULL. */
const Tree *apply_override(Arena *arena, const Definition *definition, const Tree *root, Override override,
                           Error *error);
/* overrides.c. The name of the block that it changes, or NULL. */
const char *override_block(Arena *arena, Override override);

/* model.c. */
Reader reader_make(Model *model, const Notes *notes, Error *error);
/* model.c. The whole model, in a scope whose vars have no results yet. */
Term root_term(Model *model);
/* model.c. A file must be a mapping of top-level keys, in a version that this program knows. */
bool check_file(Reader *reader, Term root);
/* model.c. The keys of `vars` or `args`, which '$' must be able to name. */
bool index_variables(Reader *reader, Term mapping, Map *index);

/* pretrained.c. A source, or a mapping with one. */
ReadField field_pretrained;

/* inputs.c. The `inputs` section, into model->data. */
bool read_inputs(Reader *reader, Term inputs, Model *model);

/* includes.c. The blocks of the file and of all that it includes, with those overrides that change one. */
bool read_all_blocks(Reader *reader, Term root, OverrideVec overrides, Definition *definition);
/* net/blocks.c. One file's `blocks` section. */
bool read_blocks(Reader *reader, Term blocks, Definition *definition);
/* net/blocks.c. Fills the variables of a call's scope, and checks what the block requires of them. */
bool bind_arguments(Reader *reader, const BlockDefinition *block, Term call, Scope *scope);

/* net/expand.c. `net` and `outputs`. NULL on failure. */
Net *expand_net(Reader *reader, Term root, const Model *model);

/* net/checks.c. The names in the recipe and the placement, and those of losses and metrics. */
bool check_names_in_net(Reader *reader, const Model *model, const Net *net);
