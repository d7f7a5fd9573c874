/* The readers and rules that the rows of graph/input.h name, where two files share them. */
#pragma once

#include "graph/input.h"
#include "parser/section.h"

/* For a reader that sets more than its own field. */
static inline InputSpec *input_around(const Key *key, void *field)
{
    return (InputSpec *)((char *)field - key->offset);
}

/* inputs.c */
Rule needs_floats;

/* input_pictures.c */
ReadField field_background, field_interpolation;
Rule check_augment, check_picture_option, check_resize, check_squeeze;
bool check_named_picture(Reader *reader, Term term, const InputSpec *input);
