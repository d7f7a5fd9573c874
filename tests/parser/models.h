/* Reading small models from text, and tables of what they should come to. */
#pragma once

#include <criterion/criterion.h>

#include "parser/model.h"
#include "tests/support/scratch.h"

/* One line each, so that whatever follows them starts on line 2 or 3. */
#define INPUTS "inputs: {x: {shape: [4]}, y: {classes: 3}}\n"
#define SMALL_MODEL INPUTS "net: [{op: linear, name: fc, out_features: 3}]\n"

#define SET(text)                                                                                            \
    {                                                                                                        \
        "--set", text, OVERRIDE_SET                                                                          \
    }
#define OVERRIDES(...) ((OverrideVec){(Override[]){__VA_ARGS__}, COUNT_OF(((Override[]){__VA_ARGS__})), 0})
#define NO_OVERRIDES ((OverrideVec){0})

/* Good until the next reading. */
typedef struct {
    const Model *model;
    const Net *net;    /* NULL on failure */
    const char *error; /* as it would be printed, or "" */
    const char *notes; /* one a line */
} Reading;

/* The text is called "m.yaml". */
Reading read_model_text(const char *text, OverrideVec overrides);
Reading read_model_file(const char *path, OverrideVec overrides);

/* These fail the test unless the model is right. */
Reading good_model(const char *text);
Reading good_model_with(const char *text, OverrideVec overrides);

/* "fc(x)[3] relu(fc)[3]": each node after the inputs, with what it reads besides its own state, and the
 * shape of a sample of its result. */
const char *describe_nodes(const Net *net);
/* "fc.weight fc.bias" */
const char *describe_state(const Net *net);

typedef struct {
    const char *text, *expected;
} Case;

/* Each model is `frame` with the case's text in place of its '@'. */
const char *framed(const char *frame, const char *text);
/* `expected` is all of describe_nodes. */
void check_nodes(const char *frame, const Case *cases, int count);
/* `expected` is part of the error. */
void check_errors(const char *frame, const Case *cases, int count);
