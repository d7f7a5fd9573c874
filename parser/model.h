/* The model language (man/dfrun.5): a YAML file becomes descriptions of data, recipe and placement, and
 * then a net. Other folders include only this header and resolved.h.
 *
 * Every failure is STATUS_USAGE, and points into the file or the flag that caused it. */
#pragma once

#include "graph/net.h"
#include "graph/recipe.h"

typedef enum {
    OVERRIDE_SET,     /* "PATH=VALUE": a bare name is a var, else a top-level key; a list takes a number, or a
                         node's name */
    OVERRIDE_DEVICES, /* "A,B": replaces placement.devices */
    OVERRIDE_PLACE,   /* "PATTERN,PATTERN=A,B": pins that come after the file's */
    OVERRIDE_UNPLACE, /* "": drops `placement`, and the nodes' own devices */
} OverrideKind;

/* A change to the model from the command line. Paths in it are relative to the current directory. */
typedef struct {
    const char *flag;       /* what errors call it: "--set", "--epochs" */
    const char *assignment; /* "train.epochs=3" */
    OverrideKind kind;
} Override;
typedef VEC(Override) OverrideVec;

/* Whether it may change what the net computes: it sets a var, an input, a block, a node or the outputs. */
bool override_reaches_net(Override override);

/* The key `pretrained`. */
typedef struct {
    const char *source; /* a folder, ready to open, or a name on the hub; NULL without the key */
    bool is_folder;
    const char *revision; /* NULL: the hub's latest */
    PatternVec reinit;    /* parameters that it does not give, such as a new head's */
    PatternVec changes;   /* the ways in which the net is meant to differ from it: see run/family_check.h */
    Span span;
} Pretrained;

typedef struct {
    const char *name, *path;
    Pretrained pretrained;
    DataSpec data;
    Recipe recipe;
    Placement placement;
    StringVec other_files; /* that it was read from: includes, and a cluster file */

    Arena arena; /* holds all of the above, the texts that their spans point into, and the net */
    struct Definition *definition; /* the parser's own */
} Model;

/* Reads the file and those that it includes, and applies the overrides in order. The model keeps no
 * pointer to an argument. NULL on failure. */
Model *model_read(const char *path, OverrideVec overrides, const Notes *notes, Error *error);

/* The same from memory. `path` need not exist: it names the text in errors, its stem is the model's default
 * name, and relative paths start from its folder. */
Model *model_parse(const char *path, const char *text, OverrideVec overrides, const Notes *notes,
                   Error *error);

/* Expands `net` for the shapes and classes that model->data.inputs has now, so whatever is learned from the
 * data goes there first. Checks the recipe's and the placement's names against the result, and fills in
 * each input's role and ignored label. The net lives in the model's arena. NULL on failure. */
Net *model_build_net(Model *model, const Notes *notes, Error *error);

/* Whether a node of `net` itself calls this block. */
bool model_calls_block(Model *model, const char *block);
/* An argument of the first such call, or with a NULL `block` a var, evaluated: "1e-05", "[2, 2]", "silu", or
 * "1" for true. It lives in the model's arena. NULL if there is none. */
const char *model_setting(Model *model, const char *block, const char *name);

/* Takes NULL. */
void model_free(Model *model);
